"""A traced model means what its function does; a bound one keeps the rows it is given."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import fitops as fo
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.differences import central_difference
from fitops.solvers.calculus.evaluators import Called, Signature, Traced
from fitops.support.arrays import take
from tests.common import close, wig

X = np.linspace(0, 10, 40)


def _with_ramp(total, x):
    total += x / 4


def _updated_elsewhere(x, a, k):
    total = 2 * np.ones_like(x)
    _with_ramp(total, x)
    return total + a * np.exp(-k * x)


def _updated_under_another_name(x, a, k):
    total = np.zeros_like(x)
    alias = total
    alias += a * np.exp(-k * x)
    return total


def _number_rebound(x, a, k):
    twice = k
    twice *= 2
    return a * np.exp(-k * x) + twice


@pytest.mark.parametrize("f", [_updated_elsewhere, _updated_under_another_name, _number_rebound])
def test_updates_in_place_are_traced(f):
    model = bind(Signature(f, 2), X[None])
    assert isinstance(model, Traced)
    assert model.pointwise
    close(model.evaluate(np.array([[3, 0.4]]))[0][0], f(X, 3, 0.4))


class _Degrees(np.ndarray):
    """An angle that its own arithmetic converts, as a unit's does."""

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return ufunc(*(np.radians(np.asarray(v)) if v is self else v for v in inputs))


def _asks_its_type(x, a, k):
    return a * np.exp(-k * x) * (2 if isinstance(k, float) else 1)


_FORWARDS, _BACKWARDS = pd.Series(np.cos(X)), pd.Series(X[::-1], index=range(39, -1, -1))
MISLEADING = {
    "unit": lambda x, a, k: a * np.exp(-k * x * np.array(60.0).view(_Degrees)),
    "type": _asks_its_type,
    "index": lambda x, a, k: a * np.exp(-k * x) * _FORWARDS + k * _BACKWARDS,
}


@pytest.mark.parametrize("kind", MISLEADING)
def test_what_symbols_cannot_see_is_not_traced(kind):
    f = MISLEADING[kind]
    y = np.asarray(f(X, np.float64(3), np.float64(0.4)))
    close(fo.least_squares(f)(X, y, start=[2, 0.5]).params, [3, 0.4], 1e-6)


def test_a_term_without_a_derivative_spares_the_others():
    def f(x, a, b):
        return a * np.sqrt(b * x) + np.exp(b) + x**b

    y = f(X, 2, 0.7) + wig(40) / 5
    expected, covariance = curve_fit(f, X, y, [2, 0.7], xtol=1e-14, ftol=1e-14)
    fit = fo.least_squares(f)(X, y)
    close([fit.params, fit.stderr], [expected, np.diag(covariance) ** 0.5], 1e-5)


@pytest.mark.parametrize(
    ("f", "kind"),
    [(lambda x, a: a * (x - x.mean()), Traced), (lambda x, a: np.cumsum(a * x), Called)],
)
def test_each_member_keeps_its_own_rows(f, kind):
    kept, sizes = np.array([[0, 2, 5], [1, 2, 39], [3, 4, 6]]), np.array([[1.0], [2], [3]])
    model = bind(Signature(f, 1), X[None]).take_rows(kept)
    assert isinstance(model, kind)
    expected = np.array([f(X, a)[rows] for a, rows in zip(sizes, kept)])
    close(model.evaluate(sizes)[0], expected)
    part = take(model, np.array([2, 1])).take_rows(slice(1, None))
    close(part.evaluate(sizes[[2, 1]])[0], expected[[2, 1], 1:])


def test_a_difference_that_uses_all_its_tries_divides_by_its_last_step():
    def steep(value):
        return np.array([1 + 1e20 * value + (1e20 * value) ** 2])

    close(central_difference(steep, 0.0, steep(0.0), np.finfo(float).eps), [1e20], 1e-6)
