"""Refit on adjusted data until the curve stands still: APL's power operator, to a fixed point."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fitops.composing.refit import Refit
from fitops.composing.refitting.losses import rounding_of
from fitops.composing.refitting.relaxation import Relaxation
from fitops.data.batch import Batch
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, across, any_along, filled, take
from fitops.support.errors import NO_SIGNAL, NOT_CONVERGED

MAX_REFITS = 500
# The next round will move the optimum anyway, so at first one step toward it is enough.
_HASTY_REFITS, _SLACK = 20, 0.5
_SETTLED = 1e-9  # the greatest change in a residual, relative to their scale
_STRAYED = 1e-3  # in deviations of the noise: more than a solver's own noise would move a curve


class Round(NamedTuple):
    """The present fit of the members that are still moving."""

    members: Array
    batch: Batch
    solution: Solution
    predicted: Array  # in rows that are `ignored`, y itself
    ignored: Array | None = None  # flags the rows that a user's operator left out
    residuals: Entry = None  # whitened
    rounding: Entry = None  # the least size of residuals that means anything
    scale: Entry = None

    @property
    def counted(self) -> Entry:
        return np.True_ if self.ignored is None else ~self.ignored

    def take(self, flags: Array) -> "Round":
        if flags.all():
            return self
        kept = np.flatnonzero(flags)
        arrays = take(list(self[3:]), kept)
        return Round(self.members[kept], self.batch.take(kept), self.solution.take(kept), *arrays)

    def observing(self, u: Array) -> Batch:
        """The batch, with y moved to lie `u` scales from the curve."""
        y = self.predicted + self.batch.noise.unwhiten(u * self.scale[:, None])
        return self.sparing(self.batch._replace(y=y).with_hints(warm=self.solution.params))

    def sparing(self, adjusted: Batch) -> Batch:
        """With ignored rows exactly as they were, since it may be by y that they are chosen."""
        if self.ignored is None:
            return adjusted
        return adjusted._replace(y=np.where(self.ignored, self.batch.y, adjusted.y))


class Scheme:
    """What one such operator does in each round."""

    name: str
    fit: Refit

    def first(self, batch: Batch) -> Solution:
        return self.fit.quickly(batch)

    def residuals(self, present: Round, values: Array) -> Array:
        """Differences in y, in units in which all rows count alike."""
        return present.batch.weighted(values)

    def may_stop(self, present: Round) -> Entry:
        return True

    def scale(self, present: Round) -> Array:
        """For each member, the size beside which a change in a residual is judged."""
        raise NotImplementedError

    def adjusted(self, present: Round) -> Batch:
        """Data whose ordinary fit is a step toward the answer."""
        raise NotImplementedError

    def handed_on(self, present: Round, adjusted: Batch) -> Batch:
        """The adjusted data, as the fitter is to get it."""
        return present.sparing(adjusted)

    def finished(self, present: Round) -> Solution:
        raise NotImplementedError

    def unless_strayed(self, present: Round, last: Solution, scale: Entry) -> Solution:
        """The `last` fit is to other y, chosen so that least squares gives the same curve.

        A user's code that reads y itself, as for a pin, may not. Those members fail.
        """
        moves = self.residuals(present, last.predict(present.batch) - present.predicted)
        moved = np.abs(moves) > _STRAYED * across(scale) + 4 * across(present.rounding)
        return self.failed_for_reading_y(last, any_along(moved & present.counted, 1))

    def failed_for_reading_y(self, solution: Solution, members: Array) -> Solution:
        reason = (
            f"The fitting function takes more from y than least squares does, as a pin may, and "
            f"{self.name} adjusts y. Put it inside, around the fitter f that is called there: "
            f"{self.name}(f)."
        )
        return solution.marked(members, NOT_CONVERGED, lambda _: reason)


def fixed_point(scheme: Scheme, batch: Batch) -> Solution:
    """Each member leaves the loop when it settles or fails. Under shared=, all settle together."""
    batch = scheme.fit.judging(batch)
    solution = scheme.first(batch)
    if not np.any(solution.usable):
        return solution
    settled = assemble(_leavers(scheme, batch, solution), batch.size)
    # Only the first fit searched, so only it knows how well noise would have done.
    quiet = solution.status == NO_SIGNAL
    settled = settled.marked(quiet, NO_SIGNAL, lambda member: solution.reason(member) or "")
    return settled._replace(sums=settled.sums._replace(weighting=batch.weighting))


def _leavers(scheme: Scheme, batch: Batch, solution: Solution) -> Iterator[Part]:
    members, before = np.arange(batch.size), np.full((batch.size, 1), np.inf)
    brake = Relaxation(scheme.fit, batch)
    unused: Entry = True
    for refit in range(MAX_REFITS + 1):
        present = _round(scheme, members, batch, solution, unused)
        finite = ~any_along(~np.isfinite(present.predicted), 1)
        if not finite.all():
            yield _as_failed(present.take(~finite))
            if not finite.any():
                return
            present, before = present.take(finite), before[finite]
        present = _with_residuals(scheme, present)
        moves = scheme.residuals(present, present.predicted - before)
        still = _is_still(scheme, present, brake.unbraked(present.members, moves, refit), refit)
        if refit == MAX_REFITS:
            yield present.members, _unless_still(scheme, present, still)
        elif still.any():
            yield present.members[still], scheme.finished(present.take(still))
        if refit == MAX_REFITS or still.all():
            return
        present = present.take(~still)
        members, batch, _, before, unused, *_ = present
        slack = _SLACK if refit < _HASTY_REFITS and not scheme.fit.jointly else 0.0
        adjusted = brake.applied(members, present.solution, scheme.adjusted(present))
        solution = scheme.fit.quickly(scheme.handed_on(present, adjusted).with_hints(slack=slack))


def _round(
    scheme: Scheme, members: Array, batch: Batch, solution: Solution, unused: Entry
) -> Round:
    """Only rows that no round has used are ignored, or clipping would never settle."""
    ignored = scheme.fit.ignored_rows(solution, batch)
    predicted = solution.predict(batch)
    if ignored is None or unused is None:
        return Round(members, batch, solution, predicted)
    ignored &= unused
    return Round(members, batch, solution, np.where(ignored, batch.y, predicted), ignored)


def _with_residuals(scheme: Scheme, present: Round) -> Round:
    residuals = scheme.residuals(present, present.batch.y - present.predicted)
    rounding = rounding_of(scheme.residuals(present, present.batch.y))
    present = present._replace(residuals=residuals, rounding=rounding)
    return present._replace(scale=np.maximum(scheme.scale(present), present.rounding))


def _is_still(scheme: Scheme, present: Round, moves: Array, refit: int) -> Array:
    fit = scheme.fit
    allowed = _tolerance(fit, present.solution, refit) * present.scale + 4 * present.rounding
    still = np.abs(moves).max(axis=1) <= allowed
    still &= scheme.may_stop(present)
    return filled(fit.pooled(still[:, None]).all(axis=1), len(still))


def _tolerance(fit: Refit, solution: Solution, refit: int) -> float:
    """A fitter that iterates has its own noise, which the refits can never get below."""
    noisy = (100 if fit.traits.iterative or solution.structure.iterative else 1) * (
        100 if fit.jointly else 1
    )
    return _SETTLED * noisy * 10.0 ** (refit // 100)


def _as_failed(present: Round) -> Part:
    solution = present.solution.marked(
        np.True_, NOT_CONVERGED, lambda _: "The curve is not finite."
    )
    return present.members, solution.unmeasured()


def _unless_still(scheme: Scheme, present: Round, still: Array) -> Solution:
    reason = f"The {scheme.name} fit did not settle in {MAX_REFITS} refits."
    return scheme.finished(present).marked(~still, NOT_CONVERGED, lambda _: reason)
