"""Run a formula on symbols, to record it as a graph of NumPy ufuncs.

A symbol allows only operations that treat each row alone. So a trace that finishes is a proof
that the formula is pointwise: safe on a whole batch at once, or on any block of rows.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import numpy as np

from fitops.support.arrays import Array
from fitops.support.purity import is_compiled

# (ufunc, its arguments...), or a leaf: ("param", j), ("const", value), ("rows", i) or ("fixed", i).
# The last two read input i, which has a number for each row or for each member.
Node: TypeAlias = tuple[Any, ...]


class Untraceable(BaseException):
    """Not an Exception, so that a model's own try/except cannot hide it."""


class Graph:
    """Nodes in the order of evaluation. Equal subexpressions are stored once."""

    def __init__(self, n_rows: int | None = None) -> None:
        self.nodes: list[Node] = []
        self.rowwise: list[bool] = []
        self.inputs: list[Array] = []
        self._n_rows = n_rows  # if given, arrays of this length become inputs
        self._positions: dict[Node, int] = {}

    def add(self, *node: Any) -> "Symbol":
        position = self._positions.get(node)
        if position is None:
            position = self._positions[node] = len(self.nodes)
            leaf = isinstance(node[0], str)
            self.nodes.append(node)
            self.rowwise.append(
                node[0] == "rows" if leaf else any(self.rowwise[i] for i in node[1:])
            )
        return Symbol(self, position)

    def add_input(self, kind: str, values: Array) -> "Symbol":
        self.inputs.append(values)
        return self.add(kind, len(self.inputs) - 1)

    def apply(self, function: Any, *operands: Any) -> Any:
        if Stack in map(type, operands):
            return _by_output(self, function, operands)
        positions = [self.position_of(operand) for operand in operands]
        if function is np.positive:  # a copy, which need not hide what it is a copy of
            result = Symbol(self, positions[0])
        elif function is np.power and self.nodes[positions[1]] in _SMALL_POWERS:
            result = _SMALL_POWERS[self.nodes[positions[1]]](Symbol(self, positions[0]))
        else:
            result = self.add(function, *positions)
        for operand in operands:
            result.is_array |= type(operand) is Symbol and operand.is_array
        return result

    def position_of(self, value: Any) -> int:
        if isinstance(value, Symbol):
            if value.graph is not self:
                raise Untraceable
            return value.position
        if type(value) in (int, float):
            return self.add("const", float(value)).position
        if isinstance(value, complex):  # as a "const", 1 + 0j would be taken for 1
            return self.add(complex, *map(self.position_of, (value.real, value.imag))).position
        if _has_own_arithmetic(value):
            raise Untraceable
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Untraceable
        if array.shape == (self._n_rows,):
            copy = array.astype(bool if array.dtype == bool else float)
            return self.add_input("rows", copy[None]).position
        if array.ndim:
            raise Untraceable
        if self._n_rows is None:
            return self.add("const", float(array)).position
        return self.add_input("fixed", np.full((1, 1), float(array))).position  # such as x.mean()


def _has_own_arithmetic(value: object) -> bool:
    """Units and masks change what an operation means. A Series only aligns, which is checked."""
    plain = type(value) in (np.ndarray, bool, list, tuple) or isinstance(value, np.generic)
    return not (plain or type(value).__name__ == "Series")


_SMALL_POWERS: dict[Node, Callable[[Any], "Symbol"]] = {
    ("const", 0.5): np.sqrt,
    ("const", 1.0): lambda base: base,
    ("const", 2.0): np.square,
    ("const", 3.0): lambda base: np.square(base) * base,
    ("const", 4.0): lambda base: np.square(np.square(base)),
}


def _forward(function: Any) -> Any:
    return lambda self, *other: self.graph.apply(function, self, *other)


def _arithmetic(function: Any) -> tuple[Any, Any, Any]:
    def in_place(self: "Symbol", other: Any) -> "Symbol":
        result: Symbol = self.graph.apply(function, self, other)
        if not self.is_array:
            return result
        self.position = result.position  # an array changes under all its names; a number does not
        return self

    return _forward(function), lambda self, other: self.graph.apply(function, other, self), in_place


