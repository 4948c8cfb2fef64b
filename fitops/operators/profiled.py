"""`profiled`: intervals from the likelihood itself, which need not be symmetric."""

from dataclasses import dataclass

import numpy as np

from fitops.arrays import Array, filled, norm
from fitops.batch import Batch, ByMember
from fitops.composing.applied import Rules, Settings
from fitops.composing.nesting import Role
from fitops.composing.operator import nested_by
from fitops.composing.refit import Refit
from fitops.inputs.gate import Screened
from fitops.operators.hunting import DEEPER, Hunt
from fitops.protocol import Fitter
from fitops.solution import Solution
from fitops.uncertainty import Limits, Uncertainty, quantile, require_level, required

_SLACK = 2e-3  # in standard errors, of a pinned fit: its square is the error in χ²
MAX_STEPS = 100  # refits for one limit; a side that is still open after them is infinite
_FARTHEST = 1e7  # standard errors, at which a side counts as open


def _prepare(inner: Fitter, level: float) -> tuple[Fitter, Settings]:
    require_level(level)
    return inner, {"level": level}


@nested_by(Rules(Role.RESAMPLE, Role.CHOOSE, at_core=True, shares=False, prepare=_prepare))
def profiled(fit: Refit, batch: Batch, level: float = 0.95) -> Solution:
    """Make `fit.interval()` give profile-likelihood limits. A side that never closes is infinite.

    Each limit is where the fit, with that parameter pinned and the others free, has become worse
    by what Student's t allows or, with absolute errors, the normal.

    >>> from fitops import constant, least_squares, poisson
    >>> np.round(profiled(poisson(least_squares(constant)))([0], [3]).interval().level, 2)
    array([0.75, 7.78])
    """
    solution = fit.screened(Screened(batch))
    if not np.any(solution.usable):
        return solution
    _require_likelihood(solution)
    errors = np.broadcast_to(
        norm(required(solution.uncertainty.cov_factor(solution))), solution.table().shape
    )
    limits = np.stack(
        solution.uncertainty.interval(solution, level), axis=2
    )  # right for pins and ties
    for j, name in enumerate(solution.params):
        members = np.flatnonzero(solution.usable & (errors[:, j] > 0) & (errors[:, j] < np.inf))
        if len(members) and name in (solution.bounds or solution.params):
            both = members.repeat(2)
            profile = _Profile(fit, batch.take(both), solution.take(both), name, errors[both, j])
            limits[members, j] = profile.limits(level).reshape(-1, 2)
    return solution._replace(uncertainty=Profiled(solution.uncertainty, limits, level))


def _require_likelihood(solution: Solution) -> None:
    if np.isnan(
        filled(solution.objective_norm, solution.size)[filled(solution.usable, solution.size)]
    ).any():
        raise TypeError(
            "profiled needs a fit that maximises a likelihood, which robust and reweighted fits "
            "do not. Use bootstrap for their intervals."
        )


class _Profile:
    """One parameter's two sides, as alternate members. Distances are in standard errors."""

    def __init__(self, fit: Refit, batch: Batch, best: Solution, name: str, error: Array) -> None:
        self.fit, self.batch, self.best, self.name = fit, batch, best, name
        self.value = filled(best.params[name], best.size)
        self.stride = error * np.resize([-1, 1], best.size)
        self.ends = np.resize((best.bounds or {}).get(name, (-np.inf, np.inf)), best.size)
        # The valley so far: its last point, that point's distance, and the way that it was going.
        self.params = np.array(best.table())
        self.reached, self.heading = np.zeros(best.size), np.zeros(self.params.shape)

    def limits(self, level: float) -> Array:
        goal = filled(quantile(level, self.best.error_scale().dof), self.best.size)
        room = np.minimum((self.ends - self.value) / self.stride, _FARTHEST)
        hunt = Hunt(goal, room)
        searched = np.zeros(len(goal), bool)
        for _ in range(MAX_STEPS):
            if hunt.going.any():
                hunt.learn(self._rise(hunt.at, hunt.going, goal))
            elif (doubtful := hunt.is_skewed() & ~searched).any():
                searched |= doubtful  # a deeper valley may have opened beside the one followed
                hunt.reopen(doubtful, self._rise(hunt.at, doubtful, goal, afresh=True))
            else:
                break
        unbounded = (
            (hunt.inside >= room) | (hunt.going & (hunt.outside == np.inf)) | hunt.hit_a_wall()
        )
        found = np.where(hunt.going, np.nan, self.value + hunt.at * self.stride)
        return np.where(unbounded, self.ends, found)

    def _rise(self, at: Array, going: Array, goal: Array, afresh: bool = False) -> Array:
        """The root of how much worse the pinned fits are, in units of the noise; NaN if unknown."""
        members = np.flatnonzero(going)
        batch, best = self.batch.take(members), self.best
        pins = np.clip(self.value + at * self.stride, *np.sort([self.ends, self.value], axis=0))
        options = {**batch.options, self.name: pins[members].view(ByMember)}
        ahead = (at - self.reached)[members, None]
        warm = dict(zip(best.params, (self.params[members] + ahead * self.heading[members]).T))
        batch = batch._replace(options=options, warm=None if afresh else warm, slack=_SLACK)
        pinned = self.fit.quickly(batch).measured(batch)
        if np.any(pinned.usable & (pinned.sums.n != filled(best.sums.n, best.size)[members])):
            raise TypeError(
                "profiled needs all its refits to use the same rows. Omit the outliers first."
            )
        rise = np.full(best.size, np.nan)
        rise[members] = np.nan if pinned.objective_norm is None else pinned.objective_norm
        rise = np.sqrt(np.maximum(rise - best.objective_norm, 0) * (rise + best.objective_norm))
        rise /= best.error_scale().sigma
        kept = (rise < (DEEPER if afresh else 1.2) * goal)[
            members
        ]  # a fit far outside may have left the valley
        if kept.any():
            found, own = pinned.table()[kept], members[kept]
            self.heading[own] = np.nan_to_num(
                (found - self.params[own]) / ahead[kept] * (not afresh), posinf=0, neginf=0
            )
            self.params[own], self.reached[own] = found, at[own]
        return np.asarray(rise)


@dataclass(eq=False, repr=False)
class Profiled(Uncertainty):
    per_member = ("inner", "limits")
    inner: Uncertainty
    limits: Array  # (members, parameters, 2)
    level: float

    def cov_factor(self, solution: Solution) -> Array | None:
        return self.inner.cov_factor(solution)

    def deviation(self, solution: Solution, points: Batch) -> Array:
        return self.inner.deviation(solution, points)

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        return self.inner.band(solution, points, level)

    def interval(self, solution: Solution, level: float | None) -> Limits:
        if level is not None and not np.isclose(level, self.level, 1e-9, 0):
            raise ValueError(
                f"This fit was profiled at level {self.level}, and keeps no data to do it again. "
                f"Fit with profiled(f, level={level})."
            )
        return self.limits[:, :, 0], self.limits[:, :, 1]
