"""Matching pursuit: the search for a model that is a sum of terms, such as several peaks.

Matching pursuit builds a fit greedily. It adds the candidate shape that best matches the residuals,
and repeats. Here a *term* is a nonlinear shape with its linear amplitudes (`terms.py`), and:

1. Terms are added one at a time, and all those present are refitted after each. If the user has
   given a starting value (a *hint*) for the shape of every term, they all start together instead.
2. A fit that starts from evenly spread peaks competes with that one.
3. Each term in turn, the weakest first, is removed and added again, to undo early greedy mistakes.
   Strong terms of a sound fit are spared. Then terms of different kinds try each other's places.
   Such passes are repeated while they improve the fit, up to one for each term.
4. A last descent frees every parameter. Whether the result is any good is for the caller to judge.

Ours departs from the textbook in these ways:

- There is no fixed dictionary. Candidates are drawn at random, partly aimed at the residuals, and
  are then refined by Levenberg-Marquardt, since their parameters are continuous.
- A candidate is scored by what it would explain if the present terms could adjust, as in orthogonal
  least squares. The adjustment is linearised, and includes their nonlinear parameters.
- A new term may also come from splitting a present one in two. One peak that covers two overlapping
  ones leaves residuals that look like neither.
- Fits are compared by *merit*, their √RSS with a penalty for *implausible* peaks: those that are
  far taller than the data, lie outside the range of x, or cancel each other.

Everything here is for one curve, on a *view*, a short stand-in for its data (`views.py`). `params`
has shape (p,) and `points` (count, p). Both always hold all the model's parameters, but the values
of a term that is not present are ignored.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import cov_factor_of
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.candidates import draw_candidates
from fitops.solvers.search.evidence import leaves_pattern
from fitops.solvers.search.sampling import Sampler
from fitops.solvers.search.scanning import candidate_rss, descend, shortlist
from fitops.solvers.search.terms import (
    Term,
    can_swap,
    count_implausible,
    likely_peak_sign,
    mixing_fractions,
    peaks_of,
    penalized_norm,
    swap_terms,
    terms_of,
    with_fractions_bounded,
)
from fitops.solvers.search.views import View
from fitops.support.arrays import Array, norm

# The candidates for one term. More find narrow features more often, and take longer. A model that
# is not traced needs more, since its draws do not know the scale of each parameter.
_TRACED_DRAWS, _UNTRACED_DRAWS = 300, 600
# The most draws × rows, which bounds the time on a long view.
_MAX_DRAWN_VALUES = 2_000_000
# However long the view, there are this many draws, or narrow features would be missed.
_FEWEST_DRAWS = 60
# The best-matching candidates that are refined. More guard against a misleading score, and cost
# steps.
_MATCHES = 4
# Candidates whose squared cosine is above this count as one match. With a higher limit the matches
# crowd on one feature; with a lower one a neighbouring feature is suppressed.
_SAME_MATCH = 0.5
# Added to the denominator of a score. With less, a candidate that the present terms can nearly
# imitate gets a huge score from noise; with more, true overlapping peaks score too low.
_SCORE_DAMPING = 0.02
# The angle, in radians, between a term's curve and each half of its split: for a Gaussian's centre,
# half a standard deviation. Closer halves are nearly degenerate; further ones lose the fit.
_SPLIT_ANGLE = 0.35
# The rounds of `descend` after adding a term, each as (steps, points kept). The last term gets more
# of both, since small differences then decide, and no later refit makes up for a wrong choice.
_ROUNDS = ((2, 6), (3, 2), (8, 1))
_LAST_ROUNDS = ((3, 7), (4, 3), (8, 1))
# So many of the weakest terms are replaced in every pass. The others are spared, to save time, if
# every term began the pass with an amplitude over `_SURE_AMPLITUDE` standard errors, and there is
# no pattern in the residuals and no implausible peak. Raising either mends more misplaced terms,
# and costs more on fits that were right.
_ALWAYS_REPLACED = 2
_SURE_AMPLITUDE = 15.0
# The factor on the √RSS for each implausible peak, while all should have one sign. Nearer 1, peaks
# of the wrong sign win early on; much larger, a true one could never be kept.
_IMPLAUSIBLE_FACTOR = 1.5
# What a trial must gain in merit² to be accepted, in units of the noise's variance, like a χ². With
# less, mere further convergence to the same optimum would earn another pass; with more, slightly
# better optima would be ignored.
_LEAST_GAIN = 0.1
# A repair goes on only from a merit below this share of the last. Nearer to 1, it spends longer on
# a model that does not suit the data; lower, it gives up on a sum that has many terms misplaced.
_CLEAR_GAIN = 0.995


def matching_pursuit(
    view: View, hints: Array, rng: np.random.Generator, polarity: int = 0
) -> Array:
    """The best parameters found for one member. `hints` is NaN where the user gave no value.

    A `polarity` of 1 favours peaks of the sign that the skew of y suggests, and -1 favours the
    other sign. At 0 both are allowed, but a broad peak with dips cut into it then often gets ahead
    of the true peaks. Only then is the even spread tried, since it suits peaks of both signs. The
    final steps are free of this preference.
    """
    pursuit = _Pursuit(view, hints, rng, polarity)
    params = pursuit.first_fit()
    params, merit = pursuit.refit_all(params)
    if not polarity and (evenly_spread := pursuit.from_even_spread()) is not None:
        params, merit = pursuit.better_of(params, merit, evenly_spread)
    for _ in pursuit.terms:  # at most one pass for each term
        before = merit
        params, merit = pursuit.replace_each_term(params, merit)
        if merit == before:
            break
    return np.asarray(descend(view.problem, params[None], (30, 1))[0][0])


def repair(view: View, params: Array, rng: np.random.Generator) -> Array:
    """The parameters of a fit that may be in the wrong valley, with its weak terms placed anew.

    It goes on only while a replacement gains clearly and a pattern is left. So a fit that is the
    best already, of a model that does not quite suit the data, costs just two replacements.
    """
    pursuit = _Pursuit(view, np.full(len(params), np.nan), rng, polarity=0)
    params, merit = pursuit.refit_all(params)
    for _ in range(2 * len(pursuit.terms)):
        weakest = sorted(pursuit.terms, key=pursuit.significance(params).__getitem__)
        trials = (pursuit.replaced(params, term) for term in weakest[:_ALWAYS_REPLACED])
        gains = (fit for fit in map(pursuit.refit_all, trials) if fit[1] < _CLEAR_GAIN * merit)
        if (gain := next(gains, None)) is None:
            break
        params, merit = gain
        if not leaves_pattern(pursuit.view.problem, params[None])[0]:
            break
    return pursuit.with_unlike_swapped(params, merit)[0]


class _Pursuit:
    """The steps of one pursuit, and what they share.

    Attributes
    ----------
    fractions
        The parameters that blend two shapes within a term, as in a pseudo-Voigt. They start at 0.5
        and are freed only by `refit_all`, or they would run off to imitate the missing terms.
    sign
        The sign that peaks should have, or 0 for either.
    candidates
        Random values for the whole model, in shape (draws, p).
    kinds
        For each term, the first term with the same formula. Terms of one kind are interchangeable.
    """

    def __init__(self, view: View, hints: Array, rng: np.random.Generator, polarity: int) -> None:
        problem = view.problem
        self.rng, self.terms, self.fractions = rng, terms_of(problem), mixing_fractions(problem)
        if polarity:  # Outside [0, 1], a fraction would give part of a peak the other sign.
            problem = with_fractions_bounded(problem, self.fractions)
        self.view = view._replace(problem=problem)
        self.sign = polarity * likely_peak_sign(problem.y[0]) if peaks_of(problem) else 0
        is_fraction = np.isin(range(len(hints)), self.fractions)
        self.hints = np.where(np.isnan(hints) & is_fraction, 0.5, hints)
        self.hints = np.clip(self.hints, problem.lower, problem.upper)
        most = _TRACED_DRAWS if isinstance(problem.model, Traced) else _UNTRACED_DRAWS
        self.draws = min(most, max(_FEWEST_DRAWS, _MAX_DRAWN_VALUES // problem.n))
        self.candidates = draw_candidates(Sampler(view, self.draws, rng), self.hints)
        self.kinds = self._find_kinds()

    def _find_kinds(self) -> dict[Term, Term]:
        """Two terms are of one kind if swapping their values at random points changes no curve."""
        problem, points = self.view.problem, self.candidates[:16].copy()
        points[:, problem.linear] = self.rng.uniform(1, 2, (len(points), len(problem.linear)))
        curves = problem.model.evaluate(points)[0]
        kinds: dict[Term, Term] = {}
        for term in self.terms:
            kinds[term] = term
            for kind in dict.fromkeys(kinds.values()):
                if kind != term and can_swap(kind, term):
                    swapped = swap_terms(points, kind, term)
                    changes = norm(problem.model.evaluate(swapped)[0] - curves)
                    if not (changes > 1e-6 * norm(curves)).any():
                        kinds[term] = kind
                        break
        return kinds

    # Fitting some or all of the terms

    def submodel(self, terms: Sequence[Term], params: Array) -> tuple[View, list[int]]:
        """The view with only these terms and the wholly linear ones, and which parameters it has.

        The other terms' amplitudes are zero. Their shapes, and all fractions, are held at `params`.
        """
        zeros = tuple(k for term in self.terms if term not in terms for k in term.linear)
        used = {j for term in terms for j in term.nonlinear}
        held = {
            j: params[j]
            for j in self.view.problem.nonlinear
            if j not in used or j in self.fractions
        }
        free = [j for j in range(len(params)) if j not in held and j not in zeros]
        return self.view.holding(held, zeros), free

    def refit(
        self, terms: Sequence[Term], points: Array, *rounds: tuple[int, int]
    ) -> tuple[Array, float]:
        """The best parameters and their merit, after descending from the points with these terms.

        Parameters outside the `submodel` keep the values of the first point.
        """
        view, free = self.submodel(terms, points[0])
        best, problem = points[0].copy(), view.problem
        if not free:
            return best, np.inf
        points = np.clip(points[:, free], problem.lower, problem.upper)
        found, merits = descend(problem, points, *rounds, merit=self.merits)
        best[free] = found[0]
        return best, float(merits[0])

    def refit_all(self, params: Array) -> tuple[Array, float]:
        """The parameters and their merit, after enough steps with all free to compare them."""
        found, merits = descend(self.view.problem, params[None], (12, 1), merit=self.merits)
        return found[0], float(merits[0])

    def merits(self, problem: Problem, points: Array, residual_norms: Array) -> Array:
        """Each point's √RSS, penalised for implausible peaks, and heavily if they have a `sign`."""
        if not self.sign:
            return penalized_norm(problem, points, residual_norms)
        return np.asarray(
            residual_norms * _IMPLAUSIBLE_FACTOR ** count_implausible(problem, points, self.sign)
        )

    def better_of(self, params: Array, merit: float, trial: Array) -> tuple[Array, float]:
        """The refitted trial and its merit, if that gains enough; else `params` and `merit`."""
        trial, trial_merit = self.refit_all(trial)
        gains = trial_merit**2 < merit**2 * (1 - _LEAST_GAIN / max(self.view.whole.dof, 1))
        return (trial, trial_merit) if gains else (params, merit)

    # Reaching a first fit with every term

    def first_fit(self) -> Array:
        """Start all the terms together if each has a hint, and otherwise add them one at a time.

        A hint counts if it is for a nonlinear parameter that belongs to that term alone, other than
        a fraction. Nonlinear hints are held at first, so that the rest settle around them.
        """
        problem = self.view.problem
        given = {j: self.hints[j] for j in problem.nonlinear if not np.isnan(self.hints[j])}
        if not all(
            (given.keys() - self.fractions) & {*term.unshared}
            for term in self.terms
            if term.unshared
        ):
            return self.add_terms_greedily()
        points = self.best_with_equal_shapes(2 * _MATCHES, {})
        free = [j for j in range(len(self.hints)) if j not in given]
        settled = descend(problem.holding(given), points[:, free], (8, 3), merit=self.merits)[0]
        points = points[: len(settled)]
        points[:, free] = settled
        return self.refit(self.terms, points, (20, 1))[0]

    def add_terms_greedily(self) -> Array:
        """From no terms to all: try adding one of each kind that is missing, and keep the best."""
        # Terms that are not present still need values at which the model can be evaluated.
        rss = candidate_rss(self.view.problem, self.candidates[:32])[0]
        present: list[Term] = []
        params = self.refit(present, self.candidates[rss.argmin()][None], (0, 1))[0]
        while len(present) < len(self.terms):
            # Going backwards leaves the first missing term of each kind in `missing`.
            missing = {self.kinds[term]: term for term in self.terms[::-1] if term not in present}
            trials = {term: self.add_term(params, present, term) for term in missing.values()}
            term, (params, _) = min(trials.items(), key=lambda trial: trial[1][1])  # by merit
            present.append(term)
        return params

    def from_even_spread(self) -> Array | None:
        """A fit that starts with all the peaks alike, and spread evenly over the rows.

        This suits alternating peaks and dips, which can mislead a greedy search. The result is None
        if the model has no peaks with known centres, or x has several columns.
        """
        problem = self.view.problem
        locations = problem.model.program.locations if isinstance(problem.model, Traced) else {}
        centres = [j for peak in peaks_of(problem) for j in peak.unshared if j in locations]
        if not centres or problem.x.ndim == 3:
            return None
        # Each candidate has random quantiles of x for its first and last centres.
        first, last = self.rng.uniform([0, 0.6], [0.4, 1], (self.draws, 2)).T
        places = np.quantile(problem.x, np.linspace(first, last, len(centres)))
        points = self.best_with_equal_shapes(4 * _MATCHES, dict(zip(centres, places)))
        return self.refit(self.terms, points, *_LAST_ROUNDS)[0]

    def best_with_equal_shapes(self, count: int, placed: dict[int, Array]) -> Array:
        """A shortlist of candidates in which terms of one kind differ only as hinted or `placed`.

        `placed` gives some parameters a value for each candidate. Making the rest equal leaves few
        values to be drawn, so that a good draw is likely however many terms there are.
        """
        problem, points = self.view.problem, self.candidates.copy()
        for term, kind in self.kinds.items():
            points[:, term.unshared] = points[:, kind.unshared]
        for j, values in placed.items():
            points[:, j] = values
        points = np.where(np.isnan(self.hints), points, self.hints)
        points = np.clip(points, problem.lower, problem.upper)
        return np.asarray(points[shortlist(candidate_rss(problem, points)[0], count)])

    # Adding one term

    def add_term(self, params: Array, present: list[Term], term: Term) -> tuple[Array, float]:
        """The best fit, and its merit, with `term` added to those `present`.

        It is tried where it matches the residuals, and as half of each present term of its kind.
        """
        # The new term's fractions go back to their first values.
        params = np.where(
            [j in term.unshared and j in self.fractions for j in range(len(params))],
            self.hints,
            params,
        )
        view, free = self.submodel(present, params)
        columns = np.nan_to_num(view.problem.columns(params[None, free])[0], posinf=0, neginf=0)
        jacobian = dict(zip(free, columns))
        points = [self.best_matches(params, present, term, columns)]
        points += [
            _splits(params, jacobian, old, term)
            for old in present
            if self.kinds[old] == self.kinds[term]
        ]
        rounds = _LAST_ROUNDS if len(present) + 1 == len(self.terms) else _ROUNDS
        return self.refit([*present, term], np.concatenate(points), *rounds)

    def best_matches(self, params: Array, present: list[Term], term: Term, columns: Array) -> Array:
        """`_MATCHES` copies of `params` with promising shapes for the new term, unlike if possible.

        `columns`, of shape (free parameters + 1, n), holds the Jacobian of the present fit and then
        its residuals. Let P project on that Jacobian, and r be the residuals less their projection.
        A candidate whose unit curve is d would lower the RSS by (d·r)² / (1 - ‖Pd‖²), which, with
        some damping, is its score. For a term with several amplitudes the scores are summed.
        """
        present_view, free = self.submodel(present, params)
        term_params = sorted([*term.linear, *term.nonlinear])
        zeros = tuple(k for k in self.view.problem.linear if k not in term_params)
        term_view = self.view.holding(
            {j: params[j] for j in self.view.problem.nonlinear if j not in term_params}, zeros
        )
        # A parameter that is shared with a present term keeps its fitted value.
        known = self.hints.copy()
        known[free] = params[free]
        sampler = Sampler(term_view, self.draws, self.rng, (present_view, params[free]))
        candidates = draw_candidates(sampler, known[term_params])
        unit_columns = np.nan_to_num(columns / norm(columns)[:, None])
        basis = np.linalg.qr(unit_columns[:-1].T)[0]
        residuals = unit_columns[-1] - basis @ (unit_columns[-1] @ basis)
        # Each candidate's orthonormal curves, in shape (curves, candidates, n).
        shape = (len(candidates), term_view.problem.n)
        curves = np.nan_to_num(
            [np.broadcast_to(d, shape) for d in term_view.problem.linear_part(candidates)[2]]
        )
        novelty = 1 + _SCORE_DAMPING - np.sum((curves @ basis) ** 2, axis=2)
        scores = np.sum((curves @ residuals) ** 2 / novelty, axis=0)
        wrong_sign = self.sign * (curves[0] @ residuals) * curves[0].sum(axis=1) < 0
        scores[wrong_sign] = 0
        points = np.tile(params, (_MATCHES, 1))
        for point in points:  # Take the best, then rule out all the candidates that resemble it.
            best = scores.argmax()
            point[term_params] = candidates[best]
            scores[np.sum((curves @ curves[0, best]) ** 2, axis=0) > _SAME_MATCH] = -1
        return points

    # Undoing greedy mistakes

    def replace_each_term(self, params: Array, merit: float) -> tuple[Array, float]:
        """One pass that removes each term and adds it again, weakest first, keeping any gain.

        It ends by letting terms of different kinds swap values.
        """
        problem = self.view.problem
        significance = self.significance(params)
        for rank, term in enumerate(sorted(self.terms, key=significance.__getitem__)):
            sure = rank >= _ALWAYS_REPLACED and min(significance.values()) > _SURE_AMPLITUDE
            if sure and not (
                leaves_pattern(problem, params[None])[0]
                or count_implausible(problem, params[None])[0]
            ):
                break
            params, merit = self.better_of(params, merit, self.replaced(params, term))
        return self.with_unlike_swapped(params, merit)

    def with_unlike_swapped(self, params: Array, merit: float) -> tuple[Array, float]:
        """The fit and its merit, after any gain from two terms of different kinds changing places.

        A Gaussian, say, may have taken the feature that belongs to a Lorentzian.
        """
        unlike = [(a, b) for a, b in combinations(self.terms, 2) if self.kinds[a] != self.kinds[b]]
        if swaps := [swap_terms(params[None], a, b) for a, b in unlike if can_swap(a, b)]:
            trial = self.refit(self.terms, np.concatenate(swaps), *_ROUNDS)[0]
            params, merit = self.better_of(params, merit, trial)
        return params, merit

    def replaced(self, params: Array, term: Term) -> Array:
        """The fit after removing the term, letting the others adjust, and adding it again."""
        others = [other for other in self.terms if other != term]
        return self.add_term(self.refit(others, params[None], (5, 1))[0], others, term)[0]

    def significance(self, params: Array) -> dict[Term, float]:
        """For each term, the size of its most significant amplitude, in standard errors."""
        problem = self.view.problem
        local = problem.linearize(params[None])
        errors = norm(cov_factor_of(local)[0][0]) * problem.sigma(local.residual_norm[0])
        t_values = np.nan_to_num(np.abs(params) / errors)
        return {term: t_values[list(term.linear)].max() for term in self.terms}


