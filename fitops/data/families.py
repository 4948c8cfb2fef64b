"""Noise that depends on the fitted curve: variance functions, Poisson counts and errors in x.

A `Family` is, as in a generalised linear model, a rule that gives the variance of a reading from
its mean. The operators `poisson` and `reweighted` fit by iteratively reweighted least squares
(IRLS); the family supplies the variance for that, and the `Likelihood` for deviance, AIC and BIC.

Errors in x call for orthogonal distance regression, which minimises

    χ² = sum(((x - t) / xerr)**2 + ((y - f(t)) / yerr)**2)

over the parameters of f and over each row's *foot point* t, where the curve is nearest to that row.
ODRPACK solves for both together. Here they alternate, so that any fitter can be used.
`linearized_at_foot_points` takes one Newton step in every t, and linearises f there. That leaves an
ordinary weighted fit, with the effective variance yerr**2 + (f'(t) * xerr)**2. Since the distance
to a bent curve can have several local minima, `best_foot_points` looks for better foot points by
multistart. The loop around these steps is in `composing/refitting/orthogonal.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.data.noise import Sigmas
from fitops.support.arrays import EPSILON, Array, hypot, norm
from fitops.support.errors import FitError

Predict: TypeAlias = Callable[[Batch], Array]  # gives the curve at a batch's x, as (members, n)

# For a likelihood, foot points are refined until none moves by more than `_FOOT_TOLERANCE` times
# its xerr, or for `_MAX_FOOT_STEPS` steps. Stopping sooner overstates χ²; each further step costs
# three evaluations of the curve.
_MAX_FOOT_STEPS, _FOOT_TOLERANCE = 100, 1e-9
# Newton steps from each start of the multistart. With fewer, the starts may be compared before they
# have settled; more cost evaluations.
_STEPS_PER_START = 6
# The multistart runs only if the curve's second difference over ±xerr exceeds this share of some
# row's effective error. A larger share misses nearer foot points, and a smaller one searches curves
# that are as good as straight.
_BEND_THRESHOLD = 0.1
# The further starts lie at most this many xerr from x. Starting further out could find remoter
# foot points, but could also pass over near ones.
_MAX_REACH = 3
# The step of the central differences, in xerr. A longer one adds truncation error, and a shorter
# one adds rounding error, above all to the second derivative.
_DIFFERENCE_STEP = 1e-3
# A Newton step is safeguarded in two ways. Its Hessian is at least this share of the Gauss-Newton
# one, so that it stays positive; and it moves at most `_MAX_MOVE` xerr. Looser limits let it
# overshoot, and tighter ones slow its convergence.
_MIN_HESSIAN_RATIO, _MAX_MOVE = 0.5, 2


class Likelihood(NamedTuple):
    """The parts of each member's likelihood L, from which deviance, AIC and BIC are made.

    If the size of the noise is known, `scatter` is None and -2 log L is `deviance + constant`.
    Otherwise the size is estimated, and -2 log L is `n * log(2πe * scatter**2 / n) + constant`.
    Over members, `deviance`, `constant` and the square of `scatter` add up.
    """

    deviance: Array
    constant: Array | float = 0.0  # the terms of -2 log L that do not measure the misfit
    scatter: Array | None = None  # the root of the weighted residual sum of squares


@dataclass(frozen=True)
class Family:
    """Gaussian noise whose variance is in proportion to `function` of the curve's value."""

    absolute: ClassVar[bool] = False  # whether `function` is the variance itself, with no factor
    function: Callable[[Array], object] = field(compare=False)  # a frozen copy of the user's
    name: str = ""  # how that function is printed

    def variance(self, mean: Array) -> Array:
        """Return the variance at each mean, in its shape. The function is given a flat copy."""
        flat = np.asarray(self.function(np.array(mean).reshape(-1)), float)
        if flat.shape not in ((), (np.size(mean),)):
            raise FitError(
                f"The variance must have a value for each prediction, not shape {flat.shape}."
            )
        return np.broadcast_to(flat, np.size(mean)).reshape(np.shape(mean))

    def likelihood(self, batch: Batch, predicted: Array) -> Likelihood:
        """Return the likelihood of `batch.y`, given the (members, n) `predicted` means."""
        residuals, variance = batch.weighted(batch.y - predicted), self.variance(predicted)
        constant = np.log(variance).sum(axis=1) - batch.noise.log_weight()
        return Likelihood(norm(residuals) ** 2, constant, norm(residuals / np.sqrt(variance)))


@dataclass(frozen=True)
class Counts(Family):
    """The Poisson family, whose variance is its mean. A weight counts its row so many times."""

    absolute = True
    function: Callable[[Array], object] = field(default=np.abs, compare=False)

    def deviance(self, batch: Batch, predicted: Array) -> Array:
        """Return each member's Poisson deviance, 2 Σ (y log(y/μ) - (y - μ)); NaN if any μ < 0."""
        y = batch.y
        terms = np.where(y > 0, y * np.log(y / predicted), 0.0) - (y - predicted)
        return 2 * _weighted_sum(np.where(predicted < 0, np.nan, terms), batch)

    def likelihood(self, batch: Batch, predicted: Array) -> Likelihood:
        counts, inverse = np.unique(batch.y, return_inverse=True)
        # This is -log L of each distinct count under the saturated model, whose mean is that count.
        saturated = np.array(
            [math.lgamma(v + 1) + v - v * math.log(v) if v > 0 else 0.0 for v in counts.tolist()]
        )
        constant = 2 * _weighted_sum(saturated[inverse].reshape(batch.y.shape), batch)
        return Likelihood(self.deviance(batch, predicted), constant)


