"""Solve a linear fit from its summary."""

from collections.abc import Mapping
from functools import reduce
from operator import add, neg
from typing import NamedTuple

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
from fitops.support.arrays import EPSILON, Array, Entry, across, hypot, some
from fitops.support.unrolling import unrolled

# A column is undetermined if changes this small could make it a mix of the others: the first is
# rounding in the solver, relative to the column about its origin; the second, in the data itself.
_SOLVER_BLUR, _DATA_BLUR = 2e-14, 2 * EPSILON


class Frame(NamedTuple):
    """A solved curve about its local origin, where predictions are accurate."""

    basis: Basis
    origins: list[Entry]  # of each feature, then of y
    coefs: list[Entry]
    inverse: list[list[Entry]]  # rows of the covariance's factor, of the unknowns solved for
    free: tuple[int, ...] | None  # those unknowns, if raw coefficients; None: all, and local

    def offsets(self, x: Array) -> list[Array]:
        return [f - across(origin) for f, origin in zip(self.basis.features(x), self.origins)]

    def predict(self, x: Array) -> Entry:
        local = self.basis.evaluate([across(coef) for coef in self.coefs], self.offsets(x))
        return local + across(self.origins[-1])

    def cov_factor(self, local: bool) -> list[Array]:
        """For each coefficient, local or raw, its row of the unscaled covariance's factor."""
        width = max(1, len(self.inverse))
        solved = dict(zip(self.free or range(width), dense(self.inverse, width, from_end=True)))
        rows = [solved.get(j, np.zeros(width)) for j in range(len(self.coefs))]
        if local == (self.free is None):
            return rows
        return self.basis.shift_coefs(rows, [across(o if local else -o) for o in self.origins])


class Answer(NamedTuple):
    params: list[Entry]  # raw coefficients
    frame: Frame
    span: list[Entry]
    residual_norm: Entry
    determined: Entry
    rounding_error: Entry  # about the greatest relative rounding error in a parameter
    total_norm: Entry
    weight_norm: Entry
    finite: Entry


def solve(summary: Summary, pins: Mapping[int, Entry]) -> Answer:
    """`pins` hold raw coefficients at given values."""
    basis, triangle, origins, span, _ = summary
    if not pins:
        params, coefs, inverse, rest = _solve_free(basis.algebra, triangle, origins)
        return Answer(params, Frame(basis, origins, coefs, inverse, None), span, *rest)
    form, held = (basis.algebra, tuple(pins)), list(pins.values())
    params, coefs, inverse, cancels, rest = _solve_pinned(form, triangle, origins, held)
    free = tuple(j for j in range(len(params)) if j not in pins)
    # Raw coefficients that do not cancel are the more exact, near zero above all.
    frame = Frame(basis, [0.0] * len(origins), params, inverse, free)
    if some(cancels):
        local = _recentred(Frame(basis, origins, coefs, inverse, free), triangle)
        chosen = [
            np.where(cancels, one, other)[()]
            for one, other in zip(local.origins + local.coefs, frame.origins + params)
        ]
        frame = frame._replace(origins=chosen[: len(origins)], coefs=chosen[len(origins) :])
    return Answer(params, frame, span, *rest)


@unrolled
def _solve_free(basis: Basis, triangle: Triangle, origins: list[Entry]) -> list[Entry]:
    coefs, inverse, reach, conditioning, rounding = _unknowns(triangle)
    params = basis.shift_coefs(coefs, list(map(neg, origins)))
    params[0] = params[0] + origins[-1]
    distances = list(map(abs, origins[:-1]))
    blur = _SOLVER_BLUR * conditioning + _DATA_BLUR * triangle[0][0] * inner(reach[1:], distances)
    share = _mean_ratio(basis.shift_coefs(reach, distances), params)
    verdict = blur < 1.0, rounding * conditioning * share
    return [params, coefs, inverse, [triangle[-1][-1], *verdict, *_totals(triangle, params)]]


