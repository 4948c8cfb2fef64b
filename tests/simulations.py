"""Seeded simulations of how often the statistics come out right."""

import numpy as np
from scipy import stats

import fitops as fo
from tests.common import decay, quiet

X, NEW_X = np.linspace(1, 10, 20), 4.0
CASES = {
    "line": (fo.line, (1, 2), lambda x: 0.5 + 0 * x, None),
    "weighted line": (fo.line, (1, 2), lambda x: 0.1 * x, "weights"),
    "line with yerr": (fo.line, (1, 2), lambda x: 0.1 * x, "yerr"),
    "nonlinear": (fo.models.michaelis_menten, (10, 3), lambda x: 0.1 + 0 * x, None),
}


def coverage(case, repeats, seed=0):
    model, truth, noise, weighting = CASES[case]
    rng = np.random.default_rng(seed)

    def options(x):
        return {"weights": {"weights": 7 / noise(x) ** 2}, "yerr": {"yerr": noise(x)}, None: {}}[
            weighting
        ]

    def share(limits, value):
        return np.mean((limits[0] <= value) & (value <= limits[1]))

    fits = fo.each(fo.least_squares(model))(
        X, rng.normal(model(truth, X), noise(X), (repeats, len(X))), **options(X)
    )
    readings = rng.normal(model(truth, NEW_X), noise(NEW_X), repeats)
    found, stderr = fits.inverse(readings, **options(NEW_X))
    half = stats.t.ppf(0.975, np.inf if weighting == "yerr" else len(X) - 2) * stderr
    return {
        "interval": share(fits.interval()[1], truth[1]),
        "confidence band": share(fits.band(NEW_X), model(truth, NEW_X)),
        "prediction band": share(fits.band(NEW_X, kind="prediction", **options(NEW_X)), readings),
        "inverse": share((found - half, found + half), NEW_X),
    }


def true_degree_share(repeats, loss="huber", seed=0):
    """How often robust polynomials of degree 0 to 4 find a quadratic under 10% gross outliers."""
    rng, x = np.random.default_rng(seed), np.linspace(-3, 3, 60)
    y = 1 + x + x**2 + rng.normal(0, 0.5, (repeats, 60))
    y += (
        rng.permuted(np.tile(np.arange(60) < 6, (repeats, 1)), axis=1)
        * rng.choice([-1, 1], y.shape)
        * rng.uniform(15, 50, y.shape)
    )
    candidates = (fo.robust(fo.least_squares(fo.polynomial(degree)), loss) for degree in range(5))
    return np.mean(fo.each(fo.best_of(*candidates))(x, y).winner == 2)


def plate_ok_shares(repeats, seed=0):
    """Of real 24-point dose-response curves, and of flat ones, the share whose fit is ok."""
    rng, doses = np.random.default_rng(seed), np.geomspace(1e-9, 1e-4, 8).repeat(3)
    ec50, slope = 10 ** rng.uniform(-7.5, -5.5, (repeats, 1)), rng.uniform(0.7, 2, (repeats, 1))
    real = 5 + 90 / (1 + (ec50 / doses) ** slope)
    plate = rng.normal([real, 0 * real + 50], 5)
    return quiet(fo.each(fo.least_squares(fo.models.hill)), doses, plate).ok.mean(axis=1)


def bootstrap_coverage(resample, repeats, seed=0):
    """How often a bootstrap's 95% interval holds the true rate, from six points."""
    x, model = np.arange(6.0), fo.models.exponential
    y = np.random.default_rng(seed).normal(model((10, -0.3), x), 0.2, (repeats, 6))
    fits = quiet(fo.each(fo.bootstrap(fo.least_squares(model), 300, resample=resample)), x, y)
    low, high = fits.interval().rate
    return np.mean((low < -0.3) & (high > -0.3))


def _covered(fits, name, truth):
    """A member that was refused counts as a miss."""
    low, high = getattr(fits.interval(), name)
    return np.mean((low <= truth) & (truth <= high))


def lifetime_coverage(trials, seed):
    """From 500 counts in all, over 64 bins."""
    t = np.arange(64) / 4
    shape = decay(t, 1, 2.5, 0.01)
    y = np.random.default_rng(seed).poisson(500 * shape / shape.sum(), (trials, 64))
    return _covered(quiet(fo.each(fo.poisson(fo.least_squares(decay))), t, y), "tau", 2.5)


def errors_in_x_coverage(trials, seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 10, 30)
    x, y = rng.normal(t, 0.1, (trials, 30)), rng.normal(decay(t, 5, 2.5, 1), 0.05, (trials, 30))
    return _covered(quiet(fo.each(fo.least_squares(decay)), x, y, xerr=0.1, yerr=0.05), "tau", 2.5)


def profile_coverage(trials, seed):
    t = np.linspace(0, 10, 8)
    y = np.random.default_rng(seed).normal(decay(t, 5, 2.5, 1), 0.15, (trials, 8))
    return _covered(quiet(fo.each(fo.profiled(fo.least_squares(decay))), t, y), "tau", 2.5)


NULLS = ("scaled errors", "yerr", "counts")


def rejected_share(case, trials, seed):
    """How often `compare` finds, at 5%, that a lifetime is not what it truly is."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 10, 16)
    mean, fitter = np.tile(decay(t, 100, 2.5, 10), (trials, 1)), fo.least_squares(decay)
    y = rng.poisson(mean) if case == "counts" else rng.normal(mean, 3)
    fit = fo.each(fo.poisson(fitter) if case == "counts" else fitter)
    options = {"yerr": 3} if case == "yerr" else {}
    fits = (quiet(fit, t, y, **options, **pin) for pin in ({"tau": 2.5}, {}))
    return np.mean(fo.compare(*fits).p_value < 0.05)
