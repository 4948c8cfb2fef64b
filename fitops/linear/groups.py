"""Summaries of many groups, summed where their rows lie, since sorting would take longer."""

import numpy as np

from fitops.batch import Batch
from fitops.linear.bases import Basis
from fitops.linear.factoring import as_triangle, factored, pairs_of, running_margin
from fitops.linear.summary import Summary
from fitops.support.arrays import Array, Entry, blocks

_ROWS = 1 << 16  # in one step, at least
MOST_COLUMNS = 8  # with more, sorting the rows costs less than their scattered sums


def group_summaries(basis: Basis, table: Batch, codes: Array, n: Array) -> tuple[Summary, Array]:
    """`codes` has each row's group, and `n` their sizes. Flags those that kept their digits."""
    x, roots = table.x[0], table.noise.roots(0)
    series = [*basis.features(x), table.y[0]]
    span = [_extreme(f, x, codes, len(n)) for f in (np.minimum, np.maximum) if x.ndim == 1]
    origins = [span[0] / 2 + span[1] / 2] if basis.single_column else []
    for values in series[len(origins) :]:
        origins.append(np.zeros(len(n)))
        origins[-1][codes] = values  # one of the group's own
    sums = np.zeros(((basis.count + 2) * (basis.count + 3) // 2, len(n)))
    step = max(_ROWS, 8 * len(n))
    for rows in blocks(table.n, 1, step):
        own = codes[rows]
        *offsets, y = (v[rows] - origin.take(own) for v, origin in zip(series, origins))
        columns: list[Entry] = [None, *basis.expand(offsets), y]  # None stands for the ones
        if roots is not None:
            columns = [roots[rows], *(column * roots[rows] for column in columns[1:])]
        for total, (left, right) in zip(sums, pairs_of(columns)):
            total += np.bincount(own, right if left is None else left * right, len(n))
    margin = running_margin(np.minimum(n, step))
    triangle, _, complete = factored(basis, as_triangle(sums), origins, margin)
    return Summary(basis, triangle, origins, span, n), complete


def _extreme(choose: np.ufunc, x: Array, codes: Array, count: int) -> Array:
    ends = np.full(count, -choose(-np.inf, np.inf))
    choose.at(ends, codes, x)
    return ends
