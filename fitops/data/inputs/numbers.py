"""Convert whatever holds a user's numbers to a float64 array, or refuse it and say what to do.

`as_floats` is the entry point. Missing values (None, pandas' NA and the like) become NaN, and
masked ones become NaN with a mask beside them. Text, dates, complex numbers and quantities with
units are refused, because converting them would mean guessing or losing something. Throughout,
`name` is what an error calls the argument, such as "x" or "yerr".
"""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fitops.data.inputs import containers
from fitops.data.inputs.containers import materialized
from fitops.support.arrays import Array
from fitops.support.errors import FitError

FLOAT = np.dtype(float)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_TIMES = (datetime.date, np.datetime64, *_DURATIONS)
# These are matched by name, so that pandas need not be imported.
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
# A value of exactly one of these types has neither a mask nor a unit.
_PLAIN_TYPES = {float, int, bool, np.float64, np.ndarray, type(None)}


class IsComplex(FitError):
    """The values are complex. Only y and its noise may be, and their reader catches this."""


class NotNumbers(FitError):
    """The values are text, dates or other objects, which only a user's own function can fit."""


def bare_column(values: Any) -> Array | None:
    """Return a plain 1-D array or list of numbers as contiguous float64; None for anything else."""
    if type(values) is np.ndarray:
        if values.ndim == 1 and (values.dtype is FLOAT or values.dtype.kind in "iuf"):
            return np.ascontiguousarray(values, FLOAT)
    elif type(values) in (list, tuple) and set(map(type, values)) <= {float, int}:
        with suppress(OverflowError):
            return np.fromiter(values, float, len(values))
    return None


def as_floats(values: object, name: str) -> tuple[Array, Array | None]:
    """Return `(floats, mask)`, both in the shape of the values.

    The floats may be the user's own array and not a copy. The mask is None unless some value is
    masked, and masked values are NaN. Values that are not real numbers raise a FitError.
    """
    if type(values) is np.ndarray:
        return values if values.dtype is FLOAT else _converted(values, values, name), None
    if (column := bare_column(containers.series_values(values))) is not None:
        return column, None
    values = containers.computed(materialized(values, name))
    if containers.is_frame(values):
        return _frame_as_floats(values, name)
    array, mask = unwrapped(values, name)
    if mask is None:
        return _converted(array, values, name), None
    # What lies under the mask need not be a number, so it must not reach the conversion.
    convertible = (
        array if array.dtype.kind in "biufc" else np.where(mask, np.nan, array.astype(object))
    )
    return np.where(
        mask, np.nan, _converted(convertible, values, name)
    ), mask if mask.any() else None


def unwrapped(values: object, name: str) -> tuple[Array, Array | None]:
    """Return the values as a plain array of any dtype, and their mask or None.

    Units raise HasUnits, however deep in a list they are.
    """
    if isinstance(values, list | tuple) and _may_have_masks_or_units(values):
        try:
            arrays, masks = zip(*(unwrapped(item, "v") for item in values))
        except HasUnits as error:
            raise HasUnits(name, f"[{error.cure} for v in {name}]") from None
        if all(mask is None for mask in masks):
            return _as_array(arrays, name), None
        flags = [np.zeros(a.shape, bool) if m is None else m for a, m in zip(arrays, masks)]
        return _as_array(arrays, name), np.array(flags)
    if cure := containers.unit_conversion_of(values, name):
        raise HasUnits(name, cure)
    values = containers.decoded(containers.computed(values))
    bare, mask = containers.mask_of(containers.magnitude_of(values))
    return _as_array(bare, name), mask


def _may_have_masks_or_units(items: Sequence[Any]) -> bool:
    """Return whether a nested list holds array-like objects that `np.asarray` might strip."""
    kinds = set(map(type, items)) - _PLAIN_TYPES
    if kinds & {list, tuple}:
        return any(
            _may_have_masks_or_units(item if type(item) in (list, tuple) else [item])
            for item in items
        )
    return any(hasattr(kind, "ndim") and not issubclass(kind, np.generic) for kind in kinds)


class HasUnits(FitError):
    """The values have physical units. `cure` is code that would convert them to plain numbers."""

    def __init__(self, name: str, cure: str) -> None:
        super().__init__(
            f"{name} has units, which a fit would drop. Convert it to the unit of your choice, the "
            f"same for a quantity and its errors: {cure}."
        )
        self.name, self.cure = name, cure

    def __reduce__(self) -> tuple[object, ...]:
        return HasUnits, (self.name, self.cure)


