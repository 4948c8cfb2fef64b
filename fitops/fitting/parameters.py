"""The map between a model's parameters and the *free* ones, which are those that a solver moves.

A parameter is not free if it is *pinned* at a value, or *tied* to a function of the others. A
`ParameterMap` hides these from the solver by binding them into the model. Afterwards it expands the
free values and their covariance to all the parameters again. It also carries the bounds, which the
solver enforces itself: no parameter is transformed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fitops.data.batch import NOTHING, Batch
from fitops.fitting.ties import Ties, with_ties
from fitops.models.base import Model
from fitops.solvers.calculus.binding import bind
from fitops.solvers.calculus.evaluators import Evaluator, Signature
from fitops.support.arrays import Array, Entry, entries_of, side_by_side

Bounds = tuple[tuple[float, ...], tuple[float, ...]]  # all the lower bounds, then all the upper
T = TypeVar("T")


def bind_rows(signature: Signature, batch: Batch, pins: Mapping[int, Entry] = NOTHING) -> Evaluator:
    """Bind a model to the batch's x, as a function of the parameters that are not in `pins`.

    If the batch keeps the x of omitted rows, the model is evaluated on those too, and only the
    kept rows are returned.
    """
    if batch.origin.full_x is None:
        return bind(signature, batch.x, pins)
    return bind(signature, batch.origin.full_x.x, pins).take_rows(batch.origin.full_x.kept)


class ParameterMap(NamedTuple):
    """A model's parameters, with the pins, bounds and ties of one call."""

    names: tuple[str, ...]
    pins: Mapping[int, Entry]  # by position among the names
    limits: Bounds  # of all the parameters, whether free or not
    ties: Ties

    @property
    def n_free(self) -> int:
        return len(self.names) - len(self.pins) - len(self.ties)

    @property
    def free(self) -> list[int]:
        """The positions of the free parameters among the names."""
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
        """Return the map with more pins, which are given by position among the free parameters."""
        return self._replace(pins={**self.pins, **{self.free[j]: pin for j, pin in more.items()}})

    def bind(self, model: Model, batch: Batch) -> Evaluator:
        """Bind the model to the batch's x, as a function of the free parameters."""
        return self._bind_signature(model.signature(batch.columns), batch)

    def _bind_signature(self, signature: Signature, batch: Batch) -> Evaluator:
        """Bind a function of all the parameters, working out the ties inside each call."""
        if not self.ties:
            return bind_rows(signature, batch, self.pins)
        untied = [j for j in range(len(self.names)) if j not in self.ties]

        def tied(x: object, *params: object) -> object:
            return signature.function(x, *with_ties(self.names, self.ties, params))

        pins = {untied.index(j): pin for j, pin in self.pins.items()}
        return bind_rows(Signature(tied, len(untied), signature.columns), batch, pins)

    def _evaluate_tie(self, j: int, free_values: Array, by: Sequence[int] = ()) -> list[Array]:
        """Return tied parameter j for each member, then its derivatives `by` these free ones."""
        # Treating the parameter as a model that ignores x gives its derivatives in the usual way.
        one_row = Batch(np.zeros((1, 1)), np.zeros((1, 1)))
        evaluator = self._bind_signature(
            Signature(lambda _, *params: params[j], len(self.names)), one_row
        )
        shape = len(free_values), 1
        return [np.broadcast_to(part, shape)[:, 0] for part in evaluator.evaluate(free_values, by)]

    def expanded(self, free_values: Array) -> list[Entry]:
        """Return an entry for each parameter, from a (members, free) table."""
        if not (self.pins or self.ties):
            return entries_of(free_values)
        values = dict(zip(self.free, entries_of(free_values))) | dict(self.pins)
        values |= {j: self._evaluate_tie(j, free_values)[0] for j in self.ties}
        return [values[j] for j in range(len(self.names))]

    def expanded_factor(self, free_values: Array, cov_factor: Array) -> Array:
        """Expand the free parameters' covariance factor K to shape (members, parameters, free).

        A pin's row is zero. A tie's row is its gradient times K, which is the delta method.
        """
        if not (self.pins or self.ties):
            return cov_factor
        free = self.free
        whole = np.zeros((len(free_values), len(self.names), max(1, len(free))))
        whole[:, free, : len(free)] = cov_factor
        for j in self.ties if free else ():
            gradient = np.stack(self._evaluate_tie(j, free_values, range(len(free)))[1:], axis=1)
            whole[:, j] = (gradient[:, None] @ cov_factor)[:, 0]
        return whole

    def canonical(self, model: Model, batch: Batch, free_values: Array) -> Array:
        """Return free values for the same curves, in the form that the model prefers to report.

        That may mean positive widths, or peaks in order of centre. A change is made only where it
        keeps the bounds, pins and ties.
        """
        params = side_by_side(self.expanded(free_values), batch.size)
        held = [*self.pins, *self.ties]

        def allowed(other: Array) -> Array:
            """Flag the members whose `other` parameters satisfy every constraint."""
            wanted = params
            if self.ties:
                wanted = side_by_side(self.expanded(other[:, self.free]), batch.size)
            inside = (other >= self.limits[0]) & (other <= self.limits[1])
            kept: Array = inside.all(axis=1) & (other[:, held] == wanted[:, held]).all(axis=1)
            return kept

        return model.canonical(params, batch.columns, allowed)[:, self.free]
