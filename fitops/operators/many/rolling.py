"""`rolling` and `expanding`: one fit for the window that ends at each row (stencil and scan)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitops.composing.applied import Settings
from fitops.composing.operator import spreading
from fitops.composing.protocol import Fitter
from fitops.data.inputs.gate import Screened
from fitops.data.inputs.labels import read_groups
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import cells_a_row
from fitops.data.inputs.spans import read_span, span_starts
from fitops.operators.many.grouped import read_table
from fitops.operators.many.segmented import Segments, require_fitter
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled
from fitops.support.errors import INVALID_DATA, TOO_FEW_POINTS, require_count
from fitops.support.extras import tracked


def _prepare(inner: Fitter, **settings: object) -> tuple[Fitter, Settings]:
    require_fitter(inner, "rolling" if settings else "expanding")
    if settings:
        read_span(settings["window"])
    if settings.get("min_points") is not None:
        require_count("min_points", settings["min_points"], 1)
    return inner, settings


@spreading(_prepare)
def rolling(
    fitter: Fitter, window: object, min_points: int | None = None
) -> Callable[..., BatchFit]:
    """Fit the window that ends at each row: `window` rows, or a span of `on=`, open on the left.

    Rows before a window of rows fills are NaN. With `min_points`, any window that has that many
    usable rows is fitted instead. In the call, `on` is sorted within each group of `by`.

    >>> from fitops import linear_fit
    >>> rolling(linear_fit, 2)([0, 1, 2, 3], [0, 1, 4, 9]).slope
    array([nan,  1.,  3.,  5.])
    """
    return Windows(fitter, window, min_points)


@spreading(_prepare)
def expanding(fitter: Fitter) -> Callable[..., BatchFit]:
    """Fit all the rows up to each row; with `by=` in the call, those of its own group.

    >>> from fitops import linear_fit
    >>> expanding(linear_fit)([0, 1, 2, 3], [0, 1, 4, 9]).slope
    array([nan,  1.,  2.,  3.])
    """
    return Windows(fitter)


class Panel(NamedTuple):
    """A table whose series are the rows `order[starts[g]:stops[g]]`, or those rows as they come."""

    screened: Screened
    order: Array | None
    starts: Array
    stops: Array

    def windows(self, starts: Array) -> Segments:
        """From each start to its own row."""
        stops, order = np.arange(1, len(starts) + 1), self.order
        if (cells := cells_a_row(self.screened.batch)) > 1:
            starts, stops = starts * cells, stops * cells
            order = None if order is None else (cells * order[:, None] + np.arange(cells)).ravel()
        return Segments.of(self.screened, starts, stops, order)

    def by_row(self, values: Array) -> Array:
        """For each row, its series' value."""
        n = int(self.stops[-1])
        return filled(values[0], n) if len(values) == 1 else values.repeat(self.stops - self.starts)


@dataclass(frozen=True)
class Windows:
    fitter: Fitter
    window: object = None  # None: they expand
    min_points: int | None = None

    def __call__(
        self,
        x: object,
        y: object,
        *args: object,
        on: object = None,
        by: object = None,
        **options: object,
    ) -> BatchFit:
        screened = read_table(x, y, args, options, by, on)
        n = screened.batch.n // cells_a_row(screened.batch)
        series = (None, np.array([0]), np.array([n])) if by is None else read_groups(by, n).runs()
        solution, expected = self.fit(Panel(screened, *series), on)
        report_failures(solution, {**options, "by": by, "on": on}, expected)
        return BatchFit(solution, Layout.of_rows(y, 0, (n,)))

    def fit(self, panel: Panel, on: object) -> tuple[Solution, Array]:
        """The windows in the order of the rows, and flags for those that are too early to fit."""
        starts, full = self._starts(panel, on)
        segments = panel.windows(starts)
        least = (self.min_points or 0) * cells_a_row(segments.table)
        waiting = segments.stops - segments.starts < least if full is None else ~full
        if segments.invalid is not None and full is not None:
            segments = segments._replace(invalid=segments.invalid & full)
        solution = self._fit_segments(segments, ~waiting)
        unstarted = waiting & (solution.status != INVALID_DATA)
        solution = solution._replace(
            status=np.where(unstarted, np.int8(TOO_FEW_POINTS), np.int8(solution.status))
        )
        opening = False if full is not None else _opening(panel, solution, starts)
        if panel.order is None:
            return solution, unstarted | opening
        back = np.argsort(panel.order)
        return solution.take(back), (unstarted | opening)[back]

    def _starts(self, panel: Panel, on: object) -> tuple[Array, Array | None]:
        """Each window's first row; and, if windows wait until they fill, which ones have."""
        firsts = panel.by_row(panel.starts)
        if self.window is None:
            if on is not None:
                raise TypeError("expanding takes no on=: its windows hold all the earlier rows.")
            return firsts, None
        if on is not None:
            return span_starts(on, read_span(self.window), *panel[1:]), None
        window = require_count("Without on=, window counts rows, so it", self.window, 1)
        if (self.min_points or 0) > window:
            raise ValueError(
                f"min_points is {self.min_points}, but a window has only {window} rows."
            )
        back = min(window - 1, len(firsts))
        starts = np.arange(-back, len(firsts) - back)
        full = None if self.min_points else starts >= firsts
        return np.maximum(starts, firsts, out=starts), full

    def _fit_segments(self, segments: Segments, wanted: Array) -> Solution:
        table = segments.table
        solution = self.fitter.fit_windows(table, segments.starts, segments.stops)
        if solution is None:
            return segments.fit(self.fitter, wanted=wanted)
        (solution,) = tracked(
            [solution], table.hints.progress, solution.size, lambda done: done.size
        )
        return solution if segments.invalid is None else segments.labelled(solution)


def _opening(panel: Panel, solution: Solution, starts: Array) -> Entry:
    """Flags each series' first windows, up to the first with rows enough for a fit."""
    fitted, firsts = np.cumsum(filled(solution.usable, solution.size)), panel.by_row(panel.starts)
    before = np.r_[0, fitted][firsts]
    short = solution.status == TOO_FEW_POINTS
    ever = panel.by_row(fitted[panel.stops - 1]) > before
    excused = short | (ever & (solution.status != INVALID_DATA))
    return (fitted == before) & (starts == firsts) & excused
