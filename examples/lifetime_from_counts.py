"""A lifetime from simulated photon counts, blurred by the instrument's response."""

import numpy as np

from fitops import least_squares, poisson, profiled

t = np.arange(256) * 0.1  # ns
response = np.exp(-0.5 * ((t - 2) / 0.25) ** 2)  # as measured on a scatterer
response /= response.sum()


def blurred_decay(t, amplitude, tau, background):
    return amplitude * np.convolve(np.exp(-(t - t[0]) / tau), response)[: len(t)] + background


counts = np.random.default_rng(0).poisson(blurred_decay(t, 60, 3.2, 0.3))  # many bins are empty

fit = profiled(poisson(least_squares(blurred_decay)))(t, counts)
print(fit)
print("tau lies between {:.2f} and {:.2f} ns".format(*fit.interval().tau))
