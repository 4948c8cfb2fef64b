"""Summaries of sliding or growing windows, in time linear in the rows whatever their width.

Windows are grouped by an anchor, a row that all of them hold. Running sums go outward from the
anchor both ways, and each window joins one from each side. So nothing outside a window ever
touches it, and its origin, the anchor, lies inside it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fitops.arrays import Array, Index, as_slice, blocks, every
from fitops.batch import Batch
from fitops.linear.bases import Basis
from fitops.linear.running import rotated_together, running_factor, running_gram
from fitops.linear.summary import Summary, kept_its_digits
from fitops.linear.triangles import Triangle, cholesky

_BLOCK = 24_000  # values in one step


def window_summaries(
    basis: Basis, table: Batch, starts: Array, stops: Array
) -> Iterator[tuple[Index, Summary]]:
    """Blocks of windows, and their summaries. No window is empty, and none moves back."""
    x = table.x[0]
    series, roots = [*basis.features(x), table.y[0]], table.noise.roots(0)
    firsts = _first_windows(starts, stops)
    counts = np.diff(firsts, append=len(starts))
    anchors = stops[firsts] - 1
    behind, ahead = anchors - starts[firsts] + 1, stops[firsts + counts - 1] - anchors
    for group in _similar(behind + ahead):
        anchor, count = anchors[group], counts[group]
        left, right = (
            _Side(basis, x, series, roots, anchor, step, reach[group].max())
            for step, reach in ((-1, behind), (1, ahead))
        )
        slots = np.repeat(np.arange(len(group)), count)
        windows = np.arange(len(slots)) + (firsts[group] + count - count.cumsum()).repeat(count)
        for block in blocks(len(slots), 1, _BLOCK + _BLOCK // 16):
            slot, chosen = slots[block], as_slice(windows[block])
            own = anchor[slot]
            back, forth = own - starts[chosen], stops[chosen] - 1 - own
            triangle, span = _joined(left.at(slot, back), right.at(slot, forth))
            origins = [values[own] for values in series]
            yield chosen, Summary(basis, triangle, origins, span, back + forth + 1)


class _Side:
    """The rows on one side of some anchors, going outward, as (anchors, reach) arrays."""

    def __init__(
        self,
        basis: Basis,
        x: Array,
        series: list[Array],
        roots: Array | None,
        anchors: Array,
        step: int,
        reach: int,
    ) -> None:
        rows = anchors[:, None] + step * np.arange(reach)
        *features, y = (values.take(rows, mode="clip") for values in series)
        along = (
            features[0]
            if basis.single_column
            else x.take(rows, mode="clip")
            if x.ndim == 1
            else None
        )
        self.reach = reach
        self.span = (
            [] if along is None else [f.accumulate(along, axis=1) for f in (np.minimum, np.maximum)]
        )
        columns = [*basis.expand([values - values[:, :1] for values in features]), y - y[:, :1]]
        first = np.ones((1, reach)) if roots is None else roots.take(rows, mode="clip")
        columns = columns if roots is None else [column * first for column in columns]
        first[:, 0] *= step < 0  # one side has the anchor; its other columns are zero already
        self.columns = [first, *columns]
        self.gram = running_gram(self.columns)

    @cached_property
    def factor(self) -> Triangle:
        return running_factor(self.columns)

    def at(self, slot: Array, offset: Array) -> "_Place":
        return _Place(self, slot * self.reach + offset, offset)


class _Place:
    """Where each window of a block ends, on one side."""

    def __init__(self, side: _Side, flat: Array, offset: Array) -> None:
        self.side, self.flat, self.offset = side, flat, offset

    def pick(self, line: list[Array]) -> list[Array]:
        return [a.reshape(-1)[self.flat if len(a) > 1 else self.offset] for a in line]


def _joined(left: _Place, right: _Place) -> tuple[Triangle, list[Array]]:
    """From dot products where they keep their digits, as in memory; else by rotations."""
    ends = zip((np.minimum, np.maximum), left.pick(left.side.span), right.pick(right.side.span))
    span = [choose(one, other) for choose, one, other in ends]
    gram = [
        list(map(np.add, left.pick(one), right.pick(other)))
        for one, other in zip(left.side.gram, right.side.gram)
    ]
    triangle = cholesky(gram)
    # A running sum rounds more than a dot product does, and the more the longer it is.
    strictness = max(1, (left.side.reach + right.side.reach) / 500) ** 0.25
    if not every(kept_its_digits(gram, triangle, strictness=strictness)):
        triangle = rotated_together(
            *(list(map(end.pick, end.side.factor)) for end in (left, right))
        )
    return triangle, span


def _first_windows(starts: Array, stops: Array) -> Array:
    """The first window of each anchor: each is the first to start after the previous anchor."""
    begins, ends = np.ascontiguousarray(starts).data, np.ascontiguousarray(stops).data
    firsts, window = [], 0
    while window < len(starts):
        firsts.append(window)
        window = bisect_left(begins, ends[window], window)
    return np.array(firsts)


def _similar(widths: Array) -> Iterator[Array]:
    """Anchors of about the same width, so that little is padding."""
    classes = np.frexp(widths)[1]
    for size_class in np.unique(classes):
        alike = np.flatnonzero(classes == size_class)
        for block in blocks(len(alike), int(widths[alike].max()), 2 * _BLOCK):
            yield alike[block]
