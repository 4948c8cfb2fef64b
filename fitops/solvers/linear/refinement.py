"""Iterative refinement in double-double arithmetic, for linear fits whose rounding would show.

With design matrix X, weights W, the factor R from the first solution, and coefficients c, it is

    r = y - X c,    g = Xᵀ W r,    c ← c + R⁻¹ R⁻ᵀ g.

This is a Newton step on the sum of squares, with g as the gradient (up to a factor of -2). The
residuals and the gradient are small differences of large numbers, so they are computed in twice
the precision. The step is only a correction, so ordinary floats are enough for it.

Only one step is taken. The conversion between *local* coefficients, about the fit's origin, and
*raw* ones, about zero, is also done in twice the precision, since it can cancel just as badly.
"""

from typing import TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.solving import Answer, LocalCurve
from fitops.solvers.linear.triangles import inner
from fitops.support.arrays import Array, Entry, across, every, norm, of_member
from fitops.support.unrolling import unrolled

_SPLITTER = 2.0**27 + 1  # Veltkamp's constant, which splits a float into two halves of 26 bits
# Residuals below this share of the variation in y are mere rounding. For a line or a constant, the
# rounding of their products then cannot matter, and the gradient is summed in ordinary floats.
_EXACT_FIT = 1e-13
_Free: TypeAlias = tuple[int, ...] | None  # as in `LocalCurve.free`


class DoubleDouble:
    """An unevaluated sum of two floats, `high + low`, good for about 32 digits (Dekker, 1971).

    Addition is by Knuth's two-sum, and multiplication by Dekker's product. Results are not
    renormalised, so after a cancellation `low` need not be small beside `high`.
    """

    __slots__ = ("high", "low")
    __array_ufunc__ = None  # so that an array times one of these comes to `__rmul__`

    def __init__(self, high: Entry, low: Entry = 0.0) -> None:
        self.high, self.low = high, low

    def __add__(self, other: "DoubleDouble | Entry") -> "DoubleDouble":
        high, low = (other.high, other.low) if isinstance(other, DoubleDouble) else (other, 0.0)
        total = self.high + high
        added = total - self.high
        error = (self.high - (total - added)) + (high - added)
        return DoubleDouble(total, error + (self.low + low))

    def __mul__(self, other: "DoubleDouble | Entry") -> "DoubleDouble":
        high, low = (other.high, other.low) if isinstance(other, DoubleDouble) else (other, 0.0)
        product = self.high * high
        (a, b), (c, d) = _split(self.high), _split(high)
        error = ((a * c - product) + a * d + b * c) + b * d
        return DoubleDouble(product, error + (self.high * low + self.low * high))

    __rmul__ = __mul__

    def rounded(self) -> Entry:
        return self.high + self.low


def _split(value: Entry) -> tuple[Entry, Entry]:
    """Two floats that sum to the value, and are short enough for their products to be exact."""
    scaled = _SPLITTER * value
    upper = scaled - (scaled - value)
    return upper, value - upper


def refined(answer: Answer, batch: Batch) -> Answer:
    """The answer after one step of refinement against the batch's rows.

    The coefficients and the norm of the residuals change, and the covariance does not. Where a
    product overflows, the result is not finite, and the caller must keep the first answer.
    """
    basis, origins, coefs, inverse, free = answer.frame
    form, unknowns = (basis.algebra, free), coefs if free is None else answer.params
    members = slice(None) if type(answer.total_norm) is np.ndarray else 0
    series = [*basis.features(of_member(batch.x, members)), batch.y[members]]
    weights = [] if (given := batch.noise.weights()) is None else [of_member(given, members)]
    arguments = series, weights, list(map(across, unknowns)), list(map(across, origins))
    exact = every((answer.residual_norm < _EXACT_FIT * answer.total_norm) & (basis.count < 2))
    offsets, residuals, products = _residuals((*form, bool(weights), exact), *arguments)
    gradient = [
        [np.add.reduce(high, axis=-1), 0.0] if exact else _accurate_sum(high, low)
        for high, low in products
    ]
    params, coefs, changes = _newton_step(form, unknowns, origins, inverse, gradient)
    residuals = residuals - basis.evaluate(list(map(across, changes)), offsets)
    residual_norm = norm(residuals * np.sqrt(weights[0]) if weights else residuals)
    frame = LocalCurve(basis, origins, coefs, inverse, free)
    return Answer(params, frame, answer.span, residual_norm, *answer[4:])


