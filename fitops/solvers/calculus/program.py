"""A traced formula, with its derivatives and what its structure shows."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.derivatives import JUMPS, KINKS, PARTS, add_finite, differentiate
from fitops.solvers.calculus.tracing import Graph, Node
from fitops.support.arrays import Array

# On scalars, Python's operators are far quicker than the ufuncs that they stand for.
_OPERATORS: dict[object, Callable[..., object]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.square: lambda value: value * value,
}
_HASTY_OPERATORS = _OPERATORS | {add_finite: operator.add}
_NONLINEAR = 2

# For each linear parameter, the nonlinear ones that shape what it multiplies.
Couplings: TypeAlias = dict[int, tuple[int, ...]]


class _Plan(NamedTuple):
    constants: list[Any]  # by position, and None for the other nodes
    leaves: list[tuple[int, bool, int]]  # position, whether a parameter or an input, and which
    steps: Sequence[tuple[int, Callable[..., object], list[int], list[int]]]


class Program:
    """Evaluates any nodes of one formula. It holds no data, so fits and threads can share it."""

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
        # The parameters that may move a corner or a jump from one row to the next; a jump.
        self.knots, self.edges = self._under(KINKS), self._under(JUMPS)
        self._plans: dict[tuple[tuple[int, ...], bool], _Plan] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Program, (tuple(self.nodes[: self.output + 1]), self.output, len(self.jacobian))

    def run(
        self, wanted: tuple[int, ...], params: Any, inputs: Sequence[Array], careful: bool = False
    ) -> list[Array]:
        """The values of the `wanted` nodes, each in whatever shape broadcasting gives it.

        Unless `careful`, one term of a derivative that is not finite spoils the whole.
        """
        if (plan := self._plans.get((wanted, careful))) is None:
            plan = self._plans[wanted, careful] = self._plan(wanted, careful)
        constants, leaves, steps = plan
        values = constants.copy()
        for position, is_param, index in leaves:
            values[position] = params[index] if is_param else inputs[index]
        for position, function, args, spent in steps:
            if len(args) == 2:
                values[position] = function(values[args[0]], values[args[1]])
            elif len(args) == 1:
                values[position] = function(values[args[0]])
            else:
                values[position] = function(*map(values.__getitem__, args))
            for arg in spent:  # freed at once, its memory is still in the cache when next used
                values[arg] = None
        return [values[position] for position in wanted]

    def _plan(self, wanted: tuple[int, ...], careful: bool) -> "_Plan":
        operators = _OPERATORS if careful else _HASTY_OPERATORS
        constants: list[Any] = [None] * len(self.nodes)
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
                spent = [arg for arg in {*args} - needed if self.rowwise[arg]]
                steps.append((position, operators.get(function) or function, args, spent))
                needed.update(args)
        return _Plan(constants, leaves, steps[::-1])

    def _under(self, functions: set[str]) -> tuple[int, ...]:
        found = (
            self.depends[position]
            for position, (function, *_) in enumerate(self.nodes[: self.output + 1])
            if self.rowwise[position] and getattr(function, "__name__", "") in functions
        )
        return tuple(sorted(frozenset().union(*found)))

    @cached_property
    def locations(self) -> dict[int, int]:
        """The parameters that are subtracted from an input, as a centre is, with that input."""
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
        """1 if the formula is even in a parameter, -1 if odd, and 0 if neither."""
        signs: list[int] = []
        for function, *args in self.nodes[: self.output + 1]:
            given = [] if isinstance(function, str) else [signs[arg] for arg in args]
            if function == "param" and args[0] == j:
                signs.append(-1)
            elif function in (np.multiply, np.divide, np.negative):
                signs.append(math.prod(given))
            elif function in (np.square, np.absolute):
                signs.append(abs(given[0]))
            else:
                signs.append(int(all(sign == 1 for sign in given)))
        return signs[-1]

    @cached_property
    def rates(self) -> tuple[int, ...]:
        """The parameters in an exponent or a power."""
        return self._under({"exp", "exp2", "expm1", "power", "tanh", "expit", "logaddexp"})

    @cached_property
    def summands(self) -> list[frozenset[int]]:
        """The parameters of each operand of each sum, at any depth."""
        sums = (node for node in self.nodes[: self.output + 1] if node[0] in (np.add, np.subtract))
        return [self.depends[arg] for node in sums for arg in node[1:]]

    def _linear_parameters(self, n_params: int) -> tuple[int, ...]:
        """Parameters in which the formula is linear, all at once, whatever the others are."""
        chosen: tuple[int, ...] = ()
        for j in range(n_params):
            if self._degree({*chosen, j}) < _NONLINEAR:
                chosen += (j,)
        return chosen

    def _phases(self) -> Iterator[tuple[int, int]]:
        """Pairs (phase, amplitude), from terms of the form amplitude * ... * sin(... + phase)."""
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

    def _operands(self, node: int, joiner: Any) -> list[int]:
        function, *args = self.nodes[node]
        if function is not joiner:
            return [node]
        return [leaf for arg in args for leaf in self._operands(arg, joiner)]

    def _degree(self, parameters: set[int]) -> int:
        degrees: list[int] = []
        for function, *args in self.nodes[: self.output + 1]:
            if isinstance(function, str):
                degrees.append(int(function == "param" and args[0] in parameters))
                continue
            given = [degrees[arg] for arg in args]
            passes_through = (
                function in (np.add, np.subtract, np.negative, np.positive, *PARTS)
                or (function is np.divide and not given[1])
                or (function is np.where and not given[0])
            )
            if function is np.multiply:
                degrees.append(sum(given))
            else:
                degrees.append(max(given) * (1 if passes_through else _NONLINEAR))
        return degrees[-1]


def _dependencies(nodes: list[Node]) -> list[frozenset[int]]:
    depends: list[frozenset[int]] = []
    for function, *args in nodes:
        if isinstance(function, str):
            depends.append(frozenset(args if function == "param" else ()))
        else:
            depends.append(frozenset().union(*(depends[arg] for arg in args)))
    return depends


# The key is the trace itself, constants included, so a changed global gives a new program.
compiled = lru_cache(maxsize=256)(Program)
