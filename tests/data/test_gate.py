"""Data as users hold it gives the same fit, or an error that names the cause."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import fitops as fo
from tests.common import close, exact_fit, wig

X, Y = [1, 2, 3, 5, 8, 100], [3, 4, 9, 9, 20, 120]
FORMS = [
    list,
    tuple,
    iter,
    pd.Series,
    pl.Series,
    xr.DataArray,
    np.ma.array,
    pd.Index,
    lambda v: np.array(v, np.int8),
    lambda v: np.array(v, np.uint64),
    lambda v: np.array(v, np.float16),
    lambda v: np.array(v, ">f8"),
    lambda v: np.array(v, np.longdouble),
    lambda v: np.array(v, object),
    lambda v: np.array(v)[:, None],
    lambda v: np.repeat(np.array(v, float), 2)[::2],
    lambda v: list(map(Decimal, v)),
    lambda v: map(Fraction, v),
    lambda v: dict(enumerate(v)).values(),
    lambda v: pd.Series(v, dtype="Int64"),
    lambda v: pd.Series(v, dtype="category"),
    lambda v: pd.DataFrame({"a": v}),
    lambda v: pl.DataFrame({"a": v}),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_exact_answer(form):
    fit = fo.linear_r2(form(X), form(Y), weights=form(X))
    close(fit, exact_fit(X, Y, weights=X))
    close(fit(form(X)), fit.intercept + fit.slope * np.array(X))


@pytest.mark.parametrize(
    "form",
    [
        lambda y: [np.nan if v is None else v for v in y],
        list,
        pl.Series,
        lambda y: pd.Series(y, dtype="Float64"),
        lambda y: [pd.NA if v is None else v for v in y],
    ],
)
def test_missing_values(form):
    x = np.arange(10.0)
    y = list(1 + 2 * x + wig(10))
    y[3] = None
    with pytest.raises(fo.FitError, match=r"y is missing.* row 3.*nan_policy"):
        fo.linear_r2(x, form(y))
    fit = fo.linear_r2(x, form(y), nan_policy="omit")
    close(
        [*fit, *fit.stderr, fit.n_points],
        [0.8229166666667, 2.005208333333, 0.9938488317206, 0.3301888513856, 0.0596250998302, 9],
    )


@pytest.mark.parametrize("hidden", [-9999, np.inf, np.nan])
def test_masked_rows_are_always_omitted(hidden):
    x = np.arange(12.0)
    y = 2 + 0.5 * x + wig(12)
    y[[2, 9]] = hidden
    masked = np.ma.array(y, mask=np.isin(x, [2, 9]))
    for form in (masked, list(masked)):
        close(fo.linear_r2(x, form), [2.019831223629, 0.4804852320675, 0.9362537755489])


DATES = np.arange("2024-03-01", "2024-03-04", dtype="M8[D]")


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        ([1, 2, 3], [1, 2], {}, r"length.*\(3,\) and \(2,\)"),
        (np.array([[1, 2, 3], [4, 5, 7]]), [1, 2, 3], {}, "column_stack"),
        ([], [], {}, "empty"),
        (3, 4, {}, "shape"),
        (None, [1], {}, "shape"),
        ([1, 2, 3], [[1, 2]] * 3, {}, "each"),
        ([1, 2, 3], [1, "two", 3], {}, "y holds text.*'two' in row 1"),
        (["1", "2", "3"], [1, 2, 3], {}, "x holds text"),
        ([1, 2, 3], [1, 2j, 3], {}, "y is complex"),
        (DATES, [1, 2, 3], {}, "x holds datetimes.*timedelta64"),
        (DATES.astype("M8[ns]"), [1, 2, 3], {}, "x holds datetimes"),
        (pd.Series(DATES).dt.tz_localize("UTC"), [1, 2, 3], {}, "x holds datetimes"),
        ([1, 2, 3], DATES - DATES[0], {}, "y holds timedeltas"),
        ({1, 2, 3}, [1, 2, 3], {}, "x is a set"),
        ([1, np.inf, 3], [1, 2, 3], {"nan_policy": "omit"}, "x is infinite in row 1"),
        ([1, 2], [np.nan] * 2, {"nan_policy": "omit"}, "No rows"),
        ([1, 2, 3], [1, 2, 3], {"weights": [-1, 1, 1]}, "weights is negative in row 0"),
        ([1, 2, 3], [1, 2, 3], {"yerr": [0, 1, 1]}, "yerr is zero or negative in row 0"),
        ([1, 2, 3], [1, 2, 3], {"yerr": [1, 1]}, "yerr must"),
        ([1, 2, 3], [1, 2, 3], {"yerr": 1, "weights": 1}, "not both"),
        ([1, 2, 3], [1, 2, 3], {"nan_policy": "drop"}, "'raise' or 'omit'"),
        ([1, 2, 3], [1, 2, 3], {"slope": np.nan}, "slope cannot be pinned"),
        ([1, 2, 3], [1, 2, 3], {"slope": [1, 2]}, "slope must be one number"),
        (pd.Series([1, 2, 3]), pd.Series([1, 2, 4])[::-1], {}, "indexes of x and y differ"),
        (
            [1, 2, 3],
            pd.Series([1, 2, 4]),
            {"weights": pd.Series([1, 2, 4])[::-1]},
            "y and weights differ",
        ),
        (xr.DataArray([1, 2], {"t": [0, 1]}), xr.DataArray([1, 2], {"t": [1, 0]}), {}, "indexes"),
    ],
)
def test_refusals_name_the_cause(x, y, options, cause):
    with pytest.raises(ValueError, match=cause):
        fo.linear_r2(x, y, **options)
