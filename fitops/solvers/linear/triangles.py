"""The triangular factor R of a QR decomposition: two ways to get it, and what to do with it.

A triangle is a list of columns, column j being j + 1 entries long, so each step below works on
every member of a batch at once, and one singular member cannot stop the others.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import add, mul, sub
from typing import TypeAlias

import numpy as np

from fitops.support.arrays import Array, Entry, across, dot, norm
from fitops.support.unrolling import StandIn

Triangle: TypeAlias = list[list[Entry]]
_WIDE = 12  # columns, past which a single member goes to LAPACK instead of through these loops


def inner(left: Sequence[Entry], right: Sequence[Entry]) -> Entry:
    """Sum of products, as far as the shorter goes."""
    products = map(mul, left, right)
    return reduce(add, products, next(products, 0.0))


def magnitude(entries: Sequence[Entry]) -> Entry:
    """A quick stand-in for length that cannot overflow."""
    return reduce(add, map(abs, entries)) if entries else 0.0


def cholesky(gram: Triangle) -> Triangle:
    """R from the columns' dot products. The quickest way, but it squares the condition number."""
    if len(gram) > _WIDE and isinstance(gram[-1][-1], float):
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(np.array(dense(gram, len(gram))))
            return [row[:j] for j, row in enumerate(lower.tolist(), 1)]
    triangle: Triangle = []
    for products in gram:
        column = forward_substitute(triangle, products)
        square = reduce(sub, map(mul, column, column), products[-1])
        triangle.append([*column, abs(square) ** 0.5 + 1e-300])  # so that it can be divided by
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
            column.append(dot(direction, remainder))
            remainder = remainder - across(column[-1]) * direction
        length = norm(remainder)
        if negligible:
            length = length * (length > negligible * magnitude(column))
        triangle.append([*column, length])
        directions.append(remainder * across((length > 0) / (length + (length == 0))))
    return triangle, directions


def back_substitute(triangle: Triangle, target: Sequence[Entry]) -> list[Entry]:
    """Solve R x = target, in as many unknowns as the target has entries."""
    unknowns = list(target)
    for j in range(len(unknowns) - 1, -1, -1):
        column = triangle[j]
        unknowns[j] = value = unknowns[j] / column[j]
        for i in range(j):
            unknowns[i] = unknowns[i] - column[i] * value
    return unknowns


def forward_substitute(triangle: Triangle, target: Sequence[Entry]) -> list[Entry]:
    """Solve Rᵀ x = target, in as many unknowns as the triangle has columns."""
    unknowns: list[Entry] = []
    for column, value in zip(triangle, target):
        unknowns.append(reduce(sub, map(mul, column, unknowns), value) / column[-1])
    return unknowns


def inverse_rows(triangle: Triangle) -> list[list[Entry]]:
    """The rows of R⁻¹, each from its diagonal on."""
    is_wide = len(triangle) > _WIDE and isinstance(triangle[-1][-1], float)
    if is_wide and all(column[-1] for column in triangle):
        inverse = np.linalg.inv(np.array(dense(triangle, len(triangle))).T)
        return [row[i:] for i, row in enumerate(inverse.tolist())]
    rows = []
    for i, diagonal in enumerate(triangle):
        row = [1 / diagonal[i]]
        for column in triangle[i + 1 :]:
            row.append(-inner(row, column[i:]) / column[-1])
        rows.append(row)
    return rows


def dense(lines: Sequence[Sequence[Entry]], width: int, from_end: bool = False) -> list[Array]:
    """Each list of entries as one array, zero-padded to `width` on its last axis."""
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
