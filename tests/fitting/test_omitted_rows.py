"""An omitted row loses its residual, and never changes a model that reads all of x."""

import math

import numpy as np
import pytest
from scipy import optimize
from scipy.integrate import odeint

import fitops as fo
from tests.common import close, wig
from tests.users_operators import between, unchanged, wrap

T = np.linspace(0, 9, 24)
KEPT = np.arange(24) % 5 > 0
BACKGROUND = np.cos(T**2)
MODELS = {
    "ode": lambda t, a, k: odeint(lambda v, _: -k * v, a, t, rtol=1e-11, atol=1e-11)[:, 0],
    "convolution": lambda t, a, k: np.convolve(a * np.exp(-k * t), [0.1, 0.3, 0.6])[: len(t)],
    "first row": lambda t, a, k: a * np.exp(-k * (t - t[0])),
    "linear": lambda t, a, k: a + k * (t - t.mean()),
    "array": lambda t, a, k: a * np.exp(-k * t) + BACKGROUND,
}


@pytest.mark.parametrize("name", MODELS)
def test_every_way_of_omitting(name):
    f = MODELS[name]
    y = f(T, 5, 0.4) + wig(24) / 20
    peer = optimize.least_squares(
        lambda p: (f(T, *p) - y)[KEPT], [5, 0.4], "3-point", ftol=1e-14, xtol=1e-14
    )
    fitter, holes = fo.least_squares(f, start=[4, 0.3]), np.where(KEPT, y, np.nan)
    scored, omit = fo.with_scores(fitter, mae=fo.mae), {"nan_policy": "omit"}
    fits = [
        scored(T, holes, **omit),
        scored(T, np.ma.array(y, mask=~KEPT)),
        scored(T, y, weights=KEPT),
        fo.each(scored)(T, [np.roll(holes - y, 1) + y, holes], **omit).at(1),
        fo.grouped(scored)(np.r_[T, T], np.r_[y, holes], by=[0] * 24 + [1] * 24, **omit).at(1),
        fo.rolling(scored, 24)(T, holes, **omit).at(23),
        fo.with_scores(fo.transformed(fitter, x=np.abs), mae=fo.mae)(T, holes, **omit),
        fo.each(scored, shared="k")(T, [holes, holes], **omit).at(0),
        fo.with_scores(unchanged(fitter), mae=fo.mae)(T, holes, **omit),
    ]
    for fit in fits:
        close(fit, [*peer.x, np.abs(peer.fun).mean()], 1e-5)
    close(fo.mae(fits[0])(T, holes, **omit), fits[0].mae, 1e-6)
    close(between(fitter, 2, 9)(T, f(T, 5, 0.4)), [5, 0.4], 1e-6)
    close(fo.robust(fitter)(T, holes, **omit), peer.x, 0.02)


@pytest.mark.parametrize("name", MODELS)
def test_a_closure_is_not_given_the_omitted_rows_and_so_is_refused(name):
    fitter, y = fo.least_squares(MODELS[name], start=[4, 0.3]), MODELS[name](T, 5, 0.4)
    with pytest.raises((TypeError, fo.FitError), match=r"reads all of x|on all its rows"):
        fo.with_r2(wrap(fitter))(T, np.ma.array(y, mask=~KEPT))
    masking = fo.with_r2(lambda x, y: fitter(x, np.ma.array(y, mask=~KEPT)))
    close(masking(T, y), [5, 0.4, 1], 1e-6)


def test_missing_x_is_refused_only_if_the_model_needs_it():
    x, y = np.where(KEPT, T, np.nan), 5 * np.exp(-0.4 * T)
    with pytest.raises(fo.FitError, match="x is missing in an omitted row"):
        fo.least_squares(MODELS["first row"])(x, y, nan_policy="omit")
    scalar = fo.least_squares(lambda t, a, k: a * math.exp(-k * t))
    close(scalar(x, y, nan_policy="omit"), [5, 0.4], 1e-6)
    logarithm = fo.least_squares(lambda t, a, k: a * math.log(t) ** 2 + k)
    close(logarithm(T, np.r_[np.nan, 2 * np.log(T[1:]) ** 2 + 3], nan_policy="omit"), [2, 3], 1e-6)
