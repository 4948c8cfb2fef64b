"""When y changes units, so does all that is measured in them. The peers fit the transformed y."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

import fitops as fo
from tests.common import close
from tests.users_operators import unchanged, wrap

X = np.linspace(0.1, 1, 40)
DESIGN = sm.add_constant(X)
NOISE = np.random.default_rng(0).normal(0, 0.2, (200, 40))
Y = np.exp(1 + 4 * X + NOISE[0])
in_logs = fo.transformed(y=(np.log, np.exp))
growth = fo.least_squares(fo.models.exponential)
# A transform, its inverse and its derivative.
TRANSFORMS = {
    "log": (np.log, np.exp, lambda y: 1 / y),
    "root": (np.sqrt, np.square, lambda y: 0.5 / np.sqrt(y)),
    "falling": (lambda y: 9 - np.log10(y), lambda v: 10 ** (9 - v), lambda y: 1 / y / np.log(10)),
    "untraced": (lambda y: np.array(y) / 50, lambda v: np.array(v) * 50, lambda y: 0 * y + 0.02),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("weights", [None, X])
def test_criteria_are_of_the_likelihood_of_y_itself(name, weights):
    forth, back, slope = TRANSFORMS[name]
    y = Y + 20
    peer = sm.WLS(forth(y), DESIGN, 1.0 if weights is None else weights).fit()
    misfit = -2 * (peer.llf + np.log(slope(y)).sum())
    fitter = fo.transformed(fo.linear_fit, y=(forth, back))
    for form in (fitter, wrap(fitter), unchanged(fitter)):
        scored = fo.with_scores(form, aic=fo.aic, aicc=fo.aicc, bic=fo.bic)
        fit = fo.each(scored)(X, [y, y + 1], weights=weights).at(0)
        close(fit.scores, misfit + np.array([6, 6 + 24 / 36, 3 * np.log(40)]), 1e-7)
    opened = fo.Fit.from_json(fit.to_json(), fitter)
    close(fo.aic(opened)(X, y, weights), misfit + 6, 1e-7)


def test_two_transforms_and_absolute_errors():
    twice = fo.transformed(in_logs(fo.linear_fit), y=(np.sqrt, np.square))
    close(fo.aic(twice(X, Y))(X, Y), fo.aic(in_logs(fo.linear_fit)(X, Y))(X, Y), 1e-7)
    fit = fo.with_scores(in_logs(fo.linear_fit), aic=fo.aic)(X, Y, yerr=0.2 * Y)
    close(fit.aic, sm.OLS(np.log(Y), DESIGN).fit().ssr / 0.04 + 4, 1e-7)


def test_counts_that_were_given_as_rates_keep_their_likelihood():
    counts = np.random.default_rng(0).poisson(Y)
    per_minute = fo.transformed(fo.poisson(growth), y=(lambda v: 64 * v, lambda v: v / 64))
    fit = fo.with_scores(per_minute, aic=fo.aic, deviance=fo.deviance)(X, counts / 64)
    peer = sm.GLM(counts, DESIGN, sm.families.Poisson()).fit()
    close(fit.scores, [peer.aic, peer.deviance], 1e-6)


@pytest.mark.parametrize("form", [lambda f: f, fo.robust])
def test_best_of_chooses_the_units_in_which_the_noise_is_even(form):
    choose = fo.each(form(fo.best_of(growth, in_logs(fo.linear_fit))))
    curve = np.exp(1 + 4 * X)
    assert (choose(X, curve * np.exp(NOISE)).winner == 1).mean() > 0.97
    assert (choose(X, curve + 4 * NOISE).winner == 0).mean() > 0.97


@pytest.mark.parametrize(
    ("forth", "back", "slope", "moved"),
    [
        (special.logit, special.expit, lambda y: 1 / y / (1 - y), 40 * X - 22),
        (lambda y: np.log(y - 1e6), lambda v: np.exp(v) + 1e6, lambda y: 1 / (y - 1e6), 4 * X),
        (np.log, np.exp, lambda y: 1 / y, 90 * X - 60),
        (lambda y: np.log(y + 1), np.expm1, lambda y: 1 / (y + 1), 20 * X - 2),
    ],
)
def test_the_jacobian_near_the_edge_of_a_domain(forth, back, slope, moved):
    y = back(moved + NOISE[0] * (X > 0.1))
    peer = sm.OLS(forth(y), DESIGN).fit()
    fit = fo.with_scores(fo.transformed(fo.linear_fit, y=(forth, back)), aic=fo.aic)(X, y)
    close(fit.aic, 6 - 2 * (peer.llf + np.log(slope(y)).sum()), 1e-5)


def test_a_root_has_no_likelihood_at_an_empty_bin():
    y = np.round(np.arange(40.0) ** 2 / 40 * np.exp(NOISE[0] / 9))
    root = fo.transformed(y=(np.sqrt, np.square))
    candidates = fo.least_squares(fo.constant), fo.linear_fit
    with pytest.raises(fo.FitError, match=r"no slope.*transformed\(best_of"):
        fo.best_of(*map(root, candidates))(X, y)
    assert root(fo.best_of(*candidates))(X, y).winner == 1
    assert fo.best_of(*map(root, candidates), criterion="cv_r2")(X, y).winner == 1


@pytest.mark.parametrize("form", [lambda f: f, wrap, unchanged])
@pytest.mark.parametrize("of_x", [None, lambda x: 2 * x])
def test_errors_in_x_meet_y_in_the_fits_units(form, of_x):
    fitter = fo.transformed(form(fo.linear_fit), of_x, (np.log, np.exp))
    fit = fo.with_scores(fitter, deviance=fo.deviance)(X, Y, yerr=0.05 * Y, xerr=0.1 + X / 9)
    stretch = 2 if of_x else 1
    expected = fo.linear_fit(stretch * X, np.log(Y), yerr=0.05, xerr=stretch * (0.1 + X / 9))
    close([*fit, fit.rss, *fit.stderr], [*expected, *[expected.rss] * 2, *expected.stderr], 1e-6)
    close(fo.Fit.from_json(fit.to_json(), fitter).band(0.5), fit.band(0.5))


@pytest.mark.parametrize("noise", [{}, {"weights": X}, {"yerr": 0.2 * Y * (1 + X)}])
@pytest.mark.parametrize("resample", ["rows", "residuals"])
@pytest.mark.parametrize("inner", [fo.linear_fit, fo.robust(fo.linear_fit)])
def test_a_bootstrap_is_that_of_the_transformed_data(inner, resample, noise):
    bootstrap = fo.bootstrap(draws=25, resample=resample)
    in_log_units = {"yerr": noise["yerr"] / Y} if "yerr" in noise else noise
    expected = bootstrap(inner)(
        X[:20], np.log(Y[:20]), **{k: v[:20] for k, v in in_log_units.items()}
    )
    for form in (in_logs(inner), wrap(in_logs(inner))):
        fit = bootstrap(form)(X[:20], Y[:20], **{k: v[:20] for k, v in noise.items()})
        close(fit.stderr, expected.stderr, 1e-5)
        kind = "confidence" if noise else "prediction"
        close(np.log(fit.band([0.2, 2], kind=kind)), expected.band([0.2, 2], kind=kind), 1e-5)


def test_each_members_residuals_are_drawn_in_its_winners_units():
    y = [Y, np.exp(1 + 4 * X) + 2 * NOISE[1]]
    bootstrap = fo.bootstrap(draws=40, resample="residuals")
    fits = fo.each(bootstrap(fo.best_of(growth, in_logs(fo.linear_fit))))(X, y)
    for i, winner in enumerate([in_logs(fo.linear_fit), growth]):
        alone, fit = bootstrap(winner)(X, y[i]), fits.at(i)
        close(fit.stderr, alone.stderr, 1e-5)
        close(fit.band(1, kind="prediction"), alone.band(1, kind="prediction"), 1e-5)


def test_compare_needs_the_same_transform():
    simple = in_logs(fo.linear_fit)(X, Y, intercept=1)
    test = sm.OLS(np.log(Y), DESIGN).fit().f_test("const = 1")
    close(fo.compare(simple, in_logs(fo.linear_fit)(X, Y)).p_value, stats.f.sf(test.fvalue, 1, 38))
    with pytest.raises(fo.FitError, match="same units"):
        fo.compare(simple, fo.transformed(fo.linear_fit, y=(np.log10, lambda v: 10**v))(X, Y))
