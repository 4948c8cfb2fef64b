"""Turn y with several columns, or complex y, into a batch with one real value in each row.

Each real number in the user's y is a *cell*, so a complex value is two cells. Every cell becomes a
row of the batch. The x of its original row is repeated, with a last column that numbers the cell
within that row:

    x = [10, 20], y = [[a, b], [c, d]]
    becomes
    x = [[10, 0], [10, 1], [20, 0], [20, 1]], y = [a, b, c, d]

Solvers and operators therefore need no code for several outputs, and one cell can be omitted
without the rest of its row. `as_rows` and `as_given` go back, for a user's own function.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from fitops.data.batch import Batch
from fitops.data.forms import Outputs
from fitops.data.inputs.containers import is_frame
from fitops.data.inputs.labels import Groups, read_groups
from fitops.data.inputs.numbers import IsComplex, as_floats, unwrapped
from fitops.data.noise import noise_from
from fitops.support.arrays import Array
from fitops.support.errors import FitError


def read_parts(values: object, name: str) -> tuple[Array, Array | None, bool]:
    """Return `(floats, mask, is_complex)`, as `as_floats` does but allowing complex values.

    These get a last axis of their real and imaginary parts. If either part is NaN, both are.
    """
    try:
        return *as_floats(values, name), False
    except IsComplex:
        array, mask = (np.asarray(values), None) if is_frame(values) else unwrapped(values, name)
        array = np.where(False if mask is None else mask, np.nan, array.astype(complex))
        array = np.where(np.isnan(array), complex(np.nan, np.nan), array)
        parts = np.stack([array.real, array.imag], axis=-1)
        return parts, None if mask is None else np.stack([mask, mask], axis=-1), True


def require_one_output(batch: Batch, user: str) -> None:
    """Raise FitError if y has several outputs. `user` names the feature that cannot take them."""
    if batch.source.outputs:
        raise FitError(
            f"y is complex or has several columns, and {user} can take only one real value a row. "
            "To fit many curves, use each(fitter)."
        )


def cells_per_row(batch: Batch) -> int:
    """Return how many rows of the batch one of the user's rows became."""
    return batch.source.outputs.cells if batch.source.outputs else 1


