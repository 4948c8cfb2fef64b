"""How a solution's errors, intervals and bands are worked out, apart from its curves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, no_errors
from fitops.support.arrays import Array, Entry, PerMember, across, norm
from fitops.support.extras import require

if TYPE_CHECKING:
    from fitops.results.solutions.solution import Solution

USUAL_LEVEL = 0.95
Limits = tuple[Array, Array]


class Uncertainty(PerMember):
    """From the curves' linearisation at the optimum. Subclasses know better ways."""

    @property
    def from_refits(self) -> bool:
        """Whether it comes from resampling or profiling, and so belongs to the data as it was."""
        return False

    def cov_factor(self, solution: "Solution") -> Array | None:
        """K of shape (members, parameters, any), whose K @ K.T is the covariance."""
        return solution.curves.root(solution.error_scale().sigma)

    def interval(self, solution: "Solution", level: float | None) -> Limits:
        """For the parameters, in shape (members, parameters)."""
        errors = norm(required(self.cov_factor(solution)))
        half = across(quantile(level or USUAL_LEVEL, solution.error_scale().dof)) * errors
        return solution.table() - half, solution.table() + half

    def deviation(self, solution: "Solution", points: Batch) -> Array:
        """Of the predictions; and of new readings too, if the points have noise."""
        of_curve = solution.curves.deviation(points, solution.error_scale().sigma)
        return np.asarray(np.hypot(of_curve, reading_noise(solution, points)))

    def band(self, solution: "Solution", points: Batch, level: float) -> Limits:
        half = across(quantile(level, solution.error_scale().dof)) * self.deviation(
            solution, points
        )
        centre = solution.curves.predict(points)
        return centre - half, centre + half


LINEARISED = Uncertainty()


@dataclass(eq=False, repr=False)
class DelegatedUncertainty(Uncertainty):
    """The parameters' errors are those that the solution had with its earlier curves."""

    per_member = ("inner", "curves")
    inner: Uncertainty
    curves: Curves

    @property
    def from_refits(self) -> bool:
        return self.inner.from_refits

    def lender(self, solution: "Solution") -> "Solution":
        return solution._replace(curves=self.curves, uncertainty=self.inner)

    def cov_factor(self, solution: "Solution") -> Array | None:
        return self.inner.cov_factor(self.lender(solution))

    def interval(self, solution: "Solution", level: float | None) -> Limits:
        return self.inner.interval(self.lender(solution), level)


def reading_noise(solution: "Solution", points: Batch) -> Entry:
    noise = points.noise.deviation(solution.error_scale().sigma)
    if solution.minimized.family is None or points.noise.absolute or points.weighting is None:
        return noise
    return noise * np.sqrt(solution.minimized.family.variance(solution.predict(points)))


def required(cov_factor: Array | None) -> Array:
    if cov_factor is None:
        raise no_errors()
    return cov_factor


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")


def quantile(level: float, dof: Entry) -> Entry:
    """How many standard errors a central interval reaches: Student's t, or at infinity normal."""
    special = require("scipy.special", "An interval or a band")
    distinct, which = np.unique(dof, return_inverse=True)  # quantiles are slow, and few differ
    tail = (1 + level) / 2
    quantiles = np.where(distinct == np.inf, special.ndtri(tail), special.stdtrit(distinct, tail))
    return quantiles[which].reshape(np.shape(dof))[()]
