"""How a solution's entries become the numbers that users see."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from toolz import valmap

from fitops.data.batch import Batch, Domain
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.points import read_points
from fitops.results.record import Record
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled, picklable
from fitops.support.errors import STATUSES

quietly = np.errstate(all="ignore")  # failed members hold NaN and infinity


class View:
    """An immutable view of a solution, in the shape of the user's batch."""

    _solution: Solution
    _shape: tuple[int, ...] = ()
    _layout = Layout()
    _despite_failure = False  # whether a failed fit shows the best numbers that were found

    def __init__(self, solution: Solution, despite_failure: bool = False) -> None:
        self.__dict__["_solution"] = solution
        if despite_failure:
            self.__dict__["_despite_failure"] = True

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __getstate__(self) -> dict[str, Any]:
        state = {
            key: value
            for key, value in vars(self).items()
            if not isinstance(getattr(type(self), key, None), cached_property)
        }
        # A robust loss matters only to operators, and may be a function that cannot be pickled.
        params = valmap(picklable, self._solution.params)
        return state | {
            "_solution": self._solution._replace(params=params).with_minimized(loss=None)
        }

    @property
    def _domain(self) -> Domain:
        return self._solution.domain or Domain(None, None, False)

    @cached_property
    def _usable(self) -> Entry:
        return self._despite_failure or self._solution.usable

    @cached_property
    def _own(self) -> dict[str, int]:
        """The parameters to show, and their places: `best_of` shows only its winner's."""
        places = {name: j for j, name in enumerate(self._solution.params)}
        own = None if self._shape else filled(self._solution.structure.member_names, 1)[0]
        return {name: places[name] for name in own} if own else places

    @cached_property
    @quietly
    def _cov_factor(self) -> Array | None:
        factor = self._solution.uncertainty.cov_factor(self._solution)
        if factor is not None and self._despite_failure:
            factor = factor * np.nan
        size = self._solution.size
        return None if factor is None else np.broadcast_to(factor, (size, *factor.shape[1:]))

    def _status(self) -> Any:
        return STATUSES[self._counted(self._solution.status)]

    def _aliases(self) -> dict[str, str]:
        names = self._domain.names or ()
        return {names[0]: "slope"} if len(names) == 1 else {}

    def _by_parameter(self, entries: Any) -> Record:
        values = list(entries)
        return Record(
            {name: self._shown(values[j]) for name, j in self._own.items()}, self._aliases()
        )

    def _shown(self, entry: Entry) -> Any:
        """An entry as users get it: NaN where the fit failed."""
        if not self._usable:
            return np.nan
        return entry.item() if isinstance(entry, np.ndarray | np.generic) else entry

    def _counted(self, entry: Entry) -> Any:
        """An entry that has a meaning even where the fit failed."""
        return np.asarray(entry).item()

    def _points(self, x: Any) -> tuple[Batch, tuple[int, ...]]:
        x = self._layout.arranged(x, "x") if self._layout.dims else x
        return read_points(x, self._domain, self._shape, self._layout.by_row)

    def _at_points(self, values: Array, points: Batch, outline: tuple[int, ...]) -> Any:
        whole = np.shape(values) == points.y.shape
        table = self._tabulated(
            values if whole else np.broadcast_to(values, points.y.shape), outline
        )
        return self._domain.outputs.from_cells(table)[()] if self._domain.outputs else table

    def _tabulated(self, table: Array, outline: tuple[int, ...]) -> Any:
        """A table with members on its first axis, NaN where they failed, in the shape `outline`."""
        usable = np.asarray(self._usable).reshape(-1, *[1] * (table.ndim - 1))
        shaped = np.where(usable, table, np.nan).reshape(outline)
        return shaped if outline else shaped.item()
