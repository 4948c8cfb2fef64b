"""What a fit has shown, measured against the noise: a signal, and that nothing better is left."""

import math
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.linear.triangles import orthogonalize
from fitops.solvers.search.residuals import (
    correlation,
    greatest_bump,
    in_order,
    is_patterned,
    noise_bump,
)
from fitops.solvers.search.terms import handicapped, has_waves, terms_of
from fitops.support.arrays import Array, Entry, Index, as_entry, norm, some, unthreaded_dot
from fitops.support.errors import OK

FALSE_ALARMS = 0.04  # the most of pure noise that may pass for a signal
_DRIFT = 4.0  # what a point that is drifting off must gain over a true optimum, in χ²
_DOMINANCE = 8.0  # how many times the greatest bump left a term must explain, to be beyond doubt
_MIRROR = 0.4  # of the null's √RSS: a curve that loses less may lead to another optimum
ROUGH, _HINT = 0.25, 1.5  # a share of the null's √RSS; a correlation, in standard errors
_FEWEST_DOF = 9  # to judge residuals by; in a sum, for each nonlinear parameter
_EXACT = 1e-9  # residuals this small beside y's spread are rounding, whatever their pattern


class Null(NamedTuple):
    """The fit without the nonlinear terms: a constant, plus the wholly linear ones."""

    residual_norm: Array
    extra: int  # parameters that the model has besides
    dof: int  # of the model
    constant: bool = True  # whether that is all

    def take(self, members: Index) -> "Null":
        return Null(self.residual_norm[members], *self[1:])

    def ceiling(self, n: int) -> Array:
        """The √RSS under which a fit to n rows has gained well more than noise would."""
        if self.dof <= 0:
            return np.full(len(self.residual_norm), np.inf)
        gain = self.extra + 2 * noise_bump(n)
        return self.residual_norm / math.sqrt(1 + gain / self.dof)


def null_of(problem: Problem, total_norm: Array) -> Null:
    count, nonlinear = len(problem.lower), problem.nonlinear
    if not nonlinear:  # pins have fixed every shape, and those shapes are what is on trial
        return Null(total_norm, max(count - 1, 1), problem.dof)
    plain = [k for k, shape in problem.couplings.items() if not shape]
    null = Null(total_norm, count - len(plain), problem.dof)
    sloped = [
        column for column in problem.plain_columns() if np.ndim(column) and column.shape[1] > 1
    ]
    if not sloped:
        return null
    columns = [problem.weighted(column) for column in (np.ones((1, problem.n)), *sloped)]
    left = problem.weighted(problem.y)
    for direction in orthogonalize(columns, 1e-12)[1]:
        left = left - unthreaded_dot(direction, left)[:, None] * direction
    residual_norm = np.fmin(norm(left), total_norm)
    residual_norm[residual_norm < 100 * problem.rounding()] = 0
    return null._replace(
        residual_norm=residual_norm, constant=not any(np.ptp(c, axis=1).any() for c in sloped)
    )


def chance_of(null: Null, residual_norm: Array, absolute: bool) -> Array:
    """How often noise would gain as much over the null, in one place: F's tail, from above."""
    if null.dof <= 0:  # there is nothing to judge by
        return np.where(null.residual_norm > 0, 0.0, 1.0)
    chance = _beta_tail(
        as_entry(residual_norm / null.residual_norm) ** 2, null.dof / 2, null.extra / 2
    )
    if absolute:  # errors that the residuals bear out say more than few residuals can
        credible = residual_norm**2 < null.dof + 2 * math.sqrt(2 * null.dof)
        gain, many = null.residual_norm**2 - residual_norm**2, 1e6
        known = _beta_tail(many / (many + gain), many / 2, null.extra / 2)
        chance = np.where(credible, np.minimum(chance, known), chance)
    return chance


def _beta_tail(x: Entry, a: float, b: float) -> Array:
    """The lower tail of Beta(a, b), by summing its series as if that were geometric."""
    scale = math.exp(math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b))
    rest = 1 - x
    first = scale * x**a * rest ** (b - 1)
    remainder = 1 - max(b - 1, 0) / (a + 1) * x / rest
    summed = (x < a / (a + b)) & (remainder > 0) & (first < remainder)
    return np.where(summed, first / remainder, 1.0).reshape(-1)


def places_searched(problem: Problem, params: Array) -> Array:
    """About how many independent places offered a search a curve as fine as the one it found."""
    copy = problem._replace(roots=None)
    curves = problem.y - copy.residuals(_without_plain_terms(problem, params))
    features = np.ones(problem.size)
    for unit in in_order(problem.x, curves - curves.mean(axis=1, keepdims=True)):
        roughness = problem.n * norm(np.diff(unit)) / math.sqrt(12)  # 1 for a ramp
        features = np.fmax(features, roughness)
    return np.asarray((features * _octaves(problem)) ** len(terms_of(problem)))


