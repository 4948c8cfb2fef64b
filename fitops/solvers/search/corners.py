"""An optimum right on a corner, as when a knot sits on a data point: steps only zigzag there."""

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import Outcome, cov_factor_of, polish
from fitops.solvers.iterative.problem import Problem
from fitops.support.arrays import Array, norm, put
from fitops.support.errors import NOT_CONVERGED, OK

_ON_A_POINT = 0.05  # of the distance to the next
_PROBE = 0.02  # in standard errors: how far to either side the RSS must be seen to rise


def with_corners_settled(problem: Problem, outcome: Outcome, ceiling: Array) -> Outcome:
    model = problem.model
    if knots := list(model.program.knots if isinstance(model, Traced) else problem.nonlinear):
        failed = (outcome.status == NOT_CONVERGED) & (outcome.residual_norm < ceiling)
        for member in np.flatnonzero(failed):
            one = problem.take(chosen := slice(member, member + 1))
            if settled := _settled(one, outcome.params[member], knots):
                put(outcome, chosen, settled)
    return outcome


def on_points(one: Problem, params: Array, knots: list[int]) -> dict[int, float]:
    """The knots that are all but on a value of x, with that value."""
    levels, found = np.unique(one.x), {}
    for j in knots if len(levels) > 1 else ():
        nearest, second = levels[np.argsort(np.abs(levels - params[j]))[:2]]
        close = abs(nearest - params[j]) < _ON_A_POINT * abs(second - params[j])
        if close and one.lower[j] <= nearest <= one.upper[j]:
            found[j] = nearest
    return found


def fitted_with(one: Problem, params: Array, held: dict[int, float]) -> tuple[Array, Outcome]:
    """All the parameters after a fit of those that are not held, and that fit."""
    point, free = params.copy(), [j for j in range(len(params)) if j not in held]
    rest = polish(one.holding(held), params[None, free])
    point[free], point[list(held)] = rest.params[0], list(held.values())
    return point, rest


def _settled(one: Problem, params: Array, knots: list[int]) -> Outcome | None:
    """Hold the knots and fit the rest. That is an optimum if moving any knot makes it worse."""
    reached = one.residual_norms(params[None]) * (1 + 1e-9)
    singles = [{j: params[j]} for j in knots] if isinstance(one.model, Traced) else []
    for held in filter(None, [on_points(one, params, knots), *singles]):
        point, rest = fitted_with(one, params, held)
        cov_factor, inflation = cov_factor_of(one.linearize(point[None], exact=True))
        if rest.status != OK or rest.residual_norm > reached or not (inflation < 1e8).all():
            continue
        steps = _PROBE * norm(cov_factor[0]) * one.sigma(rest.residual_norm)
        beside = (
            fitted_with(one, point, held | {j: point[j] + way * steps[j]})[1].residual_norm
            for j in held
            for way in (1, -1)
        )
        if all(other > rest.residual_norm for other in beside):
            return Outcome(point[None], rest.residual_norm, cov_factor, rest.status, inflation < 0)
    return None
