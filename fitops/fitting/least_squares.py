"""`least_squares`, which makes a fitter from a model, and the ready-made `linear_fit`.

For each call, `LeastSquares` reads the pins, ties and bounds, and makes a *setup*. That is a
`LinearFit`, which is solved directly, if the model is linear in its parameters and nothing else
needs iteration. Otherwise it is a `NonlinearFit`. The class also provides the optional parts of
the `Fitter` protocol: summaries, windows and groups for linear models, and shared parameters.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeAlias, cast

import numpy as np

from fitops.composing.attempts import attempt, failure, raise_if_all_raised
from fitops.composing.protocol import Fitter, Native, Traits
from fitops.data.batch import Batch
from fitops.fitting.design import declared_design, is_linear, trace_without_data, traced_design
from fitops.fitting.diagnosis import too_few
from fitops.fitting.direct import LinearFit
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.omitted import MISSING_X, fit_with_omitted, lacks_x, on_all_of_x
from fitops.fitting.options import (
    OutOfBounds,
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
from fitops.results.solutions.assembly import assemble
from fitops.results.solutions.solution import Solution, Sums
from fitops.solvers.calculus.evaluators import Evaluator
from fitops.solvers.linear.groups import MOST_COLUMNS
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry
from fitops.support.errors import TOO_FEW_POINTS, FitError, SeveralOutputs, suggestion
from fitops.support.expression import ready_made, show_call

if TYPE_CHECKING:  # the iterative solvers are imported on first use
    from fitops.fitting.nonlinear import NonlinearFit

# A solve takes time cubic in the parameters, so a model with more than this is refused at once.
MAX_PARAMETERS = 500
# A setup, and the model bound to the batch's x if it was bound on the way and can be used again.
_SetUp: TypeAlias = tuple["LinearFit | NonlinearFit", Evaluator | None]


def least_squares(
    model: Callable[..., object],
    start: object = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> Fitter:
    """Make a fitting function that fits a model to data by least squares.

    The model may be linear or nonlinear, and needs no starting values. One that is linear in its
    parameters is solved directly. For any other, a seeded search finds a start, and
    Levenberg-Marquardt takes it to the optimum.

    Parameters
    ----------
    model : callable or Model
        A function `f(x, a, b, ...)`, with x first, or a model from `fitops.models`, or a sum or
        product of models. A numeric default in `f` is that parameter's start. To pass a constant,
        use `functools.partial`, or a default that is not a number. `f(x, *p)` and `f(x, p)` have
        as many parameters as `start` has values.
    start : mapping, sequence or Fit, optional
        Starting values: some or all of them by name, or all of them in order.
    bounds : mapping, optional
        `{name: (low, high)}`, where None means no limit. In a sum with repeated names, such as
        `sd_1` and `sd_2`, the name without its number bounds every repeat.

    Returns
    -------
    Fitter
        A function `fitter(x, y, **options)` that returns a `Fit`, and that any operator, such as
        `with_r2`, `robust` or `each`, accepts. x has shape (n,) or (n, columns), or is a DataFrame
        or a tuple of arrays. y has shape (n,), or as in the notes. The options are:

        <a parameter's name> : float or callable
            A number pins that parameter, which then has a standard error of 0. A function of the
            other parameters ties it, as in `center_2=lambda p: p.center_1 + 2`.
        start : mapping, sequence or Fit
            Starting values for this call. They override those given here.
        weights : array_like
            Relative weights, 1/variance. The errors of the fit scale with the residuals, as they
            do with no weights.
        yerr : array_like
            The known standard deviations of y, instead of `weights`. Errors are then absolute.
        xerr : array_like
            With `yerr`, the standard deviations of x. The fit is then orthogonal distance
            regression. It needs one column of x, and a model that treats each row alone.
        ycov : array_like, shape (n, n)
            The covariance matrix of y, for up to 10,000 rows. `rss` is the generalised χ².
        nan_policy : {"raise", "omit"}
            What to do with rows that have a missing value; "raise" is the default. Masked rows
            are always omitted, and infinite values never are.
        progress : bool
            Whether to show a bar, under an operator that makes many fits.

    Raises
    ------
    ValueError
        If `start` or `bounds` names no parameter, or a bound does not have low < high.
    FitError
        From a call of the fitter, if the data cannot give a fit. Its `status` is
        `too_few_points`, `undetermined`, `not_converged` or `invalid_data`. In a batch, only the
        member that failed gets that status, and NaN.

    Notes
    -----
    A fit that is returned has the status `ok`, `at_bound` or `no_signal`. At a bound, errors are
    as if the parameter were free. `no_signal` comes with a `FitWarning`, and means that the
    nonlinear terms gain no more than noise would, by an F test at 4% that allows for how many
    places the search looked. Linear models never have it.

    The search is not a proof that the optimum is the best one. Among equal answers it prefers
    positive widths and rates, the lowest frequency, and like terms in rising order. If the best
    fit exists only in a limit, such as an infinite period, the fit is refused. A start that you
    give is respected, so it can choose among optima. But the search still runs if that start
    fails or finds no signal, and may overrule one that leaves a clear pattern in the residuals.
    A model may have 500 parameters, of which 30 may be nonlinear and without a start.

    A tied parameter keeps its place in the result, with its propagated error, and costs no degree
    of freedom. Ties may read one another, but not in a circle. Bound what a parameter is tied to,
    not the parameter itself.

    A model that is written with NumPy's ufuncs, `np.where`, `np.clip` or common `scipy.special`
    functions is traced, and has exact derivatives. Anything else, such as `math`, `if` or an ODE
    solver, works too, by finite differences. The search calls such a model some thousands of
    times, and ignores what it raises at wild values, so give `start` or `bounds` if it is slow or
    may not return. A model that reads all of x, as `x.mean()` does, gets the x of omitted rows
    too. A step fits equally well anywhere between two neighbouring x, so it is put midway.

    If y has shape (n, k) and the model returns that shape, all the outputs are fitted together.
    Complex y needs a model that returns complex numbers. Parameters are always real.

    Examples
    --------
    >>> def decay(t, size, half_life):
    ...     return size * 0.5 ** (t / half_life)
    >>> t, y = [0, 10, 20, 30], [80, 40, 20, 10]
    >>> fit = least_squares(decay)(t, y)
    >>> fit
    Fit(size=80, half_life=10)
    >>> fit([40, 50]).round(6)
    array([5. , 2.5])

    Pin a parameter, tie it to another, or bound it:

    >>> least_squares(decay)(t, y, size=80).stderr.size
    0.0
    >>> least_squares(decay)(t, y, size=lambda p: 8 * p.half_life)
    Fit(size=80, half_life=10)
    >>> bounded = least_squares(decay, bounds={"size": (0, 75)})(t, y)
    >>> bounded.size, str(bounded.status)
    (75.0, 'at_bound')
    """
    fitter = LeastSquares(sized_by(as_model(model), start), start, bounds)
    # Check the names in `bounds` and `start` at once, if the model's names are known. Those of a
    # line depend on x, and those of f(x, p) on a start that may come only with the call.
    if not any(isinstance(part, Line) or is_open_ended(part) for part in fitter.model.leaves):
        names = fitter.model.names(None)
        read_limits(bounds, names, fitter.model.bounds(None))
        by_name(start if hasattr(start, "keys") else None, names, "start")
    return fitter


class _StreamSummary(NamedTuple):
    """The rows of a linear fit so far, reduced to a summary, with the setup that will solve it."""

    setup: LinearFit
    summary: Summary
    log_weight: float  # the sum of the weights' logarithms, which the likelihood needs

    def merge(self, *others: "_StreamSummary") -> "_StreamSummary":
        """Return the summary of its own rows and the others'."""
        summary = self.summary.merge(*(other.summary for other in others))
        return _StreamSummary(self.setup, summary, sum(part.log_weight for part in (self, *others)))


