"""Specialise a traced formula for some parameters being held at given values, or at zero.

This is partial evaluation with dead-code elimination. A held parameter becomes an input, so no
derivative is taken by it. A zero is propagated through products and sums, and what only the
vanished terms needed is dropped. The search uses this to fit a few terms of a long sum without
paying for the rest. Unlike floating point, it takes 0 × ∞ and 0 × NaN to be 0.
"""

from functools import lru_cache

import numpy as np

from fitops.solvers.calculus.program import Program, compiled
from fitops.solvers.calculus.tracing import Graph, Node


@lru_cache(maxsize=256)
def pruned(
    program: Program, held: tuple[int, ...], zeros: tuple[int, ...], n_inputs: int
) -> Program:
    """The program in its remaining parameters, which are renumbered in order.

    The `held` parameters become further inputs, in the order given, after the `n_inputs` that the
    program has. Those in `zeros` are replaced by 0.
    """
    nodes = program.nodes[: program.output + 1]
    free = [j for j in range(len(program.jacobian)) if j not in held and j not in zeros]
    vanishes = _vanishing(nodes, zeros)
    needed = {program.output}
    for position in reversed(range(len(nodes))):
        if position in needed and not (vanishes[position] or isinstance(nodes[position][0], str)):
            needed.update(nodes[position][1:])
    graph = Graph()
    new_positions: dict[int, int] = {}
    for position in sorted(needed):
        function, *args = node = nodes[position]
        if vanishes[position]:
            node = ("const", 0.0)
        elif function == "param":
            j = args[0]
            node = ("fixed", n_inputs + held.index(j)) if j in held else ("param", free.index(j))
        elif function is np.add and (vanishes[args[0]] or vanishes[args[1]]):
            # The sum is its other operand: args[1] if args[0] vanishes, and otherwise args[0].
            new_positions[position] = new_positions[args[vanishes[args[0]]]]
            continue
        elif not isinstance(function, str):
            node = (function, *(new_positions[arg] for arg in args))
        new_positions[position] = graph.add(*node).position
    return compiled(tuple(graph.nodes), new_positions[program.output], len(free))


def _vanishing(nodes: list[Node], zeros: tuple[int, ...]) -> list[bool]:
    """For each node, whether it is zero whenever the parameters in `zeros` are."""
    vanishes: list[bool] = []
    for function, *args in nodes:
        if isinstance(function, str):
            vanishes.append(function == "param" and args[0] in zeros)
            continue
        of_args = [vanishes[arg] for arg in args]
        vanishes.append(
            (function is np.multiply and any(of_args))
            or (function in (np.divide, np.negative, np.positive) and of_args[0])
            or (function in (np.add, np.subtract) and all(of_args))
        )
    return vanishes