def _splits(params: Array, jacobian: dict[int, Array], old: Term, new: Term) -> Array:
    """Points in which `new` has the shape of `old`, and the two are moved apart in one parameter.

    There is one for each free nonlinear parameter that belongs to `old` alone: a centre gives two
    peaks side by side, and a width gives a narrow one on a wide one. The amplitudes are left for
    `descend` to solve for. `jacobian` maps each free parameter to its column. The step is the one
    that turns the term's curve, as a vector, by `_SPLIT_ANGLE`, so it needs no knowledge of the
    parameter's meaning or units.
    """
    curve = np.sum([params[k] * jacobian[k] for k in old.linear], axis=0)
    length = norm(curve)
    pairs = [(j, twin) for j, twin in zip(old.unshared, new.unshared) if j in jacobian]
    points = np.tile(params, (len(pairs), 1))
    for j, twin in pairs:
        points[:, twin] = params[j]
    for point, (j, twin) in zip(points, pairs):
        # Only the part of the derivative that is orthogonal to the curve changes its shape.
        orthogonal = norm(jacobian[j] - curve / length * (jacobian[j] @ (curve / length)))
        step = np.nan_to_num(_SPLIT_ANGLE * length / orthogonal, posinf=0)
        point[j], point[twin] = params[j] - step, params[j] + step
    return points
