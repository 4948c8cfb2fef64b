"""`fitter`: pair a fitting function with the fitted function that predicts for it."""

from collections.abc import Callable
from dataclasses import replace

from fitops.composing.applied import Applied, Rules
from fitops.composing.ladder import Rung, layers, with_cores
from fitops.composing.lifting.fitted import FittedFunction, with_fitted
from fitops.composing.lifting.plain import Plain
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.errors import require_callable


def paired(inner: Fitter, fitted_fn: FittedFunction) -> Fitter:
    """As it is, if that is its own model; else with the function as far inside as it belongs."""
    require_callable("fitted_fn", fitted_fn)
    if fitted_fn in inner.traits.fitted_fns:
        return inner
    *outer, core = layers(inner)
    same_units = all(isinstance(o, Applied) and o.rung is not Rung.TRANSFORM for o in outer)
    if isinstance(core, Plain) and core.fitted_fn is None and same_units:
        return with_cores(inner, lambda _: replace(core, fitted_fn=fitted_fn))
    return Applied(fitter, inner, {"fitted_fn": fitted_fn})


@nested_by(
    Rules(
        Rung.OPTIONS,
        once=True,
        shares=False,
        build=paired,
        traits=lambda fitted_fn: {"fitted_fns": (fitted_fn,)},
    )
)
def fitter(fit: Callable[[Batch], Solution], batch: Batch, fitted_fn: FittedFunction) -> Solution:
    """Pair a fitting function with its fitted function, for operators that need to predict.

    >>> import numpy as np
    >>> fit = fitter(np.polyfit, np.polyval)([0, 1, 2], [1, 3, 5], 1)
    >>> round(fit(10), 9)
    21.0
    """
    return with_fitted(fit(batch), batch, fitted_fn)
