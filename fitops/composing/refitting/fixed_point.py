"""Iteratively reweighted least squares (IRLS), as a fixed-point iteration around any fitter.

`robust`, `poisson`, `reweighted` and `xerr=` each want a curve that is the ordinary fit to data
which depends on that same curve: through its weights, its y or its x. They share this loop:

1. Make a first fit.
2. From the present curve, work out the residuals, their scale, and the adjusted data.
3. Refit the adjusted data, starting from the present parameters.
4. Repeat from 2 until, in every row,

       |change in the curve| ≤ tolerance × scale + 4 × rounding error of y,

   with all three whitened: in units in which every row's noise has the same size.
5. Make one last fit, which gives the result its errors.

A `Scheme` supplies what differs between operators, and a `Round` holds the state of one pass.
Each member (one curve of the batch) leaves the loop when it converges or fails, so later refits
are of fewer members. Under `shared=` the members are one global fit, and converge together.

Ours departs from textbook IRLS in these ways:

- A scheme may move y or x as well as change the weights. `robust` can thus serve a fitter that
  takes no weights, by giving it the curve plus clipped residuals (pseudo-observations).
- Convergence is judged on the curve and not on the parameters, which for a user's function need
  not be numbers. The tolerance widens for a fitter that itself iterates, and as refits mount up.
- Early refits are inexact: a solver may stop short of an optimum that is about to move anyway.
- No objective is evaluated, so there is no test of descent. Oscillation is damped by Aitken's
  relaxation (`relaxation.py`). A member still moving after `MAX_REFITS` is `not_converged`.
- A user's operator inside the loop may leave rows out with `omit=`. A row that it has left out of
  every fit so far is *ignored*: it has a residual of zero, and its y is never adjusted.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from fitops.composing.refit import Refit
from fitops.composing.refitting.losses import rounding_of
from fitops.composing.refitting.relaxation import Relaxation
from fitops.data.batch import Batch
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, Flags, across, any_along, filled, take
from fitops.support.errors import NO_SIGNAL, NOT_CONVERGED

# More refits would rescue a few slow fits, and spend longer on each one that never converges.
MAX_REFITS = 500
# In the first `_INEXACT_REFITS` refits, a solver may stop after a step of less than `_SLACK`
# standard errors. Larger values save solver steps, but leave each refit further from its optimum,
# which can cost more rounds. Later refits are exact, in case that is what prevents convergence.
_INEXACT_REFITS, _SLACK = 20, 0.5
# The basic tolerance on the change in the curve, as a fraction of the scale. A larger one stops
# further from the fixed point. A smaller one costs refits, for digits far below the noise.
_TOLERANCE = 1e-9
# How far the last fit may lie from the converged curve, as a fraction of the scale. Less would
# fail sound fits for a solver's own imprecision. More would let a wrong curve through.
_MOST_DRIFT = 1e-3

# The default of the fields that `_with_residuals` fills in before any scheme sees the round.
_NOT_YET = cast(Array, None)


class Round(NamedTuple):
    """One pass of the loop: the present fit of the members that are still iterating.

    Below, m is the number of those members and n the number of rows.
    """

    members: Array  # (m,): their positions in the batch that `fixed_point` was given
    batch: Batch  # their data, unadjusted
    solution: Solution  # their latest fit
    predicted: Array  # (m, n): its curves at the rows, but y itself in the ignored rows
    ignored: Array | None = None  # (m, n): flags for the rows that a user's operator left out
    residuals: Array = _NOT_YET  # (m, n): y less `predicted`, whitened
    rounding: Array = _NOT_YET  # (m,): the size below which a whitened residual is rounding error
    scale: Array = _NOT_YET  # (m,): the size of the whitened noise, and at least `rounding`

    @property
    def counted(self) -> Array | np.bool_:
        """Flags for the rows that are not ignored, in a shape that broadcasts to (m, n)."""
        return np.True_ if self.ignored is None else ~self.ignored

    def take(self, flags: Array) -> "Round":
        """The round with only the members that are flagged."""
        if flags.all():
            return self
        kept = np.flatnonzero(flags)
        arrays = take(list(self[3:]), kept)
        return Round(self.members[kept], self.batch.take(kept), self.solution.take(kept), *arrays)

    def pseudo_observations(self, u: Array) -> Batch:
        """The batch with pseudo-observations for y: the curve, plus `u` (m, n) times the scale.

        `u` is whitened, as the residuals are. The refit starts from the present parameters.
        """
        y = self.predicted + self.batch.noise.unwhiten(u * self.scale[:, None])
        return self.with_ignored_rows_restored(
            self.batch._replace(y=y).with_hints(warm=self.solution.params)
        )

    def with_ignored_rows_restored(self, adjusted: Batch) -> Batch:
        """The `adjusted` batch, with the measured y put back in the ignored rows.

        A user's operator may choose the rows to omit by their y, and must find the same ones again.
        """
        if self.ignored is None:
            return adjusted
        return adjusted._replace(y=np.where(self.ignored, self.batch.y, adjusted.y))


class Scheme:
    """The steps of the loop that differ between operators.

    A subclass sets `name` and `fit`, and defines `scale`, `adjusted` and `finished`. Each round
    calls `residuals`, `scale` and `may_stop`. It then calls `finished` for the members that have
    converged, and `adjusted` and `for_inner_fitter` for the rest.
    """

    name: str  # of the operator, for messages
    fit: Refit  # runs the fitter inside the operator

    def first(self, batch: Batch) -> Solution:
        """The fit that the iteration starts from. By default it is to the data as given."""
        return self.fit.params_only(batch)

    def residuals(self, present: Round, values: Array) -> Array:
        """Whiten `values`, which are (m, n) in the units of y, so that all rows count alike."""
        return present.batch.weighted(values)

    def may_stop(self, present: Round) -> Flags:
        """Flags for the members that meet any further condition of the scheme's for stopping."""
        return True

    def scale(self, present: Round) -> Array:
        """The size of each member's whitened noise, against which the curve's change is judged."""
        raise NotImplementedError

    def adjusted(self, present: Round) -> Batch:
        """The data for the next refit: its ordinary fit is a step towards the fixed point."""
        raise NotImplementedError

    def for_inner_fitter(self, present: Round, adjusted: Batch) -> Batch:
        """The batch that the fitter gets, from the adjusted data after any relaxation."""
        return present.with_ignored_rows_restored(adjusted)

    def finished(self, present: Round) -> Solution:
        """The final solution, with its errors, for members that are leaving the loop."""
        raise NotImplementedError

    def failed_if_curve_moved(self, present: Round, last: Solution, scale: Entry) -> Solution:
        """The `last` fit, with those members failed whose curve differs from the converged one.

        To get its errors, a scheme may make its last fit to other values of y, chosen so that least
        squares gives the same curve. A user's code that uses y in another way, for example to pin a
        parameter at `y[0]`, may give a different one. `scale` is the size of the whitened noise.
        """
        drift = self.residuals(present, last.predict(present.batch) - present.predicted)
        too_far = np.abs(drift) > _MOST_DRIFT * across(scale) + 4 * across(present.rounding)
        return self.failed_for_reading_y(last, any_along(too_far & present.counted, 1))

    def failed_for_reading_y(self, solution: Solution, members: Array) -> Solution:
        """Fail the flagged `members`, because adjusting y misled the user's fitting function."""
        reason = (
            f"The fitting function takes more from y than least squares does, as a pin may, and "
            f"{self.name} adjusts y. Put it inside, around the fitter f that is called there: "
            f"{self.name}(f)."
        )
        return solution.marked(members, NOT_CONVERGED, lambda _: reason)


