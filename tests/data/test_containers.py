"""Each kind of container, as each argument, on each path: what clean arrays give, or a refusal."""

import datetime
import io
import re
import subprocess
import sys

import astropy.units
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy.table import MaskedColumn, Table
from astropy.utils.masked import Masked

import fitops as fo
from tests.common import close, exact_fit, quiet, wig

PINT = pint.UnitRegistry()
X = np.arange(1.0, 13)
DATA = {
    "x": X,
    "y": 8 + 16 * X + 8 * wig(12),
    "weights": 1 + X % 3,
    "by": X // 7,
    "on": X**2,
    "folds": X % 3,
    "pins": X - 5,
    "points": X + 2,
}
BAD = X == 4
CLEAN = {
    "list": list,
    "iterator": iter,
    "integers": lambda v: v.astype(np.int16),
    "objects": lambda v: v.astype(object),
    "pandas": pd.Series,
    "pandas, nullable": lambda v: pd.Series(v, dtype="Float64"),
    "pandas on Arrow": lambda v: pd.Series(v, dtype="double[pyarrow]"),
    "index": pd.Index,
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow, in chunks": lambda v: pa.chunked_array([v[:2], v[2:]]),
    "xarray": xr.DataArray,
    "masked": np.ma.array,
    "astropy": MaskedColumn,
    "dimensionless": lambda v: v * PINT.dimensionless,
    "dask": lambda v: da.from_array(v, 5),
    "xarray on dask": lambda v: xr.DataArray(v).chunk(5),
}
# These hide a wild value in the rows that `bad` flags.
MASKED = {
    "numpy": np.ma.array,
    "list": lambda v, mask: list(np.ma.array(v, mask=mask)),
    "astropy column": MaskedColumn,
    "astropy array": Masked,
    "dask": lambda v, mask: da.from_array(np.ma.array(v, mask=mask), 5, asarray=False),
}
REFUSED = {
    "units": [
        lambda v: v * astropy.units.m,
        lambda v: v * PINT.m,
        lambda v: list(v * PINT.m),
        lambda v: xr.DataArray(v * PINT.m),
        lambda v: MaskedColumn(v, unit="s"),
    ],
    "missing": [
        lambda v: pl.Series([None, *v[1:]], dtype=pl.Float64),
        lambda v: pa.array([None, *v[1:]]),
    ],
}


def twice(values):
    return [values, values]


def chunked(x, y, weights):
    return fo.streamed(fo.linear_r2)([(x, y, {"weights": weights}), ([0], [1], {"weights": 2})])


def on_dask(x, y, weights):
    y = da.from_array(y, 7) if type(y) is np.ndarray else y
    return fo.linear_r2(da.from_array(x, 4) if type(x) is np.ndarray else x, y, weights=weights)


FIT = fo.linear_r2(X, DATA["y"], weights=DATA["weights"])
GROUPED = fo.grouped(fo.linear_r2)(X, DATA["y"], by=DATA["by"])
STACK = np.outer(X, DATA["y"])
PATHS = {
    "single": lambda x, y, weights: fo.linear_r2(x, y, weights=weights),
    "nonlinear": lambda x, y: fo.least_squares(fo.models.power_law)(x, y),
    "each": lambda x, weights: fo.each(fo.linear_r2)(x, STACK[:2], weights=weights),
    "each, of a list": lambda y: fo.each(fo.linear_r2)(
        X, twice(list(y) if hasattr(y, "__next__") else y)
    ),
    "each, pinned": lambda pins: fo.each(fo.linear_r2)(X, STACK, intercept=pins),
    "each on dask": lambda x, weights: fo.each(fo.linear_r2)(
        x, da.from_array(STACK[:3], 2), weights=weights
    ),
    "grouped": lambda x, y, weights, by: fo.grouped(fo.linear_r2)(x, y, weights=weights, by=by),
    "rolling": lambda x, y, weights, by, on: fo.rolling(fo.linear_r2, 99)(
        x, y, weights=weights, by=by, on=on
    ),
    "streamed": chunked,
    "dask": on_dask,
    "folds": lambda folds: fo.cross_validated(fo.linear_fit, folds)(X, DATA["y"]),
    "prediction": lambda points: FIT(points),
    "by group": lambda points, by: GROUPED(points, by=by),
    "band": lambda points, weights: FIT.band(points, kind="prediction", weights=weights),
    "inverse": lambda y: FIT.inverse(y, within=(-9, 99), weights=1),
    "scores": lambda x, y, weights: fo.r2(FIT)(x, y, weights),
}
CELLS = [
    (path, name)
    for path, f in PATHS.items()
    for name in f.__code__.co_varnames[: f.__code__.co_argcount]
]
grid = pytest.mark.parametrize(("path", "name"), CELLS)