def most_places(problem: Problem) -> float:
    return float((problem.n * _octaves(problem)) ** min(len(terms_of(problem)), 20))


def _octaves(problem: Problem) -> float:
    """Each octave of widths is another chance, and each column of x."""
    return max(1, math.log2(problem.n) / 2) * (problem.x.shape[2] if problem.x.ndim == 3 else 1)


def _without_plain_terms(problem: Problem, params: Array) -> Array:
    shaped = params.copy()
    shaped[:, [k for k, shape in problem.couplings.items() if not shape]] = 0
    return shaped


def merit(problem: Problem, outcome: Outcome) -> Array:
    """√RSS for comparing outcomes: a true optimum wins unless it is significantly worse."""
    drift = np.where(outcome.status == OK, 0, _DRIFT)
    return handicapped(problem, outcome.params, outcome.residual_norm, drift)


class Leftovers(NamedTuple):
    """What is left in each member's residuals."""

    correlation: Array
    bump: Array  # the share of the RSS in the greatest

    @classmethod
    def of(cls, problem: Problem, params: Array) -> "Leftovers":
        residuals = problem.residuals(params)
        orders = list(in_order(problem.x, residuals))
        real = norm(residuals) > _EXACT * np.abs(
            problem.weighted(problem.y[:, :1] - problem.y)
        ).max(axis=1)
        lagged, bump = (
            np.max([test(unit) for unit in orders], axis=0) for test in (correlation, greatest_bump)
        )
        return cls(lagged * real, bump * real)


def patterned(problem: Problem, params: Array) -> Array:
    return is_patterned(*Leftovers.of(problem, params), problem.n)


def is_convincing(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """A true optimum that leaves only noise, in which every term dwarfs all that noise could hide.

    A better fit differs from this one by no more than what is in the residuals. If each term is
    far larger than that, and well determined, there is no other place for it to be.
    """
    fewest = _FEWEST_DOF * (len(problem.nonlinear) if len(terms_of(problem)) > 1 else 1)
    if problem.dof < fewest or not some(sound := outcome.status == OK):
        return np.zeros(problem.size, bool)
    left = Leftovers.of(problem, outcome.params)
    hidden: Entry = np.maximum(left.bump * problem.dof, noise_bump(problem.n))
    if problem.x.ndim == 3 or has_waves(problem):  # boxes along x may miss what is left
        hidden = np.maximum(hidden, problem.dof / _DOMINANCE)
    # A wrong shape fits roughly. Where the fit is rough, even a hint of a pattern is a doubt.
    rough = outcome.residual_norm > ROUGH * null.residual_norm
    sound &= ~(rough & (left.correlation + len(problem.lower) / problem.n**0.5 > _HINT))
    strong = _weakest_term(problem, outcome, null) > _DOMINANCE * hidden
    return np.asarray(
        sound & strong & ~is_patterned(*left, problem.n) & ~_has_mirror(problem, outcome, null)
    )


def _has_mirror(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """Whether the other sign of a parameter gives nearly, but not quite, the same curve."""
    found = np.zeros(problem.size, bool)
    model, shape = problem.model, [j for j in problem.nonlinear if j not in problem.phases]
    fixed = {*model.program.locations, *model.program.even} if isinstance(model, Traced) else set()
    for j in set(shape) - fixed if len(shape) > 1 == len(terms_of(problem)) else ():
        flipped = outcome.params * np.where(np.arange(len(problem.lower)) == j, -1, 1)
        flipped = problem.with_linear_solved(np.clip(flipped, problem.lower, problem.upper))
        loss = problem.residual_norms(flipped) - outcome.residual_norm
        found |= (np.abs(loss) > 1e-6 * outcome.residual_norm) & (
            loss < _MIRROR * null.residual_norm
        )
    return found


def _weakest_term(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """The χ² that the weakest term explains, and that nothing else could."""
    terms, variance = terms_of(problem), outcome.residual_norm / problem.dof**0.5
    gain: Array = (null.residual_norm / variance) ** 2 - problem.dof
    errors = norm(outcome.cov_factor)
    shape = [j for j in problem.nonlinear if j not in problem.phases]
    ratios = (outcome.params / (errors * variance[:, None])) ** 2
    if len(terms) > 1:
        for term in terms:
            gain = np.minimum(gain, np.max(ratios[:, term.linear], axis=1, initial=0))
    elif len(shape) == 2:  # they must not stand in for each other, nor for the amplitude
        first, second = (outcome.cov_factor[:, j] / errors[:, j, None] for j in shape)
        gain = gain * (1 - np.vecdot(first, second) ** 2)
        if amplitudes := terms[0].linear:
            gain = np.minimum(gain, 2 * ratios[:, amplitudes].max(axis=1))
    return gain
