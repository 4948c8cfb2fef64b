"""The curves of a fitted model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.fitting.parameters import bind_rows
from fitops.models.base import Columns, Model
from fitops.models.finished import finished_model
from fitops.models.outputs import adapted
from fitops.results.solutions.curves import FinishedCurves
from fitops.solvers.calculus.bands import deviation
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.evaluators import Called, Evaluator
from fitops.solvers.linear.solving import Frame
from fitops.support.arrays import Array, Entry, across, norm, side_by_side
from fitops.support.errors import NoCurve, counted
from fitops.support.expression import Function
from fitops.support.fingerprint import Fingerprint, sample_rows


@dataclass(eq=False, repr=False)
class ModelCurves(FinishedCurves):
    """Its model is a `finished_model`."""

    model: Model
    columns: Columns
    _: KW_ONLY
    on_all_of_x: bool = False  # omitted rows' too, as it was fitted
    fingerprint: tuple[Array, Fingerprint] | None = None  # of the model at these parameters

    def parameters(self) -> list[Entry]:
        raise NotImplementedError

    def take_fingerprint(self, x: Array, params: Array) -> None:
        """Note the model's values at one member's x, with parameters that are known to work."""
        samples = (x[rows] for rows in sample_rows(len(x)))
        found = Fingerprint.of(partial(self._values, params), samples)
        self.fingerprint = (params.copy(), found) if found else None

    def _values(self, params: Array, x: Array) -> Array:
        return Called(self.model.signature(self.columns), x[None], {}).call(0, params)

    def _require_unchanged(self) -> None:
        if self.fingerprint:
            params, found = self.fingerprint
            found.verify(partial(self._values, params), self.model)

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        if not isinstance(fitted_fn, Model):
            return False
        model = adapted(fitted_fn, points.source)
        return finished_model(model, self.columns, self.pointwise) == self.model

    def _require_fitting(self, points: Batch) -> None:
        points.require_numbers()
        self._require_unchanged()
        own, given = len(self.columns or "x"), (*points.x.shape, 1)[2]
        if own != given:
            raise NoCurve(
                f"{self.model} was fitted to {counted(own, 'column')} of x, so it cannot predict "
                f"or be scored on {given}. Make the columns in the model, as basis(...) does."
            )

    def _bound(self, model: Model, points: Batch) -> Evaluator:
        self._require_fitting(points)
        if points.origin.full_x and not (
            self.on_all_of_x and np.isfinite(points.origin.full_x.x).all()
        ):
            points = points.with_origin(full_x=None)
        return bind_rows(model.signature(self.columns), points)

    def _evaluate(self, model: Model, places: slice, points: Batch) -> Any:
        params = side_by_side(self.parameters()[places], points.size)
        return self._bound(model, points).evaluate(params)[0]

    def predict(self, points: Batch) -> Any:
        return self._evaluate(self.model, slice(None), points)

    def components(self, points: Batch) -> dict[str, Array]:
        terms = self.model.terms(self.columns)
        if len(terms) == 1:
            return dict.fromkeys(terms, self.predict(points))
        return {name: self._evaluate(*term, points) for name, term in terms.items()}

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str:
        self._require_unchanged()
        values = [value + 0.0 for value in params.values()]
        return f"y = {self.model.expression(values, self.columns, self._digits(values, x))}"

    def _digits(self, values: list[float], x: Array | None) -> int:
        """Far from the origin terms cancel, and four digits would give another curve."""
        if x is None or not self.pointwise:
            return 4 if x is not None else 6
        model = bind(self.model.signature(self.columns), x[None])
        exact = model.evaluate(np.array([values]))[0]
        for digits in range(4, 17):
            rounded = np.array([[float(f"{value:.{digits}g}") for value in values]])
            if not np.abs(model.evaluate(rounded)[0] - exact).max() > 5e-3 * (
                np.ptp(exact) or np.inf
            ):
                break
        return digits


def _scaled(factor: Array, sigma: Entry) -> Array:
    scaled: Array = factor * across(across(sigma))
    np.copyto(scaled, 0.0, where=factor == 0)  # a pin's error is 0, always
    return scaled


@dataclass(eq=False, repr=False)
class NonlinearCurves(ModelCurves):
    per_member = ("params", "unscaled_factor")
    params: list[Entry]
    unscaled_factor: Array
    pointwise: bool = False

    def parameters(self) -> list[Entry]:
        return self.params

    def root(self, sigma: Entry) -> Array:
        return _scaled(self.unscaled_factor, sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        model = self._bound(self.model, points)
        return deviation(model, side_by_side(self.params, points.size), self.root(sigma), points.n)


@dataclass(eq=False, repr=False)
class LinearCurves(ModelCurves):
    per_member = ("frame",)
    frame: Frame
    places: slice  # of the parameters among the frame's coefficients

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.frame.basis.pointwise

    def parameters(self) -> list[Entry]:
        frame = self.frame
        level, *rest = frame.basis.shift_coefs(frame.coefs, [-origin for origin in frame.origins])
        return [level + frame.origins[-1], *rest][self.places]

    def predict(self, points: Batch) -> Any:
        self._require_fitting(points)
        return self.frame.predict(points.x)

    def root(self, sigma: Entry) -> Array:
        rows = np.broadcast_arrays(
            *map(np.atleast_2d, self.frame.cov_factor(local=False)[self.places])
        )
        return _scaled(np.array([row.T for row in rows]).transpose(2, 0, 1), sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Any:
        self._require_fitting(points)
        rows = [np.atleast_2d(row)[:, None, :] for row in self.frame.cov_factor(local=True)]
        offsets = [offset[..., None] for offset in self.frame.offsets(points.x)]
        return norm(self.frame.basis.evaluate(rows, offsets)) * across(sigma)
