"""The two operators that the library is built around, after APL's `_R2` and `_R2_`."""

from collections.abc import Callable
from typing import Any

from fitops.expression import documented
from fitops.fitting.least_squares import linear_fit
from fitops.models import line
from fitops.operators.scored import with_scores
from fitops.protocol import Fitter
from fitops.scores import Curve, Rule, Scorer, explained_share


@Rule(explained_share, rewards_complexity=True).defines
def r2(fitted_fn: Curve) -> Scorer:
    """Score any curve: `r2(curve)(x, y, weights=None)` is 1 - RSS/TSS.

    TSS is about the mean of y, weighted if there are weights. R² is never clipped, so it can be
    negative, and it is NaN for constant y.

    >>> round(r2(lambda x: 2 * x)([1, 2, 3], [2, 4, 7]), 4)
    0.9211
    """
    return Scorer(r2, fitted_fn)


def with_r2(fitting_fn: Callable[..., Any], fitted_fn: Callable[..., Any] | None = None) -> Fitter:
    """A fitting function that returns the parameters, then R², flat.

    `fitting_fn` is `(x, y, **options) -> params`, and gets the options of each call. `fitted_fn`
    is `(params, x) -> predictions`; leave it out when the fitting function carries its own.

    >>> import numpy as np
    >>> slope, intercept, score = with_r2(np.polyfit, np.polyval)([1, 2, 3], [2, 4, 7], 1)
    >>> round(slope, 4), round(score, 4)
    (2.5, 0.9868)
    """
    return with_scores(fitting_fn, fitted_fn, r2=r2)


linear_r2: Fitter = documented(
    with_r2(linear_fit, line),
    """`with_r2(linear_fit, line)`: `intercept, slope, score = linear_r2(x, y)`.

    Pin a parameter by its name: `linear_r2(x, y, intercept=0)`.
    """,
)
