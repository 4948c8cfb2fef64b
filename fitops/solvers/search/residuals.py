"""Tests for a pattern in the residuals: whether a fit has missed something, and where.

Two statistics are taken of the residuals in order of x, scaled to length one:

- The lag-one autocorrelation, as in the Durbin-Watson test, detects a broad misfit.
- A scan statistic detects a local one, such as a missed narrow peak. It is the greatest share of
  the RSS that could be removed by fitting a constant to one *bump*, a run of neighbouring rows.

Both ignore the spacing of x and use only its order. `shows_pattern` combines them into a verdict.
`find_bumps` says where the bumps are, so that the search can aim at them.
"""

from collections.abc import Iterator

import numpy as np

from fitops.support.arrays import Array, across, norm, some, unthreaded_dot

# Both limits trade wasted stages of the search, when noise passes for a pattern, against a missed
# feature, when a pattern passes for noise. Both are in standard errors.
_CORRELATION_LIMIT = 3.0  # noise exceeds this about once in a thousand fits
_BUMP_MARGIN = 2.0  # by which a bump must exceed the greatest that is expected of noise


def unit_residuals_by_x(x: Array, residuals: Array) -> Iterator[Array]:
    """Yield the (members, n) residuals, scaled to length one, sorted by each column of x."""
    unit = residuals / (across(norm(residuals)) + 1e-300)
    for column in [x] if x.ndim == 2 else np.moveaxis(x, 2, 0):
        if some(column[:, 1:] < column[:, :-1]):
            yield np.take_along_axis(unit, np.argsort(column, axis=1, kind="stable"), axis=1)
        else:
            yield unit


def lag_correlation(unit: Array) -> Array:
    """The lag-one autocorrelation of unit residuals, times √n, so that noise gives about 0 ± 1."""
    z_score: Array = unthreaded_dot(unit[:, 1:], unit[:, :-1]) * unit.shape[1] ** 0.5
    return z_score


def greatest_bump(unit: Array) -> Array:
    """For each member's unit residuals, the greatest share of the RSS that lies in one bump.

    A constant fitted to w neighbouring rows removes (their sum)² / w. Only widths 1, 2, 4, ... are
    tried, in runs that overlap by half, so the whole scan takes time in proportion to n.
    """
    sums = np.ascontiguousarray(unit.T)  # with members last, short curves reduce quickly
    greatest: Array = np.abs(sums).max(axis=0) ** 2
    width = 2
    while len(sums) > 1:
        sums = sums[1:] + sums[:-1]
        greatest = np.maximum(greatest, np.abs(sums).max(axis=0) ** 2 / width)
        sums, width = sums[::2], 2 * width
    return greatest


def noise_bump_chi2(n: int) -> float:
    """Roughly the χ² of the greatest bump in pure noise: the largest of n squared normal values."""
    return float(2 * np.log(n))


def shows_pattern(correlation: Array, bump_share: Array, n: int) -> Array:
    """Whether residuals with this `lag_correlation` and `greatest_bump` are clearly not noise."""
    # The statistic cannot exceed √n, so in few rows an autocorrelation of 0.4 is enough.
    correlated = correlation > min(_CORRELATION_LIMIT, 0.4 * n**0.5)
    return np.asarray(
        correlated | (np.sqrt(bump_share * n) > noise_bump_chi2(n) ** 0.5 + _BUMP_MARGIN)
    )


def find_bumps(values: Array, weights: Array, count: int) -> Array:
    """The first and last rows of the runs that most stand out, strongest first.

    `values` and `weights` have shape (n,), in order of x. The result has shape (≤ count, 2).
    A run's strength is the χ² of the difference between its weighted mean and that of the two
    equally wide runs beside it, so a baseline does not matter. Widths are powers of two.
    """
    n = len(values)
    value_sums, weight_sums = np.r_[0, np.cumsum(values * weights)], np.r_[0, np.cumsum(weights)]
    found = []
    for width in (1 << octave for octave in range(max(1, n.bit_length() - 2))):
        first = np.arange(0, n - width + 1, max(1, width // 3))
        # These four limits enclose the run before, the run itself, and the run after.
        limits = np.clip(first + width * np.arange(-1, 3)[:, None], 0, n)
        total, weight = np.diff(value_sums[limits], axis=0), np.diff(weight_sums[limits], axis=0)
        weight_beside = weight[0] + weight[2]
        contrast = total[1] / weight[1] - (total[0] + total[2]) / weight_beside
        strength = np.nan_to_num(contrast**2 / (1 / weight[1] + 1 / weight_beside), posinf=0)
        best = np.argsort(-strength)[: 6 * count]  # with spares, since many will be duplicates
        found.append(np.c_[first[best], first[best] + width - 1, strength[best]])
    runs = np.concatenate(found)
    runs = runs[np.argsort(-runs[:, 2], kind="stable"), :2].astype(int)
    # Non-maximum suppression: take the strongest run, and drop those near it of a similar width,
    # which are the same feature. A far narrower or wider run there may be another, so it stays.
    chosen: list[Array] = []
    while len(runs) and len(chosen) < count:
        chosen.append(runs[0])
        widths, distance = np.diff(runs)[:, 0] + 1, np.abs(runs.mean(axis=1) - runs[0].mean())
        near = distance < 1.5 * np.maximum(widths, widths[0])
        duplicate = near & (widths > widths[0] / 8) & (widths < widths[0] * 8)
        runs = runs[~duplicate]
    return np.array(chosen)
