"""Group labels: from a column of them, or several, to sorted groups of rows."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.alignment import require_same_labels, row_labels
from fitops.data.inputs.containers import (
    axes_of,
    categories_of,
    computed,
    conversion_of,
    levels_of,
    materialized,
    names_of,
    shape_of,
)
from fitops.data.inputs.numbers import is_missing, unwrapped
from fitops.support.arrays import Array, sorted_by
from fitops.support.errors import FitError

_HASHED_ROWS, _GOLDEN = 5000, np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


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

    @classmethod
    def named(cls, names: list[str], columns: list[Array]) -> "Labels":
        if not all(names) or len(set(names)) < len(names):
            names = ["label"] if len(names) == 1 else [f"label_{j}" for j in range(len(names))]
        return cls(tuple(names), columns)


class Directory:
    """Finds a label's position in constant time."""

    def __init__(self, labels: Labels) -> None:
        self.kinds = [column.dtype.kind for column in labels.columns]
        keys = list(zip(*map(_keys_of, labels.columns, self.kinds)))
        self.positions = dict(zip(keys, range(len(keys))))
        self.repeated = {key for i, key in enumerate(keys) if self.positions[key] != i}

    def positions_of(self, labels: Labels) -> list[int | None]:
        """Of many at once; None where `position_of` must take a closer look."""
        if self.repeated or [column.dtype.kind for column in labels.columns] != self.kinds:
            return [None] * len(labels.columns[0])
        return list(map(self.positions.get, zip(*map(_keys_of, labels.columns, self.kinds))))

    def position_of(self, label: object) -> int | None:
        parts = label if len(self.kinds) > 1 and isinstance(label, tuple) else (label,)
        try:
            pairs = zip(parts, self.kinds, strict=True)
            key = tuple(_keys_of(np.fromiter([part], object), kind)[0] for part, kind in pairs)
            position = self.positions.get(key)
        except (TypeError, ValueError):
            return None
        if key in self.repeated:
            raise KeyError(f"Several curves have the label {label!r}. Give them different names.")
        return position


def _keys_of(labels: Array, kind: str) -> list[object]:
    """Times are the same label whatever their unit or type."""
    if kind not in "Mm":
        return list(labels.tolist())
    if labels.dtype == object:
        labels = np.array([getattr(label, "asm8", label) for label in labels], f"{kind}8")
    # No one unit of NumPy's holds both far dates and nanoseconds, so a key has two parts.
    coarse = labels.astype(f"{kind}8[ms]")
    is_finer = np.promote_types(labels.dtype, coarse.dtype) != coarse.dtype
    rest = (labels - coarse).astype("m8[ns]") if is_finer else np.zeros(len(labels), np.int64)
    return list(zip(coarse.view(np.int64).tolist(), rest.view(np.int64).tolist()))


def _exportable(column: Array) -> Array:
    """Polars reads times only in some units."""
    kind = column.dtype.kind
    unit = np.datetime_data(column.dtype)[0] if kind in "Mm" else "ms"
    if unit not in ("ms", "us", "ns") and column.dtype != "M8[D]":
        return column.astype(f"{kind}8[ms]")
    return column.copy()


class Groups(NamedTuple):
    labels: Labels
    codes: Array  # each row's group
    size: int

    def runs(self) -> tuple[Array, Array, Array]:
        """`order, starts, stops`: group g is the rows `order[starts[g]:stops[g]]`."""
        sizes = np.bincount(self.codes, minlength=self.size)
        return sorted_by(self.codes), sizes.cumsum() - sizes, sizes.cumsum()


@dataclass(frozen=True, eq=False)
class RowLabels:
    """A label for each of the user's rows, read before the data is."""

    codes: Array
    name: str
    labels: Any  # of the rows

    @classmethod
    def read(cls, labels: object, name: str) -> "RowLabels":
        column = computed(materialized(labels, name))
        try:
            coded = [_factorize(own, len(column)) for own in _columns_of(column, len(column))]
        except FitError as error:
            raise FitError(re.sub(r"\bby\b", name, str(error))) from None
        return cls(_joint_codes(coded)[0].copy(), name, row_labels(**{name: column}))

    def of_rows(self, batch: Batch) -> Array:
        """The labels' codes, in shape (members or 1, n)."""
        count = batch.origin.table_length or batch.n
        if self.labels and batch.source.row_labels:
            require_same_labels(*batch.source.row_labels, *self.labels)
        if batch.n and count != len(self.codes):
            raise ValueError(
                f"{self.name} has {len(self.codes)} labels, but there are {count} rows."
            )
        return self.codes[None] if batch.origin.rows is None else self.codes[batch.origin.rows]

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


