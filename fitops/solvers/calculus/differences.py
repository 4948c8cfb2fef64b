"""Central differences with an adaptive step, for a model that cannot be traced.

The derivative is (f(θ + h) - f(θ - h)) / 2h. With ε the relative precision of f, the textbook step
h = ∛ε·|θ| balances truncation against rounding. But that assumes that f varies on the scale of θ.
It is lost in rounding if θ is near zero, and steps over a whole peak if θ is a timestamp.

So that step is only the first try. It shrinks while the second difference is large beside the
first, or f is not finite, and grows while f hardly changes. At the boundary of f's domain the
difference is one-sided. If no step is small enough, f has a jump and its derivative counts as zero.
"""

from collections.abc import Callable

import numpy as np

from fitops.support.arrays import Array

# Each try costs two calls of the model. With fewer, a step that starts far off is never corrected.
_TRIES = 12
# A step is too long if the second difference is over this many times ∛ε of the first. A larger
# limit lets in more truncation error, and a smaller one rejects more steps that would serve.
_MOST_CURVATURE = 100
# A step is too short if f changes by less than ∛ε of its size, divided by this. A larger divisor
# lets in more rounding error, and a smaller one costs more tries.
_MOST_SHORTFALL = 300
# The factors by which one try changes the step. Larger ones may pass over the range of good steps,
# and smaller ones need more tries to reach it.
_SHRINK_IF_CURVED, _SHRINK_IF_NOT_FINITE, _MOST_GROWTH = 30, 1000, 1e4
# Across a jump the second difference is as large as the first. A share nearer 1 would miss a jump
# on a sloping curve, and a smaller one would take a sharp bend for a jump.
_JUMP_SHARE = 0.9


def central_difference(
    evaluate: Callable[[float], Array], value: float, middle: Array, precision: float
) -> Array:
    """The derivative of `evaluate` at `value`, where it returns `middle`, of shape (n,).

    `precision` is the relative rounding error of what it returns. One step serves all the rows.
    """
    ideal = precision ** (1 / 3)  # the relative size of a good step, and of the change it makes
    next_step, height = ideal * (abs(value) or 1.0), np.abs(middle).max()
    shrunk = False
    for _ in range(_TRIES):
        # Round the step to one that floating point can take exactly, and that is not zero.
        step = max((value + next_step) - value, float(np.spacing(abs(value))))
        above, below = evaluate(value + step), evaluate(value - step)
        first, second = np.abs(above - below).max(), np.abs(above + below - 2 * middle).max()
        if not np.isfinite(first):
            if shrunk and np.isfinite(above).all() != np.isfinite(below).all():
                break  # at the boundary of the function's domain
            next_step, shrunk = step / _SHRINK_IF_NOT_FINITE, True
        elif second > _MOST_CURVATURE * ideal * first and max(first, second) > ideal * height:
            next_step, shrunk = step / _SHRINK_IF_CURVED, True
        elif max(first, second) < ideal * height / _MOST_SHORTFALL and not shrunk:
            next_step = step * (
                min(_MOST_GROWTH, ideal * height / max(first, second)) if first else _MOST_GROWTH
            )
        else:
            break
    if shrunk and np.isfinite(first) and second > _JUMP_SHARE * first > ideal * height:
        return np.zeros(middle.shape)  # no step is small enough, so this is a jump
    central = (above - below) / (2 * step)
    one_sided = np.where(np.isfinite(above), above - middle, middle - below) / step
    return np.where(np.isfinite(central), central, one_sided)
