"""Curves and errors that were fitted in other units, and the way to and from those units."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, FinishedCurves, predictions
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import DelegatedUncertainty, Limits
from fitops.support.arrays import Array, every
from fitops.support.errors import FitError
from fitops.support.expression import Function, show

Transform: TypeAlias = Callable[[Any], Any]


class Units(NamedTuple):
    x: Transform | None
    y: tuple[Transform, Transform] | None

    def with_x(self, batch: Batch) -> Batch:
        if self.x is None:
            return batch
        batch.require_numbers()
        whole = batch.origin.full_x and batch.origin.full_x._replace(
            x=elementwise(self.x, batch.origin.full_x.x)
        )
        source = batch.source._replace(original=None)
        return batch._replace(x=elementwise(self.x, batch.x), source=source).with_origin(
            full_x=whole
        )

    def with_y(self, batch: Batch) -> Batch:
        if self.y is None:
            return batch
        return with_y_through(partial(elementwise, self.y[0]), batch)

    def back(self, values: Array, points: Batch) -> Array:
        return (
            values
            if self.y is None
            else elementwise(self.y[1], np.broadcast_to(values, points.y.shape))
        )


def elementwise(function: Transform, values: Array) -> Array:
    """To all the members' rows at once, end to end."""
    if isinstance(function, np.ufunc):
        return np.asarray(function(values))
    rows = values.reshape(-1, *values.shape[2:])
    try:
        results = np.asarray(function(rows.copy()), float)
    except TypeError as error:
        raise TypeError(
            f"The transform {show(function)} must accept arrays, as np.log does."
        ) from error
    if results.shape != rows.shape:
        raise FitError(
            f"The transform {show(function)} must return an array of the shape that it is given."
        )
    return results.reshape(values.shape)


def with_y_through(function: Callable[[Array], Array], batch: Batch) -> Batch:
    """With y transformed, and its absolute errors carried along to first order."""
    noise = batch.noise.stretched(partial(slope_of, function, batch.y))
    return batch._replace(y=function(batch.y), noise=noise)


def slope_of(function: Callable[[Array], Array], values: Array, scale: Array) -> Array:
    """|derivative|, by a step that is small beside both the value and its error.

    Near 0 the function may round such a step away, and then only the error counts.
    """

    def secant(step: Array) -> tuple[Array, Array]:
        above, below = (function(values + way * step) for way in (1, -1))
        slope = (above - below) / ((values + step) - (values - step))
        return np.abs(slope), np.abs(above - below) > 1e-7 * np.abs(above)

    wide = 1e-5 * np.maximum(scale, 1e-3 * np.abs(values))
    narrow = np.minimum(wide, 1e-5 * np.abs(values))
    slope, sound = secant(narrow)
    sound |= narrow == wide
    return slope if every(sound) else np.where(sound, slope, secant(wide)[0])


@dataclass(eq=False, repr=False)
class TransformedCurves(FinishedCurves):
    per_member = ("inner",)
    inner: Curves
    units: Units

    def __post_init__(self) -> None:
        self.pointwise, self.predicts = self.inner.pointwise, self.inner.predicts
        own = "x" * bool(self.units.x) + "y" * bool(self.units.y)
        self.transformed = self.inner.transformed + own

    def predict(self, points: Batch) -> Array:
        return self.units.back(self.inner.predict(self.units.with_x(points)), points)

    def components(self, points: Batch) -> dict[str, Array]:
        if self.units.y is None:
            return self.inner.components(self.units.with_x(points))
        return {"curve": self.predict(points)}  # the terms do not add up in the original units

    def returned(self, member: int) -> object:
        return self.inner.returned(member)

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        return self.inner.is_given_by(fitted_fn, points)

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        of_x, of_y = self.units
        text = self.inner.equation(
            params, x if x is None or of_x is None else elementwise(of_x, x[None])[0]
        )
        if text and of_x and x is not None:
            text = re.sub(
                r"(?<![A-Za-z])x(?![A-Za-z])",
                lambda match: f"{'·' * match.string[match.start() - 1].isdigit()}{_name(of_x)}(x)",
                text,
            )
        elif text and of_x:
            text += f", in {_name(of_x)}(x)"
        return text and (f"{_name(of_y[0])}(y){text[1:]}" if of_y else text)


def _name(function: Transform) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "f"


@dataclass(eq=False, repr=False)
class TransformedUncertainty(DelegatedUncertainty):
    units: Units

    def _moved(self, solution: Solution, points: Batch) -> Batch:
        """The points in the fit's units. A new reading's noise is carried at the predicted y."""
        if points.noise.absolute:
            points = self.units.with_y(points._replace(y=predictions(solution.curves, points)))
        return self.units.with_x(points)

    def deviation(self, solution: Solution, points: Batch) -> Array:
        moved = self._moved(solution, points)
        inner = self.inner.deviation(self.lender(solution), moved)
        if self.units.y is None:
            return inner
        back = partial(elementwise, self.units.y[1])
        return np.asarray(inner * slope_of(back, predictions(self.curves, moved), inner + 1e-300))

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        moved = self._moved(solution, points)
        ends = self.inner.band(self.lender(solution), moved, level)
        if self.units.y is None:
            return ends
        inside = predictions(self.curves, moved)
        limits = [self._limit(self.units.y[0], inside, end, points) for end in ends]
        return np.minimum(*limits), np.maximum(*limits)

    def _limit(self, forth: Transform, inside: Array, end: Array, points: Batch) -> Array:
        """Past a pole, or the edge of the transform's range, that side has no limit."""
        centre, back = self.units.back(inside, points), self.units.back(end, points)
        side = np.sign(self.units.back(inside + 1e-6 * (end - inside), points) - centre)
        returns = np.abs(elementwise(forth, back) - end) <= 1e-6 * (np.abs(end) + np.abs(inside))
        lost = (side != 0) & ~(((back - centre) * side >= 0) & (returns | (back == 0)))
        return np.where(lost, side * np.inf, back)
