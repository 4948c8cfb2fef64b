"""`robust`: M-estimation by iteratively reweighted least squares (IRLS).

With residuals r (whitened by the user's weights), their scale s = median|r| / 0.6745 and
u = r / s, the M-estimate solves

    Σ ψ(uᵢ) ∂rᵢ/∂θ = 0

for the parameters θ. The influence function ψ is the derivative of the loss: it says how hard a
row pulls on the curve. Each round takes s anew, gives each row the weight ψ(u) / u, and refits.
`fixed_point` repeats this until the curve stops moving, for each member (one fit of the batch).

It departs from the textbook in these ways:

- A fitter that takes no weights is refitted to Huber's *pseudo-observations*: y with each whitened
  residual replaced by s·ψ(u). They have the same fixed point. The last fit is always to these, with
  the user's weights, so that its covariance needs only Huber's correction of the scale.
- In a weighted refit, a y more than 50 scales away is moved in to there, and its weight is raised
  to keep the same pull.
- A nonlinear fit may start from y with its spikes removed (`despiking.py`), since an ordinary fit
  could put a peak on an outlier and stay there.
- For counts that mostly have one value, s is taken over the other rows, or it would collapse to 0.
- `poisson` always runs outside `robust`, and whitens the counts. Then s is max(1, s / 1.5) instead.

An *ignored* row is one that a user's operator inside has left out. It has no part in s.
"""

from typing import Literal

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.composing.refitting.fixed_point import Round, Scheme, fixed_point
from fitops.composing.refitting.losses import Elementwise, Loss, mad_scale, modal_rows, read_loss
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.operators.despiking import fit_despiked
from fitops.results.solutions.fit_units import untransformed
from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Array, Entry, Flags, filled, norm, take

# Under `poisson` the scale should be 1, but by chance true counts can seem to have up to this.
# So the measured scale is divided by it. A smaller value would let chance widen the scale,
# and a larger one would treat the ordinary scatter of overdispersed counts as outliers.
_MAX_POISSON_SCALE = 1.5
# A weighted refit sees no residual larger than this many scales, so that a huge outlier costs no
# digits. A smaller value would weigh outliers more, and the curve would leave them more slowly.
_MAX_RESIDUAL = 50.0
# Weights must be positive, so a row that the loss rejects keeps this negligible weight.
_MIN_WEIGHT = 1e-12


def _prepare(inner: Fitter, loss: object) -> tuple[Fitter, Settings]:
    read_loss(loss)  # raises if it is not a valid loss
    return inner, {"loss": loss}


