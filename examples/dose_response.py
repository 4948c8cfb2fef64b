"""A dose-response curve for each compound in a long, simulated table. Two compounds are dead."""

import warnings

import numpy as np
import pandas as pd

from fitops import FitWarning, grouped, least_squares, with_r2
from fitops.models import hill

rng = np.random.default_rng(1)
dose = np.geomspace(1e-9, 1e-4, 8).repeat(3)
curves = {
    "A": hill((5, 95, 3e-7, 1), dose),
    "B": np.full(24, 50),
    "C": hill((10, 80, 2e-6, -1.5), dose),
    "D": np.full(24, 8),
}
plate = pd.concat(
    pd.DataFrame({"compound": name, "dose": dose, "response": rng.normal(curve, 4)})
    for name, curve in curves.items()
)

with warnings.catch_warnings(action="ignore", category=FitWarning):  # the table shows them
    fits = grouped(with_r2(least_squares(hill)))(plate.dose, plate.response, by=plate.compound)

table = pd.DataFrame(fits.to_dict())
print(table[["compound", "ec50", "ec50_stderr", "r2", "status"]])
