"""The two operators that the library is built around, after APL's `_R2` and `_R2_`."""

from collections.abc import Callable
from typing import overload

from fitops.composing.lifting.fitted import FittedFunction
from fitops.composing.protocol import Fitter, FittingFunction
from fitops.composing.scoring import with_scores
from fitops.fitting.least_squares import linear_fit
from fitops.models import line
from fitops.results.scores import score
from fitops.results.solutions.solution import Sums
from fitops.support.arrays import Entry
from fitops.support.expression import ready_made


@score(rewards_complexity=True)
def r2(sums: Sums) -> Entry:
    """Score any curve: `r2(curve)(x, y, weights=None)` is 1 - RSS/TSS.

    TSS is about the mean of y, weighted if there are weights. R² is never clipped, so it can be
    negative, and it is NaN for constant y.

    >>> round(r2(lambda x: 2 * x)([1, 2, 3], [2, 4, 7]), 4)
    0.9211
    """
    unexplained = sums.residual_norm / sums.total_norm
    return 1.0 - unexplained * unexplained + 0.0 / sums.total_norm  # the last is NaN, or 0


@overload
def with_r2(fitting_fn: FittingFunction, fitted_fn: FittedFunction | None = None) -> Fitter: ...
@overload
def with_r2(*, fitted_fn: FittedFunction | None = None) -> Callable[[FittingFunction], Fitter]: ...
def with_r2(
    fitting_fn: FittingFunction | None = None, fitted_fn: FittedFunction | None = None
) -> Callable[..., object]:
    """A fitting function that returns the parameters, then R², flat.

    `fitting_fn` is `(x, y, **options) -> params`, and gets the options of each call. `fitted_fn`
    is `(params, x) -> predictions`; leave it out when the fitting function carries its own.

    >>> import numpy as np
    >>> slope, intercept, score = with_r2(np.polyfit, np.polyval)([1, 2, 3], [2, 4, 7], 1)
    >>> round(slope, 4), round(score, 4)
    (2.5, 0.9868)
    """
    waiting = with_scores(fitted_fn=fitted_fn, r2=r2)
    return waiting if fitting_fn is None else waiting(fitting_fn)


@ready_made
def linear_r2() -> Fitter:
    """`with_r2(linear_fit, line)`: `intercept, slope, score = linear_r2(x, y)`.

    Pin a parameter by its name: `linear_r2(x, y, intercept=0)`.
    """
    return with_r2(linear_fit, line)
