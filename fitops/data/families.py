"""Noise that depends on the curve: its variance is a function of the mean, or it lies in x too."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.data.noise import Sigmas
from fitops.support.arrays import EPSILON, Array, hypot, norm
from fitops.support.errors import FitError

Predict: TypeAlias = Callable[[Batch], Array]
_RIVAL_STEPS = 6
_MOST_STEPS, _NEAR = 100, 1e-9  # toward the nearest point of a curve; and how near, in xerr


class Likelihood(NamedTuple):
    """Of each member, as sums that add up over members. Without `scatter`, the noise is known."""

    deviance: Array
    constant: Array | float = 0.0  # -2 log L, less the part that the misfit decides
    scatter: Array | None = None  # the root of the weighted RSS, from which its size is estimated


@dataclass(frozen=True)
class Family:
    """The variance of a reading is in proportion to a function of the curve's value there."""

    absolute: ClassVar[bool] = False
    function: Callable[[Array], object] = field(compare=False)  # a frozen copy
    name: str = ""  # of that function

    def variance(self, mean: Array) -> Array:
        flat = np.asarray(self.function(np.array(mean).reshape(-1)), float)
        if flat.shape not in ((), (np.size(mean),)):
            raise FitError(
                f"The variance must have a value for each prediction, not shape {flat.shape}."
            )
        return np.broadcast_to(flat, np.size(mean)).reshape(np.shape(mean))

    def likelihood(self, batch: Batch, predicted: Array) -> Likelihood:
        residuals, variance = batch.weighted(batch.y - predicted), self.variance(predicted)
        constant = np.log(variance).sum(axis=1) - batch.noise.log_weight()
        return Likelihood(norm(residuals) ** 2, constant, norm(residuals / np.sqrt(variance)))


@dataclass(frozen=True)
class Counts(Family):
    absolute = True
    function: Callable[[Array], object] = field(default=np.abs, compare=False)

    def deviance(self, batch: Batch, predicted: Array) -> Array:
        y = batch.y
        terms = np.where(y > 0, y * np.log(y / predicted), 0.0) - (y - predicted)
        return 2 * _weighted_sum(np.where(predicted < 0, np.nan, terms), batch)

    def likelihood(self, batch: Batch, predicted: Array) -> Likelihood:
        values, which = np.unique(batch.y, return_inverse=True)
        perfect = np.array(
            [math.lgamma(v + 1) + v - v * math.log(v) if v > 0 else 0.0 for v in values.tolist()]
        )
        constant = 2 * _weighted_sum(perfect[which].reshape(batch.y.shape), batch)
        return Likelihood(self.deviance(batch, predicted), constant)


def _weighted_sum(terms: Array, batch: Batch) -> Array:
    weights = batch.noise.weights()
    return np.asarray((terms if weights is None else terms * weights).sum(axis=1))


def likelihood_of(batch: Batch, predict: Predict, family: Family | None) -> Likelihood | None:
    """None if the ordinary sums of squares say it all."""
    if family:
        return family.likelihood(batch, predict(batch))
    if batch.noise.xerr is None:
        return None
    near = batch.x
    for step in range(_MOST_STEPS):
        moved = toward_curve(batch, predict, nearest(batch, predict, near) if step == 1 else near)
        near, before = moved.x, near
        if not (np.abs(near - before) > _NEAR * batch.noise.xerr + np.spacing(near)).any() and step:
            break
    return Likelihood(norm(moved.weighted(moved.y - predict(moved))) ** 2)


def nearest(batch: Batch, predict: Predict, near: Array) -> Array:
    """Where a curve bends within a row's errors, its other flank may be nearer than `near` is."""
    xerr, yerr = batch.noise.xerr, batch.noise.values
    assert xerr is not None
    assert yerr is not None
    below, middle, above = (_values(batch, predict, near + side * xerr) for side in (-1, 0, 1))
    if not (np.abs(above - 2 * middle + below) > 0.1 * hypot(yerr, (above - below) / 2)).any():
        return near

    def distance(at: Array) -> Array:
        along_x = np.where(at == batch.x, 0.0, (at - batch.x) / xerr)
        return np.asarray(np.hypot(along_x, (batch.y - _values(batch, predict, at)) / yerr))

    reach = np.minimum(distance(near), 3) * xerr
    found = []
    for rival in (near, batch.x - reach, batch.x + reach):
        for _ in range(_RIVAL_STEPS):
            rival = toward_curve(batch, predict, rival).x
        found.append(rival)
    return np.asarray(
        np.choose(np.nan_to_num([*map(distance, found)], nan=np.inf).argmin(axis=0), found)
    )


def _values(batch: Batch, predict: Predict, x: Array) -> Array:
    return predict(
        batch._replace(x=x, source=batch.source._replace(original=None)).with_origin(full_x=None)
    )


def toward_curve(batch: Batch, predict: Predict, near: Array) -> Batch:
    """Data without errors in x whose fit is a step toward the orthogonal one.

    Each x moves from `near` toward its nearest point on the curve, y slides with it along the
    tangent, and the error in x becomes one in y by the slope there.
    """
    xerr, yerr = batch.noise.xerr, batch.noise.values
    assert xerr is not None
    assert yerr is not None
    step = (near + np.maximum(1e-3 * xerr, 64 * EPSILON * np.abs(near))) - near
    source = batch.source._replace(original=None)
    below, middle, above = (_values(batch, predict, x) for x in (near - step, near, near + step))
    # From here on, distances along x are in units of xerr.
    steps, exact = xerr / step, xerr == 0
    slope, bend = (above - below) * (steps / 2), (above - 2 * middle + below) * steps * steps
    away = (batch.x - near) / xerr
    if exact.any():  # there the curve need not be defined on either side
        slope, bend, away = (np.where(exact, 0.0, own) for own in (slope, bend, away))
    miss, variance = batch.y - middle, yerr * yerr + slope * slope
    move = away + slope * (miss - slope * away) / variance
    move = (move / np.maximum(1 - bend * miss / variance, 0.5)).clip(-2, 2)  # Newton's step
    slope += bend * move
    noise = Sigmas(hypot(yerr, slope))
    y = batch.y - slope * (away - move)
    return batch._replace(x=near + move * xerr, y=y, noise=noise, source=source).with_origin(
        full_x=None
    )