@nested_by(Rules(Rung.ROBUST, prepare=_prepare, traits=lambda loss: {"loss": loss}))
def robust(
    fit: Refit, batch: Batch, loss: Literal["huber", "bisquare"] | Elementwise = "huber"
) -> Solution:
    """Make a fitter resist outliers in y, by M-estimation.

    `robust(fitting_fn, loss="huber")` returns a fitter. Use it when a few values of y may be
    wildly wrong, and you do not know which. It does not resist outliers in x. Given only keywords,
    as in `robust(loss="bisquare")`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`. A plain function that returns
        only parameters must be paired with its curve: `fitter(fitting_fn, fitted_fn)`.
    loss : "huber", "bisquare" or callable, default "huber"
        "huber" limits the pull of an outlier, and "bisquare" ignores far ones altogether. A
        callable is your own influence function ψ, the derivative of the loss, such as `np.tanh`.
        It gets an array of residuals in units of their scale, and returns the pull of each.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)`, to get a `Fit`. Its scores
        and `rss` are of your own data, outliers included.

    Raises
    ------
    TypeError
        From the call: with `ycov=`, or if your own code inside `fitting_fn` changes x, y or the
        weights, returns scores, or calls `poisson`, `reweighted` or `robust`. The message says
        where to put `robust` instead.
    FitError
        From the call, with the status `not_converged`, if the fit has not settled in 500 refits.

    Notes
    -----
    This is the M-estimate of R's `MASS::rlm`. The tuning constant is 1.345 for "huber" and 4.685
    for "bisquare". It starts from the ordinary fit, and takes the scale s = median|r| / 0.6745 of
    the residuals r anew in each round. A nonlinear model is also fitted to y with its spikes
    smoothed away, and starts from that fit if its loss is less. For counts of which about half or
    more have one value, such as 0, s is taken over the other rows. A plug-in, or a function that
    takes no `weights`, is refitted to y with its outliers pulled in, which gives the same answer.

    The errors are Huber's, and scale with the residuals: `yerr` sets only relative weights. With
    u = r / s, m the mean of ψ′(u), n rows and p parameters, the residual deviation is
    s·√(Σψ(u)² / (n − p))·(1 + p·var ψ′ / (n·m²)) / m. A robust fit has no likelihood, so for other
    intervals use `bootstrap`, not `profiled`.

    Examples
    --------
    >>> from fitops import linear_fit, robust
    >>> x, y = range(8), [0, 1, 2, 3, 99, 5, 6, 7]
    >>> round(linear_fit(x, y).slope, 2)
    2.13
    >>> round(robust(linear_fit)(x, y).slope, 6)
    1.0
    >>> round(robust(linear_fit, "bisquare")(x, y).slope, 6)
    1.0
    """
    scheme = _RobustIRLS(fit, read_loss(loss), modal_rows(batch.y))
    return fixed_point(scheme, batch).with_minimized(loss=loss)


