"""The gate for an array of curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitops.data.batch import Batch, Outputs, Source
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
    x: Any, y: Any, axis: int, args: tuple[Any, ...], options: Mapping[str, Any]
) -> Screened:
    """Curves along one axis of y, as a batch whose `shape` is that of the other axes."""
    parts, hidden, is_complex = read_parts(y, "y")
    ys, y_mask = (parts[..., 0], None) if is_complex else (parts, hidden)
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
    weighting = given_noise(options)

    xs, x_mask, source = _read_curves_x(materialized(x, "x"), stack)
    masks, arrays = [x_mask, None if y_mask is None else stack.flat(y_mask)], {}
    for name, values in {} if is_complex else weighting.items():
        array, mask = as_floats(values, name)
        arrays[name] = stack.spread(array, name)
        masks.append(None if mask is None else stack.spread(mask, name))
    members = np.arange(ys.size // stack.n)
    batch = Batch(xs, stack.flat(ys), noise_from(arrays), source, args)
    batch = batch.with_origin(shape=stack.outline, members=members)
    found = [mask for mask in masks if mask is not None]
    if is_complex:
        noise = {name: _with_parts(values, name, stack) for name, values in weighting.items()}
        hidden = None if hidden is None else stack.flat(hidden)
        batch, found = with_outputs(
            batch, found, stack.flat(parts), hidden, Outputs((), True), noise
        )
    return screen(batch, found, options)


def _with_parts(values: object, name: str, stack: "_Stack") -> Array:
    parts, _, is_complex = read_parts(values, name)
    if not is_complex:
        return stack.spread(parts, name)
    return np.asarray(stack.spread(parts[..., 0], name) + 1j * stack.spread(parts[..., 1], name))


class _Stack:
    def __init__(self, shape: tuple[int, ...], axis: int) -> None:
        self.shape, self.axis, self.n = shape, axis, shape[axis]
        self.outline = (*shape[:axis], *shape[axis + 1 :])

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            own in (1, full) for own, full in zip(shape, self.shape)
        )

    def flat(self, array: Array) -> Array:
        """From y's axes, and any more after them, to (members or 1, n, ...)."""
        count = len(self.shape)
        moved = np.moveaxis(array, self.axis, count - 1)
        own = moved.shape[: count - 1]
        members = self.outline if np.prod(own) > 1 else own
        return np.broadcast_to(moved, (*members, self.n, *array.shape[count:])).reshape(
            -1, self.n, *array.shape[count:]
        )

    def spread(self, array: Array, name: str) -> Array:
        """Weights or errors: one number, one a point, one a curve, or in y's own axes."""
        if array.shape == (self.n, 1) and not self.fits(array.shape):  # a column
            array = array[:, 0]
        if array.shape in ((), (self.n,)):
            return np.broadcast_to(array, (1, self.n))
        if array.shape == self.outline:
            array = np.expand_dims(array, self.axis)
        if not self.fits(array.shape):
            raise FitError(
                f"{name} has shape {array.shape}, which does not match y's, {self.shape}."
            )
        return self.flat(array)


def _read_curves_x(x: Any, stack: _Stack) -> tuple[Array, Array | None, Source]:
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
    if stack.fits(shape[:count]) and shape[stack.axis] == stack.n and len(shape) <= count + 1:
        xs, mask = as_floats(x, "x")
        xs = stack.flat(xs)
        mask = None if mask is None else any_along(np.atleast_3d(stack.flat(mask)), 2)
        one_column = xs.shape[2:] == (1,)
        return xs[:, :, 0] if one_column else xs, mask, Source(one_column=one_column)
    if shape[:1] != (stack.n,) or len(shape) > 2:
        turned = [i for i, length in enumerate(stack.shape) if shape[:1] == (length,)]
        cure = (
            f"Pass axis={turned[0]} if the curves run along that axis."
            if turned
            else "Give one x for each point."
        )
        raise FitError(
            f"x has shape {shape}, but y, of shape {stack.shape}, has curves of "
            f"length {stack.n}. {cure}"
        )
    return _common_x(x, stack)


def _common_x(x: object, stack: _Stack) -> tuple[Array, Array | None, Source]:
    xs, mask, source = read_x(x)
    if len(xs) != stack.n:
        raise FitError(
            f"x has {len(xs)} rows, but y, of shape {stack.shape}, has curves of length {stack.n}."
        )
    return xs[None], None if mask is None else mask[None], source
