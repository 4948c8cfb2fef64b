"""The summary of a linear fit's rows, and the merging of summaries by TSQR (tall-skinny QR).

Let A be the weighted matrix [1, columns, y], and R the triangular factor of its QR decomposition.
Since RᵀR = AᵀA, the few rows of R pose the same least-squares problem as all the rows of A. So the
factor of several blocks of rows is found by stacking their factors and factoring the stack. Long
data, streams and Dask arrays are all fitted in this way.

Unlike in textbook TSQR, each block's columns are measured from an origin inside that block, to
keep their digits. The factors are therefore shifted to a common origin before they are stacked.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.triangles import Triangle, dense, orthogonalize
from fitops.support.arrays import Array, Entry, across, entries_of, filled


class Summary(NamedTuple):
    """All that a linear fit needs to know of its rows, for each member of a batch."""

    basis: Basis
    triangle: Triangle  # R of the weighted [1, columns, y], measured from the origins
    origins: list[Entry]  # of each feature, then of y
    span: list[Entry]  # the least and greatest x, or empty if x has several columns
    n: Entry  # the number of rows

    def merge(self, *others: "Summary") -> "Summary":
        """The summary of these rows and the others' together, by TSQR. Each has one member."""
        return tsqr([self, *others], [1] * (1 + len(others)))

    def rows_about(self, origins: Sequence[Entry]) -> list[Array]:
        """The rows of every member's R, shifted to other origins and stacked.

        They are equivalent to all the rows that were summarised. The result has a flat array for
        each column of [1, columns, y].
        """
        *shifts, y_shift = [across(old - new) for old, new in zip(self.origins, origins)]
        *columns, y = dense(self.triangle, len(self.triangle))
        shifted = [*self.basis.shift_columns(columns, shifts), y + y_shift * columns[0]]
        return [column.reshape(-1) for column in shifted]


def concatenated(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """One summary that has the members of all the parts, in order. `sizes` counts each part's."""
    if len(parts) == 1:
        return parts[0]

    def join(lines: Sequence[list[Entry]]) -> list[Entry]:
        if max(sizes) == 1:
            return list(np.array(lines).T)
        tables = [np.asarray(line).reshape(len(line), size) for line, size in zip(lines, sizes)]
        return entries_of(np.hstack(tables).T)

    triangle = [join(columns) for columns in zip(*(part.triangle for part in parts))]
    origins, span = join([p.origins for p in parts]), join([p.span for p in parts])
    n = np.repeat([part.n for part in parts], sizes)
    return Summary(parts[0].basis, triangle, origins, span, n)


def tsqr(parts: Sequence[Summary], sizes: Sequence[int]) -> Summary:
    """Merge all the members of all the parts into one member. `sizes` counts each part's."""
    if sum(sizes) == 1:
        return parts[0]
    blocks = concatenated(parts, sizes)
    # With several members, every entry is an array. R[0, 0] is the root of a block's total weight.
    root_weights, origins, ends = cast(
        "tuple[Array, list[Array], list[Array]]",
        (blocks.triangle[0][0], blocks.origins, blocks.span),
    )
    # Each origin lies in or near its block's rows, so their weighted mean lies among the rows that
    # count most. It is taken relative to the heaviest block, so that equal origins stay exact.
    shares = (root_weights / root_weights.max()) ** 2
    heaviest, shares = shares.argmax(), shares / shares.sum()
    centres = [each[heaviest] + ((each - each[heaviest]) * shares).sum() for each in origins]
    span: list[Entry] = [ends[0].min(), ends[1].max()] if ends else []
    n = int(filled(blocks.n, sum(sizes)).sum())
    return Summary(blocks.basis, orthogonalize(blocks.rows_about(centres))[0], centres, span, n)
