"""Independent answers and shared data for the tests."""

import json
import warnings
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import fitops as fo

_PUBLISHED = json.loads((Path(__file__).parent / "published.json").read_text())


def published(name):
    return SimpleNamespace(**{key: np.array(value) for key, value in _PUBLISHED[name].items()})


def wig(n, k=7):
    """Fixed noise, exact in binary."""
    return ((np.arange(n) ** 2 * k + 3 * np.arange(n)) % 11 - 5) / 8


def close(found, expected, rtol=1e-9, atol=0):
    np.testing.assert_allclose(
        np.array(found, float), np.array(expected, float), rtol=rtol, atol=atol
    )


def exact_fit(x, y, degree=1, weights=None):
    """A polynomial's (or plane's) parameters and R², in rational arithmetic; None if singular."""
    x = np.asarray(x, float)
    rows = [
        [Fraction(v) ** j for j in range(degree + 1)] if x.ndim == 1 else [1, *map(Fraction, v)]
        for v in x
    ]
    design, y = np.array(rows, object), np.array([Fraction(float(v)) for v in y], object)
    w = np.array(
        [Fraction(float(v)) for v in (np.ones(len(y)) if weights is None else weights)], object
    )
    system = (design.T * w) @ np.c_[design, y]
    for j in range(len(system)):
        if system[j, j] == 0:
            return None
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    rss, tss = w @ (y - design @ system[:, -1]) ** 2, w @ (y - w @ y / w.sum()) ** 2
    return [*map(float, system[:, -1]), float(1 - rss / tss) if tss else np.nan]


def quiet(call, *args, **options):
    with warnings.catch_warnings(action="ignore", category=fo.FitWarning):
        return call(*args, **options)


def decay(t, amplitude, tau, offset):
    return amplitude * np.exp(-t / tau) + offset


def peak(x, a, m, s):
    return a * np.exp(-((x - m) ** 2) / (2 * s**2))


def theil_sen(x, y):
    i, j = np.nonzero(x[:, None] < x)
    if not len(i):
        raise ValueError("no two x differ")
    slope = np.median((y[j] - y[i]) / (x[j] - x[i]))
    return np.median(y - slope * x), slope


def plain_line(x, y):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), x], y)[0]
