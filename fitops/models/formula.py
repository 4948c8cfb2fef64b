"""Make a model from a user's function `f(x, a, b, ...)`, by reading its signature.

The first argument is x. Each later one is a parameter to fit, unless `partial` has bound it by
keyword or its default is not a number. The forms `f(x, *p)` and `f(x, p)` do not say how many
parameters there are, so such a model is *open-ended* until a start or a call gives the count.
"""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from itertools import takewhile
from numbers import Real

import numpy as np
from toolz import curry

from fitops.models.base import Columns, Model
from fitops.support.arrays import Array
from fitops.support.errors import require_callable
from fitops.support.expression import Function, show, show_call, signature_of

_Parameter = inspect.Parameter
# Parts of what Python and NumPy say when a number is used as a vector. They show that the `p` of
# `f(x, p)` stands for several parameters.
_VECTOR_MESSAGES = (
    "index to scalar",
    "not subscriptable",
    "iterable",
    "has no len",
    "0-d array",
    "unsized",
)


def model(f: Callable[..., object]) -> Model:
    """Turn a function `f(x, a, b, ...)` into a model with named parameters.

    `least_squares` takes such a function as it is. Wrap it when you want to add it to another
    model, multiply it by one, or call it as `(params, x)`.

    Parameters
    ----------
    f : callable
        The formula, with x first. Its other arguments are the parameters, and numeric defaults are
        their starting values. Arguments with other defaults, or bound by `partial`, are constants.
        `f(x, *p)` and `f(x, p)` take any number of parameters, named `p0`, `p1` and so on; to fit
        one, give a `start` of that length.

    Returns
    -------
    Model
        Call it as `(params, x)`, with the parameters in order, by name or in a `Fit`, to get one
        prediction for each row of x. If `f` is already a model, it is returned as it is.

    Raises
    ------
    TypeError
        If `f` is not callable, or has no parameters to fit.

    Notes
    -----
    If x has several columns, read them as `x[:, 0]`, or as `x["dose"]` for a DataFrame. The
    function gets its own copy of x.

    A formula made of arithmetic, NumPy's ufuncs, `np.where`, `np.clip` and common `scipy.special`
    functions is fitted on all curves at once, with exact derivatives. One that reads all of x, as
    `x.mean()` does, still has exact derivatives. Anything else, such as `math`, `if` or an ODE
    solver, works too, but is called for one curve at a time and differentiated numerically.

    Examples
    --------
    >>> from fitops import constant, least_squares, model
    >>> growth = model(lambda t, size, rate: size * 2 ** (rate * t))
    >>> growth((3, 1), [0, 1, 2])
    array([ 3.,  6., 12.])
    >>> least_squares(growth + constant)([0, 1, 2, 3, 4, 5], [13, 16, 22, 34, 58, 106])
    Fit(size=3, rate=1, level=10)
    """
    if isinstance(f, Model):
        return f
    require_callable("A model", f)
    return Formula(f)


class NeedsStart(TypeError):
    """The model takes any number of parameters, and nothing has said how many."""


@dataclass(frozen=True, repr=False)
class Formula(Model):
    """The model of a function `f(x, a, b, ...)`. Two are equal if their function and count are."""

    lists_functions = True
    function: Function
    _: KW_ONLY
    count: int = 0  # the number of parameters if the last argument holds several, and otherwise 0
    # What is run in the function's place, such as a snapshot of it. The names stay the same.
    called: Function | None = field(default=None, compare=False)
    arguments: tuple[_Parameter, ...] = field(default=(), compare=False)  # those that are fitted
    n_positional: int = field(default=0, compare=False)  # how many of them go by position

    def __post_init__(self) -> None:
        if not self.arguments:
            given = _arguments_of(self.function)
            fitted = _fitted_arguments(self.function, given)
            # The dataclass is frozen, so its fields cannot be assigned in the usual way.
            vars(self).update(
                arguments=fitted, n_positional=_count_positional(self.function, given, fitted)
            )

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
        """The model with `count` parameters, its last argument holding all that have no other."""
        return replace(self, count=max(count, len(self.arguments)))

    @property
    def is_variadic(self) -> bool:
        """Whether the function has the form `f(x, ..., *p)`."""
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
        """The function as `f(x, *params)`, whether it wants keywords, a vector or positions."""
        function = self.called or _uncurried(self.function)
        if self.is_variadic:
            return function
        if self.count:
            return lambda x, *params: function(x, _as_vector(params))
        count = self.n_positional
        keywords = self.names(None)[count:]

        def call(x: object, *params: object) -> object:
            try:
                return function(x, *params[:count], **dict(zip(keywords, params[count:])))
            except (TypeError, IndexError) as error:
                if len(params) == 1 and any(
                    fragment in str(error) for fragment in _VECTOR_MESSAGES
                ):
                    raise self._needs_start() from error
                raise

        return call


def is_open_ended(model: Model) -> bool:
    """Whether the model is `f(x, *p)` or may be `f(x, p)`, with the length of p not yet given."""
    if type(model) is not Formula or model.count:
        return False
    return model.is_variadic or len(model.arguments) == 1


def _as_vector(params: tuple[object, ...]) -> Array:
    """The parameters as one array: of floats, or of objects if some are symbols."""
    vector = np.empty(len(params), float if all(isinstance(p, float) for p in params) else object)
    for j, param in enumerate(params):
        vector[j] = param
    return vector


def _count_positional(
    function: Function, given: list[_Parameter], fitted: tuple[_Parameter, ...]
) -> int:
    """How many parameters to pass by position; the rest go by keyword.

    All those before the first constant or keyword-only argument go by position, since a decorator
    around the function may not accept keywords.
    """
    outer = _uncurried(function)
    if (
        hasattr(outer, "__wrapped__")
        and inspect.isfunction(outer)
        and outer.__code__.co_argcount < 2
        and not outer.__code__.co_flags & inspect.CO_VARARGS
    ):
        return 0  # a decorator that passes on only keywords
    pairs = zip(given[1:], fitted)
    by_position = (
        declared is arg and declared.kind < _Parameter.VAR_POSITIONAL for declared, arg in pairs
    )
    return sum(takewhile(bool, by_position))


def _uncurried(function: Function) -> Function:
    """A curried function as a `partial`, since `curry` would swallow the model's TypeErrors."""
    if isinstance(function, curry):
        return partial(function.func, *function.args, **function.keywords)
    return function


def _arguments_of(function: Function) -> list[_Parameter]:
    """The function's arguments, looking inside `np.vectorize`; none if it has no signature."""
    function = _uncurried(function)
    try:
        return list(signature_of(getattr(function, "pyfunc", function)).parameters.values())
    except ValueError:
        return []


def _fitted_arguments(function: Function, arguments: list[_Parameter]) -> tuple[_Parameter, ...]:
    """The arguments that are parameters to fit: neither x nor a constant."""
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


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def is_scipy_form(function: Callable[..., object]) -> bool:
    """Whether a function looks like `f(x, a, b)` rather than `f(params, x)`.

    It does if it requires three or more positional arguments, or its first is named `x` or `t`.
    """
    try:
        arguments = signature_of(_uncurried(function)).parameters.values()
    except ValueError:
        return False
    positional = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    required = sum(a.default is a.empty for a in positional)
    return required >= 3 or (bool(positional) and positional[0].name in ("x", "t"))
