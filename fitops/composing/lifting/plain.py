"""A plain fitting function, `(x, y, **options) -> params`, as a fitter of batches.

The function is a black box: `Plain` calls it once for each member, and looks only at what it
returns. If that is a `Fit`, all of it is kept, including its errors and scores. Anything else is
read as parameters, and predicts through the fitted function, if there is one. A numerical error in
one call fails only that member.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

import numpy as np

from fitops.composing.attempts import failure
from fitops.composing.lifting.calling import Caller
from fitops.composing.lifting.fitted import (
    FittedFunction,
    PlainCurves,
    as_fitted,
    fingerprint_of,
    finished_fitted,
    is_curve,
    is_fixed,
    predict_itself,
    predict_one,
    with_fitted,
)
from fitops.composing.lifting.returned import is_numbers, parameters_of
from fitops.composing.lifting.rows_fitted import with_rows_checked
from fitops.composing.protocol import FittingFunction, Native, Traits
from fitops.data.batch import Batch
from fitops.models import Model
from fitops.results.fit import Fit
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.solution import Solution, Sums
from fitops.support.arrays import Array, every
from fitops.support.errors import (
    NOT_CONVERGED,
    NUMERICAL_FAILURES,
    STATUSES,
    FitError,
    NoCurve,
    Status,
)
from fitops.support.expression import show, show_call
from fitops.support.fingerprint import MOST_ROWS, Fingerprint
from fitops.support.snapshot import snapshot


class PlainFailure(FitError):
    """A plain function failed on every member of a batch. Its first error is the `__cause__`."""


class _Results:
    """What a plain function has given so far, for the members of one batch."""

    def __init__(self, batch: Batch) -> None:
        self.returned = np.empty(batch.size, object)  # copies; None for a member that raised
        self.solutions: dict[int, Solution] = {}  # of the members for which it returned a Fit
        self.errors: dict[int, Exception] = {}
        # For curves that might change, these hold their values from before the next member's fit.
        self.fingerprints = np.empty(batch.size, object)
        self.predicted: dict[int, Array] = {}


@dataclass(frozen=True, repr=False)
class Plain(Native):
    """A plain fitting function as a fitter, with any fitted function that predicts for it."""

    fitting_fn: FittingFunction
    fitted_fn: FittedFunction | None = None

    def __repr__(self) -> str:
        given = self.fitting_fn, self.fitted_fn
        return show_call("fitter", *given) if self.fitted_fn else show(self.fitting_fn)

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        return Traits(
            takes_weights="weights" in self._caller.named,
            reads_all_x=True,
            black_box=True,
            may_share_state=not is_fixed(self._fitted),
            keywords=self._caller.named,
            fitted_fns=(self.fitted_fn,) if self.fitted_fn else (),
        )

    @property
    def passes_xerr(self) -> bool:
        """Whether the function is given `xerr` itself, instead of being refitted to allow for it.

        It is if it names `xerr`, or if it takes `**options` and names neither `yerr` nor `weights`.
        """
        named = self._caller.named
        return "xerr" in named or (self._caller.open_ended and not {"yerr", "weights"} & {*named})

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.fitting_fn)

    @cached_property
    def _fitted(self) -> FittedFunction | None:
        """The fitted function in the form `(params, x)`."""
        return self.fitted_fn and as_fitted(self.fitted_fn)

    def _fit(self, batch: Batch) -> Solution:
        self._caller.require_callable_on(batch)
        results = _Results(batch)
        for member in range(batch.size):
            try:
                result = self._caller.on(batch, member)
            except NUMERICAL_FAILURES as error:
                if isinstance(error, NoCurve):
                    raise
                results.errors[member] = error
            else:
                self._keep(result, results, batch, member)
        errors = results.errors
        if len(errors) == batch.size and all(_attempt_in(e) is None for e in errors.values()):
            reason = _reason(self.fitting_fn, errors[0])
            raise PlainFailure(reason, _status_of(errors[0])) from errors[0]
        if len(results.solutions) + len(errors) == batch.size:
            return self._of_fits(results, batch)
        return self._of_parameters(results, batch)

    def _keep(self, result: object, results: _Results, batch: Batch, member: int) -> None:
        """Record all that is needed of a member's result, before the next fit can overwrite it.

        That is a copy of it and, if its curve might change, its predictions and fingerprint.
        """
        if isinstance(result, Fit):
            one = batch.take(slice(member, member + 1))
            results.returned[member] = result
            results.solutions[member] = self._solution_of(result, one)
            return
        results.returned[member] = _copy_of(result)
        fitted = self._fitted or (predict_itself if is_curve(result) else None)
        if not fitted or (not self.traits.may_share_state and is_numbers(result)):
            return
        # An error can be ignored here, since it is raised again if predictions are ever needed.
        with suppress(Exception):
            # A refit, which has a warm start, is never scored on its own rows. It needs these
            # predictions only if they are few enough to serve as its fingerprint.
            if not batch.hints.warm or batch.n <= MOST_ROWS:
                results.predicted[member] = predict_one(
                    fitted, result, batch.n, batch.given_x(member)
                )
        if batch.n <= MOST_ROWS and member in results.predicted:
            values = np.array(results.predicted[member], float)
            results.fingerprints[member] = Fingerprint(batch.given_x(member), values)
        else:
            results.fingerprints[member] = fingerprint_of(fitted, result, batch, member)

    def _solution_of(self, fit: Fit, one: Batch) -> Solution:
        """The solution inside a returned `Fit`, ready to be joined to the other members'."""
        solution = with_rows_checked(fit._solution, one)
        if self.fitted_fn:
            solution = with_fitted(solution, one, self.fitted_fn).measured(one)
        return solution.self_contained()

    def _of_fits(self, results: _Results, batch: Batch) -> Solution:
        """Join the members' solutions, when each call returned a `Fit` or raised.

        If the error came from one of our fitters, it holds the failed fit, and that is kept too.
        """

        def part(member: int) -> Part:
            place = slice(member, member + 1)
            if member in results.solutions:
                return place, results.solutions[member]
            error, one = results.errors[member], batch.take(place)
            if (attempt := _attempt_in(error)) is not None:
                return place, self._solution_of(attempt, one)
            return place, failure(one, FitError(repr(error), _status_of(error)))

        whole = assemble(map(part, range(batch.size)), batch.size)
        return whole.with_rows(altered=True).with_error(None)

    def _of_parameters(self, results: _Results, batch: Batch) -> Solution:
        """The batch's solution, when the function returned parameters or some other object."""
        names = self._fitted.names(batch.columns) if isinstance(self._fitted, Model) else ()
        params, free = parameters_of(results.returned, names)
        curves = self._curves(results)
        solution = Solution(batch.size, params, curves, Sums(batch.n, free, batch.weighting))
        solution = _with_failures(solution, results.errors) if results.errors else solution
        # A member fails only if none of its parameters is finite. One NaN among several may be
        # meant, as a correlation is NaN for constant y.
        if free > 0:
            flags = [abs(value) < np.inf for value in params.values()]  # type: ignore[operator]
            finite = reduce(or_, flags)
            if not every(finite):
                reason = f"{self} returned no finite parameter."
                solution = solution.marked(np.logical_not(finite), NOT_CONVERGED, lambda _: reason)
        if batch.hints.warm or len(results.predicted) + len(results.errors) < batch.size:
            return solution
        predicted = np.full(batch.y.shape, np.nan)
        for member, values in results.predicted.items():
            predicted[member] = values
        return solution.remeasured(batch, predicted)

    def _curves(self, results: _Results) -> PlainCurves:
        """Curves that predict with the fitted function, or else with the results themselves."""
        returned, fingerprints = results.returned, results.fingerprints
        if self._fitted:
            return PlainCurves(finished_fitted(self._fitted), returned, fingerprints)
        if not is_curve(next(result for result in returned if result is not None)):
            return PlainCurves(None, returned, predicts=False)
        # A result with no fingerprint could not predict at this x, perhaps because it wants x in
        # another form. The fit is still good, and only a request for predictions will raise.
        predicts = any(fingerprints) or any(isinstance(result, Fit) for result in returned)
        return PlainCurves(predict_itself, returned, fingerprints, predicts)


