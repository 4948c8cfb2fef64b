"""Lazy curves, which are computed only when something reads them.

A linear fit of rolling windows finds its parameters and sums quickly, but writing out a curve and a
covariance for each window costs more than the fit, and they are seldom read. So it returns
`Postponed` curves, whose `Work` repeats the fit in full on first use. `Solution.completed` swaps in
the real curves and the range of x.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import FinishedCurves
from fitops.support.arrays import Array, Entry, Index

if TYPE_CHECKING:
    from fitops.results.solutions.solution import Solution


@dataclass(eq=False, repr=False)
class Work:
    """A deferred fit of `size` members, which runs at most once.

    `solve` must hold a copy of all that it reads, since the user may change their data first.
    """

    solve: Callable[[], "Solution"]
    size: int

    @cached_property
    @np.errstate(all="ignore")
    def solution(self) -> "Solution":
        return self.solve()

    def __getstate__(self) -> dict[str, object]:
        """Pickle the finished solution in place of `solve`, which holds all the rows."""
        return {"solution": self.solution, "size": self.size}


@dataclass(eq=False, repr=False)
class Postponed(FinishedCurves):
    """Curves that run their `work` on first use. Selecting members does not run it."""

    pointwise = True

    work: Work
    chosen: Array | None = None  # the members of `work` that these curves stand for; None for all

    def take(self, members: Index) -> "Postponed":
        chosen = np.arange(self.work.size) if self.chosen is None else self.chosen
        return Postponed(self.work, chosen[members])

    @cached_property
    def solution(self) -> "Solution":
        """The full solution of the chosen members."""
        whole = self.work.solution
        return whole if self.chosen is None else whole.take(self.chosen)

    def predict(self, points: Batch) -> Array:
        return self.solution.curves.predict(points)

    def root(self, sigma: Entry) -> Array | None:
        return self.solution.curves.root(sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self.solution.curves.deviation(points, sigma)

    def components(self, points: Batch) -> dict[str, Array]:
        return self.solution.curves.components(points)
