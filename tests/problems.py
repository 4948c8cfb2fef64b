"""Random nonlinear problems: true parameters, units, offsets and noise all vary with the seed."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin
from scipy.integrate import odeint
from scipy.optimize import least_squares

import fitops as fo
from fitops import models as m


class Setting:
    """x, and random values in its units and in y's."""

    def __init__(self, rng, layout, rows=(20, 300)):
        self.rng = rng
        n, self.span, self.height = int(self.log(*rows)), self.log(1e-4, 1e5), self.log(1e-6, 1e6)
        even = rng.random() < 0.6
        place = np.linspace(0, 1, n) if even else np.sort(rng.random(n))
        self.first = self.span * self.log(0.1, 100) * (layout == "anywhere") * (rng.random() < 0.6)
        if layout == "years":
            n = int(self.log(60, 400))
            self.first, self.span, place = float(rng.integers(1800, 2020)), n / 12, np.arange(n) / n
        self.x = self.first + self.span * place
        if layout == "positive":
            self.x = self.span * (0.02 + place)
        if layout == "doses":
            self.x = self.span * 10 ** (4 * place - 4)
        if layout == "two columns":
            self.x = np.c_[self.span * (0.1 + place), self.log(1e-2, 1e3) * rng.uniform(1, 3, n)]
        if layout == "plane":
            self.x = self.span * rng.random((n, 2))
        if layout == "image":
            self.x = self.span * np.indices([int(n**0.5)] * 2).reshape(2, -1).T / n**0.5

    def log(self, low, high):
        return exp(self.rng.uniform(log(low), log(high)))

    def sign(self):
        return self.rng.choice([-1, 1])

    def y(self):
        return self.height * self.log(0.4, 2.5)

    def level(self):
        return self.height * self.log(0.05, 10) * self.sign()

    def at(self, low=0.2, high=0.8):
        return self.first + self.span * self.rng.uniform(low, high)

    def width(self, low=0.04, high=0.2):
        return self.span * self.log(low, high)

    def period(self):
        return self.span / self.log(1.5, max(2, len(self.x) / 5))

    def phase(self):
        return self.rng.uniform(-pi, pi)

    def peak(self, low=0.2, high=0.8):
        return self.y(), self.at(low, high), self.width(0.04, 0.1)

    def trend(self):
        slope = self.sign() * self.y() / self.span
        return self.level() - slope * self.first, slope

    def spectrum(self, count, shape):
        """Overlapping peaks, from `shape(size, centre, sd)`."""
        step = self.span / (count + 1)
        centres = self.first + step * (np.arange(1, count + 1) + self.rng.uniform(-0.2, 0.2, count))
        return [v for c in centres for v in shape(self.y(), c, step * self.rng.uniform(0.2, 0.4))]

    def wavenumbers(self):
        size, angle = 2 * pi * self.log(1.5, 6) / self.span, self.phase()
        return size * cos(angle), size * sin(angle)


def pseudo_voigt(x, area, center, fwhm, eta):
    u = (x - center) / fwhm
    return (
        area / fwhm * (eta * 2 / pi / (1 + 4 * u * u) + (1 - eta) * 0.93944 * exp(-2.77259 * u * u))
    )


def _voigts(count):
    def truth(s):
        return *s.spectrum(
            count, lambda y, c, sd: (2 * y * sd, c, 2 * sd, s.rng.uniform(0.2, 0.8))
        ), *s.trend()

    return (
        sum([fo.model(pseudo_voigt)] * count, m.line),
        "anywhere",
        lambda s: np.roll(truth(s), 2),
        (400, 700),
        (0.005, 0.05),
    )


def _gaussians(count):
    return (
        sum([m.gaussian] * count, m.constant),
        "anywhere",
        lambda s: (s.level(), *s.spectrum(count, lambda *p: p)),
        (250, 500),
        (0.01, 0.08),
    )


def _narrow(s):
    """A peak of a few samples. Its family's noise is `height`."""
    return s.height * s.rng.uniform(5, 10), s.at(0.05, 0.95), s.span / len(s.x) * s.log(2, 6)


def _triplet(s):
    """Three peaks that merge into one, on a constant."""
    level, size, centre, sd = s.level(), s.y(), s.at(0.4, 0.6), s.width(0.03, 0.06)
    sides = [
        (s.y(), centre + side * sd * s.rng.uniform(1, 2.2), sd * s.log(0.7, 1.3))
        for side in (1, -1)
    ]
    return level, size, centre, sd, *sides[0], *sides[1]


