"""Simulated decays of different sizes that share one lifetime, fitted together."""

import numpy as np

from fitops import each, least_squares, with_r2
from fitops.models import constant, decay

rng = np.random.default_rng(0)
t = np.linspace(0, 10, 40)
y = np.outer([2, 3, 5, 8], np.exp(-t / 2.5)) + rng.normal(1, 0.15, (4, 40))

fitter = with_r2(least_squares(decay + constant))
alone, together = each(fitter)(t, y), each(fitter, shared="tau")(t, y)
print("alone:   ", alone.tau.round(3), "±", alone.stderr.tau.round(3))
print("together:", together.tau.round(3), "±", together.stderr.tau.round(3))
