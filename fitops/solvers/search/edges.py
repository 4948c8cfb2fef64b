"""Corners and jumps, where every gap of x holds an optimum and derivatives are no guide."""

from itertools import combinations

import numpy as np

from fitops.solvers.calculus.edges import possible_edges
from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import minimize
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.corners import fitted_with, on_points
from fitops.solvers.search.scanning import candidate_rss, descend, distinct
from fitops.support.arrays import Array, norm, put
from fitops.support.errors import OK

_SWEEPS, _TRIED = 12, 16  # rounds at most, and the candidates that get steps in each
_FEWEST_MOVES, _MOST_MOVES, _MOVED_VALUES = 32, 400, 2_000_000  # for one parameter in one round
_PIECES, _ZOOMS = 16, 6  # a jump is still there after six such narrowings; a steep slope is not
_SLIVER = 1e-5  # of a gap: what a bound on a point leaves of it
_CENTRINGS = 8  # edges that move one another, as a box's start and length do, need several


def swept(one: Problem, params: Array, knots: list[int]) -> Array:
    """The best split: move each knot across the gaps of x, and each pair, while that helps."""
    rng, least = np.random.default_rng(0), one.residual_norms(params[None])[0]
    count = int(np.clip(_MOVED_VALUES // one.n, _FEWEST_MOVES, _MOST_MOVES))
    for _ in range(_SWEEPS):
        moves = [_moves(one, params, [j], count, rng) for j in knots]
        moves += [
            _moves(one, params, list(pair), 2 * count // len(knots), rng)
            for pair in combinations(knots, 2)
        ]
        points = np.clip(np.concatenate([params[None], *moves]), one.lower, one.upper)
        points = distinct(points, np.abs(candidate_rss(one, points)[0]), _TRIED)[0]
        if free := [j for j in range(len(params)) if j not in knots]:
            rest = one.copies(len(points)).holding({j: points[:, j] for j in knots})
            points[:, free] = minimize(rest, points[:, free], 8, project=True).params
        found = list(descend(one, points, (12, 3))[0])
        found += [fitted_with(one, p, held)[0] for p in found if (held := on_points(one, p, knots))]
        reached = one.copies(len(found)).residual_norms(np.array(found))
        if not reached.min() < least * (1 - 1e-9):
            break
        params, least = found[reached.argmin()], reached.min()
    return params


def _moves(
    one: Problem, params: Array, moved: list[int], count: int, rng: np.random.Generator
) -> Array:
    """Shifts of all sizes. Two knots shift in the ratios that leave one edge of a box in place."""
    j, points = moved[0], np.tile(params, (count, 1))
    reach = rng.choice(_reaches(one, params[j]), count) * rng.choice([-1, 1], count)
    shifts = reach * (0.2 / one.n) ** rng.random(count)
    points[:, j] += shifts
    if len(moved) == 2:
        points[:, moved[1]] += shifts * rng.choice([1, -1, 2, -2, 0.5, -0.5], count)
        return points
    gaps = np.concatenate(
        [_gaps_near(column, params[j], count) for column in np.atleast_2d(one.x[0].T)]
    )
    placed = np.tile(params, (len(gaps), 1))
    placed[:, j] = gaps
    return np.concatenate([points[: count // 3], placed])


def _reaches(one: Problem, value: float) -> Array:
    """How far a knot might have to move: most are in the units of x."""
    reaches = np.append(np.ptp(one.x[0], axis=0), abs(value))
    return reaches[reaches > 0] if reaches.any() else np.ones(1)


def _gaps_near(x: Array, value: float, count: int) -> Array:
    """The middles of all the gaps; or of too many, every one nearby and ever fewer further off."""
    levels = np.unique(x)
    middles = (levels[1:] + levels[:-1]) / 2
    if len(middles) <= count:
        return np.asarray(middles)
    offsets = np.r_[: count // 4, np.geomspace(count // 4, len(middles), count // 4).astype(int)]
    places = middles.searchsorted(value) + np.r_[offsets, -offsets]
    return np.asarray(middles[np.unique(places.clip(0, len(middles) - 1))])


def with_edges_placed(problem: Problem, outcome: Outcome, ceiling: Array) -> Outcome:
    """An edge has no slope of its own, so a fit with one seems undetermined. Settle those fits."""
    model = problem.model
    if suspects := possible_edges(model, problem.nonlinear):
        limit = np.inf if isinstance(model, Traced) else ceiling  # looking takes many calls
        for member in np.flatnonzero((outcome.status != OK) & (outcome.residual_norm < limit)):
            one, params = problem.member(member), outcome.params[member]
            edges = [
                j
                for j in suspects
                if any(np.isfinite(_next_jump(one, params, j, way)) for way in (1, -1))
            ]
            if edges and (placed := _placed(one, swept(one, params, edges), edges)):
                put(outcome, slice(member, member + 1), placed)
    return outcome


def _placed(one: Problem, params: Array, edges: list[int]) -> Outcome | None:
    """With each edge in the middle of its gap, unless the data prefer some place within it."""
    middle, gaps = params.copy(), np.zeros(len(edges))
    for _ in range(_CENTRINGS if len(edges) > 1 else 1):
        before = middle[edges]
        for i, j in enumerate(edges):
            low, high = _next_jump(one, middle, j, -1), _next_jump(one, middle, j, 1)
            whole, (low, high) = high - low, np.clip([low, high], one.lower[j], one.upper[j])
            middle[j], gaps[i] = (low + high) / 2, high - low
            gaps[i] = whole if gaps[i] < _SLIVER * whole < np.inf else gaps[i]
            if not np.isfinite(gaps[i]):
                return None  # beyond the data, where it truly is undetermined
        if (np.abs(middle[edges] - before) < 0.01 * gaps).all():
            break
    free = [j for j in range(len(params)) if j not in edges]
    slack = one.residual_norms(params[None]) * (1 + 1e-8) + 1e3 * one.rounding()
    for place in (middle, params):
        point, rest = fitted_with(one, place, {j: place[j] for j in edges})
        if rest.residual_norm <= slack:
            break
    suspects = np.zeros((1, len(params)), bool)
    suspects[:, free] = rest.suspects
    # Errors are multiples of the residuals' size, and an edge has one even if the fit is exact.
    residual_norm = np.maximum(rest.residual_norm, 1e-10 * one.rounding())
    sigma = 1.0 if one.absolute else one.sigma(residual_norm[0])
    errors = [_error(one, point, j, gap, sigma) / sigma for j, gap in zip(edges, gaps)]
    cov_factor = _joined(one, point, rest.cov_factor[0], dict(zip(edges, errors)))
    return Outcome(point[None], residual_norm, cov_factor[None], rest.status, suspects)


def _joined(one: Problem, params: Array, rest: Array, errors: dict[int, float]) -> Array:
    """The covariance's factor, in which the other parameters follow each edge as they must."""
    free = [j for j in range(len(params)) if j not in errors]
    slopes = np.nan_to_num(one.columns(params[None])[0], posinf=0, neginf=0)
    cov_factor = np.zeros((len(params), len(params)))
    cov_factor[np.ix_(free, free)] = rest
    for j, error in errors.items():
        cov_factor[j, j] = error
        cov_factor[free, j] = -error * rest @ (rest.T @ slopes[free] @ slopes[j])
    return cov_factor


def _error(one: Problem, params: Array, j: int, gap: float, sigma: float) -> float:
    """The spread of an edge over the places that the noise allows; at least that over one gap."""
    shifts = np.geomspace(gap / 8, max(gap, _reaches(one, params[j]).max()), 60)
    shifts = np.r_[-shifts[::-1], 0, shifts]
    points = np.tile(params, (len(shifts), 1))
    points[:, j] = np.clip(params[j] + shifts, one.lower[j], one.upper[j])
    chi2 = candidate_rss(one, points)[0] * (np.abs(one.weighted(one.y)).max() / sigma) ** 2
    weights = np.exp((chi2.min() - chi2) / 2) * np.gradient(points[:, j])
    return float(np.fmax(gap / 12**0.5, norm(shifts * np.sqrt(weights / weights.sum()))))


def _next_jump(one: Problem, params: Array, j: int, way: int) -> float:
    """The nearest value of a parameter, going this way, at which the curve jumps; or infinity."""
    reaches = _reaches(one, params[j])
    reach = reaches.min() / one.n
    while reach < _PIECES * reaches.max():
        if piece := _sudden_piece(one, params, j, params[j], params[j] + way * reach):
            size = piece[2]
            for _ in range(_ZOOMS):
                piece = piece and _sudden_piece(one, params, j, *piece[:2], size / 4)
            if piece:
                return piece[0]
        reach *= _PIECES / 2
    return way * np.inf


def _sudden_piece(
    one: Problem, params: Array, j: int, first: float, last: float, least: float = 0.0
) -> tuple[float, float, float] | None:
    """The first piece of a range in which some row changes far more than in most; and how much."""
    points = np.tile(params, (_PIECES + 1, 1))
    points[:, j] = values = np.linspace(first, last, _PIECES + 1)
    curves = np.broadcast_to(one.model.evaluate(points)[0], (len(points), one.n))
    changes = np.abs(np.diff(curves, axis=0))
    floor = max(least, one.model.precision**0.5 * np.abs(curves[0]).max())
    sudden = changes > np.maximum(4 * np.median(changes, axis=0), floor)
    sizes = np.where(sudden, changes, 0).max(axis=1)
    if not sizes.any():
        return None
    piece = int(np.argmax(sizes > 0))
    return values[piece], values[piece + 1], sizes[piece]