def _faint_ringing(rows):
    f, layout, truth = FORMULAS["damped wave"]
    return f, layout, lambda s: (s.height * 25 / len(s.x) ** 0.5, *truth(s)[1:]), rows, None


def _chain(t, size, k1, k2):
    return (
        size
        * odeint(
            lambda c, _: [-k1 * c[0], k1 * c[0] - k2 * c[1]],
            [1, 0],
            np.r_[0, t],
            rtol=1e-11,
            atol=1e-13,
        )[1:, 1]
    )


def _rising(s):
    rate = 1 / s.width()
    return s.y(), rate * s.at(), rate


# name: (model, layout of x, true parameters)
# fmt: off
CATALOGUE = {
    "exponential": (m.exponential, "from zero", lambda s: (s.y(), s.sign() / s.width(0.15, 1))),
    "decay": (m.decay, "from zero", lambda s: (s.y() * s.sign(), s.width(0.05, 1))),
    "power_law": (m.power_law, "positive", lambda s: (s.y(), s.sign() * s.log(0.3, 3))),
    "logistic": (m.logistic, "anywhere", lambda s: (s.y(), s.at(), s.sign() * s.width())),
    "hill": (m.hill, "doses", lambda s: (s.y() / 9, s.y(), s.width(0.002, 0.1), s.sign() * s.log(0.6, 3))),
    "michaelis_menten": (m.michaelis_menten, "positive", lambda s: (s.y(), s.width(0.03, 1))),
    "gaussian": (m.gaussian, "anywhere", lambda s: (s.y() * s.sign(), s.at(), s.width())),
    "lorentzian": (m.lorentzian, "anywhere", lambda s: (s.y(), s.at(), s.width(0.06, 0.4))),
    "sine": (m.sine, "anywhere", lambda s: (s.y(), s.period(), s.phase())),
}
SUMS = {
    "decay + constant": (m.decay + m.constant, "from zero", lambda s: (s.y(), s.width(0.05, 0.6), s.level())),
    "two decays": (m.decay + m.decay, "from zero", lambda s: (s.y(), s.width(0.03, 0.08), s.y(), s.width(0.3, 1))),
    "gaussian + line": (m.gaussian + m.line, "anywhere", lambda s: (*s.peak(), *s.trend())),
    "two peaks + line": (m.gaussian + m.gaussian + m.line, "anywhere", lambda s: (*s.peak(0.25, 0.42), *s.peak(0.58, 0.75), *s.trend())),
    "three lorentzians": (m.lorentzian + m.lorentzian + m.lorentzian, "anywhere", lambda s: (*s.peak(0.15, 0.3), *s.peak(0.42, 0.58), *s.peak(0.7, 0.85))),
    "peak on a decay": (m.gaussian + m.decay, "from zero", lambda s: (*s.peak(0.3), 2 * s.y(), s.width(0.15, 0.8))),
    "sine + line": (m.sine + m.line, "years", lambda s: (s.y(), s.log(0.5, 3), s.phase(), *s.trend())),
    "two sines": (m.sine + m.sine + m.constant, "anywhere", lambda s: (s.y(), (p := s.period()), s.phase(), s.y(), p * s.log(0.45, 0.65), s.phase(), s.level())),
    "logistic + constant": (m.logistic + m.constant, "years", lambda s: (s.y(), s.at(), s.width(0.03, 0.12), s.level())),
}
FORMULAS = {
    "gompertz": (lambda x, a, b, k: a * exp(-b * exp(-k * x)), "from zero", lambda s: (s.y(), s.log(2, 20), 1 / s.width(0.08, 0.3))),
    "gompertz, as a base": (lambda x, a, b, c: a * exp(-b * c**x), "years", lambda s: (s.y(), 3 * exp(s.first / (w := max(s.width(0.2, 0.4), 8))), exp(-1 / w))),
    "logistic, by offset": (lambda x, a, b, k: a / (1 + exp(b - k * x)), "years", _rising),
    "richards": (lambda x, a, b, k, v: a / (1 + exp(b - k * x)) ** (1 / v), "from zero", lambda s: (*_rising(s), s.log(0.5, 2))),
    "weibull": (lambda x, a, d, k, c: a - d * exp(-k * x**c), "positive", lambda s: (2 * s.y(), s.y(), s.width(0.2, 0.6) ** -(c := s.log(0.8, 4)), c)),
    "von bertalanffy": (lambda x, a, k, t0: a * (1 - exp(-k * (x - t0))), "anywhere", lambda s: (s.y(), 1 / s.width(0.15, 0.6), s.at(-0.2, 0.05))),
    "asymptote, log rate": (lambda x, a, r, k: a + (r - a) * exp(-exp(k) * x), "from zero", lambda s: (3 * s.y(), s.y() / 3, -log(s.width(0.1, 0.6)))),
    "absorption": (lambda x, d, a, e: d * a / (a - e) * (exp(-e * x) - exp(-a * x)), "from zero", lambda s: (s.y(), 1 / s.width(0.03, 0.1), 1 / s.width(0.25, 0.8))),
    "half life": (lambda x, a, b, h: a + b * 2 ** (-x / h), "from zero", lambda s: (s.level(), s.y(), s.width(0.1, 0.6))),
    "antoine": (lambda x, a, b, c: exp(a - b / (x + c)), "from zero", lambda s: (log(s.y()) + (b := s.log(4, 20)), b * (s.span + (c := s.width(0.5, 2))), c)),
    "hyperbola": (lambda x, a, b: x / (a + b * x), "positive", lambda s: (s.width(0.05, 1) / s.y(), 1 / s.y())),
    "substrate inhibition": (lambda x, v, k, i: v * x / (k + x + x**2 / i), "positive", lambda s: (s.y(), s.width(0.03, 0.2), s.width(0.2, 1))),
    "dose, by powers": (lambda x, v, k, n: v * x**n / (k**n + x**n), "doses", lambda s: (s.y(), s.width(0.002, 0.1), s.log(0.7, 3))),
    "shifted power": (lambda x, a, b, c: a * (x + b) ** c, "from zero", lambda s: (s.y(), s.width(0.03, 0.3), -s.log(0.5, 2))),
    "shifted log": (lambda x, a, b, c: a + b * log(x - c), "anywhere", lambda s: (s.level(), s.y(), s.at(-0.2, -0.01))),
    "arctangent": (lambda x, a, b, c, w: a + b * np.arctan((x - c) / w), "anywhere", lambda s: (s.level(), s.y(), s.at(), s.width())),
    "damped wave": (lambda x, a, t, w, p: a * exp(-x / t) * cos(w * x + p), "from zero", lambda s: (s.y(), s.width(0.25, 1), 2 * pi / s.period(), s.phase())),
    "seasons": (lambda x, a, b, c, t, p: a + b * x + c * sin(2 * pi * (x - t) / p), "years", lambda s: (*s.trend(), s.y(), s.at(), s.log(0.5, 3))),
    "growing seasons": (lambda x, a, k, c, f, p: a * exp(k * (x - 1800)) * (1 + c * sin(2 * pi * f * x + p)), "years", lambda s: (s.y(), 1 / s.width(0.7, 3), s.log(0.1, 0.4), s.log(0.5, 2), s.phase())),
    "broken stick": (lambda x, a, b, c, k: a + b * x + c * np.maximum(x - k, 0), "anywhere", lambda s: (*s.trend(), 4 * s.sign() * s.y() / s.span, s.at(0.3, 0.7))),
    "lognormal peak": (lambda x, a, c, w: a * exp(-(log(x / c) ** 2) / (2 * w**2)), "positive", lambda s: (s.y(), s.width(0.15, 0.5), s.log(0.2, 0.7))),
    "two powers": (lambda x, a, b, c: a * x[:, 0] ** b * x[:, 1] ** c, "two columns", lambda s: (s.y(), s.log(0.3, 2.5), s.sign() * s.log(0.3, 2))),
    "inhibitor": (lambda x, v, k, i: v * x[:, 0] / (k * (1 + x[:, 1] / i) + x[:, 0]), "two columns", lambda s: (s.y(), s.width(0.05, 0.3), s.x[:, 1].mean() * s.log(0.3, 1.5))),
}
# These may add the range of their rows, and that of their noise beside the curve's spread.
SPECTRA = {
    "narrow peak on a line": (m.gaussian + m.line, "anywhere", lambda s: (*_narrow(s), *np.multiply(s.trend(), 20)), (10**4, 10**4 + 1), None),
    "narrow peak on a decay": (m.gaussian + m.decay, "from zero", lambda s: (*_narrow(s), 30 * s.y(), s.width(0.15, 0.8)), (10**4, 10**4 + 1), None),
    "three narrow peaks": (sum([m.gaussian] * 3, m.constant), "anywhere", lambda s: (s.level(), *_narrow(s), *_narrow(s), *_narrow(s)), (2000, 8000), None),
    **{f"{count} gaussians": _gaussians(count) for count in (4, 6, 8)},
    **{f"{count} pseudo-Voigts": _voigts(count) for count in (5, 6)},
    "peaks and a dip": (m.gaussian + m.lorentzian + m.gaussian + m.constant, "anywhere", lambda s: (*s.peak(0.15, 0.3), *s.peak(0.7, 0.85), *np.multiply(s.peak(0.42, 0.58), (-1, 1, 1)), s.level()), (100, 400)),
    "peaks of either sign": (sum([m.gaussian] * 4, m.constant), "anywhere", lambda s: (s.level(), *s.spectrum(4, lambda y, c, sd: (s.sign() * y, c, sd))), (150, 300), (0.01, 0.08)),
    "five dips": (sum([m.gaussian] * 5, m.constant), "anywhere", lambda s: (s.level(), *s.spectrum(5, lambda y, c, sd: (-y, c, sd))), (150, 300), (0.01, 0.08)),
    "unlike peaks": (m.gaussian + m.lorentzian + m.gaussian + m.lorentzian, "anywhere", lambda s: np.multiply(s.spectrum(4, lambda *p: p), (1, 1, 1, 1, 1, 2) * 2), (150, 300), (0.01, 0.08)),
    "faint peak": (m.gaussian + m.line, "anywhere", lambda s: (s.height * 60 / len(s.x) ** 0.5, s.at(), s.width(0.01, 0.03), *s.trend()), (10_000, 30_000), None),
    "peaks of one width": (lambda x, a, b, c, p, q, r, w: a / (1 + ((x - p) / w) ** 2) + b / (1 + ((x - q) / w) ** 2) + c / (1 + ((x - r) / w) ** 2), "anywhere", lambda s: (s.y(), s.y(), s.y(), s.at(0.2, 0.35), s.at(0.45, 0.55), s.at(0.65, 0.8), s.width(0.02, 0.06)), (80, 400)),
    "absorption lines": (lambda x, i, a, p, u, b, q, v, c, r, w: i * exp(-a * exp(-(((x - p) / u) ** 2)) - b * exp(-(((x - q) / v) ** 2)) - c * exp(-(((x - r) / w) ** 2))), "anywhere", lambda s: (s.y(), *s.spectrum(3, lambda y, c, sd: (y / s.height, c, sd / 2))), (120, 400)),
}
WAVES = {
    "oblique wave": (lambda x, a, k, q, p: a * sin(k * x[:, 0] + q * x[:, 1] + p), "plane", lambda s: (s.y(), *s.wavenumbers(), s.phase()), (300, 900)),
    "fringes, by angle": (lambda x, a, w, t, p, c: c + a * cos(2 * pi * (x[:, 0] * cos(t) + x[:, 1] * sin(t)) / w + p), "image", lambda s: (s.y(), s.width(0.15, 0.6), s.phase(), s.phase(), s.level()), (400, 2500)),
    "spot": (lambda x, a, p, q, w, c: c + a * exp(-((x[:, 0] - p) ** 2 + (x[:, 1] - q) ** 2) / (2 * w**2)), "image", lambda s: (s.y(), s.at(), s.at(), s.width(0.03, 0.15), s.level()), (400, 4000)),
    "three sines": (sum([m.sine] * 3, m.constant), "anywhere", lambda s: (s.level(), *(v for turns in (s.log(2, 5), s.log(7, 12), s.log(15, 30)) for v in (s.y(), s.span / turns, s.phase()))), (150, 600)),
    "chirp": (lambda x, a, w, b, p: a * sin(w * x + b * x**2 + p), "from zero", lambda s: (s.y(), (w := 2 * pi / s.width(0.1, 0.4)), w / s.span * s.log(0.2, 1), s.phase()), (150, 500)),
    "faint wave": (m.sine + m.constant, "anywhere", lambda s: (s.height * 15 / len(s.x) ** 0.5, s.period(), s.phase(), s.level()), (1000, 20_000), None),
    "two faint waves": (m.sine + m.sine, "from zero", lambda s: [v for _ in "ab" for v in (s.height * 15 / len(s.x) ** 0.5, s.period(), s.phase())], (7000, 15_000), None),
}
STEPS = {
    "step": (lambda x, e, a, b: np.where(x < e, a, b), "anywhere", lambda s: (s.at(), (a := s.level()), a + s.sign() * s.y()), (20, 3000), (0.02, 0.8)),
    "step, by if": (lambda x, e, a, b: a if x < e else b, "anywhere", lambda s: (s.at(), (a := s.level()), a + s.sign() * s.y()), (20, 80)),
    "jump in a line": (lambda x, a, b, c, e: a + b * x + c * (x > e), "anywhere", lambda s: (*s.trend(), s.sign() * s.y(), s.at())),
    "box": (lambda x, a, h, c, w: a + np.where(abs(x - c) < w / 2, h, 0), "anywhere", lambda s: (s.level(), s.y(), s.at(0.3, 0.7), s.width(0.1, 0.4)), (60, 1000), (0.02, 0.5)),
    "two steps": (lambda x, a, b, c, d, e: np.where(x < d, a, np.where(x < e, b, c)), "anywhere", lambda s: (s.y(), 4 * s.y(), -s.y(), s.at(0.2, 0.4), s.at(0.6, 0.8)), (40, 300)),
    "onset of a decay": (lambda x, a, e, t, c: c + a * np.heaviside(x - e, 1) * exp(-abs(x - e) / t), "anywhere", lambda s: (s.y(), s.at(0.2, 0.5), s.width(0.08, 0.3), s.level()), (60, 300)),
    "three joined lines": (lambda x, a, b, c, d, j, k: a + b * x + c * np.maximum(x - j, 0) + d * np.maximum(x - k, 0), "anywhere", lambda s: (*s.trend(), 6 * s.y() / s.span, -8 * s.y() / s.span, s.at(0.25, 0.4), s.at(0.6, 0.75)), (30, 200)),
    "noisy trapezium": (lambda x, a, b, j, k: a + b * np.clip(x, j, k), "from zero", lambda s: (s.level(), s.y() / s.span, s.at(0.2, 0.4), s.at(0.6, 0.8)), (300, 1500), (0.5, 1.5)),
}
UNTRACED = {
    "scalar peak": (lambda x, a, c, w, b: b + a * math.exp(-(((x - c) / w) ** 2)), "anywhere", lambda s: (*s.peak(), s.level()), (40, 80)),
    "scalar root": (lambda x, a, c: a * math.sqrt(c - x), "anywhere", lambda s: (s.y(), s.at(1.01, 1.5)), (12, 40)),
    "exponent by polyval": (lambda x, a, b, c: a * exp(np.polyval([c, b, 0], x)), "positive", lambda s: (s.y(), s.sign() / s.width(0.3, 2), s.sign() / s.width(0.6, 2) ** 2), (12, 100)),
    "ratio by polyval": (lambda x, a, b, c, d: np.polyval([b, a], x) / np.polyval([d, c, 1], x), "from zero", lambda s: (s.y(), 9 * s.y() / s.span, 1 / s.width(0.3, 1), s.width(0.15, 0.4) ** -2), (30, 100), (0.001, 0.03)),
    "two peaks by interp": (lambda x, a, p, v, b, q, w: a * np.interp((x - p) / v, GRID, BELL) + b * np.interp((x - q) / w, GRID, BELL), "anywhere", lambda s: (*s.peak(0.25, 0.42), *s.peak(0.58, 0.75)), (60, 200)),
    "reaction chain": (_chain, "positive", lambda s: (s.y(), 1 / s.width(0.05, 0.15), 1 / s.width(0.3, 0.8)), (12, 30), (0.005, 0.05)),
}
# Each of these is made for one heuristic, so the benchmark leaves them out.
TARGETED = {
    "close triplet": (sum([m.gaussian] * 3, m.constant), "anywhere", _triplet, (100, 200), (0.001, 0.02)),
    "narrow absorption": (lambda x, i, a, p, u, b, q, v: i * exp(-a * exp(-(((x - p) / u) ** 2)) - b * exp(-(((x - q) / v) ** 2))), "anywhere", lambda s: (s.y(), *(v for _ in "ab" for v in (s.log(0.3, 1), s.at(0.05, 0.95), s.span / len(s.x) * s.log(1, 2)))), (400, 600), (0.05, 0.3)),
    "narrow on a curve": (sum([m.gaussian] * 5, m.decay), "from zero", lambda s: (300 * s.y(), s.width(0.1, 0.5), *(v for _ in range(5) for v in _narrow(s))), (1500, 4000), None),
    "faint ringing": _faint_ringing((1000, 2500)),
    "long faint ringing": _faint_ringing((6100, 7000)),
    "SI decay": (lambda x, a, c: a * exp(np.polyval([-c * 1e12, 0], x)), "positive", lambda s: (s.y(), 1e-12 / s.width(0.1, 0.5)), (20, 40)),
    "noisy pair": (m.gaussian + m.gaussian + m.constant, "anywhere", lambda s: (s.y(), (c := s.at(0.3, 0.5)), (w := s.width(0.05, 0.1)), s.y(), c + w * s.rng.uniform(2, 3), w, s.level()), (40, 100), (0.15, 0.35)),
}
# fmt: on
GRID = np.linspace(-8, 8, 4001)
BELL = exp(-(GRID**2) / 2)
ORDINARY = CATALOGUE | SUMS | FORMULAS
KINDS = ORDINARY | SPECTRA | WAVES | STEPS | UNTRACED | TARGETED
# Each of these is an ordinary kind, chosen by the seed, with something wrong with its data.
HARDSHIPS = ("low signal", "few points", "gaps", "repeated x", "shuffled x", "uneven yerr", "long")


