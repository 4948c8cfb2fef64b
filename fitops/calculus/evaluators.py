"""A formula bound to a batch's x: traced where that can be proved right, else called."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from fitops.batch import NOTHING
from fitops.calculus.differences import slope_along
from fitops.calculus.metering import metered
from fitops.calculus.program import Program, compiled
from fitops.calculus.pruning import pruned
from fitops.calculus.tracing import Graph, SymbolTable, Untraceable
from fitops.errors import FitError, suggestion
from fitops.support.arrays import EPSILON, Array, Entry, Index, entries_of, of_member, take
from fitops.support.hushing import hushed

_Pins: TypeAlias = Mapping[Any, Entry]  # by position among the parameters
_CHECKED: WeakKeyDictionary[object, tuple[Program, ...]] = WeakKeyDictionary()  # the latest traces


class Signature(NamedTuple):
    """A function `f(x, *params)`, and how to call it."""

    function: Callable[..., Any]
    n_params: int
    columns: tuple[str, ...] | None = None
    origin: object = None  # what the function is made from, if that outlasts it
    state: Hashable | None = None  # with the origin, all that decides its trace; if that is known

    def call(self, x: Any, free: Any, pins: _Pins) -> Any:
        rest = iter(free)
        return self.function(
            x, *(pins[j] if j in pins else next(rest) for j in range(self.n_params))
        )


class Traced(NamedTuple):
    """Evaluates all members at once, with exact derivatives."""

    program: Program
    inputs: list[Array]  # each (members or 1, rows or 1)
    pointwise: bool  # if not, the inputs were computed from all of x
    precision: float = EPSILON
    careful: bool = False  # of derivatives with a term that is not finite; slower

    def take_rows(self, rows: Index) -> "Traced":
        """The same rows of every member, or by a (members or 1, n) index each member's own."""
        return self._replace(
            inputs=[a if a.shape[1] == 1 else _rows_of(a, rows) for a in self.inputs]
        )

    def holding(self, values: _Pins, zeros: tuple[int, ...] = ()) -> "Traced":
        """In fewer parameters: some have these values, and some linear ones are zero."""
        program = pruned(self.program, tuple(values), zeros, len(self.inputs))
        held = [np.reshape(value, (-1, 1)) for value in values.values()]
        return self._replace(program=program, inputs=self.inputs + held)

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Any]:
        """The predictions, then their derivatives `by` those parameters; each broadcasts."""
        program = self.program
        wanted = (program.output, *[program.slopes[j] for j in by])
        columns = params[0] if len(params) == 1 else params.T[:, :, None]
        return program.run(wanted, columns, self.inputs, self.careful)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Any]:
        """With the `linear` parameters at zero: the predictions, then what each multiplies."""
        return self.evaluate(params, linear)


class Called(NamedTuple):
    """Calls the function member by member, always with all its rows; derivatives by differences."""

    signature: Signature
    x: Array
    pins: dict[int, Entry]
    precision: float = EPSILON
    rows: Array | None = None  # (members or 1, n): those of x's rows that are kept after a call
    on_trial: bool = False  # the model is known to work, so an error means wild parameters
    probe: tuple[float, ...] = ()  # parameters at which it works, the linear ones being zero
    budget: int | None = None  # of work for one trial, if that depends on the parameters
    pointwise: bool = False

    def take_rows(self, rows: Index) -> "Called":
        present = np.arange(self.x.shape[1])[None] if self.rows is None else self.rows
        return self._replace(rows=_rows_of(present, rows))

    def holding(self, values: _Pins, zeros: tuple[int, ...] = ()) -> "Called":
        free = [j for j in range(self.signature.n_params) if j not in self.pins]
        held = {**values, **dict.fromkeys(zeros, 0.0)}
        return self._replace(
            pins=self.pins | {free[j]: value for j, value in held.items()},
            probe=tuple(value for j, value in enumerate(self.probe) if j not in held),
        )

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Any]:
        def differences(call: Callable[[int, float], Array], point: Array, middle: Array) -> Any:
            return [slope_along(partial(call, j), point[j], middle, self.precision) for j in by]

        return self._each_member(params, len(by), differences)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Any]:
        def unit_steps(call: Callable[[int, float], Array], point: Array, middle: Array) -> Any:
            unit = np.abs(middle).max() or 1.0
            return [(call(j, unit) - middle) / unit for j in linear]

        return self._each_member(params, len(linear), unit_steps)

    def _each_member(self, params: Array, count: int, derive: Callable[..., Any]) -> list[Any]:
        table = np.full((1 + count, len(params), self.x.shape[1]), np.nan)
        for member in np.flatnonzero(np.isfinite(params).any(axis=1) | (not params.size)).tolist():
            point = params[member]
            call = partial(self._call_changed, member, point)
            table[0, member] = middle = self._call(member, point)
            if count and np.isfinite(middle).all():
                table[1:, member] = derive(call, point, middle)
        return [plane if self.rows is None else _rows_of(plane, self.rows) for plane in table]

    def _call_changed(self, member: int, point: Array, j: int, value: float) -> Array:
        changed = point.copy()
        changed[j] = value
        return self._call(member, changed)

    def _call(self, member: int, point: Array) -> Array:
        try:
            call = partial(self.call, member, point)
            values = metered(call, self.budget)[0] if self.budget else call()
            return values.astype(float, copy=False)
        except Exception:
            if not self.on_trial:
                raise
            return np.full(self.x.shape[1], np.nan)

    def call(self, member: int, point: Array) -> Array:
        """One member's predictions, with whatever the function raises."""
        pins = {j: of_member(np.atleast_1d(pin), member) for j, pin in self.pins.items()}
        function = partial(self.signature.call, free=point, pins=pins)
        return call_on_rows(function, of_member(self.x, member), self.signature.columns)


