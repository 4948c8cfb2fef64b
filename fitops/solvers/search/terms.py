"""The terms of a model, and how plain a set of values for them is."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.support.arrays import Array, norm

WAVES = {"sin", "cos", "tan", "remainder"}
_TOWERING = 1.5  # times the range of y: a peak so tall is being cancelled by another term
_CANCELLING = 0.7  # correlation of a peak with a dip that is cut into it
_ODDITY = 6.0  # what an odd term must gain over a plain one, in χ²


class Term(NamedTuple):
    """A shape, and the linear parameters that scale it."""

    linear: tuple[int, ...]
    nonlinear: tuple[int, ...]
    own: tuple[int, ...]  # the nonlinear ones that no other term has


def terms_of(problem: Problem) -> tuple[Term, ...]:
    """Those with nonlinear parameters. Any that shape no linear term make one of their own."""
    return _terms(tuple(problem.couplings.items()), len(problem.lower))


@lru_cache(maxsize=256)
def _terms(couplings: tuple[tuple[int, tuple[int, ...]], ...], count: int) -> tuple[Term, ...]:
    shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
    for k, shape in couplings:
        if shape:
            shapes[shape] = (*shapes.get(shape, ()), k)
    uses = Counter(j for shape in shapes for j in shape)
    if rest := tuple(j for j in range(count) if j not in uses and j not in dict(couplings)):
        shapes[rest] = ()
    return tuple(
        Term(linear, shape, tuple(j for j in shape if uses[j] <= 1))
        for shape, linear in shapes.items()
    )


def is_sum(terms: Sequence[Term]) -> bool:
    """Whether there are several terms that can be switched off, and moved, one at a time."""
    return all(term.linear for term in terms) and sum(bool(term.own) for term in terms) > 1


def has_waves(problem: Problem) -> bool:
    """Whether it may, that is: of a model that was not traced there is no telling."""
    model = problem.model
    if not isinstance(model, Traced):
        return True
    functions = model.program.functions
    return not functions.isdisjoint(WAVES) or functions >= {"complex", "exp"}


def peaks_of(problem: Problem) -> list[Term]:
    """The terms that have one amplitude and a shape to move, if there are several."""
    peaks = [t for t in terms_of(problem) if len(t.linear) == 1 < len(t.nonlinear) and t.own]
    waves = isinstance(problem.model, Traced) and has_waves(problem)
    return peaks if len(peaks) > 1 and not waves else []


def oddities(problem: Problem, params: Array, sign: int = 0) -> Array:
    """How many peaks of a sum tower over the data, lie outside it, or cancel one another.

    With a `sign`, any that goes the other way is odd.
    """
    model, count = problem.model, np.zeros(len(params))
    if not (amplitudes := [peak.linear[0] for peak in peaks_of(problem)]):
        return count
    zeroed = params.copy()
    zeroed[:, problem.linear] = 0
    shapes = model.linear_terms(zeroed, amplitudes)[1:]
    curves = np.stack([params[:, k, None] * shape for k, shape in zip(amplitudes, shapes)], axis=1)
    towering = np.abs(curves).max(axis=2) > _TOWERING * np.ptp(problem.y, axis=1)[:, None]
    count += towering.sum(axis=1)
    if sign:
        count += (sign * curves.sum(axis=2) < 0).sum(axis=1)
    else:
        units = curves / norm(curves)[:, :, None]
        count += (units @ units.mT < -_CANCELLING).sum(axis=(1, 2)) / 2
    if isinstance(model, Traced):
        for j, column in model.program.locations.items():
            x = model.inputs[column]
            count += (params[:, j] < x.min(axis=1)) | (params[:, j] > x.max(axis=1))
    return count


def handicapped(
    problem: Problem, params: Array, residual_norm: Array, chi2: Array | float = 0
) -> Array:
    """√RSS for comparing fits: odd ones must be significantly better, by `chi2` more still."""
    allowance = _ODDITY * oddities(problem, params) + chi2
    merit: Array = residual_norm * np.sqrt(1 + allowance / max(problem.dof, _ODDITY))
    return merit


def leaning(y: Array) -> int:
    """Peaks point up, unless y is clearly skewed the other way."""
    centred = (y - y.mean()) / (np.ptp(y) or 1.0)
    return -1 if np.mean(centred**3) < -0.5 * np.mean(centred**2) ** 1.5 else 1


def mixing_shares(one: Problem) -> list[int]:
    """Parameters that mix two shapes within a term, as a pseudo-Voigt's does.

    They are held while terms are missing, or they would run off to imitate those.
    """
    if not isinstance(one.model, Traced):
        return []
    scaled = one.model.holding(dict.fromkeys(one.linear, 1.0)).program
    own = {j for term in terms_of(one) if len(term.own) > 1 for j in term.own}
    return [j for i, j in enumerate(one.nonlinear) if i in scaled.linear and j in own]


def within_zero_and_one(one: Problem, shares: list[int]) -> Problem:
    limits = [
        (max(low, 0.0), min(high, 1.0)) if j in shares and low < 1 and high > 0 else (low, high)
        for j, (low, high) in enumerate(zip(one.lower, one.upper))
    ]
    lower, upper = zip(*limits)
    return one._replace(lower=lower, upper=upper)


def is_same_size(a: Term, b: Term) -> bool:
    return (len(a.linear), len(a.own)) == (len(b.linear), len(b.own))


def traded(points: Array, a: Term, b: Term) -> Array:
    return swapped(points, (*a.linear, *a.own), (*b.linear, *b.own))


def swapped(points: Array, first: tuple[int, ...], second: tuple[int, ...]) -> Array:
    result = points.copy()
    result[:, first + second] = points[:, second + first]
    return result
