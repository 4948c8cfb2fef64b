"""The trend over the last 30 days, in a simulated series with gaps."""

import numpy as np
import pandas as pd

from fitops import linear_r2, rolling

rng = np.random.default_rng(0)
dates = pd.bdate_range("2026-01-01", "2026-12-31").delete(slice(120, 130))  # no weekends; a break
days = (dates - dates[0]) / pd.Timedelta(days=1)
level = 100 - 0.2 * abs(days - 180) + rng.normal(0, 0.5, len(days))

fits = rolling(linear_r2, pd.Timedelta(days=30))(days, level, on=dates)
trend = pd.DataFrame(fits.to_dict(), index=dates)
print(trend[["slope", "slope_stderr", "n_points"]].resample("QE").last())
