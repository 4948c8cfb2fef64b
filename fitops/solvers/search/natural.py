"""Among parameters that give the same curve, choose the natural ones.

Nothing here knows the model. Each move is tried, and kept only where the RSS stays as it was.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations, product

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.marquardt import minimize
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.cycles import grid_step
from fitops.solvers.search.terms import has_waves, swapped, terms_of
from fitops.support.arrays import Array, every, norm, some
from fitops.support.errors import OK

_STRETCH = 1.0137  # takes x off its grid, on which a frequency repeats just as a phase does
_MOST_GRIDS = 3  # columns of x along which to look for aliases
_MOST_MIRRORED = 6  # nonlinear parameters among which to look for mirror images


def natural(problem: Problem, outcome: Outcome, start: Array) -> Array:
    """Signs and the order of like terms follow `start`; where it is NaN, positive and rising."""
    if len(terms_of(problem)) < 2 and every(outcome.params * start > 0):
        return outcome.params
    mover = _Mover(problem, outcome.params.copy(), outcome.residual_norm)
    unguided = np.isnan(start).all(axis=1) & (outcome.residual_norm < np.inf)
    waves = some(unguided) and has_waves(problem)
    if waves:
        mover.lower_frequencies(np.flatnonzero(unguided))
    mover.flip_signs(np.where(start < 0, -1.0, 1.0))
    if waves:
        mover.wrap_phases(unguided)
    if some(unguided) and len(mover.terms) == 1:
        mover.choose_mirrors(unguided & (outcome.status == OK))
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
            trial = part.with_linear_solved(moved[members])
            same = norm(part.residuals(trial)) <= self.ceiling[members]
            self.params[members[same]] = trial[same]

    def flip_signs(self, signs: Array) -> None:
        """A width enters squared; a frequency changes sign together with its phase."""
        if not (self.params * signs < 0)[:, self.problem.nonlinear].any():
            return
        singles = [(j,) for j in self.problem.nonlinear]
        groups = (
            group
            for term in self.terms
            for size in (2, 3)
            for group in combinations(term.nonlinear[:_MOST_MIRRORED], size)
        )
        for flipped in [*singles, *groups]:
            wrong = self.params[:, flipped] * signs[:, flipped] < 0
            if wrong.any():
                moved = self.params.copy()
                moved[:, flipped] *= -1
                self.attempt(self._gains(flipped, wrong), moved)

    def _gains(self, flipped: tuple[int, ...], wrong: Array) -> Array:
        """Whether the first parameter to change, phases apart, takes its right sign."""
        if not has_waves(self.problem) or len(flipped) == 1:
            return np.asarray(wrong.all(axis=1))
        counts = ~np.stack([self.is_phase(j) for j in flipped], axis=1)
        return np.asarray(wrong[np.arange(len(wrong)), counts.argmax(axis=1)])

    def is_phase(self, j: int) -> Array:
        """Whether a whole turn leaves the curve as it is, at any x, and half a turn does not."""
        model = self.problem.model
        if isinstance(model, Traced):
            inputs = [
                a * _STRETCH if a.shape[1] > 1 and a.dtype != bool else a for a in model.inputs
            ]
            model = model._replace(inputs=inputs)
        else:
            model = model._replace(x=model.x * _STRETCH)
        turned = [
            self.params + turn * (np.arange(self.params.shape[1]) == j)
            for turn in (0, np.pi, 2 * np.pi)
        ]
        curve, half, whole = (self.problem._replace(model=model).residuals(p) for p in turned)
        return np.asarray(norm(whole - curve) < 1e-4 * norm(half - curve))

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
                    for p in (self.problem.with_linear_solved(moved), self.params)
                ]
                self.attempt(is_phase & ((negatives[0] < negatives[1]) | (turn == 0)), moved)

    def order_terms(self, start: Array) -> None:
        """Each like term nearest to its own start; those without one in rising order."""
        for first, second in combinations((term.own for term in self.terms if term.own), 2):
            if len(first) == len(second):
                hinted = ~np.isnan(start[:, first]) | ~np.isnan(start[:, second])
                members, key = np.arange(len(start)), hinted.argmax(axis=1)
                places = np.array([first, second])[:, key]
                values, hints = self.params[members, places], start[members, places]
                kept, traded = (np.nansum((v - hints) ** 2, axis=0) for v in (values, values[::-1]))
                wanted = np.where(kept == traded, values[0] > values[1], traded < kept)
                self.attempt(wanted, swapped(self.params, first, second))

    def choose_mirrors(self, wanted: Array) -> None:
        """Within one term: the fewest negative parameters, and then the first the smaller.

        Two parameters can at most trade places. With more, the others may have to follow.
        """
        nonlinear, model = self.problem.nonlinear, self.problem.model
        located = model.program.locations if isinstance(model, Traced) else {}
        pairs = [
            (i, j) for i, j in combinations(nonlinear, 2) if i not in located and j not in located
        ]
        rates = model.program.rates if isinstance(model, Traced) else nonlinear
        if len(nonlinear) == 2:
            for i, j in pairs:
                self.attempt(
                    wanted & (self.params[:, i] > self.params[:, j]),
                    swapped(self.params, (i,), (j,)),
                )
        elif len(nonlinear) <= _MOST_MIRRORED and not (
            isinstance(model, Traced) and has_waves(self.problem)
        ):
            for member in np.flatnonzero(wanted).tolist():
                self._choose_mirror(
                    member, [j for j in rates if j in nonlinear and j not in located]
                )

    def _choose_mirror(self, member: int, rates: list[int]) -> None:
        one, params = self.problem.member(member), self.params[member : member + 1]
        negative = [j for j in rates if params[0, j] < 0]
        flips = [*([j] for j in negative), *[negative] * (len(negative) > 1)]
        trials = [
            np.where(np.isin(range(params.shape[1]), flip), -params, params) for flip in flips
        ]
        for i, j in combinations(rates, 2):
            if params[0, i] > params[0, j] > 0:
                trial = swapped(params, (i,), (j,))
                free = [k for k in range(params.shape[1]) if k not in (i, j)]
                held = one.holding({i: trial[0, i], j: trial[0, j]})
                run = minimize(held, trial[:, free], 20, project=True)
                trial[:, free] = run.params
                trials += [trial] * bool(
                    run.linearization.residual_norm[0] <= 1.01 * self.ceiling[member]
                )
        if not trials:
            return
        starts = np.clip(np.concatenate(trials), one.lower, one.upper)
        run = minimize(one.copies(len(starts)), starts, 30, project=True)
        moved = (np.abs(run.params - params) > 1e-2 * np.abs(params)).any(axis=1)
        equals = run.params[moved & (run.linearization.residual_norm <= self.ceiling[member])]

        def rank(point: Array) -> tuple[float, ...]:
            shape = point[one.nonlinear]
            return (shape < 0).sum(), *(float(f"{abs(value):.2e}") for value in shape)

        self.params[member] = min([params[0], *equals], key=rank)

    def lower_frequencies(self, members: Array) -> None:
        """On evenly spaced x, a wave that is too fast to see fits as well as its slow alias."""
        frequencies = {j: ~self.is_phase(j) for j in self.problem.nonlinear}
        for member in members:
            one = self.problem.member(member)
            steps = filter(None, map(grid_step, np.atleast_2d(one.x[0].T)[:_MOST_GRIDS]))
            for step, j in product(steps, frequencies):
                trials = self._folded(self.params[member], j, step)
                if frequencies[j][member]:
                    any(self._takes_alias(one, member, j, own) for own in trials)

    def _takes_alias(self, one: Problem, member: int, j: int, trials: Array) -> bool:
        copies = one.take(np.zeros(len(trials), int))
        # A true alias, at the nearest of these phases, already has most of the curve.
        curve = one.residuals(self.params[member : member + 1]) - one.weighted(one.y)
        gaps = norm(
            copies.residuals(copies.with_linear_solved(trials)) - one.weighted(one.y) - curve
        )
        if not np.fmin.reduce(gaps) < 0.5 * norm(curve - curve.mean())[0]:
            return False
        held = copies._replace(
            lower=_with(one.lower, j, trials[0, j]), upper=_with(one.upper, j, trials[0, j])
        )
        run = minimize(held, trials, 12, project=True)
        best = run.linearization.residual_norm.argmin()
        # On nearly even x aliases differ a little, but by no more than the noise could explain.
        fits = (
            run.linearization.residual_norm[best] <= self.ceiling[member] * (1 + 4 / one.n) ** 0.5
        )
        if fits:
            self.params[member] = run.params[best]
            self.ceiling[member] = max(
                self.ceiling[member], run.linearization.residual_norm[best] * (1 + 1e-7)
            )
        return bool(fits)

    def _folded(self, params: Array, j: int, step: float) -> Iterator[Array]:
        """Parameter j as a frequency or a period, with or without 2π, folded below the limit."""
        # On one real column the sign of a frequency means nothing; beside others, it may.
        signs = (1,) if self.problem.x.ndim == 2 else (1, -1)
        forms = (1, 2 * np.pi), (1, 1.0), (-1, 1.0), (-1, 2 * np.pi)
        for (exponent, turn), sign in product(forms, signs):
            cycles = abs(params[j]) ** exponent * step / turn
            slow = abs(cycles - np.round(cycles))
            folded = sign * (slow * turn / step) ** exponent
            allowed = self.problem.lower[j] <= folded <= self.problem.upper[j]
            if 0.5 < cycles < 1e6 and slow and allowed:
                shapes = (term.nonlinear for term in self.terms if j in term.nonlinear)
                partners = [k for shape in shapes for k in shape if k != j]
                trials = np.tile(params, (1 + 3 * len(partners), 1))
                trials[:, j] = folded
                for i, k in enumerate(partners):
                    trials[1 + 3 * i : 4 + 3 * i, k] += np.pi / 4 * np.arange(1, 4)
                yield np.clip(trials, self.problem.lower, self.problem.upper)


def _with(limits: tuple[float, ...], j: int, value: float) -> tuple[float, ...]:
    return (*limits[:j], value, *limits[j + 1 :])
