"""`plot`: data and fits, as a spreadsheet's trendlines show them."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.arrays import Array
from fitops.batch import Batch
from fitops.calculus.evaluators import as_predictions
from fitops.composing.applied import Spread
from fitops.core import r2
from fitops.curves import treats_rows_alone
from fitops.errors import FitError
from fitops.expression import show
from fitops.extras import require
from fitops.inputs.gate import read
from fitops.models import Model
from fitops.protocol import Fitter
from fitops.results.batch_fit import BatchFit
from fitops.results.fit import Fit
from fitops.solution import sums_of

_CURVE_POINTS = 600


def plot(
    x: Any,
    y: Any,
    *fits: Callable[[Any], Any],
    ax: Any = None,
    band: float | str | bool | None = None,
    residuals: bool = False,
) -> Any:
    """Draw the data and each fit or curve, with its equation and R². Returns the Matplotlib axes.

    `band` is a level such as 0.95, or "confidence" or "prediction" for that band at 95%.
    `residuals` adds a panel below. With several columns in x, y is drawn against its predictions.
    """
    batch = read(x, y, options={"nan_policy": "omit"})
    batch.require_numbers()
    _require_drawable(fits, batch, band)
    ax = ax or require("matplotlib.pyplot", "plot").subplots(layout="tight")[1]
    panel = _residual_panel(ax) if residuals else None
    dots = {
        "linestyle": "",
        "marker": "o",
        "markersize": 4 if batch.n < 500 else 1.5,
        "rasterized": batch.n > 10_000,
    }
    if not batch.columns:
        ax.plot(batch.x[0], batch.y[0], color="0.35", alpha=0.8, **dots)
    handles, labels = [], []
    for i, fit in enumerate(fits):
        predicted = as_predictions(fit(batch.given_x(0)), batch.n)
        along = predicted if batch.columns else batch.x[0]
        labels.append(_label(fit, batch, predicted))
        if batch.columns:
            handles += ax.plot(along, batch.y[0], color=f"C{i}", **dots)
            ax.axline((along[0], along[0]), slope=1, color="0.6", linewidth=0.8)
        else:
            handles += _draw_curve(ax, fit, batch, predicted, band, f"C{i}")
        handles[-1].set_label(labels[-1])
        if panel:
            panel.plot(along, batch.y[0] - predicted, color=f"C{i}", **dots)
    _annotate(
        ax, panel or ax, handles, labels, "predicted" if batch.columns else _name(x), _name(y)
    )
    return ax


def _require_drawable(fits: tuple[Any, ...], batch: Batch, band: Any) -> None:
    for fit in fits:
        if isinstance(fit, BatchFit | Fitter | Spread | Model) or not callable(fit):
            raise TypeError(
                "plot draws single fits or curves, such as linear_r2(x, y) or fits.at(0)."
            )
    if batch.columns and (band or not fits):
        raise FitError("With several columns in x, plot needs a fit, and can draw no band.")


def _draw_curve(ax: Any, fit: Any, batch: Batch, predicted: Array, band: Any, color: str) -> Any:
    xs = batch.x[0]
    grid = np.linspace(xs.min(), xs.max(), _CURVE_POINTS)
    if xs.min() > 0:  # so that the curve stays smooth on a logarithmic axis
        grid = np.union1d(grid, np.geomspace(xs.min(), xs.max(), _CURVE_POINTS // 3))
    with np.errstate(all="ignore"):
        dense = not isinstance(fit, Fit) or treats_rows_alone(fit._solution.curves, batch)
    grid, order = (grid, slice(None)) if dense else (xs, np.argsort(xs))
    values = (
        as_predictions(fit(grid[:, None] if batch.source.one_column else grid), len(grid))
        if dense
        else predicted
    )
    if band and isinstance(fit, Fit):
        options = (
            {"kind": band} if isinstance(band, str) else {} if band is True else {"level": band}
        )
        if band == "prediction" and fit._solution.sums.weighting:
            raise FitError(
                "A weighted fit's prediction band needs new weights: draw fit.band(...) yourself."
            )
        low, high = fit.band(grid, **options)
        ax.fill_between(grid[order], low[order], high[order], color=color, alpha=0.2, linewidth=0)
    return ax.plot(grid[order], values[order], color=color)


def _label(fit: Any, batch: Batch, predicted: Array) -> str:
    """A fit's own R² if it has one, since that one knows the weights."""
    with np.errstate(all="ignore"):
        score = r2.formula(sums_of(batch, predicted[None], np.nan))
    if isinstance(fit, Fit):
        sums = fit._solution.sums
        if sums.weighting and sums.residual_norm is not None:
            score = np.asarray(r2.formula(sums)).item()
        title = fit._equation() or repr(fit.params).strip("()")
    else:
        title = show(fit) if hasattr(fit, "__name__") and fit.__name__ != "<lambda>" else "curve"
    return f"{textwrap.fill(title, 64, break_long_words=False, max_lines=4)}\nR² = {score:.4f}"


def _residual_panel(ax: Any) -> Any:
    divider = require("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
    panel = divider.append_axes("bottom", size="30%", pad=0.08, sharex=ax)
    panel.axhline(0, color="0.6", linewidth=0.8)
    panel.set_ylabel("residual")
    ax.tick_params(labelbottom=False)
    return panel


def _name(column: Any) -> str:
    return str(getattr(column, "name", None) or "")


def _annotate(
    ax: Any, bottom: Any, handles: list[Any], labels: list[str], x_name: str, y_name: str
) -> None:
    """Names are users' text, so dollar signs in them must not start mathematics."""
    if x_name:
        bottom.set_xlabel(x_name, parse_math=False)
    if y_name:
        ax.set_ylabel(y_name, parse_math=False)
    if handles:
        earlier = [
            (h, label) for h, label in zip(*ax.get_legend_handles_labels()) if h not in handles
        ]
        legend = ax.legend(*zip(*earlier, *zip(handles, labels)), fontsize="small")
        for text in legend.get_texts()[len(earlier) :]:
            text.set_parse_math(False)
