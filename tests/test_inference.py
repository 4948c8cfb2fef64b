"""Intervals, bands, derived quantities and inverse prediction."""

import math

import numpy as np
import pytest
from scipy import stats

import fitops as fo
from tests import simulations
from tests.support import close, decay, peak, wig

X = np.arange(12.0)
Y = 1 + 2 * X + wig(12)


@pytest.mark.parametrize("case", simulations.CASES)
def test_coverage(case):
    shares = simulations.coverage(case, 2000)
    assert all(0.93 <= share <= 0.97 for share in shares.values()), shares


def test_yerr_uses_the_normal():
    fit = fo.linear_fit(X, Y, yerr=0.3)
    close(fit.interval(0.9).slope, stats.norm.interval(0.9, fit.slope, fit.stderr.slope))
    with pytest.raises(fo.FitError, match="yerr="):
        fit.band(1, kind="prediction")
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.interval(95)


def test_nonlinear_band_is_the_delta_method():
    fit = fo.least_squares(decay)(X, decay(X, 5, 3, 1) + wig(12) / 5)
    gradient = np.array([(e := np.exp(-4 / fit.tau)), fit.amplitude * e * 4 / fit.tau**2, 1])
    close(
        fit.band(4),
        stats.t.interval(0.95, 9, fit(4), (gradient @ fit.covariance @ gradient) ** 0.5),
    )


@pytest.mark.parametrize("log", [np.log, math.log])
def test_derive(log):
    fits = fo.each(fo.linear_fit)(X, [Y, 3 * Y + 1])
    for i, fit in enumerate(map(fits.at, range(2))):
        gradient = np.array([1 / fit.intercept, -1 / fit.slope])
        expected = (
            math.log(fit.intercept / fit.slope),
            (gradient @ fit.covariance @ gradient) ** 0.5,
        )
        close(fit.derive(lambda p: log(p.intercept / p[1])), expected, 1e-7)
        close(np.array(fits.derive(lambda p: log(p.intercept / p[1])))[:, i], expected, 1e-7)
    with pytest.raises(AttributeError, match="slope"):
        fits.derive(lambda p: p.slop)


def test_bands_and_derived_values_far_from_the_origin():
    near, far = fo.linear_fit(X, Y), fo.linear_fit(X + 1.7e9, Y)
    close(far.band(X + 1.7e9), near.band(X))
    close(
        far.derive(lambda p: p.intercept + p.slope * 1.7e9),
        [near.intercept, near.stderr.intercept],
        1e-5,
    )


def test_inverse_is_the_calibration_formula():
    fit, readings = fo.linear_fit(X, Y), np.array([4.0, 20.0])
    x = (readings - fit.intercept) / fit.slope
    stderr = (fit.rss / 10 * (1 + 1 / 12 + (x - X.mean()) ** 2 / (12 * X.var()))) ** 0.5 / fit.slope
    close(fit.inverse(readings), [x, stderr])
    close(fit.inverse(fit(11))[0], 11)


def test_inverse_refuses_none_or_several():
    fit = fo.least_squares(peak)(X, peak(X, 5, 6, 2) + wig(12) / 9)
    with pytest.raises(fo.FitError, match="more than once"):
        fit.inverse(2)
    with pytest.raises(fo.FitError, match=r"never.*0 to 11"):
        fit.inverse(9)
    with pytest.warns(fo.FitWarning, match="1 reading"):
        assert np.isnan(fo.each(fo.linear_fit)(X, [Y, Y + 100]).inverse(5)[0]).tolist() == [
            False,
            True,
        ]


def test_information_criteria():
    fit = fo.linear_fit(X, Y)
    close(fo.aicc(fit)(X, Y), fo.aic(fit)(X, Y) + 2 * 3 * 4 / (12 - 4))
    assert fo.with_scores(fo.linear_fit, aicc=fo.aicc)(X[:4], Y[:4]).aicc == np.inf
    close(fo.with_scores(fo.linear_fit, aic=fo.aic)(X, Y, yerr=0.5).aic, fit.rss / 0.25 + 4)
    with pytest.raises(TypeError, match="needs a Fit"):
        fo.aic(np.sin)


def test_inverse_of_a_plate_and_outside_the_range():
    fit, plate = fo.linear_fit(X, Y), np.array([[4.0, 50], [np.nan, 9]])
    exact = (plate - fit.intercept) / fit.slope
    with pytest.warns(fo.FitWarning, match="1 reading ") as caught:
        found, stderr = fit.inverse(plate)
    close(found, np.where(plate > 40, np.nan, exact))
    assert (len(caught), np.isnan(stderr).tolist()) == (1, [[False, True], [True, False]])
    close(fit.inverse(plate, within=(-5, 40))[0], exact)
    fits = fo.each(fo.linear_fit)(X, [Y, 2 * Y])
    close(fits.inverse([[4, 9, 12], [8, 18, 24]])[0], [fit.inverse([4, 9, 12])[0]] * 2)
    bell = fo.least_squares(peak)(X, peak(X, 5, 6, 2))
    close(bell.inverse(5 * np.exp(-0.5), within=(6, 11))[0], 8)
    with pytest.raises(ValueError, match="low < high"):
        fit.inverse(4, within=(3, 1))