class Problem(NamedTuple):
    model: fo.models.Model
    x: np.ndarray
    y: np.ndarray
    truth: tuple
    yerr: np.ndarray | None = None


def generate(family, seed):
    rng = np.random.default_rng([seed, *family.encode()])
    kind = rng.choice(list(ORDINARY)) if family in HARDSHIPS else family
    model, layout, truth_of, *ranges = KINDS[kind]
    rows, noises = (*ranges, *((20, 300), (1e-3, 0.15))[len(ranges) :])
    rows = {"few points": (10, 20), "long": (3000, 30_000), "gaps": (60, 300)}.get(family, rows)
    setting = Setting(rng, layout, rows)
    model, truth, x = fo.model(model), tuple(truth_of(setting)), _spoiled(setting.x, family, rng)
    with np.errstate(all="ignore"):
        curve = model(truth, x)
    size = setting.log(*noises) * curve.std() if noises else setting.height
    if family == "low signal":
        size = curve.std() * len(x) ** 0.5 / setting.log(10, 25)
    yerr = size * 10 ** rng.uniform(-1, 1, len(x)) if family == "uneven yerr" else None
    noise = (size if yerr is None else yerr) * rng.normal(size=len(x))
    return Problem(model, x, curve + noise, truth, yerr)


def _spoiled(x, family, rng):
    if family == "gaps":
        starts = rng.uniform(0, 0.9, (3, 1))
        place = np.linspace(0, 1, len(x))
        return x[~((starts < place) & (place < starts + 0.1)).any(axis=0)]
    if family == "repeated x":
        return x.repeat(3, axis=0)
    return rng.permutation(x) if family == "shuffled x" else x


