"""A model from a user's function `f(x, a, b, ...)`."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from numbers import Real
from typing import Any

import numpy as np
from toolz import curry

from fitops.models.base import Columns, Model
from fitops.support.arrays import Array
from fitops.support.errors import require_callable
from fitops.support.expression import Function, show, show_call, signature_of

_Parameter = inspect.Parameter
# What Python and NumPy say when one number is used as several.
_WANTS_A_VECTOR = (
    "index to scalar",
    "not subscriptable",
    "iterable",
    "has no len",
    "0-d array",
    "unsized",
)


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


class NeedsStart(TypeError):
    """The model takes any number of parameters, and nothing has said how many."""


@dataclass(frozen=True, repr=False)
class Formula(Model):
    lists_functions = True
    function: Function
    _: KW_ONLY
    count: int = 0  # of the parameters, if its last argument holds several
    called: Function | None = field(default=None, compare=False)  # in the function's place
    arguments: tuple[_Parameter, ...] = field(default=(), compare=False)  # those that are fitted
    leading: int = field(default=0, compare=False)  # how many of them go by position

    def __post_init__(self) -> None:
        if not self.arguments:
            given = _arguments_of(self.function)
            fitted = _fitted_arguments(self.function, given)
            vars(self).update(arguments=fitted, leading=_leading(self.function, given, fitted))

    def __reduce__(self) -> str | tuple[object, ...]:
        return Formula, (self.function,), {"count": self.count, "called": self.called}

    def __repr__(self) -> str:
        return show_call("model", self.function)

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return replace(self, called=change(self.called or _uncurried(self.function)))

    def sized(self, count: int) -> Model:
        several = self.is_variadic or (len(self.arguments) == 1 and count > 1)
        return self.with_count(count) if several and not self.count else self

    def with_count(self, count: int) -> "Formula":
        return replace(self, count=max(count, len(self.arguments)))

    @property
    def is_variadic(self) -> bool:
        return self.arguments[-1].kind is _Parameter.VAR_POSITIONAL

    @property
    def title(self) -> str:
        name = getattr(getattr(self.function, "func", self.function), "__name__", "")
        return name if name.isidentifier() else "f"

    def names(self, columns: Columns) -> tuple[str, ...]:
        *first, last = (argument.name for argument in self.arguments)
        if self.count:
            return (*first, *(f"{last}{j}" for j in range(self.count - len(first))))
        if self.is_variadic:
            raise self._needs_start()
        return (*first, last)

    def _needs_start(self) -> NeedsStart:
        return NeedsStart(
            f"{show(self.function)} takes its parameters in {self.arguments[-1].name}, so it does "
            "not say how many there are. Give start= with a value for each, or name them: "
            "f(x, a, b)."
        )

    def starts(self, columns: Columns) -> dict[str, float]:
        return {a.name: float(a.default) for a in self.arguments if a.default is not a.empty}

    def formula(self, columns: Columns) -> Function:
        return self._positional

    @cached_property
    def _positional(self) -> Function:
        function = self.called or _uncurried(self.function)
        if self.is_variadic:
            return function
        if self.count:
            return lambda x, *params: function(x, _as_vector(params))
        count = self.leading
        keywords = self.names(None)[count:]

        def call(x: object, *params: object) -> object:
            try:
                return function(x, *params[:count], **dict(zip(keywords, params[count:])))
            except (TypeError, IndexError) as error:
                if len(params) == 1 and any(sign in str(error) for sign in _WANTS_A_VECTOR):
                    raise self._needs_start() from error
                raise

        return call


def is_open_ended(model: Model) -> bool:
    """Whether a start may yet say that it has more parameters."""
    if type(model) is not Formula or model.count:
        return False
    return model.is_variadic or len(model.arguments) == 1


def _as_vector(params: tuple[object, ...]) -> Array:
    vector = np.empty(len(params), float if all(isinstance(p, float) for p in params) else object)
    for j, param in enumerate(params):
        vector[j] = param
    return vector


def _leading(function: Function, given: list[_Parameter], fitted: tuple[_Parameter, ...]) -> int:
    """How many go by position: those before the first constant, which a decorator may insist on."""
    outer = _uncurried(function)
    if (
        hasattr(outer, "__wrapped__")
        and inspect.isfunction(outer)
        and outer.__code__.co_argcount < 2
        and not outer.__code__.co_flags & inspect.CO_VARARGS
    ):
        return 0  # a decorator that passes on only keywords
    pairs = zip(given[1:], fitted)
    by_position = (own is arg and own.kind < _Parameter.VAR_POSITIONAL for own, arg in pairs)
    return sum(takewhile(bool, by_position))


def _uncurried(function: Any) -> Any:
    """A curried function would swallow the model's own TypeErrors."""
    if isinstance(function, curry):
        return partial(function.func, *function.args, **function.keywords)
    return function


def _arguments_of(function: Function) -> list[_Parameter]:
    function = _uncurried(function)
    try:
        return list(signature_of(getattr(function, "pyfunc", function)).parameters.values())
    except ValueError:
        return []


def _fitted_arguments(function: Function, arguments: list[_Parameter]) -> tuple[_Parameter, ...]:
    variadic = [a for a in arguments if a.kind is a.VAR_POSITIONAL]
    if variadic:  # x may be the first of them
        return (*arguments[1 : arguments.index(variadic[0])], *variadic)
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
        arguments = signature_of(_uncurried(function)).parameters.values()
    except ValueError:
        return False
    positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    required = sum(a.default is a.empty for a in positional)
    return required >= 3 or (bool(positional) and positional[0].name in ("x", "t"))
