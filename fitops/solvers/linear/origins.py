"""Choose the local origin of a linear fit: the point that its features and y are measured from.

Measuring from a point inside the data does the job of centring, and keeps the columns from being
nearly parallel to the column of ones. The exact mean is not needed and would cost a pass over the
rows, so the origin is usually the middle row, or for a polynomial the midpoint of x. What matters
is that it lies among the rows that carry the weight.
"""

import numpy as np

from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry, Flags, absolute, across, extremes, hypot, some

# When the square roots of the weights differ by more than this factor, the origin follows the
# weights. That takes more passes over the rows, but the usual origin could be far from the heavy
# ones and so cost digits.
_UNEVEN = 100
# The factor by which a distant origin may magnify the rounding in a column. A lower limit has more
# windows fitted again from their rows, and a higher one accepts less accurate fits.
_MOST_LOSS = 1e8


def choose_origins(
    basis: Basis, series: list[Array], span: list[Entry], root_weights: Array | None
) -> list[Entry]:
    """The origin of each array in `series`, which holds the features and then y.

    `span` is the least and greatest x, and `root_weights` are the square roots of the weights. An
    origin that is one of the array's values makes a constant column exactly zero, which a mean
    might not.
    """
    middle = series[-1].shape[-1] // 2
    origins = [v.item(middle) if v.ndim == 1 else v[:, middle] for v in series]
    if basis.single_column:
        origins[0] = span[0] / 2 + span[1] / 2
        if series[0].ndim == 2 and basis.count == 1:
            # A line whose x is near zero loses nothing with its origin at zero. If that holds for
            # all the members, the subtraction is skipped.
            origins[0] *= np.abs(origins[0]) > span[1] - span[0]
    if root_weights is None:
        return origins
    least, greatest = extremes(root_weights)
    if not some(uneven := greatest > _UNEVEN * least):
        return origins
    heaviest_row = np.broadcast_to(root_weights.argmax(axis=-1), series[-1].shape[:-1])[..., None]
    broadcast = (np.broadcast_to(values, series[-1].shape) for values in series)
    heavy = [np.take_along_axis(values, heaviest_row, -1)[..., 0] for values in broadcast]
    if basis.single_column:  # powers of x are better conditioned about its weighted mean
        weights = (root_weights / across(greatest)) ** 2
        moment = np.vecdot(series[0] - heavy[0][..., None], weights)
        heavy[0] = heavy[0] + moment / weights.sum(axis=-1)
    return [np.where(uneven, weighted, usual)[()] for weighted, usual in zip(heavy, origins)]


def origin_is_too_far(summary: Summary) -> Flags:
    """Whether the origin is so far from the rows that carry the weight that they lost digits.

    In a column of R, the first element over the length of the rest is the distance from the origin
    to the weighted mean, in weighted standard deviations. A polynomial raises that ratio to its
    degree, so only x is tested, against the corresponding root of the limit.
    """
    basis, (_, *columns, y) = summary.basis, summary.triangle
    x_limit = _MOST_LOSS ** (1 / basis.count) if basis.single_column else _MOST_LOSS
    limits = [(column, x_limit) for column in (columns[:1] if basis.single_column else columns)]
    too_far: Flags = False
    for (along_ones, *rest), limit in [*limits, (y, _MOST_LOSS)]:
        too_far = too_far | (absolute(along_ones) > max(limit, _UNEVEN) * hypot(*rest))
    return too_far
