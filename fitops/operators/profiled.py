"""`profiled`: profile-likelihood confidence intervals, which need not be symmetric.

To profile a parameter is to pin it at a value v and refit all the others. With S(v) the RSS, χ² or
Poisson deviance of that refit, Ŝ that of the free fit and σ the deviation of the noise, the *rise*

    τ(v) = √(S(v) − Ŝ) / σ

is the size of Bates and Watts's profile t statistic. The limits are the two v at which τ meets its
*target*, the quantile of Student's t or, with absolute errors, of the normal. A *distance* is how
far v lies from the estimate, in standard errors. For a linear model τ equals the distance.

Each limit is found by a root search (`root_search.py`), and not from a grid. The two sides of all
the members (the fits of the batch) are searched together, as one batch of pinned refits. Each refit
starts from an extrapolation of the earlier ones, so the profile follows the valley of S in which
the fit lies. A deeper valley nearby would make the interval too narrow. So if any of a member's
profiles is *skewed*, with a limit more than 20% from the linearised one, its limits are checked by
refits that are given no such start.

A search may also end at a *jump*, where τ leaps from clearly below the target to above it. If the
model is not finite beyond the jump, its domain ends there, and that is the limit.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.data.batch import Batch, ByMember
from fitops.data.inputs.gate import Screened
from fitops.operators.root_search import CLEARLY_SHORT, RootSearch
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import (
    Limits,
    Uncertainty,
    quantile,
    require_level,
    required,
)
from fitops.support.arrays import Array, Entry, across, filled, norm, put
from fitops.support.errors import AT_BOUND

# A pinned refit may stop after a step of fewer standard errors than this. Its square is about the
# error in χ², so a larger value blurs the limits, and a smaller one costs steps of the solver.
_REFIT_SLACK = 2e-3
# The most steps in the search for one limit, each of one or two refits. It bounds the time spent on
# a profile that never closes. After them the side is open if no refit has reached the target, and
# otherwise its limit is NaN.
MAX_STEPS = 100
# A refit whose rise is more than this many times the target may have left the valley, so no later
# refit starts from it. Nearer to 1, good starts from just past the limit would be thrown away.
_MAX_OVERSHOOT = 1.2
# In standard errors: a side that is still below the target here counts as open. A smaller value
# would call some far limits infinite, and a larger one costs more refits on every open side.
_MAX_DISTANCE = 1e7
# In standard errors: a jump this near to 0 is accepted as a limit, even if the refits there fail.
_NEAR_ZERO = 1e-3


def _prepare(inner: Fitter, level: float) -> tuple[Fitter, Settings]:
    require_level(level)
    return inner, {"level": level}


@nested_by(Rules(Rung.PROFILE, shares=False, prepare=_prepare))
def profiled(fit: Refit, batch: Batch, level: float = 0.95) -> Solution:
    """Make a fitter give profile-likelihood intervals, which need not be symmetric.

    `profiled(fitting_fn, level=0.95)` returns a fitter. Use it where limits from standard errors
    mislead: if the model is strongly curved, or the counts are few. Each limit is where the fit,
    with that parameter pinned and the others free, has become worse by what Student's t allows
    or, with absolute errors, the normal distribution. Given only keywords, as in
    `profiled(level=0.68)`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter that maximises a likelihood and can pin its parameters by keyword, such as
        `least_squares(model)` or `poisson(least_squares(model))`.
    level : float, default 0.95
        The confidence level, between 0 and 1. A fit keeps no data, so it has limits only at this
        level, and `interval` raises ValueError for any other.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)`, to get a `Fit` whose
        `interval()` gives `(low, high)` for each parameter. A side that never closes is infinite,
        or ends at the parameter's bound, or where the model stops being finite. A limit is NaN if
        the refits there do not converge.

    Raises
    ------
    TypeError
        From the call: for `robust` and `reweighted` fits, which have no likelihood, so use
        `bootstrap`; for `best_of`, which has no one model; under `shared=`; and if the refits do
        not all use the same rows.

    Notes
    -----
    Only `interval()` shows the profile. The parameters, `stderr`, bands and the limits of tied
    parameters stay those of `fitting_fn`. It needs SciPy, which the extra `stats` installs.

    Each profile follows the valley that the fit lies in. If any limit is far from the linearised
    one, a search looks for a deeper valley at each limit. The search for one limit takes up to 100
    steps, out to 10⁷ standard errors.

    Examples
    --------
    The mean behind a single count of 3, by its standard error and then by its profile:

    >>> import numpy as np
    >>> from fitops import constant, least_squares, poisson, profiled
    >>> mean_count = poisson(least_squares(constant))
    >>> np.round(mean_count([0], [3]).interval().level, 2)
    array([-0.39,  6.39])
    >>> np.round(profiled(mean_count)([0], [3]).interval().level, 2)
    array([0.75, 7.78])
    """
    solution = fit.screened(Screened(batch))
    if not np.any(solution.usable):
        return solution
    if "winner" in solution.extras:  # as `best_of` reports, having chosen among models
        raise fit.refusal("returns a winner: a profile pins the parameters of one model")
    _require_likelihood(solution)
    errors = norm(required(solution.uncertainty.cov_factor(solution)))
    errors = np.broadcast_to(errors, solution.table().shape)  # (members, parameters)
    varies = across(solution.usable) & (errors > 0) & (errors < np.inf)
    profiles, skewed = {}, np.zeros(batch.size, bool)
    for j, name in enumerate(solution.params):
        sides = np.flatnonzero(varies[:, j]).repeat(2)  # each member twice: low side, high side
        # Only the free parameters are in `bounds`, so this skips tied ones.
        if len(sides) and name in (solution.structure.bounds or solution.params):
            profile = _Profile(
                fit, batch.take(sides), solution.take(sides), name, errors[sides, j], level
            )
            profiles[j] = sides, profile
            skewed[sides[profile.follow().is_skewed()]] = True
    # Parameters that were not profiled, such as pins and ties, keep their linearised limits.
    limits = np.stack(solution.uncertainty.interval(solution, level), axis=2)
    for j, (sides, profile) in profiles.items():
        limits[sides[::2], j] = profile.limits(skewed[sides]).reshape(-1, 2)
    return solution._replace(uncertainty=Profiled(solution.uncertainty, limits, level))


def _require_likelihood(solution: Solution) -> None:
    if np.any(solution.usable & np.logical_not(solution.minimized.has_likelihood)):
        raise TypeError(
            "profiled needs a fit that maximises a likelihood, which robust and reweighted fits "
            "do not. Use bootstrap for their intervals."
        )


class _Profile:
    """The search for the limits of the parameter `name`.

    `batch`, the free fit `best` and its standard `error` hold each member twice in a row, for its
    low side and then its high side. Every array here has those sides on its first axis.
    """

    def __init__(
        self, fit: Refit, batch: Batch, best: Solution, name: str, error: Array, level: float
    ) -> None:
        self.fit, self.batch, self.best, self.name = fit, batch, best, name
        self.estimate = filled(best.params[name], best.size)
        self.signed_error = error * np.resize([-1, 1], best.size)
        bounds = (best.structure.bounds or {}).get(name, (-np.inf, np.inf))
        self.bound = np.resize(bounds, best.size)
        # The path along the valley so far: the parameters at its latest point, the distance of
        # that point, and how the parameters were changing with distance there.
        self.path_params = np.array(best.table())
        self.path_distance, self.tangent = np.zeros(best.size), np.zeros(self.path_params.shape)
        # Whether the latest refit that was not clearly short of the target stopped unconverged at a
        # finite rise. A rise that is not finite is no failure: it lies outside the model's domain.
        self.failed = np.zeros(best.size, bool)
        self.target = filled(quantile(level, best.error_scale().dof), best.size)
        self.search = RootSearch(
            self.target, np.minimum((self.bound - self.estimate) / self.signed_error, _MAX_DISTANCE)
        )
        self.steps_left = iter(range(MAX_STEPS))

    def follow(self) -> RootSearch:
        """Refit until every side's search has ended or the steps run out, and return the search."""
        while self.search.active.any() and next(self.steps_left, None) is not None:
            self.search.update(self._rise(self.search.active))
        return self.search

    def limits(self, skewed: Array) -> Array:
        """Each side's limit, after `follow`: its bound if it is open, and NaN if it is unknown.

        `skewed` flags the sides of members that have any skewed profile. There, and where the rise
        jumped, a deeper valley may lie beside this one. So the limit is refitted from a cold start,
        and if that does clearly better, the search goes on from there.
        """
        search = self.search
        doubtful = (skewed | search.jumped()) & (search.trial < search.farthest) & ~search.active
        if doubtful.any():
            search.reopen(doubtful, self._rise(doubtful, cold_start=True))
            self.follow()
        # A side is open if it is still below the target at its bound, or when the steps run out, or
        # if it ends so far out that only the limits of floating point can have stopped it.
        never_closed = search.active & (search.outside == np.inf)
        is_open = (search.inside >= search.farthest) | never_closed | search.overflowed(self.failed)
        found = self.estimate + search.trial * self.signed_error
        # If the rise jumps only because the refits fail, the limit is unknown. But a jump at 0 is
        # accepted as the limit, since the domain of many a parameter ends there.
        away_from_zero = np.abs(found) > _NEAR_ZERO * np.abs(self.signed_error)
        unknown = search.jumped() & self.failed & away_from_zero
        return np.where(is_open, self.bound, np.where(unknown | search.active, np.nan, found))

    def _rise(self, wanted: Array, cold_start: bool = False) -> Array:
        """τ at the search's trial distances for the `wanted` sides; NaN for others, or if unknown.

        The path moves on to each refit that can be trusted to lie in the valley.
        """
        trial, target = self.search.trial, self.target
        step = (trial - self.path_distance)[:, None]
        start = None if cold_start else self.path_params + step * self.tangent
        rise, params, converged = self._pinned_refit(trial, wanted, start)
        if not cold_start:
            astray = ~converged & (rise > _MAX_OVERSHOOT * target) & (rise < np.inf)
            if astray.any():
                # The extrapolated start may be to blame, so try again from the free fit.
                retry = self._pinned_refit(trial, astray, self.best.table())
                better = retry[0] < rise
                put([rise, params, converged], better, [values[better] for values in retry])
        not_short = wanted & ~(rise < CLEARLY_SHORT * target)
        self.failed = np.where(not_short, ~converged & (rise < np.inf), self.failed)
        # A cold start joins the path only if it found a deeper valley, whose tangent is unknown.
        # An unconverged rise is only an upper bound, so it is trusted only below the target.
        allowed = CLEARLY_SHORT if cold_start else np.where(converged, _MAX_OVERSHOOT, 1)
        trusted = rise < target * allowed
        tangent = (params - self.path_params) / step * (not cold_start)
        tangent = np.nan_to_num(tangent, posinf=0, neginf=0)
        put(
            [self.tangent, self.path_params, self.path_distance],
            trusted,
            [tangent[trusted], params[trusted], trial[trusted]],
        )
        return rise

    def _pinned_refit(
        self, distance: Array, wanted: Array, start: Array | None
    ) -> tuple[Array, Array, Array]:
        """Refit the `wanted` sides, from `start`, with the parameter pinned at this `distance`.

        It returns, for all sides, τ, the parameters in shape (sides, parameters), and whether the
        refit converged.
        """
        sides = np.flatnonzero(wanted)
        batch, best = self.batch.take(sides), self.best
        pins = self.estimate + distance * self.signed_error
        pins = np.clip(pins, *np.sort([self.bound, self.estimate], axis=0))  # against rounding
        options = {**batch.options, self.name: pins[sides].view(ByMember)}
        warm = None if start is None else dict(zip(best.params, start[sides].T))
        batch = batch._replace(options=options).with_hints(warm=warm, slack=_REFIT_SLACK)
        pinned = self.fit.params_only(batch).measured(batch)
        if np.any(pinned.usable & (pinned.sums.n != filled(best.sums.n, best.size)[sides])):
            raise TypeError(
                "profiled needs all its refits to use the same rows. Omit the outliers first."
            )
        norms, params = np.full(best.size, np.nan), self.path_params.copy()
        converged = np.zeros_like(wanted)
        if pinned.objective_norm is not None and pinned.params:
            results = [pinned.objective_norm, pinned.table(), pinned.status <= AT_BOUND]
            put([norms, params, converged], sides, results)
        best_norm = cast(Entry, best.objective_norm)  # a fit that can predict has been measured
        # These are √S / σ. The difference of their squares is factored, so as not to overflow.
        refit, least = (root / best.error_scale().sigma for root in (norms, best_norm))
        return np.sqrt(np.maximum(refit - least, 0) * (refit + least)), params, converged


@dataclass(eq=False, repr=False)
class Profiled(Uncertainty):
    """Intervals from stored profile limits. Errors and bands are left to the `inner` way."""

    per_member = ("inner", "limits")
    inner: Uncertainty
    limits: Array  # (members, parameters, 2): low and high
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
