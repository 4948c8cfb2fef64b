"""Ties: pins that are functions of the other parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from fitops.support.errors import FitError, listed, suggestion

Ties: TypeAlias = Mapping[int, Callable[[Any], object]]  # by position among the parameters


def with_ties(names: tuple[str, ...], ties: Ties, untied: Sequence[object]) -> list[Any]:
    """All the parameters, from those that are not tied: numbers, arrays or symbols alike."""
    known = _Known(names, ties, untied)
    return [known[name] for name in names]


class _Known:
    """What a tie is given. It works out each tied parameter when that is first asked for."""

    def __init__(self, names: tuple[str, ...], ties: Ties, untied: Sequence[object]) -> None:
        self._names, self._ties = names, ties
        self._values = dict(zip((n for j, n in enumerate(names) if j not in ties), untied))
        self._waiting: list[str] = []

    def __getitem__(self, key: int | str) -> object:
        name = key if isinstance(key, str) else self._names[key]
        if name not in self._names:
            raise FitError(
                f"A tie reads {name!r}, which is no parameter. {suggestion(name, self._names)}"
            )
        if name in self._waiting:
            circle = self._waiting[self._waiting.index(name) :]
            raise FitError(
                f"The ties of {listed(circle)} go round in a circle. Leave one of them free."
            )
        if name not in self._values:
            self._waiting.append(name)
            self._values[name] = self._ties[self._names.index(name)](self)
            self._waiting.pop()
        return self._values[name]

    def __getattr__(self, name: str) -> object:
        return self[name]
