"""Draw a curve, its band and its terms, smoothly on linear and logarithmic axes alike."""

from typing import Any, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.fit import Fit
from fitops.results.scores import Curve
from fitops.results.solutions.curves import treats_rows_alone
from fitops.solvers.calculus.calling import as_predictions
from fitops.support.arrays import Array
from fitops.support.errors import FitError

Band: TypeAlias = float | str | bool | None
_POINTS, _MOST_ROWS, _HALVINGS = 400, 20_000, 8
_COARSE = 0.02  # of the curve's height; a step that rises more than this is halved


@np.errstate(all="ignore")
def draw_curve(
    ax: Any, curve: Curve, batch: Batch, color: object, band: Band, components: bool
) -> Any:
    if isinstance(curve, Fit) and not treats_rows_alone(curve._solution.curves, batch):
        grid = (batch.origin.full_x or batch).x[0]  # on other x it would be another curve
    else:
        grid = _grid(curve, batch)
    order = np.argsort(grid)
    (line,) = ax.plot(grid[order], _values(curve, grid, batch)[order], color=color, zorder=2.5)
    if band and isinstance(curve, Fit):
        low, high = _band(curve, grid, band)
        ax.fill_between(
            grid[order], low[order], high[order], color=line.get_color(), alpha=0.2, linewidth=0
        )
    terms = curve.components(grid) if components and isinstance(curve, Fit) else {}
    for values in terms.values() if len(terms) > 1 else ():
        ax.plot(grid[order], values[order], "--", color=line.get_color(), linewidth=0.9)
    return line


def _values(curve: Curve, grid: Array, batch: Batch) -> Array:
    return as_predictions(curve(batch.at(grid[None]).given_x(0)), len(grid))


def _grid(curve: Curve, batch: Batch) -> Array:
    """Even on both kinds of axis, through the data's own x, and finer where the curve is steep."""
    xs = batch.x[0]
    grid = np.union1d(np.linspace(xs.min(), xs.max(), _POINTS), xs[:: 1 + len(xs) // _MOST_ROWS])
    if xs.min() >= 0 and xs.max() > 0:  # a logarithmic axis cannot show a zero dose, only the rest
        grid = np.union1d(grid, np.geomspace(_lowest(curve, batch), xs.max(), _POINTS))
    for _ in range(_HALVINGS):
        values = _values(curve, grid, batch)
        finite = values[np.isfinite(values)]
        steep = np.abs(np.diff(values)) > _COARSE * (np.ptp(finite) if len(finite) else np.inf)
        steep &= grid[:-1] != 0  # points nearer to zero would stretch a logarithmic axis
        if not steep.any():
            break
        grid = np.union1d(grid, (grid[:-1] + np.diff(grid) / 2)[steep])
    return grid


def _lowest(curve: Curve, batch: Batch) -> float:
    """The least positive x; or, with a zero dose, as far below as the curve needs to level off."""
    xs = batch.x[0]
    tries = xs[xs > 0].min() / 10.0 ** np.arange(4 if xs.min() == 0 else 1)
    if len(tries) == 1:
        return float(tries[0])
    gaps = np.abs(_values(curve, tries, batch) - _values(curve, np.zeros(1), batch))
    return float(tries[min(np.sum(gaps > _COARSE / 4 * np.ptp(batch.y)), len(tries) - 1)])


def _band(fit: Fit, grid: Array, band: Band) -> tuple[Array, Array]:
    if band == "prediction" and fit._solution.sums.weighting:
        raise FitError(
            "A weighted fit's prediction band needs new weights: draw fit.band(...) yourself."
        )
    options: dict[str, Any] = (
        {"kind": band} if isinstance(band, str) else {} if band is True else {"level": band}
    )
    return fit.band(grid, **options)
