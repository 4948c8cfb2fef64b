"""Read an array of curves, all of one length, into a screened batch for `each`.

One axis of y runs along the points of a curve. The other axes number the curves, and are flattened
into the members of the batch. x and the noise may be common to all curves or differ between them,
which is told from their shapes. What is common is stored once, with a first axis of length one.
"""

from collections.abc import Mapping

import numpy as np

from fitops.data.batch import Batch
from fitops.data.forms import Outputs, Source
from fitops.data.inputs.alignment import Predictors
from fitops.data.inputs.containers import materialized
from fitops.data.inputs.gate import Screened, read_x, screen
from fitops.data.inputs.numbers import HasUnits, as_floats, unwrapped
from fitops.data.inputs.outputs import read_parts, with_outputs
from fitops.data.inputs.predictors import Packed
from fitops.data.noise import given_noise, noise_from
from fitops.support.arrays import Array, any_along
from fitops.support.errors import FitError, Status


def read_stacked(
    x: object, y: object, axis: int, args: tuple[object, ...], options: Mapping[str, object]
) -> Screened:
    """Read the curves that run along `axis` of y. The other axes' shape becomes `origin.shape`."""
    parts, parts_mask, is_complex = read_parts(y, "y")
    ys, y_mask = (parts[..., 0], None) if is_complex else (parts, parts_mask)
    if ys.ndim < 2:
        raise FitError(
            f"each needs several curves, but y has shape {ys.shape}. For one, "
            "call the fitter itself."
        )
    if not -ys.ndim <= axis < ys.ndim:
        raise FitError(f"axis={axis} is out of range, since y has shape {ys.shape}.")
    if not ys.size:
        raise FitError(f"y is empty: its shape is {ys.shape}.", Status.TOO_FEW_POINTS)
    stack = _Stack(ys.shape, axis % ys.ndim)
    noise_options = given_noise(options)

    xs, x_mask, source = _read_curves_x(materialized(x, "x"), stack)
    masks, arrays = [x_mask, None if y_mask is None else stack.flat(y_mask)], {}
    for name, values in {} if is_complex else noise_options.items():
        array, mask = as_floats(values, name)
        arrays[name] = stack.spread(array, name)
        masks.append(None if mask is None else stack.spread(mask, name))
    members = np.arange(ys.size // stack.n)
    batch = Batch(xs, stack.flat(ys), noise_from(arrays), source, args)
    batch = batch.with_origin(shape=stack.batch_shape, members=members)
    row_masks = [mask for mask in masks if mask is not None]
    if is_complex:
        noise = {
            name: _spread_complex(values, name, stack) for name, values in noise_options.items()
        }
        parts_mask = None if parts_mask is None else stack.flat(parts_mask)
        batch, row_masks = with_outputs(
            batch, row_masks, stack.flat(parts), parts_mask, Outputs((), True), noise
        )
    return screen(batch, row_masks, options)


def _spread_complex(values: object, name: str, stack: "_Stack") -> Array:
    """Do as `_Stack.spread` for the noise of complex y, which may itself be complex."""
    parts, _, is_complex = read_parts(values, name)
    if not is_complex:
        return stack.spread(parts, name)
    return np.asarray(stack.spread(parts[..., 0], name) + 1j * stack.spread(parts[..., 1], name))


class _Stack:
    """The shape of y, and how to bring arrays that are laid out like y into the shape of a batch.

    `axis` runs along the `n` points of a curve, and `batch_shape` is the shape of the other axes.
    """

    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        self.shape, self.axis, self.n = shape, axis, shape[axis]
        self.batch_shape = (*shape[:axis], *shape[axis + 1 :])

    def broadcasts(self, shape: tuple[int, ...]) -> bool:
        """Return whether `shape` has as many axes as y, each of y's length or of length one."""
        return len(shape) == len(self.shape) and all(
            length in (1, full) for length, full in zip(shape, self.shape)
        )

    def flat(self, array: Array) -> Array:
        """Reshape an array with y's axes, and any more after them, to (members or 1, n, ...)."""
        count = len(self.shape)
        moved = np.moveaxis(array, self.axis, count - 1)
        leading = moved.shape[: count - 1]
        members = self.batch_shape if np.prod(leading) > 1 else leading
        return np.broadcast_to(moved, (*members, self.n, *array.shape[count:])).reshape(
            -1, self.n, *array.shape[count:]
        )

    def spread(self, array: Array, name: str) -> Array:
        """Bring weights, errors or their mask to shape (members or 1, n).

        They may be one number, one for each point, one for each curve, or have y's axes. If there
        are as many curves as points, a flat array means one for each point.
        """
        if array.shape == (self.n, 1) and not self.broadcasts(array.shape):  # a column
            array = array[:, 0]
        if array.shape in ((), (self.n,)):
            return np.broadcast_to(array, (1, self.n))
        if array.shape == self.batch_shape:
            array = np.expand_dims(array, self.axis)
        if not self.broadcasts(array.shape):
            raise FitError(
                f"{name} has shape {array.shape}, which does not match y's, {self.shape}."
            )
        return self.flat(array)


def _read_curves_x(x: object, stack: _Stack) -> tuple[Array, Array | None, Source]:
    """Return x in shape (members or 1, n[, columns]), a mask of its rows or None, and its source.

    Each curve has its own x if x has y's axes, with any columns after them. Otherwise x is common.
    """
    if isinstance(x, Packed | Predictors):
        return _common_x(x.x if isinstance(x, Predictors) else x, stack)
    try:
        shape = x.shape if hasattr(x, "shape") else unwrapped(x, "x")[0].shape
    except HasUnits:
        raise
    except FitError:
        raise FitError(
            "x has rows of different lengths, but all the curves in y have one length."
        ) from None
    count = len(stack.shape)
    if stack.broadcasts(shape[:count]) and shape[stack.axis] == stack.n and len(shape) <= count + 1:
        xs, mask = as_floats(x, "x")
        xs = stack.flat(xs)
        mask = None if mask is None else any_along(np.atleast_3d(stack.flat(mask)), 2)
        one_column = xs.shape[2:] == (1,)
        return xs[:, :, 0] if one_column else xs, mask, Source(one_column=one_column)
    if shape[:1] != (stack.n,) or len(shape) > 2:
        matching_axes = [i for i, length in enumerate(stack.shape) if shape[:1] == (length,)]
        cure = (
            f"Pass axis={matching_axes[0]} if the curves run along that axis."
            if matching_axes
            else "Give one x for each point."
        )
        raise FitError(
            f"x has shape {shape}, but y, of shape {stack.shape}, has curves of "
            f"length {stack.n}. {cure}"
        )
    return _common_x(x, stack)


def _common_x(x: object, stack: _Stack) -> tuple[Array, Array | None, Source]:
    """Do as `_read_curves_x`, for an x that all curves share."""
    xs, mask, source = read_x(x)
    if len(xs) != stack.n:
        raise FitError(
            f"x has {len(xs)} rows, but y, of shape {stack.shape}, has curves of length {stack.n}."
        )
    return xs[None], None if mask is None else mask[None], source
