"""Read the labels of groups, as in `by=`, and number the groups in sorted order.

The central step is *factorisation*, as in `pandas.factorize(sort=True)`: a column of labels becomes
its sorted distinct values, and an integer *code* for each row that indexes them. `np.unique` does
this with an argsort of all the rows, so quicker ways are used where they apply: a column's own
categories, a table of integers in a narrow range, a hash table of 8-byte values, or a dict of
Python objects. Several columns are factorised one by one, and their codes are then combined.
"""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.data.inputs.alignment import require_same_labels, row_labels
from fitops.data.inputs.containers import (
    Axis,
    axes_of,
    categories_of,
    computed,
    levels_of,
    materialized,
    names_of,
    shape_of,
    unit_conversion_of,
)
from fitops.data.inputs.numbers import is_missing, unwrapped
from fitops.support.arrays import Array, stable_argsort
from fitops.support.errors import FitError

# Columns longer than this are factorised by hashing. On short ones, building the table costs more
# than the argsort that it saves.
_HASHED_ROWS = 5000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing
# The hash table has at least 2**_SPARE_BITS slots for each label, up to 2**_MAX_BITS in all. A
# smaller table has more collisions, and a larger one takes more memory and misses the cache more.
_SPARE_BITS, _MAX_BITS = 4, 23
# Integers are factorised by a table with a slot for every value in their range, if that needs fewer
# slots than this for each row. A higher limit serves sparser labels, with a larger table to scan.
_SLOTS_PER_ROW = 4


class Labels(NamedTuple):
    """The label of each group or curve, as one named array for each column of `by`."""

    names: tuple[str, ...]
    columns: list[Array]

    def as_array(self) -> Array:
        """Return a new array of the labels, which are tuples if there are several columns."""
        if len(self.columns) == 1:
            return self.columns[0].copy()
        parts = (
            column if column.dtype.kind in "Mm" else column.tolist() for column in self.columns
        )
        return np.fromiter(zip(*parts), object, len(self.columns[0]))

    def as_columns(self, taken: Container[str]) -> dict[str, Array]:
        """Return copies of the columns for a table. A name that is `taken` gains "_label"."""
        names = (f"{name}_label" if name in taken else name for name in self.names)
        return {name: _exportable(column) for name, column in zip(names, self.columns)}

    @classmethod
    def named(cls, names: list[str], columns: list[Array]) -> "Labels":
        """Build labels with these names, or with default ones if any is empty or repeated."""
        if not all(names) or len(set(names)) < len(names):
            names = ["label"] if len(names) == 1 else [f"label_{j}" for j in range(len(names))]
        return cls(tuple(names), columns)


class LabelIndex:
    """A hash index from a label to its position in some `Labels`."""

    def __init__(self, labels: Labels) -> None:
        self.kinds = [column.dtype.kind for column in labels.columns]
        keys = list(zip(*map(_keys_of, labels.columns, self.kinds)))
        self.positions = dict(zip(keys, range(len(keys))))
        self.repeated = {key for i, key in enumerate(keys) if self.positions[key] != i}

    def positions_of(self, labels: Labels) -> list[int | None]:
        """Look up many labels at once. Where the result is None, `position_of` must decide."""
        if self.repeated or [column.dtype.kind for column in labels.columns] != self.kinds:
            return [None] * len(labels.columns[0])
        return list(map(self.positions.get, zip(*map(_keys_of, labels.columns, self.kinds))))

    def position_of(self, label: object) -> int | None:
        """Return the label's position, or None if it is absent. A repeated one raises KeyError."""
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
    """Return a dict key for each label, given the dtype `kind` of the column to be searched.

    Equal times get equal keys, whatever their unit or type.
    """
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
    """Copy a column, converting times to milliseconds if Polars cannot read their unit."""
    kind = column.dtype.kind
    unit = np.datetime_data(column.dtype)[0] if kind in "Mm" else "ms"
    if unit not in ("ms", "us", "ns") and column.dtype != "M8[D]":
        return column.astype(f"{kind}8[ms]")
    return column.copy()


class Groups(NamedTuple):
    """A division of rows into `size` groups, which are numbered in the order of their labels."""

    labels: Labels
    codes: Array  # (rows,): the number of each row's group
    size: int

    def runs(self) -> tuple[Array, Array, Array]:
        """Return `order, starts, stops`, where group g is the rows `order[starts[g]:stops[g]]`."""
        sizes = np.bincount(self.codes, minlength=self.size)
        return stable_argsort(self.codes), sizes.cumsum() - sizes, sizes.cumsum()


