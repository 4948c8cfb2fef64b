"""Read what a plain fitting function returned as named parameters.

A dict, a named tuple, a Series or a `Fit` has its own names. The values of a tuple, a list, an
array or a single number take the fitted model's names, or else `p0`, `p1` and so on. Anything else,
such as an estimator, is opaque: it becomes the one parameter `p0`.
"""

from collections.abc import Mapping, Sequence, Sized
from numbers import Real
from typing import Any

import numpy as np

from fitops.data.inputs.containers import axes_of
from fitops.results.fit import Fit
from fitops.results.record import Record
from fitops.support.arrays import Array, Entry


def unpack(result: Any) -> tuple[tuple[str, ...] | None, Any] | None:
    """The result as (names, values), where names is None if it has none; None if it is opaque."""
    if isinstance(result, np.ndarray):
        return None, result.ravel().tolist()
    if isinstance(result, tuple | list):
        return getattr(result, "_fields", None), result
    if isinstance(result, Real):
        return None, (result,)
    result = result.params if isinstance(result, Fit) else result
    if isinstance(result, Mapping | Record) or [a.name for a in axes_of(result)] == ["index"]:
        items = dict(result)
        return tuple(map(str, items)), tuple(items.values())
    return None


def is_numbers(result: object) -> bool:
    """Whether the result holds nothing but numbers, so that a copy of it can never change."""
    if type(result) is np.ndarray:
        return not result.dtype.hasobject
    parts = unpack(result)
    return parts is not None and all(isinstance(value, float | Real) for value in parts[1])


def parameters_of(results: Array, default_names: tuple[str, ...]) -> tuple[dict[str, Entry], float]:
    """The parameters by name, and their number, which is NaN unless all are numbers.

    `results` is an array of objects, one for each member, with None for a member that failed. That
    member's parameters are NaN. If the results differ in their names or their lengths, each is
    taken whole as one opaque parameter.
    """
    # A single fit that returned floats is the common case, and needs no arrays.
    only = unpack(results[0]) if len(results) == 1 else None
    if only and all(isinstance(value, float) for value in only[1]):
        return dict(zip(_names(*only, default_names), only[1])), len(only[1])
    members = [i for i, result in enumerate(results) if result is not None]
    unpacked = [parts for i in members if (parts := unpack(results[i]))]
    layouts = {(names and frozenset(names), len(values)) for names, values in unpacked}
    if len(unpacked) < len(members) or len(layouts) > 1:
        return {"p0": results}, np.nan
    first_keys = unpacked[0][0]
    names = _names(*unpacked[0], default_names)
    # Members may list the same names in different orders.
    rows = [
        row if keys == first_keys or not keys else [row[keys.index(name)] for name in names]
        for keys, row in unpacked
    ]
    numeric = [isinstance(value, Real) for value in rows[0]]
    columns: dict[str, Entry] = {}
    for name, is_number, values in zip(names, numeric, zip(*rows)):
        columns[name] = column = np.full(len(results), np.nan, float if is_number else object)
        column[members] = np.fromiter(values, column.dtype, len(members))
    return columns, len(names) if all(numeric) else np.nan


def _names(given: tuple[str, ...] | None, values: Sized, default: tuple[str, ...]) -> Sequence[str]:
    """The `given` names, or else the `default` ones if they match the values, or else p0, p1..."""
    return given or (
        default if len(default) == len(values) else [f"p{j}" for j in range(len(values))]
    )
