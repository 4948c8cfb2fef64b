"""Central differences that find their own step, whatever the units."""

from collections.abc import Callable

import numpy as np

from fitops.support.arrays import Array

_TRIES = 12


def slope_along(
    evaluate: Callable[[float], Array], value: float, middle: Array, precision: float
) -> Array:
    """The derivative of `evaluate` at `value`, where it gives `middle`.

    A step in proportion to the value fails for one near zero (lost in rounding) and for one far
    from its origin (steps over the feature), so the step follows what the function does.
    """
    ideal = precision ** (1 / 3)
    step, height = ideal * (abs(value) or 1.0), np.abs(middle).max()
    shrunk = False
    for _ in range(_TRIES):
        step = max((value + step) - value, float(np.spacing(abs(value))))
        above, below = evaluate(value + step), evaluate(value - step)
        change, bend = np.abs(above - below).max(), np.abs(above + below - 2 * middle).max()
        if not np.isfinite(change):
            if shrunk and np.isfinite(above).all() != np.isfinite(below).all():
                break  # at the edge of the function's domain
            step, shrunk = step / 1000, True
        elif bend > 100 * ideal * change and max(change, bend) > ideal * height:
            step, shrunk = step / 30, True
        elif max(change, bend) < ideal * height / 300 and not shrunk:
            step *= min(1e4, ideal * height / max(change, bend)) if change else 1e4
        else:
            break
    if shrunk and np.isfinite(change) and bend > 0.9 * change > ideal * height:
        return np.zeros(middle.shape)  # no step is small enough: a jump, which has no slope
    step = step or 1.0
    central = (above - below) / (2 * step)
    one_sided = np.where(np.isfinite(above), above - middle, middle - below) / step
    return np.where(np.isfinite(central), central, one_sided)
