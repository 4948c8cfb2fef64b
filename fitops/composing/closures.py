"""Nest a closure as the fitter inside it would be nested.

A `Fit` knows which fitter made it. So when a plain function first returns one, the operators
that were hidden in it come to light, and the whole expression is put in order and run again.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from fitops.attempts import attempt
from fitops.batch import Batch
from fitops.composing.nesting import Composite, Role, exposed_roles, has_role, layers, with_cores
from fitops.lifting.plain import Plain, Unveiled
from fitops.protocol import Fitter
from fitops.solutions.solution import Solution


def is_veiled(fitter: Fitter) -> bool:
    """Whether it is a plain function that may yet turn out to hide operators."""
    return isinstance(fitter, Plain) and fitter.maker is None


def seeing_through(fitter: Fitter) -> Callable[[Batch], Solution] | None:
    """A way to fit, if the fitter holds plain functions that no outer operator is watching."""

    def unwatched(core: Fitter) -> bool:
        return is_veiled(core) and isinstance(core, Plain) and not core.watched

    if not any(map(unwatched, layers(fitter))):
        return None

    def watched(core: Fitter) -> Fitter:
        return replace(core, watched=True) if isinstance(core, Plain) and unwatched(core) else core

    watching = with_cores(fitter, watched)

    beneath = reduce(
        or_, (layer.beneath for layer in layers(fitter) if isinstance(layer, Composite))
    )

    adjusting = has_role(fitter, Role.NOISE)  # it has quicker ways for least squares itself

    def fit(batch: Batch, tree: Fitter = watching) -> Solution:
        try:
            return tree.fit(batch)
        except Unveiled as signal:
            found = signal
        plain, stand_in = found.plain, _stand_in(found, beneath, adjusting)
        return fit(batch, with_cores(tree, lambda core: stand_in if core is plain else core))

    return fit


def _stand_in(found: Unveiled, beneath: Role, adjusting: bool) -> Fitter:
    maker = reduce(_around, found.makers)
    known = replace(found.plain, maker=maker)
    # No operator can get beneath these from outside, unless the closure adds nothing to its fitter.
    hidden = exposed_roles(maker)
    if has_role(maker, Role.REFINE):
        hidden |= Role.REFINE  # those around it may sink beneath it
    deep = hidden & beneath if Role.CHOOSE in hidden else hidden & beneath & Role.ALTER
    if (deep or adjusting) and _agree(known, maker, found.batch):
        return maker
    if maker.traits.takes_weights and _passes_weights_on(known, found.batch):
        known = replace(known, passes_weights=True)
    return _with_reports(maker, known, beneath)


def _around(outer: Fitter, inner: Fitter) -> Fitter:
    """For a closure within a closure."""
    return with_cores(outer, lambda core: inner if isinstance(core, Plain) else core)


def _with_reports(maker: Fitter, plain: Plain, wanted: Role) -> Fitter:
    """Done again from outside, they replace what the closure reported of altered data."""
    if not isinstance(maker, Composite) or maker.role & ~Role.REPORT:
        return plain
    inner = _with_reports(maker.parts[0], plain, wanted)
    return maker.rebuilt(lambda _: inner) if maker.role & wanted else inner


def _agree(plain: Plain, maker: Fitter, batch: Batch) -> bool:
    try:
        own, bare = (attempt(fitter.fit, batch) for fitter in (plain, maker))
    except TypeError:  # the closure has options of its own
        return False
    usable = np.broadcast_to(own.usable, batch.size)
    return (
        own.params.keys() == bare.params.keys()
        and np.allclose(own.table()[usable], bare.table()[usable], 1e-6, 0, equal_nan=True)
        and (plain.fitted_fn is None or plain.fitted_fn in maker.traits.fitted_fns)
    )


def _passes_weights_on(plain: Plain, batch: Batch) -> bool:
    one = batch.take(slice(1))
    one = one._replace(noise=one.noise.reweighted(np.ones(one.y.shape)))
    try:
        solution = attempt(plain.fit, one)
    except Exception:  # the caller gave no weights, so no error of theirs is the caller's concern
        return False
    return solution.error is None and solution.sums.weighting == one.weighting
