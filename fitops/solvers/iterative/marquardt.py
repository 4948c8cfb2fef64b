"""Levenberg-Marquardt over a batch. Every test is relative, so units do not matter."""

from functools import lru_cache
from operator import add, mul, truediv
from typing import NamedTuple, Protocol, Self

import numpy as np

from fitops.solvers.iterative.problem import Linearization, upper_factor
from fitops.solvers.linear.triangles import (
    Triangle,
    back_substitute,
    cholesky,
    forward_substitute,
    inner,
)
from fitops.support.arrays import (
    EPSILON,
    Array,
    Entry,
    Index,
    across,
    all_in_row,
    as_entries,
    as_entry,
    dot,
    every,
    filled,
    lesser,
    put,
    some,
    take,
)
from fitops.support.unrolling import unrolled

CONVERGED, STALLED, UNFINISHED = range(3)
_PATIENCE = 12  # steps without a gain that rounding could not explain
_EASING, _FIRST_GROWTH = 0.1, 4.0  # of the damping, after a good step and after a bad one
_LAST_STEP, _RELATIVE_STEP = 1e-4, 3e-8  # in standard errors, and relative to each parameter
# Plain arithmetic beats a call to LAPACK for one member of few parameters, and for many members.
_FEW, _MANY = 5, 400


class Objective(Protocol):
    @property
    def n(self) -> int: ...
    @property
    def lower(self) -> tuple[float, ...]: ...
    @property
    def upper(self) -> tuple[float, ...]: ...
    @property
    def solved(self) -> tuple[int, ...]: ...
    @property
    def smooth(self) -> bool: ...
    @property
    def slack(self) -> float: ...
    def residual_norms(self, params: Array) -> Array: ...
    def take(self, members: Index) -> Self: ...
    def rounding(self) -> Array: ...
    def with_linear_solved(self, params: Array) -> Array: ...
    def linearize(self, params: Array, exact: bool) -> Linearization: ...


class Run(NamedTuple):
    params: Array
    linearization: Linearization
    ending: Array


class _State(NamedTuple):
    """The members that are still running."""

    params: Array
    linearization: Linearization
    scales: Array  # how hard each parameter is damped: its column's recent length
    damping: Entry = None
    growth: Entry = _FIRST_GROWTH  # of the damping, at the next rejection
    idle: Entry = 0
    previous: Entry = 0.0  # the gain predicted for the last step


def minimize(
    problem: Objective, params: Array, steps: int, exact: bool = False, project: bool = False
) -> Run:
    """Take up to `steps` steps for each member.

    `exact` works from QR factors. `project` solves for the linear parameters at every trial
    (variable projection), which straightens the valleys that they make with the others.
    """
    project = project and bool(problem.solved)
    stepper = _Stepper(problem, exact, project)
    params = problem.with_linear_solved(params) if project else params.copy()
    local = problem.linearize(params, exact)
    run, members = Run(params, local, np.empty(len(params), int)), np.arange(len(params))
    hopeless = _PATIENCE * (_size(local) == np.inf)
    # The more the residual looks like the columns, the further the start is from the optimum.
    downhill = as_entry(local.gram)[..., :-1, -1]
    damping = lesser(0.3 * dot(downhill, downhill) + 1e-4, 0.1)
    state = _State(params, local, local.lengths[:, :-1], damping, idle=hopeless)
    for remaining in range(steps, -1, -1):
        trial, gain = stepper.propose(state, state.damping)
        converged, final = stepper.finished(state, trial, gain)
        stalled = state.idle >= _PATIENCE
        if some(converged) or some(stalled) or not remaining:
            ending = np.zeros(len(members), int)  # that is, CONVERGED
            done: Entry = every(converged)
            if not done:
                ending[:] = np.where(converged, CONVERGED, UNFINISHED - stalled)
                done = (ending != UNFINISHED) | (remaining == 0)
            if not problem.smooth and some(converged):
                final = _unless_worse(problem, final, state, stepper.noise(state))
            if len(members) == len(params) and every(done):
                return Run(final, state.linearization, ending)
            done = filled(done, len(members))
            put(run, members[done], take([final, state.linearization, ending], done))
            if every(done):
                break
            going = np.flatnonzero(~done)
            state, trial, gain, members, stepper.rounding = take(
                [state, trial, gain, members, stepper.rounding], going
            )
            problem = problem.take(going)
        trial = problem.with_linear_solved(trial) if project else trial
        state = stepper.judged(state, trial, problem.linearize(trial, exact), gain)
    return run


def _size(local: Linearization) -> Entry:
    """√RSS. As a scalar, it makes all the bookkeeping of a single fit quick."""
    return local.lengths[0, -1] if len(local.lengths) == 1 else local.lengths[:, -1]


