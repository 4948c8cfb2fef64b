"""A saved fit opens whole after other tools have rewritten its JSON."""

import json

import numpy as np
import pytest

import fitops as fo
from tests.common import close, decay, wig

X = np.linspace(1, 5, 20)
Y = decay(X, 4, 2, 1) + wig(20) / 20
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
