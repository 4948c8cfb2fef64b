"""`best_of`, and the cross-validation that it can rank by."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import fitops as fo
from tests import simulations
from tests.common import close, decay, plain_line, quiet, theil_sen, wig

X = np.arange(1.0, 41)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=40)
LOG = (np.log, np.exp)
plain = fo.fitter(plain_line, fo.line)


def poly(degree):
    return fo.least_squares(fo.polynomial(degree))


@pytest.mark.parametrize("fitter", [fo.linear_fit, plain])
def test_leave_one_out_is_press(fitter):
    leverage = 1 / 40 + (X - X.mean()) ** 2 / (40 * X.var())
    press = np.sum(((Y - np.polyval(np.polyfit(X, Y, 1), X)) / (1 - leverage)) ** 2)
    close(fo.cross_validated(fitter, folds=40)(X, Y).cv_r2, 1 - press / (40 * Y.var()))
    with pytest.raises(fo.FitError, match="fewer folds"):
        fo.cross_validated(fitter, folds=41)(X, Y)


def test_best_of_ranks_in_the_original_units_and_lists_failures():
    y = Y - 4
    candidates = [
        poly(0),
        fo.transformed(fo.linear_fit, y=LOG),
        fo.linear_fit,
        fo.fitter(partial(np.polyfit, deg=5), np.polyval),
    ]
    fit = fo.with_r2(fo.best_of(*candidates, criterion=fo.bic))(X, y)
    assert (fit.winner, [line.position for line in fit.ranking]) == (2, [2, 3, 0, 1])
    close([*fit, *fit.stderr], [*fo.linear_r2(X, y), *fo.linear_r2(X, y).stderr])
    close(
        fit.ranking[0].criterion,
        -2 * stats.norm.logpdf(y, fit(X), (fit.rss / 40) ** 0.5).sum() + 3 * np.log(40),
    )
    assert (fit.ranking[-1].status, "row 0" in fit.ranking[-1].reason) == ("invalid_data", True)
    with pytest.raises(fo.FitError, match="Every candidate failed"):
        fo.best_of(poly(1), poly(2))([1, 1, 1], [1, 2, 3])


def test_best_of_prefers_the_simplest_exact_fit():
    assert fo.best_of(*map(poly, (4, 3, 2, 1)))(X / 7, X**2 / 3).winner == 2


def test_best_of_in_a_batch():
    y = np.array([2 * X + wig(40), decay(X, 50, 9, 0) + wig(40), X * np.nan])
    fits = quiet(fo.each(fo.best_of(fo.linear_fit, fo.least_squares(decay))), X, y)
    assert fits.winner.tolist() == [0, 1, -1]
    assert np.isnan([fits.slope, fits.tau, fits.stderr.tau]).tolist() == [
        [0, 1, 1],
        [1, 0, 1],
        [1, 0, 1],
    ]
    assert list(fits.at(1).params.keys()) == ["amplitude", "tau", "offset"]
    close(np.array(fits.band(5))[:, 1], fo.least_squares(decay)(X, y[1]).band(5), 1e-6)
    close(fits.derive(lambda p: p.slope)[1], fits.stderr.slope)


@pytest.mark.parametrize("loss", ["huber", "bisquare"])
def test_robust_candidates_find_the_true_degree(loss):
    assert simulations.true_degree_share(200, loss) >= 0.7


@pytest.mark.parametrize(
    ("build", "cure"),
    [
        (lambda: fo.grouped(fo.rolling(poly(1), 5)), "by="),
        (lambda: fo.robust(theil_sen)(X, Y), r"fitter\(fitting_fn, fitted_fn\)"),
        (lambda: fo.best_of(fo.each(poly(1)), fo.grouped(poly(2))), r"each\(best_of"),
        (lambda: fo.each(fo.rolling(poly(1), 5), shared="c1"), "shared="),
        (lambda: fo.robust(los="huber"), "Did you mean 'loss'"),
        (lambda: fo.robust(poly(1), np.square), "no ψ function"),
        (lambda: fo.robust(poly(1), lambda u: 1 / (1 + u * u)), "no ψ function"),
        (lambda: fo.best_of(poly(1), criterion=fo.r2), "aicc"),
        (lambda: fo.best_of(poly(1), fo.robust(poly(2))), "robust and ordinary"),
        (lambda: fo.bootstrap(poly(1), draws=10**12), "1,000,000"),
        (lambda: fo.robust(poly(1), "cauchy"), "'huber' or 'bisquare'"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_cure(build, cure):
    with pytest.raises((TypeError, ValueError), match=cure):
        build()
