"""Plain functions and closures under every operator."""

import statistics
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy import interpolate, optimize, stats

import fitops as fo
from tests.common import close, decay, exact_fit, plain_line, quiet, theil_sen, wig
from tests.users_operators import wrap

X = np.linspace(1, 9, 40)
Y = 3 + 2 * X + X / 3 * wig(40)
LOG = (np.log, np.exp)


class Estimator:
    def fit(self, x, y):
        self.coefs = np.polyfit(x, y, 1)
        return self

    def predict(self, x):
        return np.polyval(self.coefs, x)


def test_a_result_that_can_predict_is_its_own_curve():
    close(fo.with_r2(Polynomial.fit)(X, Y, 2).r2, exact_fit(X, Y, 2)[-1])
    close(fo.each(fo.with_r2(Estimator().fit))(X, [Y, Y**2]).r2[0], exact_fit(X, Y)[-1])
    close(fo.robust(Estimator().fit)(X, Y)(5), fo.robust(fo.linear_fit)(X, Y)(5), 1e-7)
    close(
        fo.cross_validated(Estimator().fit)(X, Y).cv_r2,
        fo.cross_validated(fo.linear_fit)(X, Y).cv_r2,
    )
    assert fo.each(lambda x, y: lambda two, arguments: 0)(X, [Y, Y]).ok.all()


def test_bands_for_an_opaque_result():
    opaque, numeric = (fo.bootstrap(f, 200)(X, Y) for f in (Estimator().fit, fo.linear_fit))
    close(opaque.band([2, 5]), numeric.band([2, 5]))
    close(*(np.diff(fit.band(5, kind="prediction")) for fit in (opaque, numeric)), 0.03)
    with pytest.raises(fo.FitError, match="only bands"):
        _ = opaque.stderr
    y = np.sin(X) + wig(40) / 5
    spline = partial(interpolate.LSQUnivariateSpline, t=[3.5, 5, 6.5], bbox=[0, 10])
    low, high = fo.bootstrap(spline, 100, 3)(X, y).band(4)
    rows = np.sort(np.random.default_rng(3).integers(40, size=(100, 40)))
    close([low, high], np.quantile([spline(X[r], y[r])(4) for r in rows], [0.025, 0.975]))


def test_a_closure_gets_its_own_value_of_an_option_and_keeps_its_failures():
    y = np.array([decay(X, 5, 2, 1), decay(X, 4, 3, 2), 0 * X + 5]) + wig(40) / 9
    fitter, options = fo.least_squares(decay), {"offset": [1, 2, 5]}
    with pytest.warns(fo.FitWarning, match="1 no_signal") as caught:
        fits = fo.each(wrap(fitter))(X, y, **options)
    assert len(caught) == 1
    close(fits.tau[:2], quiet(fo.each(fitter), X, y, **options).tau[:2], 1e-6)
    flat = quiet(fo.each(wrap(fo.linear_r2)), 0 * X, y)
    assert (flat.status.tolist(), np.isnan(flat.slope).all()) == (["undetermined"] * 3, True)


def test_a_closure_may_choose_its_model():
    quadratic = fo.least_squares(fo.polynomial(2))
    fits = fo.each(lambda x, y: (quadratic if y[-1] > 50 else fo.linear_fit)(x, y))(X, [Y, Y**2])
    close([*fits.at(0), *fits.at(1)], [*exact_fit(X, Y)[:-1], *exact_fit(X, Y**2, 2)[:-1]])


def test_named_results_are_read_by_name():
    expected = exact_fit(X, Y)[-1]
    for function in (statistics.linear_regression, stats.linregress):
        fit = fo.each(fo.with_r2(function, fo.line))(X, [Y, Y]).at(1)
        close(fit.r2, expected)
        assert str(fit).startswith(f"y = {exact_fit(X, Y)[1]:.6g}x")
    with pytest.raises(fo.FitError, match="intercept and slope, not slope and offset"):
        fo.line(namedtuple("Line", "slope offset")(1, 2), X)
    start = namedtuple("Start", "tau amplitude")(3, 500)
    bounded = fo.least_squares(fo.models.decay, start, {"tau": (1, 9)})
    close(bounded(X, decay(X, 400, 2, 0)), [400, 2])


@pytest.mark.parametrize(
    "fitted",
    [
        fo.line,
        fo.polynomial(1),
        lambda p, x: p[0] + p[1] * x,
        lambda p, x: np.exp(p[0]) * x ** p[1],
    ],
)
@pytest.mark.parametrize(
    "inner", [fo.linear_fit, fo.fitter(plain_line, fo.line), wrap(fo.linear_fit)]
)
def test_a_fitted_function_in_either_units_gives_the_same_curve(inner, fitted):
    predicted = np.exp(np.polyval(np.polyfit(np.log(X), np.log(Y), 1), np.log(X)))
    loglog = fo.transformed(inner, x=np.log, y=LOG)
    for fitter in (loglog, wrap(loglog)):
        close(fo.with_r2(fitter, fitted)(X, Y).r2, 1 - np.mean((Y - predicted) ** 2) / Y.var())


@pytest.mark.parametrize(
    ("inner", "fitted"), [(plain_line, fo.line), (fo.linear_fit, lambda p, x: p[0] + p[1] * x**2)]
)
def test_without_a_curve_to_match_its_units_are_not_guessed(inner, fitted):
    with pytest.raises(TypeError, match=r"transformed\(fitter\(f, "):
        fo.with_r2(fo.transformed(inner, y=LOG), fitted)(X, Y)


