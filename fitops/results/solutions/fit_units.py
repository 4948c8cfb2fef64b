"""Move values of y to and from the units in which each member was fitted.

After `transformed(f, y=...)` the noise is taken to have one distribution in the transformed units,
so likelihoods, resampled residuals and percentiles must be computed there. The transforms are read
from the solution's curves, which also finds those that were applied inside a user's code. Members
may differ in them, as after `best_of(f, transformed(f, y=...))`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves
from fitops.results.solutions.parts import Parts
from fitops.results.solutions.units import (
    TransformedCurves,
    Units,
    elementwise,
    with_y_through,
)
from fitops.support.arrays import Array

# Difference steps run from a thousandth of the greatest |y| down through 60 decades. Shrinking
# faster takes fewer evaluations, but may skip the steps between truncation and rounding error.
_FIRST_STEP, _SHRINK, _MOST_STEPS = 1e-3, 16, 50
# Two successive estimates that agree to `_SETTLED` end the search, and a tighter value would run
# on into rounding error. If none agree to `_UNSETTLED`, there is taken to be no derivative; a
# looser value would accept one at a singularity.
_SETTLED, _UNSETTLED = 1e-6, 1e-2

Chain: TypeAlias = tuple[Units, ...]  # the transforms around a fit, the outermost first


def chains_of(curves: Curves, size: int) -> Iterator[tuple[Array, Chain]]:
    """Yield groups of members, each with the transforms that surround its fit.

    A member that has no curve may be in no group.
    """
    if isinstance(curves, TransformedCurves):
        for members, chain in chains_of(curves.inner, size):
            yield members, (curves.units, *chain)
    elif isinstance(curves, Parts) and curves.transformed:
        for members, piece in curves.groups(size):
            for within, chain in chains_of(piece.curves, len(members)):
                yield members[within], chain
    else:
        yield np.arange(size), ()


def untransformed(curves: Curves) -> Curves:
    """Return the curves without their transforms, so that they work in the fit's units."""
    if isinstance(curves, TransformedCurves):
        return untransformed(curves.inner)
    if not (isinstance(curves, Parts) and curves.transformed):
        return curves
    pieces = (piece._replace(curves=untransformed(piece.curves)) for piece in curves.pieces)
    return replace(curves, pieces=tuple(pieces))


class FitUnits:
    """Converts (members, n) values of y to the units that each member was fitted in, and back."""

    def __init__(self, curves: Curves, size: int) -> None:
        groups = chains_of(curves, size) if "y" in curves.transformed else ()
        self._transforms = [
            (members, units.y) for members, chain in groups for units in chain if units.y
        ]

    def forth(self, values: Array) -> Array:
        """Return the values in the fit's units."""
        values = values.copy() if self._transforms else values
        for members, (forth, _) in self._transforms:
            values[members] = elementwise(forth, values[members])
        return values

    def back(self, values: Array) -> Array:
        """Return the values in the user's units."""
        values = values.copy() if self._transforms else values
        for members, (_, back) in reversed(self._transforms):
            values[members] = elementwise(back, values[members])
        return values

    def to_fit_units(self, batch: Batch) -> Batch:
        """Return the batch with y and its errors in the fit's units."""
        return with_y_through(self.forth, batch) if self._transforms else batch

    def to_user_units(self, batch: Batch) -> Batch:
        """Undo `to_fit_units`: return the batch with y and its errors in the user's units."""
        return with_y_through(self.back, batch) if self._transforms else batch

    def log_jacobian(self, batch: Batch) -> Array:
        """Return Σ log|d forth/dy| for each member, which a change of variables adds to log L.

        It is zero under absolute errors, which are stretched by the same factor as y is. It is NaN
        if the transform has no derivative at some y, as the square root has none at 0.
        """
        if not self._transforms or batch.noise.absolute:
            return np.zeros(batch.size)
        return np.asarray(np.log(_converged_derivatives(self.forth, batch.y)).sum(axis=1))


def _converged_derivatives(function: Callable[[Array], Array], y: Array) -> Array:
    """Return |function′| at y by central differences, shrinking the step until two agree.

    No single step will do: log(y - 1e6) bends on a scale far below y, and log(1 + y) on one far
    above a small y. The result is NaN where the estimates never agree.
    """
    step = _FIRST_STEP * np.abs(y).max(axis=1, keepdims=True)
    previous, best = np.full((2, *y.shape), np.nan)
    least_change = np.full(y.shape, _UNSETTLED)
    for _ in range(_MOST_STEPS):
        above, below = y + step, y - step
        estimate = np.abs(function(above) - function(below)) / (above - below)
        change = np.abs(estimate / previous - 1)
        better = (change < least_change) & (least_change > _SETTLED)
        best, least_change = (
            np.where(better, estimate, best),
            np.where(better, change, least_change),
        )
        if (least_change <= _SETTLED).all():
            break
        previous, step = estimate, step / _SHRINK
    return np.asarray(best)
