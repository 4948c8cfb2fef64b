"""`rolling` and `expanding`: one fit for the window that ends at each row.

In APL's terms they are a stencil and a scan. The rows are first put in order of their *series*: the
groups of `by`, or else all the rows as one. A window is then a run of rows that ends at its own
row, and never reaches back into another series. The two operators differ only in where it starts.

A fitter that has `fit_windows`, as a linear one does, fits all the windows from running sums, in
linear time. For any other, windows of equal length are copied into batches (`segmented.py`).
"""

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
from fitops.data.inputs.outputs import cells_per_row
from fitops.data.inputs.spans import read_span, span_starts
from fitops.operators.many.grouped import read_table
from fitops.operators.many.segmented import Segments, require_fitter
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Flags, filled
from fitops.support.errors import INVALID_DATA, TOO_FEW_POINTS, require_count
from fitops.support.extras import tracked


def _prepare(inner: Fitter, **settings: object) -> tuple[Fitter, Settings]:
    """Check the settings of `rolling`, or of `expanding`, which has none."""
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
    """Fit a moving window: one fit for the window that ends at each row.

    `rolling(fitting_fn, window, min_points=None)` returns a function, which you then call with the
    data:

        fits = rolling(fitting_fn, window)(x, y, *args, on=None, by=None, **options)

    Use it to follow a trend, a rate or a beta through time. Each result equals a separate fit of
    that window's rows. Given only keywords, as in `rolling(window=20)`, it returns an operator that
    waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`, with any operators around it; or
        any function of `(x, y)`.
    window : int, float or time delta
        Without `on=`, the number of rows in a window. Rows before the first full window are NaN,
        and omitted rows still count toward the width. With `on=`, a span of its values: a number,
        or a NumPy, pandas or `datetime` time delta. Row i's window then holds the rows up to i for
        which `on > on[i] - window`, and is fitted as soon as it has rows enough for the model.
    min_points : int, optional
        Fit any window that has this many usable rows, whether it is full or not, and no other.

    Other Parameters
    ----------------
    These belong to the call that takes the data.

    x, y : array_like
        All n rows, in memory, as for a single fit. They are taken in the order given, not by x.
        x must be numbers, so turn dates into days, say, which sets the unit of a slope.
    on : array_like, optional
        A number or a time for each row, in which `window` is measured. It must be sorted within
        each group of `by`.
    by : array_like, optional
        A label for each row, or several columns of them. A window then holds only rows of its own
        group. The groups' rows may be interleaved.
    weights, yerr : array_like, optional
        Relative weights or absolute errors: one number, or one for each row.
    nan_policy : "raise" or "omit", default "raise"
        Whether a missing x or y fails every window that holds it, or is left out of them.
    progress : bool, default False
        Whether to show a bar.
    *args, **options
        Anything else goes to `fitting_fn` for every window, such as the pin `intercept=0`.

    Returns
    -------
    callable
        It returns one `Fit` of read-only arrays of shape (n,), in the order of your rows. Item i is
        the fit of the window that ends at row i, and includes it.

        - `fits.slope`, `fits.stderr.slope`, `fits.n_points` and `fits.status` have that shape.
        - `fits.at(i)` is one window's `Fit`, and `fits.to_dict()` gives columns for a DataFrame.
        - `fits(x)`, with one x for each row, gives each row's prediction by its own window.

    Warns
    -----
    FitWarning
        Once, with a count, if any fits are not ok. A failed fit is NaN, and `status` says why. The
        first rows, whose windows are too short to fit, are NaN without a warning.

    See Also
    --------
    expanding : For windows that all start at the first row.
    each : `each(rolling(f, window))(x, y)` fits many series at once, in shape (series, n).

    Notes
    -----
    For a fitter that `streamed` accepts, such as `linear_fit` or `linear_r2`, the time is linear in
    the rows whatever the window, and a row that has left a window leaves no rounding error in it.
    The result then keeps a copy of the rows, and works out its errors and curves when you first
    read one. Other fitters fit each window afresh. A plain function does not say how many rows it
    needs, so with `on=` it may be called on one row, unless you give `min_points`.

    Examples
    --------
    >>> from fitops import linear_fit, rolling
    >>> x, y = [0, 1, 2, 3], [0, 1, 4, 9]
    >>> rolling(linear_fit, 3)(x, y).slope.round(6)
    array([nan, nan,  2.,  4.])
    >>> rolling(linear_fit, 3, min_points=2)(x, y).slope.round(6)
    array([nan,  1.,  2.,  4.])

    Windows that span four days; and windows within groups:

    >>> days = [0, 1, 4, 5]
    >>> rolling(linear_fit, 4)(days, [0, 2, 5, 9], on=days).slope.round(6)
    array([nan,  2.,  1.,  4.])
    >>> rolling(linear_fit, 2)(x, y, by=["a", "a", "b", "b"]).slope.round(6)
    array([nan,  1., nan,  5.])

    The slope per day over each week of dates:

    >>> import numpy as np
    >>> dates = np.array(["2024-03-01", "2024-03-03", "2024-03-09"], "datetime64[D]")
    >>> days = (dates - dates[0]) / np.timedelta64(1, "D")
    >>> rolling(linear_fit, np.timedelta64(7, "D"))(days, [0, 2, 20], on=dates).slope.round(6)
    array([nan,  1.,  3.])
    """
    return Windows(fitter, window, min_points)


