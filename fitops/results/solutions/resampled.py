"""Errors, intervals and bands from the refits of a bootstrap."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from fitops.data.batch import Batch
from fitops.data.noise import UNWEIGHTED
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.curves import Curves, predictions
from fitops.results.solutions.fit_units import Chain, chains_of, untransformed
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.results.solutions.uncertainty import (
    USUAL_LEVEL,
    Limits,
    Uncertainty,
    quantile,
    reading_noise,
)
from fitops.results.solutions.units import TransformedCurves, TransformedUncertainty
from fitops.solvers.calculus.edges import spread_tied_draws
from fitops.support.arrays import Array, Entry, Index, across, blocks, filled, norm
from fitops.support.errors import OK

_MANY_DOF = 30  # from here on, plain percentiles cover within about a point of their level
_VALUES = 1 << 20  # predictions that are held at once
_DRAWS_FOR_NOISE = 20


def with_draws(
    solution: Solution, refits: Solution, batch: Batch, seed: int, of_rows: bool
) -> Solution:
    """`refits` has all the draws of the first member, then those of the next."""
    if "y" not in solution.curves.transformed:
        return _with_draws_in((), solution, refits, batch, seed, of_rows)
    draws = np.arange(refits.size).reshape(batch.size, -1)

    def part(members: Array, chain: Chain) -> Part:
        chosen = solution.take(members), refits.take(draws[members].ravel()), batch.take(members)
        return members, _with_draws_in(chain, *chosen, seed, of_rows)

    parts = [part(*group) for group in _common_units(solution, refits, draws)]
    if parts[0][1].size == batch.size:
        return parts[0][1]
    return assemble([(slice(None), solution), *parts], batch.size)


def _common_units(
    solution: Solution, refits: Solution, draws: Array
) -> Iterator[tuple[Array, Chain]]:
    """Members with the transforms that their fit and all its draws share; none if those differ."""
    usable = filled(refits.usable, refits.size)
    for members, chain in chains_of(solution.curves, solution.size):
        own, agree = draws[members].ravel(), np.ones(len(members), bool)
        for places, other in chains_of(refits.curves.take(own), len(own)):
            if other != chain:
                agree[places[usable[own[places]]] // draws.shape[1]] = False
        yield from (
            pair for pair in [(members[agree], chain), (members[~agree], ())] if len(pair[0])
        )


def _with_draws_in(
    chain: Chain, solution: Solution, refits: Solution, batch: Batch, seed: int, of_rows: bool
) -> Solution:
    """Percentiles and a new reading's noise are taken inside the `chain` of transforms."""
    usable = filled(refits.usable, refits.size)
    own = refits._replace(
        params={name: refits.params.get(name, np.nan) for name in solution.params}
    )
    samples = np.where(usable[:, None], own.table(), np.nan)
    dof = filled(np.where(np.isnan(solution.dof), np.inf, solution.dof), batch.size)
    samples = samples.reshape(batch.size, -1, samples.shape[1])
    # Without degrees of freedom every draw is the fit itself, which says nothing of its error.
    usable = usable.reshape(batch.size, -1) & (dof > 0)[:, None]
    samples[dof <= 0] = np.nan
    _spread_edges(samples, solution, seed)
    free = np.nan_to_num(solution.sums.free) * of_rows
    curves, redrawn = (untransformed(s.curves) if chain else s.curves for s in (solution, refits))
    drawn = Resampled(samples, usable, dof, free, redrawn, np.arange(batch.size), seed)
    lacks_scale = np.isnan(solution.sums.free).all() or "y" in curves.transformed
    if lacks_scale and curves.predicts and not (batch.noise.absolute or solution.minimized.family):
        moved = reduce(lambda data, units: units.with_y(units.with_x(data)), chain, batch)
        sigma = drawn.noise_of(solution._replace(curves=curves), moved)
        solution = solution._replace(scale=ErrorScale(sigma, dof))
    errors: Uncertainty = drawn
    for units in reversed(chain):
        errors = TransformedUncertainty(errors, curves, units)
        curves = TransformedCurves(curves, units)
    return solution._replace(uncertainty=errors)


def _spread_edges(samples: Array, solution: Solution, seed: int) -> None:
    """In place. Only a nonlinear fit, which knows its bounds, can have the edge of a step."""
    if solution.structure.bounds is None:
        return
    if (factor := solution.uncertainty.cov_factor(solution)) is not None:
        is_ok = filled(solution.status == OK, solution.size)
        spread_tied_draws(samples, solution.table(), norm(factor), is_ok, seed)


