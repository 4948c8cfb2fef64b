"""Sigma clipping as an operator of your own, at array speed on 2,000 simulated curves."""

import numpy as np
from toolz import pipe

from fitops import batch_operator, each, linear_fit, with_r2


@batch_operator
def clipped(fit, batch, sigmas=3.0):
    residuals = batch.y - fit(batch).predict(batch)
    return fit(batch, omit=abs(residuals) > sigmas * residuals.std(axis=1, keepdims=True))


rng = np.random.default_rng(0)
x = np.linspace(0, 10, 60)
curves = 1 + 2 * x + rng.normal(0, 0.3, (2000, 60))
curves[:, -1] += 15  # a glitch at the end of each

fit_all = pipe(linear_fit, clipped(sigmas=2.5), with_r2, each)
fits = fit_all(x, curves)
print(fit_all)
unclipped = each(linear_fit)(x, curves)
print(f"mean slope: {fits.slope.mean():.3f}, and {unclipped.slope.mean():.3f} unclipped")
print(fits.at(0))
