"""Solve nonlinear problems: try the cheapest start first, and go on only while in doubt."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fitops.arrays import Array, every, put
from fitops.calculus.evaluators import Traced
from fitops.errors import NOT_CONVERGED, OK, FitError, Status
from fitops.iterative.marquardt import CONVERGED, minimize
from fitops.iterative.polish import SIGNAL_F, Outcome, polish, signal
from fitops.iterative.problem import Problem
from fitops.search.natural import natural
from fitops.search.residuals import structure
from fitops.search.starts import (
    DEEP_ROWS,
    MAX_SEARCHED,
    STRUCTURED,
    deep_starts,
    keep_better,
    quick_starts,
    sample,
    terms_of,
    views_of,
)

_STRONG_F, _NEARLY = 10.0, 0.95
_SAMPLE_ROWS, _CROWD = 4096, 12


Guess = Callable[[Problem], Array]


def solve(
    problem: Problem, start: Array, total_norm: Array, guess: Guess | None, warm: bool
) -> Outcome:
    """`start` is NaN where none is given. A `warm` one is trusted, and nothing else is tried."""
    best = _Best(problem, total_norm)
    everyone = np.arange(problem.size)
    lacking = np.isnan(start[:, problem.nonlinear])
    complete = ~lacking.any(axis=1)
    best.offer(everyone[complete], lambda part, members: _completed(part, start[members]))
    if not lacking.size or (warm and every(complete)):
        return best.outcome
    if not every(complete):
        _search(best, everyone[~complete & ~lacking.all(axis=1)], start, None)
    sound = best.is_sound(everyone)
    _second_opinion(best, everyone[sound])
    if not every(sound):
        _search(best, everyone[~sound], np.full(start.shape, np.nan), guess)
    best.move_to(
        lambda part, members: natural(
            part, best.outcome.params[members], best.outcome.residual_norm[members], start[members]
        )
    )
    return best.outcome


def _completed(problem: Problem, start: Array) -> Array:
    lacking = np.isnan(start).any(axis=1, keepdims=True)
    return (
        np.where(lacking, problem.projected(np.nan_to_num(start)), start)
        if lacking.any()
        else start
    )


def _search(best: "_Best", members: Array, known: Array, guess: Guess | None) -> None:
    if not len(members):
        return
    problem = best.problem
    if np.isnan(known[members][:, problem.nonlinear]).sum(axis=1).max() > MAX_SEARCHED:
        raise FitError(
            f"The search for starting values covers at most {MAX_SEARCHED} nonlinear parameters. "
            "Give start= values near the answer.",
            Status.NOT_CONVERGED,
        )
    if guess:
        best.offer(members, lambda part, _: guess(part), patient=False)
        members = members[~best.is_convincing(members)]
    # With one simple term and enough rows to judge the residuals by, a quick look can be enough.
    if len(problem.nonlinear) <= 2 and len(terms_of(problem)) <= 2 and problem.n >= 12:
        members = _after_pilots(best, members, known)
        best.offer(members, lambda part, chosen: quick_starts(part, known[chosen]), patient=False)
        members = members[~(best.is_convincing(members) | best.is_noise(members))]
    for seed, view in enumerate(views_of(problem)):
        best.offer(
            members,
            partial(deep_starts, known=known, view=view, seed=seed),
        )
        undecided = best.outcome.status[members] != OK
        if problem.n > DEEP_ROWS:
            undecided |= ~best.is_convincing(members)
        else:
            undecided &= best.signal(members) >= _STRONG_F
        members = members[undecided]
    _settle_for_finite(best, members[best.outcome.status[members] != OK], known)


def _after_pilots(best: "_Best", members: Array, known: Array) -> Array:
    """The members that a start from one of the others does not convince.

    With x of its own each would need its own search, yet groups and windows are mostly alike.
    """
    if len(best.problem.x) == 1 or not np.isnan(known[members]).all():
        return members
    while len(members) >= _CROWD:
        pilot = members[len(members) // 2 :][:1]
        start = quick_starts(best.problem.take(pilot), known[pilot])
        rival = best.rival(members, partial(_everyone_from, start))
        convinced = rival.is_convincing(np.arange(len(members)))
        best.adopt(members, rival, convinced)
        members = members[~convinced]
        if convinced.mean() < 0.2:
            break
    return members


def _everyone_from(start: Array, problem: Problem, members: Array) -> Array:
    return problem.projected(start.repeat(len(members), axis=0))


def _settle_for_finite(best: "_Best", members: Array, known: Array) -> None:
    """If the best fit exists only in a limit, take a true optimum that explains nearly as much."""
    members = members[best.signal(members) >= _STRONG_F]
    if len(members):
        rival = best.rival(
            members,
            partial(
                deep_starts,
                known=known[members],
                view=views_of(best.problem)[0],
                seed=0,
                finite=True,
            ),
        )
        limit, found = (
            (outcome / best.total_norm[members]) ** 2
            for outcome in (best.outcome.residual_norm[members], rival.outcome.residual_norm)
        )
        best.adopt(
            members, rival, (rival.outcome.status == OK) & (1 - found > _NEARLY * (1 - limit))
        )


def _second_opinion(best: "_Best", members: Array) -> None:
    """A given start is respected, unless it leaves a clear pattern that a quick search explains."""
    if len(best.problem.nonlinear) > 2:
        return
    if len(members := members[best.structure(members) > 1.5 * STRUCTURED]):
        rival = best.rival(
            members,
            lambda part, _: quick_starts(part, np.full((part.size, len(part.lower)), np.nan)),
        )
        better = rival.outcome.residual_norm < 0.9 * best.outcome.residual_norm[members]
        best.adopt(members, rival, better & rival.is_convincing(np.arange(len(members))))


class _Best:
    """Each member's best outcome so far."""

    def __init__(self, problem: Problem, total_norm: Array) -> None:
        size, count = problem.size, len(problem.lower)
        self.problem, self.total_norm, self.untried = problem, total_norm, True
        self.outcome = Outcome(
            np.full((size, count), np.nan),
            np.full(size, np.inf),
            np.full((size, count, count), np.nan),
            np.full(size, NOT_CONVERGED),
            np.ones((size, count), bool),
        )

    def part(self, members: Array) -> Problem:
        return self.problem if len(members) == self.problem.size else self.problem.take(members)

    def offer(
        self, members: Array, starts: Callable[[Problem, Array], Array], patient: bool = True
    ) -> None:
        if len(members):
            part = self.part(members)
            rival = polish(
                part, _nearer(part, starts(part, members)), self.total_norm[members], patient
            )
            if self.untried and part is self.problem:
                self.outcome = rival
            else:
                keep_better(self.outcome, members, rival, part.n - len(part.lower))
            self.untried = False

    def rival(self, members: Array, starts: Callable[[Problem, Array], Array]) -> "_Best":
        """A separate attempt for these members, to `adopt` on other terms than `offer` has."""
        rival = _Best(self.problem.take(members), self.total_norm[members])
        rival.offer(np.arange(len(members)), starts, patient=False)
        return rival

    def adopt(self, members: Array, rival: "_Best", wins: Array) -> None:
        self.untried = False
        put(self.outcome, members[wins], [field[wins] for field in rival.outcome])

    def move_to(self, equivalent: Callable[[Problem, Array], Array]) -> None:
        members = np.flatnonzero(self.outcome.residual_norm < np.inf)
        if len(members):
            relocate(
                self.problem,
                self.outcome,
                members,
                equivalent(self.part(members), members),
                self.total_norm,
            )

    def signal(self, members: Array) -> Array:
        return signal(self.problem, self.outcome.residual_norm[members], self.total_norm[members])

    def structure(self, members: Array) -> Array:
        if not len(members):
            return np.zeros(0)
        part = sample(self.part(members), _SAMPLE_ROWS)
        exact = self.outcome.residual_norm[members] <= 1e-9 * self.total_norm[members]
        return np.where(exact, 0, structure(part.x, part.residuals(self.outcome.params[members])))

    def is_sound(self, members: Array) -> Array:
        return (self.outcome.status[members] == OK) & (self.signal(members) >= SIGNAL_F)

    def is_convincing(self, members: Array) -> Array:
        """A true optimum, a strong signal, and nothing left in the residuals."""
        convincing = (self.outcome.status[members] == OK) & (self.signal(members) >= _STRONG_F)
        convincing[convincing] = self.structure(members[convincing]) < min(
            STRUCTURED, 0.4 * self.problem.n**0.5
        )
        return convincing

    def is_noise(self, members: Array) -> Array:
        """No hint of a signal, in data short enough for the quick search to have covered."""
        if self.problem.n > 128 or not len(members):
            return np.zeros(len(members), bool)
        as_a_constant = 1.1 * self.total_norm[members] + 1e3 * self.part(members).rounding()
        quiet = (self.signal(members) < SIGNAL_F) & (
            self.outcome.residual_norm[members] <= as_a_constant
        )
        quiet[quiet] = self.structure(members[quiet]) < STRUCTURED / 2
        return quiet


def relocate(
    problem: Problem, outcome: Outcome, members: Array, params: Array, total_norm: Array
) -> None:
    """Move members to equivalent parameters, where their errors must be worked out again."""
    moved = (params != outcome.params[members]).any(axis=1)
    if moved.any():
        members = members[moved]
        put(
            outcome,
            members,
            polish(problem.take(members), params[moved], total_norm[members], patient=False),
        )


def _nearer(problem: Problem, params: Array) -> Array:
    """On long data, take the first steps on a sample."""
    if problem.n < 8 * _SAMPLE_ROWS or not isinstance(problem.model, Traced):
        return params
    small = sample(problem, _SAMPLE_ROWS)
    run = minimize(small, params, 20)
    return np.where((run.ending == CONVERGED)[:, None], run.params, params)
