"""Summaries of many groups, summed where their rows lie, since sorting would take longer."""

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import as_triangle, factored, pairs_of, running_margin
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry, blocks

_ROWS = 1 << 16  # in one step, at least
_LONG_RUN = 8  # rows
MOST_COLUMNS = 8  # with more, sorting the rows costs less than their scattered sums


def group_summaries(basis: Basis, table: Batch, codes: Array, n: Array) -> tuple[Summary, Array]:
    """`codes` has each row's group, and `n` their sizes. Flags those that kept their digits."""
    x, roots = table.x[0], table.noise.roots(0)
    series = [*basis.features(x), table.y[0]]
    whole = _Bins(codes, len(n))
    span = [whole.extreme(f, x) for f in (np.minimum, np.maximum) if x.ndim == 1]
    origins = [span[0] / 2 + span[1] / 2] if basis.single_column else []
    for values in series[len(origins) :]:
        origins.append(whole.one_of(values))
    sums = np.zeros(((basis.count + 2) * (basis.count + 3) // 2, len(n)))
    step = max(_ROWS, 8 * len(n))
    for rows in blocks(table.n, 1, step):
        own, bins = codes[rows], _Bins(codes[rows], len(n))
        *offsets, y = (v[rows] - origin.take(own) for v, origin in zip(series, origins))
        columns: list[Entry] = [None, *basis.expand(offsets), y]  # None stands for the ones
        if roots is not None:
            columns = [roots[rows], *(column * roots[rows] for column in columns[1:])]
        for total, (left, right) in zip(sums, pairs_of(columns)):
            total += bins.total(right if left is None else left * right)
    margin = running_margin(np.minimum(n, step))
    triangle, _, complete = factored(basis, as_triangle(sums), origins, margin)
    return Summary(basis, triangle, origins, span, n), complete


class _Bins:
    """Reduces values by group. Scattering stalls on a run of one group, so that goes first."""

    def __init__(self, codes: Array, count: int) -> None:
        self.codes, self.count, self.starts, self.lengths = codes, count, None, None
        if np.count_nonzero(changes := codes[1:] != codes[:-1]) * _LONG_RUN < len(codes):
            self.starts = np.r_[0, np.flatnonzero(changes) + 1]
            self.codes, self.lengths = codes[self.starts], np.diff(self.starts, append=len(codes))

    def _by_run(self, join: np.ufunc, values: Array) -> Array:
        return values if self.starts is None else join.reduceat(values, self.starts)

    def total(self, values: Array | None) -> Array:
        """None stands for ones."""
        own = self.lengths if values is None else self._by_run(np.add, values)
        return np.bincount(self.codes, own, self.count)

    def extreme(self, choose: np.ufunc, values: Array) -> Array:
        ends = np.full(self.count, -choose(-np.inf, np.inf))
        choose.at(ends, self.codes, self._by_run(choose, values))
        return ends

    def one_of(self, values: Array) -> Array:
        chosen = np.zeros(self.count)
        chosen[self.codes] = values if self.starts is None else values[self.starts]
        return chosen
