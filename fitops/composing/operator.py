"""`batch_operator`: a function of a fitter and a batch becomes an operator on fitters."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from toolz import curry

from fitops.composing.applied import Applied, Rules, Settings, Spread
from fitops.composing.ladder import Rung, belongs_inside
from fitops.composing.lifting.plain import Plain
from fitops.composing.lifting.plug_ins import PlugIn
from fitops.composing.protocol import Fitter, FittingFunction, Native
from fitops.data.batch import Batch
from fitops.data.inputs.gate import GATE_OPTIONS
from fitops.models import Model
from fitops.results.solutions.solution import Solution
from fitops.support.errors import require_callable, suggestion
from fitops.support.expression import show, show_call, signature_of

P = ParamSpec("P")
R = TypeVar("R")
_Parameter = inspect.Parameter


class Operator(Generic[P, R]):
    """Takes a fitting function and settings. Given only keywords, it waits for the function."""

    __name__: str
    __qualname__: str

    def __init__(self, definition: Callable[..., Any], rules: Rules) -> None:
        update_wrapper(self, definition)
        self.definition, self.rules, self.spreads = definition, rules, rules.rung is Rung.MANY
        own = list(signature_of(definition).parameters.values())[1 if self.spreads else 2 :]
        self._settings = inspect.Signature(own)
        first = _Parameter("fitting_fn", _Parameter.POSITIONAL_OR_KEYWORD)
        self.__signature__ = inspect.Signature([first, *own])

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, fitting_fn: FittingFunction, *args: P.args, **settings: P.kwargs
    ) -> R: ...
    @overload
    def __call__(self, *args: P.args, **settings: P.kwargs) -> Callable[[FittingFunction], R]: ...
    def __call__(self, *args: Any, **settings: Any) -> Any:
        if not args and "fitting_fn" not in settings:
            self._bound((), settings, self._settings.bind_partial)
            return partial(self, **settings)
        fitting_fn, *rest = args or [settings.pop("fitting_fn")]
        return self.apply(fitting_fn, self._bound(rest, settings, self._settings.bind))

    def _bound(self, args: Any, keywords: Settings, bind: Callable[..., Any]) -> Settings:
        try:
            bound = bind(*args, **keywords)
        except TypeError as error:
            unknown = [name for name in keywords if name not in self._settings.parameters]
            hint = suggestion(unknown[0], self._settings.parameters) if unknown else ""
            raise TypeError(f"{self.__name__}: {error}. {hint}".strip()) from None
        bound.apply_defaults()
        settings: Settings = dict(bound.arguments)
        for name, parameter in self._settings.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                settings |= settings.pop(name)
        return settings

    def apply(self, fitting_fn: Any, settings: Settings) -> Any:
        """Around the fitting function or, where the ladder says so, inside it."""
        if _is_bound(fitting_fn) and isinstance(fitting_fn.func, Spread):
            return partial(self.apply(fitting_fn.func, settings), **fitting_fn.keywords)
        spread = isinstance(fitting_fn, Spread)
        inner: Any = fitting_fn if spread else lift(fitting_fn, self.__name__)
        if belongs_inside(self.rules.rung, inner) or (spread and not self.spreads):
            return inner.rebuilt(lambda part: self.apply(part, settings))
        if self.rules.build:
            return self.rules.build(inner, **settings)
        prepare = self.rules.prepare
        prepared = prepare(inner, **settings) if prepare else (inner, settings)
        written = None if prepared[1].keys() == settings.keys() else (inner, settings)
        return (Spread if self.spreads else Applied)(self, *prepared, written)

    def spelled(self, inner: object, settings: Settings) -> str:
        """The call that would build it: a required setting by position, another by keyword."""
        if self.rules.spelling:
            return self.rules.spelling(inner, **settings)
        defaults = {name: p.default for name, p in self._settings.parameters.items()}
        required = [
            name
            for name, p in self._settings.parameters.items()
            if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        keywords = {
            name: value
            for name, value in settings.items()
            if name not in required and show(value) != show(defaults.get(name, _Parameter.empty))
        }
        return show_call(self.__name__, inner, *map(settings.get, required), **keywords)

    def __repr__(self) -> str:
        return self.__name__

    def __reduce__(self) -> str | tuple[object, ...]:
        """By name, as a function is; or as its definition, which a cluster can take whole."""
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            if self.__module__ != "__main__":
                return str(self.__qualname__)
            self.definition.__qualname__ = f"{self.__qualname__}.definition"
        return Operator, (self.definition, self.rules)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self.definition is other.definition

    def __hash__(self) -> int:
        return hash(self.definition)


def batch_operator(
    definition: Callable[Concatenate[Any, Batch, P], Solution],
) -> Operator[P, Fitter]:
    """Make an operator on fitters from a function `(fit, batch, ...)` that returns `fit(...)`.

    `batch.y` is (members, rows). `fit(batch, omit=flags)` fits every member, less the flagged
    rows, and its result has `predict(batch)` and `params`. `batch.replace(y=...)` gives other data.
    The operator stays where you put it: no other is moved across it, but `each` and its kin.

    >>> from fitops import linear_fit
    >>> @batch_operator
    ... def up_to(fit, batch, limit):
    ...     return fit(batch, omit=batch.x > limit)
    >>> up_to(linear_fit, 2)([0, 1, 2, 3], [1, 3, 5, 99])
    Fit(intercept=1, slope=2)
    """
    require_callable("The argument of batch_operator", definition)
    kinds = [p.kind for p in signature_of(definition).parameters.values()]
    takes_batch = len(kinds) > 1 and kinds[1] <= _Parameter.POSITIONAL_OR_KEYWORD
    if not takes_batch or _Parameter.VAR_POSITIONAL in kinds:
        raise TypeError(
            f"{show(definition)} must take (fit, batch), then any settings, each with a name."
        )
    return Operator(definition, Rules())


def nested_by(
    rules: Rules,
) -> Callable[[Callable[Concatenate[Any, Batch, P], Solution]], Operator[P, Fitter]]:
    """`batch_operator`, for an operator of ours, which has a rung on the ladder."""
    return lambda definition: Operator(definition, rules)


def spreading(
    prepare: Callable[..., tuple[Any, Settings]],
) -> Callable[[Callable[Concatenate[Any, P], Callable[..., R]]], Operator[P, Spread[R]]]:
    """Make an operator from a function of a fitter that returns the call which makes many fits."""
    return lambda definition: Operator(definition, Rules(Rung.MANY, prepare=prepare))


def lift(fitting_fn: Any, operator: str) -> Fitter:
    """Any fitting function as a fitter, for the `operator` of that name to use."""
    if isinstance(fitting_fn, Fitter):
        return fitting_fn if isinstance(fitting_fn, Native) else PlugIn(fitting_fn)
    if isinstance(fitting_fn, Model):
        raise TypeError(
            f"{fitting_fn} is a model. To fit it, use {operator}(least_squares({fitting_fn}))."
        )
    require_callable(f"The first argument of {operator}", fitting_fn)
    if _is_bound(fitting_fn):
        function, options = fitting_fn.func, dict(fitting_fn.keywords)
        gated = options.keys() & GATE_OPTIONS
        if isinstance(function, Fitter) or gated or isinstance(fitting_fn, curry):
            inner = lift(function, operator)
            return Applied(_partial, inner, options) if options else inner
    return Plain(fitting_fn)


def _is_bound(function: Any) -> bool:
    return isinstance(function, partial | curry) and not function.args


@nested_by(
    Rules(
        Rung.OPTIONS,
        once=True,
        binds_options=True,
        unstreamable=lambda **options: None,
        spelling=partial(show_call, "partial"),
    )
)
def _partial(fit: Callable[[Batch], Solution], batch: Batch, /, **options: object) -> Solution:
    """A fitter with options bound by `functools.partial` or `toolz.curry`."""
    return fit(batch)
