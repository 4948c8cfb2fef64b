"""Nonlinear fits: certified values, hard inputs, and models of every kind."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy.integrate import odeint, solve_ivp
from scipy.optimize import curve_fit

import fitops as fo
from fitops.solvers.calculus.binding import trace_pointwise
from fitops.solvers.calculus.evaluators import Signature
from tests import nist, problems
from tests.common import close, decay, peak, published, wig


def fit_of(f, x, y, bounds=None, **options):
    return fo.with_r2(fo.least_squares(f, bounds=bounds))(x, y, **options)


def check(fit, params, stderr, r2):
    close(fit, [*params, r2], 1e-6, 1e-8 * (0 in params))
    close(fit.stderr, stderr, 1e-4)


def falling(x, a, k):
    return a * np.exp(-k * x)


@pytest.mark.skipif(not nist.FOLDER, reason=nist.ABSENT)
@pytest.mark.parametrize("name", nist.NONLINEAR)
def test_nist(name):
    data, fitter = nist.load(name), fo.least_squares(nist.NONLINEAR[name])
    for start in data.starts:
        fit = fitter(data.x, data.y, start=start)
        assert nist.digits(fit.params, data.params) >= 7
        assert (
            name == "Lanczos1" or nist.digits(fit.stderr, data.stderr) >= 6
        )  # its RSS is rounding
    assert nist.has_certified_rss(fitter(data.x, data.y), data)


R_MODELS = {
    "DNase4PL": lambda x, a, b, c, d: b + (a - b) / (1 + (x / c) ** d),
    "FaithfulPeaks": lambda x, a, b, c, d, e, f: peak(x, a, b, c) + peak(x, d, e, f),
    "Indometh1": lambda x, a, b, c, d: falling(x, a, b) + falling(x, c, d),
    "NottemSine": lambda x, a, b, c, d: a + b * np.sin(2 * np.pi * x / c + d),
    "PressureAntoine": lambda x, a, b, c: np.exp(a - b / (x + c)),
    "PuromycinTreated": lambda x, a, b: a * x / (b + x),
}


@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
@pytest.mark.parametrize("name", R_MODELS)
def test_published_data_with_no_start(name, unit):
    data = published(name)
    fit = fit_of(R_MODELS[name], data.x, data.y * unit)
    close(fit.rss, data.certified_rss * unit**2, 1e-8)
    if unit == 1 and name != "Indometh1":  # whose two terms R lists the other way round
        close([fit.params, fit.stderr], [data.certified, data.certified_stderr], 1e-6)


@pytest.mark.parametrize("kind", problems.ORDINARY)
def test_no_start_does_as_well_as_the_truth(kind):
    assert problems.verdict(problems.generate(kind, 1)) == "best"


def test_integers_do_not_overflow():
    x = np.arange(10000, 130000, 10000, dtype=np.int32)
    fit = fit_of(
        lambda x, a, b: a + b * x**2,
        pd.Series(x),
        4 + 3e-9 * x.astype(float) ** 2 + wig(12),
        start=[1, 1e-9],
    )
    check(
        fit,
        [3.940420560748, 2.980230050324e-09],
        [0.2085330087589, 2.931806584997e-11],
        0.9990331681249,
    )


def test_float32():
    x = (np.arange(30) / 4).astype(np.float32)
    y = (5 * np.exp(-0.6 * x.astype(float)) + wig(30) / 16).astype(np.float32)
    expected = [4.994675409678, 0.6027510212288]
    check(
        fit_of(falling, x, y, start=[3, 1]),
        expected,
        [0.01875896912624, 0.003457128170639],
        0.9996017299375,
    )
    close(
        fit_of(lambda x, a, k: falling(x, a, k).astype(np.float32), x, y, start=[3, 1]).params,
        expected,
        1e-4,
    )


@pytest.mark.parametrize("start", [None, [1, 1, 1], {"m": 550}, {"s": 5}, {"a": 1}, [1, 400, 300]])
def test_missing_or_bad_starts(start):
    x = np.arange(500.0, 600, 2)
    fit = fit_of(peak, x, peak(x, 40, 548, 6) + wig(50), start=start)
    check(
        fit,
        [39.92563715614, 548.0058225112, 5.97003839199],
        [0.2436020707237, 0.04206061440273, 0.04206061440273],
        0.9985338888253,
    )


@pytest.mark.parametrize("unit", [1e-20, 1e-200, 1e200])
@pytest.mark.parametrize("bounds", [None, {"a": (0, np.inf), "tau": (0, None)}])
def test_extreme_units(unit, bounds):
    x = np.arange(30) * 1e-9
    y = (3 * np.exp(-x / 8e-9) + 0.2 * wig(30)) * unit
    for start in ([2 * unit, 5e-9], None):
        fit = fit_of(lambda x, a, tau: a * np.exp(-x / tau), x, y, bounds, start=start)
        check(
            fit,
            [2.983688798496 * unit, 7.809586032857e-09],
            [0.056411287732 * unit, 2.24452054713e-10],
            0.9890919767462,
        )


def opaque(f):
    """The same model of three parameters, in a form that cannot be traced."""
    return lambda x, a, m, s: f(x, float(a), float(m), float(s))


@pytest.mark.parametrize("f", [peak, opaque(peak)])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_parameter_at_zero_or_far_from_it(f, origin):
    x = np.arange(-10, 11) / 4
    fit = fit_of(
        f,
        x + origin,
        peak(x, 3, 0, 1) + (wig(21) + wig(21)[::-1]) / 16,
        start=[3, origin + 1e-9, 1],
    )
    check(
        fit,
        [2.984513284026, origin, 0.9954367993371],
        [0.02786367211439, 0.01071831117237, 0.01081452596016],
        0.9969561684013,
    )


@pytest.mark.parametrize("start", [[1, 0], None])
def test_bounds(start):
    x = np.arange(24) / 2
    y = falling(x, 4, 0.3) + wig(24) / 8
    fit = fit_of(falling, x, y, {"a": (0, np.inf), "k": (0, np.inf)}, start=start)
    check(
        fit, [3.98582368866, 0.3027072808474], [0.04023904601015, 0.00471559010165], 0.9973407337508
    )
    capped = fit_of(falling, x, y, {"a": (0, 3), "k": (0, np.inf)}, start=start)
    close(capped.params, [3, 0.2292687927524], 1e-6)
    assert (capped.status, capped.ok, capped.message) == ("at_bound", True, "On a bound: a.")
    close(fit_of(fo.line, x, y, {"slope": (0, 1)}).params, [y.mean(), 0])


def test_undetermined_parameters_are_named():
    x = np.arange(20) / 4
    for f in (
        lambda x, a, k, c: a * np.exp(c - k * x),
        lambda x, a, k, c: a * np.exp(float(c) - k * x),
    ):
        with pytest.raises(fo.FitError, match="cannot determine a and c:") as caught:
            fit_of(f, x, falling(x, 6, 0.5) + wig(20) / 8, start=[2, 0.3, 0.5])
        assert caught.value.status == "undetermined"


def test_an_optimum_at_infinity_is_no_success():
    with pytest.raises(fo.FitError):
        fit_of(fo.models.michaelis_menten, np.arange(10), np.arange(10) ** 1.5, {"km": (0, np.inf)})


@pytest.mark.parametrize("start", [[1, 0], [1, 10]])
def test_trials_outside_the_domain(start):
    x, state = np.arange(5.0, 25), np.geterr()
    fit = fit_of(
        lambda x, a, c: a * np.log(x - c), x, 3 * np.log(x - 4.8) + wig(20) / 8, start=start
    )
    check(
        fit,
        [2.99617470387, 4.804912505755],
        [0.005696091659602, 0.003581242987648],
        0.9997364397541,
    )
    assert np.geterr() == state


@pytest.mark.parametrize("start", [[5, 1], None])
@pytest.mark.parametrize(
    "f", [lambda x, a, k: a * math.exp(-k * x), lambda x, a, k: falling(x, a, k) if x >= 0 else 0]
)
def test_scalar_only_models(f, start):
    x = np.arange(16) / 2
    fit = fit_of(f, x, falling(x, 8, 0.4) + wig(16) / 8, start=start)
    check(
        fit,
        [7.981728343944, 0.4014237786172],
        [0.04439957419754, 0.003572153594994],
        0.9994001709581,
    )


def test_a_model_that_writes_to_x():
    def f(x, a, m):
        x -= m
        return a * np.exp(-(x**2) / 4)

    x = np.arange(21.0) / 2
    fit = fit_of(f, x, 4 * np.exp(-((x - 5) ** 2) / 4) + wig(21) / 8, start=[3, 4.5])
    check(fit, [3.976008418207, 5], [0.02646111656241, 0.01331041508106], 0.9984089097053)
    close(x, np.arange(21) / 2, 0)


T = np.linspace(0, 10, 60)
BACKGROUND = np.cos(T**2)
KINDS = {
    "erf": (lambda x, a, m, s: a * special.erf((x - m) / s), [3, 4, 2]),
    "gamma": (lambda x, a, k: a * x**k * np.exp(-x) / special.gamma(k), [3, 2.5]),
    "voigt": (lambda x, a, m, s: a * special.voigt_profile(x - m, s, 0.5), [9, 4, 1]),
    "where": (lambda x, a, m: np.where(x > m, a * np.abs(x - m) ** 1.5, 0), [0.5, 4.1]),
    "abs": (lambda x, a, m, c: a * abs(x - m) + c, [2, 4.1, 1]),
    "maximum": (lambda x, a, m: a * np.maximum(x - m, 0), [2, 4.1]),
    "mean": (lambda x, a, k: a * np.exp(-k * (x - x.mean())), [2, 0.3]),
    "first and length": (lambda x, a, k: a * np.exp(-k * (x - x[0]) / len(x)), [2, 20]),
    "closure": (lambda x, a, k, b: falling(x, a, k) + b * BACKGROUND, [5, 0.4, 1]),
    "normalized": (lambda x, a, k: a * np.exp(-k * x) / np.exp(-k * x).sum(), [50, 0.4]),
    "convolve": (
        lambda x, a, k: np.convolve(falling(x, a, k), [0.2, 0.5, 0.3])[: len(x)],
        [5, 0.4],
    ),
    "table": (lambda x, a, m: a * np.interp(x - m, [-3, 0, 3], [0, 1, 0]), [5, 4.1]),
    "odeint": (lambda x, a, k: odeint(lambda v, _: -k * v, a, x, rtol=1e-10)[:, 0], [5, 0.4]),
    "scalar wave": (lambda x, a, w, p: a * math.sin(w * x + p), [2, 3, 1]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_model_with_no_start(kind):
    f, truth = KINDS[kind]
    on_arrays = lambda x, *params: fo.model(f)(params, x)  # noqa: E731
    y = on_arrays(T, *truth) + wig(60) / 20
    expected, covariance = curve_fit(
        on_arrays, T, y, truth, method="trf", jac="3-point", xtol=1e-14, ftol=1e-14
    )
    fit = fit_of(f, T, y)
    close(fit.params, expected, 1e-5)
    close(fit.stderr, np.diag(covariance) ** 0.5, 1e-3)
    close(fit(T), on_arrays(T, *expected), 1e-4, 1e-6)


def test_an_ode_at_its_default_tolerance():
    def f(t, size, rate):
        return solve_ivp(lambda _, v: rate * v * (1 - v / size), (0, 10), [1], t_eval=t).y[0]

    close(fit_of(f, T, f(T, 20, 0.9) + wig(60) / 20, start=[15, 1]).params, [20, 0.9], 3e-3)


def test_a_global_that_changes_between_calls():
    setting = {"power": 1}
    fitter = fo.least_squares(lambda x, a, k: falling(x ** setting["power"], a, k))
    for setting["power"] in (1, 2):
        close(fitter(T, falling(T ** setting["power"], 5, 0.2)), [5, 0.2])


@pytest.mark.parametrize(
    "ufunc",
    [
        np.sin,
        np.cos,
        np.tan,
        np.arcsin,
        np.arccos,
        np.arctan,
        np.sinh,
        np.cosh,
        np.tanh,
        np.arcsinh,
        np.arctanh,
        np.exp,
        np.exp2,
        np.expm1,
        np.log,
        np.log2,
        np.log10,
        np.log1p,
        np.sqrt,
        np.cbrt,
        np.square,
        np.reciprocal,
        np.fabs,
        np.radians,
        np.power,
        np.hypot,
        np.arctan2,
        np.logaddexp,
        np.remainder,
        np.minimum,
        np.divide,
        special.erf,
        special.erfc,
        special.erfcx,
        special.ndtr,
        special.expit,
        special.gamma,
        special.gammaln,
        special.j0,
        special.i0,
    ],
)
def test_derivative_rules(ufunc):
    def f(x, a):
        return ufunc(*(a * x, a**2 + x / 3)[: ufunc.nin])

    x = np.array([[0.2, 0.9, 1.3]])
    slope = trace_pointwise(Signature(f, 1), x).evaluate(np.array([[0.6]]), [0])[1]
    close(slope, (f(x, 0.6 + 1e-6) - f(x, 0.6 - 1e-6)) / 2e-6, 1e-7)


def test_pins_weights_and_yerr_agree_with_scipy():
    y, sigma = decay(T, 5, 2, 1) + wig(60) / 5, 1 + T / 5
    for options, absolute in (({"yerr": sigma}, True), ({"weights": sigma**-2}, False)):
        fit = fit_of(decay, T, y, offset=1, **options)
        expected, covariance = curve_fit(
            partial(decay, offset=1), T, y, [5, 2], sigma, absolute, xtol=1e-14, ftol=1e-14
        )
        close(fit.params, [*expected, 1], 1e-6)
        close(fit.covariance, np.pad(covariance, (0, 1)), 1e-5)
    close(fit_of(decay, T, y, amplitude=5, tau=2, offset=1).rss, np.sum(wig(60) ** 2) / 25)


def test_defaults_and_partials():
    def f(x, a, kind="fall", k=0.5, *, shift, scale=2.0):
        return scale * falling(x - shift, a, k if kind == "fall" else -k)

    fit = fit_of(partial(f, shift=1, scale=3), T, 3 * falling(T - 1, 2, 0.3))
    assert dict(fit.params) == pytest.approx({"a": 2, "k": 0.3})


def test_columns_by_position_or_name():
    x = pd.DataFrame({"dose": T + 1, "time": 2 + wig(60)})
    for f in (
        lambda x, a, b: a * x["dose"] ** b / x.time,
        lambda x, a, b: a * x[:, 0] ** b / x.T[1],
        lambda x, a, b: a * x["dose"] ** float(b) / x[:, 1],
    ):
        close(fit_of(f, x, 3 * x.dose**0.7 / x.time).params, [3, 0.7], 1e-7)


def test_no_signal_is_returned_with_a_warning():
    with pytest.warns(fo.FitWarning, match="No signal") as caught:
        fit = fit_of(decay, T, 5 + wig(60))
    assert (fit.status, fit.ok, caught[0].filename) == ("no_signal", False, __file__)


def test_a_given_start_chooses_among_optima():
    y = peak(T, 5, 2, 0.4) + peak(T, 4, 7, 0.4)
    close([fit_of(peak, T, y).m, fit_of(peak, T, y, start=[3, 6.8, 0.5]).m], [2, 7], 1e-4)


def test_a_wave_at_timestamps():
    t = np.arange(200.0)
    y = np.sin(2 * np.pi * t / 24) + wig(200) / 4
    near, far = (fit_of(fo.models.sine, t + origin, y) for origin in (0, 1.7e9))
    close(
        [far.amplitude, far.period, far.stderr.period, far.r2],
        [near.amplitude, near.period, near.stderr.period, near.r2],
        1e-5,
    )


def test_long_data_with_a_weak_peak():
    x = np.linspace(0, 100, 50_000)
    y = peak(x, 0.2, 30, 2) + np.random.default_rng(0).normal(size=len(x))
    close(fit_of(peak, x, y).params, curve_fit(peak, x, y, [0.2, 30, 2], ftol=1e-14)[0], 1e-4)


def test_long_data_with_a_narrow_peak():
    x = np.linspace(0, 1000, 200_000)
    y = peak(x, 5, 613, 0.3) + np.random.default_rng(0).normal(0, 0.3, len(x))
    close(fit_of(peak, x, y).params, curve_fit(peak, x, y, [5, 613, 0.3], ftol=1e-14)[0], 1e-6)


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        ({"bounds": {"kk": (0, 1)}}, {}, "Did you mean 'k'"),
        ({"bounds": {"k": (1, 0)}}, {}, "low < high"),
        ({"bounds": ([0, 0], [1, 1])}, {}, "by name"),
        ({"bounds": {"k": (0, 1)}}, {"start": {"k": 2}}, "start of k lies outside"),
        ({"bounds": {"k": (0, 1)}}, {"k": 2}, "pin of k lies outside"),
        ({}, {"start": [1, 2, 3]}, "3 values"),
        ({}, {"p0": [1, 2]}, "start="),
    ],
)
def test_bad_options(build, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fo.least_squares(falling, **build)(T, T, **options)


def test_mistakes_in_a_model_surface():
    with pytest.raises(KeyError):
        fit_of(lambda x, a: {}["missing"], T, T)
    with pytest.raises(fo.FitError, match="all its rows"):
        fit_of(KINDS["closure"][0], T[1:], T[1:])
    with pytest.raises(fo.FitError, match="not finite at the start"):
        fit_of(lambda x, a, k: a * np.log(-1 - k**2 - x), T, T)
    with pytest.raises(fo.FitError, match="complex"):
        fit_of(lambda x, a, tau: a / (1 + 1j * tau * x), T, T)


def test_an_optimum_at_infinity_is_not_traded_for_a_worse_one():
    t = 1960 + np.arange(480) / 12 + 0.004 * wig(480, 2)  # dates are only nearly even
    y = (
        1.3 * (t - 1960)
        + 0.012 * (t - 1980) ** 2
        + 3 * np.sin(2 * np.pi * t)
        + np.sin(4 * np.pi * t + 1)
        + wig(480) / 2
    )
    waves = fo.models.sine + fo.models.sine
    with pytest.raises(fo.FitError, match="period"):  # one wave imitates the curvature
        fit_of(fo.line + waves, t, y)
    fit = fit_of(fo.polynomial(2) + waves, t, y)
    close([fit.period_1, fit.period_2], [0.5, 1], 1e-3)
