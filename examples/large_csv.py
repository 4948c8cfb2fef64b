"""Fit a CSV file of any size, holding one chunk of it at a time."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fitops import linear_r2, streamed

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "log.csv")  # a small stand-in for your file
    seconds = np.arange(100_000)
    drift = 2e-5 * seconds + np.random.default_rng(0).normal(0, 0.1, len(seconds))
    pd.DataFrame({"time": 1_750_000_000 + seconds, "drift": drift}).to_csv(path, index=False)

    with pd.read_csv(path, chunksize=10_000) as reader:
        fit = streamed(linear_r2)((chunk.time, chunk.drift) for chunk in reader)

print(fit)
