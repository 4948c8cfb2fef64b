"""Predict with a user's fitted function, or with the object that a fitting function returned.

A fitted function is `(params, x) -> predictions`, and gets just what the fitting function returned.
`PlainCurves` holds the two, and calls the function for one member at a time. A finished fit must
never change silently. So unless the function provably cannot change, each member keeps a few of
its curve's values (a fingerprint), which are checked before every prediction.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from fitops.composing.lifting.returned import unpack
from fitops.data.batch import Batch
from fitops.models import Model, polynomial
from fitops.models.finished import finished_model
from fitops.models.formula import Formula, is_scipy_form
from fitops.results.record import Record
from fitops.results.solutions.curves import Curves, FinishedCurves
from fitops.results.solutions.fit_units import chains_of
from fitops.results.solutions.solution import Solution
from fitops.results.solutions.uncertainty import DelegatedUncertainty
from fitops.results.solutions.units import TransformedCurves
from fitops.solvers.calculus.calling import as_predictions
from fitops.support.arrays import Array, filled, of_member, picklable
from fitops.support.errors import NoCurve
from fitops.support.expression import Function, show
from fitops.support.fingerprint import Fingerprint, sample_rows
from fitops.support.purity import never_changes
from fitops.support.snapshot import snapshot

# Two curves are the same if they differ by no more than this fraction of the greatest value. Less
# would refuse two ways of writing one curve for their rounding. More would accept a wrong curve.
_SAME_CURVE = 1e-6

FittedFunction: TypeAlias = Callable[..., object]  # (params, x) -> predictions, or f(x, a, b)


def as_fitted(fitted_fn: FittedFunction) -> FittedFunction:
    """The function in the form `(params, x)`, adapted if it has SciPy's form `f(x, a, b)`."""
    if isinstance(fitted_fn, Model) or not is_scipy_form(fitted_fn):
        return fitted_fn
    formula = Formula(fitted_fn)
    return partial(unpacked_params, fitted_fn) if formula.is_variadic else formula


def unpacked_params(function: FittedFunction, params: Iterable[object], x: object) -> object:
    """Call a function of the form `f(x, *params)`."""
    _refuse_curve_fits_pair(params)
    return function(x, *params)


def _refuse_curve_fits_pair(result: object) -> None:
    """Explain the mistake, if the result looks like the `(popt, pcov)` that `curve_fit` returns."""
    match result:
        case (np.ndarray(ndim=1) as values, np.ndarray() as covariance) if (
            covariance.shape == values.shape * 2
        ):
            raise NoCurve(
                "The fitting function returned (popt, pcov), as curve_fit does. Use "
                "least_squares(f) in its place, or take its [0]: "
                "with_r2(lambda x, y: curve_fit(f, x, y)[0], f)."
            )


def finished_fitted(fitted_fn: FittedFunction) -> FittedFunction:
    """The function as a fit keeps it: with its outer variables bound to their present objects."""
    if isinstance(fitted_fn, Model):
        return finished_model(fitted_fn, None, pointwise=False)
    kept: FittedFunction = snapshot(fitted_fn)
    return kept


def is_fixed(fitted_fn: FittedFunction | None) -> bool:
    """Whether the function is sure always to give the same predictions from the same numbers."""
    if isinstance(fitted_fn, Model) and fitted_fn.state() is not None:
        return all(map(never_changes, fitted_fn.users_functions))
    return never_changes(fitted_fn)


def is_curve(result: object) -> bool:
    """Whether a fitting function's result can predict by itself."""
    return callable(result) or hasattr(result, "predict")


def predict_itself(result: Any, x: object) -> object:
    """The fitted function of a result that can predict by itself."""
    return getattr(result, "predict", result)(x)


def predict_one(fitted_fn: FittedFunction, result: object, n: int, x: object) -> Array:
    """One member's n predictions, from its fitting function's result and x in the user's form."""
    if type(fitted_fn) is Formula:
        _require_matching(fitted_fn, result)
    return as_predictions(fitted_fn(result, x), n)


def fingerprint_of(
    fitted_fn: FittedFunction, result: object, batch: Batch, member: int
) -> Fingerprint | None:
    """A member's curve at a few of its rows, or at all if it needs all; None if neither works."""
    one = batch.take(slice(member, member + 1))
    for rows in sample_rows(one.n):
        curve = partial(predict_one, fitted_fn, result, len(rows))
        if found := Fingerprint.of(curve, [one.take_rows(rows[None]).given_x(0)]):
            return found
    return None


