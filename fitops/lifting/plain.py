"""A plain fitting function as a fitter: the one loop over members."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_

import numpy as np

from fitops.attempts import failure
from fitops.batch import CURVE_IN_HAND, Batch
from fitops.errors import NOT_CONVERGED, NUMERICAL_FAILURES, STATUSES, FitError, NoCurve, Status
from fitops.lifting.calling import Caller
from fitops.lifting.fitted import (
    FittedFunction,
    PlainCurves,
    as_fitted,
    frozen_fitted,
    is_curve,
    own_curve,
    with_fitted,
)
from fitops.lifting.returned import parameters_of
from fitops.lifting.seen import unseen_rows
from fitops.models import Model
from fitops.protocol import Fitter, FittingFunction, Traits
from fitops.results.fit import Fit
from fitops.solutions.assembly import Part, assemble
from fitops.solutions.solution import Solution, Sums
from fitops.support.arrays import Array, every
from fitops.support.expression import show, show_call
from fitops.support.freezing import frozen


class PlainFailure(FitError):
    """A plain function failed on every member of a batch. Its own error is the cause."""


@dataclass(eq=False)
class Unveiled(BaseException):
    """A watched function has returned a `Fit`. No operator's `except Exception` may hide this."""

    plain: "Plain"
    batch: Batch
    makers: tuple[Fitter, ...]  # of the Fit; then of those that closures inside it returned


@dataclass(frozen=True, repr=False)
class Plain(Fitter):
    fitting_fn: FittingFunction
    fitted_fn: FittedFunction | None = None
    # For a closure, what `closures.seeing_through` wants to learn, and then has learnt.
    watched: bool = field(default=False, compare=False)
    maker: Fitter | None = field(default=None, compare=False)
    passes_weights: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        given = self.fitting_fn, self.fitted_fn
        return show_call("fitter", *given) if self.fitted_fn else show(self.fitting_fn)

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        hidden = self.maker.traits if self.maker else Traits()
        return hidden._replace(
            takes_weights=self.passes_weights or "weights" in self._caller.named,
            reads_all_x=True,
            plain=True,
            keywords=self._caller.named,
            fitted_fns=(self.fitted_fn,) if self.fitted_fn else hidden.fitted_fns,
        )

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.fitting_fn)

    @cached_property
    def _fitted(self) -> FittedFunction | None:
        return self.fitted_fn and as_fitted(self.fitted_fn)

    def fit(self, batch: Batch) -> Solution:
        self._caller.require_callable_on(batch)
        originals, results, errors = np.empty(batch.size, object), np.empty(batch.size, object), {}
        for member in range(batch.size):
            try:
                originals[member] = result = self._caller.on(batch, member)
            except NUMERICAL_FAILURES as error:
                if isinstance(error, NoCurve):
                    raise
                errors[member] = error
                continue
            veiled = self.watched and self.maker is None
            if veiled and isinstance(result, Fit) and result._solution.makers:
                raise Unveiled(self, batch, result._solution.makers)
            # An estimator's fit returns the estimator, which the next fit would overwrite.
            results[member] = result if isinstance(result, Fit) else frozen(result)
        if len(errors) == batch.size and all(
            getattr(e, "_attempt", None) is None for e in errors.values()
        ):
            raise PlainFailure(
                _reason(self.fitting_fn, errors[0]), _status_of(errors[0])
            ) from errors[0]
        if all(isinstance(result, Fit | None) for result in results):
            return self._of_fits(results, errors, batch)
        return self._of_parameters(results, originals, errors, batch)

    def _of_fits(self, fits: Array, errors: Mapping[int, Exception], batch: Batch) -> Solution:
        """Nothing of a returned `Fit` is lost; nor of one that failed, which its error holds."""

        def part(member: int) -> Part:
            fit = getattr(errors[member], "_attempt", None) if member in errors else fits[member]
            place = slice(member, member + 1)
            if fit is None:
                error = errors[member]
                return place, failure(batch.take(place), FitError(repr(error), _status_of(error)))
            solution: Solution = fit._solution._replace(unseen=None)
            is_own = not self.fitted_fn or _is_own(self.fitted_fn, solution)
            if self.fitted_fn and not is_own:
                one = batch.take(place)
                solution = with_fitted(solution, one, self.fitted_fn).measured(one)
            if batch.tracks_rows and fit._fitted:
                flags = unseen_rows(batch.take(place), fit._fitted, is_own)
                solution = solution._replace(unseen=np.fromiter([flags], object))
            return place, solution.self_contained()

        whole = assemble(map(part, range(batch.size)), batch.size)
        makers = whole.makers if CURVE_IN_HAND.get() else ()
        return whole._replace(altered=True, makers=makers, error=None)

    def _of_parameters(
        self, results: Array, originals: Array, errors: Mapping[int, Exception], batch: Batch
    ) -> Solution:
        names = self._fitted.names(batch.columns) if isinstance(self._fitted, Model) else ()
        params, free = parameters_of(results, names)
        curves = self._curves(results, batch)
        solution = Solution(batch.size, params, curves, Sums(batch.n, free, batch.weighting))
        solution = _with_failures(solution, errors) if errors else solution
        # One NaN among several numbers may be meant, as a correlation is for constant y.
        if free > 0:
            finite = reduce(or_, [abs(value) < np.inf for value in params.values()])
            if not every(finite):
                reason = f"{self} returned no finite parameter."
                solution = solution.marked(np.logical_not(finite), NOT_CONVERGED, lambda _: reason)
        if batch.size > 1 or batch.warm or not self._fitted:
            return solution
        # A lone fit is scored on the very object that was returned, and keeps the copy.
        live = solution._replace(curves=PlainCurves(self._fitted, originals))
        return live.measured(batch)._replace(curves=curves)

    def _curves(self, results: Array, batch: Batch) -> PlainCurves:
        if self._fitted:
            return PlainCurves(frozen_fitted(self._fitted), results)
        first = next(i for i, result in enumerate(results) if result is not None)
        if not is_curve(results[first]):
            return PlainCurves(None, results, predicts=False)
        curves, one = PlainCurves(own_curve, results), slice(first, first + 1)
        try:
            if not batch.warm:
                curves.take(one).predict(batch.take(one))
        except Exception:  # it wants x in another form, which matters only to those who predict
            curves.predicts = False
        return curves


def _is_own(fitted_fn: FittedFunction, solution: Solution) -> bool:
    return fitted_fn in next(filter(None, (own.traits.fitted_fns for own in solution.makers)), ())


def _reason(function: FittingFunction, error: Exception) -> str:
    return str(error) if isinstance(error, FitError) else f"{show(function)} failed: {error!r}"


def _status_of(error: Exception) -> Status:
    if isinstance(error, FitError):
        return error.status
    return Status.UNDETERMINED if isinstance(error, np.linalg.LinAlgError) else Status.NOT_CONVERGED


def _with_failures(solution: Solution, errors: Mapping[int, Exception]) -> Solution:
    statuses = np.zeros(solution.size, int)
    for member, error in errors.items():
        statuses[member] = STATUSES.index(_status_of(error))
    return solution.marked(statuses > 0, statuses, lambda member: repr(errors[member]))
