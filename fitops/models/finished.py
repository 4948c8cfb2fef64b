"""A model as a finished fit keeps it, so that no later change to a user's variables reaches it."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

from fitops.models.base import Columns, Model
from fitops.solvers.calculus.recording import Recording
from fitops.support.expression import Function
from fitops.support.snapshot import snapshot


def finished_model(model: Model, columns: Columns, pointwise: bool) -> Model:
    """A `pointwise` model as its trace. Any other keeps its functions, each as a `snapshot`.

    Unless the result has a known `state`, it may still change, and its curve needs a fingerprint.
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
    return model.with_leaves(_recorded, columns)


def _recorded(leaf: Model, columns: Columns) -> Model:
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
    text: str
    name: str

    def __repr__(self) -> str:
        return self.text

    @property
    def title(self) -> str:
        return self.name

    def names(self, columns: Columns) -> tuple[str, ...]:
        return self.parameters

    def formula(self, columns: Columns) -> Function:
        return self.recording
