"""Threads, groups and windows on long data give what exact arithmetic, or the plain way, does."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fitops as fo
from fitops.support import threads
from tests.common import close, exact_fit, quiet, wig

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 300_000)
Y = 3 + 2 * X + rng.normal(size=len(X))
W = 0.5 + rng.random(len(X))
BY = rng.integers(500, size=len(X))
MODELS = {
    "line": (fo.line, {}),
    "pinned": (fo.line, {"intercept": 1}),
    "cubic": (fo.polynomial(3), {}),
    "basis": (fo.basis(np.sin, np.sqrt), {}),
    "constant": (fo.constant, {}),
}


def scored(model):
    return fo.with_scores(fo.least_squares(model), r2=fo.r2, aic=fo.aic)


def same_fit(member, alone, rtol=1e-8):
    close([*member, *member.stderr, member(5.5)], [*alone, *alone.stderr, alone(5.5)], rtol, 1e-9)
    assert (member.n_points, member._domain) == (alone.n_points, alone._domain)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fo.linear_r2(np.tile(X, 4), np.tile(Y, 4)),
        lambda: fo.rolling(fo.linear_r2, 40)(X, Y),
        lambda: fo.expanding(fo.linear_r2)(X, 1e4 * X + Y),
    ],
)
def test_results_do_not_depend_on_the_number_of_threads(fit, monkeypatch):
    results = []
    for count in (1, 4):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append([*(one := fit()), *one.stderr])
    close(*results, 0)


def test_an_error_in_a_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda block: 1 / (block - 7), range(50))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_many_groups_are_as_if_fitted_alone(name, weighted):
    (model, pins), x, y, by = MODELS[name], X[:20_000].copy(), Y[:20_000].copy(), BY[:20_000]
    x[by == 1] += 1e9 * (name == "line")
    y[by == 2], y[by == 3] = 7 - x[by == 2] + 1e-7 * y[by == 2], 4.0
    y[::50] = np.nan
    noise = {"weights": W[:20_000]} if weighted else {}
    fits = fo.grouped(scored(model))(x, y, by=by, nan_policy="omit", **pins, **noise)
    for label in (0, 1, 2, 499):
        own = {key: values[by == label] for key, values in noise.items()}
        alone = scored(model)(x[by == label], y[by == label], nan_policy="omit", **pins, **own)
        same_fit(fits.at(label), alone, 1e-7)
    assert np.isnan(fits.r2[3])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "by",
    [
        np.zeros(120_000, int),
        np.arange(120_000) % 3,
        np.arange(120_000) // 37 % 400,
        np.random.default_rng(0).integers(-(2**62), 2**62, 3000)[np.arange(120_000) % 3000],
        np.tile([-0.0, 0.0, 0.5, -np.inf], 30_000),
        (np.arange(120_000) * 7 % 900).astype("M8[D]"),
    ],
    ids=["one", "few", "runs", "sparse", "floats", "dates"],
)
def test_long_tables_however_their_groups_lie(name, by):
    (model, pins), x, y = MODELS[name], X[:120_000], Y[:120_000]
    fits = fo.grouped(scored(model))(x, y, by=by, **pins)
    assert np.array_equal(fits.labels, np.unique(by))
    assert np.array_equal(fits.n_points, np.unique(by, return_counts=True)[1])
    for label in by[[1, -1]]:
        same_fit(fits.at(label), scored(model)(x[by == label], y[by == label], **pins), 1e-7)


def test_long_data_that_is_exact_to_the_last_bit():
    x = 1.7e9 + np.arange(300_000)
    close(fo.linear_r2(x, 3 + 2 * x), [3, 2, 1], 1e-6)


def test_among_many_groups_each_failure_has_its_cause():
    x, y, by = X[:5000].copy(), Y[:5000].copy(), np.arange(5000) % 250
    x[by == 1], y[by == 2], y[3::250][1:] = 4.0, np.nan, np.nan
    fits = quiet(fo.grouped(fo.linear_r2), x, y, by=by, nan_policy="omit")
    assert fits.status[:4].tolist() == ["ok", "undetermined", "too_few_points", "too_few_points"]
    assert fits.n_points[:4].tolist() == [20, 20, 0, 1]
    assert "x is constant" in fits.at(1).message


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("window", [7, 100_000, None])
def test_windows_of_long_data_are_as_if_fitted_alone(name, window):
    (model, pins), n = MODELS[name], 30_000 if window == 7 else len(X)
    spread = fo.rolling(scored(model), window) if window else fo.expanding(scored(model))
    noise = {"weights": W[:n]} if name in ("line", "cubic") else {}
    fits = spread(X[:n], Y[:n], **pins, **noise)
    for end in (n // 2 + 1, n - 8191, n):
        rows = slice(end - (window or end), end)
        own = {key: values[rows] for key, values in noise.items()}
        same_fit(fits.at(end - 1), scored(model)(X[rows], Y[rows], **pins, **own), 1e-7)


def test_a_wild_row_that_has_left_a_long_window_leaves_no_trace():
    x, y = np.r_[1e6, X[1:]], np.r_[1e18, Y[1:]]
    fits = fo.rolling(fo.linear_r2, 100_000)(x, y)
    close(fits.at(-1), fo.linear_r2(x[-100_000:], y[-100_000:]), 1e-11)


@given(st.lists(st.integers(0, 40), min_size=60, max_size=60), st.integers(20, 400))
def test_windows_of_any_shape_match_exact_arithmetic(gaps, span):
    on, x, y = np.cumsum(gaps), 1e6 + X[:60], Y[:60]
    fits = quiet(fo.rolling(fo.linear_r2, span), x, y, on=on)
    for end in (17, 38, 59):
        rows = np.flatnonzero(on[: end + 1] > on[end] - span)
        if len(rows) > 2:
            close(fits.at(end), exact_fit(x[rows], y[rows]), 1e-9)


def test_windows_work_their_curves_out_from_the_data_as_it_was():
    x, y, w = X[:50].copy(), Y[:50].copy(), W[:50].copy()
    fits, alone = (
        fo.rolling(fo.linear_r2, 9)(x, y, weights=w),
        fo.linear_r2(x[-9:], y[-9:], weights=w[-9:]),
    )
    x[:], y[:], w[:] = 0, 0, 0
    for copy in (pickle.loads(pickle.dumps(fits)), fo.Fit.from_json(fits.to_json()), fits):
        close([copy.stderr.slope[-1], copy(2.0)[-1]], [alone.stderr.slope, alone(2.0)])
        close(quiet(copy.inverse, 12, weights=1)[0][-1], alone.inverse(12, weights=1)[0])


def test_one_window_does_not_keep_all_the_rows():
    assert len(pickle.dumps(fo.rolling(fo.linear_r2, 9)(X, Y).at(-1))) < 10_000


def test_expanding_needs_little_memory_beyond_its_results(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    x, y = np.tile(X, 4)[: 10**6], np.tile(Y, 4)[: 10**6]
    tracemalloc.start()
    fits = fo.expanding(fo.linear_r2)(x, y)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (fits.ok[-1], peak - kept < 70e6) == (True, True)


@pytest.mark.parametrize("stray", [False, True])
def test_long_and_almost_exact_data(stray):
    """The curve of a sample is taken out first, which would swamp a row far from the others."""
    x = np.tile(np.arange(1000.0), 300)
    y = 2 * x + np.tile(wig(1000), 300) / 1024
    x[1::1000] = 1e13 if stray else 1  # a row that the sample lacks
    fit = fo.linear_r2(x, y)
    close(fit, exact_fit(x[:1000], y[:1000]), 1e-7 if not stray else 1e-12)
    close(fit.rss, 300 * fo.linear_r2(x[:1000], y[:1000]).rss, 1e-8)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("n", [5, 20_000])
@pytest.mark.parametrize("column", [0, 1, 2])
def test_a_linear_fit_names_a_bad_row_without_looking_first(bad, n, column):
    table = rng.random((n, 3))
    table[3, column] = bad
    for x in (table[:, :2], table[:, column % 2]):
        with pytest.raises(fo.FitError, match=r"(missing .NaN.|infinite) in row 3"):
            fo.linear_r2(x, table[:, 2])
