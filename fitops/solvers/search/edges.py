"""Change points: fit the corners and jumps of a curve, for which derivatives are no guide.

A *knot* is a parameter that moves a corner or a jump. An *edge* is a knot that moves a jump, as e
does in `where(x < e, a, b)`. A *gap* is the interval between two neighbouring values of x. The RSS
may have a separate optimum for every gap in which a knot could lie, and within a gap it usually
does not depend on an edge at all. This module has two jobs.

`sweep_knots` finds the best gaps by a direct search. It moves one knot or two at a time, ranks the
moves by their RSS, refines the best, and repeats while that helps.

`with_edges_placed` finishes a fit with edges, which looks undetermined to the solver because their
columns of the Jacobian are zero:

1. Find the parameters that really move a jump, by narrowing in on sudden changes of the curve.
2. Sweep them, put each in the middle of its gap, and fit the other parameters with them held.
3. Give each a standard error from the likelihood of the places around it. That is at least
   gap / √12, the standard deviation of a uniform distribution over one gap.

Apart from `with_edges_placed`, the functions take a problem of one member (curve), and `params` of
shape (p,).
"""

from itertools import combinations

import numpy as np

from fitops.solvers.calculus.edges import possible_edges
from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import minimize
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.corners import fit_holding, knots_on_points
from fitops.solvers.search.scanning import best_distinct, candidate_rss, descend
from fitops.support.arrays import Array, Entry, norm, put
from fitops.support.errors import OK

# The most rounds in a sweep, and the moves that are refined in each. More of either cost time; with
# fewer, a sweep of several knots may stop short of the best gaps.
_MAX_SWEEPS, _REFINED_MOVES = 12, 16
# The moves of one knot in one round. More try more gaps at once, and take longer.
_FEWEST_MOVES, _MOST_MOVES = 32, 400
# Within that range, moves × rows is kept under this, which bounds the time on long data.
_MAX_MOVED_VALUES = 2_000_000
# To find a jump, a range is cut into so many pieces, and one piece again, so many times. A jump
# keeps its size through that and a steep slope does not. With fewer of either, more slopes pass for
# jumps; more cost evaluations, and in the end reach the limit of rounding.
_PIECES, _ZOOMS = 16, 6
# If bounds leave less than this share of a gap, the bound is taken to be on a value of x, and the
# remainder to be the imprecision in locating the jump. It must stay above that imprecision.
_SLIVER = 1e-5
# The most passes that centre the edges in their gaps. Edges that move one another, as a box's start
# and length do, need several.
_CENTRING_PASSES = 8


