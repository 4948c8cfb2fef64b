"""Fitted curves, one for each member of a batch: what a result predicts with."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fitops.arrays import Array, Entry, across, map_arrays, norm
from fitops.batch import Batch
from fitops.errors import FitError


class Margin(NamedTuple):
    """How wide an interval is to be."""

    level: float
    sigma: Entry  # the deviation of a point of unit weight
    quantile: Entry


class Curves:
    """Subclasses hold their numbers as attributes whose arrays have members on the first axis.

    Only `predict` is required. `root` adds standard errors and intervals, and `deviation` bands.
    """

    pointwise = False  # True only if proved: no row's prediction depends on another row

    def predict(self, points: Batch) -> Array:
        """Predictions at `points.x`, in a shape that broadcasts to (members, n)."""
        raise FitError(
            "This fit cannot predict, because its fitting function came without a fitted "
            "function. Pair the two: fitter(fitting_fn, fitted_fn)."
        )

    def root(self, sigma: Entry) -> Array | None:
        """K of shape (members, parameters, any), whose K @ K.T is the covariance."""
        return None

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        """The standard error of the predictions."""
        raise no_errors()

    def components(self, points: Batch) -> dict[str, Array]:
        return {"curve": self.predict(points)}

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str | None:
        """One member's formula, with enough digits to reproduce it over the sample `x`."""
        return None

    def returned(self, member: int) -> Any:
        """What a plain fitting function returned, if one did."""
        return None

    def interval(self, values: Array, margin: Margin) -> tuple[Array, Array]:
        """Limits for the parameters `values`, of shape (members, parameters)."""
        half = across(margin.quantile) * norm(required(self.root(margin.sigma)))
        return values - half, values + half

    def uncertainty(self, points: Batch, sigma: Entry) -> Array:
        """`deviation`, with the noise of new readings if the points have weights or yerr."""
        return np.hypot(self.deviation(points, sigma), points.noise.deviation(sigma))

    def band(self, points: Batch, margin: Margin) -> tuple[Array, Array]:
        half = across(margin.quantile) * self.uncertainty(points, margin.sigma)
        centre = self.predict(points)
        return centre - half, centre + half

    def map_arrays(self, change: Callable[[Array], Any]) -> Self:
        changed = copy(self)
        vars(changed).update(map_arrays(change, vars(self)))
        return changed


@dataclass(eq=False, repr=False)
class Around(Curves):
    """Curves that differ from `inner` only where a subclass says so."""

    inner: Curves

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return self.inner.pointwise

    def predict(self, points: Batch) -> Array:
        return self.inner.predict(points)

    def root(self, sigma: Entry) -> Array | None:
        return self.inner.root(sigma)

    def components(self, points: Batch) -> dict[str, Array]:
        return self.inner.components(points)

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str | None:
        return self.inner.equation(params, x)

    def returned(self, member: int) -> Any:
        return self.inner.returned(member)

    def interval(self, values: Array, margin: Margin) -> tuple[Array, Array]:
        return self.inner.interval(values, margin)


def no_errors() -> FitError:
    return FitError(
        "A plain function gives no standard errors, intervals or bands. "
        "Get them by resampling: bootstrap(fitter(fitting_fn, fitted_fn))."
    )


def required(root: Array | None) -> Array:
    if root is None:
        raise no_errors()
    return root


def predictions(curves: Curves, points: Batch) -> Array:
    """Predictions in exactly the shape (members, n)."""
    values = curves.predict(points)
    return values if np.shape(values) == points.y.shape else np.broadcast_to(values, points.y.shape)


def treats_rows_alone(curves: Curves, points: Batch) -> bool:
    """Whether some of the rows, in another order, get the predictions that they get among all."""
    if curves.pointwise or points.n < 2:
        return True
    rows = np.arange(points.n)[::-1][: max(1, 2 * points.n // 3)]
    whole = predictions(curves, points)[:, rows]
    try:
        part = predictions(curves, points.take_rows(rows[None]))
    except (ValueError, IndexError):
        return False
    # Loose, because an ODE solver's answer shifts a little with the points that it is asked for.
    tolerance = 1e-3 * np.ptp(whole, axis=1, keepdims=True) + 1e-12 * np.abs(whole)
    return not (np.abs(part - whole) > tolerance).any()
