"""`plot`: curves, bands, residuals and the legend."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import fitops as fo
from tests.common import close, decay, wig

X = np.arange(1.0, 21)
Y = decay(X, 9, 6, 2) + wig(20) / 5


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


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
