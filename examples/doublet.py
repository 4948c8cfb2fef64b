"""A simulated doublet with a known splitting and one shape: its areas, with their errors."""

import numpy as np

from fitops import least_squares, with_r2
from fitops.models import line, pseudo_voigt

doublet = pseudo_voigt + pseudo_voigt + line
energy = np.linspace(80, 92, 240)
truth = (400, 84, 0.9, 0.3, 300, 87.67, 0.9, 0.3, 100, -0.5)
signal = np.random.default_rng(0).normal(doublet(truth, energy), 5)

fit = with_r2(least_squares(doublet))(
    energy,
    signal,
    center_2=lambda p: p.center_1 + 3.67,
    fwhm_2=lambda p: p.fwhm_1,
    eta_2=lambda p: p.eta_1,
)
print(fit)
print("ratio of the areas:", fit.derive(lambda p: p.area_2 / p.area_1))
