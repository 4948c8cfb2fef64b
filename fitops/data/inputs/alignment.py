"""Check that labelled arguments, such as pandas and xarray objects, line up with each other.

Rows are always paired by position, and never reordered by label. So two arguments that both have
labels on an axis must have the same ones in the same order, or the call is refused. `row_labels`
checks this for a single fit.

For `each`, y has one axis of points and others that number the curves. `aligned` uses labels to
find which is which, and which axis each other argument lies along. Where labels and shapes suggest
different answers, the labels decide.
"""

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

_BY_POINT = ("x", "on", *BY_ROW)  # the arguments that may vary from point to point of a curve


class Predictors(NamedTuple):
    """Marks x as a table of predictors that all curves share, even if it has the shape of y."""

    x: object


def row_labels(**arguments: object) -> tuple[str, Axis] | None:
    """Check that all arguments with labelled rows have the same labels, in the same order.

    Return the name and the first axis of the first such argument, or None if there is none.
    """
    first = None
    for name, value in arguments.items():
        axes = () if type(value) is np.ndarray else axes_of(value)
        if axes and axes[0].labels is not None:
            if first:
                require_same_labels(*first, name, axes[0])
            first = first or (name, axes[0])
    return first


def require_same_outputs(y: object, noise: Mapping[str, object]) -> None:
    """Raise FitError unless the last axis of any labelled noise has y's columns, in order."""
    for name, value in noise.items():
        y_axes, noise_axes = axes_of(y), axes_of(value)
        if len(y_axes) == 2 and noise_axes:
            require_same_labels("y", y_axes[1], name, noise_axes[-1])


def require_same_labels(first: str, reference: Axis, name: str, axis: Axis) -> None:
    """Raise FitError, with a cure, if two axes both have labels and these differ.

    `reference` belongs to the argument called `first`, and `axis` to the one called `name`.
    """
    expected, actual = reference.labels, axis.labels
    if expected is None or actual is None or _are_same(expected, actual):
        return
    by_position = f"by position with {name}.{'values' if is_lazy(actual) else 'to_numpy()'}"
    cure = f"Pair them {by_position}."
    if (
        hasattr(actual, "is_unique")
        and not (is_lazy(actual) or is_lazy(expected))
        and actual.is_unique
    ):
        wanted = reference.spelled(first)
        keyword = "columns=" * (axis.name == "columns")
        argument = f"{{{axis.name!r}: {wanted}}}" if axis.is_dimension else keyword + wanted
        cure = f"Pair them by label with {name}.reindex({argument}), or {by_position}."
    raise FitError(f"The indexes of {first} and {name} differ. {cure}")


def _are_same(first: Any, second: Any) -> bool:
    """Return whether two sequences of labels are equal, in order.

    Those of different lengths count as equal, since the check of lengths has a better message.
    """
    if is_lazy(first) or is_lazy(second):
        return have_same_index(first, second)
    if len(first) != len(second):
        return True
    both_indexes = hasattr(first, "equals") and hasattr(second, "equals")
    return bool(first.equals(second) if both_indexes else list(first) == list(second))


def along_y(x: Any, y: object) -> object:
    """Transpose an xarray x so that the dimension of a 1-D xarray y comes first.

    Every other x is returned as it is.
    """
    if not is_from("xarray", x):
        return x
    y_dims, x_dims = ([a.name for a in axes_of(v) if a.is_dimension] for v in (y, x))
    return x.transpose(*y_dims, ...) if len(y_dims) == 1 and y_dims[0] in x_dims[1:] else x


class Aligned(NamedTuple):
    """The arguments of `each`, with labelled ones arranged as y is."""

    x: object
    axis: int  # the axis of y that runs along the points of a curve
    options: dict[str, object]


def aligned(x: object, y: object, axis: int | str | None, options: Mapping[str, object]) -> Aligned:
    """Find y's axis of points for `each`, then check x and the options against y's labels."""
    axes = axes_of(y)
    position = _axis_of_points(axis, x, axes)
    if position == 0 and _names_other_columns(x, axes):
        x = Predictors(x)
    if not axes or not -len(axes) <= position < len(axes) or len(axes) < 2:
        row_labels(x=x.x if isinstance(x, Predictors) else x, **given_noise(options))
        return Aligned(x, position, dict(options))
    y_axes = _AxesOfY(axes, position % len(axes))

    def arranged(name: str, value: object) -> object:
        if isinstance(value, Mapping):
            return valmap(lambda item: arranged(name, item), value)
        return y_axes.arranged(name, value)

    return Aligned(arranged("x", x), position, {k: arranged(k, v) for k, v in options.items()})


