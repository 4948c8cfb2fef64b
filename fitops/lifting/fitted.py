"""Predict with a user's fitted function, or with the object that a fitting function returned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fitops.batch import Batch
from fitops.calculus.calling import as_predictions
from fitops.errors import NoCurve
from fitops.lifting.returned import unpack
from fitops.models import Model, polynomial
from fitops.models.formula import Formula, is_scipy_form
from fitops.results.record import Record
from fitops.solutions.curves import Curves
from fitops.solutions.solution import Solution
from fitops.solutions.uncertainty import Borrowed
from fitops.support.arrays import Array, filled, of_member
from fitops.support.expression import show
from fitops.support.freezing import frozen_function

FittedFunction: TypeAlias = Callable[..., object]  # (params, x) -> predictions, or f(x, a, b)


def as_fitted(fitted_fn: FittedFunction) -> FittedFunction:
    """In the form `(params, x)`."""
    if isinstance(fitted_fn, Model) or not is_scipy_form(fitted_fn):
        return fitted_fn
    formula = Formula(fitted_fn)
    return partial(_spread_out, fitted_fn) if formula.is_variadic else formula


def _spread_out(function: FittedFunction, params: Any, x: object) -> object:
    _refuse_curve_fits_pair(params)
    return function(x, *params)


def _refuse_curve_fits_pair(result: object) -> None:
    match result:
        case (np.ndarray(ndim=1) as values, np.ndarray() as covariance) if (
            covariance.shape == values.shape * 2
        ):
            raise NoCurve(
                "The fitting function returned (popt, pcov), as curve_fit does. Use "
                "least_squares(f) in its place, or take its [0]: "
                "with_r2(lambda x, y: curve_fit(f, x, y)[0], f)."
            )


def frozen_fitted(fitted_fn: FittedFunction) -> FittedFunction:
    return fitted_fn.frozen() if isinstance(fitted_fn, Model) else frozen_function(fitted_fn)


def is_curve(result: object) -> bool:
    return callable(result) or hasattr(result, "predict")


def own_curve(result: Any, x: object) -> object:
    """The fitted function of a result that can predict by itself."""
    return getattr(result, "predict", result)(x)


@dataclass(eq=False, repr=False)
class PlainCurves(Curves):
    """Predicts by calling a fitted function with just what its fitting function returned."""

    per_member = ("results",)
    fitted_fn: FittedFunction | None
    results: Array
    predicts: bool = True

    def predict(self, points: Batch) -> Array:
        if self.fitted_fn is None:
            _refuse_curve_fits_pair(self.returned(0))
            return super().predict(points)
        table = np.empty(points.y.shape)
        for member in range(points.size):
            result = of_member(self.results, member)
            table[member] = np.nan if result is None else self._predict(result, points, member)
        return table

    def _predict(self, result: object, points: Batch, member: int) -> Array:
        assert self.fitted_fn
        if type(self.fitted_fn) is Formula:
            _require_matching(self.fitted_fn, result)
        return as_predictions(self.fitted_fn(result, points.given_x(member)), points.n)

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        if x is None or not all(isinstance(value, float) for value in params.values()):
            return None
        if self.fitted_fn is np.polyval:
            values = list(params.values())[::-1]
            return f"y = {polynomial(len(values) - 1).expression(values, None, 6)}"
        if not isinstance(self.fitted_fn, Model):
            return None
        values = self.fitted_fn.ordered(self.returned(0), None).tolist()
        return f"y = {self.fitted_fn.expression(values, None, 6)}"

    def returned(self, member: int) -> object:
        return of_member(self.results, member)


def _require_matching(formula: Formula, result: object) -> None:
    _refuse_curve_fits_pair(result)
    names, parts = formula.names(None), unpack(result)
    if parts is None or not (len(parts[1]) == len(names) or set(names) <= set(parts[0] or ())):
        name = show(formula.function)
        raise TypeError(
            f"{name} was read as f(x, {', '.join(names)}), but the fit has "
            f"{len(parts[1]) if parts else 'no numeric'} parameters. If it takes them all in one "
            f"argument, adapt it: lambda params, x: {name}(x, params)."
        )


def with_fitted(solution: Solution, batch: Batch, fitted_fn: FittedFunction) -> Solution:
    """The same parameters and errors, predicting with another function than its own."""
    if not solution.params:
        return solution
    results = np.empty(batch.size, object)
    columns = {name: filled(entry, batch.size) for name, entry in solution.params.items()}
    for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
        returned = solution.curves.returned(member)
        own = Record({name: column[member] for name, column in columns.items()})
        results[member] = own if returned is None else returned
    given = PlainCurves(frozen_fitted(as_fitted(fitted_fn)), results)
    errors = Borrowed(solution.uncertainty, solution.curves)
    other = solution.measured(batch).unmeasured()._replace(curves=given, uncertainty=errors)
    if not solution.curves.transformed:
        return other
    # It may be written in the fit's units or in the caller's; in the wrong ones it fits nothing.
    readings = [other, other._replace(curves=solution.curves.through(given))]
    return min(readings, key=lambda reading: _typical_miss(reading, batch))


def _typical_miss(solution: Solution, batch: Batch) -> float:
    misses = np.abs(batch.y - solution.predict(batch))[filled(solution.usable, batch.size)]
    return float(np.median(np.nan_to_num(misses, nan=np.inf))) if misses.size else 0.0
