"""`xerr=` against ODRPACK and York, and `ycov=` against SciPy and the textbook formula."""

import numpy as np
import pytest
import statsmodels.api as sm
from odrpack import odr_fit
from scipy.optimize import curve_fit

import fitops as fo
from tests import simulations
from tests.common import close, decay, peak

T = np.linspace(0, 10, 40)
COV = 0.01 * 0.6 ** np.abs(np.subtract.outer(range(40), range(40)))
Y = decay(T, 5, 2.5, 1) + np.linalg.cholesky(COV) @ np.random.default_rng(0).normal(size=40)
fit_decay = fo.least_squares(decay)


def test_pearsons_data_with_yorks_weights():
    """York (1966); the answers are those of York, Evensen, Martínez and Delgado (2004)."""
    x = [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    wx = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1])
    wy = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500])
    fit = fo.with_scores(fo.linear_fit, deviance=fo.deviance)(x, y, xerr=wx**-0.5, yerr=wy**-0.5)
    close([*fit, *fit.stderr], [5.47991, -0.480533, 11.8664, 0.294971, 0.057985], 1e-5)
    assert fit.rss == pytest.approx(fit.deviance)


@pytest.mark.parametrize(
    ("model", "truth"), [(decay, [5, 2.5, 1]), (peak, [4, 5, 1.2])], ids=["decay", "peak"]
)
@pytest.mark.parametrize("seed", range(2))
def test_curves_are_odrpacks(model, truth, seed):
    rng = np.random.default_rng(seed)
    xerr, yerr = rng.uniform(0.05, 0.2, 40), rng.uniform(0.05, 0.15, 40)
    x, y = rng.normal(T, xerr), rng.normal(model(T, *truth), yerr)
    peer = odr_fit(
        lambda x, p: model(x, *p), x, y, np.array(truth, float), weight_x=xerr**-2,
        weight_y=yerr**-2, sstol=1e-15, partol=1e-13, diff_scheme="central", maxit=500,
    )  # fmt: skip
    fit = fo.with_scores(fo.least_squares(model), deviance=fo.deviance)(x, y, xerr=xerr, yerr=yerr)
    close(fit, [*peer.beta, peer.sum_square], 3e-6)
    close(list(fit.stderr), np.sqrt(peer.cov_beta.diagonal()), 1e-4)


def test_a_users_operator_sees_x_as_it_was_measured():
    up_to = fo.batch_operator(lambda fit, batch: fit(batch, omit=batch.x > T[20]))
    errors = {"xerr": 0.3, "yerr": 0.1}
    close(
        fo.with_r2(up_to(fit_decay))(T, Y, **errors).params,
        fit_decay(T[:21], Y[:21], **errors),
        1e-6,
    )


def test_a_row_near_a_peak_goes_to_the_nearer_flank():
    rng, t = np.random.default_rng(2), np.linspace(0, 10, 30)
    x, y = rng.normal(t, 0.3), rng.normal(peak(t, 5, 5, 1), 0.05)
    fit, at = (
        fo.least_squares(peak)(x, y, xerr=0.3, yerr=0.05),
        np.linspace(-2, 12, 100_000)[:, None],
    )
    squares = ((at - x) / 0.3) ** 2 + ((peak(at, *fit) - y) / 0.05) ** 2
    close(fit.rss, squares.min(axis=0).sum(), 1e-4)


def test_refits_that_swing_back_and_forth_still_settle():
    """The top of this peak is known only through errors in x, and whole steps overshoot it."""
    rng, t = np.random.default_rng(4), np.linspace(0, 10, 30)
    xerr, yerr = rng.uniform(0.1, 0.4), rng.uniform(0.03, 0.2)
    x, y = rng.normal(t, xerr), rng.normal(peak(t, 5, 5, 0.8), yerr)
    peer = odr_fit(
        lambda x, p: peak(x, *p), x, y, np.array([5, 5, 0.8]), weight_x=xerr**-2,
        weight_y=yerr**-2, sstol=1e-15, maxit=500,
    )  # fmt: skip
    close(fo.least_squares(peak)(x, y, xerr=xerr, yerr=yerr), peer.beta, 1e-4)


def test_exact_x_gives_the_ordinary_fit():
    close(fit_decay(T, Y, xerr=0, yerr=0.1), fit_decay(T, Y, yerr=0.1), 1e-6)


def test_intervals_cover_under_errors_in_x():
    assert 0.93 <= simulations.errors_in_x_coverage(1500, seed=0) <= 0.97


def test_a_correlated_line_is_generalised_least_squares():
    design = np.c_[np.ones(40), T]
    covariance = np.linalg.inv(design.T @ np.linalg.solve(COV, design))
    params = covariance @ design.T @ np.linalg.solve(COV, Y)
    left = Y - design @ params
    fit = fo.with_scores(fo.linear_fit, deviance=fo.deviance)(T, Y, ycov=COV)
    close(fit, [*params, left @ np.linalg.solve(COV, left)])
    close(fit.covariance, covariance)


def test_a_correlated_curve_is_curve_fits():
    params, covariance = curve_fit(decay, T, Y, [5, 2, 1], COV, True, ftol=1e-14, xtol=1e-14)
    fit = fit_decay(T, Y, ycov=COV)
    close(fit, params, 1e-6)
    close(fit.covariance, covariance, 1e-4)


def test_an_omitted_row_leaves_the_matrix():
    kept = np.arange(40) != 7
    fit = fit_decay(T, np.where(kept, Y, np.nan), ycov=COV, nan_policy="omit")
    close(fit, fit_decay(T[kept], Y[kept], ycov=COV[np.ix_(kept, kept)]), 1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xerr": 0.1}, "xerr.*yerr"),
        ({"xerr": -0.1, "yerr": 1}, "xerr"),
        ({"xerr": [1, 2], "yerr": 1}, "xerr"),
        ({"ycov": COV[:5]}, "shape"),
        ({"ycov": np.triu(COV)}, "not symmetric"),
        ({"ycov": np.ones((40, 40))}, "not positive definite"),
        ({"ycov": -COV}, "positive diagonal"),
        ({"ycov": COV, "yerr": 1}, "not both"),
    ],
)
def test_bad_errors_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fo.linear_fit(T, Y, **options)


@pytest.mark.parametrize("fitter", [fo.robust(fit_decay), fo.bootstrap(fit_decay, 20)], ids=repr)
def test_operators_that_treat_rows_alone_refuse_correlations(fitter):
    with pytest.raises(TypeError, match="ycov"):
        fitter(T, Y, ycov=COV)


def test_a_large_covariance_is_statsmodels_gls():
    t = np.arange(150.0)
    cov = 0.7 ** np.abs(t - t[:, None]) * np.outer(1 + t / 99, 1 + t / 99)
    peer = sm.GLS(t + np.sin(t), sm.add_constant(t), cov).fit()
    fit = fo.linear_fit(t, t + np.sin(t), ycov=cov)
    close([*fit, fit.rss], [*peer.params, peer.ssr], 1e-9)
