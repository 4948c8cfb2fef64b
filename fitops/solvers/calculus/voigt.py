"""The derivatives of SciPy's `voigt_profile`, as parts of those of one analytic function."""

import sys

import numpy as np

from fitops.support.arrays import Array

_FAR = 40  # sds from the centre, where a series takes over from a difference that cancels
_THINNEST = 1e-4  # of gamma


def voigt_slopes(x: Array, sd: Array, gamma: Array) -> Array:
    """By x, by sd and by gamma, along a first axis.

    At sd = 0 the profile depends on sd² alone. The slope given there is that of a very thin
    Gaussian, so that a fit can tell whether to leave that bound.
    """
    u, variance = x + 1j * gamma, sd * sd
    value = sys.modules["scipy.special"].wofz(u / (sd * 2**0.5)) / (sd * (2 * np.pi) ** 0.5)
    first = (1j / np.pi - u * value) / variance
    second = -(value + u * first) / variance
    far, ratio, lead = np.abs(u) > _FAR * sd, variance / u**2, 1j / np.pi / u**2
    first = np.where(far, -lead * (1 + ratio * (3 + ratio * (15 + 105 * ratio))), first)
    second = np.where(far, lead / u * (2 + ratio * (12 + ratio * (90 + 840 * ratio))), second)
    return np.stack([first.real, np.maximum(sd, _THINNEST * gamma) * second.real, -first.imag])
