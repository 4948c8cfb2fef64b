"""`each(rolling(...))` and `each(expanding(...))`: the windows of many series of one length.

The series are read as `each` reads curves. They are then laid end to end as the groups of one
table, so that `rolling.py` fits all their windows in one call, as it would under `by=`.
"""

import math
from typing import Any

import numpy as np

from fitops.composing.applied import Spread
from fitops.composing.attempts import require_room
from fitops.data.batch import current_curve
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
    """The call behind `rolling(...)` or `expanding(...)`; None for anything else."""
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
    """Fit every window of every series. The result has y's other axes, and then the rows."""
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
    batch = screened.batch
    positions = None if on is None else _positions_end_to_end(on, np.shape(y), axis)
    require_room(windows.fitter, batch.y.size)
    # An option may hold a pin or a start for each series. One table could not tell them apart, so
    # the series are then fitted one at a time, and `current_curve` says whose value to take.
    one_at_a_time = any(np.iterable(value) for value in batch.options.values())
    parts, expected = [], np.empty(batch.y.size, bool)
    for series in blocks(batch.size, 1, 1 if one_at_a_time else batch.size):
        rows = slice(series.start * batch.n, series.stop * batch.n)
        with current_curve(batch.origin.shape, series.start):
            solution, expected[rows] = windows.fit(
                _end_to_end(screened, series), None if positions is None else positions[rows]
            )
        parts.append((rows, solution))
    solution = assemble(parts, batch.y.size)
    report_failures(solution, options, expected)
    return BatchFit(solution, Layout.of_rows(y, axis, (*batch.origin.shape, batch.n)))


def _end_to_end(screened: Screened, series: slice) -> Panel:
    """These members of the batch as the series of one table. Each keeps its own row numbers."""
    batch = screened.batch.take(series)
    size, n = batch.y.shape

    def joined(array: Array) -> Array:
        return np.broadcast_to(array, (size, *array.shape[1:])).reshape(1, -1, *array.shape[2:])

    rows, starts = np.tile(np.arange(n), (1, size)), n * np.arange(size)
    table = batch.with_arrays(joined).with_origin(rows=rows, table_length=n, members=None, shape=())
    omitted, invalid = (None if flags is None else joined(flags[series]) for flags in screened[1:3])
    return Panel(Screened(table, omitted, invalid, screened.complaint), None, starts, starts + n)


def _positions_end_to_end(on: Any, shape: tuple[int, ...], axis: int) -> Array:
    """`on` for all the series end to end, from values in y's `shape` or common to every series."""
    if np.shape(on) == shape:
        return read_positions(np.moveaxis(np.asanyarray(on), axis, -1).ravel(), math.prod(shape))
    return np.tile(read_positions(on, shape[axis]), math.prod(shape) // shape[axis])
