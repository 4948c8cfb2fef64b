"""Tracing by operator overloading: run a formula on symbols, to record it as a graph of ufuncs.

The formula is called with a `Symbol` in place of x and of each parameter. Every operator or NumPy
ufunc that meets a symbol adds a node to a `Graph` and returns a new symbol. Equal nodes are stored
once (common subexpression elimination). A `SymbolTable` stands for an x with several columns, and
a `Stack` for a result with several outputs.

A symbol allows only operations that treat each row alone. Anything else, such as `if`, `float(a)`,
`x[0]` or `x.mean()`, raises `Untraceable`. So a trace that finishes is a proof that the formula is
*pointwise*: safe to run on a whole batch at once, or on any block of rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias, overload

import numpy as np

from fitops.support.arrays import Array
from fitops.support.purity import is_compiled

# A node is (function, the positions of its arguments...), or one of these leaves:
#   ("param", j)      parameter j
#   ("const", value)  a number
#   ("rows", i)       input i, which has a number for each row, as a column of x does
#   ("fixed", i)      input i, which has a number for each member, as a pinned parameter does
Node: TypeAlias = tuple[Any, ...]
# What a formula computes with: an array or a number when it is called, a symbol when it is traced.
Operand: TypeAlias = "Array | float | Symbol"
_Method: TypeAlias = Callable[..., "Symbol"]


class Untraceable(BaseException):
    """The formula did something that a trace cannot record.

    It is not an `Exception`, so that a model's `except Exception` cannot hide it.
    """


class Graph:
    """Nodes in the order of evaluation, each known by its position. Equal nodes are stored once.

    `rowwise` says of each node whether its value varies by row, and `inputs` holds the data that
    leaves read. Give `n_rows` when the formula is run on the real x: arrays of that length, and
    NumPy scalars, then become inputs.
    """

    def __init__(self, n_rows: int | None = None) -> None:
        self.nodes: list[Node] = []
        self.rowwise: list[bool] = []
        self.inputs: list[Array] = []
        self._n_rows = n_rows
        self._positions: dict[Node, int] = {}

    def add(self, *node: Any) -> "Symbol":
        """The symbol for a node, which is appended unless the graph has it already."""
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
        """Add a leaf of the kind "rows" or "fixed" that reads these values."""
        self.inputs.append(values)
        return self.add(kind, len(self.inputs) - 1)

    @overload
    def apply(self, function: Callable[..., object], *operands: Operand) -> "Symbol": ...
    @overload
    def apply(self, function: Callable[..., object], *operands: object) -> "Symbol | Stack": ...
    def apply(self, function: Callable[..., object], *operands: object) -> "Symbol | Stack":
        """Record `function(*operands)`. If an operand is a stack, so is the result."""
        if Stack in map(type, operands):
            return _by_output(self, function, operands)
        positions = [self.position_of(operand) for operand in operands]
        if function is np.positive:  # +a is a copy: a new symbol, but for the same node
            result = Symbol(self, positions[0])
        elif function is np.power and self.nodes[positions[1]] in _SMALL_POWERS:
            result = _SMALL_POWERS[self.nodes[positions[1]]](Symbol(self, positions[0]))
        else:
            result = self.add(function, *positions)
        for operand in operands:
            result.is_array |= type(operand) is Symbol and operand.is_array
        return result

    def position_of(self, value: Any) -> int:
        """The node of a symbol, or a leaf for a plain value. Other values raise `Untraceable`."""
        if isinstance(value, Symbol):
            if value.graph is not self:
                raise Untraceable
            return value.position
        if type(value) in (int, float):
            return self.add("const", float(value)).position
        if isinstance(value, complex):  # as a "const", 1 + 0j would be taken for 1
            return self.add(complex, *map(self.position_of, (value.real, value.imag))).position
        if _has_special_arithmetic(value):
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
        # A scalar such as x.mean() differs by member. As an input, it lets them share one program.
        return self.add_input("fixed", np.full((1, 1), float(array))).position


def _has_special_arithmetic(value: object) -> bool:
    """Whether the value's type may change what an operation means, as units and masks do.

    A pandas Series is let through. It only aligns rows, and a real call checks the trace.
    """
    plain = type(value) in (np.ndarray, bool, list, tuple) or isinstance(value, np.generic)
    return not (plain or type(value).__name__ == "Series")


# By exponent, cheaper forms of `np.power`. They also show the analysis that a square is even.
_SMALL_POWERS: dict[Node, Callable[..., Any]] = {
    ("const", 0.5): np.sqrt,
    ("const", 1.0): lambda base: base,
    ("const", 2.0): np.square,
    ("const", 3.0): lambda base: np.square(base) * base,
    ("const", 4.0): lambda base: np.square(np.square(base)),
}


def _operator(function: np.ufunc) -> _Method:
    """A method that records the ufunc, with the symbol as its first argument."""
    return lambda self, *other: self.graph.apply(function, self, *other)


def _arithmetic(function: np.ufunc) -> tuple[_Method, _Method, _Method]:
    """The plain, reflected and in-place methods for a binary ufunc."""

    def in_place(self: "Symbol", other: Operand) -> "Symbol":
        result = self.graph.apply(function, self, other)
        if not self.is_array:
            return result
        # In NumPy, `a += b` changes an array for every name that refers to it, but not a number.
        self.position = result.position
        return self

    return (
        _operator(function),
        lambda self, other: self.graph.apply(function, other, self),
        in_place,
    )


class _Opaque:
    """Base of the stand-ins. It refuses whatever would read actual values, or several rows."""

    __slots__ = ()

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise Untraceable

    __array__ = __bool__ = __float__ = __int__ = __index__ = __len__ = _refuse

    def __getattr__(self, name: str) -> object:
        if name in ("__dict__", "__deepcopy__", "__setstate__"):
            # A model may keep a log of its arguments, so copying a symbol must not fail.
            raise AttributeError(name)
        if name.startswith("_") and not name.startswith("__"):
            # A library is probing, as numba does for a type, perhaps from C code that would print
            # an error and go on. So the refusal waits until the answer is used.
            return _Opaque()
        raise Untraceable


class Symbol(_Opaque):
    """Stands for a parameter, a column of x, or anything computed from them."""

    __slots__ = ("graph", "is_array", "position")

    def __init__(self, graph: Graph, position: int) -> None:
        self.graph = graph
        self.position = position
        # Whether a real call would have an array here. That differs from `rowwise` for a value
        # such as zeros_like(x), which is an array although it is the same on every row.
        self.is_array = graph.rowwise[position]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> "Symbol | Stack":
        """Record a plain call of an elementwise ufunc: no `reduce`, `out=` or Python callback."""
        if (
            method != "__call__"
            or keywords
            or ufunc.nout != 1
            or ufunc.signature
            or not is_compiled(ufunc)
        ):
            raise Untraceable
        return self.graph.apply(ufunc, *inputs)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Any, keywords: dict[str, Any]
    ) -> object:
        """Record the few NumPy functions that are pointwise but are not ufuncs."""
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
    __neg__, __pos__, __abs__ = map(_operator, (np.negative, np.positive, np.absolute))
    __lt__, __le__, __gt__ = map(_operator, (np.less, np.less_equal, np.greater))
    __ge__, __invert__ = map(_operator, (np.greater_equal, np.logical_not))
    # As on an array, these compare row by row and do not return a bool.
    __eq__ = _operator(np.equal)  # type: ignore[assignment]
    __ne__ = _operator(np.not_equal)  # type: ignore[assignment]


# The functions that join outputs, each with the axis along which it does so by default.
_STACKING: dict[object, int] = {np.stack: 0, np.vstack: 0, np.column_stack: 1}
# A trace computes every output for each cell of y, so its cost grows as the square of their number.
# A model with more is called instead, and loses its exact derivatives.
_MOST_OUTPUTS = 8


class Stack(_Opaque, np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for k outputs, in shape (n, k), or in shape (k, n) if `outputs_first`."""

    def __init__(self, graph: Graph, outputs: list[Symbol], outputs_first: bool) -> None:
        self.graph, self.outputs, self.outputs_first = graph, outputs, outputs_first

    @classmethod
    def of(cls, graph: Graph, outputs: Sequence[Symbol], axis: int) -> "Stack":
        """Stack copies of the symbols along this axis, as `np.stack` would."""
        if len(outputs) > _MOST_OUTPUTS or not all(type(output) is Symbol for output in outputs):
            raise Untraceable
        return cls(graph, [+output for output in outputs], outputs_first=axis in (0, -2))

    @property
    def T(self) -> "Stack":
        return Stack(self.graph, self.outputs, not self.outputs_first)

    __array_ufunc__ = Symbol.__array_ufunc__


