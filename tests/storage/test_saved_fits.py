"""A saved fit opens whole, in this release and in every later one."""

import datetime
import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.optimize import curve_fit
from scipy.special import lambertw
from scipy.stats import chi2

import fitops as fo
from tests.common import close, decay, plain_line, quiet, wig
from tests.composing.test_plug_ins import Bare
from tests.users_operators import clipped, wrap

SAVED = Path(__file__).parent / "saved"
X = np.linspace(1, 9, 24)
Y = decay(X, 9, 4, 2) + wig(24) / 9
LOG = (np.log, np.exp)
cubic = fo.with_r2(fo.least_squares(fo.polynomial(3)))
OURS = [
    fo.linear_r2,
    cubic,
    partial(cubic, c0=11),
    fo.least_squares(fo.basis(np.sqrt, np.log, np.ones_like)),
    fo.least_squares(fo.models.decay + fo.constant, bounds={"level": (2.1, 3)}),
    fo.with_r2(partial(np.polyfit, deg=2), np.polyval),
    fo.bootstrap(fo.fitter(plain_line, fo.line), 20),
    fo.bootstrap(fo.transformed(fo.robust(fo.linear_r2), x=np.sqrt, y=LOG), 20),
    fo.best_of(fo.linear_fit, fo.bootstrap(cubic, 9), fo.least_squares(fo.models.logarithmic)),
    fo.cross_validated(clipped(wrap(fo.linear_r2), 1.5)),
]
USERS = [
    fo.least_squares(decay),
    fo.least_squares(lambda x, a, b: a + b / x),
    fo.least_squares(lambda x, *p: p[0] * math.exp(-x / p[1]), start=[9, 6]),
    fo.least_squares(fo.model(lambda x, a, k: a * x**k) + fo.constant),
    fo.best_of(*(fo.least_squares(lambda x, a, b, k=(k,): a + b * x ** k[0]) for k in (2, -0.1))),
    fo.transformed(fo.linear_fit, x=lambda x: x**0.3, y=LOG),
    fo.bootstrap(fo.fitter(lambda x, y: {"a": y.max()}, lambda p, x: p["a"] / x), 9),
    fo.with_r2(fo.linear_fit, lambda p, x: p.intercept + 0.9 * p.slope * x),
]


def all_that_it_gives(fit, x=X[2:20:4], reading=5.0):
    uses = (
        lambda: fit(x),
        lambda: [*fit, fit.rss, fit.dof, fit.n_points],
        lambda: list(fit.components(x).values()),
        lambda: fit.covariance,
        lambda: list(fit.interval(0.9)),
        lambda: [fit.band(x), fit.band(x, kind="prediction", yerr=0.2)],
        lambda: quiet(fit.inverse, reading, yerr=0.2),
    )
    for use in uses:
        try:
            yield use()
        except fo.FitError as error:
            yield str(error)


def assert_comes_back(fit, fitting_fn=None, **where):
    text = fit.to_json()
    json.loads(text, parse_constant=pytest.fail)
    loaded = fo.Fit.from_json(json.dumps(json.loads(text), indent=1, sort_keys=True), fitting_fn)
    assert (str(loaded), repr(loaded), loaded.message) == (str(fit), repr(fit), fit.message)
    for found, expected in zip(all_that_it_gives(loaded, **where), all_that_it_gives(fit, **where)):
        assert (
            found == expected
            if isinstance(expected, str)
            else close(found, expected, 1e-12) is None
        )
    assert str(getattr(loaded, "ranking", None)) == str(getattr(fit, "ranking", None))
    return loaded


@pytest.mark.parametrize("fitter", [*OURS, *USERS], ids=repr)
def test_single_fits_and_batches(fitter):
    given = None if fitter in OURS else fitter
    assert_comes_back(quiet(fitter, X, Y), given)
    curves = np.array([Y, np.where(X > 8, np.nan, Y[::-1]), np.nan * Y, Y + X / 9])
    fits = quiet(fo.each(fitter), X, curves, nan_policy="omit")
    loaded = assert_comes_back(fits, given and fo.each(given))
    assert_comes_back(fits.at(3), given)
    close(assert_comes_back(loaded, given).at(3)(X), fits.at(3)(X), 1e-12)


def test_a_cubic_in_epoch_seconds():
    t = 1.75e9 + 60 * X
    for fit in (
        cubic(t, Y),
        cubic(t, Y, yerr=X),
        fo.rolling(cubic, 20)(t, Y),
        fo.linear_fit(t, Y, slope=-0.01),
    ):
        assert_comes_back(fit, x=t[2:20:4])


def test_other_forms_of_x():
    frame = pd.DataFrame({"a": X, "b": wig(24)})
    assert_comes_back(fo.linear_r2(frame, Y), x=frame[["b", "a"]])
    fitter = fo.least_squares(lambda xy, a, k: a * np.exp(-k * xy[0]) + xy[1])
    assert_comes_back(fitter((X, wig(24)), Y), fitter, x=(X, X))
    assert_comes_back(fo.each(fo.linear_fit, shared="slope")(X, [Y, Y + 1]))


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "<a>"],
        [2**60 + 1, -3],
        [0.1, 0.2],
        [True, False],
        np.array([3, 9], "M8[D]"),
        [datetime.date(2026, 1, day) for day in (1, 2)],
        pd.to_datetime([0, 10**9], utc=True),
        [("a", 1), ("b", 2)],
    ],
)
def test_labels_come_back(labels):
    by = (
        [label for label in labels for _ in range(12)]
        if isinstance(labels, list)
        else labels.repeat(12)
    )
    fits = fo.grouped(fo.linear_r2)(X, Y, by=by)
    loaded = fo.Fit.from_json(fits.to_json())
    assert list(loaded.labels) == list(fits.labels)
    close(loaded(X, by=by), fits(X, by=by), 0)


