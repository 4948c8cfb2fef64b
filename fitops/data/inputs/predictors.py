"""x as `curve_fit` and `np.meshgrid` have it: a tuple of arrays, each of y's shape."""

from typing import Any, NamedTuple

import numpy as np

from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.containers import shape_of
from fitops.data.inputs.dask_arrays import as_masked
from fitops.data.inputs.numbers import as_floats
from fitops.data.noise import given_noise
from fitops.support.arrays import Array, any_along


class Packed(NamedTuple):
    """Such arrays as the columns of a table, with the shape that each of them had."""

    columns: Array
    mask: Array | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, arrays: Any) -> "Packed":
        row_labels(**{f"x[{j}]": array for j, array in enumerate(arrays)})
        floats, masks = zip(*(as_floats(array, f"x[{j}]") for j, array in enumerate(arrays)))
        floats = np.broadcast_arrays(*floats)
        flags = [
            np.broadcast_to(mask, floats[0].shape).ravel() for mask in masks if mask is not None
        ]
        mask = any_along(np.array(flags), 0) if flags else None
        return cls(np.stack(floats, axis=-1).reshape(-1, len(floats)), mask, floats[0].shape)


def holds_predictors(x: Any, shape: tuple[int, ...]) -> bool:
    """Whether x is several arrays of this shape. A square list of lists is rows, as ever."""
    if not (isinstance(x, list | tuple) or (type(x) is np.ndarray and len(shape) > 1)) or not shape:
        return False
    if len(shape_of(x)) != len(shape) + 1 or not len(x) > 0:
        return False
    square = len(shape) == 1 and len(x) == shape[0]
    if square and (len(x) == 1 or isinstance(x[0], list | tuple) or isinstance(x, list)):
        return False
    open_grid = all(
        len(own := shape_of(a)) == len(shape) and all(k in (1, n) for k, n in zip(own, shape))
        for a in x
    )
    return open_grid and np.broadcast_shapes(*map(shape_of, x)) == shape


def flattened(
    x: object, y: Any, options: dict[str, object], kept_axes: int = 0
) -> tuple[object, object, dict[str, object]]:
    """With a tuple of predictors packed, and an image and its noise as one row after another."""
    shape = shape_of(y)[kept_axes:] if isinstance(x, list | tuple | np.ndarray) else ()
    if not holds_predictors(x, shape):
        return x, y, options
    if not kept_axes:
        row_labels(**{"y": y, "x[0]": x[0]})  # type: ignore[index]
    if len(shape) == 1:
        return Packed.of(x), y, options

    def flat(values: object, name: str) -> object:
        own = shape_of(values)
        is_image = own[-len(shape) :] == shape
        return as_masked(values, name).reshape(*own[: -len(shape)], -1) if is_image else values

    noise = {name: flat(values, name) for name, values in given_noise(options).items()}
    return Packed.of(x), flat(y, "y"), {**options, **noise}


def flattened_curves(
    x: Any, y: Any, options: dict[str, object]
) -> tuple[object, object, dict[str, object]]:
    """For `each`, where a list with one item for each curve is still each curve's own x."""
    whole, own = shape_of(y), shape_of(x)
    if not isinstance(x, list | tuple) or not 2 <= len(own) <= len(whole) or len(x) == whole[0]:
        return x, y, options
    return flattened(x, y, options, len(whole) - len(own) + 1)
