"""What the search promises: the best fit, an honest status, and one choice among equals."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares

import fitops as fo
from fitops import models as m
from fitops.solvers.iterative.marquardt import _solve_each
from tests import problems
from tests.common import close, peak, quiet

X = np.linspace(0, 10, 60)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def each(f, x, y, **options):
    return quiet(fo.each(fo.least_squares(f)), x, y, **options)


# Statuses


@pytest.mark.parametrize("baseline", [m.constant, m.line], ids=repr)
@pytest.mark.parametrize("shape", [m.gaussian, m.sine], ids=repr)
def test_noise_is_seldom_ok(shape, baseline):
    x = np.arange(120.0)
    y = 5 + x * (baseline is m.line) + noise(1, 60, 120)
    assert each(shape + baseline, x, y).ok.sum() <= 5


def test_narrow_five_sigma_peaks_are_found():
    x, centres = np.arange(200.0), np.linspace(10, 190, 40)
    fits = each(m.gaussian + m.line, x, peak(x, 5, centres[:, None], 2) + x + noise(2, 40, 200))
    assert fits.ok.all()
    close(fits.center, centres, 0, 2)


def test_a_start_is_not_charged_for_places_that_were_not_searched():
    x = np.arange(400.0)
    y, fit = peak(x, 1.5, 200, 2) + noise(3, 400), fo.least_squares(m.gaussian + m.constant)
    assert quiet(fit, x, y).status == "no_signal"
    assert fit(x, y, start=[2, 200, 2, 0]).ok


def test_known_errors_show_a_signal_in_few_points():
    x, y = [0, 1, 2, 4], [10.1, 5.7, 4.2, 2.3]
    fit = fo.least_squares(m.decay + m.constant)
    assert quiet(fit, x, y).status == "no_signal"
    assert fit(x, y, yerr=0.3).ok


def test_an_amplitude_beyond_float64_gets_advice():
    year = np.linspace(2000, 2004, 30)
    with pytest.raises(fo.FitError, match="shift x"):
        fo.least_squares(m.exponential)(year, np.exp(2000 - year) + noise(0, 30) / 100)


def test_a_singular_step_fails_only_its_own_member():
    steps = _solve_each(np.array([np.ones((2, 2)), 2 * np.eye(2)]), np.ones((2, 2, 1)))
    close(steps, [[np.nan, np.nan], [0.5, 0.5]])


def test_members_with_their_own_x_are_no_worse_than_alone():
    rng, shape = np.random.default_rng(4), m.lorentzian + m.constant
    xs = np.sort(rng.uniform(0, 10, (40, 30)), axis=1)
    ys = [shape([3, rng.uniform(1, 9), rng.uniform(0.5, 2), 1], x) for x in xs]
    ys = rng.normal(ys, 0.3)
    fits = each(shape, xs, ys)
    alone = [fo.least_squares(shape)(x, y).rss for x, y in zip(xs[fits.ok], ys[fits.ok])]
    assert len(alone) > 20
    close(fits.rss[fits.ok], alone, 1e-6)


# Steps

STEPS = {
    "where": lambda x, edge, low, high: np.where(x < edge, low, high),
    "sign": lambda x, edge, low, high: (high + low + (high - low) * np.sign(x - edge)) / 2,
    "if": lambda x, edge, low, high: high if x >= edge else low,
}


@pytest.mark.parametrize("start", [None, [8, 0, 1]])
@pytest.mark.parametrize("form", STEPS)
def test_a_step_lies_in_the_middle_of_the_best_gap(form, start):
    x = np.sort(np.random.default_rng(5).uniform(0, 10, 40))
    y = 3.0 * (x > 6) + noise(5, 40)
    splits = [y[:k].var() * k + y[k:].var() * (40 - k) for k in range(1, 40)]
    left, right = x[np.argmin(splits) :][:2]
    fit = fo.least_squares(STEPS[form])(x, y, start=start)
    close([fit.rss, np.sum((fit(x) - y) ** 2)], [min(splits)] * 2)
    close(fit.edge, (left + right) / 2, 1e-5)
    assert (right - left) / 12**0.5 <= fit.stderr.edge < 1


def test_an_exact_step_is_known_only_to_its_gap():
    fit = fo.least_squares(STEPS["where"])(np.arange(8.0), [1, 1, 1, 4, 4, 4, 4, 4])
    close([fit.edge, fit.stderr.edge], [2.5, 12**-0.5], 0, 0.01)


def test_a_box_takes_the_best_pair_of_gaps():
    y = 1.5 * (abs(X - 4) < 1.2) + noise(6, 60) / 2
    boxes = [(X[i] < X) & (X[j] >= X) for j in range(59) for i in range(j)]
    least = min(y[box].var() * box.sum() + y[~box].var() * (~box).sum() for box in boxes)
    fit = fo.least_squares(lambda x, a, h, c, w: a + h * (abs(x - c) < w / 2))(X, y)
    close(fit.rss, least)
    edges = (fit.c + np.array([-0.5, 0.5]) * fit.w) / X[1]
    close(edges % 1, [0.5, 0.5], 0.03)


# Models that cannot be traced


def test_an_ode_is_not_left_to_stall():
    steps = []

    def logistic(t, rate, size):
        def change(_, v):
            steps.append(None)
            if len(steps) > 1_000_000:
                pytest.fail(f"stalled at {rate}, {size}")
            return rate * v * (1 - v / size)

        return solve_ivp(change, (0, t[-1]), [5], t_eval=t).y[0]

    t = np.linspace(0, 300, 16)
    y = 400 / (1 + 79 * np.exp(-0.03 * t)) + 3 * noise(7, 16)
    close(fo.least_squares(logistic)(t, y).params, [0.03, 400], 0.03)


@pytest.mark.parametrize("size", [1e-11, -3e9])
def test_a_scale_that_the_data_do_not_suggest(size):
    def f(x, a, b):
        return a * math.sqrt(1 - x * b / size / 20)

    y = 2 * np.sqrt(1 - X[::4] / 14) + noise(8, 15) / 100
    expected = curve_fit(lambda x, a, b: a * np.sqrt(1 - x * b / 20), X[::4], y, [2, 1.4])[0]
    close(fo.least_squares(f)(X[::4], y).params, expected * [1, size], 1e-5)


# Starts


def test_each_peak_stays_with_its_part_of_a_start():
    shape = sum([fo.model(peak)] * 3, m.constant)
    y = shape([1, 3, 3, 0.5, 2, 5, 0.6, 4, 7, 0.5], X) + noise(9, 60) / 20
    fit = fo.least_squares(shape)(X, y, start={"m_1": 7.2, "m_3": 4.7})
    close([fit.m_1, fit.m_2, fit.m_3], [7, 3, 5], 0.01)


def test_a_start_that_leaves_a_pattern_is_overruled():
    x = np.linspace(0, 10, 400)
    y = np.sin(3 * x) + noise(10, 400) / 10
    fit = fo.least_squares(lambda x, a, w: a * np.sin(w * x))(
        x, y, start=[-0.2, 3.45]
    )  # a side lobe
    close(fit.w, 3, 0.01)


def test_a_shared_peak_is_the_one_that_the_curves_have_in_common():
    shape, centres = m.gaussian + m.gaussian, [1, 2, 3, 4, 8, 9]
    curves = [shape([1, 6, 0.25, 1, centre, 0.25], X) for centre in centres]
    fits = fo.each(fo.least_squares(shape), shared="center_1")(X, curves + noise(0, 6, 60) / 30)
    close([fits.center_1, fits.center_2], [[6] * 6, centres], 0, 0.05)


def test_a_shared_value_on_which_the_curves_disagree():
    dose = np.geomspace(1e-3, 100, 24)
    curves = [m.hill((0, 100, ec50, 1), dose) for ec50 in (0.08, 0.7)] + 4 * noise(12, 2, 24)

    def stacked(p):
        own = (m.hill((*rest[:2], np.exp(p[0]), rest[2]), dose) for rest in p[1:].reshape(2, 3))
        return np.ravel(list(own) - curves)

    least = 2 * least_squares(stacked, [-1.5, 0, 100, 1, 0, 100, 1]).cost
    fits = fo.each(fo.least_squares(m.hill), shared="ec50")(dose, curves)
    assert fits.rss.sum() <= least * (1 + 1e-6)


# Equal optima


def test_the_lowest_of_equal_frequencies():
    x, frequencies = np.arange(14.0), np.linspace(1.5, 2.8, 12)
    y = np.sin(frequencies[:, None] * x + 1) + noise(13, 12, 14) / 10
    fits = each(lambda x, a, w, p: a * np.sin(float(w) * x + p), x, y)
    close([fits.w, fits.a], [frequencies, [1] * 12], 0.15)
    assert (abs(fits.p) <= np.pi).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda t, j, k, v: j / (k - j) * (np.exp(-j * t) - np.exp(-k * t)) / v,
        lambda t, j, k, v: j / (k - j) * (np.exp(-j * t) - np.exp(-k * t)) * v,
    ],
)
def test_rates_that_can_trade_places_come_back_in_rising_order(f):
    rates = np.random.default_rng(14).uniform([1, 0.1], [3, 0.3], (8, 2))
    fits = each(f, X, f(X, *rates.T[:, :, None], 1) + noise(14, 8, 60) / 100)
    close([fits.k, fits.j], rates.T, 0.1)


def test_a_near_mirror_is_not_taken_for_the_optimum():
    def f(x, a, tau, beta, c):
        return c + a * np.exp(-((x / tau) ** beta))

    x, rng = np.linspace(0, 10, 20), np.random.default_rng(15)
    for truth in rng.uniform([1, 0.5, 0.4, 0], [1.1, 3, 1.2, 0.1], (40, 4)):
        y = rng.normal(f(x, *truth), 0.01)
        assert problems.verdict(problems.Problem(fo.model(f), x, y, truth)) in ("best", None)
