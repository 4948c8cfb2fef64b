"""One map from the parameters that a solver moves to all of the model's: pins, ties and bounds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fitops.data.batch import NOTHING, Batch
from fitops.fitting.ties import Ties, with_ties
from fitops.models.base import Model
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.evaluators import Evaluator, Signature
from fitops.support.arrays import Array, Entry, entries_of, side_by_side

Bounds = tuple[tuple[float, ...], tuple[float, ...]]  # the lower ones, and the upper
T = TypeVar("T")


def bind_rows(signature: Signature, batch: Batch, pins: Mapping[int, Entry] = NOTHING) -> Evaluator:
    """A model at the batch's rows. It is worked out on any omitted ones too."""
    if batch.origin.full_x is None:
        return bind(signature, batch.x, pins)
    return bind(signature, batch.origin.full_x.x, pins).take_rows(batch.origin.full_x.kept)


class ParameterMap(NamedTuple):
    names: tuple[str, ...]
    pins: Mapping[int, Entry]  # by position among the names
    limits: Bounds
    ties: Ties

    @property
    def n_free(self) -> int:
        return len(self.names) - len(self.pins) - len(self.ties)

    @property
    def free(self) -> list[int]:
        return [j for j in range(len(self.names)) if j not in self.pins and j not in self.ties]

    @property
    def free_names(self) -> tuple[str, ...]:
        return self._of_free(self.names)

    @property
    def free_limits(self) -> Bounds:
        return self._of_free(self.limits[0]), self._of_free(self.limits[1])

    def _of_free(self, values: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(values[j] for j in self.free) if self.pins or self.ties else values

    def pinned(self, more: Mapping[int, Entry]) -> "ParameterMap":
        """With more pins, by position among the free parameters."""
        return self._replace(pins={**self.pins, **{self.free[j]: pin for j, pin in more.items()}})

    def bind(self, model: Model, batch: Batch) -> Evaluator:
        """The model at the batch's x, as a function of the free parameters."""
        return self._bound(model.signature(batch.columns), batch)

    def _bound(self, signature: Signature, batch: Batch) -> Evaluator:
        if not self.ties:
            return bind_rows(signature, batch, self.pins)
        untied = [j for j in range(len(self.names)) if j not in self.ties]

        def tied(x: object, *params: object) -> object:
            return signature.function(x, *with_ties(self.names, self.ties, params))

        pins = {untied.index(j): pin for j, pin in self.pins.items()}
        return bind_rows(Signature(tied, len(untied), signature.columns), batch, pins)

    def _tied(self, j: int, free_values: Array, by: Sequence[int] = ()) -> list[Array]:
        """A tied parameter for each member, then its derivatives `by` these free ones."""
        one_row = Batch(np.zeros((1, 1)), np.zeros((1, 1)))
        evaluator = self._bound(Signature(lambda _, *params: params[j], len(self.names)), one_row)
        shape = len(free_values), 1
        return [np.broadcast_to(own, shape)[:, 0] for own in evaluator.evaluate(free_values, by)]

    def expanded(self, free_values: Array) -> list[Entry]:
        """All the parameters, from a (members, free) table."""
        if not (self.pins or self.ties):
            return entries_of(free_values)
        values = dict(zip(self.free, entries_of(free_values))) | dict(self.pins)
        values |= {j: self._tied(j, free_values)[0] for j in self.ties}
        return [values[j] for j in range(len(self.names))]

    def expanded_factor(self, free_values: Array, cov_factor: Array) -> Array:
        """The factor of all the parameters' covariance, from that of the free ones."""
        if not (self.pins or self.ties):
            return cov_factor
        free = self.free
        whole = np.zeros((len(free_values), len(self.names), max(1, len(free))))
        whole[:, free, : len(free)] = cov_factor
        for j in self.ties if free else ():
            slopes = np.stack(self._tied(j, free_values, range(len(free)))[1:], axis=1)
            whole[:, j] = (slopes[:, None] @ cov_factor)[:, 0]
        return whole

    def canonical(self, model: Model, batch: Batch, free_values: Array) -> Array:
        """The free values in the form that the model reports, as far as the constraints allow."""
        params = side_by_side(self.expanded(free_values), batch.size)
        held = [*self.pins, *self.ties]

        def allowed(other: Array) -> Array:
            wanted = params
            if self.ties:
                wanted = side_by_side(self.expanded(other[:, self.free]), batch.size)
            inside = (other >= self.limits[0]) & (other <= self.limits[1])
            kept: Array = inside.all(axis=1) & (other[:, held] == wanted[:, held]).all(axis=1)
            return kept

        return model.canonical(params, batch.columns, allowed)[:, self.free]
