"""The factor R of a QR decomposition, by Cholesky or Gram-Schmidt, and triangular solves with it.

A `Triangle` is an upper triangular matrix stored as a list of columns: `triangle[j][i]` is R[i, j],
for i ≤ j. The same layout holds the upper half of a symmetric Gram matrix AᵀA. Each element is an
entry, that is, one number for each member of a batch.

These are the textbook algorithms, written as loops over entries in place of calls to LAPACK. Each
step therefore works on every member at once, a singular member cannot stop the others, and the
loops can be unrolled (see `support/unrolling.py`). There is no pivoting, because it would branch
on the values, which differ between members.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import add, mul, sub
from typing import TypeAlias

import numpy as np

from fitops.support.arrays import Array, Entry, absolute, across, dot, norm
from fitops.support.unrolling import StandIn

Triangle: TypeAlias = list[list[Entry]]
# With more columns than this, a single member goes to LAPACK. The cost of the loops grows as the
# cube of the columns, but for a few columns it is less than that of building an array.
_WIDE = 12


def inner(left: Sequence[Entry], right: Sequence[Entry]) -> Entry:
    """The inner product of two lists of entries, as far as the shorter one goes."""
    products = map(mul, left, right)
    return reduce(add, products, next(products, 0.0))


def magnitude(entries: Sequence[Entry]) -> Entry:
    """The 1-norm. It is quicker than the Euclidean length, and has no squares to overflow."""
    return reduce(add, map(absolute, entries)) if entries else 0.0


def cholesky(gram: Triangle) -> Triangle:
    """R such that RᵀR is the Gram matrix: the quickest way, but it squares the condition number.

    It never fails. A pivot that rounding has made negative is replaced by its absolute value, and
    1e-300 is added so that a zero can be divided by. The caller must judge the result's accuracy.
    """
    if len(gram) > _WIDE and isinstance(gram[-1][-1], float):
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(np.array(dense(gram, len(gram))))
            return [row[:j] for j, row in enumerate(lower.tolist(), 1)]
    triangle: Triangle = []
    for products in gram:
        column = forward_substitute(triangle, products)
        pivot = reduce(sub, map(mul, column, column), products[-1])
        triangle.append([*column, absolute(pivot) ** 0.5 + 1e-300])
    return triangle


def orthogonalize(
    columns: Sequence[Array], negligible: float = 0.0
) -> tuple[Triangle, list[Array]]:
    """R and the columns of Q, by modified Gram-Schmidt. Each column has shape ([members,] rows).

    With y as the last column, this is stable for least squares, whatever the columns' scales.
    If the part of a column outside the span of the earlier ones is at most `negligible` times the
    part inside it, the column gets 0 on the diagonal of R, and zeros in Q.
    """
    triangle: Triangle = []
    directions: list[Array] = []
    for remainder in columns:
        column = []
        for direction in directions:
            column.append(dot(direction, remainder))
            remainder = remainder - across(column[-1]) * direction
        length = norm(remainder)
        if negligible:
            length = length * (length > negligible * magnitude(column))
        triangle.append([*column, length])
        directions.append(remainder * across((length > 0) / (length + (length == 0))))
    return triangle, directions


def back_substitute(triangle: Triangle, target: Sequence[Entry]) -> list[Entry]:
    """Solve R x = target, using only as many columns of R as the target has entries."""
    unknowns = list(target)
    for j in range(len(unknowns) - 1, -1, -1):
        column = triangle[j]
        unknowns[j] = value = unknowns[j] / column[j]
        for i in range(j):
            unknowns[i] = unknowns[i] - column[i] * value
    return unknowns


def forward_substitute(triangle: Triangle, target: Sequence[Entry]) -> list[Entry]:
    """Solve Rᵀ x = target, using only as many entries of the target as R has columns."""
    unknowns: list[Entry] = []
    for column, value in zip(triangle, target):
        unknowns.append(reduce(sub, map(mul, column, unknowns), value) / column[-1])
    return unknowns


def inverse_rows(triangle: Triangle) -> list[list[Entry]]:
    """The rows of R⁻¹, each from its diagonal on: `rows[i][k]` is R⁻¹[i, i + k]."""
    is_wide = len(triangle) > _WIDE and isinstance(triangle[-1][-1], float)
    if is_wide and all(column[-1] for column in triangle):
        inverse = np.linalg.inv(np.array(dense(triangle, len(triangle))).T)
        return [row[i:] for i, row in enumerate(inverse.tolist())]
    rows = []
    for i, first_column in enumerate(triangle):
        row = [1 / first_column[i]]
        for column in triangle[i + 1 :]:
            row.append(-inner(row, column[i:]) / column[-1])
        rows.append(row)
    return rows


def dense(lines: Sequence[Sequence[Entry]], width: int, from_end: bool = False) -> list[Array]:
    """Each list of entries as an array of shape ([members,] width), padded with zeros.

    The zeros go at the end, as for the columns of R. With `from_end` they go at the start, as for
    the rows of R⁻¹.
    """
    entries = [entry for line in lines for entry in line]
    shape = np.broadcast_shapes(*{entry.shape for entry in entries if type(entry) is np.ndarray})
    table = np.zeros(
        (len(lines), width, *shape), object if StandIn in map(type, entries) else float
    )
    for plane, line in zip(table, lines):
        first = width - len(line) if from_end else 0
        if not shape:
            plane[first : first + len(line)] = line
        for i, entry in enumerate(line if shape else (), first):
            plane[i] = entry
    return [plane.T for plane in table]
