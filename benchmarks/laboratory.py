"""Noise, inference, models and results: python -m benchmarks.laboratory [word ...]"""

import json
from copy import copy
from itertools import chain

import lmfit
import numpy as np
import pandas as pd
import pyarrow as pa
import statsmodels.api as sm
import xarray as xr
from odrpack import odr_fit
from scipy.optimize import curve_fit
from scipy.special import voigt_profile
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import fitops as fo
from benchmarks.speed import clipped, clipped_polyfit, decay, line_data, polyfit_r2, rng
from benchmarks.timing import Peer, run

START = {"amplitude": 40, "tau": 2, "level": 1}
fit_decay = fo.with_r2(fo.least_squares(decay, START))


def scipy(f, x, y, start, **options):
    return Peer("curve_fit", lambda: curve_fit(f, x, y, list(start), **options))


def noise(n):
    x, y = line_data(n)
    design, counts = sm.add_constant(x), rng.poisson(3 + 2 * x)
    identity = sm.families.links.Identity()
    yield (
        f"poisson line, {n:,}",
        lambda: fo.poisson(fo.linear_r2)(x, counts),
        Peer(
            "statsmodels GLM", lambda: sm.GLM(counts, design, sm.families.Poisson(identity)).fit()
        ),
    )
    scaled = (3 + 2 * x) * rng.normal(1, 0.05, n)
    yield (
        f"reweighted line, {n:,}",
        lambda: fo.reweighted(fo.linear_r2, np.square)(x, scaled),
        Peer("statsmodels GLM", lambda: sm.GLM(scaled, design, sm.families.Gamma(identity)).fit()),
    )
    yield (
        f"xerr line, {n:,}",
        lambda: fo.linear_r2(x, y, xerr=0.2, yerr=1),
        Peer("odrpack", lambda: odr_fit(_line, x, y, np.ones(2), weight_x=25.0)),
    )
    yield (
        f"robust with a ψ of your own, {n:,}",
        lambda: fo.robust(fo.linear_r2, np.tanh)(x, y),
        Peer("statsmodels RLM", lambda: sm.RLM(y, design).fit()),
    )
    yield (
        f"a user's clipping, {n:,}",
        lambda: clipped(fo.linear_r2)(x, y),
        Peer("polyfit", lambda: clipped_polyfit(x, y)),
    )
    t = np.linspace(0, 16, min(n, 1500))
    cov = 0.5 ** np.abs(np.subtract.outer(*[np.arange(len(t))] * 2))
    v = decay(t, 50, 2.5, 1) + np.linalg.cholesky(cov) @ rng.normal(size=len(t))
    yield (
        f"ycov line, {len(t):,}",
        lambda: fo.linear_r2(t, v, ycov=cov),
        Peer("statsmodels GLS", lambda: sm.GLS(v, sm.add_constant(t), cov).fit()),
    )
    yield (
        f"ycov decay, {len(t):,}",
        lambda: fit_decay(t, v, ycov=cov),
        scipy(decay, t, v, START.values(), sigma=cov),
    )


def _line(x, p):
    return p[0] + p[1] * x


def inference(n):
    x, y = line_data(n)
    simple, full = fo.linear_fit(x, y, intercept=0), fo.linear_fit(x, y)
    small, large = sm.OLS(y, x).fit(), sm.OLS(y, sm.add_constant(x)).fit()
    yield (
        f"compare, {n:,}",
        lambda: fo.compare(simple, full),
        Peer("statsmodels", lambda: large.compare_f_test(small)),
    )
    yield (
        f"deviance, {n:,}",
        lambda: fo.deviance(full)(x, y),
        Peer("by hand", lambda: np.sum((y - np.polyval([2, 3], x)) ** 2)),
    )
    sites = np.arange(n) % 8
    yield (
        f"cross_validated on labels, {n:,}",
        lambda: fo.cross_validated(fo.linear_fit, sites)(x, y),
        Peer(
            "scikit-learn",
            lambda: cross_val_predict(
                LinearRegression(), x[:, None], y, groups=sites, cv=LeaveOneGroupOut()
            ),
        ),
    )
    v = rng.normal(decay(x, 50, 2.5, 1))
    peer = lmfit.Minimizer(lambda p: decay(x, **p.valuesdict()) - v, lmfit.create_params(**START))
    yield (
        f"profiled, {n:,}",
        lambda: fo.profiled(fit_decay)(x, v),
        Peer("lmfit", lambda: lmfit.conf_interval(peer, peer.leastsq(), sigmas=[0.95])),
    )


def spot(xy, height, x0, y0, sd):
    return height * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * sd**2))


def species(t, size, rate):
    return np.stack([size * np.exp(-rate * t), size * -np.expm1(-rate * t)], axis=1)


def impedance(w, r, tau):
    return r / (1 + 1j * w * tau)


