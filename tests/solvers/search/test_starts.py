"""A start that leads into the wrong valley is overruled, and one that is a choice is not."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import fitops as fo
from fitops import models as m
from fitops.solvers.search import second_opinion
from tests import problems
from tests.common import close, quiet

X = np.linspace(0, 10, 150)


def noisy(model, truth, x=X, size=0.2):
    return model(truth, x) + np.random.default_rng(0).normal(0, size, len(x))


def least_rss(model, truth, x, y):
    return 2 * least_squares(lambda p: model(p, x) - y, truth).cost


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (sum([m.gaussian] * 3, m.constant), [2, 10, 2.5, 0.3, 6, 5, 0.4, 4, 7, 0.3]),
        (m.sine + m.sine, [5, 1.1, 1, 3, 2.7, -1]),
    ],
    ids=["peaks", "waves"],
)
def test_a_rough_start_reaches_the_best_optimum(model, truth):
    y = noisy(model, truth)
    starts = truth * np.random.default_rng(1).uniform(0.8, 1.2, (10, len(truth)))
    found = [fo.least_squares(model)(X, y, start=list(start)).rss for start in starts]
    close(found, np.full(10, least_rss(model, truth, X, y)), 1e-5)


def test_a_narrow_peak_that_the_start_missed_is_found_in_long_data():
    problem = problems.generate("narrow peak on a decay", 1)
    assert problems.verdict(problem, start=problems.rough_start(problem, 1)) == "best"


def test_a_start_is_repaired_in_a_sum_too_long_to_search():
    places, x = np.arange(16) * 10.0 + 5, np.linspace(0, 160, 480)
    model, truth = sum([m.gaussian] * 16), np.c_[np.full(16, 5), places, np.ones(16)].ravel()
    y, start = noisy(model, truth, x), truth.copy()
    start[-2] = 1000  # The last peak starts where it has no effect on the curve.
    close(fo.least_squares(model)(x, y, start=start).rss, least_rss(model, truth, x, y), 1e-5)


def test_a_start_may_choose_two_peaks_of_three():
    y = noisy(sum([m.gaussian] * 3), [6, 2, 0.3, 3, 5, 0.3, 4, 8, 0.3])
    fit = fo.least_squares(m.gaussian + m.gaussian)(X, y, start=[3, 5, 0.3, 4, 8, 0.3])
    close([fit.center_1, fit.center_2], [5, 8], 0.01)


def test_strong_peaks_of_a_slightly_wrong_shape_are_not_repaired(monkeypatch):
    monkeypatch.setattr(second_opinion, "repair", None)
    places, x = np.arange(30) * 10.0 + 5, np.linspace(0, 300, 1800)
    truth = np.c_[np.full(30, 5), places, np.full(30, 2)].ravel()
    y = noisy(sum([m.lorentzian] * 30), truth, x, 0.03)
    fit = fo.least_squares(sum([m.gaussian] * 30, m.constant))(x, y, start=[0, *truth])
    close(fit.params[2::3], places, 0.01)


@pytest.mark.parametrize("seed", [13, 90])
def test_a_period_is_not_folded_into_a_faster_wave(seed):
    x = np.arange(12.0)
    y = np.sin(2 * np.pi * x / 12 + 0.4) + np.random.default_rng(seed).normal(0, 0.1, 12)
    assert 11 < fo.least_squares(m.sine)(x, y).period < 13


def test_a_pin_or_start_out_of_bounds_does_not_fail_the_other_curves():
    fitter, y = fo.least_squares(m.decay, bounds={"tau": (1, 5)}), noisy(m.decay, [9, 2])
    pinned = quiet(fo.each(fitter), X, [y, y], tau=[2, 7])
    assert list(pinned.status) == ["ok", "invalid_data"]
    close(pinned.params[0][0], fitter(X, y, tau=2).params[0])
    for nested in (fitter, fo.with_r2(fo.robust(fitter))):
        started = quiet(fo.each(nested), X, [y, y, y], start={"tau": [2, 7, 3]})
        assert list(started.status) == ["ok", "invalid_data", "ok"]
        close(started.tau[::2], [nested(X, y).tau] * 2, 1e-6)
    with pytest.raises(fo.FitError, match="pin of tau lies outside its bounds"):
        fo.each(fitter)(X, [y, y], tau=7)


def test_a_rough_fit_of_one_term_gets_a_scan():
    problem = problems.generate("growing seasons", 1)
    assert problems.verdict(problem, start=problems.rough_start(problem, 1)) == "best"


def test_an_untraced_model_is_not_called_with_a_nonlinear_parameter_at_zero():
    calls = []

    def concentration(t, clearance, volume):
        calls.append((float(clearance), float(volume)))
        return 100 / volume * np.exp(-float(clearance / volume) * t)

    y = noisy(m.decay, [4, 5], size=0.01)
    fit = fo.least_squares(concentration)(X, y, start=[4, 20])
    close(fit.params, [5, 25], 0.01)
    assert np.min(calls) > 0
