"""Every other public call, beside what users write: python -m benchmarks.corners [word ...]"""

import subprocess
import sys
from itertools import chain

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.optimize import curve_fit
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

import fitops as fo
from benchmarks.speed import START, line_data, peak, peak_data, polyfit_r2, rng
from benchmarks.timing import Peer, run

fit_peak, start = fo.with_r2(fo.least_squares(peak)), list(START.values())


def poly(degree):
    return fo.with_r2(fo.least_squares(fo.polynomial(degree)))


def by_hand(x, y, degree=1):
    return Peer(
        "polyfit and R²", lambda: polyfit_r2(np.asarray(x, float), np.asarray(y, float), degree)
    )


def forms(n):
    x, y = line_data(n)
    for name, form in {
        "lists": np.ndarray.tolist,
        "integers": lambda v: (100 * v).astype(int),
        "float32": lambda v: v.astype(np.float32),
        "pandas": pd.Series,
        "strided": lambda v: v.repeat(2)[::2],
    }.items():
        a, b = form(x), form(y)
        yield f"line, {name}, {n:,}", lambda a=a, b=b: fo.linear_r2(a, b), by_hand(a, b)
    w, holes = 1 + rng.random(n), np.where(np.arange(n) % 10, y, np.nan)
    yield f"line, weights, {n:,}", lambda: fo.linear_r2(x, y, weights=w), by_hand(x, y)
    yield f"line, pinned, {n:,}", lambda: fo.linear_r2(x, y, intercept=0), by_hand(x, y)
    yield (
        f"line, omitted rows, {n:,}",
        lambda: fo.linear_r2(x, holes, nan_policy="omit"),
        by_hand(x, y),
    )
    yield f"line, exact data, {n:,}", lambda: fo.linear_r2(x, 3 + 2 * x), by_hand(x, y)
    cubic, waves = poly(3), fo.with_r2(fo.least_squares(fo.basis(np.sin, np.cos, np.sqrt)))
    yield f"cubic, {n:,}", lambda: cubic(x, y), by_hand(x, y, 3)
    yield (
        f"basis, {n:,}",
        lambda: waves(x, y),
        Peer("lstsq", lambda: np.linalg.lstsq(np.c_[np.sin(x), np.cos(x), np.sqrt(x)], y)),
    )
    plain, curve = fo.with_r2(np.polyfit, np.polyval), np.poly1d([2, 3])
    yield f"with_r2 of polyfit, {n:,}", lambda: plain(x, y, 1), by_hand(x, y)
    yield (
        f"r2 of a curve, {n:,}",
        lambda: fo.r2(curve)(x, y),
        Peer("by hand", lambda: 1 - np.sum((y - curve(x)) ** 2) / np.sum((y - y.mean()) ** 2)),
    )
    fit, design = fo.linear_r2(x, y), np.c_[np.ones(n), x]
    ols = sm.OLS(y, design).fit()
    yield f"predict, {n:,}", lambda: fit(x), Peer("polyval", lambda: np.polyval([2, 3], x))
    yield (
        f"band, {n:,}",
        lambda: fit.band(x),
        Peer("statsmodels", lambda: ols.get_prediction(design).conf_int()),
    )
    yield (
        f"domino, {n:,}",
        lambda: fo.domino(y, design),
        Peer("lstsq", lambda: np.linalg.lstsq(design, y)),
    )
    yield (
        f"cross_validated, {n:,}",
        lambda: fo.cross_validated(fo.linear_fit)(x, y),
        Peer("scikit-learn", lambda: cross_val_predict(LinearRegression(), x[:, None], y)),
    )
    logged, choose = (
        fo.with_r2(fo.transformed(fo.linear_fit, x=np.log)),
        fo.best_of(*map(poly, range(5))),
    )
    yield (
        f"transformed, {n:,}",
        lambda: logged(x, y),
        Peer("polyfit and R²", lambda: polyfit_r2(np.log(x), y)),
    )
    yield (
        f"best_of 5 degrees, {n:,}",
        lambda: choose(x, y),
        Peer("polyfit loop", lambda: [polyfit_r2(x, y, d) for d in range(5)]),
    )


