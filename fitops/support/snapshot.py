"""Keep a function's outer variables bound as they now are. Nothing is copied.

A model written in a loop names the loop's variable, which is rebound before the fit is used. A
snapshot holds on to the objects that the function's own names refer to. It cannot stop those
objects from changing, nor reach what other functions name: a `Fingerprint` notices that.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial, update_wrapper
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from toolz import curry


def snapshot(function: Any) -> Any:
    """A function, or a partial or method of one, that later rebinding cannot reach.

    Anything else comes back as it is.
    """
    if type(function) is FunctionType and (variables := outer_variables(function)):
        return Snapshot(function, variables)
    if type(function) is MethodType:
        return MethodType(snapshot(function.__func__), function.__self__)
    if isinstance(function, partial | curry):
        return partial(snapshot(function.func), *function.args, **function.keywords)
    return function


def outer_variables(function: FunctionType) -> dict[str, object]:
    """The globals and the closure's variables that it names, with their present values."""
    code, namespace = function.__code__, function.__globals__
    variables = {name: namespace[name] for name in names_in(code) if name in namespace}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not yet bound
            variables[name] = cell.cell_contents
    return variables


@lru_cache(maxsize=512)
def names_in(code: CodeType) -> frozenset[str]:
    """The names of the globals and attributes that the code mentions, in nested functions too."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested)


class Snapshot:
    """Calls a function with its outer variables bound as they once were."""

    __wrapped__: Any

    def __init__(self, function: FunctionType, variables: Mapping[str, object]) -> None:
        update_wrapper(self, function)
        self._variables = variables

    def __call__(self, *args: object, **keywords: object) -> Any:
        rebound = self._rebound()
        function = _with_variables(self.__wrapped__, rebound) if rebound else self.__wrapped__
        return function(*args, **keywords)

    def _rebound(self) -> dict[str, object]:
        """The old values of the variables that now refer to something else, or to nothing."""
        now = outer_variables(self.__wrapped__)
        return {name: old for name, old in self._variables.items() if now.get(name, now) is not old}

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Snapshot)
            and self.__wrapped__ is other.__wrapped__
            and self._variables.keys() == other._variables.keys()
            and all(value is other._variables[name] for name, value in self._variables.items())
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[object, ...]:
        """Numbers and rebound values go along. The rest is found wherever the function is."""
        numbers = {k: v for k, v in self._variables.items() if isinstance(v, Number | str)}
        return Snapshot, (self.__wrapped__, numbers | self._rebound())


def _with_variables(function: FunctionType, variables: Mapping[str, object]) -> FunctionType:
    code = function.__code__
    cells = tuple(
        CellType(variables[name]) if name in variables else cell
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    )
    namespace = {**function.__globals__, **variables}
    twin = FunctionType(code, namespace, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
