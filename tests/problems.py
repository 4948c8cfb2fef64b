"""Random nonlinear problems: true parameters, units, offsets and noise all vary with the seed."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin

import fitops as fo
from fitops import models as m


class Setting:
    """x, and random values in its units and in y's."""

    def __init__(self, rng, layout):
        self.rng = rng
        n, self.span, self.height = int(self.log(20, 300)), self.log(1e-4, 1e5), self.log(1e-6, 1e6)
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
        return self.span / self.log(1.5, len(self.x) / 5)

    def phase(self):
        return self.rng.uniform(-pi, pi)

    def peak(self, low=0.2, high=0.8):
        return self.y(), self.at(low, high), self.width(0.04, 0.1)

    def trend(self):
        slope = self.sign() * self.y() / self.span
        return self.level() - slope * self.first, slope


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
# fmt: on
KINDS = CATALOGUE | SUMS | FORMULAS


class Problem(NamedTuple):
    model: fo.models.Model
    x: np.ndarray
    y: np.ndarray
    truth: tuple


def generate(kind, seed):
    model, layout, truth_of = KINDS[kind]
    setting = Setting(np.random.default_rng([seed, *kind.encode()]), layout)
    model, truth = fo.model(model), truth_of(setting)
    with np.errstate(all="ignore"):
        curve = model(truth, setting.x)
    noise = setting.log(1e-3, 0.15) * curve.std() * setting.rng.normal(size=len(curve))
    return Problem(model, setting.x, curve + noise, truth)


def _rss(problem, **options):
    with warnings.catch_warnings(action="ignore", category=fo.FitWarning):
        try:
            return fo.least_squares(problem.model)(problem.x, problem.y, **options).rss
        except fo.FitError:
            return np.inf


def is_solved(problem):
    """Whether no start does as well as the truth; None if even the truth leads to no optimum."""
    target = _rss(problem, start=problem.truth)
    return None if target == np.inf else bool(_rss(problem) <= target * (1 + 1e-6))
