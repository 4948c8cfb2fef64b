"""Fit a batch with omitted rows, when the model may read all of x, as a convolution or an ODE does.

Dropping a row from x would change such a model's values in the other rows. So it is evaluated on
all of x, which the batch keeps in `origin.full_x`, and only the kept rows enter the residuals.

That fails if an omitted x is missing, or lies outside the model's domain. Those members are fitted
again on the kept rows alone. That fit stands only if a test shows that the model treats each row
separately after all.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fitops.composing.attempts import attempt, failure, raise_if_all_raised
from fitops.data.batch import Batch
from fitops.fitting.model_curves import NonlinearCurves
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.curves import is_pointwise
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, any_along, filled
from fitops.support.errors import FitError

MISSING_X = (
    "x is missing in an omitted row, and the model reads all of x, so leaving the row out would "
    "change it. Fill x in there, and leave only y missing."
)


def lacks_x(batch: Batch) -> Array:
    """Flag the members whose x is not finite in some omitted row."""
    assert batch.origin.full_x
    x = batch.origin.full_x.x
    return filled(any_along(~np.isfinite(x.reshape(len(x), -1)), 1), batch.size)


def on_all_of_x(solution: Solution) -> Solution:
    """Mark a solution's curves to be evaluated with the x of omitted rows, as they were fitted."""
    curves = solution.curves
    if not isinstance(curves, NonlinearCurves):
        return solution
    return solution._replace(curves=replace(curves, on_all_of_x=True))


def fit_with_omitted(fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """Apply `fit` with all of x, and fall back on the kept rows where that is safe."""
    return raise_if_all_raised(assemble(_parts(fit, batch), batch.size))


def _parts(fit: Callable[[Batch], Solution], batch: Batch) -> Iterator[Part]:
    """Yield (members, their solution). A later part replaces an earlier one for its members."""
    missing = lacks_x(batch)
    retry = missing.copy()
    if len(known := np.flatnonzero(~missing)):
        solution = on_all_of_x(attempt(fit, batch.take(known)))
        yield known, solution
        # A failure may be due to an omitted x that lies outside the model's domain.
        retry[known] = np.logical_not(solution.usable)
    if len(members := np.flatnonzero(retry)):
        kept = batch.take(members).with_origin(full_x=None)
        solution = attempt(fit, kept)
        if np.any(solution.usable) and not is_pointwise(solution.curves, kept, reverse=False):
            solution = failure(kept, FitError(MISSING_X))
        # A member that fails both ways keeps its first failure.
        wanted = np.flatnonzero(missing[members] | solution.usable)
        if len(wanted):
            yield members[wanted], solution.take(wanted)
