"""`transformed`: fit in other units, and answer in the original ones (APL's under)."""

from fitops.batch import Batch
from fitops.composing.applied import Rules, Settings
from fitops.composing.nesting import Role
from fitops.composing.operator import nested_by
from fitops.composing.refit import Refit
from fitops.errors import require_callable
from fitops.operators.units import Transform, Units
from fitops.protocol import Fitter
from fitops.solutions.solution import Solution


def _prepare(inner: Fitter, x: object, y: object) -> tuple[Fitter, Settings]:
    if isinstance(x, tuple) and len(x) == 2:
        x = x[0]  # x is never transformed back
    if y is not None and not (isinstance(y, tuple | list) and len(y) == 2):
        raise TypeError("y needs a transform and its inverse, such as y=(np.log, np.exp).")
    for function in (*([] if x is None else [x]), *(y or ())):
        require_callable("A transform", function)
    return inner, {"x": x, "y": y and tuple(y)}


@nested_by(Rules(Role.TRANSFORM, once=True, prepare=_prepare))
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
    return units.undone(fit.screened(units.entered(batch)), batch)
