"""Labelled arguments must agree on every axis that they share. Labels outrank shapes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from toolz import valmap

from fitops.data.inputs.containers import (
    Axis,
    arranged_as,
    as_labels,
    axes_of,
    is_frame,
    is_from,
    is_lazy,
)
from fitops.data.inputs.dask_arrays import have_same_index
from fitops.data.inputs.numbers import as_floats
from fitops.data.noise import BY_ROW, given_noise
from fitops.support.errors import FitError, listed

_BY_POINT = ("x", "on", *BY_ROW)


class Predictors(NamedTuple):
    """An x that all curves share, with its columns, whatever its shape might suggest."""

    x: object


def row_labels(**arguments: object) -> tuple[str, Axis] | None:
    """The first labelled argument's rows. Rows pair by position, so the others' must match."""
    first = None
    for name, value in arguments.items():
        axes = () if type(value) is np.ndarray else axes_of(value)
        if axes and axes[0].labels is not None:
            if first:
                require_same_labels(*first, name, axes[0])
            first = first or (name, axes[0])
    return first


def require_same_outputs(y: object, noise: Mapping[str, object]) -> None:
    """Labelled noise for each output, or each cell, must have y's columns in their order."""
    for name, value in noise.items():
        ours, theirs = axes_of(y), axes_of(value)
        if len(ours) == 2 and theirs:
            require_same_labels("y", ours[1], name, theirs[-1])


def require_same_labels(first: str, reference: Axis, name: str, axis: Axis) -> None:
    ours, theirs = reference.labels, axis.labels
    if ours is None or theirs is None or _are_same(ours, theirs):
        return
    by_position = f"by position with {name}.{'values' if is_lazy(theirs) else 'to_numpy()'}"
    cure = f"Pair them {by_position}."
    if hasattr(theirs, "is_unique") and not (is_lazy(theirs) or is_lazy(ours)) and theirs.is_unique:
        wanted = reference.spelled(first)
        keyword = "columns=" * (axis.name == "columns")
        argument = f"{{{axis.name!r}: {wanted}}}" if axis.is_dimension else keyword + wanted
        cure = f"Pair them by label with {name}.reindex({argument}), or {by_position}."
    raise FitError(f"The indexes of {first} and {name} differ. {cure}")


def _are_same(ours: Any, theirs: Any) -> bool:
    """Labels of different lengths are left to the check of lengths."""
    if is_lazy(ours) or is_lazy(theirs):
        return have_same_index(ours, theirs)
    if len(ours) != len(theirs):
        return True
    both_indexes = hasattr(ours, "equals") and hasattr(theirs, "equals")
    return bool(ours.equals(theirs) if both_indexes else list(ours) == list(theirs))


def along_y(x: Any, y: object) -> Any:
    """An xarray x with y's dimension first, wherever it had it."""
    if not is_from("xarray", x):
        return x
    ours, theirs = ([a.name for a in axes_of(v) if a.is_dimension] for v in (y, x))
    return x.transpose(*ours, ...) if len(ours) == 1 and ours[0] in theirs[1:] else x


class Aligned(NamedTuple):
    x: object
    axis: int
    options: dict[str, Any]


def aligned(x: object, y: object, axis: int | str | None, options: Mapping[str, object]) -> Aligned:
    """For `each`: x, the axis and the options, with any labelled one arranged as y is."""
    axes = axes_of(y)
    position = _position_of(axis, x, axes)
    if position == 0 and _names_other_columns(x, axes):
        x = Predictors(x)
    if not axes or not -len(axes) <= position < len(axes) or len(axes) < 2:
        row_labels(x=x.x if isinstance(x, Predictors) else x, **given_noise(options))
        return Aligned(x, position, dict(options))
    frame = _Axes(axes, position % len(axes))

    def arranged(name: str, value: object) -> object:
        if isinstance(value, Mapping):
            return valmap(lambda own: arranged(name, own), value)
        return frame.arranged(name, value)

    return Aligned(arranged("x", x), position, {k: arranged(k, v) for k, v in options.items()})


