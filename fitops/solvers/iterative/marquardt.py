"""The Levenberg-Marquardt method for nonlinear least squares, on a whole batch of fits at once.

Each *member* of the batch is an independent fit, with its own damping and its own ending. The
members step together, and each leaves the loop when it ends. An *entry* is one number for each
member: an array of shape (members,), or a scalar if all share it. A batch of one uses scalars
throughout, since they are far quicker. Start reading at `minimize`.

Scaling
-------
Let r be the weighted residuals (y - model), J the weighted Jacobian of the model, and RSS = |r|².
A `Linearization` scales r and every column Jⱼ to length one, so that no test depends on units.
In terms of those scaled columns:

- A = JᵀJ has ones on its diagonal.
- g = Jᵀr is the *negative gradient* of RSS/2. It holds the cosine of r with each column.
- A scaled step s moves parameter j by sⱼ |r| / |Jⱼ|.
- A *reduction* is a fall in the RSS as a fraction of the present RSS. The linearisation predicts
  2 sᵀg - sᵀAs. For an undamped step, √(reduction × dof) is the step's length in standard errors.

The residuals are stored as a last column. So a linearisation's `gram` is [[A, g], [gᵀ, 1]], and its
`lengths` are (|J₁|, …, |Jₚ|, |r|), all infinite if the model is not finite.

One iteration
-------------
1. `propose` solves (A + λD²) s = g, where λ is the damping. Dⱼ is the parameter's *scale*, the
   greatest recent length of its column, over the present length. So a parameter whose column
   suddenly fades stays damped, and does not run away.
2. `check_convergence` ends a member if its step is negligible, and not merely because of λ.
3. `accept_or_reject` takes the linearisation at the trial point, keeps that point unless the RSS
   rose, and sets λ from the gain ratio ρ = actual reduction / predicted reduction. If ρ > 0.8, λ is
   multiplied by 0.1, and otherwise by 1 - (2ρ - 1)³. Rejections in a row multiply it by 4, 8, 16,
   and so on up to 64.

Departures from the textbook
----------------------------
- The update of λ is Nielsen's, but quicker both ways: his factor is at least 1/3, and his
  rejections start at 2. The first λ comes from g, so a good start is hardly damped.
- The scales are Moré's running maxima, but they halve at each accepted step. A column that was
  huge at a poor start therefore does not hold its parameter back for ever.
- Every test allows for rounding. A rise in the RSS that rounding could explain is accepted, and
  a member that makes no real progress for a while ends as `STALLED`.
- The last step is taken without evaluating the model again. So the linearisation that is returned
  is from just before that step.
- Bounds: a parameter is frozen while the negative gradient pushes it against its bound (an active
  set), and the trial point is clipped to the bounds.
- By default the step comes from the normal equations, which are quick but square the condition
  number. With `by_qr` it comes from QR factors. `polish.py` decides which members need that.
- With `project` the method is variable projection. The Jacobian is not reduced, as Golub and
  Pereyra's is. Instead the linear parameters stay in the system, undamped unless they are bounded,
  which gives the others Kaufman's step. They are then solved for afresh at each trial point.

Overflow and NaN are expected, and make a step fail. Callers turn off NumPy's warnings of them.
"""

from functools import lru_cache
from operator import add, mul, truediv
from typing import NamedTuple, Protocol, Self

import numpy as np

