"""Levenberg-Marquardt over a batch. Every test is relative, so units do not matter."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from fitops.arrays import EPSILON, Array, Index, put, take
from fitops.solvers.problem import Linearization

CONVERGED, STALLED, UNFINISHED = range(3)
_PATIENCE = 12  # steps without a gain that rounding could not explain
_RELATIVE_STEP = 3e-8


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
    growth: Array  # of the damping, at the next rejection
    idle: Array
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
        np.full(size, 2.0), np.zeros(size, int), np.zeros(size), problem.rounding(),
    )  # fmt: skip
    for remaining in range(steps, -1, -1):
        trial, gain = stepper.propose(state, state.damping)
        noise = stepper.noise(state)
        converged, final = stepper.finished(state, trial, gain, noise)
        stalled = (state.idle >= _PATIENCE) | (state.local.misfit == np.inf)
        done = converged | stalled | (remaining == 0)
        if done.any():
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
    achieved = 1 - (local.misfit / state.local.misfit) ** 2
    accepted = achieved >= -noise
    quality = np.where(gain > noise, achieved / gain, 1.0)
    change = np.where(accepted, np.maximum(0.1, 1 - (2 * quality - 1) ** 3), state.growth)
    if not accepted.all():
        rejected = ~accepted
        trial[rejected] = state.params[rejected]
        put(local, rejected, take(state.local, rejected))
    return _State(
        state.members, trial, local, np.maximum(local.lengths[:, :-1], state.scales / 2),
        state.damping * np.minimum(change, 64.0), np.where(accepted, 2.0, 2 * state.growth),
        (state.idle + 1) * ~(achieved > noise), gain, state.rounding,
    )  # fmt: skip


class _Stepper:
    def __init__(self, problem: Objective, exact: bool, project: bool) -> None:
        self.project = project
        self.lower, self.upper = np.array(problem.lower), np.array(problem.upper)
        unbounded = (self.lower == -np.inf) & (self.upper == np.inf)
        self.bounded = not unbounded.all()
        self.identity = np.eye(len(unbounded))
        self.dof = max(1, problem.n - len(unbounded))
        self.least_damping = 1e-28 if exact else 1e-14
        self.damped = np.ones(len(unbounded))
        if project:
            self.damped[[j for j in problem.linear if unbounded[j]]] = 0

    def noise(self, state: _State) -> Array:
        """The share of the RSS that rounding, in y and in the parameters, could change."""
        lengths = state.local.lengths
        blur = state.rounding + EPSILON * np.vecdot(np.abs(state.params), lengths[:, :-1])
        return 2 * blur / lengths[:, -1]  # type: ignore[no-any-return]

    def propose(self, state: _State, damping: Array | None) -> tuple[Array, Array]:
        """The next point, and the share of the RSS that it should remove. None: Gauss-Newton."""
        lengths, gram, factor = state.local
        columns = lengths[:, :-1]
        penalty = np.full(columns.shape, self.least_damping)
        if damping is not None:
            penalty += damping[:, None] * self.damped * np.fmin(state.scales / columns, 1e6) ** 2
        if self.bounded:
            penalty[blocked(state.params, gram[:, :-1, -1], self.lower, self.upper)] = 1e100
        step = self._damped_solution(gram, factor, penalty)
        units = np.where(columns > 0, lengths[:, -1:] / columns, 0)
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
        count = penalty.shape[1]
        if factor is None:
            system, target = gram[:, :-1, :-1] + penalty[:, None] * self.identity, gram[:, :-1, -1:]
        else:
            rows = np.zeros((len(factor), 2 * count + 1, count + 1))
            rows[:, :count, :count] = np.sqrt(penalty)[:, None] * self.identity
            rows[:, count:] = factor
            reduced = np.linalg.qr(rows, mode="r")
            system, target = reduced[:, :count, :count], reduced[:, :count, count:]
        return np.linalg.solve(system, target)[:, :, 0]  # the penalty keeps every member regular

    def finished(
        self, state: _State, trial: Array, gain: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Who has converged; and the parameters, after one last step for those who have."""
        at_floor = (noise / 2) ** 2
        near = ~(gain > np.maximum(1e-8 / self.dof, at_floor))
        if not near.any():
            return near, state.params
        # A damped step can be short just for being damped, so judge the undamped one.
        trial, full_gain = self.propose(state, None)
        squared_errors = np.abs(full_gain) * self.dof  # the step, in standard errors, squared
        # What is left after this step, at the present rate. The errors come from before it.
        left = np.fmax(0.2, np.fmin(1, 4 * np.sqrt(np.abs(full_gain) / state.previous)))
        settled = np.abs(trial - state.params) * left[:, None] <= _RELATIVE_STEP * np.abs(trial)
        converged = (squared_errors <= 1e-8) & (
            settled.all(axis=1) | (squared_errors * left**2 <= 1e-15)
        )
        converged |= (np.abs(full_gain) <= at_floor) | (state.local.misfit == 0)
        converged &= near & (state.local.misfit < np.inf)
        return converged, np.where(
            (converged & np.isfinite(trial).all(axis=1))[:, None], trial, state.params
        )


def blocked(params: Array, downhill: Array, lower: Array, upper: Array) -> Array:
    """Parameters on a bound that the fit would push past it."""
    return ((params <= lower) & (downhill < 0)) | ((params >= upper) & (downhill > 0))  # type: ignore[no-any-return]


def distance_left(problem: Objective, run: Run) -> Array:
    """From each member's point to the optimum of its linearization, in standard errors."""
    stepper = _Stepper(problem, run.local.factor is not None, project=False)
    state = _State(*[None] * 9)._replace(params=run.params, local=run.local)  # type: ignore[arg-type]
    return np.sqrt(np.abs(stepper.propose(state, None)[1]) * stepper.dof)  # type: ignore[no-any-return]
