"""Arrow's dictionaries, and dates that nanoseconds cannot hold."""

import datetime
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fitops as fo
from tests.common import close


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
