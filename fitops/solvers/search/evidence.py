"""Statistical tests of a fit: whether it shows a signal, and whether the search may stop.

**Is there a signal?** The fit is compared with the *null* by the F-test (`local_p_value`). The null
is a constant plus the model's *wholly linear* terms, those that no nonlinear parameter affects. If
the model has no constant, the two are not nested, and the test is only approximate.

That p-value is local: it would hold if the feature's place and width had been fixed beforehand. A
search tries many places and keeps the best, so noise does well far more often. This is the
look-elsewhere effect, and it is corrected as by Bonferroni:

    global p-value = local p-value × trials factor

The trials factor, the number of independent places, is only a rough count (`trials_factor`). A fit
whose global p-value is above `SIGNIFICANCE_LEVEL` is taken for noise.

**Could another optimum be better?** `is_convincing` says no if the fit has converged, its residuals
look like noise, and its weakest term explains far more than any feature that could still hide in
them. This is a heuristic of ours and not a proof.

Arrays have one value for each member (curve) of the batch. A *term* is a nonlinear shape with its
amplitudes (`terms.py`), and a *bump* is a run of residuals that stands out (`residuals.py`). A χ²
here is a sum of squares divided by the noise variance, which is estimated as RSS / dof. Only
`local_p_value` uses *absolute* errors, whose size the user has given, so that the variance is 1.
"""

import math
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.linear.triangles import orthogonalize
from fitops.solvers.search.residuals import (
    greatest_bump,
    lag_correlation,
    noise_bump_chi2,
    shows_pattern,
    unit_residuals_by_x,
)
from fitops.solvers.search.terms import may_oscillate, penalized_norm, terms_of
from fitops.support.arrays import Array, Entry, Index, as_entry, norm, some, unthreaded_dot
from fitops.support.errors import OK

# The significance level: nominally, the share of fits to pure noise that may pass for a signal. A
# lower one would refuse more faint but real signals.
SIGNIFICANCE_LEVEL = 0.04
# The χ² by which a fit that is not OK must beat one that is. With less, parameters that drift off
# to fit the noise would displace a true optimum; with more, a poor optimum would hide a better fit.
_UNCONVERGED_CHI2 = 4.0

# The next five set how strict `is_convincing` is. Stricter values send good fits through further
# stages, which costs time. Laxer ones let the search stop at an optimum that is not the best.
# The weakest term must explain this many times the χ² that could hide in the residuals.
_DOMINANCE = 8.0
# Flipping a parameter's sign raises a doubt unless it adds this share of the null's √RSS, or more.
_MIRROR_LOSS = 0.4
# A fit is rough if it leaves more than this share of the null's √RSS.
ROUGH_FIT = 0.25
# A rough fit is doubted from this lag correlation upwards, in standard errors.
_SLIGHT_CORRELATION = 1.5
# The degrees of freedom needed to judge residuals. A sum needs so many per nonlinear parameter.
_FEWEST_DOF = 9

# Residuals below this share of y's spread are taken for rounding, whatever their pattern. A lower
# limit would keep exact fits searching; a higher one would hide real misfits in precise data.
_EXACT_FIT = 1e-9


class Null(NamedTuple):
    """The null hypothesis: a constant, plus whichever of the model's terms are wholly linear."""

    residual_norm: Array  # √RSS of that fit, for each member
    extra: int  # the model's other parameters: the numerator's degrees of freedom in the F-test
    dof: int  # the residual degrees of freedom of the whole model
    constant: bool = True  # whether the null is just a constant

    def take(self, members: Index) -> "Null":
        return Null(self.residual_norm[members], *self[1:])

    def signal_ceiling(self, n: int) -> Array:
        """The √RSS below which a fit to n rows is clearly better than a fit to noise would be.

        A fit to noise gains about 1 in χ² for each extra parameter, plus the χ² of the noise's
        greatest bump, counted twice for a margin. Costly steps are spent only below this ceiling.
        """
        if self.dof <= 0:
            return np.full(len(self.residual_norm), np.inf)
        chi2_gain = self.extra + 2 * noise_bump_chi2(n)
        return self.residual_norm / math.sqrt(1 + chi2_gain / self.dof)


def null_of(problem: Problem, total_norm: Array) -> Null:
    """Fit the null. `total_norm` is each member's √RSS about its weighted mean."""
    n_params, nonlinear = len(problem.lower), problem.nonlinear
    if not nonlinear:
        # Pins have fixed every shape. Those shapes are what is tested, so the null is a constant.
        return Null(total_norm, max(n_params - 1, 1), problem.dof)
    null = Null(total_norm, n_params - len(problem.wholly_linear), problem.dof)
    by_row = [
        column
        for column in problem.wholly_linear_columns()
        if np.ndim(column) and column.shape[1] > 1
    ]
    if not by_row:
        return null
    columns = [problem.weighted(column) for column in (np.ones((1, problem.n)), *by_row)]
    residuals = problem.weighted(problem.y)
    for direction in orthogonalize(columns, 1e-12)[1]:
        residuals = residuals - unthreaded_dot(direction, residuals)[:, None] * direction
    residual_norm = np.fmin(norm(residuals), total_norm)
    # If the null fits to within rounding, a still smaller RSS must not pass for a signal.
    residual_norm[residual_norm < 100 * problem.rounding()] = 0
    return null._replace(
        residual_norm=residual_norm, constant=not any(np.ptp(c, axis=1).any() for c in by_row)
    )


