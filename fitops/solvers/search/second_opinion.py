"""A second opinion on fits from the user's start, which may have led into the wrong valley.

A start may be a deliberate choice, as of one peak among several. So a fit is overruled only if it
leaves a clear pattern in its residuals, and a rival fits clearly better and leaves none.

Real data seldom suits its model exactly, so a pattern is common at the best optimum too, and the
rival must be cheap. It depends on the start and the model:

- After a partial start, which has been searched from already, it is a search without hints.
- A traced sum with many nonlinear parameters has its weak terms placed anew (`pursuit.repair`).
- Any other model gets a quick scan. With more than two nonlinear parameters, that is only if the
  fit is rough and the model is traced, since trials of any other are costly and may be unsafe.
"""

from functools import reduce
from operator import or_

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.search.best import CLEAR_PATTERN, SAMPLE_ROWS, BestFits
from fitops.solvers.search.evidence import ResidualStats, weakest_term_chi2
from fitops.solvers.search.pursuit import repair
from fitops.solvers.search.residuals import lag_correlation, unit_residuals_by_x
from fitops.solvers.search.scanning import quick_scan
from fitops.solvers.search.stages import MAX_SEARCHED, is_scannable, search
from fitops.solvers.search.terms import is_sum, may_oscillate, terms_of
from fitops.solvers.search.views import sample, view_of
from fitops.support.arrays import Array, some
from fitops.support.errors import OK

# A rival is clearly better if it has under this share of the √RSS, or gains this χ², which is the
# easier in long data. With less, a deliberate choice among similar optima would be overruled; with
# more, more bad starts would stand.
_CLEARLY_BETTER, _CLEAR_CHI2 = 0.9, 25.0
# A term is weak unless it explains so many times the RSS, or so many times the greatest bump in the
# residuals. With more, repairs are wasted on sums that are right; with less, a term that straddles
# two features passes for well placed.
_RSS_MARGIN, _BUMP_MARGIN = 2.0, 8.0
# The rows in the view for a repair: the least, and for each parameter. With fewer, the peaks of a
# long sum would be too few rows wide to be found; more cost time.
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 300, 12


def second_opinion(best: BestFits, members: Array, is_full: Array) -> None:
    """Overrule these members' fits where a rival is clearly right. `is_full` flags full starts."""
    doubtful = _is_doubtful(best, members, is_full)
    if not some(doubtful):
        return
    if len(started := members[doubtful & is_full]):
        rival = best.fresh(started)
        scanned = not _is_repairable(best)
        starts = quick_scan(rival.problem, rival.hints) if scanned else _repaired(best, started)
        rival.offer(np.arange(len(started)), starts)
        _overrule(best, started, rival)
    if len(hinted := members[doubtful & ~is_full]):
        rival = best.fresh(hinted)
        search(rival, np.arange(len(hinted)))
        _overrule(best, hinted, rival)


def repair_failures(best: BestFits, members: Array) -> Array:
    """Place anew the weak terms of those members' sums that failed. Return the members mended.

    That keeps what was right in the start, and works however many terms there are.
    """
    is_finite = best.outcome.residual_norm[members] < np.inf
    failed: Array = members[(best.outcome.status[members] != OK) & is_finite]
    if not (len(failed) and _is_repairable(best)):
        return failed[:0]
    rival = best.fresh(failed)
    rival.offer(np.arange(len(failed)), _repaired(best, failed))
    # Only a fit that is beyond doubt is spared the search that follows a failure, if there is one.
    searchable = len(best.problem.nonlinear) <= MAX_SEARCHED
    mended = rival.is_convincing(np.arange(len(failed))) if searchable else _is_sound(rival)
    best.adopt(failed, rival.outcome, mended)
    return np.asarray(failed[mended])


def _is_repairable(best: BestFits) -> bool:
    """Whether the model is a traced sum, with too many nonlinear parameters for a scan."""
    problem = best.problem
    traced = isinstance(problem.model, Traced)
    return traced and not is_scannable(best) and is_sum(terms_of(problem))


def _repaired(best: BestFits, members: Array) -> Array:
    """The (members, p) parameters of these members' fits, with their weak terms placed anew."""
    rows = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * len(best.problem.lower))
    return np.array(
        [
            repair(view_of(best.problem.member(i), rows, params), params, np.random.default_rng(0))
            for i, params in zip(members, best.outcome.params[members])
        ]
    )


def _is_doubtful(best: BestFits, members: Array, is_full: Array) -> Array:
    """Flag the fits that leave a clear pattern, and for which a rival can be had and might win."""
    if _is_repairable(best):
        doubtful = ~is_full | _has_weak_term(best, members)
    elif is_scannable(best):
        doubtful = _is_correlated(best, members)
    else:
        # A scan covers so many parameters too thinly to improve on a fit that is close already.
        doubtful = ~is_full | (isinstance(best.problem.model, Traced) & ~best.is_close(members))
        if some(doubtful):
            doubtful &= _is_correlated(best, members)
    if some(doubtful):
        doubtful[doubtful] = best.is_patterned(members[doubtful])
    return np.asarray(doubtful)


def _is_correlated(best: BestFits, members: Array) -> Array:
    """A cheap first test for a pattern, on a sample of the rows, since most fits leave none."""
    sampled = sample(best.problem_of(members), SAMPLE_ROWS)
    orderings = unit_residuals_by_x(sampled.x, sampled.residuals(best.outcome_of(members).params))
    return np.asarray(reduce(or_, (lag_correlation(unit) > CLEAR_PATTERN for unit in orderings)))


def _has_weak_term(best: BestFits, members: Array) -> Array:
    """Flag the sums in which moving a term might gain more than it would lose.

    A wave might gain the whole RSS. A peak can take only one feature, so in a long spectrum the
    slight misfits of all the other peaks do not count.
    """
    problem, fits = best.problem_of(members), best.outcome_of(members)
    weakest = weakest_term_chi2(problem, fits, best.null.take(members)) / problem.dof
    weak = ~(weakest > _RSS_MARGIN)
    if some(weak) and problem.x.ndim == 2 and not may_oscillate(problem):
        weak &= ~(weakest > _BUMP_MARGIN * ResidualStats.of(problem, fits.params).bump_share)
    return np.asarray(weak)


def _overrule(best: BestFits, members: Array, rival: BestFits) -> None:
    """Replace these members' fits by the rival's, where that is sound and clearly better."""
    share = max(_CLEARLY_BETTER, (1 + _CLEAR_CHI2 / max(best.problem.dof, 1)) ** -0.5)
    better = rival.outcome.residual_norm < share * best.outcome.residual_norm[members]
    best.adopt(members, rival.outcome, better & _is_sound(rival))


def _is_sound(rival: BestFits) -> Array:
    """Flag the fits that are optima and leave no pattern."""
    everyone = np.arange(rival.problem.size)
    return np.asarray((rival.outcome.status == OK) & ~rival.is_patterned(everyone))
