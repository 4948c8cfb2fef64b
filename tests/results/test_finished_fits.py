"""A finished fit predicts as it did, or refuses. And a fit in one thread disturbs no other."""

import importlib
import math
import pickle
import threading
import tracemalloc
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import joblib
import numpy as np
import pytest

import fitops as fo
from tests.common import close, wig
from tests.users_operators import clipped

X = np.linspace(1, 5, 20)
Y = 4 * np.exp(-X / 2) + wig(20) / 20
POWER = 1.0


def bent(x):
    return x**POWER


def untraced_bent(x):
    return np.asarray(x) ** POWER


def reads_a_global(x, a, k):
    return a * np.exp(-k * bent(x))


def everything(fit):
    return str(fit), fit(2.5), fit.components(2.5), fit.band(2.5)


@pytest.mark.parametrize(
    "fitter",
    [
        fo.least_squares(reads_a_global),
        fo.least_squares(lambda x, a, k: a * math.exp(-k * x**POWER)),
        fo.least_squares(lambda x, a, b: a + b * bent(x)),
        fo.least_squares(lambda x, a, b: a + b * x**POWER / len(x)),
        fo.least_squares(fo.basis(bent, np.sin) + fo.models.decay),
        fo.transformed(fo.linear_fit, x=bent),
        fo.transformed(fo.linear_fit, x=untraced_bent),
        fo.bootstrap(
            fo.fitter(partial(np.polyfit, deg=1), lambda p, x: np.polyval(p, x**POWER)), 9
        ),
        fo.bootstrap(lambda x, y: lambda t: y.mean() * t**POWER, 9),
    ],
)
def test_a_traced_model_or_a_rebound_global_keeps_its_curve(fitter, monkeypatch):
    fit = fitter(X, Y)
    before = everything(fit)
    monkeypatch.setitem(globals(), "POWER", 2.0)
    assert everything(fit)[1:] == before[1:]
    assert fit(2.5) != fitter(X, Y)(2.5)


@pytest.mark.parametrize(
    "fitter",
    [
        fo.least_squares(lambda x, a, k: a * np.exp(-float(k) * bent(x))),
        fo.least_squares(lambda x, a, b: a + b * untraced_bent(x)),
        fo.transformed(fo.linear_fit, x=lambda x: untraced_bent(x)),
        fo.bootstrap(fo.fitter(partial(np.polyfit, deg=1), lambda p, x: np.polyval(p, bent(x))), 9),
        fo.bootstrap(fo.fitter(fo.linear_fit, lambda p, x: p[0] + p[1] * bent(x)), 9),
    ],
)
def test_any_other_curve_refuses_while_it_is_changed(fitter, monkeypatch):
    fit = fitter(X, Y)
    before, fits = everything(fit), [fit, fo.each(fitter)(X, [Y, 2 * Y]).at(1)]
    fits.append(fo.Fit.from_json(fit.to_json(), fitter))
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "POWER", 1.001)
        for one in fits:
            for use in (one, one.band, one.components, one.inverse, lambda _, f=one: f.to_json()):
                with pytest.raises(fo.FitError, match="has changed since"):
                    use(1.0)
    assert everything(fit) == before


def test_a_loop_variable_keeps_its_value():
    fits = []
    for shift in (np.zeros(1), np.ones(1)):
        model = lambda x, a, k: a * np.exp(-float(k) * (x - shift))  # noqa: B023, E731
        fits.append(fo.least_squares(model)(X, Y))
    shift = None
    close(fits[0](X), fits[1](X), 1e-6)


def test_a_pickle_keeps_the_values(monkeypatch):
    fit = fo.least_squares(reads_a_global)(X, Y)
    before, saved = everything(fit), pickle.dumps(fit)
    monkeypatch.setitem(globals(), "POWER", 2.0)
    assert everything(pickle.loads(saved)) == everything(fit) == before


def test_what_is_changed_in_place():
    table, settings, held = np.array([1.0]), {"shift": [0.0]}, SimpleNamespace(size=1.0)

    class Stretch:
        def __init__(self):
            self.by = 1.0

        def __call__(self, x, a, k):
            return held.size * a * np.exp(-k * (self.by * table[0] * x - settings["shift"][0]))

    stretch = Stretch()
    fit = fo.least_squares(stretch)(X, Y)
    table[0], settings["shift"][0], held.size, stretch.by = 2, 3, 4, 5
    close(fit(2.5), fit.a * np.exp(-2.5 * fit.k))


