"""The scores other than R², and the class that all our scores share.

A user calls a score as `score(curve)(x, y, weights=None)`: the `Score` takes the curve and returns
a `Scorer`, which takes the data. Operators call `Score.of` instead, to score a whole batch at once.
Each score but `mae` is a formula over a fit's `Sums` (its counts and sums of squares), so one
definition also serves streams and windows, which keep no residuals.

The decorators turn each formula into a `Score`. So a formula's docstring describes the public call,
and not the arguments of the formula itself.
"""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import update_wrapper
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from fitops.data.batch import Batch
from fitops.data.families import Likelihood, Predict, likelihood_of
from fitops.data.inputs.gate import read
from fitops.data.inputs.outputs import as_rows
from fitops.data.noise import NOISE_OPTIONS, is_absolute
from fitops.models import Model
from fitops.results.fit import Fit
from fitops.results.solutions.fit_units import FitUnits
from fitops.results.solutions.solution import MeasuredSums, Solution, Sums, not_finite, sums_of
from fitops.solvers.calculus.calling import as_predictions
from fitops.support.arrays import Array, Entry
from fitops.support.errors import NUMERICAL_FAILURES, FitError, require_callable, unknown_keyword
from fitops.support.expression import show_call

Curve: TypeAlias = Callable[..., object]
# A score of ours or of a user's, with the shape `score(curve)(x, y, weights=None)`.
AnyScore: TypeAlias = Callable[[Fit], Callable[..., ArrayLike]]
# What an information criterion adds to -2 log L, for k parameters and n points.
Penalty: TypeAlias = Callable[[Entry, Entry], Entry]
# Totals the members' sums and likelihoods, if `shared=` has made them one global fit.
Join: TypeAlias = Callable[[Sums, Likelihood], tuple[Sums, Likelihood]]

# In a likelihood, √RSS counts as at least this share of √TSS. Below rounding, a smaller RSS is
# luck: it must not decide between two exact fits. A larger floor would hide real differences.
_ROUNDING_FLOOR = 1e-14


@dataclass(eq=False, repr=False)
class Score:
    """A score's formula, with what operators need to know of it. Call it with a curve."""

    formula: Callable[..., Entry]  # takes `Sums`, unless one of the flags below says otherwise
    of_residuals: bool = False  # the formula takes the residuals and their batch, so cannot stream
    counts_parameters: bool = False  # it needs the number of free parameters, and so a `Fit`
    rewards_complexity: bool = False  # it favours larger models, so `best_of` refuses it
    of_likelihood: bool = False  # the formula takes a `Likelihood` after the sums
    penalty: Penalty | None = None  # set if it is an information criterion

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
        """Return the score of each member of a batch, whose `sums` are those of `predict`.

        `solution`, if there is one, supplies the kind of noise and the units of the fit. If
        `joined` is given, an information criterion is computed from the totals that it returns.
        """
        if self.of_residuals:
            return self.formula(batch.y - predict(batch), batch)
        if self.counts_parameters and np.isnan(sums.free).all():
            raise TypeError(
                "This score counts parameters, so the fitting function must return them as numbers."
            )
        if not self.of_likelihood:
            return self.formula(sums)
        family = solution.minimized.family if solution else None
        # After a transform of y, a likelihood is taken in the fit's units. The exception is an
        # ordinary deviance, which is the RSS and stays in the caller's units as R² does.
        if (
            solution
            and "y" in solution.curves.transformed
            and (self.penalty or family or batch.xerr is not None)
        ):
            likelihood = _likelihood_in_fit_units(solution, batch, predict)
        else:
            likelihood = likelihood_of(batch, predict, family) or _gaussian_likelihood(sums, batch)
        return self.formula(
            *(joined(sums, likelihood) if joined and self.penalty else (sums, likelihood))
        )

    def __repr__(self) -> str:
        return str(vars(self)["__name__"])

    def __reduce__(self) -> str:
        return repr(self)  # pickled by name, as a function is


def score(**kind: bool) -> Callable[[Callable[..., Entry]], Score]:
    """Return a decorator that makes a formula a `Score`, with these of its flags set."""
    return lambda formula: _named(Score(formula, **kind, penalty=None), formula)


