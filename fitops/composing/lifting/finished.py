"""Keep a user's transform or variance function in a fit, so that it cannot change silently.

A fit goes on calling these functions after it is finished, and by then a variable that they read
may have changed. So a function is replaced by its trace, a record of its arithmetic that includes
its constants. If it cannot be traced, it is kept with its outer variables bound as they were (a
snapshot) and with a few of its values (a fingerprint), and raises once it no longer gives them.
"""

from dataclasses import dataclass, field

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
class FinishedFunction:
    """A user's elementwise function: its trace, or else a snapshot that is checked at each call."""

    function: Function
    __name__: str
    fingerprint: Fingerprint | None = field(default=None, compare=False)

    def __call__(self, values: Array) -> object:
        if self.fingerprint:
            self.fingerprint.verify(self.function, self.__name__)
        return self.function(values)


def finished_function(function: Function, values: Array) -> Function:
    """A stand-in that always gives the function's present values, or raises `CurveChanged`.

    `values` are arguments that it has been given, in shape (members, n, ...), from which the
    fingerprint is taken. NumPy's own functions cannot change, and are returned as they are.
    """
    if is_compiled(function):
        return function
    rows, kept = values.reshape(-1, *values.shape[2:]), snapshot(function)
    fingerprint = Fingerprint.of(kept, (rows[chosen] for chosen in sample_rows(len(rows))))
    if recording := Recording.of(function, 0, None):
        try:
            # A trace can miss something, such as a constant's mask, so it must pass the check too.
            if fingerprint:
                fingerprint.verify(recording, "")
        except CurveChanged:
            recording = None
    if recording:
        return FinishedFunction(recording, show(function))
    return FinishedFunction(kept, show(function), fingerprint)


def finished_units(units: Units, batch: Batch) -> Units:
    """The transforms of x and y, and y's inverse, each through `finished_function`.

    The batch is the data that was fitted, in the caller's units.
    """
    x = units.x and finished_function(units.x, batch.x)
    if units.y is None:
        return Units(x, None)
    forth, back = units.y
    # The inverse is fingerprinted at the transformed y. A compiled one needs no values.
    transformed_y = batch.y if is_compiled(back) else elementwise(forth, batch.y)
    return Units(x, (finished_function(forth, batch.y), finished_function(back, transformed_y)))