@spreading(_prepare)
def expanding(fitter: Fitter) -> Callable[..., BatchFit]:
    """Fit a growing window: for each row, one fit of all the rows up to it.

    `expanding(fitting_fn)` returns a function, which you then call with the data:

        fits = expanding(fitting_fn)(x, y, *args, by=None, **options)

    Use it to see how an estimate settles as data comes in, or what was known at each time. Each
    result equals a separate fit of the rows so far.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`, with any operators around it; or
        any function of `(x, y)`. Such a function is called from the first row on, so it should
        raise ValueError if it has too few rows.

    Other Parameters
    ----------------
    These belong to the call that takes the data.

    x, y : array_like
        All n rows, in memory, as for a single fit. They are taken in the order given, not by x.
    by : array_like, optional
        A label for each row, or several columns of them. A window then holds only rows of its own
        group. The groups' rows may be interleaved.
    weights, yerr : array_like, optional
        Relative weights or absolute errors: one number, or one for each row.
    nan_policy : "raise" or "omit", default "raise"
        Whether a missing x or y fails every window that holds it, or is left out of them.
    progress : bool, default False
        Whether to show a bar.
    *args, **options
        Anything else goes to `fitting_fn` for every window, such as the pin `intercept=0`.

    Returns
    -------
    callable
        It returns one `Fit` of read-only arrays of shape (n,), in the order of your rows. Item i is
        the fit of the window that ends at row i, and includes it.

        - `fits.slope`, `fits.stderr.slope`, `fits.n_points` and `fits.status` have that shape.
        - `fits.at(i)` is one window's `Fit`, and `fits.to_dict()` gives columns for a DataFrame.
        - `fits(x)`, with one x for each row, gives each row's prediction by its own window.

    Warns
    -----
    FitWarning
        Once, with a count, if any fits are not ok. A failed fit is NaN, and `status` says why. The
        first rows, whose windows are too short to fit, are NaN without a warning.

    See Also
    --------
    rolling : For windows of a fixed number of rows, or a fixed span.
    each : `each(expanding(f))(x, y)` fits many series at once, in shape (series, n).

    Notes
    -----
    For a fitter that `streamed` accepts, such as `linear_fit` or `linear_r2`, the time is linear in
    the rows. The result then keeps a copy of the rows, and works out its errors and curves when you
    first read one. Other fitters fit each window afresh, so their time grows as n².

    Examples
    --------
    >>> from fitops import expanding, linear_fit
    >>> x, y = [0, 1, 2, 3], [0, 1, 4, 9]
    >>> expanding(linear_fit)(x, y).slope
    array([nan,  1.,  2.,  3.])
    >>> expanding(linear_fit)(x, y, by=["a", "a", "b", "b"]).slope.round(6)
    array([nan,  1., nan,  5.])
    """
    return Windows(fitter)


class Panel(NamedTuple):
    """A table of one or more series. Series g is the rows `order[starts[g]:stops[g]]`.

    `order` is None if the rows already come series by series. Arrays that have a value for each row
    or window are in that order, and not in the user's.
    """

    screened: Screened
    order: Array | None
    starts: Array
    stops: Array

    def windows(self, starts: Array) -> Segments:
        """The window of each row: from its place in `starts` to the row itself."""
        stops, order = np.arange(1, len(starts) + 1), self.order
        # With several outputs, each of the user's rows is that many rows of the table.
        if (cells := cells_per_row(self.screened.batch)) > 1:
            starts, stops = starts * cells, stops * cells
            order = None if order is None else (cells * order[:, None] + np.arange(cells)).ravel()
        return Segments.of(self.screened, starts, stops, order)

    def by_row(self, values: Array) -> Array:
        """From a value for each series, a value for each row."""
        n = int(self.stops[-1])
        return filled(values[0], n) if len(values) == 1 else values.repeat(self.stops - self.starts)