def _gaussian_likelihood(sums: Sums, batch: Batch) -> Likelihood:
    """Return the likelihood under normal noise, whose size is estimated unless it is absolute."""
    measured = cast(MeasuredSums, sums)
    rss = cast(Array, measured.residual_norm**2)
    if is_absolute(sums.weighting):
        return Likelihood(rss)
    log_weight = batch.noise.log_weight() if sums.log_weight is None else sums.log_weight
    scatter = np.maximum(measured.residual_norm, _ROUNDING_FLOOR * measured.total_norm)
    return Likelihood(rss, -log_weight, scatter)


def _likelihood_in_fit_units(solution: Solution, batch: Batch, predict: Predict) -> Likelihood:
    """Return the likelihood of y, where the noise model holds for the transformed y.

    It is the likelihood of the transformed y times the Jacobian of the transform, so it can be
    compared with that of a fit in any other units.
    """
    units, family = FitUnits(solution.curves, batch.size), solution.minimized.family
    fit_batch, predicted = units.to_fit_units(batch), units.forth(predict(batch))
    if orthogonal := likelihood_of(fit_batch, lambda points: units.forth(predict(points)), None):
        return orthogonal
    if family is None:
        likelihood = _gaussian_likelihood(
            sums_of(fit_batch, predicted, solution.sums.free), fit_batch
        )
    else:
        likelihood = family.likelihood(fit_batch, predicted)
    if family and family.absolute:  # counts have probabilities, which need no Jacobian
        return likelihood
    return likelihood._replace(constant=likelihood.constant - 2 * units.log_jacobian(batch))


def _named(made: Score, definition: Callable[..., Entry]) -> Score:
    """Give a score the name and docstring of its definition, and the signature of its call."""
    update_wrapper(made, definition)
    vars(made)["__signature__"] = inspect.signature(made.__call__)
    return made


@dataclass(frozen=True, repr=False)
class Scorer:
    """A score bound to a curve: what `score(curve)` returns. Call it with the data."""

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
        """Score the curve on these data. `weights` and the other options are as in a fit."""
        batch = read(x, y, (), options if weights is None else {"weights": weights, **options})
        for name in batch.options:
            raise unknown_keyword(name, NOISE_OPTIONS, self)
        predicted = predictions_of(self.curve, batch)[None]
        fitted = self.curve._solution if isinstance(self.curve, Fit) else None
        sums = sums_of(batch, predicted, fitted.sums.free if fitted else np.nan)
        assert sums.residual_norm is not None
        if not sums.residual_norm < np.inf:
            raise FitError(not_finite(batch, predicted, 0))

        def predict(at: Batch) -> Array:
            return predicted if at is batch else predictions_of(self.curve, at)[None]

        return float(np.asarray(self.score.of(sums, batch, predict, fitted)).item())


def predictions_of(curve: Curve, batch: Batch) -> Array:
    """Return a user's curve at the rows of a batch of one, in shape (n,).

    A `Fit` is first tried on all of x, omitted rows included, because its model may read other
    rows. If that fails or is not finite, it gets only the rows that were kept.
    """
    full_x, source = batch.origin.full_x, batch.source
    if source.outputs:
        rows, places = as_rows(batch, source.outputs)
        return source.outputs.cells_of(curve(rows.given_x(0)), rows.n).take(places)
    if full_x and source.original is None and isinstance(curve, Fit):
        with suppress(*NUMERICAL_FAILURES):
            values = as_predictions(curve(full_x.x[0]), full_x.x.shape[1])[full_x.kept[0]]
            if np.isfinite(values).all():
                return np.asarray(values)
    untouched = source.original is not None and batch.origin.rows is None
    return as_predictions(curve(source.original if untouched else batch.given_x(0)), batch.n)


