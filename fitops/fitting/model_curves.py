"""The `Curves` of a fitted model: what a result uses for predictions, errors and its equation.

`NonlinearCurves` evaluates the model at its parameters. `LinearCurves` evaluates the solver's
`LocalCurve`, the same curve about an origin inside the data, where its terms do not cancel.

A fit must predict as it did when it was made, or refuse. If its model still runs a user's code,
which might change, the curves keep a *fingerprint*: a few of the model's values, which are checked
before each use.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial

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
from fitops.solvers.linear.solving import LocalCurve
from fitops.support.arrays import Array, Entry, across, norm, side_by_side
from fitops.support.errors import NoCurve, counted
from fitops.support.expression import Function
from fitops.support.fingerprint import Fingerprint, sample_rows


@dataclass(eq=False, repr=False)
class ModelCurves(FinishedCurves):
    """What the curves of linear and nonlinear models have in common."""

    model: Model  # as `finished_model` returns it
    columns: Columns
    _: KW_ONLY
    on_all_of_x: bool = False  # whether the model gets the x of omitted rows, as in its fit
    fingerprint: tuple[Array, Fingerprint] | None = None  # parameters, and the values at them

    def parameters(self) -> list[Entry]:
        """Return an entry for each of the model's parameters, pinned and tied ones included."""
        raise NotImplementedError

    def take_fingerprint(self, x: Array, params: Array) -> None:
        """Record the model's values at some of one member's x, with parameters known to work."""
        samples = (x[rows] for rows in sample_rows(len(x)))
        found = Fingerprint.of(partial(self._values, params), samples)
        self.fingerprint = (params.copy(), found) if found else None

    def _values(self, params: Array, x: Array) -> Array:
        """Call the model itself, and not a trace of it, on one member's x."""
        return Called(self.model.signature(self.columns), x[None], {}).call(0, params)

    def _require_unchanged(self) -> None:
        """Raise if the model does not give the values in its fingerprint."""
        if self.fingerprint:
            params, found = self.fingerprint
            found.verify(partial(self._values, params), self.model)

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        if not isinstance(fitted_fn, Model):
            return False
        model = adapted(fitted_fn, points.source)
        return finished_model(model, self.columns, self.pointwise) == self.model

    def _require_usable_at(self, points: Batch) -> None:
        """Raise unless the model is unchanged, and x is numeric and as wide as it was."""
        points.require_numbers()
        self._require_unchanged()
        width, given = len(self.columns or "x"), (*points.x.shape, 1)[2]
        if width != given:
            raise NoCurve(
                f"{self.model} was fitted to {counted(width, 'column')} of x, so it cannot predict "
                f"or be scored on {given}. Make the columns in the model, as basis(...) does."
            )

    def _bind(self, model: Model, points: Batch) -> Evaluator:
        """Bind the model, or one of its terms, to the x of these points."""
        self._require_usable_at(points)
        if points.origin.full_x and not (
            self.on_all_of_x and np.isfinite(points.origin.full_x.x).all()
        ):
            points = points.with_origin(full_x=None)
        return bind_rows(model.signature(self.columns), points)

    def _evaluate(self, model: Model, places: slice, points: Batch) -> Array:
        """Evaluate the model, or one of its terms, whose parameters lie at these `places`."""
        params = side_by_side(self.parameters()[places], points.size)
        predictions: Array = self._bind(model, points).evaluate(params)[0]
        return predictions

    def predict(self, points: Batch) -> Array:
        return self._evaluate(self.model, slice(None), points)

    def components(self, points: Batch) -> dict[str, Array]:
        terms = self.model.terms(self.columns)
        if len(terms) == 1:
            return dict.fromkeys(terms, self.predict(points))
        return {name: self._evaluate(*term, points) for name, term in terms.items()}

    def equation(self, params: Mapping[str, float], x: Array | None) -> str:
        self._require_unchanged()
        values = [value + 0.0 for value in params.values()]  # adding 0.0 turns -0.0 into 0.0
        return f"y = {self.model.expression(values, self.columns, self._digits(values, x))}"

    def _digits(self, values: list[float], x: Array | None) -> int:
        """Return how many significant digits the parameters need in the printed equation.

        Far from the origin terms cancel, and four digits would give another curve. So digits are
        added until the curve over x is right to 0.5% of its range, which a plot hardly shows.
        """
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
    """Multiply each member's covariance factor by its σ."""
    scaled: Array = factor * across(across(sigma))
    np.copyto(scaled, 0.0, where=factor == 0)  # a pin's error is 0, even if sigma is NaN
    return scaled


@dataclass(eq=False, repr=False)
class NonlinearCurves(ModelCurves):
    """The curves of a model that was fitted by iteration. Errors come from its Jacobian."""

    per_member = ("params", "unscaled_factor")
    params: list[Entry]
    unscaled_factor: Array  # (members, parameters, any): K, where the covariance is σ² K @ K.T
    pointwise: bool = False

    def parameters(self) -> list[Entry]:
        return self.params

    def root(self, sigma: Entry) -> Array:
        return _scaled(self.unscaled_factor, sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        model = self._bind(self.model, points)
        return deviation(model, side_by_side(self.params, points.size), self.root(sigma), points.n)


@dataclass(eq=False, repr=False)
class LinearCurves(ModelCurves):
    """The curves of a model that was solved directly, held about a local origin."""

    per_member = ("frame",)
    frame: LocalCurve
    places: slice  # where the model's parameters lie among the frame's coefficients

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.frame.basis.pointwise

    def parameters(self) -> list[Entry]:
        frame = self.frame
        # Move the frame's origin back to zero. The last origin is y's.
        level, *rest = frame.basis.shift_coefs(frame.coefs, [-origin for origin in frame.origins])
        return [level + frame.origins[-1], *rest][self.places]

    def predict(self, points: Batch) -> Array:
        self._require_usable_at(points)
        return self.frame.predict(points.x)  # type: ignore[return-value]  # a constant broadcasts

    def root(self, sigma: Entry) -> Array:
        rows = np.broadcast_arrays(
            *map(np.atleast_2d, self.frame.cov_factor(local=False)[self.places])
        )
        return _scaled(np.array([row.T for row in rows]).transpose(2, 0, 1), sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        self._require_usable_at(points)
        # The standard error at x is σ |g(x)ᵀK|, for the columns g about the local origin.
        rows = [np.atleast_2d(row)[:, None, :] for row in self.frame.cov_factor(local=True)]
        offsets = [offset[..., None] for offset in self.frame.offsets(points.x)]
        return norm(self.frame.basis.evaluate(rows, offsets)) * across(sigma)
