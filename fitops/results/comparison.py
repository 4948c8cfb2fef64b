"""`compare`: whether a model fits significantly better than a simpler one within it."""

from typing import Any, NamedTuple

import numpy as np

from fitops.data.noise import is_absolute
from fitops.results.fit import Fit
from fitops.results.solutions.fit_units import FitUnits
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, filled
from fitops.support.errors import FitError, counted, warn
from fitops.support.extras import require

_ROUNDING = 1e-6  # the share by which two fits at one optimum may differ


class Comparison(NamedTuple):
    statistic: Any
    dof: Any  # the parameters that the full model adds
    p_value: Any


@np.errstate(all="ignore")
def compare(simple: Fit, full: Fit) -> Comparison:
    """`(statistic, dof, p_value)` of two nested fits to the same data.

    The statistic is F where errors scale with the residuals, else the likelihood ratio. A batch is
    tested member by member; if `simple` has `shared=`, in one joint test.

    >>> from fitops import linear_fit
    >>> x, y = [1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1]
    >>> round(compare(linear_fit(x, y, intercept=0), linear_fit(x, y)).p_value, 2)
    0.82
    """
    _require_comparable(simple, full)
    solutions, joint = (
        (simple._solution, full._solution),
        simple._solution.minimized.joint_dof is not None,
    )
    usable = filled(solutions[0].usable & solutions[1].usable, solutions[0].size)
    if joint and (filled(solutions[0].usable, len(usable)) != usable).any():
        raise FitError(
            "Some curves are in the shared fit but failed alone, so the two cannot be "
            "compared. Leave them out."
        )
    (worse, more_dof), (better, dof) = (_totals(solution, usable, joint) for solution in solutions)
    added, gain = more_dof - dof, worse - better
    if (added <= 0).any():
        raise FitError(
            "compare needs the simple fit first, with fewer free parameters than the full one."
        )
    gain = _unless_worse(
        gain, _ROUNDING * worse + 1e-24 * np.nansum(solutions[0].sums.total_norm ** 2)
    )
    special = require("scipy.special", "compare")
    if _has_known_noise(solutions[1]):
        numbers = gain, added, special.chdtrc(added, gain)
    else:
        ratio = gain / added / (better / np.where(dof > 0, dof, np.nan))
        numbers = ratio, added, special.fdtrc(added, dof, ratio)
    if joint or not simple._shape:
        return Comparison(
            numbers[0].item(), int(added[0]) if added[0] > 0 else np.nan, numbers[2].item()
        )
    return Comparison(*(values.reshape(simple._shape) for values in numbers))


def _has_known_noise(solution: Solution) -> bool:
    return (
        solution.minimized.family.absolute
        if solution.minimized.family
        else is_absolute(solution.sums.weighting)
    )


def _require_comparable(simple: Fit, full: Fit) -> None:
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
    same_spread = np.isclose(one.sums.total_norm, other.sums.total_norm, 1e-7, 0)
    xerrs = [
        0.0 if own.minimized.xerr_norm is None else own.minimized.xerr_norm for own in (one, other)
    ]
    same_spread = same_spread & np.isclose(xerrs[0], xerrs[1], 1e-7, 0)
    return np.asarray((one.sums.n == other.sums.n) & same_spread)


def _same_units(one: Solution, other: Solution) -> Array:
    """Whether each member's y went through the same transform, judged on values of all sizes."""
    values = np.tile(np.geomspace(1e-6, 1e6, 12), (one.size, 1))
    moved = [FitUnits(solution.curves, one.size).forth(values) for solution in (one, other)]
    return np.asarray(np.isclose(moved[0], moved[1], 1e-9, 0, equal_nan=True).all(axis=1))


def _totals(solution: Solution, usable: Array, joint: bool) -> tuple[Array, Array]:
    """What the fit minimised, and its degrees of freedom: for each member, or for all together."""
    squares, dof = (
        np.where(usable, entry, np.nan) for entry in (solution.objective_norm**2, solution.dof)
    )
    if not joint:
        return squares, dof
    total = np.nansum(dof) if solution.minimized.joint_dof is None else np.nanmax(dof)
    return np.nansum(squares, keepdims=True), np.array([total])


def _unless_worse(gain: Array, slack: Array) -> Array:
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