@score(of_likelihood=True)
def deviance(sums: Sums, likelihood: Likelihood) -> Entry:
    """Score a curve by its deviance: `deviance(curve)(x, y, weights=None)`. Lower is better.

    This is the weighted residual sum of squares (RSS). With absolute errors it is χ², and for a
    `poisson` fit it is the Poisson deviance. In those two cases, a value near the degrees of
    freedom says that the model fits.

    Parameters
    ----------
    fitted_fn : callable
        The curve to score: a `Fit`, or any function `x -> predictions`.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    After a transform of y, an ordinary deviance is still the RSS in the original units, as R² is.

    Examples
    --------
    >>> import fitops as fo
    >>> round(fo.deviance(lambda x: 2 * x)([1, 2], [3, 1]), 9)
    10.0
    >>> round(fo.deviance(lambda x: 2 * x)([1, 2], [3, 1], yerr=0.5), 9)
    40.0
    """
    return likelihood.deviance


@score()
def rmse(sums: MeasuredSums) -> Entry:
    """Score a curve by its root mean square error: `rmse(curve)(x, y, weights=None)`.

    This is √(Σwr²/Σw) for residuals r and weights w: the size of a typical residual, in the units
    of y. To report it with a fit, use `with_scores(f, rmse=rmse)`.

    Parameters
    ----------
    fitted_fn : callable
        The curve to score: a `Fit`, or any function `x -> predictions`.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    It is a weighted mean, and is not divided by the degrees of freedom. Under `yerr` the weights
    are 1/yerr². `xerr` is accepted, but does not change them.

    Examples
    --------
    >>> import fitops as fo
    >>> fo.rmse(lambda x: 2 * x)([1, 2, 3, 4], [5, 1, 9, 5])
    3.0
    """
    return sums.residual_norm / sums.weight_norm


@score(of_residuals=True)
def mae(residuals: Array, batch: Batch) -> Entry:
    """Score a curve by its mean absolute error: `mae(curve)(x, y, weights=None)`.

    This is Σw|r|/Σw for residuals r and weights w. It is in the units of y, and outliers move it
    less than they move `rmse`. To report it with a fit, use `with_scores(f, mae=mae)`.

    Parameters
    ----------
    fitted_fn : callable
        The curve to score: a `Fit`, or any function `x -> predictions`.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`
        and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at some x.

    Notes
    -----
    It is a weighted mean, and is not divided by the degrees of freedom. Under `yerr` the weights
    are 1/yerr². `xerr` is accepted, but does not change them. It needs every residual, so
    `streamed` refuses it. It weighs each row by itself, so it refuses `ycov`.

    Examples
    --------
    >>> import fitops as fo
    >>> fo.mae(lambda x: 2 * x)([1, 2], [3, 1])
    2.0
    >>> round(fo.mae(lambda x: 2 * x)([1, 2], [3, 1], weights=[3, 1]), 9)
    1.5
    """
    root_weights = batch.noise.root_weights()
    root_weights = np.ones((1, batch.n)) if root_weights is None else root_weights
    # Scaling by the greatest first keeps the squares from overflowing.
    weights = (root_weights / root_weights.max(axis=1, keepdims=True, initial=0)) ** 2
    mean: Array = (np.abs(residuals) * weights).sum(axis=1) / weights.sum(axis=1)
    return mean


@score(counts_parameters=True, rewards_complexity=True)
def adjusted_r2(sums: MeasuredSums) -> Entry:
    """Score a fit by its adjusted R²: `adjusted_r2(fit)(x, y, weights=None)`.

    This is 1 - (1 - R²)(n - 1)/(n - p), for n rows and p free parameters. It discounts the rise in
    R² that any added parameter brings.

    Parameters
    ----------
    fitted_fn : Fit
        The fit to score. A plain curve is refused, since it cannot say how many parameters were
        free.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    It is NaN if y is constant, or if n ≤ p. `best_of` refuses it as a criterion; use `aicc` there.

    Examples
    --------
    >>> import fitops as fo
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5]
    >>> round(fo.adjusted_r2(fo.linear_fit(x, y))(x, y), 3)
    0.842
    """
    dof = np.where(sums.n > sums.free, sums.n - sums.free, np.nan)
    unexplained = sums.residual_norm / np.where(sums.total_norm > 0, sums.total_norm, np.nan)
    return 1 - unexplained**2 * (sums.n - 1) / dof


