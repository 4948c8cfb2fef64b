"""robust, transformed, bootstrap, cross_validated and best_of, and how they nest."""

from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats

import fitops as fo
from tests import simulations
from tests.common import close, decay, peak, plain_line, published, quiet, theil_sen, wig
from tests.users_operators import wrap

X = np.arange(1.0, 41)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=40)
LOG = (np.log, np.exp)
plain = fo.fitter(plain_line, fo.line)


def poly(degree):
    return fo.least_squares(fo.polynomial(degree))


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_agrees_with_rlm(loss):
    data = published(f"Stackloss{loss.title()}")
    fit = fo.with_r2(fo.robust(fo.linear_fit, loss))(data.x, data.y)
    close([fit.params, fit.stderr], [data.certified, data.certified_stderr], 1e-7)
    close([fit.r2, fit.rss], [fo.r2(fit)(data.x, data.y), np.sum((data.y - fit(data.x)) ** 2)])
    close(fo.robust(plain, loss)(data.x, data.y), data.certified, 1e-6)


@pytest.mark.parametrize("size", [1e3, 1e15])
@pytest.mark.parametrize("fitter", [fo.linear_fit, plain])
def test_how_far_an_outlier_lies_does_not_matter(fitter, size):
    close(
        fo.robust(fitter)(X, Y + size * (X == 1)),
        fo.robust(fo.linear_fit)(X, Y + 30 * (X == 1)),
        1e-6,
    )


def test_robust_nonlinear_solves_hubers_equations():
    y = peak(X, 5, 20, 4) + wig(40) / 5 + 40 * np.isin(X, [3, 33])
    fit = fo.robust(fo.least_squares(peak))(X, y)
    scale = np.median(np.abs(y - fit(X))) / 0.6745
    peer = optimize.least_squares(
        lambda p: peak(X, *p) - y,
        [5, 20, 4],
        loss="huber",
        f_scale=1.345 * scale,
        ftol=1e-15,
        xtol=1e-15,
    )
    close(fit, peer.x, 1e-6)


def test_robust_with_weights_scales_the_residuals():
    y, roots = Y + 30 * (X == 9), 1 / X
    scaled = fo.robust(fo.linear_fit)(np.c_[roots, X * roots], y * roots, intercept=0)
    for options in ({"weights": roots**2}, {"yerr": X}):
        fit = fo.robust(fo.linear_fit)(X, y, **options)
        close([fit, fit.stderr], [scaled[1:], scaled.stderr[1:]], 1e-7)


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


@pytest.mark.parametrize("fitter", [fo.linear_fit, plain])
def test_leave_one_out_is_press(fitter):
    leverage = 1 / 40 + (X - X.mean()) ** 2 / (40 * X.var())
    press = np.sum(((Y - np.polyval(np.polyfit(X, Y, 1), X)) / (1 - leverage)) ** 2)
    close(fo.cross_validated(fitter, folds=40)(X, Y).cv_r2, 1 - press / (40 * Y.var()))
    with pytest.raises(fo.FitError, match="fewer folds"):
        fo.cross_validated(fitter, folds=41)(X, Y)


def test_best_of_ranks_in_the_original_units_and_lists_failures():
    y = Y - 4
    candidates = [
        poly(0),
        fo.transformed(fo.linear_fit, y=LOG),
        fo.linear_fit,
        fo.fitter(partial(np.polyfit, deg=5), np.polyval),
    ]
    fit = fo.with_r2(fo.best_of(*candidates, criterion=fo.bic))(X, y)
    assert (fit.winner, [line.position for line in fit.ranking]) == (2, [2, 3, 0, 1])
    close([*fit, *fit.stderr], [*fo.linear_r2(X, y), *fo.linear_r2(X, y).stderr])
    close(
        fit.ranking[0].criterion,
        -2 * stats.norm.logpdf(y, fit(X), (fit.rss / 40) ** 0.5).sum() + 3 * np.log(40),
    )
    assert (fit.ranking[-1].status, "row 0" in fit.ranking[-1].reason) == ("invalid_data", True)
    with pytest.raises(fo.FitError, match="Every candidate failed"):
        fo.best_of(poly(1), poly(2))([1, 1, 1], [1, 2, 3])


def test_best_of_prefers_the_simplest_exact_fit():
    assert fo.best_of(*map(poly, (4, 3, 2, 1)))(X / 7, X**2 / 3).winner == 2


