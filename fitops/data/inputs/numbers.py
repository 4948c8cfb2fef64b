"""The one reader: whatever holds the numbers becomes float64, or is refused with the cure."""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np

from fitops.data.inputs import containers
from fitops.data.inputs.containers import materialized
from fitops.support.arrays import Array
from fitops.support.errors import FitError

FLOAT = np.dtype(float)
_SPANS = (datetime.timedelta, np.timedelta64)
_TIMES = (datetime.date, np.datetime64, *_SPANS)
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_BARE = {float, int, bool, np.float64, np.ndarray, type(None)}  # these hide no mask and no unit


class IsComplex(FitError):
    """Only y may be, and then with a model that is too."""


class NotNumbers(FitError):
    """Text, dates or other objects: only a user's own function can make sense of them."""


def bare_column(values: Any) -> Array | None:
    """A 1-D array or a list of plain numbers, as float64; None for anything else."""
    if type(values) is np.ndarray:
        if values.ndim == 1 and (values.dtype is FLOAT or values.dtype.kind in "iuf"):
            return np.ascontiguousarray(values, FLOAT)
    elif type(values) in (list, tuple) and set(map(type, values)) <= {float, int}:
        with suppress(OverflowError):
            return np.fromiter(values, float, len(values))
    return None


def as_floats(values: Any, name: str) -> tuple[Array, Array | None]:
    """The values as float64, without a copy where possible, and their mask if any is masked."""
    if type(values) is np.ndarray:
        return values if values.dtype is FLOAT else _converted(values, values, name), None
    if (column := bare_column(containers.series_values(values))) is not None:
        return column, None
    values = containers.computed(materialized(values, name))
    if containers.is_frame(values):
        return _of_frame(values, name)
    array, mask = unwrapped(values, name)
    if mask is None:
        return _converted(array, values, name), None
    shown = array if array.dtype.kind in "biufc" else np.where(mask, np.nan, array.astype(object))
    return np.where(mask, np.nan, _converted(shown, values, name)), mask if mask.any() else None


def unwrapped(values: Any, name: str) -> tuple[Array, Array | None]:
    """As an array of any dtype, and its mask. Units are refused, at any depth of a list."""
    if isinstance(values, list | tuple) and _may_hide_something(values):
        try:
            arrays, masks = zip(*(unwrapped(item, "v") for item in values))
        except HasUnits as error:
            raise HasUnits(name, f"[{error.cure} for v in {name}]") from None
        if all(mask is None for mask in masks):
            return _as_array(arrays, name), None
        flags = [np.zeros(a.shape, bool) if m is None else m for a, m in zip(arrays, masks)]
        return _as_array(arrays, name), np.array(flags)
    if cure := containers.conversion_of(values, name):
        raise HasUnits(name, cure)
    values = containers.decoded(containers.computed(values))
    bare, mask = containers.mask_of(containers.magnitude_of(values))
    return _as_array(bare, name), mask


def _may_hide_something(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items)) - _BARE
    if kinds & {list, tuple}:
        return any(
            _may_hide_something(item if type(item) in (list, tuple) else [item]) for item in items
        )
    return any(hasattr(kind, "ndim") and not issubclass(kind, np.generic) for kind in kinds)


class HasUnits(FitError):
    def __init__(self, name: str, cure: str) -> None:
        super().__init__(
            f"{name} has units, which a fit would drop. Convert it to the unit of your choice, the "
            f"same for a quantity and its errors: {cure}."
        )
        self.name, self.cure = name, cure

    def __reduce__(self) -> tuple[object, ...]:
        return HasUnits, (self.name, self.cure)


def _of_frame(frame: object, name: str) -> tuple[Array, Array | None]:
    if (table := containers.numeric_table(frame)) is not None:
        return table.astype(float, copy=False), None
    names, columns = containers.column_names(frame), containers.columns_of(frame)
    if not names:
        raise FitError(f"{name} has no columns.")
    floats, masks = zip(
        *(as_floats(own, f"{name}[{label!r}]") for label, own in zip(names, columns))
    )
    flags = [np.zeros(len(floats[0]), bool) if mask is None else mask for mask in masks]
    return np.column_stack(floats), np.column_stack(flags) if np.any(flags) else None


def is_missing(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPES or bool(value != value)


def _as_array(values: object, name: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise FitError(
            f"{name} has rows of different lengths. For curves of different lengths, use each(...)."
        ) from None


def _converted(array: Array, given: object, name: str) -> Array:
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    floats = np.empty(array.shape)
    flat = floats.reshape(-1)
    for position, value in enumerate(array.flat):
        try:
            flat[position] = _as_float(value)
        except (TypeError, ValueError, OverflowError):
            raise _refusal(array, position, given, name) from None
    return floats


def _as_float(value: Any) -> float:
    if type(value).__name__ in _MISSING_TYPES:
        return np.nan
    refused = (str, bytes, complex, np.complexfloating, np.ndarray, np.void, *_TIMES)
    if isinstance(value, refused) or containers.conversion_of(value, ""):
        raise TypeError
    return float(value)


def _refusal(array: Array, position: int, given: object, name: str) -> FitError:
    value = array.flat[position]
    if cure := containers.conversion_of(value, "v"):
        return HasUnits(name, f"[{cure} for v in {name}]")
    if isinstance(value, complex | np.complexfloating):
        return IsComplex(
            f"{name} is complex, and must be real. Fit np.real({name}), np.imag({name}) "
            f"or np.abs({name})."
        )
    if isinstance(value, _TIMES):
        return _of_times(isinstance(value, _SPANS), given, name)
    if isinstance(value, str | bytes):
        return _of_text(array, position, name)
    return NotNumbers(
        f"{name} holds a value of type {type(value).__name__} in row {_row_of(array, position)} "
        "that is no float64. Pass real numbers, in a list or an array."
    )


def _row_of(array: Array, position: int) -> int:
    return position // (array.size // len(array)) if array.ndim else 0


def _of_times(spans: bool, given: object, name: str) -> FitError:
    own_arithmetic = getattr(getattr(given, "dtype", None), "kind", "") in ("M", "m")
    times = name if own_arithmetic else f"np.asarray({name}, '{'m' if spans else 'M'}8[us]')"
    if spans:
        return NotNumbers(
            f"{name} holds timedeltas, whose unit is ambiguous. Convert to a unit of your "
            f"choice, such as days: {times} / np.timedelta64(1, 'D')."
        )
    first = f"{name}.min()" if own_arithmetic else f"np.nanmin({times})"
    return NotNumbers(
        f"{name} holds datetimes, whose unit and origin are ambiguous. Convert to a unit of "
        f"your choice, such as days: ({times} - {first}) / np.timedelta64(1, 'D')."
    )


def _of_text(array: Array, first: int, name: str) -> FitError:
    """One word in a column turns all its numbers into text; the word is what to blame."""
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
