"""Forward-mode automatic differentiation of a traced formula.

For one parameter θ, `differentiate` walks the graph in order and gives each node v = g(a, b, ...)
its *tangent* dv/dθ = ∂g/∂a · da/dθ + ∂g/∂b · db/dθ + ..., with the partial derivatives in `_RULES`.
The output's tangent is one column of the Jacobian. To support another ufunc, add its rule there.

Tangents are not numbers, as with dual numbers, but further nodes of the same graph. So the work is
done once for each formula, and the Jacobian shares subexpressions with the curve. Also:

- A node that does not depend on θ has no tangent, so no multiplication by zero is recorded.
- A tangent is kept as two factors, so that as little as possible is computed for every row.
- Piecewise constant functions have the derivative zero, even at their jumps (see `edges`).
- `where`, `maximum` and `minimum` select a branch's tangent, since the other's may be NaN.
"""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from types import ModuleType
from typing import TypeAlias

import numpy as np

from fitops.solvers.calculus.tracing import Graph, Symbol, Untraceable
from fitops.solvers.calculus.voigt import voigt_partials
from fitops.support.arrays import Array

_Factor: TypeAlias = Symbol | float
# A tangent is the product of two factors: one that is the same on every row, and one that is not.
# None stands for 1. Multiplying all of the first kind together saves most passes over the rows.
_Tangent: TypeAlias = tuple[_Factor | None, _Factor | None]
_VOIGT_PARTIALS = [itemgetter(i) for i in range(3)]
_ERF_SCALE = 2 / math.sqrt(math.pi)


def _special() -> ModuleType:
    return sys.modules["scipy.special"]  # the model has called it, so it is imported


# For each ufunc by name, a function of its result and its arguments that gives the partial
# derivative by each argument, as a list of factors. An empty list means 1.
_RULES: dict[str, Callable[..., list[list[_Factor]]]] = {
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
    "erf": lambda out, a: [[_ERF_SCALE, np.exp(-(a**2))]],
    "erfc": lambda out, a: [[-_ERF_SCALE, np.exp(-(a**2))]],
    "erfcx": lambda out, a: [[2 * a * out - _ERF_SCALE]],
    "ndtr": lambda out, a: [[1 / math.sqrt(2 * math.pi), np.exp(a**2 / -2)]],
    "expit": lambda out, a: [[out, _special().expit(-a)]],
    "gamma": lambda out, a: [[out, _special().psi(a)]],
    "gammaln": lambda out, a: [[_special().psi(a)]],
    "j0": lambda out, a: [[-1, _special().j1(a)]],
    "i0": lambda out, a: [[_special().i1(a)]],
    "voigt_profile": lambda out, *args: [
        [out.graph.apply(part, out.graph.apply(voigt_partials, *args))] for part in _VOIGT_PARTIALS
    ],
}
_SYNONYMS = {"fabs": "absolute", "float_power": "power", "radians": "deg2rad"}
_RULES |= {synonym: _RULES[name] for synonym, name in _SYNONYMS.items()}

COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_LOGIC = {"logical_and", "logical_or", "logical_not", "isnan", "isfinite"}
# Piecewise constant functions, whose derivative is taken to be zero.
STEPS = COMPARISONS | _LOGIC | {"sign", "floor", "ceil", "rint", "heaviside"}
# Functions that return one of two arguments, with the test for whether it is the first.
_SELECTORS: dict[str, np.ufunc] = {"maximum": np.greater_equal, "minimum": np.less_equal}
JUMPS = STEPS | {"remainder"}  # discontinuous functions
KINKS = JUMPS | {*_SELECTORS, "absolute", "fabs"}  # functions with a jump or a corner
PARTS = (np.real, np.imag)  # they are linear, so the part of a tangent is the part's tangent
# The functions whose rules hold for complex arguments too.
_ANALYTIC = {
    "add", "subtract", "multiply", "divide", "negative", "power", "square", "sqrt", "reciprocal",
    "exp", "expm1", "log", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh",
}  # fmt: skip


def require_analytic(graph: Graph, output: int) -> None:
    """Raise `Untraceable` if the graph uses complex values in a way that the rules do not cover.

    A complex value may pass only through analytic functions, may not be an exponent, and must be
    reduced to its real or imaginary part before it reaches the output.
    """
    complex_nodes: set[int] = set()
    for position, (function, *args) in enumerate(graph.nodes):
        if function is complex:
            complex_nodes.add(position)
        elif not (isinstance(function, str) or function in PARTS or complex_nodes.isdisjoint(args)):
            if function.__name__ not in _ANALYTIC or (
                function is np.power and args[1] in complex_nodes
            ):
                raise Untraceable
            complex_nodes.add(position)
    if output in complex_nodes:
        raise Untraceable


def add_finite(first: Array, second: Array) -> Array:
    """Add two terms of a derivative, counting a term that is not finite as zero.

    Such a term is usually 0 × ∞ with a limit of zero, as in the derivative of x**b by b at x = 0.
    """
    return np.where(np.isfinite(first), first, 0.0) + np.where(np.isfinite(second), second, 0.0)


def differentiate(graph: Graph, output: int, parameter: int) -> int:
    """Add the derivative of node `output` by a parameter to the graph, and return its position."""
    tangents: dict[int, _Tangent] = {}
    for position, (function, *args) in enumerate(graph.nodes[: output + 1]):
        if isinstance(function, str):
            if function == "param" and args[0] == parameter:
                tangents[position] = (None, None)
        elif any(arg in tangents for arg in args) and function.__name__ not in STEPS:
            tangents[position] = _chain_rule(graph, position, [tangents.get(arg) for arg in args])
    return graph.position_of(_product(tangents.get(output)))


def _chain_rule(graph: Graph, position: int, tangents: list[_Tangent | None]) -> _Tangent:
    """The tangent of a node, from those of its arguments. An argument's None means zero."""
    function, *positions = graph.nodes[position]
    name, args = function.__name__, [Symbol(graph, i) for i in positions]
    if name == "where" or name in _SELECTORS:
        # Choose, rather than multiply by 0 or 1: the branch not taken may be NaN.
        condition = args[0] if name == "where" else _SELECTORS[name](*args)
        chosen = graph.apply(np.where, condition, *map(_product, tangents[-2:]))
        return _times(graph, (None, None), [chosen])
    if function in PARTS:
        return _times(graph, (None, None), [graph.apply(function, _product(tangents[0]))])
    if name not in _RULES:
        raise Untraceable
    partials = _RULES[name](Symbol(graph, position), *args)
    terms = [_times(graph, tangent, part) for tangent, part in zip(tangents, partials) if tangent]
    if len(terms) == 1:
        return terms[0]
    return _times(
        graph, (None, None), [reduce(partial(graph.apply, add_finite), map(_product, terms))]
    )


def _times(graph: Graph, tangent: _Tangent, factors: list[_Factor]) -> _Tangent:
    """Multiply a tangent by more factors, keeping those that vary by row apart from the rest."""
    parts = list(tangent)
    for factor in factors:
        is_rowwise = isinstance(factor, Symbol) and graph.rowwise[factor.position]
        so_far = parts[is_rowwise]
        parts[is_rowwise] = factor if so_far is None else so_far * factor
    return parts[0], parts[1]


def _product(tangent: _Tangent | None) -> _Factor:
    """Multiply out a tangent's two factors. The tangent None is zero."""
    if tangent is None:
        return 0.0
    per_member, rowwise = tangent
    if rowwise is None:
        return 1.0 if per_member is None else per_member
    return rowwise if per_member is None else per_member * rowwise
