"""Draw a curve, its band and its terms, smoothly on linear and logarithmic axes alike.

The user may make an axis logarithmic after `plot` has returned, so the grid of x must suit both. It
is the union of an even grid, a geometric one and the data's own x. It is then refined adaptively:
every interval across which the curve changes much is halved, and that is repeated a few times.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fitops.data.batch import Batch
from fitops.results.fit import Fit
from fitops.results.scores import Curve
from fitops.results.solutions.curves import is_pointwise
from fitops.solvers.calculus.calling import as_predictions
from fitops.support.arrays import Array
from fitops.support.errors import FitError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

Band: TypeAlias = float | str | bool | None  # a level, a kind of band, or whether to draw one

# Each of these trades a smoother curve against more evaluations of it, and a larger figure.
_GRID_POINTS = 400  # in the even grid, and again in the geometric one
_MAX_DATA_POINTS = 20_000  # of the data's own x, which catch a peak too narrow for those grids
_MAX_HALVINGS = 8  # a true jump in the curve would otherwise be refined for ever
_MAX_JUMP = 0.02  # an interval is halved if the curve changes by more than this share of its range


@np.errstate(all="ignore")
def draw_curve(
    ax: "Axes", curve: Curve, batch: Batch, color: object, band: Band, components: bool
) -> "Line2D":
    """Draw the curve over the batch's range of x, and return its line.

    Only a `Fit` has a band and components. With None for `color`, it takes the axes' next one.
    """
    if isinstance(curve, Fit) and not is_pointwise(curve._solution.curves, batch):
        # This model's value at one x depends on the others, so on a grid it would be another curve.
        grid = (batch.origin.full_x or batch).x[0]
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
    """The curve on the grid, which it is given in the form that the user's x had."""
    return as_predictions(curve(batch.at(grid[None]).given_x(0)), len(grid))


def _grid(curve: Curve, batch: Batch) -> Array:
    """Sorted x to draw at: even on both kinds of axis, and finer where the curve is steep."""
    xs = batch.x[0]
    grid = np.union1d(
        np.linspace(xs.min(), xs.max(), _GRID_POINTS), xs[:: 1 + len(xs) // _MAX_DATA_POINTS]
    )
    if xs.min() >= 0 and xs.max() > 0:  # a logarithmic axis can show all of x but a 0
        grid = np.union1d(grid, np.geomspace(_log_grid_start(curve, batch), xs.max(), _GRID_POINTS))
    for _ in range(_MAX_HALVINGS):
        values = _values(curve, grid, batch)
        finite = values[np.isfinite(values)]
        steep = np.abs(np.diff(values)) > _MAX_JUMP * (np.ptp(finite) if len(finite) else np.inf)
        steep &= grid[:-1] != 0  # points nearer to zero would stretch a logarithmic axis
        if not steep.any():
            break
        grid = np.union1d(grid, (grid[:-1] + np.diff(grid) / 2)[steep])
    return grid


def _log_grid_start(curve: Curve, batch: Batch) -> float:
    """Where the geometric grid starts: at the least positive x, or lower if the data has x = 0.

    A logarithmic axis cannot show 0, such as the control of a dose-response curve. So the grid goes
    up to three decades lower, until the curve has levelled off at its value there.
    """
    xs = batch.x[0]
    candidates = xs[xs > 0].min() / 10.0 ** np.arange(4 if xs.min() == 0 else 1)
    if len(candidates) == 1:
        return float(candidates[0])
    gaps = np.abs(_values(curve, candidates, batch) - _values(curve, np.zeros(1), batch))
    return float(
        candidates[min(np.sum(gaps > _MAX_JUMP / 4 * np.ptp(batch.y)), len(candidates) - 1)]
    )


def _band(fit: Fit, grid: Array, band: Band) -> tuple[Array, Array]:
    """The low and high edges of the band that `plot` was asked for, on the grid."""
    if band == "prediction" and fit._solution.sums.weighting:
        raise FitError(
            "A weighted fit's prediction band needs new weights: draw fit.band(...) yourself."
        )
    options: dict[str, Any] = (
        {"kind": band} if isinstance(band, str) else {} if band is True else {"level": band}
    )
    return fit.band(grid, **options)
