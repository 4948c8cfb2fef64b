"""Summaries of sliding or growing windows, in time linear in the rows whatever their width.

Windows are grouped by an anchor, a row that all of them hold. Running sums go outward from the
anchor both ways, and each window joins one from each side. So nothing outside a window ever
touches it, and its origin, the anchor, lies inside it. Long windows have whole pieces in common,
and a few rows from the summaries of those stand in for them.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import as_triangle, factored, running_margin
from fitops.solvers.linear.reduction import PIECE, of_pieces
from fitops.solvers.linear.running import (
    Runs,
    rotated_together,
    running,
    running_factor,
    running_gram,
)
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry, Index, as_slice, blocks, every, put, take

_FEWEST_WINDOWS, _MOST_WINDOWS, _VALUES = 1 << 10, 1 << 16, 1 << 21  # in one step
_ENDS = np.minimum, np.maximum


class WindowSums:
    """Runs of a table's rows. None is empty, and none moves back."""

    def __init__(
        self, basis: Basis, table: Batch, starts: Array, stops: Array, spans: bool
    ) -> None:
        self.basis, self.starts, self.stops = basis, starts, stops
        x, self.roots = table.x[0], table.noise.roots(0)
        self.series = [*map(np.ascontiguousarray, [*basis.features(x), table.y[0]])]
        self.x, self.spans = x, spans and x.ndim == 1
        self.budget = min(_MOST_WINDOWS, max(_FEWEST_WINDOWS, _VALUES // (basis.count + 2) ** 2))
        self.tiles = list(_tiles(starts, stops, self.budget))
        if any(map(self._common_pieces, self.tiles)):
            self.pieces = of_pieces(basis, table)

    def _common_pieces(self, tile: slice) -> range:
        return range(-(-self.starts[tile.stop - 1] // PIECE), self.stops[tile.start] // PIECE)

    def summaries(self, tile: slice) -> Iterator[tuple[Index, Summary]]:
        """Those of a tile's windows, in blocks."""
        starts, stops = self.starts[tile], self.stops[tile]
        if pieces := self._common_pieces(tile):
            core = take(self.pieces, slice(pieces.start, pieces.stop))
            first = pieces.start * PIECE + len(pieces) * len(core.triangle) - 1
            before, after = np.array([[first], [pieces.stop * PIECE - 1]])
            yield tile, self._joined(starts, stops, np.zeros(len(starts), int), before, after, core)
            return
        firsts = _first_windows(starts, stops)
        counts, anchors = np.diff(firsts, append=len(starts)), stops[firsts] - 1
        for group in _similar(stops[firsts + counts - 1] - starts[firsts], 4 * self.budget):
            count, anchor = counts[group], anchors[group]
            slots = np.arange(len(group)).repeat(count)
            if len(group) == len(firsts):
                yield tile, self._joined(starts, stops, slots, anchor, anchor)
                continue
            own = np.arange(len(slots)) + (firsts[group] + count - count.cumsum()).repeat(count)
            summary = self._joined(starts[own], stops[own], slots, anchor, anchor)
            yield as_slice(tile.start + own), summary

    def _joined(
        self,
        starts: Array,
        stops: Array,
        slots: Array,
        before: Array,
        after: Array,
        core: Summary | None = None,
    ) -> Summary:
        """Each window's rows from the anchor in its slot back, and those after the other anchor.

        From dot products where they keep their digits, as in memory; else by rotations.
        """
        origins, n = [values[after] for values in self.series], stops - starts
        left = _Side(self, origins, before, -1, slots, before[slots] - starts, core)
        right = _Side(self, origins, after, 1, slots, stops - (after + 1)[slots])
        planes = left.sums()
        planes += right.sums()
        count = float(n[0]) if n.min() == n.max() else 1.0 * n  # one number saves many passes
        gram = as_triangle([*[count] * (self.roots is None), *planes])
        margin = running_margin(left.runs.count + right.runs.count)
        triangle, _, complete = factored(self.basis, gram, origins, margin)
        if not every(complete):
            lost = np.flatnonzero(~complete)
            put(triangle, lost, rotated_together(left.factor(lost), right.factor(lost)))
        span = [f(left.extreme(f), right.extreme(f)) for f in _ENDS if self.spans]
        return Summary(self.basis, triangle, [origin[slots] for origin in origins], span, n)


class _Side:
    """The rows on one side of some anchors, going outward, and how far each window reaches."""

    def __init__(
        self,
        windows: WindowSums,
        origins: list[Array],
        anchors: Array,
        step: int,
        slots: Array,
        reaches: Array,
        core: Summary | None = None,
    ) -> None:
        self.runs, self.slots, self.reaches = Runs(int(reaches.max()) + 1), slots, reaches
        self.ends = self.runs.places(reaches, slots, len(anchors))
        rows = anchors + step * self.runs.order[..., None]
        values = [series.take(rows, mode="clip") for series in windows.series]
        *offsets, y = map(np.subtract, values, origins)
        self.columns: list[Entry] = [*windows.basis.expand(offsets), y]
        if windows.spans:
            self.x = values[0] if windows.basis.single_column else windows.x.take(rows, mode="clip")
        self.weighted, self.core = windows.roots is not None, core
        roots = np.ones((*rows.shape[:2], 1))
        roots = roots if windows.roots is None else windows.roots.take(rows, mode="clip")
        self.columns = [roots, *(own * roots if self.weighted else own for own in self.columns)]
        roots[0, 0] *= step < 0  # one side has the anchor; its other columns are zero already
        if core:
            for column, stand_ins in zip(self.columns, core.rows_about(origins)):
                np.put(column, self.runs.places(np.arange(len(stand_ins)), 0, 1), stand_ins)

    def sums(self) -> Array:
        """Of the products of each pair of columns; but for the count of rows, which is known."""
        products = running_gram(self.columns, skip_first=not self.weighted)
        return products.reshape(len(products), -1).take(self.ends, axis=1, mode="clip")

    def factor(self, windows: Array) -> list[list[Array]]:
        anchors, slots = np.unique(self.slots[windows], return_inverse=True)
        shape = self.columns[-1].shape
        columns = [np.broadcast_to(column, shape).take(anchors, axis=2) for column in self.columns]
        ends = self.runs.places(self.reaches[windows], slots, len(anchors))
        return [[entry.take(ends) for entry in column] for column in running_factor(columns)]

    def extreme(self, choose: np.ufunc) -> Array:
        x = self.x.copy()
        if self.core:
            x[0, 0] = choose.reduce(self.core.span, axis=None)
        return running(choose, x).take(self.ends, mode="clip")


def _tiles(starts: Array, stops: Array, budget: int) -> Iterator[slice]:
    """Windows whose two ends move, on average, by less than the budget."""

    def travelled(window: int) -> int:
        return int(starts[window] + stops[window])

    first, windows = 0, range(len(starts))
    while first < len(starts):
        last = bisect_left(windows, travelled(first) + 2 * budget, first, key=travelled)
        yield slice(first, last)
        first = last


def _first_windows(starts: Array, stops: Array) -> Array:
    """The first window of each anchor. The anchor is its last row, which the others hold too."""
    stride = int(starts.searchsorted(stops[0]))
    firsts = np.arange(0, len(starts), stride)
    hold_it = starts.take(firsts + (stride - 1), mode="clip") < stops[firsts]
    if every(hold_it) and every(starts[firsts[1:]] >= stops[firsts[:-1]]):  # evenly, as is usual
        return firsts
    begins, ends = np.ascontiguousarray(starts).data, np.ascontiguousarray(stops).data
    found = [0]
    while (window := bisect_left(begins, ends[found[-1]], found[-1])) < len(starts):
        found.append(window)
    return np.array(found)


def _similar(widths: Array, budget: int) -> Iterator[Array]:
    """Anchors of about the same width, so that little is padding."""
    together = len(widths) * widths.max() < 1.5 * widths.sum()
    classes = np.frexp(widths)[1] * (not together)
    for size_class in np.flatnonzero(np.bincount(classes)):
        alike = np.flatnonzero(classes == size_class)
        for block in blocks(len(alike), int(widths[alike].max()), budget):
            yield alike[block]
