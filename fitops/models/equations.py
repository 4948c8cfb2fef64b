"""Write a formula out with its fitted numbers, as a chart's trendline shows it.

The formula is traced with numbers for its parameters and symbols for x alone, so arithmetic among
the parameters is already done. Each node of the trace is then printed in infix notation, with
brackets where the precedence of the operators needs them.
"""

from collections.abc import Sequence

import numpy as np

from fitops.solvers.calculus.binding import trace_pointwise
from fitops.solvers.calculus.evaluators import Signature
from fitops.solvers.calculus.tracing import Node

# The most characters in an equation. A longer one is harder to read than the model's name and
# parameters, which are shown in its place; a smaller limit would hide useful equations.
_LONGEST = 160
# Precedences, from the loosest binding to the tightest.
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_INFIX = {
    np.add: (" + ", _SUM),
    np.subtract: (" - ", _SUM),
    np.multiply: ("·", _PRODUCT),
    np.divide: ("/", _PRODUCT),
    np.power: ("^", _POWER),
    np.less: (" < ", _SUM),
    np.greater: (" > ", _SUM),
}


def written_out(signature: Signature, params: Sequence[float], digits: int) -> str | None:
    """The formula with these parameters as text; None if it cannot be traced or is too long."""
    columns = signature.columns
    with_numbers = Signature(lambda x: signature.function(x, *map(float, params)), 0, columns)
    traced = trace_pointwise(with_numbers, np.zeros((1, 1, len(columns)) if columns else (1, 1)))
    if traced is None:
        return None
    texts: list[tuple[str, int]] = []
    for node in traced.program.nodes[: traced.program.output + 1]:
        text, precedence = _node_text(node, texts, variables(columns), digits)
        # A shared node is printed at each use, so uncut texts could grow exponentially.
        texts.append((text[: _LONGEST + 1], precedence))
    return texts[-1][0] if len(texts[-1][0]) <= _LONGEST else None


def variables(columns: tuple[str, ...] | None) -> list[str]:
    """What an equation calls each column of x: its name, or else x0, x1, ..., or just x."""
    return [f"x{j}" if name == f"slope_{j}" else name for j, name in enumerate(columns or ["x"])]


def _node_text(
    node: Node, texts: list[tuple[str, int]], names: list[str], digits: int
) -> tuple[str, int]:
    """The text of a node and its precedence, given those of the earlier nodes in `texts`."""
    function, *args = node
    if function == "const":
        return f"{args[0]:.{digits}g}", _ATOM if args[0] >= 0 else _PRODUCT
    if function == "rows":
        return names[args[0]], _ATOM

    def operand(i: int, least: int) -> str:
        text, operand_precedence = texts[args[i]]
        return text if operand_precedence >= least else f"({text})"

    if function is np.negative:
        return f"-{operand(0, _POWER)}", _PRODUCT
    if function is np.square:
        return f"{operand(0, _ATOM)}²", _POWER
    if function not in _INFIX:
        return f"{function.__name__}({', '.join(texts[arg][0] for arg in args)})", _ATOM
    sign, precedence = _INFIX[function]
    # A right operand of equal precedence needs brackets, as in a - (b - c), unless it is added.
    right = operand(1, precedence + (function is not np.add))
    if function in (np.add, np.subtract) and right[0] == "-":
        sign, right = " - " if function is np.add else " + ", right[1:]
    return f"{operand(0, precedence + (function is np.power))}{sign}{right}", precedence
