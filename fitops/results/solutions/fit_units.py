"""The units that each member was fitted in, as read from its curves.

Noise is even in those units, so likelihoods, residuals and percentiles are taken there. Members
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

# Steps run from a thousandth of the greatest y, down through 60 decades. Two estimates that agree
# to `_SETTLED` end the search; if none agree to `_UNSETTLED`, there is no derivative.
_FIRST_STEP, _SHRINK, _MOST_STEPS = 1e-3, 16, 50
_SETTLED, _UNSETTLED = 1e-6, 1e-2

Chain: TypeAlias = tuple[Units, ...]  # the transforms around a fit, the outermost first


def chains_of(curves: Curves, size: int) -> Iterator[tuple[Array, Chain]]:
    """Groups of members, each with its transforms. A member that has no curve may be in none."""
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
    """The curves in the units of x and y that they were fitted in."""
    if isinstance(curves, TransformedCurves):
        return untransformed(curves.inner)
    if not (isinstance(curves, Parts) and curves.transformed):
        return curves
    pieces = (piece._replace(curves=untransformed(piece.curves)) for piece in curves.pieces)
    return replace(curves, pieces=tuple(pieces))


class FitUnits:
    """Takes (members, n) values of y to the units that each member was fitted in, and back."""

    def __init__(self, curves: Curves, size: int) -> None:
        groups = chains_of(curves, size) if "y" in curves.transformed else ()
        self._steps = [
            (members, units.y) for members, chain in groups for units in chain if units.y
        ]

    def forth(self, values: Array) -> Array:
        values = values.copy() if self._steps else values
        for members, (forth, _) in self._steps:
            values[members] = elementwise(forth, values[members])
        return values

    def back(self, values: Array) -> Array:
        values = values.copy() if self._steps else values
        for members, (_, back) in reversed(self._steps):
            values[members] = elementwise(back, values[members])
        return values

    def entered(self, batch: Batch) -> Batch:
        """The batch with y and its errors in the fit's units."""
        return with_y_through(self.forth, batch) if self._steps else batch

    def left(self, batch: Batch) -> Batch:
        """Undo `entered`."""
        return with_y_through(self.back, batch) if self._steps else batch

    def log_jacobian(self, batch: Batch) -> Array:
        """Σ log|d forth / dy| for each member: what the change of variables adds to log L.

        It is zero under absolute errors, which are stretched by the same factor as y is. It is NaN
        if the transform has no slope at some y, as the square root has none at 0.
        """
        if not self._steps or batch.noise.absolute:
            return np.zeros(batch.size)
        return np.asarray(np.log(_settled_slopes(self.forth, batch.y)).sum(axis=1))


def _settled_slopes(function: Callable[[Array], Array], y: Array) -> Array:
    """|derivative| by central differences, with ever smaller steps until two in a row agree.

    No one step will do: log(y - 1e6) bends on a scale far below y, and log(1 + y) far above it.
    """
    step = _FIRST_STEP * np.abs(y).max(axis=1, keepdims=True)
    previous, best = np.full((2, *y.shape), np.nan)
    least_change = np.full(y.shape, _UNSETTLED)
    for _ in range(_MOST_STEPS):
        above, below = y + step, y - step
        slopes = np.abs(function(above) - function(below)) / (above - below)
        change = np.abs(slopes / previous - 1)
        better = (change < least_change) & (least_change > _SETTLED)
        best, least_change = np.where(better, slopes, best), np.where(better, change, least_change)
        if (least_change <= _SETTLED).all():
            break
        previous, step = slopes, step / _SHRINK
    return np.asarray(best)
