"""Write a formula out with its fitted numbers, as a trendline shows it."""

from collections.abc import Sequence

import numpy as np

from fitops.solvers.calculus.binding import trace_pointwise
from fitops.solvers.calculus.evaluators import Signature
from fitops.solvers.calculus.tracing import Node

_LONGEST = 160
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
    """None if the formula cannot be traced, or is too long to read."""
    columns = signature.columns
    bound = Signature(lambda x: signature.function(x, *map(float, params)), 0, columns)
    traced = trace_pointwise(bound, np.zeros((1, 1, len(columns)) if columns else (1, 1)))
    if traced is None:
        return None
    texts: list[tuple[str, int]] = []
    for node in traced.program.nodes[: traced.program.output + 1]:
        text, rank = _written(node, texts, variables(columns), digits)
        texts.append((text[: _LONGEST + 1], rank))
    return texts[-1][0] if len(texts[-1][0]) <= _LONGEST else None


def variables(columns: tuple[str, ...] | None) -> list[str]:
    return [f"x{j}" if name == f"slope_{j}" else name for j, name in enumerate(columns or ["x"])]


def _written(
    node: Node, texts: list[tuple[str, int]], names: list[str], digits: int
) -> tuple[str, int]:
    """The text of one node, and how tightly it binds."""
    function, *args = node
    if function == "const":
        return f"{args[0]:.{digits}g}", _ATOM if args[0] >= 0 else _PRODUCT
    if function == "rows":
        return names[args[0]], _ATOM

    def operand(i: int, rank: int) -> str:
        text, own = texts[args[i]]
        return text if own >= rank else f"({text})"

    if function is np.negative:
        return f"-{operand(0, _POWER)}", _PRODUCT
    if function is np.square:
        return f"{operand(0, _ATOM)}²", _POWER
    if function not in _INFIX:
        return f"{function.__name__}({', '.join(texts[arg][0] for arg in args)})", _ATOM
    sign, rank = _INFIX[function]
    right = operand(1, rank + (function is not np.add))
    if function in (np.add, np.subtract) and right[0] == "-":
        sign, right = " - " if function is np.add else " + ", right[1:]
    return f"{operand(0, rank + (function is np.power))}{sign}{right}", rank
