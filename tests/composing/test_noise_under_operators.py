"""Each kind of noise and of model, under each operator: as its own fits are, or refused."""

import numpy as np
import pytest

import fitops as fo
from fitops.models import constant, decay
from tests.common import close, quiet

T = np.linspace(0.5, 10, 24)
rng = np.random.default_rng(0)
COUNTS = rng.poisson(400 * np.exp(-T / 2.5) + 60, (2, 24)).astype(float)
COV = 100 * 0.5 ** np.abs(np.subtract.outer(range(24), range(24)))
curve = fo.least_squares(decay + constant)


def pair(t, amplitude, tau):
    return amplitude * np.column_stack([np.exp(-t / tau), 1 - np.exp(-t / tau)])


def spiral(t, amplitude, tau):
    return amplitude / (1 + 1j * t / tau)


CASES = {
    "poisson": (fo.poisson(curve), COUNTS, {}),
    "poisson line": (fo.poisson(fo.linear_fit), COUNTS, {}),
    "reweighted": (fo.reweighted(curve, np.square), COUNTS, {}),
    "xerr": (curve, COUNTS, {"xerr": 0.1, "yerr": 10}),
    "xerr line": (fo.linear_fit, COUNTS, {"xerr": 0.1, "yerr": 10}),
    "ycov": (curve, COUNTS, {"ycov": COV}),
    "ycov line": (fo.linear_fit, COUNTS, {"ycov": COV}),
    "tie": (curve, COUNTS, {"level": lambda p: 0.15 * p.amplitude}),
    "product": (fo.least_squares(decay * constant + constant), COUNTS, {"level_1": 2}),
    "outputs": (fo.least_squares(pair), rng.normal(pair(T, 9, 2.5), 0.1, (2, 24, 2)), {}),
    "complex": (fo.least_squares(spiral), spiral(T, 9, 2.5) + rng.normal(0, 0.1, (2, 24)), {}),
    "profiled": (fo.profiled(curve), COUNTS, {}),
}
every_case = pytest.mark.parametrize("case", CASES)


def numbers(fit):
    return np.concatenate([list(fit), list(fit.stderr), np.ravel(list(fit.interval()))])


@every_case
def test_with_r2_each_and_best_of(case):
    fitter, y, options = CASES[case]
    alone = fo.with_r2(fitter)(T, y[1], **options)
    assert 0.7 < alone.r2 < 1
    fits = fo.each(fo.with_r2(fitter))(T, y, axis=1, **options)
    close(numbers(fits.at(1)), numbers(alone), 1e-5)
    close(fo.best_of(fitter, fitter)(T, y[1], **options).params, alone.params, 1e-5)


@every_case
def test_grouped_and_rolling(case):
    fitter, y, options = CASES[case]
    alone = numbers(fitter(T, y[1], **options))
    options = options | ({"ycov": np.kron(np.eye(2), COV)} if "ycov" in options else {})
    x, y = np.tile(T, 2), np.concatenate(y)
    groups = fo.grouped(fitter)(x, y, by=np.repeat(["a", "b"], 24), **options)
    close(numbers(groups.at("b")), alone, 1e-5)
    close(numbers(quiet(fo.rolling(fitter, 24), x, y, **options).at(-1)), alone, 1e-5)


@every_case
def test_bootstrap(case):
    fitter, y, options = CASES[case]
    if "ycov" in options:
        with pytest.raises(TypeError, match="ycov"):
            fo.bootstrap(fitter, 60)(T, y[1], **options)
        return
    alone, fit = fitter(T, y[1], **options), fo.bootstrap(fitter, 60)(T, y[1], **options)
    close(fit, alone, 1e-6)
    if "line" not in case:  # which fits so badly that absolute errors are far too small
        close(list(fit.stderr), list(alone.stderr), 0.6)


@every_case
def test_saving(case):
    fitter, y, options = CASES[case]
    fit = fitter(T, y[1], **options)
    loaded = fo.Fit.from_json(fit.to_json(), fitter)
    close(numbers(loaded), numbers(fit), 1e-11)
    np.testing.assert_allclose([loaded(T), *loaded.band(T)], [fit(T), *fit.band(T)], 1e-11)
    assert str(loaded) == str(fit)


@every_case
def test_shared_parameters(case):
    fitter, y, options = CASES[case]
    alone = fitter(T, y[1], **options)
    name = list(alone.params.keys())[1]
    if "ycov" in options or case == "profiled":
        with pytest.raises(TypeError, match="ycov" if options else "shared"):
            fo.each(fitter, shared=name)(T, y[[1, 1]], axis=1, **options)
        return
    close(fo.each(fitter, shared=name)(T, y[[1, 1]], axis=1, **options).at(0), alone, 1e-5)