def test_coordinates_come_back():
    y = xr.DataArray([[Y, 2 * Y]], {"well": ["p", "q"], "t": X, "plate": 7}, ("run", "well", "t"))
    fits = fo.each(fo.linear_r2)(y.t, y)
    xr.testing.assert_identical(fo.Fit.from_json(fits.to_json()).to_xarray(), fits.to_xarray())


def test_the_wrong_function_is_named():
    text = fo.least_squares(decay)(X, Y).to_json()
    close(fo.Fit.from_json(text, decay)(2), fo.least_squares(decay)(X, Y)(2), 0)
    with pytest.raises(fo.FitError, match=r"your own model\(decay\).*fitting_fn"):
        fo.Fit.from_json(text)
    for wrong in (
        fo.linear_fit,
        fo.least_squares(lambda t, amplitude, tau, offset: decay(t, amplitude, 2 * tau, offset)),
        fo.least_squares(lambda t, a, b, c: decay(t, a, b, c)),
    ):
        with pytest.raises(fo.FitError, match="wrong fitting_fn"):
            fo.Fit.from_json(text, wrong)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: text.replace("[24]", "[25]"), "damaged"),
        (lambda text: text.replace('{"model": "line"}', '{"numpy": "load"}'), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: "[1]", "no saved fit"),
    ],
)
def test_a_bad_file_is_refused(change, cause):
    with pytest.raises(fo.FitError, match=cause):
        fo.Fit.from_json(change(fo.linear_r2(X, Y).to_json()))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: Bare()(X, Y),
        lambda: fo.with_r2(np.polynomial.Polynomial.fit)(X, Y, 2),
        lambda: fo.grouped(fo.linear_fit)(X, Y, by=[b"bytes"] * 24),
    ],
)
def test_what_cannot_come_back_is_not_saved(fit):
    with pytest.raises(fo.FitError, match="cannot be saved whole"):
        fit().to_json()


# Written in format version 1, and never to be written again. Each is checked against a peer.
KEPT = {
    "cubic_in_epoch_seconds": lambda fit: close(
        fit(1.75e9 + 60 * X), np.polynomial.Polynomial.fit(X, Y, 3)(X), 1e-7
    ),
    "pinned_line": lambda fit: close(
        [*fit.params, *fit.stderr],
        [9, (s := X @ (Y - 9) / (X @ X)), 0, (np.sum((Y - 9 - s * X) ** 2) / 23 / (X @ X)) ** 0.5],
    ),
    "own_model": lambda fit: close(
        fit.covariance,
        curve_fit(decay, X, Y, sigma=X / 9, absolute_sigma=True, ftol=1e-14)[1],
        1e-4,
    ),
    "bootstrap_of_logs": lambda fit: close(
        fit.band(4),
        np.exp(
            np.quantile(
                [
                    np.polyval(np.polyfit(X[r], np.log(Y[r]), 1), 4)
                    for r in np.random.default_rng(0).integers(24, size=(12, 24))
                ],
                [0.025, 0.975],
            )
        ),
        0.01,
    ),
    "grouped_choice": lambda fit: close(
        [*fit.winner, fit.at("late")(8)], [1, 1, np.polyval(np.polyfit(X[12:], Y[12:], 1), 8)]
    ),
    "profiled_counts": lambda fit: close(  # the deviance's roots, by Lambert's W
        [fit.level, *fit.interval().level],
        [3, *(-3 * lambertw(-np.exp(-1 - chi2.ppf(0.95, 1) / 24), k).real for k in (0, -1))],
        1e-5,
    ),
    "polyfit": lambda fit: close(fit(X), np.polyval(np.polyfit(X, Y, 2), X)),
}


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_earlier_releases_open(path):
    KEPT[path.stem](fo.Fit.from_json(path.read_text(), fo.least_squares(decay)))


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        ("MAX_CURVES", lambda x: fo.rolling(fo.linear_fit, 3)(x, x**2)),
        ("MAX_CURVES", lambda x: fo.bootstrap(fo.linear_fit, 200)(x, x**2)),
        ("MAX_CHARACTERS", lambda x: fo.linear_fit(x, x**2)),
    ],
)
def test_what_is_too_large_is_refused(limit, make, monkeypatch):
    fit = make(np.arange(200.0))
    text = fit.to_json()
    monkeypatch.setattr(f"fitops.storage.values.{limit}", 150)
    with pytest.raises(fo.FitError, match="150"):
        fit.to_json()
    if limit == "MAX_CHARACTERS":
        with pytest.raises(fo.FitError, match="at most 150"):
            fo.Fit.from_json(text)
