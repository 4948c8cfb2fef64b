"""Random positions, widths, frequencies and sizes, on the scales of one curve's data.

These are the raw material of *candidates*, the random parameter vectors that the search ranks.
`sizing.py` combines them according to a traced formula, and `Sampler.pool` mixes them blindly for
any other model.

The draws are a Latin hypercube sample: each is stratified over the candidates, in a new random
order. They are also guided by the data. Some positions and widths are aimed at *bumps*, runs of
rows that stand out, and most frequencies lie near the peaks of the periodogram.

The weights and ranges of the mixtures are heuristic. They set only how often each kind of value is
tried, so favouring one kind helps the models that need it and leaves fewer draws for the others.
"""

from functools import cached_property

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.cycles import strongest_cycles
from fitops.solvers.search.residuals import find_bumps
from fitops.solvers.search.views import View, sample
from fitops.support.arrays import Array

# The most rows in a periodogram. More reveal fainter waves in very long data, and take longer.
_PERIODOGRAM_ROWS = 1 << 18
# How many peaks of the periodogram, and how many bumps, are aimed at. More reach weaker features,
# and leave fewer draws for each.
_PERIODOGRAM_PEAKS, _BUMPS = 8, 12
# The share of candidates that take both position and width from one bump. More find narrow features
# sooner, and leave fewer draws for shapes that are not bumps.
_AIMED_SHARE = 0.4
# Wild values lie between the reciprocal of this and this. A wider range covers more extreme units,
# and hits any one magnitude less often.
_WILD_RANGE = 1e15
_MAX_COLUMNS = 64  # of x that the pool draws on; `np.choose` takes a limited number of arrays


