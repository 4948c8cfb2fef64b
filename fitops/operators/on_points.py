"""`on_points`: take `(x, y)` pairs, so that a fitter can end a pipeline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fitops.data.inputs.containers import columns_of, is_frame
from fitops.support.errors import FitError, Status, require_callable
from fitops.support.expression import Expression

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class on_points(Expression, Generic[T]):
    """Make a function of `(x, y)` take one iterable of `(x, y)` pairs.

    >>> from toolz import pipe
    >>> from fitops import linear_fit
    >>> pipe([1, 3, 5], enumerate, on_points(linear_fit))
    Fit(intercept=1, slope=2)
    """

    spelling = "on_points"
    f: Callable[..., T]

    def __post_init__(self) -> None:
        require_callable("The argument of on_points", self.f)

    def __call__(self, points: Iterable[Any], *args: Any, **options: Any) -> T:
        if is_frame(points) and len(columns := columns_of(points)) == 2:
            return self.f(*columns, *args, **options)
        pairs = list([columns] if is_frame(points) else points)
        if not pairs:
            raise FitError("There are no points: the iterable is empty.", Status.TOO_FEW_POINTS)
        try:
            xs, ys = zip(*pairs, strict=True)
        except (TypeError, ValueError):
            raise FitError("on_points needs (x, y) pairs, such as zip(x, y) gives.") from None
        return self.f(_as_column(xs), _as_column(ys), *args, **options)


def _as_column(values: tuple[Any, ...]) -> Any:
    """An array where that loses nothing, since a plain function may expect one."""
    plain = all(issubclass(kind, int | float | np.number) for kind in set(map(type, values)))
    real = not isinstance(values[0], np.timedelta64 | np.complexfloating)
    return np.array(values, float) if plain and real else list(values)
