"""The state of a search: each member's best fit so far, and the questions asked of it.

Every stage in `stages.py` proposes starts to `BestFits.offer`, which takes each to its local
optimum and keeps that if it beats the fit already held. The stage then calls the `is_...` methods
to decide which members (curves of the batch) may stop.

The statistics are in `evidence.py`. The *null* is the fit without nonlinear terms. A *local*
p-value is the chance that noise would beat the null by as much in one given place; a *global* one
allows for all the places in which the search looked (the look-elsewhere effect).
"""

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
from fitops.solvers.search.evidence import SIGNIFICANCE_LEVEL, Null, ResidualStats
from fitops.solvers.search.residuals import noise_bump_chi2
from fitops.solvers.search.scanning import SCANNED_ROWS
from fitops.solvers.search.terms import count_implausible
from fitops.solvers.search.views import sample
from fitops.support.arrays import Array, put, some, take
from fitops.support.errors import NOT_CONVERGED, OK

# A catalogue model's estimate of its parameters from the data, in shape (members, p).
Guess: TypeAlias = Callable[[Problem], Array]

# The rows sampled from long data, for the first steps from a start and for a cheap test of the
# residuals. More cost time; fewer miss more narrow features.
SAMPLE_ROWS = 4096
# The lag correlation of residuals, in standard errors, that is beyond doubt a pattern. With less,
# noise in large batches would set off needless searches; with more, real misfits would pass.
CLEAR_PATTERN = 4.5
# The trials factor for a start from the user, since even steps from there visit a few places. A
# larger one refuses more faint signals, and a smaller one accepts more noise.
_TRIALS_NEAR_START = 4.0
# Two fits whose √RSS differ by less than this share are at the same optimum. A tighter limit would
# be missed through imperfect convergence; a looser one would confuse distinct optima.
_SAME_OPTIMUM = 1e-6
# A signal with a global p-value above this is faint: noise does as well now and then in a batch.
# Faint fits get no extra effort to converge, so a higher value spends more time on noise.
FAINT_P_VALUE = 1e-3
# A curve is given up as noise only if its p-value is this many times `SIGNIFICANCE_LEVEL`. With
# less, signals that a further stage would find are lost; with more, flat curves take longer.
_NOISE_MARGIN = 4.0