def _weighted_sum(terms: Array, batch: Batch) -> Array:
    weights = batch.noise.weights()
    return np.asarray((terms if weights is None else terms * weights).sum(axis=1))


def likelihood_of(batch: Batch, predict: Predict, family: Family | None) -> Likelihood | None:
    """Return the likelihood of the curve `predict`, under a family or under errors in x.

    With neither, return None: the likelihood then follows from the ordinary sums of squares.
    """
    if family:
        return family.likelihood(batch, predict(batch))
    if batch.noise.xerr is None:
        return None
    foot = batch.x
    for step in range(_MAX_FOOT_STEPS):
        # The multistart runs once, after a first step has brought the foot points near the curve.
        linearized = linearized_at_foot_points(
            batch, predict, best_foot_points(batch, predict, foot) if step == 1 else foot
        )
        foot, previous = linearized.x, foot
        moving = np.abs(foot - previous) > _FOOT_TOLERANCE * batch.noise.xerr + np.spacing(foot)
        if not moving.any() and step:
            break
    return Likelihood(norm(linearized.weighted(linearized.y - predict(linearized))) ** 2)


def best_foot_points(batch: Batch, predict: Predict, foot: Array) -> Array:
    """Return the best foot point for each row, from three starts: `foot`, and either side of x.

    Where the curve bends within a row's errors, as at a peak, its other flank may be nearer than
    the local minimum at `foot`. If it does so in no row, `foot` is returned as it is.
    """
    xerr, yerr = batch.noise.xerr, batch.noise.values
    assert xerr is not None
    assert yerr is not None
    below, middle, above = (_curve_at(batch, predict, foot + side * xerr) for side in (-1, 0, 1))
    bend, effective_error = np.abs(above - 2 * middle + below), hypot(yerr, (above - below) / 2)
    if not (bend > _BEND_THRESHOLD * effective_error).any():
        return foot

    def distance(at: Array) -> Array:
        along_x = np.where(at == batch.x, 0.0, (at - batch.x) / xerr)
        return np.asarray(np.hypot(along_x, (batch.y - _curve_at(batch, predict, at)) / yerr))

    # A point that is nearer than the present foot point cannot be further than that along x.
    reach = np.minimum(distance(foot), _MAX_REACH) * xerr
    candidates = []
    for candidate in (foot, batch.x - reach, batch.x + reach):
        for _ in range(_STEPS_PER_START):
            candidate = linearized_at_foot_points(batch, predict, candidate).x
        candidates.append(candidate)
    best = np.nan_to_num([*map(distance, candidates)], nan=np.inf).argmin(axis=0)
    return np.asarray(np.choose(best, candidates))


def _curve_at(batch: Batch, predict: Predict, x: Array) -> Array:
    """Return the curve at other `x`, dropping what the batch remembers of the user's x."""
    return predict(
        batch._replace(x=x, source=batch.source._replace(original=None)).with_origin(full_x=None)
    )


def linearized_at_foot_points(batch: Batch, predict: Predict, foot: Array) -> Batch:
    """Take one Newton step from the foot points `foot`, and return the linearised problem there.

    The result has no errors in x, and fitting it is a step toward the orthogonal fit. Its x is the
    new foot points. Its y is the measured y, slid to those points parallel to the curve's tangent.
    Its errors are the roots of the effective variances.
    """
    xerr, yerr = batch.noise.xerr, batch.noise.values
    assert xerr is not None
    assert yerr is not None
    # The step is never lost in the rounding of x. Adding and subtracting x rounds it to the step
    # that is really taken.
    step = (foot + np.maximum(_DIFFERENCE_STEP * xerr, 64 * EPSILON * np.abs(foot))) - foot
    source = batch.source._replace(original=None)
    below, middle, above = (_curve_at(batch, predict, x) for x in (foot - step, foot, foot + step))
    # From here on, distances along x are in units of xerr.
    per_xerr, exact = xerr / step, xerr == 0
    slope = (above - below) * (per_xerr / 2)
    curvature = (above - 2 * middle + below) * per_xerr * per_xerr
    x_residual = (batch.x - foot) / xerr
    if exact.any():  # An exact x stays put, and the curve need not be defined on either side of it.
        slope, curvature, x_residual = (
            np.where(exact, 0.0, term) for term in (slope, curvature, x_residual)
        )
    y_residual, effective_variance = batch.y - middle, yerr * yerr + slope * slope
    # The Gauss-Newton step goes to the nearest point of the tangent. Dividing it by the ratio of
    # the full Hessian to the Gauss-Newton one makes it Newton's step.
    move = x_residual + slope * (y_residual - slope * x_residual) / effective_variance
    hessian_ratio = np.maximum(1 - curvature * y_residual / effective_variance, _MIN_HESSIAN_RATIO)
    move = (move / hessian_ratio).clip(-_MAX_MOVE, _MAX_MOVE)
    slope += curvature * move  # at the new foot point
    noise = Sigmas(np.asarray(hypot(yerr, slope)))
    y = batch.y - slope * (x_residual - move)
    return batch._replace(x=foot + move * xerr, y=y, noise=noise, source=source).with_origin(
        full_x=None
    )
