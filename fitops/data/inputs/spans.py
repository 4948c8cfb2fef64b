"""Find the rows of rolling windows whose width is a span, and not a count of rows.

In `rolling(f, window)(x, y, on=t)`, the window that ends at row i holds the rows of its group, up
to i, whose t is greater than `t[i] - window`. `t` holds numbers or times and is sorted within each
group, so each window's first row is found by binary search.
"""

import datetime
from numbers import Real
from typing import Any

import numpy as np

from fitops.data.inputs.containers import computed, materialized, unit_conversion_of, without_zone
from fitops.data.inputs.numbers import HasUnits, as_floats, is_missing, unwrapped
from fitops.support.arrays import Array
from fitops.support.errors import FitError


def read_span(window: Any) -> float | np.timedelta64:
    """Check the width of a window, and return it as a positive number or a timedelta64."""
    if isinstance(window, datetime.timedelta):
        window = np.timedelta64(getattr(window, "asm8", window))  # keeps pandas' nanoseconds
    if isinstance(window, np.timedelta64) and np.datetime_data(window.dtype)[0] in "YM":
        raise ValueError("Months and years vary in length. Give window in days, or a shorter unit.")
    if cure := unit_conversion_of(window, "window"):
        raise HasUnits("window", cure)
    if isinstance(window, bool) or not isinstance(window, Real | np.timedelta64):
        raise TypeError(
            "window must be a number or a time delta, such as "
            f"np.timedelta64(30, 'D'), not {window!r}."
        )
    span: float | np.timedelta64 = window  # type: ignore[assignment]  # a Real acts as a float
    # Multiplying gives a zero of the span's own type, or NaN if the span is infinite.
    if not span > span * 0:
        raise ValueError(f"window must be positive and finite, not {window!r}.")
    return span


def span_starts(
    on: object, window: float | np.timedelta64, order: Array | None, starts: Array, stops: Array
) -> Array:
    """Return the first row of the window that ends at each row.

    `order` sorts the user's rows by group, or is None if they need no sorting. Group g is then the
    rows `starts[g]:stops[g]`, and the result counts rows in that order too.
    """
    values = read_positions(materialized(on, "on"), int(stops[-1]))
    if (values.dtype.kind in "Mm") != isinstance(window, np.timedelta64):
        raise FitError(
            f"window is {window!r}, but on holds {values.dtype}. Dates and "
            "times need a time delta, "
            "such as np.timedelta64(30, 'D'); numbers need a number."
        )
    values = values if order is None else values[order]
    falling = np.setdiff1d(1 + np.flatnonzero(values[1:] < values[:-1]), starts)
    if len(falling):
        row = falling[0] if order is None else order[falling[0]]
        raise FitError(
            f"on must be sorted within each group, but it falls at row {row}. Sort the rows by it."
        )
    if values.dtype.kind == "i":
        # Integers may be nanoseconds, too large for a float to hold exactly. A span that is rounded
        # up selects the same rows, and keeps the arithmetic in integers.
        window = int(np.ceil(window))
    edges = values - window
    values = values.astype(edges.dtype, copy=False)
    groups = map(slice, starts, stops)
    firsts = np.concatenate([g.start + values[g].searchsorted(edges[g], "right") for g in groups])
    # A window holds at least its own row, even if its span is lost in rounding.
    return np.asarray(np.minimum(firsts, np.arange(len(values))))


def read_positions(on: object, n: int) -> Array:
    """Read `on` as n finite values, of type float64, int64, datetime64 or timedelta64."""
    values, mask = unwrapped(without_zone(computed(on)), "on")
    values = values[:, 0] if values.shape == (n, 1) else values
    if values.shape != (n,):
        raise FitError(
            f"on must hold one number or time for each of the {n} rows, such as df['date']."
        )
    # The first values show whether objects are times. Looking at more would allow for a longer run
    # of missing ones, but slow down a column of numbers.
    if values.dtype == object and any(
        isinstance(value, datetime.date | datetime.timedelta) for value in values[:100]
    ):
        values = np.array([_as_time(value) for value in values])
    elif values.dtype.kind in "iu":
        values = values.astype(np.int64)
    elif values.dtype.kind not in "Mm":
        values = as_floats(on, "on")[0].reshape(n)
    known = np.isfinite(values) if mask is None else np.isfinite(values) & ~mask.reshape(n)
    if not known.all():
        raise FitError(
            f"on is missing or infinite in row {known.argmin()}. Fill it in, or drop the row."
        )
    return values


def _as_time(value: Any) -> object:
    """Convert a Python date or duration to NumPy's type. A time with a zone becomes naive UTC."""
    if is_missing(value):
        return np.datetime64("NaT", "us")
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value)
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)