def _by_output(graph: Graph, function: Callable[..., object], operands: tuple[Any, ...]) -> Stack:
    """Apply a function to each output. A stack combines only with scalars and like stacks."""
    shapes = {(len(arg.outputs), arg.outputs_first) for arg in operands if type(arg) is Stack}
    (count, outputs_first), *others = shapes
    if others or any(type(arg) is Symbol and arg.is_array for arg in operands):
        raise Untraceable
    per_output = (arg.outputs if type(arg) is Stack else [arg] * count for arg in operands)
    return Stack(graph, [graph.apply(function, *args) for args in zip(*per_output)], outputs_first)


class SymbolTable(_Opaque):
    """Stands for x with several columns: `x[:, 0]`, `a, b = x.T`, `x["dose"]` or `x.dose`."""

    def __init__(self, columns: list[Symbol], names: tuple[str, ...] | None) -> None:
        self.T = columns
        self._names = names or ()

    def __getitem__(self, key: object) -> Symbol:
        if isinstance(key, str) and key in self._names:
            return self.T[self._names.index(key)]
        match key:
            case (rows, int(column)) if rows is ... or (
                type(rows) is slice and rows == slice(None)
            ):
                return self.T[column]
        raise Untraceable

    def __getattr__(self, name: str) -> object:
        return super().__getattr__(name) if hasattr(np.ndarray, name) else self[name]

    def __iter__(self) -> Iterator[Symbol]:
        raise Untraceable
