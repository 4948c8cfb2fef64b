"""Solve a linear least-squares fit from its summary, by back substitution.

The summary holds the triangular factor of the weighted [X, y], where X is the design matrix about
a local origin. Write that factor as [[R, z], [0, ρ]]. Then the *local* coefficients solve R c = z,
the norm of the residuals is ρ, and the unscaled covariance is R⁻¹R⁻ᵀ. Moving the origin to zero
gives the *raw* coefficients, which are the parameters that a user sees.

A *pin* holds a raw coefficient at a given value. It does not fix any one local coefficient, so a
pinned fit shifts R to raw columns, subtracts the pinned ones from y, and factors the rest again.

No pivoting or SVD is used to find the rank. A condition estimate from R and R⁻¹ says whether each
member is determined, and how much rounding its parameters may have, which decides whether it is
refined. Only to explain a failure does `collinear_columns` take an SVD.
"""

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.summary import Summary
from fitops.solvers.linear.triangles import (
    Triangle,
    back_substitute,
    dense,
    inner,
    inverse_rows,
    magnitude,
    orthogonalize,
)
from fitops.support.arrays import EPSILON, Array, Entry, Flags, absolute, across, hypot, some
from fitops.support.unrolling import unrolled

# A fit is undetermined if relative changes this small could make one column a combination of the
# others. The first is the solver's rounding, relative to a column about its origin. The second is
# the rounding of the data as stored, relative to its distance from zero. Larger tolerances reject
# fits that could be solved, and smaller ones return coefficients that are only rounding.
_SOLVER_TOLERANCE, _DATA_TOLERANCE = 2e-14, 2 * EPSILON
# A pinned fit predicts from its raw coefficients unless their terms are this many times larger than
# the variation in y. Predictions lose about that factor in accuracy, and a lower limit sends more
# fits through the slower `_corrected_frame`.
_MOST_CANCELLATION = 1e3
# In `collinear_columns`, a singular value below the first counts as zero, and a column is blamed if
# its component in a null vector is above the second. Lower, that would blame columns for rounding.
_NULL_SINGULAR_VALUE, _LEAST_COMPONENT = 1e-12, 1e-5

_Statistics: TypeAlias = tuple[Entry, Flags, Entry, Entry, Entry, Flags]  # `Answer`'s last fields


class LocalCurve(NamedTuple):
    """A fitted curve and its covariance about a local origin, where predictions are accurate."""

    basis: Basis
    origins: list[Entry]  # of each feature, then of y
    coefs: list[Entry]  # about those origins
    inverse: list[list[Entry]]  # the rows of R⁻¹ from the diagonal on, one for each unknown
    # With pins, the unknowns are the raw coefficients that have these indexes. Without pins this is
    # None, and the unknowns are all the local coefficients.
    free: tuple[int, ...] | None

    def offsets(self, x: Array) -> list[Array]:
        """Each feature of x, minus its origin."""
        return [f - across(origin) for f, origin in zip(self.basis.features(x), self.origins)]

    def predict(self, x: Array) -> Entry:
        """The curve's values at x, in a shape that broadcasts to (members, rows)."""
        local = self.basis.evaluate([across(coef) for coef in self.coefs], self.offsets(x))
        return local + across(self.origins[-1])

    def cov_factor(self, local: bool) -> list[Array]:
        """The rows of F, where F Fᵀ is the unscaled covariance of the local or raw coefficients.

        Each row has shape ([members,] unknowns). That of a pinned raw coefficient is zero.
        """
        width = max(1, len(self.inverse))
        solved = dict(zip(self.free or range(width), dense(self.inverse, width, from_end=True)))
        rows = [solved.get(j, np.zeros(width)) for j in range(len(self.coefs))]
        if local == (self.free is None):
            return rows
        return self.basis.shift_coefs(rows, [across(o if local else -o) for o in self.origins])


class Answer(NamedTuple):
    """The solution of a linear fit, for each member of a batch. All its sums are weighted."""

    params: list[Entry]  # the raw coefficients, pinned ones included
    frame: LocalCurve
    span: list[Entry]  # the least and greatest x, or empty if x has several columns
    residual_norm: Entry  # √RSS
    determined: Flags  # whether the free columns are independent, beyond rounding
    rounding_error: Entry  # an estimate of the relative rounding error in the parameters
    total_norm: Entry  # √TSS, the root of the sum of squares of y about its mean
    weight_norm: Entry  # the root of the sum of the weights
    finite: Flags  # whether the parameters and `total_norm` are all finite


