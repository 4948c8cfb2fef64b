"""A user's transforms and variances as a finished fit keeps them: unchanged, or refusing."""

from dataclasses import dataclass, field
from typing import Any

from fitops.data.batch import Batch
from fitops.results.solutions.units import Units, elementwise
from fitops.solvers.calculus.recording import Recording
from fitops.support.arrays import Array
from fitops.support.errors import CurveChanged
from fitops.support.expression import Function, show
from fitops.support.fingerprint import Fingerprint, sample_rows
from fitops.support.purity import is_compiled
from fitops.support.snapshot import snapshot


@dataclass(frozen=True)
class Elementwise:
    """A function of one value at a time: its trace, or else itself with a fingerprint."""

    function: Function
    __name__: str
    fingerprint: Fingerprint | None = field(default=None, compare=False)

    def __call__(self, values: Array) -> Any:
        if self.fingerprint:
            self.fingerprint.verify(self.function, self.__name__)
        return self.function(values)


def finished_function(function: Function, values: Array) -> Function:
    """`values` are some that the function has been given, in shape (members, n, ...)."""
    if is_compiled(function):
        return function
    rows, kept = values.reshape(-1, *values.shape[2:]), snapshot(function)
    fingerprint = Fingerprint.of(kept, (rows[chosen] for chosen in sample_rows(len(rows))))
    if recording := Recording.of(function, 0, None):
        try:
            if fingerprint:  # symbols cannot notice everything, such as a constant's mask
                fingerprint.verify(recording, "")
        except CurveChanged:
            recording = None
    if recording:
        return Elementwise(recording, show(function))
    return Elementwise(kept, show(function), fingerprint)


def finished_units(units: Units, batch: Batch) -> Units:
    """For a fit to this batch, which is in the caller's units."""
    x = units.x and finished_function(units.x, batch.x)
    if units.y is None:
        return Units(x, None)
    forth, back = units.y
    moved = batch.y if is_compiled(back) else elementwise(forth, batch.y)
    return Units(x, (finished_function(forth, batch.y), finished_function(back, moved)))
