"""One global fit, in which some parameters are common to all the curves."""

from collections.abc import Callable

import numpy as np

from fitops.arrays import Array, filled, norm, side_by_side
from fitops.batch import Batch
from fitops.errors import AT_BOUND, NO_SIGNAL, FitError, Status, listed
from fitops.fitting.nonlinear import NonlinearFit
from fitops.iterative.marquardt import CONVERGED, STALLED, Run, distance_left, minimize
from fitops.iterative.nested import Block, SharedProblem
from fitops.iterative.polish import MAX_STEPS, Outcome
from fitops.noise import UNWEIGHTED
from fitops.search.evidence import chance_of, null_of
from fitops.search.solving import Answer, refit, solve
from fitops.solution import ErrorScale, Solution, Sums, total_and_weight_norms

_PILOTS = 16  # curves fitted alone, to start the shared parameters from


def fit_together(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    fit_alone: Callable[[Batch], Solution],
) -> list[Solution]:
    """`shared` counts among the free parameters. Each batch has rows enough for its own ones."""
    names = [setups[0].parameters.free_names[j] for j in shared]
    total_norms = [filled(total_and_weight_norms(batch)[0], batch.size) for batch in batches]
    first_values = _first_values(batches, starts[0][0, shared], names, fit_alone)
    blocks = [
        _block(setup, batch, start, shared, total_norm, first_values)
        for setup, batch, start, total_norm in zip(setups, batches, starts, total_norms)
    ]
    problem = SharedProblem(blocks, shared)
    if problem.n < len(shared):
        raise FitError(
            f"The curves have too few points to determine {listed(names)}.", Status.TOO_FEW_POINTS
        )
    return _solutions(setups, batches, problem, _solved(problem, first_values, names))


def _solved(problem: SharedProblem, first_values: Array, names: list[str]) -> Run:
    run = minimize(problem, first_values[None], MAX_STEPS // 3, exact=True)
    settled = run.ending[0] == CONVERGED or (
        run.ending[0] == STALLED and distance_left(problem, run)[0] < 1e-2
    )
    if not (settled and problem.determines(run.local)):
        status = (
            Status.NOT_CONVERGED if run.local.residual_norm[0] == np.inf else Status.UNDETERMINED
        )
        raise FitError(
            (
                f"The curves cannot determine the shared {listed(names)}. Give "
                "start=, or pin a parameter."
            ),
            status,
        )
    return run


def _solutions(
    setups: list[NonlinearFit], batches: list[Batch], problem: SharedProblem, run: Run
) -> list[Solution]:
    values, blocks = run.params[0], problem.blocks
    dof = problem.n - len(values)
    outcomes = [block.fit_own(values, block.own) for block in problem.blocks]
    sigma = norm(np.concatenate([outcome.residual_norm for outcome in outcomes])) / np.sqrt(
        dof or np.nan
    )
    scale = (
        ErrorScale(1.0, np.inf) if batches[0].noise.absolute else ErrorScale(sigma, dof or np.nan)
    )
    solutions = []
    for setup, batch, block, outcome, cov_factor in zip(
        setups, batches, blocks, outcomes, problem.cov_factors(values, run.local)
    ):
        suspects = problem.joined(outcome.suspects, np.zeros(len(values))) > 0
        whole = Outcome(
            problem.joined(outcome.params, values),
            outcome.residual_norm,
            cov_factor,
            outcome.status,
            suspects,
        )
        sums = Sums(
            batch.n,
            len(setup.parameters.free),
            batch.weighting,
            outcome.residual_norm,
            *total_and_weight_norms(batch),
        )
        null = null_of(block.problem, filled(sums.total_norm, batch.size))
        null = null._replace(extra=max(null.extra - len(values), 1), dof=null.dof + len(values))
        answer = Answer(whole, chance_of(null, whole.residual_norm, batch.noise.absolute))
        solutions.append(
            setup.solution(batch, block.problem, answer, null, sums)._replace(
                scale=scale, joint_dof=dof
            )
        )
    return solutions


def _first_values(
    batches: list[Batch], given: Array, names: list[str], fit_alone: Callable[[Batch], Solution]
) -> Array:
    """Those given; else the medians over some curves fitted alone; else a fit of all their rows."""
    if not np.isnan(given).any():
        return given
    chosen = sorted(batches, key=lambda batch: -batch.n)[:_PILOTS]
    step = max(1, sum(batch.size for batch in chosen) // _PILOTS)
    some_curves = [batch.take(slice(None, None, step)) for batch in chosen]
    for pilots, worst in ((some_curves, AT_BOUND), ([_pooled(some_curves)], NO_SIGNAL)):
        solutions = [fit_alone(batch) for batch in pilots]
        values = np.vstack(
            [side_by_side([s.params[name] for name in names], s.size) for s in solutions]
        )
        statuses = np.concatenate([filled(s.status, s.size) for s in solutions])
        if (good := statuses <= worst).any():
            return np.where(
                np.isnan(given), np.quantile(values[good], 0.5, axis=0, method="lower"), given
            )
    raise FitError(
        f"No curve gives a start for the shared {listed(names)}. Give one with start=.",
        Status.NOT_CONVERGED,
    )


def _pooled(batches: list[Batch]) -> Batch:
    def joined(arrays: list[Array]) -> Array:
        full = (np.broadcast_to(a, (b.size, *a.shape[1:])) for a, b in zip(arrays, batches))
        return np.concatenate([a.reshape(-1, *a.shape[2:]) for a in full])[None]

    x, y = joined([batch.x for batch in batches]), joined([batch.y for batch in batches])
    return batches[0].take(slice(1))._replace(x=x, y=y, noise=UNWEIGHTED, rows=None)


def _block(
    setup: NonlinearFit,
    batch: Batch,
    start: Array,
    shared: list[int],
    total_norm: Array,
    values: Array,
) -> Block:
    own = [j for j in range(start.shape[1]) if j not in shared]

    def fit_own(values: Array, start: Array, warm: bool = True) -> Outcome:
        held = setup.parameters.pinned(dict(zip(shared, values)))
        problem = setup._replace(parameters=held).problem(batch, start)
        null = null_of(problem, total_norm)
        if warm and not np.isnan(start).any():
            return refit(problem, start, null)
        return solve(problem, start, null, None, warm).outcome

    first = fit_own(values, start[:, own], warm=False)
    whole = start.copy()
    whole[:, own], whole[:, shared] = first.params, values
    return Block(setup.problem(batch, whole), fit_own, first.params)
