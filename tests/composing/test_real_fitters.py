"""Fitters from scikit-learn, SciPy and statsmodels under the operators, beside loops by hand."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.interpolate import LSQUnivariateSpline
from sklearn.ensemble import BaggingRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LassoCV, Ridge, TheilSenRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import fitops as fo
from tests.common import close, decay

X = np.linspace(0, 4, 36)
CURVES = decay(X, np.c_[[5, 8]], 1.5, 1) + np.random.default_rng(0).normal(0, 0.2, (2, 36))
ESTIMATORS = {
    "forest": RandomForestRegressor(3, random_state=0, n_jobs=2),
    "boosting": GradientBoostingRegressor(n_estimators=4, random_state=0),
    "bagging": BaggingRegressor(Ridge(), 3, random_state=0),
    "LassoCV": LassoCV(eps=0.3, cv=2),
    "grid search": GridSearchCV(Ridge(), {"alpha": [0.1, 9]}, cv=2),
    "Theil-Sen": TheilSenRegressor(max_subpopulation=20, random_state=0),
    "pipeline": make_pipeline(StandardScaler(), SVR()),
}
COLUMN = X[:, None]
# Each is x in the form that it wants, a fitting function, and its fitted function if it needs one.
FITTERS = {name: (COLUMN, estimator.fit, None) for name, estimator in ESTIMATORS.items()} | {
    "curve_fit": (X, lambda x, y: optimize.curve_fit(decay, x, y, [5, 1, 1])[0], decay),
    "siegelslopes": (X, lambda x, y: stats.siegelslopes(y, x), fo.line),
    "spline": (X, lambda x, y: LSQUnivariateSpline(x, y, [2], bbox=[-1, 5]), None),
    "OLS": (np.c_[X**0, X], lambda x, y: sm.OLS(y, x).fit(), None),
    "RLM": (np.c_[X**0, X], lambda x, y: sm.RLM(y, x).fit().params, lambda p, x: x @ p),
    "GLM": (
        np.c_[X**0, X],
        lambda x, y: sm.GLM(y, x, sm.families.Gaussian(sm.families.links.Log())).fit(),
        None,
    ),
}
every_fitter = pytest.mark.parametrize("name", FITTERS)


def fitter_and_peer(name):
    """The fitter; and a function that fits some rows and predicts at all, without fitops."""
    x, fit, fitted = FITTERS[name]

    def predictions(y, rows=slice(None)):
        result = fit(x[rows], y[rows])
        if fitted is None:
            return getattr(result, "predict", result)(x)
        if fitted is fo.line:
            return result.intercept + result.slope * x
        return decay(x, *result) if fitted is decay else x @ result

    return x, fo.fitter(fit, fitted) if fitted else fit, predictions


@every_fitter
def test_with_r2_and_each(name):
    x, fitter, predictions = fitter_and_peer(name)
    fit, fits = fo.with_r2(fitter)(x, CURVES[0]), fo.each(fo.with_r2(fitter))(x, CURVES)
    expected = [predictions(y) for y in CURVES]  # which fits the same estimator again
    close([fit.r2, *fits.r2], [r2_score(CURVES[i], expected[i]) for i in (0, 0, 1)])
    close([fit(x), *fits(x)], [expected[0], *expected])


@every_fitter
def test_bootstrap(name):
    x, fitter, predictions = fitter_and_peer(name)
    rows = np.sort(np.random.default_rng(1).integers(36, size=(6, 36)))
    expected = np.quantile([predictions(CURVES[0], drawn) for drawn in rows], [0.1, 0.9], axis=0)
    close(fo.bootstrap(fitter, 6, seed=1)(x, CURVES[0]).band(x, 0.8), expected)


@every_fitter
def test_cross_validated(name):
    x, fitter, predictions = fitter_and_peer(name)
    labels, y = np.arange(36) % 3, CURVES[0]
    predicted = np.choose(labels, [predictions(y, labels != held) for held in range(3)])
    close(fo.cross_validated(fitter, labels)(x, y).cv_r2, r2_score(y, predicted))
