"""r2, with_r2 and with_scores, above all on plain functions."""

from collections import namedtuple
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit
from toolz import curry, pipe

import fitops as fo
from tests.common import close, decay, exact_fit, plain_line, theil_sen, wig

X, Y = np.arange(1.0, 8), np.array([0.5, 2.5, 2, 4, 3.5, 6, 5.5])
W = np.array([1, 2, 3, 1, 2, 3, 1.0])


def test_textbook_case():
    close(fo.linear_r2(X, Y), [1 / 14, 47 / 56, 2209 / 2544], 1e-14)


def test_r2_scores_any_curve_and_is_never_clipped():
    assert fo.r2(np.poly1d([47 / 56, 1 / 14]))(X, Y) == pytest.approx(2209 / 2544)
    assert fo.r2(lambda x: 10)([1, 2, 3], [1, 2, 3]) == pytest.approx(1 - 194 / 2)
    assert np.isnan(fo.r2(lambda x: x)([1, 2, 3], [0.1] * 3))


def test_weighted_scores():
    fit = fo.linear_fit(X, Y, weights=W)
    residuals = Y - fit(X)
    close(fo.r2(fit)(X, Y, W), exact_fit(X, Y, weights=W)[-1])
    close(fo.rmse(fit)(X, Y, weights=W), np.average(residuals**2, weights=W) ** 0.5)
    close(fo.mae(fit)(X, Y, weights=W), np.average(abs(residuals), weights=W))


def test_a_curve_gets_floats_in_the_shape_given_and_other_x_unchanged():
    seen, frame, words = [], pd.DataFrame({"a": [1, 2, 3], "b": list("xyz")}), ["a", "b", "c"]
    for x in ([1, 2, 3], [[1], [2], [3]], frame, words):
        fo.r2(lambda given: seen.append(given) or [1, 2, 4])(x, [1, 2, 3])
    assert [(a.dtype, a.shape) for a in seen[:2]] == [(float, (3,)), (float, (3, 1))]
    assert seen[2] is frame
    assert seen[3] is words


@pytest.mark.parametrize(
    ("curve", "cause"),
    [
        (lambda x: np.outer(x, x), "shape"),
        (lambda x: np.log(x - 3.5), "row 0"),
        (lambda x: x * 1j, "complex"),
        (lambda x: None, "None"),
    ],
)
def test_bad_predictions_are_refused(curve, cause):
    with pytest.raises(fo.FitError, match=cause):
        fo.r2(curve)(X, Y)


def test_arguments_pass_through():
    expected = exact_fit(X, Y, 2)
    for fit in (
        fo.with_r2(np.polyfit, np.polyval)(X, Y, 2),
        fo.with_r2(np.polyfit, np.polyval)(X, Y, deg=2),
        fo.with_r2(partial(np.polyfit, deg=2), np.polyval)(X, Y),
        fo.with_r2(curry(np.polyfit, deg=2), np.polyval)(X, Y),
    ):
        close(fit, [*expected[2::-1], expected[3]])


Pair = namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    ("result", "names"),
    [
        ((1, 2), "p0 p1"),
        ([1, 2], "p0 p1"),
        (np.array([1, 2]), "p0 p1"),
        (1.5, "p0"),
        ({"a": 1, "b": 2}, "a b"),
        (Pair(1, 2), "a b"),
        (np.poly1d([2, 1]), "p0"),
    ],
)
def test_fitted_function_gets_exactly_what_was_returned(result, names):
    seen = []
    fit = fo.with_r2(lambda x, y: result, lambda params, x: seen.append(params) or x)(X, Y)
    assert seen[0] is result
    assert list(fit.params.keys()) == names.split()
    assert len(fit) == len(names.split()) + 1


def test_opaque_object_is_one_parameter():
    curve, score = fo.with_r2(partial(np.polynomial.Polynomial.fit, deg=1), lambda p, x: p(x))(X, Y)
    assert isinstance(curve, np.polynomial.Polynomial)
    close(score, 2209 / 2544)


def test_scipy_form_is_taken_as_a_model():
    t = np.arange(12.0)
    y = decay(t, 5, 3, 1) + wig(12) / 9
    fit = fo.with_r2(lambda x, y: curve_fit(decay, x, y, [4, 2, 0])[0], decay)(t, y)
    close(
        [fit.tau, fit.r2],
        [(own := fo.with_r2(fo.least_squares(decay), decay)(t, y)).tau, own.r2],
        1e-6,
    )
    with pytest.raises(TypeError, match=r"lambda params, x: polyval\(x, params\)"):
        fo.with_r2(plain_line, np.polynomial.polynomial.polyval)(X, Y)


