"""Cholesky QR, with a test of its accuracy and two fallbacks for when it fails that test.

Let X be the weighted design matrix, whose first column is 1, and let A = [X, y]. The quickest way
to the factor R of A is to form the Gram matrix G = AᵀA and take its Cholesky factor. That loses
digits wherever a column is nearly a combination of the earlier ones, because R[j, j]² is then a
small difference of large sums. The relative error in it is about ε G[j, j] / R[j, j]².

`checked_cholesky` tests that ratio for each column of each member, with three outcomes:

- Every column passes, and R stands.
- Only y fails, which means that the curve fits very closely. `correct_from_residuals` recomputes
  R's last column from the residuals, as in the corrected seminormal equations.
- A column of X fails, or a square is out of range. `factor_from_rows` starts again with modified
  Gram-Schmidt, which is slower but does not square the condition number.

G and R are both stored as a `Triangle`, a list of columns. A column of A has shape (rows,) if all
members share it, and otherwise (members, rows).
"""

import math
from collections.abc import Sequence
from operator import add
from typing import TypeVar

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
from fitops.support.arrays import (
    HUGE,
    LONGEST_DOT,
    TINY,
    Array,
    Entry,
    Flags,
    absolute,
    across,
    every,
)
from fitops.support.unrolling import unrolled

T = TypeVar("T")

ONES = np.ones(LONGEST_DOT)  # unweighted fits take their first column as a view of this
# The limits on √G[j, j] / R[j, j], which is a column's length over the length that is left when the
# earlier columns are projected out. Higher limits accept less accurate factors, and lower ones send
# more fits to the fallbacks. The limit on y is looser, since no coefficient depends on R's last
# element, which is the norm of the residuals.
_COLUMN_LOSS, _Y_LOSS = 1e2, 1e3
# Distinct values near an origin larger than this differ by enough to be squared without underflow.
_TINY_ORIGIN = 1e-50


def gram_matrix(columns: list[Array]) -> Triangle:
    """The dot product of each pair of columns."""
    if columns[-1].ndim == 1 and len(columns[0]) < 40 * len(columns) ** 2:
        # For one member with few rows, copying the columns into a table costs less than a call for
        # each pair. Python's floats, from `tolist`, also make the steps that follow quicker.
        table = np.array(columns)
        return [row[:j] for j, row in enumerate(table.dot(table.T).tolist(), 1)]
    return [[_dot(left, right) for left in columns[:j]] for j, right in enumerate(columns, 1)]


def _dot(left: Array, right: Array) -> Entry:
    """Dot products along the last axis, arranged so that other threads can run meanwhile.

    `np.vecdot` releases the interpreter's lock only when it has many results to compute. So a few
    long vectors are cut into segments, to make over 512 results where possible, which are summed.
    """
    if left.ndim == 1 and right.shape[-1] <= LONGEST_DOT:
        product: Array = right.dot(left)
    elif right.shape[-1] != LONGEST_DOT or right.shape != left.shape or right.ndim == 1:
        product = np.vecdot(left, right)
    else:
        shape = len(right), 1 << min(8, (512 // len(right)).bit_length()), -1
        product = np.vecdot(left.reshape(shape), right.reshape(shape)).sum(axis=1)
    return product


def pairs_of(columns: Sequence[T]) -> list[tuple[T, T]]:
    """The pairs of columns in the order of a triangle's entries: (0, 0), (0, 1), (1, 1), ..."""
    return [(left, right) for j, right in enumerate(columns, 1) for left in columns[:j]]


def as_triangle(entries: Sequence[Entry] | Array) -> Triangle:
    """A triangle from a flat sequence of its entries, in the order of `pairs_of`."""
    return [list(entries[j * (j + 1) // 2 :][: j + 1]) for j in range(math.isqrt(2 * len(entries)))]


def running_margin(steps: Entry) -> Entry:
    """How many times more than a dot product a sum may round, if it adds one value at a time.

    The error is taken to grow as √steps, and to equal that of a dot product at 500 steps.
    """
    return np.maximum(1, steps / 500) ** 0.5


def checked_cholesky(
    basis: Basis, gram: Triangle, origins: Sequence[Entry], margin: Entry = 1.0
) -> tuple[Triangle, Flags, Flags]:
    """R, whether it can be trusted apart from cancellation in y, and whether all of it can.

    `margin` is how many times more the sums in `gram` may have rounded than a dot product does.
    A larger margin makes the test stricter.
    """
    constant = () if basis.single_column else _constant_columns(basis, gram, origins)
    return _checked_cholesky((len(gram), constant), gram, margin)


def _constant_columns(basis: Basis, gram: Triangle, origins: Sequence[Entry]) -> tuple[int, ...]:
    """The columns that equal their origin in every row of every member, and so need no test.

    About a tiny origin, a sum of squares of zero may be an underflow, so it does not count. The
    exception is the fixed part of a `Computed` basis, whose coefficient is never solved for.
    """
    fixed_part = basis.count if type(basis) is Computed else None
    return tuple(
        j
        for j, origin in enumerate(origins[:-1], 1)
        if every(gram[j][j] == 0) and (j == fixed_part or every(absolute(origin) > _TINY_ORIGIN))
    )


@unrolled
def _checked_cholesky(
    form: tuple[int, tuple[int, ...]], gram: Triangle, margin: Entry
) -> tuple[Triangle, Flags, Flags]:
    """`form` has the number of columns, and the indexes of the constant ones."""
    triangle = cholesky(gram)
    x_accurate: Flags = True
    for j, (products, column) in enumerate(zip(gram, triangle)):
        if j not in form[1]:
            is_y = products is gram[-1]
            loss = _Y_LOSS if is_y else _COLUMN_LOSS
            passes = j == 0 or column[j] * column[j] * (loss**2 / margin) > products[j]
            x_accurate = (
                x_accurate & (products[j] > TINY**2) & (products[j] < HUGE**2) & (is_y or passes)
            )
    return triangle, x_accurate, x_accurate & passes  # the last column tested was y


def factor_from_rows(columns: list[Array], triangle: Triangle) -> Triangle:
    """R by modified Gram-Schmidt. It ignores `triangle`, which the other fallback needs."""
    return orthogonalize(columns)[0]


def correct_from_residuals(columns: list[Array], triangle: Triangle) -> Triangle:
    """R with its last column recomputed from the residuals, which overwrite y in `columns`.

    The residuals are nearly orthogonal to X, so little cancels in their dot products.
    """
    residuals = subtract_curve(columns[-1], _coefs(len(triangle), triangle), columns)
    products = [_dot(column, residuals) for column in columns]
    return [*triangle[:-1], _corrected_column(len(triangle), triangle, products)]


@unrolled
def _coefs(size: int, triangle: Triangle) -> list[Entry]:
    return back_substitute(triangle, triangle[-1][:-1])


@unrolled
def _corrected_column(size: int, triangle: Triangle, products: list[Entry]) -> list[Entry]:
    """R's last column. For the residuals r, `products` holds Xᵀr and then rᵀr."""
    correction = forward_substitute(triangle[:-1], products)
    return [
        *map(add, triangle[-1], correction),
        absolute(products[-1] - inner(correction, correction)) ** 0.5,
    ]


def subtract_curve(y: Array, coefs: list[Entry], columns: list[Array]) -> Array:
    """Subtract each coefficient times its column from y, in place, and return y."""
    for coef, column in zip(coefs, columns):
        y -= across(coef) if column.base is ONES else across(coef) * column
    return y