@dataclass(eq=False, repr=False)
class PlainCurves(FinishedCurves):
    """Curves that predict by calling a fitted function on what a fitting function returned."""

    per_member = ("results", "fingerprints")
    fitted_fn: FittedFunction | None
    results: Array  # of objects: what was returned for each member, or None if it failed
    fingerprints: Array | None = None  # for each member whose curve might change
    predicts: bool = True

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "results": picklable(self.results)}

    def predict(self, points: Batch) -> Array:
        if self.fitted_fn is None:
            _refuse_curve_fits_pair(self.returned(0))
            return super().predict(points)
        table = np.full(points.y.shape, np.nan)
        for member in range(points.size):
            if (result := of_member(self.results, member)) is not None:
                self.require_unchanged(member)
                x = points.given_x(member)
                table[member] = predict_one(self.fitted_fn, result, points.n, x)
        return table

    def require_unchanged(self, member: int) -> None:
        """Raise `CurveChanged` if the member's curve no longer matches its fingerprint."""
        fingerprint = None if self.fingerprints is None else of_member(self.fingerprints, member)
        if fingerprint and self.fitted_fn:
            curve = partial(
                predict_one, self.fitted_fn, self.returned(member), len(fingerprint.values)
            )
            is_returned = self.fitted_fn is predict_itself
            fingerprint.verify(
                curve, "The curve that was returned" if is_returned else show(self.fitted_fn)
            )

    def is_given_by(self, fitted_fn: Function, points: Batch) -> bool:
        return finished_fitted(fitted_fn) == self.fitted_fn

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        """The first member's formula, which is known only for `np.polyval` and for a model."""
        if x is None or not all(isinstance(value, float) for value in params.values()):
            return None
        if self.fitted_fn is np.polyval:
            values = list(params.values())[::-1]
            return f"y = {polynomial(len(values) - 1).expression(values, None, 6)}"
        if not isinstance(self.fitted_fn, Model):
            return None
        self.require_unchanged(0)
        values = self.fitted_fn.ordered(self.returned(0), None).tolist()
        return f"y = {self.fitted_fn.expression(values, None, 6)}"

    def returned(self, member: int) -> object:
        return of_member(self.results, member)


def _require_matching(formula: Formula, result: object) -> None:
    """Refuse a result whose parameters do not match the arguments of `f(x, a, b, ...)`."""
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
    """The solution with the same parameters and errors, but predicting with this function.

    Its sums of squares are dropped, since they were those of the old curves.
    """
    fitted_fn = as_fitted(fitted_fn)
    if not solution.params or solution.curves.is_given_by(fitted_fn, batch):
        return solution
    results = np.empty(batch.size, object)
    columns = {name: filled(entry, batch.size) for name, entry in solution.params.items()}
    for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
        returned = solution.curves.returned(member)
        record = Record({name: column[member] for name, column in columns.items()})
        results[member] = record if returned is None else returned
    curves_at = partial(plain_curves, fitted_fn, results)
    if solution.curves.transformed and np.any(solution.usable):
        curves = _curves_around_transform(curves_at, solution, batch, show(fitted_fn))
    else:
        curves = curves_at(batch)
    errors = DelegatedUncertainty(solution.uncertainty, solution.curves)
    return solution.measured(batch).unmeasured()._replace(curves=curves, uncertainty=errors)


def plain_curves(fitted_fn: FittedFunction, results: Array, batch: Batch) -> PlainCurves:
    """Finished curves, for results that were fitted to this batch or to one like it."""
    if is_fixed(fitted_fn):
        return PlainCurves(fitted_fn, results)
    fingerprints = (
        None if result is None else fingerprint_of(fitted_fn, result, batch, member)
        for member, result in enumerate(results)
    )
    return PlainCurves(finished_fitted(fitted_fn), results, np.fromiter(fingerprints, object))


def _curves_around_transform(
    curves_at: Callable[[Batch], Curves], solution: Solution, batch: Batch, name: str
) -> Curves:
    """The curves of a fitted function that is paired outside a transform.

    The function may be written in the caller's units or in the transformed ones. Each reading is
    tried in turn, and the first that reproduces the fit's existing curve is taken. How well either
    fits y plays no part. `curves_at` makes the curves for a batch in the function's units.
    """
    chain = max((chain for _, chain in chains_of(solution.curves, batch.size)), key=len)
    for reading in ((), chain) if solution.curves.predicts else ():
        curves = curves_at(reduce(lambda moved, units: units.with_x(moved), reading, batch))
        for units in reversed(reading):
            curves = TransformedCurves(curves, units)
        expected, found = solution.predict(batch), solution._replace(curves=curves).predict(batch)
        tolerance = _SAME_CURVE * np.abs(expected).max(axis=1, keepdims=True)
        if (
            not (np.abs(found - expected) > tolerance).any()
            and (np.isnan(found) == np.isnan(expected)).all()
        ):
            return curves
    raise NoCurve(
        f"Around transformed, {name} could be in the fit's units or in yours. For the fit's, pair "
        f"it inside: transformed(fitter(f, {name}), ...). For yours, transform the data in the "
        f"fitting function: fitter(lambda x, y: f(x, np.log(y)), {name})."
    )