@dataclass(frozen=True, repr=False)
class LeastSquares(Native):
    """The fitter that `least_squares` returns. That function documents its fields and options."""

    model: Model
    start: object = None
    bounds: Mapping[str, object] | None = None
    adapted: bool = False  # whether the model has been adapted to one call, by `_for_call`
    # The key and the setup that `_set_up_cached` last stored on this instance.
    _last: ClassVar[tuple[object, _SetUp | None]] = None, None

    def __reduce__(self) -> tuple[object, ...]:
        # Only the fields are pickled, and not what has been cached.
        return LeastSquares, (self.model, self.start, self.bounds, self.adapted)

    def __repr__(self) -> str:
        shown = self.model.function if type(self.model) is Formula else self.model
        options = {
            key: value for key in ("start", "bounds") if (value := getattr(self, key)) is not None
        }
        return show_call("least_squares", shown, **options)

    def __hash__(self) -> int:
        return hash(self.model)  # a start or bounds may be a dict, which has no hash

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        """What is known before any data is seen.

        A model with no pointwise trace is assumed to be nonlinear and to read all of x.
        """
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
        """Whether any value that is not finite makes the fit fail, so that none need be sought.

        That holds for a direct fit of a polynomial, unless it is a constant, which ignores x.
        """
        design = declared_design(self.model, None)
        return bool(design and design.basis.count and not self.bounds)

    def _for_call(self, batch: Batch) -> "LeastSquares":
        """Return the fitter with its model adapted to this call, or itself if nothing changes.

        The call's start may set the number of parameters, x may be a tuple of arrays, and y may
        have several outputs.
        """
        if self.adapted:
            return self
        model = adapted(sized_by(self.model, batch.options.get("start")), batch.source)
        return self if model is self.model else replace(self, model=model, adapted=True)

    def has_outputs(self, batch: Batch) -> bool:
        """Return whether the model gives several values for each row of this batch's x."""
        fitter = self._for_call(batch)
        if not fitter.traits.reads_all_x:  # it has a pointwise trace, which gives one value a row
            return False
        try:
            setup, evaluator = fitter._set_up(batch)
            if not isinstance(setup, LinearFit):
                # Building the problem calls the model, and raises if it has several outputs.
                setup.problem(batch, fitter._starts(batch, setup)[0], evaluator)
        except FitError as error:
            return isinstance(error, SeveralOutputs)
        return False

    def _fit(self, batch: Batch) -> Solution:
        """Adapt the model to the call, decide whether it gets the x of omitted rows, and solve."""
        may_adapt = batch.options or batch.source.packed is not None or batch.source.outputs
        if may_adapt and (fitter := self._for_call(batch)) is not self:
            return fitter.fit(batch)
        if batch.origin.full_x is None:  # no row was omitted
            return self._solve(batch)
        if self.traits.reads_all_x and batch.n:
            return fit_with_omitted(self._solve, batch)
        return self._solve(batch.with_origin(full_x=None))

    def _solve(self, batch: Batch) -> Solution:
        """Fit the batch. A pin or a start that is out of bounds fails only its own member."""
        try:
            return self._solve_all(batch)
        except OutOfBounds as error:
            if np.all(error.members):
                raise
            bad, rest = np.flatnonzero(error.members), np.flatnonzero(np.logical_not(error.members))
            failed = failure(batch.take(bad), error)
        parts = [(rest, attempt(self._solve, batch.take(rest))), (bad, failed)]
        return raise_if_all_raised(assemble(parts, batch.size))

    def _solve_all(self, batch: Batch) -> Solution:
        """Fit the batch directly or by iteration, as its setup says."""
        setup, evaluator = self._set_up_cached(batch)
        parameters, n = setup.parameters, batch.n
        # The first test only saves counting the free parameters in the usual case.
        if n <= len(parameters.names) and n < (parameters.n_free or 1):
            return self._too_few_points(batch, parameters.names, parameters.n_free)
        if isinstance(setup, LinearFit):
            return setup.fit(batch)
        fit = setup.fit
        if not batch.noise.independent:
            from fitops.fitting.correlated import fit_correlated

            fit = partial(fit_correlated, setup)
        return fit(batch, *self._starts(batch, setup), evaluator)

    def _set_up_cached(self, batch: Batch) -> _SetUp:
        """Return `_set_up(batch)`, reusing the last linear setup if nothing in it could differ.

        That needs a call without options, the same columns, and a model whose `state` is known
        and has not changed.
        """
        cacheable = not (batch.options or batch.args or batch.source.refusal or batch.origin.full_x)
        state, (key, last) = self.model.state() if cacheable else None, self._last
        if last and key == (state, batch.columns):
            return last
        setup, evaluator = self._set_up(batch)
        if state is not None and type(setup) is LinearFit and setup.design.basis.pointwise:
            vars(self)["_last"] = (state, batch.columns), (setup, None)
        return setup, evaluator

    def _set_up(self, batch: Batch, allow_direct: bool = True) -> _SetUp:
        """Read the call's pins, ties and bounds, and choose a direct or an iterative fit.

        Even a linear model is fitted by iteration if it has bounds, ties or several outputs, if it
        needs the x of omitted rows, or if `allow_direct` is false.
        """
        batch.require_numbers()
        columns = batch.columns
        names = self.model.names(columns)
        if len(names) > MAX_PARAMETERS:
            raise FitError(
                f"A fit can have at most {MAX_PARAMETERS} parameters; this has {len(names)}."
            )
        pins = read_pins(batch, names, self) if batch.options or batch.args else {}
        ties = read_ties(batch, names, self.bounds or ()) if batch.options else {}
        model_bounds = self.model.bounds(columns)
        parameters = ParameterMap(names, pins, read_limits(self.bounds, names, model_bounds), ties)
        design, evaluator = declared_design(self.model, columns), None
        if design is None and batch.n:
            evaluator = bind_rows(self.model.signature(columns), batch)
            design = traced_design(self.model, columns, evaluator)
        if (
            design
            and allow_direct
            and not (self.bounds or batch.origin.full_x or ties or batch.source.outputs)
        ):
            if batch.options or self.start is not None:
                # A direct solve needs no start, but a misspelt name in one is still an error.
                for start in (self.start, batch.options.get("start")):
                    by_name(start if hasattr(start, "keys") else None, names, "start")
            return LinearFit(self.model, parameters, design, design.pins(pins)), None
        from fitops.fitting.nonlinear import NonlinearFit

        require_within(pins, names, parameters.limits, "pin")
        if (pins or ties) and batch.n:  # bind it again, in the free parameters alone
            evaluator = parameters.bind(self.model, batch)
        return NonlinearFit(self.model, parameters, design is not None), evaluator

    def _starts(self, batch: Batch, setup: "NonlinearFit") -> tuple[Array, bool]:
        """Return the free parameters' starts, and whether they are warm: see `read_starts`."""
        defaults = self.model.starts(batch.columns)
        return read_starts(batch, setup.parameters, self.start, defaults)

    def _too_few_points(self, batch: Batch, names: tuple[str, ...], free: int) -> Solution:
        """Return a solution of NaN, in which every member has the status `too_few_points`."""
        blank: list[Entry] = [np.nan] * len(names)
        model = finished_model(self.model, batch.columns, not self.traits.reads_all_x)
        curves = NonlinearCurves(model, batch.columns, blank, np.full((1, len(names), 1), np.nan))
        solution = Solution(
            batch.size, dict(zip(names, blank)), curves, Sums(batch.n, free, batch.weighting)
        )
        return solution.marked(np.True_, TOO_FEW_POINTS, lambda _: too_few(batch.n, free))

    # Summaries, windows and groups: see `Fitter` for what each method must do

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

    def summarize(self, batch: Batch) -> _StreamSummary:
        if not (setup := self._summable_setup(batch)):
            raise FitError(
                f"{self.model} cannot stream: it has ties, or no linear terms on x of this shape."
            )
        return _StreamSummary(
            setup, summarize(setup.design.basis, batch), np.sum(batch.noise.log_weight())
        )

    def finish(self, summary: _StreamSummary, batch: Batch) -> Solution:
        solution = summary.setup.finish(summary.summary, batch)
        return solution._replace(sums=solution.sums._replace(log_weight=summary.log_weight))

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        if not (setup := self._summable_setup(table)):
            return None

        def totals(logs: Array) -> Array:
            running = np.r_[0, logs.cumsum()]
            return np.asarray(running[stops] - running[starts])

        return _with_log_weights(setup.fit_windows(table, starts, stops), table, totals)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        if not (setup := self._summable_setup(table)) or setup.design.basis.count > MOST_COLUMNS:
            return None
        totals = partial(np.bincount, codes, minlength=count)
        return _with_log_weights(setup.fit_groups(table, codes, count), table, totals)

    def _summable_setup(self, table: Batch) -> LinearFit | None:
        """Return the linear setup if a fit to any of the table's rows follows from sums over them.

        Otherwise return None. It needs a pointwise linear model, and independent errors in y alone.
        """
        fitter = self._for_call(table)
        if (
            fitter.unstreamable
            or table.noise.xerr is not None
            or not (table.noise.independent and table.n)
        ):
            return None
        setup = fitter._set_up(table.with_origin(full_x=None))[0]
        return setup if isinstance(setup, LinearFit) and setup.design.basis.pointwise else None

    # Shared parameters

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        """Make one global fit of all the batches, with the `shared` parameters in common."""
        from fitops.fitting.shared import fit_together

        if (fitter := self._for_call(batches[0])) is not self:
            return fitter.fit_shared(batches, shared)
        if not self.traits.reads_all_x:
            batches = [batch.with_origin(full_x=None) for batch in batches]
        elif any(batch.origin.full_x and lacks_x(batch).any() for batch in batches):
            raise FitError(MISSING_X)
        setups = cast(
            "list[NonlinearFit]", [self._set_up(batch, allow_direct=False)[0] for batch in batches]
        )
        free = setups[0].parameters.free_names
        for name in shared:
            if name not in free:
                raise ValueError(
                    f"shared names {name!r}, which is no free parameter. {suggestion(name, free)}"
                )
        # A batch with too few rows for its individual parameters fails alone, and is left out.
        n_individual = len(free) - len(shared)
        solutions = [
            self._too_few_points(batch, setups[0].parameters.names, n_individual)
            for batch in batches
        ]
        usable = [i for i, batch in enumerate(batches) if batch.n >= max(n_individual, 1)]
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
    """Add each member's sum of log weights to a solution, for scores that use the likelihood.

    `totals` sums a value for each of the table's rows into a value for each window or group.
    """
    log_weight = 0.0 if table.weights is None else totals(np.log(table.weights[0]))
    return solution._replace(sums=solution.sums._replace(log_weight=log_weight))


