"""One Newton step in twice the precision, for linear fits whose rounding would show."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, across, norm
from fitops.batch import Batch
from fitops.linear.solving import Answer
from fitops.linear.triangles import inner

_SPLITTER = 2.0**27 + 1


class Double:
    """An unevaluated sum of two floats, good for about 32 digits (Dekker, 1971)."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None

    def __init__(self, high: Any, low: Any = 0.0) -> None:
        self.high, self.low = high, low

    def __add__(self, other: Any) -> "Double":
        high, low = (other.high, other.low) if isinstance(other, Double) else (other, 0.0)
        total = self.high + high
        taken = total - self.high
        return Double(total, (self.high - (total - taken)) + (high - taken) + (self.low + low))

    def __mul__(self, other: Any) -> "Double":
        high, low = (other.high, other.low) if isinstance(other, Double) else (other, 0.0)
        product = self.high * high
        (a, b), (c, d) = _halves(self.high), _halves(high)
        error = ((a * c - product) + a * d + b * c) + b * d
        return Double(product, error + (self.high * low + self.low * high))

    def rounded(self) -> Any:
        return self.high + self.low

    def total(self) -> Any:
        """The sum along the last axis: leading bits add exactly, and the rest are small."""
        ceiling = np.abs(self.high).max(axis=-1, keepdims=True) * (2 * self.high.shape[-1])
        grid = np.ldexp(1.0, np.frexp(ceiling)[1])
        leading = (self.high + grid) - grid
        return leading.sum(axis=-1) + ((self.high - leading) + self.low).sum(axis=-1)


def _halves(value: Any) -> tuple[Any, Any]:
    spread = _SPLITTER * value
    upper = spread - (spread - value)
    return upper, value - upper


def refined(answer: Answer, batch: Batch, pins: Mapping[int, Entry]) -> Answer:
    """The answer to the data as stored. Where squares overflow, the result is not finite."""
    frame = answer.frame
    basis, origins = frame.basis, [across(origin) for origin in frame.origins]
    x, y = batch.x[0] if len(batch.x) == 1 else batch.x, batch.y[0] if batch.size == 1 else batch.y
    weights = batch.noise.weights()
    if weights is not None and len(weights) == 1:
        weights = weights[0]

    unknowns = [Double(across(value)) for value in (answer.params if pins else frame.coefs)]
    coefs = _moved(basis, unknowns, origins, 1) if pins else unknowns
    offsets = [Double(feature) + -origin for feature, origin in zip(basis.features(x), origins)]
    columns = basis.expand(offsets)
    excess = basis.evaluate(coefs, offsets) + (Double(-y) + origins[-1])
    excess = Double(excess.high) + excess.low
    pull = excess if weights is None else excess * weights
    gradient = [across(term.total()) for term in (pull, *(pull * column for column in columns))]

    local_factor = frame.cov_factor(local=True)
    step = -inner(local_factor, gradient)
    local_moves = [across(np.vecdot(row, step)) for row in local_factor]
    moves = (
        [across(np.vecdot(row, step)) for row in frame.cov_factor(local=False)]
        if pins
        else local_moves
    )
    unknowns = [value + move for value, move in zip(unknowns, moves)]
    params = unknowns if pins else _moved(basis, unknowns, origins, -1)
    coefs = [coef + move for coef, move in zip(coefs, local_moves)]
    residuals = excess.rounded() + basis.evaluate(local_moves, [offset.high for offset in offsets])
    residual_norm = norm(residuals if weights is None else residuals * np.sqrt(weights))
    return answer._replace(
        params=_entries(params),
        frame=frame._replace(coefs=_entries(coefs)),
        residual_norm=residual_norm,
    )


def _moved(basis: Any, coefs: list[Double], origins: list[Entry], sign: int) -> list[Double]:
    """From raw coefficients to local ones (sign 1), or back (-1)."""
    level, *rest = basis.shift_coefs(coefs, [sign * origin for origin in origins[:-1]])
    return [level + -sign * origins[-1], *rest]


def _entries(values: list[Double]) -> list[Entry]:
    rounded: list[Array] = [value.rounded() for value in values]
    return [value[:, 0] if np.ndim(value) else value for value in rounded]
