"""`batch_operator`: a function of a fitter and a batch becomes an operator on fitters.

An operator is defined as `definition(fit, batch, settings...)`, and users call it as
`operator(fitting_fn, settings...)`. `Operator` joins the two forms: it checks the settings, turns
the fitting function into a `Fitter` (`lift`), and nests itself in the order that `ladder.py` sets.
Users make operators with `batch_operator`. Ours are made with `nested_by`, or with `spreading` if
they make many fits.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeGuard, TypeVar, overload

from toolz import curry

from fitops.composing.applied import Applied, Rules, Settings, Spread
from fitops.composing.ladder import Rung, belongs_inside
from fitops.composing.lifting.plain import Plain
from fitops.composing.lifting.plug_ins import PlugIn
from fitops.composing.protocol import Fitter, FittingFunction, Native
from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.data.inputs.gate import GATE_OPTIONS
from fitops.models import Model
from fitops.results.solutions.solution import Solution
from fitops.support.errors import require_callable, suggestion
from fitops.support.expression import show, show_call, signature_of

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
_Parameter = inspect.Parameter


class Operator(Generic[P, R]):
    """A function from a fitting function and settings to a new fitter.

    Given only keywords, it returns a function that waits for the fitting function. It has the name
    and docstring of its definition, and the signature that users call.
    """

    __name__: str
    __qualname__: str

    def __init__(self, definition: Callable[..., Any], rules: Rules) -> None:
        update_wrapper(self, definition)
        self.definition, self.rules, self.spreads = definition, rules, rules.rung is Rung.MANY
        # The settings follow (fit, batch), or just the fitter in an operator for many fits.
        settings = list(signature_of(definition).parameters.values())[1 if self.spreads else 2 :]
        self._settings = inspect.Signature(settings)
        first = _Parameter("fitting_fn", _Parameter.POSITIONAL_OR_KEYWORD)
        self.__signature__ = inspect.Signature([first, *settings])

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, fitting_fn: FittingFunction, *args: P.args, **settings: P.kwargs
    ) -> R: ...
    @overload
    def __call__(self, *args: P.args, **settings: P.kwargs) -> Callable[[FittingFunction], R]: ...
    def __call__(self, *args: object, **settings: object) -> object:
        if not args and "fitting_fn" not in settings:
            # Binding now reports a misspelt setting where it was written.
            self._bound((), settings, self._settings.bind_partial)
            return partial(self, **settings)
        fitting_fn, *rest = args or [settings.pop("fitting_fn")]
        return self.apply(fitting_fn, self._bound(rest, settings, self._settings.bind))

    def _bound(
        self,
        args: Sequence[object],
        keywords: Settings,
        bind: Callable[..., inspect.BoundArguments],
    ) -> Settings:
        """Every setting by name, with defaults filled in and any `**keywords` merged in.

        `bind` is the signature's `bind`, or its `bind_partial` if settings may still be missing.
        """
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

    def apply(self, fitting_fn: object, settings: Settings) -> Any:
        """Put the operator around the fitting function or, where the ladder says so, inside it.

        Returns a `Fitter`, a `Spread`, or a `partial` of a `Spread` if it was given one.
        """
        if _is_bound(fitting_fn) and isinstance(fitting_fn.func, Spread):
            return partial(self.apply(fitting_fn.func, settings), **fitting_fn.keywords)
        spread = isinstance(fitting_fn, Spread)
        inner: Any = fitting_fn if spread else lift(fitting_fn, self.__name__)
        if belongs_inside(self.rules.rung, inner) or (spread and not self.spreads):
            return inner.rebuilt(lambda part: self.apply(part, settings))
        if self.rules.build:
            return self.rules.build(inner, **settings)
        prepare = self.rules.prepare
        prepared: tuple[Fitter, Settings] = (
            prepare(inner, **settings) if prepare else (inner, settings)
        )
        written = None if prepared[1].keys() == settings.keys() else (inner, settings)
        return (Spread if self.spreads else Applied)(self, *prepared, written)

    def spelled(self, inner: object, settings: Settings) -> str:
        """The call that applies it, as text: required settings by position, others by keyword.

        Settings that are at their defaults are left out.
        """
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
        """Pickle by name, as a function does, if another process can import the operator.

        An operator from a script has no module that a worker could import, so its definition goes
        in its place, which a pickler such as cloudpickle can send whole.
        """
        if getattr(sys.modules.get(self.__module__), self.__qualname__, None) is self:
            if self.__module__ != "__main__":
                return str(self.__qualname__)
            # The definition's own name refers to this operator, so pickle needs another path to it.
            self.definition.__qualname__ = f"{self.__qualname__}.definition"
        return Operator, (self.definition, self.rules)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self.definition is other.definition

    def __hash__(self) -> int:
        return hash(self.definition)


def batch_operator(
    definition: Callable[Concatenate[Any, Batch, P], Solution],
) -> Operator[P, Fitter]:
    """Make an operator on fitters from a function that works on a whole batch of curves.

    Use it as a decorator, for a step of your own around a fit, such as choosing rows or clipping
    outliers. A closure can do the same, but is called once for each curve. A batch operator gets
    many curves (the batch's members) at once, and so runs at array speed under `each`.

    Parameters
    ----------
    definition : callable
        `definition(fit, batch, settings...)`, which returns the result of one of its calls of
        `fit`. Every setting must have a name, so `*args` is not allowed. It can use these:

        `batch.x`, `batch.y`
            Read-only arrays. `y` has shape (members, rows), and `x` broadcasts against it, with
            any columns on a last axis. With several outputs, each cell of y is a row.
        `batch.replace(y=...)`
            The batch with other `x`, `y`, `weights`, `yerr` or `xerr`. If the fit has `yerr`, a
            call that replaces y must also say what `yerr` becomes; so too for x and `xerr`.
        `fit(batch, omit=None, **options)`
            A solution for every member, without the rows that the booleans `omit` flag. An option,
            such as a pin, may be an array with a value for each member.
        `solution.predict(batch)`
            Predictions in shape (members, rows), which are NaN for a member that failed.
        `solution.params[name]`, `solution.usable`
            For each member, a parameter's value, and whether its fit succeeded.

    Returns
    -------
    operator
        Call it as `operator(fitting_fn, settings...)` to get a fitter, and call that as
        `(x, y, **options)`. Given only keywords, the operator waits for its fitting function. It
        nests, prints and pickles as the library's operators do.

    Raises
    ------
    TypeError
        If `definition` does not take `(fit, batch)` and then named settings.

    Notes
    -----
    The operator stays where you put it, and runs for every fit, including each draw, fold and
    refit. No other operator moves across it, except that `each`, `grouped`, `rolling`, `expanding`
    and `streamed` always end outermost. So put what adjusts the data (`robust`, `poisson`,
    `reweighted`, `transformed`) inside it, and what reports (`with_r2`, `bootstrap`) outside.

    `robust`, `poisson`, `reweighted` and a bootstrap of residuals can go around an operator that
    only leaves rows out with `omit=`. They refuse one that changes x, y or the weights. They and
    `transformed` also refuse one that returns scores, resampled errors or a winner.

    A member whose fit fails never stops the others, but an error that the operator raises is for
    its whole batch. To fail one member, omit all its rows. The errors, `rss`, `dof` and `n_points`
    of the result are those of the inner fit.

    Under `shared=` the definition may be run several times, so seed any random numbers inside it.

    Examples
    --------
    >>> from fitops import each, linear_fit
    >>> @batch_operator
    ... def up_to(fit, batch, limit):
    ...     return fit(batch, omit=batch.x > limit)
    >>> up_to(linear_fit, 2)([0, 1, 2, 3], [1, 3, 5, 99])
    Fit(intercept=1, slope=2)
    >>> each(up_to(linear_fit, limit=2))([0, 1, 2, 3], [[1, 3, 5, 99], [0, 3, 6, 99]]).slope
    array([2., 3.])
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
) -> Callable[[Callable[Concatenate[Refit, Batch, P], Solution]], Operator[P, Fitter]]:
    """The decorator for our own operators: `batch_operator`, with `rules` that give it a rung."""
    return lambda definition: Operator(definition, rules)


