"""fitops leaves the process alone, and works with what other tools and newer Pythons give it."""

import datetime
import io
import json
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fitops as fo
from fitops.support import threads
from tests.common import close, decay, wig

X = np.linspace(1, 5, 20)
Y = decay(X, 4, 2, 1) + wig(20) / 20


# Warnings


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


# Threads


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


# Annotations


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")
def test_annotations_that_only_a_type_checker_can_read():
    def model(t: Vector, a: Real, tau: Real, c: Real) -> Vector:  # noqa: F821
        return decay(t, a, tau, c)

    def closure(x: Vector, y: Vector, weights: Vector = None) -> Result:  # noqa: F821
        return fo.least_squares(model)(x, y, weights=weights).params

    @fo.batch_operator
    def same(fit: Refit, batch: Batch, unused: Real = 0) -> Solution:  # noqa: F821
        return fit(batch)

    def worst(curve: Curve) -> Scorer:  # noqa: F821
        def score(x: Vector, y: Vector, weights: Vector = None) -> Real:  # noqa: F821
            return np.abs(y - curve(x)).max()

        return score

    fit = fo.with_scores(same(closure), model, worst=worst)(X, Y, weights=X)
    expected = fo.least_squares(decay)(X, Y, weights=X)
    close(fit, [*expected, np.abs(Y - expected(X)).max()], 1e-6)


# Arrow's dictionaries


def on_arrow_backend(column):
    pd.DataFrame({"column": column}).to_parquet(file := io.BytesIO())
    return pd.read_parquet(file, dtype_backend="pyarrow").column


DICTIONARIES = {
    "array": lambda values: pa.array(values).dictionary_encode(),
    "chunks": lambda values: pa.chunked_array([values[:3], values[3:]]).dictionary_encode(),
    "null as a value": lambda values: pa.array(values).dictionary_encode("encode"),
    "series": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode())
    ),
}


@pytest.mark.parametrize("form", DICTIONARIES)
def test_a_null_in_a_dictionary_is_missing(form):
    column, x = DICTIONARIES[form]([1, 3, 5, None, 9, 11.0]), np.arange(6.0)
    close(fo.linear_fit(x, column, nan_policy="omit"), [1, 2])
    table = pd.DataFrame({"x": column}) if form == "series" else pa.table({"x": column})
    close(fo.linear_fit(table, x, nan_policy="omit"), [-0.5, 0.5])
    with pytest.raises(fo.FitError, match="missing in row 3"):
        fo.grouped(fo.linear_fit)(x, x, by=DICTIONARIES[form]([*"aaa", None, *"bb"]))
    with pytest.raises(fo.FitError, match="infinite in row 3"):
        fo.rolling(fo.linear_fit, 5.0)(x, x, on=column)


@pytest.mark.parametrize(("ordered", "labels"), [(False, ["a", "b"]), (True, ["b", "a"])])
def test_a_categorical_on_the_arrow_backend_groups(ordered, labels):
    by = on_arrow_backend(pd.Categorical(list("aaabbb"), ["b", "a"], ordered))
    fits = fo.grouped(fo.linear_fit)([0, 1, 2] * 2, [1, 3, 5, 9, 8, 7], by=by)
    assert list(fits.labels) == labels
    close([fits.at("a").slope, fits.at("b").slope], [2, -1])


# Dates


@pytest.mark.parametrize("unit", ["Y", "D", "s", "us"])
def test_dates_that_nanoseconds_cannot_hold(unit):
    by = np.array(["1066", "2024", "9999"], "M8[Y]").astype(f"M8[{unit}]").repeat(2)
    x, y = [0, 1] * 3, [0, 1, 0, 2, 0, 3]
    fits = fo.grouped(fo.linear_fit)(x, y, by=by)
    keys = by[0], np.datetime64("2024-01-01", "ns"), datetime.date(9999, 1, 1)
    close([fits.at(key).slope for key in keys], [1, 2, 3])
    close(fits(x, by=by), y, atol=1e-12)
    with pytest.raises(KeyError):
        fits.at(keys[1] + np.timedelta64(1, "ns"))


# Saved fits that have been through other tools

REWRITTEN = {
    "no negative zero": lambda text: json.dumps(
        json.loads(text, parse_float=lambda digits: float(digits) + 0.0)
    ),
    "integers as floats": lambda text: json.dumps(json.loads(text, parse_int=float)),
    "integers through doubles": lambda text: json.dumps(
        json.loads(text, parse_int=lambda digits: int(float(digits)))
    ),
    "byte-order mark": lambda text: "\ufeff" + text,
    "UTF-16": lambda text: text.encode("utf-16"),
}
LONG = [2**60 + 1, 2**60 + 2]
own_model = fo.least_squares(lambda t, a, k: a * np.column_stack([np.exp(-k * t), t]))


def saved_fits():
    exact = fo.grouped(fo.linear_r2)
    for labels in (LONG, np.array(LONG, "M8[ns]"), np.array([2**70, 2**70 + 1], object)):
        yield exact([0, 1, 2] * 2, [1, 3, 5] * 2, by=np.repeat(labels, 3))
    choice = fo.best_of(fo.linear_fit, fo.least_squares(fo.polynomial(2)))
    yield fo.each(choice)(X, [Y, X + wig(20)])
    yield fo.bootstrap(fo.linear_fit, 9, seed=LONG[0])(X, Y)
    yield own_model(X, np.c_[np.exp(-X), X] + Y[:, None] / 99)


@pytest.mark.parametrize("tool", REWRITTEN)
def test_a_saved_fit_opens_whole_after_other_tools(tool):
    for fit in saved_fits():
        opened = fo.Fit.from_json(REWRITTEN[tool](fit.to_json()), own_model)
        assert str(opened) == str(fit)
        close(opened.band(2.0, kind="prediction"), fit.band(2.0, kind="prediction"), 1e-12)
        assert list(getattr(opened, "labels", [])) == list(getattr(fit, "labels", []))
        assert repr(getattr(opened, "ranking", None)) == repr(getattr(fit, "ranking", None))