@dataclass(frozen=True)
class Windows:
    """The call that `rolling` and `expanding` return, which takes the data."""

    fitter: Fitter
    window: object = None  # None for `expanding`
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
        n = screened.batch.n // cells_per_row(screened.batch)
        series = (None, np.array([0]), np.array([n])) if by is None else read_groups(by, n).runs()
        solution, expected = self.fit(Panel(screened, *series), on)
        report_failures(solution, {**options, "by": by, "on": on}, expected)
        return BatchFit(solution, Layout.of_rows(y, 0, (n,)))

    def fit(self, panel: Panel, on: object) -> tuple[Solution, Array]:
        """The windows' fits in the user's order of rows, and flags for the expected failures.

        Those are the windows that are too short to fit, which call for no warning.
        """
        starts, full = self._window_starts(panel, on)
        segments = panel.windows(starts)
        least = (self.min_points or 0) * cells_per_row(segments.table)
        too_short = segments.stops - segments.starts < least if full is None else ~full
        if segments.invalid is not None and full is not None:
            # A window that is not full is not fitted, so an invalid row in it does not matter.
            segments = segments._replace(invalid=segments.invalid & full)
        solution = self._fit_segments(segments, ~too_short)
        skipped = too_short & (solution.status != INVALID_DATA)
        solution = solution._replace(
            status=np.where(skipped, np.int8(TOO_FEW_POINTS), np.int8(solution.status))
        )
        leading = False if full is not None else _leading_failures(panel, solution, starts)
        if panel.order is None:
            return solution, skipped | leading
        unsort = np.argsort(panel.order)
        return solution.take(unsort), (skipped | leading)[unsort]

    def _window_starts(self, panel: Panel, on: object) -> tuple[Array, Array | None]:
        """Each window's first row, and flags for the windows that are full.

        The flags are None unless only full windows are to be fitted, which is so for a number of
        rows without `min_points`.
        """
        series_starts = panel.by_row(panel.starts)
        if self.window is None:
            if on is not None:
                raise TypeError("expanding takes no on=: its windows hold all the earlier rows.")
            return series_starts, None
        if on is not None:
            return span_starts(on, read_span(self.window), *panel[1:]), None
        window = require_count("Without on=, window counts rows, so it", self.window, 1)
        if (self.min_points or 0) > window:
            raise ValueError(
                f"min_points is {self.min_points}, but a window has only {window} rows."
            )
        lookback = min(window - 1, len(series_starts))
        starts = np.arange(-lookback, len(series_starts) - lookback)
        full = None if self.min_points else starts >= series_starts
        return np.maximum(starts, series_starts, out=starts), full

    def _fit_segments(self, segments: Segments, wanted: Array) -> Solution:
        """Fit all the windows from running sums if the fitter can, and else the `wanted` ones."""
        table = segments.table
        solution = self.fitter.fit_windows(table, segments.starts, segments.stops)
        if solution is None:
            return segments.fit(self.fitter, wanted=wanted)
        # The work is done in one step, but a bar that was asked for is still shown.
        (solution,) = tracked(
            [solution], table.hints.progress, solution.size, lambda done: done.size
        )
        return solution if segments.invalid is None else segments.with_counts_and_invalid(solution)


def _leading_failures(panel: Panel, solution: Solution, starts: Array) -> Flags:
    """Flags the windows at the head of each series that fail only for want of more rows.

    They start at the series' first row, and come before its first usable fit. Either they have too
    few points, or a later window is fitted and they hold no invalid row, as when their x are equal.
    """
    fits_so_far = np.cumsum(filled(solution.usable, solution.size))
    series_starts = panel.by_row(panel.starts)
    fits_before_series = np.r_[0, fits_so_far][series_starts]
    too_few = solution.status == TOO_FEW_POINTS
    series_has_fit = panel.by_row(fits_so_far[panel.stops - 1]) > fits_before_series
    excused = too_few | (series_has_fit & (solution.status != INVALID_DATA))
    leading: Array = (fits_so_far == fits_before_series) & (starts == series_starts) & excused
    return leading
