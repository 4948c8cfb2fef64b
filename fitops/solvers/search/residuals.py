"""What the shape of the residuals says: whether a fit has missed something, and where."""

from collections.abc import Iterator

import numpy as np

from fitops.support.arrays import Array, across, norm, some, unthreaded_dot

_LAG_LIMIT = 3.0  # in standard errors: noise passes it about once in a thousand fits
_BUMP_MARGIN = 2.0  # in standard errors, over the greatest bump that noise would have


def in_order(x: Array, residuals: Array) -> Iterator[Array]:
    """The residuals, scaled to length one, in the order of each column of x in turn."""
    unit = residuals / (across(norm(residuals)) + 1e-300)
    for column in [x] if x.ndim == 2 else np.moveaxis(x, 2, 0):
        if some(column[:, 1:] < column[:, :-1]):
            yield np.take_along_axis(unit, np.argsort(column, axis=1, kind="stable"), axis=1)
        else:
            yield unit


def correlation(unit: Array) -> Array:
    """Of neighbouring residuals, in standard errors. Noise gives about 0 ± 1."""
    lagged: Array = unthreaded_dot(unit[:, 1:], unit[:, :-1]) * unit.shape[1] ** 0.5
    return lagged


def greatest_bump(unit: Array) -> Array:
    """The share of the RSS that a box, of any place and width, would remove."""
    sums = np.ascontiguousarray(unit.T)  # with members last, short curves reduce quickly
    greatest: Array = np.abs(sums).max(axis=0) ** 2
    width = 2
    while len(sums) > 1:
        sums = sums[1:] + sums[:-1]  # boxes that overlap by half
        greatest = np.maximum(greatest, np.abs(sums).max(axis=0) ** 2 / width)
        sums, width = sums[::2], 2 * width
    return greatest


def noise_bump(n: int) -> float:
    """The χ² of the greatest bump in n values of noise, roughly."""
    return float(2 * np.log(n))


def is_patterned(lagged: Array, bump: Array, n: int) -> Array:
    """Whether residuals with this `correlation` and `greatest_bump` are clearly not noise."""
    correlated = lagged > min(_LAG_LIMIT, 0.4 * n**0.5)  # in few rows it cannot reach the limit
    return np.asarray(correlated | (np.sqrt(bump * n) > noise_bump(n) ** 0.5 + _BUMP_MARGIN))


def bumps(values: Array, weights: Array, count: int) -> Array:
    """(at most `count`, 2): the first and last rows of the runs that most stand out.

    Each is measured against the runs on either side of it, so a baseline does not matter.
    """
    n = len(values)
    totals, masses = np.r_[0, np.cumsum(values * weights)], np.r_[0, np.cumsum(weights)]
    found = []
    for width in (1 << octave for octave in range(max(1, n.bit_length() - 2))):
        first = np.arange(0, n - width + 1, max(1, width // 3))
        edges = np.clip(first + width * np.arange(-1, 3)[:, None], 0, n)
        total, mass = np.diff(totals[edges], axis=0), np.diff(masses[edges], axis=0)
        beside = mass[0] + mass[2]
        contrast = total[1] / mass[1] - (total[0] + total[2]) / beside
        strength = np.nan_to_num(contrast**2 / (1 / mass[1] + 1 / beside), posinf=0)
        best = np.argsort(-strength)[: 6 * count]
        found.append(np.c_[first[best], first[best] + width - 1, strength[best]])
    runs = np.concatenate(found)
    runs = runs[np.argsort(-runs[:, 2], kind="stable"), :2].astype(int)
    chosen: list[Array] = []
    while len(runs) and len(chosen) < count:
        chosen.append(runs[0])
        widths, distance = np.diff(runs)[:, 0] + 1, np.abs(runs.mean(axis=1) - runs[0].mean())
        near = distance < 1.5 * np.maximum(widths, widths[0])
        echo = near & (widths > widths[0] / 8) & (widths < widths[0] * 8)
        runs = runs[~echo]
    return np.array(chosen)