def local_p_value(null: Null, residual_norm: Array, absolute: bool) -> Array:
    """The local p-value: about the chance that noise would gain as much over the null.

    This is the F-test, in the form that RSS / (null's RSS) follows Beta(dof / 2, extra / 2). If the
    errors are `absolute` and the residuals bear them out, the χ² test of the gain is made too, and
    the smaller p-value is returned: known errors say more than a few residuals can.
    """
    if null.dof <= 0:  # The noise cannot be estimated, so whatever the null leaves is a signal.
        return np.where(null.residual_norm > 0, 0.0, 1.0)
    p_value = _beta_tail(
        as_entry(residual_norm / null.residual_norm) ** 2, null.dof / 2, null.extra / 2
    )
    if absolute:
        # χ² may lie up to two standard deviations above the value that is expected of it.
        errors_credible = residual_norm**2 < null.dof + 2 * math.sqrt(2 * null.dof)
        # The χ² test is the limit of the F-test as the degrees of freedom grow.
        chi2_gain, huge_dof = null.residual_norm**2 - residual_norm**2, 1e6
        chi2_p_value = _beta_tail(huge_dof / (huge_dof + chi2_gain), huge_dof / 2, null.extra / 2)
        p_value = np.where(errors_credible, np.minimum(p_value, chi2_p_value), p_value)
    return p_value


def _beta_tail(x: Entry, a: float, b: float) -> Array:
    """An upper bound on the regularised incomplete beta function I_x(a, b), the lower tail.

    Its series in x / (1 - x) is summed as a geometric one with the ratio of its first two terms.
    That is close far out in the tail, where it matters. The result is 1 wherever x is above the
    mean, or the sum diverges or exceeds 1.
    """
    scale = math.exp(math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b))
    complement = 1 - x
    first_term = scale * x**a * complement ** (b - 1)
    one_minus_ratio = 1 - max(b - 1, 0) / (a + 1) * x / complement
    valid = (x < a / (a + b)) & (one_minus_ratio > 0) & (first_term < one_minus_ratio)
    return np.where(valid, first_term / one_minus_ratio, 1.0).reshape(-1)


def trials_factor(problem: Problem, params: Array) -> Array:
    """About how many independent chances noise had to imitate the fitted curve.

    A narrow peak or a fast wave could have been found in many places, and a broad one in few. So
    places are counted by the roughness of the curve without its wholly linear terms: the size of
    its differences from row to row, relative to those of a straight ramp. That is multiplied by the
    number of widths, and raised to the number of terms, since each is placed separately.
    """
    unweighted = problem._replace(root_weights=None)
    curves = problem.y - unweighted.residuals(_without_wholly_linear(problem, params))
    places = np.ones(problem.size)
    for unit in unit_residuals_by_x(problem.x, curves - curves.mean(axis=1, keepdims=True)):
        roughness = problem.n * norm(np.diff(unit)) / math.sqrt(12)  # 1 for a ramp
        places = np.fmax(places, roughness)
    return np.asarray((places * _trials_per_place(problem)) ** len(terms_of(problem)))


def max_trials_factor(problem: Problem) -> float:
    """The `trials_factor` if every row were a place.

    Against overflow it counts at most 20 terms. A fit that is significant even then is no noise.
    """
    return float((problem.n * _trials_per_place(problem)) ** min(len(terms_of(problem)), 20))


def _trials_per_place(problem: Problem) -> float:
    """One trial for every two octaves of widths between a row and all n, for each column of x."""
    return max(1, math.log2(problem.n) / 2) * (problem.x.shape[2] if problem.x.ndim == 3 else 1)


def _without_wholly_linear(problem: Problem, params: Array) -> Array:
    """A copy of the parameters with those of the wholly linear terms, such as a baseline, at 0."""
    zeroed = params.copy()
    zeroed[:, problem.wholly_linear] = 0
    return zeroed


def merit(problem: Problem, outcome: Outcome) -> Array:
    """√RSS for comparing outcomes, penalised for implausible peaks and for not being OK."""
    penalty = np.where(outcome.status == OK, 0, _UNCONVERGED_CHI2)
    return penalized_norm(problem, outcome.params, outcome.residual_norm, penalty)


