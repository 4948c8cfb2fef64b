"""Linear fits against certified values, R and exact arithmetic."""

import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fitops as fo
from fitops.support import threads
from tests import nist
from tests.common import close, exact_fit, published, wig


def poly(degree):
    return fo.with_r2(fo.least_squares(fo.polynomial(degree)))


@pytest.mark.skipif(not nist.FOLDER, reason=nist.ABSENT)
@pytest.mark.parametrize("name", nist.LINEAR)
def test_nist_in_any_row_order(name):
    data, (model, pins) = nist.load(name), nist.LINEAR[name]
    rng = np.random.default_rng(0)
    for rows in [slice(None), *(rng.permutation(len(data.y)) for _ in range(10))]:
        fit = fo.least_squares(model)(data.x[rows], data.y[rows], **pins)
        assert nist.digits(fit.params[len(pins) :], data.params) >= 12
        assert nist.digits(fit.stderr[len(pins) :], data.stderr) >= 10


@pytest.mark.parametrize("name", ["Cars", "CarsWeighted", "CarsNoIntercept", "Mtcars"])
def test_agrees_with_r(name):
    data, pins = published(name), {"intercept": 0} if name == "CarsNoIntercept" else {}
    weights, free = getattr(data, "weights", None), slice(len(pins), None)
    fit = fo.linear_r2(data.x, data.y, weights=weights, **pins)
    close(
        [*fit.params[free], *fit.stderr[free], fit.rss],
        [*data.certified, *data.certified_stderr, data.certified_rss],
        1e-12,
    )
    close(fit.interval()[free], data.confint95)
    close(fit(data.band_x), data.band_fit)
    close(np.transpose(fit.band(data.band_x)), data.confidence_band95)
    close(
        np.transpose(
            fit.band(data.band_x, kind="prediction", weights=getattr(data, "band_weights", None))
        ),
        data.prediction_band95,
    )
    close([score(fit)(data.x, data.y, weights) for score in (fo.aic, fo.bic)], [data.aic, data.bic])
    if not pins:
        close(
            [fit.r2, fo.adjusted_r2(fit)(data.x, data.y, weights)],
            [data.certified_r2, data.adjusted_r2],
        )


def test_timestamps():
    i = np.arange(40)
    x, y = 1.75e9 + i, 20 + 0.5 * i + wig(40)
    for model in (fo.line, lambda x, a, b: a + b * x, fo.basis(np.ones_like, np.positive)):
        fit = fo.with_r2(fo.least_squares(model))(x, y)
        close(
            [*fit, *fit.stderr],
            [-875923408.8376, 0.500527673546, 0.9945665488776, 10502563.29493, 0.006001464673089],
        )
        close(fit(x), fo.linear_fit(i, y)(i), 1e-12)


def test_polynomial_far_from_the_origin():
    x = np.arange(1995.0, 2026)
    t = x - 2010
    fit = poly(3)(x, 50 + t - t**2 / 8 + t**3 / 64 + wig(31))
    close(
        fit, [-128121506.0918, 190973.8806791, -94.88684015736, 0.01571513964318, 0.9998134311324]
    )
    close(fit.stderr, [1208705.550786, 1804.073353038, 0.8975573147281, 0.0001488485173097])
    close(fit(2025), 89.72420540797, 1e-12)


def test_predictors_in_very_different_units_go_by_name():
    i = np.arange(50)
    x = pd.DataFrame({"price": 2e5 + 1e4 * i, "rate": (i * 7 % 13) / 100})
    fit = fo.linear_r2(x, 3 + 2e-6 * x.price + 80 * x.rate + wig(50) / 4)
    close(
        [fit.intercept, fit.price, fit.rate, fit.r2],
        [3.038308711818, 2.020592615545e-06, 78.65055398409, 0.9989616184407],
    )
    close(fit(x[["rate", "price"]].assign(other="text")), fit(x.to_numpy()))
    with pytest.raises(fo.FitError, match="lacks the column 'rate'"):
        fit(x[["price"]])


CELSIUS = np.arange(15.0) * 1.3


