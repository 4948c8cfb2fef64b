"""Random values on the data's own scales, one for each candidate."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array
from fitops.calculus.evaluators import Traced
from fitops.iterative.problem import Problem
from fitops.search.residuals import strongest_cycles


class Guide(NamedTuple):
    """What is left to explain: over all rows for its periods, and on the sample for its places."""

    x: Array
    residuals: Array
    emphasis: Array | None = None
    fewest_turns: float = 0.1  # of a wave, over the range of x


class Chance:
    def __init__(
        self, problem: Problem, guide: Guide, count: int, rng: "np.random.Generator"
    ) -> None:
        self.problem, self.guide, self.count, self.rng = problem, guide, count, rng
        self.read_y = False  # if it stays False, the draws serve any y on the same x

    def unit(self) -> Array:
        return (self.rng.permutation(self.count) + 0.5) / self.count  # stratified

    def decades(self, low: float, high: float) -> Array:
        return low * (high / low) ** self.unit()

    def sign(self, positive: float = 0.5) -> Array:
        return np.where(self.unit() < positive, 1.0, -1.0)

    def mix(self, *choices: tuple[float, Array]) -> Array:
        edges = np.cumsum([share for share, _ in choices])
        return np.choose(
            edges.searchsorted(self.unit() * edges[-1]), [values for _, values in choices]
        )

    def order_one(self) -> Array:
        return self.mix((6, self.decades(0.2, 6)), (1, self.decades(1e-3, 1e3))) * self.sign(0.7)

    def places(self) -> Array:
        """Fractional rows: anywhere, or where the residuals are large."""
        last = self.problem.n - 1
        anywhere = self.unit() * last
        if self.guide.emphasis is None:
            return anywhere
        weight = np.cumsum(self.guide.emphasis)
        stressed = weight.searchsorted(self.unit() * weight[-1]) + self.unit() - 0.5
        return np.clip(self.mix((1, anywhere), (2, stressed)), 0, last)

    def turns(self) -> Array:
        """Cycles over the range of x."""
        self.read_y = True
        peaks = self._peaks[(self.unit() ** 2 * len(self._peaks)).astype(int)]
        near_peak = np.abs(peaks + 0.3 * (self.unit() - 0.5))
        return self.mix(
            (3, near_peak), (1, self.decades(self.guide.fewest_turns, max(1, self.problem.n / 2)))
        )

    @cached_property
    def _peaks(self) -> Array:
        found = (
            strongest_cycles(x, self.guide.residuals, 24) for x in np.atleast_2d(self.guide.x.T)
        )
        kept = (peaks[peaks >= min(self.guide.fewest_turns, peaks.max())] for peaks in found)
        return np.stack([np.resize(peaks, 8) for peaks in kept], axis=1).ravel()

    def y_size(self) -> Array:
        self.read_y = True
        y = self.problem.y[0]
        return self.mix((2, y[self.places().astype(int)]), (1, np.ptp(y) * self.sign(0.7)))

    def pool(self) -> Array:
        """Scales that any parameter might have."""
        columns = np.atleast_2d(self.problem.x[0].T)
        which = (self.unit() * len(columns)).astype(int)
        place, span = columns[which, self.places().astype(int)], np.ptp(columns, axis=1)[which]
        length = self.mix(
            (3, span * self.decades(1 / self.problem.n, 3)),
            (1, np.abs(place) * self.decades(0.3, 3)),
        )
        sign = self.sign(0.8)
        choices = [(3, self.order_one()), (2, place), (2, sign * length), (2, sign / length)]
        if not isinstance(self.problem.model, Traced):
            period = span / self.turns()
            choices += [(1, self.mix((1, period), (1, 1 / period), (1, 2 * np.pi / period)))]
            choices += [] if self.problem.linear else [(3, self.y_size())]
        return self.mix(*choices)
