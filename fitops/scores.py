"""Scores. Each is written once, over sums that either predictions or a summary can supply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fitops.arrays import Array, Entry
from fitops.batch import Batch
from fitops.calculus.evaluators import as_predictions
from fitops.errors import FitError, require_callable
from fitops.expression import show_call
from fitops.inputs.gate import read
from fitops.models import Model
from fitops.noise import is_absolute
from fitops.results.fit import Fit
from fitops.solution import Sums, not_finite, sums_of

Curve: TypeAlias = Callable[[Any], Any]
Score: TypeAlias = Callable[[Any], Callable[..., Any]]
S = TypeVar("S", bound=Score)


class Rule(NamedTuple):
    """How to work a score out for a whole batch: from sums if possible, else from residuals."""

    of_sums: Callable[[Sums], Entry] | None = None
    of_residuals: Callable[[Array, Batch], Entry] | None = None
    counts_parameters: bool = False
    penalty: Callable[[Entry, Entry], Entry] | None = None  # an information criterion's, of (k, n)
    rewards_complexity: bool = False

    def defines(self, score: S) -> S:
        """Decorate a score, so that operators can work it out by this rule."""
        score.rule = self  # type: ignore[attr-defined]
        return score


def rule_of(score: Any) -> Rule | None:
    # functools.wraps copies attributes to a wrapper, which may well compute something else.
    return None if hasattr(score, "__wrapped__") else getattr(score, "rule", None)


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
        if self._rule.counts_parameters and not isinstance(self.curve, Fit):
            raise TypeError(f"{self} needs a Fit, which knows how many parameters are free.")

    @property
    def _rule(self) -> Rule:
        return self.score.rule  # type: ignore[attr-defined, no-any-return]

    def __repr__(self) -> str:
        return show_call(self.score.__name__, self.curve)

    @np.errstate(all="ignore")
    def __call__(
        self, x: Any, y: Any, weights: Any = None, *, yerr: Any = None, nan_policy: str = "raise"
    ) -> float:
        """Score the curve on this data."""
        plain = weights is None and yerr is None and nan_policy == "raise"
        batch = read(
            x, y, (), {} if plain else {"weights": weights, "yerr": yerr, "nan_policy": nan_policy}
        )
        untouched = batch.source.original is not None and batch.rows is None
        given = batch.source.original if untouched else batch.given_x(0)
        predicted = as_predictions(self.curve(given), batch.n)[None]
        free = self.curve._solution.sums.free if isinstance(self.curve, Fit) else np.nan
        sums = sums_of(batch, predicted, free)
        if not sums.residual_norm < np.inf:
            raise FitError(not_finite(batch, predicted, 0))
        return float(np.asarray(evaluate(self._rule, sums, batch, lambda: predicted)).item())


def evaluate(rule: Rule, sums: Sums, batch: Batch, predicted: Callable[[], Array]) -> Entry:
    if rule.of_residuals:
        return rule.of_residuals(batch.y - predicted(), batch)
    assert rule.of_sums
    if rule.counts_parameters and np.isnan(sums.free).all():
        raise TypeError(
            "This score counts parameters, so the fitting function must return them as numbers."
        )
    if rule.penalty and sums.log_weight is None:
        sums = sums._replace(log_weight=batch.noise.log_weight())
    return rule.of_sums(sums)


def explained_share(sums: Sums) -> Entry:
    """R². The last term is 0, or NaN when y is constant."""
    unexplained = sums.residual_norm / sums.total_norm
    return 1.0 - unexplained * unexplained + 0.0 / sums.total_norm


def _adjusted_share(sums: Sums) -> Entry:
    dof = sums.n - sums.free
    return 1 - (1 - explained_share(sums)) * (sums.n - 1) / np.where(dof > 0, dof, np.nan)


def _mean_absolute(residuals: Array, batch: Batch) -> Entry:
    roots = batch.noise.roots()
    shares = (
        np.ones(batch.n)
        if roots is None
        else (roots / roots.max(axis=1, keepdims=True, initial=0)) ** 2
    )
    return (np.abs(residuals) * shares).sum(axis=1) / shares.sum(axis=-1)


def _criterion(penalty: Callable[[Entry, Entry], Entry]) -> Rule:
    def value(sums: Sums) -> Entry:
        if is_absolute(sums.weighting):
            return sums.residual_norm**2 + penalty(sums.free, sums.n)
        # Below rounding, a smaller RSS is luck: it must not decide between two exact fits.
        residual_norm = np.maximum(sums.residual_norm, 1e-14 * sums.total_norm)
        deviance = sums.n * (
            np.log(2 * np.pi * np.e / np.float64(sums.n)) + 2 * np.log(residual_norm)
        )
        return deviance - sums.log_weight + penalty(sums.free + 1, sums.n)

    return Rule(value, counts_parameters=True, penalty=penalty)


@Rule(lambda sums: sums.residual_norm / sums.weight_norm).defines
def rmse(fitted_fn: Curve) -> Scorer:
    """Score a curve by its root mean square error, a weighted mean if there are weights.

    >>> rmse(lambda x: 2 * x)([1, 2, 3, 4], [5, 1, 9, 5])
    3.0
    """
    return Scorer(rmse, fitted_fn)


@Rule(of_residuals=_mean_absolute).defines
def mae(fitted_fn: Curve) -> Scorer:
    """Score a curve by its mean absolute error, a weighted mean if there are weights.

    >>> mae(lambda x: 2 * x)([1, 2], [3, 1])
    2.0
    """
    return Scorer(mae, fitted_fn)


@Rule(_adjusted_share, counts_parameters=True, rewards_complexity=True).defines
def adjusted_r2(fit: Fit) -> Scorer:
    """Score a `Fit` by 1 - (1 - R²)(n - 1)/(n - p), p being its free parameters."""
    return Scorer(adjusted_r2, fit)


@_criterion(lambda k, n: 2 * k).defines
def aic(fit: Fit) -> Scorer:
    """Score a `Fit` by Akaike's criterion, -2 log L + 2k. Lower is better.

    L is the full Gaussian likelihood and k counts the variance, as in R. With `yerr` the variance
    is known, and the criterion is χ² + 2p.
    """
    return Scorer(aic, fit)


@_criterion(lambda k, n: np.where(n - k > 1, 2 * k * n / np.maximum(n - k - 1, 1), np.inf)).defines
def aicc(fit: Fit) -> Scorer:
    """Score a `Fit` by `aic` plus 2k(k + 1)/(n - k - 1), for small samples; +∞ if n ≤ k + 1."""
    return Scorer(aicc, fit)


@_criterion(lambda k, n: k * np.log(n)).defines
def bic(fit: Fit) -> Scorer:
    """Score a `Fit` by the Bayesian criterion: as `aic`, with k log n in place of 2k."""
    return Scorer(bic, fit)
