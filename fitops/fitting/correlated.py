"""Generalised least squares for a nonlinear model, under a covariance matrix `ycov`.

With ycov = LLᵀ, the fit minimises |L⁻¹(y - model)|². Multiplying by L⁻¹, or *whitening*, makes it
an ordinary fit, but mixes the rows, and the search for a start needs each row to belong to one x.
So the model is first fitted with only the variances on the diagonal of ycov. That optimum is then
polished on the whitened problem. A member that failed the first fit, or showed no signal in it,
keeps that status.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.data.covariance import Covariance, matvec
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.nonlinear import NonlinearFit
from fitops.results.solutions.solution import Solution, Sums, total_and_weight_norms
from fitops.solvers.calculus.evaluators import Evaluator
from fitops.solvers.iterative.polish import polish
from fitops.support.arrays import Array, filled
from fitops.support.errors import AT_BOUND, NOT_CONVERGED, OK


class _Whitened(NamedTuple):
    """A model whose predictions and Jacobian are multiplied by L⁻¹, as y is."""

    model: Evaluator
    inverse_factor: Array  # L⁻¹

    @property
    def precision(self) -> float:
        return self.model.precision

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Array]:
        """Return the whitened predictions, then their derivatives `by` these parameters."""
        shape = len(params), self.inverse_factor.shape[1]
        values, *jacobian = (
            np.broadcast_to(plane, shape) for plane in self.model.evaluate(params, by)
        )
        # Whitening would spread one derivative that is not finite to the other rows.
        finite = (np.nan_to_num(column, posinf=0, neginf=0) for column in jacobian)
        return [matvec(self.inverse_factor, plane) for plane in (values, *finite)]


def fit_correlated(
    setup: NonlinearFit, batch: Batch, start: Array, warm: bool, evaluator: Evaluator | None
) -> Solution:
    """Fit a batch whose noise is a `Covariance`. The arguments are as for `NonlinearFit.fit`."""
    noise, parameters = batch.noise, setup.parameters
    assert isinstance(noise, Covariance)
    uncorrelated = batch._replace(noise=noise.uncorrelated())
    first = setup.fit(uncorrelated, start, warm, evaluator)
    start = first.table()[:, parameters.free]
    problem = setup.problem(uncorrelated, start, evaluator)
    # With no couplings there is no variable projection, so `polish` needs no more of an evaluator
    # than `_Whitened` has.
    model: Evaluator = _Whitened(problem.model, noise.inverse_factor)  # type: ignore[assignment]
    problem = problem._replace(
        model=model, y=noise.whiten(batch.y), root_weights=None, couplings={}
    )
    outcome = polish(problem, start, patient=True)
    params = parameters.expanded(outcome.params)
    factor = parameters.expanded_factor(outcome.params, outcome.cov_factor)
    assert isinstance(first.curves, NonlinearCurves)
    on_bound = problem.on_bound(outcome.params).any(axis=1)
    solution = first._replace(
        params=dict(zip(parameters.names, params)),
        curves=replace(first.curves, params=params, unscaled_factor=factor),
        sums=Sums(
            batch.n, first.sums.free, "ycov", outcome.residual_norm, *total_and_weight_norms(batch)
        ),
        # The optimum has moved, so whether it lies on a bound is decided afresh below.
        status=np.where(filled(first.status, batch.size) == AT_BOUND, OK, first.status),
    )
    was_ok = solution.status == OK
    reason = "The fit did not converge under the correlations of ycov."
    solution = solution.marked(was_ok & on_bound, AT_BOUND, lambda _: "A parameter is on a bound.")
    return solution.marked(was_ok & (outcome.status != OK), NOT_CONVERGED, lambda _: reason)