@pytest.mark.parametrize(
    ("fitter", "x", "status", "cause"),
    [
        (fo.linear_r2, np.full(7, 0.1), "undetermined", "x is constant.*slope"),
        (fo.linear_r2, [0.3, 0.1 + 0.2, 0.3], "undetermined", "x is constant"),
        (poly(2), [1, 4], "too_few_points", "2 points.* 3 free parameters"),
        (poly(2), [0.1, 0.7, 0.1, 0.7], "undetermined", "distinct"),
        (fo.linear_r2, np.c_[CELSIUS, 1.8 * CELSIUS + 32], "undetermined", "Columns 0 and 1"),
        (
            fo.linear_r2,
            np.c_[wig(15), CELSIUS + 1e9, 1.8 * CELSIUS],
            "undetermined",
            "Columns 1 and 2",
        ),
        (fo.linear_r2, np.c_[CELSIUS, np.ones(15)], "undetermined", "Column 1 of x is constant"),
        (fo.least_squares(fo.basis(np.sin, np.cos, np.sin)), CELSIUS, "undetermined", "c0 and c2"),
        (fo.least_squares(fo.basis(np.log)), CELSIUS, "invalid_data", "row 0"),
    ],
)
def test_failures_name_their_cause(fitter, x, status, cause):
    with pytest.raises(fo.FitError, match=cause) as caught:
        fitter(x, wig(len(x)))
    assert caught.value.status == status


@pytest.mark.parametrize("n", [7, 20_000])
def test_constant_y(n):
    fit = fo.linear_r2(np.arange(n), np.full(n, 0.1), weights=2 + wig(n))
    close([*fit, *fit.stderr], [0.1, 0, np.nan, 0, 0], 0)
    assert "constant" in fit.message


def test_no_degrees_of_freedom():
    fit = fo.linear_r2([1, 4], [2, 11])
    close([*fit, *fit.stderr], [-1, 3, 1, np.nan, np.nan])


def test_weights_scale_with_the_residuals_and_yerr_does_not():
    x, sigma = np.arange(10.0), np.repeat([0.25, 4], 5)
    y = 1 + x + 3 * sigma * wig(10)
    relative, absolute = fo.linear_r2(x, y, weights=sigma**-2), fo.linear_r2(x, y, yerr=sigma)
    close([relative, absolute], [[0.8932980981675, 1.003704024607, 0.8984510563187]] * 2)
    close(
        [relative.stderr, absolute.stderr],
        [[0.2964647530147, 0.1193029452676], [0.1914880610158, 0.0770583667382]],
    )
    close(absolute.covariance, np.polyfit(x, y, 1, w=1 / sigma, cov="unscaled")[1][::-1, ::-1])


def test_pinned_intercept_keeps_r2_centred():
    x = np.arange(1.0, 13)
    fit = fo.linear_r2(x, 50 - 0.5 * x + wig(12), intercept=0)
    close(
        [*fit, *fit.stderr, fit.dof], [0, 5.475769230769, -160.5830855661, 0, 0.9601313550421, 11]
    )
    close(fo.linear_r2(x, 2 * x, intercept=1, slope=2), [1, 2, 1 - 12 / 572])
    close(fo.linear_fit([2, 2], [3, 5], intercept=0), [0, 2])


@pytest.mark.parametrize(
    ("x_unit", "y_unit"), [(1e200, 1e200), (1e-200, 1e-200), (1, 1e-300), (1e-20, 1e200)]
)
def test_squares_that_overflow(x_unit, y_unit):
    i = np.arange(1.0, 13)
    x, y = i * x_unit, (2 + 0.25 * i + wig(12)) * y_unit
    units = np.array([y_unit, y_unit / x_unit])
    for fit in (
        fo.linear_r2(x, y),
        fo.rolling(fo.linear_r2, 12)(x, y).at(-1),
        fo.streamed(fo.linear_r2)([(x[:5], y[:5]), (x[5:], y[5:])]),
    ):
        close(
            [*fit.params / units, *fit.stderr / units],
            [1.958333333333, 0.2307692307692, 0.2912084312436, 0.03956743426157],
        )
        close([fit.r2, fo.r2(fit)(x, y)], [0.7728085867621] * 2)


def test_basis_functions_of_any_kind():
    x = np.linspace(1, 9, 9000)
    y = 2 * np.sin(x) + 3 * (x - x.mean()) + 1 + wig(9000)
    for functions in [(np.sin, np.sqrt), (lambda x: 1, math.sin), (np.sin, lambda x: x - x.mean())]:
        columns = np.transpose(
            [
                np.broadcast_to(np.vectorize(f)(x) if f is math.sin else f(x), x.shape)
                for f in functions
            ]
        )
        fit = fo.least_squares(fo.basis(*functions))(x, y)
        close(fit, np.linalg.lstsq(columns, y)[0])
        close(fit(x), columns @ fit.params, atol=1e-12)


@pytest.mark.parametrize("noise", [1, 1e-7])
def test_long_data_matches_lstsq(noise):
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=(40_001, 3)), rng.random(40_001)
    y = x @ [1, 2, 3] + 4 + noise * rng.normal(size=len(x))
    expected, rss, *_ = np.linalg.lstsq(
        np.c_[np.ones(len(x)), x] * weights[:, None] ** 0.5, y * weights**0.5
    )
    fit = fo.linear_fit(x, y, weights=weights)
    close(fit, expected, 1e-12)
    close(fit.rss, rss[0], 1e-7)


