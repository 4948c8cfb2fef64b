"""`domino`, APL's ⌹: matrix division by least squares."""

from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.gate import is_finite
from fitops.data.inputs.numbers import as_floats
from fitops.solvers.linear.bases import Plane
from fitops.solvers.linear.fitting import solved
from fitops.support.arrays import every
from fitops.support.errors import FitError, Status


@np.errstate(all="ignore")
def domino(b: Any, a: Any = None) -> Any:
    """`b⌹a`: the x that best solves `a @ x = b`. With one argument, `⌹b`: its (left) inverse.

    A vector `a` is one column, so a vector over a vector is a number. A singular `a` is an error.

    >>> domino([2, 4, 6], [1, 2, 3])
    2.0
    >>> domino([[2, 0], [0, 4]]).round(9) + 0
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    row_labels(b=b, a=a)
    divisor = _finite(b if a is None else a, "a")
    matrix = divisor.reshape(len(divisor) if divisor.ndim else 1, -1)
    dividend = np.eye(len(matrix)).reshape(divisor.shape[:1] * 2) if a is None else _finite(b, "b")
    targets = dividend.reshape(len(dividend) if dividend.ndim else 1, -1)
    if len(targets) != len(matrix):
        raise FitError(
            "b and a must have the same number of rows, but their shapes are "
            f"{dividend.shape} and {divisor.shape}."
        )
    # A line through the origin for each column of b, with a's columns as the predictors.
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


def _finite(values: Any, name: str) -> Any:
    array = as_floats(values, name)[0]
    if array.ndim > 2 or not array.size:
        raise FitError(
            f"{name} must be a number, a vector or a matrix, but it has shape {array.shape}."
        )
    if not (is_finite(array) or np.isfinite(array).all()):
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0][0]
        raise FitError(f"{name} is missing or infinite in row {row}. Remove that row.")
    return array