PACKAGE = """
import numpy as np
CONFIG = {"t0": 0.0}
def shift(t): return t - CONFIG["t0"]
def traced(t, a, tau): return a * np.exp(-shift(t) / tau)
def untraced(t, a, tau): return traced(t, a, float(tau))
"""


@pytest.mark.parametrize("folder", ["site-packages", "src"])
def test_it_does_not_matter_where_the_model_is_installed(folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / f"{tmp_path.name}.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / folder)
    module = importlib.import_module(tmp_path.name)
    traced, untraced = (
        fo.least_squares(f)(X, 10 * np.exp(-X / 2)) for f in (module.traced, module.untraced)
    )
    module.CONFIG["t0"] = 1.0
    close(traced(0), 10)
    with pytest.raises(fo.FitError, match=r"model\(untraced\) has changed"):
        untraced(0)
    assert "10" in str(untraced)


@pytest.mark.parametrize("number", [np.positive, float])
def test_a_large_table_is_not_copied(number):
    table = np.ones(2_000_000)
    fitter = fo.least_squares(lambda t, a, k: a * np.exp(-number(k) * t) * table[0], [4, 1])
    tracemalloc.start()
    fit = fitter(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.ok
    assert peak < table.nbytes / 2


@pytest.mark.parametrize(
    ("fitter", "y"),
    [
        (fo.least_squares(lambda x, a, k: a * np.exp(-k * bent(x))), Y),
        (fo.least_squares(fo.model(lambda x, a: a / x) + fo.basis(lambda x: x**2)), Y),
        (
            fo.least_squares(lambda x, a, k: a * np.column_stack([np.exp(-k * x), x])),
            np.c_[Y, 4 * X],
        ),
        (fo.least_squares(lambda x, a, k: a / (1 + 1j * k * x)), 4 / (1 + 2j * X) + Y / 99),
        (fo.robust(fo.linear_fit, lambda u: np.tanh(u)), Y),
        (fo.reweighted(fo.linear_fit, lambda mean: 1 + mean**2), Y),
        (fo.transformed(fo.linear_fit, y=(lambda v: np.log(v), lambda v: np.exp(v))), Y),
        (lambda x, y: fo.linear_fit(x, y), Y),
    ],
)
def test_a_fit_of_traced_lambdas_pickles(fitter, y):
    fit = fo.bootstrap(fitter, 5)(X, y)
    assert repr(everything(pickle.loads(pickle.dumps(fit)))) == repr(everything(fit))


def test_joblib_returns_a_fit_whose_curve_it_could_return():
    def fit(x, y):
        coefs = np.polyfit(x, y, 1)
        return lambda u: np.polyval(coefs, u)

    fitters = fo.each(fo.with_r2(fit)), fo.each(fo.cross_validated(fit))
    for fits in joblib.Parallel(2)(joblib.delayed(f)(X, [X, 2 * X]) for f in fitters):
        close([*fits(3.0), fits.p0[1](1.0)], [3, 6, 2])


def reusing_one_solver():
    """A fitting function whose every curve reads the same object."""
    solver = SimpleNamespace()

    def fit(x, y):
        solver.coefs = np.polyfit(x, y, 1)
        return lambda u: np.polyval(solver.coefs, u)

    return fit


@pytest.mark.parametrize(
    "operator",
    [
        fo.with_r2,
        fo.with_scores(mae=fo.mae, worst=lambda curve: lambda x, y: abs(y - curve(x)).max()),
        fo.cross_validated,
        lambda f: fo.with_r2(fo.robust(f)),
        lambda f: fo.with_r2(clipped(f, 1.5)),
    ],
)
def test_a_member_is_scored_before_the_next_is_fitted(operator):
    curves = [Y, -2 * Y + X, Y**2]
    fits, expected = (
        fo.each(operator(f))(X, curves) for f in (reusing_one_solver(), fo.linear_fit)
    )
    close(fits.scores, expected.scores, 1e-6)
    with pytest.raises(fo.FitError, match="has changed"):
        fits(1.0)


def test_an_estimator_that_is_fitted_again():
    class Ray:
        def fit(self, x, y):
            self.slope = y.sum() / x.sum()
            return self

        def predict(self, x):
            return self.slope * x

    ray, locked = Ray(), Ray()
    locked.lock = threading.Lock()  # which cannot be copied deeply
    for function in (locked.fit, ray.fit, lambda x, y: ray.fit(x, y).predict):
        fits = [fo.with_r2(function)(X, k * X) for k in (2, 3)]
        close([fit(1) for fit in fits], [2, 3])


def test_threads_fit_at_once_and_keep_their_warnings():
    meeting, met = threading.Barrier(3, timeout=20), threading.local()

    def waiting(x, a, tau):
        tau = float(tau)
        if not hasattr(met, "already"):
            met.already = meeting.wait()  # both fits are under way
            meeting.wait()  # and the application has warned meanwhile
        return a * np.exp(-x / tau)

    with (
        warnings.catch_warnings(record=True, action="always") as seen,
        ThreadPoolExecutor(2) as pool,
    ):
        filters = list(warnings.filters)
        fits = [pool.submit(fo.least_squares(waiting), X, Y, start=[4, 2]) for _ in range(2)]
        meeting.wait()
        warnings.warn("from the application", stacklevel=1)
        meeting.wait()
        close([fit.result().tau for fit in fits], [2, 2], 0.05)
        assert warnings.filters == filters
    assert [str(warning.message) for warning in seen] == ["from the application"]


LOG = []


def logging_decay(x, size, tau):
    LOG.append((x, size, tau))
    return size * np.exp(-x / tau)


def logging_plane(x, a, b):
    LOG.append((x, a, b))
    return a * np.exp(-x[:, 0] / b) + x[:, 1]


@pytest.mark.parametrize(("model", "columns"), [(logging_decay, 0), (logging_plane, slice(2))])
def test_a_model_may_keep_a_log_of_its_arguments(model, columns):
    x = np.c_[np.arange(8.0), np.arange(8.0) % 3][:, columns]
    y = model(x, 5, 2)
    fit = fo.least_squares(model)(x, y, start=[4, 3])
    close(pickle.loads(pickle.dumps(fit))(x), y)
    LOG.clear()


GAIN = 1.0


class Instrument:
    @property
    def gain(self):
        return GAIN

    @staticmethod
    def read():
        return GAIN


class Detector(Instrument):
    pass


def ways_to_read_a_gain():
    """Each is a function that gives 1, and one that makes it give 2."""
    detector, queue, settings = Detector(), deque([1.0]), {"gain": 1.0}
    get = settings.get

    def helper(*, gain=[1.0]):  # noqa: B006
        return gain[0] * helper.factor

    helper.factor = 1.0
    return {
        "property": (lambda: detector.gain, lambda: globals().update(GAIN=2.0)),
        "staticmethod": (lambda: Detector.read(), lambda: globals().update(GAIN=2.0)),
        "attribute": (helper, lambda: setattr(helper, "factor", 2.0)),
        "keyword": (helper, lambda: helper.__kwdefaults__["gain"].insert(0, 2.0)),
        "deque": (lambda: queue[0], lambda: queue.appendleft(2.0)),
        "bound method": (lambda: get("gain"), lambda: settings.update(gain=2.0)),
    }


@pytest.mark.parametrize("way", ways_to_read_a_gain())
def test_a_fit_keeps_its_curve_or_refuses_however_the_model_reads(way, monkeypatch):
    monkeypatch.setitem(globals(), "GAIN", 1.0)
    gain, change = ways_to_read_a_gain()[way]
    x = np.arange(8.0)
    traced, untraced = (
        fo.least_squares(lambda x, a, tau, number=number: gain() * a * np.exp(-x / number(tau)))(
            x, 6 * np.exp(-x / 2)
        )
        for number in (np.positive, float)
    )
    close([traced(0), untraced(0)], [6, 6])
    change()
    assert gain() == 2
    close(traced(0), 6)
    with pytest.raises(fo.FitError, match="has changed"):
        untraced(0)
