"""A model from a user's function `f(x, a, b, ...)`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

from toolz import curry

from fitops.errors import require_callable
from fitops.expression import show, show_call
from fitops.freezing import frozen_function
from fitops.models.base import Columns, Model

_Parameter = inspect.Parameter


def model(f: Callable[..., Any]) -> Model:
    """Turn `f(x, a, b)` into a fitted function `(params, x)` with named parameters.

    Numeric defaults are starting values. Other defaults, and arguments bound by `partial`, are
    constants.

    >>> growth = model(lambda t, size, rate: size * 2 ** (rate * t))
    >>> growth((3, 1), [0, 1, 2])
    array([ 3.,  6., 12.])
    """
    if isinstance(f, Model):
        return f
    require_callable("A model", f)
    return Formula(f)


@dataclass(frozen=True, repr=False)
class Formula(Model):
    function: Callable[..., Any]
    parameters: tuple[_Parameter, ...] = field(default=(), compare=False, kw_only=True)
    snapshot: Callable[..., Any] | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", self.parameters or _fitted_arguments(self.function))

    def __reduce__(self) -> str | tuple[object, ...]:
        return Formula, (self.function,), {"snapshot": self.snapshot}

    def frozen(self) -> Model:
        return self if self.snapshot else replace(self, snapshot=frozen_function(self.function))

    def __repr__(self) -> str:
        return show_call("model", self.function)

    @property
    def title(self) -> str:
        name = getattr(getattr(self.function, "func", self.function), "__name__", "")
        return name if name.isidentifier() else "f"

    def names(self, columns: Columns) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def starts(self, columns: Columns) -> dict[str, float]:
        return {p.name: float(p.default) for p in self.parameters if p.default is not p.empty}

    def formula(self, columns: Columns) -> Callable[..., Any]:
        return self._positional

    @cached_property
    def _positional(self) -> Callable[..., Any]:
        """Constants may stand between the parameters, so those that can go by keyword do."""
        function = _uncurried(self.snapshot or self.function)
        count = sum(p.kind is p.POSITIONAL_ONLY for p in self.parameters)
        keywords = self.names(None)[count:]
        return lambda x, *params: function(
            x, *params[:count], **dict(zip(keywords, params[count:]))
        )


def _uncurried(function: Any) -> Any:
    """A curried function would swallow the model's own TypeErrors."""
    if isinstance(function, curry):
        return partial(function.func, *function.args, **function.keywords)
    return function


def _fitted_arguments(function: Any) -> tuple[_Parameter, ...]:
    function = _uncurried(function)
    try:
        arguments = list(
            inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
        )
    except ValueError:
        arguments = []
    if any(argument.kind is argument.VAR_POSITIONAL for argument in arguments):
        raise TypeError(f"{show(function)} takes *args. Name each parameter: f(x, a, b).")
    bound = getattr(function, "keywords", {})
    fitted = tuple(
        argument
        for argument in arguments[1:]
        if argument.kind is not argument.VAR_KEYWORD
        and argument.name not in bound
        and (argument.default is argument.empty or _is_number(argument.default))
    )
    if not fitted:
        raise TypeError(f"{show(function)} has no parameters to fit. A model is f(x, a, b, ...).")
    return fitted


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_scipy_form(function: Callable[..., Any]) -> bool:
    """Whether a fitted function is `f(x, a, b)` rather than `f(params, x)`."""
    try:
        arguments = inspect.signature(_uncurried(function)).parameters.values()
    except ValueError:
        return False
    positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    required = sum(a.default is a.empty for a in positional)
    return required >= 3 or (bool(positional) and positional[0].name in ("x", "t"))
