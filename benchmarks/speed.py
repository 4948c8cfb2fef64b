"""The headline jobs, R² included, beside their peers: python -m benchmarks.speed [word ...]"""

from functools import partial
from itertools import chain

import lmfit
import numpy as np
import pandas as pd
import polars as pl
import polars_ds
import statsmodels.api as sm
from iminuit import Minuit
from odrpack import odr_fit
from scipy.optimize import curve_fit
from scipy.stats import linregress
from sklearn.linear_model import LinearRegression
from statsmodels.regression.rolling import RollingOLS

import fitops as fo
from benchmarks.timing import Peer, run
from tests import nist

rng = np.random.default_rng(0)
START = {"height": 2.0, "center": 4.5, "sd": 1.5, "level": 0.3}
POLARS_LINE = {
    "slope": pl.cov("x", "y") / pl.col("x").var(),
    "r2": pl.cov("x", "y") ** 2 / pl.col("x").var() / pl.col("y").var(),
}


def peak(x, height, center, sd, level):
    return height * np.exp(-((x - center) ** 2) / (2 * sd**2)) + level


def line_data(n):
    x = rng.uniform(0, 10, n)
    return x, 3 + 2 * x + rng.normal(size=n)


def rolling_moments(frame, window):
    xs, ys = frame.x.rolling(window), frame.y.rolling(window)
    slope = (cov := xs.cov(frame.y)) / xs.var()
    return ys.mean() - slope * xs.mean(), slope, slope * cov / ys.var()


def peak_data(n, curves=()):
    x = np.linspace(0, 10, n)
    truth = (
        rng.uniform(*reach, (*curves, 1)) for reach in ((2, 4), (4, 6), (0.8, 1.4), (0.2, 0.8))
    )
    return x, peak(x, *truth) + rng.normal(0, 0.1, (*curves, n))


def polyfit_r2(x, y, degree=1):
    coefs = np.polyfit(x, y, degree)
    return coefs, 1 - np.sum((y - np.polyval(coefs, x)) ** 2) / np.sum((y - y.mean()) ** 2)


def linear():
    x, y = line_data(25)
    yield (
        "line, 25 points",
        lambda: fo.linear_r2(x, y),
        Peer("linregress", lambda: linregress(x, y)),
        Peer("polyfit and R²", lambda: polyfit_r2(x, y)),
    )
    x = np.linspace(0, 10, 40)
    y = 3 + 2 * x + rng.normal(0, 0.26, 40)
    yield (
        "line, 40 points, R² 0.998",
        lambda: fo.linear_r2(x, y),
        Peer("linregress", lambda: linregress(x, y)),
        Peer("polyfit and R²", lambda: polyfit_r2(x, y)),
    )
    x, y = line_data(30)
    noisy, design, exact = (
        Peer("our noisy line", lambda: fo.linear_r2(x, y)),
        np.c_[x**0, x],
        3 + 2 * x,
    )
    waves = fo.with_r2(fo.least_squares(fo.basis(np.sin, np.cos, np.sqrt)))
    yield "domino, 30 points", lambda: fo.domino(y, design), noisy
    yield "basis of 3, 30 points", lambda: waves(x, y), noisy
    yield "exact line, 30 points", lambda: fo.linear_r2(x, exact), noisy
    x, y = line_data(10**7)
    table = pl.DataFrame({"x": x, "y": y})
    yield (
        "line, 10⁷ points",
        lambda: fo.linear_r2(x, y),
        Peer("linregress", lambda: linregress(x, y)),
        Peer("Polars cov and var", lambda: table.select(**POLARS_LINE)),
    )
    steep = np.arange(10.0**7)
    trend = 2 * steep + rng.normal(size=len(steep))
    yield (
        "almost exact line, 10⁷ points",
        lambda: fo.linear_r2(steep, trend),
        Peer("our noisy line", lambda: fo.linear_r2(x, y)),
    )
    x, y = line_data(10**6)
    quintic = fo.with_r2(fo.least_squares(fo.polynomial(5)))
    yield (
        "degree 5, 10⁶ points",
        lambda: quintic(x, y),
        Peer("polyfit", lambda: np.polyfit(x, y, 5)),
    )
    x = rng.normal(size=(10**6, 10))
    y, design = x @ np.arange(10) + y, np.c_[np.ones(10**6), x]
    yield (
        "10 predictors, 10⁶ rows",
        lambda: fo.linear_r2(x, y),
        Peer("lstsq", lambda: np.linalg.lstsq(design, y)),
        Peer("scikit-learn", lambda: LinearRegression().fit(x, y)),
    )


