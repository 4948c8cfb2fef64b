"""Bind a formula to a batch's x: traced where that can be proved right, else called."""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fitops.data.batch import NOTHING
from fitops.solvers.calculus.calling import as_argument
from fitops.solvers.calculus.derivatives import require_analytic
from fitops.solvers.calculus.evaluators import Called, Evaluator, Pins, Signature, Traced
from fitops.solvers.calculus.program import Program, compiled
from fitops.solvers.calculus.tracing import Graph, SymbolTable, Untraceable
from fitops.support.arrays import Array, take

_CHECKED: WeakKeyDictionary[object, tuple[Program, ...]] = WeakKeyDictionary()  # the latest traces


def bind(signature: Signature, x: Array, pins: Pins = NOTHING) -> Evaluator:
    """Bind a formula to x, of shape (members or 1, n[, columns]). Pinned parameters drop out."""
    return (
        trace_pointwise(signature, x, pins)
        or _trace_on_values(signature, x, pins)
        or Called(signature, x, dict(pins))
    )


def trace_pointwise(
    signature: Signature, x: Array, pins: Pins = NOTHING, check: bool = True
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


def _is_checked(traced: Traced, signature: Signature, x: Array, pins: Pins) -> bool:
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
    point = _ordinary((1, len(traced.program.jacobian)))
    with np.errstate(all="ignore"):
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


def _trace_on_values(signature: Signature, x: Array, pins: Pins) -> Traced | None:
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


def _record(graph: Graph, signature: Signature, x: Any, pins: Pins) -> Program | None:
    fixed = {j: graph.add_input("fixed", np.reshape(pin, (-1, 1))) for j, pin in pins.items()}
    free = [graph.add("param", j) for j in range(signature.n_params - len(pins))]
    try:
        output = graph.position_of(signature.call(x, free, fixed))
        require_analytic(graph, output)
        return compiled(tuple(graph.nodes), output, len(free))
    except (Untraceable, Exception):  # a real bug shows again when the model is called on numbers
        return None
