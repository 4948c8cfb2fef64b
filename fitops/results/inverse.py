"""Inverse prediction: the x at which a curve meets a new reading."""

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.numbers import as_floats
from fitops.results.solutions.curves import predictions, treats_rows_alone
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, across, blocks, take
from fitops.support.errors import FitError, counted, warn

_GRID = 4097  # points at which the fitted range is searched for crossings
_SECTIONS, _NARROWINGS = 32, 11  # 32**11 is past the precision of a float


def inverted(
    solution: Solution, readings: Batch, within: tuple[float, float] | None
) -> tuple[Array, Array]:
    """For each reading: x and its standard error. `readings.y` is (members, readings of each)."""
    low, high = _range_of(solution, within)
    count = readings.n
    flat = readings.with_arrays(lambda a: np.broadcast_to(a, readings.y.shape).reshape(-1, 1))
    results = np.empty((3, flat.size))
    for run in blocks(flat.size, _GRID, 1 << 19):
        owners = np.arange(run.start, run.stop) // count
        own = solution.take(owners) if solution.size > 1 else solution
        ends = take([low, high], owners)
        results[:, run] = _invert(own, flat.take(run), *ends)
    x, stderr, crossings = results.reshape(3, *readings.y.shape)
    missed = (crossings != 1) & across(solution.usable) & ~np.isnan(readings.y)
    if missed.any():
        alone = None if readings.y.size > 1 else (low[0], high[0])
        _report(readings.y[missed], crossings[missed], alone, within)
    return np.where(crossings == 1, x, np.nan), np.where(crossings == 1, stderr, np.nan)


def _range_of(solution: Solution, within: object) -> tuple[Array, Array]:
    domain = solution.domain
    if domain is None or domain.low is None:
        raise FitError("inverse needs a fit with one numeric column of x.")
    if within is None:
        return np.atleast_1d(domain.low), np.atleast_1d(domain.high)
    ends = as_floats(within, "within")[0]
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"within must be finite (low, high), with low < high, not {within!r}.")
    return ends[:1], ends[1:]


def _report(
    readings: Array, crossings: Array, alone: tuple[float, float] | None, within: object
) -> None:
    """An error for a reading `alone`, whose range that is; one warning for several."""
    place = "the fitted range of x" if within is None else "the given range of x"
    if alone is None:
        return warn(
            f"inverse is NaN for {counted(len(readings), 'reading')} that the curve meets never, "
            f"or more than once, in {place}."
        )
    how = "never meets" if crossings[0] == 0 else "meets, more than once,"
    raise FitError(
        f"The curve {how} y = {readings[0]:.6g} in {place}, {alone[0]:.6g} to {alone[1]:.6g}. "
        "To look elsewhere, give within=(low, high)."
    )


def _invert(solution: Solution, readings: Batch, low: Array, high: Array) -> tuple[Array, ...]:
    curves = solution.curves

    def excess(x: Array) -> Array:
        return predictions(curves, readings.at(x)) - readings.y

    grid = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _GRID)
    scan = readings.take(slice(solution.size)).at(grid)  # once for all of a curve's readings
    if not treats_rows_alone(curves, scan.at(grid[:, ::64])):
        raise FitError("inverse needs a model whose value at one x does not depend on the other x.")
    left, right, crossings = _bracket(grid, predictions(curves, scan) - readings.y, readings.y)
    before = excess(left)
    gap = np.abs(excess(right) - before)
    members, shares = np.arange(len(left)), np.linspace(0, 1, _SECTIONS + 1)
    for _ in range(_NARROWINGS):
        cuts = left + (right - left) * shares
        crossed = np.sign(excess(cuts[:, 1:-1])) != np.sign(before)
        first = np.where(crossed.any(axis=1), crossed.argmax(axis=1), _SECTIONS - 1)
        left, right = cuts[members, first, None], cuts[members, first + 1, None]
    jumps = np.abs(excess(right) - excess(left)) > 1e-3 * gap  # a pole or a step is no crossing
    span = (high - low)[:, None]
    step = 1e-5 * np.where((low[:, None] >= 0) & (left > 0), np.minimum(span, left), span)
    around = np.clip(left + step * [-1, 1], low[:, None], high[:, None])
    slope = np.diff(excess(around)) / np.diff(around)
    stderr = solution.uncertainty.deviation(solution, readings._replace(x=left)) / np.abs(slope)
    return left[:, 0], stderr[:, 0], crossings - (jumps[:, 0] & (crossings == 1))


def _bracket(grid: Array, excess: Array, readings: Array) -> tuple[Array, Array, Array]:
    """The ends of the first grid step that holds a crossing, and the number of crossings."""
    ends = excess[:, [0, -1]]
    rounding = 1e-13 * np.maximum(np.abs(readings), np.abs(np.diff(ends)))
    excess[:, [0, -1]] = np.where(np.abs(ends) <= rounding, 0, ends)
    signs = np.sign(excess)
    hits = signs == 0
    between = signs[:, :-1] * signs[:, 1:] < 0
    hits[:, :-1] |= between
    first = hits.argmax(axis=1, keepdims=True)
    after = first + (np.take_along_axis(signs, first, axis=1) != 0)
    left, right = (np.take_along_axis(grid, index, axis=1) for index in (first, after))
    return left, right, hits.sum(axis=1)
