"""`robust`, against R's rlm and Huber's equations."""

import numpy as np
import pytest
from scipy import optimize

import fitops as fo
from tests.common import close, decay, peak, plain_line, published, wig

X = np.arange(1.0, 41)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=40)
plain = fo.fitter(plain_line, fo.line)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_agrees_with_rlm(loss):
    data = published(f"Stackloss{loss.title()}")
    fit = fo.with_r2(fo.robust(fo.linear_fit, loss))(data.x, data.y)
    close([fit.params, fit.stderr], [data.certified, data.certified_stderr], 1e-7)
    close([fit.r2, fit.rss], [fo.r2(fit)(data.x, data.y), np.sum((data.y - fit(data.x)) ** 2)])
    close(fo.robust(plain, loss)(data.x, data.y), data.certified, 1e-6)


@pytest.mark.parametrize("size", [1e3, 1e15])
@pytest.mark.parametrize("fitter", [fo.linear_fit, plain])
def test_how_far_an_outlier_lies_does_not_matter(fitter, size):
    close(
        fo.robust(fitter)(X, Y + size * (X == 1)),
        fo.robust(fo.linear_fit)(X, Y + 30 * (X == 1)),
        1e-6,
    )


def test_robust_nonlinear_solves_hubers_equations():
    y = peak(X, 5, 20, 4) + wig(40) / 5 + 40 * np.isin(X, [3, 33])
    fit = fo.robust(fo.least_squares(peak))(X, y)
    scale = np.median(np.abs(y - fit(X))) / 0.6745
    peer = optimize.least_squares(
        lambda p: peak(X, *p) - y,
        [5, 20, 4],
        loss="huber",
        f_scale=1.345 * scale,
        ftol=1e-15,
        xtol=1e-15,
    )
    close(fit, peer.x, 1e-6)


def test_robust_with_weights_scales_the_residuals():
    y, roots = Y + 30 * (X == 9), 1 / X
    scaled = fo.robust(fo.linear_fit)(np.c_[roots, X * roots], y * roots, intercept=0)
    for options in ({"weights": roots**2}, {"yerr": X}):
        fit = fo.robust(fo.linear_fit)(X, y, **options)
        close([fit, fit.stderr], [scaled[1:], scaled.stderr[1:]], 1e-7)


def test_a_run_of_spikes_does_not_trap_a_robust_fit():
    y = decay(X, 3, 8, 1) + wig(40) / 10 + 20 * np.isin(X, [4, 21, 23, 24, 25, 28])
    close(fo.robust(fo.least_squares(decay), "bisquare")(X, y), [3, 8, 1], 0.05)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_tells_a_narrow_peak_from_a_spike(loss):
    x, shape = np.arange(80.0), fo.models.gaussian + fo.constant
    y = np.array([shape([60, centre, 0.9, 2], x) for centre in (20, 31.3, 47.5)])
    y += np.random.default_rng(1).normal(size=y.shape)
    for spike in (0, 150):
        fits = fo.each(fo.robust(fo.least_squares(shape), loss))(x, y + spike * (x == 66))
        close([fits.center, fits.height], [[20, 31.3, 47.5], [60] * 3], 0.1)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_settles_on_mostly_empty_bins(loss):
    x, shape = np.arange(120.0), fo.models.gaussian + fo.constant
    y = np.random.default_rng(2).poisson(shape([80, 70, 5, 0.05], x), (6, 120))
    fits = fo.each(fo.robust(fo.least_squares(shape), loss))(x, y)
    close(fits.center, [70] * 6, atol=1)
    assert (fits.stderr.center > 0.01).all()
    close(fo.robust(fo.linear_fit, loss)(X[:9], [5, 5, 5, 99, 5, 5, 120, 5, 5]), [5, 0], atol=1e-6)
