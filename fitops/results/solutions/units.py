"""Curves and uncertainty of a fit that was made to transformed data, such as to log y.

The transformed x and y are the *fit's units*. To predict, we transform x, evaluate the inner
curves, and apply the inverse transform of y. A standard error crosses a transform g to first order,
as |g′| times the error (the delta method), with g′ from central differences. A band is not
linearised in that way: it is computed in the fit's units and its ends are mapped back, so it keeps
its coverage and is usually asymmetric.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, FinishedCurves, predictions
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import DelegatedUncertainty, Limits
from fitops.support.arrays import Array, every
from fitops.support.errors import FitError
from fitops.support.expression import Function, show

Transform: TypeAlias = Callable[[Array], ArrayLike]

# The step of a central difference, as a share of a value or of its error. A larger step has more
# truncation error, and a smaller one more rounding error.
_STEP = 1e-5
# An error counts as at least this share of its value, so that the step is not lost in rounding.
_LEAST_RELATIVE_ERROR = 1e-3
# A difference below this share of the function's value has lost too many digits to be used.
_LEAST_DIFFERENCE = 1e-7
# The share of the way from a band's centre to its end at which we read the direction of an inverse
# transform. A larger one might cross a pole, and a smaller one might be rounded away.
_PROBE = 1e-6
# How closely a transform must undo its inverse at a band's end. If this were tighter, rounding
# would make valid limits infinite; if looser, limits just outside the range would pass.
_ROUND_TRIP = 1e-6


class Units(NamedTuple):
    """The transforms of x and y that one `transformed` applies. None leaves a variable alone."""

    x: Transform | None
    y: tuple[Transform, Transform] | None  # (forward, inverse)

    def with_x(self, batch: Batch) -> Batch:
        """Return the batch with x transformed, including the x of rows that were omitted."""
        if self.x is None:
            return batch
        batch.require_numbers()
        full_x = batch.origin.full_x and batch.origin.full_x._replace(
            x=elementwise(self.x, batch.origin.full_x.x)
        )
        source = batch.source._replace(original=None)
        return batch._replace(x=elementwise(self.x, batch.x), source=source).with_origin(
            full_x=full_x
        )

    def with_y(self, batch: Batch) -> Batch:
        """Return the batch with y and its absolute errors transformed."""
        if self.y is None:
            return batch
        return with_y_through(partial(elementwise, self.y[0]), batch)

    def back(self, values: Array, points: Batch) -> Array:
        """Return predictions at the points, taken from the fit's units to the user's."""
        return (
            values
            if self.y is None
            else elementwise(self.y[1], np.broadcast_to(values, points.y.shape))
        )


def elementwise(function: Transform, values: Array) -> Array:
    """Apply a transform to an array with members first, and return the same shape.

    A function that is not a ufunc is called once, on a copy of all the members' rows laid end to
    end, so that it sees the number of axes that the user's data had.
    """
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
    """Return the batch with y transformed, and its absolute errors carried to first order."""
    noise = batch.noise.propagated(partial(_abs_derivative, function, batch.y))
    return batch._replace(y=function(batch.y), noise=noise)


def _abs_derivative(function: Callable[[Array], Array], values: Array, scale: Array) -> Array:
    """Return |function′| at the values, whose errors are `scale`, by central differences.

    The first step is small beside both the value and its error, so that it cannot cross a
    singularity at 0. Near 0 the function may round such a step away, as log(1 + y) does, and a
    wider step that is small only beside the error is used there.
    """

    def secant(step: Array) -> tuple[Array, Array]:
        """Return |slope|, and flags for where the difference stands clear of rounding."""
        above, below = (function(values + sign * step) for sign in (1, -1))
        slope = (above - below) / ((values + step) - (values - step))
        return np.abs(slope), np.abs(above - below) > _LEAST_DIFFERENCE * np.abs(above)

    wide = _STEP * np.maximum(scale, _LEAST_RELATIVE_ERROR * np.abs(values))
    narrow = np.minimum(wide, _STEP * np.abs(values))
    slope, resolved = secant(narrow)
    resolved |= narrow == wide
    return slope if every(resolved) else np.where(resolved, slope, secant(wide)[0])


@dataclass(eq=False, repr=False)
class TransformedCurves(FinishedCurves):
    """Curves in the user's units, from `inner` curves that were fitted in other `units`."""

    per_member = ("inner",)
    inner: Curves
    units: Units

    def __post_init__(self) -> None:
        self.pointwise, self.predicts = self.inner.pointwise, self.inner.predicts
        variables = "x" * bool(self.units.x) + "y" * bool(self.units.y)
        self.transformed = self.inner.transformed + variables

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
        x_transform, y_transforms = self.units
        text = self.inner.equation(
            params, x if x is None or x_transform is None else elementwise(x_transform, x[None])[0]
        )
        if text and x_transform and x is not None:
            # Replace each lone x by f(x), with a dot after a digit: "2x" becomes "2·log(x)".
            name = _name(x_transform)
            text = re.sub(
                r"(?<![A-Za-z])x(?![A-Za-z])",
                lambda match: f"{'·' * match.string[match.start() - 1].isdigit()}{name}(x)",
                text,
            )
        elif text and x_transform:
            text += f", in {_name(x_transform)}(x)"
        return text and (f"{_name(y_transforms[0])}(y){text[1:]}" if y_transforms else text)


