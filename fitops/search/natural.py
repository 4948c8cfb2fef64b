"""Among parameters that give the same curve, choose the natural ones.

Nothing here knows the model. Each move is tried, and kept only where the RSS stays as it was.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from fitops.arrays import Array, norm, some
from fitops.calculus.evaluators import Traced
from fitops.iterative.marquardt import minimize
from fitops.iterative.problem import Problem
from fitops.search.residuals import grid_step
from fitops.search.sizing import WAVES
from fitops.search.starts import terms_of


def natural(problem: Problem, params: Array, residual_norm: Array, start: Array) -> Array:
    """Signs and the order of like terms follow `start`; where it is NaN, positive and rising."""
    mover = _Mover(problem, params.copy(), residual_norm)
    signs = np.where(start < 0, -1.0, 1.0)
    model = problem.model
    waves = not isinstance(model, Traced) or not model.program.functions.isdisjoint(WAVES)
    unguided = waves and np.isnan(start).all(axis=1)
    if some(unguided):
        mover.lower_frequencies(np.flatnonzero(unguided))
    mover.flip_signs(signs)
    if some(unguided):
        mover.wrap_phases(unguided)
    mover.order_terms(start)
    return mover.params


class _Mover:
    def __init__(self, problem: Problem, params: Array, residual_norm: Array) -> None:
        self.problem, self.params, self.residual_norm = problem, params, residual_norm
        self.terms = terms_of(problem)

    @cached_property
    def ceiling(self) -> Array:
        """The greatest residual_norm that counts as unchanged."""
        return self.residual_norm * (1 + 1e-7) + 1e3 * self.problem.rounding()

    def attempt(self, wanted: Array, moved: Array) -> None:
        """Move the `wanted` members (flags), where that is within bounds and costs nothing."""
        inside = ((moved >= self.problem.lower) & (moved <= self.problem.upper)).all(axis=1)
        members = np.flatnonzero(wanted & inside)
        if len(members):
            part = self.problem.take(members)
            trial = part.projected(moved[members])
            same = norm(part.residuals(trial)) <= self.ceiling[members]
            self.params[members[same]] = trial[same]

    def flip_signs(self, signs: Array) -> None:
        """A width enters squared; a frequency changes sign together with its phase."""
        if not (self.params * signs < 0)[:, self.problem.nonlinear].any():
            return
        singles = [(j,) for j in self.problem.nonlinear]
        for flipped in [*singles, *(pair for term in self.terms for pair in combinations(term, 2))]:
            wrong = self.params[:, flipped] * signs[:, flipped] < 0
            if wrong.any():
                moved = self.params.copy()
                moved[:, flipped] *= -1
                self.attempt(wrong.all(axis=1) | self._only_phase_objects(flipped, wrong), moved)

    def _only_phase_objects(self, flipped: tuple[int, ...], wrong: Array) -> Array:
        if len(flipped) == 1 or not (wrong[:, 0] != wrong[:, 1]).any():
            return np.zeros(len(wrong), bool)
        first, second = map(self.is_phase, flipped)
        return (wrong[:, 0] & ~first & second) | (wrong[:, 1] & ~second & first)

    def is_phase(self, j: int) -> Array:
        model = self.problem.model
        if isinstance(model, Traced) and not model.program.functions & WAVES:
            return np.zeros(self.problem.size, bool)
        moved = self.params.copy()
        moved[:, j] += 2 * np.pi
        turned = norm(self.problem.residuals(moved)) <= self.ceiling
        moved[:, j] -= np.pi
        return turned & ~(norm(self.problem.residuals(moved)) <= self.ceiling)

    def wrap_phases(self, wanted: Array) -> None:
        """Within ±π, and with a positive amplitude where half a turn can give one."""
        linear = list(self.problem.linear)
        for j in self.problem.nonlinear:
            is_phase = wanted & self.is_phase(j)
            if not is_phase.any():
                continue
            for turn in (np.pi, 0.0):
                moved = self.params.copy()
                moved[:, j] = np.pi - (np.pi - moved[:, j] - turn) % (2 * np.pi)
                negatives = [
                    (p[:, linear] < 0).sum(axis=1)
                    for p in (self.problem.projected(moved), self.params)
                ]
                self.attempt(is_phase & ((negatives[0] < negatives[1]) | (turn == 0)), moved)

    def order_terms(self, start: Array) -> None:
        pairs = [
            (a, b) for a, b in combinations(self.terms, 2) if len(a) == len(b) and not {*a} & {*b}
        ]
        for first, second in pairs:
            falling = start[:, first[0]] > start[:, second[0]]
            moved = self.params.copy()
            moved[:, [*first, *second]] = self.params[:, [*second, *first]]
            self.attempt((self.params[:, first[0]] > self.params[:, second[0]]) != falling, moved)

    def lower_frequencies(self, members: Array) -> None:
        """On evenly spaced x, a wave that is too fast to see fits as well as its slow alias."""
        for member in members if self.problem.x.ndim == 2 else ():
            one = self.problem.take(slice(member, member + 1))
            if step := grid_step(one.x[0]):
                for j in self.problem.nonlinear:
                    any(
                        self._takes_alias(one, member, j, trials)
                        for trials in self._folded(self.params[member], j, step)
                    )

    def _takes_alias(self, one: Problem, member: int, j: int, trials: Array) -> bool:
        copies = one.take(np.zeros(len(trials), int))
        # A true alias, at the nearest of these phases, already has most of the curve.
        curve = one.residuals(self.params[member : member + 1]) - one.weighted(one.y)
        gaps = norm(copies.residuals(copies.projected(trials)) - one.weighted(one.y) - curve)
        if not np.fmin.reduce(gaps) < 0.5 * norm(curve - curve.mean())[0]:
            return False
        held = copies._replace(
            lower=_with(one.lower, j, trials[0, j]), upper=_with(one.upper, j, trials[0, j])
        )
        run = minimize(held, trials, 12, project=True)
        best = run.local.residual_norm.argmin()
        # On nearly even x aliases differ a little, but by no more than the noise could explain.
        fits = run.local.residual_norm[best] <= self.ceiling[member] * (1 + 4 / one.n) ** 0.5
        if fits:
            self.params[member] = run.params[best]
            self.ceiling[member] = max(
                self.ceiling[member], run.local.residual_norm[best] * (1 + 1e-7)
            )
        return bool(fits)

    def _folded(self, params: Array, j: int, step: float) -> Iterator[Array]:
        """Parameter j as a frequency or a period, with or without 2π, folded below the limit."""
        for exponent, turn in ((1, 2 * np.pi), (1, 1.0), (-1, 1.0), (-1, 2 * np.pi)):
            cycles = abs(params[j]) ** exponent * step / turn
            slow = abs(cycles - np.round(cycles))
            folded = (slow * turn / step) ** exponent
            if (
                0.5 < cycles < 1e6
                and slow
                and self.problem.lower[j] <= folded <= self.problem.upper[j]
            ):
                partners = [k for term in self.terms if j in term for k in term if k != j]
                trials = np.tile(params, (1 + 3 * len(partners), 1))
                trials[:, j] = folded
                for i, k in enumerate(partners):
                    trials[1 + 3 * i : 4 + 3 * i, k] += np.pi / 4 * np.arange(1, 4)
                yield np.clip(trials, self.problem.lower, self.problem.upper)


def _with(limits: tuple[float, ...], j: int, value: float) -> tuple[float, ...]:
    return (*limits[:j], value, *limits[j + 1 :])
