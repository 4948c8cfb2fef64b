"""Derived quantities and inverse predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.arrays import Array, blocks, filled
from fitops.batch import Batch
from fitops.calculus.evaluators import Called, Signature, bind, deviation
from fitops.curves import predictions, treats_rows_alone
from fitops.errors import FitError
from fitops.results.record import Record
from fitops.solution import Solution

_GRID = 4097  # points at which the fitted range is searched for crossings
_SECTIONS, _NARROWINGS = 32, 11  # 32**11 is past the precision of a float


def derived(
    fn: Callable[[Record], Any], names: list[str], values: Array, cov_factor: Array
) -> tuple[Array, Array]:
    """`fn(params)` for each member, and its standard error by the delta method."""

    def as_model(_: Any, *params: Any) -> Any:
        return fn(Record(dict(zip(names, params))))

    evaluator = bind(Signature(as_model, len(names)), np.zeros((1, 1)))
    known = ~np.isnan(values)
    if isinstance(evaluator, Called):
        first = values[known.sum(axis=1).argmax()]
        if np.ndim(as_model(None, *first)):  # this call also lets a mistake in fn surface
            raise ValueError("derive needs a function that returns one number. Call it for each.")
    value = np.broadcast_to(evaluator.evaluate(values)[0], (len(values), 1))[:, 0]
    # A parameter that a member lacks must not spoil a quantity that does not use it.
    stderr = deviation(evaluator, values, np.where(known[:, :, None], cov_factor, 0.0), 1)[:, 0]
    return value, np.where(np.isnan(value), np.nan, stderr)


def inverted(solution: Solution, readings: Batch) -> tuple[Array, Array, Array]:
    """For each member's one reading: x, its standard error, and how often the curve meets it."""
    domain = solution.domain
    if domain is None or domain.low is None:
        raise FitError("inverse needs a fit with one numeric column of x.")
    low, high = filled(domain.low, readings.size), filled(domain.high, readings.size)
    results = np.empty((3, readings.size))
    for members in blocks(readings.size, _GRID, 1 << 19):
        own = solution.take(members) if solution.size > 1 else solution
        results[:, members] = _invert(own, readings.take(members), low[members], high[members])
    x, stderr, crossings = results
    return np.where(crossings == 1, x, np.nan), np.where(crossings == 1, stderr, np.nan), crossings


def _invert(solution: Solution, readings: Batch, low: Array, high: Array) -> tuple[Array, ...]:
    curves = solution.curves

    def excess(x: Array) -> Array:
        return predictions(curves, readings.at(x)) - readings.y

    grid = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _GRID)
    if not treats_rows_alone(curves, readings.at(grid[:, ::64])):
        raise FitError("inverse needs a model whose value at one x does not depend on the other x.")
    left, right, crossings = _bracket(grid, excess(grid), readings.y)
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
