"""Take a start to a local optimum, then give each member a covariance and a status.

`polish` runs Levenberg-Marquardt (`marquardt.py`) on a batch of independent fits, its *members*,
in up to three passes. Each pass takes only the members that the one before did not settle.

1. The *quick* pass takes a few steps by the normal equations, which are cheap but square the
   condition number. A member is settled if it converges and is well conditioned.
2. The *careful* pass goes on from there, by QR factors and variable projection.
3. The *long* pass is the careful one again with many more steps, for members that ran out of
   them. It runs only if the caller is `patient`.

A run ends converged, *stalled* (many steps in a row made no progress), or out of steps.

With R the triangular factor of the weighted Jacobian J, the covariance is σ²KKᵀ, where K = R⁻¹ and
σ is the deviation of a point of unit weight. An outcome holds K, the *covariance factor* for
σ = 1, since its square could overflow. σ is applied later, when a result reports its errors.

Conditioning is measured for each parameter by its *inflation*: about how many times larger its
standard error is than if all the others were known. That is the square root of the variance
inflation factor, except that it sums the absolute values of a row of K instead of their squares,
for J's columns scaled to length one. A member is `UNDETERMINED` if an inflation is too large to
tell from infinity, given how accurately J is known. `_assess` has the full rules.
"""

from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import (
    CONVERGED,
    STALLED,
    UNFINISHED,
    Run,
    distance_left,
    minimize,
)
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

# The steps allowed in each pass. More quick steps delay the members that need QR, and fewer send
# easy members to it. More careful or long steps follow a long valley further, but take longer to
# give up on a fit that has no optimum.
_QUICK_STEPS, _CAREFUL_STEPS, MAX_STEPS = 15, 40, 600
# The most steps × rows in the long pass, which limits the time that a long curve takes to fail.
# That pass still gets as many steps as the careful one.
_LONG_PASS_WORK = 30_000_000
# The greatest inflation at which the quick pass settles a member. The normal equations lose its
# square, which leaves eight digits in the standard errors. A lower value sends more members to QR.
_WELL_CONDITIONED = 3e3
# The inflations that count as infinite: for an exact Jacobian factored by QR, and for any Jacobian
# under the normal equations. Higher limits would let rounding hide a redundant parameter, and
# lower ones would refuse fits that are merely ill-conditioned.
SINGULAR_BY_QR, _SINGULAR_BY_GRAM = 1e11, 1e6


class Outcome(NamedTuple):
    """The optimum that was found for each member, in p parameters, and the verdict on it."""

    params: Array  # (members, p)
    residual_norm: Array  # (members,): √RSS
    cov_factor: Array  # (members, p, p): K, where the covariance is σ² K @ K.T
    status: Array  # (members,): OK, UNDETERMINED or NOT_CONVERGED
    suspects: Array  # (members, p): flags the parameters to blame if the status is not OK


