"""Read x that is given as `curve_fit` and `np.meshgrid` have it: one array for each predictor.

Each array has the shape of y, or broadcasts to it, so y may be an image and x its two grids of
coordinates. The arrays are *packed* as the columns of one table, and y and its noise are flattened
to match. The original shape is kept, so that a model can be given a tuple again.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from fitops.data.inputs.alignment import row_labels
from fitops.data.inputs.containers import shape_of
from fitops.data.inputs.dask_arrays import as_masked
from fitops.data.inputs.numbers import as_floats
from fitops.data.noise import given_noise
from fitops.support.arrays import Array, any_along


class Packed(NamedTuple):
    """Arrays of predictors as the columns of one table."""

    columns: Array  # (rows, predictors)
    mask: Array | None  # (rows,): the rows in which any predictor is masked
    shape: tuple[int, ...]  # the shape that the arrays broadcast to, before they were flattened

    @classmethod
    def of(cls, arrays: Iterable[object]) -> "Packed":
        """Broadcast the arrays together and pack them. Labels on their rows must agree."""
        row_labels(**{f"x[{j}]": array for j, array in enumerate(arrays)})
        floats, masks = zip(*(as_floats(array, f"x[{j}]") for j, array in enumerate(arrays)))
        floats = np.broadcast_arrays(*floats)
        flags = [
            np.broadcast_to(mask, floats[0].shape).ravel() for mask in masks if mask is not None
        ]
        mask = any_along(np.array(flags), 0) if flags else None
        return cls(np.stack(floats, axis=-1).reshape(-1, len(floats)), mask, floats[0].shape)


def holds_predictors(x: object, shape: tuple[int, ...]) -> TypeGuard[Sequence[object]]:
    """Return whether x is a sequence of arrays that together broadcast to `shape`.

    With n items of n values each, x could equally be a table of rows. It is taken for one, unless
    it is a tuple of several arrays.
    """
    if not (isinstance(x, list | tuple) or (type(x) is np.ndarray and len(shape) > 1)) or not shape:
        return False
    if len(shape_of(x)) != len(shape) + 1 or not len(x) > 0:
        return False
    square = len(shape) == 1 and len(x) == shape[0]
    if square and (len(x) == 1 or isinstance(x[0], list | tuple) or isinstance(x, list)):
        return False
    broadcasts = all(
        len(item_shape := shape_of(item)) == len(shape)
        and all(k in (1, n) for k, n in zip(item_shape, shape))
        for item in x
    )
    return broadcasts and np.broadcast_shapes(*map(shape_of, x)) == shape


def flattened(
    x: object, y: object, options: dict[str, object], kept_axes: int = 0
) -> tuple[object, object, dict[str, object]]:
    """If x holds predictors, return it `Packed`, with y and the noise flattened to match.

    Otherwise return all three as they are. The first `kept_axes` axes of y number separate curves,
    and are not flattened.
    """
    shape = shape_of(y)[kept_axes:] if isinstance(x, list | tuple | np.ndarray) else ()
    if not holds_predictors(x, shape):
        return x, y, options
    if not kept_axes:
        row_labels(**{"y": y, "x[0]": x[0]})
    if len(shape) == 1:
        return Packed.of(x), y, options

    def flat(values: object, name: str) -> object:
        given_shape = shape_of(values)
        is_image = given_shape[-len(shape) :] == shape
        return (
            as_masked(values, name).reshape(*given_shape[: -len(shape)], -1) if is_image else values
        )

    noise = {name: flat(values, name) for name, values in given_noise(options).items()}
    return Packed.of(x), flat(y, "y"), {**options, **noise}


def flattened_curves(
    x: object, y: object, options: dict[str, object]
) -> tuple[object, object, dict[str, object]]:
    """Do as `flattened` for `each`, where the leading axes of y number the curves.

    A list with one item for each curve holds each curve's own x, and is left as it is.
    """
    y_shape, x_shape = shape_of(y), shape_of(x)
    if (
        not isinstance(x, list | tuple)
        or not 2 <= len(x_shape) <= len(y_shape)
        or len(x) == y_shape[0]
    ):
        return x, y, options
    return flattened(x, y, options, len(y_shape) - len(x_shape) + 1)