@ready_made
def linear_fit() -> Fitter:
    """Fit a straight line, `intercept + slope * x`, by least squares.

    This is the ready-made fitter `least_squares(line)`. Call it as `linear_fit(x, y, **options)`,
    or give it to an operator such as `robust` or `rolling`. For R² too, use `linear_r2`.

    Parameters
    ----------
    x : array_like, shape (n,) or (n, columns), or DataFrame
        With several columns there is a slope for each, named after a frame's columns or else
        `slope_0`, `slope_1`, and so on.
    y : array_like, shape (n,)
        The values to fit.
    intercept, slope : float or callable, optional
        A number pins that parameter, so `intercept=0` gives a line through the origin. A function
        of the other parameters ties it.
    weights : array_like, optional
        Relative weights, 1/variance. The errors of the fit scale with the residuals, as they do
        with no weights.
    yerr : array_like, optional
        The known standard deviations of y, instead of `weights`. Errors are then absolute.
    xerr : array_like, optional
        With `yerr`, the standard deviations of one column of x. This gives York's fit.
    ycov : array_like, shape (n, n), optional
        The covariance matrix of y, for generalised least squares.
    nan_policy : {"raise", "omit"}, default "raise"
        What to do with rows that have a missing value. Masked rows are always omitted.

    Returns
    -------
    Fit
        The intercept and then each slope, with their errors. Call it on new x to predict.

    Raises
    ------
    FitError
        If there are too few points, x is constant, its columns depend on each other, or a value
        is missing or infinite.

    Examples
    --------
    >>> fit = linear_fit([1, 2, 3], [3, 5, 7])
    >>> fit
    Fit(intercept=1, slope=2)
    >>> fit([10]).round(6)
    array([21.])
    >>> linear_fit([1, 2, 3], [2, 4, 6], intercept=0)
    Fit(intercept=0, slope=2)
    """
    return least_squares(line)
