"""Summaries of sliding or growing windows, in time linear in the rows whatever their width.

The usual rolling fit adds the row that enters a window and subtracts the one that leaves. That
keeps the rounding of every row it has seen, so one huge value spoils all the later windows. This
module never subtracts. Like the van Herk/Gil-Werman running maximum, it builds each window from a
suffix and a prefix:

1. Consecutive windows are grouped by an *anchor*, a row that all of them hold.
2. Running sums of the columns' products go outward from the anchor, on both sides.
3. A window's Gram matrix is one sum from the left plus one from the right, and its Cholesky factor
   is the summary's R. If that loses digits, R comes from Givens rotations (see `running.py`).

So no row outside a window enters its sums, and its origin, the anchor, lies inside it.

Windows are processed in *tiles*, runs of consecutive windows whose arrays fit a budget. If all the
windows of a tile hold some whole *pieces* (fixed runs of `PIECE` rows), those pieces are the tile's
*core*, and the few rows of their triangular factors take the place of their many rows of data.
"""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import as_triangle, checked_cholesky, running_margin
from fitops.solvers.linear.reduction import PIECE, summarize_pieces
from fitops.solvers.linear.running import Runs, givens_merge, running, running_factor, running_gram
from fitops.solvers.linear.summary import Summary
from fitops.solvers.linear.triangles import Triangle
from fitops.support.arrays import Array, Entry, Index, as_slice, blocks, every, put, take

# A tile has as many windows as make `_VALUES` elements of Gram matrices, within these limits.
# Larger tiles fall out of the cache. Smaller ones spend more of their time in Python, and on rows
# that the neighbouring tiles also sum.
_FEWEST_WINDOWS, _MOST_WINDOWS, _VALUES = 1 << 10, 1 << 16, 1 << 21
# Anchors are padded to a common width if that makes less than this many times the work. Otherwise
# they are sorted by width, which takes more steps.
_MOST_PADDING = 1.5
_EXTREMES = np.minimum, np.maximum


