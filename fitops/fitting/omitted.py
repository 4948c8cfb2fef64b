"""Omitted rows under a model that may read all of x, as a convolution or an ODE does."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fitops.composing.attempts import attempt, failure, require_some
from fitops.data.batch import Batch
from fitops.fitting.model_curves import NonlinearCurves
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.curves import treats_rows_alone
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, any_along, filled
from fitops.support.errors import FitError

MISSING_X = (
    "x is missing in an omitted row, and the model reads all of x, so leaving the row out would "
    "change it. Fill x in there, and leave only y missing."
)


def lacks_x(batch: Batch) -> Array:
    """Flags the members whose x is not known in every omitted row."""
    assert batch.origin.full_x
    x = batch.origin.full_x.x
    return filled(any_along(~np.isfinite(x.reshape(len(x), -1)), 1), batch.size)


def on_all_of_x(solution: Solution) -> Solution:
    """So that it predicts for a batch as it was fitted."""
    curves = solution.curves
    if not isinstance(curves, NonlinearCurves):
        return solution
    return solution._replace(curves=replace(curves, on_all_of_x=True))


def fit_with_omitted(fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """The model gets all of x. If that fails, the kept rows will do where it treats them alone."""
    return require_some(assemble(_parts(fit, batch), batch.size))


def _parts(fit: Callable[[Batch], Solution], batch: Batch) -> Iterator[Part]:
    missing = lacks_x(batch)
    again = missing.copy()
    if len(known := np.flatnonzero(~missing)):
        solution = on_all_of_x(attempt(fit, batch.take(known)))
        yield known, solution
        again[known] = np.logical_not(solution.usable)  # an omitted x may be outside its domain
    if len(members := np.flatnonzero(again)):
        kept = batch.take(members).with_origin(full_x=None)
        solution = attempt(fit, kept)
        if np.any(solution.usable) and not treats_rows_alone(solution.curves, kept, reverse=False):
            solution = failure(kept, FitError(MISSING_X))
        wanted = np.flatnonzero(missing[members] | solution.usable)
        if len(wanted):
            yield members[wanted], solution.take(wanted)