class ResidualStats(NamedTuple):
    """How much pattern each member's residuals hold, along the column of x that shows most."""

    correlation: Array  # of neighbouring residuals, in standard errors
    bump_share: Array  # the share of the RSS that lies in the greatest bump

    @classmethod
    def of(cls, problem: Problem, params: Array) -> "ResidualStats":
        """The statistics at these (members, p) parameters. Both are zero for an exact fit."""
        residuals = problem.residuals(params)
        orderings = list(unit_residuals_by_x(problem.x, residuals))
        inexact = norm(residuals) > _EXACT_FIT * np.abs(
            problem.weighted(problem.y[:, :1] - problem.y)
        ).max(axis=1)
        correlation, bump_share = (
            np.max([statistic(unit) for unit in orderings], axis=0)
            for statistic in (lag_correlation, greatest_bump)
        )
        return cls(correlation * inexact, bump_share * inexact)


def leaves_pattern(problem: Problem, params: Array) -> Array:
    """Whether each member's residuals at these (members, p) parameters are clearly not noise."""
    return shows_pattern(*ResidualStats.of(problem, params), problem.n)


def is_convincing(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """Whether each member's fit is so clearly the best that the search may stop.

    A better fit could differ from this one only by about what is left in the residuals. If those
    are noise, and every term is well determined and far larger than any bump in them, then no term
    could be anywhere else.
    """
    fewest_dof = _FEWEST_DOF * (len(problem.nonlinear) if len(terms_of(problem)) > 1 else 1)
    if problem.dof < fewest_dof or not some(sound := outcome.status == OK):
        return np.zeros(problem.size, bool)
    stats = ResidualStats.of(problem, outcome.params)
    hidden_chi2: Entry = np.maximum(stats.bump_share * problem.dof, noise_bump_chi2(problem.n))
    if problem.x.ndim == 3 or may_oscillate(problem):
        # A missed wave, or a feature across several columns, need not show as a bump along x. So
        # each term must then explain more than the whole RSS, whose χ² is the dof.
        hidden_chi2 = np.maximum(hidden_chi2, problem.dof / _DOMINANCE)
    # A wrong optimum can still fit roughly, so in a rough fit even a slight pattern is a doubt.
    # Fitting p parameters lowers the correlation by about p / √n, which is added back.
    rough = outcome.residual_norm > ROUGH_FIT * null.residual_norm
    sound &= ~(
        rough & (stats.correlation + len(problem.lower) / problem.n**0.5 > _SLIGHT_CORRELATION)
    )
    dominant = weakest_term_chi2(problem, outcome, null) > _DOMINANCE * hidden_chi2
    return np.asarray(
        sound & dominant & ~shows_pattern(*stats, problem.n) & ~_has_mirror(problem, outcome, null)
    )


def _has_mirror(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """Whether flipping the sign of a parameter gives a better fit, or one that is not far worse.

    Another optimum may then lie near the flipped point. An equal fit is an exact symmetry, and
    raises no doubt. Only a model of one term with several nonlinear parameters is tested. Phases,
    centres and parameters whose sign cannot matter are skipped.
    """
    found = np.zeros(problem.size, bool)
    model, shape = problem.model, [j for j in problem.nonlinear if j not in problem.phases]
    if len(shape) < 2 or len(terms_of(problem)) != 1:
        return found
    skip = {*model.program.locations, *model.program.even} if isinstance(model, Traced) else set()
    for j in set(shape) - skip:
        flipped = outcome.params * np.where(np.arange(len(problem.lower)) == j, -1, 1)
        flipped = problem.with_linear_solved(np.clip(flipped, problem.lower, problem.upper))
        loss = problem.residual_norms(flipped) - outcome.residual_norm
        found |= (np.abs(loss) > 1e-6 * outcome.residual_norm) & (
            loss < _MIRROR_LOSS * null.residual_norm
        )
    return found


def weakest_term_chi2(problem: Problem, outcome: Outcome, null: Null) -> Array:
    """The χ² that the weakest term explains, and that the other parameters could not take over.

    It is at most the whole fit's gain over the null. In a sum, each term counts for the Wald
    statistic, (value / standard error)², of its most significant amplitude.
    """
    terms, sigma = terms_of(problem), outcome.residual_norm / problem.dof**0.5
    chi2: Array = (null.residual_norm / sigma) ** 2 - problem.dof
    unscaled_errors = norm(outcome.cov_factor)
    shape = [j for j in problem.nonlinear if j not in problem.phases]
    wald = (outcome.params / (unscaled_errors * sigma[:, None])) ** 2
    if len(terms) > 1:
        for term in terms:
            chi2 = np.minimum(chi2, np.max(wald[:, term.linear], axis=1, initial=0))
    elif len(shape) == 2:
        # A lone term is ill determined if its two shape parameters can stand in for each other, or
        # for the amplitude. So discount by their squared correlation, and cap at twice the
        # amplitude's Wald statistic, which is a laxer cap than a term of a sum gets.
        first, second = (outcome.cov_factor[:, j] / unscaled_errors[:, j, None] for j in shape)
        chi2 = chi2 * (1 - np.vecdot(first, second) ** 2)
        if amplitudes := terms[0].linear:
            chi2 = np.minimum(chi2, 2 * wald[:, amplitudes].max(axis=1))
    return chi2
