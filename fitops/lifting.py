"""From a user's plain functions to a fitter. The loop over members is here, and nowhere else."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from numbers import Real
from operator import and_
from typing import Any

import numpy as np
from toolz import curry

from fitops.arrays import Array, Entry, filled
from fitops.calculus.evaluators import as_predictions
from fitops.data.batch import Batch, of_member
from fitops.data.gate import GATE_OPTIONS
from fitops.errors import (
    NOT_CONVERGED,
    NUMERICAL_FAILURES,
    STATUSES,
    FitError,
    Status,
    require_callable,
    unknown_keyword,
)  # fmt: skip
from fitops.expression import show, show_call
from fitops.models import Model, model, polynomial
from fitops.models.formula import Formula, is_scipy_form
from fitops.protocol import Bound, Fitter, Operator, Spreader
from fitops.results.curves import Around, Curves
from fitops.results.fit import Fit
from fitops.results.record import Record
from fitops.results.solution import Solution, Sums

Function = Callable[..., Any]


def fitter(fitting_fn: Function, fitted_fn: Function) -> Fitter:
    """Pair a fitting function with its fitted function, for operators that need to predict.

    >>> fit = fitter(np.polyfit, np.polyval)([0, 1, 2], [1, 3, 5], 1)
    >>> round(fit(10), 9)
    21.0
    """
    return pair(lift(fitting_fn, "fitter"), fitted_fn)


def lift(fitting_fn: Function, operator: str) -> Fitter:
    """Any fitting function as a fitter, for the `operator` of that name to use."""
    if isinstance(fitting_fn, Fitter):
        return fitting_fn
    if isinstance(fitting_fn, Spreader):
        inside = repr(fitting_fn).replace(
            repr(fitting_fn.inner), f"{operator}({fitting_fn.inner})", 1
        )
        nested = operator in ("each", "grouped", "rolling", "expanding", "streamed")
        cure = (
            "For windows within groups, use rolling(...)(x, y, by=...)."
            if nested
            else f"Put it inside: {inside}."
        )
        raise TypeError(
            f"{operator} cannot go around {fitting_fn}, which must be outermost. {cure}"
        )
    if isinstance(fitting_fn, Model):
        raise TypeError(
            f"{fitting_fn} is a model. To fit it, use {operator}(least_squares({fitting_fn}))."
        )
    require_callable(f"The first argument of {operator}", fitting_fn)
    if isinstance(fitting_fn, partial | curry) and not fitting_fn.args:
        function, options = fitting_fn.func, dict(fitting_fn.keywords)
        if (
            isinstance(function, Fitter | Spreader)
            or options.keys() & GATE_OPTIONS
            or isinstance(fitting_fn, curry)
        ):
            inner = lift(function, operator)
            return Bound(inner, options) if options else inner
    return Plain(fitting_fn)


def pair(fitter: Fitter, fitted_fn: Function | None) -> Fitter:
    if fitted_fn is None or fitter.predicts_with(fitted_fn):
        return fitter
    require_callable("fitted_fn", fitted_fn)
    return fitter.paired(fitted_fn) or WithFitted(fitter, fitted_fn)


def predicting(fitter: Fitter, operator: str) -> Fitter:
    if not fitter.predicts:
        raise TypeError(
            f"{operator} needs predictions, and {fitter} has no fitted function. "
            f"Give it one: {operator}(fitter({fitter}, fitted_fn))."
        )
    return fitter


class PlainFailure(FitError):
    """A plain function failed on every member of a batch. Its own error is the cause."""


@dataclass(frozen=True, repr=False)
class Plain(Fitter):
    fitting_fn: Function
    fitted_fn: Function | None = None

    def __repr__(self) -> str:
        return (
            show_call("fitter", self.fitting_fn, self.fitted_fn)
            if self.fitted_fn
            else show(self.fitting_fn)
        )

    @property
    def predicts(self) -> bool:
        return self.fitted_fn is not None

    @property
    def takes_weights(self) -> bool:
        return "weights" in (self._keywords[0] or ())

    def predicts_with(self, fitted_fn: Any) -> bool:
        return fitted_fn is self.fitted_fn

    def paired(self, fitted_fn: Function) -> Fitter | None:
        return None if self.fitted_fn else Plain(self.fitting_fn, fitted_fn)

    @cached_property
    def _keywords(self) -> tuple[list[str], bool]:
        """The keywords that it names, and whether it takes others too."""
        try:
            arguments = list(inspect.signature(self.fitting_fn).parameters.values())
        except ValueError:
            return [], True
        named = [a.name for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
        return named, any(a.kind is a.VAR_KEYWORD for a in arguments)

    @cached_property
    def _fitted(self) -> Function | None:
        return self.fitted_fn and _as_fitted(self.fitted_fn)

    def fit(self, batch: Batch) -> Solution:
        if batch.options or batch.weighting:
            self._require_accepted([*batch.options, *filter(None, [batch.weighting])])
        if not batch.n:
            raise FitError("There are no rows to fit.", Status.TOO_FEW_POINTS)
        results, errors = np.empty(batch.size, object), {}
        for member in range(batch.size):
            try:
                results[member] = self._call(batch, member)
            except NUMERICAL_FAILURES as error:
                errors[member] = error
        if len(errors) == batch.size:
            raise PlainFailure(
                f"{show(self.fitting_fn)} failed: {errors[0]!r}", _status_of(errors[0])
            ) from errors[0]
        params, free = _parameters(results, self._default_names(batch))
        curves = PlainCurves(Curves(), self._fitted, results)
        solution = Solution(batch.size, params, curves, Sums(batch.n, free, batch.weighting))
        solution = _with_failures(solution, errors) if errors else solution
        if free > 0:  # one NaN among several numbers may be meant, as a correlation for constant y
            lost = reduce(and_, (~(abs(value) < np.inf) for value in params.values()))
            return solution.marked(
                lost, NOT_CONVERGED, lambda _: f"{self} returned no finite parameter."
            )
        return solution

    def _call(self, batch: Batch, member: int) -> Any:
        x, y = batch.given_x(member), batch.y[member].copy()
        try:
            result = self.fitting_fn(
                x, y, *batch.args, **batch.options, **batch.given_weights(member)
            )
        except (TypeError, ValueError):
            batch.require_numbers()  # if x is text or dates, that is the likely cause
            raise
        if result is None:
            raise TypeError(f"{show(self.fitting_fn)} returned None instead of parameters.")
        return result

    def _require_accepted(self, keywords: list[str]) -> None:
        named, open_ended = self._keywords
        for keyword in keywords:
            if keyword not in named and not open_ended:
                error = unknown_keyword(keyword, named, show(self.fitting_fn))
                if keyword in ("weights", "yerr") and "w" in named:
                    adapter = "w=np.sqrt(weights)" if keyword == "weights" else "w=1 / yerr"
                    error.args = (
                        f"{show(self.fitting_fn)} takes no keyword {keyword!r}. If its w means 1/σ, "
                        f"adapt it: lambda x, y, {keyword}: {show(self.fitting_fn)}(x, y, ..., {adapter}).",
                    )
                raise error

    def _default_names(self, batch: Batch) -> tuple[str, ...]:
        return self._fitted.names(batch.columns) if isinstance(self._fitted, Model) else ()


def _status_of(error: Exception) -> Status:
    if isinstance(error, FitError):
        return error.status
    return Status.UNDETERMINED if isinstance(error, np.linalg.LinAlgError) else Status.NOT_CONVERGED


def _with_failures(solution: Solution, errors: Mapping[int, Exception]) -> Solution:
    statuses = np.zeros(solution.size, int)
    for member, error in errors.items():
        statuses[member] = STATUSES.index(_status_of(error))
    return solution.marked(statuses > 0, statuses, lambda member: repr(errors[member]))


def _named(result: Any) -> tuple[tuple[str, ...] | None, Any] | None:
    """A result's names, if it has any, and its values; None for an opaque object."""
    if isinstance(result, np.ndarray):
        return None, result.reshape(-1)
    if isinstance(result, tuple | list):
        return getattr(result, "_fields", None), result
    if isinstance(result, Real):
        return None, (result,)
    result = result.params if isinstance(result, Fit) else result
    if isinstance(result, Mapping | Record) or (hasattr(result, "iloc") and result.ndim == 1):
        items = dict(result)
        return tuple(map(str, items)), tuple(items.values())
    return None


