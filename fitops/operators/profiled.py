"""`profiled`: intervals from the likelihood itself, which need not be symmetric."""

from dataclasses import dataclass

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.data.batch import Batch, ByMember
from fitops.data.inputs.gate import Screened
from fitops.operators.root_search import DEEPER, RootSearch
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import (
    Limits,
    Uncertainty,
    quantile,
    require_level,
    required,
)
from fitops.support.arrays import Array, across, filled, norm, put
from fitops.support.errors import AT_BOUND

_SLACK = 2e-3  # in standard errors, of a pinned fit: its square is the error in χ²
MAX_STEPS = 100  # refits for one limit; a side that is still open after them is infinite
_NEAR = 1.2  # times the goal: a refit that rises further may have left the valley
_FARTHEST = 1e7  # standard errors, at which a side counts as open


def _prepare(inner: Fitter, level: float) -> tuple[Fitter, Settings]:
    require_level(level)
    return inner, {"level": level}


@nested_by(Rules(Rung.PROFILE, shares=False, prepare=_prepare))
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
    if "winner" in solution.extras:
        raise fit.refusal("returns a winner: a profile pins the parameters of one model")
    _require_likelihood(solution)
    errors = norm(required(solution.uncertainty.cov_factor(solution)))
    errors = np.broadcast_to(errors, solution.table().shape)
    varies = across(solution.usable) & (errors > 0) & (errors < np.inf)
    profiles, curved = {}, np.zeros(batch.size, bool)
    for j, name in enumerate(solution.params):
        both = np.flatnonzero(varies[:, j]).repeat(2)
        if len(both) and name in (solution.structure.bounds or solution.params):
            own = _Profile(fit, batch.take(both), solution.take(both), name, errors[both, j], level)
            profiles[j] = both, own
            curved[both[own.follow().is_skewed()]] = True
    # The linearised limits are right for pins and ties.
    limits = np.stack(solution.uncertainty.interval(solution, level), axis=2)
    for j, (both, own) in profiles.items():
        limits[both[::2], j] = own.limits(curved[both]).reshape(-1, 2)
    return solution._replace(uncertainty=Profiled(solution.uncertainty, limits, level))


def _require_likelihood(solution: Solution) -> None:
    if np.any(solution.usable & np.logical_not(solution.minimized.has_likelihood)):
        raise TypeError(
            "profiled needs a fit that maximises a likelihood, which robust and reweighted fits "
            "do not. Use bootstrap for their intervals."
        )


class _Profile:
    """One parameter's two sides, as alternate members. Distances are in standard errors."""

    def __init__(
        self, fit: Refit, batch: Batch, best: Solution, name: str, error: Array, level: float
    ) -> None:
        self.fit, self.batch, self.best, self.name = fit, batch, best, name
        self.value = filled(best.params[name], best.size)
        self.stride = error * np.resize([-1, 1], best.size)
        self.ends = np.resize((best.structure.bounds or {}).get(name, (-np.inf, np.inf)), best.size)
        # The valley so far: its last point, that point's distance, and the way that it was going.
        self.params = np.array(best.table())
        self.reached, self.heading = np.zeros(best.size), np.zeros(self.params.shape)
        self.failed = np.zeros(best.size, bool)  # the latest refit beyond it found no optimum
        self.goal = filled(quantile(level, best.error_scale().dof), best.size)
        self.hunt = RootSearch(
            self.goal, np.minimum((self.ends - self.value) / self.stride, _FARTHEST)
        )
        self.steps = iter(range(MAX_STEPS))

    def follow(self) -> RootSearch:
        while self.hunt.going.any() and next(self.steps, None) is not None:
            self.hunt.learn(self._rise(self.hunt.going))
        return self.hunt

    def limits(self, curved: Array) -> Array:
        """Where any profile of a member is `curved`, a deeper valley may lie beside this one."""
        hunt = self.hunt
        if (doubtful := (curved | hunt.jumped()) & (hunt.at < hunt.room) & ~hunt.going).any():
            hunt.reopen(doubtful, self._rise(doubtful, afresh=True))
            self.follow()
        never_closed = hunt.going & (hunt.outside == np.inf)
        unbounded = (hunt.inside >= hunt.room) | never_closed | hunt.hit_a_wall(self.failed)
        found = self.value + hunt.at * self.stride
        # A rise that jumps only because the refits fail leaves the limit unknown; but not at 0,
        # where the domain of many a parameter ends.
        unknown = hunt.jumped() & self.failed & (np.abs(found) > 1e-3 * np.abs(self.stride))
        return np.where(unbounded, self.ends, np.where(unknown | hunt.going, np.nan, found))

    def _rise(self, going: Array, afresh: bool = False) -> Array:
        """The root of how much worse the pinned fits are, in units of the noise; NaN if unknown."""
        at, goal = self.hunt.at, self.goal
        ahead = (at - self.reached)[:, None]
        guess = None if afresh else self.params + ahead * self.heading
        rise, found, sound = self._pinned(at, going, guess)
        if not afresh and (lost := ~sound & (rise > _NEAR * goal) & (rise < np.inf)).any():
            # The valley's own course may have led it astray, so it starts over from the optimum.
            other = self._pinned(at, lost, self.best.table())
            better = other[0] < rise
            put([rise, found, sound], better, [own[better] for own in other])
        beyond = going & ~(rise < DEEPER * goal)
        self.failed = np.where(beyond, ~sound & (rise < np.inf), self.failed)
        kept = rise < goal * (DEEPER if afresh else np.where(sound, _NEAR, 1))
        heading = np.nan_to_num((found - self.params) / ahead * (not afresh), posinf=0, neginf=0)
        put([self.heading, self.params, self.reached], kept, [heading[kept], found[kept], at[kept]])
        return rise

    def _pinned(self, at: Array, going: Array, guess: Array | None) -> tuple[Array, Array, Array]:
        """The rise, the parameters, and whether they are an optimum."""
        members = np.flatnonzero(going)
        batch, best = self.batch.take(members), self.best
        pins = np.clip(self.value + at * self.stride, *np.sort([self.ends, self.value], axis=0))
        options = {**batch.options, self.name: pins[members].view(ByMember)}
        warm = None if guess is None else dict(zip(best.params, guess[members].T))
        batch = batch._replace(options=options).with_hints(warm=warm, slack=_SLACK)
        pinned = self.fit.quickly(batch).measured(batch)
        if np.any(pinned.usable & (pinned.sums.n != filled(best.sums.n, best.size)[members])):
            raise TypeError(
                "profiled needs all its refits to use the same rows. Omit the outliers first."
            )
        norms, found, sound = np.full(best.size, np.nan), self.params.copy(), np.zeros_like(going)
        if pinned.objective_norm is not None and pinned.params:
            own = [pinned.objective_norm, pinned.table(), pinned.status <= AT_BOUND]
            put([norms, found, sound], members, own)
        now, least = (own / best.error_scale().sigma for own in (norms, best.objective_norm))
        return np.sqrt(np.maximum(now - least, 0) * (now + least)), found, sound


@dataclass(eq=False, repr=False)
class Profiled(Uncertainty):
    per_member = ("inner", "limits")
    inner: Uncertainty
    limits: Array  # (members, parameters, 2)
    level: float

    @property
    def from_refits(self) -> bool:
        return True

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
