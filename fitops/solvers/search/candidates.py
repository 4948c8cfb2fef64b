"""Draw starting values: by a formula's structure if it was traced, else from a pool of scales."""

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.sizing import Sizer
from fitops.support.arrays import Array

_FROM_POOL = 0.08  # the share of a traced formula's draws that ignore its structure


def draw(chance: Chance, known: Array) -> Array:
    """(count, p) candidates for one member.

    `known` holds given starting values, and NaN elsewhere. Linear parameters are left at 1.
    """
    problem, count = chance.problem, chance.count
    values = {j: np.ones(count) for j in problem.linear}
    values |= {j: np.full(count, known[j]) for j in problem.nonlinear if not np.isnan(known[j])}
    drawn = [j for j in problem.nonlinear if j not in values]
    if isinstance(problem.model, Traced):
        Sizer(problem.model, chance, values).read()
    for j in drawn:
        pool = chance.pool()
        values[j] = (
            chance.mix((1 - _FROM_POOL, values[j]), (_FROM_POOL, pool)) if j in values else pool
        )
        values[j] = _within(values[j], problem.lower[j], problem.upper[j], chance)
    return np.stack([values[j] for j in range(len(known))], axis=1)


def _within(values: Array, lower: float, upper: float, chance: Chance) -> Array:
    values = np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=-1.0)
    if (lower, upper) == (-np.inf, np.inf):
        return values
    if np.isfinite(upper - lower):
        spare = lower + (upper - lower) * chance.mix(
            (2, chance.unit()), (1, chance.decades(1e-6, 1))
        )
    else:
        spare = lower + np.abs(values) if np.isfinite(lower) else upper - np.abs(values)
    for attempt in (-values, values):
        spare = np.where((lower <= attempt) & (attempt <= upper), attempt, spare)
    return spare