from fitops.solvers.iterative.problem import Linearization, upper_factor
from fitops.solvers.linear.triangles import (
    back_substitute,
    cholesky,
    forward_substitute,
    inner,
)
from fitops.support.arrays import (
    EPSILON,
    Array,
    Entry,
    Flags,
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

# How a member ends: its step became negligible, it stopped making progress, or it ran out of
# steps. Code relies on these being 0, 1 and 2.
CONVERGED, STALLED, UNFINISHED = range(3)

# A member has stalled after this many steps in a row without progress. Fewer would give up while
# the damping is still rising to a useful level; more waste evaluations at a kink or in rounding.
_MAX_IDLE_STEPS = 12
# The factors on the damping after a good step, and after the first rejection in a row. Nearer to
# 1, it takes more steps to find the right damping; further from 1, it is more often overshot.
_DAMPING_DECREASE, _FIRST_DAMPING_INCREASE = 0.1, 4.0
# The longest step, in standard errors, that may count as the last, unless `slack` or rounding
# allows more. A greater value saves steps, but may stop a parameter that is large beside its error
# before it has settled.
_LONGEST_LAST_STEP = 1e-4
# The distance that may be left after the last step, in standard errors or as a fraction of each
# parameter. A smaller value buys digits with more steps.
_TOLERANCE = 3e-8
# Unrolled arithmetic on entries beats a call to LAPACK for one member with at most so many
# parameters, and for at least so many members. Elsewhere LAPACK is the quicker.
_FEW_PARAMETERS, _MANY_MEMBERS = 5, 400


class Objective(Protocol):
    """What `minimize` needs of a problem. `Problem` and `SharedProblem` both provide it.

    `params` always has shape (members, p), where p is the number of parameters.
    """

    @property
    def n(self) -> int:
        """The number of residuals in each member, so that n - p is its degrees of freedom."""

    @property
    def lower(self) -> tuple[float, ...]:
        """Each parameter's lower bound, or -inf. All members have the same bounds."""

    @property
    def upper(self) -> tuple[float, ...]:
        """Each parameter's upper bound, or inf."""

    @property
    def projected(self) -> tuple[int, ...]:
        """The positions of the parameters that `with_linear_solved` sets."""

    @property
    def smooth(self) -> bool:
        """Whether the model has no kinks or jumps, so that the last step needs no check."""

    @property
    def slack(self) -> float:
        """If not 0, a looser tolerance: a step of at most so many standard errors is the last."""

    def residual_norms(self, params: Array) -> Array:
        """Return each member's √RSS."""

    def take(self, members: Index) -> Self:
        """Return the problem of only these members."""

    def rounding(self) -> Array:
        """Return, for each member, the √RSS that rounding in y alone would leave."""

    def with_linear_solved(self, params: Array) -> Array:
        """Return `params` with the `projected` ones at their best values for the others."""

    def linearize(self, params: Array, by_qr: bool) -> Linearization:
        """Return the scaled Jacobian and residuals, with their QR factor if `by_qr`."""


class Run(NamedTuple):
    """What `minimize` found for each member."""

    params: Array  # (members, p)
    linearization: Linearization  # at `params`, or just before the last step if it converged
    ending: Array  # (members,): CONVERGED, STALLED or UNFINISHED


class _State(NamedTuple):
    """The present point of each member that is still running, and what it has learnt so far."""

    params: Array  # (members, p)
    linearization: Linearization  # at `params`
    scales: Array  # (members, p): the greatest recent length of each column of the Jacobian
    damping: Entry = 0.0  # λ
    damping_increase: Entry = _FIRST_DAMPING_INCREASE  # the factor on λ at the next rejection
    idle_steps: Entry = 0  # how many steps in a row have made no progress
    last_predicted: Entry = 0.0  # the reduction that was predicted for the previous step


def minimize(
    problem: Objective, params: Array, steps: int, by_qr: bool = False, project: bool = False
) -> Run:
    """Minimise each member's RSS from `params`, of shape (members, p), in up to `steps` steps.

    `by_qr` works from QR factors instead of the normal equations. `project` solves for the linear
    parameters at every trial point (variable projection), which straightens the curved valleys
    that they make with the other parameters.
    """
    project = project and bool(problem.projected)
    stepper = _Stepper(problem, by_qr, project)
    params = problem.with_linear_solved(params) if project else params.copy()
    initial = problem.linearize(params, by_qr)
    # Each member is written into `run` when it ends. `running` holds the places of the others.
    run, running = Run(params, initial, np.empty(len(params), int)), np.arange(len(params))
    # A member whose RSS is not finite has no direction to go in, so it starts as stalled.
    idle_steps = _MAX_IDLE_STEPS * (_residual_norm(initial) == np.inf)
    # At the optimum the residuals are orthogonal to the Jacobian. So the larger the gradient, the
    # worse the start, and the more damping it gets, from 1e-4 up to 0.1.
    neg_gradient = _squeezed(initial.gram)[..., :-1, -1]
    damping = lesser(0.3 * dot(neg_gradient, neg_gradient) + 1e-4, 0.1)
    state = _State(params, initial, initial.lengths[:, :-1], damping, idle_steps=idle_steps)
    for steps_left in range(steps, -1, -1):
        trial, predicted = stepper.propose(state, state.damping)
        converged, final = stepper.check_convergence(state, trial, predicted)
        stalled = state.idle_steps >= _MAX_IDLE_STEPS
        if some(converged) or some(stalled) or not steps_left:
            ending = np.zeros(len(running), int)  # that is, CONVERGED
            done: Flags = every(converged)
            if not done:
                # UNFINISHED - True is STALLED.
                ending[:] = np.where(converged, CONVERGED, UNFINISHED - stalled)
                done = (ending != UNFINISHED) | (steps_left == 0)
            if not problem.smooth and some(converged):
                final = _undo_if_worse(problem, final, state, stepper.rss_rounding(state))
            if len(running) == len(params) and every(done):  # all end at once: nothing to gather
                return Run(final, state.linearization, ending)
            done = filled(done, len(running))
            put(run, running[done], take([final, state.linearization, ending], done))
            if every(done):
                break
            going_on = np.flatnonzero(~done)
            state, trial, predicted, running, stepper.y_rounding = take(
                [state, trial, predicted, running, stepper.y_rounding], going_on
            )
            problem = problem.take(going_on)
        trial = problem.with_linear_solved(trial) if project else trial
        state = stepper.accept_or_reject(state, trial, problem.linearize(trial, by_qr), predicted)
    return run


def _residual_norm(linearization: Linearization) -> Array:
    """Return √RSS. For one member it is a NumPy scalar, which keeps the bookkeeping quick."""
    lengths = linearization.lengths
    return lengths[0, -1] if len(lengths) == 1 else lengths[:, -1]


def _squeezed(array: Array) -> Array:
    """Drop the member axis in a batch of one, so that its entries are NumPy scalars."""
    return array[0] if len(array) == 1 else array


def _undo_if_worse(problem: Objective, final: Array, state: _State, rss_rounding: Entry) -> Array:
    """Return the `final` parameters, or those from before the last step if it raised the RSS.

    The last step is tiny and is usually taken on trust. But if the model is not smooth, even a
    tiny step may cross a jump.
    """
    harmless = problem.residual_norms(final) <= state.linearization.residual_norm * (
        1 + 1e-9 + rss_rounding
    )
    return np.where(harmless[:, None], final, state.params)


@lru_cache(maxsize=256)
def _bounds_and_caps(
    lower: tuple[float, ...], upper: tuple[float, ...], projected: tuple[int, ...]
) -> tuple[Array, Array, bool, tuple[float, ...]]:
    """Return the bounds as arrays, whether any is finite, and each parameter's cap on Dⱼ.

    A cap of 0 leaves a projected parameter undamped, unless it has a bound. The others' cap keeps
    the damping finite when a column vanishes. A lower one would let such a parameter run away.
    """
    unbounded = [limits == (-np.inf, np.inf) for limits in zip(lower, upper)]
    caps = tuple(0.0 if j in projected and free else 1e6 for j, free in enumerate(unbounded))
    return np.array(lower), np.array(upper), not all(unbounded), caps


class _Stepper:
    """The three parts of an iteration, with the settings that they share during one run.

    In its methods, `predicted` is the reduction that the linearisation predicts for the step to
    `trial`, as a fraction of the present RSS. An entry that is typed as `Array` is a NumPy scalar
    in a batch of one, and never a Python float, so `~` and division by zero work on it alike.
    """

    def __init__(self, problem: Objective, by_qr: bool, project: bool) -> None:
        projected = problem.projected if project else ()
        limits = _bounds_and_caps(problem.lower, problem.upper, projected)
        self.lower, self.upper, self.bounded, self.scale_caps = limits
        # This is always added to the diagonal, so that dependent columns still give a step. It
        # lies just above the rounding in A; any more would slow an ill-conditioned fit. QR works
        # with its square root, and so can use a far smaller value.
        self.least_damping = 1e-28 if by_qr else 1e-14
        self.dof = max(1, problem.n - len(self.lower))
        self.y_rounding, self.slack = as_entry(problem.rounding()), problem.slack
        self.all_as_predicted = False  # whether every member's last gain ratio was near 1

    def rss_rounding(self, state: _State) -> Array:
        """Return the fraction of the RSS that rounding, in y and in the parameters, could change.

        Rounding parameter j moves the residuals by about ε |pⱼ| |Jⱼ|, and a change δ in the
        length of the residuals changes the RSS by the fraction 2δ / |r|.
        """
        linearization = state.linearization
        terms = dot(np.abs(_squeezed(state.params)), _squeezed(linearization.lengths)[..., :-1])
        return 2.0 * (self.y_rounding + EPSILON * terms) / _residual_norm(linearization)

    def accept_or_reject(
        self, state: _State, trial: Array, at_trial: Linearization, predicted: Array
    ) -> _State:
        """Return the next state: accept or reject each trial, and set λ by its gain ratio.

        For a rejected member, `trial` and `at_trial` are overwritten with its present point.
        """
        norm_ratio = _residual_norm(at_trial) / _residual_norm(state.linearization)
        actual = 1.0 - norm_ratio * norm_ratio
        scales = np.maximum(at_trial.lengths[:, :-1], 0.5 * state.scales)
        as_predicted = abs(actual - predicted) < 0.2 * predicted  # a gain ratio of 0.8 to 1.2
        self.all_as_predicted = every(as_predicted)
        if self.all_as_predicted:  # a short cut for the usual case, which the rest would match
            damping = _DAMPING_DECREASE * state.damping
            return _State(trial, at_trial, scales, damping, _FIRST_DAMPING_INCREASE, 0, predicted)
        rounding = self.rss_rounding(state)
        rejected = ~(actual >= -rounding)  # negated, so that NaN is rejected too
        # This is 2ρ - 1. If the prediction is negative or mere rounding, ρ counts as 1.
        centred_ratio = np.where(predicted > rounding, 2.0 * actual / predicted - 1.0, 1.0)
        change = np.where(centred_ratio > 0.6, _DAMPING_DECREASE, 1.0 - centred_ratio**3)
        next_increase: Entry = _FIRST_DAMPING_INCREASE
        if some(rejected):
            trial[rejected], scales[rejected] = state.params[rejected], state.scales[rejected]
            put(at_trial, rejected, take(state.linearization, rejected))
            change = np.where(rejected, state.damping_increase, change)
            next_increase = np.where(rejected, 2.0 * state.damping_increase, next_increase)
        # A step made progress if it went as predicted, or gained more than rounding could.
        idle_steps = (state.idle_steps + 1) * ~(as_predicted | (actual > rounding))
        # Without the cap, a run of rejections would leap past the damping that works.
        damping = state.damping * np.minimum(change, 64.0)
        return _State(trial, at_trial, scales, damping, next_increase, idle_steps, predicted)

    def propose(self, state: _State, damping: Entry) -> tuple[Array, Array]:
        """Return the trial point at this damping, shape (members, p), and its predicted reduction.

        The reduction may be negative if a bound has cut the step short.
        """
        lengths, gram, factor = state.linearization
        size, n_params = state.params.shape
        unroll = n_params and (size >= _MANY_MEMBERS or (size == 1 and n_params <= _FEW_PARAMETERS))
        if unroll and factor is None and not self.bounded:
            entries = map(as_entries, (gram, lengths, state.params, state.scales))
            damping = np.asarray(damping).item() if size == 1 else damping
            form = self.scale_caps, self.least_damping
            *values, reduction = _unrolled_step(form, *entries, damping)
            trial = np.array([values]) if size == 1 else np.stack(values, axis=1)
            return trial, np.float64(reduction)  # type: ignore[return-value]  # as from `_squeezed`

        column_norms, neg_gradient = lengths[:, :-1], gram[:, :-1, -1]
        penalty = _penalty(state.scales / column_norms, self.scale_caps, across(damping))
        penalty += self.least_damping
        if self.bounded:
            # A huge penalty freezes a parameter, and leaves every member's system the same size.
            penalty[_active_bounds(state.params, neg_gradient, self.lower, self.upper)] = 1e100
        step = _damped_step(gram, factor, penalty)
        # |r| / |Jⱼ| turns a scaled step into the parameter's units. A zero column gets no step.
        units = lengths[:, -1:] / np.where(column_norms, column_norms, np.inf)
        trial = state.params + step * units
        if not self.bounded and factor is None:
            # As (A + penalty) s = g, this equals 2 sᵀg - sᵀAs without a product by A.
            return trial, _squeezed(np.vecdot(step, neg_gradient + penalty * step))

        # A clipped step does not solve that system, so its reduction needs the full formula.
        clipped = np.clip(trial, self.lower, self.upper)
        step = np.where(clipped == trial, step, (clipped - state.params) / units)
        if factor is None:
            gram_step = np.vecdot(gram[:, :-1, :-1], step[:, None])
            return clipped, _squeezed(np.vecdot(step, 2 * neg_gradient - gram_step))
        # The same from the QR factor, whose columns are J and r in an orthonormal basis.
        curve_change = np.vecdot(factor[:, :, :-1], step[:, None])
        return clipped, _squeezed(np.vecdot(curve_change, 2 * factor[:, :, -1] - curve_change))

    def check_convergence(
        self, state: _State, trial: Array, predicted: Array
    ) -> tuple[Flags, Array]:
        """Flag the members that have converged, and return the parameters to end with.

        Those are from after one last step for a member that has converged, and are the present
        ones for the rest. The cheapest tests come first, since most calls find no such member.
        """
        far = predicted > max(_LONGEST_LAST_STEP, self.slack) ** 2 / self.dof
        if self.all_as_predicted and every(far):
            return False, state.params
        # The reduction that would be predicted if the step only chased rounding errors. On exact
        # data the standard errors are themselves rounding, so it is this that ends the fit.
        # It is (δ / |r|)², where `rss_rounding` is 2δ / |r|.
        floor = 0.25 * self.rss_rounding(state) ** 2
        near, if_damped = ~(far & (predicted > floor)), predicted
        if not (
            some(near)
            and some(near := near & self._is_last_step(state, trial, predicted, floor, if_damped))
        ):
            return False, state.params
        # A step can be short merely because it is damped, so the undamped step decides. With the
        # normal equations that solve is skipped if every member's λ is slight: it could matter
        # only to an ill-conditioned member, which `polish` solves again by QR.
        if state.linearization.factor is not None or some(state.damping > 1e-6):
            trial, predicted = self.propose(state, 0.0)
            near &= self._is_last_step(state, trial, predicted, floor, if_damped)
        converged = near & (_residual_norm(state.linearization) < np.inf)
        taken = np.isfinite(trial) if every(converged) else across(converged) & np.isfinite(trial)
        return converged, trial if every(taken) else np.where(taken, trial, state.params)

    def _is_last_step(
        self, state: _State, trial: Array, predicted: Array, floor: Array, if_damped: Array
    ) -> Array:
        """Flag the members whose step to `trial` is so short that no other need follow it.

        That is so if the predicted reduction is under the rounding `floor`, or if what would be
        left after the step is within `_TOLERANCE`. `if_damped` is the reduction predicted for this
        iteration's damped step, which shows the rate of convergence.
        """
        reduction = abs(predicted)
        in_errors: Array = (reduction * self.dof) ** 0.5  # the step's length in standard errors
        in_rounding: Array = (reduction <= floor) | (floor == np.inf)  # inf: the RSS is 0
        if self.slack:
            return in_rounding | (in_errors <= self.slack)
        # What is left after a step is about its length times the rate of convergence. The rate
        # is the ratio of this step's length to the previous one's, times 4 for safety. It is at
        # most 1, and is 1 if there is no previous step to go by, which makes that ratio inf or NaN.
        rate = lesser(4.0 * (abs(if_damped) / state.last_predicted) ** 0.5, 1.0)
        # The rate is also taken as at least 0.15. The covariance comes from the point before the
        # last step, so that step must be short however little it leaves.
        allowed = lesser(_TOLERANCE / rate, _TOLERANCE / 0.15)
        is_last: Array = in_rounding | (in_errors <= allowed)
        if every(is_last | (in_errors > _LONGEST_LAST_STEP)):
            return is_last
        # A step of middling length is also the last if it is tiny beside every parameter.
        settled = np.abs(trial - state.params) <= across(allowed) * np.abs(trial)
        return is_last | ((in_errors <= _LONGEST_LAST_STEP) & all_in_row(settled))


def _damped_step(gram: Array, factor: Array | None, penalty: Array) -> Array:
    """Solve (A + diag(penalty)) s = g for each member's scaled step s, of shape (members, p).

    Given the QR `factor` of [J, r], it does not form A. It stacks diag(√penalty) on that factor
    and triangularises again, which solves the same system as a least-squares problem.
    """
    size, n_params = penalty.shape
    if factor is None:
        damped_gram = gram[:, :-1, :-1] + penalty[:, None] * np.eye(n_params)
        return _solve_each(damped_gram, gram[:, :-1, -1:])
    rows = np.zeros((size, 2 * n_params + 1, n_params + 1))
    rows[:, :n_params, :n_params] = np.sqrt(penalty)[:, None] * np.eye(n_params)
    rows[:, n_params:] = factor
    system = upper_factor(rows)[:, :n_params]
    return _solve_each(system[:, :, :n_params], system[:, :, n_params:])


def _solve_each(matrices: Array, targets: Array) -> Array:
    """Solve (members, p, p) systems for (members, p, 1) targets, giving (members, p).

    NumPy raises if any system is singular. They are then solved one by one, so that only the
    singular member gets NaN, which counts as a failed step.
    """
    try:
        return np.linalg.solve(matrices, targets)[:, :, 0]
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(targets.shape[:2], np.nan)
        return np.concatenate([_solve_each(a[None], b[None]) for a, b in zip(matrices, targets)])


def _penalty(relative_scale: Array, cap: float | tuple[float, ...], damping: Entry) -> Array:
    """Return λD², which is added to the diagonal of A. D is a column's scale over its length.

    It takes one parameter's entry and cap, or a (members, p) array and all the caps.
    """
    capped = lesser(relative_scale, cap)  # type: ignore[arg-type]  # a tuple broadcasts
    return capped * capped * damping  # type: ignore[return-value]  # an array gives an array


@unrolled
def _unrolled_step(
    form: tuple[tuple[float, ...], float],
    gram: list[list[Entry]],
    lengths: list[Entry],
    params: list[Entry],
    scales: list[Entry],
    damping: Entry,
) -> list[Entry]:
    """Return the p trial parameters, followed by the predicted reduction.

    This is `_Stepper.propose` for the normal equations without bounds, solved by Cholesky on
    lists of entries. `unrolled` compiles it to straight-line code, once for each `form`.
    """
    scale_caps, least_damping = form
    gram, relative_scales = gram[:-1], map(truediv, scales, lengths)
    penalty = [
        _penalty(scale, cap, damping) + least_damping
        for scale, cap in zip(relative_scales, scale_caps)
    ]
    triangle = cholesky([[*row[:j], row[j] + penalty[j]] for j, row in enumerate(gram)])
    neg_gradient = [row[-1] for row in gram]
    step = back_substitute(triangle, forward_substitute(triangle, neg_gradient))
    # A zero column has a zero gradient and so a zero step, which is divided by 1 instead of 0.
    moves = [part * lengths[-1] / (length + (length == 0)) for part, length in zip(step, lengths)]
    predicted = inner(step, list(map(add, neg_gradient, map(mul, penalty, step))))
    return [*map(add, params, moves), predicted]


def _active_bounds(params: Array, neg_gradient: Array, lower: Array, upper: Array) -> Array:
    """Flag the parameters that lie on a bound, and that a step downhill would push past it."""
    return ((params <= lower) & (neg_gradient < 0)) | ((params >= upper) & (neg_gradient > 0))


def distance_left(problem: Objective, run: Run) -> Array:
    """Return the length of each member's undamped (Gauss-Newton) step, in standard errors.

    It estimates how far from the optimum a member is that did not converge.
    """
    stepper = _Stepper(problem, run.linearization.factor is not None, project=False)
    state = _State(run.params, run.linearization, run.linearization.lengths[:, :-1])
    return np.atleast_1d(np.sqrt(np.abs(stepper.propose(state, 0.0)[1]) * stepper.dof))
