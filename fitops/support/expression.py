"""Print operators, models and functions as the expression that built them.

`repr(each(with_r2(f)))` is that very text, so a user can see what runs, and messages can quote it.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import cached_property, partial
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from toolz import curry

Function: TypeAlias = Callable[..., Any]
T = TypeVar("T")


# From Python 3.14 annotations are evaluated when they are read, and may name what only a type
# checker imports.
if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = inspect.signature


def show(value: object) -> str:
    """Spell a value as a user would type it: a function by its name."""
    if isinstance(value, Expression):
        return repr(value)
    if isinstance(value, partial):
        return show_call("partial", value.func, *value.args, **value.keywords)
    if isinstance(value, curry):
        return show_call("curry", value.func, *value.args, **value.keywords)
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))}{',' * (len(value) == 1)})"
    if (shape := getattr(value, "shape", ())) and np.prod(shape) > 6:
        return f"<array {shape}>"
    name = getattr(value, "__name__", None)
    if isinstance(name, str) and callable(value):
        return f"np.{name}" if vars(np).get(name) is value else name
    return repr(value)


def show_call(name: str, /, *args: object, **keywords: object) -> str:
    """Spell a call of the function `name` with these arguments."""
    parts = [*map(show, args), *(f"{key}={show(value)}" for key, value in keywords.items())]
    return f"{name}({', '.join(parts)})"


class Expression:
    """Base of frozen dataclasses whose fields are the arguments of the function `spelling`."""

    spelling: ClassVar[str] = ""
    __dataclass_fields__: ClassVar[dict[str, "Field[object]"]]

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


class Named(Expression):
    """An expression with a `__name__`, as other functions have: that of its outermost operator."""

    @cached_property
    def __name__(self) -> str:
        return repr(self).partition("(")[0]


def ready_made(build: Callable[[], T]) -> T:
    """What `build` returns, under its name and docstring, for editors and for `help()` alike."""
    instance = documented(build(), build.__doc__ or "")
    vars(instance)["__name__"] = build.__name__
    return instance


def documented(instance: T, text: str) -> T:
    """Give a ready-made operator or model its own `help()`."""
    object.__setattr__(instance, "__doc__", text)
    return instance
