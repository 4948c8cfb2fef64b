"""A model with several outputs, or complex ones, as a model with one value a row.

Each cell of y is a row. Its x has one more column, which says which output the cell belongs to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitops.data.batch import Outputs, Source
from fitops.models.base import Allowed, Columns, Model
from fitops.solvers.calculus.calling import as_argument
from fitops.solvers.calculus.derivatives import PARTS
from fitops.solvers.calculus.tracing import Stack, Symbol, SymbolTable, Untraceable
from fitops.support.arrays import Array, every
from fitops.support.expression import Function


@dataclass(frozen=True, repr=False)
class ByCell(Model):
    model: Model
    outputs: Outputs

    def __repr__(self) -> str:
        return repr(self.model)

    def names(self, columns: Columns) -> tuple[str, ...]:
        return self.model.names(_own(columns))

    def starts(self, columns: Columns) -> dict[str, float]:
        return self.model.starts(_own(columns))

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        return self.model.bounds(_own(columns))

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        return self.model.canonical(params, _own(columns), allowed)

    @property
    def leaves(self) -> tuple[Model, ...]:
        return self.model.leaves

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return replace(self, model=self.model.with_functions(change))

    def with_leaves(self, change: Callable[[Model, Columns], Model], columns: Columns) -> Model:
        return replace(self, model=self.model.with_leaves(change, _own(columns)))

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        return self.model.expression(params, _own(columns), digits)

    def formula(self, columns: Columns) -> Function:
        function, count = self.model.formula(_own(columns)), self.outputs.cells

        def by_cell(x: Any, *params: object) -> Array | Symbol:
            if isinstance(x, SymbolTable):
                *given, which = x.T
                table = SymbolTable(given, _own(columns)) if _own(columns) else given[0]
                return _chosen(function(table, *params), which, self.outputs)
            if not isinstance(x, np.ndarray) or not all(isinstance(p, float) for p in params):
                raise Untraceable
            cell_rows = np.asarray(x)
            whole_rows = _has_whole_rows(cell_rows, count)
            rows = cell_rows[::count] if whole_rows else cell_rows
            own = as_argument(rows[:, :-1] if _own(columns) else rows[:, 0], _own(columns))
            cells = self.outputs.cells_of(function(own, *params), len(rows))
            if whole_rows:
                return cells.ravel()
            return np.take_along_axis(cells, rows[:, -1:].astype(int), 1).ravel()

        return by_cell


def _chosen(traced: object, which: Symbol, outputs: Outputs) -> Symbol:
    """Of all that a model's trace gives for a row, the value that `which` names."""
    graph, cells = which.graph, [traced]
    if isinstance(traced, Stack) and not traced.upended:
        cells = list(traced.outputs)
    if outputs.is_complex:
        cells = [graph.apply(part, cell) for cell in cells for part in PARTS]
    chosen: Any = cells.pop()
    while cells:
        chosen = graph.apply(np.where, which < len(cells), cells.pop(), chosen)
    return Symbol(graph, graph.position_of(chosen))


def _has_whole_rows(table: Array, count: int) -> bool:
    """Whether each row's cells follow one another, so that one call at its x serves them all."""
    first = table[::count, :-1]
    return not len(table) % count and all(
        every(table[j::count, -1] == j) and (not j or every(table[j::count, :-1] == first))
        for j in range(count)
    )


def _own(columns: Columns) -> Columns:
    return columns[:-1] if columns and len(columns) > 2 else None


def adapted(model: Model, source: Source) -> Model:
    """The model for x and y in the form that they came in."""
    model = model if source.packed is None else model.given_tuples(source.packed)
    return ByCell(model, source.outputs) if source.outputs else model
