"""One global fit of many curves, in which some parameters are common to them all.

The *shared* parameters are common, and the other free ones are each curve's *individual*
parameters. Curves of equal length form a batch, and each batch has its own setup and starts.

1. `shared_starts.py` offers one or more starts for the shared values. If there are several, the
   one that fits a few of the curves best is chosen.
2. With the shared values held, each curve's individual parameters are found by the usual search.
3. Levenberg-Marquardt moves the shared values, and the individual ones are refitted at each trial
   and eliminated by a Schur complement (`solvers/iterative/schur.py`).
4. Errors come from the joint covariance, with one residual variance for all the curves.
"""

from collections.abc import Callable

import numpy as np

from fitops.data.batch import Batch
from fitops.fitting.nonlinear import NonlinearFit
from fitops.fitting.shared_starts import pilots_of, shared_start_choices
from fitops.results.solutions.solution import ErrorScale, Solution, total_and_weight_norms
from fitops.solvers.calculus.edges import restore_edge_errors
from fitops.solvers.iterative.marquardt import CONVERGED, STALLED, Run, distance_left, minimize
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.schur import Block, SharedProblem
from fitops.solvers.search.evidence import local_p_value, null_of
from fitops.solvers.search.solving import Finding, refit, solve
from fitops.support.arrays import Array, Entry, filled, norm, take
from fitops.support.errors import FitError, Status, listed

# The most steps in the shared parameters. Each refits every curve, so more make a failure slower;
# fewer would give up on a long valley.
_OUTER_STEPS = 200
# About how many curves rival starts are compared on. More choose better, but each is searched once
# for every rival.
_COMPARISON_CURVES = 6


def fit_together(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    fit_alone: Callable[[Batch], Solution],
) -> list[Solution]:
    """Fit all the batches jointly, and return a solution for each.

    `starts` has a (members, free parameters) table for each batch, with NaN where none is given.
    `shared` lists positions among the free parameters. `fit_alone` fits a batch with nothing
    shared. Every curve must have enough rows for its individual parameters.
    """
    names = [setups[0].parameters.free_names[j] for j in shared]
    choices = shared_start_choices(setups, batches, starts, shared, fit_alone)
    values = (
        choices[0] if len(choices) == 1 else _best_choice(setups, batches, starts, shared, choices)
    )
    problem = SharedProblem(
        [_block(*curves, shared, values) for curves in zip(setups, batches, starts)], shared
    )
    if problem.n < len(shared):
        raise FitError(
            f"The curves have too few points to determine {listed(names)}.", Status.TOO_FEW_POINTS
        )
    run = minimize(problem, values[None], _OUTER_STEPS, by_qr=True)
    if len(choices) > 1:
        # The start was in doubt, so a curve may have been left in a local optimum that suited it.
        # Search each curve again at the shared values found, and keep that if it is truly better.
        again = [_block(*curves, shared, run.params[0]) for curves in zip(setups, batches, starts)]
        rival = SharedProblem(again, shared)
        rerun = minimize(rival, run.params, _OUTER_STEPS, by_qr=True)
        if rerun.linearization.residual_norm[0] < run.linearization.residual_norm[0] * (1 - 1e-6):
            problem, run = rival, rerun
    _require_determined(problem, run, names)
    return _solutions(setups, batches, problem, run)


def _best_choice(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    choices: Array,
) -> Array:
    """Return the row of `choices` with which a few of the longest curves fit best."""
    few = []
    for i, members in pilots_of(batches, _COMPARISON_CURVES):
        setup = setups[i]._replace(parameters=take(setups[i].parameters, members))
        few.append((setup, batches[i].take(members), take(starts[i], members)))

    def residual_norm(values: Array) -> float:
        problem = SharedProblem([_block(*curves, shared, values) for curves in few], shared)
        return float(problem.residual_norms(values[None])[0])

    return np.asarray(min(choices, key=residual_norm))


