"""Say why a linear fit failed."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.fitting.design import Design
from fitops.models.base import Model
from fitops.results.solutions.solution import Solution
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.solving import entangled
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Entry, filled, map_arrays, of_member
from fitops.support.errors import INVALID_DATA, TOO_FEW_POINTS, UNDETERMINED, counted, listed


def too_few(n: int, free: int) -> str:
    return (
        f"{counted(n, 'point')} cannot determine "
        f"{counted(free, 'free parameter')}. Add data, or pin some."
    )


class Diagnosis(NamedTuple):
    model: Model
    names: tuple[str, ...]
    design: Design
    pinned: Container[int]
    source: Summary | Callable[[int], Batch]  # of the batch; or each member's rows of it
    batch: Batch

    def marked(self, solution: Solution, determined: Entry, finite: Entry) -> Solution:
        n, free = filled(solution.sums.n, solution.size), solution.sums.free
        return (
            solution.marked(n < (free or 1), TOO_FEW_POINTS, lambda i: too_few(n[i], free))
            .marked(~np.isfinite(solution.sums.total_norm), INVALID_DATA, self._not_finite)
            .marked(np.logical_not(determined), UNDETERMINED, self._undetermined)
            .marked(np.logical_not(finite), INVALID_DATA, self._not_finite)
        )

    def _not_finite(self, member: int) -> str:
        batch, member = (self.source(member), 0) if callable(self.source) else (self.batch, member)
        features = self.design.basis.features(of_member(batch.x, member))
        if np.any(bad := ~np.isfinite(features).all(axis=0)):
            row = batch.row_number(member, int(bad.argmax()))
            return f"{self.model} is not finite at the x of row {row}. Remove or mask that row."
        return f"{self.model} overflows on this data, or a pin is not finite. Try other units."

    def _undetermined(self, member: int) -> str:
        if callable(self.source):
            one = summarize(self.design.basis, self.source(member))
        else:
            one = map_arrays(lambda entry: of_member(entry, member), self.source)
        first = self.design.places.start
        guilty = entangled(one, [first + j for j in range(len(self.names)) if j not in self.pinned])
        names = listed(self.names[j - first] for j in guilty)
        if one.span and one.span[1] - one.span[0] <= 1e-14 * abs(one.span[0]):
            return f"x is constant, so {names} cannot be determined. Vary x, or pin a parameter."
        if one.basis.single_column:
            return (
                f"x has too few distinct values to determine {names}, or a far one dwarfs the "
                "rest. Use a lower degree."
            )
        if self.design.fixed:
            return (
                f"The data cannot determine {names}: their terms are zero or depend on "
                "each other. Pin or remove one."
            )
        which = listed(j - 1 for j in guilty if j)
        if len(guilty) == 1:
            return (
                f"Column {which} of x is constant, so {names} cannot be told from "
                "the intercept. Drop it."
            )
        return (
            f"Columns {which} of x depend on each other (with the intercept), so {names} "
            "cannot be determined. Drop one."
        )