@unrolled
def _solve_pinned(
    form: tuple[Basis, tuple[int, ...]], triangle: Triangle, origins: list[Entry], held: list[Entry]
) -> list[Entry]:
    """Pins constrain raw coefficients, so the summary's few rows are refitted in raw columns."""
    basis, pins = form[0], dict(zip(form[1], held))
    *local, target = dense(triangle, len(triangle))
    raw = basis.shift_columns(local, [across(origin) for origin in origins])
    rest = target + across(origins[-1] - pins.get(0, 0.0)) * local[0]
    for j, value in pins.items():
        rest = rest - across(value) * raw[j] if j else rest
    free = tuple(j for j in range(len(raw)) if j not in pins)
    reduced = orthogonalize([*(raw[j] for j in free), rest])[0]
    solved, inverse, reach, conditioning, rounding = _unknowns(reduced)
    params = [pins[j] if j in pins else solved[free.index(j)] for j in range(len(raw))]
    coefs = basis.shift_coefs(params, origins)
    coefs[0] = coefs[0] - origins[-1]
    terms = basis.evaluate([abs(param) for param in params], [abs(o) for o in origins[:-1]])
    cancels = terms * triangle[0][0] > 1e3 * magnitude(triangle[-1])
    determined = _SOLVER_BLUR * conditioning < 1.0
    rounding_error = rounding * (_mean_ratio(reach, solved) if free else 0.0)
    rest = [reduced[-1][-1], determined, rounding_error, *_totals(triangle, params)]
    return [params, coefs, inverse, cancels, rest]


def _recentred(frame: Frame, triangle: Triangle) -> Frame:
    """Win back, by one Newton step, the digits that local coefficients lose to raw ones."""
    *columns, target = dense(triangle, len(triangle))
    residual = target - inner([across(coef) for coef in frame.coefs], columns)
    cov_factor = frame.cov_factor(local=True)
    step = inner(cov_factor, [across(np.vecdot(column, residual)) for column in columns])
    moves = [np.nan_to_num(np.vecdot(row, step), posinf=0, neginf=0) for row in cov_factor]
    return frame._replace(coefs=[coef + move for coef, move in zip(frame.coefs, moves)])


def _unknowns(
    triangle: Triangle,
) -> tuple[list[Entry], list[list[Entry]], list[Entry], Entry, Entry]:
    """The solution, R⁻¹, how far each unknown moves with y, the conditioning, and y's rounding."""
    inverse = inverse_rows(triangle[:-1])
    solved = back_substitute(triangle, triangle[-1][:-1])
    reach, conditioning, size_of_y = [], 0.0, reduce(add, map(abs, triangle[-1]))
    for row, column, value in zip(inverse, triangle, solved):
        far, size = reduce(add, map(abs, row)), reduce(add, map(abs, column))
        reach.append(far)
        conditioning, size_of_y = conditioning + far * size, size_of_y + abs(value) * size
    return solved, inverse, reach, conditioning, size_of_y * (EPSILON / 2)


def _mean_ratio(errors: list[Entry], params: list[Entry]) -> Entry:
    total = 0.0
    for error, param in zip(errors, params):
        total = total + error / (abs(param) + 1e-300)
    return total / len(params)


def _totals(triangle: Triangle, params: list[Entry]) -> tuple[Entry, Entry, Entry]:
    """√TSS is what is left of y once the column of ones is taken out."""
    total_norm = hypot(*triangle[-1][1:])
    return total_norm, triangle[0][0], abs(sum(params, total_norm)) < np.inf


def entangled(summary: Summary, free: list[int]) -> list[int]:
    """For a single undetermined member: which of the `free` columns depend on one another."""
    basis, triangle, origins = summary[:3]
    *columns, _ = dense(triangle, len(triangle))
    raw = basis.shift_columns(columns, origins)
    centred = len(free) == len(columns)
    suspects = free[centred:]
    matrix = np.array([(columns[j][1:] if centred else raw[j]) for j in suspects])
    sizes = np.abs(matrix).sum(axis=1)
    flat = [j for j, size in zip(suspects, sizes) if not size > 2 * _DATA_BLUR * abs(raw[j][0])]
    if flat or not np.isfinite(sizes).all():
        return flat or suspects
    _, strengths, directions = np.linalg.svd(matrix.T / sizes)
    weakest = directions[strengths <= max(strengths[-1], 1e-12)]
    return [j for j, share in zip(suspects, np.abs(weakest).max(axis=0)) if share > 1e-5]
