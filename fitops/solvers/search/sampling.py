"""Random values on the data's own scales, one for each candidate."""

from functools import cached_property

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.cycles import strongest_cycles
from fitops.solvers.search.residuals import bumps
from fitops.solvers.search.views import View, sample
from fitops.support.arrays import Array

_PERIODOGRAM_ROWS, _PEAKS, _BUMPS = 1 << 18, 8, 12
_AIMED = 0.4  # the share of guided candidates that take both place and width from one bump
_WILD_DECADES = 1e15  # to either side of one


class Chance:
    """Its draws aim at what the `fitted` parameters leave unexplained, or else at y itself.

    If `blind` they look at y only where they must. `wild` is the share of pooled values that may
    have any size; at zero they are all positive too, as most rates and lengths are.
    """

    def __init__(
        self,
        view: View,
        count: int,
        rng: np.random.Generator,
        fitted: tuple[View, Array] | None = None,
        blind: bool = False,
        wild: float = 0.1,
    ) -> None:
        self.view, self.problem, self.count, self.rng = view, view.problem, count, rng
        self.fitted, self.blind, self.wild = fitted, blind, wild
        self.read_y = False  # if it stays False, the draws serve any y on the same x
        self.columns = np.atleast_2d(self.problem.x[0].T)

    def unit(self) -> Array:
        return (self.rng.permutation(self.count) + 0.5) / self.count  # stratified

    def decades(self, low: float, high: float) -> Array:
        return low * (high / low) ** self.unit()

    def sign(self, positive: float = 0.5) -> Array:
        return np.where(self.unit() < positive, 1.0, -1.0)

    def mix(self, *choices: tuple[float, Array]) -> Array:
        edges = np.cumsum([share for share, _ in choices])
        which = edges.searchsorted(self.unit() * edges[-1])
        return np.asarray(np.choose(which, [values for _, values in choices]))

    def favouring_first(self, count: int) -> Array:
        return np.asarray((self.unit() ** 2 * count).astype(int))

    def order_one(self) -> Array:
        return self.mix((6, self.decades(0.2, 6)), (1, self.decades(1e-3, 1e3))) * self.sign(0.7)

    def places(self) -> Array:
        """Fractional rows: anywhere, or at a bump."""
        anywhere = self.unit() * (self.problem.n - 1)
        return anywhere if self.blind else np.where(self._aim[1] > 0, self._aim[0], anywhere)

    def widths(self) -> Array:
        """Shares of the range of x: any, or that of the bump at the candidate's place."""
        any_width = self.decades(0.5 / self.view.whole.n, 5)
        if self.blind or len(self.columns) > 1:
            return any_width
        return np.where(self._aim[1] > 0, self._aim[1] * self.decades(0.2, 2), any_width)

    @cached_property
    def _aim(self) -> tuple[Array, Array]:
        """A row and a width for each candidate; the width is 0 for those that are not aimed."""
        problem, x = self.problem, self.columns[0]
        roots = np.ones(problem.n) if problem.roots is None else problem.roots[0]
        left = problem.y[0]
        if self.fitted:
            left = self.fitted[0].problem.residuals(self.fitted[1][None])[0] / roots
        left = np.nan_to_num(left / np.abs(left).max())
        if len(self.columns) > 1:
            runs = np.argsort(-np.abs(left - np.median(left)) * roots)[:_BUMPS, None].repeat(
                2, axis=1
            )
        else:
            runs = bumps(left, (roots / roots.max()) ** 2, _BUMPS)
        first, last = runs[self.favouring_first(len(runs))].T
        rows = np.clip(first - 0.5 + (last - first + 1) * self.unit(), 0, problem.n - 1)
        extent = x[np.minimum(last + 1, problem.n - 1)] - x[np.maximum(first - 1, 0)]
        share = np.maximum(extent / (np.ptp(x) or 1.0), 1 / self.view.whole.n)
        return rows, share * (self.unit() < _AIMED)

    def turns(self, column: int | None = None) -> Array:
        """Cycles over the range of a column of x; or if none is named, across all of them."""
        self.read_y = True
        peak = np.linalg.norm(self._cycles, axis=1) if column is None else self._cycles[:, column]
        most = max(1, self.problem.n ** (1 / len(self.columns)) / 2)
        near, other = peak + 0.3 * (self.unit() - 0.5), self.decades(0.1, most)
        if len(self.columns) > 1:
            return self.mix((6, near), (1, other * self.sign()))
        # A share of a peak serves a fundamental under its harmonic, or a chirp's two parts.
        return self.mix((6, np.abs(near)), (2, other), (1, peak * self.unit()))

    @cached_property
    def _cycles(self) -> Array:
        whole = sample((self.fitted[0] if self.fitted else self.view).whole, _PERIODOGRAM_ROWS)
        left = whole.residuals(self.fitted[1][None]) if self.fitted else whole.y
        if whole.roots is not None:  # each row should count by its weight
            roots = whole.roots / whole.roots.max()
            left = left if self.fitted else (left - np.average(left, weights=roots**2)) * roots
            left = left * roots
        peaks = strongest_cycles(whole.x[0], left[0], _PEAKS)
        return peaks[self.favouring_first(len(peaks))]

    def y_size(self) -> Array:
        self.read_y = True
        y = self.problem.y[0]
        return self.mix((2, y[self.places().astype(int)]), (1, np.ptp(y) * self.sign(0.7)))

    def pool(self) -> Array:
        """Scales that any parameter might have."""
        which = (self.unit() * len(self.columns)).astype(int)
        rows, span = self.places(), np.ptp(self.columns, axis=1)[which]
        along = [np.interp(rows, np.arange(self.problem.n), c) for c in self.columns[:64]]
        place = np.choose(which, along, mode="wrap")
        length = self.mix((3, span * self.widths()), (1, np.abs(place) * self.decades(0.3, 3)))
        sizes = [(3.0, np.abs(self.order_one())), (2, length), (2, 1 / length)]
        places = [(2, place)]
        if not isinstance(self.problem.model, Traced):
            turns = np.choose(
                which, [self.turns(i) for i in range(len(self.columns[:64]))], mode="wrap"
            )
            period = span / turns
            sizes += [(1, self.mix((1, period), (1, 1 / period), (1, 2 * np.pi / period)))]
            sizes += [(0.5, self.mix((1, length**2), (1, length**-2.0)))]
            places += [] if self.problem.linear else [(3, self.y_size())]
        sign = self.sign(0.75 if self.wild else 1)
        tame = self.mix(*places, *((share, sign * size) for share, size in sizes))
        wild = self.sign(0.6) * self.decades(1 / _WILD_DECADES, _WILD_DECADES)
        return self.mix((1 - self.wild, tame), (self.wild, wild))
