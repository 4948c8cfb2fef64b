"""Call a user's function on real rows of x, and check what it returns.

The function gets a private copy of x, whose columns can be read by name if they have names. One
that takes only numbers, because it uses `math` or `if`, is called once for each row. The result is
checked to have one real prediction a row, with a message that says what to change if it has not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import FitError, SeveralOutputs, suggestion


class _NamedColumns(np.ndarray[tuple[int, ...], np.dtype[np.float64]]):
    """A DataFrame's values, for models that say `x["dose"]` and those that say `x[:, 0]`."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise FitError(f"x has no column {key!r}. {suggestion(key, self.names)}")
        return np.asarray(self)[(..., self.names.index(key)) if isinstance(key, str) else key]

    def __getattr__(self, name: str) -> object:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]


def as_argument(x: Array, names: tuple[str, ...] | None) -> Array:
    """x as a model receives it: a copy, since the model may write to it, with named columns."""
    if names is None or x.ndim == 1:
        return x.copy()
    table = x.copy().view(_NamedColumns)
    table.names = names
    return table


def call_on_rows(
    function: Callable[[Any], object], x: Array, names: tuple[str, ...] | None
) -> Array:
    """One prediction for each row of x, point by point if the function takes only numbers."""
    try:
        values = function(as_argument(x, names))
    except (TypeError, ValueError) as error:
        if not any(fragment in str(error) for fragment in _SCALAR_ONLY_MESSAGES):
            raise
        values = [function(point) for point in x.tolist()]
    return as_predictions(values, len(x))


# Parts of what Python and NumPy say when an array is used where only one number will do.
_SCALAR_ONLY_MESSAGES = (
    "converted to Python scalars",
    "truth value of an array",
    "must be real number",
)


def as_predictions(values: Any, n: int) -> Array:
    """What a model or curve returned, as floats of shape (n,), with NaN where it is masked.

    A single number is repeated. A column of shape (n, 1) is flattened, since subtracting it from y
    would broadcast to n × n. Any other shape raises `FitError`.
    """
    predictions = np.ma.filled(values, np.nan) if hasattr(values, "filled") else np.asarray(values)
    if predictions.dtype.kind == "c":
        raise FitError("The model returned complex numbers; return their real part or modulus.")
    if predictions.dtype.kind != "f":
        if values is None:
            raise FitError("The model returned None. Does it end with a return statement?")
        predictions = predictions.astype(float)
    if predictions.shape == (n,):
        return predictions
    if predictions.shape not in ((), (n, 1)):
        message = (
            f"The model must return one prediction a row, in shape ({n},), "
            f"but it returned shape {predictions.shape}."
        )
        if predictions.shape[:-1] == (n,):
            raise SeveralOutputs(
                f"{message} If those are outputs, give y that shape. With y of shape (curves, "
                "rows, outputs), write each(f)(x, y, axis=(1, 2))."
            )
        raise FitError(message)
    return np.broadcast_to(predictions.reshape(-1), (n,))
