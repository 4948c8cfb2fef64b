"""The periods in a signal, on even or uneven x of one column or several."""

import numpy as np

from fitops.support.arrays import Array

_MAX_CELLS = 1 << 21  # of one transform
_JOINT_COLUMNS = 3  # past this, a grid over all the columns would be too coarse to help
_UNEVEN_BINS = 8  # to a point: uneven x tells frequencies apart well past its mean spacing's limit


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
    """(peaks, columns): the periodogram's peaks, strongest first, in cycles over x's range.

    Waves across several columns take turns with waves along each one.
    """
    columns = np.atleast_2d(x.T)
    width = len(columns)
    lists = [_peaks(column[None], y, count) * np.eye(width)[i] for i, column in enumerate(columns)]
    if 1 < width <= _JOINT_COLUMNS:
        lists = [_peaks(columns, y, count)] * width + lists
    return np.stack(lists, axis=1).reshape(-1, width)


def _peaks(columns: Array, y: Array, count: int) -> Array:
    width, spans = len(columns), np.ptp(columns, axis=1)
    if not ((spans > 0).all() and np.isfinite(y).all()):
        return np.ones((count, width))
    places = (columns - columns.min(axis=1, keepdims=True)) / spans[:, None]
    level = (y - y.mean()) / (np.ptp(y) or 1.0)
    for centred in places - places.mean(axis=1, keepdims=True):
        level = level - centred * (centred * level).sum() / (centred * centred).sum()
    steps, most = [grid_step(column) for column in columns], _MAX_CELLS ** (1 / width)
    wanted = [
        span / step if step else _UNEVEN_BINS * len(y) ** (1 / width)
        for span, step in zip(spans, steps)
    ]
    bins = np.minimum(np.round(wanted), most // 2 - 1).astype(int)
    # Padding resolves each peak. Bins finer than the points already cost enough.
    cells = np.minimum(bins * (8 if width == 1 else 3), most / 1.5)
    padded = 2 ** np.ceil(np.log2(cells)).astype(int)
    cells = np.ravel_multi_index(tuple(np.rint(places * bins[:, None]).astype(int)), bins + 1)
    grid = np.bincount(cells, level, np.prod(bins + 1)).reshape(bins + 1)
    power = np.abs(np.fft.rfftn(grid, padded, range(width)))
    tops = power > 0
    for axis in range(width):
        tops &= (power > np.roll(power, 1, axis)) & (power >= np.roll(power, -1, axis))
    found = np.argwhere(tops)[np.argsort(-power[tops], kind="stable")] / padded
    found -= found > 0.5  # cycles to a bin, of either sign
    limits = [0.5 if step else 1 / _UNEVEN_BINS for step in steps]
    found = found[(np.abs(found) <= limits).all(axis=1) & found.any(axis=1)]
    return np.resize(found * bins, (count, width)) if len(found) else np.ones((count, width))
