"""Fitted curves, one for each member of a batch: what a result predicts with."""

from collections.abc import Mapping

import numpy as np

from fitops.data.batch import Batch
from fitops.support.arrays import Array, Entry, PerMember
from fitops.support.errors import FitError, NoCurve
from fitops.support.expression import Function


class Curves(PerMember):
    """A subclass holds its numbers as attributes, and names in `per_member` those that have
    members on their first axis.

    Only `predict` is required. `root` adds standard errors and intervals, and `deviation` bands.
    """

    pointwise = False  # True only if proved: no row's prediction depends on another row
    predicts = True
    transformed = ""  # "x", "y" or both, if it was fitted in other units of them

    def predict(self, points: Batch) -> Array:
        """Predictions at `points.x`, in a shape that broadcasts to (members, n)."""
        raise NoCurve(
            "This needs predictions, and the fitting function came without a fitted function. "
            "Pair the two: fitter(fitting_fn, fitted_fn)."
        )

    def root(self, sigma: Entry) -> Array | None:
        """K of shape (members, parameters, any), whose K @ K.T is the covariance."""
        return None

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        """The standard error of the predictions."""
        raise no_errors()

    def components(self, points: Batch) -> dict[str, Array]:
        return {"curve": self.predict(points)}

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        """One member's formula, with enough digits to reproduce it over the sample `x`."""
        return None

    def returned(self, member: int) -> object:
        """What a plain fitting function returned, if one did."""
        return None

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        """Whether it predicts with this very function, at points like these."""
        return False


class FinishedCurves(Curves):
    """Curves that predict as they first did, or refuse. A plug-in's are wrapped to become so."""


class NoCurves(FinishedCurves):
    """Of members that failed before there was anything to predict with."""

    pointwise = True

    def predict(self, points: Batch) -> Array:
        return np.full((1, 1), np.nan)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self.predict(points)

    def components(self, points: Batch) -> dict[str, Array]:
        return {}

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        return True


def no_errors() -> FitError:
    return FitError(
        "A plain function gives no standard errors, intervals or bands, nor does a plug-in without "
        "Curves.root. Get them by resampling, with bootstrap(fitter(fitting_fn, fitted_fn)); if it "
        "returns no numbers, only bands."
    )


def predictions(curves: Curves, points: Batch) -> Array:
    """Predictions in exactly the shape (members, n)."""
    values = curves.predict(points)
    whole = getattr(values, "shape", ()) == points.y.shape
    return values if whole else np.broadcast_to(values, points.y.shape)


def treats_rows_alone(curves: Curves, points: Batch, reverse: bool = True) -> bool:
    """Whether some of the rows, in `reverse` order, get the predictions that they get among all."""
    if curves.pointwise or points.n < 2:
        return True
    rows = np.arange(points.n)[::-1][: max(1, 2 * points.n // 3)]
    rows = rows if reverse else rows[::-1]
    whole = predictions(curves, points)[:, rows]
    try:
        part = predictions(curves, points.take_rows(rows[None]))
    except (ValueError, IndexError):
        return False
    # Loose, because an ODE solver's answer shifts a little with the points that it is asked for.
    tolerance = 1e-3 * np.ptp(whole, axis=1, keepdims=True) + 1e-12 * np.abs(whole)
    return not (np.abs(part - whole) > tolerance).any()
