"""Each combinator's defining identity, and that every operator pickles and prints."""

import pickle
from functools import partial
from operator import add, mul, neg, sub

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fitops as fo
from tests.common import decay, theil_sen

numbers = st.fractions(-100, 100)


@given(numbers, numbers, st.integers(0, 6))
def test_identities(a, b, n):
    assert fo.over(sub, abs)(a, b) == abs(a) - abs(b)
    assert fo.fork(add, sub, mul)(a, b) == (a + b) - a * b
    assert fo.beside(sub, abs)(a, b) == a - abs(b)
    assert fo.beside(neg, abs)(a) == -abs(a)
    assert (fo.commute(sub)(a, b), fo.commute(mul)(a)) == (b - a, a * a)
    assert fo.under(max, neg, neg)(a, b) == min(a, b)
    assert fo.power(mul, n)(a, b) == a**n * b


def test_power_to_a_fixed_point_is_bounded():
    assert fo.power(lambda v: (v + 2 / v) / 2, lambda new, old: abs(new - old) < 1e-15)(
        1
    ) == pytest.approx(2**0.5)
    with pytest.raises(ValueError, match="settle"):
        fo.power(neg, lambda new, old: new == old)(1)
    with pytest.raises(ValueError, match="whole number"):
        fo.power(neg, -1)


@pytest.mark.parametrize(
    "text",
    [
        "over(sub, abs)",
        "fork(add, sub, mul)",
        "beside(sub, abs)",
        "commute(sub)",
        "power(neg, 3)",
        "under(np.mean, np.log, np.exp)",
        "r2(np.sin)",
        "rmse(np.sin)",
        "mae(np.sin)",
        "line",
        "polynomial(3)",
        "basis(np.sin, np.cos)",
        "model(decay)",
        "gaussian + gaussian + constant",
        "least_squares(decay, start={'tau': 2}, bounds={'tau': (0, 9)})",
        "least_squares(sine + line)",
        "with_r2(partial(np.polyfit, deg=2), np.polyval)",
        "with_r2(least_squares(line), line)",
        "with_r2(partial(least_squares(line), intercept=0))",
        "with_scores(theil_sen, line, r2=r2, mae=mae)",
        "on_points(fitter(theil_sen, line))",
        "robust(least_squares(line), loss='bisquare')",
        "transformed(least_squares(line), x=np.log, y=(np.log, np.exp))",
        "bootstrap(theil_sen, draws=50)",
        "cross_validated(least_squares(hill), folds=3)",
        "best_of(least_squares(line), least_squares(constant), criterion=bic)",
        "each(least_squares(decay), shared=('tau',))",
        "grouped(theil_sen)",
        "rolling(theil_sen, 5, min_points=3)",
        "expanding(theil_sen)",
        "streamed(least_squares(line))",
    ],
)
def test_operators_print_as_built_and_pickle(text):
    own = {f.__name__: f for f in (add, mul, neg, sub, partial, decay, theil_sen)}
    operator = eval(
        text, vars(fo.models) | {name: getattr(fo, name) for name in fo.__all__} | own | {"np": np}
    )
    copy = pickle.loads(pickle.dumps(operator))
    assert repr(operator) == repr(copy) == text
    assert "partial(np" in text or (copy == operator and hash(copy) == hash(operator))
