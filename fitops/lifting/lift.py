"""Any fitting function as a fitter, and its pairing with a fitted function."""

from functools import partial

from toolz import curry

from fitops.errors import (
    require_callable,
)
from fitops.expression import Function
from fitops.inputs.gate import GATE_OPTIONS
from fitops.lifting.fitted import WithFitted
from fitops.lifting.plain import Plain
from fitops.models import Model
from fitops.protocol import Bound, Fitter, Spreader


def fitter(fitting_fn: Function, fitted_fn: Function) -> Fitter:
    """Pair a fitting function with its fitted function, for operators that need to predict.

    >>> import numpy as np
    >>> fit = fitter(np.polyfit, np.polyval)([0, 1, 2], [1, 3, 5], 1)
    >>> round(fit(10), 9)
    21.0
    """
    return pair(lift(fitting_fn, "fitter"), fitted_fn)


def lift(fitting_fn: Function, operator: str) -> Fitter:
    """Any fitting function as a fitter, for the `operator` of that name to use."""
    if isinstance(fitting_fn, Fitter):
        return fitting_fn
    if isinstance(fitting_fn, Spreader):
        inside = repr(fitting_fn).replace(
            repr(fitting_fn.inner), f"{operator}({fitting_fn.inner})", 1
        )
        nested = operator in ("each", "grouped", "rolling", "expanding", "streamed")
        cure = (
            "For windows within groups, use rolling(...)(x, y, by=...)."
            if nested
            else f"Put it inside: {inside}."
        )
        raise TypeError(
            f"{operator} cannot go around {fitting_fn}, which must be outermost. {cure}"
        )
    if isinstance(fitting_fn, Model):
        raise TypeError(
            f"{fitting_fn} is a model. To fit it, use {operator}(least_squares({fitting_fn}))."
        )
    require_callable(f"The first argument of {operator}", fitting_fn)
    if isinstance(fitting_fn, partial | curry) and not fitting_fn.args:
        function, options = fitting_fn.func, dict(fitting_fn.keywords)
        if (
            isinstance(function, Fitter | Spreader)
            or options.keys() & GATE_OPTIONS
            or isinstance(fitting_fn, curry)
        ):
            inner = lift(function, operator)
            return Bound(inner, options) if options else inner
    return Plain(fitting_fn)


def pair(fitter: Fitter, fitted_fn: Function | None) -> Fitter:
    if fitted_fn is None or fitter.predicts_with(fitted_fn):
        return fitter
    require_callable("fitted_fn", fitted_fn)
    return fitter.paired(fitted_fn) or WithFitted(fitter, fitted_fn)


def predicting(fitter: Fitter, operator: str) -> Fitter:
    if not fitter.predicts:
        raise TypeError(
            f"{operator} needs predictions, and {fitter} has no fitted function. "
            f"Give it one: {operator}(fitter({fitter}, fitted_fn))."
        )
    return fitter
