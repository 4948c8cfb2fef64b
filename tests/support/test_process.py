"""fitops leaves the process alone: its warning filters, its threads, and a model's first call."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fitops as fo
from fitops.support import threads
from tests.common import close, decay, wig

X = np.linspace(1, 5, 20)
Y = decay(X, 4, 2, 1) + wig(20) / 20


def test_the_warning_filters_are_never_touched():
    seen = []

    def model(t, a, tau, c):
        seen.append(list(warnings.filters))
        return decay(t, a, float(tau), c)

    def closure(x, y):
        seen.append(list(warnings.filters))
        return fo.least_squares(model)(x, y)

    before = list(warnings.filters)
    fo.each(closure)(X, [Y, 2 * Y])
    assert len(seen) > 2
    assert all(filters == before for filters in seen)


def test_a_closure_is_quiet_only_in_its_own_thread():
    peak, meeting = fo.least_squares(fo.models.gaussian), threading.Barrier(2, timeout=20)
    noise = np.random.default_rng(0).normal(size=20)

    def closure(x, y):
        meeting.wait()
        fit = peak(x, y)  # the suite turns a warning into an error
        meeting.wait()
        return [fit.height]

    with ThreadPoolExecutor(1) as pool:
        heights = pool.submit(fo.each(closure), X, [noise])
        meeting.wait()
        with pytest.warns(fo.FitWarning, match="No signal") as caught:
            height = peak(X, noise).height
        meeting.wait()
    assert (len(caught), heights.result().p0[0]) == (1, height)


def test_a_batch_of_closures_warns_once():
    peak = fo.least_squares(fo.models.gaussian)
    with pytest.warns(fo.FitWarning, match="2 no_signal") as caught:
        fo.each(lambda x, y: peak(x, y))(X, np.random.default_rng(0).normal(size=(2, 20)))
    assert len(caught) == 1


@pytest.mark.parametrize("start", [None, [4, 2, 1]])
def test_a_model_that_compiles_on_its_first_call_is_not_interrupted(start):
    events = []

    def model(t, a, tau, c):
        tau = float(tau)
        if "compiled" not in events:
            events.append("compiling")
            for _ in range(600_000):  # more calls than any trial is allowed
                abs(tau)
            events.append("compiled")
        return decay(t, a, tau, c)

    close(fo.least_squares(model)(X, Y, start=start), fo.least_squares(decay)(X, Y), 1e-6)
    assert events == ["compiling", "compiled"]


def test_a_library_may_probe_a_symbol_for_its_private_attributes():
    """numba asks from C, which prints whatever is raised but an AttributeError."""
    raised = []

    def model(t, a, tau, c):
        try:
            kind = getattr(t, "_numba_type_", None)
        except BaseException as error:
            raised.append(error)
            raise
        return decay(t, a, tau, c) if kind is None else kind.compiled(t)

    close(fo.least_squares(model)(X, Y), fo.least_squares(decay)(X, Y), 1e-6)
    assert not raised


@pytest.mark.parametrize(
    ("cores", "limit", "count"),
    [(8, None, 4), (2, None, 2), (8, "1", 1), (8, "2,1", 2), (1, "16", 1), (3, "", 3), (3, "0", 1)],
)
def test_threads_respect_the_limits_on_the_process(cores, limit, count, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setattr(os, "environ", {} if limit is None else {"OMP_NUM_THREADS": limit})
    meeting, workers = threading.Barrier(count, timeout=20), set()

    def work(block):
        workers.add(threading.get_ident())
        meeting.wait()

    threads.in_parallel(work, range(12))
    assert len(workers) == count


def test_a_large_fit_in_a_thread_that_outlives_the_main_one():
    script = """
import threading, numpy as np, fitops as fo
x = np.arange(2e6)
def late():
    threading.main_thread().join()
    print(round(fo.linear_fit(x, 2 * x + np.sin(x)).slope))
threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2\n", "")