def fixed_point(scheme: Scheme, batch: Batch) -> Solution:
    """Iterate a scheme on every member of the batch, until each has converged or failed."""
    batch = scheme.fit.guarded(batch)
    solution = scheme.first(batch)
    if not np.any(solution.usable):
        return solution
    settled = assemble(_iterate(scheme, batch, solution), batch.size)
    # Only the first fit searched for a start, so only it can tell whether pure noise would have
    # fitted as well. Its verdict of no signal is carried over.
    no_signal = solution.status == NO_SIGNAL
    settled = settled.marked(no_signal, NO_SIGNAL, lambda member: solution.reason(member) or "")
    return settled._replace(sums=settled.sums._replace(weighting=batch.weighting))


def _iterate(scheme: Scheme, batch: Batch, solution: Solution) -> Iterator[Part]:
    """Run the loop from the first `solution`. Yield (positions, solution) as members leave it."""
    # The curve before the first is infinite, so that every member is refitted at least once.
    members, last_predicted = np.arange(batch.size), np.full((batch.size, 1), np.inf)
    relaxation = Relaxation(scheme.fit, batch)
    always_omitted: Array | bool | None = True
    for refit in range(MAX_REFITS + 1):
        present = _begin_round(scheme, members, batch, solution, always_omitted)
        finite = ~any_along(~np.isfinite(present.predicted), 1)
        if not finite.all():
            yield _as_failed(present.take(~finite))
            if not finite.any():
                return
            present, last_predicted = present.take(finite), last_predicted[finite]
        present = _with_residuals(scheme, present)
        step = scheme.residuals(present, present.predicted - last_predicted)
        whole_step = relaxation.update(present.members, step, refit)
        converged = _has_converged(scheme, present, whole_step, refit)
        if refit == MAX_REFITS:
            yield present.members, _finished_at_limit(scheme, present, converged)
        elif converged.any():
            yield present.members[converged], scheme.finished(present.take(converged))
        if refit == MAX_REFITS or converged.all():
            return
        present = present.take(~converged)
        members, batch = present.members, present.batch
        last_predicted, always_omitted = present.predicted, present.ignored
        slack = _SLACK if refit < _INEXACT_REFITS and not scheme.fit.jointly else 0.0
        adjusted = relaxation.relaxed(members, present.solution, scheme.adjusted(present))
        solution = scheme.fit.params_only(
            scheme.for_inner_fitter(present, adjusted).with_hints(slack=slack)
        )


