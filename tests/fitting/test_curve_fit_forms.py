"""What people bring with them from `curve_fit`."""

import functools
import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import curve_fit

import fitops as fo
from tests.common import close, decay, wig

X = np.linspace(0, 8, 30)
Y = decay(X, 5, 2, 1) + wig(30) / 9
BEST, COVARIANCE = curve_fit(decay, X, Y, [4, 1, 0], ftol=1e-14, xtol=1e-14)


def unpacking(x, params):
    amplitude, tau, offset = params
    return decay(x, amplitude, tau, offset)


@pytest.mark.parametrize(
    ("f", "names"),
    [
        (lambda x, *p: decay(x, *p), "p0 p1 p2"),
        (lambda x, p: p[0] * np.exp(-x / p[1]) + p[2], "p0 p1 p2"),
        (lambda x, p: decay(x, *(p + p - p)), "p0 p1 p2"),
        (lambda x, c: c[0] * math.exp(-x / c[1]) + c[-1], "c0 c1 c2"),
        (lambda x, size, *rest: decay(x, size, *rest), "size rest0 rest1"),
        (unpacking, "params0 params1 params2"),
    ],
)
def test_parameters_in_one_argument(f, names):
    for fit in (
        fo.least_squares(f)(X, Y, start=[4, 1, 0]),
        fo.each(fo.least_squares(f, [4, 1, 0]))(X, [Y, Y]).at(1),
    ):
        assert list(fit.params.keys()) == names.split()
        close([fit, fit.stderr], [BEST, np.diag(COVARIANCE) ** 0.5], 1e-5)
        close([fit(3), fo.model(f)(fit, 3)], [decay(3, *BEST)] * 2, 1e-6)
    with pytest.raises(TypeError, match="Give start="):
        fo.least_squares(f)(X, Y)


def test_one_parameter_in_a_vector_or_not():
    for f, name in ((lambda x, p: p[0] * x, "p0"), (lambda x, p: p * x, "p")):
        assert dict(fo.least_squares(f)(X, 2 * X, start=[1]).params) == pytest.approx({name: 2})
    close(
        fo.least_squares(lambda x, p: np.polyval(p, x))(X, Y, start=[1, 1], p1=0)[0],
        X @ Y / (X @ X),
    )


U, V = np.meshgrid(np.linspace(-3, 3, 15), np.linspace(-2, 2, 11))
NOISE = wig(165).reshape(11, 15) / 9


def spot(xy, height, across, up, width):
    u, v = xy
    return height * np.exp(-((u - across) ** 2 + (v - up) ** 2) / width**2)


@pytest.mark.parametrize(
    "f",
    [
        spot,
        lambda xy, a, b, c, d: spot(xy, a, b, c, d).ravel(),
        lambda xy, a, b, c, d: ndimage.uniform_filter(spot(xy, a, b, c, d), 3),
    ],
)
def test_an_image_on_a_meshgrid(f):
    image, errors = f((U, V), 4, 0.5, -0.3, 1.2).reshape(U.shape) + NOISE, 1 + U**2
    expected = curve_fit(
        lambda xy, *p: f(xy, *p).ravel(),
        (U, V),
        image.ravel(),
        [4, 0, 0, 1],
        errors.ravel(),
        ftol=1e-14,
    )[0]
    fitter = fo.least_squares(f, start=[3, 0, 0, 1])
    for x in ((U, V), [U, V], np.array([U, V]), (U[:1], V[:, :1])):
        fit = fitter(x, image, yerr=errors)
        close(fit, expected, 1e-5)
    close(fit((U, V)), f((U, V), *fit).reshape(U.shape))
    close(fo.r2(fit)((U, V), image), 1 - np.mean((image - fit((U, V))) ** 2) / image.var())
    stack = fo.each(fitter)((U, V), [image, 2 * image, 3 * image], yerr=errors)
    close(stack((U, V))[2], 3 * fit((U, V)), 1e-4, 1e-6)


def test_a_tuple_of_predictors_on_every_path():
    u, v = U.ravel(), V.ravel()
    y, fitter = spot((u, v), 4, 0.5, -0.3, 1.2), fo.least_squares(spot)
    holes = np.where(np.arange(165) % 7, y, np.nan)
    for fit in (
        fitter((list(u), v), y),
        fitter((U, V), holes.reshape(U.shape), nan_policy="omit"),
        fo.grouped(fitter)((u, v), y, by=np.arange(165) % 2).at(1),
        fo.each(fitter)((u, v), [y, y, y]).at(2),
        fo.with_r2(lambda xy, y: curve_fit(spot, xy, y)[0], spot)((u, v), y),
    ):
        close([*fit.params[:3], fit((0.5, -0.3))], [4, 0.5, -0.3, 4], 1e-6)
    plane = fo.least_squares(lambda xy, a, b: a * xy[0] + b * xy[1] ** 2)
    close(fo.streamed(plane)([((u, v), 2 * u - v**2)]), [2, -1])
    close(fo.linear_fit((u, v), 1 + 2 * u - v), [1, 2, -1])


@pytest.mark.parametrize(
    "wrapper",
    [
        lambda *args: decay(*args),
        lambda x, *p: decay(x, *p),
        lambda x, **named: decay(x, **named),
        lambda *args, **named: decay(*args, **named),
    ],
)
def test_a_decorated_model(wrapper):
    close(fo.least_squares(functools.wraps(decay)(wrapper))(X, Y).tau, BEST[1], 1e-6)


@pytest.mark.parametrize("f", [decay, lambda x, a, b: a * x + b])
def test_curve_fit_itself_gets_advice(f):
    for fitted in (None, f):
        with pytest.raises(TypeError, match=r"least_squares\(f\).*\[0\]"):
            fo.with_r2(functools.partial(curve_fit, f), fitted)(X, Y)
