"""Run arithmetic on lists of entries once, on stand-ins, and from then on as straight-line code.

The solvers loop over columns so that one code serves any model. In a small fit those loops cost
several times the arithmetic. The code written here has no loops, no repeats and no structural
zeros, and none of its text comes from a user.
"""

from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
_Line: TypeAlias = tuple[str, tuple[Any, ...]]  # a form such as "{} + {}", and what goes in it


def _operator(form: str, swapped: bool = False) -> Callable[..., Any]:
    def operate(self: "StandIn", *other: Any) -> Any:
        if other and not isinstance(other[0], StandIn | int | float):
            return NotImplemented  # an array of stand-ins will hand them over one by one
        operands = (*other, self) if swapped else (self, *other)
        return _simplified(form, *operands) if other else self.script.write(form, operands)

    return operate


def _simplified(form: str, left: Any, right: Any) -> Any:
    known = [None if type(side) is StandIn else side for side in (left, right)]
    match form[3:-3], *known:
        case ("*", 0, _) | ("*", _, 0) | ("/", 0, _):
            return 0.0
        case ("+" | "-", _, 0) | ("*" | "/", _, 1) | ("&", _, True):
            return left
        case ("+", 0, _) | ("*", 1, _) | ("&", True, _):
            return right
    return (left if known[0] is None else right).script.write(form, (left, right))


class StandIn:
    """Takes the place of an entry, and writes down what is done with it."""

    def __init__(self, script: "_Script") -> None:
        self.script, self.name = script, f"v{next(script.numbers)}"

    def given_to(self, function: Callable[..., object], *args: object) -> "StandIn":
        """The result of a function that stays a call."""
        self.script.functions[function.__name__] = function
        return self.script.write(f"{function.__name__}({'{}, ' * len(args)})", args)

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
    def __init__(self) -> None:
        self.numbers = count()
        self.lines: dict[str, tuple[StandIn, _Line]] = {}  # by their text
        self.functions: dict[str, Any] = {"inf": np.inf, "nan": np.nan}

    def write(self, form: str, operands: tuple[Any, ...]) -> StandIn:
        text = form.format(*map(_spelled, operands))
        return self.lines.setdefault(text, (StandIn(self), (form, operands)))[0]

    def stand_ins(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return list(map(self.stand_ins, tree))
        return StandIn(self)

    def compiled(self, arguments: list[Any], result: object) -> Callable[..., Any]:
        """Only the lines that the result needs. An array is freed after its last use."""
        body, needed = [f"return {_spelled(result)}"], set(_names_in(result))
        for text, (target, (_, operands)) in reversed(self.lines.items()):
            if target.name in needed:
                spent = set(_names_in(operands)) - needed
                needed |= spent
                body += [f"del {name}" for name in spent] + [f"{target.name} = {text}"]
        head = ["def unrolled(*arguments):", f"{_spelled(arguments)} = arguments"]
        exec("\n ".join(head + body[::-1]), self.functions)
        function: Callable[..., Any] = self.functions["unrolled"]
        return function


def _spelled(tree: Any) -> str:
    if isinstance(tree, list | tuple):
        return f"[{', '.join(map(_spelled, tree))}]"
    return tree.name if type(tree) is StandIn else f"({np.asarray(tree).item()!r})"


def _names_in(tree: Any) -> list[str]:
    if isinstance(tree, list | tuple):
        return [name for branch in tree for name in _names_in(branch)]
    return [tree.name] if type(tree) is StandIn else []


class unrolled(Generic[T]):
    """Decorate `function(form, *entries)`, which branches only on `form` and on lengths of lists.

    The hashable `form` must decide those lengths. Tuples in the result may come back as lists.
    """

    MOST_ENTRIES = 60  # past this, writing the code would take longer than it saves

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.written: dict[Hashable, Callable[..., T]] = {}

    def __call__(self, form: Hashable, *entries: Any) -> T:
        if (code := self.written.get(form)) is None:
            code = self.written[form] = self._write(form, list(entries))
        try:
            return code(*entries)
        except ArithmeticError:  # Python's floats raise where NumPy's give infinity or NaN
            return code(*_as_numpy(list(entries)))

    def _write(self, form: Hashable, entries: list[Any]) -> Callable[..., T]:
        script = _Script()
        arguments = script.stand_ins(entries)
        if len(_names_in(arguments)) > self.MOST_ENTRIES:
            return lambda *entries: self.function(form, *entries)
        return script.compiled(arguments, self.function(form, *arguments))


def _as_numpy(tree: Any) -> Any:
    return list(map(_as_numpy, tree)) if isinstance(tree, list) else np.float64(tree)
