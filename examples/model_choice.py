"""Choose a polynomial's degree, though a tenth of the simulated points are gross outliers."""

import numpy as np

from fitops import best_of, least_squares, polynomial, robust

rng = np.random.default_rng(1)
x = np.linspace(-3, 3, 60)
y = 1 + x + x**2 + rng.normal(0, 0.5, 60)
y[4::10] += rng.choice([-40, 40], 6)

fit = best_of(*(robust(least_squares(polynomial(degree))) for degree in range(5)))(x, y)
print(fit)
for candidate in fit.ranking:
    print(f"{candidate.criterion:8.1f}  {candidate.fitter}")
