"""Under every spreading operator, each member equals a separate fit of its own rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fitops as fo
from tests.common import close, quiet, theil_sen

quadratic = fo.least_squares(fo.polynomial(2))
growth = fo.least_squares(lambda x, a, k: a * np.exp(k * x))
FITTERS = {
    "line": fo.linear_r2,
    "quadratic": fo.with_scores(quadratic, r2=fo.r2, rmse=fo.rmse, bic=fo.bic),
    "basis": fo.with_scores(fo.least_squares(fo.basis(np.cos, np.square)), mae=fo.mae),
    "centred": fo.with_r2(fo.least_squares(lambda x, a, b: a + b * (x - x.mean()))),
    "nonlinear": fo.with_r2(growth),
    "nonlinear, centred": fo.least_squares(
        lambda x, a, k: a * np.exp(k * (x - x.mean())), start=[2, 0.3]
    ),
    "plain": fo.with_r2(theil_sen, fo.line),
    "robust": fo.with_r2(fo.robust(fo.linear_fit)),
    "transformed": fo.with_r2(fo.transformed(fo.linear_fit, y=(np.log, np.exp))),
    "bootstrap": fo.bootstrap(fo.linear_r2, draws=30),
    "cross_validated": fo.cross_validated(fo.linear_r2, folds=3),
    "best_of": fo.with_r2(fo.best_of(fo.linear_fit, quadratic)),
}


def assert_law(fitter, spread, members, options, unfilled=()):
    """`members` are each one's (x, y, weights); `spread` makes the batch."""
    alone = []
    for x, y, weights in members:
        try:
            alone.append(quiet(fitter, x, y, weights=weights, **options))
        except ValueError as error:
            alone.append(getattr(error, "status", "not_converged"))
    try:
        fits = quiet(spread)
    except ValueError:  # allowed only when every member raised
        assert not any(isinstance(fit, fo.Fit) for i, fit in enumerate(alone) if i not in unfilled)
        return
    for i, fit in enumerate(alone):
        member = fits.at(fits.labels[i])
        if i in unfilled or not isinstance(fit, fo.Fit):
            assert member.status == fits.status[i] == ("too_few_points" if i in unfilled else fit)
            assert np.isnan([column[i] for column in fits]).all()
            continue
        assert (member.status, member.n_points) == (fit.status, fit.n_points)
        if fit.ok and fit.dof:
            expected, found = fit.to_dict(), fits.to_dict()
            del expected["status"]
            close([found[name][i] for name in expected], list(expected.values()), 1e-5, 1e-8)
            close(member(members[i][0][:2]), fit(members[i][0][:2]), 1e-5, 1e-8)


@st.composite
def tables(draw, name):
    rng = np.random.default_rng(draw(st.integers(0, 2**30)))
    x = np.round(rng.uniform(0, 4, 36), draw(st.sampled_from([0, 6])))
    y = 2 * np.exp(0.4 * x) + rng.normal(0, 0.1, 36)
    y[draw(st.lists(st.integers(0, 35), max_size=4))] = draw(
        st.sampled_from([np.nan, np.inf, -1.0])
    )
    weights = (
        rng.integers(0, 6, 36).astype(float) if name != "plain" and draw(st.booleans()) else None
    )
    return x, y, weights, {"nan_policy": draw(st.sampled_from(["raise", "omit"]))}


def pick(rows, *columns):
    return [column if column is None else column[rows] for column in columns]


@pytest.mark.parametrize(
    "operator", ["each", "common x", "ragged", "grouped", "rolling", "span", "expanding"]
)
@pytest.mark.parametrize("name", FITTERS)
@settings(max_examples=settings.default.max_examples // 15)
@given(data=st.data())
def test_law(name, operator, data):
    fitter, (x, y, w, options), row = FITTERS[name], data.draw(tables(name)), np.arange(36)
    by = np.minimum(np.random.default_rng(data.draw(st.integers(0, 99))).geometric(0.55, 36), 4)
    groups, window = [by == label for label in np.unique(by)], data.draw(st.integers(1, 14))
    unfilled, on = (), np.cumsum(by) - by[0] * (row > 0) // 2
    if operator in ("each", "common x"):
        rows = row.reshape(3, 12)
        x = np.tile(x[:12], 3) if operator == "common x" else x
        call = (
            fo.each(fitter),
            x[:12] if operator == "common x" else x[rows],
            *pick(rows, y, w),
            {},
        )
    elif operator == "ragged":
        rows = groups
        call = (
            fo.each(fitter),
            *([c[g] for g in groups] if c is not None else c for c in (x, y, w)),
            {},
        )
    elif operator == "grouped":
        rows, call = groups, (fo.grouped(fitter), x, y, w, {"by": by})
    elif operator == "rolling":
        rows, unfilled = [row[max(0, i + 1 - window) : i + 1] for i in row], range(window - 1)
        call = (fo.rolling(fitter, window), x, y, w, {})
    elif operator == "span":
        rows = [(by % 2 == by[i] % 2) & (row <= i) & (on > on[i] - 3 * window) for i in row]
        call = (fo.rolling(fitter, 3 * window), x, y, w, {"by": by % 2, "on": on})
    else:
        rows, call = (
            [(by == by[i]) & (row <= i) for i in row],
            (fo.expanding(fitter), x, y, w, {"by": by}),
        )
    spread, xs, ys, ws, keywords = call
    members = [pick(own, x, y, w) for own in rows]
    assert_law(
        fitter,
        lambda: spread(xs, ys, weights=ws, **keywords, **options),
        members,
        options,
        unfilled,
    )
