"""The loss functions of robust regression (M-estimators), and the scale of the residuals.

An M-estimate minimises Σ ρ(u) in place of Σ u² / 2, where u is a residual divided by a robust
estimate s of the noise's standard deviation. The derivative ψ = ρ′ is the influence function: how
hard a residual pulls on the curve. Least squares has ψ(u) = u, so one outlier can pull without
limit. Two losses are built in:

    Huber's            ψ(u) = u, clipped to ±c                        c = 1.345
    Tukey's bisquare   ψ(u) = u (1 - (u / c)²)² within ±c, else 0     c = 4.685

A user may give any other ψ, from which ρ and ψ′ are found numerically. The scale is
s = median|r| / 0.6745: the median absolute deviation (MAD), taken about zero and not about the
residuals' median. The iteration that uses all this is in `operators/robust.py`.

The textbook assumes continuous, symmetric noise. These functions serve where that fails:

- `rounding_of` gives a floor for s, which would be zero if most rows were fitted exactly.
- `modal_rows` finds the rows to leave out of s when y is counts that are mostly equal.
- `skew_offsets` removes the bias that a symmetric loss has on Poisson counts.

`total_losses` compares several fits to the same data by their total loss. Arrays of residuals or
of y have shape (members, n), where a member is one curve of the batch. They are *whitened* if they
are scaled so that every row's noise has the same size.
"""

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

# The usual tuning constants c, each of which gives 95% of the efficiency of least squares on normal
# noise. A smaller c resists outliers better, and a larger one loses less on clean data.
_HUBER, _BISQUARE = 1.345, 4.685
# The median of |z| for standard normal z. Dividing by it turns a MAD into a standard deviation.
_MEDIAN_OF_NORMAL = 0.6745
# The values of |u| at which a user's ψ is tabulated for its integral, which is constant beyond the
# last. More points would be more accurate, and slow every evaluation of ρ.
_INTEGRATION_GRID = np.geomspace(1e-3, 1e12, 20_000)
# Rough statistics of y come from at most this many evenly spaced rows. More would be steadier, and
# slower to sort.
_SAMPLED_ROWS = 64
# Steps of Newton's method in `skew_offsets`. Fewer would leave some of the bias, and each costs a
# sum over all counts for every mean.
_NEWTON_STEPS = 6
# The share of rows with one value at which `modal_rows` flags them. At a half the median residual
# can be zero, and it is already too small a little below that. A much lower share would drop rows
# from a scale that was sound.
_DOMINANT_SHARE = 0.45


class Loss(NamedTuple):
    """A loss and its first two derivatives, as functions of the scaled residual u."""

    rho: Elementwise  # ρ, the loss itself
    psi: Elementwise  # ψ = ρ′, the influence function
    psi_prime: Elementwise  # ψ′, which the standard errors of an M-estimate need


def _bisquare_taper(u: Array) -> Array:
    """1 - (u / c)² within the bisquare's cut-off c, and 0 beyond. Its square is the weight."""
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
        lambda u: _BISQUARE**2 / 6 * (1 - _bisquare_taper(u) ** 3),
        lambda u: u * _bisquare_taper(u) ** 2,
        lambda u: _bisquare_taper(u) * (5 * _bisquare_taper(u) - 4),
    ),
}


def read_loss(loss: object) -> Loss:
    """The loss that has this name, or the one that has a user's function as its ψ.

    A user's ψ is divided by its slope at zero. That changes no estimate, and makes small residuals
    count as they do in least squares.
    """
    if not callable(loss):
        require_choice("Unless it is a function ψ, loss", loss, LOSSES)
        return LOSSES[str(loss)]
    slope_at_zero = _slope_at_zero(loss)

    def psi(u: Array) -> Array:
        return np.asarray(np.divide(loss(u.copy()), slope_at_zero))

    # ψ′ is a central difference. A longer step would blur a corner of ψ, and a shorter one would
    # lose digits to rounding.
    return Loss(lambda u: _integral(psi, u), psi, lambda u: (psi(u + 1e-6) - psi(u - 1e-6)) / 2e-6)


def _slope_at_zero(psi: Callable[[Array], object]) -> float:
    """ψ′(0) of a user's function, after checking that it has the shape of an influence function.

    The weights ψ(u) / u are sampled on both sides of zero. None may be negative, which catches a
    loss or a weight function given by mistake, since those are even. Nor may any be more than twice
    the weight next to zero, since ψ would then favour large residuals.
    """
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
    """ρ(u), as the integral of ψ from 0 to u, interpolated in a table made by the trapezium rule.

    Each side of zero has its own table, since a user's ψ need not be symmetric.
    """
    grid = np.r_[0, _INTEGRATION_GRID]
    heights = np.abs(psi(np.outer([-1, 1], grid)))
    integrals = np.cumsum((heights[:, 1:] + heights[:, :-1]) / 2 * np.diff(grid), axis=1)
    below, above = (np.interp(np.abs(u), grid, np.r_[0, side]) for side in integrals)
    return np.where(u < 0, below, above)