def others():
    for n, p in ((200, 20), (5000, 200)):
        x, y = rng.normal(size=(n, p)), rng.normal(size=n)
        yield (
            f"{p} predictors, {n:,}",
            lambda x=x, y=y: fo.linear_r2(x, y),
            Peer("scikit-learn", lambda x=x, y=y: LinearRegression().fit(x, y)),
        )
    x, y = line_data(50)
    fit, ols = fo.linear_r2(x, y), sm.OLS(y, sm.add_constant(x)).fit()
    yield "interval", fit.interval, Peer("statsmodels", ols.conf_int)
    yield (
        "derive",
        lambda: fit.derive(lambda p: p[0] + p[1]),
        Peer("statsmodels t_test", lambda: ols.t_test([1, 1])),
    )
    yield (
        "inverse",
        lambda: fit.inverse(10),
        Peer("one more fit", lambda: sm.OLS(y, sm.add_constant(x)).fit().bse),
    )
    yield "on_points", lambda: fo.on_points(fo.linear_r2)(zip(x, y)), by_hand(x, y)
    yield (
        "plot",
        lambda: plt.close(fo.plot(x, y, fit).figure),
        Peer("bare Matplotlib", lambda: plt.close(plt.subplots()[1].plot(x, y)[0].figure)),
    )

    def python(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    numpy = Peer("import numpy", python("import numpy"))
    yield "import numpy and fitops", python("import numpy, fitops"), numpy
    yield "import linear_r2", python("from fitops import linear_r2"), numpy


def spreads():
    x, y = line_data(300_000)
    sizes = np.minimum(rng.zipf(1.6, 3000) + 3, 20_000)
    for name, by in {
        "text labels": pd.Series(rng.integers(3000, size=len(x))).map("site {}".format),
        "uneven groups": rng.permutation(np.resize(np.repeat(np.arange(3000), sizes), len(x))),
    }.items():
        groups = pd.DataFrame({"x": x, "y": y}).groupby
        yield (
            f"grouped line, {name}",
            lambda by=by: fo.grouped(fo.linear_r2)(x, y, by=by),
            Peer(
                "pandas apply",
                lambda by=by, groups=groups: groups(by).apply(
                    lambda g: polyfit_r2(g.x.to_numpy(), g.y.to_numpy())
                ),
            ),
        )
    yield (
        "streamed line, 300 chunks",
        lambda: fo.streamed(fo.linear_r2)(zip(np.split(x, 300), np.split(y, 300))),
        by_hand(x, y),
    )

    def windows(degree, width):
        return Peer(
            "polyfit loop",
            lambda: [polyfit_r2(x[i : i + width], y[i : i + width], degree) for i in range(30)],
            10_000,
        )

    yield "rolling cubic, window 40", lambda: fo.rolling(poly(3), 40)(x, y), windows(3, 40)
    yield "rolling line, window 5", lambda: fo.rolling(fo.linear_r2, 5)(x, y), windows(1, 5)
    yield "expanding line", lambda: fo.expanding(fo.linear_r2)(x, y), windows(1, 150_000)
    t, curves = x[:60], y[:60] + rng.normal(size=(1000, 60))
    loop = Peer("the user's loop", lambda: [polyfit_r2(t, row) for row in curves])
    yield "each of polyfit", lambda: fo.each(fo.with_r2(np.polyfit, np.polyval))(t, curves, 1), loop
    holes = np.where(rng.random(curves.shape) < 0.05, np.nan, curves)
    yield (
        "each line, omitted rows",
        lambda: fo.each(fo.linear_r2)(t, holes, nan_policy="omit"),
        loop,
    )
    yield (
        "each robust line",
        lambda: fo.each(fo.with_r2(fo.robust(fo.linear_fit)))(t, curves),
        Peer(
            "RLM loop", lambda: [sm.RLM(row, sm.add_constant(t)).fit() for row in curves[:20]], 50
        ),
    )


def nonlinear():
    t, curves = peak_data(48, (500,))
    loop = Peer(
        "curve_fit loop, given the start",
        lambda: [curve_fit(peak, t, row, start) for row in curves],
    )
    x, by = (t + rng.normal(0, 0.02, curves.shape)).ravel(), np.arange(500).repeat(48)
    yield (
        "grouped peak, own x, start",
        lambda: fo.grouped(fit_peak)(x, curves.ravel(), by=by, start=START),
        loop,
    )
    yield (
        "grouped peak, own x, no start",
        lambda: fo.grouped(fit_peak)(x, curves.ravel(), by=by),
        loop,
    )
    yield (
        "each peak, half of them flat, no start",
        lambda: fo.each(fit_peak)(t, np.r_[curves[:250], rng.normal(size=(250, 48))]),
        loop,
    )
    yield "bootstrap peak, 500 draws", lambda: fo.bootstrap(fit_peak, 500)(t, curves[0]), loop
    yield (
        "peak, 48 points, no start",
        lambda: fit_peak(t, curves[0]),
        Peer("curve_fit, given the start", lambda: curve_fit(peak, t, curves[0], start)),
    )
    s = np.arange(540) / 20
    y = np.exp(0.3 * s) * rng.normal(1, 0.01, 540)
    growth = fo.with_r2(fo.least_squares(lambda x, a, k: a * np.exp(k * x)))
    yield (
        "rolling exponential, window 40, no start",
        lambda: fo.rolling(growth, 40)(s, y),
        Peer(
            "curve_fit loop, given the start",
            lambda: [
                curve_fit(lambda x, a, k: a * np.exp(k * x), s[i : i + 40], y[i : i + 40], [1, 0.3])
                for i in range(501)
            ],
        ),
    )


if __name__ == "__main__":
    run(chain(forms(40), forms(400_000), others(), spreads(), nonlinear()))
