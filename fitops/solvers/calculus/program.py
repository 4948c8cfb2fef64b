"""A traced formula, ready to run: its graph, its Jacobian, and what its structure shows.

A `Program` adds the derivative by each parameter to a graph from `tracing`. `run` is a small
interpreter that evaluates only the nodes that the wanted ones need, and frees each array after its
last use.

The rest is static analysis for the solvers: which parameters are linear (for variable projection),
which are phases, centres or rates (for the search), and which move a corner or a jump. It reads
the formula as written and does no algebra, so it may miss a property that holds only after
simplifying. Parameters are known by their positions, and nodes by their positions in `nodes`.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.derivatives import JUMPS, KINKS, PARTS, add_finite, differentiate
from fitops.solvers.calculus.tracing import Graph, Node
from fitops.support.arrays import Array, Entry

# On scalars, Python's operators are far quicker than the ufuncs that they stand for.
_OPERATORS: dict[object, Callable[..., object]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.square: lambda value: value * value,
}
# The same, but adding the terms of a derivative without a check that they are finite.
_FAST_OPERATORS = _OPERATORS | {add_finite: operator.add}
_NONLINEAR = 2  # a degree of this or more means any dependence that is not linear

# For each linear parameter, the nonlinear ones that change the column that it multiplies.
Couplings: TypeAlias = dict[int, tuple[int, ...]]


class _Plan(NamedTuple):
    """The instructions for evaluating one choice of nodes."""

    constants: list[Any]  # by position, and None for the other nodes
    leaves: list[tuple[int, bool, int]]  # (position, is a parameter, index of parameter or input)
    # In order: the node's position, its function, its arguments, and the arrays to free afterwards.
    steps: Sequence[tuple[int, Callable[..., object], list[int], list[int]]]


class Program:
    """Evaluates any nodes of one formula. It holds no data, so fits and threads can share it.

    Attributes
    ----------
    nodes, rowwise
        As in `Graph`. The formula's nodes come first, and those of its derivatives follow.
    output, jacobian
        The node of the predictions, and that of their derivative by each parameter.
    depends
        For each node, the parameters that it depends on.
    functions
        The names of the functions that the formula uses.
    linear, couplings
        The parameters in which the formula is jointly linear, and their `Couplings`.
    phases
        For each parameter that is the phase of a wave, the linear parameter that is its amplitude.
    smooth
        Whether no parameter enters a function with a corner or a jump, or a `where`'s condition.
    knots, edges
        Knots are the parameters that may move a corner or a jump from one row to the next. Edges
        are those of them that may move a jump.
    """

    def __init__(self, nodes: tuple[Node, ...], output: int, n_params: int) -> None:
        graph = Graph()
        for node in nodes:
            graph.add(*node)
        self.output = output
        self.jacobian = tuple(differentiate(graph, output, j) for j in range(n_params))
        self.nodes, self.rowwise = graph.nodes, graph.rowwise
        self.depends = _dependencies(graph.nodes)
        self.linear = self._linear_parameters(n_params)
        self.functions = {getattr(node[0], "__name__", "") for node in nodes}
        self.phases = dict(self._phases())
        self.couplings = {k: tuple(sorted(self.depends[self.jacobian[k]])) for k in self.linear}
        self.smooth = not any(
            self.depends[args[0] if function is np.where else position]
            for position, (function, *args) in enumerate(nodes)
            if function is np.where or getattr(function, "__name__", "") in KINKS
        )
        self.knots, self.edges = self._parameters_inside(KINKS), self._parameters_inside(JUMPS)
        self._plans: dict[tuple[tuple[int, ...], bool], _Plan] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Program, (tuple(self.nodes[: self.output + 1]), self.output, len(self.jacobian))

    def run(
        self,
        wanted: tuple[int, ...],
        params: Array | Sequence[Entry] | Mapping[int, Entry],
        inputs: Sequence[Array],
        careful: bool = False,
    ) -> list[Array]:
        """The values of the `wanted` nodes, each in whatever shape broadcasting gives it.

        `params[j]` and `inputs[i]` must broadcast together, and only those that are needed are
        read. If `careful`, a term of a derivative that is not finite counts as zero, which is
        slower.
        """
        if (plan := self._plans.get((wanted, careful))) is None:
            plan = self._plans[wanted, careful] = self._plan(wanted, careful)
        constants, leaves, steps = plan
        values = constants.copy()
        for position, is_param, index in leaves:
            values[position] = params[index] if is_param else inputs[index]
        for position, function, args, last_used in steps:
            if len(args) == 2:
                values[position] = function(values[args[0]], values[args[1]])
            elif len(args) == 1:
                values[position] = function(values[args[0]])
            else:
                values[position] = function(*map(values.__getitem__, args))
            for arg in last_used:  # freed now, its memory is reused while still in the cache
                values[arg] = None
        return [values[position] for position in wanted]

    def _plan(self, wanted: tuple[int, ...], careful: bool) -> "_Plan":
        """Walk the graph backwards, to find the nodes that are needed and the last use of each."""
        operators = _OPERATORS if careful else _FAST_OPERATORS
        constants: list[float | None] = [None] * len(self.nodes)
        leaves, steps, needed = [], [], set(wanted)
        for position in reversed(range(len(self.nodes))):
            function, *args = self.nodes[position]
            if position not in needed:
                continue
            if function == "const":
                constants[position] = np.float64(args[0])
            elif isinstance(function, str):
                leaves.append((position, function == "param", args[0]))
            else:
                last_used = [arg for arg in {*args} - needed if self.rowwise[arg]]
                steps.append((position, operators.get(function) or function, args, last_used))
                needed.update(args)
        return _Plan(constants, leaves, steps[::-1])

    def _parameters_inside(self, functions: set[str]) -> tuple[int, ...]:
        """The parameters in the arguments of these functions, where the result varies by row."""
        found = (
            self.depends[position]
            for position, (function, *_) in enumerate(self.nodes[: self.output + 1])
            if self.rowwise[position] and getattr(function, "__name__", "") in functions
        )
        return tuple(sorted(frozenset().union(*found)))

    @cached_property
    def locations(self) -> dict[int, int]:
        """For each parameter that is a centre, as in `x - c` or `c - x`, the input that is x."""
        pairs: Iterator[dict[object, int]] = (
            dict(self.nodes[arg][:2] for arg in args)
            for function, *args in self.nodes[: self.output + 1]
            if function is np.subtract
        )
        return {pair["param"]: pair["rows"] for pair in pairs if pair.keys() == {"param", "rows"}}

    @cached_property
    def even(self) -> set[int]:
        """Parameters whose sign plainly cannot matter, as that of a width which is squared."""
        return {j for j in range(len(self.jacobian)) if self._parity(j) == 1}

    def _parity(self, j: int) -> int:
        """1 if the formula is plainly even in parameter j, -1 if plainly odd, and otherwise 0."""
        signs: list[int] = []
        for function, *args in self.nodes[: self.output + 1]:
            of_args = [] if isinstance(function, str) else [signs[arg] for arg in args]
            if function == "param" and args[0] == j:
                signs.append(-1)
            elif function in (np.multiply, np.divide, np.negative):
                signs.append(math.prod(of_args))
            elif function in (np.square, np.absolute):
                signs.append(abs(of_args[0]))
            else:
                signs.append(int(all(sign == 1 for sign in of_args)))
        return signs[-1]

    @cached_property
    def rates(self) -> tuple[int, ...]:
        """The parameters inside an exponential, a power or a sigmoid that varies by row."""
        return self._parameters_inside(
            {"exp", "exp2", "expm1", "power", "tanh", "expit", "logaddexp"}
        )

    @cached_property
    def summands(self) -> list[frozenset[int]]:
        """The parameters of each operand of each sum, at any depth."""
        sums = (node for node in self.nodes[: self.output + 1] if node[0] in (np.add, np.subtract))
        return [self.depends[arg] for node in sums for arg in node[1:]]

    def _linear_parameters(self, n_params: int) -> tuple[int, ...]:
        """Parameters in which the formula is jointly linear, whatever the values of the others.

        They are chosen greedily in order, so of `a * b * x` only `a` is linear.
        """
        chosen: tuple[int, ...] = ()
        for j in range(n_params):
            if self._degree({*chosen, j}) < _NONLINEAR:
                chosen += (j,)
        return chosen

    def _phases(self) -> Iterator[tuple[int, int]]:
        """Yield (phase, amplitude) for each term `amplitude * ... * sin(... + phase)`, or cos.

        Such a term is a linear combination of a sine and a cosine, so the phase can be solved for
        together with the amplitude. That holds only if nothing else uses the phase or the wave.
        """
        formula = self.nodes[: self.output + 1]
        uses = Counter(arg for node in formula if not isinstance(node[0], str) for arg in node[1:])
        for amplitude in self.linear:
            factors = self._operands(self.jacobian[amplitude], np.multiply)
            waves = [i for i in factors if self.nodes[i][0] in (np.sin, np.cos) and uses[i] == 1]
            for term in self._operands(self.nodes[waves[0]][1], np.add) if waves else ():
                kind, j, *_ = self.nodes[term]
                scaled = [k for k in self.linear if j in self.depends[self.jacobian[k]]]
                if kind == "param" and uses[term] == 1 and scaled == [amplitude]:
                    yield j, amplitude
                    break

    def _operands(self, node: int, operation: np.ufunc) -> list[int]:
        """Flatten nested uses of one operation: the factors of a product, or the terms of a sum."""
        function, *args = self.nodes[node]
        if function is not operation:
            return [node]
        return [leaf for arg in args for leaf in self._operands(arg, operation)]

    def _degree(self, parameters: set[int]) -> int:
        """The formula's degree in these parameters: 0, 1, or at least `_NONLINEAR`."""
        degrees: list[int] = []
        for function, *args in self.nodes[: self.output + 1]:
            if isinstance(function, str):
                degrees.append(int(function == "param" and args[0] in parameters))
                continue
            of_args = [degrees[arg] for arg in args]
            passes_through = (
                function in (np.add, np.subtract, np.negative, np.positive, *PARTS)
                or (function is np.divide and not of_args[1])
                or (function is np.where and not of_args[0])
            )
            if function is np.multiply:
                degrees.append(sum(of_args))
            else:
                degrees.append(max(of_args) * (1 if passes_through else _NONLINEAR))
        return degrees[-1]


def _dependencies(nodes: list[Node]) -> list[frozenset[int]]:
    """For each node, the parameters that it depends on."""
    depends: list[frozenset[int]] = []
    for function, *args in nodes:
        if isinstance(function, str):
            depends.append(frozenset(args if function == "param" else ()))
        else:
            depends.append(frozenset().union(*(depends[arg] for arg in args)))
    return depends


# Equal traces share one program. The key includes the constants, so a changed global gives a new
# one. A larger cache holds more memory, and a smaller one differentiates formulas again.
compiled = lru_cache(maxsize=256)(Program)
