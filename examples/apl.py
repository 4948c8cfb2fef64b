"""R², the linear fit and their combination, from APL's combinators and domino alone."""

from operator import sub, truediv

import numpy as np
from toolz import compose

from fitops import beside, commute, domino, fork, over


def left(a, b):  # ⊣
    return a


squares = commute(np.dot)  # +.×⍨
centred = fork(np.asarray, sub, np.mean)  # ⊢ - mean
ratio_of_squares = over(truediv, squares)  # ÷⍥(+.×⍨)


def r2(curve):
    """Data is `y x`, as in APL: 1 - (y - curve x) ÷⍥squares centred y."""
    unexplained = fork(beside(sub, curve), ratio_of_squares, compose(centred, left))
    return compose(lambda share: 1 - share, unexplained)


def with_r2(fitting_fn, fitted_fn):
    def fit_and_score(y, x, *pin):
        params = fitting_fn(y, x, *pin)
        return *params, r2(lambda x: fitted_fn(params, x))(y, x)

    return fit_and_score


def design(x):  # x∘.*0 1
    return np.power.outer(x, [0, 1])


def linear_fit(y, x, intercept=None):
    if intercept is None:
        return beside(domino, design)(y, x)  # y⌹∘design x
    return intercept, domino(y - intercept, x)


def line(params, x):
    return design(x) @ params


# Constructed to have the sums of a published APL run.
x = np.arange(1.0, 26)
# fmt: off
y = np.array([
    16.742335232, 17.3500506322, 25.4637232992, 28.5079276442, 33.8728569089, 36.484677698,
    41.5308218586, 51.5564063659, 52.2952957593, 57.5733464506, 66.599117044, 67.5009646272,
    72.1429372582, 81.2673039118, 81.1389841533, 85.894515043, 93.4759071676, 97.394825285,
    104.1916728529, 106.0687405171, 115.8247335709, 118.7877120653, 125.7460004434, 125.745708636,
    133.5692764255,
])
# fmt: on

table = [with_r2(linear_fit, line)(y, x, *pin) for pin in [(), (10,), (0,)]]
print("   intercept        slope           R²")
for row in table:
    print(*(f"{value:12.10g}" for value in row))
