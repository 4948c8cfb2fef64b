"""Reduce the rows of a batch to a `Summary`, the triangular factor R of [1, columns, y].

The columns are measured from a local origin and weighted. R comes from their Gram matrix, and the
members for which that loses digits have their rows read a second time (see `factoring.py`).

The work is divided in two ways, so that its temporary arrays stay small:

- A *tile* is a run of members that are processed in one step. Tiles are shared among threads.
- A *piece* is a run of `PIECE` rows. A long member is treated as a batch with a member for each
  piece, and their factors are merged by TSQR (see `summary.py`).

Long data that lies very close to its curve would need the second reading for every piece. To avoid
that, a *trend* fitted to a sample of the rows is subtracted from y first, and added back to R.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import (
    ONES,
    checked_cholesky,
    correct_from_residuals,
    factor_from_rows,
    gram_matrix,
    subtract_curve,
)
from fitops.solvers.linear.origins import choose_origins
from fitops.solvers.linear.summary import Summary, concatenated, tsqr
from fitops.solvers.linear.triangles import Triangle, back_substitute, inner
from fitops.support.arrays import (
    LONGEST_DOT,
    Array,
    Entry,
    Index,
    across,
    as_slice,
    blocks,
    every,
    extremes,
    of_member,
    put,
    room_for,
    some,
    take,
)
from fitops.support.threads import in_parallel

PIECE = LONGEST_DOT  # the rows in a piece: as many as one dot product can take without threads
# The values in a tile, over all its columns. Larger tiles fall out of the cache, and smaller ones
# spend more of their time in Python.
_TILE = 1 << 19
# A trend is sought only in data of at least this many pieces, since less would not repay the cost
# of fitting the sample. A larger sample would give a closer trend, and cost more.
_MANY_PIECES, _SAMPLE_ROWS = 32, 256
# A share of a sum of squares that is far below its rounding, but is still not zero.
_BELOW_ROUNDING = 1e-60


class _Trend(NamedTuple):
    """A curve fitted to a sample of the rows, and expected to lie close to all of them."""

    coefs: list[Entry]  # about the sample's origins
    origins: list[Entry]  # of each feature, then of y
    # The sample's sum of squares of y about its origin. If the trend leaves more than this in any
    # piece, it is a poor one, and subtracting it would cost digits.
    rss_limit: Entry

    def about(self, basis: Basis, origins: list[Entry]) -> list[Entry]:
        """Its coefficients about other origins of the features, with y measured from zero."""
        shifts = [new - old for new, old in zip(origins, self.origins[:-1])]
        intercept, *rest = basis.shift_coefs(self.coefs, shifts)
        return [intercept + self.origins[-1], *rest]


def summarize(basis: Basis, batch: Batch) -> Summary:
    """The summary of each member's rows.

    Long members are cut into pieces, unless the basis or correlated noise ties their rows together.
    """
    size, n = batch.y.shape
    if n <= PIECE or not (basis.pointwise and batch.noise.independent):
        return _summarize_one(basis, batch) if size == 1 else _summarize_many(basis, batch)
    each = [_summarize_long(basis, batch.take(slice(i, i + 1))) for i in range(size)]
    return concatenated(each, [1] * size)._replace(n=n)


def _summarize_long(basis: Basis, one: Batch) -> Summary:
    """Summarise a single long member by merging its whole pieces and the rows left over."""
    count, rest = divmod(one.n, PIECE)
    parts = [summarize_pieces(basis, one, _trend(basis, one) if count >= _MANY_PIECES else None)]
    if rest:
        parts.append(_summarize_one(basis, one.with_arrays(lambda array: array[:, -rest:])))
    return tsqr(parts, [count, 1][: len(parts)])


def summarize_pieces(basis: Basis, one: Batch, trend: _Trend | None = None) -> Summary:
    """From a batch of one, a summary with a member for each whole piece of its rows."""
    count = one.n // PIECE
    pieces = one.with_arrays(lambda a: a[0, : count * PIECE].reshape(count, PIECE, *a.shape[2:]))
    return _summarize_one(basis, pieces) if count == 1 else _summarize_many(basis, pieces, trend)


def _trend(basis: Basis, one: Batch) -> _Trend | None:
    """The fit to evenly spaced rows, if it is so close that y, and only y, would lose digits."""
    rows = np.linspace(0, one.n - 1, _SAMPLE_ROWS).astype(int)
    columns, origins, _ = _local_columns(basis, one.with_arrays(lambda a: a[:, rows]), 0)
    gram = gram_matrix(columns)
    # The margin makes the test stricter than the pieces' own, so borderline data gets a trend too.
    triangle, x_accurate, accurate = checked_cholesky(basis, gram, origins, margin=2.0)
    if accurate or not x_accurate:
        return None
    return _Trend(back_substitute(triangle, triangle[-1][:-1]), origins, gram[-1][-1])


def _summarize_one(basis: Basis, one: Batch) -> Summary:
    """Summarise a batch of one, whose entries are scalars."""
    columns, origins, span = _local_columns(basis, one, 0)
    triangle, x_accurate, accurate = checked_cholesky(basis, gram_matrix(columns), origins)
    if not accurate:
        triangle = (correct_from_residuals if x_accurate else factor_from_rows)(columns, triangle)
    return Summary(basis, triangle, origins, span, len(columns[0]))


def _summarize_many(basis: Basis, batch: Batch, trend: _Trend | None = None) -> Summary:
    """Summarise several members: one pass over them all, and a second over the inaccurate ones."""

    def first_pass(tile: Index) -> list[list[Entry]]:
        columns, origins, span = _local_columns(basis, batch, tile, trend)
        return [*gram_matrix(columns), origins, span]

    def second_pass(fallback: Callable[[list[Array], Triangle], Triangle], tile: Index) -> Triangle:
        return fallback(_local_columns(basis, batch, tile, trend)[0], take(triangle, tile))

    *gram, origins, span = _by_tiles(first_pass, np.arange(batch.size), basis, batch.n)
    if trend and not every(gram[-1][-1] < trend.rss_limit):
        return _summarize_many(basis, batch)
    if trend:  # an exact trend leaves 0, which the test of accuracy would take for an underflow
        gram[-1][-1] += _BELOW_ROUNDING * trend.rss_limit
    triangle, x_accurate, accurate = checked_cholesky(basis, gram, origins)
    for fallback, flags in (
        (correct_from_residuals, x_accurate & ~accurate),
        (factor_from_rows, ~x_accurate),
    ):
        if len(members := np.flatnonzero(flags)):
            better = _by_tiles(partial(second_pass, fallback), members, basis, batch.n)
            put(triangle, members, better)
    if trend:
        # Adding X c back to y adds R c to y's column of R. The trend's intercept is in y's origin.
        coefs = [0.0, *trend.about(basis, origins)[1:]]
        for i in range(len(coefs)):
            triangle[-1][i] += inner([column[i] for column in triangle[i:-1]], coefs[i:])
    return Summary(basis, triangle, origins, span, batch.n)


def _by_tiles(
    work: Callable[[Index], list[list[Entry]]], members: Array, basis: Basis, n: int
) -> list[list[Entry]]:
    """Call `work` on each tile of these members, and gather its entries into whole arrays.

    The first tile runs alone, since its result shows what to allocate.
    """
    first, *others = blocks(len(members), n * (2 + basis.count), _TILE)
    gathered: list[list[Entry]] = room_for(len(members), found := work(as_slice(members[first])))
    put(gathered, first, found)

    def fill(tile: slice) -> None:
        put(gathered, tile, work(as_slice(members[tile])))

    in_parallel(fill, others, threads=basis.pointwise)
    return gathered


def _local_columns(
    basis: Basis, batch: Batch, members: int | Index, trend: _Trend | None = None
) -> tuple[list[Array], list[Entry], list[Entry]]:
    """The weighted [1, columns, y] about their origins, those origins, and the span of x.

    A column has shape (members, rows), or (rows,) if it is shared or `members` is an int. A trend
    is subtracted from y, and its value at the features' origins becomes y's origin.
    """
    x, y, noise = of_member(batch.x, members), batch.y[members], batch.noise
    n, span, features = y.shape[-1], extremes(x) if batch.x.ndim == 2 else [], basis.features(x)
    root_weights = noise.uncorrelated().root_weights(members)
    *origins, y_origin = choose_origins(basis, [*features, y], span, root_weights)
    pairs = zip(features, origins)
    columns = basis.expand([v - across(o) if v.ndim == 1 or some(o) else v for v, o in pairs])
    y_origin, *trend_coefs = trend.about(basis, origins) if trend else [y_origin]
    local_y = y - across(y_origin)
    columns.append(subtract_curve(local_y, trend_coefs, columns) if trend else local_y)
    origins.append(y_origin)
    ones = ONES[:n] if n <= PIECE else np.ones(n)
    if root_weights is None:
        return [ones, *columns], origins, span
    if noise.independent:
        return [root_weights, *(column * root_weights for column in columns)], origins, span
    return [noise.whiten(column, members) for column in (ones, *columns)], origins, span
