"""The standard deviation of a model's predictions, by the delta method.

With Jacobian J and a covariance K Kᵀ of the parameters, it is the length of each row of J K.
"""

import numpy as np

from fitops.solvers.calculus.edges import jump_deviations
from fitops.solvers.calculus.evaluators import Evaluator, carefully
from fitops.support.arrays import Array, entries_of


def deviation(evaluator: Evaluator, params: Array, cov_factor: Array, n: int) -> Array:
    """In shape (members, n), from a factor of the parameters' covariance."""
    curve, *jacobian = carefully(evaluator).evaluate(params, range(params.shape[1]))
    jacobian = [np.where(np.isfinite(column), column, 0.0) for column in jacobian]
    total = np.zeros((len(params), n))
    for direction in np.moveaxis(cov_factor, 2, 0):
        moves = (
            column * np.reshape(share, (-1, 1))
            for column, share in zip(jacobian, entries_of(direction))
        )
        total = np.hypot(total, sum(moves))
    for jump in jump_deviations(evaluator, params, cov_factor, curve, jacobian):
        total = np.hypot(total, jump)
    return total
