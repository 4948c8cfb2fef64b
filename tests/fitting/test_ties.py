"""Ties, products and the Voigt shapes, against models written out by hand for SciPy."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import curve_fit
from scipy.special import voigt_profile

import fitops as fo
from fitops.models import constant, decay, gaussian, pseudo_voigt, sine, voigt
from fitops.solvers.calculus.voigt import voigt_partials
from tests.common import close, peak, quiet

X = np.linspace(0, 20, 160)
NOISE = np.random.default_rng(0).normal(0, 0.03, 160)
TIES = {
    "center_2": lambda p: p.center_1 + 3.67,
    "sd_2": lambda p: p.sd_1,
    "height_2": lambda p: p.height_1 * 0.75,
}


def doublet(x, height, center, sd, level):
    return peak(x, height, center, sd) + peak(x, 0.75 * height, center + 3.67, sd) + level


def same_as_scipy(fit, names, model, y, start):
    params, covariance = curve_fit(model, X, y, start, ftol=1e-15, xtol=1e-15)
    close([getattr(fit, name) for name in names], params, 2e-6)
    close([getattr(fit.stderr, name) for name in names], np.sqrt(covariance.diagonal()), 1e-4)
    assert fit.dof == len(X) - len(start)


def untraced(x, height_1, center_1, sd_1, height_2, center_2, sd_2, level):
    first = peak(x, float(height_1), float(center_1), sd_1)
    return first + peak(x, height_2, center_2, sd_2) + level


@pytest.mark.parametrize("model", [gaussian + gaussian + constant, untraced], ids=["sum", "called"])
def test_ties_are_the_substituted_model(model):
    y = doublet(X, 4, 7, 1.3, 1) + NOISE
    fit = fo.least_squares(model)(X, y, **TIES)
    same_as_scipy(fit, ["height_1", "center_1", "sd_1", "level"], doublet, y, [4, 7, 1.3, 1])
    close([fit.center_2, fit.stderr.center_2], [fit.center_1 + 3.67, fit.stderr.center_1], 1e-7)
    close(fit.stderr.height_2, 0.75 * fit.stderr.height_1, 1e-7)


def test_a_tie_in_a_line_and_a_chain_of_ties():
    y = 2 * (1 + 3 * X) + NOISE
    scale = (1 + 3 * X) @ y / np.sum((1 + 3 * X) ** 2)
    close(fo.linear_fit(X, y, slope=lambda p: 3 * p.intercept), [scale, 3 * scale], 1e-8)
    quadratic = fo.least_squares(lambda x, a, b, c: a + b * x + c * x**2)
    fit = quadratic(X, y, c=lambda p: p.b - 3 * p.a, b=lambda p: 3 * p["a"])
    close(fit, [scale, 3 * scale, 0], 1e-8)


def test_ties_under_each_and_with_pins_for_each():
    y = np.array([doublet(X, 4, center, 1.3, 1) + NOISE for center in (6, 8)])
    fitter = fo.least_squares(gaussian + gaussian + constant)
    fits = fo.each(fitter)(X, y, level=[1, 1.01], **TIES)
    close(fits.at(1), fitter(X, y[1], level=1.01, **TIES), 1e-6)


@pytest.mark.parametrize(
    ("ties", "message"),
    [
        (
            {"height": lambda p: p.sd, "sd": lambda p: p.height},
            "height and sd go round in a circle",
        ),
        ({"sd": lambda p: p.sd + 1}, "circle"),
        ({"sd": lambda p: p.heigth}, "Did you mean 'height'"),
        ({"sd": lambda p: [1, 2]}, "one number"),
    ],
)
def test_bad_ties_are_named(ties, message):
    with pytest.raises(fo.FitError, match=message):
        fo.least_squares(gaussian)(X, peak(X, 1, 9, 2) + NOISE, **ties)


def test_a_tie_may_not_leave_the_bounds_of_its_stem():
    y = peak(X, 2, 5, 0.5) + peak(X, 2, 14, 1) + NOISE
    fitter = fo.least_squares(gaussian + gaussian, bounds={"sd": (0.1, 0.7)})
    with pytest.raises(fo.FitError, match="tie puts sd_2 out of bounds"):
        fitter(X, y, sd_2=lambda p: 2 * p.sd_1)


def test_a_product_with_no_start():
    def ringing(x, amplitude, tau, period, phase):
        return amplitude * np.exp(-x / tau) * np.sin(2 * np.pi * x / period + phase)

    y = ringing(X, 3, 7, 2.5, 0.4) + NOISE
    fit = fo.least_squares(decay * sine)(X, y, amplitude_2=1)
    same_as_scipy(fit, ["amplitude_1", "tau", "period", "phase"], ringing, y, [3, 7, 2.5, 0.4])
    assert repr((decay + constant) * sine) == "(decay + constant) * sine"


def test_sum_and_bounds_by_stem():
    assert sum([gaussian] * 3) == gaussian + gaussian + gaussian
    y = peak(X, 2, 5, 1) + peak(X, 2, 14, 1.5) + NOISE
    bounded = fo.least_squares(sum([gaussian] * 2), bounds={"sd": (0, 0.8), "sd_2": (0, 1.2)})
    fit = quiet(bounded, X, y)
    close([fit.sd_1, fit.sd_2], [0.8, 1.2])


def test_a_pseudo_voigt_has_its_area_and_width():
    def curve(x):
        return float(pseudo_voigt((3, 5, 2, 0.3), x))

    close([quad(curve, -np.inf, np.inf)[0], curve(6) / curve(5)], [3, 0.5], 1e-7)


def test_two_voigts_with_no_start():
    def by_hand(x, a, b, c, d, e, f, g, h):
        return a * voigt_profile(x - b, c, d) + e * voigt_profile(x - f, g, h)

    truth = [9, 7, 0.6, 0.4, 6, 11, 0.5, 0.7]
    y = by_hand(X, *truth) + NOISE
    fit = fo.least_squares(voigt + voigt)(X, y)
    same_as_scipy(fit, fit.params.keys(), by_hand, y, truth)


@pytest.mark.parametrize(("sd", "gamma"), [(1, 0.5), (0.01, 1), (1, 0.01)])
def test_voigt_slopes_are_those_of_scipys_profile(sd, gamma):
    point = [np.array([-300, -41, -3, 0.2, 1, 39, 80]), sd, gamma]
    for j, slope in enumerate(voigt_partials(*point)):
        step = 1e-4 * (np.arange(3) == j)
        above, below = (voigt_profile(*map(np.add, point, way * step)) for way in (1, -1))
        close(slope, (above - below) / 2e-4, 1e-4, 1e-14)


@pytest.mark.parametrize(
    ("model", "y", "name", "bound"),
    [
        (voigt, 1 / (1 + (X - 9) ** 2) ** 0.9, "sd", 0),
        (voigt, np.exp(-(np.abs(X - 9) ** 2.3)), "gamma", 0),
        (pseudo_voigt, 1 / (1 + (X - 9) ** 2) ** 0.8, "eta", 1),
        (pseudo_voigt, np.exp(-(np.abs(X - 9) ** 2.3)), "eta", 0),
    ],
)
def test_shapes_stay_physical(model, y, name, bound):
    fit = quiet(fo.least_squares(model), X, y + NOISE / 10)
    assert (fit.status, getattr(fit, name)) == ("at_bound", bound)
