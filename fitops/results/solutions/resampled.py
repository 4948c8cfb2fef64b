"""Standard errors, intervals and bands from the refits of a bootstrap.

A *draw* is one resampled copy of the data, which `operators/bootstrap.py` makes and refits. The
parameters' covariance is the sample covariance of the draws' parameters. Intervals are percentile
intervals, and a band is the percentiles of the draws' curves at each x. For a prediction band,
normal noise is first added to each curve. Draws that failed are left out.

We depart from the plain percentile method in three ways.

1. Percentiles are too narrow for small samples. With k < 30 degrees of freedom, the limits are
   stretched about the fit by w(k)/w(30), where w(k) = t(k)·√(1 + p/k) and t is Student's quantile.
   Dividing by w(30) makes the stretch fade out continuously. p is the number of free parameters if
   rows were resampled, and 0 if residuals were.
2. After a transform of y, bands are computed in the units of the fit and mapped back, because the
   noise of a new reading is normal only there.
3. Draws in which the edge of a step returns to exactly the same place are spread out; see
   `solvers/calculus/edges.py`.
"""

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

# From this many degrees of freedom on, plain percentiles cover within about a percentage point of
# their level, and are not widened. A smaller value would leave small fits' limits too narrow.
_MANY_DOF = 30
# How many predictions are held at once. More take more memory, and fewer take more Python calls.
_BLOCK_VALUES = 1 << 20
# How many draws estimate the curve's share of the noise. Each costs a prediction at every row, and
# few are needed because the estimate is summed over the rows.
_DRAWS_FOR_NOISE = 20


