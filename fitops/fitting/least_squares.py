"""`least_squares`, the one verb: it picks the solver that suits the model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from fitops.composing.protocol import Fitter, Native, Traits
from fitops.data.batch import Batch
from fitops.fitting.design import declared_design, is_linear, trace_without_data, traced_design
from fitops.fitting.diagnosis import too_few
from fitops.fitting.direct import LinearFit
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.omitted import MISSING_X, fit_with_omitted, lacks_x, on_all_of_x
from fitops.fitting.options import (
    by_name,
    read_limits,
    read_pins,
    read_starts,
    read_ties,
    require_within,
    sized_by,
)
from fitops.fitting.parameters import ParameterMap, bind_rows
from fitops.models import Model, line
from fitops.models import model as as_model
from fitops.models.finished import finished_model
from fitops.models.formula import Formula, is_open_ended
from fitops.models.outputs import adapted
from fitops.models.polynomials import Line
from fitops.results.solutions.solution import Solution, Sums
from fitops.solvers.calculus.evaluators import Evaluator
from fitops.solvers.linear.groups import MOST_COLUMNS
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array
from fitops.support.errors import TOO_FEW_POINTS, FitError, SeveralOutputs, suggestion
from fitops.support.expression import ready_made, show_call

if TYPE_CHECKING:  # the iterative solvers are imported on first use
    from fitops.fitting.nonlinear import NonlinearFit

MAX_PARAMETERS = 500
_SetUp: TypeAlias = tuple["LinearFit | NonlinearFit", Evaluator | None]


def least_squares(
    model: Callable[..., Any],
    start: Any = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> Fitter:
    """The fitting function for a model, or for a plain `f(x, a, b, ...)`.

    It needs no starting values; `start` may give some or all, by name or in order. `bounds` maps
    names to `(low, high)`. A model that is linear in its parameters is solved directly.

    >>> fit = least_squares(lambda t, size, half_life: size * 0.5 ** (t / half_life))
    >>> fit([0, 10, 20, 30], [80, 40, 20, 10])
    Fit(size=80, half_life=10)
    """
    fitter = LeastSquares(sized_by(as_model(model), start), start, bounds)
    # The names of a line depend on x, and those of f(x, p) on a start that may come later.
    if not any(isinstance(part, Line) or is_open_ended(part) for part in fitter.model.leaves):
        names = fitter.model.names(None)
        read_limits(bounds, names, fitter.model.bounds(None))
        by_name(start if hasattr(start, "keys") else None, names, "start")
    return fitter


class _Stream(NamedTuple):
    setup: LinearFit
    summary: Summary
    log_weight: float

    def merge(self, *others: "_Stream") -> "_Stream":
        summary = self.summary.merge(*(other.summary for other in others))
        return _Stream(self.setup, summary, sum(part.log_weight for part in (self, *others)))


@dataclass(frozen=True, repr=False)
class LeastSquares(Native):
    model: Model
    start: Any = None
    bounds: Mapping[str, Any] | None = None
    adapted: bool = False  # to one call
    _last: ClassVar[tuple[object, _SetUp | None]] = None, None

    def __reduce__(self) -> tuple[object, ...]:
        return LeastSquares, (self.model, self.start, self.bounds, self.adapted)

    def __repr__(self) -> str:
        shown = self.model.function if type(self.model) is Formula else self.model
        options = {
            key: value for key in ("start", "bounds") if (value := getattr(self, key)) is not None
        }
        return show_call("least_squares", shown, **options)

    def __hash__(self) -> int:
        return hash(self.model)

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        declared = declared_design(self.model, None)
        traced = None if declared else trace_without_data(self.model)
        return Traits(
            takes_weights=True,
            iterative=not (declared or (traced and is_linear(traced))),
            reads_all_x=not (declared or traced),
            fitted_fns=(self.model, getattr(self.model, "function", self.model)),
        )

    @cached_property
    def notices_nan(self) -> bool:  # type: ignore[override]
        design = declared_design(self.model, None)
        return bool(design and design.basis.count and not self.bounds)

    def _for_call(self, batch: Batch) -> "LeastSquares":
        """With the model as this call's start and forms of x and y have it."""
        if self.adapted:
            return self
        model = adapted(sized_by(self.model, batch.options.get("start")), batch.source)
        return self if model is self.model else replace(self, model=model, adapted=True)

    def has_outputs(self, batch: Batch) -> bool:
        fitter = self._for_call(batch)
        if not fitter.traits.reads_all_x:  # its trace has one value a row
            return False
        try:
            setup, evaluator = fitter._set_up(batch)
            if not isinstance(setup, LinearFit):  # this calls the model, until it returns
                setup.problem(batch, fitter._starts(batch, setup)[0], evaluator)
        except FitError as error:
            return isinstance(error, SeveralOutputs)
        return False

    def _fit(self, batch: Batch) -> Solution:
        unusual = batch.options or batch.source.packed is not None or batch.source.outputs
        if unusual and (own := self._for_call(batch)) is not self:
            return own.fit(batch)
        if batch.origin.full_x is None:
            return self._solve(batch)
        if self.traits.reads_all_x and batch.n:
            return fit_with_omitted(self._solve, batch)
        return self._solve(batch.with_origin(full_x=None))

    def _solve(self, batch: Batch) -> Solution:
        setup, evaluator = self._set_up_once(batch)
        parameters, n = setup.parameters, batch.n
        if n <= len(parameters.names) and n < (parameters.n_free or 1):
            return self._too_few(batch, parameters.names, parameters.n_free)
        if isinstance(setup, LinearFit):
            return setup.fit(batch)
        fit = setup.fit
        if not batch.noise.independent:
            from fitops.fitting.correlated import fit_correlated

            fit = partial(fit_correlated, setup)
        return fit(batch, *self._starts(batch, setup), evaluator)

    def _set_up_once(self, batch: Batch) -> _SetUp:
        """Without options, a linear model that has not changed is set up as it last was."""
        usual = not (batch.options or batch.args or batch.source.refusal or batch.origin.full_x)
        state, (key, last) = self.model.state() if usual else None, self._last
        if last and key == (state, batch.columns):
            return last
        setup, evaluator = self._set_up(batch)
        if state is not None and type(setup) is LinearFit and setup.design.basis.pointwise:
            vars(self)["_last"] = (state, batch.columns), (setup, None)
        return setup, evaluator

    def _set_up(self, batch: Batch, direct: bool = True) -> _SetUp:
        """The linear or the nonlinear way; and the model bound to x, if that was needed to tell."""
        batch.require_numbers()
        columns = batch.columns
        names = self.model.names(columns)
        if len(names) > MAX_PARAMETERS:
            raise FitError(
                f"A fit can have at most {MAX_PARAMETERS} parameters; this has {len(names)}."
            )
        pins = read_pins(batch, names, self) if batch.options or batch.args else {}
        ties = read_ties(batch, names, self.bounds or ()) if batch.options else {}
        natural = self.model.bounds(columns)
        parameters = ParameterMap(names, pins, read_limits(self.bounds, names, natural), ties)
        design, evaluator = declared_design(self.model, columns), None
        if design is None and batch.n:
            evaluator = bind_rows(self.model.signature(columns), batch)
            design = traced_design(self.model, columns, evaluator)
        if (
            design
            and direct
            and not (self.bounds or batch.origin.full_x or ties or batch.source.outputs)
        ):
            if batch.options or self.start is not None:
                for start in (self.start, batch.options.get("start")):
                    by_name(start if hasattr(start, "keys") else None, names, "start")
            return LinearFit(self.model, parameters, design, design.pins(pins)), None
        from fitops.fitting.nonlinear import NonlinearFit

        require_within(pins, names, parameters.limits, "pin")
        if (pins or ties) and batch.n:
            evaluator = parameters.bind(self.model, batch)
        return NonlinearFit(self.model, parameters, design is not None), evaluator

    def _starts(self, batch: Batch, setup: "NonlinearFit") -> tuple[Array, bool]:
        defaults = self.model.starts(batch.columns)
        return read_starts(batch, setup.parameters, self.start, defaults)

    def _too_few(self, batch: Batch, names: tuple[str, ...], free: int) -> Solution:
        blank = [np.nan] * len(names)
        model = finished_model(self.model, batch.columns, not self.traits.reads_all_x)
        curves = NonlinearCurves(model, batch.columns, blank, np.full((1, len(names), 1), np.nan))
        solution = Solution(
            batch.size, dict(zip(names, blank)), curves, Sums(batch.n, free, batch.weighting)
        )
        return solution.marked(np.True_, TOO_FEW_POINTS, lambda _: too_few(batch.n, free))

    # Summaries

    @property
    def unstreamable(self) -> str | None:
        if self.bounds:
            return "a fit with bounds needs many passes over the rows"
        if self.traits.iterative:
            return (
                f"{self.model} is not linear in its parameters, or looks at more "
                "than one row at a time"
            )
        return None

    def summarize(self, batch: Batch) -> _Stream:
        if not (setup := self._linear_way(batch)):
            raise FitError(
                f"{self.model} cannot stream: it has ties, or no linear terms on x of this shape."
            )
        return _Stream(
            setup, summarize(setup.design.basis, batch), np.sum(batch.noise.log_weight())
        )

    def finish(self, summary: _Stream, batch: Batch) -> Solution:
        solution = summary.setup.finish(summary.summary, batch)
        return solution._replace(sums=solution.sums._replace(log_weight=summary.log_weight))

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        if not (setup := self._linear_way(table)):
            return None

        def totals(logs: Array) -> Array:
            running = np.r_[0, logs.cumsum()]
            return np.asarray(running[stops] - running[starts])

        return _with_log_weights(setup.fit_windows(table, starts, stops), table, totals)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        if not (setup := self._linear_way(table)) or setup.design.basis.count > MOST_COLUMNS:
            return None
        totals = partial(np.bincount, codes, minlength=count)
        return _with_log_weights(setup.fit_groups(table, codes, count), table, totals)

    def _linear_way(self, table: Batch) -> LinearFit | None:
        """If the fit to any of these rows follows from sums over them."""
        own = self._for_call(table)
        if (
            own.unstreamable
            or table.noise.xerr is not None
            or not (table.noise.independent and table.n)
        ):
            return None
        setup = own._set_up(table.with_origin(full_x=None))[0]
        return setup if isinstance(setup, LinearFit) and setup.design.basis.pointwise else None

    # Shared parameters

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        from fitops.fitting.shared import fit_together

        if (fitter := self._for_call(batches[0])) is not self:
            return fitter.fit_shared(batches, shared)
        if not self.traits.reads_all_x:
            batches = [batch.with_origin(full_x=None) for batch in batches]
        elif any(batch.origin.full_x and lacks_x(batch).any() for batch in batches):
            raise FitError(MISSING_X)
        setups: list[Any] = [self._set_up(batch, direct=False)[0] for batch in batches]
        free = setups[0].parameters.free_names
        for name in shared:
            if name not in free:
                raise ValueError(
                    f"shared names {name!r}, which is no free parameter. {suggestion(name, free)}"
                )
        own = len(free) - len(shared)
        solutions = [self._too_few(batch, setups[0].parameters.names, own) for batch in batches]
        usable = [i for i, batch in enumerate(batches) if batch.n >= max(own, 1)]
        if usable:
            starts = [self._starts(batches[i], setups[i])[0] for i in usable]
            places = [free.index(name) for name in shared]
            chosen = [setups[i] for i in usable], [batches[i] for i in usable]
            fitted = fit_together(*chosen, starts, places, self.fit)
            for i, solution in zip(usable, fitted):
                solutions[i] = on_all_of_x(solution)
        return solutions


def _with_log_weights(
    solution: Solution, table: Batch, totals: Callable[[Array], Array]
) -> Solution:
    log_weight = 0.0 if table.weights is None else totals(np.log(table.weights[0]))
    return solution._replace(sums=solution.sums._replace(log_weight=log_weight))


@ready_made
def linear_fit() -> Fitter:
    """`least_squares(line)`: fit `intercept + slope * x`, with one column in x or many.

    >>> linear_fit([1, 2, 3], [3, 5, 7])
    Fit(intercept=1, slope=2)
    """
    return least_squares(line)