def _name(function: Transform) -> str:
    """Return a transform's name for an equation, or "f" if it has none, as a lambda has not."""
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "f"


@dataclass(eq=False, repr=False)
class TransformedUncertainty(DelegatedUncertainty):
    """Errors and bands in the user's units, from those of the `curves` in the fit's `units`."""

    units: Units

    def _in_fit_units(self, solution: Solution, points: Batch) -> Batch:
        """Return the points transformed. A new reading's error is carried at the predicted y."""
        if points.noise.absolute:
            points = self.units.with_y(points._replace(y=predictions(solution.curves, points)))
        return self.units.with_x(points)

    def deviation(self, solution: Solution, points: Batch) -> Array:
        fit_points = self._in_fit_units(solution, points)
        inner = self.inner.deviation(self.inner_solution(solution), fit_points)
        if self.units.y is None:
            return inner
        back = partial(elementwise, self.units.y[1])
        # The tiny addition keeps the step above zero where the value and its error are both zero.
        derivative = _abs_derivative(back, predictions(self.curves, fit_points), inner + 1e-300)
        return np.asarray(inner * derivative)

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        fit_points = self._in_fit_units(solution, points)
        ends = self.inner.band(self.inner_solution(solution), fit_points, level)
        if self.units.y is None:
            return ends
        fit_centre = predictions(self.curves, fit_points)
        limits = [self._mapped_back(self.units.y[0], fit_centre, end, points) for end in ends]
        return np.minimum(*limits), np.maximum(*limits)

    def _mapped_back(self, forth: Transform, fit_centre: Array, end: Array, points: Batch) -> Array:
        """Map one `end` of a band around `fit_centre` from the fit's units to the user's.

        The limit is infinite if the end lies past a pole of the inverse, which shows as a value on
        the wrong side of the centre. It is also infinite if the end lies outside the range of the
        transform `forth`, which then fails to undo the inverse.
        """
        centre, back = self.units.back(fit_centre, points), self.units.back(end, points)
        side = np.sign(self.units.back(fit_centre + _PROBE * (end - fit_centre), points) - centre)
        mismatch = np.abs(elementwise(forth, back) - end)
        round_trips = mismatch <= _ROUND_TRIP * (np.abs(end) + np.abs(fit_centre))
        # A limit that has underflowed to 0, as exp may, is valid though it cannot be mapped again.
        unbounded = (side != 0) & ~(((back - centre) * side >= 0) & (round_trips | (back == 0)))
        return np.where(unbounded, side * np.inf, back)
