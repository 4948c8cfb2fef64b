"""`compare`, against statsmodels and by its rate of false alarms."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import fitops as fo
from tests import simulations
from tests.common import close, decay, wig

T = np.linspace(0, 10, 12)
Y = decay(T, 5, 2.5, 1) + 0.4 * wig(12)
fit_decay, quadratic = fo.least_squares(decay), fo.least_squares(fo.polynomial(2))


def test_the_f_test_is_statsmodels():
    peers = [sm.OLS(Y, np.vander(T, k)).fit() for k in (2, 3)]
    statistic, p_value, dof = peers[1].compare_f_test(peers[0])
    close(fo.compare(fo.linear_fit(T, Y), quadratic(T, Y)), [statistic, dof, p_value])


def test_known_noise_gives_the_likelihood_ratio():
    rss = [np.polyfit(T, Y, degree, full=True)[1][0] for degree in (1, 2)]
    gain = (rss[0] - rss[1]) / 4
    found = fo.compare(fo.linear_fit(T, Y, yerr=2), quadratic(T, Y, yerr=2))
    close(found, [gain, 1, stats.chi2.sf(gain, 1)])


def test_shared_parameters_get_one_test_and_one_aic():
    y = np.array([Y, Y + 0.2 * T + wig(12, 5)])
    design = np.c_[np.repeat(np.eye(2), 12, axis=0), np.tile(T, 2), np.r_[0 * T, T]]
    simple, full = (sm.OLS(y.ravel(), design[:, :k]).fit() for k in (3, 4))
    scored = fo.with_scores(fo.linear_fit, aic=fo.aic)
    together = fo.each(scored, shared="slope")(T, y)
    statistic, p_value, dof = full.compare_f_test(simple)
    close(fo.compare(together, fo.each(scored)(T, y)), [statistic, dof, p_value], 1e-7)
    close(together.aic, [simple.aic + 2] * 2)  # statsmodels does not count the variance


@pytest.mark.parametrize("case", simulations.NULLS)
def test_a_true_null_is_rejected_one_time_in_twenty(case):
    assert 0.04 <= simulations.rejected_share(case, 4000, seed=0) <= 0.06


@pytest.mark.parametrize("xerr", [None, 0.1])
def test_compare_refuses_other_errors_in_x(xerr):
    x = np.arange(25.0)
    y = np.random.default_rng(0).normal(1 + 2 * x)
    full = fo.Fit.from_json(fo.linear_r2(x, y, xerr=1, yerr=1).to_json())
    assert fo.compare(fo.linear_fit(x, y, intercept=1, xerr=1, yerr=1), full).p_value > 0.5
    with pytest.raises(fo.FitError, match="same noise"):
        fo.compare(fo.linear_fit(x, y, intercept=1, xerr=xerr, yerr=1), full)