def rough_start(problem, seed):
    """Each true value, moved by up to 30%."""
    return list(problem.truth * np.random.default_rng(seed).uniform(0.7, 1.3, len(problem.truth)))


def residuals(problem, params):
    with np.errstate(all="ignore"):
        try:
            curve = problem.model(params, problem.x)
        except (ValueError, OverflowError):
            curve = np.inf
    return (curve - problem.y) / (problem.y.std() if problem.yerr is None else problem.yerr)


def optimum(problem):
    """SciPy's parameters from the truth, and whether they stay near it as a true optimum's do."""
    truth = np.array(problem.truth)
    with warnings.catch_warnings(action="ignore"):
        found = least_squares(
            lambda u: residuals(problem, u * truth),
            truth**0,
            x_scale="jac",
            ftol=1e-13,
            xtol=1e-13,
            max_nfev=150,
        )
    return found.x * truth, found.status > 0 and np.all(abs(np.log(abs(found.x))) < 5)


def verdict(problem, **options):
    """Against SciPy from the truth: "best", "wrong" but ok, or "refused".

    A miss does not count (None) if even SciPy finds no optimum.
    """
    reference, settled = optimum(problem)
    least = np.sum(residuals(problem, reference) ** 2)
    with warnings.catch_warnings(action="ignore", category=fo.FitWarning):
        try:
            fit = fo.least_squares(problem.model)(
                problem.x, problem.y, yerr=problem.yerr, **options
            )
        except fo.FitError:
            fit = None
    if fit is None or not fit.ok:
        return "refused" if settled else None
    rss = np.sum(residuals(problem, fit.params) ** 2)
    return "best" if rss <= least * (1 + 1e-5) else "wrong" if settled else None
