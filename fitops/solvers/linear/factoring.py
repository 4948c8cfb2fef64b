"""R from dot products, the verdict on its digits, and two ways to win lost ones back."""

import math
from collections.abc import Sequence
from operator import add

import numpy as np

from fitops.solvers.linear.bases import Basis, Computed
from fitops.solvers.linear.triangles import (
    Triangle,
    back_substitute,
    cholesky,
    forward_substitute,
    inner,
    orthogonalize,
)
from fitops.support.arrays import HUGE, LONGEST_DOT, TINY, Array, Entry, across, every
from fitops.support.unrolling import unrolled

ONES = np.ones(LONGEST_DOT)
# Dot products lose the digits that cancel out of a column. Past these ratios of lengths, before
# and after the earlier columns are taken out, the rows are read again.
_COLUMN_LOSS, _Y_LOSS = 1e2, 1e3


def dot_products(columns: list[Array]) -> Triangle:
    if columns[-1].ndim == 1 and len(columns[0]) < 40 * len(columns) ** 2:
        # One call for them all; and Python's own floats make the steps that follow quicker.
        table = np.array(columns)
        return [row[:j] for j, row in enumerate(table.dot(table.T).tolist(), 1)]
    return [[_dot(left, right) for left in columns[:j]] for j, right in enumerate(columns, 1)]


def _dot(left: Array, right: Array) -> Entry:
    """In forms during which NumPy lets other threads run: it does so only for many results."""
    if left.ndim == 1 and right.shape[-1] <= LONGEST_DOT:
        return right.dot(left)
    if right.shape[-1] != LONGEST_DOT or right.shape != left.shape or right.ndim == 1:
        return np.vecdot(left, right)
    shape = len(right), 1 << min(8, (512 // len(right)).bit_length()), -1
    return np.vecdot(left.reshape(shape), right.reshape(shape)).sum(axis=1)


def pairs_of(columns: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    """In the order of a triangle's entries."""
    return [(left, right) for j, right in enumerate(columns, 1) for left in columns[:j]]


def as_triangle(entries: Sequence[Entry] | Array) -> Triangle:
    return [list(entries[j * (j + 1) // 2 :][: j + 1]) for j in range(math.isqrt(2 * len(entries)))]


def running_margin(steps: Entry) -> Entry:
    """A sum taken one value at a time rounds more than a dot product, the longer it is."""
    return np.maximum(1, steps / 500) ** 0.5


def factored(
    basis: Basis, gram: Triangle, origins: list[Entry], margin: Entry = 1.0
) -> Sequence[Entry]:
    """R; whether it kept its digits in all the columns but y's; and whether in that too.

    `margin` is how many times more these sums may have rounded than a dot product does.
    """
    constant = () if basis.single_column else _constant_columns(basis, gram, origins)
    return _factored((len(gram), constant), gram, margin)


def _constant_columns(basis: Basis, gram: Triangle, origins: list[Entry]) -> tuple[int, ...]:
    """About a tiny origin a zero may be an underflow. In a model's fixed part, that is harmless."""
    fixed_part = basis.count if type(basis) is Computed else None
    return tuple(
        j
        for j, origin in enumerate(origins[:-1], 1)
        if every(gram[j][j] == 0) and (j == fixed_part or every(abs(origin) > 1e-50))
    )


@unrolled
def _factored(form: tuple[int, tuple[int, ...]], gram: Triangle, margin: Entry) -> list[Entry]:
    triangle, sound = cholesky(gram), True
    for j, (products, column) in enumerate(zip(gram, triangle)):
        if j not in form[1]:
            is_y = products is gram[-1]
            loss = _Y_LOSS if is_y else _COLUMN_LOSS
            kept = j == 0 or column[j] * column[j] * (loss**2 / margin) > products[j]
            sound = sound & (products[j] > TINY**2) & (products[j] < HUGE**2) & (is_y or kept)
    return [triangle, sound, sound & kept]


def from_rows(columns: list[Array], triangle: Triangle) -> Triangle:
    return orthogonalize(columns)[0]


def from_residuals(columns: list[Array], triangle: Triangle) -> Triangle:
    """When the curve leaves little of y, what it leaves has all the digits that y lost."""
    residuals = take_out(columns[-1], _coefs(len(triangle), triangle), columns)
    products = [_dot(column, residuals) for column in columns]
    return [*triangle[:-1], _corrected(len(triangle), triangle, products)]


@unrolled
def _coefs(size: int, triangle: Triangle) -> list[Entry]:
    return back_substitute(triangle, triangle[-1][:-1])


@unrolled
def _corrected(size: int, triangle: Triangle, products: list[Entry]) -> list[Entry]:
    missed = forward_substitute(triangle[:-1], products)
    return [*map(add, triangle[-1], missed), abs(products[-1] - inner(missed, missed)) ** 0.5]


def take_out(y: Array, coefs: list[Entry], columns: list[Array]) -> Array:
    """In place."""
    for coef, column in zip(coefs, columns):
        y -= across(coef) if column.base is ONES else across(coef) * column
    return y