class _Strict:
    """Refuses whatever would look at actual values, or at more than one row."""

    __slots__ = ()

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise Untraceable

    __array__ = __bool__ = __float__ = __int__ = __index__ = __len__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name in ("__dict__", "__deepcopy__", "__setstate__"):  # a model may keep a log of them
            raise AttributeError(name)
        if name.startswith("_") and not name.startswith("__"):
            # A library is probing, as numba does for a type, perhaps from C code that would print
            # an error and go on. So the refusal waits until the answer is used.
            return _Strict()
        raise Untraceable


class Symbol(_Strict):
    """Stands for a parameter, a column of x, or anything computed from them."""

    __slots__ = ("graph", "is_array", "position")

    def __init__(self, graph: Graph, position: int) -> None:
        self.graph = graph
        self.position = position
        self.is_array = graph.rowwise[position]  # so is zeros_like(x), though its rows are alike

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if (
            method != "__call__"
            or keywords
            or ufunc.nout != 1
            or ufunc.signature
            or not is_compiled(ufunc)
        ):
            raise Untraceable
        return self.graph.apply(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function in _STACKING:
            return Stack.of(self.graph, *args, **{"axis": _STACKING[function], **keywords})
        if keywords:
            raise Untraceable
        if function is np.where and len(args) == 3:
            return self.graph.apply(np.where, *args)
        if function is np.clip:
            value, low, high = args
            value = +value if low is None else np.maximum(value, low)
            return value if high is None else np.minimum(value, high)
        if function in (np.ones_like, np.zeros_like):
            filled = self.graph.add("const", float(function is np.ones_like))
            filled.is_array = True
            return filled
        raise Untraceable

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __pow__, __rpow__, __ipow__ = _arithmetic(np.power)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __and__, __rand__, __iand__ = _arithmetic(np.logical_and)
    __or__, __ror__, __ior__ = _arithmetic(np.logical_or)
    __neg__, __pos__, __abs__ = map(_forward, (np.negative, np.positive, np.absolute))
    __lt__, __le__, __gt__ = map(_forward, (np.less, np.less_equal, np.greater))
    __ge__, __invert__ = map(_forward, (np.greater_equal, np.logical_not))
    __eq__ = _forward(np.equal)
    __ne__ = _forward(np.not_equal)


_STACKING = {np.stack: 0, np.vstack: 0, np.column_stack: 1}  # and the axis of their outputs
_MOST_OUTPUTS = 8  # every cell works out all of them


class Stack(_Strict, np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for several outputs, side by side or else `upended`, one above another."""

    def __init__(self, graph: Graph, outputs: list[Symbol], upended: bool) -> None:
        self.graph, self.outputs, self.upended = graph, outputs, upended

    @classmethod
    def of(cls, graph: Graph, outputs: Any, axis: int) -> "Stack":
        if len(outputs) > _MOST_OUTPUTS or not all(type(own) is Symbol for own in outputs):
            raise Untraceable
        return cls(graph, [+own for own in outputs], upended=axis in (0, -2))

    @property
    def T(self) -> "Stack":
        return Stack(self.graph, self.outputs, not self.upended)

    __array_ufunc__ = Symbol.__array_ufunc__


def _by_output(graph: Graph, function: Any, operands: tuple[Any, ...]) -> Stack:
    """A stack combines with numbers, and with stacks of its own shape."""
    shapes = {(len(own.outputs), own.upended) for own in operands if type(own) is Stack}
    (count, upended), *others = shapes
    if others or any(type(own) is Symbol and own.is_array for own in operands):
        raise Untraceable
    spread = (own.outputs if type(own) is Stack else [own] * count for own in operands)
    return Stack(graph, [graph.apply(function, *own) for own in zip(*spread)], upended)


class SymbolTable(_Strict):
    """Stands for x with several columns: `x[:, 0]`, `a, b = x.T`, `x["dose"]` or `x.dose`."""

    def __init__(self, columns: list[Symbol], names: tuple[str, ...] | None) -> None:
        self.T = columns
        self._names = names or ()

    def __getitem__(self, key: Any) -> Symbol:
        if isinstance(key, str) and key in self._names:
            return self.T[self._names.index(key)]
        match key:
            case (rows, int(column)) if rows is ... or (
                type(rows) is slice and rows == slice(None)
            ):
                return self.T[column]
        raise Untraceable

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if hasattr(np.ndarray, name) else self[name]

    def __iter__(self) -> Iterator[Any]:
        raise Untraceable
