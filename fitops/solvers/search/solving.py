"""The entry point: solve nonlinear problems from a full start, a partial one, or none.

`solve` takes each member (curve) of a batch through these steps:

1. A *full* start, with a value for every nonlinear parameter, is taken to its local optimum. If
   that fails for a sum, its weak terms are placed anew. A *partial* start is completed by the
   search in `stages.py`, which uses the given values as hints.
2. If that gives a converged and significant fit, it stands, unless its residuals show a clear
   pattern and `second_opinion.py` finds a clearly better fit without one.
3. Every other member, including any without a start, is searched for without hints.
4. Among parameters that give the same curve, the natural ones are chosen (`natural.py`).

Significance is measured against the *null*, the fit without nonlinear terms (`evidence.py`). The
p-value is returned with the fit, and it is the caller that reports `no_signal`.
"""

from typing import NamedTuple

import numpy as np

from fitops.solvers.iterative.polish import Outcome, cov_factor_of
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.best import SAMPLE_ROWS, BestFits, Guess, local_optimum
from fitops.solvers.search.candidates import draw_candidates
from fitops.solvers.search.evidence import SIGNIFICANCE_LEVEL, Null
from fitops.solvers.search.natural import natural_params
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.second_opinion import repair_failures, second_opinion
from fitops.solvers.search.stages import search
from fitops.solvers.search.views import view_of
from fitops.support.arrays import Array, any_along, every, put, some
from fitops.support.errors import NOT_CONVERGED, OK, UNDETERMINED


class Finding(NamedTuple):
    """The fit of each member, and how significant it is."""

    outcome: Outcome
    p_value: Array  # the p-value: that noise would fit as well, given where the search looked


def refit(problem: Problem, start: Array, null: Null) -> Outcome:
    """The optimum near a (members, p) start that has every nonlinear parameter, with no search."""
    return local_optimum(problem, _with_linear_filled(problem, start), null, patient=True)


def solve(problem: Problem, start: Array, null: Null, guess: Guess | None, warm: bool) -> Finding:
    """Fit every member, searching for starting values wherever that is needed.

    `start` has shape (members, p), with NaN where no value is given. `guess` is a catalogue model's
    estimator, if it has one. A `warm` start comes from a fit to nearly the same data: if it is full
    for every member, nothing else is tried.
    """
    best, everyone = BestFits(problem, null, start, guess), np.arange(problem.size)
    missing = np.isnan(start.take(problem.nonlinear, axis=1))
    is_full = ~any_along(missing, axis=1)
    if len(started := everyone[is_full]):
        filled = _with_linear_filled(best.problem_of(started), start[started])
        best.offer(started, filled, patient=True, warm=warm)
    if not missing.size or (warm and every(is_full)):  # The first means no nonlinear parameters.
        return Finding(best.outcome, best.local_p_value(everyone))
    p_value = best.p_value_from_start(everyone)
    if some(best.outcome.status) and len(mended := repair_failures(best, started)):
        p_value[mended] = best.global_p_value(mended)
    if len(started) < problem.size and len(hinted := everyone[~is_full & ~missing.all(axis=1)]):
        search(best, hinted)
        p_value[hinted] = best.global_p_value(hinted)
    accepted = (best.outcome.status == OK) & (p_value <= SIGNIFICANCE_LEVEL)
    if some(accepted):
        second_opinion(best, everyone[accepted], is_full[accepted])
    if len(rest := everyone[~accepted]):
        best.hints, best.agreed[:] = np.full(start.shape, np.nan), False
        search(best, rest)
        p_value[rest] = best.global_p_value(rest)
        _flag_failed_searches(best, rest[p_value[rest] <= SIGNIFICANCE_LEVEL])
    relocate(problem, best.outcome, natural_params(problem, best.outcome, start), null)
    return Finding(best.outcome, p_value)


def _with_linear_filled(problem: Problem, start: Array) -> Array:
    """The start, with all the linear parameters solved for in each member that lacks any."""
    if not some(missing := np.isnan(start)):
        return start
    solved = problem.with_linear_solved(np.nan_to_num(start))
    return np.where(missing.any(axis=1, keepdims=True), solved, start)


def _flag_failed_searches(best: BestFits, members: Array) -> None:
    """Mark as NOT_CONVERGED the fits in which the search has probably missed the true optimum.

    Such a fit was reached only once, leaves a pattern, and has a term that is undetermined or
    implausible: the term is wasted while a feature goes unfitted. OK would be wrong, and
    UNDETERMINED would blame the data. The exception is a redundant formula, which is undetermined
    wherever the search ends, and so keeps its status.
    """
    status = best.outcome.status
    members = members[~best.agreed[members]]
    if len(members) and len(
        members := members[(status[members] == UNDETERMINED) | best.is_implausible(members)]
    ):
        for member in members[best.is_patterned(members)]:
            single = best.problem.member(member)
            if status[member] == OK or _is_identifiable(single, best.outcome.params[member]):
                status[member] = NOT_CONVERGED
                # If no parameter is to blame in particular, then all are.
                best.outcome.suspects[member] |= not best.outcome.suspects[member].any()


def _is_identifiable(problem: Problem, params: Array, count: int = 64) -> bool:
    """Whether one member's Jacobian has full rank at any of `count` random points.

    In a redundant formula, such as `a * b * x`, it never has.
    """
    view = view_of(problem, SAMPLE_ROWS // 16, params)
    points = draw_candidates(
        Sampler(view, count, np.random.default_rng(0), wild_share=0), np.full(len(params), np.nan)
    )
    inflation = cov_factor_of(view.problem.copies(count).linearize(points, by_qr=True))[1]
    return bool((inflation < 1e6).all(axis=1).any())


def relocate(problem: Problem, outcome: Outcome, params: Array, null: Null) -> None:
    """Move the outcome, in place, to (members, p) `params` that should give the same curves.

    Members that move are polished again, since their covariance changes with their parameters. One
    whose fit would then be significantly worse stays where it was.
    """
    moved = params != outcome.params
    if some(moved) and some(moved := moved.any(axis=1) & (outcome.residual_norm < np.inf)):
        members = np.flatnonzero(moved)
        refitted = local_optimum(problem.take(members), params[members], null.take(members))
        # NOT_CONVERGED may be a verdict on the whole search, which one more polish must not erase.
        failed = outcome.status[members] == NOT_CONVERGED
        refitted.status[failed] = NOT_CONVERGED
        refitted.suspects[failed] = outcome.suspects[members[failed]]
        # Allow a χ² of 5: a little more than `natural.py` allows the alias of a frequency.
        limit = outcome.residual_norm[members] * (1 + 5 / problem.n) ** 0.5
        as_good = refitted.residual_norm <= limit + 1e3 * problem.take(members).rounding()
        put(outcome, members[as_good], [field[as_good] for field in refitted])
