"""Loop unrolling by tracing: run arithmetic once on symbols, and then as straight-line code.

The solvers hold small matrices as lists of entries (an entry is one number for each member of a
batch), and loop over the columns so that one code serves any model. In a small fit those loops
cost several times the arithmetic. The `unrolled` decorator removes them:

1. On the first call, each entry among the arguments is replaced by a `StandIn`.
2. The function runs, and each operation on a stand-in records a line such as `v7 = v2 * v5`.
3. The lines that the result needs are compiled, with `exec`, into a function that is cached.

On the way, operations with a constant 0 or 1 are folded, a repeated expression is computed once,
and unused results are dropped. Nothing is reordered, so the rounding is that of the loops, except
that a constant 0 times an infinity or a NaN gives 0. None of the compiled text comes from a user.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
_Line: TypeAlias = tuple[str, tuple[object, ...]]  # a template such as "{} + {}", and its operands


def _operator(template: str, swapped: bool = False) -> Callable[..., Any]:
    """Make the method of `StandIn` for an operator. `swapped` is for `__radd__` and its like."""

    def operate(self: "StandIn", *other: object) -> object:
        if other and not isinstance(other[0], StandIn | int | float):
            return NotImplemented  # an array of stand-ins will apply the operator to each in turn
        operands = (*other, self) if swapped else (self, *other)
        if other:
            return _folded(self.script, template, *operands)
        return self.script.record(template, operands)

    return operate


def _folded(script: "_Script", template: str, left: object, right: object) -> object:
    """The result of a binary operation, which is recorded unless a constant makes it trivial."""
    constants = [None if type(side) is StandIn else side for side in (left, right)]
    match template[3:-3], *constants:
        case ("*", 0, _) | ("*", _, 0) | ("/", 0, _):
            return 0.0
        case ("+" | "-", _, 0) | ("*" | "/", _, 1) | ("&", _, True):
            return left
        case ("+", 0, _) | ("*", 1, _) | ("&", True, _):
            return right
    return script.record(template, (left, right))


class StandIn:
    """A symbol that takes the place of an entry, and records each operation on it in a script."""

    def __init__(self, script: "_Script") -> None:
        self.script, self.name = script, f"v{next(script.numbers)}"

    def record_call(self, function: Callable[..., object], *args: object) -> "StandIn":
        """Record a call of a function that cannot be traced, since it branches on its values."""
        self.script.namespace[function.__name__] = function
        return self.script.record(f"{function.__name__}({'{}, ' * len(args)})", args)

    def __bool__(self) -> bool:
        raise TypeError("Unrolled code cannot branch on an entry.")

    __add__, __radd__ = _operator("{} + {}"), _operator("{} + {}", swapped=True)
    __sub__, __rsub__ = _operator("{} - {}"), _operator("{} - {}", swapped=True)
    __mul__, __rmul__ = _operator("{} * {}"), _operator("{} * {}", swapped=True)
    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{} / {}", swapped=True)
    __and__, __rand__ = _operator("{} & {}"), _operator("{} & {}", swapped=True)
    __neg__, __abs__, __pow__ = _operator("-{}"), _operator("abs({})"), _operator("{} ** {}")
    __lt__, __gt__, __eq__ = _operator("{} < {}"), _operator("{} > {}"), _operator("{} == {}")


class _Script:
    """The operations recorded in one trace, in the order in which they ran."""

    def __init__(self) -> None:
        self.numbers = count()  # for naming the stand-ins
        self.lines: dict[str, tuple[StandIn, _Line]] = {}  # by the text of the expression
        self.namespace: dict[str, Any] = {"inf": np.inf, "nan": np.nan}  # the code's globals

    def record(self, template: str, operands: tuple[object, ...]) -> StandIn:
        """The stand-in for an expression's value. The same expression always gets the same one."""
        text = template.format(*map(_source, operands))
        return self.lines.setdefault(text, (StandIn(self), (template, operands)))[0]

    def stand_ins(self, tree: object) -> object:
        """The same nested lists, with a new stand-in for each leaf."""
        if isinstance(tree, list):
            return list(map(self.stand_ins, tree))
        return StandIn(self)

    def compiled(self, arguments: object, result: T) -> Callable[..., T]:
        """A function from the arguments to the result, with only the lines that the result needs.

        Going backwards finds the last use of each variable. It is deleted there, so that a large
        batch does not keep all its temporary arrays until the function returns.
        """
        body, needed = [f"return {_source(result)}"], set(_names_in(result))
        for text, (target, (_, operands)) in reversed(self.lines.items()):
            if target.name in needed:
                last_used = set(_names_in(operands)) - needed
                needed |= last_used
                body += [f"del {name}" for name in last_used] + [f"{target.name} = {text}"]
        head = ["def unrolled(*arguments):", f"{_source(arguments)} = arguments"]
        exec("\n ".join(head + body[::-1]), self.namespace)
        function: Callable[..., T] = self.namespace["unrolled"]
        return function


def _source(tree: object) -> str:
    """Python's text for a stand-in, a constant, or nested lists and tuples of them."""
    if isinstance(tree, list | tuple):
        return f"[{', '.join(map(_source, tree))}]"
    return tree.name if type(tree) is StandIn else f"({np.asarray(tree).item()!r})"


def _names_in(tree: object) -> list[str]:
    if isinstance(tree, list | tuple):
        return [name for branch in tree for name in _names_in(branch)]
    return [tree.name] if type(tree) is StandIn else []


class unrolled(Generic[T]):
    """Decorate `function(form, *entries)` so that it runs as straight-line code.

    Each argument after the first is an entry, or nested lists of entries. The first, `form`, is
    the key under which the compiled code is cached. It must be hashable and must decide the lengths
    of all those lists, so a function may take a `form` that it never reads. The function may branch
    on `form` and on the lengths, but never on the value of an entry.

    Tuples in the result may come back as lists, so callers should only unpack or index them.
    """

    # With more entries than this among its arguments, the function keeps its loops, since tracing
    # and compiling it would take longer than they save.
    MOST_ENTRIES = 60

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.cache: dict[Hashable, Callable[..., T]] = {}

    def __call__(self, form: Hashable, *entries: object) -> T:
        if (code := self.cache.get(form)) is None:
            code = self.cache[form] = self._trace(form, entries)
        try:
            return code(*entries)
        except ArithmeticError:  # Python's floats raise where NumPy's give infinity or NaN
            return code(*map(_as_numpy, entries))

    def _trace(self, form: Hashable, entries: Sequence[object]) -> Callable[..., T]:
        script = _Script()
        arguments = list(map(script.stand_ins, entries))
        if len(_names_in(arguments)) > self.MOST_ENTRIES:
            return lambda *entries: self.function(form, *entries)
        return script.compiled(arguments, self.function(form, *arguments))


def _as_numpy(tree: Any) -> object:
    """The same nested lists, with NumPy's floats in place of Python's."""
    return list(map(_as_numpy, tree)) if isinstance(tree, list) else np.float64(tree)
