"""Models: functions `(params, x) -> predictions` whose parameters have names.

Fit one with `least_squares(gaussian)(x, y)`, or evaluate it with `gaussian(params, x)`. Models add
and multiply, as in `gaussian + line`. `help(Model)` says how, and each model has its own help.

- Linear: `constant`, `line`, `polynomial(degree)`, `basis(*functions)`, `logarithmic`
- Growth and decay: `exponential`, `decay`, `power_law`
- Saturation: `logistic`, `hill`, `michaelis_menten`
- Peaks: `gaussian`, `lorentzian`, `pseudo_voigt`, `voigt`
- Waves: `sine`
- Your own function `f(x, a, b)`: `model(f)`
"""

from fitops.models.base import Model
from fitops.models.catalogue import (
    decay,
    exponential,
    gaussian,
    hill,
    logarithmic,
    logistic,
    lorentzian,
    michaelis_menten,
    power_law,
    pseudo_voigt,
    sine,
    voigt,
)
from fitops.models.formula import model
from fitops.models.polynomials import basis, constant, line, polynomial

__all__ = [
    "Model", "basis", "constant", "decay", "exponential", "gaussian", "hill", "line", "logarithmic",
    "logistic", "lorentzian", "michaelis_menten", "model", "polynomial", "power_law",
    "pseudo_voigt", "sine", "voigt",
]  # fmt: skip
