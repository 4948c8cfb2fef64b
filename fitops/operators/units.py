"""Take a batch into other units, and bring its solution back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitops.batch import Batch
from fitops.errors import FitError
from fitops.inputs.gate import Screened
from fitops.inputs.outputs import require_one_output
from fitops.solutions.curves import Curves, predictions
from fitops.solutions.solution import Solution, domain_of
from fitops.solutions.uncertainty import Borrowed, Limits
from fitops.support.arrays import Array, any_along, every, of_member
from fitops.support.expression import show
from fitops.support.freezing import frozen_function

Transform: TypeAlias = Callable[[Any], Any]


class Units(NamedTuple):
    x: Transform | None
    y: tuple[Transform, Transform] | None

    def entered(self, batch: Batch) -> Screened:
        """The batch in these units. A row outside a transform's domain is invalid."""
        require_one_output(batch, "transformed")
        for function, values in ((self.x, batch.x), (self.y and self.y[0], batch.y)):
            if function and not isinstance(function, np.ufunc):
                _require_pointwise(function, values)
        moved = self.with_y(self.with_x(batch))
        finite = np.isfinite(moved.x)
        fine = np.isfinite(moved.y) & (finite if finite.ndim == 2 else finite.all(axis=2))
        if self.y and batch.n:
            fine &= self._returns(batch, moved, fine)
        if every(fine):
            return Screened(moved)
        return Screened(moved, None, ~fine, self._complaint(batch, ~fine))

    def undone(self, solution: Solution, batch: Batch) -> Solution:
        units = self.frozen()
        return solution.unmeasured()._replace(
            curves=TransformedCurves(solution.curves, units),
            uncertainty=TransformedUncertainty(solution.uncertainty, solution.curves, units),
            domain=domain_of(batch),
        )

    def frozen(self) -> "Units":
        y = self.y and (frozen_function(self.y[0]), frozen_function(self.y[1]))
        return Units(self.x and frozen_function(self.x), y)

    def with_x(self, batch: Batch) -> Batch:
        if self.x is None:
            return batch
        batch.require_numbers()
        whole = batch.whole and batch.whole._replace(x=_apply(self.x, batch.whole.x))
        source = batch.source._replace(original=None)
        return batch._replace(x=_apply(self.x, batch.x), source=source, whole=whole)

    def with_y(self, batch: Batch) -> Batch:
        if self.y is None:
            return batch
        forth = self.y[0]
        noise = batch.noise.stretched(lambda step: _slope(forth, batch.y, step))
        return batch._replace(y=_apply(forth, batch.y), noise=noise)

    def back(self, values: Array, points: Batch) -> Array:
        return (
            values if self.y is None else _apply(self.y[1], np.broadcast_to(values, points.y.shape))
        )

    def _returns(self, batch: Batch, moved: Batch, finite: Array) -> Array:
        """Flags the rows that come back as they went, with noise that is still usable."""
        assert self.y
        slack = 1e-6 * np.abs(batch.y).max(axis=1, keepdims=True)
        returns = np.abs(self.back(moved.y, batch) - batch.y) <= slack
        if (finite & ~returns).mean() > 0.5:
            raise FitError(
                f"{show(self.y[1])} does not undo {show(self.y[0])}. Give "
                "y=(transform, its inverse)."
            )
        sizes = moved.noise.values
        return np.asarray(returns if sizes is None else returns & (sizes > 0) & (sizes < np.inf))

    def _complaint(self, batch: Batch, outside: Array) -> str:
        member = int(any_along(outside, 1).argmax())
        row = int(outside[member].argmax())
        x = of_member(batch.x, member)[row : row + 1]
        in_x = self.x is not None and not np.isfinite(_apply(self.x, x[None])).all()
        name, value, function = (
            ("x", x[0], self.x) if in_x else ("y", batch.y[member, row], self.y and self.y[0])
        )
        return (
            f"{name} is {value} in row {batch.row_number(member, row)}, outside the domain of "
            f"{show(function)}. Remove that row, or fit a nonlinear model instead."
        )


def _apply(function: Transform, values: Array) -> Array:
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


def _require_pointwise(function: Transform, values: Array) -> None:
    """One that reads all the rows, as `x - x.mean()` does, would mean something else on new x."""
    rows = values.reshape(1, -1, *values.shape[2:])
    half = rows.shape[1] // 2
    whole = _apply(function, rows) if half else rows
    for part in (slice(half), slice(None, half - 1, -1)) if half else ():
        try:
            alone = np.allclose(_apply(function, rows[:, part]), whole[:, part], 1e-9, 0, True)
        except ValueError:
            alone = False
        if not alone:
            raise TypeError(
                f"The transform {show(function)} must act on one value at a time, but it depends "
                "on the other rows. Work out what it needs first: lambda v: v - mean."
            )


def _slope(function: Transform, values: Array, scale: Array) -> Array:
    """|derivative|, by a step that is small beside both the value and its error.

    Near 0 the function may round such a step away, and then only the error counts.
    """

    def secant(step: Array) -> tuple[Array, Array]:
        above, below = (_apply(function, values + way * step) for way in (1, -1))
        slope = (above - below) / ((values + step) - (values - step))
        return np.abs(slope), np.abs(above - below) > 1e-7 * np.abs(above)

    wide = 1e-5 * np.maximum(scale, 1e-3 * np.abs(values))
    narrow = np.minimum(wide, 1e-5 * np.abs(values))
    slope, sound = secant(narrow)
    sound |= narrow == wide
    return slope if every(sound) else np.where(sound, slope, secant(wide)[0])


@dataclass(eq=False, repr=False)
class TransformedCurves(Curves):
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

    def through(self, other: Curves) -> Curves:
        return TransformedCurves(self.inner.through(other), self.units)

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        of_x, of_y = self.units
        text = self.inner.equation(
            params, x if x is None or of_x is None else _apply(of_x, x[None])[0]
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
class TransformedUncertainty(Borrowed):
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
        return np.asarray(
            inner * _slope(self.units.y[1], predictions(self.curves, moved), inner + 1e-300)
        )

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
        returns = np.abs(_apply(forth, back) - end) <= 1e-6 * (np.abs(end) + np.abs(inside))
        lost = (side != 0) & ~(((back - centre) * side >= 0) & (returns | (back == 0)))
        return np.where(lost, side * np.inf, back)
