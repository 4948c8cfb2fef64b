"""The standard error of a function of the parameters, by the delta method.

If g is the function's gradient and K Kᵀ is the parameters' covariance, the error is ‖gᵀK‖. We treat
the function as a model that ignores x, and evaluate it at one point. So it shares the code of a
confidence band: its gradient is exact if it can be traced, and comes from finite differences if
not.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fitops.results.record import Record
from fitops.solvers.calculus.bands import deviation
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.evaluators import Called, Signature
from fitops.support.arrays import Array


def derived(
    fn: Callable[[Record], ArrayLike], names: list[str], values: Array, cov_factor: Array
) -> tuple[Array, Array]:
    """Return `fn(params)` and its standard error, each in shape (members,).

    `values` has shape (members, parameters), and `cov_factor` (members, parameters, k).
    """

    def as_model(_: object, *params: object) -> ArrayLike:
        return fn(Record(dict(zip(names, params))))

    signature = Signature(as_model, len(names), origin=getattr(fn, "__code__", fn))
    evaluator = bind(signature, np.zeros((1, 1)))
    known = ~np.isnan(values)
    if isinstance(evaluator, Called):
        # It could not be traced. A direct call checks its shape, and lets a mistake in it surface.
        most_complete = values[known.sum(axis=1).argmax()]
        if np.ndim(as_model(None, *most_complete)):
            raise ValueError("derive needs a function that returns one number. Call it for each.")
    value = np.broadcast_to(evaluator.evaluate(values)[0], (len(values), 1))[:, 0]
    # A parameter that a member lacks must not spoil a quantity that does not use it.
    stderr = deviation(evaluator, values, np.where(known[:, :, None], cov_factor, 0.0), 1)[:, 0]
    return value, np.where(np.isnan(value), np.nan, stderr)
