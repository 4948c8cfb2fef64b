"""The edge of a step has no slope, and is known only to within a gap of x."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import log_ndtr

import fitops as fo
from tests.common import close, quiet


def step(x, edge, low, high):
    return np.where(x < edge, low, high)


def step_by_if(x, edge, low, high):
    return low if x < edge else high


X = np.arange(30.0)
Y = np.random.default_rng(0).normal(step(X, 12.3, 1, 4), 0.2)
fit_step = fo.least_squares(step)
IN_ONE_GAP = 12**-0.5  # the deviation of a place that is anywhere in it


def test_its_error_under_poisson():
    counts = np.random.default_rng(0).poisson(step(X, 12.3, 5, 30))
    fit = fo.profiled(fo.poisson(fit_step))(X, counts)
    close(fit.stderr.edge, IN_ONE_GAP, 0.1)
    close(fit.interval().edge, [12, 13], 1e-4)


def test_its_error_from_a_bootstrap_of_residuals():
    close(fo.bootstrap(fit_step, 100, resample="residuals")(X, Y).stderr.edge, IN_ONE_GAP, 0.15)


def test_its_error_beside_a_shared_level():
    curves = [Y, np.random.default_rng(1).normal(step(X, 20.2, 1, 4), 0.2)]
    close(fo.each(fit_step, shared="low")(X, curves).stderr.edge, [IN_ONE_GAP] * 2, 0.1)


@pytest.mark.parametrize("model", [step, step_by_if])
def test_a_band_in_the_gap_holds_both_levels(model):
    low, high = fo.least_squares(model)(X, Y).band([11, 12.05, 12.95, 14])
    assert ((low < 1) & (high > 4)).tolist() == [False, True, True, False]


def test_a_bound_on_a_point_that_excludes_the_edge():
    fit = fo.least_squares(step, bounds={"edge": (15, 25)})(X, Y)
    assert fit.status == "at_bound"
    close(fit, [15, Y[:15].mean(), Y[15:].mean()], 1e-6)


def test_a_hinge_in_a_batch_finds_the_gap_that_it_finds_alone():
    def hinge(x, a, b, c, knot):
        return a + b * x + c * np.maximum(x - knot, 0)

    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, (60, 30)))
    y = hinge(x, 1, 0.5, 2, 5) + rng.normal(0, 0.4, x.shape)
    fitter = fo.least_squares(hinge)
    alone = [fitter(*curve).rss for curve in zip(x, y)]
    np.testing.assert_allclose(fo.each(fitter)(x, y).rss, alone, rtol=1e-8)


def test_rounding_in_a_smooth_model_is_not_placed_as_an_edge():
    # As `rise` grows without limit, its two huge terms cancel, and the curve jumps by rounding.
    def skewed_peak(x, a0, a1, area, rise, fall, center, sd):
        d = x - center
        left = np.exp(rise / 2 * (rise * sd * sd + 2 * d) + log_ndtr(-(rise * sd * sd + d) / sd))
        right = np.exp(fall / 2 * (fall * sd * sd - 2 * d) + log_ndtr(-(fall * sd * sd - d) / sd))
        return a0 + a1 * x + area * rise * fall / (rise + fall) * (left + right)

    truth, x = [1, 0, 4000, 0.1, 0.028, 26166, 17], np.linspace(26050, 26390, 66)
    y = np.random.default_rng(8).poisson(skewed_peak(x, *truth))
    yerr = np.sqrt(np.maximum(y, 1))
    best = least_squares(lambda p: (y - skewed_peak(x, *p)) / yerr, truth, x_scale="jac")
    fits = quiet(fo.each(fo.least_squares(skewed_peak)), x, [y], yerr=yerr)
    assert not fits.ok[0] or fits.rss[0] < 2.02 * best.cost
