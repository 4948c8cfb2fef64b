"""The gate for a list of curves that cannot simply be stacked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from toolz import merge_with

from fitops.data.inputs.containers import axes_of, is_frame
from fitops.data.inputs.dask_arrays import as_masked
from fitops.data.inputs.gate import Screened, read_rows
from fitops.data.noise import given_noise
from fitops.support.arrays import Array
from fitops.support.errors import FitError


def is_ragged(x: Any, y: Any) -> bool:
    """Whether the curves differ in length, or carry labels that stacking would lose."""
    boxed = isinstance(y, np.ndarray) and y.dtype == object and y.ndim == 1
    if not (boxed or isinstance(y, list | tuple)) or not len(y) or not all(map(_is_column, y)):
        return False
    tables = isinstance(x, list | tuple) and len(x) > 0 and is_frame(x[0])
    flat = getattr(y[0], "ndim", 1) == 1
    labelled = flat and any(axes_of(curve) for curve in y if type(curve) is not np.ndarray)
    return boxed or tables or labelled or len(set(map(len, y))) > 1


def _is_column(value: Any) -> bool:
    sized = hasattr(value, "__len__") and not isinstance(value, str)
    return sized and getattr(value, "ndim", 1) > 0


def read_ragged(
    x: Any, y: Any, args: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[Screened, Array]:
    """All the curves end to end in one table, and their lengths."""
    given = {"x": x, **given_noise(options)}
    by_curve = {name: _for_each(values, name, y) for name, values in given.items()}
    curves = []
    for i, own_y in enumerate(y):
        own = {name: values[i] for name, values in by_curve.items()}
        try:
            curves.append(read_rows(own.pop("x"), own_y, args, {**options, **own}, first_row=0))
        except FitError as error:
            raise FitError(f"In curve {i}: {error}", error.status) from None
        curves[-1].batch.require_numbers()
    if len({curve.batch.columns for curve in curves if curve.batch.n}) > 1:
        raise FitError("Every curve must have the same columns in x.")
    return _end_to_end(curves), np.array([curve.batch.n for curve in curves])


def as_tables(y: object, noise: Mapping[str, object]) -> tuple[list[Array], dict[str, list[Array]]]:
    """An array of (curves, rows, outputs) and its noise, as lists with a table for each curve."""
    whole = as_masked(y, "y")

    def tables(values: Array) -> list[Array]:
        by_row = values.shape == whole.shape[1:2]
        return list((values[:, None] if by_row else values) * np.ones(whole.shape))

    return list(whole), {name: tables(as_masked(own, name)) for name, own in noise.items()}


def _for_each(values: Any, name: str, y: Any) -> list[Any]:
    """One for each curve, from that or from what all curves share: a number, or a column."""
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
    present = [curve for curve in curves if curve.batch.n] or curves[:1]
    batches = [curve.batch for curve in present]

    def joined(arrays: Any) -> Any:
        return np.concatenate(arrays, axis=1)

    def flags(field: str) -> Array | None:
        own = [getattr(curve, field) for curve in present]
        if all(rows is None for rows in own):
            return None
        return np.hstack(
            [np.zeros(b.y.shape, bool) if rows is None else rows for b, rows in zip(batches, own)]
        )

    x, y = map(joined, zip(*(batch[:2] for batch in batches)))
    scales = merge_with(joined, *(batch.noise.arrays() for batch in batches))
    first = batches[0]
    table = first._replace(
        x=x,
        y=y,
        noise=first.noise.with_arrays(scales),
        source=first.source._replace(original=None, row_labels=None),
    ).with_origin(
        rows=np.hstack(
            [np.arange(b.n)[None] if b.origin.rows is None else b.origin.rows for b in batches]
        ),
        shape=(len(curves),),
    )
    complaint = next(filter(None, (curve.complaint for curve in present)), "")
    return Screened(table, flags("omitted"), flags("invalid"), complaint)
