"""The mergeable summary of a linear fit: the triangular factor of [1, columns, y]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.triangles import Triangle, dense, orthogonalize
from fitops.support.arrays import Array, Entry, across, entries_of, filled


class Summary(NamedTuple):
    basis: Basis
    triangle: Triangle
    origins: list[Entry]  # of each feature, then of y
    span: list[Entry]  # the least and greatest x, if it is a single column
    n: Entry

    def merge(self, *others: "Summary") -> "Summary":
        return combined([self, *others], [1] * (1 + len(others)))

    def rows_about(self, origins: Sequence[Entry]) -> list[Array]:
        """A few rows that stand for all of its own, as columns about other origins."""
        *moves, y_move = [across(own - other) for own, other in zip(self.origins, origins)]
        *columns, target = dense(self.triangle, len(self.triangle))
        moved = [*self.basis.shift_columns(columns, moves), target + y_move * columns[0]]
        return [column.reshape(-1) for column in moved]


def joined(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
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


def combined(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """One summary of all the rows of all the parts' members."""
    if sum(sizes) == 1:
        return parts[0]
    whole = joined(parts, sizes)
    # Each origin lies in or near its own rows, so their mean lies among those that count most.
    shares = (whole.triangle[0][0] / whole.triangle[0][0].max()) ** 2
    heaviest, shares = shares.argmax(), shares / shares.sum()
    centres = [own[heaviest] + ((own - own[heaviest]) * shares).sum() for own in whole.origins]
    span = whole.span and [whole.span[0].min(), whole.span[1].max()]
    n = int(filled(whole.n, sum(sizes)).sum())
    return Summary(whole.basis, orthogonalize(whole.rows_about(centres))[0], centres, span, n)
