"""A trace that a finished fit keeps in place of a user's function.

A Python function may read variables that change after the fit, and a lambda cannot be pickled. A
`Recording` holds the function's operations with its constants as they were, so it always gives the
same curve, and it pickles. Unlike a `Program`, it is called just as the function was, and has no
derivatives until it is itself traced.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.solvers.calculus.tracing import Graph, Node, Stack, Symbol, SymbolTable, Untraceable


@dataclass(frozen=True)
class Recording:
    """`f(x, *params)` as a list of ufunc calls. It runs on arrays, and on symbols to be traced."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]  # positions among the nodes
    by_column: bool  # whether x has several columns
    stacked_along: int | None  # the axis of its outputs, if it returns several

    @classmethod
    def of(
        cls, function: Callable[..., object], n_params: int, columns: tuple[str, ...] | None
    ) -> "Recording | None":
        """Trace `function(x, *params)`. Return None if it cannot be traced row by row."""
        graph = Graph()
        inputs = [graph.add("rows", j) for j in range(len(columns) if columns else 1)]
        params = [graph.add("param", j) for j in range(n_params)]
        try:
            result = function(SymbolTable(inputs, columns) if columns else inputs[0], *params)
            stack = result if isinstance(result, Stack) else None
            outputs = tuple(map(graph.position_of, [result] if stack is None else stack.outputs))
        except (Untraceable, Exception):
            return None
        axis = None if stack is None else int(not stack.outputs_first)
        return cls(tuple(graph.nodes), outputs, bool(columns), axis)

    def __call__(self, x: Any, *params: object) -> Any:
        values: list[Any] = []
        for function, *args in self.nodes:
            if function == "rows":
                values.append(x[:, args[0]] if self.by_column else x)
            elif function == "param":
                values.append(params[args[0]])
            elif function == "const":
                values.append(np.float64(args[0]))
            else:
                values.append(function(*(values[position] for position in args)))
        # The first node is x's first column. It gives the number of rows, or else the graph.
        outputs, column = [values[position] for position in self.outputs], values[0]
        if self.stacked_along is None:
            return outputs[0]
        if not isinstance(column, Symbol):
            return np.stack(np.broadcast_arrays(column, *outputs)[1:], self.stacked_along)
        graph = column.graph
        symbols = [Symbol(graph, graph.position_of(output)) for output in outputs]
        return Stack.of(graph, symbols, self.stacked_along)
