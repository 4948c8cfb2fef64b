"""Where to put the origin of a fit: among the rows that carry its weight."""

import numpy as np

from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry, across, extremes, hypot, some

_UNEVEN = 100  # the ratio of the roots of weights at which the middle of the rows will not do
_MOST_LOSS = 1e8


def origins_of(
    basis: Basis, series: list[Array], span: list[Entry], roots: Array | None
) -> list[Entry]:
    """Of each feature and then of y. A column's own value makes it exactly 0 if it is constant."""
    middle = series[-1].shape[-1] // 2
    origins = [v.item(middle) if v.ndim == 1 else v[:, middle] for v in series]
    if basis.single_column:
        origins[0] = span[0] / 2 + span[1] / 2
        if series[0].ndim == 2 and basis.count == 1:  # a line near zero loses nothing by not moving
            origins[0] *= np.abs(origins[0]) > span[1] - span[0]
    if roots is None:
        return origins
    least, greatest = extremes(roots)
    if not some(uneven := greatest > _UNEVEN * least):
        return origins
    heaviest = np.broadcast_to(roots.argmax(axis=-1), series[-1].shape[:-1])[..., None]
    spread = (np.broadcast_to(values, series[-1].shape) for values in series)
    heavy = [np.take_along_axis(values, heaviest, -1)[..., 0] for values in spread]
    if basis.single_column:  # its powers are best about the weighted mean
        weights = (roots / across(greatest)) ** 2
        heavy[0] = heavy[0] + np.vecdot(series[0] - heavy[0][..., None], weights) / weights.sum(
            axis=-1
        )
    return [np.where(uneven, own, usual)[()] for own, usual in zip(heavy, origins)]


def is_astray(summary: Summary) -> Entry:
    """Whether its origin is so far from the rows that carry the weight that they lost digits."""
    basis, (_, *columns, y), flags = summary.basis, summary.triangle, False
    of_x = _MOST_LOSS ** (1 / basis.count) if basis.single_column else _MOST_LOSS
    limits = [(column, of_x) for column in (columns[:1] if basis.single_column else columns)]
    for (along_ones, *rest), limit in [*limits, (y, _MOST_LOSS)]:
        flags = flags | (abs(along_ones) > max(limit, _UNEVEN) * hypot(*rest))
    return flags