def _unless_worse(problem: Objective, final: Array, state: _State, noise: Entry) -> Array:
    """The last step is taken untested, and it may cross a jump."""
    harmless = problem.residual_norms(final) <= state.linearization.residual_norm * (
        1 + 1e-9 + noise
    )
    return np.where(harmless[:, None], final, state.params)


@lru_cache(maxsize=256)
def _limits(
    lower: tuple[float, ...], upper: tuple[float, ...], solved: tuple[int, ...]
) -> tuple[Array, Array, bool, tuple[float, ...]]:
    """The bounds; whether there are any; and how hard each parameter may be damped."""
    unbounded = [limits == (-np.inf, np.inf) for limits in zip(lower, upper)]
    scales = tuple(0.0 if j in solved and free else 1e6 for j, free in enumerate(unbounded))
    return np.array(lower), np.array(upper), not all(unbounded), scales


class _Stepper:
    def __init__(self, problem: Objective, exact: bool, project: bool) -> None:
        limits = _limits(problem.lower, problem.upper, problem.solved if project else ())
        self.lower, self.upper, self.bounded, self.greatest_scales = limits
        self.least_damping = 1e-28 if exact else 1e-14
        self.dof = max(1, problem.n - len(self.lower))
        self.rounding, self.slack = as_entry(problem.rounding()), problem.slack
        self.smooth = False  # whether the last step gained, for every member, what it promised

    def noise(self, state: _State) -> Entry:
        """The share of the RSS that rounding, in y and in the parameters, could change."""
        terms = dot(np.abs(as_entry(state.params)), as_entry(state.linearization.lengths)[..., :-1])
        return 2.0 * (self.rounding + EPSILON * terms) / _size(state.linearization)

    def judged(self, state: _State, trial: Array, local: Linearization, gain: Entry) -> _State:
        """Accept or reject each trial, and set the damping by how well the gain was predicted."""
        kept = _size(local) / _size(state.linearization)
        achieved = 1.0 - kept * kept
        scales = np.maximum(local.lengths[:, :-1], 0.5 * state.scales)
        as_promised = abs(achieved - gain) < 0.2 * gain
        self.smooth = every(as_promised)
        if self.smooth:
            return _State(trial, local, scales, _EASING * state.damping, _FIRST_GROWTH, 0, gain)
        noise = self.noise(state)
        rejected = ~(achieved >= -noise)
        excess = np.where(gain > noise, 2.0 * achieved / gain - 1.0, 1.0)
        change = np.where(excess > 0.6, _EASING, 1.0 - excess**3)
        growth: Entry = _FIRST_GROWTH
        if some(rejected):
            trial[rejected], scales[rejected] = state.params[rejected], state.scales[rejected]
            put(local, rejected, take(state.linearization, rejected))
            change = np.where(rejected, state.growth, change)
            growth = np.where(rejected, 2.0 * state.growth, growth)
        idle = (state.idle + 1) * ~(as_promised | (achieved > noise))
        damping = state.damping * np.minimum(change, 64.0)
        return _State(trial, local, scales, damping, growth, idle, gain)

    def propose(self, state: _State, damping: Entry) -> tuple[Array, Entry]:
        """The next point, and the share of the RSS that it should remove."""
        lengths, gram, factor = state.linearization
        size, count = state.params.shape
        by_entries = count and (size >= _MANY or (size == 1 and count <= _FEW))
        if by_entries and factor is None and not self.bounded:
            given = map(as_entries, (gram, lengths, state.params, state.scales))
            damping = np.asarray(damping).item() if size == 1 else damping
            *values, gain = _stepped((self.greatest_scales, self.least_damping), *given, damping)
            return np.array([values]) if size == 1 else np.stack(values, axis=1), np.float64(gain)
        columns, downhill = lengths[:, :-1], gram[:, :-1, -1]
        penalty = _penalty(state.scales / columns, self.greatest_scales, across(damping))
        penalty += self.least_damping
        if self.bounded:
            penalty[_blocked(state.params, downhill, self.lower, self.upper)] = 1e100
        step = _damped_solution(gram, factor, penalty)
        units = lengths[:, -1:] / np.where(columns, columns, np.inf)
        trial = state.params + step * units
        if not self.bounded and factor is None:
            return trial, as_entry(np.vecdot(step, downhill + penalty * step))
        inside = np.clip(trial, self.lower, self.upper)
        step = np.where(inside == trial, step, (inside - state.params) / units)
        if factor is None:
            pushed = np.vecdot(gram[:, :-1, :-1], step[:, None])
            return inside, as_entry(np.vecdot(step, 2 * downhill - pushed))
        moved = np.vecdot(factor[:, :, :-1], step[:, None])
        return inside, as_entry(np.vecdot(moved, 2 * factor[:, :, -1] - moved))

    def finished(self, state: _State, trial: Array, gain: Entry) -> tuple[Entry, Array]:
        """Who has converged; and the parameters, after one last step for those who have."""
        far = gain > max(_LAST_STEP, self.slack) ** 2 / self.dof
        if self.smooth and every(far):
            return False, state.params
        floor = 0.25 * self.noise(state) ** 2
        near, damped = ~(far & (gain > floor)), gain
        if not (some(near) and some(near := near & self._is_last(state, trial, gain, floor, gain))):
            return False, state.params
        # A damped step can be short just for being damped, so the undamped one decides. From dot
        # products, slight damping matters only to members that will be solved again from QR.
        if state.linearization.factor is not None or some(state.damping > 1e-6):
            trial, gain = self.propose(state, 0.0)
            near &= self._is_last(state, trial, gain, floor, damped)
        converged = near & (_size(state.linearization) < np.inf)
        taken = np.isfinite(trial) if every(converged) else across(converged) & np.isfinite(trial)
        return converged, trial if every(taken) else np.where(taken, trial, state.params)

    def _is_last(
        self, state: _State, trial: Array, gain: Entry, floor: Entry, damped: Entry
    ) -> Entry:
        errors = (abs(gain) * self.dof) ** 0.5  # the step, in standard errors
        lost = (abs(gain) <= floor) | (floor == np.inf)
        if self.slack:
            return lost | (errors <= self.slack)
        # What is left after this step, at the present rate. The errors come from before it.
        rate = lesser(4.0 * (abs(damped) / state.previous) ** 0.5, 1.0)
        allowed = lesser(_RELATIVE_STEP / rate, _RELATIVE_STEP / 0.15)
        last = lost | (errors <= allowed)
        if every(last | (errors > _LAST_STEP)):
            return last
        settled = np.abs(trial - state.params) <= across(allowed) * np.abs(trial)
        return last | ((errors <= _LAST_STEP) & all_in_row(settled))


