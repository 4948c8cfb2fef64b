"""Scores. Each is written once, over sums that either predictions or a summary can supply."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.data.families import Likelihood, Predict, likelihood_of
from fitops.data.inputs.gate import read
from fitops.data.inputs.outputs import as_rows
from fitops.data.noise import NOISE_OPTIONS, is_absolute
from fitops.models import Model
from fitops.results.fit import Fit
from fitops.results.solutions.fit_units import FitUnits
from fitops.results.solutions.solution import Solution, Sums, not_finite, sums_of
from fitops.solvers.calculus.calling import as_predictions
from fitops.support.arrays import Array, Entry
from fitops.support.errors import NUMERICAL_FAILURES, FitError, require_callable, unknown_keyword
from fitops.support.expression import show_call

Curve: TypeAlias = Callable[..., object]
AnyScore: TypeAlias = Callable[[Any], Callable[..., Any]]  # score(curve)(x, y, weights=None)
Penalty: TypeAlias = Callable[[Entry, Entry], Entry]  # of k parameters and n points
Join: TypeAlias = Callable[[Sums, Likelihood], tuple[Sums, Likelihood]]


@dataclass(eq=False, repr=False)
class Score:
    """Call it with a curve. Operators use its formula instead, for a whole batch at once."""

    formula: Callable[..., Entry]  # of `Sums`; or of the residuals and their batch
    of_residuals: bool = False
    counts_parameters: bool = False
    rewards_complexity: bool = False
    of_likelihood: bool = False  # its formula takes a `Likelihood` after the sums
    penalty: Penalty | None = None  # an information criterion's

    def __call__(self, fitted_fn: Curve) -> "Scorer":
        return Scorer(self, fitted_fn)

    def of(
        self,
        sums: Sums,
        batch: Batch,
        predict: Predict,
        solution: Solution | None = None,
        joined: Join | None = None,
    ) -> Entry:
        """An information criterion is that of all members' sums `joined`, if they are one fit."""
        if self.of_residuals:
            return self.formula(batch.y - predict(batch), batch)
        if self.counts_parameters and np.isnan(sums.free).all():
            raise TypeError(
                "This score counts parameters, so the fitting function must return them as numbers."
            )
        if not self.of_likelihood:
            return self.formula(sums)
        family = solution.minimized.family if solution else None
        # An ordinary deviance is the RSS, which stays in the caller's units as R² does.
        if (
            solution
            and "y" in solution.curves.transformed
            and (self.penalty or family or batch.xerr is not None)
        ):
            likelihood = _in_fit_units(solution, batch, predict)
        else:
            likelihood = likelihood_of(batch, predict, family) or _gaussian(sums, batch)
        return self.formula(
            *(joined(sums, likelihood) if joined and self.penalty else (sums, likelihood))
        )

    def __repr__(self) -> str:
        return str(vars(self)["__name__"])

    def __reduce__(self) -> str:
        return repr(self)  # by name, as functions are


def score(**kind: bool) -> Callable[[Callable[..., Entry]], Score]:
    """Decorate a formula, to make it a score."""
    return lambda formula: _named(Score(formula, **kind, penalty=None), formula)


def _gaussian(sums: Sums, batch: Batch) -> Likelihood:
    if is_absolute(sums.weighting):
        return Likelihood(sums.residual_norm**2)
    log_weight = batch.noise.log_weight() if sums.log_weight is None else sums.log_weight
    # Below rounding, a smaller RSS is luck: it must not decide between two exact fits.
    scatter = np.maximum(sums.residual_norm, 1e-14 * sums.total_norm)
    return Likelihood(sums.residual_norm**2, -log_weight, scatter)


def _in_fit_units(solution: Solution, batch: Batch, predict: Predict) -> Likelihood:
    """The likelihood of y, under noise that is even in the units of the fit.

    It is that of the transformed y, times the Jacobian of the transform, so it can be compared
    with the likelihood of a fit in any other units.
    """
    units, family = FitUnits(solution.curves, batch.size), solution.minimized.family
    moved, predicted = units.entered(batch), units.forth(predict(batch))
    if orthogonal := likelihood_of(moved, lambda points: units.forth(predict(points)), None):
        return orthogonal
    if family is None:
        likelihood = _gaussian(sums_of(moved, predicted, solution.sums.free), moved)
    else:
        likelihood = family.likelihood(moved, predicted)
    if family and family.absolute:  # counts have probabilities, not densities
        return likelihood
    return likelihood._replace(constant=likelihood.constant - 2 * units.log_jacobian(batch))


def _named(made: Score, definition: Callable[..., Entry]) -> Score:
    update_wrapper(made, definition)
    vars(made)["__signature__"] = inspect.signature(made.__call__)
    return made


