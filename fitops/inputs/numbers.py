"""Whatever users hold their numbers in becomes float64, or is refused with the cure."""

import datetime
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from fitops.arrays import Array
from fitops.errors import FitError

FLOAT = np.dtype(float)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}


class NotNumbers(FitError):
    """Text, dates or other objects: only a user's own function can make sense of them."""


def as_floats(values: Any, name: str) -> tuple[Array, Array | None]:
    """The values as float64, without a copy where possible, and their mask if any is masked."""
    if type(values) is np.ndarray and values.dtype is FLOAT:
        return values, None
    if type(values) in (list, tuple) and set(map(type, values)) == {float}:
        return np.fromiter(values, float, len(values)), None
    values = materialized(values, name)
    if _has_masks(values):
        masked = np.ma.stack(values) if isinstance(values, list | tuple) else values
        mask = np.ma.getmaskarray(masked)
        floats = np.where(mask, np.nan, as_floats(masked.filled(0), name)[0])
        return floats, mask if mask.any() else None
    array = _as_array(values, name)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False), None
    return _from_objects(array, name), None


def materialized(values: Any, name: str) -> Any:
    """Read an iterator once, into a list. Anything that NumPy can read is left as it is."""
    if type(values) in (np.ndarray, list):
        return values
    if isinstance(values, Mapping | Set) and not isinstance(values, type({}.keys())):
        raise FitError(
            f"{name} is a {type(values).__name__}, which has no rows in order. "
            "Pass a list, an array or a DataFrame."
        )
    if isinstance(values, Iterator | type({}.keys()) | type({}.values())):
        return list(values)
    return values


def is_missing(value: Any) -> bool:
    return type(value).__name__ in _MISSING_TYPES or bool(value != value)


def _has_masks(values: Any) -> bool:
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else {type(values)}
    # np.ma is slow to import, so it is touched only for a subclass of ndarray.
    subclasses = [kind for kind in kinds if issubclass(kind, np.ndarray) and kind is not np.ndarray]
    return any(issubclass(kind, np.ma.MaskedArray) for kind in subclasses)


def _as_array(values: Any, name: str) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise FitError(
            f"{name} has rows of different lengths. For curves of different lengths, use each(...)."
        ) from None


def _from_objects(array: Array, name: str) -> Array:
    floats = np.empty(array.shape)
    flat = floats.reshape(-1)
    for position, value in enumerate(array.flat):
        try:
            flat[position] = _as_float(value)
        except (TypeError, ValueError, OverflowError):
            if array.dtype.kind in "US":
                position = _first_non_number(array)
            row = position // (array.size // len(array)) if array.ndim else 0
            raise _refusal(array.flat[position], name, row) from None
    return floats


def _as_float(value: Any) -> float:
    if type(value).__name__ in _MISSING_TYPES:
        return np.nan
    if isinstance(value, (str, bytes, complex, np.complexfloating, np.ndarray, np.void, *_TIMES)):
        raise TypeError
    return float(value)


def _first_non_number(text: Array) -> int:
    """One word in a list turns all its numbers into text; find the word."""
    for position, value in enumerate(text.flat):
        try:
            float(value)
        except ValueError:
            return position
    return 0


def _refusal(value: Any, name: str, row: int) -> FitError:
    if isinstance(value, complex | np.complexfloating):
        return FitError(
            f"{name} is complex, and fits are real. Fit {name}.real, {name}.imag or abs({name})."
        )
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return NotNumbers(
            f"{name} holds timedeltas, whose unit is ambiguous. Convert to a unit of your "
            f"choice, such as days: {name} / np.timedelta64(1, 'D')."
        )
    if isinstance(value, _TIMES):
        return NotNumbers(
            f"{name} holds datetimes, whose unit and origin are ambiguous. Convert to a unit of "
            f"your choice, such as days: ({name} - {name}.min()) / np.timedelta64(1, 'D')."
        )
    if isinstance(value, str | bytes):
        return NotNumbers(
            f"{name} holds text ({str(value)!r} in row {row}). Convert it to numbers first, "
            "for example with pd.to_numeric or float."
        )
    return NotNumbers(
        f"{name} holds a value of type {type(value).__name__} in row {row} that is no float64. "
        "Pass real numbers, in a list or an array."
    )
