"""Inverse prediction (calibration): the x at which a fitted curve meets a new reading y.

1. Evaluate the curve on a grid over the range of x, and count the crossings of y. A reading has an
   answer only if there is exactly one.
2. Narrow the grid step that holds the crossing. This is bisection with many sections at a time,
   so that each call of the model does more of the work.
3. Reject the crossing if the curve jumps there, as it does at a step or a pole.
4. Take the standard error by the delta method: √(curve's variance + reading's variance)/|slope|.

Each reading is treated as a member of a batch, so that all are solved at once.
"""

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.numbers import as_floats
from fitops.results.solutions.curves import is_pointwise, predictions
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, across, blocks, take
from fitops.support.errors import FitError, counted, warn

# The number of points at which the range is scanned. More cost time, and fewer would miss more
# pairs of crossings that lie within one step.
_GRID = 4097
# Each narrowing cuts a bracket into this many sections, and 32**11 is past the precision of a
# float. More sections need fewer calls of the model, but more values in all.
_SECTIONS, _NARROWINGS = 32, 11
# How many values of the scan are held at once. More take more memory, and fewer more Python calls.
_BLOCK_VALUES = 1 << 19
# If the curve changes across the final bracket by more than this share of its change across the
# first, it has a step or a pole there. A smaller share would take a rough curve's noise for a step,
# and a larger one would miss small steps.
_JUMP = 1e-3
# The step for the curve's slope, as a share of the range or of x. A larger step has more truncation
# error, and a smaller one more rounding error.
_SLOPE_STEP = 1e-5
# A reading within this relative distance of the curve at an end of the range meets it there.
# With less, rounding could put it outside the range, and with more, a true miss would count.
_END_ROUNDING = 1e-13


def inverted(
    solution: Solution, readings: Batch, within: tuple[float, float] | None
) -> tuple[Array, Array]:
    """Return x and its standard error for each reading, in the shape of `readings.y`.

    That shape is (members, readings of each). A reading without exactly one crossing gets NaN and a
    warning or, if it is the only reading, raises `FitError`.
    """
    low, high = _range_of(solution, within)
    count = readings.n
    flat = readings.with_arrays(lambda a: np.broadcast_to(a, readings.y.shape).reshape(-1, 1))
    results = np.empty((3, flat.size))
    for run in blocks(flat.size, _GRID, _BLOCK_VALUES):
        owners = np.arange(run.start, run.stop) // count
        members = solution.take(owners) if solution.size > 1 else solution
        ends = take([low, high], owners)
        results[:, run] = _invert(members, flat.take(run), *ends)
    x, stderr, crossings = results.reshape(3, *readings.y.shape)
    missed = (crossings != 1) & across(solution.usable) & ~np.isnan(readings.y)
    if missed.any():
        lone_range = None if readings.y.size > 1 else (low[0], high[0])
        _report_misses(readings.y[missed], crossings[missed], lone_range, within)
    return np.where(crossings == 1, x, np.nan), np.where(crossings == 1, stderr, np.nan)


def _range_of(solution: Solution, within: object) -> tuple[Array, Array]:
    """Return the ends of the range of x to search, each in shape (members or 1,)."""
    domain = solution.domain
    if domain is None or domain.low is None:
        raise FitError("inverse needs a fit with one numeric column of x.")
    if within is None:
        assert domain.high is not None
        return np.atleast_1d(domain.low), np.atleast_1d(domain.high)
    ends = as_floats(within, "within")[0]
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"within must be finite (low, high), with low < high, not {within!r}.")
    return ends[:1], ends[1:]


def _report_misses(
    readings: Array, crossings: Array, lone_range: tuple[float, float] | None, within: object
) -> None:
    """Warn once of readings without a single crossing, or raise if `lone_range` is given.

    `lone_range` is the range that was searched, when the call had only one reading.
    """
    place = "the fitted range of x" if within is None else "the given range of x"
    if lone_range is None:
        return warn(
            f"inverse is NaN for {counted(len(readings), 'reading')} that the curve meets never, "
            f"or more than once, in {place}."
        )
    how = "never meets" if crossings[0] == 0 else "meets, more than once,"
    low, high = lone_range
    raise FitError(
        f"The curve {how} y = {readings[0]:.6g} in {place}, {low:.6g} to {high:.6g}. "
        "To look elsewhere, give within=(low, high)."
    )


def _invert(solution: Solution, readings: Batch, low: Array, high: Array) -> tuple[Array, ...]:
    """Return x, its standard error and the number of crossings, for one reading a member.

    `solution` has either a member for each reading, or one member that serves them all.
    """
    curves = solution.curves

    def excess(x: Array) -> Array:
        return predictions(curves, readings.at(x)) - readings.y

    grid = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _GRID)
    scan = readings.take(slice(solution.size)).at(grid)  # once for all of a curve's readings
    if not is_pointwise(curves, scan.at(grid[:, ::64])):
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
    jumps = np.abs(excess(right) - excess(left)) > _JUMP * gap
    span = (high - low)[:, None]
    # On a range without negative x, the step shrinks with x, since the curve may be steep near 0.
    step = _SLOPE_STEP * np.where((low[:, None] >= 0) & (left > 0), np.minimum(span, left), span)
    around = np.clip(left + step * [-1, 1], low[:, None], high[:, None])
    slope = np.diff(excess(around)) / np.diff(around)
    stderr = solution.uncertainty.deviation(solution, readings._replace(x=left)) / np.abs(slope)
    return left[:, 0], stderr[:, 0], crossings - (jumps[:, 0] & (crossings == 1))


def _bracket(grid: Array, excess: Array, readings: Array) -> tuple[Array, Array, Array]:
    """Return the ends of the first grid step that holds a crossing, and the count of crossings.

    `excess` is the curve less the reading, in shape (readings, grid); its end columns are
    overwritten. If the crossing is exactly on a grid point, both ends are that point.
    """
    ends = excess[:, [0, -1]]
    rounding = _END_ROUNDING * np.maximum(np.abs(readings), np.abs(np.diff(ends)))
    excess[:, [0, -1]] = np.where(np.abs(ends) <= rounding, 0, ends)
    signs = np.sign(excess)
    hits = signs == 0
    between = signs[:, :-1] * signs[:, 1:] < 0
    hits[:, :-1] |= between
    first = hits.argmax(axis=1, keepdims=True)
    after = first + (np.take_along_axis(signs, first, axis=1) != 0)
    left, right = (np.take_along_axis(grid, index, axis=1) for index in (first, after))
    return left, right, hits.sum(axis=1)
