"""Rates of A → B → nothing from an ODE, with both species measured. Simulated data."""

import numpy as np
from scipy.integrate import odeint

from fitops import least_squares, with_r2


def species(t, a0, k1, k2):
    """A column for A and one for B. The reaction starts at t[0]."""
    return odeint(
        lambda c, _: [-k1 * c[0], k1 * c[0] - k2 * c[1]], [a0, 0], t, rtol=1e-10, atol=1e-10
    )


t = np.linspace(0, 12, 25)
measured = np.random.default_rng(0).normal(species(t, 2, 0.8, 0.3), [0.03, 0.01])
measured[4, 1] = np.nan  # this drops one cell, and not its row

fit = with_r2(least_squares(species))(t, measured, yerr=[0.03, 0.01], nan_policy="omit")
print(fit)
