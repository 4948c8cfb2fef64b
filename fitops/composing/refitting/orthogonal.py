"""Orthogonal distance regression (ODR): fitting with errors in x as well as in y.

ODR minimises, over the parameters of the curve f and a point ξ on it for each row,

    χ² = Σ ((x - ξ) / xerr)² + ((y - f(ξ)) / yerr)².

At the optimum, ξ is the x of the row's *foot point*: the point of the curve that is nearest to the
row, when distances are measured in the row's errors. For a straight line this is York's fit.

ODRPACK solves for the parameters and all the ξ together. We alternate between the two, so that a
fitter which knows nothing of errors in x can do the fitting. The first fit ignores `xerr`. Each
round of `fixed_point` then does this (the first two steps are `linearized_at_foot_points`, in
`data/`):

1. Move each ξ one Newton step towards its foot point on the present curve.
2. Replace the curve near ξ by its tangent, of slope s. The row's term of χ² is then that of an
   ordinary row at ξ, with the value y - s (x - ξ) and the error √(yerr² + s² xerr²). The square
   of that error is known as the effective variance.
3. Refit those rows.

Effective variances alone, with the rows left at their measured x, would not converge to the
minimum of χ². Moving the rows to ξ is what makes the fixed point a stationary point of χ².

Newton's method finds only a local foot point. Near a peak the opposite flank may be closer, so a
few rounds also try starts on both sides of each row.

Users never write this operator. A fitter that is called with `xerr=` wraps itself in it (see
`Native.fit`), and it prints as that fitter alone.
"""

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
from fitops.data.families import best_foot_points, linearized_at_foot_points
from fitops.data.inputs.gate import Screened
from fitops.data.noise import Sigmas, Weights
from fitops.results.solutions.curves import is_pointwise, predictions
from fitops.results.solutions.solution import (
    ErrorScale,
    Solution,
    domain_of,
    total_and_weight_norms,
)
from fitops.support.arrays import Array, norm
from fitops.support.errors import FitError

# The rounds, counted from 0, that search other flanks of the curve for a nearer foot point. Each
# search can cost dozens of evaluations of the curve, and searching in every round could let a row
# change flanks for ever. With too few, a row may stay on a flank that only an early curve favoured.
_FLANK_SEARCH_ROUNDS = (2, 6, 12)


@nested_by(Rules(Rung.XERR, spelling=repr))
def orthogonal(fit: Refit, batch: Batch) -> Solution:
    """Fit by orthogonal distance regression. The result's `rss` is the whole χ², in x and y."""
    if batch.columns:
        raise FitError("xerr needs one column of x and one of y, and this fit has several.")
    return fixed_point(_OrthogonalDistance(fit, batch), batch)


def with_errors_in_x(fitter: Fitter) -> Fitter:
    """The fitter inside `orthogonal`, applied directly so that no operator is reordered."""
    return Applied(orthogonal, fitter, {})


class _OrthogonalDistance(Scheme):
    """The rounds of ODR, as a scheme for `fixed_point`.

    Attributes
    ----------
    foot_x
        ξ for every row, in shape (members, n). It starts at the measured x.
    by_weights
        Whether the fitter takes `weights` but not `yerr`, and so must be given 1 / error².
    rounds
        Counts the calls of `adjusted`.
    """

    name = "xerr"

    def __init__(self, fit: Refit, batch: Batch) -> None:
        self.fit, self.rounds = fit, count()
        self.foot_x = np.array(np.broadcast_to(batch.x, batch.y.shape))
        keywords = fit.traits.keywords
        self.by_weights = "weights" in keywords and "yerr" not in keywords

    def _for_fitter(self, batch: Batch) -> Batch:
        """The batch without `xerr`, and with its errors in y in the form that the fitter takes."""
        assert batch.noise.values is not None
        sigmas = Sigmas(batch.noise.values)
        return batch._replace(noise=Weights(sigmas.weights()) if self.by_weights else sigmas)

    def first(self, batch: Batch) -> Solution:
        """Fit without the errors in x, and refuse a fitter for which ODR cannot work."""
        solution = self.fit.params_only(self._for_fitter(batch))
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
        if np.any(solution.usable) and not is_pointwise(solution.curves, batch):
            raise FitError(
                "xerr needs a model whose value at one x does not depend on the other x."
            )
        return solution._replace(sums=solution.sums._replace(weighting=batch.weighting))

    def scale(self, present: Round) -> Array:
        """One for every member, since the residuals are already divided by absolute errors."""
        return np.ones(present.batch.size)

    def adjusted(self, present: Round) -> Batch:
        """Advance the foot points, and return the ordinary rows that stand for the data there."""
        predict = partial(predictions, present.solution.curves)
        foot_x = self.foot_x[present.members]
        if next(self.rounds) in _FLANK_SEARCH_ROUNDS:
            foot_x = best_foot_points(present.batch, predict, foot_x)
        linearised = linearized_at_foot_points(present.batch, predict, foot_x)
        self.foot_x[present.members] = linearised.x
        return self._for_fitter(linearised).with_hints(warm=present.solution.params)

    def finished(self, present: Round) -> Solution:
        """Make the last fit to the adjusted rows, whose RSS is the whole χ².

        The total sum of squares and the range of x are taken from the caller's data instead.
        """
        batch, solution = present.batch, self.fit.screened(Screened(self.adjusted(present)))
        total_norm, _ = total_and_weight_norms(batch)
        sums = solution.sums._replace(weighting=batch.weighting, total_norm=total_norm)
        # A fitter that was given weights took them as relative, but they stand for absolute errors.
        # A robust fit keeps the scale that it estimated.
        is_absolute = self.by_weights and not solution.minimized.loss
        scale = ErrorScale(1.0, np.inf) if is_absolute else solution.scale
        assert batch.noise.xerr is not None
        xerr_norm = norm(batch.noise.xerr)
        return solution._replace(sums=sums, scale=scale, domain=domain_of(batch)).with_minimized(
            xerr_norm=xerr_norm
        )