def spreading(
    prepare: Callable[..., tuple[Fitter, Settings]],
) -> Callable[[Callable[Concatenate[Fitter, P], Callable[..., R]]], Operator[P, Spread[R]]]:
    """The decorator for operators that make many fits, or one fit from many chunks.

    The definition takes `(fitter, settings...)`, and returns the function that users call with
    their data. `prepare` checks the fitter and the settings, as in `Rules`.
    """
    return lambda definition: Operator(definition, Rules(Rung.MANY, prepare=prepare))


def lift(fitting_fn: Any, operator: str) -> Fitter:
    """Turn any fitting function into one of our fitters. `operator` is a name for messages.

    A plug-in becomes a `PlugIn`, and a plain function a `Plain`. Keywords bound with `partial` or
    `curry` become a layer of options, so that a fitter inside keeps its model and its speed. A
    `partial` of a plain function stays whole, unless it binds an option for reading the data.
    """
    if isinstance(fitting_fn, Fitter):
        return fitting_fn if isinstance(fitting_fn, Native) else PlugIn(fitting_fn)
    if isinstance(fitting_fn, Model):
        raise TypeError(
            f"{fitting_fn} is a model. To fit it, use {operator}(least_squares({fitting_fn}))."
        )
    require_callable(f"The first argument of {operator}", fitting_fn)
    if _is_bound(fitting_fn):
        function, options = fitting_fn.func, dict(fitting_fn.keywords)
        reading_options = options.keys() & GATE_OPTIONS
        if isinstance(function, Fitter) or reading_options or isinstance(fitting_fn, curry):
            inner = lift(function, operator)
            return Applied(_partial, inner, options) if options else inner
    return Plain(fitting_fn)


def _is_bound(function: object) -> TypeGuard[partial[object]]:
    """Whether it is a `partial` or a `curry` that binds nothing but keywords."""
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
