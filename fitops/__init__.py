"""Curve fitting from small functional operators, after APL.

`r2(curve)` scores any curve. `with_r2(fitting_fn, fitted_fn)` makes any fit return R² too.

>>> from fitops import linear_r2
>>> linear_r2([1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5])
Fit(intercept=0.0714286, slope=0.839286, r2=0.868318)
"""

from importlib import import_module
from typing import TYPE_CHECKING

# Each name's module is imported on its first use, so a script pays only for what it needs.
_HOMES = {
    "core": "r2 with_r2 linear_r2",
    "combinators": "beside commute fork over power under",
    "data.batch": "Batch",
    "results.comparison": "compare",
    "fitting.domino": "domino",
    "support.errors": "FitError FitWarning Status",
    "fitting.least_squares": "least_squares linear_fit",
    "composing.operator": "batch_operator",
    "composing.pairing": "fitter",
    "models": "basis constant line model polynomial",
    "operators.best_of": "best_of",
    "operators.bootstrap": "bootstrap",
    "operators.cross_validated": "cross_validated",
    "operators.many.each": "each",
    "operators.many.grouped": "grouped",
    "operators.on_points": "on_points",
    "operators.poisson": "poisson",
    "operators.profiled": "profiled",
    "operators.reweighted": "reweighted",
    "operators.robust": "robust",
    "operators.many.rolling": "expanding rolling",
    "composing.scoring": "with_scores",
    "operators.many.streamed": "streamed",
    "operators.transformed": "transformed",
    "plotting.figure": "plot",
    "composing.protocol": "Fitter",
    "results.solutions.curves": "Curves",
    "results.fit": "Fit",
    "results.solutions.solution": "Solution Sums",
    "results.scores": "adjusted_r2 aic aicc bic deviance mae rmse",
}

__all__ = [  # noqa: RUF022  (by topic)
    "r2", "with_r2",
    "with_scores", "rmse", "mae", "adjusted_r2", "aic", "aicc", "bic", "deviance",
    "least_squares", "linear_fit", "linear_r2", "fitter", "on_points", "plot",
    "model", "models", "line", "constant", "polynomial", "basis",
    "robust", "transformed", "poisson", "reweighted",
    "bootstrap", "profiled", "cross_validated", "best_of", "compare",
    "each", "grouped", "rolling", "expanding", "streamed",
    "over", "fork", "beside", "commute", "under", "power", "domino",
    "Fit", "Status", "FitError", "FitWarning",
    "batch_operator", "Fitter", "Batch", "Solution", "Sums", "Curves",
]  # fmt: skip

if TYPE_CHECKING:
    from fitops import models
    from fitops.combinators import beside, commute, fork, over, power, under
    from fitops.composing.operator import batch_operator
    from fitops.composing.pairing import fitter
    from fitops.composing.protocol import Fitter
    from fitops.composing.scoring import with_scores
    from fitops.core import linear_r2, r2, with_r2
    from fitops.data.batch import Batch
    from fitops.fitting.domino import domino
    from fitops.fitting.least_squares import least_squares, linear_fit
    from fitops.models import basis, constant, line, model, polynomial
    from fitops.operators.best_of import best_of
    from fitops.operators.bootstrap import bootstrap
    from fitops.operators.cross_validated import cross_validated
    from fitops.operators.many.each import each
    from fitops.operators.many.grouped import grouped
    from fitops.operators.many.rolling import expanding, rolling
    from fitops.operators.many.streamed import streamed
    from fitops.operators.on_points import on_points
    from fitops.operators.poisson import poisson
    from fitops.operators.profiled import profiled
    from fitops.operators.reweighted import reweighted
    from fitops.operators.robust import robust
    from fitops.operators.transformed import transformed
    from fitops.plotting.figure import plot
    from fitops.results.comparison import compare
    from fitops.results.fit import Fit
    from fitops.results.scores import adjusted_r2, aic, aicc, bic, deviance, mae, rmse
    from fitops.results.solutions.curves import Curves
    from fitops.results.solutions.solution import Solution, Sums
    from fitops.support.errors import FitError, FitWarning, Status
else:

    def __getattr__(name: str) -> object:
        if name == "models":
            return import_module("fitops.models")
        for module, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"fitops.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'fitops' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
