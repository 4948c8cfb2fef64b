"""`each(rolling(...))`: the windows of many series, laid end to end as the groups of one table."""

import math
from typing import Any

import numpy as np

from fitops.composing.applied import Spread
from fitops.composing.attempts import require_room
from fitops.data.batch import curve_in_hand
from fitops.data.inputs.alignment import aligned
from fitops.data.inputs.containers import is_lazy, materialized
from fitops.data.inputs.gate import Screened
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import require_one_output
from fitops.data.inputs.ragged import is_ragged
from fitops.data.inputs.spans import read_positions
from fitops.data.inputs.stacked import read_stacked
from fitops.operators.many.rolling import Panel, Windows
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.results.solutions.assembly import assemble
from fitops.support.arrays import Array, blocks


def windows_of(fitter: object) -> Windows | None:
    call = fitter.call() if isinstance(fitter, Spread) else None
    return call if isinstance(call, Windows) else None


def fit_series(
    windows: Windows,
    x: object,
    y: Any,
    *args: object,
    axis: int | str | None = None,
    on: object = None,
    **options: object,
) -> BatchFit:
    """The result has the shape of y's other axes, and then the rows."""
    y = materialized(y, "y")
    x, axis, options = aligned(materialized(x, "x"), y, axis, {**options, "on": on})
    on = options.pop("on")
    if is_lazy(y) or "by" in options or (is_ragged(x, y) and len(set(map(len, y))) > 1):
        raise TypeError(
            "each(rolling(...)) needs series of one length, in memory. For others, put them end "
            "to end and use rolling(...)(x, y, by=labels)."
        )
    screened = read_stacked(x, y, axis, args, options)
    require_one_output(screened.batch, "each(rolling(...))")
    batch, positions = screened.batch, None if on is None else _for_each_row(on, np.shape(y), axis)
    require_room(windows.fitter, batch.y.size)
    # A pin or a start for each series must go with that series alone.
    apart = any(np.iterable(value) for value in batch.options.values())
    parts, expected = [], np.empty(batch.y.size, bool)
    for series in blocks(batch.size, 1, 1 if apart else batch.size):
        rows = slice(series.start * batch.n, series.stop * batch.n)
        with curve_in_hand(batch.origin.shape, series.start):
            solution, expected[rows] = windows.fit(
                _end_to_end(screened, series), None if positions is None else positions[rows]
            )
        parts.append((rows, solution))
    solution = assemble(parts, batch.y.size)
    report_failures(solution, options, expected)
    return BatchFit(solution, Layout.of_rows(y, axis, (*batch.origin.shape, batch.n)))


def _end_to_end(screened: Screened, series: slice) -> Panel:
    batch = screened.batch.take(series)
    size, n = batch.y.shape

    def joined(array: Array) -> Array:
        return np.broadcast_to(array, (size, *array.shape[1:])).reshape(1, -1, *array.shape[2:])

    rows, starts = np.tile(np.arange(n), (1, size)), n * np.arange(size)
    table = batch.with_arrays(joined).with_origin(rows=rows, table_length=n, members=None, shape=())
    omitted, invalid = (None if flags is None else joined(flags[series]) for flags in screened[1:3])
    return Panel(Screened(table, omitted, invalid, screened.complaint), None, starts, starts + n)


def _for_each_row(on: Any, shape: tuple[int, ...], axis: int) -> Array:
    if np.shape(on) == shape:
        return read_positions(np.moveaxis(np.asanyarray(on), axis, -1).ravel(), math.prod(shape))
    return np.tile(read_positions(on, shape[axis]), math.prod(shape) // shape[axis])
