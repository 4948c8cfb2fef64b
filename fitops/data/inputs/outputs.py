"""y with several outputs, or complex: each cell becomes a row, which is omitted on its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fitops.data.batch import Batch, Outputs
from fitops.data.inputs.containers import is_frame
from fitops.data.inputs.labels import Groups, read_groups
from fitops.data.inputs.numbers import IsComplex, as_floats, unwrapped
from fitops.data.noise import noise_from
from fitops.support.arrays import Array
from fitops.support.errors import FitError


def read_parts(values: object, name: str) -> tuple[Array, Array | None, bool]:
    """As `as_floats`; but complex values get a last axis of their two parts, and True."""
    try:
        return *as_floats(values, name), False
    except IsComplex:
        array, mask = (np.asarray(values), None) if is_frame(values) else unwrapped(values, name)
        array = np.where(False if mask is None else mask, np.nan, array.astype(complex))
        array = np.where(np.isnan(array), complex(np.nan, np.nan), array)
        parts = np.stack([array.real, array.imag], axis=-1)
        return parts, None if mask is None else np.stack([mask, mask], axis=-1), True


def require_one_output(batch: Batch, user: str) -> None:
    if batch.source.outputs:
        raise FitError(
            f"y is complex or has several columns, and {user} can take only one real value a row. "
            "To fit many curves, use each(fitter)."
        )


def cells_a_row(batch: Batch) -> int:
    return batch.source.outputs.cells if batch.source.outputs else 1


def groups_of(table: Batch, by: object) -> Groups:
    """As `read_groups`, where one label may stand for several cells."""
    cells = cells_a_row(table)
    groups = read_groups(by, table.n // cells)
    return groups if cells == 1 else groups._replace(codes=groups.codes.repeat(cells))


def as_cells(points: Batch, outputs: Outputs) -> Batch:
    """Each row once for each output, which a last column of x then names. y is left to fill."""
    count, n = outputs.cells, points.n
    x = np.atleast_3d(points.x).repeat(count, axis=1)
    which = np.broadcast_to(
        np.resize(np.arange(count, dtype=float), n * count)[:, None], (len(x), n * count, 1)
    )
    source = points.source._replace(original=None, outputs=outputs)
    return (
        points.with_arrays(lambda array: array.repeat(count, axis=1))
        ._replace(x=np.concatenate([x, which], axis=2), source=source)
        .with_origin(
            rows=(np.arange(n)[None] if points.origin.rows is None else points.origin.rows).repeat(
                count, axis=1
            ),
            table_length=points.origin.table_length or n,
        )
    )


def as_rows(one: Batch, outputs: Outputs) -> tuple[Batch, Array]:
    """Undo `as_cells` for a batch of one. Gives its rows, and each cell's flat place in them."""
    x = (one.origin.full_x or one).x[0]
    which = x[:, -1].astype(int)
    opens = np.r_[True, (which[1:] <= which[:-1]) | (x[1:, :-1] != x[:-1, :-1]).any(axis=1)]
    places = (opens.cumsum() - 1) * outputs.cells + which
    own = x[opens, :-1] if x.shape[1] > 2 else x[opens, 0]
    rows = one._replace(source=one.source._replace(outputs=None)).at(own[None])
    return rows, places[one.origin.full_x.kept[0]] if one.origin.full_x else places


def as_given(one: Batch) -> tuple[Any, Array, Callable[[Array], Array]]:
    """Copies of one member's x and y as the user has them, and a way to put its noise so too."""
    if not (outputs := one.source.outputs):
        return one.given_x(0), one.y[0].copy(), np.asarray
    rows, places = as_rows(one, outputs)
    table = partial(_as_table, places=places, n=rows.n, outputs=outputs)
    return rows.given_x(0), table(one.y[0]), table


def _as_table(values: Array, places: Array, n: int, outputs: Outputs) -> Array:
    """The values of some cells in the form of y, with the others masked."""
    if outputs.is_complex and (np.bincount(places // 2) == 1).any():
        raise TypeError(
            "This operator parts the real from the imaginary, which a closure cannot be "
            "given. Put it around least_squares itself."
        )
    cells = np.full((n, outputs.cells), np.nan)
    cells.flat[places] = values
    table = outputs.from_cells(cells)
    return table if len(places) == cells.size else np.ma.masked_invalid(table)


def with_outputs(
    rows: Batch,
    masks: list[Array],
    y: Array,
    mask: Array | None,
    outputs: Outputs,
    noise: dict[str, Any],
) -> tuple[Batch, list[Array]]:
    """From a batch and masks with one value a row, and y of shape (members, n, ...)."""
    rows.require_numbers()
    masks = [own.repeat(outputs.cells, axis=1) for own in masks]
    masks += [] if mask is None else [mask.reshape(rows.size, -1)]
    arrays = {}
    for name, values in noise.items():
        array, hidden, has_parts = read_parts(values, name)
        arrays[name] = _spread(array, name, has_parts, rows, outputs)
        masks += [] if hidden is None else [_spread(hidden, name, has_parts, rows, outputs)]
    return as_cells(rows, outputs)._replace(
        y=y.reshape(rows.size, -1), noise=noise_from(arrays)
    ), masks


def _spread(values: Array, name: str, has_parts: bool, rows: Batch, outputs: Outputs) -> Array:
    """One number, one for each output, one for each row, or one for each cell."""
    n, own = rows.n, outputs.shape
    shape = values.shape[: values.ndim - has_parts]
    if shape == own == (n,):
        raise FitError(
            f"{name} could be by row or by output, since both are {n}. Give it y's shape."
        )
    whole = (rows.size, n, *own)
    padded = (*[1] * (len(whole) - len(shape)), *shape)
    padded = (1, n, *[1] * len(own)) if shape == (n,) else padded
    try:
        spread = np.broadcast_to(
            values.reshape(*padded, -1), (padded[0], *whole[1:], 1 + outputs.is_complex)
        )
    except ValueError:
        raise FitError(
            f"{name} has shape {shape}, which does not match y's, {(n, *own)}."
        ) from None
    return spread.reshape(len(spread), -1)
