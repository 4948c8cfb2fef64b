"""Shorten the steps of refits that swing back and forth: Aitken's relaxation."""

import numpy as np

from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

_UNBRAKED_REFITS, _LEAST_SHARE = 10, 0.02  # most fits have settled by then; of a whole step
_ECHOES = -3, 0.3  # so that one round changes a share by a factor of 1/4 to 1.4


class Relaxation:
    """Least squares on residuals that are all shrunk alike has the same fixed point."""

    def __init__(self, fit: Refit, batch: Batch) -> None:
        self.works = fit.is_least_squares and not (fit.jointly or fit.traits.loss)
        self.share, self.last = np.ones(batch.size), np.zeros(batch.y.shape)

    def unbraked(self, members: Array, moves: Array, refit: int) -> Array:
        """The moves that whole steps would have made. It learns how far each echoes the last."""
        if refit < _UNBRAKED_REFITS or not self.works:
            return moves
        share, last = self.share[members], self.last[members]
        self.last[members] = moves = moves / share[:, None]
        echo = np.nan_to_num(np.vecdot(moves, last) / np.vecdot(last, last), posinf=0, neginf=0)
        self.share[members] = (share / (1 - echo.clip(*_ECHOES))).clip(_LEAST_SHARE, 1)
        return moves

    def applied(self, members: Array, present: Solution, adjusted: Batch) -> Batch:
        if (share := self.share[members, None]).min() == 1:
            return adjusted
        curve = present.predict(adjusted)
        nearer = curve + share * (adjusted.y - curve)
        return adjusted._replace(y=np.where(share < 1, nearer, adjusted.y))