class BestFits:
    """The best fit found so far for each member of a problem.

    `hints` has shape (members, p). It holds the user's starting values, and NaN where there is
    none. Every `members` argument is a sorted array of positions in the problem, and the methods
    return one value for each of those.
    """

    def __init__(
        self, problem: Problem, null: Null, hints: Array, guess: Guess | None = None
    ) -> None:
        self.problem, self.null, self.hints, self.guess = problem, null, hints, guess
        self.untried = True  # until the first offer, whose outcome needs no comparison
        self.agreed = np.zeros(len(hints), bool)  # whether two attempts ended at the best optimum

    @cached_property
    def outcome(self) -> Outcome:
        """The best fits, updated in place. They begin with an infinite RSS, which any fit beats."""
        size, n_params = self.hints.shape
        return Outcome(
            np.full((size, n_params), np.nan),
            np.full(size, np.inf),
            np.full((size, n_params, n_params), np.nan),
            np.full(size, NOT_CONVERGED),
            np.ones((size, n_params), bool),
        )

    def problem_of(self, members: Array) -> Problem:
        return self.problem if len(members) == self.problem.size else self.problem.take(members)

    def outcome_of(self, members: Array) -> Outcome:
        is_everyone = len(members) == self.problem.size
        outcome: Outcome = self.outcome if is_everyone else take(self.outcome, members)
        return outcome

    def offer(
        self, members: Array, starts: Array, patient: bool = False, warm: bool = False
    ) -> None:
        """Take each of the (members, p) starts to its optimum, and keep that if it is better.

        `patient` is for starts that are trusted, and allows them many more steps. `warm` starts are
        already near their optimum, so they skip the first steps on a sample of long data.
        """
        problem = self.problem_of(members)
        starts = starts if warm else _improved_on_sample(problem, starts, trusted=patient)
        rival = local_optimum(problem, starts, self.null.take(members), patient)
        if self.untried and problem is self.problem:
            self.outcome = rival
        else:
            held = self.outcome_of(members)
            difference = np.abs(rival.residual_norm - held.residual_norm)
            # The term in rounding lets two exact fits agree, though their RSS is all luck.
            same = difference <= _SAME_OPTIMUM * rival.residual_norm + 1e3 * problem.rounding()
            better = evidence.merit(problem, rival) < evidence.merit(problem, held) * (1 - 1e-9)
            self.agreed[members] = same | (self.agreed[members] & ~better)
            self.adopt(members, rival, better)
        self.untried = False

    def fresh(self, members: Array) -> "BestFits":
        """A separate, empty state for these members, without hints.

        It lets a caller try something and `adopt` the results by a rule other than that of `offer`.
        """
        hints = np.full((len(members), self.hints.shape[1]), np.nan)
        return BestFits(self.problem_of(members), self.null.take(members), hints, self.guess)

    def adopt(self, members: Array, rival: Outcome, wins: Array) -> None:
        """Replace these members' fits by the rival's, wherever the flag in `wins` is set."""
        self.untried = False
        put(self.outcome, members[wins], [field[wins] for field in rival])

    def local_p_value(self, members: Array) -> Array:
        """The chance that noise would fit as well in one given place."""
        return evidence.local_p_value(
            self.null.take(members), self.outcome.residual_norm[members], self.problem.absolute
        )

    def p_value_from_start(self, members: Array) -> Array:
        """The p-value of a fit from the user's start, which has looked in only a few places.

        A start may aim at one feature of several. The others then stay in the residuals, and would
        be mistaken for noise. So if a converged fit fails the test but leaves a clear pattern, it
        is tested again with the pattern's sum of squares taken from both its RSS and the null's.
        """
        p_value = self.local_p_value(members) * _TRIALS_NEAR_START
        if some(doubtful := (p_value > SIGNIFICANCE_LEVEL) & (self.outcome.status[members] == OK)):
            chosen, n = members[doubtful], self.problem.n
            lag = ResidualStats.of(self.problem_of(chosen), self.outcome.params[chosen]).correlation
            null, residual_norm = self.null.take(chosen), self.outcome.residual_norm[chosen]
            # The autocorrelation estimates the share of the RSS that is smooth, and so not noise.
            pattern_share = np.where(lag > CLEAR_PATTERN, lag / n**0.5, 0)
            # Both norms are in units of the fit's √RSS from here on.
            null_norm = np.sqrt((null.residual_norm / residual_norm) ** 2 - pattern_share)
            retested = evidence.local_p_value(
                null._replace(residual_norm=null_norm), np.sqrt(1 - pattern_share), False
            )
            p_value[doubtful] = np.minimum(p_value[doubtful], retested * _TRIALS_NEAR_START)
        return p_value

    def global_p_value(self, members: Array) -> Array:
        """The chance that noise would fit as well anywhere that a search looks.

        Estimating the trials factor costs an evaluation of the model, so its cheap maximum is used
        for fits that are significant even with that.
        """
        local = self.local_p_value(members)
        p_value = local * evidence.max_trials_factor(self.problem)
        if some(unsure := (p_value > SIGNIFICANCE_LEVEL) & (local < 1)):
            chosen = members[unsure]
            p_value[unsure] = local[unsure] * evidence.trials_factor(
                self.problem_of(chosen), self.outcome.params[chosen]
            )
        return np.minimum(p_value, 1)

    def is_patterned(self, members: Array) -> Array:
        """Whether the residuals are clearly not noise."""
        return evidence.leaves_pattern(self.problem_of(members), self.outcome.params[members])

    def is_implausible(self, members: Array) -> Array:
        """Whether a sum has a peak that is far too tall, lies outside x, or cancels another."""
        return count_implausible(self.problem_of(members), self.outcome.params[members]) > 0

    def is_convincing(self, members: Array) -> Array:
        """Whether the fit is so clearly the best that the search may stop."""
        return evidence.is_convincing(
            self.problem_of(members), self.outcome_of(members), self.null.take(members)
        )

    def is_close(self, members: Array) -> Array:
        """Whether the fit is an optimum so near the data that a better one must be much like it."""
        fits, null_norm = self.outcome_of(members), self.null.residual_norm[members]
        return np.asarray(
            (fits.status == OK) & (fits.residual_norm < evidence.ROUGH_FIT * null_norm)
        )

    def is_noise(self, members: Array) -> Array:
        """Whether, after a scan, the curve can be given up as pure noise.

        The scan must have seen every row, the fit must be far from significant, and the residuals
        must pass tests that are stricter than those of `is_patterned`.
        """
        n, fits = self.problem.n, self.outcome_of(members)
        # A fit much worse than the null shows only that the optimum has not been found yet.
        rounding = self.problem_of(members).rounding()
        as_good = fits.residual_norm <= 1.1 * self.null.residual_norm[members] + 1e3 * rounding
        insignificant = self.global_p_value(members) > _NOISE_MARGIN * SIGNIFICANCE_LEVEL
        noise = as_good & (n <= SCANNED_ROWS) & insignificant
        if some(noise):
            stats = ResidualStats.of(self.problem_of(members[noise]), fits.params[noise])
            noise[noise] = (stats.correlation < 2) & (
                stats.bump_share * n < 1.3 * noise_bump_chi2(n)
            )
        return np.asarray(noise)

    def is_clean(self, members: Array) -> Array:
        """Whether the fit leaves no pattern, and is either an optimum or too faint to have one."""
        ended = (self.outcome.status[members] == OK) | (
            self.global_p_value(members) > FAINT_P_VALUE
        )
        return np.asarray(
            ended & (self.outcome.residual_norm[members] < np.inf) & ~self.is_patterned(members)
        )


def local_optimum(problem: Problem, starts: Array, null: Null, patient: bool = False) -> Outcome:
    """The optimum near each of the (members, p) starts, with its covariance and status.

    Levenberg-Marquardt cannot finish at a jump or a corner of the model, so where it fails on a
    model that may have one, `edges.py` and `corners.py` take over.
    """
    ceiling = null.signal_ceiling(problem.n)
    if patient and isinstance(problem.model, Called):
        # Lift the limit on the work of one call: a trusted start may need more than trials get.
        problem = problem._replace(model=problem.model._replace(budget=None))
    outcome = polish(problem, starts, ceiling, patient)
    if problem.smooth or not some(outcome.status):  # OK is zero
        return outcome
    return with_corners_settled(problem, with_edges_placed(problem, outcome, ceiling), ceiling)


def _improved_on_sample(problem: Problem, starts: Array, trusted: bool) -> Array:
    """On long data, the starts after cheap first steps on a sample of the rows.

    A start is replaced only if those steps converge. The sample may miss a narrow peak, so unless
    the starts are `trusted`, the steps must also lower the RSS of all the rows. A model that is not
    traced computes every row on each call, so a sample would save it nothing.
    """
    if problem.n < 8 * SAMPLE_ROWS or not isinstance(problem.model, Traced):
        return starts
    run = minimize(sample(problem, SAMPLE_ROWS), starts, 20)
    helped = run.ending == CONVERGED
    if not trusted:
        helped &= problem.residual_norms(run.params) < problem.residual_norms(starts)
    return np.where(helped[:, None], run.params, starts)
