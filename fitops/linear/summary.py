"""The mergeable summary of a linear fit: the triangular factor of [1, columns, y]."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from fitops.arrays import (
    HUGE,
    TINY,
    Array,
    Entry,
    Index,
    across,
    as_slice,
    blocks,
    entries_of,
    extremes,
    filled,
    of_member,
    some,
)
from fitops.batch import Batch
from fitops.linear.bases import Basis
from fitops.linear.triangles import Triangle, cholesky, dense, orthogonalize

PIECE = 8192  # rows in one dot product; on many more, BLAS starts threads that can stall
_TILE = 3 << 16  # values in one step, so that they stay in the cache
_ONES = np.ones(PIECE)
# Dot products lose the digits that cancel out of a column. Past these ratios of lengths, before
# and after the earlier columns are taken out, the rows are orthogonalized instead.
_COLUMN_LOSS, _Y_LOSS = 1e2, 1e3


class Summary(NamedTuple):
    basis: Basis
    triangle: Triangle
    origins: list[Entry]  # of each feature, then of y
    span: list[Entry]  # the least and greatest x, if it is a single column
    n: Entry

    def merge(self, *others: "Summary") -> "Summary":
        return _combined([self, *others], [1] * (1 + len(others)))


def summarize(basis: Basis, batch: Batch) -> Summary:
    if batch.y.shape[1] <= PIECE or not (basis.pointwise and batch.noise.independent):
        return _summarize_short(basis, batch)
    each = [_summarize_long(basis, batch.take(slice(i, i + 1))) for i in range(batch.size)]
    return _joined(each, [1] * batch.size)._replace(n=batch.n)


def _summarize_long(basis: Basis, batch: Batch) -> Summary:
    """One long member is a batch of pieces, merged."""
    whole = batch.n - batch.n % PIECE

    def cut(rows: slice, length: int) -> Batch:
        return batch.with_arrays(lambda a: a[0, rows].reshape(-1, length, *a.shape[2:]))

    pieces = [cut(slice(whole), PIECE)]
    if whole < batch.n:
        pieces.append(cut(slice(whole, None), batch.n - whole))
    summaries = [_summarize_short(basis, piece) for piece in pieces]
    return _combined(summaries, [piece.size for piece in pieces])


def _summarize_short(basis: Basis, batch: Batch) -> Summary:
    size, n = batch.y.shape
    if size == 1:
        columns, origins, span = _local_columns(basis, batch, 0)
        gram = _dot_products(columns)
    else:
        gram, origins, span = _dot_products_by_tiles(basis, batch)
    triangle = cholesky(gram)
    trusted = kept_its_digits(gram, triangle, basis.constant_columns(gram, origins))
    if size == 1:
        return Summary(basis, triangle if trusted else orthogonalize(columns)[0], origins, span, n)
    if not trusted.all():
        _redo(triangle, np.flatnonzero(~trusted), basis, batch)
    return Summary(basis, triangle, origins, span, n)


def _redo(triangle: Triangle, members: Array, basis: Basis, batch: Batch) -> None:
    """Orthogonalize these members' rows, and put the result in their places."""
    for block in blocks(len(members), batch.n * (2 + basis.count), _TILE // 2):
        tile = as_slice(members[block])
        better = orthogonalize(_local_columns(basis, batch, tile)[0])[0]
        for column, entries in zip(triangle, better):
            for whole, entry in zip(column, entries):
                whole[tile] = entry


def kept_its_digits(
    gram: Triangle, triangle: Triangle, exempt: Container[int] = (), strictness: float = 1.0
) -> Entry:
    trusted: Entry = True
    for j, products in enumerate(gram):
        if j not in exempt:
            length, loss = products[j] ** 0.5, _Y_LOSS if products is gram[-1] else _COLUMN_LOSS
            kept = triangle[j][j] * (loss / strictness) > length
            trusted = trusted & kept & (length > TINY) & (length < HUGE)
    return trusted


def _dot_products(columns: list[Array]) -> Triangle:
    if columns[-1].ndim == 1 and len(columns[0]) < 40 * len(columns) ** 2:
        # One call for them all; and Python's own floats make the steps that follow quicker.
        table = np.array(columns)
        return [row[:j] for j, row in enumerate(table.dot(table.T).tolist(), 1)]
    return [[np.vecdot(left, right) for left in columns[:j]] for j, right in enumerate(columns, 1)]


def _dot_products_by_tiles(basis: Basis, batch: Batch) -> tuple[Triangle, list[Entry], list[Entry]]:
    table = None
    for tile in blocks(batch.size, batch.n * (2 + basis.count), _TILE):
        columns, origins, span = _local_columns(basis, batch, tile)
        lines = [*_dot_products(columns), origins, span]
        table = table or [np.empty((len(line), batch.size)) for line in lines]
        for rows, line in zip(table, lines):
            for i, entry in enumerate(line):
                rows[i, tile] = entry
    *triangle, origins, span = map(list, table or [])
    return triangle, origins, span


def _local_columns(
    basis: Basis, batch: Batch, members: int | Index
) -> tuple[list[Array], list[Entry], list[Entry]]:
    """The weighted columns about their origins. What all members share has no member axis."""
    x, y = of_member(batch.x, members), batch.y[members]
    span = extremes(x) if batch.x.ndim == 2 else []
    # A value of y as its origin makes constant y exactly zero, which its mean might not.
    middle = y.shape[-1] // 2
    if basis.single_column:
        centre = span[0] / 2 + span[1] / 2
        if x.ndim == 2 and basis.count == 1:  # a line near zero loses nothing by not moving
            centre *= np.abs(centre) > span[1] - span[0]
        origins = [centre, y.item(middle) if y.ndim == 1 else y[:, middle]]
        columns = basis.expand([x - across(centre) if x.ndim == 1 or some(centre) else x])
    else:
        features = basis.features(x)
        origins = [values.T[middle] for values in (*features, y)]
        columns = [values - across(origin) for values, origin in zip(features, origins)]
    columns.append(y - across(origins[-1]))
    if not batch.noise.independent:
        return (
            [batch.noise.whiten(c, members) for c in (np.ones(y.shape[-1]), *columns)],
            origins,
            span,
        )
    roots = batch.noise.roots(members)
    if roots is None:
        n = y.shape[-1]
        return [_ONES[:n] if n <= PIECE else np.ones(n), *columns], origins, span
    return [roots, *(column * roots for column in columns)], origins, span


def _joined(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """The members of all the parts, side by side."""
    if len(parts) == 1:
        return parts[0]

    def join(lines: Sequence[list[Entry]]) -> list[Entry]:
        if max(sizes) == 1:
            return list(np.array(lines).T)
        tables = [np.reshape(line, (len(line), size)) for line, size in zip(lines, sizes)]
        return entries_of(np.hstack(tables).T)

    triangle = [join(columns) for columns in zip(*(part.triangle for part in parts))]
    origins, span = join([p.origins for p in parts]), join([p.span for p in parts])
    n = np.repeat([part.n for part in parts], sizes)
    return Summary(parts[0].basis, triangle, origins, span, n)


def _combined(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """One summary of all the rows of all the parts' members."""
    basis, triangle, origins, span, n = _joined(parts, sizes)
    if sum(sizes) == 1:
        return parts[0]
    # Each origin lies in or near the data, so the middle of them does too.
    centres = [origin.min() / 2 + origin.max() / 2 for origin in origins]
    *moves, y_move = [across(origin - centre) for origin, centre in zip(origins, centres)]
    *columns, target = dense(triangle, len(triangle))
    stacked = [*basis.shift_columns(columns, moves), target + y_move * columns[0]]
    merged = orthogonalize([column.reshape(-1) for column in stacked])[0]
    span = span and [span[0].min(), span[1].max()]
    return Summary(basis, merged, centres, span, int(filled(n, sum(sizes)).sum()))
