"""`bootstrap`: errors, intervals and bands from refits on resampled data."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from fitops.arrays import Array, Entry, across, blocks, filled, side_by_side, take
from fitops.assembly import assemble
from fitops.batch import Batch
from fitops.curves import (
    Around,
    Curves,
    Margin,
    predictions,
    treats_rows_alone,
)
from fitops.errors import NOT_CONVERGED, FitError, require_choice, require_count
from fitops.extras import tracked
from fitops.lifting.lift import lift, predicting
from fitops.many.spreading import attempt
from fitops.noise import UNWEIGHTED
from fitops.operators.cross_validated import CrossValidated
from fitops.operators.nesting import moved_inside
from fitops.protocol import Fitter, Operator
from fitops.segments import batch_budget
from fitops.solution import Solution

MAX_DRAWS, MAX_REFITS = 1_000_000, 50_000_000  # the result keeps every refit's parameters
_MOST_FAILED = 0.1  # past this share, the draws that are left no longer represent the data


def bootstrap(
    fitting_fn: Callable[..., Any],
    draws: int = 1000,
    seed: int = 0,
    resample: Literal["rows", "residuals"] = "rows",
) -> Fitter:
    """Keep the fit's parameters, and take their errors, intervals and bands from `draws` refits.

    It serves plain functions too. Intervals are percentiles. `fit.failed_draws` counts the
    refits that failed and were left out.

    >>> from fitops import linear_fit
    >>> fit = bootstrap(linear_fit)(range(10), [0, 2, 3, 7, 8, 9, 13, 14, 15, 19])
    >>> round(fit.slope, 2), round(fit.stderr.slope, 1)
    (2.04, 0.1)
    """
    require_choice("resample", resample, ("rows", "residuals"))
    inner = lift(fitting_fn, "bootstrap")
    for part in inner.nested():
        if isinstance(part, CrossValidated):
            raise TypeError(
                "bootstrap cannot go around cross_validated: repeated rows would leak between "
                f"folds. Put it inside: {moved_inside('bootstrap', part)}."
            )
    inner = predicting(inner, "bootstrap") if resample == "residuals" else inner
    return Bootstrap(
        inner, require_count("draws", draws, 2, MAX_DRAWS), require_count("seed", seed, 0), resample
    )


@dataclass(frozen=True, repr=False)
class Bootstrap(Operator):
    spelling, stage = "bootstrap", "report"
    draws: int = 1000
    seed: int = 0
    resample: str = "rows"

    def fit(self, batch: Batch) -> Solution:
        members = max(batch.size, math.prod(batch.shape))
        if members * self.draws > MAX_REFITS:
            raise ValueError(
                f"{self.draws:,} draws for each of {members:,} fits is over the limit of "
                f"{MAX_REFITS:,} refits. Use fewer draws, or fewer curves in one call."
            )
        return self.inner.at_core(lambda core: _Resampling(core, self)).fit(batch)


@dataclass(frozen=True, repr=False)
class _Resampling(Operator):
    settings: Bootstrap

    def fit(self, batch: Batch) -> Solution:
        solution = self.inner.solve(batch._replace(warm=batch.warm or {}))
        if not np.any(solution.usable):
            return solution
        if any(np.asarray(value).dtype == object for value in solution.params.values()):
            raise TypeError(
                "bootstrap needs a fitting function that returns its parameters as numbers."
            )
        if (
            self.settings.resample == "rows"
            and self.predicts
            and not treats_rows_alone(solution.curves, batch)
        ):
            raise FitError(
                "The model looks at more than one row, so rows cannot be resampled. "
                'Use resample="residuals".'
            )
        draws, total = self.settings.draws, batch.size * self.settings.draws
        steps = tracked(
            self._draws(batch, solution), batch.progress, total, lambda step: len(step[0])
        )
        refits = assemble(
            ((places, attempt(self.inner.fit, drawn)) for places, drawn in steps), total
        )
        usable = filled(refits.usable, total)
        values = side_by_side([refits.params.get(name, np.nan) for name in solution.params], total)
        samples = np.where(usable[:, None], values, np.nan).reshape(batch.size, draws, -1)
        failed = draws - usable.reshape(batch.size, draws).sum(axis=1)
        curves = ResampledCurves(
            solution.curves, samples, refits.curves, np.arange(batch.size), self.settings.seed
        )
        return (
            solution._replace(curves=curves)
            .detailed(failed_draws=failed)
            .marked(
                failed > _MOST_FAILED * draws,
                NOT_CONVERGED,
                lambda member: self._too_many(failed[member]),
            )
        )

    def _draws(self, batch: Batch, solution: Solution) -> Iterator[tuple[Array, Batch]]:
        """Every member gets the draws that it would get alone, whatever the size of a step."""
        draws, width = self.settings.draws, batch.x[0].size
        budget = batch_budget(batch.size * draws, width, batch.progress)
        batch = batch._replace(warm=solution.params, progress=False)
        members = np.flatnonzero(filled(solution.usable, batch.size))
        for group in blocks(len(members), draws * width, budget):
            chosen = members[group]
            draw = self._drawer(batch.take(chosen), take(solution, chosen))
            rng = np.random.default_rng(self.settings.seed)
            for run in blocks(draws, width, budget):
                rows = rng.integers(batch.n, size=(run.stop - run.start, batch.n))
                yield (chosen[:, None] * draws + np.arange(run.start, run.stop)).ravel(), draw(rows)

    def _drawer(self, batch: Batch, solution: Solution) -> Callable[[Array], Batch]:
        if self.settings.resample == "rows":
            return batch.take_rows
        predicted = predictions(solution.curves, batch)
        residuals = batch.weighted(batch.y - predicted)
        # Residuals are smaller than the noise, since the fit has absorbed some of it.
        inflation = np.sqrt(batch.n / np.maximum(batch.n - np.nan_to_num(solution.sums.free), 1))
        noise = (residuals - residuals.mean(axis=1, keepdims=True)) * across(inflation)

        def draw(rows: Array) -> Batch:
            owners = np.arange(batch.size).repeat(len(rows))
            copies, offsets = batch.take(owners), noise[:, rows].reshape(len(owners), batch.n)
            roots = copies.noise.roots()
            return copies._replace(
                y=predicted[owners] + (offsets if roots is None else offsets / roots)
            )

        return draw

    def _too_many(self, failed: int) -> str:
        cure = (
            'Try resample="residuals", which keeps every x.'
            if self.settings.resample == "rows"
            else "Use a simpler model."
        )
        return (
            f"{failed} of {self.settings.draws} bootstrap draws failed, too many "
            f"to trust the rest. {cure}"
        )


@dataclass(eq=False, repr=False)
class ResampledCurves(Around):
    samples: Array  # (members, draws, parameters), NaN where a draw failed
    refits: Curves  # of all the draws of all the original members
    origin: Array  # each member's place among the original ones
    seed: int

    def map_arrays(self, change: Callable[[Array], Any]) -> Self:
        origin, refits, draws = change(self.origin), self.refits, self.samples.shape[1]
        if len(origin) == 1:  # one member need not keep the others' draws alive
            origin, refits = np.zeros(1, int), take(refits, origin[0] * draws + np.arange(draws))
        return type(self)(
            self.inner.map_arrays(change), change(self.samples), refits, origin, self.seed
        )

    def root(self, sigma: Entry) -> Array:
        known = ~np.isnan(self.samples)
        count = known.sum(axis=1, keepdims=True)
        first = np.take_along_axis(self.samples, known.argmax(axis=1, keepdims=True), axis=1)
        shifted = np.where(known, self.samples - first, 0)  # exactly 0 for a pin
        centred = np.where(known, shifted - shifted.sum(axis=1, keepdims=True) / count, 0)
        return (centred / np.sqrt(np.where(count > 1, count - 1, np.nan))).mT

    def interval(self, values: Array, margin: Margin) -> tuple[Array, Array]:
        low, high = _percentiles(self.samples, margin.level)
        return low, high

    def band(self, points: Batch, margin: Margin) -> tuple[Array, Array]:
        low, high = self._over_draws(
            points, margin.sigma, lambda drawn: _percentiles(drawn, margin.level)
        )
        return low, high

    def uncertainty(self, points: Batch, sigma: Entry) -> Array:
        deviation = self._over_draws(
            points._replace(noise=UNWEIGHTED),
            sigma,
            lambda drawn: np.ma.masked_invalid(drawn).std(axis=1, ddof=1).filled(np.nan),
        )[0]
        return np.hypot(deviation, points.noise.deviation(sigma))

    def _over_draws(self, points: Batch, sigma: Entry, reduce: Callable[[Array], Any]) -> Array:
        """`reduce` the (members, draws, n) predictions, noise included, to two planes."""
        draws = self.samples.shape[1]
        noise = np.broadcast_to(points.noise.deviation(sigma), points.y.shape)
        normal = np.random.default_rng(self.seed).standard_normal((draws, 1))
        failed = np.broadcast_to(np.isnan(self.samples).all(axis=2), (points.size, draws))
        table = np.empty((2, *points.y.shape))
        for members in blocks(points.size, draws * points.n, 1 << 20):
            refits = take(
                self.refits,
                (
                    filled(self.origin, points.size)[members, None] * draws + np.arange(draws)
                ).ravel(),
            )
            part = points.take(members)
            for rows in blocks(
                points.n, draws if self.pointwise else 0, 1 << 20 if self.pointwise else points.n
            ):
                some = part.take_rows(np.arange(rows.start, rows.stop)[None]).take(
                    np.arange(part.size).repeat(draws)
                )
                drawn = (
                    predictions(refits, some).reshape(part.size, draws, -1)
                    + normal * noise[members, None, rows]
                )
                table[:, members, rows] = reduce(np.where(failed[members, :, None], np.nan, drawn))
        return table


def _percentiles(samples: Array, level: float) -> Array:
    """The central limits along axis 1, leaving NaN out."""
    ordered = np.sort(samples, axis=1)
    last = np.maximum((~np.isnan(samples)).sum(axis=1, keepdims=True) - 1, 0)
    places = last * np.array([1 - level, 1 + level])[:, None] / 2
    below, above = (
        np.take_along_axis(ordered, edge(places).astype(int), axis=1)
        for edge in (np.floor, np.ceil)
    )
    return np.moveaxis(below + (above - below) * (places % 1), 1, 0)
