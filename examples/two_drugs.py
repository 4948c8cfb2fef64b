"""Do two drugs have the same EC50? Simulated responses, with and without a shared value."""

import numpy as np

from fitops import compare, each, least_squares
from fitops.models import hill

dose = np.geomspace(0.01, 100, 10).repeat(3)
truth = [100 / (1 + ec50 / dose) for ec50 in (1.0, 2.0)]
response = np.random.default_rng(1).normal(truth, 4)

apart = each(least_squares(hill))(dose, response)
together = each(least_squares(hill), shared="ec50")(dose, response)
test = compare(together, apart)

print("EC50:", apart.ec50.round(2), "±", apart.stderr.ec50.round(2))
print(f"F = {test.statistic:.1f}, p = {test.p_value:.2g}")
