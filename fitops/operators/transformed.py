"""`transformed`: fit in other units, and answer in the original ones (APL's under)."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, of_member
from fitops.batch import Batch
from fitops.curves import Around, Margin, predictions
from fitops.errors import INVALID_DATA, FitError, require_callable
from fitops.expression import show
from fitops.operators.nesting import refinable
from fitops.protocol import Fitter, Wrapper
from fitops.solution import Solution, Sums, domain_of

Transform = Callable[[Any], Any]


def transformed(
    fitting_fn: Callable[..., Any],
    x: Transform | None = None,
    y: tuple[Transform, Transform] | None = None,
) -> Fitter:
    """Fit `y[0](y)` against `x(x)`; `y[1]` undoes `y[0]`. Each must act on one value at a time.

    The parameters are those of the transformed fit. Predictions, bands and scores are in the
    original units. `yerr` is carried through the transform; `weights` apply as they are.

    >>> from fitops import linear_fit
    >>> fit = transformed(linear_fit, y=(np.log2, np.exp2))([0, 1, 2], [2, 8, 32])
    >>> fit, fit(3)
    (Fit(intercept=1, slope=2), 128.0)
    """
    if isinstance(x, tuple) and len(x) == 2:
        x = x[0]  # x is never transformed back
    if y is not None and not (isinstance(y, tuple | list) and len(y) == 2):
        raise TypeError("y needs a transform and its inverse, such as y=(np.log, np.exp).")
    for function in (*([] if x is None else [x]), *(y or ())):
        require_callable("A transform", function)
    return Transformed(refinable(fitting_fn, "transformed"), x, y and (y[0], y[1]))


@dataclass(frozen=True, repr=False)
class Transformed(Wrapper):
    spelling, stage = "transformed", "refine"
    x: Transform | None = None
    y: tuple[Transform, Transform] | None = None

    def predicts_with(self, fitted_fn: Any) -> bool:
        return False

    def paired(self, fitted_fn: Callable[..., Any]) -> None:
        return None

    @property
    def unstreamable(self) -> str:
        return "it goes back to the rows for its scores, so transform the chunks yourself"

    def before(self, batch: Batch) -> Batch:
        """Members with a row outside the domain get stand-in values, and are marked in `after`."""
        moved, outside = self._moved(batch)
        if outside is None:
            return moved
        if outside.any(axis=1).all():
            raise FitError(self._complaint(batch, outside, 0))
        return moved.with_arrays(lambda values: np.nan_to_num(values, nan=1, posinf=1, neginf=1))

    def after(self, batch: Batch, solution: Solution) -> Solution:
        moved, outside = self._moved(batch)
        solution = self.inner.complete(moved, solution)
        if outside is not None:
            solution = solution._replace(status=np.where(outside.any(axis=1), 0, solution.status))
            solution = solution.marked(
                outside.any(axis=1), INVALID_DATA, lambda i: self._complaint(batch, outside, i)
            )
        return solution._replace(
            curves=TransformedCurves(solution.curves, self.x, self.y),
            sums=Sums(*solution.sums[:3]),
            domain=domain_of(batch),
            scale=solution.error_scale(),
        )

    def fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        for batch in batches:
            if (outside := self._moved(batch)[1]) is not None:  # it would spoil all the others
                raise FitError(self._complaint(batch, outside, int(outside.any(axis=1).argmax())))
        return super().fit_shared(batches, shared)

    def _moved(self, batch: Batch) -> tuple[Batch, Array | None]:
        """The transformed batch, and flags for rows outside the domain, if there are any."""
        moved = _transform(batch, self.x, self.y)
        fine = np.isfinite(moved.y) & np.isfinite(np.atleast_3d(moved.x)).all(axis=2)
        if moved.yerr is not None:
            fine &= (moved.yerr > 0) & (moved.yerr < np.inf)
        if self.y and batch.n:
            back = _apply(self.y[1], moved.y)
            wrong = fine & ~(
                np.abs(back - batch.y) <= 1e-6 * np.abs(batch.y).max(axis=1, keepdims=True)
            )
            if wrong.mean() > 0.5:
                raise FitError(
                    f"{show(self.y[1])} does not undo {show(self.y[0])}. Give "
                    "y=(transform, its inverse)."
                )
            fine &= ~wrong
        return moved, None if fine.all() else ~fine

    def _complaint(self, batch: Batch, outside: Array, member: int) -> str:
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
    """On all rows at once if it is a ufunc; else member by member, as the user would."""
    if isinstance(function, np.ufunc):
        return function(values)
    results = []
    for rows in values:
        try:
            results.append(np.asarray(function(rows.copy()), float))
        except TypeError as error:
            raise TypeError(
                f"The transform {show(function)} must accept arrays, as np.log does."
            ) from error
    if any(result.shape != values.shape[1:] for result in results):
        raise FitError(
            f"The transform {show(function)} must return an array of the shape that it is given."
        )
    return np.reshape(results, values.shape)


def _slope(function: Transform, values: Array, scale: Array) -> Array:
    """|derivative|, by a step that is small beside both the value and its error."""
    step = 1e-5 * np.where(
        values == 0, scale, np.clip(scale, 1e-3 * np.abs(values), np.abs(values))
    )
    above, below = values + step, values - step
    return np.abs((_apply(function, above) - _apply(function, below)) / (above - below))


def _transform(batch: Batch, x: Transform | None, y: tuple[Transform, Transform] | None) -> Batch:
    if x is not None:
        batch.require_numbers()
        batch = batch._replace(x=_apply(x, batch.x), source=batch.source._replace(original=None))
    if y is None:
        return batch
    noise = batch.noise.stretched(lambda step: _slope(y[0], batch.y, step))
    return batch._replace(y=_apply(y[0], batch.y), noise=noise)


@dataclass(eq=False, repr=False)
class TransformedCurves(Around):
    x: Transform | None
    y: tuple[Transform, Transform] | None

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.inner.pointwise and all(
            isinstance(f, np.ufunc | None) for f in (self.x, *(self.y or ()))
        )

    def _back(self, values: Array, points: Batch) -> Array:
        return (
            values if self.y is None else _apply(self.y[1], np.broadcast_to(values, points.y.shape))
        )

    def _moved(self, points: Batch) -> Batch:
        """The points in the fit's units. A new reading's yerr is carried at the predicted y."""
        if points.yerr is None:
            return _transform(points, self.x, None)
        return _transform(points._replace(y=predictions(self, points)), self.x, self.y)

    def predict(self, points: Batch) -> Array:
        return self._back(self.inner.predict(_transform(points, self.x, None)), points)

    def components(self, points: Batch) -> dict[str, Array]:
        if self.y is None:
            return self.inner.components(self._moved(points))
        return {"curve": self.predict(points)}  # the terms do not add up in the original units

    def band(self, points: Batch, margin: Margin) -> tuple[Array, Array]:
        moved = self._moved(points)
        ends = self.inner.band(moved, margin)
        if self.y is None:
            return ends
        inside, centre = predictions(self.inner, moved), self.predict(points)
        limits = []
        for end in ends:
            # Past a pole, or the edge of the transform's range, that side has no limit.
            side = np.sign(self._back(inside + 1e-6 * (end - inside), points) - centre)
            back = self._back(end, points)
            returns = np.abs(_apply(self.y[0], back) - end) <= 1e-6 * (np.abs(end) + np.abs(inside))
            lost = (side != 0) & ~(((back - centre) * side >= 0) & (returns | (back == 0)))
            limits.append(np.where(lost, side * np.inf, back))
        return np.minimum(*limits), np.maximum(*limits)

    def uncertainty(self, points: Batch, sigma: Entry) -> Array:
        moved = self._moved(points)
        inner = self.inner.uncertainty(moved, sigma)
        return (
            inner
            if self.y is None
            else inner * _slope(self.y[1], predictions(self.inner, moved), inner + 1e-300)
        )

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str | None:
        text = self.inner.equation(
            params, x if x is None or self.x is None else _apply(self.x, x[None])[0]
        )
        if text and self.x and x is not None:
            name = _name(self.x)
            text = re.sub(
                r"(?<![A-Za-z])x(?![A-Za-z])",
                lambda match: f"{'·' * text[match.start() - 1].isdigit()}{name}(x)",
                text,
            )
        elif text and self.x:
            text += f", in {_name(self.x)}(x)"
        return text and (f"{_name(self.y[0])}(y){text[1:]}" if self.y else text)


def _name(function: Transform) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "f"
