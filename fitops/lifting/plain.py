"""A plain fitting function as a fitter: the one loop over members."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any

import numpy as np

from fitops.arrays import every
from fitops.batch import Batch
from fitops.curves import Curves
from fitops.errors import (
    NOT_CONVERGED,
    NUMERICAL_FAILURES,
    STATUSES,
    FitError,
    Status,
    unknown_keyword,
)
from fitops.expression import Function, show, show_call
from fitops.lifting.fitted import PlainCurves, as_fitted
from fitops.lifting.returned import parameters_of
from fitops.models import Model
from fitops.protocol import Fitter
from fitops.solution import Solution, Sums

_FEW_ROWS = 8  # up to here, an option as long as the data may well be something else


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
        return self.fitted_fn and as_fitted(self.fitted_fn)

    def fit(self, batch: Batch) -> Solution:
        if batch.options or batch.weighting:
            self._require_accepted([*batch.options, *filter(None, [batch.weighting])])
        if batch.drawn_from:
            self._require_no_rows(batch)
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
        params, free = parameters_of(results, self._default_names(batch))
        curves = PlainCurves(Curves(), self._fitted, results)
        solution = Solution(batch.size, params, curves, Sums(batch.n, free, batch.weighting))
        solution = _with_failures(solution, errors) if errors else solution
        # One NaN among several numbers may be meant, as a correlation is for constant y.
        finite = (
            reduce(or_, [abs(value) < np.inf for value in params.values()]) if free > 0 else True
        )
        if every(finite):
            return solution
        lost = np.logical_not(finite)
        return solution.marked(
            lost, NOT_CONVERGED, lambda _: f"{self} returned no finite parameter."
        )

    def _call(self, batch: Batch, member: int) -> Any:
        x, y = batch.given_x(member), batch.y[member].copy()
        try:
            result = self.fitting_fn(
                x, y, *batch.args, **batch.options, **batch.noise.as_options(member)
            )
        except (TypeError, ValueError) as error:
            batch.require_numbers()  # if x is text or dates, that is the likely cause
            if "must not exceed" in str(error):  # curve_fit's TypeError for too few points
                raise FitError(str(error), Status.TOO_FEW_POINTS) from error
            raise
        if result is None:
            raise TypeError(f"{show(self.fitting_fn)} returned None instead of parameters.")
        # An estimator's fit returns the estimator, which the next of many fits would overwrite.
        return result if batch.members is None and batch.warm is None else deepcopy(result)

    def _require_no_rows(self, batch: Batch) -> None:
        """An option with a value for each row would no longer line up with the rows."""
        options = {
            **dict(enumerate(batch.args)),
            **getattr(self.fitting_fn, "keywords", {}),
            **batch.options,
        }
        for name, value in options.items():
            listlike = isinstance(value, list | np.ndarray) or hasattr(value, "iloc")
            if (
                listlike
                and batch.drawn_from > _FEW_ROWS
                and np.ndim(value)
                and len(value) == batch.drawn_from
            ):
                raise TypeError(
                    f"The option {name!r} has a value for each row, but this fit uses other rows. "
                    "Only weights= and yerr= follow their rows: adapt the function to take one."
                )

    def _require_accepted(self, keywords: list[str]) -> None:
        named, open_ended = self._keywords
        for keyword in keywords:
            if keyword not in named and not open_ended:
                raise self._refusal(keyword, named)

    def _refusal(self, keyword: str, named: list[str]) -> TypeError:
        name = show(self.fitting_fn)
        adapter = {"weights": "np.sqrt(weights)", "yerr": "1 / yerr", "sigma": "1 / yerr"}.get(
            keyword
        )
        if not (adapter and "w" in named):
            return unknown_keyword(keyword, named[2:], name)
        return TypeError(
            f"{name} takes no keyword {keyword!r}. If its w means 1/σ, adapt it: "
            f"lambda x, y, {keyword.replace('sigma', 'yerr')}: {name}(x, y, ..., w={adapter})."
        )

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
