"""The mergeable summary of a linear fit: the triangular factor of [1, columns, y]."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.arrays import HUGE, TINY, Array, Entry, across, blocks, entries_of, every, filled, take
from fitops.data.batch import Batch
from fitops.solvers.bases import Basis
from fitops.solvers.triangles import Triangle, cholesky, dense, orthogonalize

PIECE = 8192  # rows in one dot product; on many more, BLAS starts threads that can stall
_TILE = 1 << 15  # values of a column in one step, so that the columns stay in the cache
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

    def merge(self, other: "Summary") -> "Summary":
        return _combined([self, other])


def summarize(basis: Basis, batch: Batch) -> Summary:
    if batch.n <= PIECE or not basis.pointwise:
        return _summarize_short(basis, batch)
    each = [_summarize_long(basis, batch.take(slice(i, i + 1))) for i in range(batch.size)]
    return _joined(each, [1] * batch.size)._replace(n=batch.n)


def _summarize_long(basis: Basis, batch: Batch) -> Summary:
    """One long member is a batch of pieces, merged."""
    whole = batch.n - batch.n % PIECE

    def cut(rows: slice, length: int) -> Batch:
        return Batch(
            *(a if a is None else a[0, rows].reshape(-1, length, *a.shape[2:]) for a in batch[:4])
        )  # type: ignore[arg-type]

    pieces = [cut(slice(whole), PIECE)]
    if whole < batch.n:
        pieces.append(cut(slice(whole, None), batch.n - whole))
    return _combined([_summarize_short(basis, piece) for piece in pieces], [p.size for p in pieces])


def _summarize_short(basis: Basis, batch: Batch) -> Summary:
    gram, origins, span = _by_tiles(_dot_products, basis, batch)
    triangle = cholesky(gram)
    trusted = _kept_its_digits(gram, triangle)
    if not every(trusted):
        if batch.size == 1:
            triangle = _by_tiles(_orthogonalized, basis, batch)[0]
        else:
            triangle = _redone(triangle, np.flatnonzero(~trusted), basis, batch)
    return Summary(basis, triangle, origins, span, batch.n)


def _redone(triangle: Triangle, members: Array, basis: Basis, batch: Batch) -> Triangle:
    chosen = batch if len(members) == batch.size else batch.take(members)
    for column, better in zip(triangle, _by_tiles(_orthogonalized, basis, chosen)[0]):
        for i, entry in enumerate(better):
            column[i][members] = entry
    return triangle


def _kept_its_digits(gram: Triangle, triangle: Triangle) -> Entry:
    trusted: Entry = np.True_
    for products, column in zip(gram, triangle):
        length, loss = products[-1] ** 0.5, _Y_LOSS if products is gram[-1] else _COLUMN_LOSS
        trusted = trusted & (length > TINY) & (length < HUGE) & (column[-1] * loss > length)
    return trusted


_Reduction: TypeAlias = Callable[[list[Array]], Triangle]


def _dot_products(columns: list[Array]) -> Triangle:
    return [[np.vecdot(left, right) for left in columns[:j]] for j, right in enumerate(columns, 1)]


def _orthogonalized(columns: list[Array]) -> Triangle:
    return orthogonalize(columns)[0]


def _by_tiles(
    reduce: _Reduction, basis: Basis, batch: Batch
) -> tuple[Triangle, list[Entry], list[Entry]]:
    if batch.size == 1:
        columns, origins, span = _local_columns(basis, batch)
        return reduce(columns), origins, span
    table = None
    for tile in blocks(batch.size, batch.n, _TILE):
        columns, origins, span = _local_columns(basis, Batch(*take(list(batch[:4]), tile)))
        lines = [*reduce(columns), origins, span]
        table = table or [np.empty((len(line), batch.size)) for line in lines]
        for rows, line in zip(table, lines):
            for i, entry in enumerate(line):
                rows[i, tile] = entry
    *triangle, origins, span = map(list, table or [])
    return triangle, origins, span


def _local_columns(basis: Basis, batch: Batch) -> tuple[list[Array], list[Entry], list[Entry]]:
    """The weighted columns about their origins. What all members share has no member axis."""
    x, y, roots = batch.x, batch.y, batch.root_weights()
    one_column = x.ndim == 2
    x, y = x[0] if len(x) == 1 else x, y[0] if len(y) == 1 else y
    span = [np.minimum.reduce(x, axis=-1), np.maximum.reduce(x, axis=-1)] if one_column else []
    features = basis.features(x)
    # The first y as origin makes constant y exactly zero, which its mean might not.
    origins = [span[0] / 2 + span[1] / 2] if basis.single_column else [f.T[0] for f in features]
    origins.append(y.T[0])
    *offsets, target = [values - across(origin) for values, origin in zip([*features, y], origins)]
    columns = [*basis.expand(offsets), target]
    if roots is None:
        return [_ONES[: batch.n] if batch.n <= PIECE else np.ones(batch.n), *columns], origins, span
    roots = roots[0] if len(roots) == 1 else roots
    return [roots, *(column * roots for column in columns)], origins, span


def _joined(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """The members of all the parts, side by side."""
    if len(parts) == 1:
        return parts[0]

    def join(lines: Sequence[list[Entry]]) -> list[Entry]:
        tables = [np.reshape(line, (len(line), size)) for line, size in zip(lines, sizes)]
        return entries_of(np.hstack(tables).T)

    triangle = [join(columns) for columns in zip(*(part.triangle for part in parts))]
    origins, span = join([p.origins for p in parts]), join([p.span for p in parts])
    n = np.concatenate([filled(part.n, size) for part, size in zip(parts, sizes)])
    return Summary(parts[0].basis, triangle, origins, span, n)


def _combined(parts: Sequence[Summary], sizes: Sequence[int] = (1, 1)) -> Summary:
    """One summary of all the rows of all the parts' members."""
    basis, triangle, origins, span, n = _joined(parts, sizes)
    if sum(sizes) == 1:
        return parts[0]
    # Each origin is a value from the data, so the least and greatest lie inside it too.
    centres = [origin.min() / 2 + origin.max() / 2 for origin in origins]
    *moves, y_move = [across(origin - centre) for origin, centre in zip(origins, centres)]
    *columns, target = dense(triangle, len(triangle))
    stacked = [*basis.shift_columns(columns, moves), target + y_move * columns[0]]
    merged = _orthogonalized([column.reshape(-1) for column in stacked])
    span = span and [span[0].min(), span[1].max()]
    return Summary(basis, merged, centres, span, int(filled(n, sum(sizes)).sum()))