def test_a_given_fitted_function_is_the_one_scored():
    fit = fo.with_r2(fo.linear_fit, lambda params, x: params[1] * x)(X, Y)
    close(fit.r2, fo.r2(lambda x: 47 / 56 * x)(X, Y))
    close([fit(2), fit.stderr.slope], [47 / 28, fo.linear_fit(X, Y).stderr.slope])


def test_a_plain_function_may_return_a_fit():
    fit = fo.with_r2(lambda x, y: fo.linear_r2(x, y, intercept=0), fo.line)(X, Y)
    close(fit, fo.linear_r2(X, Y, intercept=0))


@pytest.mark.parametrize("bind", [partial, curry])
def test_bound_options_keep_the_model_and_reach_the_scores(bind):
    fit = fo.with_r2(bind(fo.linear_fit, weights=W, intercept=1))(X, Y)
    close(
        [*fit, *fit.stderr], [*(same := fo.linear_r2(X, Y, weights=W, intercept=1)), *same.stderr]
    )


@pytest.mark.parametrize(
    ("fitter", "options", "hint"),
    [
        (fo.linear_r2, {"intercep": 0}, "intercept"),
        (fo.linear_r2, {"sigma": W}, "yerr"),
        (fo.with_r2(theil_sen, fo.line), {"weights": W}, "weights"),
        (fo.with_r2(np.polyfit, np.polyval), {"deg": 1, "weights": W}, r"np.sqrt\(weights\)"),
        (fo.with_r2(np.polyfit, np.polyval), {"degre": 1}, "deg"),
    ],
)
def test_no_keyword_is_dropped(fitter, options, hint):
    with pytest.raises(TypeError, match=hint):
        fitter(X, Y, **options)


def test_users_scores():
    def worst(curve):
        return lambda x, y: np.abs(y - curve(x)).max()

    def total(curve):
        return lambda x, y, weights=None: weights @ (y - curve(x)) ** 2

    close(fo.with_scores(fo.linear_fit, worst=worst)(X, Y).worst, 25 / 28)
    close((fit := fo.with_scores(fo.linear_fit, total=total)(X, Y, yerr=W)).total, fit.rss)
    with pytest.raises(TypeError, match="worst takes no weights"):
        fo.with_scores(fo.linear_fit, worst=worst)(X, Y, weights=W)


def test_plain_function_needs_a_fitted_function_and_has_no_errors():
    with pytest.raises(TypeError, match="fitted"):
        fo.with_r2(theil_sen)(X, Y)
    with pytest.raises(fo.FitError, match="bootstrap"):
        _ = fo.with_r2(theil_sen, fo.line)(X, Y).stderr


def test_plain_functions_cannot_change_the_callers_data():
    def vandal(x, y):
        result = plain_line(x, y)
        x[:], y[:] = 0, 0
        return result

    x, y = X.copy(), Y.copy()
    close(fo.with_r2(vandal, fo.line)(x, y), exact_fit(X, Y))
    close([x, y], [X, Y], 0)


def test_plain_functions_get_dataframes_and_labels():
    frame = pd.DataFrame({"site": list("aabbb"), "k": 1})
    means = fo.with_r2(
        lambda x, y: pd.Series(y).groupby(x.site.to_numpy()).mean(), lambda p, x: p[x.site]
    )
    fit = means(frame, [1, 3, 5, np.nan, 7], nan_policy="omit")
    close([fit.a, fit.b, fit.r2, *fit(frame[1:3])], [2, 6, 0.8, 2, 6])
    with pytest.raises(fo.FitError, match="text"):
        fo.with_r2(partial(np.polyfit, deg=1), np.polyval)(["a", "b"], [1, 2])


def test_on_points_ends_a_pipe():
    close(pipe(zip(X, Y), fo.on_points(fo.linear_r2)), exact_fit(X, Y))
    for points, cause in (([], "empty"), ([(1, 2, 3)], "pairs"), ([1, 2], "pairs")):
        with pytest.raises(fo.FitError, match=cause):
            fo.on_points(fo.linear_r2)(points)
