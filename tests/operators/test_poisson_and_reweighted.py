"""`poisson`, `reweighted` and `deviance`, against statsmodels and the likelihood itself."""

import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import curve_fit, minimize

import fitops as fo
from tests import simulations
from tests.common import close, decay, peak, plain_line, quiet

X = np.linspace(1, 10, 40)
T = np.arange(64) / 4
lifetime = fo.poisson(fo.least_squares(decay))


def counts(seed, background=0.5, size=None):
    return np.random.default_rng(seed).poisson(decay(T, 50, 2.5, background), size)


def glm(y, family):
    with warnings.catch_warnings(action="ignore", category=sm.tools.sm_exceptions.DomainWarning):
        model = sm.GLM(y, sm.add_constant(X), family(sm.families.links.Identity()))
    return model.fit(tol=1e-13, maxiter=500)


def most_likely(y, bounds=None):
    def cost(p):
        return -stats.poisson.logpmf(y, decay(T, *p)).sum()

    settings = {"xatol": 1e-9, "fatol": 1e-13, "maxiter": 5000}
    return minimize(cost, [50, 2.5, 0.5], method="Nelder-Mead", bounds=bounds, options=settings)


@pytest.mark.parametrize("seed", range(3))
def test_poisson_line_is_the_glm(seed):
    y = np.random.default_rng(seed).poisson(1 + 0.8 * X)
    peer = glm(y, sm.families.Poisson)
    fit = fo.with_scores(
        fo.poisson(fo.linear_fit), deviance=fo.deviance, aic=fo.aic, bic=fo.bic, r2=fo.r2
    )(X, y)
    close(fit.params, peer.params, 1e-6)
    close(list(fit.stderr), peer.bse, 1e-6)
    close([fit.deviance, fit.aic, fit.bic], [peer.deviance, peer.aic, peer.bic_llf], 1e-8)
    close(fit.r2, 1 - np.sum((y - peer.mu) ** 2) / np.sum((y - y.mean()) ** 2), 1e-6)
    close(list(fit.interval()), peer.conf_int(), 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_relative_errors_are_the_gamma_glm(seed):
    y = (2 + 3 * X) * np.random.default_rng(seed).gamma(25, 1 / 25, 40)
    peer, fit = glm(y, sm.families.Gamma), fo.reweighted(fo.linear_fit, np.square)(X, y)
    close(fit.params, peer.params, 1e-6)
    close(list(fit.stderr), peer.bse, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_lifetime_with_no_start_is_the_most_likely(seed):
    y = counts(seed)
    assert (y == 0).any()
    close(lifetime(T, y).params, most_likely(y).x, 1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_mean_stays_positive_where_there_is_no_background(seed):
    y = counts(seed, background=0)
    fit = lifetime(T, y)
    assert (fit(T) > 0).all()
    assert 0.05 < fit.stderr.tau < 0.3
    assert -stats.poisson.logpmf(y, fit(T)).sum() <= most_likely(y, [(0, None)] * 3).fun + 1e-5


def test_stray_counts_in_a_tail_do_not_keep_the_fit_swinging():
    """For a bare Gaussian on even bins, the most likely centre and sd are the counts' moments."""
    x = np.linspace(0, 20, 80)
    y = np.random.default_rng(7).poisson(peak(x, 4, 9, 0.7), (40, 80))
    fits = fo.each(fo.poisson(fo.least_squares(fo.models.gaussian)))(x, y)
    centres = y @ x / y.sum(axis=1)
    close([fits.center, fits.sd], [centres, (y @ x**2 / y.sum(axis=1) - centres**2) ** 0.5], 1e-5)


def test_a_bounded_background_ends_on_its_bound():
    y = np.random.default_rng(1).poisson(decay(T, 50, 2.5, 0)) * (T < 9)
    fit = quiet(fo.poisson(fo.least_squares(decay, bounds={"offset": (0, None)})), T, y)
    assert fit.status == "at_bound"
    close(fit.params, most_likely(y, [(0, None)] * 3).x, 1e-5, 1e-7)


def test_a_plain_fitter_that_takes_weights():
    def weighted_line(x, y, weights):
        return np.polyfit(x, y, 1, w=np.sqrt(weights))

    y = np.random.default_rng(0).poisson(1 + 0.8 * X)
    fit = fo.with_r2(fo.poisson(weighted_line), np.polyval)(X, y)
    close(fit.params[::-1], glm(y, sm.families.Poisson).params, 1e-6)
    with pytest.raises(TypeError, match="weights"):
        fo.with_r2(fo.poisson(plain_line), fo.line)(X, y)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_relative_errors_have_no_unit(unit):
    y = (5 + X**2) * np.random.default_rng(2).gamma(5, 1 / 5, 40)
    fitter = fo.reweighted(fo.linear_fit, np.square)
    close(np.divide(fitter(X, y * unit), unit), fitter(X, y), 1e-7)


def test_rows_that_a_users_operator_omits_leave_the_likelihood():
    after = fo.batch_operator(lambda fit, batch: fit(batch, omit=batch.x < 1))
    y, fitter = counts(0), fo.poisson(after(fo.least_squares(decay)))
    found, expected = fo.profiled(fitter)(T, y), fo.profiled(lifetime)(T[4:], y[4:])
    close(found.interval().tau, expected.interval().tau, 1e-5)


def test_members_are_as_their_own_fits():
    y = counts(5, size=(6, 64))
    y[2, 7] = -1
    fits = quiet(fo.each(fo.with_r2(lifetime)), T, y)
    assert list(fits.ok) == [True, True, False, True, True, True]
    for i in (0, 5):
        alone = fo.with_r2(lifetime)(T, y[i])
        close([*fits.at(i), *fits.at(i).stderr], [*alone, *alone.stderr], 1e-5)


def test_a_shared_lifetime_is_the_most_likely():
    y = counts(6, size=(2, 64))

    def cost(p):
        return -sum(
            stats.poisson.logpmf(y[i], decay(T, p[i], p[2], p[3 + i])).sum() for i in (0, 1)
        )

    fits = fo.each(lifetime, shared="tau")(T, y)
    found = [*fits.amplitude, fits.tau[0], *fits.offset]
    assert cost(found) <= minimize(cost, found, method="Nelder-Mead").fun + 1e-7


def test_deviance_is_the_rss_or_chi2_otherwise():
    y = 2 * X + np.sin(X)
    rss = np.polyfit(X, y, 1, full=True)[1][0]
    scored = fo.with_scores(fo.linear_fit, deviance=fo.deviance)
    close([scored(X, y).deviance, scored(X, y, yerr=0.5).deviance], [rss, 4 * rss])


def test_intervals_cover_a_lifetime_from_500_counts():
    assert 0.93 <= simulations.lifetime_coverage(1500, seed=0) <= 0.97


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lifetime(T, counts(0) - 1), "negative in row"),
        (lambda: lifetime(T, counts(0), yerr=1), "cannot have yerr"),
        (lambda: fo.poisson(fo.transformed(fo.linear_fit, y=(np.log, np.exp)))(X, X), "transform"),
        (lambda: fo.reweighted(fo.linear_fit, np.negative)(X, X + np.sin(X)), "not positive"),
        (lambda: fo.reweighted(fo.linear_fit, lambda m: m[:2])(X, X), "for each prediction"),
        (lambda: fo.reweighted(fo.linear_fit, 2), "variance"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_relative_errors_so_large_that_whole_steps_would_fling_the_curve():
    x, y = np.linspace(1, 100, 8), [2, 1894, 13492, 65335, 22751, 284961, 473562, 1169440]
    family = sm.families.Gamma(sm.families.links.Log())
    level, power = sm.GLM(y, sm.add_constant(np.log(x)), family).fit(tol=1e-13).params
    fit = quiet(fo.reweighted(fo.least_squares(fo.models.power_law), np.square), x, y)
    close(fit, [np.exp(level), power], 1e-5)


def test_a_plain_function_settles_on_stray_counts_in_a_peaks_tails():
    def by_scipy(x, y, weights):
        return curve_fit(peak, x, y, [8, 5, 1], weights**-0.5, ftol=1e-13)[0]

    x = np.linspace(0, 10, 40)
    counts = np.random.default_rng(2).poisson(peak(x, 8, 5, 1))
    counts[[3, 36]] = 1
    fit = fo.poisson(fo.fitter(by_scipy, peak))(x, counts)
    close(fit, fo.poisson(fo.least_squares(peak))(x, counts), 1e-3)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
@pytest.mark.parametrize("mean", [0.1, 0.55, 2, 10])
def test_a_robust_fit_to_clean_counts_has_no_bias(loss, mean):
    counts = np.random.default_rng(0).poisson(mean, 20_000)
    fit = fo.robust(fo.poisson(fo.least_squares(fo.constant)), loss)(range(20_000), counts)
    assert abs(fit.level - counts.mean()) < fit.stderr.level


def test_no_band_predicts_a_negative_count():
    fit = fo.poisson(fo.least_squares(fo.constant))(range(4), [0, 1, 0, 1])
    assert fit.band(0, kind="prediction")[0] == 0


def test_a_robust_fit_to_counts_that_scatter_more_than_they_should():
    x = np.linspace(0, 1, 200)
    counts = np.random.default_rng(0).normal(1e6 * (1 + x), 3e4).round()
    fit = fo.robust(fo.poisson(fo.linear_fit), "bisquare")(x, counts)
    close(fit, fo.linear_fit(x, counts), 0.005)


def test_a_plain_function_is_as_robust_on_counts():
    x = np.linspace(0, 1, 50)
    counts = np.random.default_rng(0).poisson(5 + 20 * x) + 90 * (np.arange(50) == 9)
    plain = fo.fitter(lambda x, y, weights: np.polyfit(x, y, 1, w=weights**0.5)[::-1], fo.line)
    close(*(fo.robust(fo.poisson(f))(x, counts) for f in (plain, fo.linear_fit)), 1e-6)
