"""`reweighted`: quasi-likelihood, by iteratively reweighted least squares (IRLS).

The variance of a reading is taken to be in proportion to V(μ), where μ is the curve's value there
and V is the user's function. The estimate solves

    Σ (yᵢ − μᵢ) / V(μᵢ) · ∂μᵢ/∂θ = 0

for the parameters θ, as a generalised linear model's does. Each round refits with the weights
1 / V(μ) of the last curve, times any of the user's, and `fixed_point` repeats that until the curve
stops moving. The first fit takes its weights from V(y).

Unlike the textbook's IRLS, it damps the step for rows at which V(y) is far greater than V(μ), since
those would make the curve overshoot. The damping does not move the fixed point. `poisson.py` builds
on the same steps.
"""

from collections.abc import Callable

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.lifting.finished import finished_function
from fitops.composing.lifting.rows_fitted import measured_on_kept_rows
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.composing.refitting.fixed_point import Round, Scheme, fixed_point
from fitops.data.batch import Batch
from fitops.data.families import Family
from fitops.data.inputs.gate import Screened
from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, norm
from fitops.support.errors import INVALID_DATA, require_callable
from fitops.support.expression import show

# A row's step is damped if √(V(μ) / V(y)) is below this. Nearer to 1, ordinary scatter would be
# damped too, which shortens the steps; nearer to 0, more rows could make the curve overshoot.
_DAMPING_THRESHOLD = 0.5


def _prepare(inner: Fitter, variance: object) -> tuple[Fitter, Settings]:
    require_callable("variance", variance)
    return inner, {"variance": variance}


@nested_by(Rules(Rung.NOISE, prepare=_prepare))
def reweighted(fit: Refit, batch: Batch, variance: Callable[[Array], object]) -> Solution:
    """Make a fitter allow for noise whose variance follows the curve, such as relative errors.

    `reweighted(fitting_fn, variance)` returns a fitter, which refits with the weights
    `1 / variance(prediction)` until the curve stops moving. Weights that were taken from y itself
    would favour the readings that are low by chance. Given only keywords, as in
    `reweighted(variance=np.square)`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter that takes `weights`, such as `linear_fit` or `least_squares(model)`. A plain
        function that returns only parameters must be paired with its curve:
        `fitter(fitting_fn, fitted_fn)`.
    variance : callable
        From a 1-D array of the curve's values to the variance at each, up to a constant factor.
        `np.square` gives errors in proportion to the curve, and the answer of a Gamma GLM.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)`, to get a `Fit`. The `weights=`
        of that call multiply those from the variance.

    Raises
    ------
    FitError
        From the call, if the variance is not positive and finite all along the fitted curve, or
        if the fit has not settled in 500 refits.
    TypeError
        From the call: with `yerr=` or `ycov=`, since the noise comes from the curve; if
        `fitting_fn` transforms y; if it does not use its weights; or for complex y, for which you
        can give `weights=np.abs(y) ** -2` instead.

    See Also
    --------
    poisson : For counts, whose variance is known in size as well as in form.
    transformed : With `y=(np.log, np.exp)` it fits the model to log y, which is another curve.

    Notes
    -----
    Errors scale with the residuals. R² is of your own data and weights. This is a quasi-likelihood
    fit, which `profiled` refuses; for other intervals use `bootstrap`.

    Examples
    --------
    With errors in proportion to the curve, a line through the origin has the mean of y / x as
    its slope:

    >>> import numpy as np
    >>> from fitops import linear_fit, reweighted
    >>> reweighted(linear_fit, np.square)([1, 2, 3], [9, 22, 27], intercept=0)
    Fit(intercept=0, slope=9.66667)
    """
    family = Family(finished_function(variance, batch.y), show(variance))
    return fixed_point(VarianceIRLS(fit, batch, family), batch)