def nonlinear():
    fit, start, peer = fo.with_r2(fo.least_squares(peak)), list(START.values()), lmfit.Model(peak)
    x, y = peak_data(50)
    yield (
        "peak, 50 points, same start",
        lambda: fit(x, y, start=START),
        Peer("lmfit", lambda: peer.fit(y, x=x, **START)),
        Peer("curve_fit", lambda: curve_fit(peak, x, y, start)),
    )
    bare, gaussian = rng.normal(peak(x, 3, 5, 1, 0), 0.1), lmfit.models.GaussianModel()
    catalogued = fo.with_r2(fo.least_squares(fo.models.gaussian))
    yield (
        "catalogue peak, 50 points, no start",
        lambda: catalogued(x, bare),
        Peer("lmfit guess and fit", lambda: gaussian.fit(bare, gaussian.guess(bare, x=x), x=x)),
    )
    yield (
        "the same, on an offset that the model lacks",
        lambda: catalogued(x, y - y.min()),
        Peer("lmfit guess and fit", lambda: gaussian.fit(y - y.min(), gaussian.guess(y, x=x), x=x)),
    )
    x, y = peak_data(10**6)
    yield (
        "peak, 10⁶ points, same start",
        lambda: fit(x, y, start=START),
        Peer("curve_fit", lambda: curve_fit(peak, x, y, start)),
    )
    if nist.FOLDER:
        problems = [(f, nist.load(name)) for name, f in nist.NONLINEAR.items()]
        yield (
            "NIST's 27, no start",
            lambda: [fo.with_r2(fo.least_squares(f))(data.x, data.y) for f, data in problems],
            Peer(
                "lmfit from the second start",
                lambda: [
                    lmfit.Model(f).fit(
                        data.y, x=data.x, **{f"b{j}": b for j, b in enumerate(data.starts[1], 1)}
                    )
                    for f, data in problems
                ],
            ),
        )


def many():
    x = np.linspace(0, 10, 100)
    y = 3 + 2 * x + rng.normal(size=(10**5, 100))
    yield (
        "each line, 10⁵ × 100",
        lambda: fo.each(fo.linear_r2)(x, y),
        Peer("polyfit on 2-D y", lambda: np.polyfit(x, y.T, 1)),
    )
    x, y = line_data(10**6)
    by = rng.integers(10**4, size=10**6)
    frame, table = (
        pd.DataFrame({"x": x, "y": y, "by": by}),
        pl.DataFrame({"x": x, "y": y, "by": by}),
    )
    yield (
        "grouped line, 10⁶ rows, 10⁴ groups",
        lambda: fo.grouped(fo.linear_r2)(x, y, by=by),
        Peer(
            "pandas apply(polyfit)",
            lambda: frame.groupby("by").apply(lambda g: np.polyfit(g.x, g.y, 1)),
        ),
        Peer("Polars cov and var", lambda: table.group_by("by").agg(**POLARS_LINE)),
    )

    pandas_rolling = partial(rolling_moments, frame, 250)
    yield (
        "rolling line, 10⁶ rows, window 250",
        lambda: fo.rolling(fo.linear_r2, 250)(x, y),
        Peer(
            "RollingOLS",
            lambda: RollingOLS(y[:10_000], sm.add_constant(x[:10_000]), 250).fit().rsquared,
            100,
        ),
        Peer("pandas rolling moments", pandas_rolling),
    )
    yield (
        "the same, with standard errors",
        lambda: fo.rolling(fo.linear_r2, 250)(x, y).stderr,
        Peer("pandas rolling moments, without", pandas_rolling),
    )
    x = rng.normal(size=(10**6, 4))
    y = y + x @ np.arange(4)
    table = pl.DataFrame(x, list("abcd")).with_columns(y=y)
    rolled = polars_ds.rolling_lin_reg(*"abcd", target="y", window_size=250, add_bias=True)
    yield (
        "rolling, 4 predictors, 10⁶ rows",
        lambda: fo.rolling(fo.linear_r2, 250)(x, y),
        Peer("polars-ds rolling_lin_reg", lambda: table.select(rolled)),
    )
    x, y = peak_data(64, (10**4,))
    fits = fo.each(fo.with_r2(fo.least_squares(peak)))
    loop = Peer(
        "curve_fit loop, given the start",
        lambda: [curve_fit(peak, x, row, list(START.values())) for row in y[:500]],
        20,
    )
    yield "each peak, 10⁴ × 64, same start", lambda: fits(x, y, start=START), loop
    yield "each peak, 10⁴ × 64, no start", lambda: fits(x, y), loop