def polish(
    problem: Problem, params: Array, ceiling: Entry = np.inf, patient: bool = False
) -> Outcome:
    """Find the optimum near `params`, of shape (members, p), and assess it.

    A fit to pure noise may have no optimum, and slow passes would be wasted on it. So the careful
    pass takes only members whose √RSS is under the `ceiling`, the level that shows a signal. If
    `patient`, it takes every unsettled member with a finite RSS, and the `ceiling` decides which
    go on to the long pass. A member that a pass does not take keeps its last verdict.
    """
    run = minimize(problem, params, _QUICK_STEPS)
    cov_factor, inflation = cov_factor_of(run.linearization)
    if not some(run.ending) and every(inflation < _WELL_CONDITIONED):  # CONVERGED is 0
        status = np.zeros(len(cov_factor), int)  # that is, OK
        no_suspects = inflation < 0
        return Outcome(run.params, run.linearization.residual_norm, cov_factor, status, no_suspects)
    outcome = _assess(problem, run)
    unsettled = np.flatnonzero(
        (run.ending != CONVERGED) | ~(inflation.max(axis=1, initial=0) < _WELL_CONDITIONED)
    )
    long_steps = min(MAX_STEPS, max(_CAREFUL_STEPS, _LONG_PASS_WORK // problem.n))
    ceilings = [np.inf, ceiling] if patient else [ceiling]  # one for each pass that is to run
    for steps, limit in zip((_CAREFUL_STEPS, long_steps), ceilings):
        unsettled = unsettled[(outcome.residual_norm < filled(limit, problem.size))[unsettled]]
        if not len(unsettled):
            break
        part = problem.take(unsettled)
        run = minimize(part, outcome.params[unsettled], steps, by_qr=True, project=True)
        put(outcome, unsettled, _assess(part, run))
        unsettled = unsettled[run.ending == UNFINISHED]
    return outcome


def _assess(problem: Problem, run: Run) -> Outcome:
    """Give each member of a run its covariance factor, status and suspects.

    The first of these rules that applies gives the status:

    - NOT_CONVERGED if the model is not finite, for which a `Linearization` has an infinite RSS.
    - UNDETERMINED if the Jacobian is singular, to within its accuracy.
    - OK if the member converged, or stalled very near the optimum.
    - UNDETERMINED if a standard error dwarfs its parameter, as it does on a plateau.
    - Otherwise NOT_CONVERGED.
    """
    cov_factor, inflation = cov_factor_of(run.linearization)
    # Central differences have a relative error of about precision^(2/3). Beyond a hundredth of
    # its inverse, an inflation could be finite only because of that error.
    has_exact_jacobian = isinstance(problem.model, Traced)
    limit = SINGULAR_BY_QR if has_exact_jacobian else 1e-2 * problem.model.precision ** (-2 / 3)
    if run.linearization.factor is None:
        limit = min(limit, _SINGULAR_BY_GRAM)
    suspects = ~(inflation < limit)  # negated, so that NaN is suspect too
    status = np.where(suspects.any(axis=1), UNDETERMINED, OK)
    if len(singular := np.flatnonzero(status)):
        suspects[singular] = _null_space_parameters(take(run.linearization, singular), limit)
    unconverged = np.flatnonzero((run.ending != CONVERGED) & (status == OK))
    if len(unconverged):
        # The gradient never quite vanishes under the noise of differences, or at a kink. So a
        # stalled member passes if it is within a thousandth of a standard error of the optimum,
        # or within one if the model is not known to be smooth.
        near = distance_left(problem, take(run, unconverged)) < (1e-3 if problem.smooth else 1.0)
        failed = unconverged[~(near & (run.ending[unconverged] == STALLED))]
        sigma = problem.sigma(run.linearization.residual_norm[failed, None])
        errors = norm(cov_factor[failed]) * sigma
        loose = errors > 1e3 * np.abs(run.params[failed])
        status[failed] = np.where(loose.any(axis=1), UNDETERMINED, NOT_CONVERGED)
        # Blame also each parameter whose relative error is at least a tenth of the worst.
        relative = np.nan_to_num(errors / np.abs(run.params[failed]))
        worst = relative.max(axis=1, keepdims=True, initial=0)
        suspects[failed] = loose | (relative >= 0.1 * worst)
    status[run.linearization.residual_norm == np.inf] = NOT_CONVERGED
    return Outcome(run.params, run.linearization.residual_norm.copy(), cov_factor, status, suspects)


def cov_factor_of(linearization: Linearization) -> tuple[Array, Array]:
    """Return the covariance factor K, (members, p, p), and each inflation, (members, p).

    K is upper triangular, and K @ K.T is (JᵀJ)⁻¹. An inflation is 1 for a column of J that is
    orthogonal to all the others, and grows without limit as it comes to depend on them.
    """
    # `gram` and `factor` are for columns of length one, the last of which is the residuals.
    lengths, gram, factor = linearization
    size, n_params = len(lengths), lengths.shape[1] - 1
    is_factored = factor is not None
    matrix = (gram if factor is None else factor)[:, :-1, :-1].mT
    rows = _inverse_factor((n_params, is_factored), as_entries(matrix))
    zero = np.zeros(size) if size > 1 else 0.0
    padded = np.array([[zero] * (n_params - len(row)) + row for row in rows])
    scaled = padded.reshape(n_params, n_params, size).transpose(2, 0, 1)  # K for unit columns
    return scaled / lengths[:, :-1, None], np.abs(scaled).sum(axis=2)


@unrolled
def _inverse_factor(form: tuple[int, bool], matrix: Triangle) -> list[list[Entry]]:
    """Return the rows of R⁻¹, each from its diagonal on.

    `form` is (p, is_factored). `matrix` lists the columns of R if `is_factored`, else of RᵀR.
    """
    triangle = [column[:j] for j, column in enumerate(matrix, 1)]
    return inverse_rows(triangle if form[1] else cholesky(triangle))


def _null_space_parameters(linearization: Linearization, limit: float) -> Array:
    """Flag, in shape (members, p), the parameters that can move together and not change the curve.

    They are those with a part in a singular vector of the scaled Jacobian (or of its Gram matrix)
    whose singular value is the least, or is under 1 / `limit`. The Gram matrix's singular values
    are squares, so there the test is wider, and may name a weakly determined parameter too.
    """
    _, gram, factor = linearization
    matrices = (gram if factor is None else factor)[:, :-1, :-1]
    _, singular_values, vectors = np.linalg.svd(np.where(np.isfinite(matrices), matrices, 0.0))
    is_null = singular_values <= np.maximum(singular_values[:, -1:], max(1 / limit, 10 * EPSILON))
    # A lower threshold would blame bystanders, and a higher one would miss a minor partner.
    return any_along(is_null[:, :, None] & (np.abs(vectors) > 1e-3), axis=1)
