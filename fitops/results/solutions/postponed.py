"""Curves and ranges of x that are worked out only if they are read. Those of windows seldom are."""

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
    """Done at most once. It must hold its own copy of all that it reads."""

    solve: Callable[[], "Solution"]
    size: int

    @cached_property
    @np.errstate(all="ignore")
    def solution(self) -> "Solution":
        return self.solve()

    def __getstate__(self) -> dict[str, object]:
        """The rows stay behind."""
        return {"solution": self.solution, "size": self.size}


@dataclass(eq=False, repr=False)
class Postponed(FinishedCurves):
    pointwise = True

    work: Work
    chosen: Array | None = None  # of its members; None: all

    def take(self, members: Index) -> "Postponed":
        chosen = np.arange(self.work.size) if self.chosen is None else self.chosen
        return Postponed(self.work, chosen[members])

    @cached_property
    def solution(self) -> "Solution":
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
