"""Read the points at which a result is to predict."""

import math
from typing import Any

import numpy as np

from fitops.data.batch import Batch, Domain, Origin, Source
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
    """The points as a batch, and the shape that their predictions are to have.

    x is common to all members, unless its shape is the batch's followed by the points'; or, with
    `by_row`, exactly the batch's.
    """
    xs, source = _as_numbers(containers.materialized(x, "x"), domain)
    columns = () if domain.columns is None else (len(domain.columns),)
    if columns and xs.shape[-1:] != columns and not source.refusal:
        raise FitError(f"This fit needs x with {columns[0]} columns, but x has shape {xs.shape}.")
    if source.refusal:
        columns = ()
    outline = xs.shape[: xs.ndim - len(columns)]
    size = math.prod(shape)
    own = bool(shape) and (outline[:-1] == shape or (by_row and outline == shape))
    own = own and outline != domain.packed
    if not own and not columns and outline[1:] == (1,):
        outline = outline[:1]
    xs = xs.reshape(
        size if own else 1, xs.size // ((size if own else 1) * (*columns, 1)[0]), *columns
    )
    y = np.broadcast_to(np.nan, (size, xs.shape[1]))
    rows = np.arange(size)[:, None] if own and source.original is not None else None
    points, outline = (
        Batch(xs, y, source=source, origin=Origin(rows)),
        outline if own else shape + outline,
    )
    if domain.outputs:
        return as_cells(points, domain.outputs), (*outline, domain.outputs.cells)
    return points, outline


def _as_numbers(x: Any, domain: Domain) -> tuple[Array, Source]:
    source = Source(one_column=domain.one_column, packed=domain.packed)
    if type(x) is np.ndarray and x.dtype.kind == "f" and domain.packed is None:
        return x.astype(float, copy=False), source
    if domain.packed is not None and _is_packed(x, len(domain.columns or "x")):
        packed = Packed.of(x)
        return packed.columns.reshape(*packed.shape, *[len(x)] * (len(x) > 1)), source
    if containers.is_frame(x):
        xs, _, own = read_x(_matching_columns(x, domain.names) if domain.names else x)
        if domain.columns is None and xs.ndim == 2:
            raise FitError(f"This fit needs one column of x, but x has {listed(own.names or ())}.")
        return xs, own._replace(one_column=domain.one_column, packed=domain.packed)
    if domain.columns and domain.names and _is_labelled_row(x, domain.names):
        x = [x[name] for name in domain.names]
    try:
        return as_floats(x, "x")[0], source
    except NotNumbers:  # text or dates, which a plain fitted function gets as they are
        xs, _, own = read_x(x)
        return xs, own._replace(one_column=domain.one_column)


def _is_packed(x: Any, count: int) -> bool:
    is_grid = type(x) is np.ndarray and x.ndim > 2
    return (isinstance(x, list | tuple) or is_grid) and len(x) == count


def _is_labelled_row(x: object, names: tuple[str, ...]) -> bool:
    axes = containers.axes_of(x)
    return len(axes) == 1 and not axes[0].is_dimension and set(names) <= set(axes[0].labels)


def _matching_columns(table: object, names: tuple[str, ...]) -> object:
    found = {str(column): column for column in containers.column_names(table)}
    if missing := [repr(name) for name in names if name not in found]:
        raise FitError(
            f"x lacks the column {listed(missing)}, which this fit was made with. "
            "To match columns by position, pass np.asarray(x)."
        )
    return containers.with_columns(table, [found[name] for name in names])


def with_reading_noise(
    points: Batch, outline: tuple[int, ...], weighting: str | None, **options: object
) -> Batch:
    """Attach the noise of new readings, which a weighted fit cannot guess."""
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
        values = values[:, 0] if values.shape == (*outline, 1) and len(outline) == 1 else values
        values = np.broadcast_to(values, outline).reshape(points.y.shape)
    except ValueError:
        raise FitError(
            f"{name} has shape {values.shape}, which does not match {outline}."
        ) from None
    return points._replace(noise=noise_from({name: values}))
