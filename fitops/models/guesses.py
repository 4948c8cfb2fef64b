"""Quick starting values for the catalogue. x is sorted along its last axis; y is (members, n).

Each gives only the nonlinear parameters, by name: the solver works out the linear ones exactly.
"""

import numpy as np

from fitops.support.arrays import Array

Guessed = dict[str, Array]


def _slope(x: Array, y: Array, weights: Array) -> Array:
    """Of a weighted line through the rows that are finite."""
    weights = np.where(np.isfinite(x + y), weights, 0)
    x, y = np.where(weights > 0, x, 0), np.where(weights > 0, y, 0)
    centred = x - np.vecdot(x, weights)[:, None] / weights.sum(axis=1, keepdims=True)
    return np.asarray(np.vecdot(centred * weights, y) / np.vecdot(centred * weights, centred))


def _upright(y: Array) -> Array:
    """y over its most extreme value."""
    return np.asarray(y / np.take_along_axis(y, np.abs(y).argmax(axis=1, keepdims=True), axis=1))


def _x_where(x: Array, closeness: Array) -> Array:
    return np.take_along_axis(x, closeness.argmax(axis=1, keepdims=True), axis=1)[:, 0]


def _area(x: Array, heights: Array) -> Array:
    return np.asarray(np.vecdot(np.diff(x), heights[:, 1:] + heights[:, :-1]) / 2)


def exponential(x: Array, y: Array) -> Guessed:
    shape = _upright(y)
    return {"rate": _slope(x, np.log(shape), shape**2)}


def decay(x: Array, y: Array) -> Guessed:
    return {"tau": -1 / exponential(x, y)["rate"]}


def power_law(x: Array, y: Array) -> Guessed:
    return {"exponent": exponential(np.log(x), y)["rate"]}


def logistic(x: Array, y: Array) -> Guessed:
    shape = np.clip(_upright(y), 0, 1)
    direction = np.sign(_slope(x, shape, np.ones_like(y)))
    return {
        "center": _x_where(x, -np.abs(shape - 0.5)),
        "scale": direction * _area(x, shape * (1 - shape)),
    }


def hill(x: Array, y: Array) -> Guessed:
    shape = (y - y.min(axis=1, keepdims=True)) / np.ptp(y, axis=1, keepdims=True)
    middle = _x_where(x, np.where(x > 0, -np.abs(shape - 0.5), -1))
    return {"ec50": middle, "slope": np.where(shape[:, -1] >= shape[:, 0], 1.0, -1.0)}


def michaelis_menten(x: Array, y: Array) -> Guessed:
    return {"km": _x_where(x, np.where(x != 0, -np.abs(_upright(y) - 0.5), -2))}


def lorentzian(x: Array, y: Array) -> Guessed:
    shape = _upright(y)
    return {"center": _x_where(x, shape), "fwhm": _area(x, 1.0 * (shape > 0.5))}


def gaussian(x: Array, y: Array) -> Guessed:
    peak = lorentzian(x, y)
    return {"center": peak["center"], "sd": peak["fwhm"] / np.sqrt(8 * np.log(2))}


def pseudo_voigt(x: Array, y: Array) -> Guessed:
    return lorentzian(x, y) | {"eta": np.full(len(y), 0.5)}


def voigt(x: Array, y: Array) -> Guessed:
    peak = lorentzian(x, y)  # the widths below give that FWHM, and share it about equally
    return {"center": peak["center"], "sd": peak["fwhm"] / 3.9, "gamma": peak["fwhm"] / 3.3}


def sine(x: Array, y: Array) -> Guessed:
    """The period from the mean gap between swings through zero, and the phase that suits it."""
    shape = _upright(y)
    decided = np.maximum.accumulate(np.where(np.abs(shape) > 0.3, np.arange(y.shape[1]), 0), axis=1)
    swings = np.diff(np.sign(np.take_along_axis(shape, decided, axis=1))) != 0
    first, last = _x_where(x[:, 1:], swings), _x_where(x[:, :0:-1], swings[:, ::-1])
    period = 2 * (last - first) / (swings.sum(axis=1) - 1)
    angle = 2 * np.pi * x / period[:, None]
    return {
        "period": period,
        "phase": np.arctan2(np.vecdot(y, np.cos(angle)), np.vecdot(y, np.sin(angle))),
    }
