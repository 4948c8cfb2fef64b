"""`plot`: data, fits and residuals on one pair of axes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fitops.composing.applied import Spread
from fitops.composing.protocol import Fitter
from fitops.data.batch import Batch
from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.containers import name_of
from fitops.data.inputs.gate import read
from fitops.data.inputs.labels import by_name, read_groups
from fitops.data.inputs.outputs import require_one_output
from fitops.models import Model
from fitops.plotting.legend import add_legend, described, listed_as
from fitops.plotting.lines import Band, draw_curve
from fitops.results.batch_fit import BatchFit
from fitops.results.scores import Curve, predictions_of
from fitops.support.arrays import Array
from fitops.support.errors import FitError
from fitops.support.extras import require

_PANEL = "fitops residuals"
_CYCLE = 10  # colours, after which Matplotlib's own would repeat
_GREY, _FAINT = "0.35", "0.6"


class _Series(NamedTuple):
    """Some rows, and the curve through them."""

    batch: Batch
    curve: Curve | None
    label: str | None  # None: its equation


def plot(
    x: object,
    y: object,
    *fits: Curve,
    ax: Any = None,
    band: Band = None,
    residuals: bool = False,
    yerr: object = None,
    weights: object = None,
    components: bool = False,
    label: str | Sequence[str] | None = None,
    by: object = None,
) -> Any:
    """Draw the data and each fit or curve, with its equation and R². Returns the Matplotlib axes.

    `band` is a level such as 0.95, or "confidence" or "prediction" for that band at 95%. `yerr`
    draws error bars. `residuals` adds a panel below, in which `yerr` or `weights` scale them.
    `components` draws each term of a sum. `label` names a fit, or each of them, in the legend.
    `by` gives each group of a `grouped` result its colour.
    """
    batch = read(x, y, options={"nan_policy": "omit", "yerr": yerr, "weights": weights})
    batch.require_numbers()
    require_one_output(batch, "plot")
    _require_drawable(fits, batch, bool(band or components), by is not None)
    row_labels(x=x, y=y, **by_name(by))
    series = list(_whole(batch, fits, label) if by is None else _groups(batch, fits, by, label))
    ax = ax or require("matplotlib.pyplot", "plot").subplots(layout="tight")[1]
    if len(series) > _CYCLE:
        colors = require("matplotlib", "plot").colormaps["turbo"](
            np.linspace(0.05, 0.95, len(series))
        )
        ax.set_prop_cycle(color=colors)
    panel = _residual_panel(ax, batch) if residuals else None
    shared = by is None and len(fits) > 1 and not batch.columns  # then the dots belong to no one
    if shared:
        _draw_data(ax, batch.x[0], batch, _GREY)
    for one in series:
        _draw_series(ax, panel, one, band, components, not shared)
    if x_name := "predicted" if batch.columns else name_of(x):
        (panel or _panel_of(ax) or ax).set_xlabel(x_name, parse_math=False)  # users' text
    if y_name := name_of(y):
        ax.set_ylabel(y_name, parse_math=False)
    add_legend(ax)
    return ax


def _require_drawable(fits: tuple[Curve, ...], batch: Batch, of_curve: bool, grouped: bool) -> None:
    for fit in fits:
        too_many = isinstance(fit, BatchFit) and not grouped
        if too_many or isinstance(fit, Fitter | Spread | Model) or not callable(fit):
            raise TypeError(
                "plot draws single fits or curves, such as linear_r2(x, y) or fits.at(0). For a "
                "grouped result, give the rows' labels as by=."
            )
    if grouped and not (len(fits) < 2 and all(isinstance(fit, BatchFit) for fit in fits)):
        raise TypeError("With by=, plot draws one grouped result, or none.")
    if batch.columns and (of_curve or not fits):
        raise FitError(
            "With several columns in x, plot needs a fit, and can draw no band or components."
        )


def _whole(
    batch: Batch, fits: tuple[Curve, ...], label: str | Sequence[str] | None
) -> Iterator[_Series]:
    names = [label] * max(1, len(fits)) if label is None or isinstance(label, str) else list(label)
    if len(names) != max(1, len(fits)):
        raise ValueError(f"label must be one name, or one for each of the {len(fits)} fits.")
    for fit, name in zip(fits, names):
        yield _Series(batch, fit, described(fit, batch, name))
    if not fits:
        yield _Series(batch, None, names[0])


def _groups(batch: Batch, fits: tuple[Any, ...], by: object, prefix: object) -> Iterator[_Series]:
    labels, codes, _ = read_groups(by, batch.origin.table_length or batch.n)
    codes = codes if batch.origin.rows is None else codes[batch.origin.rows[0]]
    for code, name in enumerate(labels.as_array()):
        rows = np.flatnonzero(codes == code)
        fit = fits[0].at(name) if fits else None
        text = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        text = f"{prefix}: {text}" if prefix else text
        if fit is not None and not fit._solution.usable:
            text, fit = f"{text} ({fit._status()})", None
        if len(rows):
            yield _Series(batch.take_rows(rows[None]), fit, text)


def _draw_series(
    ax: Any, panel: Any, series: _Series, band: Band, components: bool, dots: bool
) -> None:
    batch, curve, label = series
    if curve is None:
        listed_as(_draw_data(ax, batch.x[0], batch, None), label)
        return
    predicted = predictions_of(curve, batch)
    along = predicted if batch.columns else batch.x[0]
    drawn = _draw_data(ax, along, batch, None) if dots else None
    if batch.columns:
        ax.axline((along[0], along[0]), slope=1, color=_FAINT, linewidth=0.8)
    else:
        drawn = draw_curve(ax, curve, batch, drawn and drawn.get_color(), band, components)
    assert drawn
    listed_as(drawn, label)
    if panel:
        scaled = batch.weighted(batch.y - predicted)[0]
        panel.plot(along, scaled, color=drawn.get_color(), **_dots(batch))


def _dots(batch: Batch) -> dict[str, object]:
    size = 4 if batch.n < 500 else 1.5
    return {"linestyle": "", "marker": "o", "markersize": size, "rasterized": batch.n > 10_000}


def _draw_data(ax: Any, along: Array, batch: Batch, color: str | None) -> Any:
    """With no `color`, in the axes' next one."""
    (dots,) = ax.plot(along, batch.y[0], color=color, alpha=0.6, markeredgewidth=0, **_dots(batch))
    if batch.noise.absolute:
        sizes = batch.noise.deviation(1.0)[0]
        ax.errorbar(
            along, batch.y[0], sizes, fmt="none", ecolor=dots.get_color(), elinewidth=0.8, alpha=0.6
        )
    return dots


def _panel_of(ax: Any) -> Any:
    siblings = ax.get_shared_x_axes().get_siblings(ax)
    return next((own for own in siblings if own.get_gid() == f"{_PANEL} {id(ax)}"), None)


def _residual_panel(ax: Any, batch: Batch) -> Any:
    if not (panel := _panel_of(ax)):
        divider = require("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
        panel = divider.append_axes("bottom", size="30%", pad=0.08, sharex=ax)
        panel.set_gid(f"{_PANEL} {id(ax)}")
        panel.axhline(0, color=_FAINT, linewidth=0.8)
        ax.tick_params(labelbottom=False)
    weighted = "residual / σ" if batch.noise.absolute else "weighted\nresidual"
    panel.set_ylabel(weighted if batch.weighting else "residual")
    return panel