def _position_of(axis: int | str | None, x: object, axes: tuple[Axis, ...]) -> int:
    """The axis that was named; else the one that x's labels belong to; else the last."""
    dims, own = [a.name for a in axes if a.is_dimension], axes_of(x)
    if not (axis is None or isinstance(axis, str) or hasattr(axis, "__index__")):
        raise FitError(f"axis must be one axis, not {axis!r}. For a stack of images, leave it out.")
    if isinstance(axis, str):
        if axis not in dims:
            raise FitError(f"axis must be a number, or one of y's dimensions: {listed(dims)}.")
        axis = dims.index(axis)
    found = [i for i, dim in enumerate(dims) if dim in [a.name for a in own]]
    if not dims and len(own) < 2:
        labels = own[0].labels if own else as_labels(x)
        found = [i for i, a in enumerate(axes) if _holds(a, labels)]
    if len(found) != 1 or len(axes) < 2:
        return -1 if axis is None else axis
    if axis is not None and axis % len(axes) != found[0] and dims:
        raise FitError(f"x lies along y's dimension {dims[found[0]]!r}, but axis is another.")
    return found[0] if axis is None else axis


def _holds(axis: Axis, labels: Any) -> bool:
    """Whether these are the axis' own labels, in any order."""
    own = axis.labels
    if own is None or labels is None or len(own) != len(labels):
        return False
    return _are_same(own, labels) or set(own) == set(labels)


def _names_other_columns(x: object, axes: tuple[Axis, ...]) -> bool:
    if not is_frame(x) or len(axes_of(x)) < 2:
        return False
    names, curves = axes_of(x)[1].labels, axes[1].labels if len(axes) == 2 else None
    return all(isinstance(name, str) for name in names) and set(names).isdisjoint(
        [] if curves is None else curves
    )


class _Axes:
    def __init__(self, axes: tuple[Axis, ...], points: int) -> None:
        self.axes, self.points = axes, points

    def arranged(self, name: str, value: object) -> object:
        if isinstance(value, Predictors):
            require_same_labels("y", self.axes[self.points], name, axes_of(value.x)[0])
            return value
        own = axes_of(value)
        if not own:
            return value
        by_dimension = own[0].is_dimension and self.axes[0].is_dimension
        return (self._by_dimension if by_dimension else self._by_labels)(name, value, own)

    def _by_dimension(self, name: str, value: object, own: tuple[Axis, ...]) -> object:
        dims = {axis.name: axis for axis in own}
        for axis in self.axes:
            if axis.name in dims:
                require_same_labels("y", axis, name, dims[axis.name])
        wanted = [a.name for i, a in enumerate(self.axes) if name in _BY_POINT or i != self.points]
        others = dims.keys() - set(wanted)
        has_columns = name == "x" and len(others) == 1 and self.axes[self.points].name in dims
        if others and len(others) < len(dims) and not has_columns:
            raise FitError(
                f"{name} has the dimension {listed(others)}, which it cannot vary along."
            )
        return value if len(others) == len(dims) else arranged_as(value, wanted)

    def _is_laid_out_as_y(self, name: str, shape: tuple[int, ...], own: tuple[Axis, ...]) -> bool:
        """A frame x whose rows are labelled as y's columns holds predictors instead."""
        rows, columns = (_holds(self.axes[1], axis.labels) for axis in own)
        sized = all(a.labels is None or len(a.labels) == n for a, n in zip(self.axes, shape))
        return sized and (name != "x" or self.points == 0 or columns or not rows)

    def _by_labels(self, name: str, value: Any, own: tuple[Axis, ...]) -> object:
        if len(own) == len(self.axes) == 2 and self._is_laid_out_as_y(name, value.shape, own):
            for ours, theirs in zip(self.axes, own):
                require_same_labels("y", ours, name, theirs)
            return value
        # Which axis its labels belong to. Those that match none, as names may, pair by position.
        by_point = name in _BY_POINT
        others = [i for i in range(len(self.axes)) if i != self.points and name != "x"]
        place = next(
            (i for i in [self.points] * by_point + others if _holds(self.axes[i], own[0].labels)),
            None,
        )
        if place is not None or (by_point and self.points == 0):
            require_same_labels("y", self.axes[place or 0], name, own[0])
        if by_point and place not in (None, self.points) and len(own) == 1:
            return as_floats(value, name)[0].reshape(
                [-1 if i == place else 1 for i in range(len(self.axes))]
            )
        return value
