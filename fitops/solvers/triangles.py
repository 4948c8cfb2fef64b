"""The triangular factor R of a QR decomposition: three ways to get it, and what to do with it.

A triangle is a list of columns, column j being j + 1 entries long, so each step below works on
every member of a batch at once, and one singular member cannot stop the others.
"""

from collections.abc import Sequence
from operator import mul
from typing import TypeAlias

import numpy as np

from fitops.arrays import TINY, Array, Entry, across, hypot, norm

Triangle: TypeAlias = list[list[Entry]]


def inner(left: Sequence[Entry], right: Sequence[Entry]) -> Entry:
    """Sum of products, as far as the shorter goes."""
    products = map(mul, left, right)
    return sum(products, next(products, 0.0))


def magnitude(entries: Sequence[Entry]) -> Entry:
    """A quick stand-in for length that cannot overflow."""
    sizes = map(abs, entries)
    return sum(sizes, next(sizes, 0.0))


def cholesky(gram: Triangle) -> Triangle:
    """R from the columns' dot products. The quickest way, but it squares the condition number."""
    triangle: Triangle = []
    for products in gram:
        column: list[Entry] = []
        for earlier, product in zip(triangle, products):
            column.append((product - inner(earlier, column) if column else product) / earlier[-1])
        column.append(abs(products[-1] - inner(column, column) if column else products[-1]) ** 0.5)
        triangle.append(column)
    return triangle


def orthogonalize(
    columns: Sequence[Array], negligible: float = 0.0
) -> tuple[Triangle, list[Array]]:
    """R and Q by modified Gram-Schmidt, which is stable for least squares at any scale.

    A column with only a `negligible` share outside the earlier ones gets 0 on the diagonal.
    """
    triangle: Triangle = []
    directions: list[Array] = []
    for remainder in columns:
        column = []
        for direction in directions:
            column.append(np.vecdot(direction, remainder))
            remainder = remainder - across(column[-1]) * direction
        length = norm(remainder)
        if negligible:
            length = length * (length > negligible * magnitude(column))
        triangle.append([*column, length])
        directions.append(remainder * across((length > 0) / (length + (length == 0))))
    return triangle, directions


def running(columns: Sequence[Array]) -> Triangle:
    """R of every prefix of the rows (the last axis), as Givens rotations written as running sums.

    No row is ever subtracted, so a prefix knows nothing of the rows after it.
    """
    rest = list(columns)
    triangle: Triangle = [[] for _ in rest]
    for j in range(len(rest)):
        unit = np.abs(np.nan_to_num(rest[j], posinf=0, neginf=0)).max(initial=1e-300)
        pivot = rest[j] * (1 / unit)
        length = np.sqrt(np.cumsum(pivot * pivot, axis=-1))
        empty = length < TINY
        lost = empty & (rest[j] != 0)
        if lost.any():  # dwarfed by a later row, past what squares can hold
            length[np.logical_or.accumulate(lost, axis=-1)] = np.nan
        triangle[j].append(length * unit)
        if j + 1 < len(rest):
            scale = 1 / (length + empty)
            cosine, sine = (_delayed(length) + empty) * scale, pivot * scale
            for k in range(j + 1, len(rest)):
                projection = np.cumsum(pivot * rest[k], axis=-1) * scale
                triangle[k].append(projection)
                rest[k] = cosine * rest[k] - sine * _delayed(projection)
    return triangle


def _delayed(values: Array) -> Array:
    shifted = np.empty_like(values)
    shifted.reshape(-1)[1:] = values.reshape(-1)[:-1]
    shifted[..., 0] = 0
    return shifted


def rotated_together(first: Triangle, second: Triangle) -> Triangle:
    """R of two sets of rows, from the R of each."""
    merged = [column.copy() for column in first]
    size = len(merged)
    for i in range(size):
        row = {k: second[k][i] for k in range(i, size)}
        for j in range(i, size - 1):
            length = hypot(merged[j][j], row[j])
            empty = length == 0
            scale = 1 / (length + empty)
            cosine, sine = (merged[j][j] + empty) * scale, row[j] * scale
            merged[j][j] = length
            for k in range(j + 1, size):
                kept = merged[k][j]
                merged[k][j], row[k] = cosine * kept + sine * row[k], cosine * row[k] - sine * kept
        merged[-1][-1] = hypot(merged[-1][-1], row[size - 1])
    return merged


def back_substitute(triangle: Triangle, target: Sequence[Entry]) -> list[Entry]:
    """Solve R x = target, in as many unknowns as the target has entries."""
    unknowns = list(target)
    for j in range(len(unknowns) - 1, -1, -1):
        column = triangle[j]
        unknowns[j] = value = unknowns[j] / column[j]
        for i in range(j):
            unknowns[i] = unknowns[i] - column[i] * value
    return unknowns


def inverse_rows(triangle: Triangle) -> list[list[Entry]]:
    """The rows of R⁻¹, each from its diagonal on."""
    rows = []
    for i, diagonal in enumerate(triangle):
        row = [1 / diagonal[i]]
        for column in triangle[i + 1 :]:
            row.append(-inner(row, column[i:]) / column[-1])
        rows.append(row)
    return rows


def dense(lines: Sequence[Sequence[Entry]], width: int, from_end: bool = False) -> list[Array]:
    """Each list of entries as one array, zero-padded to `width` on its last axis."""
    shape = np.broadcast_shapes(*{np.shape(entry) for line in lines for entry in line})
    table = np.zeros((len(lines), width, *shape))
    for plane, line in zip(table, lines):
        for i, entry in enumerate(line, width - len(line) if from_end else 0):
            plane[i] = entry
    return [plane.T for plane in table]
