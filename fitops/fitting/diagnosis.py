"""Give the failed members of a linear fit a status, and a message that says what to do.

The linear solver only flags which members are determined and finite. `Diagnosis` looks at a failed
member again to find the row or the columns to blame. Messages are made for only the first few
failures in a batch, so this work need not be quick.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.fitting.design import Design
from fitops.models.base import Model
from fitops.results.solutions.solution import Solution
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.solving import collinear_columns
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Flags, filled, map_arrays, of_member
from fitops.support.errors import INVALID_DATA, TOO_FEW_POINTS, UNDETERMINED, counted, listed


def too_few(n: int, free: int) -> str:
    """Return the message for a fit of `free` parameters to only n points."""
    return (
        f"{counted(n, 'point')} cannot determine "
        f"{counted(free, 'free parameter')}. Add data, or pin some."
    )


class Diagnosis(NamedTuple):
    """What is needed to explain why members of one linear fit failed."""

    model: Model
    names: tuple[str, ...]
    design: Design
    pinned: Collection[int]  # positions among the names
    # The summary of all the members or, for windows and groups, a way to get one member's rows.
    source: Summary | Callable[[int], Batch]
    batch: Batch

    def marked(self, solution: Solution, determined: Flags, finite: Flags) -> Solution:
        """Return the solution with a status for each failed member. The first cause found counts.

        `determined` and `finite` are the solver's flags.
        """
        n, total_norm = filled(solution.sums.n, solution.size), solution.sums.total_norm
        free = len(self.names) - len(self.pinned)
        assert total_norm is not None
        return (
            solution.marked(n < (free or 1), TOO_FEW_POINTS, lambda i: too_few(n[i], free))
            .marked(~np.isfinite(total_norm), INVALID_DATA, self._not_finite)
            .marked(np.logical_not(determined), UNDETERMINED, self._undetermined)
            .marked(np.logical_not(finite), INVALID_DATA, self._not_finite)
        )

    def _not_finite(self, member: int) -> str:
        """Name the first row in which a column is not finite, or else blame overflow."""
        batch, member = (self.source(member), 0) if callable(self.source) else (self.batch, member)
        features = self.design.basis.features(of_member(batch.x, member))
        if np.any(bad := ~np.isfinite(features).all(axis=0)):
            row = batch.row_number(member, int(bad.argmax()))
            return f"{self.model} is not finite at the x of row {row}. Remove or mask that row."
        return f"{self.model} overflows on this data, or a pin is not finite. Try other units."

    def _undetermined(self, member: int) -> str:
        """Name the parameters whose columns depend on each other, in words that suit the model."""
        if callable(self.source):
            summary = summarize(self.design.basis, self.source(member))
        else:
            summary = map_arrays(lambda entry: of_member(entry, member), self.source)
        first = self.design.places.start
        dependent = collinear_columns(
            summary, [first + j for j in range(len(self.names)) if j not in self.pinned]
        )
        names = listed(self.names[j - first] for j in dependent)
        # x counts as constant if its range is little more than its rounding.
        if summary.span and summary.span[1] - summary.span[0] <= 1e-14 * np.abs(summary.span[0]):
            return f"x is constant, so {names} cannot be determined. Vary x, or pin a parameter."
        if summary.basis.single_column:
            return (
                f"x has too few distinct values to determine {names}, or a far one dwarfs the "
                "rest. Use a lower degree."
            )
        if self.design.fixed:  # a traced formula, whose terms are not columns of x
            return (
                f"The data cannot determine {names}: their terms are zero or depend on "
                "each other. Pin or remove one."
            )
        # Coefficient 0 is the intercept, so coefficient j belongs to column j - 1 of x.
        which = listed(j - 1 for j in dependent if j)
        if len(dependent) == 1:
            return (
                f"Column {which} of x is constant, so {names} cannot be told from "
                "the intercept. Drop it."
            )
        return (
            f"Columns {which} of x depend on each other (with the intercept), so {names} "
            "cannot be determined. Drop one."
        )