def _criterion(penalty: Penalty) -> Score:
    """Turn a penalty into the information criterion -2 log L + penalty(k, n)."""

    def formula(sums: Sums, likelihood: Likelihood) -> Entry:
        deviance, constant, scatter = likelihood
        if scatter is None:
            return deviance + constant + penalty(sums.free, sums.n)
        # The variance is estimated as RSS/n, so -2 log L has the term n log(2πe·RSS/n), and the
        # variance counts as one more parameter.
        misfit: Entry = sums.n * (
            np.log(2 * math.pi * math.e / np.float64(sums.n)) + 2 * np.log(scatter)
        )
        return misfit + constant + penalty(sums.free + 1, sums.n)

    return _named(
        Score(formula, counts_parameters=True, of_likelihood=True, penalty=penalty), penalty
    )


@_criterion
def aic(k: Entry, n: Entry) -> Entry:
    """Score a fit by Akaike's information criterion: `aic(fit)(x, y, weights=None)`.

    This is -2 log L + 2k, for likelihood L and k parameters. Use it to compare models of the same
    data, nested or not. Lower is better, and only differences mean anything.

    Parameters
    ----------
    fitted_fn : Fit
        The fit to score. A plain curve is refused, since it cannot say how many parameters were
        free.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    L is the full Gaussian likelihood, and k counts the variance as well as the p free parameters,
    as R does. With absolute errors the variance is known, and the criterion is χ² + 2p. After
    `poisson`, L is the Poisson likelihood. Under `shared=`, the score that `with_scores` reports is
    the global fit's.

    After a transform of y, L is still the likelihood of y itself: the transformed fit's, times the
    Jacobian. So fits in different units can be compared. The score is NaN if the transform has no
    derivative at some y, as `np.sqrt` has none at 0.

    A plain function's p is the count of the numbers that it returns, so it should return no
    diagnostics. The RSS counts as at least 10⁻²⁸ of the total sum of squares, so that rounding
    cannot choose between exact fits.

    Examples
    --------
    >>> import fitops as fo
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5]
    >>> line, parabola = fo.linear_fit(x, y), fo.least_squares(fo.polynomial(2))(x, y)
    >>> round(fo.aic(line)(x, y), 1), round(fo.aic(parabola)(x, y), 1)
    (19.9, 21.7)
    """
    return 2 * k


@_criterion
def aicc(k: Entry, n: Entry) -> Entry:
    """Score a fit by AIC corrected for small samples: `aicc(fit)(x, y, weights=None)`.

    This is `aic` plus 2k(k + 1)/(n - k - 1), for k parameters and n rows. It guards against the
    overfitting that `aic` allows when n is not much more than k, and is the default criterion of
    `best_of`. Lower is better.

    Parameters
    ----------
    fitted_fn : Fit
        The fit to score. A plain curve is refused, since it cannot say how many parameters were
        free.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    It is +∞ if n ≤ k + 1. k counts the variance too, unless the size of the noise is known. The
    likelihood is that of `aic`, whose notes apply.

    Examples
    --------
    >>> import fitops as fo
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5]
    >>> round(fo.aicc(fo.linear_fit(x, y))(x, y), 1)
    27.9
    """
    return np.where(n - k > 1, 2 * k * n / np.maximum(n - k - 1, 1), np.inf)


@_criterion
def bic(k: Entry, n: Entry) -> Entry:
    """Score a fit by the Bayesian information criterion: `bic(fit)(x, y, weights=None)`.

    This is -2 log L + k log n, for likelihood L, k parameters and n rows. From eight rows on it
    charges more for a parameter than `aic` does, and so favours simpler models. Lower is better.

    Parameters
    ----------
    fitted_fn : Fit
        The fit to score. A plain curve is refused, since it cannot say how many parameters were
        free.

    Returns
    -------
    callable
        A function `(x, y, weights=None, **options) -> float` that scores the curve on those data.
        `weights` are relative, and multiply squared residuals. The options are `yerr`, `xerr`,
        `ycov` and `nan_policy`, as in a fit. It raises `FitError` if the curve is not finite at
        some x.

    Notes
    -----
    k counts the variance too, unless the size of the noise is known. The likelihood is that of
    `aic`, whose notes apply.

    Examples
    --------
    >>> import fitops as fo
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5]
    >>> round(fo.bic(fo.linear_fit(x, y))(x, y), 1)
    19.8
    """
    return k * np.log(n)
