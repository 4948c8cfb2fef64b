"""One Newton step in twice the precision, for linear fits whose rounding would show."""

from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, across, dot, every, norm, of_member, side_by_side
from fitops.batch import Batch
from fitops.linear.bases import Basis
from fitops.linear.factoring import ONES
from fitops.linear.solving import Answer, Frame
from fitops.linear.triangles import inner
from fitops.unrolling import unrolled

_SPLITTER = 2.0**27 + 1
_Form = tuple[Basis, tuple[int, ...] | None]  # and a frame's `free`


class Double:
    """An unevaluated sum of two floats, good for about 32 digits (Dekker, 1971)."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None

    def __init__(self, high: Any, low: Any = 0.0) -> None:
        self.high, self.low = high, low

    @classmethod
    def difference(cls, first: Any, second: Any) -> "Double":
        total = first - second
        taken = first - total
        return cls(total, (first - (total + taken)) + (taken - second))

    def __add__(self, other: Any) -> "Double":
        high, low = (other.high, other.low) if isinstance(other, Double) else (other, 0.0)
        total = Double.difference(self.high, -high)
        return Double(total.high, total.low + (self.low + low))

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
    rows = _Rows(basis, batch, origins)
    residuals = rows.residuals(_local_coefs(form, unknowns, origins))
    rounded = residuals.rounded()
    if every(answer.residual_norm < 1e-13 * answer.total_norm):  # too small for rounding to matter
        gradient = [rows.products(rounded), [0.0] * (basis.count + 2)]
    else:
        gradient = rows.exact_products(residuals)
    params, coefs, moves = _stepped(form, unknowns, origins, inverse, *gradient)
    left = rounded - _mixed(rows.high, rows.by_column([*moves, 0.0]))
    residual_norm = norm(left if rows.weights is None else left * np.sqrt(rows.weights))
    frame = Frame(basis, origins, coefs, inverse, free)
    return Answer(params, frame, answer.span, residual_norm, *answer[4:])


class _Rows:
    """The columns and y, cut so that products of their leading bits add up exactly.

    What the other bits add is 24 bits smaller, and so is its rounding (after Ozaki, 2012).
    """

    def __init__(self, basis: Basis, batch: Batch, origins: list[Entry]) -> None:
        members = slice(None) if type(origins[-1]) is np.ndarray else 0
        x, y, weights = of_member(batch.x, members), batch.y[members], batch.noise.weights()
        self.weights = None if weights is None else of_member(weights, members)
        self.size, values = y.shape[:-1], [ONES[:1], *basis.features(x), y]
        table = np.empty((len(values), *y.shape))
        for j, column in enumerate(values):
            table[j] = column
        local = Double.difference(table.swapaxes(0, -2), self.by_column([0.0, *origins])[..., None])
        local = _expanded(basis, local) if basis.count >= len(origins) else local
        self.high, self.lengths = local.high, np.sqrt(np.vecdot(local.high, local.high) + 1e-300)
        self.leading, self.rest = _cut(local, self.lengths[..., None])

    def by_column(self, entries: list[Entry]) -> Array:
        return side_by_side(entries, *self.size) if self.size else np.array(entries)

    def residuals(self, parts: list[list[Entry]]) -> Double:
        """From the two parts of each column's coefficient."""
        coefs = Double(*map(self.by_column, parts))
        leading, rest = _cut(coefs, across(dot(abs(coefs.high), self.lengths)) / self.lengths)
        small = _mixed(self.leading, rest) + _mixed(self.rest, coefs.high)
        return Double(_mixed(self.leading, leading), small)

    def products(self, residuals: Array) -> list[Entry]:
        """The weighted residuals' dot product with each column."""
        pull = residuals if self.weights is None else residuals * self.weights
        return _entries(_mixed(self.high.mT, pull))

    def exact_products(self, residuals: Double) -> list[list[Entry]]:
        pull = residuals if self.weights is None else residuals * self.weights
        leading, rest = _cut(pull, across(dot(pull.high, pull.high) ** 0.5))
        small = _mixed(self.leading.mT, rest) + _mixed(self.rest.mT, pull.rounded())
        return [_entries(_mixed(self.leading.mT, leading)), _entries(small)]


def _expanded(basis: Basis, local: Double) -> Double:
    """From 1, x and y to 1, the powers of x, and y."""
    first, offset, last = (Double(local.high[..., j, :], local.low[..., j, :]) for j in range(3))
    columns = [first, *basis.expand([offset]), last]
    return Double(np.stack([c.high for c in columns], -2), np.stack([c.low for c in columns], -2))


def _cut(values: Double, length: Entry) -> tuple[Array, Array]:
    """The bits down to 24 below the length, and the rest."""
    grid = length * 2.0**29
    leading = (values.high + grid) - grid
    return leading, (values.high - leading) + values.low


def _mixed(columns: Array, shares: Array) -> Entry:
    return shares.dot(columns) if shares.ndim == 1 else (shares[:, None] @ columns)[:, 0]


def _entries(table: Array) -> list[Entry]:
    return list(table.tolist() if table.ndim == 1 else table.T)


@unrolled
def _local_coefs(form: _Form, unknowns: list[Entry], origins: list[Entry]) -> list[list[Entry]]:
    """The two parts of what each column, and then y, is multiplied by in the residuals."""
    coefs = list(map(Double, unknowns))
    coefs = coefs if form[1] is None else _moved(form[0], coefs, origins, 1)
    return [[*(-coef.high for coef in coefs), 1.0], [*(-coef.low for coef in coefs), 0.0]]


@unrolled
def _stepped(
    form: _Form,
    unknowns: list[Entry],
    origins: list[Entry],
    inverse: list[list[Entry]],
    high: list[Entry],
    low: list[Entry],
) -> list[list[Entry]]:
    """The raw and the local coefficients after the step, and how far the local ones moved."""
    basis, free = form
    gradient = list(map(Double, high[:-1], low))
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
    return (
        [coefs, params, moves]
        if free is None
        else [params, coefs, basis.shift_coefs(moves, origins)]
    )


def _moved(basis: Basis, coefs: list[Double], origins: list[Entry], sign: int) -> list[Double]:
    """From raw coefficients to local ones (sign 1), or back (-1)."""
    level, *rest = basis.shift_coefs(coefs, [sign * origin for origin in origins[:-1]])
    return [level + -sign * origins[-1], *rest]