def solve(summary: Summary, pins: Mapping[int, Entry]) -> Answer:
    """Solve for every member. `pins` maps the index of a raw coefficient to its fixed value."""
    basis, triangle, origins, span, _ = summary
    if not pins:
        params, coefs, inverse, statistics = _solve_free(basis.algebra, triangle, origins)
        return Answer(params, LocalCurve(basis, origins, coefs, inverse, None), span, *statistics)
    form, pin_values = (basis.algebra, tuple(pins)), list(pins.values())
    params, coefs, inverse, cancels, statistics = _solve_pinned(form, triangle, origins, pin_values)
    free = tuple(j for j in range(len(params)) if j not in pins)
    # Raw coefficients predict more accurately than local ones, above all near zero, unless their
    # terms cancel. So a member's frame has its origin at zero unless they do.
    frame = LocalCurve(basis, [0.0] * len(origins), params, inverse, free)
    if some(cancels):
        local = _corrected_frame(LocalCurve(basis, origins, coefs, inverse, free), triangle)
        chosen: list[Entry] = [
            np.where(cancels, if_local, if_raw)[()]
            for if_local, if_raw in zip(local.origins + local.coefs, frame.origins + params)
        ]
        frame = frame._replace(origins=chosen[: len(origins)], coefs=chosen[len(origins) :])
    return Answer(params, frame, span, *statistics)


@unrolled
def _solve_free(
    basis: Basis, triangle: Triangle, origins: list[Entry]
) -> tuple[list[Entry], list[Entry], list[list[Entry]], _Statistics]:
    """The raw coefficients, the local ones, the rows of R⁻¹ and the statistics, without pins."""
    coefs, inverse, sensitivities, condition, y_rounding = _solve_triangle(triangle)
    params = basis.shift_coefs(coefs, [-origin for origin in origins])
    params[0] = params[0] + origins[-1]
    distances = list(map(absolute, origins[:-1]))
    # The size of the rounding, relative to the least change that would make the columns dependent.
    perturbation = _SOLVER_TOLERANCE * condition + (
        _DATA_TOLERANCE * triangle[0][0] * inner(sensitivities[1:], distances)
    )
    relative_sensitivity = _mean_ratio(basis.shift_coefs(sensitivities, distances), params)
    determined, rounding_error = perturbation < 1.0, y_rounding * condition * relative_sensitivity
    statistics = triangle[-1][-1], determined, rounding_error, *_totals(triangle, params)
    return params, coefs, inverse, statistics


@unrolled
def _solve_pinned(
    form: tuple[Basis, tuple[int, ...]],
    triangle: Triangle,
    origins: list[Entry],
    pin_values: list[Entry],
) -> tuple[list[Entry], list[Entry], list[list[Entry]], Flags, _Statistics]:
    """As `_solve_free`, and also whether the raw coefficients cancel where the data lies.

    `form` has the basis and the indexes of the pins. The few rows of R serve as the data.
    """
    basis, pins = form[0], dict(zip(form[1], pin_values))
    *local, y = dense(triangle, len(triangle))
    raw = basis.shift_columns(local, [across(origin) for origin in origins])
    target = y + across(origins[-1] - pins.get(0, 0.0)) * local[0]
    for j, value in pins.items():
        target = target - across(value) * raw[j] if j else target
    free = tuple(j for j in range(len(raw)) if j not in pins)
    reduced = orthogonalize([*(raw[j] for j in free), target])[0]
    solved, inverse, sensitivities, condition, y_rounding = _solve_triangle(reduced)
    params = [pins[j] if j in pins else solved[free.index(j)] for j in range(len(raw))]
    coefs = basis.shift_coefs(params, origins)
    coefs[0] = coefs[0] - origins[-1]
    terms = basis.evaluate([absolute(p) for p in params], [absolute(o) for o in origins[:-1]])
    cancels = terms * triangle[0][0] > _MOST_CANCELLATION * magnitude(triangle[-1])
    determined = _SOLVER_TOLERANCE * condition < 1.0
    rounding_error = y_rounding * (_mean_ratio(sensitivities, solved) if free else 0.0)
    statistics = reduced[-1][-1], determined, rounding_error, *_totals(triangle, params)
    return params, coefs, inverse, cancels, statistics


