"""rolling, expanding, streamed and Dask: everything built on the mergeable summary."""

import datetime
import os
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import fitops as fo
from tests.common import close, decay, exact_fit, quiet, theil_sen, wig

cubic = fo.with_r2(fo.least_squares(fo.polynomial(3)))


def every_window(fits, x, y, window, degree=1, rtol=1e-9):
    for end in range(window, len(x) + 1):
        close(
            fits.at(end - 1),
            exact_fit(x[end - window : end], y[end - window : end], degree),
            rtol,
            1e-15,
        )


@pytest.mark.parametrize("outlier", [(3e9, -7e11), (5.3, 1e200)])
@pytest.mark.parametrize("row", [5, 7, 8])
def test_an_outlier_that_has_left_leaves_no_trace(outlier, row):
    x = np.arange(60.0) % 17
    y = 1 + 0.3 * x + wig(60) / 3
    x[row], y[row] = outlier
    fits = fo.rolling(fo.linear_r2, 8)(x, y)
    close(fits.at(-2).stderr, [0.1225041091585, 0.02928408320546])
    every_window(fits, x, y, 8)


def test_timestamps_and_flat_stretches():
    i = np.arange(80)
    x, y = 1.7e9 + i, np.where(i < 50, 100.1 + 0.2 * i + wig(80) / 3, 107.3)
    fits = fo.rolling(fo.linear_r2, 10)(x, y)
    every_window(fits, x, y, 10)
    assert (fits.slope[59:] == 0).all()
    every_window(fo.rolling(cubic, 12)(x[:50], y[:50]), x[:50], y[:50], 12, degree=3)


def test_constant_x_marks_only_its_windows():
    with pytest.warns(fo.FitWarning, match="1 of 6.*x is constant"):
        fits = fo.rolling(fo.linear_r2, 3)([0, 1, 1, 1, 2, 3], wig(6))
    assert fits.status.tolist() == ["too_few_points"] * 2 + ["ok", "undetermined", "ok", "ok"]


def test_unfilled_windows_are_quietly_nan():
    x = np.arange(6.0)
    assert np.isnan(fo.rolling(fo.linear_r2, 10**30)(x, x).slope).all()
    close(fo.rolling(fo.linear_r2, 9, min_points=3)(x, x).slope, [np.nan] * 2 + [1] * 4)
    close(fo.expanding(fo.with_r2(theil_sen, fo.line))(x, x).slope, [np.nan] + [1] * 5)
    close(fo.rolling(fo.linear_r2, 2)(x, x**2)(x), [np.nan, *x[1:] ** 2])


def test_long_windows_on_a_steep_trend():
    x = np.arange(60_000.0)
    y = 2 * x + np.random.default_rng(0).normal(size=len(x))
    rolled, grown = (
        fo.rolling(fo.linear_r2, 25_000)(x, y, intercept=0),
        fo.expanding(fo.linear_r2)(x, y),
    )
    for end in (25_000, 41_234, 60_000):
        for fit, alone in (
            (rolled, fo.linear_r2(x[end - 25_000 : end], y[end - 25_000 : end], intercept=0)),
            (grown, fo.linear_r2(x[:end], y[:end])),
        ):
            close([*fit.at(end - 1), *fit.at(end - 1).stderr], [*alone, *alone.stderr], 1e-9, 1e-9)


DAYS = np.cumsum([0, 1, 1, 2, 1, 1, 3, 1, 0, 1, 2, 1])
DATES = pd.Series(np.datetime64("2024-03-01") + DAYS.astype("m8[D]"))


