"""A nonlinear fit under `ycov`: searched without the correlations, then polished with them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.data.covariance import Covariance, mixed
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.nonlinear import NonlinearFit
from fitops.results.solutions.solution import Solution, Sums, total_and_weight_norms
from fitops.solvers.calculus.evaluators import Evaluator
from fitops.solvers.iterative.polish import polish
from fitops.support.arrays import Array, filled
from fitops.support.errors import AT_BOUND, NOT_CONVERGED, OK


class _Whitened(NamedTuple):
    """A model whose predictions and derivatives are mixed as the residuals are."""

    model: Evaluator
    inverse_factor: Array

    @property
    def precision(self) -> float:
        return self.model.precision

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Array]:
        shape = len(params), self.inverse_factor.shape[1]
        values, *slopes = (
            np.broadcast_to(plane, shape) for plane in self.model.evaluate(params, by)
        )
        finite = (np.nan_to_num(slope, posinf=0, neginf=0) for slope in slopes)
        return [mixed(self.inverse_factor, plane) for plane in (values, *finite)]


def fit_correlated(
    setup: NonlinearFit, batch: Batch, start: Array, warm: bool, evaluator: Evaluator | None
) -> Solution:
    noise, parameters = batch.noise, setup.parameters
    assert isinstance(noise, Covariance)
    plain = batch._replace(noise=noise.uncorrelated())
    first = setup.fit(plain, start, warm, evaluator)
    start = first.table()[:, parameters.free]
    problem = setup.problem(plain, start, evaluator)
    model: Any = _Whitened(problem.model, noise.inverse_factor)
    problem = problem._replace(model=model, y=noise.whiten(batch.y), roots=None, couplings={})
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
        status=np.where(filled(first.status, batch.size) == AT_BOUND, OK, first.status),
    )
    sound = solution.status == OK
    reason = "The fit did not converge under the correlations of ycov."
    solution = solution.marked(sound & on_bound, AT_BOUND, lambda _: "A parameter is on a bound.")
    return solution.marked(sound & (outcome.status != OK), NOT_CONVERGED, lambda _: reason)
