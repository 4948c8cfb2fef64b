"""`fitter`: pair a fitting function with the fitted function that predicts for it.

A plain fitting function such as `np.polyfit` returns parameters, but not a way to predict from
them. Scores and most operators need predictions, so they need the pair. `with_scores` uses `paired`
for its own `fitted_fn` argument.
"""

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
    """A fitter that fits as `inner` does, and predicts with `fitted_fn`.

    If `inner` already predicts with that function, it is returned as it is. If its innermost
    fitter is a plain function that has no fitted function, the two are paired there, so that the
    operators in between can predict too. That is not done across a transform, where the units
    differ, or across a choice of models. Otherwise the pairing is a new outer layer.
    """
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
    """Pair a fitting function with its fitted function, so that its fits can predict.

    Call it as `fitter(fitting_fn, fitted_fn)`. Use it to give a function of your own to an operator
    that needs predictions, as in `robust(fitter(fitting_fn, fitted_fn))`. It is not needed if the
    function returns a `Fit`, something callable, or an object with a `predict` method.

    Parameters
    ----------
    fitting_fn : callable
        `(x, y, *args, **options) -> params`. It gets float64 copies of the data. A DataFrame, or x
        that is not numeric, stays as it is.
    fitted_fn : callable
        `(params, x) -> predictions`, or a model. It gets what `fitting_fn` returned, or a copy.
        SciPy's form `f(x, a, b)` works too. That is recognised by three or more required arguments,
        or by a first one named `x` or `t`.

    Returns
    -------
    Fitter
        Call it as `(x, y, *args, **options)` to get a `Fit`. `nan_policy` and `progress` are
        handled for you. Further arguments go to `fitting_fn`, and so do `weights` and `yerr`. A
        keyword that it does not take is an error.

    Notes
    -----
    If `fitting_fn` returns a dict, a named tuple or a Series, the parameters keep those names. From
    a tuple, list, array or number they get the names of the fitted model, or else `p0`, `p1` and so
    on. Anything else is one opaque parameter.

    A plain function gives no standard errors. Put `bootstrap` around the pair to get them.

    Pair the functions inside a transform: `transformed(fitter(fitting_fn, fitted_fn), ...)`. In
    the other order, `fitter(transformed(f, ...), fitted_fn)`, the fit has a curve already, and
    `fitted_fn` is refused unless it gives that curve, in your units or in the transformed ones.

    Examples
    --------
    >>> import numpy as np
    >>> fit = fitter(np.polyfit, np.polyval)([0, 1, 2], [1, 3, 5], 1)
    >>> fit
    Fit(p0=2, p1=1)
    >>> round(fit(10), 9)
    21.0
    """
    return with_fitted(fit(batch), batch, fitted_fn)
