"""Models: fitted functions with named parameters. They add and multiply: `gaussian + line`."""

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
