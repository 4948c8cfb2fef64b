"""Multistart with mutation: the search that works for any model.

1. Draw thousands of random candidates, and rank them by their RSS with the linear parameters
   solved.
2. Take a few Levenberg-Marquardt steps from some dozens of them, and many from the best handful,
   the *finalists*.
3. Mutate: copy the finalists many times, redraw one group of parameters in each copy, and put the
   copies through steps 1 and 2. Repeat while that brings an improvement.
4. Polish the finalists that are still in contention, and return the best.

A textbook multistart descends fully from every independent draw. Ours spends its steps only on the
promising ones, and adds step 3 because one draw is unlikely to get many parameters right at once,
while a local optimum often has most of them right. The redrawn values aim at what the best point
leaves in the residuals.

Everything here is for one curve, on a *view*, a short stand-in for its data (`views.py`). Points
are compared by *merit*, their √RSS with a penalty for implausible peaks (`terms.py`).
"""

from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import polish
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.candidates import draw_candidates
from fitops.solvers.search.evidence import leaves_pattern, merit
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.scanning import best_distinct, candidate_rss, descend, shortlist
from fitops.solvers.search.terms import terms_of
from fitops.solvers.search.views import View
from fitops.support.arrays import Array

# The steps for each shortlisted candidate, and then for each finalist. More cost time; with fewer,
# a point that converges slowly to the best optimum is discarded before it gets there.
_FEW_STEPS, _MANY_STEPS = 8, 25
# On more rows than this, the effort is cut in proportion, which bounds the time at some risk.
_FULL_EFFORT_ROWS = 3000
# A finalist with up to this many times the best merit is polished, as it may yet overtake the best.
# A larger factor spends more slow steps on hopeless points.
_CONTENDER = 3.0


class _Effort(NamedTuple):
    """How many points each phase has. More find the best optimum more often, and take longer."""

    draws: int  # candidates that are ranked
    shortlisted: int  # those that get a few steps
    finalists: int  # those that get many


_TRACED_EFFORT = _Effort(2000, 40, 6)
_UNTRACED_EFFORT = _Effort(800, 16, 4)  # less, since each point costs a separate call of the model
_LEAST_EFFORT = _Effort(100, 6, 2)


def multistart(
    view: View, hints: Array, rng: np.random.Generator, wild_share: float = 0.1
) -> Array:
    """The best parameters found for one member, in shape (p,).

    `hints` holds the user's starting values, and NaN elsewhere. `wild_share` is the share of the
    values from `Sampler.pool` that may have any magnitude. Zero asks for a cheap first look, with
    the least effort and no mutation.
    """
    problem, effort = view.problem, _effort_for(view.problem) if wild_share else _LEAST_EFFORT

    def finalists_among(candidates: Array) -> tuple[Array, Array]:
        points = candidates[shortlist(candidate_rss(problem, candidates)[0], effort.shortlisted)]
        return descend(
            problem, points, (_FEW_STEPS, effort.finalists), (_MANY_STEPS, effort.finalists)
        )

    sampler = Sampler(view, effort.draws, rng, wild_share=wild_share)
    finalists, merits = finalists_among(draw_candidates(sampler, hints))
    groups, idle_rounds = _mutation_groups(problem), 0
    for _ in range(2 * len(terms_of(problem)) + 3 if wild_share else 0):
        is_exact = merits[0] <= 1e3 * problem.rounding()[0]
        if is_exact or idle_rounds >= _patience(problem, finalists[:1]):
            break
        fitted = (view, finalists[0]) if merits[0] < np.inf else None
        sampler = Sampler(view, effort.draws // 2, rng, fitted, wild_share=wild_share)
        fresh = draw_candidates(sampler, hints)
        rivals, rival_merits = finalists_among(_mutants(finalists, fresh, groups, rng))
        idle_rounds = 0 if rival_merits[0] < merits[0] * (1 - 1e-4) else idle_rounds + 1
        finalists, merits = best_distinct(
            np.r_[finalists, rivals], np.r_[merits, rival_merits], effort.finalists
        )
    contenders = finalists[merits <= _CONTENDER * merits[0]]
    outcome = polish(problem.copies(len(contenders)), contenders)
    return np.array(outcome.params[merit(problem, outcome).argmin()])


def _effort_for(problem: Problem) -> _Effort:
    full = _TRACED_EFFORT if isinstance(problem.model, Traced) else _UNTRACED_EFFORT
    share = min(1, _FULL_EFFORT_ROWS / problem.n)
    return _Effort(*(max(least, int(share * most)) for least, most in zip(_LEAST_EFFORT, full)))


def _patience(problem: Problem, best: Array) -> int:
    """How many rounds of mutation in a row may bring no gain before it stops: from 0 to 3.

    It grows with the number of nonlinear parameters, and if the (1, p) best point leaves a pattern.
    """
    count = len(problem.nonlinear)
    return (count > 1) + (count > 3) + bool(leaves_pattern(problem, best)[0])


def _mutation_groups(problem: Problem) -> Array:
    """Flags of shape (groups, p): each row marks parameters that a mutation may redraw together.

    The groups are each term (a nonlinear shape, such as one peak), each two neighbouring terms,
    each single parameter, and all of them. Terms are listed three times, to be chosen more often.
    """
    nonlinear, n_params = problem.nonlinear, len(problem.lower)
    terms = [term.nonlinear for term in terms_of(problem)]
    if isinstance(problem.model, Traced):
        # A sum may lie deeper in the formula, as under a product or in an exponent. Its small
        # operands count as terms too.
        summands = (
            tuple(j for j in nonlinear if j in summand)
            for summand in problem.model.program.summands
        )
        terms += [summand for summand in summands if 1 < len(summand) <= 4]
    else:
        # The structure is unknown, so try all pairs, or of many parameters the adjacent pairs.
        terms += combinations(nonlinear, 2) if len(nonlinear) <= 4 else pairwise(nonlinear)
    terms = list(dict.fromkeys(terms))
    neighbours = (a + b for a, b in pairwise(terms))
    groups = [*terms * 3, *neighbours, *((j,) for j in nonlinear), range(n_params)]
    return np.array([np.isin(np.arange(n_params), group) for group in groups])


def _mutants(finalists: Array, fresh: Array, groups: Array, rng: np.random.Generator) -> Array:
    """For each `fresh` candidate, a random finalist with one random group of values from it.

    The finalists come best first, and cubing a uniform number favours the first.
    """
    parents = finalists[(rng.random(len(fresh)) ** 3 * len(finalists)).astype(int)]
    return np.where(groups[rng.integers(len(groups), size=len(fresh))], fresh, parents)
