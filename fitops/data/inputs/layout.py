"""How the members of a batch are arranged and named, as the user's y or groups were."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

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

Coordinates = Mapping[str, tuple[tuple[str, ...], Array]]


class Layout(NamedTuple):
    shape: tuple[int, ...] = ()
    labels: Labels | None = None
    by_row: bool = False  # one member for each row, as windows have
    dims: tuple[str, ...] | None = None  # an xarray's
    coords: Coordinates | None = None
    takes_positions: bool = False  # beside its labels, none of which is a number

    @classmethod
    def of_curves(cls, y: object, axis: int, shape: tuple[int, ...]) -> "Layout":
        """From y's axes, but the one that the points lie along."""
        others = list(axes_of(y))
        if len(others) != len(shape) + 1:
            return cls(shape)
        del others[axis]
        labels = _labels_of(others[0]) if len(others) == 1 else None
        numbers = labels and any(isinstance(label, Real) for label in labels.columns[0][:1])
        return cls(shape, labels, takes_positions=not numbers).named_as(y, others)

    @classmethod
    def of_rows(cls, y: object, axis: int, shape: tuple[int, ...]) -> "Layout":
        """From all of y's axes, the one that the points lie along last."""
        axes = list(axes_of(y))
        if len(axes) != len(shape):
            return cls(shape, by_row=True)
        axes.append(axes.pop(axis))
        return cls(shape, by_row=True).named_as(y, axes)

    def named_as(self, y: object, axes: list[Axis]) -> "Layout":
        if not axes[0].is_dimension:
            return self
        dims = [axis.name for axis in axes]
        return self._replace(dims=tuple(map(str, dims)), coords=coordinates_of(y, dims))

    def arranged(self, values: Any, name: str) -> Any:
        """Values for each member, if labelled, must be labelled as the members are."""
        axes = axes_of(values)
        if self.dims and set(self.dims) <= {axis.name for axis in axes}:
            for axis in axes:
                if axis.name in self.dims and self.coords and axis.name in self.coords:
                    _require_order(self.coords[axis.name][1], axis, name)
            return arranged_as(values, self.dims)
        if self.labels and axes:
            _require_order(self.labels.as_array(), axes[0], name)
        return values


def _require_order(ours: Array, axis: Axis, name: str) -> None:
    if axis.labels is not None and len(axis.labels) == len(ours) and axis.labels.isin(ours).all():
        require_same_labels("fits", Axis(list(ours), "labels"), name, axis)


def _labels_of(axis: Axis) -> Labels | None:
    labels = axis.labels
    if labels is None or (
        type(labels).__name__ == "RangeIndex" and labels.equals(type(labels)(len(labels)))
    ):
        return None  # mere positions
    levels = levels_of(labels) or [labels]
    columns = [
        np.fromiter(own, object) if isinstance(own, list) else np.array(own) for own in levels
    ]
    names = [str(axis.name)] if axis.is_dimension and len(levels) == 1 else [*map(name_of, levels)]
    return Labels.named(names, columns)