def with_draws(
    solution: Solution, refits: Solution, batch: Batch, seed: int, of_rows: bool
) -> Solution:
    """Return the solution with its uncertainty taken from the `refits` of its draws.

    `refits` has all the draws of the first member, then those of the next. `of_rows` says whether
    rows were resampled, rather than residuals.
    """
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
    """Yield groups of members, each with the transforms that its fit and all its draws share.

    A member whose usable draws differ in them, as they may under `best_of`, gets no transforms, and
    so is treated in the user's units. `draws` holds positions in `refits`, in shape (members,
    draws).
    """
    usable = filled(refits.usable, refits.size)
    for members, chain in chains_of(solution.curves, solution.size):
        member_draws, agree = draws[members].ravel(), np.ones(len(members), bool)
        for places, other in chains_of(refits.curves.take(member_draws), len(member_draws)):
            if other != chain:
                agree[places[usable[member_draws[places]]] // draws.shape[1]] = False
        yield from (
            pair for pair in [(members[agree], chain), (members[~agree], ())] if len(pair[0])
        )


def _with_draws_in(
    chain: Chain, solution: Solution, refits: Solution, batch: Batch, seed: int, of_rows: bool
) -> Solution:
    """As `with_draws`, taking percentiles and a new reading's noise inside the `chain`."""
    usable = filled(refits.usable, refits.size)
    aligned = refits._replace(
        params={name: refits.params.get(name, np.nan) for name in solution.params}
    )
    samples = np.where(usable[:, None], aligned.table(), np.nan)
    dof = filled(np.where(np.isnan(solution.dof), np.inf, solution.dof), batch.size)
    samples = samples.reshape(batch.size, -1, samples.shape[1])
    # Without degrees of freedom every draw is the fit itself, which says nothing of its error.
    usable = usable.reshape(batch.size, -1) & (dof > 0)[:, None]
    samples[dof <= 0] = np.nan
    _spread_edges(samples, solution, seed)
    # Resampled residuals were inflated for the fitted parameters when they were drawn.
    absorbed = np.nan_to_num(solution.sums.free) * of_rows
    curves, draw_curves = (
        untransformed(s.curves) if chain else s.curves for s in (solution, refits)
    )
    resampled = Resampled(samples, usable, dof, absorbed, draw_curves, np.arange(batch.size), seed)
    # The fit's own error scale is of no use without a count of parameters, or in other units.
    lacks_scale = np.isnan(solution.sums.free).all() or "y" in curves.transformed
    if lacks_scale and curves.predicts and not (batch.noise.absolute or solution.minimized.family):
        fit_batch = reduce(lambda data, units: units.with_y(units.with_x(data)), chain, batch)
        sigma = resampled.estimated_sigma(solution._replace(curves=curves), fit_batch)
        solution = solution._replace(scale=ErrorScale(sigma, dof))
    errors: Uncertainty = resampled
    for units in reversed(chain):
        errors = TransformedUncertainty(errors, curves, units)
        curves = TransformedCurves(curves, units)
    return solution._replace(uncertainty=errors)


def _spread_edges(samples: Array, solution: Solution, seed: int) -> None:
    """Spread, in place, the draws of any parameter that is the edge of a step.

    Only a nonlinear fit can have such a parameter, and only a nonlinear fit records `bounds`.
    """
    if solution.structure.bounds is None:
        return
    if (factor := solution.uncertainty.cov_factor(solution)) is not None:
        is_ok = filled(solution.status == OK, solution.size)
        spread_tied_draws(samples, solution.table(), norm(factor), is_ok, seed)


@dataclass(eq=False, repr=False)
class Resampled(Uncertainty):
    """Uncertainty from the parameters and curves of bootstrap draws."""

    per_member = ("samples", "usable", "dof", "absorbed", "origin")
    samples: Array  # (members, draws, parameters), NaN where a draw failed
    usable: Array  # (members, draws)
    dof: Array  # (members,), infinite if the number of parameters is unknown
    absorbed: Entry  # p in the module's formula: the free parameters, or 0 for resampled residuals
    refits: Curves  # the curves of every draw of every original member; `take` does not slice it
    origin: Array  # each member's position among the original ones, which locates its `refits`
    seed: int  # for the noise of new readings in a prediction band

    @property
    def from_refits(self) -> bool:
        return True

    def take(self, members: Index) -> Self:
        taken = super().take(members)
        if len(taken.origin) > 1:
            return taken
        # Drop the other members' draws, so that their memory can be freed.
        return replace(taken, refits=taken.refits_of(slice(1)), origin=np.zeros(1, int))

    def refits_of(self, members: slice, size: int = 1) -> Curves:
        """Return the curves of all the draws of some of the `size` members, member by member."""
        draws = self.usable.shape[1]
        return self.refits.take(
            (filled(self.origin, size)[members, None] * draws + np.arange(draws)).ravel()
        )

    def cov_factor(self, solution: Solution) -> Array | None:
        """Return the centred draws over √(count - 1), in shape (members, parameters, draws).

        It is None if no parameter is a number.
        """
        if all(np.asarray(value).dtype == object for value in solution.params.values()):
            return None
        known = ~np.isnan(self.samples)
        count = known.sum(axis=1, keepdims=True)
        first = np.take_along_axis(self.samples, known.argmax(axis=1, keepdims=True), axis=1)
        # Subtracting one draw first gives a pinned parameter an error of exactly 0.
        shifted = np.where(known, self.samples - first, 0)
        centred = np.where(known, shifted - shifted.sum(axis=1, keepdims=True) / count, 0)
        return np.asarray(centred / np.sqrt(np.where(count > 1, count - 1, np.nan))).mT

    def interval(self, solution: Solution, level: float | None) -> Limits:
        level = level or USUAL_LEVEL
        return self._widened(solution.table(), _percentiles(self.samples, level), level)

    def band(self, solution: Solution, points: Batch, level: float) -> Limits:
        limits = self._over_draws(solution, points, lambda drawn: _percentiles(drawn, level))
        return self._widened(predictions(solution.curves, points), limits, level)

    def deviation(self, solution: Solution, points: Batch) -> Array:
        of_curve = self._over_draws(
            solution, points._replace(noise=UNWEIGHTED), _standard_deviation
        )[0]
        return np.asarray(np.hypot(of_curve, reading_noise(solution, points)))

    def estimated_sigma(self, solution: Solution, batch: Batch) -> Entry:
        """Estimate the noise's standard deviation without knowing the number of parameters, p.

        The RSS has expectation (n - p)σ², and the variances of the fitted values add up to pσ². So
        σ² is about (RSS + the sum of those variances)/n, and the draws supply the variances.
        """
        first_draws = replace(
            self, usable=self.usable & (np.arange(self.usable.shape[1]) < _DRAWS_FOR_NOISE)
        )
        curve_errors = first_draws._over_draws(
            solution, batch._replace(noise=UNWEIGHTED), _standard_deviation
        )[0]
        parts = (batch.y - solution.predict(batch), curve_errors)
        sigma: Entry = np.hypot(*(norm(batch.weighted(part)) for part in parts)) / batch.n**0.5
        return sigma

    def _widened(self, centre: Array, limits: Array, level: float) -> Limits:
        """Stretch percentile `limits` about the `centre`, by the formula in the module's docstring.

        A few rows estimate the noise poorly, which Student's t allows for and percentiles do not.
        """
        if (self.dof >= _MANY_DOF).all():
            return limits[0], limits[1]
        dof = np.minimum(self.dof, _MANY_DOF)
        factor, factor_at_many = (
            quantile(level, k) * np.sqrt(1 + self.absorbed / k) for k in (dof, _MANY_DOF)
        )
        low, high = centre + (limits - centre) * across(factor / factor_at_many)
        return low, high

    def _over_draws(
        self, solution: Solution, points: Batch, statistic: Callable[[Array], Array]
    ) -> Array:
        """Apply a statistic to the draws' predictions, with noise added if the points have any.

        `statistic` takes an array (members, draws, n) to one that broadcasts to (2, members, n),
        the shape of the result. The work is done in blocks of members and, if the curves are
        pointwise, of rows.
        """
        draws = self.usable.shape[1]
        noise = np.broadcast_to(reading_noise(solution, points), points.y.shape)
        normal = np.random.default_rng(self.seed).standard_normal((draws, 1))
        usable = np.broadcast_to(self.usable, (points.size, draws))
        table, split = np.empty((2, *points.y.shape)), solution.curves.pointwise
        for members in blocks(points.size, draws * points.n, _BLOCK_VALUES):
            wanted = np.flatnonzero(usable[members])
            refits, part = self.refits_of(members, points.size).take(wanted), points.take(members)
            for rows in blocks(points.n, draws, _BLOCK_VALUES) if split else [slice(0, points.n)]:
                block = part.take_rows(np.arange(rows.start, rows.stop)[None]) if split else part
                drawn = np.full((part.size * draws, block.n), np.nan)
                if len(wanted):
                    drawn[wanted] = predictions(refits, block.take(wanted // draws))
                drawn = drawn.reshape(part.size, draws, -1) + normal * noise[members, None, rows]
                table[:, members, rows] = statistic(drawn)
        return table


def _standard_deviation(samples: Array) -> Array:
    """Return the sample standard deviation along axis 1, leaving out what is not finite."""
    return np.asarray(np.ma.masked_invalid(samples).std(axis=1, ddof=1).filled(np.nan))


def _percentiles(samples: Array, level: float) -> Array:
    """Return the central limits of (members, draws, k) samples, in shape (2, members, k).

    NaN is left out, and the limits are interpolated linearly between neighbouring draws.
    """
    ordered = np.sort(samples, axis=1)
    last = np.maximum((~np.isnan(samples)).sum(axis=1, keepdims=True) - 1, 0)
    places = last * np.array([1 - level, 1 + level])[:, None] / 2
    below, above = (
        np.take_along_axis(ordered, edge(places).astype(int), axis=1)
        for edge in (np.floor, np.ceil)
    )
    return np.asarray(below + (above - below) * (places % 1)).swapaxes(0, 1)