@dataclass(frozen=True, eq=False)
class RowLabels:
    """A label for each of the user's rows, given to an operator before it has any data.

    The folds of `cross_validated` are an example.
    """

    codes: Array  # (rows,): each row's label, factorised
    name: str  # the argument that gave the labels
    index: tuple[str, Axis] | None  # that argument's own index, to be checked against the data's

    @classmethod
    def read(cls, labels: object, name: str) -> "RowLabels":
        """Factorise the labels in the argument called `name`."""
        column = computed(materialized(labels, name))
        try:
            coded = [_factorize(level, len(column)) for level in _columns_of(column, len(column))]
        except FitError as error:
            raise FitError(re.sub(r"\bby\b", name, str(error))) from None
        return cls(_joint_codes(coded)[0].copy(), name, row_labels(**{name: column}))

    def of_rows(self, batch: Batch) -> Array:
        """Return the code of each of the batch's rows, in shape (members or 1, n)."""
        count = batch.origin.table_length or batch.n
        if self.index and batch.source.row_labels:
            require_same_labels(*batch.source.row_labels, *self.index)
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
    """Combine factorised columns into one code for each row. Also return the number of codes.

    The codes number the combinations that occur, in lexicographic order.
    """
    codes, count = coded[0][0], len(coded[0][1])
    for more, values in coded[1:]:
        codes, distinct = _factorize(codes * len(values) + more, len(codes))
        count = len(distinct)
    return codes, count


def by_name(by: object) -> dict[str, object]:
    """Return the labelled columns in `by`, or `by` itself, keyed as a message would name them."""
    if isinstance(by, list | tuple) and len(by) > 0 and axes_of(by[0]):
        return {f"by[{j}]": column for j, column in enumerate(by)}
    return {"by": by}


def read_groups(by: object, n: int) -> Groups:
    """Divide n rows into groups by `by`, which is one column of labels or several."""
    columns = _columns_of(computed(materialized(by, "by")), n)
    coded = [_factorize(column, n) for column in columns]
    codes, count = _joint_codes(coded)
    distinct = [coded[0][1]]
    if len(coded) > 1:
        # One row of a group gives the group's label in every column.
        rows = np.empty(count, int)
        rows[codes] = np.arange(n)
        distinct = [values[column_codes[rows]] for column_codes, values in coded]
    return Groups(Labels.named(names_of(by, columns), distinct), codes, count)


def _columns_of(by: object, n: int) -> list[object]:
    """Split `by` into columns.

    A nested list is read as rows if it has n items, and these are tuples or not of length n.
    Otherwise it is read as columns.
    """
    if levels := levels_of(by):
        return levels
    if isinstance(by, np.ndarray) and by.ndim == 2:
        return list(by.T)
    if isinstance(by, list | tuple) and by and shape_of(by[0]):
        rows_are_tuples = len(by) == n and (isinstance(by[0], tuple) or len(by[0]) != n)
        return [list(column) for column in zip(*by)] if rows_are_tuples else list(by)
    return [by]


def _factorize(column: Any, n: int) -> tuple[Array, Array]:
    """Return each row's position among the sorted distinct labels, and those labels.

    A missing label raises FitError.
    """
    if isinstance(column, str) or not hasattr(column, "__len__") or len(column) != n:
        raise FitError(f"by must hold one label for each of the {n} rows, such as df['site'].")
    if coded := categories_of(column):
        _require_present(coded[0] < 0)
        return coded
    # A list goes through as objects, or NumPy would turn 1, "1" and NaN all into text.
    listed = isinstance(column, list | tuple) and not unit_conversion_of(column[0], "")
    values, mask = (np.fromiter(column, object, n), None) if listed else unwrapped(column, "by")
    if mask is not None:
        _require_present(mask)
    if values.ndim != 1:
        raise FitError(f"by must hold one label for each row, but it has shape {values.shape}.")
    if values.dtype.kind in "OUST":
        return _factorize_objects(values.tolist())
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) < _SLOTS_PER_ROW * n:
        return _factorize_integers(values)
    _require_present(values != values)
    if values.itemsize == 8 and n > _HASHED_ROWS:
        return _factorize_by_hash(values)
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, distinct


def _factorize_by_hash(values: Array) -> tuple[Array, Array]:
    """Factorise 8-byte values through a table that is indexed by a Fibonacci hash of their bits.

    Sorting the values to find the distinct ones is quick, but an argsort is not, and nor is a
    binary search for every row. So each row looks its code up in the table. A slot holds only one
    code, and the rows whose label lost its slot in a collision fall back on binary search.
    """
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    bits = min(len(distinct).bit_length() + _SPARE_BITS, _MAX_BITS)

    def slots(keys: Array) -> Array:
        return (keys.view(np.uint64) * _GOLDEN >> np.uint64(64 - bits)).view(np.int64)

    table = np.zeros(1 << bits, np.int32)
    table[slots(distinct)] = np.arange(len(distinct))
    codes = table.take(slots(values)).astype(np.intp)
    collided = np.flatnonzero(distinct.take(codes) != values)
    codes[collided] = distinct.searchsorted(values[collided])
    return codes, distinct


def _factorize_integers(values: Array) -> tuple[Array, Array]:
    """Factorise integers in a narrow range without sorting, by marking the values that occur."""
    low = values.min()
    wide = np.uint64 if values.dtype.kind == "u" else np.int64
    offsets = np.subtract(values, low, dtype=wide).view(np.int64)
    seen = np.zeros(offsets.max() + 1, bool)
    seen[offsets] = True
    distinct = (np.flatnonzero(seen).astype(wide) + low).astype(values.dtype)
    return offsets if seen.all() else (np.cumsum(seen) - 1)[offsets], distinct


def _factorize_objects(values: list[Any]) -> tuple[Array, Array]:
    """Factorise Python objects through a dict, so that only the distinct ones are sorted."""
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
