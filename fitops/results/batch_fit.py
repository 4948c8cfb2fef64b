"""A `Fit` of arrays: the result of `each`, `grouped`, `rolling` and `expanding`."""

from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.labels import Directory, Labels, by_name
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.outputs import groups_of
from fitops.data.inputs.points import read_points
from fitops.data.segments import segment_batches
from fitops.results import report
from fitops.results.fit import Fit
from fitops.results.solutions.solution import Solution
from fitops.results.view import quietly
from fitops.support.arrays import Array, Entry, every, filled, take
from fitops.support.errors import STATUSES, FitError
from fitops.support.extras import require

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

    def __init__(self, solution: Solution, layout: Layout) -> None:
        self.__dict__.update(_solution=solution, _layout=layout, _shape=layout.shape)

    @property
    def labels(self) -> Array:
        """Each member's label (a tuple, for several columns of them); without any, its position."""
        if self._layout.labels is None:
            return np.arange(self._solution.size).reshape(self._shape)
        return self._layout.labels.as_array()

    def at(self, *where: object) -> Fit:
        """One member: by its label if it has one, else by its position."""
        member = self._position_of(where[0] if len(where) == 1 else where)
        return Fit(self._solution.take(slice(member, member + 1)))

    @cached_property
    def _directory(self) -> Directory | None:
        return self._layout.labels and Directory(self._layout.labels)

    def _position_of(self, key: Any) -> int:
        if self._directory:
            position = self._directory.position_of(key)
            if position is not None:
                return position
            if not (self._layout.takes_positions and hasattr(key, "__index__")):
                raise KeyError(f"No member has the label {key!r}. See fits.labels.")
        key = key if isinstance(key, tuple) else (key,)
        if len(key) != len(self._shape) or not all(
            hasattr(index, "__index__") and -length <= index < length
            for index, length in zip(key, self._shape)
        ):
            raise IndexError(f"{key} is not a position in a batch of shape {self._shape}.")
        return int(np.ravel_multi_index(key, self._shape, mode="wrap"))

    def _owners(self, labels: Labels) -> Array:
        known = self._directory.positions_of(labels) if self._directory else repeat(None)
        try:
            pairs = zip(known, labels.as_array())
            return np.array([self._position_of(label) if i is None else i for i, label in pairs])
        except LookupError as error:
            raise FitError(*error.args) from None

    @quietly
    def __call__(self, x: object, by: object = None) -> Any:
        """Predict at x with every member or, given `by`, at each row with its own group's curve."""
        if by is None:
            return super().__call__(x)
        row_labels(x=x, **by_name(by))
        points, outline = read_points(x, self._domain, ())
        found = groups_of(points, by)
        order, starts, stops = found.runs()
        owners = self._owners(found.labels)
        table, predicted = points.with_origin(rows=None).take_rows(order[None]), np.empty(points.n)
        for groups, batch in segment_batches(table, starts, stops, np.arange(len(starts))):
            assert batch.origin.rows is not None
            predicted[batch.origin.rows] = self._solution.take(owners[groups]).predict(batch)
        predicted, outputs = predicted.reshape(outline), self._domain.outputs
        return outputs.from_cells(predicted) if outputs else predicted

    def to_dict(self) -> dict[str, Any]:
        """Flat columns for `pd.DataFrame` or `pl.DataFrame`, the labels first."""
        columns = {name: values.reshape(-1) for name, values in self._columns()}
        labels = self._layout.labels
        return (labels.as_columns(taken=columns) if labels else {}) | columns

    def to_xarray(self) -> Any:
        """A Dataset of `to_dict()`'s columns, on y's other dimensions and coordinates."""
        columns, layout = dict(self._columns()), self._layout
        labels = layout.labels.as_columns(taken=columns) if layout.labels else {}
        unnamed = ["group"] if labels else [f"dim_{i}" for i in range(len(layout.shape))]
        dims = layout.dims or tuple(labels if len(labels) == 1 else unnamed)
        coords = layout.coords or {name: (dims, values) for name, values in labels.items()}
        for name in columns.keys() & {*dims, *coords}:
            raise ValueError(f"{name!r} is both a coordinate of y and a column here. Rename it.")
        variables = {name: (dims, np.array(values)) for name, values in columns.items()}
        return require("xarray", "to_xarray").Dataset(variables, coords)

    def __repr__(self) -> str:
        names = ", ".join([*self._solution.params, *self._solution.scores])
        tally = report.tally(filled(self._solution.status, self._solution.size))
        return f"Fit({names}; shape={self._shape}, {tally})"

    def _table(self) -> report.Table:
        size = self._solution.size
        shown = np.arange(size) if size <= 10 else np.r_[:5, size - 5 : size]
        labels = self._layout.labels and take(self._layout.labels, shown)
        few = BatchFit(self._solution.take(shown), Layout((len(shown),), labels))
        columns = {name: list(values) for name, values in few._columns()}
        places = zip(*(index.tolist() for index in np.unravel_index(shown, self._shape)))
        heads = few.labels if labels else [", ".join(map(str, place)) for place in places]
        return report.batch_table(self._solution, list(heads), columns)

    @cached_property
    def _all_usable(self) -> bool:
        return every(self._usable)

    def _status(self) -> Any:
        return self._counted(_STATUS_NAMES[filled(self._solution.status, self._solution.size)])

    def _shown(self, entry: Entry) -> Any:
        return self._counted(entry if self._all_usable else np.where(self._usable, entry, np.nan))

    def _counted(self, entry: Entry) -> Any:
        return filled(entry, self._solution.size).reshape(self._shape)