def mad_scale(residuals: Array, ignored: Array | None = None) -> Array:
    """The robust scale median|r| / 0.6745 of each member, over the rows that are not `ignored`."""
    sizes, middle = np.abs(residuals), (residuals.shape[1] - 1) // 2
    if ignored is not None:
        return np.asarray(
            np.nanmedian(np.where(ignored, np.nan, sizes), axis=1) / _MEDIAN_OF_NORMAL
        )
    # This is the median by one partition in place, which is quicker than np.median.
    sizes.partition(middle, axis=1)
    upper = sizes[:, middle + 1 :].min(axis=1) if sizes.shape[1] % 2 == 0 else sizes[:, middle]
    return np.asarray((sizes[:, middle] + upper) / 2 / _MEDIAN_OF_NORMAL)


def rounding_of(y: Array) -> Array:
    """For each member, the size below which a residual is only rounding error. `y` is whitened.

    It is 16 ε times the upper quartile of |y|, which an outlier cannot inflate as it would the
    maximum. A smaller multiple would take rounding for signal, and a larger would hide real
    residuals. It is never zero, so it is safe to divide by.
    """
    sample = np.abs(y[:, :: 1 + y.shape[1] // _SAMPLED_ROWS])
    upper_quartile: Array = np.sort(sample, axis=1)[:, 3 * sample.shape[1] // 4]
    return 16 * EPSILON * upper_quartile + 1e-300


def total_losses(loss: Loss, batch: Batch, solutions: list[Solution]) -> list[Array]:
    """Σ ρ(u) of each of several fits to one batch, as an array (members,) for each fit.

    All are measured at the smallest of their scales. At its own scale, a poor fit would look as
    good as any other, since its scale grows with its residuals.
    """
    residuals = [_comparable_residuals(solution, batch) for solution in solutions]
    least_scale = np.fmin.reduce([*map(mad_scale, residuals)])
    scale = np.fmax(least_scale, rounding_of(batch.weighted(batch.y)))[:, None]
    return [loss.rho(of_one_fit / scale).sum(axis=1) for of_one_fit in residuals]


def _comparable_residuals(solution: Solution, batch: Batch) -> Array:
    """Whitened residuals that can be compared between fits with different transforms of y.

    They are taken in the units that the fit was made in. As in Box and Cox's method, they are then
    divided by the geometric mean of the transform's derivative, which gives them the size of y's.
    """
    units = FitUnits(solution.curves, batch.size)
    transformed = units.to_fit_units(batch)
    residuals = transformed.weighted(transformed.y - units.forth(solution.predict(batch)))
    return np.asarray(residuals / np.exp(units.log_jacobian(batch) / batch.n)[:, None])


def skew_offsets(loss: Loss, means: Array, damped: bool) -> Array:
    """The offset δ to add to Poisson counts of each mean μ, for a robust fit to be unbiased.

    Counts are skewed to the right, so a symmetric loss trims more from above than from below, and
    the fitted mean comes out low. δ corrects that (it restores Fisher consistency) by solving

        Σₖ P(k | μ) · σ · ψ((k + δ - μ) / σ) = 0

    where P is the Poisson probability of the count k, and σ = √μ. Where μ is small, `poisson` damps
    a count above it by moving it towards the curve and raising its weight. In effect that count is
    then scaled by its own root, so for `damped` counts σ = √max(k + δ, μ).

    `means` is one-dimensional, and the result has its shape.
    """
    # Counts beyond this range are too improbable to matter.
    counts = np.arange(2 * means.max() + 20)[:, None]
    log_factorials = np.log(counts.clip(1)).cumsum(axis=0)
    probabilities = np.exp(counts * np.log(means) - means - log_factorials)
    offsets = np.zeros(len(means))
    for _ in range(_NEWTON_STEPS):
        sigma = np.sqrt(np.maximum((counts + offsets) * damped, means))
        u = (counts + offsets - means) / sigma
        influence, psi_prime = loss.psi(u) * sigma, loss.psi_prime(u)
        offsets -= (probabilities * influence).sum(axis=0) / (probabilities * psi_prime).sum(axis=0)
    return offsets


def modal_rows(y: Array) -> Array | None:
    """Flags for the rows with the commonest value, if y is counts and that value dominates.

    A sparse histogram, with mostly zeros, is the usual case. A curve can fit those rows exactly, so
    a median over them would make the scale collapse, and every other count would be an outlier.

    Constant data with a few outliers also has one common value, but there the collapse is right.
    So y is taken for counts only if its values lie on an evenly spaced grid, and more than one row
    is within two steps of the commonest value. Returns None if no member is flagged.
    """
    sample = np.sort(y[:, :: 1 + y.shape[1] // _SAMPLED_ROWS], axis=1)
    third = sample.shape[1] // 3
    flags = np.zeros(y.shape, bool)
    # A quick screen: only members in which one value fills a third of the sample are examined.
    has_long_run = (sample[:, third:] == sample[:, : -third or None]).any(axis=1)
    for member in np.flatnonzero(has_long_run):
        values, frequencies = np.unique(y[member], return_counts=True)
        if len(values) > 2 and frequencies.max() >= _DOMINANT_SHARE * y.shape[1]:
            steps = np.abs(values - values[frequencies.argmax()]) / np.diff(values).min()
            neighbours = frequencies[(steps > 0.5) & (steps < 2.5)].sum()
            if np.allclose(steps, steps.round()) and neighbours > 1:
                flags[member] = y[member] == values[frequencies.argmax()]
    return flags if flags.any() else None