def _corrected_frame(frame: LocalCurve, triangle: Triangle) -> LocalCurve:
    """Restore the digits that local coefficients lose when they are computed from raw ones.

    It takes one Newton step on the rows of R, in the directions that the pins leave free.
    """
    *columns, y = dense(triangle, len(triangle))
    residual = y - inner([across(coef) for coef in frame.coefs], columns)
    cov_factor = frame.cov_factor(local=True)
    step = inner(cov_factor, [across(np.vecdot(column, residual)) for column in columns])
    changes = [np.nan_to_num(np.vecdot(row, step), posinf=0, neginf=0) for row in cov_factor]
    return frame._replace(coefs=[coef + change for coef, change in zip(frame.coefs, changes)])


def _solve_triangle(
    triangle: Triangle,
) -> tuple[list[Entry], list[list[Entry]], list[Entry], Entry, Entry]:
    """Solve R c = z, where z is the triangle's last column. In 1-norms, it returns:

    - the solution c;
    - the rows of R⁻¹;
    - each unknown's sensitivity to a change in y, which is the norm of its row of R⁻¹;
    - a condition estimate that the columns' scales do not affect: Σ ‖row j of R⁻¹‖ ‖column j of R‖;
    - the rounding in y minus the curve: half an epsilon of ‖y‖ + Σ |c[j]| ‖column j of R‖.
    """
    inverse = inverse_rows(triangle[:-1])
    solved = back_substitute(triangle, triangle[-1][:-1])
    sensitivities = []
    condition: Entry = 0.0
    y_size = reduce(add, map(absolute, triangle[-1]))
    for row, column, value in zip(inverse, triangle, solved):
        sensitivity, size = reduce(add, map(absolute, row)), reduce(add, map(absolute, column))
        sensitivities.append(sensitivity)
        condition, y_size = condition + sensitivity * size, y_size + absolute(value) * size
    return solved, inverse, sensitivities, condition, y_size * (EPSILON / 2)


def _mean_ratio(errors: list[Entry], params: list[Entry]) -> Entry:
    """The mean of error / |parameter|. A parameter of zero makes it huge, without an exception."""
    total: Entry = 0.0
    for error, param in zip(errors, params):
        total = total + error / (absolute(param) + 1e-300)
    return total / len(params)


def _totals(triangle: Triangle, params: list[Entry]) -> tuple[Entry, Entry, Flags]:
    """An answer's `total_norm`, `weight_norm` and `finite`.

    √TSS is the length that is left of y when the column of ones is projected out.
    """
    total_norm = hypot(*triangle[-1][1:])
    return total_norm, triangle[0][0], absolute(sum(params, total_norm)) < np.inf


def collinear_columns(summary: Summary, free: list[int]) -> list[int]:
    """The indexes of the `free` columns that are collinear, in an undetermined fit of one member.

    Columns that are zero to within rounding, or constant if nothing is pinned, are returned alone.
    If there are none, the columns are scaled alike, and those that take part in a null vector of
    their SVD are returned.
    """
    basis, triangle, origins = summary[:3]
    *columns, _ = dense(triangle, len(triangle))
    raw = basis.shift_columns(columns, origins)
    centred = len(free) == len(columns)  # if so, dropping R's first row centres the columns
    suspects = free[centred:]
    matrix = np.array([(columns[j][1:] if centred else raw[j]) for j in suspects])
    sizes = np.abs(matrix).sum(axis=1)
    flat = [
        j for j, size in zip(suspects, sizes) if not size > 2 * _DATA_TOLERANCE * abs(raw[j][0])
    ]
    if flat or not np.isfinite(sizes).all():
        return flat or suspects
    _, singular_values, directions = np.linalg.svd(matrix.T / sizes)
    null_vectors = directions[singular_values <= max(singular_values[-1], _NULL_SINGULAR_VALUE)]
    components = np.abs(null_vectors).max(axis=0)
    return [j for j, component in zip(suspects, components) if component > _LEAST_COMPONENT]
