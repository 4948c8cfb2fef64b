"""Call a user's formula on rows of x, and check what it returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import FitError, SeveralOutputs, suggestion


class _NamedColumns(np.ndarray[Any, Any]):
    """A DataFrame's values, for models that say `x["dose"]` and those that say `x[:, 0]`."""

    names: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise FitError(f"x has no column {key!r}. {suggestion(key, self.names)}")
        return np.asarray(self)[(..., self.names.index(key)) if isinstance(key, str) else key]

    def __getattr__(self, name: str) -> Any:
        if name not in self.names:
            raise AttributeError(name)
        return self[name]


def as_argument(x: Array, names: tuple[str, ...] | None) -> Array:
    """A copy, since a model may write to its x."""
    if names is None or x.ndim == 1:
        return x.copy()
    table = x.copy().view(_NamedColumns)
    table.names = names
    return table


def call_on_rows(function: Callable[[Any], Any], x: Array, names: tuple[str, ...] | None) -> Array:
    """One prediction for each row of x, point by point if the function takes only numbers."""
    try:
        values = function(as_argument(x, names))
    except (TypeError, ValueError) as error:
        if not any(sign in str(error) for sign in _WANTS_SCALARS):
            raise
        values = [function(point) for point in x.tolist()]
    return as_predictions(values, len(x))


_WANTS_SCALARS = ("converted to Python scalars", "truth value of an array", "must be real number")


def as_predictions(values: Any, n: int) -> Array:
    """Check what a model or curve returned, so that nothing broadcasts to n × n."""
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
