"""A first fit that spikes cannot trap, for a fitter that may settle in a local optimum."""

import numpy as np

from fitops.composing.refit import Refit
from fitops.composing.refitting.losses import LOSSES, rival_losses
from fitops.data.batch import Batch
from fitops.results.solutions.assembly import assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

# Rows on each side of a running median, and whether runs of spikes go too. What looks like a
# run may be the model's own narrow peak, so the last ways leave more and more of y as it is.
_WAYS = ((2, True), (5, True), (5, False), (0, False))
_CLEARLY_LESS = 2.0  # of the bisquare loss, in which a row that is not explained costs 3.7


def untrapped_fit(fit: Refit, batch: Batch) -> Solution:
    """Of the fits to y with more or less of its spikes removed, the one that explains most rows."""
    tried = [_despiked(batch, *_WAYS[0])]
    best = fit.quickly(batch._replace(y=tried[0]))
    for way in _WAYS[1:]:
        y = _despiked(batch, *way)
        new = np.all([(y != earlier).any(axis=1) for earlier in tried], axis=0)
        tried.append(y)
        members = np.arange(batch.size) if fit.jointly and new.any() else np.flatnonzero(new)
        if len(members):
            rival = fit.quickly(batch._replace(y=y).take(members))
            wins = np.flatnonzero(_is_better(rival, best.take(members), batch.take(members)))
            if len(wins):
                best = assemble(
                    [(slice(None), best), (members[wins], rival.take(wins))], batch.size
                )
    return best


def _is_better(rival: Solution, held: Solution, batch: Batch) -> Array:
    new, old = rival_losses(LOSSES["bisquare"], batch, [rival, held])
    return np.asarray(new < np.nan_to_num(old, nan=np.inf) - _CLEARLY_LESS)


def _despiked(batch: Batch, reach: int, runs: bool) -> Array:
    """y with its spikes replaced by a running median."""
    if batch.x.ndim > 2 or batch.n < 5 * reach or not reach:
        return batch.y
    order = np.broadcast_to(np.argsort(batch.x, axis=1, kind="stable"), batch.y.shape)
    y = np.take_along_axis(batch.y, order, axis=1)
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(y, 2 * reach + 1, axis=1), axis=2)
    # At each end, Tukey's rule: the median of the point, its neighbour and their trend.
    smooth = np.pad(smooth, [(0, 0), (reach, reach)], "edge")
    for end, inward in [pair for i in range(reach)[::-1] for pair in ((i, 1), (-1 - i, -1))]:
        near, far = smooth[:, end + inward], smooth[:, end + 2 * inward]
        smooth[:, end] = np.median([y[:, end], near, 3 * near - 2 * far], axis=0)
    typical = np.median(np.abs(np.diff(y)), axis=1, keepdims=True)
    sides = np.sign(y - smooth) * (np.abs(y - smooth) > 4 * typical)
    beside = np.pad(sides, [(0, 0), (1, 1)])
    lone = (beside[:, :-2] != sides) & (beside[:, 2:] != sides)
    cleaned = np.empty(y.shape)
    np.put_along_axis(cleaned, order, np.where((sides != 0) & (runs | lone), smooth, y), axis=1)
    return cleaned
