"""each and grouped, and the batch result."""

import datetime
import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy.optimize import OptimizeWarning, curve_fit, least_squares

import fitops as fo
from tests import simulations
from tests.common import close, decay, exact_fit, plain_line, quiet, theil_sen, wig

X = np.arange(10.0)
RNG = np.random.default_rng(0)
STACK = RNG.normal(size=(2, 3, 10)) + X


def test_one_bad_curve_spoils_no_other():
    y = np.array([1 + 2 * X + wig(10), 5 - X + wig(10, 2), 3 * X + wig(10, 3)])
    y[1, 6:] = y[2, :3] = y[2, 4:] = np.nan
    with pytest.warns(fo.FitWarning, match=r"1 of 3 .*1 too_few_points") as caught:
        fits = fo.each(fo.linear_r2)(X, y, nan_policy="omit")
    assert len(caught) == 1
    close(
        np.transpose(list(fits)),
        [
            [0.875, 2, 0.9937888198758],
            [4.52380952381, -0.8678571428571, 0.9426974962084],
            [np.nan] * 3,
        ],
    )
    assert (fits.status.tolist(), fits.n_points.tolist()) == (
        ["ok", "ok", "too_few_points"],
        [10, 6, 1],
    )
    assert np.isnan(
        [fits(X)[2, 0], fits.stderr.slope[2], fits.at(2).slope, fits.interval().slope[0][2]]
    ).all()
    assert quiet(fo.each(fo.linear_r2), X, y).status.tolist() == [
        "ok",
        "invalid_data",
        "invalid_data",
    ]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_shape_and_axis(axis):
    expected = np.apply_along_axis(lambda y: exact_fit(X, y), -1, STACK)
    y = np.moveaxis(STACK, -1, axis)
    for x in (X, np.moveaxis(np.broadcast_to(X, STACK.shape), -1, axis)):
        fits = fo.each(fo.linear_r2)(x, y, axis=axis)
        close(np.stack(list(fits), axis=-1), expected)
    assert (fits([1, 2]).shape, fits(1).shape, fits.covariance.shape) == (
        (2, 3, 2),
        (2, 3),
        (2, 3, 2, 2),
    )
    close(fits.at(1, -1), expected[1, 2])
    close(fits(STACK), fits.intercept[..., None] + fits.slope[..., None] * STACK)


def test_several_columns_of_x():
    x = np.c_[X, wig(10)]
    for given in (x, np.broadcast_to(x, (2, 3, 10, 2))):
        close(fo.each(fo.linear_r2)(given, STACK).at(0, 1), exact_fit(x, STACK[0, 1]))


def test_options_may_differ_by_curve():
    y, offsets, yerr = (
        decay(X, np.c_[[3, 4, 5]], 2, 1) + STACK[0] % 0.1,
        [1.0, 1.1, 1.05],
        np.c_[[0.1, 0.2, 0.3]],
    )
    fits = fo.each(fo.least_squares(decay))(
        X, y, offset=offsets, yerr=yerr, start={"tau": [1, np.nan, 3]}
    )
    for i, offset in enumerate(offsets):
        expected, covariance = curve_fit(
            lambda t, a, tau, c=offset: decay(t, a, tau, c),
            X,
            y[i],
            [3, 2],
            yerr[i].repeat(10),
            True,
            ftol=1e-14,
        )
        close(
            [fits.at(i).params, fits.at(i).stderr],
            [[*expected, offset], [*np.diag(covariance) ** 0.5, 0]],
            1e-5,
        )
    close(fo.each(fo.linear_fit)(X, y, intercept=offsets).slope, (y - np.c_[offsets]) @ X / (X @ X))


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (X, X, {}, "several curves"),
        (X, STACK[0].T, {}, "axis=0"),
        (X, STACK, {"axis": 5}, "out of range"),
        (X, STACK, {"weights": np.ones(4)}, "weights has shape"),
        (X, STACK, {"intercept": [1, 2, 3, 4]}, "one for each curve"),
        (X, [X, X[1:]], {}, "list of 2"),
        ([X, X], [X, X[1:]], {}, "In curve 1"),
        (pd.Series(X), pd.DataFrame(STACK[0].T)[::-1], {"axis": 0}, "indexes"),
        (pd.Series(X), [pd.Series(X), pd.Series(X)[::-1]], {}, "indexes"),
    ],
)
def test_refusals(x, y, options, cause):
    with pytest.raises(fo.FitError, match=cause):
        fo.each(fo.linear_r2)(x, y, **options)


