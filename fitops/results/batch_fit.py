"""A `Fit` of arrays: the result of `each`, `grouped`, `rolling` and `expanding`."""

from functools import cached_property
from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, every, filled, take
from fitops.errors import STATUSES, counted, warn
from fitops.inputs.labels import Labels
from fitops.results import report
from fitops.results.fit import Fit
from fitops.solution import Solution

_STATUS_NAMES = np.array([str(status) for status in STATUSES], dtype=object)


class BatchFit(Fit):
    """Many fits. Whatever a `Fit` gives as a number, this gives as an array in the batch's shape.

    >>> from fitops import each, linear_r2
    >>> fits = each(linear_r2)([0, 1, 2], [[1, 3, 5], [9, 8, 7]])
    >>> fits.slope
    array([ 2., -1.])
    >>> fits.at(1)
    Fit(intercept=9, slope=-1, r2=1)
    """

    _labels: Labels | None

    def __init__(
        self,
        solution: Solution,
        shape: tuple[int, ...],
        labels: Labels | None = None,
        by_row: bool = False,
    ) -> None:
        self.__dict__.update(_solution=solution, _shape=shape, _labels=labels, _by_row=by_row)

    @property
    def labels(self) -> Array:
        """Each member's label under `grouped` (a tuple, for several columns); else its position."""
        if self._labels is None:
            return np.arange(self._solution.size).reshape(self._shape)
        return self._labels.as_array()

    def at(self, *where: Any) -> Fit:
        """One member: by its label under `grouped`, by its position elsewhere."""
        key = where[0] if len(where) == 1 else where
        if self._labels is not None:
            member = self._labels.position_of(key)
        else:
            member = self._flat_position(key if isinstance(key, tuple) else (key,))
        return Fit(self._solution.take(slice(member, member + 1)))

    def _flat_position(self, key: tuple[Any, ...]) -> int:
        if len(key) != len(self._shape) or not all(
            hasattr(index, "__index__") and -length <= index < length
            for index, length in zip(key, self._shape)
        ):
            raise IndexError(f"{key} is not a position in a batch of shape {self._shape}.")
        return int(np.ravel_multi_index(key, self._shape, mode="wrap"))

    def to_dict(self) -> dict[str, Any]:
        """Flat columns for `pd.DataFrame` or `pl.DataFrame`, the labels first."""
        columns = {name: values.reshape(-1) for name, values in self._columns()}
        labels = {} if self._labels is None else self._labels.as_columns(taken=columns)
        return labels | columns

    def __repr__(self) -> str:
        names = ", ".join([*self._solution.params, *self._solution.scores])
        tally = report.tally(filled(self._solution.status, self._solution.size))
        return f"Fit({names}; shape={self._shape}, {tally})"

    def _table(self) -> report.Table:
        size = self._solution.size
        shown = np.arange(size) if size <= 10 else np.r_[:5, size - 5 : size]
        labels = self._labels and take(self._labels, shown)
        few = BatchFit(self._solution.take(shown), (len(shown),), labels)
        columns = {name: list(values) for name, values in few._columns()}
        places = zip(*(index.tolist() for index in np.unravel_index(shown, self._shape)))
        heads = few.labels if labels else [", ".join(map(str, place)) for place in places]
        return report.batch_table(self._solution, list(heads), columns)

    def _report_crossings(self, readings: Array, crossings: Array) -> None:
        if missed := int(np.count_nonzero((crossings != 1) & self._usable)):
            warn(
                f"inverse is NaN for {counted(missed, 'curve')} that met the reading never, "
                "or more than once, in the fitted range of x."
            )

    @cached_property
    def _all_usable(self) -> bool:
        return every(self._usable)

    def _status(self) -> Any:
        return self._counted(_STATUS_NAMES[filled(self._solution.status, self._solution.size)])

    def _shown(self, entry: Entry) -> Any:
        return self._counted(entry if self._all_usable else np.where(self._usable, entry, np.nan))

    def _counted(self, entry: Entry) -> Any:
        return filled(entry, self._solution.size).reshape(self._shape)
