"""Present a model with several outputs, or complex ones, as a model with one real value a row.

The solvers fit one real number for each row. So each *cell* of y (one output at one x, or its real
or imaginary part) becomes a row, and x gains a last column that holds the index of the output.
`ByCell` wraps the user's model to match: it takes that column off, evaluates all the outputs, and
picks the one that each row asks for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitops.data.forms import Outputs, Source
from fitops.models.base import Allowed, Columns, Model
from fitops.solvers.calculus.calling import as_argument
from fitops.solvers.calculus.derivatives import PARTS
from fitops.solvers.calculus.tracing import Stack, Symbol, SymbolTable, Untraceable
from fitops.support.arrays import Array, every
from fitops.support.expression import Function


@dataclass(frozen=True, repr=False)
class ByCell(Model):
    """A model of the cells of y. The `columns` that its methods take include the output index."""

    model: Model
    outputs: Outputs

    def __repr__(self) -> str:
        return repr(self.model)

    def names(self, columns: Columns) -> tuple[str, ...]:
        return self.model.names(_users_columns(columns))

    def starts(self, columns: Columns) -> dict[str, float]:
        return self.model.starts(_users_columns(columns))

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        return self.model.bounds(_users_columns(columns))

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        return self.model.canonical(params, _users_columns(columns), allowed)

    @property
    def leaves(self) -> tuple[Model, ...]:
        return self.model.leaves

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return replace(self, model=self.model.with_functions(change))

    def with_leaves(self, change: Callable[[Model, Columns], Model], columns: Columns) -> Model:
        return replace(self, model=self.model.with_leaves(change, _users_columns(columns)))

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        return self.model.expression(params, _users_columns(columns), digits)

    def formula(self, columns: Columns) -> Function:
        function, count = self.model.formula(_users_columns(columns)), self.outputs.cells

        def by_cell(x: object, *params: object) -> Array | Symbol:
            if isinstance(x, SymbolTable):
                *given, output_index = x.T
                table = (
                    SymbolTable(given, _users_columns(columns))
                    if _users_columns(columns)
                    else given[0]
                )
                return _select_output(function(table, *params), output_index, self.outputs)
            if not isinstance(x, np.ndarray) or not all(isinstance(p, float) for p in params):
                raise Untraceable  # a trace on real x, with symbolic parameters, is not supported
            cell_rows = np.asarray(x)
            whole_rows = _has_whole_rows(cell_rows, count)
            rows = cell_rows[::count] if whole_rows else cell_rows
            users_x = as_argument(
                rows[:, :-1] if _users_columns(columns) else rows[:, 0], _users_columns(columns)
            )
            cells = self.outputs.cells_of(function(users_x, *params), len(rows))
            if whole_rows:
                return cells.ravel()
            return np.take_along_axis(cells, rows[:, -1:].astype(int), 1).ravel()

        return by_cell


def _select_output(traced: object, output_index: Symbol, outputs: Outputs) -> Symbol:
    """Record a chain of `np.where` that picks, from a trace's outputs, the one for each row."""
    graph, cells = output_index.graph, [traced]
    if isinstance(traced, Stack) and not traced.outputs_first:
        cells = list(traced.outputs)
    if outputs.is_complex:
        cells = [graph.apply(part, cell) for cell in cells for part in PARTS]
    chosen: object = cells.pop()
    while cells:
        chosen = graph.apply(np.where, output_index < len(cells), cells.pop(), chosen)
    return Symbol(graph, graph.position_of(chosen))


def _has_whole_rows(table: Array, count: int) -> bool:
    """Whether each run of `count` cells holds all the outputs of one x, in order.

    The model then needs evaluating only once for each run, rather than once for each cell.
    """
    first = table[::count, :-1]
    return not len(table) % count and all(
        every(table[j::count, -1] == j) and (not j or every(table[j::count, :-1] == first))
        for j in range(count)
    )


def _users_columns(columns: Columns) -> Columns:
    """The columns without the output index, or None if that leaves a single one."""
    return columns[:-1] if columns and len(columns) > 2 else None


def adapted(model: Model, source: Source) -> Model:
    """Wrap the model as the user's data needs: for x given as a tuple, or several outputs in y."""
    model = model if source.packed is None else model.given_tuples(source.packed)
    return ByCell(model, source.outputs) if source.outputs else model