def test_a_plain_functions_failures():
    def failing(error):
        def fit(x, y):
            if y[0] < 0:
                raise error
            return plain_line(x, y)

        return fo.each(fo.with_r2(fit, fo.line))

    with pytest.warns(fo.FitWarning, match="maxfev"):
        assert failing(RuntimeError("maxfev"))(X, [X, X - 1]).ok.tolist() == [True, False]
    with pytest.raises(KeyError):
        failing(KeyError())(X, [X, X - 1])
    with pytest.raises(RuntimeError, match="maxfev"):
        failing(RuntimeError("maxfev"))(X, [X - 2, X - 1])


DAY = np.datetime64("2024-01-01")
CODES = np.array([1, 0] * 5)
DAYS = DAY + CODES.astype("m8[D]")


@pytest.mark.parametrize(
    ("by", "second"),
    [
        (CODES, 1),
        (CODES * 10**15 - 7, 10**15 - 7),
        (CODES.astype(np.uint8), 1),
        (CODES > 0, True),
        (CODES / 2, 0.5),
        (list("ba" * 5), "b"),
        (np.array(list("ba" * 5)), "b"),
        (pd.Series(list("ba" * 5), name="site"), "b"),
        (pl.Series(list("ba" * 5), dtype=pl.Categorical), "b"),
        (pd.Categorical(list("ab" * 5), ["z", "b", "a"]), "a"),
        (DAYS, DAYS[0]),
        (pd.Series(DAYS), pd.Timestamp("2024-01-02")),
        (pd.Series(DAYS), "2024-01-02"),
        ((DAYS).tolist(), datetime.date(2024, 1, 2)),
        ([CODES, list("x" * 10)], (1, "x")),
        (list(zip("x" * 10, CODES)), ("x", 1)),
        (pd.DataFrame({"day": DAYS, "r2": "x"}), (DAYS[0], "x")),
    ],
)
def test_labels_of_every_kind(by, second):
    fits, expected = (
        fo.grouped(fo.linear_r2)(X, STACK[0, 0], by=by),
        exact_fit(X[::2], STACK[0, 0, ::2]),
    )
    close([fits.at(second), fits.at(fits.labels[1])], [expected] * 2)
    for table in (pd.DataFrame(fits.to_dict()), pl.DataFrame(fits.to_dict())):
        close(table["slope"][1], expected[1])
        assert list(table["status"]) == ["ok", "ok"]
    assert pl.DataFrame(fits.to_dict()).schema["status"] == pl.String
    with pytest.raises(KeyError, match="label"):
        fits.at("nowhere")


@pytest.mark.parametrize(
    "by",
    [
        ["a", "a", None, "b"],
        ["a", "a", np.nan, "b"],
        [1, 1, np.nan, 2],
        np.array([1, 1, np.nan, 2]),
        pd.Categorical(["a", "a", None, "b"]),
        pl.Series(["a", "a", None, "b"]),
        np.array([DAY, DAY, "NaT", DAY], "M8[D]"),
        np.ma.array([1, 1, 1, 2], mask=[0, 0, 1, 0]),
    ],
)
def test_a_missing_label_names_its_row(by):
    with pytest.raises(fo.FitError, match="missing in row 2"):
        fo.grouped(fo.linear_r2)(X[:4], X[:4], by=by)