def _parameters(results: Array, default_names: tuple[str, ...]) -> tuple[dict[str, Entry], float]:
    """The parameters by name, and how many they are: NaN unless all are numbers."""
    unpacked = {i: _named(result) for i, result in enumerate(results) if result is not None}
    layouts = {parts and (parts[0], len(parts[1])) for parts in unpacked.values()}
    layout = layouts.pop() if len(layouts) == 1 else None
    if layout is None:
        return {"p0": results}, np.nan
    names, count = layout
    names = names or (
        default_names if len(default_names) == count else [f"p{j}" for j in range(count)]
    )
    rows = [parts[1] for parts in unpacked.values() if parts]
    numeric = (
        [isinstance(value, Real) for value in rows[0]]
        if not isinstance(rows[0], np.ndarray)
        else [rows[0].dtype.kind in "biuf"]
    )
    if all(numeric):
        if len(results) == 1:
            return dict(zip(names, map(np.float64, rows[0]))), count
        table = np.full((len(results), count), np.nan)
        table[list(unpacked)] = rows
        return dict(zip(names, table.T)), count
    columns = {name: np.empty(len(results), object) for name in names}
    for member, row in zip(unpacked, rows):
        for column, value in zip(columns.values(), row):
            column[member] = value
    return {
        name: column.astype(float) if isinstance(rows[0][j], Real) else column
        for j, (name, column) in enumerate(columns.items())
    }, np.nan


def _as_fitted(fitted_fn: Function) -> Function:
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
    names, parts = formula.names(None), _named(result)
    if parts is None or len(parts[1]) != len(names):
        name = show(formula.function)
        raise TypeError(
            f"{name} was read as f(x, {', '.join(names)}), but the fit has "
            f"{len(parts[1]) if parts else 'no numeric'} parameters. If it takes them all in one "
            f"argument, adapt it: lambda params, x: {name}(x, params)."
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
        return _as_fitted(self.fitted_fn)

    def fit(self, batch: Batch) -> Solution:
        solution = self.inner.fit(batch)
        results = np.empty(batch.size, object)
        columns = {name: filled(entry, batch.size) for name, entry in solution.params.items()}
        for member in np.flatnonzero(filled(solution.usable, batch.size)):
            returned = solution.curves.returned(member)
            results[member] = (
                Record({name: column[member] for name, column in columns.items()})
                if returned is None
                else returned
            )
        return solution._replace(
            curves=PlainCurves(solution.curves, self._fitted, results),
            noise=solution.error_scale(),
            sums=Sums(batch.n, solution.sums.free, batch.weighting),
        )
