"""How the members of a batch are arranged and named in the result that the user sees.

Inside the library, members lie along one flat axis. A `Layout` remembers the shape that they had in
the user's y, and their labels: a frame's column names, the labels of groups, or an xarray's
dimensions and coordinates. A result uses it to shape its arrays, and to find a member by label.
"""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from fitops.data.inputs.alignment import require_same_labels
from fitops.data.inputs.containers import (
    Axis,
    arranged_as,
    axes_of,
    coordinates_of,
    levels_of,
    name_of,
)
from fitops.data.inputs.labels import Labels
from fitops.support.arrays import Array

Coordinates = Mapping[str, tuple[tuple[str, ...], Array]]  # name: (dimensions, values)


class Layout(NamedTuple):
    """The shape and the labels of the members of a result."""

    shape: tuple[int, ...] = ()
    labels: Labels | None = None
    by_row: bool = False  # whether there is one member for each row, as with rolling windows
    dims: tuple[str, ...] | None = None  # the names of the axes, if y was an xarray
    coords: Coordinates | None = None
    takes_positions: bool = False  # whether an integer that is no label may stand for a position

    @classmethod
    def of_curves(cls, y: object, axis: int, shape: tuple[int, ...]) -> "Layout":
        """Return the layout of one fit for each curve: all y's axes but `axis`, the points'."""
        others = list(axes_of(y))
        if len(others) != len(shape) + 1:
            return cls(shape)
        del others[axis]
        labels = _labels_of(others[0]) if len(others) == 1 else None
        numeric_labels = labels and any(isinstance(label, Real) for label in labels.columns[0][:1])
        return cls(shape, labels, takes_positions=not numeric_labels).named_as(y, others)

    @classmethod
    def of_rows(cls, y: object, axis: int, shape: tuple[int, ...]) -> "Layout":
        """Return the layout of one fit for each row: all y's axes, with `axis` moved last."""
        axes = list(axes_of(y))
        if len(axes) != len(shape):
            return cls(shape, by_row=True)
        axes.append(axes.pop(axis))
        return cls(shape, by_row=True).named_as(y, axes)

    def named_as(self, y: object, axes: list[Axis]) -> "Layout":
        """Add the names and the coordinates of these axes of y, if y is an xarray."""
        if not axes[0].is_dimension:
            return self
        dims = [axis.name for axis in axes]
        return self._replace(dims=tuple(map(str, dims)), coords=coordinates_of(y, dims))

    def arranged(self, values: object, name: str) -> object:
        """Check that labelled values for each member are in the members' order, and return them.

        An xarray that has all the layout's dimensions is returned as its data, with those first.
        """
        axes = axes_of(values)
        if self.dims and set(self.dims) <= {axis.name for axis in axes}:
            for axis in axes:
                if axis.name in self.dims and self.coords and axis.name in self.coords:
                    _require_order(self.coords[axis.name][1], axis, name)
            return arranged_as(values, self.dims)
        if self.labels and axes:
            _require_order(self.labels.as_array(), axes[0], name)
        return values


def _require_order(expected: Array, axis: Axis, name: str) -> None:
    """Raise FitError if the axis has the members' labels, `expected`, but in another order."""
    if (
        axis.labels is not None
        and len(axis.labels) == len(expected)
        and axis.labels.isin(expected).all()
    ):
        require_same_labels("fits", Axis(list(expected), "labels"), name, axis)


def _labels_of(axis: Axis) -> Labels | None:
    """Return the labels along an axis, or None if it has none or they are only 0, 1, 2, ..."""
    labels = axis.labels
    if labels is None or (
        type(labels).__name__ == "RangeIndex" and labels.equals(type(labels)(len(labels)))
    ):
        return None
    levels = levels_of(labels) or [labels]
    columns = [
        np.fromiter(level, object) if isinstance(level, list) else np.array(level)
        for level in levels
    ]
    names = [str(axis.name)] if axis.is_dimension and len(levels) == 1 else [*map(name_of, levels)]
    return Labels.named(names, columns)
