"""Rank many candidates by their RSS, and take the best a few steps downhill."""

from collections.abc import Callable

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import minimize
from fitops.solvers.iterative.problem import TILE, Problem
from fitops.solvers.linear.triangles import inner
from fitops.solvers.search.candidates import draw
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.terms import handicapped
from fitops.solvers.search.views import View, in_order_of_x, sample
from fitops.support.arrays import Array, blocks, norm

SCANNED_ROWS = 256
_QUICK_DRAWS, _WIDE_DRAWS, _WAVE_DRAWS = 320, 2000, 100  # candidates
_WIDE_STARTS, _WAVE_STARTS, _STEPS = 12, 4, 12  # those that get steps, and how many
_SCORES = 1 << 18  # held at one time


def candidate_rss(problem: Problem, candidates: Array) -> Array:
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
        rss = total - inner(shares, shares)
        if not all(map(problem.is_unbounded, problem.linear)):
            excess = problem.linear_values(triangle, [share * units for share in shares])[1]
            rss = rss + excess / units**2
        scores[:, tile] = np.where(rss > -1e-9 * problem.n, rss, np.inf)  # else lost in rounding
    return scores


def promising(scores: Array, count: int) -> Array:
    """The very best are often all in one basin, so half come from further down the ranking."""
    if count == 1:
        return np.asarray(scores.argmin(axis=-1, keepdims=True))
    half, total = count // 2, scores.shape[-1]
    ranks = np.r_[:half, np.geomspace(half, max(half, total / 3), half).astype(int)]
    return np.argsort(scores, axis=-1, kind="stable")[..., np.minimum(ranks, total - 1)]


def quick_scan(problem: Problem, hints: Array) -> Array:
    """Each member's best of a few hundred candidates, whatever its weights."""
    draws = _QUICK_DRAWS if isinstance(problem.model, Traced) else _QUICK_DRAWS // 2
    starts = _scanned(problem._replace(roots=None), hints, draws, 1, wild=0)
    return problem.with_linear_solved(starts[:, 0])


def wide_scan(problem: Problem, hints: Array) -> Array:
    """Each member's best of several starts, chosen from thousands of candidates."""
    return _best_of(problem, _scanned(problem, hints, _WIDE_DRAWS, _WIDE_STARTS))


def wave_scan(problem: Problem, hints: Array) -> Array:
    """Few candidates, at the periodogram's peaks, but on all rows: no sample shows a faint wave."""
    return _best_of(problem, _scanned(problem, hints, _WAVE_DRAWS, _WAVE_STARTS, problem.n))


def _best_of(problem: Problem, starts: Array) -> Array:
    run = minimize(problem.copies(starts.shape[1]), np.concatenate(starts), _STEPS, project=True)
    best = run.linearization.residual_norm.reshape(problem.size, -1).argmin(axis=1)
    return np.asarray(run.params.reshape(starts.shape)[np.arange(problem.size), best])


def _scanned(
    problem: Problem,
    hints: Array,
    draws: int,
    kept: int,
    rows: int = SCANNED_ROWS,
    wild: float = 0.1,
) -> Array:
    """(members, kept, p). Curves that share x share the candidates, and one matrix product."""
    small = sample(problem, rows)
    starts = np.empty((problem.size, kept, hints.shape[1]))
    shared = np.isnan(hints).all() and differs_only_in_y(problem)
    for member in range(problem.size):
        one = slice(member, member + 1)
        view = View(in_order_of_x(small.take(one)), problem.take(one))
        chance = Chance(view, draws, np.random.default_rng(draws), blind=True, wild=wild)
        candidates = draw(chance, hints[member])
        if shared and not chance.read_y:
            for members in blocks(problem.size, draws, _SCORES):
                starts[members] = candidates[
                    promising(candidate_rss(small.take(members), candidates), kept)
                ]
            break
        starts[member] = candidates[promising(candidate_rss(small.take(one), candidates)[0], kept)]
    return starts


def differs_only_in_y(problem: Problem) -> bool:
    model = problem.model
    varying = (
        model.inputs if isinstance(model, Traced) else [model.x, model.rows, *model.pins.values()]
    )
    return all(
        len(np.atleast_1d(a)) == 1 for a in (problem.x, problem.roots, *varying) if a is not None
    )


def descend(
    one: Problem,
    points: Array,
    *rounds: tuple[int, int],
    judge: Callable[[Problem, Array, Array], Array] = handicapped,
) -> tuple[Array, Array]:
    """Improve one member's points. Each round takes so many steps, and keeps so many points.

    Gives those that are left, best first, and their √RSS as the `judge` has it.
    """
    merits = np.full(len(points), np.inf)
    for steps, kept in rounds:
        run = minimize(one.copies(len(points)), points, steps, project=True)
        points, merits = distinct(
            run.params, judge(one, run.params, run.linearization.residual_norm), kept
        )
    return points, merits


def distinct(points: Array, merits: Array, count: int) -> tuple[Array, Array]:
    """The best points, without those that are the same optimum over again."""
    order = np.argsort(merits, kind="stable")
    ranked = merits[order]
    order = order[np.r_[True, ranked[1:] > ranked[:-1] * (1 + 1e-6)]][:count]
    return points[order], merits[order]
