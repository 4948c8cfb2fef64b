"""Each member's best fit so far, and the questions that the stages ask of it."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from fitops.solvers.calculus.evaluators import Called, Traced
from fitops.solvers.iterative.marquardt import CONVERGED, minimize
from fitops.solvers.iterative.polish import Outcome, polish
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search import evidence
from fitops.solvers.search.corners import with_corners_settled
from fitops.solvers.search.edges import with_edges_placed
from fitops.solvers.search.evidence import FALSE_ALARMS, Leftovers, Null
from fitops.solvers.search.residuals import noise_bump
from fitops.solvers.search.scanning import SCANNED_ROWS
from fitops.solvers.search.terms import oddities
from fitops.solvers.search.views import sample
from fitops.support.arrays import Array, put, some, take
from fitops.support.errors import NOT_CONVERGED, OK

Guess: TypeAlias = Callable[[Problem], Array]
SAMPLE_ROWS = 4096  # of long data, for the first steps from a start and for a glance at residuals
CLEAR_PATTERN = 4.5  # correlation of neighbouring residuals, in standard errors
_NEAR_A_START = 4.0  # places that the steps from a given start may visit
_SAME_OPTIMUM = 1e-6  # relative difference in √RSS
FAINT = 1e-3  # a chance that noise reaches now and then in a batch
_FAR_FROM_SIGNAL = 4.0  # times the chance that would count as one


class Best:
    """`members` are always sorted positions in the problem. `hints` are NaN where none is given."""

    def __init__(
        self, problem: Problem, null: Null, hints: Array, guess: Guess | None = None
    ) -> None:
        self.problem, self.null, self.hints, self.guess = problem, null, hints, guess
        self.untried = True
        self.agreed = np.zeros(len(hints), bool)  # whether two attempts ended at the best optimum

    @cached_property
    def outcome(self) -> Outcome:
        size, count = self.hints.shape
        return Outcome(
            np.full((size, count), np.nan),
            np.full(size, np.inf),
            np.full((size, count, count), np.nan),
            np.full(size, NOT_CONVERGED),
            np.ones((size, count), bool),
        )

    def part(self, members: Array) -> Problem:
        return self.problem if len(members) == self.problem.size else self.problem.take(members)

    def fits(self, members: Array) -> Outcome:
        whole = len(members) == self.problem.size
        fits: Outcome = self.outcome if whole else take(self.outcome, members)
        return fits

    def offer(
        self, members: Array, starts: Array, patient: bool = False, warm: bool = False
    ) -> None:
        """Polish each start, and keep it if it does better."""
        part = self.part(members)
        starts = starts if warm else _nearer(part, starts, trusting=patient)
        rival = finished(part, starts, self.null.take(members), patient)
        if self.untried and part is self.problem:
            self.outcome = rival
        else:
            held = self.fits(members)
            gap = np.abs(rival.residual_norm - held.residual_norm)
            same = gap <= _SAME_OPTIMUM * rival.residual_norm + 1e3 * part.rounding()
            better = evidence.merit(part, rival) < evidence.merit(part, held) * (1 - 1e-9)
            self.agreed[members] = same | (self.agreed[members] & ~better)
            self.adopt(members, rival, better)
        self.untried = False

    def rival(self, members: Array) -> "Best":
        """A fresh attempt for these members, without hints, to `adopt` on terms of its own."""
        hints = np.full((len(members), self.hints.shape[1]), np.nan)
        return Best(self.part(members), self.null.take(members), hints, self.guess)

    def adopt(self, members: Array, rival: Outcome, wins: Array) -> None:
        self.untried = False
        put(self.outcome, members[wins], [field[wins] for field in rival])

    def chance(self, members: Array) -> Array:
        """That noise would fit as well, in any one place."""
        return evidence.chance_of(
            self.null.take(members), self.outcome.residual_norm[members], self.problem.absolute
        )

    def local_chance(self, members: Array) -> Array:
        """As `chance`, for a start that aims at one feature of several: the others are no noise."""
        chance = self.chance(members) * _NEAR_A_START
        if some(doubtful := (chance > FALSE_ALARMS) & (self.outcome.status[members] == OK)):
            chosen, n = members[doubtful], self.problem.n
            lagged = Leftovers.of(self.part(chosen), self.outcome.params[chosen]).correlation
            null, whole = self.null.take(chosen), self.outcome.residual_norm[chosen]
            pattern = np.where(lagged > CLEAR_PATTERN, lagged / n**0.5, 0)  # its share of the RSS
            rest = np.sqrt((null.residual_norm / whole) ** 2 - pattern)
            found = evidence.chance_of(
                null._replace(residual_norm=rest), np.sqrt(1 - pattern), False
            )
            chance[doubtful] = np.minimum(chance[doubtful], found * _NEAR_A_START)
        return chance

    def searched_chance(self, members: Array) -> Array:
        """That noise would fit as well somewhere. Places are counted only where they matter."""
        chance = self.chance(members)
        most = chance * evidence.most_places(self.problem)
        if some(unsure := (most > FALSE_ALARMS) & (chance < 1)):
            chosen = members[unsure]
            most[unsure] = chance[unsure] * evidence.places_searched(
                self.part(chosen), self.outcome.params[chosen]
            )
        return np.minimum(most, 1)

    def is_patterned(self, members: Array) -> Array:
        return evidence.patterned(self.part(members), self.outcome.params[members])

    def is_odd(self, members: Array) -> Array:
        return oddities(self.part(members), self.outcome.params[members]) > 0

    def is_convincing(self, members: Array) -> Array:
        return evidence.is_convincing(
            self.part(members), self.fits(members), self.null.take(members)
        )

    def is_close(self, members: Array) -> Array:
        """An optimum so near the data that any better curve would have to be much like it."""
        fits, null = self.fits(members), self.null.residual_norm[members]
        return np.asarray((fits.status == OK) & (fits.residual_norm < evidence.ROUGH * null))

    def is_noise(self, members: Array) -> Array:
        """Far from a signal, with not a hint of one left, in data that a scan covers wholly."""
        n, fits = self.problem.n, self.fits(members)
        # A fit much worse than the null has not been found yet.
        rounding = self.part(members).rounding()
        as_good = fits.residual_norm <= 1.1 * self.null.residual_norm[members] + 1e3 * rounding
        far = self.searched_chance(members) > _FAR_FROM_SIGNAL * FALSE_ALARMS
        quiet = as_good & (n <= SCANNED_ROWS) & far
        if some(quiet):
            left = Leftovers.of(self.part(members[quiet]), fits.params[quiet])
            quiet[quiet] = (left.correlation < 2) & (left.bump * n < 1.3 * noise_bump(n))
        return np.asarray(quiet)

    def is_clean(self, members: Array) -> Array:
        """An optimum, or else a signal too faint to promise one, with no pattern left."""
        ended = (self.outcome.status[members] == OK) | (self.searched_chance(members) > FAINT)
        return np.asarray(
            ended & (self.outcome.residual_norm[members] < np.inf) & ~self.is_patterned(members)
        )


def finished(problem: Problem, starts: Array, null: Null, patient: bool = False) -> Outcome:
    """The optimum near each start."""
    ceiling = null.ceiling(problem.n)
    if patient and isinstance(problem.model, Called):  # it may need more work than any trial did
        problem = problem._replace(model=problem.model._replace(budget=None))
    outcome = polish(problem, starts, ceiling, patient)
    if problem.smooth or not some(outcome.status):
        return outcome
    return with_corners_settled(problem, with_edges_placed(problem, outcome, ceiling), ceiling)


def _nearer(problem: Problem, params: Array, trusting: bool) -> Array:
    """On long data, take the first steps on a sample, though that may miss a narrow peak."""
    if problem.n < 8 * SAMPLE_ROWS or not isinstance(problem.model, Traced):
        return params
    run = minimize(sample(problem, SAMPLE_ROWS), params, 20)
    helped = run.ending == CONVERGED
    if not trusting:
        helped &= problem.residual_norms(run.params) < problem.residual_norms(params)
    return np.where(helped[:, None], run.params, params)
