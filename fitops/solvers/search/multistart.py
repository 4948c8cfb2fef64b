"""The search for any model: draw candidates, improve the best, then redraw a part at a time."""

from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import polish
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.candidates import draw
from fitops.solvers.search.evidence import merit, patterned
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.scanning import candidate_rss, descend, distinct, promising
from fitops.solvers.search.terms import terms_of
from fitops.solvers.search.views import View
from fitops.support.arrays import Array

_FEW_STEPS, _MANY_STEPS = 8, 25
_FULL_EFFORT_ROWS = 3000  # on more, the draws are cut in proportion
_CONTENDER = 3.0  # a point with this many times the best √RSS may yet overtake it


class _Effort(NamedTuple):
    draws: int
    improved: int  # candidates that get a few steps
    finalists: int  # those that get many


_TRACED, _CALLED, _LEAST = _Effort(2000, 40, 6), _Effort(800, 16, 4), _Effort(100, 6, 2)


def funnel(view: View, hints: Array, rng: np.random.Generator, wild: float = 0.1) -> Array:
    """One member's best parameters. With no `wild` values it is only a first, short look."""
    one, effort = view.problem, _effort(view.problem) if wild else _LEAST

    def narrowed(candidates: Array) -> tuple[Array, Array]:
        points = candidates[promising(candidate_rss(one, candidates)[0], effort.improved)]
        return descend(one, points, (_FEW_STEPS, effort.finalists), (_MANY_STEPS, effort.finalists))

    found, merits = narrowed(draw(Chance(view, effort.draws, rng, wild=wild), hints))
    parts, idle = _parts(one), 0
    for _ in range(2 * len(terms_of(one)) + 3 if wild else 0):
        if merits[0] <= 1e3 * one.rounding()[0] or idle >= _patience(one, found[:1]):
            break
        fitted = (view, found[0]) if merits[0] < np.inf else None
        fresh = draw(Chance(view, effort.draws // 2, rng, fitted, wild=wild), hints)
        more, more_merits = narrowed(_mutants(found, fresh, parts, rng))
        idle = 0 if more_merits[0] < merits[0] * (1 - 1e-4) else idle + 1
        found, merits = distinct(np.r_[found, more], np.r_[merits, more_merits], effort.finalists)
    contenders = found[merits <= _CONTENDER * merits[0]]
    outcome = polish(one.copies(len(contenders)), contenders)
    return np.array(outcome.params[merit(one, outcome).argmin()])


def _effort(one: Problem) -> _Effort:
    full = _TRACED if isinstance(one.model, Traced) else _CALLED
    share = min(1, _FULL_EFFORT_ROWS / one.n)
    return _Effort(*(max(least, int(share * most)) for least, most in zip(_LEAST, full)))


def _patience(one: Problem, best: Array) -> int:
    """How many rounds in a row may bring nothing."""
    count = len(one.nonlinear)
    return (count > 1) + (count > 3) + bool(patterned(one, best)[0])


def _parts(one: Problem) -> Array:
    """(parts, p) flags for what may be redrawn together. Terms count thrice."""
    nonlinear, width = one.nonlinear, len(one.lower)
    terms = [term.nonlinear for term in terms_of(one)]
    if isinstance(one.model, Traced):  # a sum may lie deeper, as under a product or in an exponent
        inner = (tuple(j for j in nonlinear if j in part) for part in one.model.program.summands)
        terms += [part for part in inner if 1 < len(part) <= 4]
    else:
        terms += combinations(nonlinear, 2) if len(nonlinear) <= 4 else pairwise(nonlinear)
    terms = list(dict.fromkeys(terms))
    neighbours = (a + b for a, b in pairwise(terms))
    parts = [*terms * 3, *neighbours, *((j,) for j in nonlinear), range(width)]
    return np.array([np.isin(np.arange(width), part) for part in parts])


def _mutants(found: Array, fresh: Array, parts: Array, rng: np.random.Generator) -> Array:
    """The best points, the first most often, each with one part from a fresh draw."""
    parents = found[(rng.random(len(fresh)) ** 3 * len(found)).astype(int)]
    return np.where(parts[rng.integers(len(parts), size=len(fresh))], fresh, parents)
