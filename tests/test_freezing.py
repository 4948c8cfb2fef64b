"""A finished fit never changes, and a fit in one thread disturbs no other."""

import math
import pickle
import threading
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import fitops as fo
from tests.support import close, wig

X = np.linspace(1, 5, 20)
Y = 4 * np.exp(-X / 2) + wig(20) / 20
POWER = 1.0


def bent(x):
    return x**POWER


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
        fo.least_squares(fo.basis(bent, np.sin) + fo.models.decay),
        fo.transformed(fo.linear_fit, x=bent),
        fo.bootstrap(fo.fitter(partial(np.polyfit, deg=1), lambda p, x: np.polyval(p, bent(x))), 9),
        fo.bootstrap(lambda x, y: lambda t: y.mean() * bent(t), 9),
    ],
)
def test_a_rebound_global(fitter, monkeypatch):
    fit = fitter(X, Y)
    before = everything(fit)
    monkeypatch.setitem(globals(), "POWER", 2.0)
    assert everything(fit)[1:] == before[1:]
    assert fit(2.5) != fitter(X, Y)(2.5)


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


def test_what_cannot_be_frozen_is_refused_once_it_has_changed():
    class Settings:
        unit = 1.0

    fit = fo.least_squares(lambda x, a, k: a * np.exp(-k * x / Settings.unit))(X, Y)
    close(fit(1), fit.a * np.exp(-fit.k))
    Settings.unit = 2.0
    with pytest.raises(fo.FitError, match=r"has changed.*unit"):
        fit(1)
    assert "amplitude" not in str(fit)


def test_an_estimator_that_is_fitted_again():
    class Ray:
        lock = None

        def fit(self, x, y):
            self.slope, self.lock = y.sum() / x.sum(), threading.Lock()
            return self

        def predict(self, x):
            return self.slope * x

    ray = Ray()
    for function in (ray.fit, lambda x, y: ray.fit(x, y).predict):
        fits = [fo.with_r2(function)(X, k * X) for k in (2, 3)]
        close([fit(1) for fit in fits], [2, 3])


def test_threads_fit_at_once_and_keep_their_warnings():
    meeting, met = threading.Barrier(3, timeout=20), threading.local()

    def noisy(x, a, tau):
        tau = float(tau)
        warnings.warn("from the model", stacklevel=1)
        if not hasattr(met, "already"):
            met.already = meeting.wait()  # both fits are under way
            meeting.wait()  # and the application has warned meanwhile
        return a * np.exp(-x / tau)

    with (
        warnings.catch_warnings(record=True, action="always") as seen,
        ThreadPoolExecutor(2) as pool,
    ):
        filters = list(warnings.filters)
        fits = [pool.submit(fo.least_squares(noisy), X, Y, start=[4, 2]) for _ in range(2)]
        meeting.wait()
        warnings.warn("from the application", stacklevel=1)
        meeting.wait()
        close([fit.result().tau for fit in fits], [2, 2], 0.05)
        assert warnings.filters == filters
    assert {str(own.message) for own in seen} == {"from the application", "from the model"}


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
    fit = fo.least_squares(lambda x, a, tau: gain() * a * np.exp(-x / tau))(x, 6 * np.exp(-x / 2))
    close(fit(0), 6)
    change()
    assert gain() == 2
    if way in ("property", "staticmethod"):
        with pytest.raises(fo.FitError, match="reads GAIN"):
            fit(0)
    else:
        close(fit(0), 6)
