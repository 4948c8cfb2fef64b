"""The search's speed, and what its statuses are worth: python -m benchmarks.no_start [word ...]

Words choose among "speed", "noise", "peaks" and "members".
"""

import sys
import time
import warnings

import numpy as np
from scipy.optimize import curve_fit

import fitops as fo
from benchmarks.timing import best_times, spelled
from fitops import models as m

SEED = 1000
BASELINES = (m.constant, m.line)


def peak(x, height, center, sd, level):
    return height * np.exp(-((x - center) ** 2) / (2 * sd**2)) + level


def _curve_fit_loop(x, curves):
    for y in curves:
        try:
            curve_fit(peak, x, y, [2, 4.5, 1.5, 0.3])
        except RuntimeError:
            continue


def speed(rng):
    x = np.linspace(0, 10, 48)
    shapes = (rng.uniform(*reach, (600, 1)) for reach in ((2, 4), (4, 6), (0.8, 1.4), (0.2, 0.8)))
    curves = peak(x, *shapes) * (np.arange(600) % 2)[:, None] + rng.normal(0, 0.1, (600, 48))
    fits = fo.each(fo.least_squares(peak))
    ours, loop, easy = best_times(
        [
            lambda: fits(x, curves),
            lambda: _curve_fit_loop(x, curves),
            lambda: _curve_fit_loop(x, curves[1::2]),
        ]
    )
    print(
        f"600 curves, half of them flat: {spelled(ours)}; {loop / ours:.3g}× a curve_fit loop "
        f"given the start, and {2 * easy / ours:.3g}× its pace on the peaks alone"
    )
    x, peaks, times = np.linspace(0, 9, 400), sum([m.gaussian] * 8, m.constant), []
    for _ in range(10):
        centres = np.arange(1, 9) + rng.uniform(-0.2, 0.2, 8)
        truth = np.c_[rng.uniform(0.4, 1.5, 8), centres, rng.uniform(0.2, 0.4, 8)]
        y = rng.normal(peaks([0.2, *truth.ravel()], x), 0.02)
        began = time.perf_counter()
        fo.each(fo.least_squares(peaks))(x, [y])
        times.append(time.perf_counter() - began)
    print(
        f"8 overlapping Gaussians, 400 points: {spelled(np.mean(times))} on average, "
        f"{spelled(np.median(times))} the median of 10"
    )


def noise(rng):
    for n, count in ((8, 400), (30, 400), (200, 400), (2000, 100)):
        x = np.arange(float(n))
        for shape in (m.gaussian, m.sine):
            for slope, baseline in enumerate(BASELINES):
                y = 10 + 20 * slope * x / n + rng.normal(size=(count, n))
                share = fo.each(fo.least_squares(shape + baseline))(x, y).ok.mean()
                print(
                    f"noise, {n} points, {shape + baseline}: {share:.1%} of {count} ok", flush=True
                )


def peaks(rng):
    """Peaks 5σ high, with an sd of two samples: the narrowest that must be found."""
    for n, count in ((30, 400), (200, 400), (2000, 100)):
        x, centres = np.arange(float(n)), rng.uniform(0.15, 0.85, (count, 1)) * n
        for slope, baseline in enumerate(BASELINES):
            y = rng.normal(peak(x, 5, centres, 2, 10) + 20 * slope * x / n)
            fits = fo.each(fo.least_squares(m.gaussian + baseline))(x, y)
            share = np.mean(fits.ok & (abs(fits.center - centres[:, 0]) < 3))
            print(
                f"5σ peaks, {n} points, on a {baseline}: {share:.1%} of {count} found", flush=True
            )


def members(rng, count=5000):
    xs = np.sort(rng.uniform(0, 10, (count, 40)), axis=1)
    shapes = (rng.uniform(*reach, (count, 1)) for reach in ((1, 4), (1, 9), (0.2, 1)))
    ys, fit = rng.normal(peak(xs, *shapes, 1), 0.3), fo.least_squares(peak)
    fits = fo.each(fit)(xs, ys)
    alone = np.array([fo.each(fit)(x, [y]).rss[0] for x, y in zip(xs[fits.ok], ys[fits.ok])])
    worse = np.sum(fits.rss[fits.ok] > alone * (1 + 1e-6))
    print(f"{count} members with x of their own: {fits.ok.sum()} ok, {worse} worse than alone")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (speed, noise, peaks, members):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part(np.random.default_rng(SEED))