@dataclass(frozen=True, repr=False)
class Scorer:
    """A score bound to a curve."""

    score: Score
    curve: Curve

    def __post_init__(self) -> None:
        require_callable("The curve to score", self.curve)
        if isinstance(self.curve, Model):
            raise TypeError(
                f"{self.curve} has no parameters yet. Score a Fit, or "
                f"partial({self.curve}, params)."
            )
        if self.score.counts_parameters and not isinstance(self.curve, Fit):
            raise TypeError(f"{self} needs a Fit, which knows how many parameters are free.")

    def __repr__(self) -> str:
        return show_call(repr(self.score), self.curve)

    @np.errstate(all="ignore")
    def __call__(self, x: object, y: object, weights: object = None, **options: object) -> float:
        """Score the curve on this data. The noise and `nan_policy` are as in a fit."""
        batch = read(x, y, (), options if weights is None else {"weights": weights, **options})
        for name in batch.options:
            raise unknown_keyword(name, NOISE_OPTIONS, self)
        predicted = predictions_of(self.curve, batch)[None]
        fitted = self.curve._solution if isinstance(self.curve, Fit) else None
        sums = sums_of(batch, predicted, fitted.sums.free if fitted else np.nan)
        if not sums.residual_norm < np.inf:
            raise FitError(not_finite(batch, predicted, 0))

        def predict(at: Batch) -> Array:
            return predicted if at is batch else predictions_of(self.curve, at)[None]

        return float(np.asarray(self.score.of(sums, batch, predict, fitted)).item())


def predictions_of(curve: Curve, batch: Batch) -> Array:
    """For a batch of one. A model that reads all of x gets the omitted rows too, if it can."""
    whole, source = batch.origin.full_x, batch.source
    if source.outputs:
        rows, places = as_rows(batch, source.outputs)
        return source.outputs.cells_of(curve(rows.given_x(0)), rows.n).take(places)
    if whole and source.original is None and isinstance(curve, Fit):
        with suppress(*NUMERICAL_FAILURES):
            values = as_predictions(curve(whole.x[0]), whole.x.shape[1])[whole.kept[0]]
            if np.isfinite(values).all():
                return np.asarray(values)
    untouched = source.original is not None and batch.origin.rows is None
    return as_predictions(curve(source.original if untouched else batch.given_x(0)), batch.n)


@score(of_likelihood=True)
def deviance(sums: Sums, likelihood: Likelihood) -> Entry:
    """Score a curve by its RSS: χ² with absolute errors, and the deviance of a `poisson` fit.

    >>> round(deviance(lambda x: 2 * x)([1, 2], [3, 1], yerr=0.5), 9)
    40.0
    """
    return likelihood.deviance


@score()
def rmse(sums: Sums) -> Entry:
    """Score a curve by its root mean square error, a weighted mean if there are weights.

    >>> rmse(lambda x: 2 * x)([1, 2, 3, 4], [5, 1, 9, 5])
    3.0
    """
    return sums.residual_norm / sums.weight_norm


@score(of_residuals=True)
def mae(residuals: Array, batch: Batch) -> Entry:
    """Score a curve by its mean absolute error, a weighted mean if there are weights.

    >>> mae(lambda x: 2 * x)([1, 2], [3, 1])
    2.0
    """
    roots = batch.noise.roots()
    roots = np.ones((1, batch.n)) if roots is None else roots
    shares = (roots / roots.max(axis=1, keepdims=True, initial=0)) ** 2
    return (np.abs(residuals) * shares).sum(axis=1) / shares.sum(axis=1)


@score(counts_parameters=True, rewards_complexity=True)
def adjusted_r2(sums: Sums) -> Entry:
    """Score a `Fit` by 1 - (1 - R²)(n - 1)/(n - p), p being its free parameters."""
    dof = np.where(sums.n > sums.free, sums.n - sums.free, np.nan)
    shares = sums.residual_norm / np.where(sums.total_norm > 0, sums.total_norm, np.nan)
    return 1 - shares**2 * (sums.n - 1) / dof


def _criterion(penalty: Penalty) -> Score:
    """Decorate a penalty, to make it an information criterion."""

    def formula(sums: Sums, likelihood: Likelihood) -> Entry:
        deviance, constant, scatter = likelihood
        if scatter is None:
            return deviance + constant + penalty(sums.free, sums.n)
        misfit = sums.n * (np.log(2 * math.pi * math.e / np.float64(sums.n)) + 2 * np.log(scatter))
        return misfit + constant + penalty(sums.free + 1, sums.n)

    return _named(
        Score(formula, counts_parameters=True, of_likelihood=True, penalty=penalty), penalty
    )


@_criterion
def aic(k: Entry, n: Entry) -> Entry:
    """Score a `Fit` by Akaike's criterion, -2 log L + 2k. Lower is better.

    L is the full Gaussian likelihood and k counts the variance, as in R. With absolute errors the
    variance is known, and the criterion is χ² + 2p. After `poisson`, L is Poisson's. After
    a transform of y, L is still the likelihood of y itself, so fits in any units can be compared.
    """
    return 2 * k


@_criterion
def aicc(k: Entry, n: Entry) -> Entry:
    """Score a `Fit` by `aic` plus 2k(k + 1)/(n - k - 1), for small samples; +∞ if n ≤ k + 1."""
    return np.where(n - k > 1, 2 * k * n / np.maximum(n - k - 1, 1), np.inf)


@_criterion
def bic(k: Entry, n: Entry) -> Entry:
    """Score a `Fit` by the Bayesian criterion: as `aic`, with k log n in place of 2k."""
    return k * np.log(n)
