"""Fit as an object, its tables and its plots."""

import gc
import io
import pickle
import re
import weakref

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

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


def test_plot_draws_each_fit_with_its_equation_band_and_residuals():
    straight, curved = fo.linear_fit(X, Y), fo.least_squares(decay)(X, Y)
    axes = fo.plot(X, Y, straight, curved, np.sqrt, band=0.9, residuals=True)
    data, *curves = axes.lines
    close(data.get_ydata(), Y)
    for curve, fit in zip(curves, (straight, curved, np.sqrt), strict=True):
        close(curve.get_ydata(), fit(curve.get_xdata()))
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    equation = f"y = {straight.slope:.4g}x + {straight.intercept:.4g}"
    assert labels[0] == f"{equation}\nR² = {np.corrcoef(X, Y)[0, 1] ** 2:.4f}"
    assert len(axes.collections) == 2
    close(axes.collections[0].get_paths()[0].vertices[:, 1].max(), straight.band(1, 0.9)[1])
    close(axes.figure.axes[1].lines[-1].get_ydata(), Y - np.sqrt(X))


def test_plot_keeps_a_whole_data_model_on_its_own_x():
    fit = fo.least_squares(lambda x, a, b: a + b * (x - x.mean()))(X**2, Y)
    close(fo.plot(X**2, Y, fit).lines[1].get_ydata(), fit(X**2))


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


def test_plot_with_error_bars_components_and_a_label():
    errors = X / 40
    fit = fo.least_squares(fo.models.decay + fo.constant)(X, Y, yerr=errors)
    axes = fo.plot(X, Y, fit, yerr=errors, components=True, residuals=True, label="_run $1$")
    close([np.ptp(bar[:, 1]) for bar in axes.collections[0].get_segments()], 2 * errors)
    for line, term in zip(axes.lines[2:], ("decay", "constant"), strict=True):
        close(line.get_ydata(), fit.components(line.get_xdata())[term])
    close(axes.figure.axes[1].lines[-1].get_ydata(), (Y - fit(X)) / errors)
    fo.plot(X, 2 * Y, np.sqrt, ax=axes, residuals=True, label=r"$\bad")
    axes.figure.savefig(io.BytesIO())
    names = [text.get_text().splitlines()[0] for text in axes.get_legend().get_texts()]
    assert (names, len(axes.figure.axes)) == (["_run $1$", r"$\bad"], 2)
    assert axes.lines[1].get_color() != axes.lines[-1].get_color()


@pytest.mark.parametrize("count", [3, 12])
def test_plot_gives_each_group_its_colour(count):
    x, by = np.tile(X, count), np.arange(count).repeat(20)
    fits = fo.grouped(fo.linear_fit)(x, y := np.tile(Y, count) + by, by=by)
    axes = fo.plot(x, y, fits, by=by)
    colors = [to_hex(line.get_color()) for line in axes.lines]
    assert (colors[::2], len(set(colors))) == (colors[1::2], count)
    close(axes.lines[-1].get_ydata(), fits.at(count - 1)(axes.lines[-1].get_xdata()))


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_curve_is_smooth_and_the_legend_covers_no_data(scale):
    dose = np.r_[0, np.geomspace(1e-9, 1e-3, 13)]
    everywhere = np.random.default_rng(0).random((2, 300))
    for x, y, curve in (
        (dose, dose / (dose + 2e-8), lambda x: x / (x + 2e-8)),
        (*everywhere, lambda x: np.exp(-(((x - 0.5) / 0.002) ** 2))),
    ):
        axes = fo.plot(x, y, curve)
        axes.set_xscale(scale)
        axes.figure.canvas.draw()
        assert np.abs(np.diff(axes.lines[1].get_ydata())).max() < 0.03
        box = axes.get_legend().get_window_extent()
        assert box.count_contains(axes.transData.transform(np.c_[x, y])) == 0
