"""The start search: draw candidates, rank them, improve the best, then redraw a term at a time.

It is seeded, and what it does for one member never depends on the others.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, blocks, norm, put, take
from fitops.calculus.evaluators import Traced
from fitops.errors import OK
from fitops.iterative.marquardt import CONVERGED, minimize
from fitops.iterative.polish import Outcome, cov_factor_of, polish
from fitops.iterative.problem import TILE, Problem
from fitops.linear.triangles import inner
from fitops.search.candidates import draw
from fitops.search.chance import Guide
from fitops.search.residuals import structure

MAX_SEARCHED = 30  # nonlinear parameters
STRUCTURED = 3.0  # residuals whose `structure` is above this are not noise
_QUICK_DRAWS, _QUICK_ROWS = 320, 256
DEEP_ROWS, _GUIDE_ROWS = 300, 1 << 18


class Effort(NamedTuple):
    draws: int
    improved: int  # candidates that get a few steps
    finalists: int  # those that get many


_TRACED, _CALLED = Effort(2000, 40, 6), Effort(800, 14, 4)


def _spread_rows(n: int, count: int) -> Array:
    """About `count` rows from all over, and the ends. No stride, so no period can hide in it."""
    jitter = np.random.default_rng(0).random(count)
    return np.union1d(((np.arange(count) + jitter) * (n / count)).astype(int), np.r_[:8, n - 8 : n])


def sample(problem: Problem, count: int) -> Problem:
    return problem if problem.n <= count else problem.take_rows(_spread_rows(problem.n, count))


def _focused(problem: Problem, count: int) -> Problem:
    """A sample of one member in order of x, with its most extreme rows too: a narrow peak."""
    rows = np.arange(problem.n)
    if problem.n > count:
        rows, y = _spread_rows(problem.n, count), problem.y[0]
        extreme = np.argpartition(-np.abs(y - np.median(y[rows])), count // 16)[: count // 16]
        rows = np.union1d(rows, extreme)
    return problem.take_rows(rows[_order_of(problem.x[0, rows])])


def _averaged(problem: Problem, count: int) -> Problem:
    """One member's y averaged over runs of x, where a signal too weak for any sample shows."""
    width = problem.n // count
    runs = _order_of(problem.x[0])[: width * count].reshape(count, width)
    y = problem.y[0, runs]
    weights = (
        np.ones(y.shape)
        if problem.roots is None
        else (problem.roots[0, runs] / problem.roots.max()) ** 2
    )
    means = np.average(y, axis=1, weights=weights)
    return problem.take_rows(runs[:, width // 2])._replace(
        y=means[None], roots=weights.sum(axis=1)[None] ** 0.5
    )


def _order_of(x: Array) -> Array:
    return np.argsort(x if x.ndim == 1 else x[:, 0], kind="stable")


def _candidate_rss(problem: Problem, candidates: Array) -> Array:
    """(members, candidates) RSS, in units of each member's y. The members share x and weights."""
    first = problem.take(slice(1))
    y = problem.weighted(problem.y)
    units = np.abs(y).max(axis=1, keepdims=True, initial=1e-300)
    y = y / units
    scores = np.empty((problem.size, len(candidates)))
    for tile in blocks(len(candidates), problem.n, 2 * TILE):
        shape = (tile.stop - tile.start, problem.n)
        offset, triangle, directions = first.linear_part(candidates[tile])
        directions = [np.broadcast_to(direction, shape) for direction in directions]
        shares, total = [y @ direction.T for direction in directions], np.vecdot(y, y)[:, None]
        if np.any(offset):
            offset = np.broadcast_to(first.weighted(offset), shape)
            shares = [share - np.vecdot(offset, d) / units for share, d in zip(shares, directions)]
            total = total - 2 * (y @ offset.T) / units + (norm(offset) / units) ** 2
        scores[:, tile] = total - inner(shares, shares)
        if not all(map(problem.is_unbounded, problem.linear)):
            scores[:, tile] += (
                problem.linear_values(triangle, [share * units for share in shares])[1] / units**2
            )
    return np.where(np.isfinite(scores), scores, np.inf)


def quick_starts(problem: Problem, known: Array) -> Array:
    """Each member's best of a few hundred candidates. Curves that share x share the candidates."""
    unweighted = problem._replace(roots=None)
    small = sample(unweighted, _QUICK_ROWS)
    starts = np.empty(known.shape)
    shared = len(problem.x) == 1 and np.isnan(known).all() and _same_for_all(problem)
    for member in range(problem.size):
        one = slice(member, member + 1)
        own = small.take(one)
        whole = sample(unweighted.take(one), _GUIDE_ROWS)
        guide = Guide(whole.x[0], whole.y[0])
        ordered = own.take_rows(_order_of(own.x[0]))
        candidates, read_y = draw(
            ordered, guide, _QUICK_DRAWS, known[member], np.random.default_rng(0)
        )
        if shared and not read_y:
            for members in blocks(problem.size, _QUICK_DRAWS, 1 << 18):
                starts[members] = candidates[
                    _candidate_rss(small.take(members), candidates).argmin(axis=1)
                ]
            break
        starts[member] = candidates[_candidate_rss(own, candidates).argmin()]
    return problem.projected(starts)


def _same_for_all(problem: Problem) -> bool:
    model = problem.model
    varying = model.inputs if isinstance(model, Traced) else map(np.atleast_1d, model.pins.values())
    return all(len(values) == 1 for values in varying)


def terms_of(problem: Problem) -> list[tuple[int, ...]]:
    """The nonlinear parameters of each term of the model, as far as that can be told."""
    nonlinear = problem.nonlinear
    if not isinstance(problem.model, Traced):
        return list(pairwise(nonlinear)) or [tuple(nonlinear)]
    program = problem.model.program
    terms = (
        tuple(j for j in nonlinear if j in program.depends[program.slopes[k]])
        for k in problem.linear
    )
    return [term for term in dict.fromkeys(terms) if term] or [tuple(nonlinear)]


def views_of(problem: Problem) -> list[Callable[[Problem], Problem]]:
    """The forms of one member's data to search on, in turn, until one convinces."""
    views: list[Callable[[Problem], Problem]] = [partial(_focused, count=DEEP_ROWS)]
    if problem.n > 4 * DEEP_ROWS and problem.x.ndim == 2:
        views.append(partial(_averaged, count=DEEP_ROWS))
    return [*views, partial(_focused, count=10 * DEEP_ROWS)]


def deep_starts(
    problem: Problem,
    members: Array,
    known: Array,
    view: Callable[[Problem], Problem],
    seed: int,
    finite: bool = False,
) -> Array:
    """The full search, on a `view` of each member. The problem holds just the `members`.

    If `finite`, candidates that drift without settling are dropped, however well they fit."""
    starts = []
    for i, member in enumerate(members):
        whole = problem.take(slice(i, i + 1))
        starts.append(_DeepSearch(whole, view(whole), seed, finite).run(known[member]))
    return np.array(starts)


class _DeepSearch:
    def __init__(self, whole: Problem, problem: Problem, seed: int, finite: bool) -> None:
        self.finite = finite
        self.fewest_turns = 5.0 if finite else 0.1  # a slower wave drifts off to mimic a trend
        self.whole, self.problem = sample(whole, _GUIDE_ROWS), problem
        self.rng = np.random.default_rng(seed)
        self.effort = _TRACED if isinstance(problem.model, Traced) else _CALLED
        self.terms = terms_of(problem)

    def run(self, known: Array) -> Array:
        problem = self.problem
        candidates, _ = draw(
            problem,
            Guide(self.whole.x[0], self.whole.y[0], None, self.fewest_turns),
            self.effort.draws,
            known,
            self.rng,
        )
        found, residual_norms = self.funnel(candidates)
        idle = 0
        for _ in range(2 * len(self.terms) + 3):
            residuals = problem.residuals(found[:1])
            settled = structure(problem.x, residuals)[0] < STRUCTURED / 2
            if (
                not np.isnan(known).all()
                or idle >= self.patience(settled)
                or residual_norms[0] <= 1e3 * problem.rounding()[0]
            ):
                break
            more, more_residual_norms = self.funnel(
                self.mutants(found, np.nan_to_num(residuals[0]), known)
            )
            idle = 0 if more_residual_norms[0] < residual_norms[0] * (1 - 1e-4) else idle + 1
            found, residual_norms = self.distinct(
                np.r_[found, more],
                np.r_[residual_norms, more_residual_norms],
                self.effort.finalists,
            )
        return self.best(found, residual_norms)

    def patience(self, settled: bool) -> int:
        """How many rounds in a row may bring nothing."""
        count = len(self.problem.nonlinear)
        return (count > 1) + (count > 3) + (not settled)

    def mutants(self, found: Array, residuals: Array, known: Array) -> Array:
        """The best points, each with a term or a parameter drawn anew; and some wholly new."""
        emphasis = (residuals / (np.abs(residuals).max() or 1.0)) ** 2 + 1e-9
        guide = Guide(
            self.whole.x[0], self.whole.residuals(found[:1])[0], emphasis, self.fewest_turns
        )
        fresh, _ = draw(self.problem, guide, self.effort.draws // 2, known, self.rng)
        count, width = fresh.shape
        pairs = [(*a, *b) for a, b in pairwise(self.terms)]
        changes = [*self.terms * 3, *pairs, *((j,) for j in self.problem.nonlinear), range(width)]
        masks = np.array([np.isin(np.arange(width), change) for change in changes])
        parents = found[np.asarray(self.rng.random(count) ** 3 * len(found), int)]
        return np.where(masks[self.rng.integers(len(masks), size=count)], fresh, parents)

    def funnel(self, candidates: Array) -> tuple[Array, Array]:
        scores = _candidate_rss(self.problem, candidates)[0]
        order = np.argsort(scores, kind="stable")
        # The very best are often all in one basin, so half come from further down the ranking.
        half = self.effort.improved // 2
        further = np.geomspace(half, len(order) / 3, half).astype(int)
        points = candidates[np.r_[order[:half], order[further]]]
        for steps in (8, 25):
            run = minimize(self.copies(len(points)), points, steps, project=True)
            kept = len(points) if self.finite and steps == 8 else self.effort.finalists
            residual_norms = run.local.residual_norm
            if self.finite and steps > 8:
                determined = (cov_factor_of(run.local)[1] < 1e5).all(axis=1)
                residual_norms = np.where(
                    (run.ending == CONVERGED) & determined, residual_norms, np.inf
                )
            points, residual_norms = self.distinct(run.params, residual_norms, kept)
        return points, residual_norms

    def copies(self, count: int) -> Problem:
        return self.problem.take(np.zeros(count, int))

    @staticmethod
    def distinct(points: Array, residual_norms: Array, count: int) -> tuple[Array, Array]:
        order = np.argsort(residual_norms, kind="stable")
        ranked = residual_norms[order]
        order = order[np.r_[True, ranked[1:] > ranked[:-1] * (1 + 1e-6)]][:count]
        return points[order], residual_norms[order]

    def best(self, found: Array, residual_norms: Array) -> Array:
        close = found[residual_norms <= 3 * residual_norms[0]]
        copies = self.copies(len(close))
        outcomes = polish(copies, close, np.full(len(close), np.inf), patient=False)
        winner = take(outcomes, np.zeros(1, int))
        for i in range(1, len(close)):
            keep_better(
                winner,
                np.zeros(1, int),
                take(outcomes, slice(i, i + 1)),
                self.problem.n - found.shape[1],
            )
        return winner.params[0]


def keep_better(best: Outcome, members: Array, rival: Outcome, dof: int) -> None:
    """Put each rival in its member's place if it is the better.

    A true optimum beats a point that is drifting off, unless that fits significantly better.
    """
    handicap = (1 + 4 / max(dof, 1)) ** 0.5

    def merit(residual_norm: Array, status: Array) -> Array:
        return residual_norm * np.where(status == OK, 1, handicap)

    held = merit(best.residual_norm[members], best.status[members])
    better = merit(rival.residual_norm, rival.status) < held * (1 - 1e-9)
    put(best, members[better], [field[better] for field in rival])
