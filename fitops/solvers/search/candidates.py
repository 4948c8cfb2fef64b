"""Draw *candidates*: random parameter vectors, some of which should lie near the best optimum.

The user gives no ranges to draw from, so the scale of each nonlinear parameter must be inferred. If
the model was traced, its formula shows what each parameter does, and `sizing.py` draws values to
suit. Otherwise they come from the *pool*, a mixture of all the scales that the data suggest
(`Sampler.pool`). Scans, matching pursuit and multistart all get their candidates here.
"""

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.sizing import Sizer
from fitops.support.arrays import Array

# The share of a traced model's values that come from the pool all the same. They rescue a formula
# that `Sizer` misreads, but each one may spoil an otherwise good candidate.
_POOL_SHARE = 0.08


def draw_candidates(sampler: Sampler, known: Array) -> Array:
    """Candidates for the sampler's one curve, in shape (sampler.count, p).

    `known`, of shape (p,), gives the nonlinear values that all candidates are to have, and is NaN
    for those to be drawn. Linear parameters are set to 1, since the caller solves for them.
    """
    problem, count = sampler.problem, sampler.count
    values = {j: np.ones(count) for j in problem.linear}
    values |= {j: np.full(count, known[j]) for j in problem.nonlinear if not np.isnan(known[j])}
    unknown = [j for j in problem.nonlinear if j not in values]
    if isinstance(problem.model, Traced):
        Sizer(problem.model, sampler, values).fill_values()
    for j in unknown:
        pool = sampler.pool()
        values[j] = (
            sampler.mix((1 - _POOL_SHARE, values[j]), (_POOL_SHARE, pool)) if j in values else pool
        )
        values[j] = _into_bounds(values[j], problem.lower[j], problem.upper[j], sampler)
    return np.stack([values[j] for j in range(len(known))], axis=1)


def _into_bounds(values: Array, lower: float, upper: float, sampler: Sampler) -> Array:
    """One parameter's values, made finite and brought within its bounds.

    Clipping would pile them up on a bound. So a value outside is negated, if that is inside. If
    not, it is redrawn between two bounds, or placed at its own magnitude from a single bound.
    """
    values = np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=-1.0)
    if (lower, upper) == (-np.inf, np.inf):
        return values
    if np.isfinite(upper - lower):
        # Some are log-uniform, since bounds such as (0, 1e6) say little about the magnitude.
        inside = lower + (upper - lower) * sampler.mix(
            (2, sampler.uniform()), (1, sampler.log_uniform(1e-6, 1))
        )
    else:
        inside = lower + np.abs(values) if np.isfinite(lower) else upper - np.abs(values)
    for preferred in (-values, values):  # the later one wins
        inside = np.where((lower <= preferred) & (preferred <= upper), preferred, inside)
    return inside
