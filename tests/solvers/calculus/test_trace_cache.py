"""A trace is used again only while its model is sure to be the same."""

import math
import sys
from types import SimpleNamespace

import numpy as np

import fitops as fo
from fitops.support.purity import state_of
from tests.common import close, wig

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 300_000)
GAIN, SETTINGS = 2.0, SimpleNamespace(e=2.0)


def test_a_trace_is_used_again_only_while_the_model_is_the_same(monkeypatch):
    x, gain, wrapped = np.arange(1.0, 9), 2.0, np.frompyfunc(lambda v: GAIN * v, 1, 1)
    fitters = [
        fo.least_squares(f)
        for f in (
            lambda x, a: a * GAIN * x,
            lambda x, a: a * gain * x,
            lambda x, a: a * SETTINGS.e * x,
            fo.basis(lambda x: GAIN * x),
            lambda x, a: a * wrapped(1.0) * x,
            lambda x, a: np.sqrt(a * a) * GAIN * x,
        )
    ]
    before = [fitter(x, 8 * x) for fitter in fitters]
    monkeypatch.setattr(sys.modules[__name__], "GAIN", gain := 4.0)
    monkeypatch.setattr(SETTINGS, "e", 4.0)
    close([fitter(x, 8 * x)[0] for fitter in fitters], [2] * 6)
    del before[4]  # what a ufunc of Python's reads cannot be frozen
    close([[fit[0], fit(1.0)] for fit in before], [[4, 8]] * 5)


def test_a_fit_keeps_the_code_that_it_was_made_with():
    def model(x, a):
        return a * x

    fit, model.__code__ = (
        fo.least_squares(model, bounds={"a": (0, 9)})(X[:9], 2 * X[:9]),
        (lambda x, a: -a * x).__code__,
    )
    close(fit(1.0), 2)


def test_a_ufunc_that_calls_python_is_called():
    erf = np.frompyfunc(math.erf, 1, 1)
    close(
        fo.least_squares(lambda x, a, b: a * erf(x) + b)(X[:20], 1 + 2 * erf(X[:20])), [2, 1], 1e-6
    )


def test_only_numbers_and_numpys_arithmetic_count_as_unchanged():
    def imports(x):
        from os import environ

        return x * float(environ["GAIN"])

    assert state_of(lambda x, a=1: a * np.exp(-GAIN * x) + abs(np.pi))
    for function in (
        imports,
        lambda x: x * np.loadtxt("gain"),
        lambda x: x * X,
        lambda x: eval("GAIN"),
        lambda x: wig(x),
    ):
        assert state_of(function) is None
