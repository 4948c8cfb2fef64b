"""Levenberg-Marquardt over a batch. Every test is relative, so units do not matter."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from fitops.arrays import EPSILON, Array, Entry, Index, put, side_by_side, take
from fitops.solvers.problem import Linearization
from fitops.solvers.triangles import Triangle, back_substitute, cholesky

CONVERGED, STALLED, UNFINISHED = range(3)
_PATIENCE = 12  # steps without a gain that rounding could not explain
_EASING, _FIRST_GROWTH = 0.1, 2.0  # of the damping, after a good step and after a bad one
_RELATIVE_STEP = 3e-8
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
    def linear(self) -> tuple[int, ...]: ...
    def take(self, members: Index) -> Self: ...
    def rounding(self) -> Array: ...
    def projected(self, params: Array) -> Array: ...
    def linearize(self, params: Array, exact: bool) -> Linearization: ...


class Run(NamedTuple):
    params: Array
    local: Linearization
    ending: Array


class _State(NamedTuple):
    members: Array  # those still running
    params: Array
    local: Linearization
    scales: Array  # how hard each parameter is damped: its column's recent length
    damping: Array
    growth: Entry  # of the damping, at the next rejection
    idle: Entry
    previous: Array  # the gain predicted for the last step
    rounding: Array


def minimize(
    problem: Objective, params: Array, steps: int, exact: bool = False, project: bool = False
) -> Run:
    """Take up to `steps` steps for each member.

    `exact` works from QR factors. `project` solves for the linear parameters at every trial
    (variable projection), which straightens the valleys that they make with the others.
    """
    stepper = _Stepper(problem, exact, project and bool(problem.linear))
    params = problem.projected(params) if stepper.project else params.copy()
    local = problem.linearize(params, exact)
    size = len(params)
    run = Run(params, local, np.full(size, UNFINISHED))
    state = _State(
        np.arange(size), params, local, local.lengths[:, :-1], np.full(size, 1e-3),
        _FIRST_GROWTH, 0, np.zeros(size), problem.rounding(),
    )  # fmt: skip
    for remaining in range(steps, -1, -1):
        trial, gain = stepper.propose(state, state.damping)
        noise = stepper.noise(state)
        converged, final = stepper.finished(state, trial, gain, noise)
        stalled = (state.local.misfit == np.inf) | (state.idle >= _PATIENCE)
        done = converged | stalled if remaining else np.ones(len(gain), bool)
        if np.count_nonzero(done):
            members = state.members[done]
            run.params[members] = final[done]
            put(run.local, members, take(state.local, done))
            run.ending[members] = np.where(converged, CONVERGED, UNFINISHED - stalled)[done]
            if done.all():
                break
            going = np.flatnonzero(~done)
            state, trial, gain, noise = take([state, trial, gain, noise], going)
            problem = problem.take(going)
        if stepper.project:
            trial = problem.projected(trial)
        state = _judged(state, trial, problem.linearize(trial, exact), gain, noise)
    return run


def _judged(state: _State, trial: Array, local: Linearization, gain: Array, noise: Array) -> _State:
    """Accept or reject each trial, and set the damping by how well the gain was predicted."""
    kept = local.lengths[:, -1] / state.local.lengths[:, -1]
    achieved = 1.0 - kept * kept
    scales = np.maximum(local.lengths[:, :-1], 0.5 * state.scales)
    size = len(gain)
    if np.count_nonzero(achieved > np.maximum(0.8 * gain, noise)) == size:  # the usual case
        damping, growth, idle = _EASING * state.damping, _FIRST_GROWTH, 0
    else:
        rejected = ~(achieved >= -noise)
        excess = np.where(gain > noise, 2.0 * achieved / gain - 1.0, 1.0)
        change = np.where(excess > 0.6, _EASING, 1.0 - excess * excess * excess)
        growth, idle = _FIRST_GROWTH, (state.idle + 1) * ~(achieved > noise)
        if np.count_nonzero(rejected):
            trial[rejected], scales[rejected] = state.params[rejected], state.scales[rejected]
            put(local, rejected, take(state.local, rejected))
            change = np.where(rejected, state.growth, change)
            growth = np.where(rejected, 2.0 * state.growth, growth)
        damping = state.damping * np.minimum(change, 64.0)
    return _State(state.members, trial, local, scales, damping, growth, idle, gain, state.rounding)


class _Stepper:
    def __init__(self, problem: Objective, exact: bool, project: bool) -> None:
        self.project = project
        self.lower, self.upper = np.array(problem.lower), np.array(problem.upper)
        unbounded = (self.lower == -np.inf) & (self.upper == np.inf)
        self.bounded = not unbounded.all()
        self.identity = np.eye(len(unbounded))
        self.dof = max(1, problem.n - len(unbounded))
        self.least_damping = 1e-28 if exact else 1e-14
        self.greatest_scale = np.full(len(unbounded), 1e6)
        if project:
            self.greatest_scale[[j for j in problem.linear if unbounded[j]]] = 0  # undamped

    def noise(self, state: _State) -> Array:
        """The share of the RSS that rounding, in y and in the parameters, could change."""
        lengths = state.local.lengths
        blur = state.rounding + EPSILON * np.vecdot(np.abs(state.params), lengths[:, :-1])
        return 2 * blur / lengths[:, -1]  # type: ignore[no-any-return]

    def propose(self, state: _State, damping: Array | None) -> tuple[Array, Array]:
        """The next point, and the share of the RSS that it should remove. None: Gauss-Newton."""
        lengths, gram, factor = state.local
        columns = lengths[:, :-1]
        if damping is None:
            penalty = np.full(columns.shape, self.least_damping)
        else:
            penalty = np.fmin(state.scales / columns, self.greatest_scale)
            penalty *= penalty * damping[:, None]
            penalty += self.least_damping
        if self.bounded:
            penalty[blocked(state.params, gram[:, :-1, -1], self.lower, self.upper)] = 1e100
        step = self._damped_solution(gram, factor, penalty)
        units = lengths[:, -1:] / (
            columns
            if np.count_nonzero(columns) == columns.size
            else np.where(columns > 0, columns, np.inf)
        )
        trial = state.params + step * units
        if self.bounded:
            inside = np.clip(trial, self.lower, self.upper)
            step, trial = np.where(inside == trial, step, (inside - state.params) / units), inside
        if factor is None:
            return trial, np.vecdot(
                step, 2 * gram[:, :-1, -1] - np.vecdot(gram[:, :-1, :-1], step[:, None])
            )
        moved = np.vecdot(factor[:, :, :-1], step[:, None])
        return trial, np.vecdot(moved, 2 * factor[:, :, -1] - moved)

    def _damped_solution(self, gram: Array, factor: Array | None, penalty: Array) -> Array:
        """The penalty keeps every member's system regular, so none can fail the others."""
        size, count = penalty.shape
        if factor is not None:
            rows = np.zeros((size, 2 * count + 1, count + 1))
            rows[:, :count, :count] = np.sqrt(penalty)[:, None] * self.identity
            rows[:, count:] = factor
            system = np.linalg.qr(rows, mode="r")[:, :count]
            return np.linalg.solve(system[:, :, :count], system[:, :, count:])[:, :, 0]
        if size == 1 and count <= _FEW:
            columns = [row[:j] for j, row in enumerate(gram[0].tolist(), 1)]
            return np.array([_solved(columns, penalty[0].tolist())])
        if size >= _MANY:
            columns = [list(gram[:, : j + 1, j].T) for j in range(count + 1)]
            return side_by_side(_solved(columns, list(penalty.T)), size)
        damped = gram[:, :-1, :-1] + penalty[:, None] * self.identity
        return np.linalg.solve(damped, gram[:, :-1, -1:])[:, :, 0]

    def finished(
        self, state: _State, trial: Array, gain: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Who has converged; and the parameters, after one last step for those who have."""
        at_floor = 0.25 * noise * noise
        near = ~(gain > np.maximum(1e-8 / self.dof, at_floor))
        if not np.count_nonzero(near):
            return near, state.params
        # What is left after this step, at the present rate. The errors come from before it.
        left = np.fmax(0.2, np.fmin(1, 4 * np.sqrt(np.abs(gain) / state.previous)))
        if not np.count_nonzero(near & self._is_last(state, trial, gain, left, at_floor)):
            return np.zeros(len(gain), bool), state.params
        # A damped step can be short just for being damped, so the undamped one decides.
        trial, gain = self.propose(state, None)
        converged = near & self._is_last(state, trial, gain, left, at_floor)
        return converged, np.where(converged[:, None] & np.isfinite(trial), trial, state.params)

    def _is_last(
        self, state: _State, trial: Array, gain: Array, left: Array, floor: Array
    ) -> Array:
        gain, misfit = np.abs(gain), state.local.misfit
        errors = np.sqrt(gain * self.dof)  # the step, in standard errors
        settled = np.abs(trial - state.params) * left[:, None] <= _RELATIVE_STEP * np.abs(trial)
        short = (errors <= 1e-4) & (settled.all(axis=1) | (errors * left <= _RELATIVE_STEP))
        return (short | (gain <= floor) | (misfit == 0)) & (misfit < np.inf)  # type: ignore[no-any-return]


def _solved(gram: Triangle, penalty: list[Entry]) -> list[Entry]:
    for column, extra in zip(gram, penalty):
        column[-1] = column[-1] + extra
    triangle = cholesky(gram)
    return back_substitute(triangle, triangle[-1][:-1])


def blocked(params: Array, downhill: Array, lower: Array, upper: Array) -> Array:
    """Parameters on a bound that the fit would push past it."""
    return ((params <= lower) & (downhill < 0)) | ((params >= upper) & (downhill > 0))  # type: ignore[no-any-return]


def distance_left(problem: Objective, run: Run) -> Array:
    """From each member's point to the optimum of its linearization, in standard errors."""
    stepper = _Stepper(problem, run.local.factor is not None, project=False)
    state = _State(*[None] * 9)._replace(params=run.params, local=run.local)  # type: ignore[arg-type]
    return np.sqrt(np.abs(stepper.propose(state, None)[1]) * stepper.dof)  # type: ignore[no-any-return]