class Sampler:
    """A source of random values. Each draw has shape (count,): one value for each candidate.

    Parameters
    ----------
    view
        The curve, as a short problem in order of x and as the whole data (`views.py`).
    count
        The number of candidates.
    rng
        The source of randomness. The results depend on the order in which draws are made.
    fitted
        A fit so far, as a view of the same rows and its parameters. Draws are guided by its
        residuals, or by y itself if there is none.
    aim_at_bumps
        If False, positions and widths ignore y. Then, so long as `used_y` stays False, the draws
        serve any other curve on the same x.
    wild_share
        The share of the values from `pool` that are *wild*: of any magnitude, whatever the data. At
        zero, the pool's sizes are all positive too, as most rates and lengths are.
    """

    def __init__(
        self,
        view: View,
        count: int,
        rng: np.random.Generator,
        fitted: tuple[View, Array] | None = None,
        aim_at_bumps: bool = True,
        wild_share: float = 0.1,
    ) -> None:
        self.view, self.problem, self.count, self.rng = view, view.problem, count, rng
        self.fitted, self.aim_at_bumps, self.wild_share = fitted, aim_at_bumps, wild_share
        self.used_y = False  # whether `cycles` or `y_size` has been drawn
        self.columns = np.atleast_2d(self.problem.x[0].T)  # of x, in shape (columns, n)

    # Distributions that do not depend on the data

    def uniform(self) -> Array:
        """The midpoints of `count` equal parts of (0, 1), in random order."""
        return (self.rng.permutation(self.count) + 0.5) / self.count

    def log_uniform(self, low: float, high: float) -> Array:
        return low * (high / low) ** self.uniform()

    def sign(self, positive_share: float = 0.5) -> Array:
        return np.where(self.uniform() < positive_share, 1.0, -1.0)

    def mix(self, *choices: tuple[float, Array]) -> Array:
        """A mixture: each candidate takes its value from one of the (weight, values) pairs."""
        cumulative = np.cumsum([weight for weight, _ in choices])
        which = cumulative.searchsorted(self.uniform() * cumulative[-1])
        return np.asarray(np.choose(which, [values for _, values in choices]))

    def ranks(self, length: int) -> Array:
        """Indexes into a ranking of this length, which favour its top."""
        return np.asarray((self.uniform() ** 2 * length).astype(int))

    def order_one(self) -> Array:
        """Values for a dimensionless parameter: mostly of order one, and mostly positive."""
        magnitude = self.mix((6, self.log_uniform(0.2, 6)), (1, self.log_uniform(1e-3, 1e3)))
        return magnitude * self.sign(0.7)

    # Distributions on the scales of the data

    def positions(self) -> Array:
        """Fractional row numbers: within its bump for an aimed candidate, and else anywhere."""
        anywhere = self.uniform() * (self.problem.n - 1)
        if not self.aim_at_bumps:
            return anywhere
        bump_rows, bump_widths = self._aimed_bumps
        return np.where(bump_widths > 0, bump_rows, anywhere)

    def widths(self) -> Array:
        """Widths, as shares of the range of x: near that of its bump for an aimed candidate.

        The others lie between half the mean spacing of the rows and five times the range.
        """
        any_width = self.log_uniform(0.5 / self.view.whole.n, 5)
        if not self.aim_at_bumps or len(self.columns) > 1:
            return any_width
        bump_widths = self._aimed_bumps[1]
        return np.where(bump_widths > 0, bump_widths * self.log_uniform(0.2, 2), any_width)

    @cached_property
    def _aimed_bumps(self) -> tuple[Array, Array]:
        """For each candidate, a row within a bump and that bump's width, or 0 if it is not aimed.

        It is drawn only once, so that a candidate's position and width belong to the same bump.
        """
        problem, x = self.problem, self.columns[0]
        root_weights = (
            np.ones(problem.n) if problem.root_weights is None else problem.root_weights[0]
        )
        unexplained = problem.y[0]
        if self.fitted:
            unexplained = self.fitted[0].problem.residuals(self.fitted[1][None])[0] / root_weights
        unexplained = np.nan_to_num(unexplained / np.abs(unexplained).max())
        if len(self.columns) > 1:
            # Neighbouring rows need not be near in x, so the most extreme rows serve as bumps.
            extreme = np.argsort(-np.abs(unexplained - np.median(unexplained)) * root_weights)
            bumps = extreme[:_BUMPS, None].repeat(2, axis=1)
        else:
            bumps = find_bumps(unexplained, (root_weights / root_weights.max()) ** 2, _BUMPS)
        first, last = bumps[self.ranks(len(bumps))].T
        rows = np.clip(first - 0.5 + (last - first + 1) * self.uniform(), 0, problem.n - 1)
        extent = x[np.minimum(last + 1, problem.n - 1)] - x[np.maximum(first - 1, 0)]
        widths = np.maximum(extent / (np.ptp(x) or 1.0), 1 / self.view.whole.n)
        return rows, widths * (self.uniform() < _AIMED_SHARE)

    def cycles(self, column: int | None = None) -> Array:
        """Frequencies, in cycles over the range of one column of x, or if None across all of them.

        Most lie near a peak of the periodogram. Others are log-uniform, up to the Nyquist limit of
        an even grid with as many rows.
        """
        self.used_y = True
        peak = np.linalg.norm(self._peaks, axis=1) if column is None else self._peaks[:, column]
        nyquist = max(1, self.problem.n ** (1 / len(self.columns)) / 2)
        near_peak, anywhere = peak + 0.3 * (self.uniform() - 0.5), self.log_uniform(0.1, nyquist)
        if len(self.columns) > 1:
            return self.mix((6, near_peak), (1, anywhere * self.sign()))
        # A fraction of a peak's frequency serves when the peak is a harmonic of the fundamental, or
        # when two parameters add up to it, as in a chirp.
        return self.mix((6, np.abs(near_peak)), (2, anywhere), (1, peak * self.uniform()))

    @cached_property
    def _peaks(self) -> Array:
        """A peak of the periodogram for each candidate, in shape (count, columns of x).

        It is drawn only once, so that a candidate's frequencies along all columns are of one wave.
        """
        whole = sample((self.fitted[0] if self.fitted else self.view).whole, _PERIODOGRAM_ROWS)
        signal = whole.residuals(self.fitted[1][None]) if self.fitted else whole.y
        if whole.root_weights is not None:
            # Each row should count by its weight. Residuals carry one root of it already.
            root_weights = whole.root_weights / whole.root_weights.max()
            if not self.fitted:
                signal = (signal - np.average(signal, weights=root_weights**2)) * root_weights
            signal = signal * root_weights
        peaks = strongest_cycles(whole.x[0], signal[0], _PERIODOGRAM_PEAKS)
        return peaks[self.ranks(len(peaks))]

    def y_size(self) -> Array:
        """Values in the units of y: that of some row, or the range of y with either sign."""
        self.used_y = True
        y = self.problem.y[0]
        return self.mix((2, y[self.positions().astype(int)]), (1, np.ptp(y) * self.sign(0.7)))

    def pool(self) -> Array:
        """Values for a parameter whose meaning is unknown: a mixture of every likely scale.

        It has values of x, numbers of order one, lengths along x and their reciprocals, and wild
        values. A model that is not traced has no other source, so it also gets periods and
        frequencies, squared lengths and, if it has no linear parameter to set its height, sizes of
        y.
        """
        column = (self.uniform() * len(self.columns)).astype(int)
        rows, span = self.positions(), np.ptp(self.columns, axis=1)[column]
        columns = self.columns[:_MAX_COLUMNS]
        x_by_column = [np.interp(rows, np.arange(self.problem.n), c) for c in columns]
        x = np.choose(column, x_by_column, mode="wrap")
        length = self.mix((3, span * self.widths()), (1, np.abs(x) * self.log_uniform(0.3, 3)))
        # Both lists hold (weight, values). Sizes get a random sign, and locations keep theirs.
        sizes = [(3.0, np.abs(self.order_one())), (2, length), (2, 1 / length)]
        locations = [(2, x)]
        if not isinstance(self.problem.model, Traced):
            cycles = np.choose(column, [self.cycles(i) for i in range(len(columns))], mode="wrap")
            period = span / cycles
            sizes += [(1, self.mix((1, period), (1, 1 / period), (1, 2 * np.pi / period)))]
            sizes += [(0.5, self.mix((1, length**2), (1, length**-2.0)))]
            locations += [] if self.problem.linear else [(3, self.y_size())]
        sign = self.sign(0.75 if self.wild_share else 1)
        tame = self.mix(*locations, *((weight, sign * size) for weight, size in sizes))
        wild = self.sign(0.6) * self.log_uniform(1 / _WILD_RANGE, _WILD_RANGE)
        return self.mix((1 - self.wild_share, tame), (self.wild_share, wild))