Evaluator: TypeAlias = Traced | Called


def carefully(model: Evaluator) -> Evaluator:
    return model._replace(careful=True) if isinstance(model, Traced) else model


def _rows_of(array: Array, rows: Index) -> Array:
    if isinstance(rows, slice) or rows.ndim == 1:
        return array[:, rows]
    return array[:, rows[0]] if len(rows) == 1 else np.take_along_axis(array, rows, axis=1)


def bind(signature: Signature, x: Array, pins: _Pins = NOTHING) -> Evaluator:
    """Bind a formula to x, of shape (members or 1, n[, columns]). Pinned parameters drop out."""
    return (
        trace_pointwise(signature, x, pins)
        or _trace_on_values(signature, x, pins)
        or Called(signature, x, dict(pins))
    )


def trace_pointwise(
    signature: Signature, x: Array, pins: _Pins = NOTHING, check: bool = True
) -> Traced | None:
    """With symbols for x too. To `check` the trace, it also calls the function on numbers."""
    columns = columns_in(x)
    inputs = columns + [np.reshape(pin, (-1, 1)) for pin in pins.values()]
    known = [] if signature.state is None else _known(*signature[1:], x.ndim, *pins)
    if known:
        return Traced(known[0], inputs, pointwise=True)
    graph = Graph()
    symbols = [graph.add_input("rows", column) for column in columns]
    table = symbols[0] if x.ndim == 2 else SymbolTable(symbols, signature.columns)
    if (program := _record(graph, signature, table, pins)) is None:
        return None
    traced = Traced(program, inputs, pointwise=True)
    if check and not _is_checked(traced, signature, x, pins):
        return None
    known += [program] * check
    return traced


def columns_in(x: Array) -> list[Array]:
    """A pointwise trace's first inputs."""
    return [x] if x.ndim == 2 else list(x.transpose(2, 0, 1))


@lru_cache(maxsize=256)
def _known(*key: Hashable) -> list[Program]:
    """A place for the trace that this key decides."""
    return []


