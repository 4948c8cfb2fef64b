"""The exact derivatives of SciPy's `voigt_profile`, through the Faddeeva function w.

With u = x + iγ, the profile is V = Re W(u), where W(u) = w(u / (σ√2)) / (σ√(2π)) is analytic. From
w'(z) = 2i/√π - 2z·w(z) follow W' = (i/π - uW) / σ² and W'' = -(W + uW') / σ². Then

    ∂V/∂x = Re W',    ∂V/∂σ = σ Re W'',    ∂V/∂γ = -Im W',

the second because a convolution with a Gaussian obeys the heat equation. Where |u| is many σ, the
formulas for W' and W'' lose their digits to cancellation. There we differentiate the asymptotic
series W = i/(πu) · (1 + r + 3r² + 15r³ + ...), in r = σ²/u², which also holds at σ = 0.
"""

import sys

import numpy as np

from fitops.support.arrays import Array

# The series takes over where |u| is this many σ. Any nearer, its four terms would be too few; any
# further, the closed forms would lose more digits.
_SERIES_FROM = 40
# The least σ, as a share of γ, that multiplies W''. A larger one distorts the derivative for more
# narrow Gaussians, and a smaller one leaves it too near zero to move a fit off the bound σ = 0.
_THINNEST = 1e-4


def voigt_partials(x: Array, sd: Array, gamma: Array) -> Array:
    """The partial derivatives by x, by sd and by gamma, stacked along a new first axis.

    Near sd = 0 the profile depends on sd² alone, so its true derivative by sd vanishes. The one
    given there is that of a very thin Gaussian, so that a fit can tell whether to leave that bound.
    """
    u, variance = x + 1j * gamma, sd * sd
    value = sys.modules["scipy.special"].wofz(u / (sd * 2**0.5)) / (sd * (2 * np.pi) ** 0.5)
    first = (1j / np.pi - u * value) / variance
    second = -(value + u * first) / variance
    far, ratio, lead = np.abs(u) > _SERIES_FROM * sd, variance / u**2, 1j / np.pi / u**2
    first = np.where(far, -lead * (1 + ratio * (3 + ratio * (15 + 105 * ratio))), first)
    second = np.where(far, lead / u * (2 + ratio * (12 + ratio * (90 + 840 * ratio))), second)
    return np.stack([first.real, np.maximum(sd, _THINNEST * gamma) * second.real, -first.imag])
