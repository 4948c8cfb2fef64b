"""Summaries of many groups of one table's rows, without sorting the rows by group.

Each element of a group's Gram matrix is a sum, over its rows, of the product of two columns.
`np.bincount` scatters those products to their groups, which for a few columns is quicker than
sorting. The triangular factors then come by Cholesky, with one member for each group.

Each group has an origin of its own: the values in one of its rows, or for a polynomial the midpoint
of its x. There is no fallback here. Groups that lose digits are flagged for the caller to refit.
"""

from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import as_triangle, checked_cholesky, pairs_of, running_margin
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Flags, blocks

# The least number of rows in a block. Larger blocks fall out of the cache, and smaller ones spend
# more of their time in Python.
_BLOCK_ROWS = 1 << 16
# When runs of one group are longer than this on average, each run is reduced before it is
# scattered. On shorter runs that extra step costs more than it saves.
_LONG_RUN = 8
# The scattered sums grow as the square of the columns. With more than this, sorting costs less.
MOST_COLUMNS = 8


def group_summaries(basis: Basis, table: Batch, codes: Array, n: Array) -> tuple[Summary, Flags]:
    """A summary with a member for each group, and whether each member is accurate.

    `table` is a batch of one, `codes` has the group of each row, and `n` has each group's size.
    """
    x, root_weights = table.x[0], table.noise.root_weights(0)
    series = [*basis.features(x), table.y[0]]
    all_bins = _Bins(codes, len(n))
    span = [all_bins.extreme(f, x) for f in (np.minimum, np.maximum) if x.ndim == 1]
    origins = [span[0] / 2 + span[1] / 2] if basis.single_column else []
    for values in series[len(origins) :]:
        origins.append(all_bins.one_of(values))
    sums = np.zeros(((basis.count + 2) * (basis.count + 3) // 2, len(n)))
    step = max(_BLOCK_ROWS, 8 * len(n))  # each block also costs a pass over all the groups
    for rows in blocks(table.n, 1, step):
        block_codes, bins = codes[rows], _Bins(codes[rows], len(n))
        *offsets, y = (v[rows] - origin.take(block_codes) for v, origin in zip(series, origins))
        columns: list[Any] = [None, *basis.expand(offsets), y]  # None stands for the ones
        if root_weights is not None:
            columns = [root_weights[rows], *(column * root_weights[rows] for column in columns[1:])]
        for total, (left, right) in zip(sums, pairs_of(columns)):
            total += bins.total(right if left is None else left * right)
    margin = running_margin(np.minimum(n, step))
    triangle, _, accurate = checked_cholesky(basis, as_triangle(sums), origins, margin)
    return Summary(basis, triangle, [*origins], [*span], n), accurate


class _Bins:
    """Reduces a value for each row to a value for each of `count` groups.

    Scattering is slow on consecutive rows of one group, since each update waits for the last. So if
    such runs are long, each is reduced first. `starts` and `lengths` then describe the runs, and
    `codes` has the group of each run. Otherwise they are None, and it has the group of each row.
    """

    def __init__(self, codes: Array, count: int) -> None:
        self.codes, self.count, self.starts, self.lengths = codes, count, None, None
        if np.count_nonzero(changes := codes[1:] != codes[:-1]) * _LONG_RUN < len(codes):
            self.starts = np.r_[0, np.flatnonzero(changes) + 1]
            self.codes, self.lengths = codes[self.starts], np.diff(self.starts, append=len(codes))

    def _by_run(self, operation: np.ufunc, values: Array) -> Array:
        return values if self.starts is None else operation.reduceat(values, self.starts)

    def total(self, values: Array | None) -> Array:
        """Each group's sum of the values, or its number of rows if they are None."""
        terms = self.lengths if values is None else self._by_run(np.add, values)
        return np.bincount(self.codes, terms, self.count)

    def extreme(self, choose: np.ufunc, values: Array) -> Array:
        """Each group's least or greatest value, as `choose` is `np.minimum` or `np.maximum`."""
        ends = np.full(self.count, -choose(-np.inf, np.inf))
        choose.at(ends, self.codes, self._by_run(choose, values))
        return ends

    def one_of(self, values: Array) -> Array:
        """The value in one row of each group, or 0 for an empty group."""
        chosen = np.zeros(self.count)
        chosen[self.codes] = values if self.starts is None else values[self.starts]
        return chosen