def _copy_of(result: object) -> object:
    """A copy of the result, as deep as it allows, or the result itself if it allows none.

    An estimator's `fit` returns the estimator, which its next fit would overwrite.
    """
    if type(result) is np.ndarray:
        return result.copy()
    for make_copy in (deepcopy, copy):  # An object that holds a lock or a handle has no deep copy.
        with suppress(Exception):
            return snapshot(make_copy(result))
    return result


def _attempt_in(error: Exception) -> Fit | None:
    """The failed fit of one of our fitters, if the error came from one."""
    return error._attempt if isinstance(error, FitError) else None


def _reason(function: FittingFunction, error: Exception) -> str:
    return str(error) if isinstance(error, FitError) else f"{show(function)} failed: {error!r}"


def _status_of(error: Exception) -> Status:
    """The status of a member whose call raised this error."""
    if isinstance(error, FitError):
        return error.status
    return Status.UNDETERMINED if isinstance(error, np.linalg.LinAlgError) else Status.NOT_CONVERGED


def _with_failures(solution: Solution, errors: Mapping[int, Exception]) -> Solution:
    """Give each member whose call raised a status, with its error as the reason."""
    statuses = np.zeros(solution.size, int)
    for member, error in errors.items():
        statuses[member] = STATUSES.index(_status_of(error))
    return solution.marked(statuses > 0, statuses, lambda member: repr(errors[member]))
