"""The search for a sum: add one term at a time, then drop and regrow each in turn."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import cov_factor_of
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.candidates import draw
from fitops.solvers.search.evidence import patterned
from fitops.solvers.search.sampling import Chance
from fitops.solvers.search.scanning import candidate_rss, descend, promising
from fitops.solvers.search.terms import (
    Term,
    handicapped,
    is_same_size,
    leaning,
    mixing_shares,
    oddities,
    peaks_of,
    terms_of,
    traded,
    within_zero_and_one,
)
from fitops.solvers.search.views import View
from fitops.support.arrays import Array, norm

_TRACED_DRAWS, _CALLED_DRAWS = 300, 600  # for one term; a pool hits its scales less often
_FEWEST_DRAWS, _DRAWN_VALUES = 60, 2_000_000  # on long data there are fewer
_MATCHES = 4  # new places tried for a term
_SAME_PLACE = 0.5  # candidates with a greater squared correlation count as one
_OVERLAP = 0.02  # damps the score of a candidate that the present terms can nearly imitate
_SPLIT_ANGLE = 0.35  # by which each half of a split turns from the term: half an sd, for a peak
_ROUNDS = ((2, 6), (3, 2), (8, 1))  # of steps and survivors, for each term that is added
_LAST_ROUNDS = ((3, 7), (4, 3), (8, 1))  # for the last term, where small differences decide
_ALWAYS_REGROWN = 2  # the weakest terms; the others only while the fit is in doubt
_ODD_FACTOR = 1.5  # on the √RSS for each odd peak, while they are grown all one way
_LEAST_GAIN = 0.1  # in χ², for a regrown fit to count as another
_SURE = 15.0  # an amplitude of so many standard errors leaves no doubt


def grow(view: View, hints: Array, rng: np.random.Generator, lean: int = 0) -> Array:
    """One member's best parameters.

    Peaks are first grown all one way if `lean` is 1, the way that y leans, or -1, the other.
    Left free, a broad peak with dips cut into it would often get ahead of the true ones.
    """
    growth = _Growth(view, hints, rng, lean)
    params = growth.from_hints()
    params, merit = growth.released(params)
    if not lean and (comb := growth.from_a_comb()) is not None:
        params, merit = growth.better(params, merit, comb)
    for _ in growth.terms:
        before = merit
        params, merit = growth.regrown(params, merit)
        if merit == before:
            break
    return np.asarray(descend(view.problem, params[None], (30, 1))[0][0])


class _Growth:
    def __init__(self, view: View, hints: Array, rng: np.random.Generator, lean: int) -> None:
        one = view.problem
        self.rng, self.terms, self.mixing = rng, terms_of(one), mixing_shares(one)
        if lean:
            one = within_zero_and_one(one, self.mixing)
        self.view = view._replace(problem=one)
        self.sign = lean * leaning(one.y[0]) if peaks_of(one) else 0
        self.hints = np.where(np.isnan(hints) & np.isin(range(len(hints)), self.mixing), 0.5, hints)
        self.hints = np.clip(self.hints, one.lower, one.upper)
        most = _TRACED_DRAWS if isinstance(one.model, Traced) else _CALLED_DRAWS
        self.draws = min(most, max(_FEWEST_DRAWS, _DRAWN_VALUES // one.n))
        self.candidates = draw(Chance(view, self.draws, rng), self.hints)
        self.kinds = self._kinds()

    def _kinds(self) -> dict[Term, Term]:
        """For each term, the first with its shape: those two can trade their parameters."""
        one, points = self.view.problem, self.candidates[:16].copy()
        points[:, one.linear] = self.rng.uniform(1, 2, (len(points), len(one.linear)))
        curves = one.model.evaluate(points)[0]
        kinds: dict[Term, Term] = {}
        for term in self.terms:
            kinds[term] = term
            for kind in dict.fromkeys(kinds.values()):
                if kind != term and is_same_size(kind, term):
                    gaps = norm(one.model.evaluate(traded(points, kind, term))[0] - curves)
                    if not (gaps > 1e-6 * norm(curves)).any():
                        kinds[term] = kind
                        break
        return kinds

    def only(self, terms: Sequence[Term], params: Array) -> tuple[View, list[int]]:
        """The problem with these terms and the wholly linear ones; and its parameters."""
        zeros = tuple(k for term in self.terms if term not in terms for k in term.linear)
        used = {j for term in terms for j in term.nonlinear}
        held = {
            j: params[j] for j in self.view.problem.nonlinear if j not in used or j in self.mixing
        }
        free = [j for j in range(len(params)) if j not in held and j not in zeros]
        return self.view.holding(held, zeros), free

    def refitted(
        self, terms: Sequence[Term], points: Array, *rounds: tuple[int, int]
    ) -> tuple[Array, float]:
        """The best of the points, after a descent in which only these terms take part."""
        view, free = self.only(terms, points[0])
        best, one = points[0].copy(), view.problem
        if not free:
            return best, np.inf
        points = np.clip(points[:, free], one.lower, one.upper)
        found, merits = descend(one, points, *rounds, judge=self.judged)
        best[free] = found[0]
        return best, float(merits[0])

    def judged(self, one: Problem, points: Array, residual_norms: Array) -> Array:
        if not self.sign:
            return handicapped(one, points, residual_norms)
        return np.asarray(residual_norms * _ODD_FACTOR ** oddities(one, points, self.sign))

    def released(self, params: Array) -> tuple[Array, float]:
        """With every parameter free, and near enough to its optimum to be compared."""
        found, merits = descend(self.view.problem, params[None], (12, 1), judge=self.judged)
        return found[0], float(merits[0])

    def from_nothing(self) -> Array:
        """At each step, add whichever kind of term does most."""
        ranked = candidate_rss(self.view.problem, self.candidates[:32])[0]
        present: list[Term] = []
        params = self.refitted(present, self.candidates[ranked.argmin()][None], (0, 1))[0]
        while len(present) < len(self.terms):
            pending = {self.kinds[term]: term for term in self.terms[::-1] if term not in present}
            trials = {term: self.added(params, present, term) for term in pending.values()}
            term, (params, _) = min(trials.items(), key=lambda trial: trial[1][1])
            present.append(term)
        return params

    def from_hints(self) -> Array:
        """If each term has a hint: all at once, and alike in whatever is not given."""
        one = self.view.problem
        given = {j: self.hints[j] for j in one.nonlinear if not np.isnan(self.hints[j])}
        if not all((given.keys() - self.mixing) & {*term.own} for term in self.terms if term.own):
            return self.from_nothing()
        points = self.best_alike(2 * _MATCHES, {})
        free = [j for j in range(len(self.hints)) if j not in given]
        near = descend(one.holding(given), points[:, free], (8, 3), judge=self.judged)[0]
        points = points[: len(near)]
        points[:, free] = near
        return self.refitted(self.terms, points, (20, 1))[0]

    def from_a_comb(self) -> Array | None:
        """All the peaks at once, alike and evenly spread: that suits peaks and dips in turn."""
        one = self.view.problem
        located = one.model.program.locations if isinstance(one.model, Traced) else {}
        centres = [j for peak in peaks_of(one) for j in peak.own if j in located]
        if not centres or one.x.ndim == 3:
            return None
        first, last = self.rng.uniform([0, 0.6], [0.4, 1], (self.draws, 2)).T
        places = np.quantile(one.x, np.linspace(first, last, len(centres)))
        points = self.best_alike(4 * _MATCHES, dict(zip(centres, places)))
        return self.refitted(self.terms, points, *_LAST_ROUNDS)[0]

    def best_alike(self, count: int, placed: dict[int, Array]) -> Array:
        """The best candidates in which like terms differ only as hinted or `placed`."""
        one, points = self.view.problem, self.candidates.copy()
        for term, kind in self.kinds.items():
            points[:, term.own] = points[:, kind.own]
        for j, values in placed.items():
            points[:, j] = values
        points = np.clip(np.where(np.isnan(self.hints), points, self.hints), one.lower, one.upper)
        return np.asarray(points[promising(candidate_rss(one, points)[0], count)])

    def added(self, params: Array, present: list[Term], term: Term) -> tuple[Array, float]:
        """The best fit with one more term: where it matches the residuals, or as half another."""
        params = np.where(
            [j in term.own and j in self.mixing for j in range(len(params))], self.hints, params
        )
        view, free = self.only(present, params)
        columns = np.nan_to_num(view.problem.columns(params[None, free])[0], posinf=0, neginf=0)
        slopes = dict(zip(free, columns))
        points = [self.matches(params, present, term, columns)]
        points += [
            _splits(params, slopes, old, term)
            for old in present
            if self.kinds[old] == self.kinds[term]
        ]
        rounds = _LAST_ROUNDS if len(present) + 1 == len(self.terms) else _ROUNDS
        return self.refitted([*present, term], np.concatenate(points), *rounds)

    def matches(self, params: Array, present: list[Term], term: Term, columns: Array) -> Array:
        """Places for a term, by what it would explain if the present ones could adjust."""
        before, free = self.only(present, params)
        own = sorted([*term.linear, *term.nonlinear])
        zeros = tuple(k for k in self.view.problem.linear if k not in own)
        alone = self.view.holding(
            {j: params[j] for j in self.view.problem.nonlinear if j not in own}, zeros
        )
        known = self.hints.copy()
        known[free] = params[free]
        candidates = draw(Chance(alone, self.draws, self.rng, (before, params[free])), known[own])
        unit = np.nan_to_num(columns / norm(columns)[:, None])
        basis = np.linalg.qr(unit[:-1].T)[0]
        left = unit[-1] - basis @ (unit[-1] @ basis)
        shape = (len(candidates), alone.problem.n)
        directions = np.nan_to_num(
            [np.broadcast_to(d, shape) for d in alone.problem.linear_part(candidates)[2]]
        )
        outside = 1 + _OVERLAP - np.sum((directions @ basis) ** 2, axis=2)
        scores = np.sum((directions @ left) ** 2 / outside, axis=0)
        scores[self.sign * (directions[0] @ left) * directions[0].sum(axis=1) < 0] = 0
        points = np.tile(params, (_MATCHES, 1))
        for point in points:
            best = scores.argmax()
            point[own] = candidates[best]
            scores[np.sum((directions @ directions[0, best]) ** 2, axis=0) > _SAME_PLACE] = -1
        return points

    def regrown(self, params: Array, merit: float) -> tuple[Array, float]:
        """After one pass over the terms, the weakest first."""
        one = self.view.problem
        strengths = self.strengths(params)
        for rank, term in enumerate(sorted(self.terms, key=strengths.__getitem__)):
            sure = rank >= _ALWAYS_REGROWN and min(strengths.values()) > _SURE
            if sure and not (patterned(one, params[None])[0] or oddities(one, params[None])[0]):
                break
            others = [other for other in self.terms if other != term]
            trial = self.added(self.refitted(others, params[None], (5, 1))[0], others, term)[0]
            params, merit = self.better(params, merit, trial)
        unlike = [(a, b) for a, b in combinations(self.terms, 2) if self.kinds[a] != self.kinds[b]]
        if trades := [traded(params[None], a, b) for a, b in unlike if is_same_size(a, b)]:
            trial = self.refitted(self.terms, np.concatenate(trades), *_ROUNDS)[0]
            params, merit = self.better(params, merit, trial)
        return params, merit

    def better(self, params: Array, merit: float, trial: Array) -> tuple[Array, float]:
        trial, rival = self.released(trial)
        gains = rival**2 < merit**2 * (1 - _LEAST_GAIN / max(self.view.whole.dof, 1))
        return (trial, rival) if gains else (params, merit)

    def strengths(self, params: Array) -> dict[Term, float]:
        """Each term's amplitude, in standard errors."""
        one = self.view.problem
        local = one.linearize(params[None])
        errors = norm(cov_factor_of(local)[0][0]) * one.sigma(local.residual_norm[0])
        ratios = np.nan_to_num(np.abs(params) / errors)
        return {term: ratios[list(term.linear)].max() for term in self.terms}


def _splits(params: Array, slopes: dict[int, Array], old: Term, new: Term) -> Array:
    """The old term as two, which differ in one parameter: side by side, or narrow on wide."""
    curve = np.sum([params[k] * slopes[k] for k in old.linear], axis=0)
    size = norm(curve)
    pairs = [(j, twin) for j, twin in zip(old.own, new.own) if j in slopes]
    points = np.tile(params, (len(pairs), 1))
    for j, twin in pairs:
        points[:, twin] = params[j]
    for point, (j, twin) in zip(points, pairs):
        turning = norm(slopes[j] - curve / size * (slopes[j] @ (curve / size)))
        step = np.nan_to_num(_SPLIT_ANGLE * size / turning, posinf=0)
        point[j], point[twin] = params[j] - step, params[j] + step
    return points
