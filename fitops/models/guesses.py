"""Quick starting values for the catalogue's models, read from simple features of the data.

Each function takes y of shape (members, n) and x of shape (members or 1, n), sorted along its last
axis. It returns only the nonlinear parameters, by name and in shape (members,), because the solver
finds the linear ones exactly. A guess may be poor or NaN: the search goes on if it leads to no good
fit.
"""

import numpy as np

from fitops.support.arrays import Array

Guessed = dict[str, Array]

# A wave has crossed zero only once it reaches this share of its extreme on the other side. With
# less, noise near zero counts as crossings; with more, weak or sparsely sampled cycles are missed.
_HYSTERESIS = 0.3


def _slope(x: Array, y: Array, weights: Array) -> Array:
    """The slope of a weighted least-squares line through the rows that are finite."""
    weights = np.where(np.isfinite(x + y), weights, 0)
    x, y = np.where(weights > 0, x, 0), np.where(weights > 0, y, 0)
    centred = x - np.vecdot(x, weights)[:, None] / weights.sum(axis=1, keepdims=True)
    return np.asarray(np.vecdot(centred * weights, y) / np.vecdot(centred * weights, centred))


def _normalised(y: Array) -> Array:
    """y divided by its most extreme value, so that a peak or a dip alike reaches +1."""
    return np.asarray(y / np.take_along_axis(y, np.abs(y).argmax(axis=1, keepdims=True), axis=1))


def _x_at_max(x: Array, scores: Array) -> Array:
    """For each member, the x of the first row with the highest score."""
    return np.take_along_axis(x, scores.argmax(axis=1, keepdims=True), axis=1)[:, 0]


def _area(x: Array, heights: Array) -> Array:
    """The integral of the heights over x, by the trapezium rule."""
    return np.asarray(np.vecdot(np.diff(x), heights[:, 1:] + heights[:, :-1]) / 2)


def exponential(x: Array, y: Array) -> Guessed:
    """The slope of log y, with weights y² because the logarithm magnifies noise by 1 / y."""
    scaled = _normalised(y)
    return {"rate": _slope(x, np.log(scaled), scaled**2)}


def decay(x: Array, y: Array) -> Guessed:
    return {"tau": -1 / exponential(x, y)["rate"]}


def power_law(x: Array, y: Array) -> Guessed:
    """A power law is an exponential in log x."""
    return {"exponent": exponential(np.log(x), y)["rate"]}


def logistic(x: Array, y: Array) -> Guessed:
    """The centre is where y is nearest half height. For a unit sigmoid s, ∫ s(1 - s) = |scale|."""
    scaled = np.clip(_normalised(y), 0, 1)
    direction = np.sign(_slope(x, scaled, np.ones_like(y)))
    return {
        "center": _x_at_max(x, -np.abs(scaled - 0.5)),
        "scale": direction * _area(x, scaled * (1 - scaled)),
    }


def hill(x: Array, y: Array) -> Guessed:
    """The positive dose whose response is nearest halfway, and a slope of 1 or -1."""
    scaled = (y - y.min(axis=1, keepdims=True)) / np.ptp(y, axis=1, keepdims=True)
    middle = _x_at_max(x, np.where(x > 0, -np.abs(scaled - 0.5), -1))
    return {"ec50": middle, "slope": np.where(scaled[:, -1] >= scaled[:, 0], 1.0, -1.0)}


def michaelis_menten(x: Array, y: Array) -> Guessed:
    """The x, other than zero, at which y is nearest half its extreme."""
    return {"km": _x_at_max(x, np.where(x != 0, -np.abs(_normalised(y) - 0.5), -2))}


def lorentzian(x: Array, y: Array) -> Guessed:
    """The x of the extreme, and the total length of x over which y is beyond half of it."""
    scaled = _normalised(y)
    return {"center": _x_at_max(x, scaled), "fwhm": _area(x, 1.0 * (scaled > 0.5))}


def gaussian(x: Array, y: Array) -> Guessed:
    """As for a Lorentzian, with the full width at half maximum turned into a deviation."""
    peak = lorentzian(x, y)
    return {"center": peak["center"], "sd": peak["fwhm"] / np.sqrt(8 * np.log(2))}


def pseudo_voigt(x: Array, y: Array) -> Guessed:
    return lorentzian(x, y) | {"eta": np.full(len(y), 0.5)}


def voigt(x: Array, y: Array) -> Guessed:
    """A Gaussian and a Lorentzian of about equal widths, which together have the measured FWHM."""
    peak = lorentzian(x, y)
    return {"center": peak["center"], "sd": peak["fwhm"] / 3.9, "gamma": peak["fwhm"] / 3.3}


def sine(x: Array, y: Array) -> Guessed:
    """The period from the mean gap between zero crossings; the phase by Fourier projection."""
    scaled = _normalised(y)
    # For each row, the latest row at which the sign of y was beyond doubt.
    last_clear = np.maximum.accumulate(
        np.where(np.abs(scaled) > _HYSTERESIS, np.arange(y.shape[1]), 0), axis=1
    )
    crossings = np.diff(np.sign(np.take_along_axis(scaled, last_clear, axis=1))) != 0
    first, last = _x_at_max(x[:, 1:], crossings), _x_at_max(x[:, :0:-1], crossings[:, ::-1])
    period = 2 * (last - first) / (crossings.sum(axis=1) - 1)
    angle = 2 * np.pi * x / period[:, None]
    return {
        "period": period,
        "phase": np.arctan2(np.vecdot(y, np.cos(angle)), np.vecdot(y, np.sin(angle))),
    }