def _is_checked(traced: Traced, signature: Signature, x: Array, pins: _Pins) -> bool:
    """Check a pointwise trace once, on a few of x's rows and a few of order one."""
    key = signature.origin or signature.function
    with suppress(TypeError):  # not every callable can be a weak key
        if traced.program in _CHECKED.get(key, ()):
            return True
    own = x[:1, :: max(1, x.shape[1] // 4)].reshape(-1, *x.shape[2:])
    rows = np.concatenate([own, _ordinary((4, *x.shape[2:]))])[None]
    columns = columns_in(rows)
    probe = traced._replace(inputs=columns + [pin[:1] for pin in traced.inputs[len(columns) :]])
    if not _agrees(probe, Called(signature, rows, dict(pins))):
        return False
    with suppress(TypeError):
        _CHECKED[key] = (traced.program, *_CHECKED.get(key, ())[:15])
    return True


def _agrees(traced: Traced, called: Called) -> bool:
    """Whether one real call gives what the trace does. Symbols cannot notice everything."""
    point = _ordinary((1, len(traced.program.slopes)))
    with np.errstate(all="ignore"), hushed():
        try:
            real = called.call(0, point[0])
        except Exception:
            return False
        recorded = traced.evaluate(point)[0]
        size = np.abs(real[np.isfinite(real)])
        slack = 1e-9 * (np.abs(real) + size.min(initial=1.0))
        return bool(
            np.all((abs(real - recorded) <= slack) | ~(np.isfinite(real) | np.isfinite(recorded)))
        )


def _ordinary(shape: tuple[int, ...]) -> Array:
    """Numbers between 0.5 and 1.5, with no simple relation among them."""
    return 0.5 + (np.arange(1, 1 + math.prod(shape)).reshape(shape) * 0.6180339887) % 1


def _trace_on_values(signature: Signature, x: Array, pins: _Pins) -> Traced | None:
    """With real x and symbolic parameters, whatever the model makes of x becomes an input."""
    traces: list[Traced] = []
    for member, rows in enumerate(x):
        graph = Graph(n_rows=len(rows))
        own_pins = take(dict(pins), slice(member, member + 1)) if len(x) > 1 else pins
        program = _record(graph, signature, as_argument(rows, signature.columns), own_pins)
        if program is None or (traces and program is not traces[0].program):
            return None
        traces.append(Traced(program, graph.inputs, pointwise=False))
    if not _agrees(traces[0], Called(signature, x, dict(pins))):
        return None
    inputs = [np.concatenate(parts) for parts in zip(*(trace.inputs for trace in traces))]
    return traces[0]._replace(inputs=inputs)


def _record(graph: Graph, signature: Signature, x: Any, pins: _Pins) -> Program | None:
    fixed = {j: graph.add_input("fixed", np.reshape(pin, (-1, 1))) for j, pin in pins.items()}
    free = [graph.add("param", j) for j in range(signature.n_params - len(pins))]
    try:
        output = graph.position_of(signature.call(x, free, fixed))
        return compiled(tuple(graph.nodes), output, len(free))
    except (Untraceable, Exception):  # a real bug shows again when the model is called on numbers
        return None


class _NamedColumns(np.ndarray[Any, Any]):
    """A DataFrame's values, for models that say `x["dose"]` and those that say `x[:, 0]`."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise FitError(f"x has no column {key!r}. {suggestion(key, self.names)}")
        return np.asarray(self)[(..., self.names.index(key)) if isinstance(key, str) else key]

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]


def as_argument(x: Array, names: tuple[str, ...] | None) -> Array:
    """A copy, since a model may write to its x."""
    if names is None or x.ndim == 1:
        return x.copy()
    table = x.copy().view(_NamedColumns)
    table.names = names
    return table


def call_on_rows(function: Callable[[Any], Any], x: Array, names: tuple[str, ...] | None) -> Array:
    """One prediction for each row of x, point by point if the function takes only numbers."""
    try:
        values = function(as_argument(x, names))
    except (TypeError, ValueError) as error:
        if not any(sign in str(error) for sign in _WANTS_SCALARS):
            raise
        values = [function(point) for point in x.tolist()]
    return as_predictions(values, len(x))


_WANTS_SCALARS = ("converted to Python scalars", "truth value of an array", "must be real number")


def as_predictions(values: Any, n: int) -> Array:
    """Check what a model or curve returned, so that nothing broadcasts to n × n."""
    predictions = np.ma.filled(values, np.nan) if hasattr(values, "filled") else np.asarray(values)
    if predictions.dtype.kind == "c":
        raise FitError("The model returned complex numbers; return their real part or modulus.")
    if predictions.dtype.kind != "f":
        if values is None:
            raise FitError("The model returned None. Does it end with a return statement?")
        predictions = predictions.astype(float)
    if predictions.shape == (n,):
        return predictions
    if predictions.shape not in ((), (n, 1)):
        raise FitError(
            f"The model must return one prediction a row, in shape ({n},), "
            f"but it returned shape {predictions.shape}."
        )
    return np.broadcast_to(predictions.reshape(-1), (n,))


def deviation(evaluator: Evaluator, params: Array, cov_factor: Array, n: int) -> Array:
    """The standard deviation of the predictions, from a factor of the parameters' covariance."""
    _, *slopes = carefully(evaluator).evaluate(params, range(params.shape[1]))
    slopes = [np.where(np.isfinite(slope), slope, 0.0) for slope in slopes]
    total = np.zeros((len(params), n))
    for direction in np.moveaxis(cov_factor, 2, 0):
        moves = (
            slope * np.reshape(share, (-1, 1))
            for slope, share in zip(slopes, entries_of(direction))
        )
        total = np.hypot(total, sum(moves))
    return total
