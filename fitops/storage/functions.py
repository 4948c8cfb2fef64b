"""Functions are stored by name. Ours and NumPy's are found again; a user's must be given again.

For a user's function, the file holds a few values of the curve. On opening, each function inside
the `fitting_fn` that was given is tried in its place, and the first to give those values is used.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from operator import add, mul
from typing import TypeVar

import numpy as np

from fitops import models
from fitops.composing.applied import Applied, Spread
from fitops.composing.ladder import layers
from fitops.composing.lifting.finished import finished_function
from fitops.composing.lifting.fitted import as_fitted
from fitops.composing.lifting.plain import Plain
from fitops.composing.operator import lift
from fitops.data.batch import Batch
from fitops.data.families import Counts, Family
from fitops.fitting.least_squares import LeastSquares
from fitops.models import Model
from fitops.models.composite import Joined
from fitops.models.polynomials import Combination, Polynomial
from fitops.operators.reweighted import reweighted
from fitops.operators.transformed import transformed
from fitops.results.solutions.curves import Curves, predictions
from fitops.results.solutions.units import Units
from fitops.storage.values import Node, floats, plain
from fitops.support.arrays import Array
from fitops.support.errors import CurveChanged, FitError
from fitops.support.expression import Function, show

C = TypeVar("C", bound=Curves)
_NUMPY: dict[str, Function] = {
    name: f for name, f in vars(np).items() if isinstance(f, np.ufunc)
} | {
    "polyval": np.polyval,
    "ones_like": np.ones_like,
}
_MEANS = 10.0 ** np.arange(-6, 7, 2)  # where the values of a user's variance function are stored
_CATALOGUE = {
    name: model for name in models.__all__ if isinstance(model := getattr(models, name), Model)
}


def plain_function(function: Function) -> Node | None:
    """A function of ours or of NumPy's, by name. None if it is a user's, or holds one of theirs."""
    if isinstance(function, Joined | Combination):
        parts = function.parts if isinstance(function, Joined) else function.functions
        key = type(function).__name__.lower() if isinstance(function, Joined) else "basis"
        nodes = list(map(plain_function, parts))
        return None if None in nodes else {key: nodes}
    if _CATALOGUE.get(show(function)) == function:
        return {"model": show(function)}
    if isinstance(function, Polynomial):
        return {"polynomial": function.degree}
    name = getattr(function, "__name__", "")
    return {"numpy": name} if _NUMPY.get(name) is function else None


def plain_family(family: Family) -> Node:
    """The noise of `poisson` or `reweighted`."""
    if family.absolute:
        return {"kind": "poisson"}
    known = {"user": family.name, "y": plain(family.variance(_MEANS))}
    return {"kind": "variance", "function": plain_function(family.function) or known}


def read_family(node: Node, supplied: "Supplied") -> Family:
    if node["kind"] == "poisson":
        return Counts()
    saved = node["function"]
    for function in supplied.variances() if "user" in saved else [read_function(saved)]:
        family = Family(finished_function(function, _MEANS[None]), show(function))
        if "user" not in saved or np.allclose(
            family.variance(_MEANS), floats(saved["y"]), 1e-9, 0, True
        ):
            return family
    raise _lacking(saved, supplied.given)


def read_function(node: Node) -> Function:
    """Undo `plain_function`."""
    ((key, value),) = node.items()
    readers: dict[str, Callable[[], Function]] = {
        "model": lambda: _CATALOGUE[value],
        "polynomial": lambda: models.polynomial(int(value)),
        "sum": lambda: reduce(add, map(read_function, value)),
        "product": lambda: reduce(mul, map(read_function, value)),
        "basis": lambda: models.basis(*map(read_function, value)),
        "numpy": lambda: _NUMPY[value],
    }
    return readers[key]()


def plain_users_function(name: str, curves: Curves, size: int, sample: Batch) -> Node:
    """In place of a user's function: its name, and values by which to know it again."""
    values = _values(curves, sample.take(np.zeros(size, int)))
    if values is None:  # it needs x in another form, such as text, so only its name is stored
        return {"user": name}
    member = int(np.isfinite(values).sum(axis=1).argmax())
    return {"user": name, "member": member, "x": plain(sample.x[0]), "y": plain(values[member])}


@np.errstate(all="ignore")
def _values(curves: Curves, points: Batch) -> Array | None:
    """The predictions, or None if the curves cannot predict at such points."""
    try:
        return predictions(curves, points)
    except CurveChanged:
        raise
    except Exception:
        return None


def recognised(node: Node, candidates: Iterable[C], sample: Batch, given: object) -> C:
    """The first of the curves that gives the values which were stored."""
    for curves in candidates:
        if "y" not in node:
            return curves
        wanted, member = floats(node["y"]), int(node["member"])
        found = _values(curves.take(slice(member, member + 1)), sample.at(floats(node["x"])[None]))
        slack = 1e-7 * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if found is not None and np.allclose(found[0], wanted, 0, slack, equal_nan=True):
            return curves
    raise _lacking(node, given)


def _lacking(node: Node, given: object) -> FitError:
    if given is None:
        return FitError(
            f"This fit used your own {node['user']}, and no code is stored. Give the fitter that "
            "made it: Fit.from_json(text, fitting_fn)."
        )
    return FitError(
        f"{show(given)} is the wrong fitting_fn: nothing in it gives the curve that was saved, of "
        f"{node['user']}. Give the fitter that made the fit or, for a closure, the one inside it."
    )


class Supplied:
    """The user's functions, as found in the `fitting_fn` that was given with the text."""

    def __init__(self, fitting_fn: object) -> None:
        self.given = fitting_fn
        while isinstance(held := getattr(fitting_fn, "func", fitting_fn), Spread):
            fitting_fn = held.inner
        bare = fitting_fn is None or isinstance(fitting_fn, Model)
        self.layers = [] if bare else list(layers(lift(fitting_fn, "from_json")))
        self.itself = [fitting_fn] if isinstance(fitting_fn, Model) else []

    def models(self) -> Iterator[Model]:
        yield from (layer.model for layer in self.layers if isinstance(layer, LeastSquares))
        yield from (function for function in self.fitted_fns() if isinstance(function, Model))

    def fitted_fns(self) -> Iterator[Function]:
        yield from self.itself
        for layer in self.layers:
            if isinstance(layer, Plain):
                with suppress(TypeError):  # a bare formula f(x, a, b) may stand for its fitter
                    yield as_fitted(layer.fitted_fn or layer.fitting_fn)
            elif isinstance(layer, Applied) and "fitted_fn" in layer.settings:
                yield as_fitted(layer.settings["fitted_fn"])

    def variances(self) -> Iterator[Function]:
        for layer in self.layers:
            if isinstance(layer, Applied) and layer.operator is reweighted:
                yield layer.settings["variance"]

    def units(self) -> Iterator[Units]:
        for layer in self.layers:
            if isinstance(layer, Applied) and layer.operator is transformed:
                x, y = layer.settings["x"], layer.settings["y"]
                yield Units(x, y)
                if x and y:  # with errors in x, the two are applied one after the other
                    yield from (Units(x, None), Units(None, y))
