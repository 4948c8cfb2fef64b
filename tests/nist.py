"""Read NIST's Statistical Reference Datasets from the folder named by FITOPS_NIST_DIR."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin

import fitops as fo

FOLDER = os.environ.get("FITOPS_NIST_DIR")
ABSENT = "set FITOPS_NIST_DIR to a folder that holds NIST's StRD .dat files"

LINEAR = {
    "Norris": (fo.line, {}),
    "Pontius": (fo.polynomial(2), {}),
    "NoInt1": (fo.line, {"intercept": 0}),
    "NoInt2": (fo.line, {"intercept": 0}),
    "Filip": (fo.polynomial(10), {}),
    "Longley": (fo.line, {}),
    **{f"Wampler{i}": (fo.polynomial(5), {}) for i in range(1, 6)},
}


def saturation(x, b1, b2):
    return b1 * (1 - exp(-b2 * x))


def chwirut(x, b1, b2, b3):
    return exp(-b1 * x) / (b2 + b3 * x)


def lanczos(x, b1, b2, b3, b4, b5, b6):
    return b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)


def gauss(x, b1, b2, b3, b4, b5, b6, b7, b8):
    return (
        b1 * exp(-b2 * x) + b3 * exp(-((x - b4) ** 2) / b5**2) + b6 * exp(-((x - b7) ** 2) / b8**2)
    )


def cubic_ratio(x, b1, b2, b3, b4, b5, b6, b7):
    return (b1 + b2 * x + b3 * x**2 + b4 * x**3) / (1 + b5 * x + b6 * x**2 + b7 * x**3)


def enso(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    def cycle(period, a, b):
        return a * cos(2 * pi * x / period) + b * sin(2 * pi * x / period)

    return b1 + cycle(12, b2, b3) + cycle(b4, b5, b6) + cycle(b7, b8, b9)


NONLINEAR = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": enso,
    "Eckerle4": lambda x, b1, b2, b3: (b1 / b2) * exp(-0.5 * ((x - b3) / b2) ** 2),
    **{f"Gauss{i}": gauss for i in (1, 2, 3)},
    "Hahn1": cubic_ratio,
    "Kirby2": lambda x, b1, b2, b3, b4, b5: (b1 + b2 * x + b3 * x**2) / (1 + b4 * x + b5 * x**2),
    **{f"Lanczos{i}": lanczos for i in (1, 2, 3)},
    "MGH09": lambda x, b1, b2, b3, b4: b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": saturation,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** (-2)),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** (-0.5)),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[:, 0] * exp(-b3 * x[:, 1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - arctan(b3 / (x - b4)) / pi,
    "Thurber": cubic_ratio,
}


class Dataset(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    params: np.ndarray
    stderr: np.ndarray
    rss: float | None


def load(name):
    text = next(Path(FOLDER).rglob(f"{name}.dat")).read_text()
    first, last = map(int, re.search(r"Data\s+\(lines\s+(\d+)\s+to\s+(\d+)", text).groups())
    data = np.loadtxt(text.splitlines()[first - 1 : last])
    rows = re.findall(r"^\s+[bB]\d+\s+=?((?:\s+[-+.\dE]+){2,4})\s*$", text, re.MULTILINE)
    *starts, params, stderr = np.loadtxt(rows, ndmin=2).T
    rss = re.search(r"Residual Sum of Squares:\s+(\S+)", text)
    y = np.log(data[:, 0]) if name == "Nelson" else data[:, 0]  # its model is for log y
    return Dataset(
        data[:, 1:].squeeze(), y, np.array(starts), params, stderr, rss and float(rss[1])
    )


def digits(found, certified):
    """Correct digits in the worst value; absolute where the certified one is 0."""
    error = np.abs(np.array(found) - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


def has_certified_rss(fit, dataset):
    return abs(fit.rss - dataset.rss) <= 1e-8 * dataset.rss + 1e-20
