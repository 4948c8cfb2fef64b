"""The APL operators that toolz lacks. Its `compose` is APL's atop, and its `curry` is bind.

They combine any functions, and know nothing of fitting. Each is a frozen dataclass and not a
closure, so that it prints as it was written, compares equal to its like, and pickles.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.support.errors import require_callable, require_count
from fitops.support.expression import Expression, Function

MAX_APPLICATIONS = 100_000  # so that an iteration which never settles ends in an error


class _Combinator(Expression):
    """Checks its arguments when it is built, so that a mistake shows where it was made."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "times":
                require_callable(f"{self.spelling}'s {name}", value)


@dataclass(frozen=True, repr=False)
class over(_Combinator):
    """APL's `f⍥g`: prepare each argument with `g`, then apply `f`.

    Parameters
    ----------
    f : callable
        Gets the prepared arguments, and any keywords as they are.
    g : callable
        Gets one argument at a time.

    Returns
    -------
    callable
        `(a, b, ...) -> f(g(a), g(b), ...)`.

    Examples
    --------
    >>> over(max, abs)(-3, 2)
    3
    """

    spelling = "over"
    f: Function
    g: Function

    def __call__(self, *args: object, **options: object) -> Any:
        return self.f(*map(self.g, args), **options)


@dataclass(frozen=True, repr=False)
class fork(_Combinator):
    """APL's train `(f g h)`: apply `f` and `h` to the arguments, and join the two with `g`.

    Parameters
    ----------
    f, h : callable
        Each gets all the arguments and keywords of the call.
    g : callable
        Gets the result of `f`, then that of `h`.

    Returns
    -------
    callable
        `(*args) -> g(f(*args), h(*args))`.

    Examples
    --------
    >>> from operator import truediv
    >>> fork(sum, truediv, len)([1, 2, 6])
    3.0
    """

    spelling = "fork"
    f: Function
    g: Function
    h: Function

    def __call__(self, *args: object, **options: object) -> Any:
        return self.g(self.f(*args, **options), self.h(*args, **options))


@dataclass(frozen=True, repr=False)
class beside(_Combinator):
    """APL's `f∘g`: prepare only the last argument with `g`, then apply `f`.

    Parameters
    ----------
    f : callable
        Gets all the arguments and keywords.
    g : callable
        Gets the last positional argument.

    Returns
    -------
    callable
        `(a, b) -> f(a, g(b))`.

    Examples
    --------
    >>> from operator import sub
    >>> beside(sub, abs)(-3, -2)
    -5
    """

    spelling = "beside"
    f: Function
    g: Function

    def __call__(self, *args: object, **options: object) -> Any:
        return self.f(*args[:-1], self.g(args[-1]), **options)


@dataclass(frozen=True, repr=False)
class commute(_Combinator):
    """APL's `f⍨`: swap the first two arguments, or use a single one twice.

    Parameters
    ----------
    f : callable
        A function of at least two arguments.

    Returns
    -------
    callable
        `(a, b, ...) -> f(b, a, ...)`, and `(a) -> f(a, a)`.

    Examples
    --------
    >>> commute(pow)(2, 3), commute(pow)(3)
    (9, 27)
    """

    spelling = "commute"
    f: Function

    def __call__(self, first: object, /, *rest: object, **options: object) -> Any:
        second, *others = rest or (first,)
        return self.f(second, first, *others, **options)


@dataclass(frozen=True, repr=False)
class under(_Combinator):
    """APL's `f⍢g`: prepare each argument with `g`, apply `f`, and undo `g`.

    Parameters
    ----------
    f : callable
        Gets the prepared arguments, and any keywords as they are.
    g : callable
        Gets one argument at a time.
    inverse : callable
        Undoes `g`. It gets the result of `f`.

    Returns
    -------
    callable
        `(a, b, ...) -> inverse(f(g(a), g(b), ...))`.

    Notes
    -----
    To fit in other units, use `transformed`, which also carries errors and predictions back.

    Examples
    --------
    >>> import numpy as np
    >>> float(under(np.mean, np.log2, np.exp2)([2, 8]))  # the geometric mean
    4.0
    """

    spelling = "under"
    f: Function
    g: Function
    inverse: Function

    def __call__(self, *args: object, **options: object) -> Any:
        return self.inverse(over(self.f, self.g)(*args, **options))


@dataclass(frozen=True, repr=False)
class power(_Combinator):
    """APL's `f⍣times`: apply `f` again and again, each time to its last result.

    Parameters
    ----------
    f : callable
        Its last argument is the one that changes. Any before it go to every application.
    times : int or callable
        How often to apply `f`; or a test `times(new, old)`, which stops it once it is all true.

    Returns
    -------
    callable
        `(*fixed, value) -> f(*fixed, f(*fixed, ... value))`.

    Notes
    -----
    If the test is not met in 100,000 applications, the call raises ValueError.

    Examples
    --------
    >>> power(lambda n: 2 * n, 10)(1)
    1024
    >>> import numpy as np
    >>> float(power(np.cos, np.isclose)(1.0).round(3))
    0.739
    """

    spelling = "power"
    f: Function
    times: int | Function

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.times):
            require_count("times", self.times, least=0)

    def __call__(self, *args: object, **options: object) -> Any:
        *fixed, value = args
        if not callable(self.times):
            for _ in range(self.times):
                value = self.f(*fixed, value, **options)
            return value
        for _ in range(MAX_APPLICATIONS):
            value, old = self.f(*fixed, value, **options), value
            if np.all(self.times(value, old)):
                return value
        raise ValueError(f"{self} did not settle in {MAX_APPLICATIONS:,} applications.")