def _axis_of_points(axis: int | str | None, x: object, axes: tuple[Axis, ...]) -> int:
    """Return y's axis of points: `axis` if given, else the one that x is labelled by, else -1."""
    dims, x_axes = [a.name for a in axes if a.is_dimension], axes_of(x)
    if not (axis is None or isinstance(axis, str) or hasattr(axis, "__index__")):
        raise FitError(f"axis must be one axis, not {axis!r}. For a stack of images, leave it out.")
    if isinstance(axis, str):
        if axis not in dims:
            raise FitError(f"axis must be a number, or one of y's dimensions: {listed(dims)}.")
        axis = dims.index(axis)
    found = [i for i, dim in enumerate(dims) if dim in [a.name for a in x_axes]]
    if not dims and len(x_axes) < 2:
        labels = x_axes[0].labels if x_axes else as_labels(x)
        found = [i for i, a in enumerate(axes) if _has_labels(a, labels)]
    if len(found) != 1 or len(axes) < 2:
        return -1 if axis is None else axis
    if axis is not None and axis % len(axes) != found[0] and dims:
        raise FitError(f"x lies along y's dimension {dims[found[0]]!r}, but axis is another.")
    return found[0] if axis is None else axis


def _has_labels(axis: Axis, labels: Any) -> bool:
    """Return whether the axis has exactly these labels, in any order."""
    axis_labels = axis.labels
    if axis_labels is None or labels is None or len(axis_labels) != len(labels):
        return False
    return _are_same(axis_labels, labels) or set(axis_labels) == set(labels)


def _names_other_columns(x: object, axes: tuple[Axis, ...]) -> bool:
    """Return whether x is a frame whose columns are all named by strings that y's are not."""
    if not is_frame(x) or len(axes_of(x)) < 2:
        return False
    names, curves = axes_of(x)[1].labels, axes[1].labels if len(axes) == 2 else None
    return all(isinstance(name, str) for name in names) and set(names).isdisjoint(
        [] if curves is None else curves
    )


class _AxesOfY:
    """The labelled axes of y, of which number `points` runs along a curve."""

    def __init__(self, axes: tuple[Axis, ...], points: int) -> None:
        self.axes, self.points = axes, points

    def arranged(self, name: str, value: object) -> object:
        """Check an argument's labels against y's, and return it ready to be paired by position."""
        if isinstance(value, Predictors):
            require_same_labels("y", self.axes[self.points], name, axes_of(value.x)[0])
            return value
        value_axes = axes_of(value)
        if not value_axes:
            return value
        by_dimension = value_axes[0].is_dimension and self.axes[0].is_dimension
        return (self._by_dimension if by_dimension else self._by_labels)(name, value, value_axes)

    def _by_dimension(self, name: str, value: object, value_axes: tuple[Axis, ...]) -> object:
        """Match an xarray to an xarray y by the names of dimensions, and put them in y's order.

        One that has none of the dimensions that it may vary along is returned as it is. x may have
        one dimension that y lacks, for its columns.
        """
        dims = {axis.name: axis for axis in value_axes}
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

    def _is_laid_out_as_y(
        self, name: str, shape: tuple[int, ...], value_axes: tuple[Axis, ...]
    ) -> bool:
        """Return whether a 2-D argument has a value for each value of a 2-D y.

        A frame x whose rows are labelled as y's columns holds predictors instead.
        """
        # Both of the argument's axes are compared with y's columns.
        rows_match, columns_match = (_has_labels(self.axes[1], axis.labels) for axis in value_axes)
        same_shape = all(a.labels is None or len(a.labels) == n for a, n in zip(self.axes, shape))
        return same_shape and (name != "x" or self.points == 0 or columns_match or not rows_match)

    def _by_labels(self, name: str, value: Any, value_axes: tuple[Axis, ...]) -> object:
        """Match an argument to y by the labels themselves, where dimensions have no names."""
        if len(value_axes) == len(self.axes) == 2 and self._is_laid_out_as_y(
            name, value.shape, value_axes
        ):
            for y_axis, value_axis in zip(self.axes, value_axes):
                require_same_labels("y", y_axis, name, value_axis)
            return value
        # Find the axis of y that has the argument's labels. If none has, it pairs by position; but
        # if both it and y have the points on their first axis, those labels must agree.
        by_point = name in _BY_POINT
        others = [i for i in range(len(self.axes)) if i != self.points and name != "x"]
        matched = next(
            (
                i
                for i in [self.points] * by_point + others
                if _has_labels(self.axes[i], value_axes[0].labels)
            ),
            None,
        )
        if matched is not None or (by_point and self.points == 0):
            require_same_labels("y", self.axes[matched or 0], name, value_axes[0])
        if by_point and matched not in (None, self.points) and len(value_axes) == 1:
            # It has one value for each curve. Giving it y's axes keeps it from being read by point.
            return as_floats(value, name)[0].reshape(
                [-1 if i == matched else 1 for i in range(len(self.axes))]
            )
        return value
