"""Attach a function `f(x, *params)` to a batch's x, choosing how it will be evaluated.

`bind` tries three ways, and returns an evaluator for the first that works:

1. Trace it with symbols for both x and the parameters (see `tracing`). This proves it *pointwise*,
   meaning that each prediction depends only on its row of x, so one trace serves any x.
2. Trace it with the real x, and symbols for the parameters alone. This handles a model that uses
   `x.mean()`, `x[0]` or an array as long as x. Derivatives are still exact.
3. Call it on numbers, one member at a time, and take finite differences.

Symbols cannot notice everything that a function does, so a new trace is also compared with one
real call. *Pins* are parameters that are held at given values; the evaluator takes only the rest.
"""

import math
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from fitops.data.batch import NOTHING
from fitops.solvers.calculus.calling import as_argument
from fitops.solvers.calculus.derivatives import require_analytic
from fitops.solvers.calculus.evaluators import Called, Evaluator, Pins, Signature, Traced
from fitops.solvers.calculus.program import Program, compiled
from fitops.solvers.calculus.tracing import Graph, SymbolTable, Untraceable
from fitops.support.arrays import Array, take

# For each function, the latest traces that agreed with a real call and need no second check.
_CHECKED_PROGRAMS: WeakKeyDictionary[object, tuple[Program, ...]] = WeakKeyDictionary()
# How many are kept for one function, whose trace changes with its pins and constants. With fewer,
# checks are repeated; with more, old programs stay in memory and each look-up is longer.
_MOST_CHECKED = 16
# The relative difference allowed between a trace and a real call. A smaller one would reject traces
# that only round differently, and a larger one would pass traces that are slightly wrong.
_AGREEMENT = 1e-9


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
    """Trace with symbols for both x and the parameters. Return None if that fails.

    With `check`, a new trace must also agree with a call of the function on numbers. If the
    signature has a `state`, a checked trace is cached and the function is not run again.
    """
    columns = columns_in(x)
    inputs = columns + [np.reshape(pin, (-1, 1)) for pin in pins.values()]
    cached = [] if signature.state is None else _cache_slot(*signature[1:], x.ndim, *pins)
    if cached:
        return Traced(cached[0], inputs, pointwise=True)
    graph = Graph()
    symbols = [graph.add_input("rows", column) for column in columns]
    table = symbols[0] if x.ndim == 2 else SymbolTable(symbols, signature.columns)
    if (program := _record(graph, signature, table, pins)) is None:
        return None
    traced = Traced(program, inputs, pointwise=True)
    if check and not _passes_check(traced, signature, x, pins):
        return None
    cached += [program] * check  # an unchecked trace must not be reused
    return traced


def columns_in(x: Array) -> list[Array]:
    """Each column of x in shape (members or 1, n). These are a pointwise trace's first inputs."""
    return [x] if x.ndim == 2 else list(x.transpose(2, 0, 1))


@lru_cache(maxsize=256)
def _cache_slot(*key: Hashable) -> list[Program]:
    """The same list for the same key: empty at first, until the caller puts the program in it."""
    return []


def _passes_check(traced: Traced, signature: Signature, x: Array, pins: Pins) -> bool:
    """Whether a pointwise trace agrees with a real call. A pass is remembered.

    The test uses a few rows of x and four made-up rows near 1. The test's parameters are near 1
    too, so on the real x alone the curve might vanish or overflow, and show nothing.
    """
    key = signature.origin or signature.function
    with suppress(TypeError):  # not every callable can be a weak key
        if traced.program in _CHECKED_PROGRAMS.get(key, ()):
            return True
    sampled = x[:1, :: max(1, x.shape[1] // 4)].reshape(-1, *x.shape[2:])
    rows = np.concatenate([sampled, _generic_values((4, *x.shape[2:]))])[None]
    columns = columns_in(rows)
    probe = traced._replace(inputs=columns + [pin[:1] for pin in traced.inputs[len(columns) :]])
    if not _agrees(probe, Called(signature, rows, dict(pins))):
        return False
    with suppress(TypeError):
        _CHECKED_PROGRAMS[key] = (
            traced.program,
            *_CHECKED_PROGRAMS.get(key, ())[: _MOST_CHECKED - 1],
        )
    return True


def _agrees(traced: Traced, called: Called) -> bool:
    """Whether a real call gives what the trace does, on rows where either is finite."""
    point = _generic_values((1, len(traced.program.jacobian)))
    with np.errstate(all="ignore"):
        try:
            real = called.call(0, point[0])
        except Exception:
            return False
        recorded = traced.evaluate(point)[0]
        size = np.abs(real[np.isfinite(real)])
        tolerance = _AGREEMENT * (np.abs(real) + size.min(initial=1.0))
        return bool(
            np.all(
                (abs(real - recorded) <= tolerance) | ~(np.isfinite(real) | np.isfinite(recorded))
            )
        )


def _generic_values(shape: tuple[int, ...]) -> Array:
    """Numbers between 0.5 and 1.5, with no simple relation among them."""
    return 0.5 + (np.arange(1, 1 + math.prod(shape)).reshape(shape) * 0.6180339887) % 1


def _trace_on_values(signature: Signature, x: Array, pins: Pins) -> Traced | None:
    """Trace each member with its real x and symbolic parameters. Return None if that fails.

    Whatever the model computes from x alone becomes an input of the trace. All the members must
    give the same program, so that their inputs can be stacked and evaluated together.
    """
    traces: list[Traced] = []
    for member, rows in enumerate(x):
        graph = Graph(n_rows=len(rows))
        member_pins = take(dict(pins), slice(member, member + 1)) if len(x) > 1 else pins
        program = _record(graph, signature, as_argument(rows, signature.columns), member_pins)
        if program is None or (traces and program is not traces[0].program):
            return None
        traces.append(Traced(program, graph.inputs, pointwise=False))
    if not _agrees(traces[0], Called(signature, x, dict(pins))):
        return None
    inputs = [np.concatenate(parts) for parts in zip(*(trace.inputs for trace in traces))]
    return traces[0]._replace(inputs=inputs)


def _record(graph: Graph, signature: Signature, x: object, pins: Pins) -> Program | None:
    """Run the function on symbols for its parameters, and compile the graph; None if it fails."""
    fixed = {j: graph.add_input("fixed", np.reshape(pin, (-1, 1))) for j, pin in pins.items()}
    free = [graph.add("param", j) for j in range(signature.n_params - len(pins))]
    try:
        output = graph.position_of(signature.call(x, free, fixed))
        require_analytic(graph, output)
        return compiled(tuple(graph.nodes), output, len(free))
    except (Untraceable, Exception):
        # If this is a bug in the model, it is raised again when the model is called on numbers.
        return None
