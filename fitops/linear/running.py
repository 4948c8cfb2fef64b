"""Dot products and triangular factors of every prefix of the rows, which are the last axis.

No row is ever subtracted, so a prefix knows nothing of the rows after it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from toolz import partition_all

from fitops.arrays import TINY, Array, hypot
from fitops.linear.triangles import Triangle

_SEED = 2.0**-500  # a running length starts here and not at 0, so that it can be divided by


def running_gram(columns: Sequence[Array]) -> Triangle:
    pairs = [(left, right) for j, right in enumerate(columns, 1) for left in columns[:j]]
    sums = _running_sums(pairs[1:])
    first = (columns[0] * columns[0]).cumsum(axis=-1)  # alone, as all members may share it
    return [[first], *([next(sums) for _ in range(j + 1)] for j in range(1, len(columns)))]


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
    squares[..., 0] += _SEED**2
    length = np.sqrt(squares.cumsum(axis=-1))
    lost = (length < TINY) & (sizes > 0)
    if lost.any():  # dwarfed by a later row, past what squares can hold
        length[np.logical_or.accumulate(lost, axis=-1)] = np.nan
    return scaled, length, unit


def _running_sums(pairs: list[tuple[Array, Array]]) -> Iterator[Array]:
    """Of each pair's product. A complex running sum does two in the time of one."""
    for one, *other in partition_all(2, pairs):
        if not other:
            yield np.multiply(*one).cumsum(axis=-1)
            continue
        both = np.empty(one[1].shape, complex)
        for (left, right), half in zip((one, *other), (both.real, both.imag)):
            np.multiply(left, right, out=half)
        both.cumsum(axis=-1, out=both)
        yield from (both.real, both.imag)


def _delayed(values: Array) -> Array:
    shifted = np.empty(values.shape)
    shifted.reshape(-1)[1:] = values.reshape(-1)[:-1]
    shifted[..., 0] = 0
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
