"""One decay for each pixel of a simulated image stack, drawn as a map of lifetimes."""

import matplotlib.pyplot as plt
import numpy as np

from fitops import each, least_squares, with_r2


def decay(t, amplitude, tau, offset):
    return amplitude * np.exp(-t / tau) + offset


t = np.linspace(0, 12, 48)
row, column = np.mgrid[-1:1:64j, -1:1:64j]
true_tau = 1.5 + 0.5 * column + 2 * (np.hypot(row, column) < 0.45)
stack = np.random.default_rng(0).poisson(decay(t[:, None, None], 800, true_tau, 20))

fits = each(with_r2(least_squares(decay)))(t, stack, axis=0)
print(fits)

figure, axes = plt.subplots(layout="constrained")
figure.colorbar(axes.imshow(fits.tau), label="lifetime (ns)")
figure.savefig("lifetime_map.png")