def by_name(by: Any) -> dict[str, object]:
    """The columns of `by`, as a message would call them."""
    several = isinstance(by, list | tuple) and len(by) > 0 and axes_of(by[0])
    return {f"by[{j}]": column for j, column in enumerate(by)} if several else {"by": by}


def read_groups(by: Any, n: int) -> Groups:
    columns = _columns_of(computed(materialized(by, "by")), n)
    coded = [_factorize(column, n) for column in columns]
    codes, count = _joint_codes(coded)
    distinct = [coded[0][1]]
    if len(coded) > 1:
        rows = np.empty(count, int)
        rows[codes] = np.arange(n)
        distinct = [values[own[rows]] for own, values in coded]
    return Groups(Labels.named(names_of(by, columns), distinct), codes, count)


def _columns_of(by: Any, n: int) -> list[Any]:
    if levels := levels_of(by):
        return levels
    if isinstance(by, np.ndarray) and by.ndim == 2:
        return list(by.T)
    if isinstance(by, list | tuple) and by and shape_of(by[0]):
        rows_are_tuples = len(by) == n and (isinstance(by[0], tuple) or len(by[0]) != n)
        return [list(column) for column in zip(*by)] if rows_are_tuples else list(by)
    return [by]


def _factorize(column: Any, n: int) -> tuple[Array, Array]:
    """Each row's position among the sorted distinct labels, and those labels."""
    if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != n:
        raise FitError(f"by must hold one label for each of the {n} rows, such as df['site'].")
    if coded := categories_of(column):
        _require_present(coded[0] < 0)
        return coded
    # A list goes through as objects, or NumPy would turn 1, "1" and NaN all into text.
    listed = isinstance(column, list | tuple) and not conversion_of(column[0], "")
    values, mask = (np.fromiter(column, object, n), None) if listed else unwrapped(column, "by")
    if mask is not None:
        _require_present(mask)
    if values.ndim != 1:
        raise FitError(f"by must hold one label for each row, but it has shape {values.shape}.")
    if values.dtype.kind in "OUST":
        return _factorize_objects(values.tolist())
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < 4 * n:
        return _factorize_integers(values)
    _require_present(values != values)
    if values.itemsize == 8 and n > _HASHED_ROWS:
        return _factorize_by_hash(values)
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct


def _factorize_by_hash(values: Array) -> tuple[Array, Array]:
    """Sorting the values is quick, but sorting their rows is not, and nor is searching for each."""
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    bits = min(len(distinct).bit_length() + 4, 23)

    def slots(own: Array) -> Array:
        return (own.view(np.uint64) * _GOLDEN >> np.uint64(64 - bits)).view(np.int64)

    table = np.zeros(1 << bits, np.int32)
    table[slots(distinct)] = np.arange(len(distinct))
    codes = table.take(slots(values)).astype(np.intp)
    crowded_out = np.flatnonzero(distinct.take(codes) != values)
    codes[crowded_out] = distinct.searchsorted(values[crowded_out])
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
    try:
        distinct = set(values)
    except TypeError:
        _require_present(np.array([type(value).__name__ == "MaskedConstant" for value in values]))
        raise FitError("by must hold labels such as text, numbers or dates, not arrays.") from None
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
    labels = np.array(ordered) if native else np.fromiter(ordered, object)
    rounded = labels.dtype.kind == "f" and labels.tolist() != ordered  # as huge integers would be
    return codes, np.fromiter(ordered, object) if rounded else labels


def _require_present(missing: Array) -> None:
    if missing.any():
        raise FitError(
            f"The label in by is missing in row {missing.argmax()}. Fill it in, or drop the row."
        )
