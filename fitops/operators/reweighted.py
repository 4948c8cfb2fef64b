"""`reweighted`: noise whose variance follows the curve, such as errors in proportion to y."""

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

_FAR = 0.5  # the deviation at the curve, over that at a row's own y


def _prepare(inner: Fitter, variance: object) -> tuple[Fitter, Settings]:
    require_callable("variance", variance)
    return inner, {"variance": variance}


@nested_by(Rules(Rung.NOISE, prepare=_prepare))
def reweighted(fit: Refit, batch: Batch, variance: Callable[[Array], object]) -> Solution:
    """Refit with weights `1 / variance(prediction)` until the curve stands still.

    `np.square` gives relative errors. Errors scale with the residuals, and scores are on your own
    data and weights.

    >>> from fitops import linear_fit
    >>> reweighted(linear_fit, np.square)([1, 2, 3], [9, 22, 27], intercept=0)
    Fit(intercept=0, slope=9.66667)
    """
    family = Family(finished_function(variance, batch.y), show(variance))
    return fixed_point(ByVariance(fit, batch, family), batch)


class ByVariance(Scheme):
    name = "reweighted"

    def __init__(self, fit: Refit, batch: Batch, family: Family) -> None:
        self.fit, self.family = fit, family
        self.working = self.first_variance(batch)  # each row's variance in its latest refit

    def first(self, batch: Batch) -> Solution:
        """A first curve from the data's own variance keeps clear of zero where the data does."""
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
        solution = self.fit.quickly(self.weighted(batch, self.working))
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
        variance = self.family.variance(batch.y)
        usable = ((variance > 0) & (variance < np.inf)).all(axis=1, keepdims=True)
        floor = np.sort(variance, axis=1)[:, batch.n // 10 :][:, :1]
        return np.where(usable, np.maximum(variance, floor), 1.0)

    def weighted(self, batch: Batch, variance: Array) -> Batch:
        return batch._replace(noise=batch.noise.reweighted(1 / variance))

    def variance(self, present: Round) -> Array:
        variance = self.family.variance(present.predicted)
        variance = np.where((variance > 0) & (variance < np.inf), variance, np.nan)
        return self.with_ignored_rows(variance, present)

    def with_ignored_rows(self, variance: Array, present: Round) -> Array:
        """They need a weight too, for an operator that fits all the rows before it omits some.

        The curve may be anything there. Where it gives no variance, a row keeps its last one.
        """
        if present.ignored is None:
            return variance
        mean = present.solution.predict(present.batch)
        found = np.where(mean > 0, self.family.variance(mean), np.nan)
        found = np.where((found > 0) & (found < np.inf), found, self.working[present.members])
        return np.where(present.ignored, found, variance)

    def residuals(self, present: Round, values: Array) -> Array:
        variance = np.nan_to_num(self.variance(present), nan=np.inf)
        return np.asarray(present.batch.weighted(values) / np.sqrt(variance))

    def scale(self, present: Round) -> Array:
        return np.asarray(norm(present.residuals) / present.batch.n**0.5)

    def adjusted(self, present: Round) -> Batch:
        """A row that lies where the noise is far greater would fling the curve past it.

        Brought nearer, and weighted up to match, it pulls as hard but not as far.
        """
        batch, mean = self.weighted_by_curve(present), present.predicted
        if not self.fit.is_least_squares or self.fit.traits.loss:
            return batch
        share = np.sqrt(self.working[present.members] / self.family.variance(batch.y))
        far = (share > 0) & (share < _FAR)
        if not far.any():
            return batch
        y = np.where(far, mean + share * (batch.y - mean), batch.y)
        return self.weighted(batch._replace(y=y), np.where(far, share, 1))

    def handed_on(self, present: Round, adjusted: Batch) -> Batch:
        return self.fit.as_measured(present.sparing(adjusted), present.batch.y)

    def weighted_by_curve(self, present: Round) -> Batch:
        variance, last = self.variance(present), self.working[present.members]
        variance = np.where(np.isnan(variance), last, variance)
        self.working[present.members] = variance
        return self.weighted(present.batch, variance).with_hints(warm=present.solution.params)

    def finished(self, present: Round) -> Solution:
        solution = self.fit.screened(Screened(self.weighted_by_curve(present))).unmeasured()
        lacking = np.isnan(self.variance(present))

        def explain(member: int) -> str:
            row = present.batch.row_number(member, int(lacking[member].argmax()))
            return f"The variance is not positive and finite at the curve's value in row {row}."

        solution = solution.marked(lacking.any(axis=1), INVALID_DATA, explain)
        solution = solution.with_minimized(estimator=Estimator.QUASI_LIKELIHOOD, family=self.family)
        return measured_on_kept_rows(solution, present.batch)
