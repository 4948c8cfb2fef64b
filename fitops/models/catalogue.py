"""The catalogue: ready-made models of one column of x.

Each is a formula `_name(x, *params)`, whose docstring becomes the model's help, and a line at the
end of the file that makes it a model. To add one, write those two, put a guess of its nonlinear
parameters in `guesses`, and export it from `__init__`. A formula is run on symbols as well as on
arrays, so it should keep to arithmetic and ufuncs (see `calculus/tracing.py`).
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.models import guesses
from fitops.models.base import Allowed, Columns, Model, require_one_column
from fitops.models.formula import Formula
from fitops.solvers.calculus.tracing import Operand
from fitops.support.arrays import Array
from fitops.support.expression import documented
from fitops.support.extras import require

_GAUSSIAN_PEAK = 2 * math.sqrt(math.log(2) / math.pi)  # the height at unit area and unit FWHM
_POSITIVE = (0.0, math.inf)


@dataclass(frozen=True, repr=False)
class Catalogued(Formula):
    """A formula of ours, with what is known about its parameters.

    Its function is not a user's, so it never changes and needs no wrapping or snapshot.
    """

    first_guess: Callable[[Array, Array], guesses.Guessed] | None = None
    sort_key: str | None = None  # the parameter by which repeats are sorted
    # Maps the parameters, an array for each, to the equivalent ones that are reported.
    normal_form: Callable[..., tuple[Array, ...]] | None = None
    natural_bounds: tuple[tuple[str, tuple[float, float]], ...] = ()  # (name, (lower, upper))

    def __repr__(self) -> str:
        return self.title

    def __reduce__(self) -> str:
        return self.title  # pickled by name, as functions are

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
        return dict(self.natural_bounds)

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        if self.normal_form is None:
            return params
        normal = np.stack(self.normal_form(*params.T), axis=1)
        return np.where(allowed(normal)[:, None], normal, params)


def _exponential(x: Operand, amplitude: Operand, rate: Operand) -> Operand:
    """Exponential growth or decay: `amplitude * exp(rate * x)`.

    Use it for a quantity that changes by the same factor in each equal step of x.

    Fit it with `least_squares(exponential)(x, y)`, or evaluate it with `exponential(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `amplitude`: the value at x = 0.
        - `rate`: the relative change per unit of x. It is negative for decay.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    For an offset, add `constant`. In a sum, repeats come back in order of `rate`. `decay` is the
    same curve in terms of a lifetime.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import exponential
    >>> exponential((2, 0.5), [0, 1, 2]).round(3)
    array([2.   , 3.297, 5.437])
    >>> least_squares(exponential)([0, 1, 2, 3, 4], [3, 6, 12, 24, 48])
    Fit(amplitude=3, rate=0.693147)
    """
    return amplitude * np.exp(rate * x)


def _decay(x: Operand, amplitude: Operand, tau: Operand) -> Operand:
    """Exponential decay with a lifetime: `amplitude * exp(-x / tau)`.

    Use it for relaxation, cooling or radioactive decay.

    Fit it with `least_squares(decay)(x, y)`, or evaluate it with `decay(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `amplitude`: the value at x = 0.
        - `tau`: the lifetime, over which the curve falls by a factor of e. The half-life is `tau *
          log(2)`.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    For a decay to a level other than zero, add `constant`. In a sum, repeats come back in order of
    `tau`. `exponential` is the same curve in terms of a rate.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import decay
    >>> decay((10, 2), [0, 2, 4]).round(3)
    array([10.   ,  3.679,  1.353])
    >>> least_squares(decay)([0, 1, 2, 3, 4], [80, 40, 20, 10, 5])
    Fit(amplitude=80, tau=1.4427)
    """
    return amplitude * np.exp(-x / tau)


def _power_law(x: Operand, amplitude: Operand, exponent: Operand) -> Operand:
    """A power law: `amplitude * x**exponent`.

    Use it for data that lie on a straight line when both axes are logarithmic.

    Fit it with `least_squares(power_law)(x, y)`, or evaluate it with `power_law(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `amplitude`: the value at x = 1.
        - `exponent`: the power of x, which is the slope of that line.
    x : array_like
        One number, or one column of numbers. A fractional exponent needs x that is not negative.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    The fit minimises the residuals of y itself, so it differs from a line fitted to the logarithms.
    In a sum, repeats come back in order of `exponent`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import power_law
    >>> power_law((3, 0.5), [1, 4, 9])
    array([3., 6., 9.])
    >>> least_squares(power_law)([1, 4, 9, 16, 25], [2, 16, 54, 128, 250])
    Fit(amplitude=2, exponent=1.5)
    """
    return amplitude * x**exponent


def _logarithmic(x: Operand, intercept: Operand, slope: Operand) -> Operand:
    """A line in the natural logarithm of x: `intercept + slope * log(x)`.

    Use it for a quantity that changes by the same amount each time x doubles.

    Fit it with `least_squares(logarithmic)(x, y)`, or evaluate it with `logarithmic(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `intercept`: the value at x = 1.
        - `slope`: the change when x grows by a factor of e.
    x : array_like
        One positive number, or one column of them.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    It is linear in its parameters, so it is solved directly and needs no start.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import logarithmic
    >>> logarithmic((1, 2), [1, 10]).round(3)
    array([1.   , 5.605])
    >>> least_squares(logarithmic)([1, 2, 4, 8], [5, 6, 7, 8])
    Fit(intercept=5, slope=1.4427)
    """
    return intercept + slope * np.log(x)


def _logistic(x: Operand, height: Operand, center: Operand, scale: Operand) -> Operand:
    """The logistic sigmoid: `height / (1 + exp(-(x - center) / scale))`.

    Use it for a smooth step between 0 and `height`, such as growth towards a limit.

    Fit it with `least_squares(logistic)(x, y)`, or evaluate it with `logistic(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `height`: the level at which the curve saturates.
        - `center`: the x at which it is at half that level.
        - `scale`: the width of the step, in the units of x. A negative one makes the curve go from
          `height` to 0. Beside a constant, a negative `height` can give the same falling step.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    For a step from a level other than zero, add `constant`. In a sum, repeats come back in order of
    `center`. For a sigmoid in the logarithm of x, use `hill`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import logistic
    >>> logistic((10, 4, 1), [2, 4, 6]).round(3)
    array([1.192, 5.   , 8.808])
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7, 8]
    >>> least_squares(logistic)(x, logistic((10, 4, 1), x))
    Fit(height=10, center=4, scale=1)
    """
    return height / (1 + np.exp(-(x - center) / scale))


def _hill(x: Operand, bottom: Operand, top: Operand, ec50: Operand, slope: Operand) -> Operand:
    """The Hill equation: `bottom + (top - bottom) / (1 + (ec50 / x)**slope)`.

    Use it for dose-response data. It is also called the four-parameter logistic curve.

    Fit it with `least_squares(hill)(x, y)`, or evaluate it with `hill(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `bottom`: the lower plateau.
        - `top`: the upper plateau.
        - `ec50`: the dose at which the response is halfway between them.
        - `slope`: the Hill coefficient, which sets the steepness.
    x : array_like
        The dose itself, not its logarithm: one number, or one column of numbers. A fit may include
        doses of zero.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    Unless a pin or a bound prevents it, a fit reports `top` above `bottom`, so a falling curve has
    a negative `slope`. In a sum, repeats come back in order of `ec50`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import hill
    >>> hill((0, 100, 3, 2), [1, 3, 9]).round(3)
    array([10., 50., 90.])
    >>> dose = [0.1, 0.3, 1, 3, 10, 30, 100]
    >>> least_squares(hill)(dose, hill((5, 95, 2, -1.5), dose))
    Fit(bottom=5, top=95, ec50=2, slope=-1.5)
    """
    return bottom + (top - bottom) / (1 + (ec50 / x) ** slope)


def _michaelis_menten(x: Operand, vmax: Operand, km: Operand) -> Operand:
    """The Michaelis-Menten equation: `vmax * x / (km + x)`.

    Use it for a rate that rises in proportion to x and then saturates, as an enzyme's does.

    Fit it with `least_squares(michaelis_menten)(x, y)`, or evaluate it with
    `michaelis_menten(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `vmax`: the rate that is approached at large x.
        - `km`: the x at which the rate is half of `vmax`.
    x : array_like
        The concentration: one number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    In a sum, repeats come back in order of `km`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import michaelis_menten
    >>> michaelis_menten((10, 2), [0, 2, 8])
    array([0., 5., 8.])
    >>> x, rate = [0.02, 0.06, 0.11, 0.22, 0.56, 1.1], [61, 102, 131, 156, 196, 204]
    >>> fit = least_squares(michaelis_menten)(x, rate)
    >>> round(fit.vmax, 1), round(fit.km, 4)
    (213.3, 0.0646)
    """
    return vmax * x / (km + x)


def _gaussian(x: Operand, height: Operand, center: Operand, sd: Operand) -> Operand:
    """A Gaussian peak: `height * exp(-((x - center) / sd)**2 / 2)`.

    Use it for a bell-shaped peak whose tails fall off quickly.

    Fit it with `least_squares(gaussian)(x, y)`, or evaluate it with `gaussian(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `height`: the value at the centre, not the area. It is negative for a dip.
        - `center`: the position of the peak.
        - `sd`: the standard deviation, which a fit reports as positive.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    The area is `height * sd * sqrt(2π)`, and the full width at half maximum is about `2.355 * sd`.
    In a sum, repeats come back in order of `center`. For a baseline, add `constant` or `line`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import gaussian
    >>> gaussian((2, 4, 1), [3, 4, 5]).round(3)
    array([1.213, 2.   , 1.213])
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7, 8]
    >>> least_squares(gaussian)(x, gaussian((2, 4.5, 1.2), x))
    Fit(height=2, center=4.5, sd=1.2)
    """
    return height * np.exp(-0.5 * ((x - center) / sd) ** 2)


def _lorentzian(x: Operand, height: Operand, center: Operand, fwhm: Operand) -> Operand:
    """A Lorentzian peak: `height / (1 + (2 * (x - center) / fwhm)**2)`.

    Use it for a resonance, or another peak with long tails.

    Fit it with `least_squares(lorentzian)(x, y)`, or evaluate it with `lorentzian(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `height`: the value at the centre, not the area. It is negative for a dip.
        - `center`: the position of the peak.
        - `fwhm`: the full width at half maximum, which a fit reports as positive.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    The area is `π * height * fwhm / 2`. In a sum, repeats come back in order of `center`. For a
    baseline, add `constant` or `line`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import lorentzian
    >>> lorentzian((2, 4, 2), [3, 4, 5])
    array([1., 2., 1.])
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7, 8]
    >>> least_squares(lorentzian)(x, lorentzian((2, 4.5, 3), x))
    Fit(height=2, center=4.5, fwhm=3)
    """
    return height / (1 + (2 * (x - center) / fwhm) ** 2)


def _pseudo_voigt(
    x: Operand, area: Operand, center: Operand, fwhm: Operand, eta: Operand
) -> Operand:
    """A pseudo-Voigt peak: `area * (eta * L(x) + (1 - eta) * G(x))`.

    L is a Lorentzian and G a Gaussian, of unit area and with the same centre and width. With
    `u = 2 * (x - center) / fwhm`::

        L = 2 / (π * fwhm) / (1 + u**2)
        G = 2 * sqrt(log(2) / π) / fwhm * exp(-log(2) * u**2)

    Use it for a peak between those two shapes. It approximates `voigt`, and needs no SciPy.

    Fit it with `least_squares(pseudo_voigt)(x, y)`, or evaluate it with `pseudo_voigt(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `area`: the area under the peak.
        - `center`: the position of the peak.
        - `fwhm`: the full width at half maximum. A fit bounds it below by 0.
        - `eta`: the share of the area that is Lorentzian. A fit keeps it within 0 and 1.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    In a sum, repeats come back in order of `center`. For a baseline, add `constant` or `line`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import pseudo_voigt
    >>> pseudo_voigt((10, 4, 2, 0.5), [3, 4, 5]).round(2)
    array([1.97, 3.94, 1.97])
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7, 8]
    >>> least_squares(pseudo_voigt)(x, pseudo_voigt((10, 4.5, 3, 0.4), x))
    Fit(area=10, center=4.5, fwhm=3, eta=0.4)
    """
    squares = (2 * (x - center) / fwhm) ** 2
    lorentz, gauss = 2 / np.pi / (1 + squares), _GAUSSIAN_PEAK * np.exp(-math.log(2) * squares)
    return area / fwhm * (eta * lorentz + (1 - eta) * gauss)


def _voigt(x: Operand, area: Operand, center: Operand, sd: Operand, gamma: Operand) -> Operand:
    """A Voigt peak: `area * scipy.special.voigt_profile(x - center, sd, gamma)`.

    It is a Gaussian convolved with a Lorentzian. Use it for a spectral line that is broadened in
    both ways, when you want the two widths apart. It needs SciPy.

    Fit it with `least_squares(voigt)(x, y)`, or evaluate it with `voigt(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `area`: the area under the peak.
        - `center`: the position of the peak.
        - `sd`: the standard deviation of the Gaussian. A fit bounds it below by 0.
        - `gamma`: the half width at half maximum of the Lorentzian. A fit bounds it below by 0.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    In a sum, repeats come back in order of `center`. For a baseline, add `constant` or `line`.
    `pseudo_voigt` is an approximation that needs no SciPy.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import voigt
    >>> voigt((10, 4, 1, 1), [3, 4, 5]).round(3)
    array([1.658, 2.087, 1.658])
    >>> x = [0, 1, 2, 3, 4, 5, 6, 7, 8]
    >>> least_squares(voigt)(x, voigt((10, 4.5, 0.8, 0.6), x))
    Fit(area=10, center=4.5, sd=0.8, gamma=0.6)
    """
    profile: Operand = require("scipy.special", "voigt").voigt_profile(x - center, sd, gamma)
    return area * profile


def _sine(x: Operand, amplitude: Operand, period: Operand, phase: Operand) -> Operand:
    """A sine wave: `amplitude * sin(2π * x / period + phase)`.

    Use it for an oscillation, whether or not its period is known.

    Fit it with `least_squares(sine)(x, y)`, or evaluate it with `sine(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `amplitude`: half the distance from trough to crest. A fit reports it as positive.
        - `period`: the length of one cycle, in the units of x. A fit reports it as positive.
        - `phase`: the angle at x = 0, in radians. A fit reports it within ±π.
    x : array_like
        One number, or one column of numbers.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    For a wave about a level other than zero, add `constant`. A slow wave is preferred to a fast
    alias, unless the alias fits significantly better. In a sum, repeats come back in order of
    `period`.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import sine
    >>> sine((2, 12, 0), [0, 1, 3]).round(3)
    array([0., 1., 2.])
    >>> x = list(range(20))
    >>> least_squares(sine)(x, sine((2, 7, 0.5), x))
    Fit(amplitude=2, period=7, phase=0.5)
    """
    return amplitude * np.sin(2 * np.pi * x / period + phase)


def _positive_width(height: Array, center: Array, width: Array) -> tuple[Array, ...]:
    return height, center, np.abs(width)


def _top_above_bottom(bottom: Array, top: Array, ec50: Array, slope: Array) -> tuple[Array, ...]:
    """Swapping the two levels and negating the slope gives the same curve."""
    slope = np.where(top < bottom, -slope, slope)
    return np.minimum(bottom, top), np.maximum(bottom, top), ec50, slope


def _positive_wave(amplitude: Array, period: Array, phase: Array) -> tuple[Array, ...]:
    """The same wave with a positive amplitude and period, and its phase within ±π."""
    phase = np.sign(period) * phase + np.pi * (np.sign(amplitude) * period < 0)
    wrapped = np.where(np.abs(phase) > np.pi, np.pi - (np.pi - phase) % (2 * np.pi), phase)
    return np.abs(amplitude), np.abs(period), wrapped


def _as_model(function: Callable[..., Operand], *details: Any) -> Model:
    """The model of a formula, with its docstring. `details` are the fields of `Catalogued`."""
    return documented(Catalogued(function, *details), inspect.getdoc(function) or "")


exponential = _as_model(_exponential, guesses.exponential, "rate")
decay = _as_model(_decay, guesses.decay, "tau")
power_law = _as_model(_power_law, guesses.power_law, "exponent")
logarithmic = _as_model(_logarithmic)  # linear, so it needs no guess
logistic = _as_model(_logistic, guesses.logistic, "center")
hill = _as_model(_hill, guesses.hill, "ec50", _top_above_bottom)
michaelis_menten = _as_model(_michaelis_menten, guesses.michaelis_menten, "km")
gaussian = _as_model(_gaussian, guesses.gaussian, "center", _positive_width)
lorentzian = _as_model(_lorentzian, guesses.lorentzian, "center", _positive_width)
pseudo_voigt = _as_model(
    _pseudo_voigt, guesses.pseudo_voigt, "center", None, (("fwhm", _POSITIVE), ("eta", (0.0, 1.0)))
)
voigt = _as_model(_voigt, guesses.voigt, "center", None, (("sd", _POSITIVE), ("gamma", _POSITIVE)))
sine = _as_model(_sine, guesses.sine, "period", _positive_wave)