def models(n):
    x, jitter = np.linspace(0, 10, n), rng.normal(0, 0.02, n)

    def row(name, model, truth, peer=None, **options):
        y, start = model(truth, x) + jitter, 1.1 * np.array(truth)
        fitter = fo.with_r2(fo.least_squares(model))
        formula = peer or model.formula(None)
        own = start[:-1] if options else start
        return (
            f"{name}, {n:,}",
            lambda: fitter(x, y, start=own, **options),
            scipy(formula, x, y, own),
        )

    yield row("pseudo_voigt", fo.models.pseudo_voigt, [3, 5, 1, 0.4])
    yield row(
        "voigt",
        fo.models.voigt,
        [3, 5, 0.5, 0.3],
        lambda x, a, c, s, g: a * voigt_profile(x - c, s, g),
    )
    yield row("product", fo.models.decay * fo.model(lambda x, w: np.cos(w * x)), [3, 4, 1])
    yield row("f(x, *p)", fo.model(lambda x, *p: p[0] * np.exp(-x / p[1])).sized(2), [3, 4])
    pair = fo.models.gaussian + fo.models.gaussian
    both = pair.formula(None)
    yield row(
        "tie", pair, [3, 3, 0.7, 2, 6, 0.7], lambda x, *p: both(x, *p, p[2]), sd_2=lambda p: p.sd_1
    )
    y = rng.normal(species(x, 3, 0.5), 0.02)
    yield (
        f"two outputs, {n:,}",
        lambda: fo.least_squares(species)(x, y, start=[2, 1]),
        scipy(lambda x, *p: species(x, *p).ravel(), x, y.ravel(), [2, 1]),
    )
    z = impedance(x, 3, 0.5) + jitter
    yield (
        f"complex, {n:,}",
        lambda: fo.least_squares(impedance)(x, z, start=[2, 1]),
        scipy(lambda x, *p: impedance(x, *p).view(float), x, z.view(float), [2, 1]),
    )
    grid = np.meshgrid(*[np.linspace(0, 10, int(n**0.5))] * 2)
    image = rng.normal(spot(grid, 3, 5, 4, 2), 0.05)
    yield (
        f"image, {image.size:,}",
        lambda: fo.least_squares(spot)(grid, image, start=[2, 4, 5, 1.5]),
        scipy(spot, np.reshape(grid, (2, -1)), image.ravel(), [2, 4, 5, 1.5]),
    )


def in_and_out(n):
    x, y = line_data(n)
    by_hand = Peer("polyfit and R²", lambda: polyfit_r2(x, y))
    for name, form in {"Arrow": pa.array, "xarray": xr.DataArray}.items():
        a, b = form(x), form(y)
        yield f"line, {name}, {n:,}", lambda a=a, b=b: fo.linear_r2(a, b), by_hand
    curves = xr.DataArray(y.reshape(-1, 10), dims=("run", "t"), coords={"t": x[:10]})
    fits = fo.each(fo.linear_r2)(curves.t, curves)
    yield (
        f"each and to_xarray, {n:,}",
        lambda: fo.each(fo.linear_r2)(curves.t, curves).to_xarray(),
        Peer("xarray polyfit", lambda: curves.polyfit("t", 1, full=True)),
    )
    text, table = fits.to_json(), pd.DataFrame(fits.to_dict()).to_dict("list")
    plain = json.dumps(table)
    result = lmfit.models.LinearModel().fit(y[:10], x=x[:10])
    saved, count = result.dumps(), n // 10
    yield (
        f"to_json, {n // 10:,} fits",
        fits.to_json,
        Peer("lmfit dumps", result.dumps, count),
        Peer("json, of the table", lambda: json.dumps(table)),
    )
    yield (
        f"from_json, {n // 10:,} fits",
        lambda: fo.Fit.from_json(text),
        Peer("lmfit loads", lambda: copy(result).loads(saved), count),
        Peer("json, of the table", lambda: json.loads(plain)),
    )
    by = np.arange(n) % (n // 10)
    groups = fo.grouped(fo.linear_fit)(x, y, by=by)
    lines = pd.DataFrame(groups.to_dict()).set_index("label")
    yield (
        f"fits(x, by=), {n:,}",
        lambda: groups(x, by=by),
        Peer("pandas", lambda: (own := lines.loc[by]).intercept + own.slope * x),
    )
    series = pd.DataFrame(y.reshape(-1, 2))
    t = pd.Series(x[: len(series)])
    yield (
        f"each rolling, {n:,}",
        lambda: fo.each(fo.rolling(fo.linear_r2, 10))(t, series, axis=0),
        Peer("pandas slopes", lambda: series.rolling(10).cov(t).div(t.rolling(10).var(), axis=0)),
    )
    closure = fo.with_r2(lambda x, y: fo.linear_fit(x, y))
    yield f"with_r2 of a closure, {n:,}", lambda: closure(x, y), by_hand


if __name__ == "__main__":
    run(chain(*(rows(n) for rows in (noise, inference, models, in_and_out) for n in (60, 50_000))))