def test_a_closure_keeps_its_bands_beside_its_own_model():
    for model in (fo.line, decay):
        fitter, y = fo.least_squares(model), decay(X, 5, 2, 1) + wig(40) / 9
        fit = fo.with_r2(wrap(fitter), model)(X, y)
        assert (fit.band(3), fit.components(3)) == (
            fitter(X, y).band(3),
            fitter(X, y).components(3),
        )


@pytest.mark.parametrize(
    "transform",
    [lambda v: v - v.mean(), lambda v: v / v.max(), lambda v: v - v[0], np.cumsum, np.gradient],
)
def test_a_transform_that_reads_other_rows_is_refused(transform):
    with pytest.raises(TypeError, match="one value at a time"):
        fo.transformed(fo.linear_fit, x=transform)(X, Y)


@pytest.mark.parametrize(
    "operator",
    [fo.bootstrap(draws=20), fo.bootstrap(draws=20, resample="residuals"), fo.robust],
)
def test_weights_hidden_in_a_closure_are_refused(operator):
    with pytest.raises(TypeError, match=r"values for each row|or their noise"):
        operator(lambda x, y: fo.linear_fit(x, y, weights=X**-2))(X, Y)


def test_hidden_weights_are_told_from_computed_ones():
    with pytest.raises(TypeError, match="values for each row"):
        fo.bootstrap(lambda x, y: np.polyfit(x, y, 1, w=1 / X), 20)(X, Y)
    computed = fo.bootstrap(lambda x, y: fo.linear_fit(x, y, weights=x**-2), 20)(X, Y)
    close(computed.stderr, fo.bootstrap(fo.linear_fit, 20)(X, Y, weights=X**-2).stderr)


def test_robust_with_a_users_psi():
    y = Y + 30 * (np.arange(40) % 9 == 0)
    huber, own = (
        fo.robust(fo.linear_fit, loss)(X, y)
        for loss in ("huber", lambda u: 7 * np.clip(u, -1.345, 1.345))
    )
    close([own, own.stderr], [huber, huber.stderr], 1e-7)

    def cauchy(u):
        return u / (1 + (u / 2.385) ** 2)

    for inner in (fo.linear_fit, fo.fitter(plain_line, fo.line)):
        fit = fo.robust(inner, cauchy)(X, y)
        scale = 2.385 * np.median(np.abs(y - fit(X))) / 0.6745
        peer = optimize.least_squares(
            lambda p: p[0] + p[1] * X - y,
            [3, 2],
            loss="cauchy",
            f_scale=scale,
            ftol=1e-15,
            xtol=1e-15,
        )
        close(fit, peer.x, 1e-6)
    ranked = [
        fo.robust(fo.best_of(fo.linear_fit, fo.least_squares(fo.constant)), loss)(X, y)
        for loss in ("huber", lambda u: np.clip(u, -1.345, 1.345))
    ]
    close(*([line.criterion for line in fit.ranking] for fit in ranked), 1e-5)


def cv_r2_by_hand(x, y, labels, degree=1):
    predicted = np.empty(len(y))
    for label in set(labels):
        held = labels == label
        predicted[held] = np.polyval(np.polyfit(x[~held], y[~held], degree), x[held])
    return 1 - np.mean((y - predicted) ** 2) / y.var()


def test_cross_validation_on_the_users_own_folds():
    labels, y = np.repeat(list("cadb"), [5, 15, 10, 10]), np.sqrt(Y)
    fitter = fo.cross_validated(fo.linear_fit, folds=labels)
    close(fitter(X, y).cv_r2, cv_r2_by_hand(X, y, labels))
    kept = np.arange(40) % 7 > 0
    fits = fo.each(fitter)(X, [y, np.where(kept, y, np.nan)], nan_policy="omit")
    close(fits.cv_r2[1], cv_r2_by_hand(X[kept], y[kept], labels[kept]))
    close(fo.grouped(fitter)(X, y, by=kept).cv_r2[1], fits.cv_r2[1])
    close(fo.rolling(fitter, 25)(X, y).cv_r2[30], cv_r2_by_hand(X[6:31], y[6:31], labels[6:31]))
    with pytest.raises(ValueError, match="40 labels, but there are 39 rows"):
        fitter(X[1:], y[1:])
    with pytest.raises(fo.FitError, match="one label"):
        fo.cross_validated(fo.linear_fit, folds=[1] * 40)(X, y)
    with pytest.raises(fo.FitError, match="folds is missing in row 1"):
        fo.cross_validated(fo.linear_fit, folds=[1, None, 2])


def test_best_of_by_cross_validation():
    y, labels = (X - 4) ** 2 + wig(40), np.arange(40) // 10
    polynomials = [fo.least_squares(fo.polynomial(degree)) for degree in (1, 2, 7)]
    expected = sorted((cv_r2_by_hand(X, y, labels, degree) for degree in (1, 2, 7)), reverse=True)
    for form in (lambda f: f, wrap):
        fit = fo.best_of(
            *(form(fo.cross_validated(f, labels)) for f in polynomials), criterion="cv_r2"
        )(X, y)
        assert fit.winner == 1
        close(
            [fit.cv_r2, *(line.criterion for line in fit.ranking)], [expected[0], *expected], 1e-6
        )
    assert (
        fo.best_of(theil_sen_line, partial(Polynomial.fit, deg=2), criterion="cv_r2")(X, y).winner
        == 1
    )


theil_sen_line = fo.fitter(theil_sen, fo.line)
