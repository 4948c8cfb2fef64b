"""The periodogram, which suggests frequencies for the search to try.

The signal is detrended, summed into the nearest nodes of an even grid, padded with zeros and put
through an FFT. The local maxima of the magnitude are returned, strongest first. Evenly spaced x,
even with gaps or repeats, is its own grid. Uneven x gets a grid much finer than its mean spacing,
which approximates the classical periodogram. That is cruder than Lomb-Scargle, but the peaks serve
only as starts for a fit.

x may have several columns. Frequencies are in cycles over the range of each column, so they do not
depend on its units.
"""

import numpy as np

from fitops.support.arrays import Array

# About the most cells in one transform. More resolve faster waves, and cost memory and time.
_MAX_CELLS = 1 << 21
# With more columns than this, a grid over all of them within that size is too coarse to help.
_MAX_JOINT_COLUMNS = 3
# The bins for each point of uneven x, which can reveal frequencies past the Nyquist limit of its
# mean spacing. Fewer bins move the points further and blur fast waves; more cost time.
_UNEVEN_BINS = 8


def grid_step(x: Array) -> float | None:
    """The spacing of one column of x if it is even, or nearly so as months are; otherwise None.

    Repeated and missing values are allowed: 95% of the gaps must be near a whole number of steps,
    and the median gap must be under four steps.
    """
    gaps = np.diff(np.unique(x))
    if not len(gaps):
        return None
    in_steps = gaps / np.median(gaps[gaps < 1.5 * gaps.min()])
    rounded = np.round(in_steps)
    is_even = np.quantile(np.abs(in_steps - rounded), 0.95) < 0.15 and np.median(rounded) < 4
    return float(np.ptp(x) / rounded.sum()) if is_even else None


def strongest_cycles(x: Array, y: Array, count: int) -> Array:
    """The frequencies of the periodogram's peaks, strongest first, in shape (peaks, columns).

    x has shape (n,) or (n, columns), and y (n,). One column gives `count` peaks. With several, each
    gives `count` waves along itself alone, and these lists are interleaved by rank. If the columns
    are few, a transform over all of them finds oblique waves too, which fill half the result.
    """
    columns = np.atleast_2d(x.T)
    ndim = len(columns)
    rankings = [
        _periodogram_peaks(column[None], y, count) * np.eye(ndim)[i]
        for i, column in enumerate(columns)
    ]
    if 1 < ndim <= _MAX_JOINT_COLUMNS:
        rankings = [_periodogram_peaks(columns, y, count)] * ndim + rankings
    return np.stack(rankings, axis=1).reshape(-1, ndim)


def _periodogram_peaks(columns: Array, y: Array, count: int) -> Array:
    """The `count` strongest peaks of one transform over all the (ndim, n) columns: (count, ndim).

    Too few peaks are repeated to fill the result. If there are none, it is one cycle throughout.
    """
    ndim, spans = len(columns), np.ptp(columns, axis=1)
    if not ((spans > 0).all() and np.isfinite(y).all()):
        return np.ones((count, ndim))
    positions = (columns - columns.min(axis=1, keepdims=True)) / spans[:, None]
    # Remove the mean and the slope along each column, which would swamp the low frequencies.
    signal = (y - y.mean()) / (np.ptp(y) or 1.0)
    for centred in positions - positions.mean(axis=1, keepdims=True):
        signal = signal - centred * (centred * signal).sum() / (centred * centred).sum()
    steps, max_side = [grid_step(column) for column in columns], _MAX_CELLS ** (1 / ndim)
    wanted_bins = [
        span / step if step else _UNEVEN_BINS * len(y) ** (1 / ndim)
        for span, step in zip(spans, steps)
    ]
    bins = np.minimum(np.round(wanted_bins), max_side // 2 - 1).astype(int)
    # Padding with zeros samples each peak finely enough to locate it. Its cost multiplies over the
    # columns, so several get less.
    least_sides = np.minimum(bins * (8 if ndim == 1 else 3), max_side / 1.5)
    sides = 2 ** np.ceil(np.log2(least_sides)).astype(int)
    cells = np.ravel_multi_index(tuple(np.rint(positions * bins[:, None]).astype(int)), bins + 1)
    grid = np.bincount(cells, signal, np.prod(bins + 1)).reshape(bins + 1)
    magnitude = np.abs(np.fft.rfftn(grid, sides, range(ndim)))
    is_peak = magnitude > 0
    for axis in range(ndim):
        is_peak &= (magnitude > np.roll(magnitude, 1, axis)) & (
            magnitude >= np.roll(magnitude, -1, axis)
        )
    # These are in cycles per bin. Those above a half are the FFT's negative frequencies.
    peaks = np.argwhere(is_peak)[np.argsort(-magnitude[is_peak], kind="stable")] / sides
    peaks -= peaks > 0.5
    # Even x is trusted up to its Nyquist limit, and uneven x up to one cycle in `_UNEVEN_BINS`.
    limits = [0.5 if step else 1 / _UNEVEN_BINS for step in steps]
    peaks = peaks[(np.abs(peaks) <= limits).all(axis=1) & peaks.any(axis=1)]
    return np.resize(peaks * bins, (count, ndim)) if len(peaks) else np.ones((count, ndim))
