"""Random search with variable projection: rank many candidates, and improve the best.

A *scan* draws random values of the nonlinear parameters (`candidates.py`), and scores each such
candidate by the RSS that is left once the linear parameters are solved. If the model is an offset f
plus linear terms whose columns have the orthonormal basis Q, that is

    RSS = ‖y - f‖² - ‖Qᵀ(y - f)‖²

Neither f nor Q depends on y, so curves that share x share their candidates, and a whole batch is
scored by matrix products. A few hundred or thousand draws can cover two nonlinear parameters, so
the search scans no more than that. Each scan takes `hints`, the user's starting values with NaN
elsewhere, and returns a start for each member (curve). Both have shape (members, p).

The other methods of the search reuse the parts: `candidate_rss` to score, `shortlist` to choose,
and `descend` to improve.
"""

from collections.abc import Callable

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import minimize
from fitops.solvers.iterative.problem import TILE, Problem
from fitops.solvers.linear.triangles import inner
from fitops.solvers.search.candidates import draw_candidates
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.terms import penalized_norm
from fitops.solvers.search.views import View, sample, sorted_by_x
from fitops.support.arrays import Array, blocks, norm

# Longer data is scanned on a sample of so many rows. More cost time; fewer miss narrow features.
SCANNED_ROWS = 256
# The candidates of each scan. More hit narrow basins more often, at a cost in proportion.
_QUICK_DRAWS, _WIDE_DRAWS, _WAVE_DRAWS = 320, 2000, 100
# How many candidates are then improved, and by how many steps. With fewer of either, a better basin
# is more often passed over because its candidate lay far from the bottom.
_WIDE_STARTS, _WAVE_STARTS, _STEPS = 12, 4, 12
# The (member, candidate) scores held at one time, which trades memory against calls of the model.
_MAX_SCORES = 1 << 18


def candidate_rss(problem: Problem, candidates: Array) -> Array:
    """The RSS of every member at every candidate, with the linear parameters at their best.

    `candidates` has shape (count, p), and the result (members, count). The members must share x and
    weights. To avoid overflow, each member's RSS is divided by the square of its greatest weighted
    |y|. It is a difference, so it may be slightly negative; it is infinite where the model fails.
    """
    first = problem.take(slice(1))
    y = problem.weighted(problem.y)
    y_scale = np.abs(y).max(axis=1, keepdims=True, initial=1e-300)
    y = y / y_scale
    scores = np.empty((problem.size, len(candidates)))
    for tile in blocks(len(candidates), problem.n, 2 * TILE):
        shape = (tile.stop - tile.start, problem.n)
        offset, triangle, basis = first.linear_part(candidates[tile])
        basis = [np.broadcast_to(q, shape) for q in basis]
        projections, total = [y @ q.T for q in basis], np.vecdot(y, y)[:, None]
        if np.any(offset):
            offset = np.broadcast_to(first.weighted(offset), shape)
            projections = [
                along - np.vecdot(offset, q) / y_scale for along, q in zip(projections, basis)
            ]
            total = total - 2 * (y @ offset.T) / y_scale + (norm(offset) / y_scale) ** 2
        rss = total - inner(projections, projections)
        if not all(map(problem.is_unbounded, problem.linear)):
            # Add what it costs to keep the linear parameters within their bounds.
            excess = problem.linear_values(triangle, [along * y_scale for along in projections])[1]
            rss = rss + excess / y_scale**2
        # A clearly negative RSS has lost all its digits to cancellation. NaN fails this test too.
        scores[:, tile] = np.where(rss > -1e-9 * problem.n, rss, np.inf)
    return scores


def shortlist(scores: Array, count: int) -> Array:
    """The indexes, along the last axis, of `count` low scores. `count` is 1 or even.

    The very best are often all in one basin. So only half are the best, and the rest are taken at
    geometrically spaced ranks, down to a third of the way through the ranking.
    """
    if count == 1:
        return np.asarray(scores.argmin(axis=-1, keepdims=True))
    half, total = count // 2, scores.shape[-1]
    ranks = np.r_[:half, np.geomspace(half, max(half, total / 3), half).astype(int)]
    return np.argsort(scores, axis=-1, kind="stable")[..., np.minimum(ranks, total - 1)]


