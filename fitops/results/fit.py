"""`Fit`: the result that users get, as a read-only view of a `Solution`.

This file holds the public methods. They read the user's arguments, leave the numerical work to the
solution's curves and uncertainty, and hand the answer to `View`, which puts NaN where a fit failed
and restores the user's shapes. `BatchFit` inherits them for many fits. So a value that is a number
for one fit is an array for many, and has no narrower static type.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fitops.data.batch import Batch
from fitops.data.families import Counts
from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.numbers import as_floats
from fitops.data.inputs.points import with_reading_noise
from fitops.results import report
from fitops.results.derived import derived
from fitops.results.inverse import inverted
from fitops.results.record import Record
from fitops.results.solutions.uncertainty import require_level, required
from fitops.results.view import View, quietly
from fitops.support.arrays import Array, Entry, norm
from fitops.support.errors import AT_BOUND, FitError, require_choice, suggestion

T = TypeVar("T")

# The number of x at which a printed equation must reproduce the curve. More make printing slower,
# and fewer may miss a narrow feature that needs more digits.
_EQUATION_SAMPLES = 257


def _unless_shadowed(getter: Callable[["Fit"], T]) -> Callable[["Fit"], T]:
    """Make a property raise `ValueError` if a parameter has its name, rather than hide that."""

    @wraps(getter)
    def checked(fit: "Fit") -> T:
        if getter.__name__ in fit._solution.params:
            raise _ambiguous(getter.__name__)
        return getter(fit)

    return checked


def _ambiguous(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is ambiguous: a parameter has the name of another part of the result. "
        f"Use fit.params[{name!r}], or rename the parameter."
    )


class Fit(View):
    """The result of a fit: its parameters and scores, its curve, and their uncertainty.

    Every fitter returns one, so you do not build it yourself. Read a parameter or a score by name,
    as `fit.slope` or `fit["r2"]`. As a sequence it is the parameters and then the scores, so it can
    be unpacked. Call it to predict, and print it for a table with standard errors.

    `each`, `grouped`, `rolling` and `expanding` return a `Fit` of many members, in which each
    number is a read-only array in the batch's shape. That also has `labels`, `at` and `to_xarray`.

    Attributes
    ----------
    params, stderr, scores : Record
        Sequences whose items also go by name.
    covariance : ndarray
        The parameters' covariance matrix.
    status, ok, message
        How the fit ended, and why.
    rss, n_points, dof
        The residual sum of squares, the number of rows, and the residual degrees of freedom.
    winner, ranking
        After `best_of`, the position of the best candidate, and how all of them ranked.
    failed_draws
        After `bootstrap`, the number of refits that failed.

    Notes
    -----
    A parameter may have any name. `fit.params["rss"]` always works, and only an ambiguous use, such
    as `fit.rss`, raises `ValueError`. One that is named like a method, such as `band`, is reached
    through `params`.

    A fit cannot be changed, and holds no reference to your data. It predicts as it did when it was
    made, or refuses. A model that can be traced row by row is kept as its trace, which never
    changes. A returned estimator is copied, and any other function is kept as it is. For those two
    the fit stores the curve's values at up to 64 of your x, checks them before each prediction, and
    raises `FitError` once they differ. A change that moves none of them goes unnoticed.

    Two fits are equal if their parameters and scores are, with NaN equal to NaN. A pickle may not
    open in another version of fitops; to keep a result, use `to_json`.

    Examples
    --------
    >>> import fitops as fo
    >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
    >>> fit
    Fit(intercept=1.5, slope=1.8, r2=0.9)
    >>> intercept, slope, score = fit
    >>> print(f"{fit.slope:.1f} ± {fit.stderr.slope:.2f}, and {fit(10):.1f} at x = 10")
    1.8 ± 0.42, and 19.5 at x = 10
    """

    # Parameters and scores

    @cached_property
    def params(self) -> Record:
        """The fitted parameters, pinned ones included, by position or by name.

        `dict(fit.params)` gives them as a dict, and `np.array(fit.params)` as an array.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> list(fit.params.keys())
        ['intercept', 'slope']
        >>> round(fit.params[0], 2), round(fit.params["slope"], 2), round(fit.params.slope, 2)
        (1.5, 1.8, 1.8)
        """
        return self._by_parameter(self._solution.params.values())

    @cached_property
    def scores(self) -> Record:
        """The scores that `with_r2`, `with_scores` or the like added, by position or by name.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> list(fit.scores.keys()), round(fit.scores.r2, 2)
        (['r2'], 0.9)
        """
        return Record({name: self._masked(value) for name, value in self._solution.scores.items()})

    def __len__(self) -> int:
        return len(self.params) + len(self.scores)

    def __iter__(self) -> Iterator[Any]:
        yield from self.params
        yield from self.scores

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype)

    def __getitem__(self, key: int | slice | str) -> Any:
        return self._named(key) if isinstance(key, str) else tuple(self)[key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_solution":
            raise AttributeError(name)
        try:
            return self._named(name)
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def _named(self, name: str) -> object:
        """Return the parameter, score or extra of this name, or raise `KeyError`."""
        solution = self._solution
        extras = solution.extras
        if name in solution.scores or name in extras:
            if name in solution.params:
                raise _ambiguous(name)
            return self._extra(name) if name in extras else self._masked(solution.scores[name])
        try:
            return self.params[name]
        except KeyError:
            known = [*self.params.keys(), *solution.scores, *extras]
            raise KeyError(f"This fit has no {name!r}. {suggestion(name, known)}") from None

    def _extra(self, name: str) -> object:
        """Return a value that an operator added, such as `winner`, in the form that users get."""
        extra = self._solution.extras[name]
        if extra.shown is None:
            return self._unmasked(extra.values)
        values = np.broadcast_to(extra.values, (self._solution.size, *extra.values.shape[1:]))
        shown = list(map(extra.shown, values))
        return shown if self._shape else shown[0]

    # Status and size

    @property
    @_unless_shadowed
    def status(self) -> Any:
        """How the fit ended: a `Status`, which is also a string.

        A single fit that is returned is `ok`, `at_bound` or `no_signal`, since the other statuses
        raise `FitError`. A batch has an array of strings, and NaN for the numbers of such members.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fit.status == "ok"
        True
        """
        return self._status()

    @property
    @_unless_shadowed
    def ok(self) -> Any:
        """Whether the status is `ok` or `at_bound`. In a batch, it selects the members to trust.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fit.ok
        True
        """
        return self._unmasked(self._solution.status <= AT_BOUND)

    @property
    @_unless_shadowed
    def message(self) -> str:
        """Why the status is not `ok`, or why R² is NaN; empty if there is nothing to say.

        For a batch in which some member's status is not `ok`, it counts the members of each status.

        Examples
        --------
        >>> import fitops as fo
        >>> fo.linear_r2([1, 2, 3], [5, 5, 5]).message
        'R² is undefined, because y is constant.'
        """
        return report.message(self._solution)

    @property
    @_unless_shadowed
    def n_points(self) -> Any:
        """The number of rows that were used, which excludes omitted rows and those of weight 0.

        Examples
        --------
        >>> import fitops as fo
        >>> fo.linear_fit([1, 2, 3, 4], [3, 5, 8, 8], weights=[1, 1, 1, 0]).n_points
        3
        """
        return self._unmasked(self._solution.sums.n)

    @property
    @_unless_shadowed
    def dof(self) -> Any:
        """The residual degrees of freedom: the rows less the free parameters.

        Under `shared=` it is the global fit's. It is NaN if the parameters cannot be counted, as
        when a fitting function returns an estimator.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fit.dof
        2
        """
        dof = self._solution.dof
        return self._unmasked(dof if np.isnan(dof).any() else np.asarray(dof, int))

    @property
    @_unless_shadowed
    @quietly
    def rss(self) -> Any:
        """The residual sum of squares, weighted by your `weights`. With `yerr` or `ycov` it is χ².

        The weights that `poisson`, `reweighted` and `robust` work out play no part in it: judge a
        `poisson` fit by its `deviance`. A plain fitting function has an RSS only if it is paired
        with a fitted function.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> round(fit.rss, 2)
        1.8
        """
        if self._solution.sums.residual_norm is None:
            self(0.0)  # it has no curve, so this raises an error that says how to supply one
        return self._masked(np.square(cast(Entry, self._solution.sums.residual_norm)))

    # Uncertainty

    @cached_property
    @_unless_shadowed
    @quietly
    def stderr(self) -> Record:
        """The parameters' standard errors, by position or by name; 0 for a pinned parameter.

        They come from the model's linearisation at the optimum, or after `bootstrap` from the
        draws. Without absolute errors they scale with the residuals, and so are NaN if there are no
        degrees of freedom. A plain function has none without `bootstrap`, and raises `FitError`.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> round(fit.stderr.slope, 2)
        0.42
        """
        return self._by_parameter(norm(required(self._cov_factor)).T)

    @property
    @_unless_shadowed
    @quietly
    def covariance(self) -> Array:
        """The parameters' covariance matrix, in the order of `params`.

        Its diagonal holds the squares of `stderr`. A batch has a matrix for each member, on the
        last two axes.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fit.covariance.round(2)
        array([[ 1.35, -0.45],
               [-0.45,  0.18]])
        """
        cov_factor = required(self._cov_factor)[:, [*self._shown_params.values()]]
        shape = (*self._shape, len(self._shown_params), len(self._shown_params))
        return np.asarray(self._masked_table(cov_factor @ cov_factor.mT, shape))

    @quietly
    def interval(self, level: float | None = None) -> Record:
        """Return a confidence interval for each parameter.

        Parameters
        ----------
        level : float, optional
            The coverage, between 0 and 1. The default is 0.95, or the level that was given to
            `profiled`.

        Returns
        -------
        Record
            A pair `(low, high)` for each parameter, by position or by name.

        Raises
        ------
        FitError
            If the fit has no standard errors, as that of a plain function has not.
        ValueError
            If the fit was profiled at another level. It keeps no data to profile again.

        Notes
        -----
        The limits are the estimate ± its standard error times a quantile of Student's t or, with
        absolute errors, of the normal. They mislead if the model is strongly curved in its
        parameters. `profiled` replaces them by profile-likelihood limits, and `bootstrap` by
        percentiles. Intervals need SciPy.

        Examples
        --------
        >>> import numpy as np
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> np.round(fit.interval(0.9).slope, 2)
        array([0.56, 3.04])
        """
        if level is not None:
            require_level(level)
        required(self._cov_factor)
        low, high = self._solution.uncertainty.interval(self._solution, level)
        lows, highs = self._by_parameter(low.T), self._by_parameter(high.T)
        return Record(dict(zip(lows.keys(), zip(lows, highs))), self._aliases())

    @quietly
    def band(
        self,
        x: object,
        level: float = 0.95,
        kind: Literal["confidence", "prediction"] = "confidence",
        *,
        weights: object = None,
        yerr: object = None,
    ) -> tuple[Any, Any]:
        """Return a confidence band for the curve, or a prediction band for new readings.

        Parameters
        ----------
        x : array_like
            The points, in any form that calling the fit accepts.
        level : float, default 0.95
            The coverage at each x by itself, between 0 and 1.
        kind : {"confidence", "prediction"}, default "confidence"
            Whether the band is to hold the true curve, or a new reading with its noise.
        weights, yerr : array_like, optional
            The relative weights or the absolute errors of the new readings. A prediction band needs
            one of them if the fit was given `weights`, and `yerr` if it was given absolute errors.

        Returns
        -------
        low, high : float or ndarray
            The limits, each in the shape of `fit(x)`.

        Raises
        ------
        FitError
            If the fit has no standard errors, or the new readings' noise is needed and missing.
        TypeError
            If `weights` or `yerr` is given for a confidence band.

        Notes
        -----
        Bands are linearised, also after `profiled`; after `bootstrap` they are percentiles. After a
        transform of y they are in the original units, and a side that reaches a pole of the
        transform is infinite. After `poisson`, a prediction band stops at 0. Bands need SciPy.

        Examples
        --------
        >>> import numpy as np
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> np.round(fit.band(2.5), 2)
        array([3.96, 8.04])
        >>> np.round(fit.band(2.5, kind="prediction"), 2)
        array([ 1.44, 10.56])
        """
        require_level(level)
        require_choice("kind", kind, ("confidence", "prediction"))
        row_labels(x=x, weights=weights, yerr=yerr)
        points, outline = self._points(x)
        if kind == "prediction":
            self._solution.require_one_noise("A prediction band")
            points = with_reading_noise(
                points, outline, self._solution.sums.weighting, weights=weights, yerr=yerr
            )
        elif weights is not None or yerr is not None:
            raise TypeError(
                'weights and yerr describe new readings, so they need kind="prediction".'
            )
        low, high = self._solution.uncertainty.band(self._solution, points, level)
        if kind == "prediction" and isinstance(self._solution.minimized.family, Counts):
            low = np.maximum(low, 0)
        return self._at_points(low, points, outline), self._at_points(high, points, outline)

    @quietly
    def derive(self, fn: Callable[[Record], ArrayLike]) -> tuple[Any, Any]:
        """Return a function of the parameters, with its standard error.

        The error comes from the delta method, which linearises the function and takes the
        parameters' covariance into account.

        Parameters
        ----------
        fn : callable
            A function that takes a record like `params`, and returns one number.

        Returns
        -------
        value, stderr : float or ndarray
            `fn(params)` and its standard error; in a batch, arrays in the batch's shape.

        Raises
        ------
        FitError
            If the fit has no standard errors.
        ValueError
            If `fn` returns more than one number.

        Examples
        --------
        The x at which the line crosses zero:

        >>> import numpy as np
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> np.round(fit.derive(lambda p: -p.intercept / p.slope), 2)
        array([-0.83,  0.83])
        """
        shown = [*self._shown_params.values()]
        cov_factor = required(self._cov_factor)[:, shown]
        value, stderr = derived(
            fn, [*self._shown_params], self._solution.table()[:, shown], cov_factor
        )
        return self._masked(value), self._masked(stderr)

    @quietly
    def inverse(
        self,
        y: object,
        *,
        within: tuple[float, float] | None = None,
        weights: object = None,
        yerr: object = None,
    ) -> tuple[Any, Any]:
        """Return the x at which the curve meets each new reading, as in a calibration.

        Parameters
        ----------
        y : float or array_like
            The new readings. In a batch they are common to all members, unless their shape starts
            with the batch's.
        within : (float, float), optional
            The range of x to search. The default is the range that was fitted.
        weights, yerr : array_like, optional
            The relative weights or the absolute errors of the new readings. One of them is needed
            if the fit was given `weights`, and `yerr` if it was given absolute errors.

        Returns
        -------
        x, stderr : float or ndarray
            Each reading's x, and a standard error that includes both the curve's uncertainty and
            the reading's own noise.

        Raises
        ------
        FitError
            If the curve meets a lone reading never, or more than once. Also if x is not one numeric
            column, or the model's value at one x depends on the other x.

        Notes
        -----
        The range is scanned at 4,097 points. Among several readings, or in a batch, a reading
        without exactly one crossing is NaN, under one `FitWarning`.

        Examples
        --------
        >>> import numpy as np
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> np.round(fit.inverse(6.0), 2)
        array([2.5 , 0.59])
        >>> round(fit.inverse(19.5, within=(0, 20))[0], 2)
        10.0
        """
        self._solution.require_one_noise("inverse")
        row_labels(y=y, weights=weights, yerr=yerr)
        given = {"y": y, "weights": weights, "yerr": yerr}
        y, weights, yerr = map(self._layout.arranged, given.values(), given)
        values, shape = as_floats(y, "y")[0], self._shape
        if values.size == 1 and shape:
            values = values.reshape(())
        # Readings are common to all members, unless their shape starts with the batch's.
        outline = values.shape if values.shape[: len(shape)] == shape else shape + values.shape
        table = np.broadcast_to(values, outline).reshape(self._solution.size, -1)
        readings = with_reading_noise(
            Batch(table, table), outline, self._solution.sums.weighting, weights=weights, yerr=yerr
        )
        x, stderr = inverted(self._solution.completed(), readings, within)
        return self._masked_table(x, outline), self._masked_table(stderr, outline)

    # Predictions

    @quietly
    def __call__(self, x: object) -> Any:
        """Predict y at x.

        Parameters
        ----------
        x : float or array_like
            The points, in any shape. If the fit has several columns of x, they lie on the last
            axis, and a frame's columns are matched by name.

        Returns
        -------
        float or ndarray
            A prediction for each point. If y had several outputs, they lie on a last axis.

        Raises
        ------
        FitError
            If x lacks the fit's columns, if there is no fitted function, or if a function of yours
            has changed since the fit was made.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fit([0, 10]).round(2)
        array([ 1.5, 19.5])
        """
        points, outline = self._points(x)
        return self._at_points(self._solution.curves.predict(points), points, outline)

    @quietly
    def components(self, x: object) -> dict[str, Any]:
        """Predict each term of a sum of models separately, such as a peak and its baseline.

        Parameters
        ----------
        x : float or array_like
            The points, in any form that calling the fit accepts.

        Returns
        -------
        dict of str to float or ndarray
            Each term's predictions by its name, in the shape of `fit(x)`.

        Notes
        -----
        A model that is not a sum has one term. So does a fit with a transform of y, whose terms
        would not add up in the original units.

        Examples
        --------
        >>> import numpy as np
        >>> import fitops as fo
        >>> x = np.linspace(-5, 5, 41)
        >>> fit = fo.least_squares(fo.models.gaussian + fo.constant)(x, 3 * np.exp(-(x**2)) + 1)
        >>> {name: round(value, 2) for name, value in fit.components(0).items()}
        {'gaussian': 3.0, 'constant': 1.0}
        """
        points, outline = self._points(x)
        terms = self._solution.curves.components(points)
        return {name: self._at_points(values, points, outline) for name, values in terms.items()}

    # Export

    def to_dict(self) -> dict[str, Any]:
        """Return the result as a flat dict, such as for one row of a table.

        Returns
        -------
        dict
            The parameters, each one's `<name>_stderr` if the fit has standard errors, the scores,
            `n_points` and `status`.

        Raises
        ------
        ValueError
            If a parameter has the name of one of the other keys.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> list(fit.to_dict())
        ['intercept', 'slope', 'intercept_stderr', 'slope_stderr', 'r2', 'n_points', 'status']
        """
        return dict(self._columns())

    def to_json(self) -> str:
        """Save the whole result, of one fit or a batch, as text that every later release opens.

        Returns
        -------
        str
            Strict JSON that holds only numbers and names, for `Fit.from_json`.

        Notes
        -----
        It refuses what could not be restored: a plug-in's curves, an opaque parameter, labels that
        are not text, numbers or dates, and a batch whose members differ in their kind of noise. The
        limits are 5,000,000 members or bootstrap draws, and 2·10⁹ characters. The text has a
        checksum, so it may be reformatted but not edited.

        Examples
        --------
        >>> import fitops as fo
        >>> fit = fo.linear_r2([1, 2, 3, 4], [3, 5, 8, 8])
        >>> fo.Fit.from_json(fit.to_json()) == fit
        True
        """
        from fitops import storage

        return storage.to_json(self._solution, self._layout, self._despite_failure)

    @staticmethod
    def from_json(text: str | bytes, fitting_fn: Callable[..., object] | None = None) -> "Fit":
        """Open a result that `to_json` saved. No code from the text is run.

        Parameters
        ----------
        text : str or bytes
            The JSON.
        fitting_fn : callable, optional
            The fitter that made the fit. It is needed if the fit used a model, transform or fitted
            function of your own. If the fit came from a function that called a fitter `f` and
            returned its result, pass `f`.

        Returns
        -------
        Fit
            A result with the same parameters, predictions, errors, bands and inverse.

        Notes
        -----
        Your functions must reproduce a few stored values of the curve, or they are refused.

        Examples
        --------
        >>> import fitops as fo
        >>> fitter = fo.least_squares(lambda x, gain: gain * x**2)
        >>> text = fitter([1, 2, 3], [2, 8, 18]).to_json()
        >>> round(fo.Fit.from_json(text, fitter)(10), 2)
        200.0
        """
        from fitops import storage

        return storage.from_json(text, fitting_fn)

    def _errors(self) -> dict[str, float]:
        """Return the standard errors by name, or an empty dict if the fit has none."""
        factor = self._cov_factor
        return {} if factor is None else dict(self._by_parameter(norm(factor).T))

    @quietly
    def _columns(self) -> list[tuple[str, object]]:
        """Return the names and values for `to_dict`, having checked that no name is repeated."""
        columns = [
            *dict(self.params).items(),
            *((f"{name}_stderr", value) for name, value in self._errors().items()),
            *dict(self.scores).items(),
            ("n_points", self._unmasked(self._solution.sums.n)),
            ("status", self._status() if self._shape else str(self._status())),
        ]
        names = [name for name, _ in columns]
        for name in names:
            if names.count(name) > 1:
                raise _ambiguous(name)
        return columns

    def __repr__(self) -> str:
        named = [*dict(self.params).items(), *dict(self.scores).items()]
        return report.one_line(named, self._status())

    def __str__(self) -> str:
        return report.as_text(self._table())

    def _repr_html_(self) -> str:
        return report.as_html(self._table())

    @quietly
    def _table(self) -> report.Table:
        """Lay the result out for printing."""
        params, scores = dict(self.params), dict(self.scores)
        return report.single_table(self._solution, self._equation(), params, self._errors(), scores)

    @quietly
    def _equation(self) -> str | None:
        """Return the fitted formula as text, or None if the fit failed or has no formula."""
        low, high = self._domain.low, self._domain.high
        if not np.all(self._usable):
            return None
        sample = None
        if low is not None and high is not None:
            sample = np.linspace(low, high, _EQUATION_SAMPLES).reshape(-1)
        with suppress(FitError):  # the model has changed; its numbers can still be shown
            return self._solution.curves.equation(dict(self.params), sample)
        return None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fit):
            return NotImplemented
        return (self.params, self.scores) == (other.params, other.scores)

    def __hash__(self) -> int:
        return hash(self.params)

    def __dir__(self) -> list[str]:
        return [
            *super().__dir__(),
            *self._shown_params,
            *self._solution.scores,
            *self._solution.extras,
        ]


Sequence.register(Fit)
