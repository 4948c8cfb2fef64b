"""`transformed`: trendlines, errors that follow y, and bands."""

import numpy as np
import pytest

import fitops as fo
from tests.common import close

X = np.arange(1.0, 41)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=40)
LOG = (np.log, np.exp)


def test_trendlines():
    for x, y in ((None, LOG), (np.log, LOG), (np.log, None)):
        fit = fo.with_r2(fo.transformed(fo.linear_fit, x=x, y=y))(X, Y)
        u, back = x(X) if x else X, np.exp if y else np.positive
        inner = fo.linear_fit(u, np.log(Y) if y else Y)
        close([*fit.params, *fit.stderr], [*inner, *inner.stderr])
        close(
            [fit(X), *fit.band(X, kind="prediction")],
            back([inner(u), *inner.band(u, kind="prediction")]),
        )
        close(fit.r2, 1 - np.sum((Y - back(inner(u))) ** 2) / (40 * Y.var()))


def test_transformed_carries_yerr_and_names_bad_rows():
    fitter = fo.transformed(fo.linear_fit, x=np.log, y=LOG)
    fit, inner = fitter(X, Y, yerr=0.5), fo.linear_fit(np.log(X), np.log(Y), yerr=0.5 / Y)
    close([fit, fit.stderr], [inner, inner.stderr], 1e-8)
    place, stderr = inner.inverse(np.log(30), yerr=0.5 / 30)
    close(fit.inverse(30, yerr=0.5), [np.exp(place), np.exp(place) * stderr], 1e-6)
    with pytest.raises(fo.FitError, match=r"y is -1.0 in row 2.*np.log"):
        fitter([1, 2, 3, 4], [np.nan, 1, -1, 2], nan_policy="omit")
    with pytest.raises(fo.FitError, match=r"x is 0.0 in row 0"):
        fitter(X - 1, Y)
    with pytest.raises(fo.FitError, match="does not undo"):
        fo.transformed(fo.linear_fit, y=(np.log10, np.exp))(X, Y)


def test_robust_and_transformed_commute():
    close(
        fo.robust(fo.transformed(fo.linear_fit, y=LOG))(X, Y),
        fo.robust(fo.linear_fit)(X, np.log(Y)),
    )


def test_a_band_that_reaches_a_pole_is_infinite():
    fit = fo.transformed(fo.linear_fit, y=(np.reciprocal, np.reciprocal))(X, Y)
    low, high = fit.band(30, kind="prediction")
    close([low, high], [1 / fo.linear_fit(X, 1 / Y).band(30, kind="prediction")[1], np.inf])


def test_inverse_where_the_transformed_reading_is_zero():
    x = np.arange(1.0, 11)
    logs = np.random.default_rng(0).normal(0.3 * x - 1.5, 0.05)
    fit = fo.transformed(fo.linear_fit, y=(np.log, np.exp))(x, np.exp(logs))
    close(fit.inverse(1), fo.linear_fit(x, logs).inverse(0), 1e-6)
