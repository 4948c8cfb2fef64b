"""Summaries of sliding or growing windows, in time linear in the rows whatever their width.

Windows are grouped by an anchor, a row that all of them hold. Running factors go outward from
the anchor both ways, and each window joins one from each side. So nothing outside a window ever
touches it, and its origin, the anchor, lies inside it.
"""

from collections.abc import Iterator

import numpy as np

from fitops.arrays import Array, Entry, Index, blocks
from fitops.data.batch import Batch
from fitops.solvers.bases import Basis
from fitops.solvers.summary import Summary
from fitops.solvers.triangles import Triangle, rotated_together, running

_BLOCK = 12_000  # values in one step


def window_summaries(
    basis: Basis, table: Batch, starts: Array, stops: Array
) -> Iterator[tuple[Index, Summary]]:
    """Blocks of windows, and their summaries. No window is empty, and none moves back."""
    x, y, roots = table.x[0], table.y[0], table.root_weights()
    series = [*basis.features(x), y]
    firsts = _first_windows(starts, stops, table.n)
    counts = np.diff(firsts, append=len(starts))
    anchors = stops[firsts] - 1
    behind, ahead = anchors - starts[firsts] + 1, stops[firsts + counts - 1] - anchors
    for group in _similar(behind + ahead):
        anchor = anchors[group]
        origins = [values[anchor] for values in series]
        sides = []
        for step, reach in ((-1, behind), (1, ahead)):
            rows = np.clip(anchor[:, None] + step * np.arange(reach[group].max()), 0, table.n - 1)
            columns = _columns(basis, series, origins, roots, rows, with_anchor=step < 0)
            along = x[rows] if x.ndim == 1 else None
            span = (
                []
                if along is None
                else [f.accumulate(along, axis=1) for f in (np.minimum, np.maximum)]
            )
            sides.append((running(columns), span))
        slots = np.repeat(np.arange(len(group)), counts[group])
        windows = (
            np.arange(len(slots)) + (firsts[group] + counts[group] - counts[group].cumsum())[slots]
        )
        for block in blocks(len(slots), 1, _BLOCK + _BLOCK // 2):
            slot, chosen = slots[block], _as_slice(windows[block])
            back, forth = anchor[slot] - starts[chosen], stops[chosen] - 1 - anchor[slot]
            (left, left_span), (right, right_span) = (
                _at(*sides[0], slot, back),
                _at(*sides[1], slot, forth),
            )
            span = [f(a, b) for f, a, b in zip((np.minimum, np.maximum), left_span, right_span)]
            own = [origin[slot] for origin in origins]
            yield chosen, Summary(basis, rotated_together(left, right), own, span, back + forth + 1)


def _first_windows(starts: Array, stops: Array, n: int) -> Array:
    """The first window of each anchor: each is the first to start after the previous anchor."""
    started = np.cumsum(np.bincount(starts, minlength=n)).data
    ends = np.ascontiguousarray(stops).data
    firsts, window = [], 0
    while window < len(starts):
        firsts.append(window)
        window = started[ends[window] - 1]
    return np.array(firsts)


def _similar(widths: Array) -> Iterator[Array]:
    """Anchors of about the same width, so that little is padding."""
    classes = np.frexp(widths)[1]
    for size_class in np.unique(classes):
        alike = np.flatnonzero(classes == size_class)
        for block in blocks(len(alike), int(widths[alike].max()), 2 * _BLOCK):
            yield alike[block]


def _columns(
    basis: Basis,
    series: list[Array],
    origins: list[Array],
    roots: Array | None,
    rows: Array,
    with_anchor: bool,
) -> list[Array]:
    *offsets, target = [values[rows] - origin[:, None] for values, origin in zip(series, origins)]
    columns = [*basis.expand(offsets), target]
    first = np.ones((1, rows.shape[1])) if roots is None else roots[0][rows]
    if roots is not None:
        columns = [column * first for column in columns]
    first[:, 0] *= with_anchor  # the other columns are zero there already
    return [first, *columns]


def _at(
    triangle: Triangle, span: list[Array], slot: Array, offset: Array
) -> tuple[Triangle, list[Entry]]:
    flat = slot * triangle[-1][-1].shape[1] + offset

    def pick(line: list[Array]) -> list[Array]:
        return [values.take(flat if len(values) > 1 else offset) for values in line]

    return [pick(column) for column in triangle], pick(span)


def _as_slice(indexes: Array) -> Index:
    """Sorted indexes as a slice if they have no gaps, since a slice copies nothing."""
    first, last = int(indexes[0]), int(indexes[-1])
    return slice(first, last + 1) if last - first + 1 == len(indexes) else indexes