class _RobustIRLS(Scheme):
    """The steps of one round of M-estimation, for `fixed_point` to repeat.

    `modal_rows`, of shape (members, n), flags counts that have their member's commonest value,
    where that is about half of them or more. It is None for other data.
    """

    name = "robust"

    def __init__(self, fit: Refit, loss: Loss, modal_rows: Array | None) -> None:
        self.fit, self.loss, self.modal_rows = fit, loss, modal_rows
        self.ordinary_fit: Solution | None = None  # to y as it was measured, if one was made

    def first(self, batch: Batch) -> Solution:
        """The starting fit. It also shows whether a user's code does what `robust` must refuse."""
        batch.noise.root_weights()  # raises for correlated rows, which have no weight each
        solution = self.ordinary_fit = None if self.fit.traits.iterative else super().first(batch)
        # That a user's function is nonlinear shows only in its result.
        if solution is None or solution.structure.iterative:
            solution = fit_despiked(self.fit, batch)
        if solution.minimized.family:  # hidden in a user's code, so it could not move outside
            raise self.fit.refusal("has poisson or reweighted in it")
        if solution.minimized.loss and not self.fit.traits.loss:
            raise TypeError(
                f"{self.fit.fitter} is robust already. Use it without robust around it."
            )
        if "y" in solution.curves.transformed:
            raise self.fit.refusal("transforms y, so its residuals are in other units")
        return solution

    def scale(self, present: Round) -> Array:
        """s = median|r| / 0.6745, in shape (members,). Under shared=, all members have one s."""
        residuals = present.residuals
        if present.ignored is not None:
            residuals = np.where(present.ignored, np.nan, residuals)
        if self.modal_rows is not None and not present.batch.hints.unit_scale:
            others = np.where(take(self.modal_rows, present.members), np.nan, residuals)
            residuals = np.where(np.isnan(others).all(axis=1, keepdims=True), residuals, others)
        pooled = self.fit.pooled(residuals)
        may_have_nan = residuals is not present.residuals or self.fit.jointly
        scale = filled(
            mad_scale(pooled, np.isnan(pooled) if may_have_nan else None), len(residuals)
        )
        if present.batch.hints.unit_scale:  # set by `poisson`, which knows the size of the noise
            return np.maximum(scale / _MAX_POISSON_SCALE, 1)
        return scale

    def adjusted(self, present: Round) -> Batch:
        """Data for the next refit, in which each row's weight times its residual is ψ(u)."""
        u = present.residuals / present.scale[:, None]
        if not self.fit.traits.takes_weights:
            return present.pseudo_observations(self.loss.psi(u))
        u += 1e-200  # avoids 0 / 0 in the weight of a row that lies on the curve
        clipped = u.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        weights = np.maximum(self.loss.psi(u) / clipped, _MIN_WEIGHT)
        return present.pseudo_observations(clipped)._replace(
            noise=present.batch.noise.reweighted(weights)
        )

    def finished(self, present: Round) -> Solution:
        """The result: a last fit, to the pseudo-observations, with Huber's scale for its errors.

        At the fixed point they give the same curve with the user's own weights, so this fit's
        covariance is free of the IRLS weights.
        """
        u = present.residuals / present.scale[:, None]
        solution = self.fit.screened(Screened(present.pseudo_observations(self.loss.psi(u))))
        if self.fit.traits.black_box:
            solution = self._failed_if_it_reads_y(present, solution)
        u = self.fit.pooled(u if present.ignored is None else np.where(present.ignored, np.nan, u))
        counted, dof = ~np.isnan(u), np.where(solution.dof > 0, solution.dof, np.nan)[()]
        u, n = np.where(counted, u, 0), np.count_nonzero(counted, axis=1)
        # Under shared=, n and the count of free parameters are those of the one global fit.
        free = (
            solution.sums.free
            if solution.minimized.joint_dof is None
            else n.sum() - np.max(solution.dof)
        )
        # Adding 0 * dof makes the deviation NaN where there are no degrees of freedom.
        deviation = present.scale * norm(self.loss.psi(u)) / np.sqrt(n - free + 0 * dof)
        correction = _huber_correction(self.loss.psi_prime(u) * counted, n, free)
        scale = ErrorScale(deviation * correction, dof)
        return solution.unmeasured(scale).with_minimized(estimator=Estimator.M_ESTIMATE)

    def _failed_if_it_reads_y(self, present: Round, last: Solution) -> Solution:
        """The `last` fit, with those members failed whose result depends on y's own values.

        A user's code may pin a parameter at, say, y[0]. Pseudo-observations would change that pin.
        It goes unnoticed if the code leaves rows out, or is iterative and takes no weights, since
        there is then no fit to the true y to compare with.
        """
        if self.fit.traits.takes_weights:
            # The weighted refits saw nearly the true y, so the last fit must give their curve.
            uses_all_rows = present.solution.rows.left_out is last.rows.left_out is None
            return (
                self.failed_if_curve_moved(present, last, present.scale) if uses_all_rows else last
            )
        # Every refit was to pseudo-observations, so only the ordinary fit has the true pins.
        first = self.ordinary_fit and self.ordinary_fit.take(present.members)
        if first is None or first.params.keys() != last.params.keys():
            return last
        moved = ~np.isclose(first.table(), last.table(), 1e-9, 0) & _pinned(first) & _pinned(last)
        return self.failed_for_reading_y(last, np.asarray(moved.any(axis=1)))


def _pinned(solution: Solution) -> Flags:
    """Flags the parameters that have no variance, in shape (members, parameters).

    It is False if the solution has no covariance to tell by.
    """
    factor = untransformed(solution.curves).root(1.0)
    return np.False_ if factor is None else (factor == 0).all(axis=2)


def _huber_correction(psi_prime: Array, n: Array, free: Entry) -> Array:
    """Huber's (1981) ratio of an M-estimate's errors to those of its pseudo-observations' fit.

    It is (1 + p·var ψ′ / (n·m²)) / m, where m is the mean of ψ′ and p is `free`. `psi_prime` has
    shape (members, rows), and is 0 in all but the n rows that count.
    """
    mean = psi_prime.sum(axis=1) / n
    variance = (norm(psi_prime) ** 2 - n * mean**2) / (n - 1)
    correction: Array = (1 + free * variance / (n * mean**2)) / mean
    return correction