def publishing():
    x, y = line_data(200)
    draws = rng.integers(200, size=(200, 200))
    yield (
        "bootstrap line, 200 points, 2,000 draws",
        lambda: fo.bootstrap(fo.linear_r2, 2000)(x, y).stderr,
        Peer("linregress loop", lambda: [linregress(x[rows], y[rows]) for rows in draws], 10),
    )
    x, y = line_data(10**5)
    y[::20] += 30
    yield (
        "robust line, 10⁵ points",
        lambda: fo.with_r2(fo.robust(fo.linear_fit))(x, y),
        Peer("statsmodels RLM", lambda: sm.RLM(y, sm.add_constant(x)).fit()),
    )
    x = np.linspace(0, 10, 50)
    y = (
        rng.uniform(1, 3, (100, 1)) * np.exp(-x / 2.5)
        + rng.random((100, 1))
        + rng.normal(0, 0.05, (100, 50))
    )
    together = fo.each(
        fo.with_r2(fo.least_squares(lambda t, a, tau, c: a * np.exp(-t / tau) + c)), shared="tau"
    )
    start = lmfit.create_params(
        tau=2, **{f"{name}{i}": value for i in range(100) for name, value in (("a", 2), ("c", 0.5))}
    )

    def stacked(p):
        return np.concatenate(
            [
                p[f"a{i}"].value * np.exp(-x / p["tau"].value) + p[f"c{i}"].value - y[i]
                for i in range(100)
            ]
        )

    yield (
        "100 decays sharing a lifetime",
        lambda: together(x, y),
        Peer("lmfit, stacked, given a start", lambda: lmfit.minimize(stacked, start)),
    )


def decay(t, amplitude, tau, level):
    return amplitude * np.exp(-t / tau) + level


