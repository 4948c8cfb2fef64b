"""`transformed`: fit in other units, and answer in the original ones (APL's "under").

With a transform h of x, and a transform g of y, the inner fitter fits its model f to the points
(h(x), g(y)). The result keeps that fit's parameters, and its curve is g⁻¹(f(h(x))). Absolute errors
in y are multiplied by |g′(y)|, which is the delta method.

This file checks the transforms and the data, and wraps the inner solution. The wrappers, which take
predictions and bands back to the original units, are in `results/solutions/units.py`.
"""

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

# The inverse must bring each y back to within this share of the greatest |y|. A tighter tolerance
# would reject a true inverse for its rounding, and a looser one would pass an approximate one.
_ROUND_TRIP_TOLERANCE = 1e-6


def _prepare(inner: Fitter, x: object, y: object) -> tuple[Fitter, Settings]:
    if isinstance(x, tuple) and len(x) == 2:
        x = x[0]  # x is never transformed back, so its inverse is not needed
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
    """Make a fitter work on transformed x or y, and answer in the original units.

    `transformed(fitting_fn, x=None, y=None)` returns a fitter. Use it to fit a line on logarithmic
    axes, as a spreadsheet's trendlines do, or where the noise is even only after a transform. Given
    only keywords, as in `transformed(x=np.log)`, it returns an operator that waits for
    `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit`. Its model describes the transformed y as a function of the
        transformed x. To predict with a plain function that returns only parameters, pair it with
        its curve here, inside the transform: `fitter(fitting_fn, fitted_fn)`.
    x : callable, optional
        The transform of x, such as `np.log`. It needs no inverse.
    y : (callable, callable), optional
        The transform of y and its inverse, such as `(np.log, np.exp)`.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)` in the original units, to get a
        `Fit`. Its parameters and their errors are those of the transformed fit. Its predictions,
        bands and scores are in the original units.

    Raises
    ------
    FitError
        From the call, if a value lies outside a transform's domain, as 0 does for `np.log`, or if
        the inverse does not undo the transform.
    TypeError
        From the call, if a transform does not take arrays and act on each value alone. One such as
        `v - v.mean()` would mean something else on new x. Also for a transform of y with `ycov=`.

    See Also
    --------
    reweighted : For relative errors, with a model of y itself.

    Notes
    -----
    Around `linear_fit`, these give the usual trendlines:

    - exponential, exp(intercept) · exp(slope·x): `y=(np.log, np.exp)`
    - power, exp(intercept) · x^slope: `x=np.log, y=(np.log, np.exp)`
    - logarithmic, intercept + slope·ln(x): `x=np.log`

    A fit to log y minimises relative errors, so it attends most to small values. A nonlinear fit
    such as `least_squares(models.exponential)` minimises absolute ones, and gives other parameters.
    `aic` can compare the two. A spreadsheet's R² for these curves may not match.

    `yerr` is carried through the transform to first order. `weights` apply to the transformed
    residuals as they are. With `xerr`, distances are in your units of x and in the transformed y.
    A band that reaches a pole of the transform is infinite on that side.

    Examples
    --------
    >>> import numpy as np
    >>> from fitops import linear_fit, transformed
    >>> fit = transformed(linear_fit, y=(np.log2, np.exp2))([0, 1, 2], [2, 8, 32])
    >>> fit, fit(3)
    (Fit(intercept=1, slope=2), 128.0)

    The slope on log-log axes is the exponent of a power law:

    >>> power_law = transformed(linear_fit, x=np.log, y=(np.log, np.exp))
    >>> round(power_law([1, 2, 4], [5, 40, 320]).slope, 6)
    3.0
    """
    units = Units(x, y)
    # Errors in x are dealt with outside a transform of x, unless a user's function takes them.
    if x and batch.xerr is not None:
        raise fit.refusal("takes xerr itself, in the units that it is given")
    solution = fit.screened(_transformed_data(units, fit.guarded(batch)))
    units = finished_units(units, batch)
    # The sums of squares are dropped here, to be taken again in the original units.
    restored = solution.unmeasured()._replace(
        curves=TransformedCurves(solution.curves, units),
        uncertainty=TransformedUncertainty(solution.uncertainty, solution.curves, units),
        domain=domain_of(batch),
    )
    if batch.xerr is None or not batch.n:
        return restored
    # With errors in x, `rss` stays the whole χ², which has no units.
    total_norm = total_and_weight_norms(batch)[0]
    return restored._replace(sums=solution.sums._replace(total_norm=total_norm))


def _transformed_data(units: Units, batch: Batch) -> Screened:
    """The batch in these units, with any row outside a transform's domain flagged as invalid."""
    require_one_output(batch, "transformed")
    for function, values in ((units.x, batch.x), (units.y and units.y[0], batch.y)):
        if function and not isinstance(function, np.ufunc):
            _require_pointwise(function, values)
    converted = units.with_y(units.with_x(batch))
    finite_x = np.isfinite(converted.x)
    valid = np.isfinite(converted.y) & (finite_x if finite_x.ndim == 2 else finite_x.all(axis=2))
    if units.y and batch.n:
        valid &= _round_trips(units, batch, converted, valid)
    if every(valid):
        return Screened(converted)
    return Screened(converted, None, ~valid, _domain_message(units, batch, ~valid))


def _round_trips(units: Units, batch: Batch, converted: Batch, finite: Array) -> Array:
    """Flags the rows whose y the inverse recovers, and whose transformed noise is still usable.

    A few rows that fail lie outside the transform's domain, as negative y does for a square. If
    most fail, it is the inverse that is wrong, and this raises.
    """
    assert units.y
    tolerance = _ROUND_TRIP_TOLERANCE * np.abs(batch.y).max(axis=1, keepdims=True)
    recovered = np.abs(units.back(converted.y, batch) - batch.y) <= tolerance
    if (finite & ~recovered).mean() > 0.5:
        raise FitError(
            f"{show(units.y[1])} does not undo {show(units.y[0])}. Give y=(transform, its inverse)."
        )
    noise = converted.noise.values
    return np.asarray(recovered if noise is None else recovered & (noise > 0) & (noise < np.inf))


def _domain_message(units: Units, batch: Batch, outside: Array) -> str:
    """Say which value, in the first row that is flagged `outside`, a transform cannot take."""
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
    """Refuse a transform that reads other rows, as `x - x.mean()` does: it would differ on new x.

    The first half of the rows, and the second half in reverse, must each give alone what they give
    among all the rows.
    """
    rows = values.reshape(1, -1, *values.shape[2:])
    half = rows.shape[1] // 2
    whole = elementwise(function, rows) if half else rows
    for part in (slice(half), slice(None, half - 1, -1)) if half else ():
        try:
            same = np.allclose(elementwise(function, rows[:, part]), whole[:, part], 1e-9, 0, True)
        except ValueError:
            same = False
        if not same:
            raise TypeError(
                f"The transform {show(function)} must act on one value at a time, but it depends "
                "on the other rows. Work out what it needs first: lambda v: v - mean."
            )
