"""A traced formula with some parameters held, and without the terms that are then zero."""

from functools import lru_cache

import numpy as np

from fitops.solvers.calculus.program import Program, compiled
from fitops.solvers.calculus.tracing import Graph, Node


@lru_cache(maxsize=256)
def pruned(program: Program, held: tuple[int, ...], zeros: tuple[int, ...], inputs: int) -> Program:
    """The `held` parameters become further inputs, after the first `inputs`; `zeros` vanish."""
    nodes = program.nodes[: program.output + 1]
    free = [j for j in range(len(program.jacobian)) if j not in held and j not in zeros]
    vanishes = _vanishing(nodes, zeros)
    needed = {program.output}
    for position in reversed(range(len(nodes))):
        if position in needed and not (vanishes[position] or isinstance(nodes[position][0], str)):
            needed.update(nodes[position][1:])
    graph = Graph()
    moved: dict[int, int] = {}
    for position in sorted(needed):
        function, *args = node = nodes[position]
        if vanishes[position]:
            node = ("const", 0.0)
        elif function == "param":
            j = args[0]
            node = ("fixed", inputs + held.index(j)) if j in held else ("param", free.index(j))
        elif function is np.add and (vanishes[args[0]] or vanishes[args[1]]):
            moved[position] = moved[args[vanishes[args[0]]]]
            continue
        elif not isinstance(function, str):
            node = (function, *(moved[arg] for arg in args))
        moved[position] = graph.add(*node).position
    return compiled(tuple(graph.nodes), moved[program.output], len(free))


def _vanishing(nodes: list[Node], zeros: tuple[int, ...]) -> list[bool]:
    vanishes: list[bool] = []
    for function, *args in nodes:
        if isinstance(function, str):
            vanishes.append(function == "param" and args[0] in zeros)
            continue
        given = [vanishes[arg] for arg in args]
        vanishes.append(
            (function is np.multiply and any(given))
            or (function in (np.divide, np.negative, np.positive) and given[0])
            or (function in (np.add, np.subtract) and all(given))
        )
    return vanishes
