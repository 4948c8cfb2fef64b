"""`plot`: data, fits and residuals on one pair of axes.

The arguments are read into a list of *series*, each of which is some rows and the curve through
them: one for each fit or, with `by=`, one for each group. Each series is drawn in its own colour.
Nothing is kept between calls. A later call on the same axes finds the residual panel, and the lines
that belong in the legend, by the Matplotlib `gid` with which they were marked.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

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
from fitops.plotting.legend import add_legend, legend_text, set_legend_label
from fitops.plotting.lines import Band, draw_curve
from fitops.results.batch_fit import BatchFit
from fitops.results.scores import Curve, predictions_of
from fitops.support.arrays import Array
from fitops.support.errors import FitError
from fitops.support.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_PANEL_GID = "fitops residuals"  # followed by the id of the axes that the panel belongs to
_DEFAULT_COLOURS = 10  # in Matplotlib's cycle; more series take theirs from a colour map
_DATA_GREY, _GUIDE_GREY = "0.35", "0.6"  # for data that several fits share, and for guide lines
_CROWDED_ROWS = 500  # from here on the dots are small, so that they hide less of one another
_MAX_VECTOR_ROWS = 10_000  # more dots are rasterised, which keeps a PDF or SVG small


class _Series(NamedTuple):
    """Some rows, and the curve through them."""

    batch: Batch  # a batch of one
    curve: Curve | None  # None to draw only the data
    label: str | None  # for the legend; None to leave it out


def plot(
    x: object,
    y: object,
    *fits: Curve,
    ax: "Axes | None" = None,
    band: Band = None,
    residuals: bool = False,
    yerr: object = None,
    weights: object = None,
    components: bool = False,
    label: str | Sequence[str] | None = None,
    by: object = None,
) -> "Axes":
    """Draw the data and each fit or curve, with its equation and R² in the legend.

    Use it for a quick look at a fit, or as the start of a figure that you finish in Matplotlib. It
    does not show or save the figure. It needs Matplotlib, which the extra `plot` installs.

    Parameters
    ----------
    x, y : array_like
        The data, as for a fit. Missing rows are left out. Columns that have names, as in pandas,
        give them to the axes. With several columns in x, y is drawn against the predictions.
    *fits : Fit or callable
        Single fits, or functions of x, as many as you like. Take one out of a batch with
        `fits.at(i)`. With none, only the data is drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default, on a new figure. A second call on the same axes takes the next
        colour, and adds to the legend.
    band : float, "confidence" or "prediction", optional
        Shade a band about each `Fit`: the confidence band at a level such as 0.95, or the named
        kind at 95%. True means "confidence". Bands need SciPy.
    residuals : bool, default False
        Whether to add a panel of residuals below.
    yerr, weights : array_like, optional
        `yerr` draws error bars, and either one scales the residuals. A fit does not keep them, so
        give them again here.
    components : bool, default False
        Whether to draw a dashed curve for each term of a model that is a sum.
    label : str or sequence of str, optional
        A name for the legend in place of the equation, or one for each fit. With `by`, it is put
        before each group's label.
    by : array_like, optional
        The rows' labels, as they were given to `grouped`. Each group gets a colour, and its curve
        from the one `grouped` result in `fits`, if there is one. Over 40 groups get no legend.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the data and the curves.

    Raises
    ------
    TypeError
        If one of `fits` is a model or a fitter that has not been called, or a batch without `by`.
    FitError
        If x has several columns, and there is no fit or `band` or `components` is asked for. Also
        for the prediction band of a weighted fit, which you can draw from `fit.band`.

    Notes
    -----
    The curve stays smooth if you then make an axis logarithmic. The R² in the legend is that of
    the data drawn, except that a weighted fit shows its own.

    Examples
    --------
    >>> from fitops import linear_fit, plot
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> ax = plot(x, y, linear_fit(x, y), band=0.95, residuals=True, label="run 1")
    >>> print(ax.get_legend().get_texts()[0].get_text())
    run 1
    R² = 0.9973
    >>> import matplotlib.pyplot as plt
    >>> plt.close(ax.figure)  # or plt.show(), or ax.figure.savefig("fit.png")
    """
    batch = read(x, y, options={"nan_policy": "omit", "yerr": yerr, "weights": weights})
    batch.require_numbers()
    require_one_output(batch, "plot")
    _require_drawable(fits, batch, bool(band or components), by is not None)
    row_labels(x=x, y=y, **by_name(by))
    series = list(
        _series_by_fit(batch, fits, label)
        if by is None
        else _series_by_group(batch, fits, by, label)
    )
    ax = ax or require("matplotlib.pyplot", "plot").subplots(layout="tight")[1]
    if len(series) > _DEFAULT_COLOURS:
        colors = require("matplotlib", "plot").colormaps["turbo"](
            np.linspace(0.05, 0.95, len(series))
        )
        ax.set_prop_cycle(color=colors)
    panel = _residual_panel(ax, batch) if residuals else None
    # Data that several fits have in common is drawn once, in grey, and not in the colour of one.
    common_data = by is None and len(fits) > 1 and not batch.columns
    if common_data:
        _draw_data(ax, batch.x[0], batch, _DATA_GREY)
    for one in series:
        _draw_series(ax, panel, one, band, components, not common_data)
    # The names are the user's text, in which a $ must not start mathematics.
    if x_name := "predicted" if batch.columns else name_of(x):
        (panel or _panel_of(ax) or ax).set_xlabel(x_name, parse_math=False)
    if y_name := name_of(y):
        ax.set_ylabel(y_name, parse_math=False)
    add_legend(ax)
    return ax


def _require_drawable(
    fits: tuple[Curve, ...], batch: Batch, has_overlays: bool, grouped: bool
) -> None:
    """Refuse what cannot be drawn. `has_overlays` says if a band or components were asked for."""
    for fit in fits:
        too_many = isinstance(fit, BatchFit) and not grouped
        if too_many or isinstance(fit, Fitter | Spread | Model) or not callable(fit):
            raise TypeError(
                "plot draws single fits or curves, such as linear_r2(x, y) or fits.at(0). For a "
                "grouped result, give the rows' labels as by=."
            )
    if grouped and not (len(fits) < 2 and all(isinstance(fit, BatchFit) for fit in fits)):
        raise TypeError("With by=, plot draws one grouped result, or none.")
    if batch.columns and (has_overlays or not fits):
        raise FitError(
            "With several columns in x, plot needs a fit, and can draw no band or components."
        )


def _series_by_fit(
    batch: Batch, fits: tuple[Curve, ...], label: str | Sequence[str] | None
) -> Iterator[_Series]:
    """A series for each fit, with all the rows; or, with no fits, one for the data alone."""
    names = [label] * max(1, len(fits)) if label is None or isinstance(label, str) else list(label)
    if len(names) != max(1, len(fits)):
        raise ValueError(f"label must be one name, or one for each of the {len(fits)} fits.")
    for fit, name in zip(fits, names):
        yield _Series(batch, fit, legend_text(fit, batch, name))
    if not fits:
        yield _Series(batch, None, names[0])


def _series_by_group(
    batch: Batch, fits: tuple[Any, ...], by: object, prefix: object
) -> Iterator[_Series]:
    """A series for each group that has rows. A failed fit shows its status, and no curve."""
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
    ax: "Axes", panel: "Axes | None", series: _Series, band: Band, components: bool, dots: bool
) -> None:
    """Draw the series' curve, its data if `dots`, and its residuals if there is a `panel`.

    With several columns in x, the horizontal axis is the prediction, and the curve is the diagonal.
    """
    batch, curve, label = series
    if curve is None:
        set_legend_label(_draw_data(ax, batch.x[0], batch, None), label)
        return
    predicted = predictions_of(curve, batch)
    horizontal = predicted if batch.columns else batch.x[0]
    drawn = _draw_data(ax, horizontal, batch, None) if dots else None
    if batch.columns:
        ax.axline((horizontal[0], horizontal[0]), slope=1, color=_GUIDE_GREY, linewidth=0.8)
    else:
        drawn = draw_curve(ax, curve, batch, drawn and drawn.get_color(), band, components)
    assert drawn
    set_legend_label(drawn, label)
    if panel:
        scaled = batch.weighted(batch.y - predicted)[0]
        panel.plot(horizontal, scaled, color=drawn.get_color(), **_dot_style(batch))


class _DotStyle(TypedDict):
    """The keywords with which `Axes.plot` draws dots."""

    linestyle: str
    marker: str
    markersize: float
    rasterized: bool


def _dot_style(batch: Batch) -> _DotStyle:
    size = 4 if batch.n < _CROWDED_ROWS else 1.5
    rasterized = batch.n > _MAX_VECTOR_ROWS
    return {"linestyle": "", "marker": "o", "markersize": size, "rasterized": rasterized}


def _draw_data(ax: "Axes", horizontal: Array, batch: Batch, color: str | None) -> "Line2D":
    """Draw y as dots, with any error bars. With no `color`, they take the axes' next one."""
    (dots,) = ax.plot(
        horizontal, batch.y[0], color=color, alpha=0.6, markeredgewidth=0, **_dot_style(batch)
    )
    if batch.noise.absolute:
        yerr = np.asarray(batch.noise.deviation(1.0))[0]
        ax.errorbar(
            horizontal,
            batch.y[0],
            yerr,
            fmt="none",
            ecolor=dots.get_color(),
            elinewidth=0.8,
            alpha=0.6,
        )
    return dots


def _panel_of(ax: "Axes") -> "Axes | None":
    """The residual panel that an earlier call put below these axes, if there is one."""
    siblings = ax.get_shared_x_axes().get_siblings(ax)
    return next(
        (sibling for sibling in siblings if sibling.get_gid() == f"{_PANEL_GID} {id(ax)}"), None
    )


def _residual_panel(ax: "Axes", batch: Batch) -> "Axes":
    """The panel below these axes, made if need be, and labelled for this batch's kind of noise."""
    if not (panel := _panel_of(ax)):
        divider = require("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
        panel = divider.append_axes("bottom", size="30%", pad=0.08, sharex=ax)
        panel.set_gid(f"{_PANEL_GID} {id(ax)}")
        panel.axhline(0, color=_GUIDE_GREY, linewidth=0.8)
        ax.tick_params(labelbottom=False)
    weighted = "residual / σ" if batch.noise.absolute else "weighted\nresidual"
    panel.set_ylabel(weighted if batch.weighting else "residual")
    return panel
