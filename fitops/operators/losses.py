"""Robust losses, the scale that they are measured in, and a start that spikes cannot trap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fitops.arrays import EPSILON, Array
from fitops.batch import Batch

_HUBER, _BISQUARE = 1.345, 4.685  # each keeps 95% efficiency on normal noise


class Loss(NamedTuple):
    rho: Callable[[Array], Array]
    psi: Callable[[Array], Array]  # the derivative of rho
    slope: Callable[[Array], Array]  # and of psi


def _inside(u: Array) -> Array:
    return 1 - np.minimum(np.abs(u) / _BISQUARE, 1) ** 2


def _huber_psi(u: Array) -> Array:
    return np.clip(u, -_HUBER, _HUBER)


LOSSES = {
    "huber": Loss(
        lambda u: _huber_psi(u) * (u - _huber_psi(u) / 2),
        _huber_psi,
        lambda u: 1.0 * (np.abs(u) <= _HUBER),
    ),
    "bisquare": Loss(
        lambda u: _BISQUARE**2 / 6 * (1 - _inside(u) ** 3),
        lambda u: u * _inside(u) ** 2,
        lambda u: _inside(u) * (5 * _inside(u) - 4),
    ),
}


def scale_of(batch: Batch, residuals: Array) -> Array:
    """median|r| / 0.6745 for each member, but no less than rounding: most points may be exact."""
    middle = (batch.n - 1) // 2
    sizes = np.abs(residuals)
    sizes.partition(middle, axis=1)
    upper = sizes[:, middle + 1 :].min(axis=1) if batch.n % 2 == 0 else sizes[:, middle]
    return np.maximum((sizes[:, middle] + upper) / 2 / 0.6745, rounding_of(batch))


def rounding_of(batch: Batch) -> Array:
    some_rows = np.abs(batch.weighted(batch.y)[:, :: 1 + batch.n // 64])
    return 16 * EPSILON * np.sort(some_rows, axis=1)[:, 3 * some_rows.shape[1] // 4] + 1e-300


def despiked(batch: Batch, reach: int = 2) -> Batch:
    """y with its spikes replaced by a running median, since a peak could lock on to one."""
    if batch.x.ndim > 2 or batch.n < 5 * reach:
        return batch
    order = np.broadcast_to(np.argsort(batch.x, axis=1, kind="stable"), batch.y.shape)
    y = np.take_along_axis(batch.y, order, axis=1)
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(y, 2 * reach + 1, axis=1), axis=2)
    # At each end, Tukey's rule: the median of the point, its neighbour and their trend.
    smooth = np.pad(smooth, [(0, 0), (reach, reach)], "edge")
    for end, inward in [pair for i in range(reach)[::-1] for pair in ((i, 1), (-1 - i, -1))]:
        near, far = smooth[:, end + inward], smooth[:, end + 2 * inward]
        smooth[:, end] = np.median([y[:, end], near, 3 * near - 2 * far], axis=0)
    typical = np.median(np.abs(np.diff(y)), axis=1, keepdims=True)
    cleaned = np.empty(y.shape)
    np.put_along_axis(cleaned, order, np.where(np.abs(y - smooth) > 4 * typical, smooth, y), axis=1)
    return batch._replace(y=cleaned)