@unrolled
def _residuals(
    form: tuple[Basis, _Free, bool, bool],
    series: list[Array],
    weights: list[Array],
    unknowns: list[Entry],
    origins: list[Entry],
) -> tuple[list[Array], Array, list[list[Array]]]:
    """The features minus their origins, the residuals, and the terms of the gradient.

    The terms are a [high, low] pair for each column, with a value for each row. `form` has the
    basis, the frame's `free`, whether there are weights, and whether to drop the terms' low parts.
    `series` has the features and then y, and `weights` has one array or none.
    """
    basis, free, _, exact = form
    *offsets, y = (DoubleDouble(values) + -origin for values, origin in zip(series, origins))
    # The coefficients are negated, and y's origin with them, as a double-double cannot subtract.
    negated = [DoubleDouble(-value) for value in unknowns]
    if free is not None:
        negated = _converted(basis, negated, [*origins[:-1], -origins[-1]], 1)
    unnormalized = basis.evaluate(negated, offsets) + y
    residuals = DoubleDouble(unnormalized.high) + unnormalized.low
    weighted = residuals * weights[0] if weights else residuals
    products = [weighted, *(weighted * column for column in basis.expand(offsets))]
    terms = [[product.high, 0.0 if exact else product.low] for product in products]
    highs = [offset.high for offset in offsets]
    # Whatever was computed from the rows is an array, though its type says only `Entry`.
    return highs, residuals.high, terms  # type: ignore[return-value]


def _accurate_sum(high: Array, low: Array) -> list[Entry]:
    """The sum of `high + low` along the last axis, as a [high, low] pair.

    Adding and subtracting a large number rounds each value to a coarse grid, on which they sum
    exactly. What that leaves of the values is so small that the rounding of its sum is harmless.
    """
    large = np.abs(high).max(axis=-1, keepdims=True) * (4 * high.shape[-1])
    leading = (high + large) - large
    return [leading.sum(axis=-1), ((high - leading) + low).sum(axis=-1)]


@unrolled
def _newton_step(
    form: tuple[Basis, _Free],
    unknowns: list[Entry],
    origins: list[Entry],
    inverse: list[list[Entry]],
    gradient_pairs: list[list[Entry]],
) -> tuple[list[Entry], list[Entry], list[Entry]]:
    """The raw and the local coefficients after the step, and the change in the local ones.

    `unknowns` are the local coefficients, or the raw ones if there are pins. `inverse` has the rows
    of R⁻¹, and `gradient_pairs` has g for the local columns, as [high, low] pairs.
    """
    basis, free = form
    gradient = [DoubleDouble(*pair) for pair in gradient_pairs]
    gradient = gradient if free is None else basis.shift_columns(gradient, origins)
    solved = range(len(unknowns)) if free is None else free
    free_gradient = [gradient[j].rounded() for j in solved]
    whitened = [  # R⁻ᵀ g
        inner([row[k - i] for i, row in enumerate(inverse[: k + 1])], free_gradient)
        for k in range(len(free_gradient))
    ]
    step = {j: inner(row, whitened[i:]) for i, (j, row) in enumerate(zip(solved, inverse))}
    changes = [step.get(j, 0.0) for j in range(len(unknowns))]
    stepped = [DoubleDouble(value) + change for value, change in zip(unknowns, changes)]
    converted = _converted(basis, stepped, origins, -1 if free is None else 1)
    new_unknowns, others = ([value.rounded() for value in both] for both in (stepped, converted))
    if free is None:
        return others, new_unknowns, changes
    return new_unknowns, others, basis.shift_coefs(changes, origins)


def _converted(
    basis: Basis, coefs: list[DoubleDouble], origins: list[Entry], sign: int
) -> list[DoubleDouble]:
    """Convert raw coefficients to local ones (sign 1), or local ones to raw (sign -1)."""
    intercept, *rest = basis.shift_coefs(coefs, [sign * origin for origin in origins[:-1]])
    return [intercept + -sign * origins[-1], *rest]
