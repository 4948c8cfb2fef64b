"""Dot products and triangular factors of every prefix of some rows.

No row is ever subtracted, so a prefix knows nothing of the rows after it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fitops.solvers.linear.factoring import pairs_of
from fitops.solvers.linear.triangles import Triangle
from fitops.support.arrays import TINY, Array, Entry, hypot

_SEED = 2.0**-500  # a running length starts here and not at 0, so that it can be divided by
_RUN = 16  # rows


class Runs:
    """Rows laid out as (place in a run, run, anchor).

    NumPy's running sums take one value at a time. In this layout a step goes through all the runs
    at once, five times as fast.
    """

    def __init__(self, rows: int) -> None:
        self.count = -(-rows // _RUN)
        self.order = np.arange(self.count * -(-rows // self.count)).reshape(self.count, -1).T.copy()

    def places(self, rows: Array, anchors: Entry, anchor_count: int) -> Array:
        """Flat positions in the layout."""
        table = (anchor_count * np.arange(self.order.size)).reshape(self.order.shape).T.ravel()
        return np.asarray(table.take(rows, mode="clip") + anchors)


def running(join: np.ufunc, values: Array) -> Array:
    """In place, each value joined with all before it. The last three axes are as in `Runs`."""
    steps = np.moveaxis(values, -3, 0)
    for earlier, later in pairwise(steps):
        join(earlier, later, out=later)
    if values.shape[-2] > 1:
        carried = np.zeros(steps[-1].shape) if join.identity == 0 else steps[0].copy()
        join.accumulate(steps[-1][..., :-1, :], axis=-2, out=carried[..., 1:, :])
        join(steps, carried, out=steps)
    return values


def running_gram(columns: Sequence[Array], skip_first: bool) -> Array:
    """A plane for each pair of columns, in the order of a triangle."""
    return _running_sums(pairs_of(columns)[skip_first:])


def running_factor(columns: Sequence[Array]) -> Triangle:
    """By Givens rotations, written as running sums."""
    rest = list(columns)
    triangle: Triangle = [[] for _ in rest]
    for j in range(len(rest)):
        pivot, length, unit = _running_length(rest[j])
        true_length = length - _SEED
        triangle[j].append(true_length * unit)
        if j + 1 < len(rest):
            scale = 1 / length
            cosine, sine = _delayed(true_length) * scale, pivot * scale
            cosine[true_length == 0] = 1
            totals = _running_sums([(pivot, column) for column in rest[j + 1 :]])
            for k, total in enumerate(totals, j + 1):
                projection = total * scale
                triangle[k].append(projection)
                rest[k] = cosine * rest[k] - sine * _delayed(projection)
    return triangle


def _running_length(column: Array) -> tuple[Array, Array, float]:
    """The column in a unit that is safe to square, the length of each prefix, and that unit."""
    sizes = np.abs(column)
    unit = sizes.max(initial=1e-300)
    if not unit < np.inf:
        unit = sizes.max(initial=1e-300, where=sizes < np.inf)
    scaled = column * (1 / unit)
    squares = scaled * scaled
    squares[0, 0] += _SEED**2
    length = np.sqrt(running(np.add, squares))
    lost = (length < TINY) & (sizes > 0)
    if lost.any():  # dwarfed by a later row, past what squares can hold
        length[running(np.maximum, lost)] = np.nan
    return scaled, length, unit


def _running_sums(pairs: list[tuple[Array, Array]]) -> Array:
    """Of each pair's product."""
    products = np.empty((len(pairs), *pairs[-1][1].shape))
    for plane, pair in zip(products, pairs):
        np.multiply(*pair, out=plane)
    return running(np.add, products)


def _delayed(values: Array) -> Array:
    shifted = np.empty(values.shape)
    shifted[1:], shifted[0, 1:], shifted[0, 0] = values[:-1], values[-1, :-1], 0
    return shifted


def rotated_together(first: Triangle, second: Triangle) -> Triangle:
    """R of two sets of rows, from the R of each."""
    merged = [column.copy() for column in first]
    size, leftovers = len(merged), []
    for i in range(size):
        row = {k: second[k][i] for k in range(i, size)}
        for j in range(i, size - 1):
            top, length = merged[j][j], hypot(merged[j][j], row[j])
            merged[j][j] = length
            if not length.all():
                top, length = top + (length == 0), length + (length == 0)
            cosine, sine = top / length, row[j] / length
            for k in range(j + 1, size):
                kept = merged[k][j]
                merged[k][j], row[k] = cosine * kept + sine * row[k], cosine * row[k] - sine * kept
        leftovers.append(row[size - 1])
    merged[-1][-1] = hypot(merged[-1][-1], *leftovers)
    return merged
