"""Ready-made models. To add one: a formula, a guess in `guesses`, and a line at the end."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.models import guesses
from fitops.models.base import Allowed, Columns, Model, require_one_column
from fitops.models.formula import Formula
from fitops.support.arrays import Array
from fitops.support.expression import documented
from fitops.support.extras import require

_GAUSSIAN_PEAK = 2 * math.sqrt(math.log(2) / math.pi)  # at unit area and FWHM
_POSITIVE = (0.0, math.inf)


@dataclass(frozen=True, repr=False)
class Catalogued(Formula):
    first_guess: Callable[[Array, Array], guesses.Guessed] | None = None
    sort_key: str | None = None
    normal_form: Callable[..., tuple[Array, ...]] | None = None
    natural: tuple[tuple[str, tuple[float, float]], ...] = ()  # bounds, by name

    def __repr__(self) -> str:
        return self.title

    def __reduce__(self) -> str:
        return self.title  # by name, as functions are

    def with_functions(self, change: object) -> Model:
        return self

    def sized(self, count: int) -> Model:
        return self

    @property
    def title(self) -> str:
        return self.function.__name__.removeprefix("_")

    @property
    def guess(self) -> Callable[[Array, Array], guesses.Guessed] | None:
        return self.first_guess

    @property
    def order_by(self) -> str | None:
        return self.sort_key

    def names(self, columns: Columns) -> tuple[str, ...]:
        require_one_column(self, columns)
        return super().names(columns)

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        return dict(self.natural)

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        if self.normal_form is None:
            return params
        normal = np.stack(self.normal_form(*params.T), axis=1)
        return np.where(allowed(normal)[:, None], normal, params)


def _exponential(x: Any, amplitude: Any, rate: Any) -> Any:
    """`amplitude * exp(rate * x)`: growth, or with a negative rate, decay."""
    return amplitude * np.exp(rate * x)


def _decay(x: Any, amplitude: Any, tau: Any) -> Any:
    """`amplitude * exp(-x / tau)`: decay with the lifetime `tau`."""
    return amplitude * np.exp(-x / tau)


def _power_law(x: Any, amplitude: Any, exponent: Any) -> Any:
    """`amplitude * x**exponent`."""
    return amplitude * x**exponent


def _logarithmic(x: Any, intercept: Any, slope: Any) -> Any:
    """`intercept + slope * log(x)`, with the natural logarithm."""
    return intercept + slope * np.log(x)


def _logistic(x: Any, height: Any, center: Any, scale: Any) -> Any:
    """`height / (1 + exp(-(x - center) / scale))`. A negative `scale` makes it fall."""
    return height / (1 + np.exp(-(x - center) / scale))


def _hill(x: Any, bottom: Any, top: Any, ec50: Any, slope: Any) -> Any:
    """`bottom + (top - bottom) / (1 + (ec50 / x)**slope)`: dose-response, x being the dose.

    `top` is reported above `bottom`, so a falling curve has a negative `slope`.
    """
    return bottom + (top - bottom) / (1 + (ec50 / x) ** slope)


def _michaelis_menten(x: Any, vmax: Any, km: Any) -> Any:
    """`vmax * x / (km + x)`: a rate that saturates."""
    return vmax * x / (km + x)


def _gaussian(x: Any, height: Any, center: Any, sd: Any) -> Any:
    """`height * exp(-((x - center) / sd)**2 / 2)`, with `sd` positive."""
    return height * np.exp(-0.5 * ((x - center) / sd) ** 2)


def _lorentzian(x: Any, height: Any, center: Any, fwhm: Any) -> Any:
    """`height / (1 + (2 * (x - center) / fwhm)**2)`, with `fwhm` positive."""
    return height / (1 + (2 * (x - center) / fwhm) ** 2)


def _pseudo_voigt(x: Any, area: Any, center: Any, fwhm: Any, eta: Any) -> Any:
    """A peak of this `area`, `center` and `fwhm`: the share `eta` Lorentzian, the rest Gaussian."""
    squares = (2 * (x - center) / fwhm) ** 2
    lorentz, gauss = 2 / np.pi / (1 + squares), _GAUSSIAN_PEAK * np.exp(-math.log(2) * squares)
    return area / fwhm * (eta * lorentz + (1 - eta) * gauss)


def _voigt(x: Any, area: Any, center: Any, sd: Any, gamma: Any) -> Any:
    """A peak of this `area` and `center`: a Gaussian of `sd`, convolved with a Lorentzian of half
    width `gamma`. It needs SciPy.
    """
    return area * require("scipy.special", "voigt").voigt_profile(x - center, sd, gamma)


def _sine(x: Any, amplitude: Any, period: Any, phase: Any) -> Any:
    """`amplitude * sin(2π * x / period + phase)`; both positive, and `phase` within ±π."""
    return amplitude * np.sin(2 * np.pi * x / period + phase)


def _positive_width(height: Array, center: Array, width: Array) -> tuple[Array, ...]:
    return height, center, np.abs(width)


def _top_above_bottom(bottom: Array, top: Array, ec50: Array, slope: Array) -> tuple[Array, ...]:
    slope = np.where(top < bottom, -slope, slope)
    return np.minimum(bottom, top), np.maximum(bottom, top), ec50, slope


def _positive_wave(amplitude: Array, period: Array, phase: Array) -> tuple[Array, ...]:
    phase = np.sign(period) * phase + np.pi * (np.sign(amplitude) * period < 0)
    wrapped = np.where(np.abs(phase) > np.pi, np.pi - (np.pi - phase) % (2 * np.pi), phase)
    return np.abs(amplitude), np.abs(period), wrapped


def _listed(function: Callable[..., Any], *details: Any) -> Model:
    return documented(Catalogued(function, *details), f"The model {inspect.getdoc(function)}")


exponential = _listed(_exponential, guesses.exponential, "rate")
decay = _listed(_decay, guesses.decay, "tau")
power_law = _listed(_power_law, guesses.power_law, "exponent")
logarithmic = _listed(_logarithmic)  # linear, so it needs no guess
logistic = _listed(_logistic, guesses.logistic, "center")
hill = _listed(_hill, guesses.hill, "ec50", _top_above_bottom)
michaelis_menten = _listed(_michaelis_menten, guesses.michaelis_menten, "km")
gaussian = _listed(_gaussian, guesses.gaussian, "center", _positive_width)
lorentzian = _listed(_lorentzian, guesses.lorentzian, "center", _positive_width)
pseudo_voigt = _listed(
    _pseudo_voigt, guesses.pseudo_voigt, "center", None, (("fwhm", _POSITIVE), ("eta", (0.0, 1.0)))
)
voigt = _listed(_voigt, guesses.voigt, "center", None, (("sd", _POSITIVE), ("gamma", _POSITIVE)))
sine = _listed(_sine, guesses.sine, "period", _positive_wave)
