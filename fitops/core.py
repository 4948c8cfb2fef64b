"""The two operators that the library is built around, after APL's `_R2` and `_R2_`.

`r2` turns a curve into a function that scores it on data. `with_r2` turns a fitting function into
one that also reports that score. `linear_r2` is just one use of the pair.
"""

from collections.abc import Callable
from typing import overload

from fitops.composing.lifting.fitted import FittedFunction
from fitops.composing.protocol import Fitter, FittingFunction
from fitops.composing.scoring import with_scores
from fitops.fitting.least_squares import linear_fit
from fitops.models import line
from fitops.results.scores import score
from fitops.results.solutions.solution import MeasuredSums
from fitops.support.arrays import Entry
from fitops.support.expression import ready_made


@score(rewards_complexity=True)
def r2(sums: MeasuredSums) -> Entry:
    """Score any curve by its R², which is 1 - RSS/TSS.

    Parameters
    ----------
    fitted_fn : callable
        The curve, `x -> predictions`: a lambda, an estimator's `predict`, or a `Fit`.

    Returns
    -------
    callable
        `(x, y, weights=None, **options) -> float`. The options are `yerr`, `ycov` and
        `nan_policy`, as in a fit.

    Notes
    -----
    TSS is taken about the mean of y, which is weighted if there are weights. R² is never clipped,
    so a curve that is worse than that mean scores below 0. It is NaN for constant y.

    Examples
    --------
    >>> round(r2(lambda x: 2 * x)([1, 2, 3], [2, 4, 7]), 4)
    0.9211
    """
    unexplained = sums.residual_norm / sums.total_norm
    # The last term is 0, except for constant y, where it makes the score NaN.
    return 1.0 - unexplained * unexplained + 0.0 / sums.total_norm


@overload
def with_r2(fitting_fn: FittingFunction, fitted_fn: FittedFunction | None = None) -> Fitter: ...
@overload
def with_r2(*, fitted_fn: FittedFunction | None = None) -> Callable[[FittingFunction], Fitter]: ...
def with_r2(
    fitting_fn: FittingFunction | None = None, fitted_fn: FittedFunction | None = None
) -> Callable[..., object]:
    """Make any fitting function return its parameters and then R².

    Parameters
    ----------
    fitting_fn : callable
        `(x, y, *args, **options) -> params`. It gets the further arguments of each call. Leave it
        out to get an operator that waits for it.
    fitted_fn : callable, optional
        `(params, x) -> predictions`, or SciPy's form `f(x, a, b, ...)`. It is not needed if the
        fitting function returns a `Fit`, something callable, or something with `predict`.

    Returns
    -------
    Fitter
        `(x, y, *args, **options) -> Fit`. The `Fit` unpacks as the parameters followed by R², and
        has them by name too, as `fit.r2`. `weights=` and `yerr=` reach both the fit and the score.

    Notes
    -----
    R² is that of the data which this fitter is called with, whatever an operator inside it leaves
    out or transforms. `with_scores` does the same for any other scores.

    Examples
    --------
    >>> import numpy as np
    >>> slope, intercept, score = with_r2(np.polyfit, np.polyval)([1, 2, 3], [2, 4, 7], 1)
    >>> round(slope, 4), round(score, 4)
    (2.5, 0.9868)
    """
    waiting = with_scores(fitted_fn=fitted_fn, r2=r2)
    return waiting if fitting_fn is None else waiting(fitting_fn)


@ready_made
def linear_r2() -> Fitter:
    """Fit a straight line and score it: `with_r2(linear_fit, line)`.

    Parameters
    ----------
    x : array_like or DataFrame
        One value for each row, or several columns, each of which gets a slope.
    y : array_like
        One value for each row.
    **options
        `intercept=` or `slope=` pins that parameter; several columns have `slope_0=` and so on.
        The noise (`weights`, `yerr`, `xerr`, `ycov`) and `nan_policy` are as for any fit.

    Returns
    -------
    Fit
        The intercept, the slope or slopes, and R², by position or by name.

    Examples
    --------
    >>> import fitops as fo
    >>> intercept, slope, score = fo.linear_r2([1, 2, 3], [2, 4, 7])
    >>> round(slope, 4), round(score, 4)
    (2.5, 0.9868)
    >>> fo.linear_r2([1, 2, 3], [2, 4, 6], intercept=0)
    Fit(intercept=0, slope=2, r2=1)
    """
    return with_r2(linear_fit, line)
