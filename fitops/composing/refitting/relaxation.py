"""Aitken's dynamic relaxation, which damps a fixed-point iteration that oscillates.

`fixed_point.py` refits adjusted data until the curve stops changing. If each refit overshoots,
the curve swings back and forth, and settles slowly or never. The remedy is to take only a
fraction ω of each step, the relaxation factor. Each member (one curve of the batch) has its own.

Let d be the change that a whole step would have made in the curve's values at the rows, and d′
the same for the step before. Both are whitened: scaled so that every row's noise has the same size.
Each round then sets

    ρ = (d · d′) / (d′ · d′)
    ω ← ω / (1 - ρ)

If the steps form a geometric series of ratio ρ, they add up to 1 / (1 - ρ) times the first, so
the new ω would reach the limit in one step. This is Aitken's Δ² extrapolation. A step that
reverses the last one has ρ < 0, and lowers ω. Steps that keep their direction raise it again.

Ours departs from the textbook in three ways:

- It relaxes the data, not the parameters, since a fitter can only be given data. y is replaced by
  curve + ω (y - curve). A least-squares step is linear in the residuals (for a nonlinear model,
  to first order), so the step shrinks by ω and the fixed point stays where it was.
- ρ and ω are clipped, since real steps are only roughly geometric. ω never exceeds 1, so it damps
  an oscillation but never speeds up a slow approach from one side.
- The first refits take whole steps, since most fits settle without help.
"""

import numpy as np

from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

# Relaxation starts after this many refits. Sooner, it would slow fits whose first steps are
# irregular but which settle unaided. Later, it would waste refits on those that oscillate.
_UNRELAXED_REFITS = 10
# The least ω. A smaller one could damp a wilder oscillation, but might all but stall the fit.
_LEAST_FACTOR = 0.02
# ρ is clipped to this range, so one round multiplies ω by between 1/4 and about 1.4. A wider range
# adapts sooner, but lets one irregular step ruin ω, and at ρ = 1 the formula divides by zero.
_RATIO_RANGE = -3, 0.3


class Relaxation:
    """The relaxation factor of each member of a batch, through one run of `fixed_point`.

    In each round, call `update` with the step just made, and then `relaxed` on the next data.

    Attributes
    ----------
    enabled
        Whether shrinking the residuals is known to keep the fixed point. It is not for a user's
        function, which may use y in any way; for a robust fitter, which would judge outliers by the
        shrunken residuals; or under `shared=`, where unequal factors would change the members'
        weights in their one global fit.
    factor
        ω, in shape (members,).
    last_step
        d′, in shape (members, n). It is zero until a step has been recorded.
    """

    def __init__(self, fit: Refit, batch: Batch) -> None:
        self.enabled = fit.is_least_squares and not (fit.jointly or fit.traits.loss)
        self.factor, self.last_step = np.ones(batch.size), np.zeros(batch.y.shape)

    def update(self, members: Array, step: Array, refit: int) -> Array:
        """Update ω from the latest step, and return what that step would have been with ω = 1.

        `step` is the change in the whitened curve, in shape (len(members), n). `members` are the
        positions in the batch of those still iterating, and `refit` counts the refits so far.
        Convergence must be judged on the returned step, or a small ω would pass for it.
        """
        if refit < _UNRELAXED_REFITS or not self.enabled:
            return step
        factor, last_step = self.factor[members], self.last_step[members]
        self.last_step[members] = step = step / factor[:, None]
        ratio = np.vecdot(step, last_step) / np.vecdot(last_step, last_step)
        # With no earlier step ρ is undefined. Taking it as 0 leaves ω as it is.
        ratio = np.nan_to_num(ratio, posinf=0, neginf=0)
        self.factor[members] = (factor / (1 - ratio.clip(*_RATIO_RANGE))).clip(_LEAST_FACTOR, 1)
        return step

    def relaxed(self, members: Array, present: Solution, adjusted: Batch) -> Batch:
        """The `adjusted` data, with each residual from the `present` curve multiplied by ω."""
        if (factor := self.factor[members, None]).min() == 1:
            return adjusted
        curve = present.predict(adjusted)
        shrunken = curve + factor * (adjusted.y - curve)
        return adjusted._replace(y=np.where(factor < 1, shrunken, adjusted.y))
