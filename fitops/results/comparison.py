"""`compare`: the extra-sum-of-squares F test and the likelihood-ratio test for nested models.

Let S be what a fit minimised (the RSS, χ² or a Poisson deviance) and d its residual degrees of
freedom, with 0 for the simple fit and 1 for the full one. If the size of the noise is estimated,

    F = ((S₀ - S₁)/(d₀ - d₁)) / (S₁/d₁)

is referred to the F distribution with (d₀ - d₁, d₁) degrees of freedom. If it is known, S₀ - S₁ is
twice the log of the likelihood ratio, and is referred to χ² with d₀ - d₁.

A fit keeps no data, so we can check that two fits had the same data only by comparing summaries.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from fitops.data.noise import is_absolute
from fitops.results.fit import Fit
from fitops.results.solutions.fit_units import FitUnits
from fitops.results.solutions.solution import MeasuredSums, Solution
from fitops.support.arrays import Array, Entry, filled
from fitops.support.errors import FitError, counted, warn
from fitops.support.extras import require

# The full fit may be worse than the simple one by the first share of the simple one's objective,
# plus the second share of the TSS, which matters when both are exact. Smaller shares would refuse
# two fits at one optimum, and larger ones would hide a full fit that missed its optimum.
_ROUNDING, _EXACT_ROUNDING = 1e-6, 1e-24
# The relative differences within which two fits' data, and their transforms, count as the same.
# Tighter ones would refuse fits that only round differently, and looser ones would pass other data.
_SAME_DATA, _SAME_TRANSFORM = 1e-7, 1e-9


class Comparison(NamedTuple):
    """The result of `compare`: numbers for one test, or arrays for a test of each member."""

    statistic: Any
    dof: Any  # the number of free parameters that the full model adds
    p_value: Any


@np.errstate(all="ignore")
def compare(simple: Fit, full: Fit) -> Comparison:
    """Test whether a model fits significantly better than a simpler one nested within it.

    The simple model must be a special case of the full one, as it is when it pins or shares some of
    the full model's parameters. To choose among models that are not nested, use `best_of`.

    Parameters
    ----------
    simple : Fit
        The fit with fewer free parameters.
    full : Fit
        The fit with more, to the same rows of the same y, with the same noise and in the same
        units.

    Returns
    -------
    statistic : float or ndarray
        F if the errors scale with the residuals. With absolute errors or after `poisson`, it is the
        likelihood-ratio statistic: the fall in χ² or in the deviance.
    dof : int or ndarray
        The number of free parameters that the full model adds.
    p_value : float or ndarray
        The chance of so large a statistic if the simple model is true.

    Raises
    ------
    TypeError
        If a fit does not maximise a likelihood, as `robust` and `reweighted` fits do not, or comes
        from a plain function without a fitted function.
    FitError
        If the fits are in the wrong order or are of different data, or if the full fit is the
        worse one.

    Notes
    -----
    The result is a named tuple. Two batches are tested member by member, which gives arrays in the
    batch's shape; a member whose full fit is the worse one is NaN, under one warning. If `simple`
    has `shared=`, there is instead one joint test of whether the curves share those parameters.

    It cannot check that the models are nested. The p-value does not hold for an added peak or wave,
    whose place means nothing when it is absent, nor for a value on its bound. It needs SciPy.

    Examples
    --------
    These data give no reason to think that the intercept differs from 0:

    >>> import fitops as fo
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> test = fo.compare(fo.linear_fit(x, y, intercept=0), fo.linear_fit(x, y))
    >>> test.dof, round(test.p_value, 2)
    (1, 0.82)
    """
    _require_comparable(simple, full)
    solutions = simple._solution, full._solution
    joint = simple._solution.minimized.joint_dof is not None
    usable = filled(solutions[0].usable & solutions[1].usable, solutions[0].size)
    if joint and (filled(solutions[0].usable, len(usable)) != usable).any():
        raise FitError(
            "Some curves are in the shared fit but failed alone, so the two cannot be "
            "compared. Leave them out."
        )
    simple_objective, simple_dof = _objective_and_dof(solutions[0], usable, joint)
    full_objective, full_dof = _objective_and_dof(solutions[1], usable, joint)
    added, gain = simple_dof - full_dof, simple_objective - full_objective
    if (added <= 0).any():
        raise FitError(
            "compare needs the simple fit first, with fewer free parameters than the full one."
        )
    tss = np.nansum(_total_norm(solutions[0]) ** 2)
    gain = _unless_worse(gain, _ROUNDING * simple_objective + _EXACT_ROUNDING * tss)
    special = require("scipy.special", "compare")
    if _has_known_noise(solutions[1]):
        numbers = gain, added, special.chdtrc(added, gain)
    else:
        f_ratio = gain / added / (full_objective / np.where(full_dof > 0, full_dof, np.nan))
        numbers = f_ratio, added, special.fdtrc(added, full_dof, f_ratio)
    if joint or not simple._shape:
        return Comparison(
            numbers[0].item(), int(added[0]) if added[0] > 0 else np.nan, numbers[2].item()
        )
    return Comparison(*(values.reshape(simple._shape) for values in numbers))


def _has_known_noise(solution: Solution) -> bool:
    """Whether the size of the noise is known, from absolute errors or because y is counts."""
    return (
        solution.minimized.family.absolute
        if solution.minimized.family
        else is_absolute(solution.sums.weighting)
    )


def _require_comparable(simple: Fit, full: Fit) -> None:
    """Raise an error unless both fits have likelihoods, and appear to be of the same data."""
    if not (isinstance(simple, Fit) and isinstance(full, Fit)):
        raise TypeError("compare needs two Fits, such as compare(f(x, y), g(x, y)).")
    one, other = simple._solution, full._solution
    for solution in (one, other):
        solution.require_one_noise("compare")
        objective = filled(solution.objective_norm, solution.size).astype(float)
        testable = solution.minimized.has_likelihood & ~np.isnan(solution.sums.free + objective)
        if np.any(solution.usable & ~testable):
            raise TypeError(
                "compare needs fits that maximise a likelihood and count their parameters. Robust "
                "and reweighted fits do not, nor does a plain function without a fitted function."
            )
    if other.minimized.joint_dof is not None and one.minimized.joint_dof is None:
        raise FitError("compare needs the simple fit first, which is the one with shared=.")
    kinds = [(s.size, s.sums.weighting, s.minimized.family) for s in (one, other)]
    differ = kinds[0] != kinds[1] or np.any(
        one.usable & other.usable & ~(_same_rows(one, other) & _same_units(one, other))
    )
    if differ:
        raise FitError(
            "compare needs two fits to the same rows of the same y, in the same units and with the "
            "same noise."
        )


def _same_rows(one: Solution, other: Solution) -> Array:
    """Flag the members whose two fits agree in their number of rows, TSS and errors in x."""
    same_tss = np.isclose(_total_norm(one), _total_norm(other), _SAME_DATA, 0)
    xerrs = [
        0.0 if solution.minimized.xerr_norm is None else solution.minimized.xerr_norm
        for solution in (one, other)
    ]
    same_spread = same_tss & np.isclose(xerrs[0], xerrs[1], _SAME_DATA, 0)
    return np.asarray((one.sums.n == other.sums.n) & same_spread)


def _total_norm(solution: Solution) -> Entry:
    """Return √TSS, which every fit that has a likelihood has measured."""
    return cast(MeasuredSums, solution.sums).total_norm


def _same_units(one: Solution, other: Solution) -> Array:
    """Flag the members whose two transforms of y agree, on test values of many sizes."""
    values = np.tile(np.geomspace(1e-6, 1e6, 12), (one.size, 1))
    moved = [FitUnits(solution.curves, one.size).forth(values) for solution in (one, other)]
    same = np.isclose(moved[0], moved[1], _SAME_TRANSFORM, 0, equal_nan=True)
    return np.asarray(same.all(axis=1))


def _objective_and_dof(solution: Solution, usable: Array, joint: bool) -> tuple[Array, Array]:
    """Return what was minimised and its degrees of freedom: by member, or if `joint` in total."""
    objective = cast(Entry, solution.objective_norm) ** 2
    squares, dof = (np.where(usable, entry, np.nan) for entry in (objective, solution.dof))
    if not joint:
        return squares, dof
    # Each member of a shared fit already holds the degrees of freedom of the whole.
    total = np.nansum(dof) if solution.minimized.joint_dof is None else np.nanmax(dof)
    return np.nansum(squares, keepdims=True), np.array([total])


def _unless_worse(gain: Array, slack: Array) -> Array:
    """Return the gain, raised to 0 where it is negative by no more than `slack`.

    Beyond that the full fit is the worse one. That is an error for one test, and NaN with a warning
    among several.
    """
    worse = gain < -slack
    reason = (
        "the full model fits worse than the simple one, so it does not contain it, or has missed "
        "its optimum"
    )
    if len(gain) == 1 and worse[0]:
        raise FitError(f"These fits cannot be compared: {reason}.")
    if worse.any():
        warn(f"compare is NaN for {counted(int(worse.sum()), 'member')}, where {reason}.")
    return np.where(worse, np.nan, np.maximum(gain, 0))
