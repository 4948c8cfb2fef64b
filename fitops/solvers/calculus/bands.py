"""The standard deviation of a model's predictions, by the delta method.

With Jacobian J and a covariance K Kᵀ of the parameters, the predictions have the covariance
J K Kᵀ Jᵀ. So each one's standard deviation is the length of its row of J K, which is accumulated
with `hypot` so that no square overflows.

There are two departures from the textbook. A derivative that is not finite counts as zero. And a
parameter that moves a jump, which the Jacobian cannot show, adds a term (see `edges`).
"""

import numpy as np

from fitops.solvers.calculus.edges import jump_deviations
from fitops.solvers.calculus.evaluators import Evaluator, carefully
from fitops.support.arrays import Array, entries_of


def deviation(evaluator: Evaluator, params: Array, cov_factor: Array, n: int) -> Array:
    """The standard deviation of each prediction, in shape (members, n).

    `params` has shape (members, p), and `cov_factor`, which is K, has shape (members, p, any).
    """
    curve, *jacobian = carefully(evaluator).evaluate(params, range(params.shape[1]))
    jacobian = [np.where(np.isfinite(column), column, 0.0) for column in jacobian]
    total = np.zeros((len(params), n))
    for direction in np.moveaxis(cov_factor, 2, 0):
        changes = (
            column * np.reshape(shift, (-1, 1))
            for column, shift in zip(jacobian, entries_of(direction))
        )
        total = np.hypot(total, sum(changes))
    for jump in jump_deviations(evaluator, params, cov_factor, curve, jacobian):
        total = np.hypot(total, jump)
    return total
