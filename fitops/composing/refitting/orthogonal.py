"""Errors in x. A fitter that is given `xerr=` runs inside this operator, which no one writes."""

from functools import partial
from itertools import count

import numpy as np

from fitops.composing.applied import Applied, Rules
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.composing.refitting.fixed_point import Round, Scheme, fixed_point
from fitops.data.batch import Batch
from fitops.data.families import nearest, toward_curve
from fitops.data.inputs.gate import Screened
from fitops.data.noise import Sigmas, Weights
from fitops.results.solutions.curves import predictions, treats_rows_alone
from fitops.results.solutions.solution import (
    ErrorScale,
    Solution,
    domain_of,
    total_and_weight_norms,
)
from fitops.support.arrays import Array, norm
from fitops.support.errors import FitError

_SECOND_LOOKS = (2, 6, 12)  # the rounds in which a row may go over to another flank of the curve


@nested_by(Rules(Rung.XERR, spelling=repr))
def orthogonal(fit: Refit, batch: Batch) -> Solution:
    """Orthogonal distance regression, which for a line is York's fit. `rss` is the whole χ²."""
    if batch.columns:
        raise FitError("xerr needs one column of x and one of y, and this fit has several.")
    return fixed_point(_Nearing(fit, batch), batch)


def with_errors_in_x(fitter: Fitter) -> Fitter:
    return Applied(orthogonal, fitter, {})


class _Nearing(Scheme):
    name = "xerr"

    def __init__(self, fit: Refit, batch: Batch) -> None:
        self.fit, self.rounds = fit, count()
        self.near = np.array(np.broadcast_to(batch.x, batch.y.shape))  # on the curve, for each row
        keywords = fit.traits.keywords
        self.by_weights = "weights" in keywords and "yerr" not in keywords

    def _as_taken(self, batch: Batch) -> Batch:
        assert batch.noise.values is not None
        sigmas = Sigmas(batch.noise.values)
        return batch._replace(noise=Weights(sigmas.weights()) if self.by_weights else sigmas)

    def first(self, batch: Batch) -> Solution:
        solution = self.fit.quickly(self._as_taken(batch))
        if solution.minimized.family:
            raise TypeError("poisson and reweighted take the noise from the curve, not from yerr.")
        if "y" in solution.curves.transformed:
            raise TypeError(
                "With xerr, the transform of y must be outermost, where it can carry yerr along: "
                "transformed(f, x=..., y=...)."
            )
        if self.by_weights and solution.structure.has_edges:
            raise TypeError(
                f"{self.fit.fitter} takes only weights. With xerr, the edge of a step needs "
                "absolute errors: let the function take (x, y, yerr)."
            )
        if np.any(solution.usable) and not treats_rows_alone(solution.curves, batch):
            raise FitError(
                "xerr needs a model whose value at one x does not depend on the other x."
            )
        return solution._replace(sums=solution.sums._replace(weighting=batch.weighting))

    def scale(self, present: Round) -> Array:
        return np.ones(present.batch.size)

    def adjusted(self, present: Round) -> Batch:
        predict, near = partial(predictions, present.solution.curves), self.near[present.members]
        if next(self.rounds) in _SECOND_LOOKS:
            near = nearest(present.batch, predict, near)
        moved = toward_curve(present.batch, predict, near)
        self.near[present.members] = moved.x
        return self._as_taken(moved).with_hints(warm=present.solution.params)

    def finished(self, present: Round) -> Solution:
        batch, solution = present.batch, self.fit.screened(Screened(self.adjusted(present)))
        total_norm, _ = total_and_weight_norms(batch)
        sums = solution.sums._replace(weighting=batch.weighting, total_norm=total_norm)
        is_absolute = (
            self.by_weights and not solution.minimized.loss
        )  # a robust fit has a scale of its own
        scale = ErrorScale(1.0, np.inf) if is_absolute else solution.scale
        assert batch.noise.xerr is not None
        xerr_norm = norm(batch.noise.xerr)
        return solution._replace(sums=sums, scale=scale, domain=domain_of(batch)).with_minimized(
            xerr_norm=xerr_norm
        )
