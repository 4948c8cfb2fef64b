"""The search, as a table of stages: the cheapest first, and the next only for members in doubt.

It is seeded, and no member's answer depends on the others.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.best import FAINT, Best
from fitops.solvers.search.edges import swept
from fitops.solvers.search.multistart import funnel
from fitops.solvers.search.pursuit import grow
from fitops.solvers.search.scanning import (
    SCANNED_ROWS,
    differs_only_in_y,
    quick_scan,
    wave_scan,
    wide_scan,
)
from fitops.solvers.search.terms import has_waves, is_sum, peaks_of, terms_of
from fitops.solvers.search.views import can_average, shows_all, view_of
from fitops.support.arrays import Array
from fitops.support.errors import OK, FitError, Status

MAX_SEARCHED = 30  # nonlinear parameters
_FUNNELLED = 9  # nonlinear parameters: with more, a sum of peaks is found by growth or not at all
_SHORT, _MEDIUM, _LONG = 300, 3000, 50_000  # rows in a view
_CROWD, _FOLLOWERS = 12, 0.2  # pilots go on while so many members are left, and this share follow


_Attempt: TypeAlias = Callable[[Best, Array], None]
_Test: TypeAlias = Callable[[Best, Array], Array]


class Stage(NamedTuple):
    suits: Callable[[Best], bool]  # which problems it is for
    attempt: _Attempt  # offers the members a start
    settles: _Test  # flags those that may then stop


# Which problems a stage suits


def _has_guess(best: Best) -> bool:
    return best.guess is not None and bool(np.isnan(best.hints).all())


def is_simple(best: Best) -> bool:
    """Whether a few hundred candidates cover every shape that the model has."""
    return len(best.problem.nonlinear) <= 2


def _is_simple_crowd(best: Best) -> bool:
    alike = differs_only_in_y(best.problem._replace(roots=None))
    return is_simple(best) and not alike and bool(np.isnan(best.hints).all())


def _is_simple_and_short(best: Best) -> bool:
    problem = best.problem
    return is_simple(best) and problem.n <= SCANNED_ROWS and isinstance(problem.model, Traced)


def _is_long_wave(best: Best) -> bool:
    problem = best.problem
    traced_wave = isinstance(problem.model, Traced) and has_waves(problem)
    long = problem.x.ndim == 2 and problem.n > SCANNED_ROWS
    return traced_wave and long and is_simple(best) and len(terms_of(problem)) == 1


def _is_sum(best: Best) -> bool:
    return is_sum(terms_of(best.problem))


def _is_metered(best: Best) -> bool:
    """Whether wild values cost far more than tame ones, as they do in an ODE."""
    model = best.problem.model
    return not isinstance(model, Traced) and model.budget is not None and _suits_funnel(best)


def _is_sampled(best: Best) -> bool:
    return not (shows_all(best.problem, _MEDIUM) or can_average(best.problem))


def _is_sampled_sum(best: Best) -> bool:
    return _is_sum(best) and not (shows_all(best.problem, _SHORT) or can_average(best.problem))


def _has_peaks(best: Best) -> bool:
    return _is_sum(best) and bool(peaks_of(best.problem))


def _suits_funnel(best: Best) -> bool:
    return len(best.problem.nonlinear) <= _FUNNELLED or not _has_peaks(best)


# What it tries


def _guess(best: Best, members: Array) -> None:
    assert best.guess
    best.offer(members, best.guess(best.part(members)))


def _follow_pilots(best: Best, members: Array) -> None:
    """Groups and windows are mostly alike, so one's start may spare the rest a scan each.

    Only a fit beyond doubt is kept, which any other start would have led to as well.
    """
    while len(members) >= _CROWD:
        pilot = members[len(members) // 2 :][:1]
        start = quick_scan(best.problem.take(pilot), best.hints[pilot])
        rival, everyone = best.rival(members), np.arange(len(members))
        rival.offer(everyone, rival.problem.with_linear_solved(start.repeat(len(members), axis=0)))
        convinced = rival.is_convincing(everyone)
        best.adopt(members, rival.outcome, convinced)
        members = members[~convinced]
        if convinced.mean() < _FOLLOWERS:
            break


def _scan(scan: Callable[[Problem, Array], Array]) -> _Attempt:
    return lambda best, members: best.offer(members, scan(best.part(members), best.hints[members]))


def _scan_apart(scan: Callable[[Problem, Array], Array]) -> _Attempt:
    """Members that share no candidates take the very steps that they would alone.

    Where a far start ends can turn on rounding, which differs with the size of a batch.
    """

    def attempt(best: Best, members: Array) -> None:
        for chosen in [members] if differs_only_in_y(best.problem) else members[:, None]:
            _scan(scan)(best, chosen)

    return attempt


def _each(method: Callable[..., Array], rows: int, seed: int, **settings: float) -> _Attempt:
    """Search member by member, each on a view of about so many rows."""

    def attempt(best: Best, members: Array) -> None:
        starts = []
        for i in members:
            view = view_of(best.problem.member(i), rows, best.outcome.params[i])
            starts.append(method(view, best.hints[i], np.random.default_rng(seed), **settings))
        best.offer(members, np.array(starts))

    return attempt


# When a member may stop


def _convincing_or_noise(best: Best, members: Array) -> Array:
    model = best.problem.model
    settled = best.is_convincing(members) & (
        not (isinstance(model, Traced) and model.program.knots)
    )
    if _has_guess(best):  # a model that does not quite suit the data, and so leaves a pattern
        settled |= best.agreed[members] & best.is_close(members)
    if len(rest := members[~settled]):
        settled[~settled] = best.is_noise(rest)
    return settled


def _searched_through(rows: int) -> _Test:
    """After a thorough attempt: it agrees with an earlier one, or it saw all and left nothing."""

    def settles(best: Best, members: Array) -> Array:
        saw_all = shows_all(best.problem, rows) or can_average(best.problem)
        enough = best.is_clean(members) if saw_all else best.is_convincing(members)
        return np.asarray(best.agreed[members] | enough)

    return settles


def _agreed_or_plain(best: Best, members: Array) -> Array:
    """After two growths: a plain fit that leaves nothing, found twice. For many peaks, either."""
    plain = best.is_clean(members) & ~best.is_odd(members)
    many = len(best.problem.nonlinear) > _FUNNELLED
    settled: Array = best.agreed[members] | plain if many else best.agreed[members] & plain
    return settled | best.is_convincing(members)


STAGES = {
    "guess": Stage(_has_guess, _guess, Best.is_convincing),
    "pilots": Stage(_is_simple_crowd, _follow_pilots, Best.is_convincing),
    "quick scan": Stage(is_simple, _scan(quick_scan), _convincing_or_noise),
    "wide scan": Stage(_is_simple_and_short, _scan_apart(wide_scan), _searched_through(_SHORT)),
    "wave scan": Stage(_is_long_wave, _scan_apart(wave_scan), Best.is_clean),
    "growth one way": Stage(_is_sum, _each(grow, _SHORT, 0, lean=1), Best.is_convincing),
    "growth either way": Stage(_is_sum, _each(grow, _SHORT, 1), _agreed_or_plain),
    "growth the other way": Stage(_has_peaks, _each(grow, _SHORT, 6, lean=-1), _agreed_or_plain),
    "growth in detail": Stage(_has_peaks, _each(grow, _MEDIUM, 7, lean=1), _agreed_or_plain),
    "long growth": Stage(_is_sampled_sum, _each(grow, _LONG, 8), Best.is_clean),
    "tame funnel": Stage(_is_metered, _each(funnel, _SHORT, 2, wild=0), Best.is_convincing),
    "funnel": Stage(_suits_funnel, _each(funnel, _SHORT, 3), _searched_through(_SHORT)),
    "wild funnel": Stage(
        _suits_funnel, _each(funnel, _MEDIUM, 4, wild=0.4), _searched_through(_MEDIUM)
    ),
    "long funnel": Stage(_is_sampled, _each(funnel, _LONG, 5), Best.is_convincing),
}


def search(best: Best, members: Array) -> None:
    """Take these members through the stages."""
    _require_searchable(best, members)
    doubtful = members
    for stage in STAGES.values():
        if len(doubtful) and stage.suits(best):
            stage.attempt(best, doubtful)
            doubtful = doubtful[~stage.settles(best, doubtful)]
    _persevere(best, members)
    _sweep_knots(best, members)


def _persevere(best: Best, members: Array) -> None:
    """A clear signal with no optimum yet gets many more steps: some valleys are long."""
    members = members[best.outcome.status[members] != OK]
    if len(members) and len(members := members[best.searched_chance(members) <= FAINT]):
        agreed = best.agreed.copy()  # this is no second attempt
        best.offer(members, best.outcome.params[members], patient=True)
        best.agreed = agreed


def _sweep_knots(best: Best, members: Array) -> None:
    """Around a corner, the next gap of x may hold an optimum that is a little better."""
    model = best.problem.model
    knots = list(model.program.knots) if isinstance(model, Traced) else []
    scanned = len(best.problem.nonlinear) == 1 and best.problem.n <= SCANNED_ROWS  # in every gap
    if knots and not scanned:
        starts = [swept(best.problem.member(i), best.outcome.params[i], knots) for i in members]
        best.offer(members, np.array(starts))


def _require_searchable(best: Best, members: Array) -> None:
    unknown = np.isnan(best.hints[members][:, best.problem.nonlinear]).sum(axis=1)
    if unknown.max(initial=0) > MAX_SEARCHED:
        raise FitError(
            f"The search for starting values covers at most {MAX_SEARCHED} nonlinear parameters. "
            "Give start= values near the answer.",
            Status.NOT_CONVERGED,
        )
