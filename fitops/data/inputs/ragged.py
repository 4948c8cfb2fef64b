"""Read a list of curves that cannot be stacked into one array, for `each`.

Such curves differ in length, or have labels of their own. Each passes through the input gate
(`gate.py`) by itself. They are then joined end to end into a *table*, a batch of one member that
holds all the rows, which the caller cuts into segments by their lengths.
"""

from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any, TypeGuard

import numpy as np
from toolz import merge_with

from fitops.data.inputs.containers import axes_of, is_frame
from fitops.data.inputs.dask_arrays import as_masked
from fitops.data.inputs.gate import Screened, read_rows
from fitops.data.noise import given_noise
from fitops.support.arrays import Array
from fitops.support.errors import FitError


def is_ragged(x: object, y: Any) -> bool:
    """Return whether y is a sequence of curves that must be read one by one.

    They must if they differ in length or have labels that stacking would lose, if y is an array of
    objects, or if x is a list of frames.
    """
    object_array = isinstance(y, np.ndarray) and y.dtype == object and y.ndim == 1
    if (
        not (object_array or isinstance(y, list | tuple))
        or not len(y)
        or not all(map(_is_column, y))
    ):
        return False
    x_is_frames = isinstance(x, list | tuple) and len(x) > 0 and is_frame(x[0])
    one_dimensional = getattr(y[0], "ndim", 1) == 1
    labelled = one_dimensional and any(
        axes_of(curve) for curve in y if type(curve) is not np.ndarray
    )
    return object_array or x_is_frames or labelled or len(set(map(len, y))) > 1


def _is_column(value: object) -> TypeGuard[Collection[object]]:
    """Return whether the value has rows, unlike a number or a string."""
    sized = hasattr(value, "__len__") and not isinstance(value, str)
    return sized and getattr(value, "ndim", 1) > 0


def read_ragged(
    x: object, y: Any, args: tuple[object, ...], options: Mapping[str, object]
) -> tuple[Screened, Array]:
    """Return all the curves end to end in one screened table, and each one's number of rows."""
    given = {"x": x, **given_noise(options)}
    by_curve = {name: _split_by_curve(values, name, y) for name, values in given.items()}
    curves = []
    for i, curve_y in enumerate(y):
        arguments = {name: values[i] for name, values in by_curve.items()}
        try:
            curves.append(
                read_rows(arguments.pop("x"), curve_y, args, {**options, **arguments}, first_row=0)
            )
        except FitError as error:
            raise FitError(f"In curve {i}: {error}", error.status) from None
        curves[-1].batch.require_numbers()
    if len({curve.batch.columns for curve in curves if curve.batch.n}) > 1:
        raise FitError("Every curve must have the same columns in x.")
    return _end_to_end(curves), np.array([curve.batch.n for curve in curves])


def as_tables(y: object, noise: Mapping[str, object]) -> tuple[list[Array], dict[str, list[Array]]]:
    """Split y of shape (curves, rows, outputs), and its noise, into a 2-D array for each curve.

    The noise is first broadcast to the shape of y. The lists are for `read_ragged`.
    """
    whole = as_masked(y, "y")

    def tables(values: Array) -> list[Array]:
        by_row = values.shape == whole.shape[1:2]
        return list((values[:, None] if by_row else values) * np.ones(whole.shape))

    return list(whole), {name: tables(as_masked(given, name)) for name, given in noise.items()}


def _split_by_curve(values: object, name: str, y: Collection[Sized]) -> list[object]:
    """Return an argument as a list with an item for each curve of y.

    A number is shared by all curves. So is a column as long as every curve, unless it is a list
    with a column for each curve. Anything else must have an item for each curve already.
    """
    if not _is_column(values):
        return [values] * len(y)
    nested = isinstance(values, list | tuple) and all(map(_is_column, values))
    if {len(values)} == set(map(len, y)) and not (nested and len(values) == len(y)):
        return [values] * len(y)
    if len(values) != len(y):
        raise FitError(
            f"y holds {len(y)} separate curves, so {name} must be a list of {len(y)} too."
        )
    return list(values)


def _end_to_end(curves: list[Screened]) -> Screened:
    """Join screened batches of one into a table, whose rows keep their numbers in their curves."""
    nonempty = [curve for curve in curves if curve.batch.n] or curves[:1]
    batches = [curve.batch for curve in nonempty]

    def joined(arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, axis=1)

    def flags(field: str) -> Array | None:
        by_curve = [getattr(curve, field) for curve in nonempty]
        if all(rows is None for rows in by_curve):
            return None
        return np.hstack(
            [
                np.zeros(b.y.shape, bool) if rows is None else rows
                for b, rows in zip(batches, by_curve)
            ]
        )

    x, y = map(joined, zip(*(batch[:2] for batch in batches)))
    noise_arrays = merge_with(joined, *(batch.noise.arrays() for batch in batches))
    first = batches[0]
    table = first._replace(
        x=x,
        y=y,
        noise=first.noise.with_arrays(noise_arrays),
        source=first.source._replace(original=None, row_labels=None),
    ).with_origin(
        rows=np.hstack(
            [np.arange(b.n)[None] if b.origin.rows is None else b.origin.rows for b in batches]
        ),
        shape=(len(curves),),
    )
    complaint = next(filter(None, (curve.complaint for curve in nonempty)), "")
    return Screened(table, flags("omitted"), flags("invalid"), complaint)