def _frame_as_floats(frame: object, name: str) -> tuple[Array, Array | None]:
    """Do as `as_floats` for a frame, giving shape (rows, columns)."""
    if (table := containers.numeric_table(frame)) is not None:
        return table.astype(float, copy=False), None
    names, columns = containers.column_names(frame), containers.columns_of(frame)
    if not names:
        raise FitError(f"{name} has no columns.")
    floats, masks = zip(
        *(as_floats(column, f"{name}[{label!r}]") for label, column in zip(names, columns))
    )
    flags = [np.zeros(len(floats[0]), bool) if mask is None else mask for mask in masks]
    return np.column_stack(floats), np.column_stack(flags) if np.any(flags) else None


def is_missing(value: object) -> bool:
    """Return whether a single value is None, NaN, NaT, pandas' NA or NumPy's `masked`."""
    return type(value).__name__ in _MISSING_TYPES or bool(value != value)


def _as_array(values: object, name: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise FitError(
            f"{name} has rows of different lengths. For curves of different lengths, use each(...)."
        ) from None


def _converted(array: Array, given: object, name: str) -> Array:
    """Convert an array to float64, value by value unless its dtype is real.

    `given` is the container that it came from, which decides the wording of an error.
    """
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    floats = np.empty(array.shape)
    flat = floats.reshape(-1)
    for position, value in enumerate(array.flat):
        try:
            flat[position] = _as_float(value)
        except (TypeError, ValueError, OverflowError):
            raise _conversion_error(array, position, given, name) from None
    return floats


def _as_float(value: Any) -> float:
    """Do as `float`, but give NaN for a missing value, and refuse text, times and units."""
    if type(value).__name__ in _MISSING_TYPES:
        return np.nan
    refused = (str, bytes, complex, np.complexfloating, np.ndarray, np.void, *_TIMES)
    if isinstance(value, refused) or containers.unit_conversion_of(value, ""):
        raise TypeError
    return float(value)


def _conversion_error(array: Array, position: int, given: object, name: str) -> FitError:
    """Return the error for the value at this flat `position`, which could not be converted."""
    value = array.flat[position]
    if cure := containers.unit_conversion_of(value, "v"):
        return HasUnits(name, f"[{cure} for v in {name}]")
    if isinstance(value, complex | np.complexfloating):
        return IsComplex(
            f"{name} is complex, and must be real. Fit np.real({name}), np.imag({name}) "
            f"or np.abs({name})."
        )
    if isinstance(value, _TIMES):
        return _times_error(isinstance(value, _DURATIONS), given, name)
    if isinstance(value, str | bytes):
        return _text_error(array, position, name)
    return NotNumbers(
        f"{name} holds a value of type {type(value).__name__} in row {_row_of(array, position)} "
        "that is no float64. Pass real numbers, in a list or an array."
    )


def _row_of(array: Array, position: int) -> int:
    """Return the row in which a flat position lies."""
    return position // (array.size // len(array)) if array.ndim else 0


def _times_error(are_durations: bool, given: object, name: str) -> FitError:
    """Return the error for dates or durations, with code that would convert them to days."""
    has_time_dtype = getattr(getattr(given, "dtype", None), "kind", "") in ("M", "m")
    times = (
        name if has_time_dtype else f"np.asarray({name}, '{'m' if are_durations else 'M'}8[us]')"
    )
    if are_durations:
        return NotNumbers(
            f"{name} holds timedeltas, whose unit is ambiguous. Convert to a unit of your "
            f"choice, such as days: {times} / np.timedelta64(1, 'D')."
        )
    first = f"{name}.min()" if has_time_dtype else f"np.nanmin({times})"
    return NotNumbers(
        f"{name} holds datetimes, whose unit and origin are ambiguous. Convert to a unit of "
        f"your choice, such as days: ({times} - {first}) / np.timedelta64(1, 'D')."
    )


def _text_error(array: Array, first: int, name: str) -> FitError:
    """Return the error for text, of which the first is at the flat position `first`.

    One word in a column of a file turns all its numbers into text. So the error names the first
    value that does not parse as a number, if there is one.
    """
    for position, value in enumerate(array.flat):
        try:
            float("nan" if is_missing(value) else value)
        except (TypeError, ValueError):
            return NotNumbers(
                f"{name} holds text that is no number: {str(value)!r} in row "
                f"{_row_of(array, position)}. Correct that cell, and read the column as numbers."
            )
    return NotNumbers(
        f"{name} holds text ({str(array.flat[first])!r} in row {_row_of(array, first)}). Convert "
        f"it to numbers first: np.asarray({name}).astype(float)."
    )
