"""Two overlapping peaks on a sloped baseline.

Data: waits between eruptions of Old Faithful (Härdle; R's `faithful`), in two-minute bins.
"""

import numpy as np

from fitops import least_squares, plot, with_r2
from fitops.models import gaussian, line

minutes = np.arange(42.5, 97, 2)
# fmt: off
eruptions = [1, 3, 9, 8, 11, 12, 15, 7, 11, 6, 7, 7, 3, 3, 9, 8, 14, 21, 25, 21, 26, 16, 8, 9, 7, 3,
             1, 1]
# fmt: on

fit = with_r2(least_squares(gaussian + gaussian + line))(minutes, eruptions)
print(fit)

axes = plot(minutes, eruptions, fit, residuals=True, components=True)
axes.figure.savefig("two_peaks.png")
