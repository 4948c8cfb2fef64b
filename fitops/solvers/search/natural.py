"""Among parameter vectors that give the same curve, choose a canonical one.

Many models have symmetries, and a random search may end at any of the equivalent optima. To make
the result predictable, these moves are tried in order:

1. Aliasing: on evenly spaced x, a frequency above the Nyquist limit is folded below it.
2. Signs: a nonlinear parameter takes the sign of its start or, if it has none, becomes positive.
3. Phases: each is wrapped into (-π, π], with a positive amplitude if half a turn gives one.
4. Mirrors: in a successful fit of a model of one term, interchangeable parameters, such as the two
   rates of a rise and decay, are put in rising order, with as few negative as can be.
5. Label switching: like terms of a sum are matched to their starts or, with none, put in rising
   order.

Moves 1, 3 and 4 apply only to members (curves) for which the user gave no start at all. A *term* is
a nonlinear shape with its linear amplitudes (`terms.py`). A *centre*, which a trace lists among its
`locations`, is a parameter that is subtracted from x.

No symmetry is derived from the formula. Each move is simply tried, with the linear parameters
solved again, and kept only where it stays within bounds and the RSS does not rise. So this works
for models that cannot be traced too. Aliases and mirrors may also refit the other parameters, by
variable projection. Only an alias may fit worse, each by as much as noise explains.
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
from fitops.solvers.search.terms import may_oscillate, swap_params, terms_of
from fitops.support.arrays import Array, every, norm, some
from fitops.support.errors import OK

# On whole-numbered x, adding 2π to a frequency leaves the curve as it is, just as it does for a
# phase. Scaling x by this, which is near 1 but no simple fraction, tells the two apart.
_OFF_GRID_STRETCH = 1.0137
# The columns of x along which to look for aliases. Each one multiplies the trials.
_MAX_ALIASED_COLUMNS = 3
# Groups of signs are flipped among only so many of a term's nonlinear parameters, and a model that
# has more gets no search for mirrors. With more, the pairs and triples would cost too many trials.
_MAX_COMBINED = 6


def natural_params(problem: Problem, outcome: Outcome, start: Array) -> Array:
    """The canonical equivalent of each member's fitted parameters, in shape (members, p).

    `start` has the same shape, and is NaN where the user gave no value. The outcome is not changed:
    `solving.relocate` moves it, and works out the covariance at the new parameters.
    """
    if len(terms_of(problem)) < 2 and every(outcome.params * start > 0):
        return outcome.params  # Every sign is that of its start, and there are no terms to order.
    moves = _SymmetryMoves(problem, outcome.params.copy(), outcome.residual_norm)
    without_start = np.isnan(start).all(axis=1) & (outcome.residual_norm < np.inf)
    has_waves = some(without_start) and may_oscillate(problem)
    if has_waves:
        moves.fold_frequencies(np.flatnonzero(without_start))
    moves.flip_signs(np.where(start < 0, -1.0, 1.0))
    if has_waves:
        moves.wrap_phases(without_start)
    if some(without_start) and len(moves.terms) == 1:
        moves.choose_mirrors(without_start & (outcome.status == OK))
    moves.order_terms(start)
    return moves.params


class _SymmetryMoves:
    """The moves, each of which changes the (members, p) `params` in place.

    A `wanted` argument has a flag for each member, set if the move is to be tried on it.
    """

    def __init__(self, problem: Problem, params: Array, residual_norm: Array) -> None:
        self.problem, self.params, self.residual_norm = problem, params, residual_norm
        self.terms = terms_of(problem)

    @cached_property
    def max_norm(self) -> Array:
        """The greatest √RSS that counts as unchanged, allowing for convergence and rounding.

        `_try_alias` raises it for a member when it adopts an alias that fits a little worse.
        """
        return self.residual_norm * (1 + 1e-7) + 1e3 * self.problem.rounding()

    def try_move(self, wanted: Array, moved: Array) -> None:
        """Adopt the `moved` parameters wherever they are wanted, within bounds, and fit as well."""
        inside = ((moved >= self.problem.lower) & (moved <= self.problem.upper)).all(axis=1)
        members = np.flatnonzero(wanted & inside)
        if len(members):
            part = self.problem.take(members)
            trial = part.with_linear_solved(moved[members])
            as_good = norm(part.residuals(trial)) <= self.max_norm[members]
            self.params[members[as_good]] = trial[as_good]

    # Signs

    def flip_signs(self, signs: Array) -> None:
        """Try to give the nonlinear parameters these (members, p) signs.

        Each is flipped alone, which suits a width that is squared. Then pairs and triples within a
        term are flipped together, as a frequency must be with its phase.
        """
        if not (self.params * signs < 0)[:, self.problem.nonlinear].any():
            return
        singles = [(j,) for j in self.problem.nonlinear]
        groups = (
            group
            for term in self.terms
            for size in (2, 3)
            for group in combinations(term.nonlinear[:_MAX_COMBINED], size)
        )
        for flipped in [*singles, *groups]:
            wrong = self.params[:, flipped] * signs[:, flipped] < 0
            if wrong.any():
                moved = self.params.copy()
                moved[:, flipped] *= -1
                self.try_move(self._flip_helps(flipped, wrong), moved)

    def _flip_helps(self, flipped: tuple[int, ...], wrong: Array) -> Array:
        """Whether each member should flip this group, given which of its signs are `wrong`.

        Normally all must be wrong. In a wave the sign of a phase does not matter, so the first
        parameter that is not a phase decides.
        """
        if not may_oscillate(self.problem) or len(flipped) == 1:
            return np.asarray(wrong.all(axis=1))
        not_phase = ~np.stack([self.is_phase(j) for j in flipped], axis=1)
        return np.asarray(wrong[np.arange(len(wrong)), not_phase.argmax(axis=1)])

    # Phases

    def is_phase(self, j: int) -> Array:
        """For each member, whether adding π to parameter j changes the curve, and 2π does not."""
        model = self.problem.model
        if isinstance(model, Traced):
            inputs = [
                a * _OFF_GRID_STRETCH if a.shape[1] > 1 and a.dtype != bool else a
                for a in model.inputs
            ]
            model = model._replace(inputs=inputs)
        else:
            model = model._replace(x=model.x * _OFF_GRID_STRETCH)
        turned = [
            self.params + turn * (np.arange(self.params.shape[1]) == j)
            for turn in (0, np.pi, 2 * np.pi)
        ]
        no_turn, half, whole = (self.problem._replace(model=model).residuals(p) for p in turned)
        return np.asarray(norm(whole - no_turn) < 1e-4 * norm(half - no_turn))

    def wrap_phases(self, wanted: Array) -> None:
        """Wrap each phase into (-π, π], after half a turn if fewer amplitudes are then negative."""
        linear = list(self.problem.linear)
        for j in self.problem.nonlinear:
            is_phase = wanted & self.is_phase(j)
            if not is_phase.any():
                continue
            for turn in (np.pi, 0.0):
                moved = self.params.copy()
                moved[:, j] = np.pi - (np.pi - moved[:, j] - turn) % (2 * np.pi)
                negatives_after, negatives_before = [
                    (p[:, linear] < 0).sum(axis=1)
                    for p in (self.problem.with_linear_solved(moved), self.params)
                ]
                helps = (negatives_after < negatives_before) | (turn == 0)
                self.try_move(is_phase & helps, moved)

    # The order of terms, and of parameters within one

    def order_terms(self, start: Array) -> None:
        """Swap pairs of like terms so that each is nearest its start, or else in rising order.

        A pair is compared by one of the shape parameters that each has to itself: the first for
        which either has a start, or else the first of all. A swap of unlike terms changes the RSS,
        and so is not kept.
        """
        for first, second in combinations(
            (term.unshared for term in self.terms if term.unshared), 2
        ):
            if len(first) == len(second):
                hinted = ~np.isnan(start[:, first]) | ~np.isnan(start[:, second])
                members, key = np.arange(len(start)), hinted.argmax(axis=1)
                compared = np.array([first, second])[:, key]  # (2, members) parameter indexes
                values, hints = self.params[members, compared], start[members, compared]
                distance, distance_swapped = (
                    np.nansum((v - hints) ** 2, axis=0) for v in (values, values[::-1])
                )
                wanted = np.where(
                    distance == distance_swapped, values[0] > values[1], distance_swapped < distance
                )
                self.try_move(wanted, swap_params(self.params, first, second))

    def choose_mirrors(self, wanted: Array) -> None:
        """In a model of one term, prefer the fewest negative parameters, and then rising order.

        Two nonlinear parameters can simply be swapped, and `flip_signs` has seen to their signs.
        With more, the others may have to change to compensate, which takes a refit of each member.
        That is spared if a trace shows a wave, whose symmetries the earlier moves cover. Centres
        are never flipped or swapped.
        """
        nonlinear, model = self.problem.nonlinear, self.problem.model
        centres = model.program.locations if isinstance(model, Traced) else {}
        pairs = [
            (i, j) for i, j in combinations(nonlinear, 2) if i not in centres and j not in centres
        ]
        rates = model.program.rates if isinstance(model, Traced) else nonlinear
        if len(nonlinear) == 2:
            for i, j in pairs:
                self.try_move(
                    wanted & (self.params[:, i] > self.params[:, j]),
                    swap_params(self.params, (i,), (j,)),
                )
        elif len(nonlinear) <= _MAX_COMBINED and not (
            isinstance(model, Traced) and may_oscillate(self.problem)
        ):
            for member in np.flatnonzero(wanted).tolist():
                self._choose_mirror(
                    member, [j for j in rates if j in nonlinear and j not in centres]
                )

    def _choose_mirror(self, member: int, rates: list[int]) -> None:
        """Refit one member with `rates` flipped or swapped; of equal fits keep the most natural.

        Rates are the parameters that lie in an exponent or a power, or that may if the model was
        not traced. Negative ones are flipped, singly and all together. Positive pairs in falling
        order are swapped.
        """
        single, params = self.problem.member(member), self.params[member : member + 1]
        negative = [j for j in rates if params[0, j] < 0]
        flips = [*([j] for j in negative), *[negative] * (len(negative) > 1)]
        trials = [
            np.where(np.isin(range(params.shape[1]), flip), -params, params) for flip in flips
        ]
        for i, j in combinations(rates, 2):
            if params[0, i] > params[0, j] > 0:
                # The pair is held while the others adapt, or it might just move back.
                trial = swap_params(params, (i,), (j,))
                free = [k for k in range(params.shape[1]) if k not in (i, j)]
                held = single.holding({i: trial[0, i], j: trial[0, j]})
                run = minimize(held, trial[:, free], 20, project=True)
                trial[:, free] = run.params
                # A trial that is within 1% is worth the full refit below.
                if run.linearization.residual_norm[0] <= 1.01 * self.max_norm[member]:
                    trials.append(trial)
        if not trials:
            return
        starts = np.clip(np.concatenate(trials), single.lower, single.upper)
        run = minimize(single.copies(len(starts)), starts, 30, project=True)
        # A refit that ends within 1% of where the fit was has only come back to it.
        moved = (np.abs(run.params - params) > 1e-2 * np.abs(params)).any(axis=1)
        equals = run.params[moved & (run.linearization.residual_norm <= self.max_norm[member])]

        def rank(point: Array) -> tuple[float, ...]:
            # Only three digits are compared, so that imperfect convergence cannot break a tie.
            shape = point[single.nonlinear]
            return (shape < 0).sum(), *(float(f"{abs(value):.2e}") for value in shape)

        self.params[member] = min([params[0], *equals], key=rank)

    # Aliases

    def fold_frequencies(self, members: Array) -> None:
        """Replace each frequency above the Nyquist limit by its slow alias, for these members.

        On evenly spaced x the two fit equally well. Which parameters are frequencies is not known,
        so every nonlinear one that is not a phase is tried.
        """
        not_phase = {j: ~self.is_phase(j) for j in self.problem.nonlinear}
        for member in members:
            single = self.problem.member(member)
            columns = np.atleast_2d(single.x[0].T)[:_MAX_ALIASED_COLUMNS]
            for step, j in product(filter(None, map(grid_step, columns)), not_phase):
                if not_phase[j][member]:
                    for trials in self._aliases(self.params[member], j, step):
                        if self._try_alias(single, member, j, trials):
                            break

    def _try_alias(self, single: Problem, member: int, j: int, trials: Array) -> bool:
        """Fit from the trials with parameter j held, and adopt the best if slower and as good.

        `single` is that member's problem. Returns whether the member was moved.
        """
        copies = single.take(np.zeros(len(trials), int))
        # A true alias, at the nearest of the trial phases, already gives most of the curve. That
        # rules most trials out before any step. (Both curves are negated here.)
        curve = single.residuals(self.params[member : member + 1]) - single.weighted(single.y)
        distances = norm(
            copies.residuals(copies.with_linear_solved(trials)) - single.weighted(single.y) - curve
        )
        if not np.fmin.reduce(distances) < 0.5 * norm(curve - curve.mean())[0]:
            return False
        held = copies._replace(
            lower=_replaced(single.lower, j, trials[0, j]),
            upper=_replaced(single.upper, j, trials[0, j]),
        )
        run = minimize(held, trials, 12, project=True)
        norms = run.linearization.residual_norm
        best = norms.argmin()
        # On nearly even x, aliases differ a little. A χ² of 4 is no more than noise could explain.
        as_good = norms[best] <= self.max_norm[member] * (1 + 4 / single.n) ** 0.5
        if not (as_good and _is_slower(single, j, run.params[best], self.params[member])):
            return False
        self.params[member] = run.params[best]
        self.max_norm[member] = max(self.max_norm[member], norms[best] * (1 + 1e-7))
        return True

    def _aliases(self, params: Array, j: int, step: float) -> Iterator[Array]:
        """Yield (trials, p) points with parameter j folded below the Nyquist limit of this `step`.

        There is one array for each way to read the parameter that puts it above the limit. An alias
        may need another phase, so after the first trial, each other parameter of the term in turn
        is shifted by π/4, π/2 and 3π/4. The sign of the amplitude gives the other half turn.
        """
        # With one column of x the sign of a frequency means nothing. With several it is part of the
        # wave's direction.
        signs = (1,) if self.problem.x.ndim == 2 else (1, -1)
        # As (exponent, one turn), these stand for sin(p x), sin(2π p x), sin(2π x / p), sin(x / p).
        readings = (1, 2 * np.pi), (1, 1.0), (-1, 1.0), (-1, 2 * np.pi)
        for (exponent, turn), sign in product(readings, signs):
            cycles = abs(params[j]) ** exponent * step / turn  # in one step of x
            alias_cycles = abs(cycles - np.round(cycles))
            folded = sign * (alias_cycles * turn / step) ** exponent
            allowed = self.problem.lower[j] <= folded <= self.problem.upper[j]
            if 0.5 < cycles < 1e6 and alias_cycles and allowed:
                shapes = (term.nonlinear for term in self.terms if j in term.nonlinear)
                partners = [k for shape in shapes for k in shape if k != j]
                trials = np.tile(params, (1 + 3 * len(partners), 1))
                trials[:, j] = folded
                for i, k in enumerate(partners):
                    trials[1 + 3 * i : 4 + 3 * i, k] += np.pi / 4 * np.arange(1, 4)
                yield np.clip(trials, self.problem.lower, self.problem.upper)


def _is_slower(single: Problem, j: int, alias: Array, params: Array) -> bool:
    """Whether the wave that parameter j sets is slower at the `alias` than at `params`.

    To fold a period as if it were a frequency can give an equal curve that is far faster. However
    the parameter p enters, |p ∂curve/∂p| is in proportion to the wave's frequency.
    """
    points = np.array([alias, params])
    speeds = np.abs(points[:, j]) * single.copies(2).linearize(points).lengths[:, j]
    return bool(speeds[0] < speeds[1])


def _replaced(limits: tuple[float, ...], j: int, value: float) -> tuple[float, ...]:
    return (*limits[:j], value, *limits[j + 1 :])
