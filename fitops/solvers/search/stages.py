"""The search, as a cascade of stages: the cheapest first, and the next only for members in doubt.

Each line of `STAGES` says which problems the stage suits, how it proposes a start for each member
(curve of the batch), and what evidence then lets a member stop. In order, the methods are:

- guess: a catalogue model's estimate of its parameters.
- pilots: scan one member, and try its start on all the others.
- scans: rank random candidates, for at most two nonlinear parameters (`scanning.py`).
- matching pursuit: build a sum up one term at a time (`pursuit.py`).
- multistart: descend from many random candidates, for any model (`multistart.py`).

The last two recur with other seeds and settings. They work on a *view*, a short stand-in for one
member's data (`views.py`), but every start is polished and judged on all the rows by `BestFits`.

The rules for stopping combine these tests from `best.py`. A fit is *convincing* if it leaves only
noise and every term is far stronger than that noise. It is *clean*, which is weaker, if it leaves
no pattern. It is *agreed* if two attempts reached it, which is how the search ends for a model that
does not suit the data. If the stages run out, the best fit so far stands. Afterwards, fits that
have a signal but did not converge get more steps, and knots are tried in other gaps of x.

A *hint* is a starting value from the user, and is NaN where there is none. A *knot* is the place of
a corner or a jump. All random draws are seeded, and the stages are arranged so that a member
reaches the same optimum in a batch as alone, though its last digits may differ.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.best import FAINT_P_VALUE, BestFits
from fitops.solvers.search.edges import sweep_knots
from fitops.solvers.search.multistart import multistart
from fitops.solvers.search.pursuit import matching_pursuit
from fitops.solvers.search.scanning import (
    SCANNED_ROWS,
    differs_only_in_y,
    quick_scan,
    wave_scan,
    wide_scan,
)
from fitops.solvers.search.terms import is_sum, may_oscillate, peaks_of, terms_of
from fitops.solvers.search.views import can_average, view_is_whole, view_of
from fitops.support.arrays import Array
from fitops.support.errors import OK, FitError, Status

# The most nonlinear parameters without a start. With more, a search would be slow and unlikely to
# succeed, so it is refused.
MAX_SEARCHED = 30
# The most nonlinear parameters with which a sum of peaks gets a multistart. With more, it is found
# by matching pursuit or not at all, so a multistart would only add time, unless it sees more rows.
# Above this, pursuits of any sum also stop on weaker evidence.
_MAX_MULTISTART_PARAMS = 9
# The rows in a view. Longer views cost more, and show narrower features and fainter waves.
_SHORT, _MEDIUM, _LONG = 300, 3000, 50_000
# A round of pilots costs a fit of every member that is left. It is worth that only while at least
# `_PILOT_MIN_MEMBERS` are left, and the last round settled the share `_PILOT_MIN_SUCCESS` of them.
_PILOT_MIN_MEMBERS, _PILOT_MIN_SUCCESS = 12, 0.2


# The array that these two are given holds the positions of the members that are still in doubt.
_Attempt: TypeAlias = Callable[[BestFits, Array], None]
_StopRule: TypeAlias = Callable[[BestFits, Array], Array]
# From a problem and its hints to a start for each member, both of shape (members, p).
_Scan: TypeAlias = Callable[[Problem, Array], Array]


class Stage(NamedTuple):
    """One step of the search."""

    suits: Callable[[BestFits], bool]  # whether to run it on this problem
    attempt: _Attempt  # offers each member a start
    settles: _StopRule  # flags the members that need no further stage


# Which problems a stage suits


def _has_guess(best: BestFits) -> bool:
    """Whether the model can estimate its parameters, and there are no hints for that to ignore."""
    return best.guess is not None and bool(np.isnan(best.hints).all())


def is_scannable(best: BestFits) -> bool:
    """Whether there are so few nonlinear parameters that a few hundred candidates cover them."""
    return len(best.problem.nonlinear) <= 2


def _knots(best: BestFits) -> list[int]:
    model = best.problem.model
    return list(model.program.knots) if isinstance(model, Traced) else []


def _suits_pilots(best: BestFits) -> bool:
    """Whether each member would need a separate scan, as when they differ in x, and has no hint.

    A knot has an optimum in every gap of x, so its start cannot be borrowed from another member.
    """
    # The quick scan ignores weights, so members that differ in those can still share it.
    can_share_scan = differs_only_in_y(best.problem._replace(root_weights=None))
    has_hints = not np.isnan(best.hints).all()
    return is_scannable(best) and not (can_share_scan or has_hints or _knots(best))


def _suits_wide_scan(best: BestFits) -> bool:
    """Whether thousands of candidates are cheap, and a scan sees all the rows."""
    problem = best.problem
    return is_scannable(best) and problem.n <= SCANNED_ROWS and isinstance(problem.model, Traced)


def _is_long_wave(best: BestFits) -> bool:
    """Whether the model is a single wave, along one column with more rows than other scans see."""
    problem = best.problem
    traced_wave = isinstance(problem.model, Traced) and may_oscillate(problem)
    long = problem.x.ndim == 2 and problem.n > SCANNED_ROWS
    return traced_wave and long and is_scannable(best) and len(terms_of(problem)) == 1


def _is_sum(best: BestFits) -> bool:
    return is_sum(terms_of(best.problem))


def _suits_tame_multistart(best: BestFits) -> bool:
    """Whether a multistart suits, but extreme parameters may make a call slow, as for an ODE."""
    model = best.problem.model
    return not isinstance(model, Traced) and model.budget is not None and _suits_multistart(best)


def _is_subsampled(best: BestFits) -> bool:
    """Whether even a medium view leaves rows out, and so may have missed a faint signal.

    A view that averages runs of rows leaves none out.
    """
    return not (view_is_whole(best.problem, _MEDIUM) or can_average(best.problem))


def _is_subsampled_sum(best: BestFits) -> bool:
    """Whether the model is a sum, and the short view of the earlier pursuits leaves rows out."""
    return _is_sum(best) and not (view_is_whole(best.problem, _SHORT) or can_average(best.problem))


def _is_sum_of_peaks(best: BestFits) -> bool:
    return _is_sum(best) and bool(peaks_of(best.problem))


def _suits_multistart(best: BestFits) -> bool:
    return len(best.problem.nonlinear) <= _MAX_MULTISTART_PARAMS or not _is_sum_of_peaks(best)


# What a stage tries


def _try_guess(best: BestFits, members: Array) -> None:
    assert best.guess
    best.offer(members, best.guess(best.problem_of(members)))


def _try_pilots(best: BestFits, members: Array) -> None:
    """Scan one member, the *pilot*, and start all the others from its result; then repeat.

    Groups and windows are mostly alike, so this may spare each of them a scan. Only a convincing
    fit is kept. Other starts would have led to that too, so the choice of pilot does not show.
    """
    while len(members) >= _PILOT_MIN_MEMBERS:
        pilot = members[len(members) // 2 :][:1]
        start = quick_scan(best.problem.take(pilot), best.hints[pilot])
        rival, everyone = best.fresh(members), np.arange(len(members))
        rival.offer(everyone, rival.problem.with_linear_solved(start.repeat(len(members), axis=0)))
        convincing = rival.is_convincing(everyone)
        best.adopt(members, rival.outcome, convincing)
        members = members[~convincing]
        if convincing.mean() < _PILOT_MIN_SUCCESS:
            break


def _scan_together(scan: _Scan) -> _Attempt:
    """An attempt that scans and polishes all the members as one batch."""
    return lambda best, members: best.offer(
        members, scan(best.problem_of(members), best.hints[members])
    )


def _scan_apart(scan: _Scan) -> _Attempt:
    """An attempt that takes the members one at a time, unless they can share their candidates.

    Which optimum a distant start reaches can turn on rounding, and that differs with the size of a
    batch. Taken singly, a member makes the very steps that it would in a fit by itself.
    """

    def attempt(best: BestFits, members: Array) -> None:
        for chosen in [members] if differs_only_in_y(best.problem) else members[:, None]:
            _scan_together(scan)(best, chosen)

    return attempt


def _on_views(method: Callable[..., Array], rows: int, seed: int, **settings: float) -> _Attempt:
    """An attempt that calls `method(view, hints, rng, **settings)` for each member's start.

    The view has about `rows` rows, and more wherever the best fit so far leaves a bump.
    """

    def attempt(best: BestFits, members: Array) -> None:
        starts = []
        for i in members:
            view = view_of(best.problem.member(i), rows, best.outcome.params[i])
            starts.append(method(view, best.hints[i], np.random.default_rng(seed), **settings))
        best.offer(members, np.array(starts))

    return attempt


# When a member may stop


def _settled_by_quick_scan(best: BestFits, members: Array) -> Array:
    """Stop if the fit is convincing, or close and agreed with the guess, or the curve is noise.

    A *close* fit leaves little of what there was to explain. A model with knots has an optimum in
    every gap of x, so there a convincing fit is not enough.
    """
    settled = best.is_convincing(members) & (not _knots(best))
    if _has_guess(best):
        # A model that does not quite suit the data leaves a pattern, and so is never convincing.
        settled |= best.agreed[members] & best.is_close(members)
    if len(rest := members[~settled]):
        settled[~settled] = best.is_noise(rest)
    return settled


def _settled_by_thorough(rows: int) -> _StopRule:
    """The rule after descents from many starts, on so many rows: stop if agreed, or clean.

    If the attempt left rows out, clean is not enough, and the fit must be convincing.
    """

    def settles(best: BestFits, members: Array) -> Array:
        saw_all = view_is_whole(best.problem, rows) or can_average(best.problem)
        enough = best.is_clean(members) if saw_all else best.is_convincing(members)
        return np.asarray(best.agreed[members] | enough)

    return settles


def _settled_by_pursuits(best: BestFits, members: Array) -> Array:
    """After a second or later pursuit: stop if the fit is convincing, or both agreed and good.

    A good fit is clean, and has no peak that is far too tall, out of range, or cancelled by
    another. With many parameters every further stage is slow, so either agreed or good is enough.
    """
    good = best.is_clean(members) & ~best.is_implausible(members)
    many = len(best.problem.nonlinear) > _MAX_MULTISTART_PARAMS
    settled: Array = best.agreed[members] | good if many else best.agreed[members] & good
    return settled | best.is_convincing(members)


# The names are only labels. The seeds differ, so that two stages which agree have done so from
# different draws. `polarity` is 1 for peaks of the sign that the skew of y suggests, -1 for the
# other sign, and by default allows both. `wild_share` is how often `Sampler.pool` gives a *wild*
# value, of any magnitude, in place of a *tame* one on the scales of the data.
STAGES = {
    "guess": Stage(_has_guess, _try_guess, BestFits.is_convincing),
    "pilots": Stage(_suits_pilots, _try_pilots, BestFits.is_convincing),
    "quick scan": Stage(is_scannable, _scan_together(quick_scan), _settled_by_quick_scan),
    "wide scan": Stage(
        _suits_wide_scan, _scan_apart(wide_scan), _settled_by_thorough(SCANNED_ROWS)
    ),
    "wave scan": Stage(_is_long_wave, _scan_apart(wave_scan), BestFits.is_clean),
    "pursuit, likely sign": Stage(
        _is_sum, _on_views(matching_pursuit, _SHORT, seed=0, polarity=1), BestFits.is_convincing
    ),
    "pursuit, either sign": Stage(
        _is_sum, _on_views(matching_pursuit, _SHORT, seed=1), _settled_by_pursuits
    ),
    "pursuit, opposite sign": Stage(
        _is_sum_of_peaks,
        _on_views(matching_pursuit, _SHORT, seed=6, polarity=-1),
        _settled_by_pursuits,
    ),
    "pursuit in detail": Stage(
        _is_sum_of_peaks,
        _on_views(matching_pursuit, _MEDIUM, seed=7, polarity=1),
        _settled_by_pursuits,
    ),
    "long pursuit": Stage(
        _is_subsampled_sum, _on_views(matching_pursuit, _LONG, seed=8), BestFits.is_clean
    ),
    "tame multistart": Stage(
        _suits_tame_multistart,
        _on_views(multistart, _SHORT, seed=2, wild_share=0),
        BestFits.is_convincing,
    ),
    "multistart": Stage(
        _suits_multistart, _on_views(multistart, _SHORT, seed=3), _settled_by_thorough(_SHORT)
    ),
    "wild multistart": Stage(
        _suits_multistart,
        _on_views(multistart, _MEDIUM, seed=4, wild_share=0.4),
        _settled_by_thorough(_MEDIUM),
    ),
    "long multistart": Stage(
        _is_subsampled, _on_views(multistart, _LONG, seed=5), BestFits.is_convincing
    ),
}


def search(best: BestFits, members: Array) -> None:
    """Take these members through the stages, leaving their fits in `best`.

    It raises FitError if more than `MAX_SEARCHED` nonlinear parameters have no hint.
    """
    _require_searchable(best, members)
    doubtful = members
    for stage in STAGES.values():
        if len(doubtful) and stage.suits(best):
            stage.attempt(best, doubtful)
            doubtful = doubtful[~stage.settles(best, doubtful)]
    _continue_unconverged(best, members)
    _try_other_gaps(best, members)


def _continue_unconverged(best: BestFits, members: Array) -> None:
    """Give many more steps to fits with a clear signal that are not OK: a valley may be long."""
    members = members[best.outcome.status[members] != OK]
    if len(members) and len(members := members[best.global_p_value(members) <= FAINT_P_VALUE]):
        agreed = best.agreed.copy()  # Continuing from the same point is not a second attempt.
        best.offer(members, best.outcome.params[members], patient=True)
        best.agreed = agreed


def _try_other_gaps(best: BestFits, members: Array) -> None:
    """Move each knot (corner or jump) to other gaps of x, which may hold a slightly better optimum.

    This is skipped for a lone nonlinear parameter in short data, which the scans cover densely.
    """
    knots = _knots(best)
    covered = len(best.problem.nonlinear) == 1 and best.problem.n <= SCANNED_ROWS
    if knots and not covered:
        starts = [
            sweep_knots(best.problem.member(i), best.outcome.params[i], knots) for i in members
        ]
        best.offer(members, np.array(starts))


def _require_searchable(best: BestFits, members: Array) -> None:
    unknown = np.isnan(best.hints[members][:, best.problem.nonlinear]).sum(axis=1)
    if unknown.max(initial=0) > MAX_SEARCHED:
        raise FitError(
            f"The search for starting values covers at most {MAX_SEARCHED} nonlinear parameters. "
            "Give start= values near the answer.",
            Status.NOT_CONVERGED,
        )
