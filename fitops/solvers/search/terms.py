"""Split a model into additive terms, and penalise fits whose terms are implausible.

The search sees a model as a sum of terms, each a nonlinear shape scaled by linear amplitudes.
`gaussian + gaussian + line` has two. The line has no nonlinear parameter, so it is *wholly linear*
and is not counted as a term. The split comes from `Problem.couplings`, which lists for each linear
parameter the nonlinear ones that shape what it multiplies.

A sum of peaks often has optima that fit about as well as the true one but that nobody would want,
such as a huge peak with a dip cut into it. So rival fits are compared by a *merit*: their √RSS,
enlarged for each implausible peak (`penalized_norm`).

Parameters are named by their indexes. `params` and `points` have shape (members or points, p).
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.support.arrays import Array, norm

PERIODIC_FUNCTIONS = {"sin", "cos", "tan", "remainder"}
# A peak taller than this many times the range of y must be cancelled by another term. A lower limit
# would penalise true peaks that stand on a sloping baseline or whose top falls between two rows.
_TOO_TALL = 1.5
# Two peaks cancel if the cosine between their curves is below minus this. A lower value would
# penalise a true dip beside a peak; a higher one would let more cancelling pairs through.
_CANCELLING = 0.7
# The χ² that a fit must gain for each implausible peak, to beat a fit without. With less, noise
# decides between them; with more, true features of that kind are overruled.
_IMPLAUSIBLE_CHI2 = 6.0


class Term(NamedTuple):
    """One additive part of a model, as the indexes of its parameters."""

    linear: tuple[int, ...]  # the amplitudes that scale its shape
    nonlinear: tuple[int, ...]  # those that set its shape, which other terms may share
    unshared: tuple[int, ...]  # the nonlinear ones that it shares with no other term


def terms_of(problem: Problem) -> tuple[Term, ...]:
    """The model's terms, leaving out the wholly linear ones.

    Linear parameters whose shapes depend on the same nonlinear parameters form one term. Nonlinear
    parameters that belong to no such term form a last one, which has no amplitude.
    """
    return _terms(tuple(problem.couplings.items()), len(problem.lower))


@lru_cache(maxsize=256)
def _terms(couplings: tuple[tuple[int, tuple[int, ...]], ...], n_params: int) -> tuple[Term, ...]:
    amplitudes: dict[tuple[int, ...], tuple[int, ...]] = {}  # by the parameters of their shape
    for k, shape in couplings:
        if shape:
            amplitudes[shape] = (*amplitudes.get(shape, ()), k)
    uses = Counter(j for shape in amplitudes for j in shape)
    if rest := tuple(j for j in range(n_params) if j not in uses and j not in dict(couplings)):
        amplitudes[rest] = ()
    return tuple(
        Term(linear, shape, tuple(j for j in shape if uses[j] <= 1))
        for shape, linear in amplitudes.items()
    )


def is_sum(terms: Sequence[Term]) -> bool:
    """Whether the terms can be fitted one at a time, as matching pursuit requires.

    Each needs an amplitude by which to switch it off, and at least two need an unshared parameter
    by which to move them separately.
    """
    return all(term.linear for term in terms) and sum(bool(term.unshared) for term in terms) > 1


def may_oscillate(problem: Problem) -> bool:
    """Whether the formula has a periodic function or a complex exponential, or is not known."""
    model = problem.model
    if not isinstance(model, Traced):
        return True
    functions = model.program.functions
    return not functions.isdisjoint(PERIODIC_FUNCTIONS) or functions >= {"complex", "exp"}


def peaks_of(problem: Problem) -> list[Term]:
    """The terms that look like peaks, if there are at least two; otherwise an empty list.

    A peak has one amplitude and two or more nonlinear parameters, not all of them shared. A sine
    has the same, so a traced model that oscillates is taken to have no peaks.
    """
    peaks = [t for t in terms_of(problem) if len(t.linear) == 1 < len(t.nonlinear) and t.unshared]
    oscillates = isinstance(problem.model, Traced) and may_oscillate(problem)
    return peaks if len(peaks) > 1 and not oscillates else []


def count_implausible(problem: Problem, params: Array, sign: int = 0) -> Array:
    """For each row of `params`, the number of implausible features in a sum of peaks.

    One is counted for each peak that is far taller than the data, each centre outside the range of
    x, and each pair of peaks that cancel. With a `sign` of ±1, each peak of the other sign is
    counted in place of the pairs. A model that is not a sum of peaks always gets zero.
    """
    model, count = problem.model, np.zeros(len(params))
    if not (amplitudes := [peak.linear[0] for peak in peaks_of(problem)]):
        return count
    zeroed = params.copy()
    zeroed[:, problem.linear] = 0
    shapes = model.linear_terms(zeroed, amplitudes)[1:]
    # Each peak's curve by itself, in shape (len(params), peaks, n).
    curves = np.stack([params[:, k, None] * shape for k, shape in zip(amplitudes, shapes)], axis=1)
    too_tall = np.abs(curves).max(axis=2) > _TOO_TALL * np.ptp(problem.y, axis=1)[:, None]
    count += too_tall.sum(axis=1)
    if sign:
        count += (sign * curves.sum(axis=2) < 0).sum(axis=1)
    else:
        unit_curves = curves / norm(curves)[:, :, None]
        count += (unit_curves @ unit_curves.mT < -_CANCELLING).sum(axis=(1, 2)) / 2
    if isinstance(model, Traced):
        for j, column in model.program.locations.items():
            x = model.inputs[column]
            count += (params[:, j] < x.min(axis=1)) | (params[:, j] > x.max(axis=1))
    return count


def penalized_norm(
    problem: Problem, params: Array, residual_norm: Array, extra_chi2: Array | float = 0
) -> Array:
    """The merit of each fit: its √RSS, with a χ² added for implausible peaks, and `extra_chi2`.

    One unit of χ² is the noise variance, RSS / dof, so the result is √(RSS (1 + penalty / dof)).
    The dof has a floor, so that on very few rows one implausible peak at most doubles the RSS.
    """
    penalty = _IMPLAUSIBLE_CHI2 * count_implausible(problem, params) + extra_chi2
    merit: Array = residual_norm * np.sqrt(1 + penalty / max(problem.dof, _IMPLAUSIBLE_CHI2))
    return merit


def likely_peak_sign(y: Array) -> int:
    """-1 if the skewness of y is below -0.5, which suggests dips; otherwise 1, for peaks."""
    centred = (y - y.mean()) / (np.ptp(y) or 1.0)
    return -1 if np.mean(centred**3) < -0.5 * np.mean(centred**2) ** 1.5 else 1


def mixing_fractions(problem: Problem) -> list[int]:
    """The parameters that blend two shapes within a term, as a pseudo-Voigt's fraction does.

    They are recognised as the unshared parameters that become linear once the amplitudes are fixed,
    in terms that have other unshared parameters too. Only a traced model reveals them.
    """
    if not isinstance(problem.model, Traced):
        return []
    shapes_only = problem.model.holding(dict.fromkeys(problem.linear, 1.0)).program
    unshared = {j for term in terms_of(problem) if len(term.unshared) > 1 for j in term.unshared}
    return [j for i, j in enumerate(problem.nonlinear) if i in shapes_only.linear and j in unshared]


def with_fractions_bounded(problem: Problem, fractions: list[int]) -> Problem:
    """The problem with these parameters confined to [0, 1], where their bounds overlap that."""
    limits = [
        (max(low, 0.0), min(high, 1.0)) if j in fractions and low < 1 and high > 0 else (low, high)
        for j, (low, high) in enumerate(zip(problem.lower, problem.upper))
    ]
    lower, upper = zip(*limits)
    return problem._replace(lower=lower, upper=upper)


def can_swap(a: Term, b: Term) -> bool:
    """Whether two terms have equally many amplitudes, and equally many unshared parameters."""
    return (len(a.linear), len(a.unshared)) == (len(b.linear), len(b.unshared))


def swap_terms(points: Array, a: Term, b: Term) -> Array:
    """A copy of the points in which two terms exchange amplitudes and unshared parameters."""
    return swap_params(points, (*a.linear, *a.unshared), (*b.linear, *b.unshared))


def swap_params(points: Array, first: tuple[int, ...], second: tuple[int, ...]) -> Array:
    """A copy of the points in which the `first` parameters change places with the `second`."""
    result = points.copy()
    result[:, first + second] = points[:, second + first]
    return result
