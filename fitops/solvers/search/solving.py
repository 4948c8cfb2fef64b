"""Solve nonlinear problems from whatever start is given, and say what the answer is worth."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from fitops.solvers.iterative.polish import Outcome, cov_factor_of
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.best import CLEAR_PATTERN, SAMPLE_ROWS, Best, Guess, finished
from fitops.solvers.search.candidates import draw
from fitops.solvers.search.evidence import FALSE_ALARMS, Null
from fitops.solvers.search.natural import natural
from fitops.solvers.search.residuals import correlation, in_order
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.scanning import quick_scan
from fitops.solvers.search.stages import is_simple, search
from fitops.solvers.search.views import sample, view_of
from fitops.support.arrays import Array, any_along, every, put, some
from fitops.support.errors import NOT_CONVERGED, OK, UNDETERMINED

_CLEARLY_BETTER = 0.9  # share of the √RSS at which another optimum overrules a start


class Finding(NamedTuple):
    outcome: Outcome
    chance: Array  # that noise would have fitted as well, given where the search looked


def refit(problem: Problem, start: Array, null: Null) -> Outcome:
    """The optimum near a start that has every nonlinear parameter."""
    return finished(problem, _completed(problem, start), null, patient=True)


def solve(problem: Problem, start: Array, null: Null, guess: Guess | None, warm: bool) -> Finding:
    """`start` is NaN where none is given. A `warm` one is trusted, and nothing else is tried."""
    best, everyone = Best(problem, null, start, guess), np.arange(problem.size)
    lacking = np.isnan(start.take(problem.nonlinear, axis=1))
    complete = ~any_along(lacking, axis=1)
    if len(given := everyone[complete]):
        best.offer(given, _completed(best.part(given), start[given]), patient=True, warm=warm)
    if not lacking.size or (warm and every(complete)):
        return Finding(best.outcome, best.chance(everyone))
    chance = best.local_chance(everyone)
    if len(given) < problem.size and len(hinted := everyone[~complete & ~lacking.all(axis=1)]):
        search(best, hinted)
        chance[hinted] = best.searched_chance(hinted)
    sound = (best.outcome.status == OK) & (chance <= FALSE_ALARMS)
    if some(sound):
        _second_opinion(best, everyone[sound], complete[sound])
    if len(rest := everyone[~sound]):
        best.hints, best.agreed[:] = np.full(start.shape, np.nan), False
        search(best, rest)
        chance[rest] = best.searched_chance(rest)
        _own_up(best, rest[chance[rest] <= FALSE_ALARMS])
    relocate(problem, best.outcome, natural(problem, best.outcome, start), null)
    return Finding(best.outcome, chance)


def _completed(problem: Problem, start: Array) -> Array:
    if not some(lacking := np.isnan(start)):
        return start
    solved = problem.with_linear_solved(np.nan_to_num(start))
    return np.where(lacking.any(axis=1, keepdims=True), solved, start)


def _second_opinion(best: Best, members: Array, complete: Array) -> None:
    """A start is respected, unless it leaves a clear pattern and another optimum leaves none.

    A whole start is meant to be quick, so that gets only a scan, and only if the model is simple.
    """
    if every(complete) and not is_simple(best):
        return
    part = sample(best.part(members), SAMPLE_ROWS)
    orders = in_order(part.x, part.residuals(best.fits(members).params))
    doubtful = reduce(or_, (correlation(unit) > CLEAR_PATTERN for unit in orders))
    if not some(doubtful):
        return
    doubtful &= best.is_patterned(members)
    for quick in (True, False):
        if len(chosen := members[doubtful & (complete == quick)]) and (
            is_simple(best) or not quick
        ):
            rival = best.rival(chosen)
            everyone = np.arange(len(chosen))
            if quick:
                rival.offer(everyone, quick_scan(rival.problem, rival.hints))
            else:
                search(rival, everyone)
            goal = _CLEARLY_BETTER * best.outcome.residual_norm[chosen]
            better = rival.outcome.residual_norm < goal
            clean = (rival.outcome.status == OK) & ~rival.is_patterned(everyone)
            best.adopt(chosen, rival.outcome, better & clean)


def _own_up(best: Best, members: Array) -> None:
    """A pattern left beside idle or odd terms, in a fit that was found only once, is a failure.

    It is neither `ok`, nor `undetermined`, which is a fact about the data.
    """
    status = best.outcome.status
    members = members[~best.agreed[members]]
    if len(members) and len(
        members := members[(status[members] == UNDETERMINED) | best.is_odd(members)]
    ):
        for member in members[best.is_patterned(members)]:
            one = best.problem.member(member)
            if status[member] == OK or _can_be_determined(one, best.outcome.params[member]):
                status[member] = NOT_CONVERGED
                best.outcome.suspects[member] |= not best.outcome.suspects[member].any()


def _can_be_determined(one: Problem, params: Array, count: int = 64) -> bool:
    """Whether the parameters are independent anywhere; in a redundant formula they never are."""
    view = view_of(one, SAMPLE_ROWS // 16, params)
    points = draw(
        Chance(view, count, np.random.default_rng(0), wild=0), np.full(len(params), np.nan)
    )
    inflation = cov_factor_of(view.problem.copies(count).linearize(points, exact=True))[1]
    return bool((inflation < 1e6).all(axis=1).any())


def relocate(problem: Problem, outcome: Outcome, params: Array, null: Null) -> None:
    """Move members to equivalent parameters, where their errors must be worked out again."""
    moved = params != outcome.params
    if some(moved) and some(moved := moved.any(axis=1) & (outcome.residual_norm < np.inf)):
        members = np.flatnonzero(moved)
        again = finished(problem.take(members), params[members], null.take(members))
        failed = outcome.status[members] == NOT_CONVERGED  # a verdict on the search, which stands
        again.status[failed] = NOT_CONVERGED
        again.suspects[failed] = outcome.suspects[members[failed]]
        limit = outcome.residual_norm[members] * (1 + 5 / problem.n) ** 0.5  # as for an alias
        same = again.residual_norm <= limit + 1e3 * problem.take(members).rounding()
        put(outcome, members[same], [field[same] for field in again])