def quick_scan(problem: Problem, hints: Array) -> Array:
    """Each member's best of a few hundred candidates, with no steps taken.

    The ranking ignores weights, so that members which differ in those can still share one scan.
    """
    draws = _QUICK_DRAWS if isinstance(problem.model, Traced) else _QUICK_DRAWS // 2
    starts = _scan(problem._replace(root_weights=None), hints, draws, 1, wild_share=0)
    return problem.with_linear_solved(starts[:, 0])


def wide_scan(problem: Problem, hints: Array) -> Array:
    """Each member's best point after short descents from several of thousands of candidates."""
    return _best_after_steps(problem, _scan(problem, hints, _WIDE_DRAWS, _WIDE_STARTS))


def wave_scan(problem: Problem, hints: Array) -> Array:
    """As `wide_scan`, but scored on all the rows, since a sample would not show a faint wave.

    Few candidates are needed, because most frequencies are drawn near the periodogram's peaks.
    """
    return _best_after_steps(problem, _scan(problem, hints, _WAVE_DRAWS, _WAVE_STARTS, problem.n))


def _best_after_steps(problem: Problem, starts: Array) -> Array:
    """Take a few steps from each of the (members, count, p) starts, and keep each member's best."""
    run = minimize(problem.copies(starts.shape[1]), np.concatenate(starts), _STEPS, project=True)
    best = run.linearization.residual_norm.reshape(problem.size, -1).argmin(axis=1)
    return np.asarray(run.params.reshape(starts.shape)[np.arange(problem.size), best])


def _scan(
    problem: Problem,
    hints: Array,
    draws: int,
    kept: int,
    rows: int = SCANNED_ROWS,
    wild_share: float = 0.1,
) -> Array:
    """Score `draws` candidates on about `rows` rows, and return a (members, kept, p) shortlist.

    The first member's candidates serve all, if there are no hints, the members differ only in y,
    and the draws did not depend on y. Otherwise each member draws afresh, from the same seed.
    """
    sampled = sample(problem, rows)
    starts = np.empty((problem.size, kept, hints.shape[1]))
    can_share = np.isnan(hints).all() and differs_only_in_y(problem)
    for member in range(problem.size):
        only = slice(member, member + 1)
        view = View(sorted_by_x(sampled.take(only)), problem.take(only))
        rng = np.random.default_rng(draws)
        sampler = Sampler(view, draws, rng, aim_at_bumps=False, wild_share=wild_share)
        candidates = draw_candidates(sampler, hints[member])
        if can_share and not sampler.used_y:
            for members in blocks(problem.size, draws, _MAX_SCORES):
                starts[members] = candidates[
                    shortlist(candidate_rss(sampled.take(members), candidates), kept)
                ]
            break
        scores = candidate_rss(sampled.take(only), candidates)[0]
        starts[member] = candidates[shortlist(scores, kept)]
    return starts


def differs_only_in_y(problem: Problem) -> bool:
    """Whether all the members share x, weights, and every other input of the model."""
    model = problem.model
    inputs = (
        model.inputs if isinstance(model, Traced) else [model.x, model.rows, *model.pins.values()]
    )
    return all(
        len(np.atleast_1d(a)) == 1
        for a in (problem.x, problem.root_weights, *inputs)
        if a is not None
    )


def descend(
    problem: Problem,
    points: Array,
    *rounds: tuple[int, int],
    merit: Callable[[Problem, Array, Array], Array] = penalized_norm,
) -> tuple[Array, Array]:
    """Improve (count, p) points for one member, discarding the worst as in successive halving.

    Each round, a pair (steps, kept), takes that many Levenberg-Marquardt steps from every point
    and keeps that many distinct ones. They are ranked by `merit(problem, points, √RSS)`, a
    penalised √RSS. Returns the surviving points, best first, and their merits.
    """
    merits = np.full(len(points), np.inf)
    for steps, kept in rounds:
        run = minimize(problem.copies(len(points)), points, steps, project=True)
        points, merits = best_distinct(
            run.params, merit(problem, run.params, run.linearization.residual_norm), kept
        )
    return points, merits


def best_distinct(points: Array, merits: Array, count: int) -> tuple[Array, Array]:
    """At most `count` points with their merits, lowest first, and only one from each optimum.

    Points are taken to be at the same optimum if their merits agree to six digits.
    """
    order = np.argsort(merits, kind="stable")
    ranked = merits[order]
    order = order[np.r_[True, ranked[1:] > ranked[:-1] * (1 + 1e-6)]][:count]
    return points[order], merits[order]