class WindowSums:
    """Summarises the windows `starts[i]:stops[i]` of a table, which is a batch of one.

    No window may be empty, and neither `starts` nor `stops` may decrease. `spans` says whether to
    find each window's least and greatest x. Call `summaries` on each of the `tiles`, in any order.
    """

    def __init__(
        self, basis: Basis, table: Batch, starts: Array, stops: Array, spans: bool
    ) -> None:
        self.basis, self.starts, self.stops = basis, starts, stops
        x, self.root_weights = table.x[0], table.noise.root_weights(0)
        self.series = [*map(np.ascontiguousarray, [*basis.features(x), table.y[0]])]
        self.x, self.spans = x, spans and x.ndim == 1
        self.budget = min(_MOST_WINDOWS, max(_FEWEST_WINDOWS, _VALUES // (basis.count + 2) ** 2))
        self.tiles = list(_tiles(starts, stops, self.budget))
        if any(map(self._common_pieces, self.tiles)):
            self.pieces = summarize_pieces(basis, table)

    def _common_pieces(self, tile: slice) -> range:
        """The pieces that lie wholly inside every window of the tile."""
        return range(-(-self.starts[tile.stop - 1] // PIECE), self.stops[tile.start] // PIECE)

    def summaries(self, tile: slice) -> Iterator[tuple[Index, Summary]]:
        """Yield the tile's windows in groups: their indexes, and their summary."""
        starts, stops = self.starts[tile], self.stops[tile]
        if pieces := self._common_pieces(tile):
            core = take(self.pieces, slice(pieces.start, pieces.stop))
            # The left side starts just far enough inside the core to make room for the rows of its
            # factors, and the right side starts from its last row.
            inside = pieces.start * PIECE + len(pieces) * len(core.triangle) - 1
            left, right = np.array([[inside], [pieces.stop * PIECE - 1]])
            yield tile, self._summary(starts, stops, np.zeros(len(starts), int), left, right, core)
            return
        firsts = _first_windows(starts, stops)
        counts, anchors = np.diff(firsts, append=len(starts)), stops[firsts] - 1
        for group in _similar_widths(stops[firsts + counts - 1] - starts[firsts], 4 * self.budget):
            count, anchor = counts[group], anchors[group]
            slots = np.arange(len(group)).repeat(count)
            if len(group) == len(firsts):
                yield tile, self._summary(starts, stops, slots, anchor, anchor)
                continue
            chosen = np.arange(len(slots)) + (firsts[group] + count - count.cumsum()).repeat(count)
            summary = self._summary(starts[chosen], stops[chosen], slots, anchor, anchor)
            yield as_slice(tile.start + chosen), summary

    def _summary(
        self,
        starts: Array,
        stops: Array,
        slots: Array,
        left_anchors: Array,
        right_anchors: Array,
        core: Summary | None = None,
    ) -> Summary:
        """A summary with a member for each of these windows.

        `slots` has each window's index into the anchors. A window is made of the rows up to and
        including its left anchor, and those after its right anchor. The two are the same row,
        unless there is a core.
        """
        origins, n = [values[right_anchors] for values in self.series], stops - starts
        left = _Side(self, origins, left_anchors, -1, slots, left_anchors[slots] - starts, core)
        right = _Side(self, origins, right_anchors, 1, slots, stops - (right_anchors + 1)[slots])
        sums = left.sums()
        sums += right.sums()
        count = float(n[0]) if n.min() == n.max() else 1.0 * n  # a scalar saves many array passes
        gram = as_triangle([*[count] * (self.root_weights is None), *sums])
        margin = running_margin(left.runs.count + right.runs.count)
        triangle, _, accurate = checked_cholesky(self.basis, gram, origins, margin)
        if not every(accurate):
            lost = np.flatnonzero(~accurate)
            put(triangle, lost, givens_merge(left.factor(lost), right.factor(lost)))
        span: list[Entry] = [f(left.extreme(f), right.extreme(f)) for f in _EXTREMES if self.spans]
        return Summary(self.basis, triangle, [origin[slots] for origin in origins], span, n)


class _Side:
    """The weighted columns on one side of some anchors, going outward, in the layout of `Runs`.

    `step` is -1 for the left side and 1 for the right. For each window, `slots` has the index of
    its anchor, and `reaches` has the number of rows that it extends beyond that anchor.
    """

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
        # Padding may run off the table. It is clipped, and lies beyond the end of every window.
        rows = anchors + step * self.runs.order[..., None]
        values = [series.take(rows, mode="clip") for series in windows.series]
        *offsets, y = map(np.subtract, values, origins)
        self.columns: list[Array] = [*windows.basis.expand(offsets), y]
        if windows.spans:
            self.x = values[0] if windows.basis.single_column else windows.x.take(rows, mode="clip")
        self.weighted, self.core = windows.root_weights is not None, core
        root_weights = np.ones((*rows.shape[:2], 1))
        root_weights = (
            root_weights
            if windows.root_weights is None
            else windows.root_weights.take(rows, mode="clip")
        )
        self.columns = [
            root_weights,
            *(c * root_weights if self.weighted else c for c in self.columns),
        ]
        # Only the left side counts the anchor. Being the origin, it is zero in the other columns.
        root_weights[0, 0] *= step < 0
        if core:
            for column, core_rows in zip(self.columns, core.rows_about(origins)):
                np.put(column, self.runs.places(np.arange(len(core_rows)), 0, 1), core_rows)

    def sums(self) -> Array:
        """This side's part of each window's Gram matrix, with shape (pairs of columns, windows).

        Without weights the first pair is left out, since its sum is the number of rows.
        """
        products = running_gram(self.columns, skip_first=not self.weighted)
        return products.reshape(len(products), -1).take(self.ends, axis=1, mode="clip")

    def factor(self, windows: Array) -> Triangle:
        """R of this side's part of the windows with these indexes, by Givens rotations."""
        anchors, slots = np.unique(self.slots[windows], return_inverse=True)
        shape = self.columns[-1].shape
        columns = [np.broadcast_to(column, shape).take(anchors, axis=2) for column in self.columns]
        ends = self.runs.places(self.reaches[windows], slots, len(anchors))
        return [[entry.take(ends) for entry in column] for column in running_factor(columns)]

    def extreme(self, choose: np.ufunc) -> Array:
        """The least or greatest x in this side's part of each window, the anchor included."""
        x = self.x.copy()
        if self.core:
            x[0, 0] = choose.reduce(np.asarray(self.core.span), axis=None)
        return running(choose, x).take(self.ends, mode="clip")


def _tiles(starts: Array, stops: Array, budget: int) -> Iterator[slice]:
    """Split the windows into runs over which their two ends move, on average, under the budget."""

    def travelled(window: int) -> int:
        return int(starts[window] + stops[window])

    first, windows = 0, range(len(starts))
    while first < len(starts):
        last = bisect_left(windows, travelled(first) + 2 * budget, first, key=travelled)
        yield slice(first, last)
        first = last


def _first_windows(starts: Array, stops: Array) -> Array:
    """The index of the first window of each anchor.

    The anchor is that window's last row, and it serves every later window that still holds it.
    Anchors are usually evenly spaced, so that is tried before they are searched for one by one.
    """
    stride = int(starts.searchsorted(stops[0]))
    firsts = np.arange(0, len(starts), stride)
    last_holds_anchor = starts.take(firsts + (stride - 1), mode="clip") < stops[firsts]
    if every(last_holds_anchor) and every(starts[firsts[1:]] >= stops[firsts[:-1]]):
        return firsts
    # Memory views give Python's ints, which `bisect` compares more quickly than NumPy's scalars.
    begins, ends = np.ascontiguousarray(starts).data, np.ascontiguousarray(stops).data
    found = [0]
    while (window := bisect_left(begins, ends[found[-1]], found[-1])) < len(starts):
        found.append(window)
    return np.array(found)


def _similar_widths(widths: Array, budget: int) -> Iterator[Array]:
    """Yield the indexes of anchors to process together, in groups of about `budget` rows.

    An anchor's width is the number of rows that its windows cover. A group is padded to its
    widest, so widths that vary much are first sorted into classes by powers of two.
    """
    together = len(widths) * widths.max() < _MOST_PADDING * widths.sum()
    classes = np.frexp(widths)[1] * (not together)
    for size_class in np.flatnonzero(np.bincount(classes)):
        alike = np.flatnonzero(classes == size_class)
        for block in blocks(len(alike), int(widths[alike].max()), budget):
            yield alike[block]
