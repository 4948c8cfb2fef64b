"""Operators print as the expression that built them."""

from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import partial
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from toolz import curry

Function: TypeAlias = Callable[..., Any]
T = TypeVar("T")


def show(value: Any) -> str:
    """Spell a value as a user would type it: a function by its name."""
    if isinstance(value, partial):
        return show_call("partial", value.func, *value.args, **value.keywords)
    if isinstance(value, curry):
        return show_call("curry", value.func, *value.args, **value.keywords)
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.ndarray) and value.size > 6:
        return f"<array {value.shape}>"
    name = getattr(value, "__name__", None)
    if isinstance(name, str) and callable(value):
        return f"np.{name}" if vars(np).get(name) is value else name
    return repr(value)


def show_call(name: str, /, *args: Any, **keywords: Any) -> str:
    parts = [*map(show, args), *(f"{key}={show(value)}" for key, value in keywords.items())]
    return f"{name}({', '.join(parts)})"


class Expression:
    """Base of frozen dataclasses whose fields are the arguments of the function `spelling`."""

    spelling: ClassVar[str] = ""
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __repr__(self) -> str:
        if not self.spelling:  # a user's plug-in
            return f"{type(self).__name__}()"
        given = [(field, getattr(self, field.name)) for field in fields(self) if field.repr]
        args = [value for field, value in given if field.default is MISSING]
        keywords = {
            field.name: value
            for field, value in given
            if field.default is not MISSING and show(value) != show(field.default)
        }
        return show_call(self.spelling, *args, **keywords)


def documented(instance: T, text: str) -> T:
    """Give a ready-made operator or model its own `help()`."""
    object.__setattr__(instance, "__doc__", text)
    return instance