def groups_of(table: Batch, by: object) -> Groups:
    """Read `by`, which labels the user's rows, as groups of the table's rows, which are cells."""
    cells = cells_per_row(table)
    groups = read_groups(by, table.n // cells)
    return groups if cells == 1 else groups._replace(codes=groups.codes.repeat(cells))


def as_cells(points: Batch, outputs: Outputs) -> Batch:
    """Repeat each row once for each cell, and add the column of x that numbers the cells.

    y and the noise are merely repeated. A caller that has values for the cells must put them in.
    """
    count, n = outputs.cells, points.n
    x = np.atleast_3d(points.x).repeat(count, axis=1)
    cell_numbers = np.broadcast_to(
        np.resize(np.arange(count, dtype=float), n * count)[:, None], (len(x), n * count, 1)
    )
    source = points.source._replace(original=None, outputs=outputs)
    return (
        points.with_arrays(lambda array: array.repeat(count, axis=1))
        ._replace(x=np.concatenate([x, cell_numbers], axis=2), source=source)
        .with_origin(
            rows=(np.arange(n)[None] if points.origin.rows is None else points.origin.rows).repeat(
                count, axis=1
            ),
            table_length=points.origin.table_length or n,
        )
    )


def as_rows(one: Batch, outputs: Outputs) -> tuple[Batch, Array]:
    """Undo `as_cells` for the x of a batch of one.

    Return a batch with the user's rows, whose y is NaN, and the flat position of each of `one`'s
    cells in a table of shape (rows, cells).
    """
    x = (one.origin.full_x or one).x[0]
    cell_numbers = x[:, -1].astype(int)
    # Cells may have been left out, so rows cannot be found by counting. A new one begins wherever
    # the cell number fails to rise, or x changes.
    begins_row = np.r_[
        True, (cell_numbers[1:] <= cell_numbers[:-1]) | (x[1:, :-1] != x[:-1, :-1]).any(axis=1)
    ]
    positions = (begins_row.cumsum() - 1) * outputs.cells + cell_numbers
    predictors = x[begins_row, :-1] if x.shape[1] > 2 else x[begins_row, 0]
    rows = one._replace(source=one.source._replace(outputs=None)).at(predictors[None])
    return rows, positions[one.origin.full_x.kept[0]] if one.origin.full_x else positions


def as_given(one: Batch) -> tuple[object, Array, Callable[[Array], Array]]:
    """Return copies of x and y of a batch of one, in the form that the user gave them.

    The third result is a function that puts any other value for each row, such as the noise, into
    the form of y.
    """
    if not (outputs := one.source.outputs):
        return one.given_x(0), one.y[0].copy(), np.asarray
    rows, positions = as_rows(one, outputs)
    table = partial(_as_table, positions=positions, n=rows.n, outputs=outputs)
    return rows.given_x(0), table(one.y[0]), table


def _as_table(values: Array, positions: Array, n: int, outputs: Outputs) -> Array:
    """Put the values of cells at their flat `positions` in n rows of y, and mask the rest."""
    if outputs.is_complex and (np.bincount(positions // 2) == 1).any():
        raise TypeError(
            "This operator parts the real from the imaginary, which a closure cannot be "
            "given. Put it around least_squares itself."
        )
    cells = np.full((n, outputs.cells), np.nan)
    cells.flat[positions] = values
    table = outputs.from_cells(cells)
    return table if len(positions) == cells.size else np.ma.masked_invalid(table)


def with_outputs(
    rows: Batch,
    masks: list[Array],
    y: Array,
    mask: Array | None,
    outputs: Outputs,
    noise: Mapping[str, object],
) -> tuple[Batch, list[Array]]:
    """Return the batch of cells, with its y and its noise, and the masks for screening it.

    `rows` holds the x of the user's n rows, and `masks` flag those rows. `y` and its `mask` come
    from `read_parts`, with their axes in the order (members, n, ...); a batch of one may lack the
    first. `noise` holds the unread options, from `given_noise`.
    """
    rows.require_numbers()
    masks = [row_mask.repeat(outputs.cells, axis=1) for row_mask in masks]
    masks += [] if mask is None else [mask.reshape(rows.size, -1)]
    arrays = {}
    for name, values in noise.items():
        array, noise_mask, has_parts = read_parts(values, name)
        arrays[name] = _broadcast_to_cells(array, name, has_parts, rows, outputs)
        masks += (
            []
            if noise_mask is None
            else [_broadcast_to_cells(noise_mask, name, has_parts, rows, outputs)]
        )
    return as_cells(rows, outputs)._replace(
        y=y.reshape(rows.size, -1), noise=noise_from(arrays)
    ), masks


def _broadcast_to_cells(
    values: Array, name: str, has_parts: bool, rows: Batch, outputs: Outputs
) -> Array:
    """Broadcast weights, errors or their mask to shape (members or 1, n * cells).

    They may be one number, or one for each output, row or cell. `has_parts` says that they were
    complex, and so have a last axis of two parts. Otherwise one value serves both parts of y.
    """
    n, row_shape = rows.n, outputs.shape
    shape = values.shape[: values.ndim - has_parts]
    if shape == row_shape == (n,):
        raise FitError(
            f"{name} could be by row or by output, since both are {n}. Give it y's shape."
        )
    whole = (rows.size, n, *row_shape)
    padded = (*[1] * (len(whole) - len(shape)), *shape)
    padded = (1, n, *[1] * len(row_shape)) if shape == (n,) else padded
    try:
        spread = np.broadcast_to(
            values.reshape(*padded, -1), (padded[0], *whole[1:], 1 + outputs.is_complex)
        )
    except ValueError:
        raise FitError(
            f"{name} has shape {shape}, which does not match y's, {(n, *row_shape)}."
        ) from None
    return spread.reshape(len(spread), -1)
