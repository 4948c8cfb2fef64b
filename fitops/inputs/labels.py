"""Group labels: from a column of them, or several, to sorted groups of rows."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fitops.arrays import Array
from fitops.batch import Batch
from fitops.errors import FitError
from fitops.inputs.numbers import is_missing, materialized


class Labels(NamedTuple):
    """Each group's label, as one array for each column of `by`."""

    names: tuple[str, ...]
    columns: list[Array]

    def as_array(self) -> Array:
        if len(self.columns) == 1:
            return self.columns[0].copy()
        parts = (
            column if column.dtype.kind in "Mm" else column.tolist() for column in self.columns
        )
        return np.fromiter(zip(*parts), object, len(self.columns[0]))

    def as_columns(self, taken: Container[str]) -> dict[str, Array]:
        names = (f"{name}_label" if name in taken else name for name in self.names)
        return {name: _exportable(column) for name, column in zip(names, self.columns)}

    def position_of(self, label: Any) -> int:
        parts = label if len(self.columns) > 1 and isinstance(label, tuple) else (label,)
        matches = [_equal(column, part) for column, part in zip(self.columns, parts)]
        found = np.flatnonzero(np.all(matches, axis=0))
        if len(parts) != len(self.columns) or not len(found):
            raise KeyError(f"No group has the label {label!r}. See fits.labels.")
        return int(found[0])


def _equal(column: Array, label: Any) -> Any:
    try:
        boxed = np.fromiter(
            [label], column.dtype.kind + "8[ns]" if column.dtype.kind in "Mm" else object, 1
        )
    except (TypeError, ValueError):
        return np.zeros(len(column), bool)
    return column == boxed


def _exportable(column: Array) -> Array:
    """Polars reads times only in some units."""
    kind = column.dtype.kind
    if (
        kind in "Mm"
        and np.datetime_data(column.dtype)[0] not in ("ms", "us", "ns")
        and column.dtype != "M8[D]"
    ):
        return column.astype(f"{kind}8[ms]")
    return column.copy()


class Groups(NamedTuple):
    """Group g is the rows `order[starts[g]:stops[g]]`, which keep their own order."""

    labels: Labels
    order: Array
    starts: Array
    stops: Array


@dataclass(frozen=True, eq=False)
class RowLabels:
    """A label for each of the user's rows, read before the data is."""

    codes: Array
    name: str

    @classmethod
    def read(cls, labels: object, name: str) -> "RowLabels":
        column = materialized(labels, name)
        try:
            coded = [_factorize(own, len(column)) for own in _columns_of(column, len(column))]
        except FitError as error:
            raise FitError(re.sub(r"\bby\b", name, str(error))) from None
        return cls(_joint_codes(coded)[0].copy(), name)

    def of_rows(self, batch: Batch) -> Array:
        """The labels' codes, in shape (members or 1, n)."""
        count = batch.drawn_from or batch.n
        if batch.n and count != len(self.codes):
            raise ValueError(
                f"{self.name} has {len(self.codes)} labels, but there are {count} rows."
            )
        return self.codes[None] if batch.rows is None else self.codes[batch.rows]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowLabels) and np.array_equal(self.codes, other.codes)

    def __repr__(self) -> str:
        return f"<{len(self.codes)} labels>"


def _joint_codes(coded: list[tuple[Array, Array]]) -> tuple[Array, int]:
    codes, count = coded[0][0], len(coded[0][1])
    for more, values in coded[1:]:
        codes, distinct = _factorize(codes * len(values) + more, len(codes))
        count = len(distinct)
    return codes, count


def read_groups(by: Any, n: int) -> Groups:
    columns = _columns_of(materialized(by, "by"), n)
    coded = [_factorize(column, n) for column in columns]
    codes, count = _joint_codes(coded)
    # Sorting each code packed with its row is several times faster than a stable argsort.
    shift = n.bit_length()
    order = np.left_shift(codes, shift, dtype=np.int64)
    order |= np.arange(n)
    order.sort()
    order &= (1 << shift) - 1
    sizes = np.bincount(codes, minlength=count)
    stops = np.cumsum(sizes)
    firsts = order[stops - sizes]
    labels = Labels(_names_of(columns), [values[own[firsts]] for own, values in coded])
    return Groups(labels, order, stops - sizes, stops)


def _columns_of(by: Any, n: int) -> list[Any]:
    if hasattr(by, "columns"):
        return [by[name] for name in by.columns]
    if isinstance(by, np.ndarray) and by.ndim == 2:
        return list(by.T)
    if (
        isinstance(by, list | tuple)
        and by
        and hasattr(by[0], "__len__")
        and not isinstance(by[0], str | bytes)
    ):
        rows_are_tuples = len(by) == n and (isinstance(by[0], tuple) or len(by[0]) != n)
        return [list(column) for column in zip(*by)] if rows_are_tuples else list(by)
    return [by]


def _names_of(columns: list[Any]) -> tuple[str, ...]:
    names = [str(getattr(column, "name", None) or "") for column in columns]
    if all(names) and len(set(names)) == len(names):
        return tuple(names)
    return ("label",) if len(columns) == 1 else tuple(f"label_{j}" for j in range(len(columns)))


def _factorize(column: Any, n: int) -> tuple[Array, Array]:
    """Each row's position among the sorted distinct labels, and those labels."""
    if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != n:
        raise FitError(f"by must hold one label for each of the {n} rows, such as df['site'].")
    if hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype):
        codes, distinct = column.factorize()  # pandas' own dtypes
        _require_present(codes < 0)
        order = distinct.argsort()  # categories sort in their declared order
        return np.argsort(order)[codes], np.asarray(distinct)[order]
    if np.ma.is_masked(column):
        _require_present(np.ma.getmaskarray(column))
    # A list goes through as objects, or NumPy would turn 1, "1" and NaN all into text.
    values = (
        np.fromiter(column, object, n) if isinstance(column, list | tuple) else np.asarray(column)
    )
    if values.dtype.kind in "OUST":
        return _factorize_objects(values.tolist())
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < 4 * n:
        return _factorize_integers(values)
    _require_present(values != values)
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct


def _factorize_integers(values: Array) -> tuple[Array, Array]:
    low = values.min()
    wide = np.uint64 if values.dtype.kind == "u" else np.int64
    offsets = np.subtract(values, low, dtype=wide).view(np.int64)
    seen = np.zeros(offsets.max() + 1, bool)
    seen[offsets] = True
    distinct = (np.flatnonzero(seen).astype(wide) + low).astype(values.dtype)
    return offsets if seen.all() else (np.cumsum(seen) - 1)[offsets], distinct


def _factorize_objects(values: list[Any]) -> tuple[Array, Array]:
    distinct = set(values)
    if any(map(is_missing, distinct)):
        _require_present(np.fromiter(map(is_missing, values), bool))
    kinds = set(map(type, distinct))
    try:
        ordered = sorted(distinct)
    except TypeError:
        names = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise FitError(
            f"by mixes labels that cannot be sorted ({names}). Convert them to one type."
        ) from None
    positions = {label: position for position, label in enumerate(ordered)}
    codes = np.fromiter(map(positions.__getitem__, values), np.intp, len(values))
    native = all(issubclass(kind, int | float | np.number | np.datetime64) for kind in kinds)
    return codes, np.array(ordered) if native else np.fromiter(ordered, object)


def _require_present(missing: Array) -> None:
    if missing.any():
        raise FitError(
            f"The label in by is missing in row {missing.argmax()}. Fill it in, or drop the row."
        )
