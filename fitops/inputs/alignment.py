"""Under `each`, labelled arguments must agree with labelled y on every axis that they share."""

from collections.abc import Mapping
from typing import Any

from toolz import valmap

from fitops.errors import FitError, listed
from fitops.inputs.gate import require_equal_indexes, require_same_index
from fitops.noise import KINDS, given_noise


def aligned(
    x: Any, y: Any, axis: int | str, options: Mapping[str, Any]
) -> tuple[Any, int, dict[str, Any]]:
    """x, the axis and the options, with any xarray among them arranged as y is."""
    dims = getattr(y, "dims", ())
    if isinstance(axis, str):
        if axis not in dims:
            raise FitError(f"axis must be a number, or one of y's dimensions: {listed(dims)}.")
        axis = dims.index(axis)
    position = int(axis)
    if not (dims or hasattr(y, "iloc")):
        require_same_index(x=x, **given_noise(options))
    if not (dims or hasattr(y, "iloc")) or y.ndim < 2 or not -y.ndim <= position < y.ndim:
        return x, position, dict(options)
    axes = _Axes(y, position % y.ndim)

    def arranged(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return valmap(lambda own: arranged(name, own), value)
        return axes.arranged(name, value, by_point=name in ("x", "on", *KINDS))

    return (
        arranged("x", x),
        position,
        {name: arranged(name, value) for name, value in options.items()},
    )


class _Axes:
    def __init__(self, y: Any, axis: int) -> None:
        self.axis, self.dims = axis, getattr(y, "dims", ())
        self.indexes = [y.indexes.get(dim) for dim in self.dims] if self.dims else y.axes

    def arranged(self, name: str, value: Any, by_point: bool) -> Any:
        if hasattr(value, "dims") and self.dims:
            return self._by_dimension(name, value, by_point)
        if hasattr(value, "iloc"):
            return self._by_index(name, value, by_point)
        return value

    def _require_equal(self, axis: int, name: str, index: Any) -> None:
        if index is not None and self.indexes[axis] is not None:
            require_equal_indexes([("y", self.indexes[axis]), (name, index)])

    def _by_dimension(self, name: str, value: Any, by_point: bool) -> Any:
        for axis, dim in enumerate(self.dims):
            self._require_equal(axis, name, value.indexes.get(dim))
        wanted = [dim for axis, dim in enumerate(self.dims) if by_point or axis != self.axis]
        if not value.dims or not set(value.dims) <= set(wanted):
            return value
        return (
            value.expand_dims([dim for dim in wanted if dim not in value.dims])
            .transpose(*wanted)
            .data
        )

    def _by_index(self, name: str, value: Any, by_point: bool) -> Any:
        if (
            value.shape == tuple(len(index) for index in self.indexes if index is not None)
            and value.ndim == 2
        ):
            for axis, index in enumerate(value.axes):
                self._require_equal(axis, name, index)
            return value
        # Which axis its labels belong to. Those that match none, as names may, pair by position.
        order = [self.axis] * by_point + [
            i for i in range(len(self.indexes)) if i != self.axis and name != "x"
        ]
        own = next(
            (
                i
                for i in order
                if self.indexes[i] is not None
                and len(self.indexes[i]) == len(value)
                and self.indexes[i].isin(value.index).all()
            ),
            None,
        )
        if own is not None or (by_point and self.axis == 0):
            self._require_equal(own or 0, name, value.index)
        if by_point and own not in (None, self.axis) and value.ndim == 1:
            return value.to_numpy().reshape(
                [-1 if i == own else 1 for i in range(len(self.indexes))]
            )
        return value
