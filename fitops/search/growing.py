"""The search for a sum: add one term at a time, then drop and regrow each in turn."""

from itertools import combinations

import numpy as np

from fitops.arrays import Array, norm
from fitops.calculus.evaluators import Traced
from fitops.iterative.polish import cov_factor_of
from fitops.search.candidates import draw
from fitops.search.chance import Chance
from fitops.search.evidence import patterned
from fitops.search.scanning import candidate_rss, descend, promising
from fitops.search.terms import Term, oddities, terms_of
from fitops.search.views import View

_TRACED_DRAWS, _CALLED_DRAWS = 300, 600  # for one term; a pool hits its scales less often
_MATCHES = 4  # new places tried for a term
_SAME_PLACE = 0.5  # candidates with a greater squared correlation count as one
_OVERLAP = 0.02  # damps the score of a candidate that the present terms can nearly imitate
_SPLIT_ANGLE = 0.35  # by which each half of a split turns from the term: half an sd, for a peak
_ROUNDS = ((4, 3), (12, 1))  # of steps and survivors, for each term that is added
_ALWAYS_REGROWN = 2  # the weakest terms; the others only while the fit is in doubt
_SURE = 8.0  # an amplitude of so many standard errors leaves no doubt


def grow(view: View, hints: Array, rng: np.random.Generator) -> Array:
    """One member's best parameters."""
    growth = _Growth(view, hints, rng)
    params, merit = growth.from_nothing() if np.isnan(hints).all() else growth.from_hints()
    for _ in range(len(growth.terms)):
        better, lower = growth.regrown(params, merit)
        if not lower < merit:
            break
        params, merit = better, lower
    return descend(view.problem, params[None], (30, 1))[0][0]


class _Growth:
    def __init__(self, view: View, hints: Array, rng: np.random.Generator) -> None:
        self.view, self.hints, self.rng = view, hints, rng
        self.terms = terms_of(view.problem)
        self.draws = _TRACED_DRAWS if isinstance(view.problem.model, Traced) else _CALLED_DRAWS
        self.candidates = draw(Chance(view, self.draws, rng), hints)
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
                if kind != term and _is_same_size(kind, term):
                    gaps = norm(one.model.evaluate(_traded(points, kind, term))[0] - curves)
                    if not (gaps > 1e-6 * norm(curves)).any():
                        kinds[term] = kind
                        break
        return kinds

    def only(self, terms: list[Term], params: Array) -> tuple[View, list[int]]:
        """The problem with these terms and the wholly linear ones; and its parameters."""
        zeros = tuple(k for term in self.terms if term not in terms for k in term.linear)
        used = {j for term in terms for j in term.nonlinear}
        held = {j: params[j] for j in self.view.problem.nonlinear if j not in used}
        free = [j for j in range(len(params)) if j not in held and j not in zeros]
        return self.view.holding(held, zeros), free

    def refitted(
        self, terms: list[Term], points: Array, *rounds: tuple[int, int]
    ) -> tuple[Array, float]:
        """The best of the points, after a descent in which only these terms take part."""
        view, free = self.only(terms, points[0])
        best, one = points[0].copy(), view.problem
        if not free:
            return best, np.inf
        found, merits = descend(one, np.clip(points[:, free], one.lower, one.upper), *rounds)
        best[free] = found[0]
        return best, float(merits[0])

    def from_nothing(self) -> tuple[Array, float]:
        """At each step, add whichever kind of term does most."""
        ranked = candidate_rss(self.view.problem, self.candidates[:32])[0]
        present: list[Term] = []
        params, merit = self.refitted(present, self.candidates[ranked.argmin()][None], (0, 1))
        while len(present) < len(self.terms):
            pending = {self.kinds[term]: term for term in self.terms[::-1] if term not in present}
            trials = {term: self.added(params, present, term) for term in pending.values()}
            term, (params, merit) = min(trials.items(), key=lambda trial: trial[1][1])
            present.append(term)
        return params, merit

    def from_hints(self) -> tuple[Array, float]:
        """All the terms at once where the hints put them, and alike in whatever is not given."""
        one, points = self.view.problem, self.candidates.copy()
        given = {j: self.hints[j] for j in one.nonlinear if not np.isnan(self.hints[j])}
        if not all(given.keys() & {*term.own} for term in self.terms if term.own):
            return self.from_nothing()
        for term, kind in self.kinds.items():
            points[:, term.own] = points[:, kind.own]
        points = np.clip(np.where(np.isnan(self.hints), points, self.hints), one.lower, one.upper)
        points = points[promising(candidate_rss(one, points)[0], 2 * _MATCHES)]
        free = [j for j in range(len(self.hints)) if j not in given]
        near = descend(one.holding(given), points[:, free], (8, 3))[0]
        points = points[: len(near)]
        points[:, free] = near
        return self.refitted(self.terms, points, (20, 1))

    def added(self, params: Array, present: list[Term], term: Term) -> tuple[Array, float]:
        """The best fit with one more term: where it matches the residuals, or as half another."""
        view, free = self.only(present, params)
        columns = np.nan_to_num(view.problem.columns(params[None, free])[0], posinf=0, neginf=0)
        slopes = dict(zip(free, columns))
        points = [self.matches(params, present, term, columns)]
        points += [
            _splits(params, slopes, old, term)
            for old in present
            if self.kinds[old] == self.kinds[term]
        ]
        return self.refitted([*present, term], np.concatenate(points), *_ROUNDS)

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
            trial, lower = self.added(self.refitted(others, params[None], (5, 1))[0], others, term)
            if lower < merit * (1 - 1e-5):
                params, merit = trial, lower
        unlike = [(a, b) for a, b in combinations(self.terms, 2) if self.kinds[a] != self.kinds[b]]
        if trades := [_traded(params[None], a, b) for a, b in unlike if _is_same_size(a, b)]:
            trial, lower = self.refitted(self.terms, np.concatenate(trades), *_ROUNDS)
            if lower < merit * (1 - 1e-5):
                params, merit = trial, lower
        return params, merit

    def strengths(self, params: Array) -> dict[Term, float]:
        """Each term's amplitude, in standard errors."""
        one = self.view.problem
        local = one.linearize(params[None])
        errors = norm(cov_factor_of(local)[0][0]) * local.residual_norm[0] / max(one.dof, 1) ** 0.5
        ratios = np.nan_to_num(np.abs(params) / errors)
        return {term: ratios[list(term.linear)].max() for term in self.terms}


def _is_same_size(a: Term, b: Term) -> bool:
    return (len(a.linear), len(a.own)) == (len(b.linear), len(b.own))


def _traded(points: Array, a: Term, b: Term) -> Array:
    first, second = [*a.linear, *a.own], [*b.linear, *b.own]
    traded = points.copy()
    traded[:, first + second] = points[:, second + first]
    return traded


def _splits(params: Array, slopes: dict[int, Array], old: Term, new: Term) -> Array:
    """The old term as two, which differ in one parameter: side by side, or narrow on wide."""
    curve = np.sum([params[k] * slopes[k] for k in old.linear], axis=0)
    size = norm(curve)
    points = np.tile(params, (len(old.own), 1))
    points[:, new.own] = params[list(old.own)]
    for point, j, twin in zip(points, old.own, new.own):
        turning = norm(slopes[j] - curve / size * (slopes[j] @ (curve / size)))
        step = np.nan_to_num(_SPLIT_ANGLE * size / turning, posinf=0)
        point[j], point[twin] = params[j] - step, params[j] + step
    return points
