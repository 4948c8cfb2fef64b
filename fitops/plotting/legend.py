"""What the legend of `plot` says, and a place for it that leaves the data visible.

The legend is made afresh on every call, from all the labelled artists on the axes. An equation
makes it wide, and Matplotlib's "best" place may then still cover data, so `_place` looks for a free
corner itself and makes room if there is none. Positions and sizes are in axes coordinates, which
run from 0 to 1.
"""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from fitops.core import r2
from fitops.data.batch import Batch
from fitops.results.fit import Fit
from fitops.results.scores import Curve, predictions_of
from fitops.results.solutions.solution import sums_of
from fitops.support.arrays import Array
from fitops.support.expression import show

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# Marks our lines. Their labels are plain text: a "$" is no mathematics, and a "_" hides nothing.
_OUR_GID = "fitops"
_MAX_ENTRIES = 40  # with more of our lines than this a legend could not be read, and none is drawn
_ENTRIES_PER_COLUMN = 14  # more would make the legend too tall, and fewer too wide
_MAX_HEIGHT = 0.45  # to make room for a taller legend would squash the data, so it goes outside
_MARGIN = 0.04  # added to the legend's size, for its padding and a gap before the data
_MAX_POINTS_FOR_BEST = 50_000  # Matplotlib's "best" place is slow to find among more points
_MAX_PATHS = 5000  # of one collection, such as error bars; to look at more would be slow


@np.errstate(all="ignore")
def legend_text(curve: Curve, batch: Batch, name: str | None) -> str:
    """The curve's `name`, or else its equation, and on a new line its R² on the batch.

    A weighted fit shows its own R², since `plot` may not have been given the weights.
    """
    sums = sums_of(batch, predictions_of(curve, batch)[None], np.nan)
    if isinstance(curve, Fit):
        stored, altered = curve._solution.sums, curve._solution.rows.altered
        if stored.weighting and stored.residual_norm is not None and not altered:
            sums = stored
        title = curve._equation() or repr(curve.params).strip("()")
    else:
        title = "curve" if getattr(curve, "__name__", "<lambda>") == "<lambda>" else show(curve)
    text = textwrap.fill(title, 64, break_long_words=False, max_lines=4) if name is None else name
    return f"{text}\nR² = {np.asarray(r2.formula(sums)).item():.4f}"


def set_legend_label(line: "Line2D", label: str | None) -> None:
    """Label the line, and mark it as ours for `add_legend`. With no label it is left out."""
    if label is not None:
        line.set(label=label, gid=_OUR_GID)


def add_legend(ax: "Axes") -> None:
    """Draw a legend of all that has a label on the axes, from this call or an earlier one."""
    others = [a for a in ax.get_legend_handles_labels()[0] if not _is_ours(a)]
    ours = list(filter(_is_ours, ax.lines))
    if not 0 < len(ours) <= _MAX_ENTRIES:
        return
    handles = [*others, *ours]
    columns = 1 + (len(handles) - 1) // _ENTRIES_PER_COLUMN
    # Labels are set afterwards, since older Matplotlib drops those that start with an underscore.
    blanks = [" "] * len(handles)
    legend = ax.legend(handles, blanks, fontsize="small", ncols=columns, loc="upper left")
    for text, handle in zip(legend.get_texts(), handles):
        text.set_text(handle.get_label())
    for text in legend.get_texts()[len(others) :]:
        text.set_parse_math(False)
    _place(ax, legend)


def _is_ours(artist: "Artist") -> bool:
    return bool(hasattr(artist, "get_gid") and artist.get_gid() == _OUR_GID)


def _place(ax: "Axes", legend: Any) -> None:
    """Put the legend in a free corner or, if there is none, make room for it above the data.

    One that is too large for that goes to the right of the axes.
    """
    box = legend.get_window_extent().transformed(ax.transAxes.inverted())
    width, height = box.width + _MARGIN, box.height + _MARGIN
    if height > _MAX_HEIGHT or width > 1:
        legend.set_bbox_to_anchor((1.01, 1))
        return
    xs, ys = _drawn_points(ax).T
    sides = {"left": xs < width, "right": xs > 1 - width}
    for level, near in {"upper": ys > 1 - height, "lower": ys < height}.items():
        for side, beside in sides.items():
            if not (near & beside).any():
                # "best" follows a later change of scale, but is slow to draw on many points.
                legend.set_loc("best" if len(ys) < _MAX_POINTS_FOR_BEST else f"{level} {side}")
                return
    # On the side where the data is lower, raise the top of the axes until the legend clears it.
    side = min(sides, key=lambda name: ys[sides[name]].max())
    top = (ax.transAxes + ax.transData.inverted()).transform(
        (0, ys[sides[side]].max() / (1 - height))
    )[1]
    ax.update_datalim([(np.asarray(ax.lines[0].get_xdata())[0], top)], updatex=False)
    ax.autoscale_view(scalex=False)
    legend.set_loc(f"upper {side}")


def _drawn_points(ax: "Axes") -> Array:
    """The vertices of all that is drawn in data coordinates, as (points, 2) axes coordinates."""
    ax.get_xlim(), ax.get_ylim()  # reading the limits makes Matplotlib do any pending autoscale
    drawn = [line.get_xydata() for line in ax.lines if line.get_transform() == ax.transData]
    drawn += [
        path.vertices
        for collection in ax.collections
        if collection.get_transform() == ax.transData
        for path in collection.get_paths()[:_MAX_PATHS]
    ]
    points: Array = (ax.transData + ax.transAxes.inverted()).transform(np.concatenate(drawn))
    return points[np.isfinite(points).all(axis=1)]
