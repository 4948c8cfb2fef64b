"""Predict with a user's fitted function."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fitops.arrays import Array, filled, of_member
from fitops.batch import Batch
from fitops.calculus.evaluators import as_predictions
from fitops.curves import Around, Curves
from fitops.expression import Function, show
from fitops.lifting.returned import unpack
from fitops.models import Model, model, polynomial
from fitops.models.formula import Formula, is_scipy_form
from fitops.protocol import Operator
from fitops.results.record import Record
from fitops.solution import Solution, Sums


def as_fitted(fitted_fn: Function) -> Function:
    """In the form `(params, x)`."""
    return (
        model(fitted_fn)
        if not isinstance(fitted_fn, Model) and is_scipy_form(fitted_fn)
        else fitted_fn
    )


@dataclass(eq=False, repr=False)
class PlainCurves(Around):
    """Predicts by calling a fitted function with just what its fitting function returned."""

    fitted_fn: Function | None
    results: Array

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return False

    def predict(self, points: Batch) -> Array:
        if self.fitted_fn is None:
            return self.inner.predict(points)
        table = np.empty(points.y.shape)
        for member in range(points.size):
            result = of_member(self.results, member)
            table[member] = np.nan if result is None else self._predict(result, points, member)
        return table

    def _predict(self, result: Any, points: Batch, member: int) -> Array:
        assert self.fitted_fn
        if type(self.fitted_fn) is Formula:
            _require_matching(self.fitted_fn, result)
        return as_predictions(self.fitted_fn(result, points.given_x(member)), points.n)

    def components(self, points: Batch) -> dict[str, Array]:
        return Curves.components(self, points)

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str | None:
        if x is None or not all(isinstance(value, float) for value in params.values()):
            return None
        values = list(params.values())
        if self.fitted_fn is np.polyval:
            return f"y = {polynomial(len(values) - 1).expression(values[::-1], None, 6)}"
        return (
            f"y = {self.fitted_fn.expression(values, None, 6)}"
            if isinstance(self.fitted_fn, Model)
            else None
        )

    def returned(self, member: int) -> Any:
        return of_member(self.results, member)


def _require_matching(formula: Formula, result: Any) -> None:
    names, parts = formula.names(None), unpack(result)
    if parts is None or len(parts[1]) != len(names):
        name = show(formula.function)
        raise TypeError(
            f"{name} was read as f(x, {', '.join(names)}), but the fit has "
            f"{len(parts[1]) if parts else 'no numeric'} parameters. If it takes them all in one "
            f"argument, adapt it: lambda params, x: {name}(x, params). "
            "If the fitting function returns more than parameters, as curve_fit does, take its [0]."
        )


@dataclass(frozen=True, repr=False)
class WithFitted(Operator):
    """A fitter that predicts with another fitted function than its own."""

    spelling = "fitter"
    fitted_fn: Function

    @property
    def predicts(self) -> bool:
        return True

    def predicts_with(self, fitted_fn: Any) -> bool:
        return fitted_fn is self.fitted_fn

    def paired(self, fitted_fn: Function) -> None:
        return None

    @cached_property
    def _fitted(self) -> Function:
        return as_fitted(self.fitted_fn)

    def fit(self, batch: Batch) -> Solution:
        solution = self.inner.fit(batch)
        results = np.empty(batch.size, object)
        columns = {name: filled(entry, batch.size) for name, entry in solution.params.items()}
        for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
            returned = solution.curves.returned(member)
            results[member] = (
                Record({name: column[member] for name, column in columns.items()})
                if returned is None
                else returned
            )
        return solution._replace(
            curves=PlainCurves(solution.curves, self._fitted, results),
            scale=solution.error_scale(),
            sums=Sums(batch.n, solution.sums.free, batch.weighting),
        )