@dataclass(eq=False, repr=False)
class Resampled(Uncertainty):
    per_member = ("samples", "usable", "dof", "absorbed", "origin")
    samples: Array  # (members, draws, parameters), NaN where a draw failed
    usable: Array  # (members, draws)
    dof: Array
    absorbed: Entry  # the degrees of freedom by which the draws are too narrow
    refits: Curves  # of all the draws of all the original members
    origin: Array  # each member's place among the original ones
    seed: int

    @property
    def from_refits(self) -> bool:
        return True

    def take(self, members: Index) -> Self:
        taken = super().take(members)
        if len(taken.origin) > 1:
            return taken
        # One member need not keep the others' draws alive.
        return replace(taken, refits=taken.refits_of(slice(1)), origin=np.zeros(1, int))

    def refits_of(self, members: slice, size: int = 1) -> Curves:
        draws = self.usable.shape[1]
        return self.refits.take(
            (filled(self.origin, size)[members, None] * draws + np.arange(draws)).ravel()
        )

    def cov_factor(self, solution: Solution) -> Array | None:
        if all(np.asarray(value).dtype == object for value in solution.params.values()):
            return None
        known = ~np.isnan(self.samples)
        count = known.sum(axis=1, keepdims=True)
        first = np.take_along_axis(self.samples, known.argmax(axis=1, keepdims=True), axis=1)
        shifted = np.where(known, self.samples - first, 0)  # exactly 0 for a pin
        centred = np.where(known, shifted - shifted.sum(axis=1, keepdims=True) / count, 0)
        return np.asarray(centred / np.sqrt(np.where(count > 1, count - 1, np.nan))).mT

    def interval(self, solution: Solution, level: float | None) -> Limits:
        level = level or USUAL_LEVEL
        return self._widened(solution.table(), _percentiles(self.samples, level), level)

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        limits = self._over_draws(solution, points, lambda drawn: _percentiles(drawn, level))
        return self._widened(predictions(solution.curves, points), limits, level)

    def deviation(self, solution: Solution, points: Batch) -> Array:
        of_curve = self._over_draws(solution, points._replace(noise=UNWEIGHTED), _deviation)[0]
        return np.asarray(np.hypot(of_curve, reading_noise(solution, points)))

    def noise_of(self, solution: Solution, batch: Batch) -> Entry:
        """Without a count of parameters: what the residuals lack of the noise, the curve has."""
        few = replace(
            self, usable=self.usable & (np.arange(self.usable.shape[1]) < _DRAWS_FOR_NOISE)
        )
        moves = few._over_draws(solution, batch._replace(noise=UNWEIGHTED), _deviation)[0]
        parts = (batch.y - solution.predict(batch), moves)
        return np.hypot(*(norm(batch.weighted(part)) for part in parts)) / batch.n**0.5

    def _widened(self, centre: Array, limits: Array, level: float) -> Limits:
        """Few rows tell the noise poorly, which percentiles overlook and Student's t does not."""
        if (self.dof >= _MANY_DOF).all():
            return limits[0], limits[1]
        dof = np.minimum(self.dof, _MANY_DOF)
        reach, usual = (
            quantile(level, k) * np.sqrt(1 + self.absorbed / k) for k in (dof, _MANY_DOF)
        )
        low, high = centre + (limits - centre) * across(reach / usual)
        return low, high

    def _over_draws(
        self, solution: Solution, points: Batch, reduce: Callable[[Array], Array]
    ) -> Array:
        """`reduce` the (members, draws, n) predictions, noise included, to two planes."""
        draws = self.usable.shape[1]
        noise = np.broadcast_to(reading_noise(solution, points), points.y.shape)
        normal = np.random.default_rng(self.seed).standard_normal((draws, 1))
        usable = np.broadcast_to(self.usable, (points.size, draws))
        table, split = np.empty((2, *points.y.shape)), solution.curves.pointwise
        for members in blocks(points.size, draws * points.n, _VALUES):
            wanted = np.flatnonzero(usable[members])
            refits, part = self.refits_of(members, points.size).take(wanted), points.take(members)
            for rows in blocks(points.n, draws, _VALUES) if split else [slice(0, points.n)]:
                some = part.take_rows(np.arange(rows.start, rows.stop)[None]) if split else part
                drawn = np.full((part.size * draws, some.n), np.nan)
                if len(wanted):
                    drawn[wanted] = predictions(refits, some.take(wanted // draws))
                drawn = drawn.reshape(part.size, draws, -1) + normal * noise[members, None, rows]
                table[:, members, rows] = reduce(drawn)
        return table


def _deviation(samples: Array) -> Array:
    return np.asarray(np.ma.masked_invalid(samples).std(axis=1, ddof=1).filled(np.nan))


def _percentiles(samples: Array, level: float) -> Array:
    """The central limits along axis 1, leaving NaN out."""
    ordered = np.sort(samples, axis=1)
    last = np.maximum((~np.isnan(samples)).sum(axis=1, keepdims=True) - 1, 0)
    places = last * np.array([1 - level, 1 + level])[:, None] / 2
    below, above = (
        np.take_along_axis(ordered, edge(places).astype(int), axis=1)
        for edge in (np.floor, np.ceil)
    )
    return np.asarray(below + (above - below) * (places % 1)).swapaxes(0, 1)
