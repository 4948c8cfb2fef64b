"""`rolling` and `expanding`: one fit for the window that ends at each row (stencil and scan)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.arrays import Array, filled, take
from fitops.errors import INVALID_DATA, TOO_FEW_POINTS, require_count
from fitops.extras import tracked
from fitops.inputs.labels import read_groups
from fitops.inputs.spans import read_span, span_starts
from fitops.lifting.lift import lift
from fitops.many.grouped import read_table
from fitops.many.spreading import Segments, fit_batches, report_failures, require_some
from fitops.protocol import Fitter, Spreader
from fitops.results.batch_fit import BatchFit
from fitops.solution import Solution


def rolling(
    fitting_fn: Callable[..., Any], window: Any, min_points: int | None = None
) -> "Rolling":
    """Fit the window that ends at each row: `window` rows, or a span of `on=`, open on the left.

    Rows before a window of rows fills are NaN. With `min_points`, any window that has that many
    usable rows is fitted instead.

    >>> from fitops import linear_fit
    >>> rolling(linear_fit, 2)([0, 1, 2, 3], [0, 1, 4, 9]).slope
    array([nan,  1.,  3.,  5.])
    """
    read_span(window)
    least = None if min_points is None else require_count("min_points", min_points, 1)
    return Rolling(lift(fitting_fn, "rolling"), window, least)


def expanding(fitting_fn: Callable[..., Any]) -> "Expanding":
    """Fit all the rows up to each row.

    >>> from fitops import linear_fit
    >>> expanding(linear_fit)([0, 1, 2, 3], [0, 1, 4, 9]).slope
    array([nan,  1.,  2.,  3.])
    """
    return Expanding(lift(fitting_fn, "expanding"))


@dataclass(frozen=True, repr=False)
class Rolling(Spreader):
    spelling = "rolling"
    inner: Fitter
    window: Any
    min_points: int | None = None

    @np.errstate(all="ignore")
    def __call__(
        self, x: Any, y: Any, *args: Any, on: Any = None, by: Any = None, **options: Any
    ) -> BatchFit:
        """`on` holds each row's position or time, sorted within each group of `by`."""
        panel = _Panel(self.inner, x, y, args, options, by, on)
        if on is not None:
            starts = span_starts(on, read_span(self.window), panel.order, panel.starts, panel.stops)
            return panel.fit(starts, self.min_points)
        window = require_count("Without on=, window counts rows, so it", self.window, 1)
        if (self.min_points or 0) > window:
            raise ValueError(
                f"min_points is {self.min_points}, but a window has only {window} rows."
            )
        n = len(panel.firsts)
        starts = np.arange(n) - min(window - 1, n)
        full = None if self.min_points else starts >= panel.firsts
        return panel.fit(np.maximum(starts, panel.firsts), self.min_points, full)


@dataclass(frozen=True, repr=False)
class Expanding(Spreader):
    spelling = "expanding"
    inner: Fitter

    @np.errstate(all="ignore")
    def __call__(self, x: Any, y: Any, *args: Any, by: Any = None, **options: Any) -> BatchFit:
        """With `by`, each group's windows hold only its own rows."""
        panel = _Panel(self.inner, x, y, args, options, by, None)
        return panel.fit(panel.firsts, None)


class _Panel:
    """The rows in order of their groups. Without `by` there is one group."""

    def __init__(
        self,
        fitter: Fitter,
        x: Any,
        y: Any,
        args: tuple[Any, ...],
        options: dict[str, Any],
        by: Any,
        on: Any,
    ) -> None:
        self.fitter, options = fitter, {**fitter.gate_defaults, **options}
        self.keywords = options | {"by": by, "on": on}
        self.screened = read_table(x, y, args, options, by, on)
        n = self.screened.batch.n
        self.order: Array | None = None
        self.starts, self.stops = np.array([0]), np.array([n])
        if by is not None:
            _, self.order, self.starts, self.stops = read_groups(by, n)
        # The first row of each row's group.
        self.firsts = filled(0, n) if by is None else self.starts.repeat(self.stops - self.starts)

    def fit(self, starts: Array, min_points: int | None, full: Array | None = None) -> BatchFit:
        segments = Segments.of(self.screened, starts, np.arange(1, len(starts) + 1), self.order)
        waiting = segments.stops - segments.starts < (min_points or 0) if full is None else ~full
        if segments.invalid is not None and full is not None:
            segments = segments._replace(invalid=segments.invalid & full)
        solution = self._fit_windows(segments, ~waiting)
        solution = segments.labelled(
            solution._replace(status=np.where(waiting, TOO_FEW_POINTS, solution.status))
        )
        report_failures(
            solution,
            self.keywords,
            (waiting & (solution.status != INVALID_DATA)) | self._opening(solution, starts, full),
        )
        if self.order is not None:
            solution = take(solution, np.argsort(self.order))
        return BatchFit(solution, (solution.size,), by_row=True)

    def _fit_windows(self, segments: Segments, wanted: Array) -> Solution:
        table = segments.table
        solution = self.fitter.fit_windows(table, segments.starts, segments.stops)
        if solution is None:
            return require_some(
                fit_batches(self.fitter, segments.batches(wanted), table, len(wanted))
            )
        (solution,) = tracked([solution], table.progress, solution.size, lambda done: done.size)
        return solution

    def _opening(self, solution: Solution, starts: Array, full: Array | None) -> Any:
        """Flags each group's first windows, up to the first with rows enough for a fit."""
        if full is not None:
            return False
        fitted = np.cumsum(filled(solution.usable, solution.size))
        before = np.r_[0, fitted][self.firsts]
        short = solution.status == TOO_FEW_POINTS
        ever = fitted[self.stops - 1].repeat(self.stops - self.starts) > before
        return (
            (fitted == before)
            & (starts == self.firsts)
            & (short | (ever & (solution.status != INVALID_DATA)))
        )