def laboratory():
    start, fit = {"amplitude": 40, "tau": 2, "level": 1}, fo.least_squares(decay)
    t = np.arange(64) / 4
    counts = rng.poisson(decay(t, rng.uniform(30, 80, (3000, 1)), rng.uniform(2, 3, (3000, 1)), 1))

    def minuit(cost):
        found = Minuit(lambda amplitude, tau, level: cost(decay(t, amplitude, tau, level)), **start)
        return found.migrad()

    yield (
        "each poisson, 3,000 decays of 64 bins, same start",
        lambda: fo.each(fo.with_r2(fo.poisson(fit)))(t, counts, start=start),
        Peer(
            "iminuit loop",
            lambda: [minuit(lambda m, y=y: 2 * np.sum(m - y * np.log(m))) for y in counts[:150]],
            20,
        ),
    )
    y = rng.normal(decay(t, 50, 2.5, 1))
    peer = lmfit.Minimizer(lambda p: decay(t, **p.valuesdict()) - y, lmfit.create_params(**start))
    yield (
        "profiled, 3 parameters, 64 points",
        lambda: fo.profiled(fo.with_r2(fit))(t, y, start=start).interval(),
        Peer(
            "lmfit and conf_interval",
            lambda: lmfit.conf_interval(peer, peer.leastsq(), sigmas=[0.95]),
        ),
        Peer("iminuit and MINOS", lambda: minuit(lambda m: np.sum((m - y) ** 2)).minos(cl=0.95)),
    )
    true = rng.uniform(0, 16, 10**5)
    u, v = rng.normal(true, 0.1), rng.normal(decay(true, 50, 2.5, 1), 0.5)
    guess, weights = np.array([*start.values()], float), {"weight_x": 100.0, "weight_y": 4.0}
    yield (
        "xerr, a decay of 10⁵ points",
        lambda: fo.with_r2(fit)(u, v, xerr=0.1, yerr=0.5, start=start),
        Peer("odrpack", lambda: odr_fit(lambda x, p: decay(x, *p), u, v, guess, **weights)),
    )


@fo.batch_operator
def clipped(fit, batch):
    outliers = np.zeros(batch.y.shape, bool)
    for _ in range(2):
        residuals = batch.y - fit(batch, omit=outliers).predict(batch)
        outliers = np.abs(residuals) > 2.5 * residuals.std(axis=1, where=~outliers, keepdims=True)
    return fit(batch, omit=outliers)


def clipped_polyfit(x, y):
    kept = np.ones(len(y), bool)
    for _ in range(2):
        residuals = y - np.polyval(np.polyfit(x[kept], y[kept], 1), x)
        kept = np.abs(residuals) <= 2.5 * residuals[kept].std()
    return polyfit_r2(x[kept], y[kept])


def own_operator():
    x = np.linspace(0, 10, 60)
    y = 3 + 2 * x + rng.normal(size=(10**4, 60)) + 20 * (rng.random((10**4, 60)) < 0.03)
    yield (
        "a user's sigma clipping, 10⁴ × 60",
        lambda: fo.each(clipped(fo.linear_r2))(x, y),
        Peer("polyfit loop", lambda: [clipped_polyfit(x, row) for row in y[:500]], 20),
    )


def other_inputs():
    """The headline jobs again, on data that suits them less."""
    n = 10**6
    x, y = line_data(n)
    for name, by in {
        "3 groups": rng.integers(3, size=n),
        "100 groups": rng.integers(100, size=n),
        "10⁴ groups in order": np.arange(n) // 100,
        "10⁴ groups with 12-digit labels": rng.choice(rng.integers(10**12, size=10**4), n),
    }.items():
        table = pl.DataFrame({"x": x, "y": y, "by": by})
        yield (
            f"grouped line, {name}",
            partial(fo.grouped(fo.linear_r2), x, y, by=by),
            Peer("Polars cov and var", partial(table.group_by("by").agg, **POLARS_LINE)),
        )
    frame = pd.DataFrame({"x": np.arange(n), "y": rng.normal(np.arange(n) / 2)}, dtype=float)
    yield (
        "rolling line, almost exact, window 5,000",
        lambda: fo.rolling(fo.linear_r2, 5000)(frame.x, frame.y),
        Peer("pandas rolling moments", partial(rolling_moments, frame, 5000)),
    )
    t, curves = peak_data(50, (20,))
    fit = fo.with_r2(fo.least_squares(peak))
    yield (
        "20 other peaks, one at a time, same start",
        lambda: [fit(t, own, start=START) for own in curves],
        Peer("curve_fit", lambda: [curve_fit(peak, t, own, [*START.values()]) for own in curves]),
    )


if __name__ == "__main__":
    jobs = linear, nonlinear, many, publishing, laboratory, own_operator, other_inputs
    run(chain.from_iterable(job() for job in jobs))
