"""`Fit` as an object, and its tables."""

import gc
import io
import pickle
import re
import weakref

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fitops as fo
from tests.common import close, decay, plain_line, wig

X = np.arange(1.0, 21)
Y = decay(X, 9, 6, 2) + wig(20) / 5
FITTERS = [
    fo.linear_r2,
    fo.least_squares(fo.basis(np.sqrt, np.log)),
    fo.with_r2(fo.least_squares(decay)),
    fo.with_r2(plain_line, fo.line),
    fo.bootstrap(fo.transformed(fo.robust(fo.linear_fit), y=(np.log, np.exp)), draws=20),
    fo.best_of(fo.linear_fit, fo.least_squares(fo.models.decay + fo.constant)),
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("fitter", FITTERS, ids=repr)
def test_a_fit_pickles_cannot_change_and_lets_go_of_the_data(fitter):
    x, y = X.copy(), Y.copy()
    fit, alive = fitter(x, y), [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [ref() for ref in alive] == [None, None]
    text, copy = str(fit), pickle.loads(pickle.dumps(fit))
    assert (copy, str(copy), copy(3)) == (fit, text, fit(3))
    for target in (fit, fit.params):
        with pytest.raises(AttributeError):
            target.slope = 1


def test_a_batch_lets_go_of_the_data():
    for fitter in FITTERS[:4]:
        x, y, pins = X.copy(), np.array([Y, 2 * Y]), np.array([1.0, 2.0])
        options = {"intercept": pins} if fitter is fo.linear_r2 else {}
        fits = fo.each(fitter)(x, y, **options)
        before = fits(X), *fits
        x[:], y[:], pins[:] = 0, 0, 0
        assert all(map(np.array_equal, before, (fits(X), *fits)))


def test_views_of_a_fit():
    fit = fo.linear_r2([0, 1, 2, 3], [1, 2, 4, 5])
    assert repr(fit) == "Fit(intercept=0.9, slope=1.4, r2=0.98)"
    assert str(fit).splitlines()[0] == "y = 1.4x + 0.9"
    assert (len(fit), fit[-1], fit[:2], fit["slope"]) == (3, fit.scores.r2, fit.params, fit.slope)
    assert fit.to_dict() == pytest.approx(
        {
            "intercept": 0.9,
            "slope": 1.4,
            "intercept_stderr": 0.07**0.5,
            "slope_stderr": 0.02**0.5,
            "r2": 0.98,
            "n_points": 4,
            "status": "ok",
        }
    )
    assert [fit(np.ones(shape)).shape for shape in [(0,), (3,), (3, 1), (2, 3)]] == [
        (0,),
        (3,),
        (3,),
        (2, 3),
    ]
    with pytest.raises(AttributeError, match="Did you mean 'slope'"):
        _ = fit.slop


def test_only_an_ambiguous_use_of_a_name_raises():
    def f(x, r2, start, count, rss):
        return r2 + start * x + count * x**2 + rss * x**3

    fit = fo.with_r2(fo.least_squares(f))(X, f(X, 1, 2, 3, 4))
    close(
        [fit.params["r2"], fit.start, fit.params.count, fit.params.rss, fit.scores.r2],
        [1, 2, 3, 4, 1],
    )
    for use in (
        lambda: fit.r2,
        lambda: fit.rss,
        fit.to_dict,
        lambda: fo.least_squares(f)(X, Y, start=[1] * 4),
        lambda: fo.least_squares(f)(X, Y, start=1),
    ):
        with pytest.raises(ValueError, match="ambiguous"):
            use()


@pytest.mark.parametrize(
    "model",
    [
        fo.polynomial(3),
        fo.models.gaussian + fo.line,
        fo.models.logistic,
        lambda x, a, b: a - b / (x - 1990) ** 2,
    ],
)
def test_the_printed_equation_is_the_curve(model):
    x = X + 2000
    fit = fo.least_squares(model)(x, Y + 3 * np.exp(-((X - 8) ** 2) / 8))
    text = str(fit).splitlines()[0].removeprefix("y = ")
    for printed, python in {
        "·": "*",
        "²": "**2",
        "³": "**3",
        "^": "**",
        **{f"{d}x": f"{d}*x" for d in range(10)},
    }.items():
        text = text.replace(printed, python)
    close(eval(text, {"x": x, "exp": np.exp}), fit(x), atol=0.1)


def test_names_stay_text():
    names = ["<script>", r"$\bad{$", "_hidden"]
    table = pd.DataFrame(dict(zip(names, [X, X**2, Y])))
    fit = fo.linear_r2(table[names[:2]], Y)
    for html in (
        fit._repr_html_(),
        fo.grouped(fo.linear_r2)(X, Y, by=["<script>"] * 20)._repr_html_(),
    ):
        assert "&lt;script&gt;" in html
        assert "<script>" not in html
    for axes in (fo.plot(table[names[:2]], table[names[1]], fit), fo.plot(table[names[1]], Y)):
        axes.figure.savefig(io.BytesIO())  # mathtext would raise here
    assert axes.get_xlabel() == names[1]


def test_a_failed_fit_leaves_its_best_curve_to_look_at():
    with pytest.raises(fo.FitError, match="cannot determine") as caught:
        fo.least_squares(lambda x, a, k, c: a * np.exp(c - k * x))(X, 3 * np.exp(-X / 5))
    best = caught.value.fit
    close(best([0, 5]), [3, 3 / np.e], 1e-6)
    assert (best.ok, best.status) == (False, "undetermined")
    close(fo.plot(X, Y, best).lines[1].get_ydata()[0], best(1))
    with pytest.raises(fo.FitError, match="depend on each other") as caught:
        fo.linear_r2(np.c_[X, 1.8 * X + 32], Y)
    close(caught.value.fit(np.c_[X, 1.8 * X + 32]), np.polyval(np.polyfit(X, Y, 1), X))
    with pytest.raises(fo.FitError, match="missing") as caught:
        fo.linear_fit(X, Y * np.nan)
    assert caught.value.fit is None


def test_fitters_have_names():
    fitters = [fo.linear_r2, fo.linear_fit, fo.robust(fo.linear_fit), fo.each(fo.linear_r2)]
    assert [f.__name__ for f in fitters] == ["linear_r2", "linear_fit", "robust", "each"]


def test_printed_values_have_the_digits_that_their_errors_call_for():
    x = 1550 + X / 50
    y = fo.models.gaussian((1, 1550.2345, 0.04), x) + wig(20) / 500
    fit = fo.least_squares(fo.models.gaussian)(x, y, yerr=0.001)
    for text in (str(fit), str(fo.each(fo.least_squares(fo.models.gaussian))(x, [y, y]))):
        close(float(re.findall(r"1550\.\d+", text)[-1]), fit.center, 0, fit.stderr.center / 10)
    total = np.sum((y - fit(x)) ** 2) / 1e-6
    assert f"χ² = {total:.6g}, dof = 17, χ²/dof = {total / 17:.4g}" in str(fit)


def test_fits_that_hold_nan_equal_their_copies():
    windows = fo.rolling(fo.linear_r2, 3)(X, Y)
    assert np.isnan(windows.slope[0])
    assert fo.Fit.from_json(windows.to_json()) == windows != fo.rolling(fo.linear_r2, 4)(X, Y)
    no_errors = [fo.linear_fit([1, 2], [3, 5]).stderr for _ in range(2)]
    assert np.isnan(no_errors).all()
    assert len(set(no_errors)) == 1
