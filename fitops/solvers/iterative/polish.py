"""Take a starting point to the optimum near it, and judge what was found."""

from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import CONVERGED, STALLED, Run, distance_left, minimize
from fitops.solvers.iterative.problem import Linearization, Problem
from fitops.solvers.linear.triangles import Triangle, cholesky, inverse_rows
from fitops.support.arrays import (
    EPSILON,
    Array,
    Entry,
    any_along,
    as_entries,
    every,
    filled,
    norm,
    put,
    some,
    take,
)
from fitops.support.errors import NOT_CONVERGED, OK, UNDETERMINED
from fitops.support.unrolling import unrolled

MAX_STEPS = 600
_QUICK_STEPS, _CAREFUL_STEPS = 15, 40
_WELL_CONDITIONED = 3e3  # dot products then leave eight digits in the errors


class Outcome(NamedTuple):
    params: Array
    residual_norm: Array
    cov_factor: Array  # K, whose K @ K.T is the unscaled covariance
    status: Array  # OK, UNDETERMINED or NOT_CONVERGED
    suspects: Array  # flags the parameters to blame for another status than OK


def polish(
    problem: Problem, params: Array, ceiling: Entry = np.inf, patient: bool = False
) -> Outcome:
    """The quick way first; members that it does not settle go on the careful way.

    Noise alone has no optimum to find, so that is only for those whose √RSS is under the
    `ceiling`. If `patient`, all get some careful steps, and those under it many.
    """
    run = minimize(problem, params, _QUICK_STEPS)
    cov_factor, inflation = cov_factor_of(run.linearization)
    if not some(run.ending) and every(inflation < _WELL_CONDITIONED):
        status = np.zeros(len(cov_factor), int)  # that is, OK
        return Outcome(
            run.params, run.linearization.residual_norm, cov_factor, status, inflation < 0
        )
    outcome = judged(problem, run)
    unsettled = np.flatnonzero(
        (run.ending != CONVERGED) | ~(inflation.max(axis=1, initial=0) < _WELL_CONDITIONED)
    )
    long = min(MAX_STEPS, max(_CAREFUL_STEPS, 30_000_000 // problem.n))
    limits = [np.inf, ceiling] if patient else [ceiling]
    for steps, limit in zip((_CAREFUL_STEPS, long), limits):
        unsettled = unsettled[(outcome.residual_norm < filled(limit, problem.size))[unsettled]]
        if not len(unsettled):
            break
        part = problem.take(unsettled)
        run = minimize(part, outcome.params[unsettled], steps, exact=True, project=True)
        put(outcome, unsettled, judged(part, run))
        unsettled = unsettled[run.ending > STALLED]
    return outcome


def judged(problem: Problem, run: Run) -> Outcome:
    cov_factor, inflation = cov_factor_of(run.linearization)
    exact = isinstance(problem.model, Traced)
    limit = 1e11 if exact else 1e-2 * problem.model.precision ** (-2 / 3)
    if run.linearization.factor is None:
        limit = min(limit, 1e6)  # dot products cannot tell any more from infinity
    suspects = ~(inflation < limit)
    status = np.where(suspects.any(axis=1), UNDETERMINED, OK)
    if len(singular := np.flatnonzero(status)):
        suspects[singular] = _entangled(take(run.linearization, singular), limit)
    short = np.flatnonzero((run.ending != CONVERGED) & (status == OK))
    if len(short):
        # At a kink, or under the noise of differences, the gradient never quite vanishes.
        near = distance_left(problem, take(run, short)) < (1e-3 if problem.smooth else 1.0)
        short = short[~(near & (run.ending[short] == STALLED))]
        sigma = problem.sigma(run.linearization.residual_norm[short, None])
        errors = norm(cov_factor[short]) * sigma
        loose = errors > 1e3 * np.abs(run.params[short])
        status[short] = np.where(loose.any(axis=1), UNDETERMINED, NOT_CONVERGED)
        shares = np.nan_to_num(errors / np.abs(run.params[short]))
        suspects[short] = loose | (shares >= 0.1 * shares.max(axis=1, keepdims=True, initial=0))
    status[run.linearization.residual_norm == np.inf] = NOT_CONVERGED
    return Outcome(run.params, run.linearization.residual_norm.copy(), cov_factor, status, suspects)


def cov_factor_of(local: Linearization) -> tuple[Array, Array]:
    """A factor of the covariance, and by how much the other parameters inflate each one's error."""
    size, count = len(local.lengths), local.lengths.shape[1] - 1
    exact = local.factor is not None
    matrix = (local.gram if local.factor is None else local.factor)[:, :-1, :-1].mT
    rows = _inverse_factor((count, exact), as_entries(matrix))
    zero = np.zeros(size) if size > 1 else 0.0
    padded = np.array([[zero] * (count - len(row)) + row for row in rows])
    scaled = padded.reshape(count, count, size).transpose(2, 0, 1)
    return scaled / local.lengths[:, :-1, None], np.abs(scaled).sum(axis=2)


@unrolled
def _inverse_factor(form: tuple[int, bool], matrix: Triangle) -> list[list[Entry]]:
    """From the columns of R or, unless the form says so, of RᵀR."""
    triangle = [column[:j] for j, column in enumerate(matrix, 1)]
    return inverse_rows(triangle if form[1] else cholesky(triangle))


def _entangled(local: Linearization, limit: float) -> Array:
    """Parameters that take part in a change which leaves the curve as it is."""
    matrices = (local.gram if local.factor is None else local.factor)[:, :-1, :-1]
    _, strengths, directions = np.linalg.svd(np.where(np.isfinite(matrices), matrices, 0.0))
    weakest = strengths <= np.maximum(strengths[:, -1:], max(1 / limit, 10 * EPSILON))
    return any_along(weakest[:, :, None] & (np.abs(directions) > 1e-3), axis=1)
