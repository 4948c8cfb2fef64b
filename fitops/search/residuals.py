"""What the shape of the residuals says: whether a fit has missed something, and at what period."""

import numpy as np

from fitops.arrays import Array, across, norm, some

_MAX_BINS = 1 << 19


def structure(x: Array, residuals: Array) -> Array:
    """For each member, the correlation of neighbouring residuals, in standard errors.

    Noise gives about 0 ± 1. With several columns in x, this is the worst of their orders.
    """
    unit = residuals / (across(norm(residuals)) + 1e-300)
    worst = np.zeros(len(unit))
    for column in [x] if x.ndim == 2 else np.moveaxis(x, 2, 0):
        ordered = unit
        if some(column[:, 1:] < column[:, :-1]):
            ordered = np.take_along_axis(unit, np.argsort(column, axis=1, kind="stable"), axis=1)
        worst = np.fmax(worst, np.vecdot(ordered[:, 1:], ordered[:, :-1]))
    return worst * residuals.shape[1] ** 0.5


def grid_step(x: Array) -> float | None:
    """The spacing of x if, but for gaps and repeats, it is even or nearly so, as months are."""
    gaps = np.diff(np.unique(x))
    if not len(gaps):
        return None
    multiples = gaps / np.median(gaps[gaps < 1.5 * gaps.min()])
    whole = np.round(multiples)
    even = np.quantile(np.abs(multiples - whole), 0.95) < 0.15 and np.median(whole) < 4
    return float(np.ptp(x) / whole.sum()) if even else None


def strongest_cycles(x: Array, y: Array, count: int) -> Array:
    """The peaks of y's periodogram, strongest first, as cycles over the range of x."""
    span = np.ptp(x)
    if not span > 0 or not np.isfinite(y).all():
        return np.ones(1)
    place = (x - x.min()) / span
    centred, level = place - place.mean(), (y - y.mean()) / (np.ptp(y) or 1.0)
    level = level - centred * (centred * level).sum() / (centred * centred).sum()
    step = grid_step(x)
    # Uneven x tells frequencies apart well past the limit that its mean spacing would set.
    bins = min(_MAX_BINS, round(span / step) if step else 8 * len(x))
    padded = 1 << int(np.ceil(np.log2(bins * (8 if bins < 1 << 15 else 3))))
    power = np.abs(np.fft.rfft(np.bincount(np.rint(place * bins).astype(int), level), padded))
    power = power if step else power[: len(power) // 4]
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    best = peaks[np.argsort(-power[peaks])[:count]]
    return best * bins / padded if len(best) else np.ones(1)