def _begin_round(
    scheme: Scheme,
    members: Array,
    batch: Batch,
    solution: Solution,
    always_omitted: Array | bool | None,
) -> Round:
    """Begin a round from a fit: predict, and find the rows to ignore.

    `always_omitted` flags the rows that every earlier fit left out. It is True before the first
    round, and None once a fit has left none out. Only those rows can be ignored. Otherwise an
    operator that clips outliers could drop a row and take it back by turns, and never converge.
    """
    ignored = scheme.fit.ignored_rows(solution, batch)
    predicted = solution.predict(batch)
    if ignored is None or always_omitted is None:
        return Round(members, batch, solution, predicted)
    ignored &= always_omitted
    return Round(members, batch, solution, np.where(ignored, batch.y, predicted), ignored)


def _with_residuals(scheme: Scheme, present: Round) -> Round:
    """Fill in the round's residuals, rounding error and scale."""
    residuals = scheme.residuals(present, present.batch.y - present.predicted)
    rounding = rounding_of(scheme.residuals(present, present.batch.y))
    present = present._replace(residuals=residuals, rounding=rounding)
    return present._replace(scale=np.maximum(scheme.scale(present), present.rounding))


def _has_converged(scheme: Scheme, present: Round, step: Array, refit: int) -> Array:
    """Flags for the members that may stop, given the whitened (m, n) `step` of their curves."""
    fit = scheme.fit
    allowed = _tolerance(fit, present.solution, refit) * present.scale + 4 * present.rounding
    converged = np.abs(step).max(axis=1) <= allowed
    converged &= scheme.may_stop(present)
    # Under shared=, pooling puts all members in one row, so none stops until all can.
    return filled(fit.pooled(converged[:, None]).all(axis=1), len(converged))


def _tolerance(fit: Refit, solution: Solution, refit: int) -> float:
    """The greatest change in the curve that counts as converged, as a fraction of the scale.

    An iterative solver stops a little short of its optimum, and refits cannot agree more closely
    than that. So such a fitter gets 100 times the tolerance, and a global fit 100 times again.
    The tolerance also grows tenfold every 100 refits, to let a slow or jittering member finish.
    """
    iterative = fit.traits.iterative or solution.structure.iterative
    widening = (100 if iterative else 1) * (100 if fit.jointly else 1)
    return _TOLERANCE * widening * 10.0 ** (refit // 100)


def _as_failed(present: Round) -> Part:
    """Fail all the round's members, whose curves are not finite, unless they failed already."""
    solution = present.solution.marked(
        np.True_, NOT_CONVERGED, lambda _: "The curve is not finite."
    )
    return present.members, solution.unmeasured()


def _finished_at_limit(scheme: Scheme, present: Round, converged: Array) -> Solution:
    """Finish all the round's members at the limit of refits, and fail those not `converged`."""
    reason = f"The {scheme.name} fit did not settle in {MAX_REFITS} refits."
    return scheme.finished(present).marked(~converged, NOT_CONVERGED, lambda _: reason)
