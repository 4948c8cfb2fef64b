"""Read the points at which a finished fit is to predict.

The new x is read to match the x that was fitted, which a result remembers as its `Domain`: a
frame's columns are matched by name, and a tuple of predictors is packed as it was then. The points
become a `Batch` whose y is NaN. They are not screened, so a NaN among them is no error.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np

from fitops.data.batch import Batch, Origin
from fitops.data.forms import Domain, Source
from fitops.data.inputs import containers
from fitops.data.inputs.gate import read_x
from fitops.data.inputs.numbers import NotNumbers, as_floats
from fitops.data.inputs.outputs import as_cells
from fitops.data.inputs.predictors import Packed
from fitops.data.noise import given_noise, is_absolute, noise_from
from fitops.support.arrays import Array
from fitops.support.errors import FitError, listed


def read_points(
    x: object, domain: Domain, shape: tuple[int, ...], by_row: bool = False
) -> tuple[Batch, tuple[int, ...]]:
    """Return the points as a batch, and the shape that their predictions are to have.

    `shape` is that of the result's members, and is () for a single fit. x is common to all members,
    unless its shape is `shape` followed by an axis of points. With `by_row`, as for rolling
    windows, x may also have exactly `shape`, which means one point for each member.
    """
    xs, source = _as_numbers(containers.materialized(x, "x"), domain)
    columns = () if domain.columns is None else (len(domain.columns),)
    if columns and xs.shape[-1:] != columns and not source.refusal:
        raise FitError(f"This fit needs x with {columns[0]} columns, but x has shape {xs.shape}.")
    if source.refusal:
        columns = ()
    points_shape = xs.shape[: xs.ndim - len(columns)]
    size = math.prod(shape)
    per_member = bool(shape) and (points_shape[:-1] == shape or (by_row and points_shape == shape))
    per_member = per_member and points_shape != domain.packed
    # A common x of shape (n, 1) is a single column, and gets n predictions.
    if not per_member and not columns and points_shape[1:] == (1,):
        points_shape = points_shape[:1]
    xs = xs.reshape(
        size if per_member else 1,
        xs.size // ((size if per_member else 1) * (*columns, 1)[0]),
        *columns,
    )
    y = np.broadcast_to(np.nan, (size, xs.shape[1]))
    rows = np.arange(size)[:, None] if per_member and source.original is not None else None
    points, points_shape = (
        Batch(xs, y, source=source, origin=Origin(rows)),
        points_shape if per_member else shape + points_shape,
    )
    if domain.outputs:
        return as_cells(points, domain.outputs), (*points_shape, domain.outputs.cells)
    return points, points_shape


def _as_numbers(x: object, domain: Domain) -> tuple[Array, Source]:
    """Return x as floats, with any columns on the last axis, and the form that it came in."""
    source = Source(one_column=domain.one_column, packed=domain.packed)
    if type(x) is np.ndarray and x.dtype.kind == "f" and domain.packed is None:
        return x.astype(float, copy=False), source
    if domain.packed is not None and _is_packed(x, len(domain.columns or "x")):
        packed = Packed.of(x)
        return packed.columns.reshape(*packed.shape, *[len(x)] * (len(x) > 1)), source
    if containers.is_frame(x):
        xs, _, given = read_x(_matching_columns(x, domain.names) if domain.names else x)
        if domain.columns is None and xs.ndim == 2:
            raise FitError(
                f"This fit needs one column of x, but x has {listed(given.names or ())}."
            )
        return xs, given._replace(one_column=domain.one_column, packed=domain.packed)
    if domain.columns and domain.names and _is_labelled_row(x, domain.names):
        x = [x[name] for name in domain.names]
    try:
        return as_floats(x, "x")[0], source
    except NotNumbers:  # text or dates, which a plain fitted function gets as they are
        xs, _, given = read_x(x)
        return xs, given._replace(one_column=domain.one_column)


def _is_packed(x: object, count: int) -> TypeGuard[Sequence[object]]:
    """Return whether x is `count` predictors: a list or tuple of them, or a stack of grids."""
    if isinstance(x, list | tuple):
        return len(x) == count
    return type(x) is np.ndarray and x.ndim > 2 and len(x) == count


def _is_labelled_row(x: object, names: tuple[str, ...]) -> TypeGuard[Mapping[str, object]]:
    """Return whether x is one row of a frame: a Series that has all the `names` in its index."""
    axes = containers.axes_of(x)
    return len(axes) == 1 and not axes[0].is_dimension and set(names) <= set(axes[0].labels)


def _matching_columns(table: object, names: tuple[str, ...]) -> object:
    """Return the frame's columns that have these names, in this order. All must be present."""
    found = {str(column): column for column in containers.column_names(table)}
    if missing := [repr(name) for name in names if name not in found]:
        raise FitError(
            f"x lacks the column {listed(missing)}, which this fit was made with. "
            "To match columns by position, pass np.asarray(x)."
        )
    return containers.with_columns(table, [found[name] for name in names])


def with_reading_noise(
    points: Batch, points_shape: tuple[int, ...], weighting: str | None, **options: object
) -> Batch:
    """Return the points with the noise of new readings there, for a prediction interval or inverse.

    `options` hold the user's `weights` or `yerr`, which must broadcast to `points_shape`, from
    `read_points`. `weighting` is the keyword that the fit was made with. After an unweighted fit a
    new reading has weight 1 by default, but a weighted fit cannot guess its noise.
    """
    given = given_noise(options)
    wanted = "yerr" if is_absolute(weighting) else weighting
    if (weighting and not given) or (is_absolute(weighting) and wanted not in given):
        raise FitError(f"This fit was made with {weighting}, so give the new readings' {wanted}=.")
    ((name, value),) = (given or {"weights": 1.0}).items()
    values = as_floats(value, name)[0]
    if not ((values > 0) & (values < np.inf)).all():
        raise FitError(f"The new readings' {name} must be positive and finite.")
    try:
        if points.source.outputs and points.source.outputs.is_complex and values.ndim:
            values = values.repeat(2, axis=-1) if points.source.outputs.shape else values[..., None]
        values = (
            values[:, 0]
            if values.shape == (*points_shape, 1) and len(points_shape) == 1
            else values
        )
        values = np.broadcast_to(values, points_shape).reshape(points.y.shape)
    except ValueError:
        raise FitError(
            f"{name} has shape {values.shape}, which does not match {points_shape}."
        ) from None
    return points._replace(noise=noise_from({name: values}))
