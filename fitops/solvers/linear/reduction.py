"""Reduce a batch's rows to their summary, a cacheful at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.factoring import (
    ONES,
    dot_products,
    factored,
    from_residuals,
    from_rows,
    take_out,
)
from fitops.solvers.linear.origins import origins_of
from fitops.solvers.linear.summary import Summary, combined, joined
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

PIECE = LONGEST_DOT  # rows
_TILE = 1 << 19  # values in one step
_BELOW_ROUNDING = 1e-60  # of a sum of squares
_MANY_PIECES, _SAMPLE_ROWS = 32, 256  # it takes so many to repay a look at a sample


class _Trend(NamedTuple):
    """A curve that is near all the rows. Taken out of y first, it spares a second look."""

    coefs: list[Entry]
    origins: list[Entry]
    most_left: float  # of a piece's sum of squares; a trend that leaves more would cost digits

    def about(self, basis: Basis, origins: list[Entry]) -> list[Entry]:
        moves = [new - old for new, old in zip(origins, self.origins[:-1])]
        level, *rest = basis.shift_coefs(self.coefs, moves)
        return [level + self.origins[-1], *rest]


def summarize(basis: Basis, batch: Batch) -> Summary:
    size, n = batch.y.shape
    if n <= PIECE or not (basis.pointwise and batch.noise.independent):
        return _of_one(basis, batch) if size == 1 else _of_many(basis, batch)
    each = [_of_long(basis, batch.take(slice(i, i + 1))) for i in range(size)]
    return joined(each, [1] * size)._replace(n=n)


def _of_long(basis: Basis, one: Batch) -> Summary:
    """One long member is a batch of pieces, merged."""
    count, rest = divmod(one.n, PIECE)
    parts = [of_pieces(basis, one, _trend(basis, one) if count >= _MANY_PIECES else None)]
    if rest:
        parts.append(_of_one(basis, one.with_arrays(lambda array: array[:, -rest:])))
    return combined(parts, [count, 1][: len(parts)])


def of_pieces(basis: Basis, one: Batch, trend: _Trend | None = None) -> Summary:
    """With a member for each whole piece of the rows."""
    count = one.n // PIECE
    pieces = one.with_arrays(lambda a: a[0, : count * PIECE].reshape(count, PIECE, *a.shape[2:]))
    return _of_one(basis, pieces) if count == 1 else _of_many(basis, pieces, trend)


def _trend(basis: Basis, one: Batch) -> _Trend | None:
    """That of a sample, if the sample is so near its curve that y would lose digits."""
    rows = np.linspace(0, one.n - 1, _SAMPLE_ROWS).astype(int)
    columns, origins, _ = _local_columns(basis, one.with_arrays(lambda a: a[:, rows]), 0)
    gram = dot_products(columns)
    triangle, sound, complete = factored(basis, gram, origins, margin=2.0)
    if complete or not sound:
        return None
    return _Trend(back_substitute(triangle, triangle[-1][:-1]), origins, gram[-1][-1])


def _of_one(basis: Basis, one: Batch) -> Summary:
    columns, origins, span = _local_columns(basis, one, 0)
    triangle, sound, complete = factored(basis, dot_products(columns), origins)
    if not complete:
        triangle = (from_residuals if sound else from_rows)(columns, triangle)
    return Summary(basis, triangle, origins, span, len(columns[0]))


def _of_many(basis: Basis, batch: Batch, trend: _Trend | None = None) -> Summary:
    def first_look(tile: Index) -> Triangle:
        columns, origins, span = _local_columns(basis, batch, tile, trend)
        return [*dot_products(columns), origins, span]

    def second_look(way: Callable[[list[Array], Triangle], Triangle], tile: Index) -> Triangle:
        return way(_local_columns(basis, batch, tile, trend)[0], take(triangle, tile))

    *gram, origins, span = _by_tiles(first_look, np.arange(batch.size), basis, batch.n)
    if trend and not every(gram[-1][-1] < trend.most_left):
        return _of_many(basis, batch)
    if trend:  # where it is exact, the 0 that is left would pass for an underflow
        gram[-1][-1] += _BELOW_ROUNDING * trend.most_left
    triangle, sound, complete = factored(basis, gram, origins)
    for way, flags in ((from_residuals, sound & ~complete), (from_rows, ~sound)):
        if len(members := np.flatnonzero(flags)):
            better = _by_tiles(partial(second_look, way), members, basis, batch.n)
            put(triangle, members, better)
    if trend:  # it goes back into y
        coefs = [0.0, *trend.about(basis, origins)[1:]]
        for i in range(len(coefs)):
            triangle[-1][i] += inner([column[i] for column in triangle[i:-1]], coefs[i:])
    return Summary(basis, triangle, origins, span, batch.n)


def _by_tiles(work: Callable[[Index], Triangle], members: Array, basis: Basis, n: int) -> Triangle:
    """Lists of entries for these members."""
    first, *others = blocks(len(members), n * (2 + basis.count), _TILE)
    tables: Triangle = room_for(len(members), found := work(as_slice(members[first])))
    put(tables, first, found)

    def fill(tile: slice) -> None:
        put(tables, tile, work(as_slice(members[tile])))

    in_parallel(fill, others, threads=basis.pointwise)
    return tables


def _local_columns(
    basis: Basis, batch: Batch, members: int | Index, trend: _Trend | None = None
) -> tuple[list[Array], list[Entry], list[Entry]]:
    """The weighted columns about their origins. What all members share has no member axis."""
    x, y, noise = of_member(batch.x, members), batch.y[members], batch.noise
    n, span, features = y.shape[-1], extremes(x) if batch.x.ndim == 2 else [], basis.features(x)
    roots = noise.uncorrelated().roots(members)
    *origins, level = origins_of(basis, [*features, y], span, roots)
    moved = zip(features, origins)
    columns = basis.expand([v - across(o) if v.ndim == 1 or some(o) else v for v, o in moved])
    level, *slopes = trend.about(basis, origins) if trend else [level]
    columns.append(take_out(y - across(level), slopes, columns) if trend else y - across(level))
    origins.append(level)
    ones = ONES[:n] if n <= PIECE else np.ones(n)
    if roots is None:
        return [ones, *columns], origins, span
    if noise.independent:
        return [roots, *(column * roots for column in columns)], origins, span
    return [noise.whiten(column, members) for column in (ones, *columns)], origins, span