@pytest.mark.parametrize(
    "window", [np.timedelta64(5, "D"), pd.Timedelta("5D"), datetime.timedelta(hours=110)]
)
@pytest.mark.parametrize(
    "on",
    [DATES, DATES.dt.tz_localize("UTC"), DATES.dt.date.tolist(), DATES.to_numpy().astype("M8[D]")],
)
def test_spans_of_time_agree_with_pandas(window, on):
    frame = pd.DataFrame({"x": np.arange(12.0), "y": wig(12)}, DATES)
    windows = frame.x.rolling("5D")
    close(
        fo.rolling(fo.linear_fit, window)(np.arange(12), wig(12), on=on).slope,
        windows.cov(frame.y) / windows.var(),
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("window", "options", "cause"),
    [
        (3, {"on": DAYS[::-1]}, "sorted.*row 1"),
        (3, {"on": DATES}, "time delta"),
        (2.5, {}, "whole number"),
        (0, {}, "positive"),
        ("5D", {}, "time delta"),
        (pd.Timedelta("5D"), {}, "on="),
        (3, {"on": [np.nan] * 12}, "row 0"),
    ],
)
def test_window_refusals(window, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fo.rolling(fo.linear_r2, window)(np.arange(12), wig(12), **options)


@given(
    st.lists(st.integers(0, 40), max_size=12),
    st.randoms(),
    st.integers(0, 3),
    st.sampled_from([0, 1.7e9]),
)
def test_summaries_merge_in_any_order(cuts, random, degree, origin):
    x, y, w = origin + np.arange(40.0), np.arange(40) ** 1.5 + wig(40), 1 + wig(40, 2)
    chunks = [
        (x[rows], y[rows], {"weights": w[rows]}) for rows in np.split(np.arange(40), sorted(cuts))
    ]
    random.shuffle(chunks)
    fitter = fo.with_scores(fo.least_squares(fo.polynomial(degree)), r2=fo.r2, aic=fo.aic)
    fit, whole = fo.streamed(fitter)(iter(chunks)), fitter(x, y, weights=w)
    close(fit[:-1], exact_fit(x, y, degree, w), atol=1e-14)
    close([fit.aic, *fit.stderr, fit.n_points], [whole.aic, *whole.stderr, 40])


def test_streams_users_linear_models_and_dataframes():
    frame = pd.DataFrame({"a": np.arange(30.0), "b": wig(30), "y": wig(30, 2)})
    for fitter in (
        fo.linear_r2,
        fo.least_squares(lambda x, p, q: p * x["a"] + q * np.exp(x[:, 1]) + 1),
    ):
        fit = fo.streamed(fitter)(
            (frame[i : i + 7][["a", "b"]], frame.y[i : i + 7]) for i in range(0, 30, 7)
        )
        assert dict(fit.params) == pytest.approx(dict(fitter(frame[["a", "b"]], frame.y).params))


def test_streaming_keeps_no_rows():
    tracemalloc.start()
    fit = fo.streamed(fo.linear_r2)(
        (np.arange(i, i + 9000.0), np.arange(i, i + 9000.0) * 2) for i in range(200)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fit.n_points, peak < 2e6) == (1_800_000, True)


@pytest.mark.parametrize(
    ("fitter", "reason"),
    [
        (fo.least_squares(decay), "not linear"),
        (theil_sen, "all its rows"),
        (fo.robust(fo.linear_fit), "all its rows"),
        (fo.with_scores(fo.linear_fit, mae=fo.mae), "mae"),
        (fo.least_squares(lambda x, a: a * (x - x.mean())), "more than one row"),
    ],
)
def test_what_cannot_stream_is_refused_when_built(fitter, reason):
    with pytest.raises(TypeError, match=reason):
        fo.streamed(fitter)


@pytest.mark.parametrize(
    ("chunks", "cause"),
    [
        ([], "empty"),
        ([([1, 2], [1, 2]), ([3, 4], [1, None])], "row 3"),
        ([1, 2], "Each chunk"),
        ([([1], [1])], "1 point"),
    ],
)
def test_stream_errors(chunks, cause):
    with pytest.raises(fo.FitError, match=cause):
        fo.streamed(fo.linear_r2)(chunks)


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
        Client(local) as client,
    ):
        yield client


def test_dask_reduces_summaries_on_the_workers(cluster):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(5000, 2)), rng.random(5000)
    y = x @ [1, 2] + rng.normal(size=5000)
    fit = fo.linear_r2(da.from_array(x, (700, 1)), da.from_array(y, 400), weights=w)
    close([*fit, *fit.stderr], [*(whole := fo.linear_r2(x, y, weights=w)), *whole.stderr])
    assert all(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())
    y[4321] = np.nan
    with pytest.raises(fo.FitError, match="row 4321"):
        fo.linear_r2(x, da.from_array(y, 400))
    with pytest.raises(TypeError, match="ycov"):
        fo.linear_fit(da.arange(9, chunks=3), wig(9), ycov=np.eye(9))
    with pytest.raises(TypeError, match="compute"):
        fo.robust(fo.linear_fit)(x, da.from_array(y))


def test_dask_each_fits_block_by_block(cluster):
    rng, t = np.random.default_rng(0), np.arange(20.0)
    y = decay(t[:, None, None], 5, rng.uniform(2, 6, (6, 5)), 1) + rng.normal(0, 0.05, (20, 6, 5))
    y[3, 2, 2] = np.nan
    options = {"axis": 0, "offset": rng.normal(1, 0.01, (6, 5)), "yerr": rng.uniform(1, 2, y.shape)}
    fitter = fo.each(fo.with_r2(fo.least_squares(decay)))
    lazily, eagerly = (
        quiet(fitter, t, values, **options) for values in (da.from_array(y, (20, 4, 2)), y)
    )
    close([*lazily, *lazily.stderr], [*eagerly, *eagerly.stderr], 1e-6)
    assert (lazily.status == eagerly.status).all()
    where = fo.each(lambda x, y: os.getpid())(t, da.ones((8, 20), chunks=(1, 7)))
    assert os.getpid() not in where.p0
    blank_block = da.from_array(np.array([t * np.nan, t]), (1, 20))
    assert quiet(fo.each(theil_sen), t, blank_block).status.tolist() == ["invalid_data", "ok"]


def test_a_formula_streams_whatever_columns_it_reads():
    x = np.random.default_rng(0).random((40, 300))
    fitter = fo.least_squares(lambda x, a, b: a * x[:, 299] + b * x[:, -7])
    close(fo.streamed(fitter)([(x, 2 * x[:, 299] - x[:, -7])]), [2, -1])
