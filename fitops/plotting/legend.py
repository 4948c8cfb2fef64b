"""What the legend says, and a place for it that leaves the data visible."""

import textwrap
from typing import Any

import numpy as np

from fitops.core import r2
from fitops.data.batch import Batch
from fitops.results.fit import Fit
from fitops.results.scores import Curve, predictions_of
from fitops.results.solutions.solution import sums_of
from fitops.support.arrays import Array
from fitops.support.expression import show

_OURS = "fitops"  # marks lines whose labels are text: no mathematics, and no hiding for a "_"
_MOST_ENTRIES, _ENTRIES_A_COLUMN = 40, 14
_TALLEST = 0.45  # of the axes; a legend that needs more room than this goes beside them


@np.errstate(all="ignore")
def described(curve: Curve, batch: Batch, name: str | None) -> str:
    """Its name or equation, and R²: a weighted fit's own, since that knows the weights."""
    sums = sums_of(batch, predictions_of(curve, batch)[None], np.nan)
    if isinstance(curve, Fit):
        own = curve._solution.sums
        if own.weighting and own.residual_norm is not None and not curve._solution.rows.altered:
            sums = own
        title = curve._equation() or repr(curve.params).strip("()")
    else:
        title = "curve" if getattr(curve, "__name__", "<lambda>") == "<lambda>" else show(curve)
    text = textwrap.fill(title, 64, break_long_words=False, max_lines=4) if name is None else name
    return f"{text}\nR² = {np.asarray(r2.formula(sums)).item():.4f}"


def listed_as(line: Any, label: str | None) -> None:
    if label is not None:
        line.set(label=label, gid=_OURS)


def add_legend(ax: Any) -> None:
    """Of everything on the axes that has a label, from this call or an earlier one."""
    others = [a for a in ax.get_legend_handles_labels()[0] if not _is_ours(a)]
    ours = list(filter(_is_ours, ax.lines))
    if not 0 < len(ours) <= _MOST_ENTRIES:
        return
    handles = [*others, *ours]
    columns = 1 + (len(handles) - 1) // _ENTRIES_A_COLUMN
    # Labels are set afterwards, since older Matplotlib drops those that start with an underscore.
    blanks = [" "] * len(handles)
    legend = ax.legend(handles, blanks, fontsize="small", ncols=columns, loc="upper left")
    for text, handle in zip(legend.get_texts(), handles):
        text.set_text(handle.get_label())
    for text in legend.get_texts()[len(others) :]:
        text.set_parse_math(False)
    _place(ax, legend)


def _is_ours(artist: Any) -> bool:
    return bool(hasattr(artist, "get_gid") and artist.get_gid() == _OURS)


def _place(ax: Any, legend: Any) -> None:
    """In a free corner; else above the data, with room made for it; else beside the axes."""
    box = legend.get_window_extent().transformed(ax.transAxes.inverted())
    width, height = box.width + 0.04, box.height + 0.04
    if height > _TALLEST or width > 1:
        legend.set_bbox_to_anchor((1.01, 1))
        return
    across, up = _occupied(ax).T
    sides = {"left": across < width, "right": across > 1 - width}
    for level, near in {"upper": up > 1 - height, "lower": up < height}.items():
        for side, beside in sides.items():
            if not (near & beside).any():
                # "best" follows a later change of scale, but is slow to draw on many points.
                legend.set_loc("best" if len(up) < 50_000 else f"{level} {side}")
                return
    side = min(sides, key=lambda name: up[sides[name]].max())
    top = (ax.transAxes + ax.transData.inverted()).transform(
        (0, up[sides[side]].max() / (1 - height))
    )[1]
    ax.update_datalim([(ax.lines[0].get_xdata()[0], top)], updatex=False)
    ax.autoscale_view(scalex=False)
    legend.set_loc(f"upper {side}")


def _occupied(ax: Any) -> Array:
    """Where things are drawn, as shares of the axes' width and height."""
    ax.get_xlim(), ax.get_ylim()  # which settles the limits
    drawn = [line.get_xydata() for line in ax.lines if line.get_transform() == ax.transData]
    drawn += [
        path.vertices
        for own in ax.collections
        if own.get_transform() == ax.transData
        for path in own.get_paths()[:5000]
    ]
    points: Array = (ax.transData + ax.transAxes.inverted()).transform(np.concatenate(drawn))
    return points[np.isfinite(points).all(axis=1)]
