"""`transformed`: fit in other units, and answer in the original ones (APL's under)."""

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.lifting.finished import finished_units
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.inputs.outputs import require_one_output
from fitops.results.solutions.solution import Solution, domain_of, total_and_weight_norms
from fitops.results.solutions.units import (
    Transform,
    TransformedCurves,
    TransformedUncertainty,
    Units,
    elementwise,
)
from fitops.support.arrays import Array, any_along, every, of_member
from fitops.support.errors import FitError, require_callable
from fitops.support.expression import show


def _prepare(inner: Fitter, x: object, y: object) -> tuple[Fitter, Settings]:
    if isinstance(x, tuple) and len(x) == 2:
        x = x[0]  # x is never transformed back
    if y is not None and not (isinstance(y, tuple | list) and len(y) == 2):
        raise TypeError("y needs a transform and its inverse, such as y=(np.log, np.exp).")
    for function in (*([] if x is None else [x]), *(y or ())):
        require_callable("A transform", function)
    return inner, {"x": x, "y": y and tuple(y)}


@nested_by(Rules(Rung.TRANSFORM, prepare=_prepare))
def transformed(
    fit: Refit,
    batch: Batch,
    x: Transform | None = None,
    y: tuple[Transform, Transform] | None = None,
) -> Solution:
    """Fit `y[0](y)` against `x(x)`; `y[1]` undoes `y[0]`. Each must act on one value at a time.

    The parameters are those of the transformed fit. Predictions, bands and scores are in the
    original units. `yerr` is carried through the transform; `weights` apply as they are.

    >>> import numpy as np
    >>> from fitops import linear_fit
    >>> fit = transformed(linear_fit, y=(np.log2, np.exp2))([0, 1, 2], [2, 8, 32])
    >>> fit, fit(3)
    (Fit(intercept=1, slope=2), 128.0)
    """
    units = Units(x, y)
    if x and batch.xerr is not None:  # only a function that takes xerr itself lets it get here
        raise fit.refusal("takes xerr itself, in the units that it is given")
    solution = fit.screened(_entered(units, fit.judging(batch)))
    units = finished_units(units, batch)
    undone = solution.unmeasured()._replace(
        curves=TransformedCurves(solution.curves, units),
        uncertainty=TransformedUncertainty(solution.uncertainty, solution.curves, units),
        domain=domain_of(batch),
    )
    if batch.xerr is None or not batch.n:
        return undone
    # With errors in x, `rss` stays the whole χ², which has no units.
    total_norm = total_and_weight_norms(batch)[0]
    return undone._replace(sums=solution.sums._replace(total_norm=total_norm))


def _entered(units: Units, batch: Batch) -> Screened:
    """The batch in these units. A row outside a transform's domain is invalid."""
    require_one_output(batch, "transformed")
    for function, values in ((units.x, batch.x), (units.y and units.y[0], batch.y)):
        if function and not isinstance(function, np.ufunc):
            _require_pointwise(function, values)
    moved = units.with_y(units.with_x(batch))
    finite = np.isfinite(moved.x)
    fine = np.isfinite(moved.y) & (finite if finite.ndim == 2 else finite.all(axis=2))
    if units.y and batch.n:
        fine &= _returns(units, batch, moved, fine)
    if every(fine):
        return Screened(moved)
    return Screened(moved, None, ~fine, _complaint(units, batch, ~fine))


def _returns(units: Units, batch: Batch, moved: Batch, finite: Array) -> Array:
    """Flags the rows that come back as they went, with noise that is still usable."""
    assert units.y
    slack = 1e-6 * np.abs(batch.y).max(axis=1, keepdims=True)
    returns = np.abs(units.back(moved.y, batch) - batch.y) <= slack
    if (finite & ~returns).mean() > 0.5:
        raise FitError(
            f"{show(units.y[1])} does not undo {show(units.y[0])}. Give y=(transform, its inverse)."
        )
    sizes = moved.noise.values
    return np.asarray(returns if sizes is None else returns & (sizes > 0) & (sizes < np.inf))


def _complaint(units: Units, batch: Batch, outside: Array) -> str:
    member = int(any_along(outside, 1).argmax())
    row = int(outside[member].argmax())
    x = of_member(batch.x, member)[row : row + 1]
    in_x = units.x is not None and not np.isfinite(elementwise(units.x, x[None])).all()
    name, value, function = (
        ("x", x[0], units.x) if in_x else ("y", batch.y[member, row], units.y and units.y[0])
    )
    return (
        f"{name} is {value} in row {batch.row_number(member, row)}, outside the domain of "
        f"{show(function)}. Remove that row, or fit a nonlinear model instead."
    )


def _require_pointwise(function: Transform, values: Array) -> None:
    """One that reads all the rows, as `x - x.mean()` does, would mean something else on new x."""
    rows = values.reshape(1, -1, *values.shape[2:])
    half = rows.shape[1] // 2
    whole = elementwise(function, rows) if half else rows
    for part in (slice(half), slice(None, half - 1, -1)) if half else ():
        try:
            alone = np.allclose(elementwise(function, rows[:, part]), whole[:, part], 1e-9, 0, True)
        except ValueError:
            alone = False
        if not alone:
            raise TypeError(
                f"The transform {show(function)} must act on one value at a time, but it depends "
                "on the other rows. Work out what it needs first: lambda v: v - mean."
            )
