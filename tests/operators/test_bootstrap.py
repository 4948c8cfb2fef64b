"""`bootstrap`, against a loop by hand and by its coverage."""

import numpy as np
import pytest

import fitops as fo
from tests import simulations
from tests.common import close, theil_sen, wig
from tests.users_operators import wrap

X = np.arange(1.0, 41)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=40)


def test_bootstrap_equals_a_loop():
    rows = np.random.default_rng(7).integers(40, size=(200, 40))
    draws = np.array([theil_sen(X[own], Y[own]) for own in rows])
    fit = fo.with_r2(fo.bootstrap(theil_sen, draws=200, seed=7), fo.line)(X, Y)
    close([fit.params, fit.stderr], [theil_sen(X, Y), draws.std(axis=0, ddof=1)])
    close(list(fit.interval(0.9)), np.quantile(draws, [0.05, 0.95], axis=0).T)
    close(fit.band(5), np.quantile(draws @ [1, 5], [0.025, 0.975]))
    close(fit.derive(lambda p: p[0] + p[1])[1], draws.sum(axis=1).std(ddof=1))


@pytest.mark.parametrize("resample", ["rows", "residuals"])
@pytest.mark.parametrize("model", [fo.line, fo.models.power_law])
def test_bootstrap_is_near_the_formula_on_normal_noise(model, resample):
    fit, formula = (
        fo.bootstrap(fo.least_squares(model), resample=resample)(X, Y),
        fo.least_squares(model)(X, Y),
    )
    close(fit.stderr, formula.stderr, 0.25)
    close(
        np.diff(fit.band(9, kind="prediction")), np.diff(formula.band(9, kind="prediction")), 0.15
    )
    close(fit.inverse(30), formula.inverse(30), 0.05)


def test_failed_draws_are_counted_and_too_many_are_an_error():
    x = np.r_[np.zeros(17), 1, 2, 3]
    with pytest.warns(fo.FitWarning, match="draws that failed"):
        fit = fo.bootstrap(fo.linear_fit)(x, x + wig(20))
    assert (
        fit.failed_draws
        == (np.random.default_rng(0).integers(20, size=(1000, 20)).max(axis=1) < 17).sum()
    )
    with pytest.raises(fo.FitError, match='resample="residuals"'):
        fo.bootstrap(fo.linear_fit)(x[:18], wig(18))
    assert fo.bootstrap(fo.linear_fit, resample="residuals")(x[:18], wig(18)).failed_draws == 0


@pytest.mark.parametrize("operator", [fo.bootstrap, fo.cross_validated])
def test_rows_are_not_resampled_under_a_model_that_needs_them_all(operator):
    with pytest.raises(fo.FitError, match=r"more than one row|other x"):
        operator(fo.least_squares(lambda x, a, b: a * x + b * wig(40)))(X, Y)


@pytest.mark.parametrize("resample", ["rows", "residuals"])
def test_the_bootstrap_covers_at_six_points(resample):
    assert 0.92 <= simulations.bootstrap_coverage(resample, 600) <= 0.985


def test_the_bootstrap_has_no_errors_without_degrees_of_freedom():
    fit = fo.bootstrap(fo.linear_fit, 20, resample="residuals")([1, 2], [1, 3], yerr=0.5)
    assert np.isnan([*fit.stderr, *fit.interval().slope, *fit.band(1)]).all()


@pytest.mark.parametrize("fitter", [fo.robust(fo.linear_fit), fo.fitter(theil_sen, fo.line)])
def test_outliers_do_not_shift_the_limits_of_a_fit_that_resists_them(fitter):
    x = np.linspace(-1, 1, 60)
    y = np.random.default_rng(0).normal(2 + x, 0.1) + 30 * (np.arange(60) % 12 == 5)
    low, high = fo.bootstrap(fitter, 100, resample="residuals")(x, y).interval().intercept
    assert 1.9 < low < 2.03 < high < 2.15


@pytest.mark.parametrize("around", [lambda f: f, wrap, lambda f: fo.best_of(f, fo.linear_fit)])
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (fo.models.gaussian + fo.models.gaussian, (3, 5, 0.4, 1, 5, 2)),
        (fo.models.sine, (2, 3, np.pi)),
    ],
)
def test_draws_keep_the_fits_order_of_peaks_and_its_phase(around, model, truth):
    x = np.linspace(0, 10, 80)
    y = np.random.default_rng(0).normal(model(truth, x), 0.1)
    fitter = fo.least_squares(model)
    close(fo.bootstrap(around(fitter), 16)(x, y).stderr, fitter(x, y).stderr, 0.6)


def test_omitted_rows_do_not_make_a_plain_function_seem_robust():
    @fo.batch_operator
    def below_15(fit, batch):
        return fit(batch, omit=batch.x >= 15)

    # This line cannot reach the data's offset, so its residuals must be centred.
    ray = fo.fitter(lambda x, y: (x @ y / (x @ x),), lambda params, x: params[0] * x)
    y = 2 * X + np.where(X <= 10, 3, -3.3) + wig(40) / 2
    residuals = (y - ray(X[:14], y[:14])(X))[:14]
    assert np.median(residuals) > residuals.mean() > 0
    fit = fo.bootstrap(below_15(ray), 2000, resample="residuals")(X, y)
    assert abs(np.mean(fit.interval(0.5)[0]) - fit[0]) < 0.2 * fit.stderr[0]
