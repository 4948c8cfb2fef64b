"""Add a formula's exact derivatives to its graph, in forward mode."""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from fitops.solvers.calculus.tracing import Graph, Symbol, Untraceable
from fitops.solvers.calculus.voigt import voigt_slopes
from fitops.support.arrays import Array

# A derivative is kept as two factors: one that is the same on every row, and one that is not.
# Multiplying the first kind together before the second saves most passes over the rows.
_Factors: TypeAlias = tuple[Any, Any]
_THREE_PARTS = [itemgetter(i) for i in range(3)]
_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)


def _special() -> Any:
    return sys.modules["scipy.special"]  # the model has called it, so it is imported


# By ufunc: given its result and arguments, the factors of its derivative by each argument.
_RULES: dict[str, Callable[..., list[list[Any]]]] = {
    "add": lambda out, a, b: [[], []],
    "subtract": lambda out, a, b: [[], [-1]],
    "multiply": lambda out, a, b: [[b], [a]],
    "divide": lambda out, a, b: [[1 / b], [-1, out, 1 / b]],
    "power": lambda out, a, b: [[b, a ** (b - 1)], [out, np.log(a)]],
    "hypot": lambda out, a, b: [[a, 1 / out], [b, 1 / out]],
    "arctan2": lambda out, a, b: [[b, 1 / (a * a + b * b)], [-1, a, 1 / (a * a + b * b)]],
    "logaddexp": lambda out, a, b: [[np.exp(a - out)], [np.exp(b - out)]],
    "remainder": lambda out, a, b: [[], [-1, np.floor(a / b)]],
    "positive": lambda out, a: [[]],
    "negative": lambda out, a: [[-1]],
    "absolute": lambda out, a: [[np.copysign(1, a)]],
    "square": lambda out, a: [[2, a]],
    "sqrt": lambda out, a: [[0.5, 1 / out]],
    "cbrt": lambda out, a: [[1 / 3, 1 / out**2]],
    "reciprocal": lambda out, a: [[-1, out, out]],
    "exp": lambda out, a: [[out]],
    "exp2": lambda out, a: [[math.log(2), out]],
    "expm1": lambda out, a: [[np.exp(a)]],
    "log": lambda out, a: [[1 / a]],
    "log2": lambda out, a: [[1 / math.log(2), 1 / a]],
    "log10": lambda out, a: [[1 / math.log(10), 1 / a]],
    "log1p": lambda out, a: [[1 / (1 + a)]],
    "sin": lambda out, a: [[np.cos(a)]],
    "cos": lambda out, a: [[-1, np.sin(a)]],
    "tan": lambda out, a: [[1 + out**2]],
    "arcsin": lambda out, a: [[1 / np.sqrt(1 - a**2)]],
    "arccos": lambda out, a: [[-1, 1 / np.sqrt(1 - a**2)]],
    "arctan": lambda out, a: [[1 / (1 + a**2)]],
    "sinh": lambda out, a: [[np.cosh(a)]],
    "cosh": lambda out, a: [[np.sinh(a)]],
    "tanh": lambda out, a: [[1 / np.cosh(a) ** 2]],
    "arcsinh": lambda out, a: [[1 / np.hypot(1, a)]],
    "arctanh": lambda out, a: [[1 / (1 - a**2)]],
    "deg2rad": lambda out, a: [[math.pi / 180]],
    "erf": lambda out, a: [[_SLOPE_OF_ERF, np.exp(-(a**2))]],
    "erfc": lambda out, a: [[-_SLOPE_OF_ERF, np.exp(-(a**2))]],
    "erfcx": lambda out, a: [[2 * a * out - _SLOPE_OF_ERF]],
    "ndtr": lambda out, a: [[1 / math.sqrt(2 * math.pi), np.exp(a**2 / -2)]],
    "expit": lambda out, a: [[out, _special().expit(-a)]],
    "gamma": lambda out, a: [[out, _special().psi(a)]],
    "gammaln": lambda out, a: [[_special().psi(a)]],
    "j0": lambda out, a: [[-1, _special().j1(a)]],
    "i0": lambda out, a: [[_special().i1(a)]],
    "voigt_profile": lambda out, *args: [
        [out.graph.apply(part, out.graph.apply(voigt_slopes, *args))] for part in _THREE_PARTS
    ],
}
_SYNONYMS = {"fabs": "absolute", "float_power": "power", "radians": "deg2rad"}
_RULES |= {synonym: _RULES[name] for synonym, name in _SYNONYMS.items()}

COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_LOGIC = {"logical_and", "logical_or", "logical_not", "isnan", "isfinite"}
STEPS = COMPARISONS | _LOGIC | {"sign", "floor", "ceil", "rint", "heaviside"}
_CHOICES: dict[str, Callable[..., Any]] = {"maximum": np.greater_equal, "minimum": np.less_equal}
JUMPS = STEPS | {"remainder"}
KINKS = JUMPS | {*_CHOICES, "absolute", "fabs"}
PARTS = (np.real, np.imag)
# Their rules hold for complex numbers too.
_ANALYTIC = {
    "add", "subtract", "multiply", "divide", "negative", "power", "square", "sqrt", "reciprocal",
    "exp", "expm1", "log", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh",
}  # fmt: skip


def require_analytic(graph: Graph, output: int) -> None:
    """Complex values may pass only through such functions, and must end in their `PARTS`."""
    found: set[int] = set()
    for position, (function, *args) in enumerate(graph.nodes):
        if function is complex:
            found.add(position)
        elif not (isinstance(function, str) or function in PARTS or found.isdisjoint(args)):
            if function.__name__ not in _ANALYTIC or (function is np.power and args[1] in found):
                raise Untraceable
            found.add(position)
    if output in found:
        raise Untraceable


def add_finite(first: Array, second: Array) -> Array:
    """Add two terms of a derivative. One that is 0 × ∞, as that of x**b is at 0, tends to zero."""
    return np.where(np.isfinite(first), first, 0.0) + np.where(np.isfinite(second), second, 0.0)


def differentiate(graph: Graph, output: int, parameter: int) -> int:
    """The node of the derivative of node `output` by a parameter."""
    slopes: dict[int, _Factors] = {}
    for position, (function, *args) in enumerate(graph.nodes[: output + 1]):
        if isinstance(function, str):
            if function == "param" and args[0] == parameter:
                slopes[position] = (None, None)
        elif any(arg in slopes for arg in args) and function.__name__ not in STEPS:
            slopes[position] = _chain(graph, position, [slopes.get(arg) for arg in args])
    return graph.position_of(_product(slopes.get(output)))


def _chain(graph: Graph, position: int, slopes: list[_Factors | None]) -> _Factors:
    function, *positions = graph.nodes[position]
    name, args = function.__name__, [Symbol(graph, i) for i in positions]
    if name == "where" or name in _CHOICES:
        # Choose, rather than multiply by 0 or 1: the branch not taken may be NaN.
        condition = args[0] if name == "where" else _CHOICES[name](*args)
        chosen = graph.apply(np.where, condition, *map(_product, slopes[-2:]))
        return _times(graph, (None, None), [chosen])
    if function in PARTS:
        return _times(graph, (None, None), [graph.apply(function, _product(slopes[0]))])
    if name not in _RULES:
        raise Untraceable
    partials = _RULES[name](Symbol(graph, position), *args)
    terms = [_times(graph, slope, part) for slope, part in zip(slopes, partials) if slope]
    if len(terms) == 1:
        return terms[0]
    return _times(
        graph, (None, None), [reduce(partial(graph.apply, add_finite), map(_product, terms))]
    )


def _times(graph: Graph, slope: _Factors, factors: list[Any]) -> _Factors:
    parts = list(slope)
    for factor in factors:
        kind = isinstance(factor, Symbol) and graph.rowwise[factor.position]
        parts[kind] = factor if parts[kind] is None else parts[kind] * factor
    return parts[0], parts[1]


def _product(slope: _Factors | None) -> Any:
    if slope is None:
        return 0.0
    steady, rowwise = slope
    if rowwise is None:
        return 1.0 if steady is None else steady
    return rowwise if steady is None else steady * rowwise
