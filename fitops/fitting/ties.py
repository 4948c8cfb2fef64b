"""Ties: parameters that are set by a function of the other parameters.

A user writes one as `center_2=lambda p: p.center_1 + 2`. Its argument gives any parameter by
attribute, name or position. Ties may read one another, so each is worked out when it is first
read, and a circle of them is an error.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from fitops.support.errors import FitError, listed, suggestion

# Each tie's function, by the position of the parameter that it sets.
Ties: TypeAlias = Mapping[int, Callable[["_TieArgument"], object]]


def with_ties(names: tuple[str, ...], ties: Ties, untied: Sequence[object]) -> list[object]:
    """Return all the parameters, given the `untied` ones in order as numbers, arrays or symbols."""
    parameters = _TieArgument(names, ties, untied)
    return [parameters[name] for name in names]


class _TieArgument:
    """The `p` that a tie is given. It works out a tied parameter when that is first read."""

    def __init__(self, names: tuple[str, ...], ties: Ties, untied: Sequence[object]) -> None:
        self._names, self._ties = names, ties
        self._values = dict(zip((n for j, n in enumerate(names) if j not in ties), untied))
        self._in_progress: list[str] = []  # the ties being worked out, of which each reads the next

    def __getitem__(self, key: int | str) -> object:
        name = key if isinstance(key, str) else self._names[key]
        if name not in self._names:
            raise FitError(
                f"A tie reads {name!r}, which is no parameter. {suggestion(name, self._names)}"
            )
        if name in self._in_progress:
            circle = self._in_progress[self._in_progress.index(name) :]
            raise FitError(
                f"The ties of {listed(circle)} go round in a circle. Leave one of them free."
            )
        if name not in self._values:
            self._in_progress.append(name)
            self._values[name] = self._ties[self._names.index(name)](self)
            self._in_progress.pop()
        return self._values[name]

    def __getattr__(self, name: str) -> object:
        return self[name]
