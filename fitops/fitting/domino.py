"""`domino`, APL's ⌹: matrix division by least squares.

It is a thin layer over the linear solver that `least_squares` uses. Each column of the right-hand
side is one member of a batch, and all the members share the matrix as their x.
"""

from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.gate import is_finite
from fitops.data.inputs.numbers import as_floats
from fitops.solvers.linear.bases import Plane
from fitops.solvers.linear.fitting import solved
from fitops.support.arrays import Array, every
from fitops.support.errors import FitError, Status


@np.errstate(all="ignore")
def domino(b: object, a: object = None) -> Any:
    """Solve `a @ x = b` by least squares, or invert a matrix: APL's `b⌹a` and `⌹b`.

    Use it for plain matrix division, when you want an array and not a `Fit`. As in APL, the
    right-hand side comes first, which is the reverse of `np.linalg.lstsq(a, b)`.

    Parameters
    ----------
    b : array_like, shape (n,) or (n, k), or a number
        The right-hand side, or k of them. If `a` is not given, it is the matrix to invert.
    a : array_like, shape (n,) or (n, m), or a number, optional
        The matrix, with at least as many rows as columns. A vector is one column.

    Returns
    -------
    ndarray or float
        The x that minimises the length of `a @ x - b`, in shape `a.shape[1:] + b.shape[1:]`. So
        a vector over a vector is a float. With one argument of shape (n, m), the result is its
        inverse, or its left inverse of shape (m, n) if n > m.

    Raises
    ------
    FitError
        If `a` is singular or has too few rows; there is no minimum-norm solution. Also if a value
        is missing or infinite, an argument is empty or has over two axes, or the rows of `a` and
        `b` differ in number.

    Notes
    -----
    No intercept is added. Rows pair by position, so if both arguments have row labels, as pandas
    objects do, those must match.

    Examples
    --------
    >>> domino([2, 4, 6], [1, 2, 3])
    2.0

    The intercept and slope of a line, from a column of ones and a column of x:

    >>> domino([3, 5, 7], [[1, 1], [1, 2], [1, 3]]).round(9)
    array([1., 2.])

    An inverse:

    >>> domino([[2, 0], [0, 4]]).round(9) + 0
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    row_labels(b=b, a=a)  # this raises if both have labels and they differ
    divisor = _finite_array(b if a is None else a, "a")
    matrix = divisor.reshape(len(divisor) if divisor.ndim else 1, -1)
    dividend = (
        np.eye(len(matrix)).reshape(divisor.shape[:1] * 2) if a is None else _finite_array(b, "b")
    )
    targets = dividend.reshape(len(dividend) if dividend.ndim else 1, -1)
    if len(targets) != len(matrix):
        raise FitError(
            "b and a must have the same number of rows, but their shapes are "
            f"{dividend.shape} and {divisor.shape}."
        )
    # Fit each column of b with a's columns as the predictors, and the intercept pinned at 0.
    answer = solved(Plane(matrix.shape[1]), Batch(matrix[None], targets.T), {0: 0.0})[1]
    quotient = np.array(answer.params[1:])
    if len(matrix) < matrix.shape[1] or not (
        every(answer.determined) and np.isfinite(quotient).all()
    ):
        raise FitError(
            "a is singular: its columns are zero or depend on each other, or it has too few rows.",
            Status.UNDETERMINED,
        )
    shape = divisor.shape[1:] + dividend.shape[1:]
    return quotient.reshape(shape) if shape else quotient.item()


def _finite_array(values: object, name: str) -> Array:
    """Read an argument as a finite number, vector or matrix of floats, or raise `FitError`."""
    array = as_floats(values, name)[0]
    if array.ndim > 2 or not array.size:
        raise FitError(
            f"{name} must be a number, a vector or a matrix, but it has shape {array.shape}."
        )
    # `is_finite` is quick, but can give a false alarm on very large values.
    if not (is_finite(array) or np.isfinite(array).all()):
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0][0]
        raise FitError(f"{name} is missing or infinite in row {row}. Remove that row.")
    return array