def test_very_uneven_groups():
    by = np.r_[np.zeros(30_000, int), np.arange(3000) // 3 + 1]
    x, y = np.random.default_rng(1).normal(size=(2, len(by)))
    fits = fo.grouped(fo.linear_fit)(x, y, by=by)
    close(
        [fits.at(0), fits.at(1000)],
        [plain_line(x[:30_000], y[:30_000]), plain_line(x[-3:], y[-3:])],
    )


def test_a_batch_prints_briefly_pickles_and_is_read_only():
    fits = fo.each(fo.linear_r2)(X, np.tile(STACK, (50, 1, 1)))
    assert len(str(fits).splitlines()) == 13
    assert "300 fits: 300 ok" in str(fits)
    assert "<table>" in fits._repr_html_()
    close(pickle.loads(pickle.dumps(fits))(X), fits(X), 0)
    with pytest.raises(ValueError, match="read-only"):
        fits.slope[0] = 1


def test_dead_compounds_are_not_ok():
    real, flat = simulations.plate_ok_shares(200)
    assert real >= 0.99
    assert flat <= 0.1


def test_progress_shows_a_bar(capsys):
    fo.each(fo.with_r2(theil_sen, fo.line))(X, STACK, progress=True)
    assert "6/6" in capsys.readouterr().err


def test_an_interrupt_stops_a_batch_at_once():
    calls = []

    def interrupted(x, y):
        calls.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fo.each(interrupted)(X, STACK)
    assert len(calls) == 1


@pytest.mark.parametrize("weighting", [None, "weights", "yerr"])
@pytest.mark.parametrize("shared", [["tau"], ["tau", "offset"], ["amplitude", "tau", "offset"]])
def test_shared_parameters_equal_scipy_on_the_stacked_problem(shared, weighting):
    by = np.repeat([0, 1, 2, 3], [12, 12, 20, 7])
    t, sigma = np.random.default_rng(2).uniform(0.5, 9, (2, len(by)))
    sigma = sigma / 50 if weighting else np.ones(len(by))
    y = decay(t, 3 + by / 5, 2.5, 1 + by / 20) + wig(len(by)) / 9
    places = np.unique(
        [
            0 * np.arange(4) + 10 * j if name in shared else np.arange(4) + 10 * j
            for j, name in enumerate(["amplitude", "tau", "offset"])
        ],
        return_inverse=True,
    )[1].reshape(3, 4)
    peer = least_squares(
        lambda p: (decay(t, *p[places][:, by]) - y) / sigma,
        np.full(places.max() + 1, 2.0),
        "3-point",
        xtol=1e-15,
        ftol=1e-15,
    )
    dof = len(y) - len(peer.x)
    errors = np.sqrt(
        np.diag(np.linalg.inv(peer.jac.T @ peer.jac))
        * (1 if weighting == "yerr" else 2 * peer.cost / dof)
    )
    options = {"weights": {"weights": sigma**-2}, "yerr": {"yerr": sigma}, None: {}}[weighting]
    fits = fo.grouped(fo.with_r2(fo.least_squares(decay)), shared=shared)(t, y, by=by, **options)
    close([list(fits.params), list(fits.stderr)], [peer.x[places], errors[places]], 1e-6)
    assert fits.dof.tolist() == [dof] * 4


def test_shared_with_bad_members_and_other_operators():
    y = decay(X, np.c_[1:5], 2, 1) + np.random.default_rng(3).normal(0, 0.01, (4, 10))
    spoiled = np.r_[y, [X * np.nan], [np.where(X < 1, 1, np.nan)]]
    for fitter in (
        fo.least_squares(decay),
        fo.robust(fo.least_squares(decay)),
        fo.transformed(fo.least_squares(decay), x=np.abs),
    ):
        together = fo.each(fo.with_r2(fitter), shared="tau")
        fits = quiet(together, X, spoiled, nan_policy="omit")
        close(
            [*fits.tau, *fits.stderr.tau[:4]],
            [*together(X, y).tau, np.nan, np.nan, *together(X, y).stderr.tau],
            1e-5,
        )
        close(fits.tau[0], 2, 0.02)
    y[0, 3] += 5
    close(fo.each(fo.robust(fo.least_squares(decay)), shared="tau")(X, y).tau, [2] * 4, 0.02)
    centred = X - X.mean()
    close(
        fo.each(fo.linear_fit, shared="slope")(X + 1.7e9, y).slope,
        [y.mean(axis=0) @ centred / (centred @ centred)] * 4,
        1e-6,
    )


def test_shared_refusals():
    with pytest.raises(ValueError, match="Did you mean 'slope'"):
        fo.each(fo.linear_fit, shared="slop")(X, STACK)
    with pytest.raises(TypeError, match="least_squares"):
        fo.each(theil_sen, shared="p0")(X, STACK)
    with pytest.raises(fo.FitError, match="cannot determine the shared b"):
        fo.each(fo.least_squares(lambda x, a, b: a * b * x, start=[1, 1]), shared="b")(X, STACK)


def test_labelled_arguments_follow_their_labels():
    y = xr.DataArray(STACK[:, :2], dims=("i", "j", "t"), coords={"t": X, "j": ["a", "b"]})
    pins = xr.DataArray([[1, 2], [3, 4]], dims=("j", "i"))
    close(fo.each(fo.linear_fit)(y.t, y.T, axis="t", intercept=pins.T).intercept, pins)
    square = xr.DataArray(np.tile(X + wig(10), (10, 1)), dims=("curve", "t"))
    errors = fo.each(fo.linear_fit)(X, square, yerr=xr.DataArray(X + 1, dims="curve")).stderr.slope
    close(errors, (X + 1) / (10 * X.var()) ** 0.5)
    table, backwards = pd.DataFrame(STACK[0], list("pqr")), pd.Series([3, 2, 1], list("rqp"))
    for x, curves, options in (
        (y.t, y[..., ::-1], {}),
        (X, table, {"intercept": backwards}),
        (X, table, {"yerr": backwards}),
        (X, table, {"weights": table.abs().iloc[:, ::-1]}),
    ):
        with pytest.raises(fo.FitError, match="indexes"):
            fo.each(fo.linear_fit)(x, curves, **options)


def test_a_plain_function_may_reuse_one_estimator():
    state = {}

    def refit(x, y):
        state.update(zip(["intercept", "slope"], plain_line(x, y)))
        return state

    reused = fo.with_r2(refit, fo.line)
    close(fo.each(reused)(X, STACK).r2, fo.each(fo.linear_r2)(X, STACK).r2)
    close(fo.cross_validated(reused)(X, STACK[0, 0])(X), fo.linear_fit(X, STACK[0, 0])(X))


def test_plain_functions_on_selected_rows():
    for call in (fo.bootstrap(np.polyfit), partial(fo.grouped(np.polyfit), by=CODES)):
        with pytest.raises(TypeError, match="'w' has a value for each row"):
            call(X, STACK[0, 0], deg=1, w=X + 1)
    with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
        fits = fo.expanding(lambda x, y: curve_fit(lambda x, a, b: a + b * x, x, y)[0])(X, 2 * X)
    close(fits.p1, [np.nan] + [2] * 9, 1e-6)
    either = fo.each(lambda x, y: {"a": 1, "b": 2} if y[0] else {"b": 2, "a": 1})
    close(either(X, [X, X + 1]).a, [1, 1])


def test_a_plain_function_with_no_valid_member_names_the_row():
    with pytest.raises(fo.FitError, match=r"x is missing.*row 3"):
        fo.each(theil_sen)(np.where(X == 3, np.nan, X), STACK)


def test_each_row_is_predicted_by_its_own_group():
    by, y = pd.Series(list("abbaabbaab")), STACK[0, 0]
    for fitter in (fo.linear_fit, fo.least_squares(lambda x, a, b: a + b * (x - x.mean()))):
        fits, expected = fo.grouped(fitter)(X, y, by=by), np.empty(10)
        for label in "ab":
            own = by == label
            expected[own] = np.polyval(np.polyfit(X[own], y[own], 1), X[own])
        close(fits(X, by=by), expected)
    with pytest.raises(fo.FitError, match="label 'c'"):
        fits([1, 2], by=["a", "c"])


def test_results_keep_their_coordinates():
    y = xr.DataArray(
        STACK,
        {"run": [5, 7], "well": list("pqr"), "t": X, "dose": ("well", [1, 2, 4])},
        ("run", "well", "t"),
    )
    fits = fo.each(fo.linear_r2)(y.t, y.transpose("run", "t", "well"))
    found = fits.to_xarray()
    assert (list(found), set(found.coords)) == (list(fits.to_dict()), {"run", "well", "dose"})
    close(found.slope, y.polyfit("t", 1).polyfit_coefficients.sel(degree=1))
    close(fits.inverse(found.intercept.T + 2 * found.slope.T)[0], np.full((2, 3), 2))
    by_run = fo.each(fo.linear_r2)(X, y.sel(well="q"))
    assert (by_run.labels.tolist(), by_run.at(7)) == ([5, 7], fits.at(1, 1))
    with pytest.raises(KeyError, match="label 0"):
        by_run.at(0)
    grouped = fo.grouped(fo.linear_r2)(X, X, by=pd.Series(CODES, name="site")).to_xarray()
    assert grouped.slope.sel(site=1) == 1
    assert fo.rolling(fo.linear_fit, 3)(y.t, y[0, 0]).to_xarray().slope.dims == ("t",)


def test_huge_integer_labels_stay_exact():
    labels = [5, 2**63 + 1, 2**63 + 2]
    fits = fo.grouped(fo.linear_fit)([0] * 3 + [1] * 3, [0, 0, 0, 1, 2, 3], by=labels * 2)
    assert fits.labels.tolist() == labels
    assert fits.at(2**63 + 1).slope == 2


def test_axis_is_one_axis():
    with pytest.raises(fo.FitError, match="one axis"):
        fo.each(fo.linear_fit)([1, 2], np.ones((2, 2, 2)), axis=(0, 2))
