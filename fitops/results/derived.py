"""Quantities derived from the parameters, with their errors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.results.record import Record
from fitops.solvers.calculus.bands import deviation
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.evaluators import Called, Signature
from fitops.support.arrays import Array


def derived(
    fn: Callable[[Record], Any], names: list[str], values: Array, cov_factor: Array
) -> tuple[Array, Array]:
    """`fn(params)` for each member, and its standard error by the delta method."""

    def as_model(_: Any, *params: Any) -> Any:
        return fn(Record(dict(zip(names, params))))

    signature = Signature(as_model, len(names), origin=getattr(fn, "__code__", fn))
    evaluator = bind(signature, np.zeros((1, 1)))
    known = ~np.isnan(values)
    if isinstance(evaluator, Called):
        first = values[known.sum(axis=1).argmax()]
        if np.ndim(as_model(None, *first)):  # this call also lets a mistake in fn surface
            raise ValueError("derive needs a function that returns one number. Call it for each.")
    value = np.broadcast_to(evaluator.evaluate(values)[0], (len(values), 1))[:, 0]
    # A parameter that a member lacks must not spoil a quantity that does not use it.
    stderr = deviation(evaluator, values, np.where(known[:, :, None], cov_factor, 0.0), 1)[:, 0]
    return value, np.where(np.isnan(value), np.nan, stderr)