def run(path, **given):
    names = [name for own, name in CELLS if own == path]
    return np.array(quiet(PATHS[path], **{name: given.get(name, DATA[name]) for name in names}))


def needs_memory(path, kind):
    return "dask" in kind and path in ("grouped", "rolling", "nonlinear")


@grid
def test_clean_containers(path, name):
    expected = run(path)
    for kind, form in CLEAN.items():
        if needs_memory(path, kind) and name != "weights":
            with pytest.raises(TypeError, match="compute"):
                run(path, **{name: form(DATA[name])})
        else:
            close(run(path, **{name: form(DATA[name])}), expected, 1e-7, 1e-9)


def outcome(path, **given):
    try:
        return run(path, **given)
    except fo.FitError as error:
        return str(error)


@grid
def test_what_a_mask_hides_is_never_used(path, name):
    expected = outcome(path, **{name: np.ma.array(DATA[name], mask=BAD)})
    assert isinstance(expected, str) or not np.array_equal(expected, run(path), equal_nan=True)
    for kind, form in MASKED.items():
        if not needs_memory(path, kind):
            found = outcome(path, **{name: form(np.where(BAD, 999, DATA[name]), mask=BAD)})
            assert (
                found == expected
                if isinstance(expected, str)
                else close(found, expected, 1e-7, 1e-9) is None
            )


@grid
def test_units_and_nulls_are_never_dropped(path, name):
    for form in REFUSED["units"]:
        assert "has units" in outcome(path, **{name: form(DATA[name])})
    for form in REFUSED["missing"]:
        found = outcome(path, **{name: form(DATA[name])})
        assert (
            re.search("missing|finite", found) if isinstance(found, str) else np.isnan(found).any()
        )


@pytest.mark.parametrize(
    ("path", "name"), [cell for cell in CELLS if sum(own == cell[0] for own, _ in CELLS) > 1]
)
@pytest.mark.parametrize("form", [lambda v: pd.Series(v, X), lambda v: xr.DataArray(v, {"t": X})])
def test_labels_that_disagree_are_refused(path, name, form):
    given = {key: form(values) for key, values in DATA.items()}
    close(run(path, **given), run(path), 1e-7, 1e-9)
    assert "indexes" in outcome(path, **given | {name: given[name][::-1]})


def test_labels_on_dask_and_of_folds():
    x, y = (pd.Series(DATA[name], X, name=name) for name in "xy")
    lazy = [dd.from_pandas(column, 3, sort=False) for column in (x, y, y.iloc[::-1])]
    close(fo.linear_r2(lazy[0], lazy[1]), exact_fit(x, y))
    for call in (
        lambda: fo.linear_r2(lazy[0], lazy[2]),
        lambda: fo.linear_r2(x, lazy[2]),
        lambda: fo.linear_r2(x.to_xarray().chunk(4), y.iloc[::-1].to_xarray().chunk(4)),
        lambda: fo.cross_validated(fo.linear_fit, x.iloc[::-1] // 5)(x, y),
    ):
        with pytest.raises(fo.FitError, match="indexes"):
            call()


COLUMNS = {"a": X, "b": wig(12), "flag": X > 5}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, Table])
def test_frames(frame):
    x, y, table = frame(COLUMNS), DATA["y"] ** 2, np.column_stack(list(COLUMNS.values()))
    fit, expected = fo.linear_r2(x, y), exact_fit(table, y)
    close([fit.intercept, fit.a, fit.b, fit.flag, fit.r2], expected)
    close(fit(frame(dict(reversed(COLUMNS.items())))), expected[0] + table @ expected[1:-1])
    for other in (
        fo.linear_r2(x, da.from_array(y, 5)),
        fo.streamed(fo.linear_r2)([(x, y)]),
        fo.each(fo.linear_r2)(x, np.c_[y, y, y], axis=0).at(2),
    ):
        assert dict(other.params) == pytest.approx(dict(fit.params))
    seen = fo.grouped(lambda x, y: np.asarray(x["a"]).sum())(x, y, by=frame({"k": X > 3}))
    assert (seen.p0.tolist(), next(iter(seen.to_dict()))) == ([6, 72], "k")
    curves = fo.each(fo.linear_fit)(X, x, axis=0)
    assert curves.labels.tolist() == list(COLUMNS)
    close([curves.at("a"), curves.at(0)], [[0, 1]] * 2, atol=1e-12)
    with pytest.raises(fo.FitError, match=r"x\['when'\] holds datetimes"):
        fo.linear_r2(frame({"a": X, "when": X.astype("M8[ms]")}), y)


