"""Freeze a model for a finished fit, so that later changes to a user's variables cannot reach it.

A user's function may read globals or loop variables that are rebound after the fit. If the model
is pointwise (it was traced with a symbol for x), each such function is replaced by its trace, which
holds its constants. Otherwise the function is wrapped in a `snapshot`, which keeps its outer
variables bound to the objects that they referred to at the time.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from fitops.models.base import Columns, Model
from fitops.solvers.calculus.recording import Recording
from fitops.support.expression import Function
from fitops.support.snapshot import snapshot


def finished_model(model: Model, columns: Columns, pointwise: bool) -> Model:
    """The model as a fit keeps it: as its trace if it is `pointwise`, and otherwise with snapshots.

    A snapshot cannot stop an object from being changed in place. So unless the result has a known
    `state`, the caller must also take a fingerprint of its curve, by which to notice a change.
    """
    if model.is_fixed:
        return model
    if not pointwise:
        return model.with_functions(snapshot)
    if (state := model.state()) is None:
        return model.with_leaves(_recorded, columns)
    return _recorded_once(model, columns, state)


@lru_cache(maxsize=128)
def _recorded_once(model: Model, columns: Columns, state: Hashable) -> Model:
    """Cache the recorded model. `state` is only part of the key, so that a change misses it."""
    return model.with_leaves(_recorded, columns)


def _recorded(leaf: Model, columns: Columns) -> Model:
    """One leaf as its trace, or with snapshots if it cannot be traced alone."""
    if leaf.is_fixed:
        return leaf
    names = leaf.names(columns)
    recording = Recording.of(leaf.formula(columns), len(names), columns)
    if recording is None:
        return leaf.with_functions(snapshot)
    return Recorded(recording, names, repr(leaf), leaf.title)


@dataclass(frozen=True, repr=False)
class Recorded(Model):
    """A user's model as its trace, under the names that it had."""

    lists_functions = True
    recording: Recording
    parameters: tuple[str, ...]
    text: str  # the original's repr
    name: str  # the original's title

    def __repr__(self) -> str:
        return self.text

    @property
    def title(self) -> str:
        return self.name

    def names(self, columns: Columns) -> tuple[str, ...]:
        return self.parameters

    def formula(self, columns: Columns) -> Function:
        return self.recording
