"""One global fit, in which some parameters are common to all the curves."""

from collections.abc import Callable

import numpy as np

from fitops.data.batch import Batch
from fitops.fitting.nonlinear import NonlinearFit
from fitops.fitting.shared_starts import first_values, pilots_of
from fitops.results.solutions.solution import ErrorScale, Solution, total_and_weight_norms
from fitops.solvers.calculus.edges import restore_edge_errors
from fitops.solvers.iterative.marquardt import CONVERGED, STALLED, Run, distance_left, minimize
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.schur import Block, SharedProblem
from fitops.solvers.search.evidence import chance_of, null_of
from fitops.solvers.search.solving import Finding, refit, solve
from fitops.support.arrays import Array, filled, norm, take
from fitops.support.errors import FitError, Status, listed

_OUTER_STEPS = 200
_JUDGES = 6  # curves on which rival starts are compared


def fit_together(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    fit_alone: Callable[[Batch], Solution],
) -> list[Solution]:
    """`shared` counts among the free parameters. Each batch has rows enough for its own ones."""
    names = [setups[0].parameters.free_names[j] for j in shared]
    choices = first_values(setups, batches, starts, shared, fit_alone)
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
    run = minimize(problem, values[None], _OUTER_STEPS, exact=True)
    if len(choices) > 1:  # the curves disagree, so their own optima may have changed on the way
        again = [_block(*curves, shared, run.params[0]) for curves in zip(setups, batches, starts)]
        rival = SharedProblem(again, shared)
        rerun = minimize(rival, run.params, _OUTER_STEPS, exact=True)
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
    """The shared values with which a few of the curves fit best."""
    few = []
    for i, some in pilots_of(batches, _JUDGES):
        setup = setups[i]._replace(parameters=take(setups[i].parameters, some))
        few.append((setup, batches[i].take(some), take(starts[i], some)))

    def residual_norm(values: Array) -> float:
        problem = SharedProblem([_block(*curves, shared, values) for curves in few], shared)
        return float(problem.residual_norms(values[None])[0])

    return np.asarray(min(choices, key=residual_norm))


def _require_determined(problem: SharedProblem, run: Run, names: list[str]) -> None:
    settled = run.ending[0] == CONVERGED or (
        run.ending[0] == STALLED and distance_left(problem, run)[0] < 1e-2
    )
    if not (settled and problem.determines(run.linearization)):
        finite = run.linearization.residual_norm[0] < np.inf
        status = Status.UNDETERMINED if finite else Status.NOT_CONVERGED
        cure = "Give start=, or pin a parameter. The edge of a step cannot be shared."
        raise FitError(f"The curves cannot determine the shared {listed(names)}. {cure}", status)


def _solutions(
    setups: list[NonlinearFit], batches: list[Batch], problem: SharedProblem, run: Run
) -> list[Solution]:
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
        cov_factor = _with_edges(cov_factor, problem, block, values, outcome, scale.sigma)
        suspects = problem.joined(outcome.suspects, np.zeros(len(values))) > 0
        params = problem.joined(outcome.params, values)
        whole = outcome._replace(params=params, cov_factor=cov_factor, suspects=suspects)
        norms = total_and_weight_norms(batch)
        null = null_of(block.problem, filled(norms[0], batch.size))
        null = null._replace(extra=max(null.extra - len(values), 1), dof=null.dof + len(values))
        finding = Finding(whole, chance_of(null, whole.residual_norm, batch.noise.absolute))
        solution = setup.solution(batch, block.problem, finding, null, norms)
        solutions.append(solution._replace(scale=scale).with_minimized(joint_dof=dof))
    return solutions


def _with_edges(
    cov_factor: Array,
    problem: SharedProblem,
    block: Block,
    values: Array,
    outcome: Outcome,
    sigma: float,
) -> Array:
    """The edge of a step has no slope, so its error is the one from its own curve's fit."""
    whole = block.problem
    if not whole.smooth:
        lengths = whole.linearize(problem.joined(outcome.params, values)).lengths[
            :, problem.individual
        ]
        own_sigma = outcome.residual_norm / max(whole.n - len(problem.individual), 1) ** 0.5
        share = np.ones(whole.size) if whole.absolute else own_sigma / sigma
        errors = share[:, None] * norm(outcome.cov_factor)
        restore_edge_errors(cov_factor, errors, np.array(problem.individual, int), lengths)
    return cov_factor


def _block(
    setup: NonlinearFit, batch: Batch, start: Array, shared: list[int], values: Array
) -> Block:
    total_norm = filled(total_and_weight_norms(batch)[0], batch.size)
    own = [j for j in range(start.shape[1]) if j not in shared]

    def fit_individual(values: Array, start: Array, warm: bool = True) -> Outcome:
        held = setup.parameters.pinned(dict(zip(shared, values)))
        problem = setup._replace(parameters=held).problem(batch, start)
        null = null_of(problem, total_norm)
        if warm and not np.isnan(start).any():
            return refit(problem, start, null)
        return solve(problem, start, null, None, warm).outcome

    first = fit_individual(values, start[:, own], warm=False)
    whole = start.copy()
    whole[:, own], whole[:, shared] = first.params, values
    return Block(setup.problem(batch, whole), fit_individual, first.params)