def test_labels_count_for_more_than_shapes():
    t, slopes = np.array([0, 1, 3.0]), [10, 20, 40]
    square = xr.DataArray(np.outer(t, slopes), {"t": t, "well": list("pqr")})
    table = square.to_pandas()
    for x, y in ((square.t, square), (table.index, table), (table.index.to_series(), table)):
        close(fo.each(fo.linear_fit)(x, y).slope, slopes)
    with pytest.raises(fo.FitError, match="dimension 't'"):
        fo.each(fo.linear_fit)(square.t, square, axis="well")
    columns = xr.DataArray([X, wig(12)], dims=("column", "t"))
    y = xr.DataArray([X + 2 * wig(12), 3 * X], dims=("curve", "t"))
    close(fo.each(fo.linear_fit)(columns, y).slope_1, [2, 0], atol=1e-12)
    close(fo.linear_fit(columns, y[0]), [0, 1, 2], atol=1e-12)


@pytest.mark.parametrize(
    "by",
    [
        pl.Series(["low"] * 6 + ["high"] * 6, dtype=pl.Enum(["none", "low", "high"])),
        pa.array(pd.Categorical(["low"] * 6 + ["high"] * 6, ["low", "high"], ordered=True)),
    ],
)
def test_ordered_labels_keep_their_order(by):
    assert fo.grouped(fo.linear_fit)(X, X, by=by).labels.tolist() == ["low", "high"]


DAYS = [datetime.datetime(2026, 1, day) for day in range(1, 13)]
SPANS = [day - DAYS[0] for day in DAYS]
NUMERALS = [str(day) for day in range(12)]
HOLDERS = [list, np.array, pd.Series, pl.Series, pa.array, xr.DataArray]


@pytest.mark.parametrize(
    "x",
    [
        *(holder(values) for holder in HOLDERS for values in (DAYS, SPANS, NUMERALS)),
        pl.Series([day.date() for day in DAYS]),
        pd.Series(DAYS).dt.tz_localize("UTC"),
        pl.DataFrame({"when": DAYS}),
        *(form(X) for form in REFUSED["units"]),
    ],
)
def test_the_cure_in_a_message_runs(x):
    with pytest.raises(fo.FitError) as caught:
        fo.linear_fit(x, 2 * X)
    cure = str(caught.value).rpartition(": ")[2].removesuffix(".")
    close(fo.linear_fit(eval(cure, {"np": np, "x": x}), 2 * X).slope, 2)


@pytest.mark.parametrize("first", [pd.Series, lambda v, t: xr.DataArray(v, {"t": t})])
@pytest.mark.parametrize("second", [pd.Series, lambda v, t: xr.DataArray(v, {"t": t})])
def test_the_cures_for_differing_indexes_run(first, second):
    x, y = first(X, X), second(2 * X[::-1], X[::-1])
    with pytest.raises(fo.FitError) as caught:
        fo.linear_fit(x, y)
    cures = re.findall(r"with (.*?)(?:, or|\.$)", str(caught.value))
    close([fo.linear_fit(x, eval(cure, {"x": x, "y": y})).slope for cure in cures], [2, -2])


def test_text_and_missing_labels_name_their_row():
    column = pd.read_csv(io.StringIO('y\n7\n\n9\n"1,020"\n'), skip_blank_lines=False).y
    with pytest.raises(fo.FitError, match="'1,020' in row 3"):
        fo.linear_fit(X[:4], column)
    with pytest.raises(fo.FitError, match="missing in row 2"):
        fo.grouped(fo.linear_fit)(
            X[:3], X[:3], by=pd.MultiIndex.from_arrays([[1, 1, 1], [1, 1, None]])
        )
    with pytest.raises(fo.FitError, match=r"x.collect\(\)"):
        fo.linear_fit(pl.LazyFrame({"a": X}), X)


def test_narwhals_is_imported_only_for_a_frame():
    code = (
        "import sys, fitops; fitops.linear_r2([1, 2], range(2)); print('narwhals' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
