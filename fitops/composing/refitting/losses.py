"""Robust losses, and the scale that they are measured in."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.fit_units import FitUnits
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import EPSILON, Array
from fitops.support.errors import require_choice
from fitops.support.expression import show

Elementwise: TypeAlias = Callable[[Array], Array]
_HUBER, _BISQUARE = 1.345, 4.685  # each keeps 95% efficiency on normal noise
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute values
_REACH = np.geomspace(1e-3, 1e12, 20_000)  # the residuals, in scales, at which a user's ψ is summed


class Loss(NamedTuple):
    rho: Elementwise
    psi: Elementwise  # the derivative of rho
    slope: Elementwise  # and of psi


def _inside(u: Array) -> Array:
    return np.asarray(1 - np.minimum(np.abs(u) / _BISQUARE, 1) ** 2)


def _huber_psi(u: Array) -> Array:
    return u.clip(-_HUBER, _HUBER)


LOSSES = {
    "huber": Loss(
        lambda u: _huber_psi(u) * (u - _huber_psi(u) / 2),
        _huber_psi,
        lambda u: 1.0 * (np.abs(u) <= _HUBER),
    ),
    "bisquare": Loss(
        lambda u: _BISQUARE**2 / 6 * (1 - _inside(u) ** 3),
        lambda u: u * _inside(u) ** 2,
        lambda u: _inside(u) * (5 * _inside(u) - 4),
    ),
}


def read_loss(loss: object) -> Loss:
    """By name, or from a user's ψ, whose own scale does not matter."""
    if not callable(loss):
        require_choice("Unless it is a function ψ, loss", loss, LOSSES)
        return LOSSES[str(loss)]
    steepness = _steepness_of(loss)

    def psi(u: Array) -> Array:
        return np.asarray(np.divide(loss(u.copy()), steepness))

    return Loss(lambda u: _integral(psi, u), psi, lambda u: (psi(u + 1e-6) - psi(u - 1e-6)) / 2e-6)


def _steepness_of(psi: Callable[[Array], object]) -> float:
    u = np.outer([-1, 1], np.geomspace(1e-3, 30, 20))
    with np.errstate(all="ignore"):
        try:
            weights = np.asarray(psi(u.copy()), float) / u
        except (TypeError, ValueError) as error:
            raise TypeError(f"The loss {show(psi)} must accept arrays, as np.tanh does.") from error
    if not ((weights >= 0).all() and 0 < weights.max() <= 2 * weights[:, 0].max()):
        raise ValueError(
            f"The loss {show(psi)} is no ψ function: ψ(u) has the sign of u, and is steepest near "
            "0, as np.tanh is. Give the derivative of the loss, not the loss or its weights."
        )
    return float(weights[:, 0].max())


def _integral(psi: Elementwise, u: Array) -> Array:
    reach = np.r_[0, _REACH]
    heights = np.abs(psi(np.outer([-1, 1], reach)))
    totals = np.cumsum((heights[:, 1:] + heights[:, :-1]) / 2 * np.diff(reach), axis=1)
    below, above = (np.interp(np.abs(u), reach, np.r_[0, side]) for side in totals)
    return np.where(u < 0, below, above)


def scale_of(residuals: Array, ignored: Array | None = None) -> Array:
    """median|r| / 0.6745 for each member, over the rows that are not `ignored`."""
    sizes, middle = np.abs(residuals), (residuals.shape[1] - 1) // 2
    if ignored is not None:
        return np.asarray(
            np.nanmedian(np.where(ignored, np.nan, sizes), axis=1) / _MEDIAN_OF_NORMAL
        )
    sizes.partition(middle, axis=1)
    upper = sizes[:, middle + 1 :].min(axis=1) if sizes.shape[1] % 2 == 0 else sizes[:, middle]
    return np.asarray((sizes[:, middle] + upper) / 2 / _MEDIAN_OF_NORMAL)


def rounding_of(y: Array) -> Array:
    """Of y in the units of the residuals."""
    some_rows = np.abs(y[:, :: 1 + y.shape[1] // 64])
    large: Array = np.sort(some_rows, axis=1)[:, 3 * some_rows.shape[1] // 4]
    return 16 * EPSILON * large + 1e-300


def rival_losses(loss: Loss, batch: Batch, solutions: list[Solution]) -> list[Array]:
    """Each solution's total loss for each member, at the least of their scales."""
    residuals = [_comparable_residuals(solution, batch) for solution in solutions]
    least = np.fmin.reduce([*map(scale_of, residuals)])
    scale = np.fmax(least, rounding_of(batch.weighted(batch.y)))[:, None]
    return [loss.rho(own / scale).sum(axis=1) for own in residuals]


def _comparable_residuals(solution: Solution, batch: Batch) -> Array:
    """In the units of the fit, but of the size that they have in y's.

    As Box and Cox do, it divides by the geometric mean of the transform's slope.
    """
    units = FitUnits(solution.curves, batch.size)
    moved = units.entered(batch)
    residuals = moved.weighted(moved.y - units.forth(solution.predict(batch)))
    return np.asarray(residuals / np.exp(units.log_jacobian(batch) / batch.n)[:, None])


def skew_offsets(loss: Loss, means: Array, nearer: bool) -> Array:
    """What to add to counts of these means, for their pulls to cancel.

    Counts are skewed, so a loss cuts more from above than from below. One that is brought `nearer`
    is measured in its own root, and not in the mean's.
    """
    counts = np.arange(2 * means.max() + 20)[:, None]
    log_factorials = np.log(counts.clip(1)).cumsum(axis=0)
    chances, offsets = np.exp(counts * np.log(means) - means - log_factorials), np.zeros(len(means))
    for _ in range(6):
        deviation = np.sqrt(np.maximum((counts + offsets) * nearer, means))
        u = (counts + offsets - means) / deviation
        pull, slope = loss.psi(u) * deviation, loss.slope(u)
        offsets -= (chances * pull).sum(axis=0) / (chances * slope).sum(axis=0)
    return offsets


def empty_bins(y: Array) -> Array | None:
    """Flags the rows of counts that mostly have one value, such as 0; None if there are none.

    A curve can fit those exactly, and a scale taken from them would collapse. Constant data with
    outliers is told from counts by the values one step away, of which counts have several.
    """
    some_rows = np.sort(y[:, :: 1 + y.shape[1] // 64], axis=1)
    third = some_rows.shape[1] // 3
    flags = np.zeros(y.shape, bool)
    for member in np.flatnonzero(
        (some_rows[:, third:] == some_rows[:, : -third or None]).any(axis=1)
    ):
        values, counts = np.unique(y[member], return_counts=True)
        if len(values) > 2 and counts.max() >= 0.45 * y.shape[1]:
            steps = np.abs(values - values[counts.argmax()]) / np.diff(values).min()
            neighbours = counts[(steps > 0.5) & (steps < 2.5)].sum()
            if np.allclose(steps, steps.round()) and neighbours > 1:
                flags[member] = y[member] == values[counts.argmax()]
    return flags if flags.any() else None
