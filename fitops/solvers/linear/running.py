"""The Gram matrix and the triangular factor R of every prefix of some rows, by prefix sums.

`windows.py` builds each window from two prefixes. No row is ever subtracted, so the rounding of a
prefix owes nothing to the rows after it.

The Gram matrices are plain running sums of products. The factors come from Givens rotations, which
in the textbook add one row at a time in a loop. But after t rows, with a as the pivot column and b
as a later one, the rotations have produced

    R_aa(t) = √(Σ a²),    R_ab(t) = Σ a b / R_aa(t),

which are running sums too. So the rotation for each row is known without a loop: its cosine is
R_aa(t - 1) / R_aa(t) and its sine is a(t) / R_aa(t). It leaves cos · b(t) - sin · R_ab(t - 1) of b,
and the same step is repeated on what is left, with the next column as the pivot.

Arrays here are in the layout of `Runs`. Their last axis has an independent sequence of rows for
each *anchor*, which is the row that the sequence starts from.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fitops.solvers.linear.factoring import pairs_of
from fitops.solvers.linear.triangles import Triangle
from fitops.support.arrays import TINY, Array, Entry, hypot

# A running length starts here and not at 0, so that it can be divided by. This power of two is far
# below `TINY`, yet its square is exact and does not underflow.
_SEED = 2.0**-500
# The most rows in a run. Longer runs need more steps in Python, and shorter ones leave more totals
# to NumPy's slow running sum.
_RUN = 16


class Runs:
    """A layout for a blocked prefix sum, with the axes (place in a run, run, anchor).

    NumPy's running sums take one value at a time. With the rows cut into short runs, one step
    advances all the runs at once, which is five times as fast. `order[place, run]` is the row that
    belongs at each position. The last run may be padded with rows beyond those asked for.
    """

    def __init__(self, rows: int) -> None:
        self.count = -(-rows // _RUN)
        self.order = np.arange(self.count * -(-rows // self.count)).reshape(self.count, -1).T.copy()

    def places(self, rows: Array, anchors: Entry, anchor_count: int) -> Array:
        """The flat position in the layout of each row, given the index of its anchor."""
        table = (anchor_count * np.arange(self.order.size)).reshape(self.order.shape).T.ravel()
        return np.asarray(table.take(rows, mode="clip") + anchors)


def running(operation: np.ufunc, values: Array) -> Array:
    """The running sum, minimum or maximum, in place. The last three axes are as in `Runs`.

    It accumulates within each run, and then carries the total of the earlier runs into each.
    """
    steps = np.moveaxis(values, -3, 0)
    for earlier, later in pairwise(steps):
        operation(earlier, later, out=later)
    if values.shape[-2] > 1:
        # The first run has nothing to carry, so it gets a value that leaves it as it is.
        carried = np.zeros(steps[-1].shape) if operation.identity == 0 else steps[0].copy()
        operation.accumulate(steps[-1][..., :-1, :], axis=-2, out=carried[..., 1:, :])
        operation(steps, carried, out=steps)
    return values


def running_gram(columns: Sequence[Array], skip_first: bool) -> Array:
    """The Gram matrix of every prefix, with its elements along a new first axis, as in `pairs_of`.

    `skip_first` leaves out the first, which without weights is only the number of rows.
    """
    return _running_sums(pairs_of(columns)[skip_first:])


def running_factor(columns: Sequence[Array]) -> list[list[Array]]:
    """R of every prefix, as a triangle of arrays, by the rotations in the module's docstring."""
    remainders = list(columns)
    triangle: list[list[Array]] = [[] for _ in remainders]
    for j in range(len(remainders)):
        pivot, length, unit = _running_length(remainders[j])
        true_length = length - _SEED
        triangle[j].append(true_length * unit)
        if j + 1 < len(remainders):
            scale = 1 / length
            cosine, sine = _delayed(true_length) * scale, pivot * scale
            cosine[true_length == 0] = 1  # while the pivot is all zeros, there is no rotation
            totals = _running_sums([(pivot, column) for column in remainders[j + 1 :]])
            for k, total in enumerate(totals, j + 1):
                projection = total * scale
                triangle[k].append(projection)
                remainders[k] = cosine * remainders[k] - sine * _delayed(projection)
    return triangle


def _running_length(column: Array) -> tuple[Array, Array, float]:
    """The column in a unit that is safe to square, each prefix's length in it, and that unit.

    If a value is so small beside the largest that its prefix's squares underflow, the lengths from
    there on are NaN. The windows that read them are then fitted again from their rows.
    """
    sizes = np.abs(column)
    unit = sizes.max(initial=1e-300)
    if not unit < np.inf:
        unit = sizes.max(initial=1e-300, where=sizes < np.inf)
    scaled = column * (1 / unit)
    squares = scaled * scaled
    squares[0, 0] += _SEED**2
    length = np.sqrt(running(np.add, squares))
    underflowed = (length < TINY) & (sizes > 0)
    if underflowed.any():
        length[running(np.maximum, underflowed)] = np.nan
    return scaled, length, unit


def _running_sums(pairs: list[tuple[Array, Array]]) -> Array:
    """The running sum of each pair's product, along a new first axis."""
    products = np.empty((len(pairs), *pairs[-1][1].shape))
    for plane, pair in zip(products, pairs):
        np.multiply(*pair, out=plane)
    return running(np.add, products)


def _delayed(values: Array) -> Array:
    """For each row, the value of the row before it, or 0 for the first."""
    shifted = np.empty(values.shape)
    shifted[1:], shifted[0, 1:], shifted[0, 0] = values[:-1], values[-1, :-1], 0
    return shifted


def givens_merge(first: Triangle, second: Triangle) -> Triangle:
    """R of two sets of rows together, from the R of each about the same origins.

    Each row of the second is rotated into the first. Every entry must be an array.
    """
    merged = [column.copy() for column in first]
    size, leftovers = len(merged), []
    for i in range(size):
        row = {k: second[k][i] for k in range(i, size)}
        for j in range(i, size - 1):
            top, length = merged[j][j], hypot(merged[j][j], row[j])
            merged[j][j] = length
            if not length.all():  # type: ignore[union-attr]
                # Where both elements are zero, this gives a cosine of 1 and a sine of 0.
                top, length = top + (length == 0), length + (length == 0)
            cosine, sine = top / length, row[j] / length
            for k in range(j + 1, size):
                kept = merged[k][j]
                merged[k][j], row[k] = cosine * kept + sine * row[k], cosine * row[k] - sine * kept
        leftovers.append(row[size - 1])
    merged[-1][-1] = hypot(merged[-1][-1], *leftovers)
    return merged
