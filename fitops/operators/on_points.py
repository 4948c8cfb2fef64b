"""`on_points`: make a function of `(x, y)` take one iterable of `(x, y)` pairs.

A pipeline hands one value from each step to the next, so this lets a fitter end one. Unlike the
other operators it knows nothing of batches: it only unzips the pairs and calls the function.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fitops.data.inputs.containers import columns_of, is_frame
from fitops.support.arrays import Array
from fitops.support.errors import FitError, Status, require_callable
from fitops.support.expression import Expression

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class on_points(Expression, Generic[T]):
    """Make a function of `(x, y)` take one iterable of `(x, y)` pairs.

    Use it where the data comes as points, as from `zip`, `enumerate` or `dict.items`, or to end a
    pipeline with a fit. Its result is not a fitter, so apply any other operators inside it.

    Parameters
    ----------
    f : callable
        A function of `(x, y, ...)`, such as a fitter.

    Returns
    -------
    callable
        `(points, *args, **options)`, which returns `f(x, y, *args, **options)`. `points` is an
        iterable of pairs, which is read once, or a DataFrame with two columns, x and then y. From
        pairs, `f` gets a float array for a column of real numbers, and a list for any other.

    Raises
    ------
    FitError
        From the call, if there are no points, or if they are not pairs.

    Examples
    --------
    >>> from toolz import pipe
    >>> from fitops import linear_fit, on_points
    >>> on_points(linear_fit)([(1, 2), (2, 4), (3, 6)], intercept=0)
    Fit(intercept=0, slope=2)
    >>> pipe([1, 3, 5], enumerate, on_points(linear_fit))
    Fit(intercept=1, slope=2)
    """

    spelling = "on_points"
    f: Callable[..., T]

    def __post_init__(self) -> None:
        require_callable("The argument of on_points", self.f)

    def __call__(self, points: Iterable[Any], *args: object, **options: object) -> T:
        """Split the `points` into x and y, and return `f(x, y, *args, **options)`."""
        if is_frame(points) and len(columns := columns_of(points)) == 2:
            return self.f(*columns, *args, **options)
        # A frame of any other width becomes one item that is not a pair, and is refused below.
        pairs = list([columns] if is_frame(points) else points)
        if not pairs:
            raise FitError("There are no points: the iterable is empty.", Status.TOO_FEW_POINTS)
        try:
            xs, ys = zip(*pairs, strict=True)
        except (TypeError, ValueError):
            raise FitError("on_points needs (x, y) pairs, such as zip(x, y) gives.") from None
        return self.f(_as_column(xs), _as_column(ys), *args, **options)


def _as_column(values: tuple[object, ...]) -> Array | list[object]:
    """Real numbers as a float array, which a plain function may expect; anything else as a list."""
    numeric = all(issubclass(kind, int | float | np.number) for kind in set(map(type, values)))
    real = not isinstance(values[0], np.timedelta64 | np.complexfloating)  # both are np.number
    return np.array(values, float) if numeric and real else list(values)