def test_best_of_in_a_batch():
    y = np.array([2 * X + wig(40), decay(X, 50, 9, 0) + wig(40), X * np.nan])
    fits = quiet(fo.each(fo.best_of(fo.linear_fit, fo.least_squares(decay))), X, y)
    assert fits.winner.tolist() == [0, 1, -1]
    assert np.isnan([fits.slope, fits.tau, fits.stderr.tau]).tolist() == [
        [0, 1, 1],
        [1, 0, 1],
        [1, 0, 1],
    ]
    assert list(fits.at(1).params.keys()) == ["amplitude", "tau", "offset"]
    close(np.array(fits.band(5))[:, 1], fo.least_squares(decay)(X, y[1]).band(5), 1e-6)
    close(fits.derive(lambda p: p.slope)[1], fits.stderr.slope)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_candidates_find_the_true_degree(loss):
    assert simulations.true_degree_share(200, loss) >= 0.7


@pytest.mark.parametrize(
    ("build", "cure"),
    [
        (lambda: fo.grouped(fo.rolling(poly(1), 5)), "by="),
        (lambda: fo.robust(theil_sen)(X, Y), r"fitter\(fitting_fn, fitted_fn\)"),
        (lambda: fo.best_of(fo.each(poly(1)), fo.grouped(poly(2))), r"each\(best_of"),
        (lambda: fo.each(fo.rolling(poly(1), 5), shared="c1"), "shared="),
        (lambda: fo.robust(los="huber"), "Did you mean 'loss'"),
        (lambda: fo.robust(poly(1), np.square), "no ψ function"),
        (lambda: fo.robust(poly(1), lambda u: 1 / (1 + u * u)), "no ψ function"),
        (lambda: fo.best_of(poly(1), criterion=fo.r2), "aicc"),
        (lambda: fo.best_of(poly(1), fo.robust(poly(2))), "robust and ordinary"),
        (lambda: fo.bootstrap(poly(1), draws=10**12), "1,000,000"),
        (lambda: fo.robust(poly(1), "cauchy"), "'huber' or 'bisquare'"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_cure(build, cure):
    with pytest.raises((TypeError, ValueError), match=cure):
        build()


def test_a_band_that_reaches_a_pole_is_infinite():
    fit = fo.transformed(fo.linear_fit, y=(np.reciprocal, np.reciprocal))(X, Y)
    low, high = fit.band(30, kind="prediction")
    close([low, high], [1 / fo.linear_fit(X, 1 / Y).band(30, kind="prediction")[1], np.inf])


def test_a_run_of_spikes_does_not_trap_a_robust_fit():
    y = decay(X, 3, 8, 1) + wig(40) / 10 + 20 * np.isin(X, [4, 21, 23, 24, 25, 28])
    close(fo.robust(fo.least_squares(decay), "bisquare")(X, y), [3, 8, 1], 0.05)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_tells_a_narrow_peak_from_a_spike(loss):
    x, shape = np.arange(80.0), fo.models.gaussian + fo.constant
    y = np.array([shape([60, centre, 0.9, 2], x) for centre in (20, 31.3, 47.5)])
    y += np.random.default_rng(1).normal(size=y.shape)
    for spike in (0, 150):
        fits = fo.each(fo.robust(fo.least_squares(shape), loss))(x, y + spike * (x == 66))
        close([fits.center, fits.height], [[20, 31.3, 47.5], [60] * 3], 0.1)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_settles_on_mostly_empty_bins(loss):
    x, shape = np.arange(120.0), fo.models.gaussian + fo.constant
    y = np.random.default_rng(2).poisson(shape([80, 70, 5, 0.05], x), (6, 120))
    fits = fo.each(fo.robust(fo.least_squares(shape), loss))(x, y)
    close(fits.center, [70] * 6, atol=1)
    assert (fits.stderr.center > 0.01).all()
    close(fo.robust(fo.linear_fit, loss)(X[:9], [5, 5, 5, 99, 5, 5, 120, 5, 5]), [5, 0], atol=1e-6)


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


def test_inverse_where_the_transformed_reading_is_zero():
    x = np.arange(1.0, 11)
    logs = np.random.default_rng(0).normal(0.3 * x - 1.5, 0.05)
    fit = fo.transformed(fo.linear_fit, y=(np.log, np.exp))(x, np.exp(logs))
    close(fit.inverse(1), fo.linear_fit(x, logs).inverse(0), 1e-6)
