"""The starting fit of a nonlinear `robust` fit: a fit to y with its spikes removed.

A nonlinear model can put a peak on an outlier. That is a local optimum of the robust loss too, so
reweighting would never leave it. Here a *spike* is a value far from the running median of y, taken
in order of x, and is replaced by that median. But what looks like a spike may be the model's own
narrow peak. So y is filtered in several ways, the last of which leaves it as it is, and each member
(one fit of the batch) keeps the fit with the least bisquare loss on the unfiltered y.
"""

import numpy as np

from fitops.composing.refit import Refit
from fitops.composing.refitting.losses import LOSSES, total_losses
from fitops.data.batch import Batch
from fitops.results.solutions.assembly import assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array

# The filters, in order of preference. Each is the number of rows on either side in the running
# median, and whether runs of adjacent spikes are replaced as well as lone ones. A run may be a true
# peak, so the last two leave more and more of y as it is. Each filter that changes y costs a fit.
_FILTERS = ((2, True), (5, True), (5, False), (0, False))
# How much lower a later filter's bisquare loss must be to win. A row that is not explained costs
# 3.7, so one more explained row is enough; with a much smaller margin, noise would decide.
_LOSS_MARGIN = 2.0
# A spike is further from the running median than this many median steps between neighbouring y.
# A smaller value would smooth ordinary noise too, and a larger one would miss modest spikes.
_SPIKE_STEPS = 4


def fit_despiked(fit: Refit, batch: Batch) -> Solution:
    """For each member, the fit to a filtered y that explains the most rows of the true y."""
    tried = [_despiked(batch, *_FILTERS[0])]
    best = fit.params_only(batch._replace(y=tried[0]))
    for settings in _FILTERS[1:]:
        y = _despiked(batch, *settings)
        is_new = np.all([(y != earlier).any(axis=1) for earlier in tried], axis=0)
        tried.append(y)
        # Only members whose y is new are refitted, except that a global fit needs them all.
        members = np.arange(batch.size) if fit.jointly and is_new.any() else np.flatnonzero(is_new)
        if len(members):
            rival = fit.params_only(batch._replace(y=y).take(members))
            wins = np.flatnonzero(_is_better(rival, best.take(members), batch.take(members)))
            if len(wins):
                best = assemble(
                    [(slice(None), best), (members[wins], rival.take(wins))], batch.size
                )
    return best


def _is_better(rival: Solution, best: Solution, batch: Batch) -> Array:
    """Flags the members for which the rival has clearly the lower loss, or alone has a fit."""
    rival_loss, best_loss = total_losses(LOSSES["bisquare"], batch, [rival, best])
    return np.asarray(rival_loss < np.nan_to_num(best_loss, nan=np.inf) - _LOSS_MARGIN)


def _despiked(batch: Batch, half_width: int, replace_runs: bool) -> Array:
    """y, in shape (members, n), with its spikes replaced by a running median.

    y is unchanged if x has several columns, and so no order, or if the rows are too few.
    """
    if batch.x.ndim > 2 or batch.n < 5 * half_width or not half_width:
        return batch.y
    order = np.broadcast_to(np.argsort(batch.x, axis=1, kind="stable"), batch.y.shape)
    y = np.take_along_axis(batch.y, order, axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(y, 2 * half_width + 1, axis=1)
    smooth = np.median(windows, axis=2)
    # The ends have no whole window. Working outward, each takes Tukey's end-point rule: the median
    # of its own y, its smoothed neighbour, and a linear extrapolation from two such neighbours.
    smooth = np.pad(smooth, [(0, 0), (half_width, half_width)], "edge")
    for end, inward in [pair for i in range(half_width)[::-1] for pair in ((i, 1), (-1 - i, -1))]:
        near, far = smooth[:, end + inward], smooth[:, end + 2 * inward]
        smooth[:, end] = np.median([y[:, end], near, 3 * near - 2 * far], axis=0)
    median_step = np.median(np.abs(np.diff(y)), axis=1, keepdims=True)
    # +1 for a spike upward, -1 for one downward, and 0 for any other row.
    signs = np.sign(y - smooth) * (np.abs(y - smooth) > _SPIKE_STEPS * median_step)
    padded = np.pad(signs, [(0, 0), (1, 1)])
    is_lone = (padded[:, :-2] != signs) & (padded[:, 2:] != signs)
    replaced = (signs != 0) & (replace_runs | is_lone)
    cleaned = np.empty(y.shape)
    np.put_along_axis(cleaned, order, np.where(replaced, smooth, y), axis=1)
    return cleaned
