"""`profiled` against a direct root search, and what it and `compare` refuse."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq, least_squares, minimize

import fitops as fo
from tests import simulations
from tests.common import close, decay, quiet, wig

T = np.linspace(0, 10, 12)
Y = decay(T, 5, 2.5, 1) + 0.4 * wig(12)
fit_decay, quadratic = fo.least_squares(decay), fo.least_squares(fo.polynomial(2))


def limits_by_roots(least_cost, fit, j, rise):
    best, error = fit.params[j], list(fit.stderr)[j]
    floor = least_cost(j, best)
    return [
        brentq(lambda v: least_cost(j, v) - floor - rise(floor), best, best + reach * error)
        for reach in (-3.5, 6)
    ]


@pytest.mark.parametrize("yerr", [None, 0.2])
def test_limits_are_where_the_rss_has_risen_enough(yerr):
    fit = fo.profiled(fit_decay, level=0.9)(T, Y, yerr=yerr)

    def least_rss(j, value):
        def residuals(p):
            return Y - decay(T, *np.insert(p, j, value))

        return 2 * least_squares(residuals, np.delete(fit.params, j), ftol=1e-14).cost

    def rise(rss):
        return yerr**2 * stats.chi2.ppf(0.9, 1) if yerr else rss / 9 * stats.f.ppf(0.9, 1, 9)

    close(
        list(fit.interval(0.9)), [limits_by_roots(least_rss, fit, j, rise) for j in range(3)], 1e-5
    )


def test_limits_of_counts_are_where_the_likelihood_has_fallen_enough():
    y = np.random.default_rng(0).poisson(decay(T, 200, 2.5, 20))
    fit = fo.profiled(fo.poisson(fit_decay))(T, y)

    def least_cost(j, value):
        def cost(p):
            return -2 * stats.poisson.logpmf(y, decay(T, *np.insert(p, j, value))).sum()

        settings = {"xatol": 1e-6, "fatol": 1e-10}
        return minimize(cost, np.delete(fit.params, j), method="Nelder-Mead", options=settings).fun

    expected = limits_by_roots(least_cost, fit, 1, lambda _: stats.chi2.ppf(0.95, 1))
    close(fit.interval().tau, expected, 1e-5)


def test_a_linear_profile_is_the_usual_interval():
    close(list(fo.profiled(quadratic)(T, Y).interval()), list(quadratic(T, Y).interval()), 1e-6)


def test_a_side_that_never_closes_is_infinite():
    x = np.arange(1.0, 9)
    fit = fo.profiled(fo.least_squares(fo.models.michaelis_menten))(
        x, 30 * x / (40 + x) + 0.4 * wig(8)
    )
    low, high = fit.interval().km
    assert 0 < low < fit.km < high == np.inf


def test_a_refit_that_misses_its_optimum_closes_no_side():
    t = np.linspace(0, 6, 10)
    y = decay(t, 5, 4, 1) + 0.3 * np.random.default_rng(0).normal(size=10)
    fit = fo.profiled(fit_decay)(t, y)
    # An infinite amplitude makes the curve a line, which fits well enough.
    assert np.polyfit(t, y, 1, full=True)[1][0] < fit.rss * (1 + stats.f.ppf(0.95, 1, 7) / 7)
    assert fit.interval().amplitude[1] == np.inf


@pytest.mark.parametrize("seed", [2, 3])
def test_a_trial_outside_the_models_domain_is_no_limit(seed):
    x, hill = np.geomspace(1, 1000, 10), fo.models.hill
    y = hill((0, 10, 300, 1), x) + 0.5 * np.random.default_rng(seed).normal(size=10)
    fit = fo.profiled(fo.least_squares(hill))(x, y)
    ec50 = fit.interval().ec50[0]
    pinned = least_squares(lambda p: y - hill(np.insert(p, 2, ec50), x), [0, 10, 1], ftol=1e-14)
    close(2 * pinned.cost, fit.rss * (1 + stats.f.ppf(0.95, 1, 6) / 6), 1e-4)


def test_overflow_closes_no_side():
    x, logistic = np.linspace(0, 7, 9), fo.models.logistic
    y = np.random.default_rng(2).normal(logistic((5, 6, 1), x), 0.2)
    fit = fo.profiled(fo.least_squares(logistic))(x, y)
    # With its centre at infinity the curve is an exponential, which fits well enough.
    limit = least_squares(lambda p: y - p[0] * np.exp(p[1] * x), [0.1, 0.5])
    assert 2 * limit.cost < fit.rss * (1 + stats.f.ppf(0.95, 1, 6) / 6)
    assert fit.interval().center[1] == np.inf


def test_a_deeper_valley_moves_the_limit_on():
    x, hill = np.geomspace(1, 1000, 10), fo.models.hill
    y = np.random.default_rng(4).normal(hill((0, 10, 300, 1), x), 0.4)
    fit = fo.profiled(fo.least_squares(hill))(x, y)
    # With its EC50 at infinity the curve is a power law, which allows a slope as low as this.
    rss = np.linalg.lstsq(np.c_[np.ones(10), x**0.36], y)[1][0]
    assert rss < fit.rss * (1 + stats.f.ppf(0.95, 1, 6) / 6)
    assert fit.interval().slope[0] < 0.36


@pytest.mark.parametrize(
    ("model", "truth", "x", "noise", "seed", "j", "start"),
    [
        (fo.models.logistic, [4, 5, 1.3], np.linspace(0, 7, 10), 0.3, 5, 2, [400, 18]),
        (fo.model(decay), [3, 4, 1], np.linspace(0, 6, 9), 0.35, 25, 0, [5, 1]),
    ],
)
def test_no_better_fit_lies_at_an_upper_limit(model, truth, x, noise, seed, j, start):
    """In the first, the other parameters run off to infinity; the second has another valley."""
    y = model(truth, x) + np.random.default_rng(seed).normal(0, noise, len(x))
    fit = fo.profiled(fo.least_squares(model))(x, y)
    limit = fit.interval()[j][1]
    pinned = least_squares(lambda rest: model(np.insert(rest, j, min(limit, 1e3)), x) - y, start)
    goal = fit.rss * (1 + stats.t.ppf(0.975, fit.dof) ** 2 / fit.dof)
    assert 2 * pinned.cost < goal if limit == np.inf else 2 * pinned.cost > 0.99 * goal


def test_a_limit_stops_at_a_bound():
    fit = fo.profiled(fo.least_squares(decay, bounds={"offset": (0.8, None)}))(T, Y)
    assert fit.interval().offset[0] == 0.8


def test_profiles_cover_at_eight_points():
    assert 0.925 <= simulations.profile_coverage(400, seed=0) <= 0.975


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fo.compare(quadratic(T, Y), fo.linear_fit(T, Y)), "simple fit first"),
        (lambda: fo.compare(fo.linear_fit(T, Y), quadratic(T, 2 * Y)), "same y"),
        (lambda: fo.compare(fo.linear_fit(T, Y), quadratic(T, Y, yerr=1)), "same noise"),
        (lambda: fo.compare(fit_decay(T, Y, offset=1), quadratic(T, Y)), "does not contain"),
        (lambda: fo.compare(fo.linear_fit(T, Y), fo.robust(quadratic)(T, Y)), "likelihood"),
        (lambda: fo.compare((1, 2), (1, 2, 3)), "two Fits"),
        (lambda: fo.profiled(fo.robust(fit_decay))(T, Y), "likelihood"),
        (lambda: fo.profiled(fit_decay)(T, Y).interval(0.5), r"level=0\.5"),
        (lambda: fo.profiled(fit_decay, level=95), "level"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quiet(call)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_profiles_in_any_units(unit):
    limits = fo.profiled(fo.linear_fit)(T, Y * unit).interval()
    close(np.divide(limits, unit), fo.linear_fit(T, Y).interval(), 1e-6)