class VarianceIRLS(Scheme):
    """The steps of one round of IRLS for a variance function, for `fixed_point` to repeat.

    Arrays have shape (members, n), where the members are those fits of the batch that are still
    moving. `present.ignored` flags the rows that a user's operator inside this one has left out.
    """

    name = "reweighted"

    def __init__(self, fit: Refit, batch: Batch, family: Family) -> None:
        self.fit, self.family = fit, family
        # Each row's variance in its latest refit, for all the members of the batch.
        self.last_variance = self.first_variance(batch)

    def first(self, batch: Batch) -> Solution:
        """The starting fit. It also shows whether the inner fitter does what must be refused.

        Weighted by the data's own variance, the curve keeps clear of zero where the data does.
        """
        if batch.noise.absolute:
            raise TypeError(
                f"{self.name} takes the noise from the curve, so it cannot have "
                f"{batch.weighting} too."
            )
        if batch.source.outputs and batch.source.outputs.is_complex:
            raise TypeError(
                f"{self.name} needs real y. For errors in proportion to the modulus, give "
                "weights=np.abs(y) ** -2."
            )
        solution = self.fit.params_only(self.weighted(batch, self.last_variance))
        if "y" in solution.curves.transformed or solution.minimized.family:
            raise TypeError(
                f"{self.name} describes the noise in y, which a transform of y or another such "
                "operator inside it would change. Use only one of them or, if the transformed "
                f"y has this noise, put the transform outside: transformed({self.name}(f), y=...)."
            )
        if solution.params and solution.sums.weighting is None:
            raise TypeError(f"{self.name} needs a fitting function that uses its weights=.")
        return solution._replace(sums=solution.sums._replace(weighting=batch.weighting))

    def first_variance(self, batch: Batch) -> Array:
        """V(y), with its tenth percentile as a floor so that a few rows cannot take all the weight.

        A member for which V(y) is not everywhere positive and finite starts unweighted.
        """
        variance = self.family.variance(batch.y)
        usable = ((variance > 0) & (variance < np.inf)).all(axis=1, keepdims=True)
        floor = np.sort(variance, axis=1)[:, batch.n // 10 :][:, :1]
        return np.where(usable, np.maximum(variance, floor), 1.0)

    def weighted(self, batch: Batch, variance: Array) -> Batch:
        """The batch with each row's weight divided by its `variance`."""
        return batch._replace(noise=batch.noise.reweighted(1 / variance))

    def variance(self, present: Round) -> Array:
        """V(μ) on the present curve; NaN where that is not positive and finite."""
        variance = self.family.variance(present.predicted)
        variance = np.where((variance > 0) & (variance < np.inf), variance, np.nan)
        return self.with_ignored_rows(variance, present)

    def with_ignored_rows(self, variance: Array, present: Round) -> Array:
        """The `variance`, with a usable value in each row that a user's operator has left out.

        Those rows need a weight too, since the operator may fit all the rows before it omits some.
        The curve may be anything there, so where it gives no variance a row keeps its last one.
        """
        if present.ignored is None:
            return variance
        mean = present.solution.predict(present.batch)  # `present.predicted` holds y in these rows
        of_curve = np.where(mean > 0, self.family.variance(mean), np.nan)
        usable = (of_curve > 0) & (of_curve < np.inf)
        of_ignored = np.where(usable, of_curve, self.last_variance[present.members])
        return np.where(present.ignored, of_ignored, variance)

    def residuals(self, present: Round, values: Array) -> Array:
        """Differences in y, as Pearson residuals: over √V(μ). They are 0 where V(μ) is unusable."""
        variance = np.nan_to_num(self.variance(present), nan=np.inf)
        return np.asarray(present.batch.weighted(values) / np.sqrt(variance))

    def scale(self, present: Round) -> Array:
        """The root mean square of each member's Pearson residuals."""
        return np.asarray(norm(present.residuals) / present.batch.n**0.5)

    def adjusted(self, present: Round) -> Batch:
        """Data for the next refit: y with weights 1 / V(μ), damped where V(y) is far greater.

        Such a row has too great a weight for where it lies, and would make the curve overshoot.
        Its residual is shrunk by √(V(μ) / V(y)) and its weight is divided by the same factor,
        which keeps its term in the estimating equation and shortens the step.
        """
        batch, mean = self.weighted_by_curve(present), present.predicted
        # A robust loss, or a user's function, would not treat the shrunk row as the same.
        if not self.fit.is_least_squares or self.fit.traits.loss:
            return batch
        shrinkage = np.sqrt(self.last_variance[present.members] / self.family.variance(batch.y))
        damped = (shrinkage > 0) & (shrinkage < _DAMPING_THRESHOLD)
        if not damped.any():
            return batch
        y = np.where(damped, mean + shrinkage * (batch.y - mean), batch.y)
        return self.weighted(batch._replace(y=y), np.where(damped, shrinkage, 1))

    def for_inner_fitter(self, present: Round, adjusted: Batch) -> Batch:
        """The adjusted data, arranged so that a user's operator still sees y as it was measured."""
        return self.fit.as_measured(present.with_ignored_rows_restored(adjusted), present.batch.y)

    def weighted_by_curve(self, present: Round) -> Batch:
        """The batch with weights 1 / V(μ) and a warm start. This updates `last_variance`.

        A row at which V(μ) is unusable keeps its last variance.
        """
        variance, last = self.variance(present), self.last_variance[present.members]
        variance = np.where(np.isnan(variance), last, variance)
        self.last_variance[present.members] = variance
        return self.weighted(present.batch, variance).with_hints(warm=present.solution.params)

    def finished(self, present: Round) -> Solution:
        """The result: a last, undamped fit. A member fails if V(μ) is still unusable in any row."""
        solution = self.fit.screened(Screened(self.weighted_by_curve(present))).unmeasured()
        unusable = np.isnan(self.variance(present))

        def explain(member: int) -> str:
            row = present.batch.row_number(member, int(unusable[member].argmax()))
            return f"The variance is not positive and finite at the curve's value in row {row}."

        solution = solution.marked(unusable.any(axis=1), INVALID_DATA, explain)
        solution = solution.with_minimized(estimator=Estimator.QUASI_LIKELIHOOD, family=self.family)
        return measured_on_kept_rows(solution, present.batch)
