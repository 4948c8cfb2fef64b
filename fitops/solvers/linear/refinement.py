"""One Newton step in twice the precision, for linear fits whose rounding would show."""

from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.solving import Answer, Frame
from fitops.solvers.linear.triangles import inner
from fitops.support.arrays import Array, Entry, across, every, norm, of_member
from fitops.support.unrolling import unrolled

_SPLITTER = 2.0**27 + 1
_Form = tuple[Basis, tuple[int, ...] | None]  # and a frame's `free`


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

    __rmul__ = __mul__

    def rounded(self) -> Any:
        return self.high + self.low


def _halves(value: Any) -> tuple[Any, Any]:
    spread = _SPLITTER * value
    upper = spread - (spread - value)
    return upper, value - upper


def refined(answer: Answer, batch: Batch) -> Answer:
    """The answer to the data as stored. Where squares overflow, the result is not finite."""
    basis, origins, coefs, inverse, free = answer.frame
    form, unknowns = (basis.algebra, free), coefs if free is None else answer.params
    members = slice(None) if type(answer.total_norm) is np.ndarray else 0
    series = [*basis.features(of_member(batch.x, members)), batch.y[members]]
    weights = [] if (own := batch.noise.weights()) is None else [of_member(own, members)]
    given = series, weights, list(map(across, unknowns)), list(map(across, origins))
    # The residuals of exact data are too small for the rounding of their products to matter.
    plain = every((answer.residual_norm < 1e-13 * answer.total_norm) & (basis.count < 2))
    offsets, residuals, products = _residuals((*form, bool(weights), plain), *given)
    gradient = [
        [np.add.reduce(high, axis=-1), 0.0] if plain else _total(high, low)
        for high, low in products
    ]
    params, coefs, moves = _stepped(form, unknowns, origins, inverse, gradient)
    residuals = residuals - basis.evaluate(list(map(across, moves)), offsets)
    residual_norm = norm(residuals * np.sqrt(weights[0]) if weights else residuals)
    frame = Frame(basis, origins, coefs, inverse, free)
    return Answer(params, frame, answer.span, residual_norm, *answer[4:])


@unrolled
def _residuals(
    form: tuple[Basis, object, bool, bool],
    series: list[Array],
    weights: list[Array],
    unknowns: list[Entry],
    origins: list[Entry],
) -> list[Entry]:
    """The features about their origins, the residuals, and their products with each column."""
    basis, free, _, plain = form
    *offsets, y = (Double(values) + -origin for values, origin in zip(series, origins))
    coefs = [Double(-value) for value in unknowns]
    coefs = coefs if free is None else _moved(basis, coefs, [*origins[:-1], -origins[-1]], 1)
    residuals = basis.evaluate(coefs, offsets) + y
    pull = Double(residuals.high) + residuals.low
    weighted = pull * weights[0] if weights else pull
    products = [weighted, *(weighted * column for column in basis.expand(offsets))]
    parts = [[product.high, 0.0 if plain else product.low] for product in products]
    return [[offset.high for offset in offsets], pull.high, parts]


def _total(high: Array, low: Array) -> list[Entry]:
    """The sum along the last axis: leading bits add exactly, and the rest are small."""
    grid = np.abs(high).max(axis=-1, keepdims=True) * (4 * high.shape[-1])
    leading = (high + grid) - grid
    return [leading.sum(axis=-1), ((high - leading) + low).sum(axis=-1)]


@unrolled
def _stepped(
    form: _Form,
    unknowns: list[Entry],
    origins: list[Entry],
    inverse: list[list[Entry]],
    parts: list[list[Entry]],
) -> list[list[Entry]]:
    """The raw and the local coefficients after the step, and how far the local ones moved."""
    basis, free = form
    gradient = [Double(*own) for own in parts]
    gradient = gradient if free is None else basis.shift_columns(gradient, origins)
    solved = range(len(unknowns)) if free is None else free
    pulls = [gradient[j].rounded() for j in solved]
    step = [
        inner([row[k - i] for i, row in enumerate(inverse[: k + 1])], pulls)
        for k in range(len(pulls))
    ]
    moved = {j: inner(row, step[i:]) for i, (j, row) in enumerate(zip(solved, inverse))}
    moves = [moved.get(j, 0.0) for j in range(len(unknowns))]
    own = [Double(value) + move for value, move in zip(unknowns, moves)]
    other = _moved(basis, own, origins, -1 if free is None else 1)
    params, coefs = ([value.rounded() for value in values] for values in (own, other))
    if free is None:
        return [coefs, params, moves]
    return [params, coefs, basis.shift_coefs(moves, origins)]


def _moved(basis: Basis, coefs: list[Double], origins: list[Entry], sign: int) -> list[Double]:
    """From raw coefficients to local ones (sign 1), or back (-1)."""
    level, *rest = basis.shift_coefs(coefs, [sign * origin for origin in origins[:-1]])
    return [level + -sign * origins[-1], *rest]
