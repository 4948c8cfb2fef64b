"""Two simulated assays of the same samples, both with errors. Do they agree?"""

import numpy as np

from fitops import compare, linear_fit

rng = np.random.default_rng(0)
true = rng.uniform(20, 60, 80)
old, new = rng.normal(true, 4), rng.normal(true, 3)

errors = {"xerr": 4, "yerr": 3}
fit = linear_fit(old, new, **errors)
same = linear_fit(old, new, intercept=0, slope=1, **errors)

print(f"ignoring the errors in x flattens the slope to {linear_fit(old, new).slope:.2f}")
print(f"with them it is {fit.slope:.2f} ± {fit.stderr.slope:.2f}")
print(f"p = {compare(same, fit).p_value:.2f} that the assays would differ this much by chance")
