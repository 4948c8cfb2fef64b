"""Read the points at which a result is to predict."""

import math
from typing import Any

import numpy as np

from fitops.arrays import Array
from fitops.batch import Batch, Domain, Source
from fitops.errors import FitError, listed
from fitops.inputs.gate import read_x
from fitops.inputs.numbers import as_floats, materialized
from fitops.noise import given_noise, is_absolute, noise_from


def read_points(
    x: Any, domain: Domain, shape: tuple[int, ...], by_row: bool = False
) -> tuple[Batch, tuple[int, ...]]:
    """The points as a batch, and the shape that their predictions are to have.

    x is common to all members, unless its shape is the batch's followed by the points'; or, with
    `by_row`, exactly the batch's.
    """
    xs, source = _as_numbers(materialized(x, "x"), domain)
    columns = () if domain.columns is None else (len(domain.columns),)
    if columns and xs.shape[-1:] != columns and not source.refusal:
        raise FitError(f"This fit needs x with {columns[0]} columns, but x has shape {xs.shape}.")
    if source.refusal:
        columns = ()
    outline = xs.shape[: xs.ndim - len(columns)]
    size = math.prod(shape)
    own = bool(shape) and (outline[:-1] == shape or (by_row and outline == shape))
    if not own and not columns and outline[1:] == (1,):
        outline = outline[:1]
    xs = xs.reshape(
        size if own else 1, xs.size // ((size if own else 1) * (*columns, 1)[0]), *columns
    )
    y = np.broadcast_to(np.nan, (size, xs.shape[1]))
    rows = np.arange(size)[:, None] if own and source.original is not None else None
    return Batch(xs, y, source=source, rows=rows), outline if own else shape + outline


def _as_numbers(x: Any, domain: Domain) -> tuple[Array, Source]:
    if hasattr(x, "columns") and domain.names:
        x = _matching_columns(x, domain.names)
    elif domain.columns and domain.names and _is_labelled_row(x, domain.names):
        x = [x[name] for name in domain.names]
    if hasattr(x, "columns") or _is_foreign(x):
        xs, _, source = read_x(x)
    else:
        xs, source = as_floats(x, "x")[0], Source()
    if source.names and domain.columns is None and xs.ndim == 2:
        raise FitError(f"This fit needs one column of x, but x has {listed(source.names)}.")
    return xs, source._replace(one_column=domain.one_column)


def _is_foreign(x: Any) -> bool:
    """Whether x may be text or dates, which a plain fitted function gets as they are."""
    sample = np.asarray(x[:1] if isinstance(x, list) else x)
    return sample.ndim > 0 and sample.dtype.kind in "OUSMm"


def _is_labelled_row(x: Any, names: tuple[str, ...]) -> bool:
    return hasattr(x, "iloc") and set(names) <= set(x.index)


def _matching_columns(table: Any, names: tuple[str, ...]) -> Any:
    found = {str(column): column for column in table.columns}
    if missing := [repr(name) for name in names if name not in found]:
        raise FitError(
            f"x lacks the column {listed(missing)}, which this fit was made with. "
            "To match columns by position, pass x.to_numpy()."
        )
    return table[[found[name] for name in names]]


def with_reading_noise(
    points: Batch, outline: tuple[int, ...], weighting: str | None, **options: object
) -> Batch:
    """Attach the noise of new readings, which a weighted fit cannot guess."""
    given = given_noise(options)
    if (weighting and not given) or (is_absolute(weighting) and weighting not in given):
        raise FitError(
            f"This fit was made with {weighting}, so give the new readings' {weighting}=."
        )
    ((name, value),) = (given or {"weights": 1.0}).items()
    values = as_floats(value, name)[0]
    if not ((values > 0) & (values < np.inf)).all():
        raise FitError(f"The new readings' {name} must be positive and finite.")
    try:
        values = np.broadcast_to(values, outline).reshape(points.y.shape)
    except ValueError:
        raise FitError(
            f"{name} has shape {values.shape}, which does not match {outline}."
        ) from None
    return points._replace(noise=noise_from({name: values}))