def _damped_solution(gram: Array, factor: Array | None, penalty: Array) -> Array:
    size, count = penalty.shape
    if factor is None:
        return _each_solved(gram[:, :-1, :-1] + penalty[:, None] * np.eye(count), gram[:, :-1, -1:])
    rows = np.zeros((size, 2 * count + 1, count + 1))
    rows[:, :count, :count] = np.sqrt(penalty)[:, None] * np.eye(count)
    rows[:, count:] = factor
    system = upper_factor(rows)[:, :count]
    return _each_solved(system[:, :, :count], system[:, :, count:])


def _each_solved(matrices: Array, targets: Array) -> Array:
    """A singular system gives its own member NaN, which is a failed step, and spares the rest."""
    try:
        return np.linalg.solve(matrices, targets)[:, :, 0]
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(targets.shape[:2], np.nan)
        return np.concatenate([_each_solved(a[None], b[None]) for a, b in zip(matrices, targets)])


def _penalty(ratio: Entry, greatest: Entry, damping: Entry) -> Entry:
    """What is added to the diagonal, from the `ratio` of a column's scale to its length."""
    ratio = lesser(ratio, greatest)
    return ratio * ratio * damping


@unrolled
def _stepped(
    form: tuple[tuple[float, ...], float],
    gram: Triangle,
    lengths: list[Entry],
    params: list[Entry],
    scales: list[Entry],
    damping: Entry,
) -> list[Entry]:
    """The parameters after a step without bounds, and then its gain."""
    gram, ratios = gram[:-1], map(truediv, scales, lengths)
    penalty = [_penalty(*own, damping) + form[1] for own in zip(ratios, form[0])]
    triangle = cholesky([[*row[:j], row[j] + penalty[j]] for j, row in enumerate(gram)])
    downhill = [row[-1] for row in gram]
    step = back_substitute(triangle, forward_substitute(triangle, downhill))
    # A parameter without effect has no slope either, and so stays.
    moves = [own * lengths[-1] / (length + (length == 0)) for own, length in zip(step, lengths)]
    gain = inner(step, list(map(add, downhill, map(mul, penalty, step))))
    return [*map(add, params, moves), gain]


def _blocked(params: Array, downhill: Array, lower: Array, upper: Array) -> Array:
    """Parameters on a bound that the fit would push past it."""
    return ((params <= lower) & (downhill < 0)) | ((params >= upper) & (downhill > 0))


def distance_left(problem: Objective, run: Run) -> Array:
    """From each member's point to the optimum of its linearization, in standard errors."""
    stepper = _Stepper(problem, run.linearization.factor is not None, project=False)
    state = _State(run.params, run.linearization, run.linearization.lengths[:, :-1])
    return np.atleast_1d(np.sqrt(np.abs(stepper.propose(state, 0.0)[1]) * stepper.dof))