def sweep_knots(problem: Problem, params: Array, knots: list[int]) -> Array:
    """The parameters after moving knots between the gaps of x for as long as the RSS falls."""
    rng, best_norm = np.random.default_rng(0), problem.residual_norms(params[None])[0]
    count = int(np.clip(_MAX_MOVED_VALUES // problem.n, _FEWEST_MOVES, _MOST_MOVES))
    for _ in range(_MAX_SWEEPS):
        moves = [_moves(problem, params, [j], count, rng) for j in knots]
        moves += [
            _moves(problem, params, list(pair), 2 * count // len(knots), rng)
            for pair in combinations(knots, 2)
        ]
        points = np.clip(np.concatenate([params[None], *moves]), problem.lower, problem.upper)
        points = best_distinct(points, np.abs(candidate_rss(problem, points)[0]), _REFINED_MOVES)[0]
        # The other parameters adapt first, so that their misfit does not drag the knots away.
        if free := [j for j in range(len(params)) if j not in knots]:
            knots_held = problem.copies(len(points)).holding({j: points[:, j] for j in knots})
            points[:, free] = minimize(knots_held, points[:, free], 8, project=True).params
        found = list(descend(problem, points, (12, 3))[0])
        # Steps only zigzag around an optimum with a knot on a value of x, so try it exactly there.
        found += [
            fit_holding(problem, point, held)[0]
            for point in found
            if (held := knots_on_points(problem, point, knots))
        ]
        norms = problem.copies(len(found)).residual_norms(np.array(found))
        if not norms.min() < best_norm * (1 - 1e-9):
            break
        params, best_norm = found[norms.argmin()], norms.min()
    return params


def _moves(
    problem: Problem, params: Array, knots: list[int], count: int, rng: np.random.Generator
) -> Array:
    """Copies of `params`, in shape (moves, p), with one knot or a pair of knots moved.

    The random shifts are log-uniform, from a whole range down to a fifth of its share for one row.
    A pair shifts in a ratio that leaves one side of a box in place, whether the two are its start
    and length, or its centre and its width or half-width. A single knot gets fewer random shifts,
    and is also put in the middles of gaps.
    """
    j, points = knots[0], np.tile(params, (count, 1))
    reach = rng.choice(_knot_ranges(problem, params[j]), count) * rng.choice([-1, 1], count)
    shifts = reach * (0.2 / problem.n) ** rng.random(count)
    points[:, j] += shifts
    if len(knots) == 2:
        points[:, knots[1]] += shifts * rng.choice([1, -1, 2, -2, 0.5, -0.5], count)
        return points
    middles = np.concatenate(
        [_gap_middles(column, params[j], count) for column in np.atleast_2d(problem.x[0].T)]
    )
    in_gaps = np.tile(params, (len(middles), 1))
    in_gaps[:, j] = middles
    return np.concatenate([points[: count // 3], in_gaps])


def _knot_ranges(problem: Problem, value: float) -> Array:
    """The distances over which a knot with this value might have to move.

    Most knots are in the units of x, so these are the range of each column. The knot's magnitude is
    added for those that are not.
    """
    ranges = np.append(np.ptp(problem.x[0], axis=0), abs(value))
    return ranges[ranges > 0] if ranges.any() else np.ones(1)


def _gap_middles(x: Array, value: float, count: int) -> Array:
    """The middles of at most `count` gaps of x: all near `value`, and ever fewer further off."""
    x_values = np.unique(x)
    middles = (x_values[1:] + x_values[:-1]) / 2
    if len(middles) <= count:
        return np.asarray(middles)
    offsets = np.r_[: count // 4, np.geomspace(count // 4, len(middles), count // 4).astype(int)]
    indexes = middles.searchsorted(value) + np.r_[offsets, -offsets]
    return np.asarray(middles[np.unique(indexes.clip(0, len(middles) - 1))])


def with_edges_placed(problem: Problem, outcome: Outcome, ceiling: Array) -> Outcome:
    """The outcome, updated in place for the members that are not OK and turn out to have edges.

    If the model was not traced, any nonlinear parameter may be an edge, and finding out takes many
    calls. So then only members with a √RSS under their `ceiling`, which marks a clear signal, are
    tried.
    """
    model = problem.model
    if possible := possible_edges(model, problem.nonlinear):
        limit = np.inf if isinstance(model, Traced) else ceiling
        for member in np.flatnonzero((outcome.status != OK) & (outcome.residual_norm < limit)):
            single, params = problem.member(member), outcome.params[member]
            edges = [
                j
                for j in possible
                if any(np.isfinite(_next_jump(single, params, j, sign)) for sign in (1, -1))
            ]
            if edges and (
                placed := _fit_mid_gap(single, sweep_knots(single, params, edges), edges)
            ):
                put(outcome, slice(member, member + 1), placed)
    return outcome


def _fit_mid_gap(problem: Problem, params: Array, edges: list[int]) -> Outcome | None:
    """The fit with each edge in the middle of its gap, and with errors for the edges.

    If the middles fit worse, as they can when an edge also shapes the curve, the edges stay where
    they are. The result is None if one lies beyond the data, where it truly is undetermined, or
    has a gap of no width, which shows that its jumps are mere rounding.
    """
    centred, gaps = params.copy(), np.zeros(len(edges))
    for _ in range(_CENTRING_PASSES if len(edges) > 1 else 1):
        before = centred[edges]
        for i, j in enumerate(edges):
            low, high = _next_jump(problem, centred, j, -1), _next_jump(problem, centred, j, 1)
            whole_gap = high - low
            low, high = np.clip([low, high], problem.lower[j], problem.upper[j])
            centred[j], gaps[i] = (low + high) / 2, high - low
            gaps[i] = whole_gap if gaps[i] < _SLIVER * whole_gap < np.inf else gaps[i]
            if not 0 < gaps[i] < np.inf:
                return None
        if (np.abs(centred[edges] - before) < 0.01 * gaps).all():
            break
    free = [j for j in range(len(params)) if j not in edges]
    limit = problem.residual_norms(params[None]) * (1 + 1e-8) + 1e3 * problem.rounding()
    for start in (centred, params):
        point, fit = fit_holding(problem, start, {j: start[j] for j in edges})
        if fit.residual_norm <= limit:
            break
    suspects = np.zeros((1, len(params)), bool)
    suspects[:, free] = fit.suspects
    # The covariance is later scaled by sigma, so the edges' errors are divided by it here. An edge
    # has an error even in an exact fit, so sigma must not be zero.
    residual_norm = np.maximum(fit.residual_norm, 1e-10 * problem.rounding())
    sigma = 1.0 if problem.absolute else problem.sigma(residual_norm[0])
    errors = [_edge_error(problem, point, j, gap, sigma) / sigma for j, gap in zip(edges, gaps)]
    cov_factor = _cov_factor_with_edges(problem, point, fit.cov_factor[0], dict(zip(edges, errors)))
    return Outcome(point[None], residual_norm, cov_factor[None], fit.status, suspects)


def _cov_factor_with_edges(
    problem: Problem, params: Array, free_factor: Array, errors: dict[int, Entry]
) -> Array:
    """The (p, p) factor K of the covariance K Kᵀ, from the free parameters' and the edges' errors.

    Each edge adds a column: its error, and the shift in the free parameters that would follow by
    least squares from moving it so far. That shift is zero if the edge only moves a jump.
    """
    free = [j for j in range(len(params)) if j not in errors]
    jacobian = np.nan_to_num(problem.columns(params[None])[0], posinf=0, neginf=0)
    cov_factor = np.zeros((len(params), len(params)))
    cov_factor[np.ix_(free, free)] = free_factor
    for j, error in errors.items():
        cov_factor[j, j] = error
        cov_factor[free, j] = -error * free_factor @ (free_factor.T @ jacobian[free] @ jacobian[j])
    return cov_factor


def _edge_error(problem: Problem, params: Array, j: int, gap: float, sigma: Entry) -> float:
    """The standard error of edge j: its root-mean-square shift, weighted by the likelihood.

    The likelihood, exp(-χ² / 2) with the linear parameters solved again, is integrated over a
    geometric grid of shifts to either side. `sigma` is the standard deviation of the noise.
    """
    shifts = np.geomspace(gap / 8, max(gap, _knot_ranges(problem, params[j]).max()), 60)
    shifts = np.r_[-shifts[::-1], 0, shifts]
    points = np.tile(params, (len(shifts), 1))
    points[:, j] = np.clip(params[j] + shifts, problem.lower[j], problem.upper[j])
    y_scale = np.abs(problem.weighted(problem.y)).max()  # the unit that `candidate_rss` works in
    chi2 = candidate_rss(problem, points)[0] * (y_scale / sigma) ** 2
    weights = np.exp((chi2.min() - chi2) / 2) * np.gradient(points[:, j])
    return float(np.fmax(gap / 12**0.5, norm(shifts * np.sqrt(weights / weights.sum()))))


def _next_jump(problem: Problem, params: Array, j: int, direction: int) -> float:
    """The nearest value of parameter j, in the direction ±1, at which the curve jumps; or ±inf.

    Ever longer ranges are searched for a sudden change. One counts as a jump if at least a quarter
    of it remains however narrowly it is bracketed.
    """
    ranges = _knot_ranges(problem, params[j])
    reach = ranges.min() / problem.n
    while reach < _PIECES * ranges.max():
        if piece := _sudden_piece(problem, params, j, params[j], params[j] + direction * reach):
            change = piece[2]
            for _ in range(_ZOOMS):
                piece = piece and _sudden_piece(problem, params, j, *piece[:2], change / 4)
            if piece:
                return piece[0]
        reach *= _PIECES / 2
    return direction * np.inf


def _sudden_piece(
    problem: Problem, params: Array, j: int, first: float, last: float, min_change: float = 0.0
) -> tuple[float, float, float] | None:
    """Move parameter j from `first` to `last` in pieces, and find the first with a sudden change.

    A change at some row is sudden if it is over four times that row's median change, over
    `min_change`, and well above rounding. Returns the piece's two ends and the size of the change,
    or None.
    """
    points = np.tile(params, (_PIECES + 1, 1))
    points[:, j] = values = np.linspace(first, last, _PIECES + 1)
    curves = np.broadcast_to(problem.model.evaluate(points)[0], (len(points), problem.n))
    changes = np.abs(np.diff(curves, axis=0))
    floor = max(min_change, problem.model.precision**0.5 * np.abs(curves[0]).max())
    sudden = changes > np.maximum(4 * np.median(changes, axis=0), floor)
    sizes = np.where(sudden, changes, 0).max(axis=1)
    if not sizes.any():
        return None
    piece = int(np.argmax(sizes > 0))
    return values[piece], values[piece + 1], sizes[piece]
