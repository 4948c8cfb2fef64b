"""Take a starting point to the optimum near it, and judge what was found."""

from typing import NamedTuple

import numpy as np

from fitops.arrays import EPSILON, Array, every, norm, put, some, take
from fitops.calculus.evaluators import Traced
from fitops.errors import NOT_CONVERGED, OK, UNDETERMINED
from fitops.iterative.marquardt import CONVERGED, STALLED, Run, distance_left, minimize
from fitops.iterative.problem import Linearization, Problem
from fitops.linear.triangles import inverse_rows

MAX_STEPS = 600
SIGNAL_F = 4.0
_QUICK_STEPS, _CAREFUL_STEPS = 15, 40
_WELL_CONDITIONED = 3e3  # dot products then leave eight digits in the errors


class Outcome(NamedTuple):
    params: Array
    residual_norm: Array
    cov_factor: Array  # K, whose K @ K.T is the unscaled covariance
    status: Array  # OK, UNDETERMINED or NOT_CONVERGED
    suspects: Array  # flags the parameters to blame for another status than OK


def polish(problem: Problem, params: Array, total_norm: Array, patient: bool = True) -> Outcome:
    """The quick way first; members that it does not settle go on the careful way."""
    run = minimize(problem, params, _QUICK_STEPS)
    cov_factor, inflation = cov_factor_of(run.local)
    if not some(run.ending) and every(inflation < _WELL_CONDITIONED):
        return Outcome(
            run.params,
            run.local.residual_norm,
            cov_factor,
            np.full(len(cov_factor), OK),
            inflation < 0,
        )
    outcome = judged(problem, run)
    unsettled = np.flatnonzero(
        (run.ending != CONVERGED) | ~(inflation.max(axis=1, initial=0) < _WELL_CONDITIONED)
    )
    long = min(MAX_STEPS, max(_CAREFUL_STEPS, 30_000_000 // problem.n))
    for steps in (_CAREFUL_STEPS, long) if patient else (_CAREFUL_STEPS,):
        unsettled = unsettled[outcome.residual_norm[unsettled] < np.inf]
        if not len(unsettled):
            break
        part = problem.take(unsettled)
        run = minimize(part, outcome.params[unsettled], steps, exact=True, project=True)
        put(outcome, unsettled, judged(part, run))
        # Noise alone has no optimum to find, so more steps would be wasted on it.
        unsettled = unsettled[
            (run.ending > STALLED)
            & (signal(part, run.local.residual_norm, total_norm[unsettled]) >= SIGNAL_F)
        ]
    return outcome


def signal(problem: Problem, residual_norm: Array, total_norm: Array) -> Array:
    """The F statistic against a constant; infinite where there is nothing to judge it by."""
    count = len(problem.lower)
    if problem.n == count:
        return np.full(len(residual_norm), np.inf)
    statistic = ((total_norm / residual_norm) ** 2 - 1) * (problem.n - count) / max(count - 1, 1)
    return np.where(total_norm > 0, statistic, 0.0)


def judged(problem: Problem, run: Run) -> Outcome:
    cov_factor, inflation = cov_factor_of(run.local)
    exact = isinstance(problem.model, Traced)
    limit = 1e11 if exact else 1e-2 * problem.model.precision ** (-2 / 3)
    suspects = ~(inflation < limit)
    status = np.where(suspects.any(axis=1), UNDETERMINED, OK)
    for member in np.flatnonzero(status):
        suspects[member] = _entangled(take(run.local, slice(member, member + 1)), limit)
    short = np.flatnonzero((run.ending != CONVERGED) & (status == OK))
    if len(short):
        # At a kink, or under the noise of differences, the gradient never quite vanishes.
        smooth = isinstance(problem.model, Traced) and problem.model.program.smooth
        near = distance_left(problem, take(run, short)) < (1e-3 if smooth else 1.0)
        short = short[~(near & (run.ending[short] == STALLED))]
        errors = (
            norm(cov_factor[short])
            * run.local.residual_norm[short, None]
            / max(problem.n - cov_factor.shape[1], 1) ** 0.5
        )
        loose = errors > 1e3 * np.abs(run.params[short])
        status[short] = np.where(loose.any(axis=1), UNDETERMINED, NOT_CONVERGED)
        shares = np.nan_to_num(errors / np.abs(run.params[short]))
        suspects[short] = loose | (shares >= 0.1 * shares.max(axis=1, keepdims=True, initial=0))
    status[run.local.residual_norm == np.inf] = NOT_CONVERGED
    return Outcome(run.params, run.local.residual_norm.copy(), cov_factor, status, suspects)


def cov_factor_of(local: Linearization) -> tuple[Array, Array]:
    """A factor of the covariance, and by how much the other parameters inflate each one's error."""
    size, count = len(local.lengths), local.lengths.shape[1] - 1
    rows = inverse_rows(local.triangle()[:-1])
    zero = np.zeros(size) if size > 1 else 0.0
    padded = np.array([[zero] * (count - len(row)) + row for row in rows])
    scaled = padded.reshape(count, count, size).transpose(2, 0, 1)
    return scaled / local.lengths[:, :-1, None], np.abs(scaled).sum(axis=2)


def _entangled(local: Linearization, limit: float) -> Array:
    """Parameters that take part in a change which leaves the curve as it is."""
    matrix = (local.gram if local.factor is None else local.factor)[0, :-1, :-1]
    _, strengths, directions = np.linalg.svd(matrix)
    weakest = directions[strengths <= max(strengths[-1], 1 / limit, 10 * EPSILON)]
    return np.abs(weakest).max(axis=0) > 1e-3
