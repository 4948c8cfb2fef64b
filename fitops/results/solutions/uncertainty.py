"""Standard errors, intervals and bands by linearisation (Wald intervals and the delta method).

The curves supply a factor K of the parameters' covariance K Kᵀ, and the standard error of their
predictions. A parameter's standard error is the length of its row of K. An interval or a band is

    estimate ± t · standard error,

where t is a quantile of Student's distribution, or of the normal if the size of the noise is known.
We carry K rather than the covariance, whose squares could overflow.

An `Uncertainty` is held apart from the curves, so that `bootstrap` and `profiled` can substitute
their subclasses and leave the predictions alone.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, missing_covariance_error
from fitops.support.arrays import Array, Entry, PerMember, across, norm
from fitops.support.extras import require

if TYPE_CHECKING:
    from fitops.results.solutions.solution import Solution

USUAL_LEVEL = 0.95  # the coverage of an interval for which no level is given
Limits: TypeAlias = tuple[Array, Array]  # (low, high)


class Uncertainty(PerMember):
    """Errors from the curves' linearisation at the optimum, and the base of other methods."""

    @property
    def from_refits(self) -> bool:
        """Whether it comes from resampling or profiling, and so is tied to the data refitted."""
        return False

    def cov_factor(self, solution: "Solution") -> Array | None:
        """Return K of shape (members, parameters, k), with covariance K Kᵀ; or None if unknown."""
        return solution.curves.root(solution.error_scale().sigma)

    def interval(self, solution: "Solution", level: float | None) -> Limits:
        """Return the parameters' confidence limits, each in shape (members, parameters)."""
        errors = norm(required(self.cov_factor(solution)))
        half_width = across(quantile(level or USUAL_LEVEL, solution.error_scale().dof)) * errors
        return solution.table() - half_width, solution.table() + half_width

    def deviation(self, solution: "Solution", points: Batch) -> Array:
        """Return the predictions' standard error, with a new reading's if the points have noise."""
        of_curve = solution.curves.deviation(points, solution.error_scale().sigma)
        return np.asarray(np.hypot(of_curve, reading_noise(solution, points)))

    def band(self, solution: "Solution", points: Batch, level: float) -> Limits:
        """Return the limits at the points: of the curve, or of new readings if they have noise."""
        critical_value = across(quantile(level, solution.error_scale().dof))
        half_width = critical_value * self.deviation(solution, points)
        centre = solution.curves.predict(points)
        return centre - half_width, centre + half_width


LINEARISED = Uncertainty()


@dataclass(eq=False, repr=False)
class DelegatedUncertainty(Uncertainty):
    """The uncertainty of a solution whose curves have been replaced, but not its parameters.

    The parameters' errors and intervals still come from the earlier `curves` and their uncertainty,
    `inner`.
    """

    per_member = ("inner", "curves")
    inner: Uncertainty
    curves: Curves

    @property
    def from_refits(self) -> bool:
        return self.inner.from_refits

    def inner_solution(self, solution: "Solution") -> "Solution":
        """Return the solution with its earlier curves and uncertainty put back."""
        return solution._replace(curves=self.curves, uncertainty=self.inner)

    def cov_factor(self, solution: "Solution") -> Array | None:
        return self.inner.cov_factor(self.inner_solution(solution))

    def interval(self, solution: "Solution", level: float | None) -> Limits:
        return self.inner.interval(self.inner_solution(solution), level)


def reading_noise(solution: "Solution", points: Batch) -> Entry:
    """Return the standard deviation of a new reading at each point; 0 if they have no noise.

    If the fit's variance depends on the curve, relative weights are scaled by its value there.
    """
    noise = points.noise.deviation(solution.error_scale().sigma)
    if solution.minimized.family is None or points.noise.absolute or points.weighting is None:
        return noise
    return noise * np.sqrt(solution.minimized.family.variance(solution.predict(points)))


def required(cov_factor: Array | None) -> Array:
    """Return the covariance factor, or raise a `FitError` that says how to get one."""
    if cov_factor is None:
        raise missing_covariance_error()
    return cov_factor


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")


def quantile(level: float, dof: Entry) -> Entry:
    """Return how many standard errors a central interval at this level reaches on each side.

    This is a quantile of Student's t, or of the normal distribution where `dof` is infinite.
    """
    special = require("scipy.special", "An interval or a band")
    distinct, which = np.unique(dof, return_inverse=True)  # quantiles are slow, and few differ
    tail = (1 + level) / 2
    quantiles = np.where(distinct == np.inf, special.ndtri(tail), special.stdtrit(distinct, tail))
    critical_value: Entry = quantiles[which].reshape(np.shape(dof))[()]
    return critical_value
