"""`View`: the base of `Fit`, which converts a solution's arrays to the values that users see.

A solution holds *entries*: an array with a number for each member of a batch, or a scalar that they
share. A single fit shows an entry as a Python number, and `BatchFit` overrides three methods to
show it as an array in the batch's shape. The numbers of a failed member are meaningless, so they
are *masked* with NaN on the way out. An `outline` is the shape in which the user is to get an array
of results.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NoReturn

import numpy as np
from toolz import valmap

from fitops.data.batch import Batch
from fitops.data.forms import Domain
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.points import read_points
from fitops.results.record import Record
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, Flags, filled, picklable
from fitops.support.errors import STATUSES

# A decorator that silences NumPy's warnings, which failed members' NaN and infinity would set off.
quietly = np.errstate(all="ignore")


class View:
    """An immutable view of a solution, in the shape of the user's batch."""

    _solution: Solution
    _shape: tuple[int, ...] = ()  # of the batch; empty for a single fit
    _layout = Layout()
    _despite_failure = False  # whether a failed fit shows the best numbers that were found

    def __init__(self, solution: Solution, despite_failure: bool = False) -> None:
        self.__dict__["_solution"] = solution
        if despite_failure:
            self.__dict__["_despite_failure"] = True

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("A Fit cannot be changed.")

    def __getstate__(self) -> dict[str, object]:
        """Return the state to pickle, without the values of cached properties."""
        state = {
            key: value
            for key, value in vars(self).items()
            if not isinstance(getattr(type(self), key, None), cached_property)
        }
        params = valmap(picklable, self._solution.params)
        # A robust loss matters only to operators, and may be a function that cannot be pickled.
        return state | {
            "_solution": self._solution._replace(params=params).with_minimized(loss=None)
        }

    @property
    def _domain(self) -> Domain:
        """The form and range of the fitted x; one column of unknown range if none was recorded."""
        return self._solution.domain or Domain(None, None, False)

    @cached_property
    def _usable(self) -> Flags:
        """A flag for each member: whether its numbers are shown, rather than masked."""
        return self._despite_failure or self._solution.usable

    @cached_property
    def _shown_params(self) -> dict[str, int]:
        """The parameters to show, each with its position in the solution.

        A single fit from `best_of` shows only its winner's parameters.
        """
        places = {name: j for j, name in enumerate(self._solution.params)}
        names = None if self._shape else filled(self._solution.structure.member_names, 1)[0]
        return {name: places[name] for name in names} if names else places

    @cached_property
    @quietly
    def _cov_factor(self) -> Array | None:
        """K of shape (members, parameters, k), with covariance K Kᵀ; or None if there is none."""
        factor = self._solution.uncertainty.cov_factor(self._solution)
        if factor is not None and self._despite_failure:
            factor = factor * np.nan
        size = self._solution.size
        return None if factor is None else np.broadcast_to(factor, (size, *factor.shape[1:]))

    def _status(self) -> object:
        """Return the `Status`, even if a parameter is named "status"."""
        code: int = np.asarray(self._solution.status).item()
        return STATUSES[code]

    def _aliases(self) -> dict[str, str]:
        """Return other names for parameters: a one-column frame's column names the `slope`."""
        names = self._domain.names or ()
        return {names[0]: "slope"} if len(names) == 1 else {}

    def _by_parameter(self, entries: Iterable[Entry]) -> Record:
        """Return a record of the shown parameters, from an entry for each of the solution's."""
        values = list(entries)
        return Record(
            {name: self._masked(values[j]) for name, j in self._shown_params.items()},
            self._aliases(),
        )

    def _masked(self, entry: Entry) -> object:
        """Return an entry as users get it, with NaN where the fit failed."""
        if not self._usable:
            return np.nan
        return entry.item() if isinstance(entry, np.ndarray | np.generic) else entry

    def _unmasked(self, entry: Entry | Flags) -> object:
        """Return an entry that has a meaning even where the fit failed, such as a count of rows."""
        return np.asarray(entry).item()

    def _points(self, x: object) -> tuple[Batch, tuple[int, ...]]:
        """Read the user's x as a batch of points, and return it with its predictions' outline."""
        x = self._layout.arranged(x, "x") if self._layout.dims else x
        return read_points(x, self._domain, self._shape, self._layout.by_row)

    def _at_points(self, values: Array, points: Batch, outline: tuple[int, ...]) -> Array | float:
        """Return values at the points, masked, in the shape `outline` and the form that y had."""
        has_full_shape = np.shape(values) == points.y.shape
        table = self._masked_table(
            values if has_full_shape else np.broadcast_to(values, points.y.shape), outline
        )
        outputs = self._domain.outputs
        return outputs.from_cells(np.asarray(table))[()] if outputs else table

    def _masked_table(self, table: Array, outline: tuple[int, ...]) -> Array | float:
        """Mask a table that has members first, and reshape it; an empty outline gives a number."""
        usable = np.asarray(self._usable).reshape(-1, *[1] * (table.ndim - 1))
        shaped = np.where(usable, table, np.nan).reshape(outline)
        return shaped if outline else shaped.item()