@pytest.mark.parametrize(
    ("fitter", "columns"),
    [
        (fo.linear_r2, ()),
        (poly(5), ()),
        (fo.linear_r2, (3,)),
        (fo.least_squares(fo.basis(np.sin, np.cos)), ()),
    ],
)
def test_large_input_needs_little_memory(fitter, columns, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 1)  # each thread has its own blocks
    rng = np.random.default_rng(0)
    x, y = rng.random((3_000_000, *columns)), rng.random(3_000_000)
    y[100_000:] = x.reshape(len(y), -1)[100_000:, 0]  # exact rows take the slower, careful way
    tracemalloc.start()
    fitter(x, y, weights=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6  # less than one column


values = st.integers(-1000, 1000).map(lambda v: v / 8)
tables = st.lists(st.tuples(values, values, st.integers(1, 9)), min_size=4, max_size=20).map(
    np.array
)


@given(tables, st.integers(0, 3), st.sampled_from([0, 2000, 1.7e9]), st.randoms())
def test_any_row_order_gives_the_exact_answer(table, degree, offset, random):
    x, y, w = (table + np.array([offset, 0, 0])).T
    assume(expected := exact_fit(x, y, degree, w))
    rows = random.sample(range(len(x)), len(x))
    close(poly(degree)(x[rows], y[rows], weights=w[rows]), expected, 1e-9, 1e-9)


@given(tables, st.integers(-150, 150), st.integers(-150, 150), values)
def test_r2_is_the_same_in_any_units(table, x_power, y_power, shift):
    x, y, _ = table.T
    assume(expected := exact_fit(x, y))
    close(
        fo.linear_r2((x + shift) * 10.0**x_power, (y - shift) * -(10.0**y_power)).r2,
        expected[-1],
        1e-9,
        1e-11,
    )


@given(tables, st.sampled_from(["c0", "c1", "c2"]), values)
def test_pins(table, name, value):
    x, y, _ = table.T
    assume(exact_fit(x, y, 2) and np.ptp(y))
    free = poly(2)(x, y)
    assert poly(2)(x, y, **{name: value}).r2 <= free.r2 + 1e-12
    pinned = poly(2)(x, y, **{name: free[name]})
    close(pinned, free, 1e-8, 1e-9)
    assert (pinned.stderr[name], pinned.dof) == (0, free.dof + 1)


@given(tables, st.sampled_from([1e300, np.nan, 0.0]))
def test_a_zero_weight_is_a_deleted_row(table, junk):
    x, y, w = table.T
    assume(exact_fit(x, y))
    fit, deleted = (
        fo.linear_r2([junk, *x], [junk, *y], weights=[0, *w]),
        fo.linear_r2(x, y, weights=w),
    )
    close([*fit, *fit.stderr, fit.dof], [*deleted, *deleted.stderr, len(x) - 2])


@pytest.mark.parametrize(("degree", "decades"), [(1, 18), (2, 8), (3, 6)])
@pytest.mark.parametrize(
    "way",
    [
        lambda f, x, y, **o: f(x, y, **o),
        lambda f, x, y, **o: fo.each(f)(x, [y, y], **o).at(1),
        lambda f, x, y, **o: fo.rolling(f, 19)(
            *np.c_[[x, y], [x, y]], **o | {"yerr": np.tile(o["yerr"], 2)}
        ).at(-1),
        lambda f, x, y, yerr, **o: fo.streamed(f)(
            [(x[i : i + 5], y[i : i + 5], {"yerr": yerr[i : i + 5]}) for i in (0, 5, 10, 15)], **o
        ),
    ],
)
def test_relative_errors_over_many_decades(degree, decades, way):
    x = np.logspace(0, decades, 19)
    y = np.polyval([4, 3, 2, 1][-degree - 1 :], x) * (1 + wig(19) / 100)
    expected = exact_fit(x, y, degree, y**-2.0)[:-1]
    fitter = fo.least_squares(fo.polynomial(degree))
    close(way(fitter, x, y, yerr=y / 100), expected, 1e-7)
    close(way(fitter, x, y, yerr=y / 100, c0=expected[0]), expected, 1e-7)


def test_a_line_through_the_origin_predicts_exactly_near_it():
    x = np.array([[1, 2, 1e17], [1e9, 1e9 + 1, 1e9 + 2]])
    close(fo.linear_fit(x[0], 2 * x[0], intercept=0)([0, 1.0]), [0, 2], 1e-15)
    close(fo.each(fo.linear_fit)(x, 2 * x, intercept=0)(x), 2 * x, 1e-15)
