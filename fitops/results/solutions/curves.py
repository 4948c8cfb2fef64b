"""`Curves`: the fitted curves of a batch, one for each member, with which a result predicts.

A `Solution` reports the parameters, and its `Curves` hold whatever is needed to evaluate the fit at
new x. Each kind of fitter has a subclass, and others wrap them: `units.py` for transforms, and
`parts.py` for solutions that were joined. Use `predictions` rather than `Curves.predict` where the
full shape (members, n) is needed.
"""

from collections.abc import Mapping

import numpy as np

from fitops.data.batch import Batch
from fitops.support.arrays import Array, Entry, PerMember
from fitops.support.errors import FitError, NoCurve
from fitops.support.expression import Function

# Two predictions count as equal if they differ by less than the first share of the curve's range
# plus the second share of their value, which allows for rounding in a flat curve. The first is
# loose because an ODE solver's answer shifts a little with the points that it is asked for. A
# larger one would miss a model that depends weakly on other rows.
_SHARE_OF_RANGE, _SHARE_OF_VALUE = 1e-3, 1e-12


class Curves(PerMember):
    """The base class for the fitted curves that a plug-in returns in its `Solution`.

    One instance holds the curves of all the members (the separate fits) of a batch. A subclass
    keeps its numbers as attributes and overrides `predict`. Overriding `root` adds standard errors
    and intervals to the result, and overriding `deviation` adds bands.

    Attributes
    ----------
    per_member : tuple of str
        The names of the attributes that have members on their first axis. They are sliced when
        members are selected.
    pointwise : bool
        Whether no row's prediction depends on another row. Set it only if that is certain. If it is
        False, the default, operators that need the property test for it.
    predicts : bool
        False if there are parameters but no function to predict with.
    transformed : str
        Contains "x" or "y" if the fit was made to a transform of that variable. A plug-in leaves
        it empty.

    Notes
    -----
    Curves without `per_member` work too, but one member then costs as much to predict as all.

    A result must predict as it did when it was made. So a few values of a plug-in's curves are
    stored with the fit, and it raises `FitError` if they change. `Fit.to_json` cannot save a
    plug-in's curves.

    Examples
    --------
    >>> import fitops as fo
    >>> class Rays(fo.Curves):
    ...     per_member = ("ratio",)
    ...
    ...     def __init__(self, ratio):
    ...         self.ratio = ratio
    ...
    ...     def predict(self, points):
    ...         return self.ratio[:, None] * points.x
    >>> class ThroughMeans(fo.Fitter):
    ...     def fit(self, batch):
    ...         ratio = batch.y.sum(axis=1) / batch.x.sum(axis=1)
    ...         sums = fo.Sums(batch.n, free=1)
    ...         return fo.Solution(batch.size, {"ratio": ratio}, Rays(ratio), sums)
    >>> ThroughMeans()([1, 2, 3], [3, 5, 10])(10)
    30.0
    """

    pointwise = False
    predicts = True
    transformed = ""

    def predict(self, points: Batch) -> Array:
        """Evaluate each member's curve. A subclass must override this.

        Parameters
        ----------
        points : Batch
            Its `x` has shape (members or 1, n), followed by an axis of columns if there are
            several. Its `y` means nothing.

        Returns
        -------
        ndarray
            The predictions, in a shape that broadcasts to (members, n).
        """
        raise NoCurve(
            "This needs predictions, and the fitting function came without a fitted function. "
            "Pair the two: fitter(fitting_fn, fitted_fn)."
        )

    def root(self, sigma: Entry) -> Array | None:
        """Return a square root of the parameters' covariance, which gives errors and intervals.

        Parameters
        ----------
        sigma : float or ndarray of shape (members,)
            The standard deviation of a reading of unit weight. It is 1 under absolute errors.

        Returns
        -------
        ndarray of shape (members, parameters, k), or None
            A factor K, with any number k of columns, such that `K @ K.mT` is the covariance. The
            default, None, means that there are no standard errors.
        """
        return None

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        """Return the standard error of the predictions, which gives bands and `Fit.inverse`.

        Parameters
        ----------
        points : Batch
            The points, as for `predict`.
        sigma : float or ndarray of shape (members,)
            The standard deviation of a reading of unit weight. It is 1 under absolute errors.

        Returns
        -------
        ndarray
            The error of the curve alone, without the noise of a new reading, in a shape that
            broadcasts to (members, n).

        Raises
        ------
        FitError
            Unless a subclass overrides it.
        """
        raise missing_covariance_error()

    def components(self, points: Batch) -> dict[str, Array]:
        """Evaluate each term of a sum of models, for `Fit.components`.

        Parameters
        ----------
        points : Batch
            The points, as for `predict`.

        Returns
        -------
        dict of str to ndarray
            Each term's predictions, by name. The default is the whole curve, named "curve".
        """
        return {"curve": self.predict(points)}

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        """Write the formula of a single member, for the printed result and a plot's legend.

        Parameters
        ----------
        params : mapping of str to float
            The member's parameters.
        x : ndarray or None
            A sample of the fitted range of x, over which the printed digits should reproduce the
            curve. It is None unless x is one numeric column.

        Returns
        -------
        str or None
            Text that starts with "y = ", or by default None, for no formula.
        """
        return None

    def returned(self, member: int) -> object:
        """Return what a plain fitting function returned for a member.

        Parameters
        ----------
        member : int
            The member's position in the batch.

        Returns
        -------
        object
            The returned object, or None if the fit did not come from a plain function.
        """
        return None

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        """Say whether these curves already predict with a given fitted function.

        Parameters
        ----------
        fitted_fn : callable
            A function `(params, x) -> predictions` that the user has paired with the fitter.
        points : Batch
            Points of the kind at which it would be evaluated.

        Returns
        -------
        bool
            If False, the default, the result predicts with `fitted_fn` in place of these curves.
        """
        return False