def _require_determined(problem: SharedProblem, run: Run, names: list[str]) -> None:
    """Raise `FitError` unless the outer fit reached an optimum that fixes the shared values."""
    # A run that stalled within a hundredth of a standard error of the optimum is good enough.
    settled = run.ending[0] == CONVERGED or (
        run.ending[0] == STALLED and distance_left(problem, run)[0] < 1e-2
    )
    if not (settled and problem.determines_shared(run.linearization)):
        finite = run.linearization.residual_norm[0] < np.inf
        status = Status.UNDETERMINED if finite else Status.NOT_CONVERGED
        cure = "Give start=, or pin a parameter. The edge of a step cannot be shared."
        raise FitError(f"The curves cannot determine the shared {listed(names)}. {cure}", status)


def _solutions(
    setups: list[NonlinearFit], batches: list[Batch], problem: SharedProblem, run: Run
) -> list[Solution]:
    """Build each batch's solution at the optimum, with the joint errors and degrees of freedom."""
    values, blocks = run.params[0], problem.blocks
    dof = problem.n - len(values)
    outcomes = [block.fit_individual(values, block.individual) for block in problem.blocks]
    sigma = norm(np.concatenate([outcome.residual_norm for outcome in outcomes])) / np.sqrt(
        dof or np.nan
    )
    absolute = batches[0].noise.absolute
    scale = ErrorScale(1.0, np.inf) if absolute else ErrorScale(sigma, dof or np.nan)
    solutions = []
    for setup, batch, block, outcome, cov_factor in zip(
        setups, batches, blocks, outcomes, problem.cov_factors(values, run.linearization)
    ):
        cov_factor = _with_edge_errors(cov_factor, problem, block, values, outcome, scale.sigma)
        suspects = problem.all_params(outcome.suspects, np.zeros(len(values))) > 0
        params = problem.all_params(outcome.params, values)
        whole = outcome._replace(params=params, cov_factor=cov_factor, suspects=suspects)
        norms = total_and_weight_norms(batch)
        null = null_of(block.problem, filled(norms[0], batch.size))
        # In the test for a signal, a curve is not charged for the shared parameters.
        null = null._replace(extra=max(null.extra - len(values), 1), dof=null.dof + len(values))
        finding = Finding(whole, local_p_value(null, whole.residual_norm, batch.noise.absolute))
        solution = setup.solution(batch, block.problem, finding, null, norms)
        solutions.append(solution._replace(scale=scale).with_minimized(joint_dof=dof))
    return solutions


def _with_edge_errors(
    cov_factor: Array,
    problem: SharedProblem,
    block: Block,
    values: Array,
    outcome: Outcome,
    sigma: Entry,
) -> Array:
    """Give the edge of any step the error from its own curve's fit, in place in `cov_factor`.

    An edge's column of the Jacobian is zero, so the joint covariance knows nothing of its error.
    """
    whole = block.problem
    if not whole.smooth:
        lengths = whole.linearize(problem.all_params(outcome.params, values)).lengths[
            :, problem.individual
        ]
        curve_sigma = outcome.residual_norm / max(whole.n - len(problem.individual), 1) ** 0.5
        # The factor will be multiplied by the pooled σ, but an edge's error has its curve's own.
        sigma_ratio = np.ones(whole.size) if whole.absolute else curve_sigma / sigma
        errors = sigma_ratio[:, None] * norm(outcome.cov_factor)
        restore_edge_errors(cov_factor, errors, np.array(problem.individual, int), lengths)
    return cov_factor


def _block(
    setup: NonlinearFit, batch: Batch, start: Array, shared: list[int], values: Array
) -> Block:
    """Search for one batch's individual parameters at these shared `values`, and make its block."""
    total_norm = filled(total_and_weight_norms(batch)[0], batch.size)
    individual = [j for j in range(start.shape[1]) if j not in shared]

    def fit_individual(values: Array, start: Array, warm: bool = True) -> Outcome:
        """Fit with the shared values pinned. A complete, `warm` start is only polished."""
        held = setup.parameters.pinned(dict(zip(shared, values)))
        problem = setup._replace(parameters=held).problem(batch, start)
        null = null_of(problem, total_norm)
        if warm and not np.isnan(start).any():
            return refit(problem, start, null)
        return solve(problem, start, null, None, warm).outcome

    first = fit_individual(values, start[:, individual], warm=False)
    whole = start.copy()
    whole[:, individual], whole[:, shared] = first.params, values
    return Block(setup.problem(batch, whole), fit_individual, first.params)
