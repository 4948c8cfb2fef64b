"""The APL operators that toolz lacks. Its `compose` is atop, and its `curry` is bind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.support.errors import require_callable, require_count
from fitops.support.expression import Expression, Function

MAX_APPLICATIONS = 100_000


class _Combinator(Expression):
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "times":
                require_callable(f"{self.spelling}'s {name}", value)


@dataclass(frozen=True, repr=False)
class over(_Combinator):
    """`f⍥g`: prepare each argument with `g`, then apply `f`.

    >>> over(max, abs)(-3, 2)
    3
    """

    spelling = "over"
    f: Function
    g: Function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.f(*map(self.g, args), **options)


@dataclass(frozen=True, repr=False)
class fork(_Combinator):
    """The train `(f g h)`: apply `f` and `h` to the arguments, and join the results with `g`.

    >>> from operator import truediv
    >>> fork(sum, truediv, len)([1, 2, 6])
    3.0
    """

    spelling = "fork"
    f: Function
    g: Function
    h: Function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.g(self.f(*args, **options), self.h(*args, **options))


@dataclass(frozen=True, repr=False)
class beside(_Combinator):
    """`f∘g`: prepare only the last argument with `g`, then apply `f`.

    >>> from operator import sub
    >>> beside(sub, abs)(-3, -2)
    -5
    """

    spelling = "beside"
    f: Function
    g: Function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.f(*args[:-1], self.g(args[-1]), **options)


@dataclass(frozen=True, repr=False)
class commute(_Combinator):
    """`f⍨`: swap two arguments, or use a single one twice.

    >>> commute(pow)(2, 3), commute(pow)(3)
    (9, 27)
    """

    spelling = "commute"
    f: Function

    def __call__(self, first: Any, /, *rest: Any, **options: Any) -> Any:
        second, *others = rest or (first,)
        return self.f(second, first, *others, **options)


@dataclass(frozen=True, repr=False)
class under(_Combinator):
    """`f⍢g`: prepare each argument with `g`, apply `f`, and undo `g` with its `inverse`.

    >>> import numpy as np
    >>> float(under(np.mean, np.log2, np.exp2)([2, 8]))
    4.0
    """

    spelling = "under"
    f: Function
    g: Function
    inverse: Function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.inverse(over(self.f, self.g)(*args, **options))


@dataclass(frozen=True, repr=False)
class power(_Combinator):
    """`f⍣times`: apply `f` that many times or, given a function, until `times(new, old)`.

    The last argument is the one that changes; any before it go to every application.

    >>> power(lambda n: 2 * n, 10)(1)
    1024
    >>> import numpy as np
    >>> float(power(np.cos, np.isclose)(1.0).round(3))
    0.739
    """

    spelling = "power"
    f: Function
    times: int | Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.times):
            require_count("times", self.times, least=0)

    def __call__(self, *args: Any, **options: Any) -> Any:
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