class FinishedCurves(Curves):
    """Curves that are guaranteed to predict as they did when fitted, or else to raise an error.

    A plug-in's curves make no such promise, so they are wrapped in a subclass that checks them.
    """


class NoCurves(FinishedCurves):
    """The curves of members that failed before they had parameters. They predict NaN."""

    pointwise = True

    def predict(self, points: Batch) -> Array:
        return np.full((1, 1), np.nan)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self.predict(points)

    def components(self, points: Batch) -> dict[str, Array]:
        return {}

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        return True


def missing_covariance_error() -> FitError:
    """Return the error for a request for uncertainty from curves that have no covariance."""
    return FitError(
        "A plain function gives no standard errors, intervals or bands, nor does a plug-in without "
        "Curves.root. Get them by resampling, with bootstrap(fitter(fitting_fn, fitted_fn)); if it "
        "returns no numbers, only bands."
    )


def predictions(curves: Curves, points: Batch) -> Array:
    """Return the curves' values at the points, broadcast to exactly (members, n)."""
    values = curves.predict(points)
    has_full_shape = getattr(values, "shape", ()) == points.y.shape
    return values if has_full_shape else np.broadcast_to(values, points.y.shape)


def is_pointwise(curves: Curves, points: Batch, reverse: bool = True) -> bool:
    """Test whether each row's prediction is independent of the other rows.

    Unless the curves are known to be pointwise, the last two thirds of the rows are predicted by
    themselves, and compared with the values that they get among all the rows. With `reverse` they
    are also reversed, which exposes a model that depends on their order.
    """
    if curves.pointwise or points.n < 2:
        return True
    rows = np.arange(points.n)[::-1][: max(1, 2 * points.n // 3)]
    rows = rows if reverse else rows[::-1]
    among_all = predictions(curves, points)[:, rows]
    try:
        alone = predictions(curves, points.take_rows(rows[None]))
    except (ValueError, IndexError):
        return False
    spread = np.ptp(among_all, axis=1, keepdims=True)
    tolerance = _SHARE_OF_RANGE * spread + _SHARE_OF_VALUE * np.abs(among_all)
    return not (np.abs(alone - among_all) > tolerance).any()
