"""The catalogue, and sums of models."""

import numpy as np
import pytest

import fitops as fo
from fitops import models as m
from tests.common import close, peak, wig

X = np.linspace(0.25, 10, 40)


@pytest.mark.parametrize(
    ("model", "params", "y"),
    [
        (m.exponential, {"amplitude": 2, "rate": 0.3}, 2 * np.exp(0.3 * X)),
        (m.decay, {"amplitude": -2, "tau": 3}, -2 * np.exp(-X / 3)),
        (m.power_law, {"amplitude": 2, "exponent": -0.7}, 2 * X**-0.7),
        (m.logarithmic, {"intercept": 1, "slope": 2}, 1 + 2 * np.log(X)),
        (m.logistic, {"height": 2, "center": 4, "scale": -0.5}, 2 / (1 + np.exp(2 * X - 8))),
        (m.hill, {"bottom": 1, "top": 5, "ec50": 3, "slope": -2}, 1 + 4 * 9 / (9 + X**2)),
        (m.michaelis_menten, {"vmax": 2, "km": 3}, 2 * X / (3 + X)),
        (m.gaussian, {"height": 2, "center": 4, "sd": 1}, peak(X, 2, 4, 1)),
        (m.lorentzian, {"height": 2, "center": 4, "fwhm": 2}, 2 / (1 + (X - 4) ** 2)),
        (m.sine, {"amplitude": 2, "period": np.pi, "phase": -3}, 2 * np.sin(2 * X - 3)),
    ],
)
def test_each_model_recovers_its_parameters(model, params, y):
    close(model(params, X), y)
    assert dict(fo.least_squares(model)(X, y).params) == pytest.approx(params)
    assert all(name in model.__doc__ for name in params)


@pytest.mark.parametrize(
    ("model", "truth", "twin"),
    [
        (m.gaussian, [2, 4, 1], [2, 4, -1]),
        (m.hill, [1, 5, 3, 2], [5, 1, 3, -2]),
        (m.sine, [2, 3, 1], [2, -3, np.pi - 1 + 4 * np.pi]),
        (m.sine, [2, 3, 1], [-2, 3, 1 + np.pi]),
        (m.gaussian + m.gaussian, [1, 3, 1, 2, 7, 0.5], [2, 7, -0.5, 1, 3, 1]),
    ],
)
def test_one_canonical_form_from_any_start(model, truth, twin):
    y = model(truth, X) + wig(40) / 50
    fit, reference = (fo.least_squares(model)(X, y, start=start) for start in (twin, truth))
    close([fit.params, fit.stderr], [reference.params, reference.stderr], 1e-6)
    close(fit.params, truth, 0.03)


def test_a_pin_keeps_its_peak():
    fit = fo.least_squares(m.gaussian + m.gaussian)(
        X, peak(X, 1, 3, 1) + peak(X, 2, 7, 0.5), center_1=7
    )
    close(fit.params, [2, 7, 0.5, 1, 3, 1])


def test_zero_dose():
    x = np.r_[0, 0, np.geomspace(1e-9, 1e-4, 14)]
    for slope in (1.3, -1.3):
        with np.errstate(divide="ignore"):
            y = m.hill([1, 5, 3e-7, slope], x)
        close(fo.least_squares(m.hill)(x, y).params, [1, 5, 3e-7, slope], 1e-7)


def test_sums_number_repeats_and_give_components():
    y = peak(X, 3, 4, 0.8) + peak(X, 2, 6, 0.8) + 1 - X / 5
    fit = fo.least_squares(m.gaussian + m.gaussian + m.line)(X, y)
    assert (
        " ".join(fit.params.keys())
        == "height_1 center_1 sd_1 height_2 center_2 sd_2 intercept slope"
    )
    parts = fit.components(X)
    assert list(parts) == ["gaussian_1", "gaussian_2", "line"]
    close(list(parts.values()), [peak(X, 3, 4, 0.8), peak(X, 2, 6, 0.8), 1 - X / 5], atol=1e-8)


def test_a_peak_on_a_slope_at_timestamps():
    y = peak(X, 3, 4, 0.8) + 1 - X / 5 + wig(40) / 20
    near, far = (fo.least_squares(m.gaussian + m.line)(X + origin, y) for origin in (0, 1.7e9))
    close(
        [far.height, far.sd, far.slope, far.stderr.slope],
        [near.height, near.sd, near.slope, near.stderr.slope],
        1e-5,
    )


def test_models_refuse_what_they_cannot_use():
    with pytest.raises(TypeError, match=r"model\(f\)"):
        m.line + peak
    with pytest.raises(fo.FitError, match="2 parameters"):
        m.line([1, 2, 3], X)
    with pytest.raises(fo.FitError, match="one column"):
        fo.least_squares(m.gaussian)(np.c_[X, X], X)
    with pytest.raises(ValueError, match="0 to 30"):
        fo.polynomial(10**9)
    with pytest.raises(TypeError, match="least_squares"):
        fo.with_r2(m.gaussian)
