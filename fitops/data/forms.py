"""The form in which a user gave x and y, so that they can be given back, or new x read, in it.

A batch holds only plain arrays. Its `Source` remembers what they were made from, with the `Outputs`
of a y that has several. A result keeps the part of that which it needs to predict, as a `Domain`.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fitops.data.inputs.containers import Axis
from fitops.support.arrays import Array, Entry
from fitops.support.errors import FitError

if TYPE_CHECKING:
    from fitops.data.batch import Batch


class Outputs(NamedTuple):
    """The form of one row of y, when it has several columns or is complex.

    Each real number in the row is a *cell*, so a complex value is two cells. In a batch every cell
    is a row of its own; see `inputs/outputs.py`.
    """

    shape: tuple[int, ...]  # () or (k,)
    is_complex: bool

    @property
    def cells(self) -> int:
        """The number of real numbers in one row of y."""
        return math.prod(self.shape) * (1 + self.is_complex)

    def refusal(self, returned: str = "") -> FitError:
        """Return the error for a fitter or a model that cannot produce y of this form.

        `returned` is a clause for the message, which says what the model returned instead.
        """
        if self.is_complex and "shape" not in returned:
            return FitError(
                f"y is complex, which needs least_squares of a model that is complex too"
                f"{returned}. Else fit np.real(y), np.imag(y) or np.abs(y)."
            )
        return FitError(
            f"y has {math.prod(self.shape)} columns, which needs least_squares of a model that "
            f"returns as many{returned}. To fit many curves, use each(fitter)."
        )

    def cells_of(self, values: object, n: int) -> Array:
        """Check what a model returned for n rows, and return it as reals of shape (n, cells)."""
        array = np.asarray(values)
        if (array.dtype.kind == "c") != self.is_complex:
            raise self.refusal(f", but this one returns {array.dtype}")
        if array.shape != (n, *self.shape):
            raise self.refusal(f", in shape {(n, *self.shape)}, but this one's is {array.shape}")
        parts = np.ascontiguousarray(array).view(array.real.dtype) if self.is_complex else array
        return parts.reshape(n, -1)

    def from_cells(self, cells: Array) -> Array:
        """Turn a last axis of real cells back into the shape and type of a row of y."""
        cells = cells.reshape(*cells.shape[:-1], *self.shape, 1 + self.is_complex)
        return np.asarray(cells[..., 0] + 1j * cells[..., 1] if self.is_complex else cells[..., 0])


class Source(NamedTuple):
    """The form in which the user gave the data, so that a plain function can get it back so."""

    original: object = None  # the user's x itself, if it is a DataFrame or is not numeric
    names: tuple[str, ...] | None = None  # a DataFrame's columns
    refusal: str | None = None  # if x is not numeric, the message that says so; `Batch.x` is then 0
    one_column: bool = False  # x came with shape (n, 1)
    packed: tuple[int, ...] | None = None  # x came as a tuple of arrays of this shape
    outputs: Outputs | None = None  # each row is then one cell of y; see `inputs.outputs`
    row_labels: tuple[str, Axis] | None = None  # the first labelled argument's name, and its rows


class Domain(NamedTuple):
    """What a result remembers of the x that it was fitted to, so as to read new x in the same way.

    `columns` is as in `Batch`, without the column that numbers the outputs. The next four fields
    are as in `Source`. `low` and `high` are each member's least and greatest x, and are None unless
    x is a single column of numbers.
    """

    columns: tuple[str, ...] | None
    names: tuple[str, ...] | None
    one_column: bool
    packed: tuple[int, ...] | None = None
    outputs: Outputs | None = None
    low: Entry | None = None
    high: Entry | None = None

    @classmethod
    def of(cls, batch: "Batch", span: list[Entry]) -> "Domain":
        """Return the batch's domain. `span` is `[low, high]`, or is empty if there are none."""
        source, columns = batch.source, batch.columns
        if columns and source.outputs:
            columns = columns[:-1] if len(columns) > 2 else None
        return cls(columns, source.names, source.one_column, source.packed, source.outputs, *span)
