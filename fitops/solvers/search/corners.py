"""Confirm an optimum at which the RSS has a corner, and so no gradient that could vanish.

A *knot* is a parameter that moves a corner of the curve, as k does in `maximum(x - k, 0)`. The RSS
has a corner wherever a knot passes a value of x, and its minimum is often right on one.
Levenberg-Marquardt then zigzags across it and reports NOT_CONVERGED.

Such a fit is tested without derivatives in the knots, by the profile of the RSS. The knots are held
and the other parameters fitted, which is a smooth problem. If moving each held knot a little either
way, and fitting again, always makes the RSS worse, the point is an optimum and becomes OK.

Apart from `with_corners_settled`, the functions take a problem of one member (curve), and `params`
of shape (p,).
"""

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import Outcome, cov_factor_of, polish
from fitops.solvers.iterative.problem import Problem
from fitops.support.arrays import Array, norm, put
from fitops.support.errors import NOT_CONVERGED, OK

# A knot is on a value of x if its distance from it is under this share of its distance from the
# next nearest. A smaller share misses zigzags that stopped short; a larger one wastes refits.
_ON_A_POINT = 0.05
# How far to either side of a knot the RSS must be seen to rise, in standard errors. If nearer, the
# rise may be lost in the solver's tolerance; further, a point beside the optimum could pass.
_PROBE_DISTANCE = 0.02


def with_corners_settled(problem: Problem, outcome: Outcome, ceiling: Array) -> Outcome:
    """The outcome, updated in place for unconverged members that are at an optimum on a corner.

    Only members with a √RSS under their `ceiling`, which marks a clear signal, are tried. If the
    model was not traced, any nonlinear parameter may be a knot.
    """
    model = problem.model
    if knots := list(model.program.knots if isinstance(model, Traced) else problem.nonlinear):
        failed = (outcome.status == NOT_CONVERGED) & (outcome.residual_norm < ceiling)
        for member in np.flatnonzero(failed):
            single = problem.take(chosen := slice(member, member + 1))
            if settled := _optimum_on_corner(single, outcome.params[member], knots):
                put(outcome, chosen, settled)
    return outcome


def knots_on_points(problem: Problem, params: Array, knots: list[int]) -> dict[int, float]:
    """Map each knot that lies almost on a value of x to that value, if its bounds allow it."""
    x_values, found = np.unique(problem.x), {}
    for j in knots if len(x_values) > 1 else ():
        nearest, second = x_values[np.argsort(np.abs(x_values - params[j]))[:2]]
        close = abs(nearest - params[j]) < _ON_A_POINT * abs(second - params[j])
        if close and problem.lower[j] <= nearest <= problem.upper[j]:
            found[j] = nearest
    return found


def fit_holding(problem: Problem, params: Array, held: dict[int, float]) -> tuple[Array, Outcome]:
    """Fit from `params` with some of them held at given values.

    Returns all p parameters, and the outcome of the fit, which covers only the free ones.
    """
    point, free = params.copy(), [j for j in range(len(params)) if j not in held]
    free_fit = polish(problem.holding(held), params[None, free])
    point[free], point[list(held)] = free_fit.params[0], list(held.values())
    return point, free_fit


def _optimum_on_corner(problem: Problem, params: Array, knots: list[int]) -> Outcome | None:
    """An OK outcome at or near `params`, if holding some knots proves an optimum; else None.

    First the knots that are almost on values of x are held at those. Then, for a traced model, each
    knot is held alone where it is, since the corner need not be where a knot equals an x.
    """
    limit = problem.residual_norms(params[None]) * (1 + 1e-9)
    each_alone = [{j: params[j]} for j in knots] if isinstance(problem.model, Traced) else []
    for held in filter(None, [knots_on_points(problem, params, knots), *each_alone]):
        point, fit = fit_holding(problem, params, held)
        # The covariance is that of all the parameters, and must be far from singular.
        cov_factor, inflation = cov_factor_of(problem.linearize(point[None], by_qr=True))
        if fit.status != OK or fit.residual_norm > limit or not (inflation < 1e8).all():
            continue
        steps = _PROBE_DISTANCE * norm(cov_factor[0]) * problem.sigma(fit.residual_norm)
        norms_beside = (
            fit_holding(problem, point, held | {j: point[j] + sign * steps[j]})[1].residual_norm
            for j in held
            for sign in (1, -1)
        )
        if all(beside > fit.residual_norm for beside in norms_beside):
            no_suspects = inflation < 0
            return Outcome(point[None], fit.residual_norm, cov_factor, fit.status, no_suspects)
    return None
