"""One map from the parameters that a solver moves to all of the model's: pins and bounds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, entries_of, side_by_side
from fitops.batch import NOTHING, Batch
from fitops.calculus.evaluators import Evaluator, bind
from fitops.models.base import Columns, Model

Limits = tuple[tuple[float, ...], tuple[float, ...]]  # the lower ones, and the upper


def bind_rows(
    model: Model, columns: Columns, batch: Batch, pins: Mapping[int, Entry] = NOTHING
) -> Evaluator:
    """The model at the batch's rows. It is worked out on any omitted ones too."""
    if batch.whole is None:
        return bind(model.signature(columns), batch.x, pins)
    return bind(model.signature(columns), batch.whole.x, pins).take_rows(batch.whole.kept)


class ParameterMap(NamedTuple):
    names: tuple[str, ...]
    pins: Mapping[int, Entry]  # by position among the names
    limits: Limits

    @property
    def free(self) -> list[int]:
        return [j for j in range(len(self.names)) if j not in self.pins]

    @property
    def free_names(self) -> tuple[str, ...]:
        return tuple(self.names[j] for j in self.free)

    @property
    def free_limits(self) -> Limits:
        lower, upper = (tuple(side[j] for j in self.free) for side in self.limits)
        return lower, upper

    def pinned(self, more: Mapping[int, Entry]) -> "ParameterMap":
        """With more pins, by position among the free parameters."""
        return self._replace(pins={**self.pins, **{self.free[j]: pin for j, pin in more.items()}})

    def bind(self, model: Model, batch: Batch) -> Evaluator:
        """The model at the batch's x, as a function of the free parameters."""
        return bind_rows(model, batch.columns, batch, self.pins)

    def expanded(self, free_values: Array) -> list[Entry]:
        """All the parameters, from a (members, free) table."""
        values = iter(entries_of(free_values))
        return [self.pins[j] if j in self.pins else next(values) for j in range(len(self.names))]

    def expanded_factor(self, free_values: Array, cov_factor: Array) -> Array:
        """The factor of all the parameters' covariance, from that of the free ones."""
        free = self.free
        whole = np.zeros((len(free_values), len(self.names), max(1, len(free))))
        whole[:, free, : len(free)] = cov_factor
        return whole

    def canonical(self, model: Model, batch: Batch, free_values: Array) -> Array:
        """The free values in the form that the model reports, as far as pins and bounds allow."""
        params, pinned = side_by_side(self.expanded(free_values), batch.size), list(self.pins)

        def allowed(other: Array) -> Array:
            inside = (other >= self.limits[0]) & (other <= self.limits[1])
            held: Array = inside.all(axis=1) & (other[:, pinned] == params[:, pinned]).all(axis=1)
            return held

        return model.canonical(params, batch.columns, allowed)[:, self.free]
