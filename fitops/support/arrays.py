"""Small tools for numbers that belong to the members of a batch.

An *entry* is one number for each member: an array of shape (members,), or a scalar when all
members share it. Arithmetic on entries reads the same either way, and a batch of one runs on
scalars, many times faster than on arrays of length one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, ClassVar, Self, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from fitops.support.unrolling import StandIn

Array: TypeAlias = NDArray[Any]
Entry: TypeAlias = Array | float  # a count is an int, which a type checker takes for a float
Flags: TypeAlias = Array | np.bool_ | bool  # an entry that is true or false
Index: TypeAlias = Array | slice


EPSILON = float(np.finfo(float).eps)
# Lengths between these can be squared and summed without overflow or underflow.
TINY, HUGE = 1e-140, 1e140
LONGEST_DOT = 8192  # on many more values BLAS starts threads, which stall when a core is busy

# glibc gives freed memory back to the system until it has once seen a block this large freed.
# Until then every tile's temporaries would be paged in afresh, which doubles the time of a fit.
np.empty(1 << 21)


def some(flags: Flags | Entry) -> bool:
    if type(flags) is np.ndarray and flags.size != 1:
        return bool(np.count_nonzero(flags))
    return bool(flags)


def every(flags: Flags | Entry) -> bool:
    if type(flags) is np.ndarray and flags.size != 1:
        return bool(np.count_nonzero(flags) == flags.size)
    return bool(flags)


def any_along(flags: Array, axis: int) -> Array:
    return np.asarray(np.logical_or.reduce(flags, axis))


def all_in_row(flags: Array) -> Flags:
    """An entry, from (members, any) flags."""
    return np.bool_(every(flags)) if len(flags) == 1 else flags.all(axis=1)


@overload
def across(entry: Array) -> Array: ...
@overload
def across(entry: Entry) -> Entry: ...
@overload
def across(entry: Flags) -> Flags: ...
def across(entry: Entry | Flags) -> Entry | Flags:
    """The entry, ready to broadcast along each member's rows."""
    return entry[..., None] if isinstance(entry, np.ndarray) else entry


def filled(entry: Entry | Flags | None, size: int) -> Array:
    """The entry as a read-only array of shape (size,)."""
    return np.broadcast_to(entry, (size,))  # type: ignore[arg-type]  # None fills with None


def of_member(array: Array, member: int | Index) -> Any:
    """The part of some members; if all share the array, without its member axis."""
    return array[member if len(array) > 1 else 0]


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class _Objects(np.ndarray[tuple[int], np.dtype[np.object_]]):
    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return np.fromiter, (list(self), object)


def picklable(entry: Entry) -> Entry:
    """An array of objects that pickles as a list does; anything else as it is.

    joblib hands every ndarray to the standard pickler, which refuses the lambdas in one.
    """
    return entry.view(_Objects) if type(entry) is np.ndarray and entry.dtype == object else entry


def side_by_side(entries: Sequence[Entry | Flags], size: int) -> Array:
    """Entries as the columns of a (size, len(entries)) array."""
    if size == 1 and np.ndarray not in map(type, entries):
        return np.array([entries], float)
    table = np.empty((len(entries), size))
    for row, entry in enumerate(entries):
        table[row] = entry
    return table.T


def entries_of(table: Array) -> list[Entry]:
    """Undo `side_by_side`."""
    return list(table[0] if len(table) == 1 else table.T)


def as_entry(values: Array) -> Entry:
    return values[0] if len(values) == 1 else values


def as_entries(array: Array) -> list[Any]:
    """Nested lists, from an array with members first. One member gets Python's quick floats."""
    if len(array) == 1:
        entries: list[Any] = array.tolist()[0]
        return entries
    return list(array.T) if array.ndim == 2 else [as_entries(part) for part in array.swapaxes(0, 1)]


def norm(values: Array) -> Array:
    """Euclidean length along the last axis, right even where the squares would not fit."""
    if values.dtype.hasobject:
        return hypot(*values)
    length = unthreaded_dot(values, values) ** 0.5
    if length.size == 1 and TINY < length.item() < HUGE:
        return length
    if not some(unsafe := (length < TINY) | (length > HUGE)):
        return length
    length, picked = np.array(length), values[unsafe]
    unit = np.abs(picked).max(axis=-1, initial=np.finfo(float).tiny)
    scaled = picked / unit[:, None]
    length[unsafe] = np.vecdot(scaled, scaled) ** 0.5 * unit
    return length[()]


def dot(left: Array, right: Array) -> Array:
    """Dot products along the last axis."""
    return left.dot(right) if right.ndim == 1 == left.ndim else np.vecdot(left, right)


def unthreaded_dot(left: Array, right: Array) -> Array:
    """As `dot`, without BLAS where it would start threads, or be called for each few values."""
    if left.size > LONGEST_DOT and not 8 < left.shape[-1] <= LONGEST_DOT:
        return np.einsum("...i,...i->...", left, right)
    return dot(left, right)


def lesser(one: Entry, other: Entry) -> Entry:
    """`np.fmin` of entries, of which the second is never NaN."""
    if type(one) is StandIn:
        return one.given_to(lesser, one, other)
    return (one if one < other else other) if isinstance(one, float) else np.fmin(one, other)


def extremes(values: Array) -> list[Entry]:
    """The least and the greatest along the last axis."""
    if values.ndim == 1:
        return [values.item(values.argmin()), values.item(values.argmax())]
    return [values.min(axis=-1), values.max(axis=-1)]


def hypot(*entries: Entry) -> Entry:
    """Euclidean length of a few entries, member by member."""
    kinds = set(map(type, entries))
    if StandIn in kinds:
        given = [entry for entry in entries if type(entry) is StandIn or entry]
        return given[0].given_to(hypot, *given) if len(given) > 1 else abs(given[0])
    if np.ndarray not in kinds:
        return np.float64(math.hypot(*entries))
    length = entries[0] * entries[0]
    for entry in entries[1:]:
        length = length + entry * entry
    np.sqrt(length, out=length)
    if not (length.min(initial=1) > TINY and length.max(initial=1) < HUGE):
        unsafe = np.nonzero((length <= TINY) | (length >= HUGE))
        picked = [np.broadcast_to(entry, length.shape)[unsafe] for entry in entries]
        length[unsafe] = np.hypot.reduce(picked, initial=0)
    return length


def are_bounded(lower: Sequence[float], upper: Sequence[float]) -> bool:
    return not {*lower, *upper} <= {-np.inf, np.inf}


def blocks(count: int, width: int, budget: int) -> Iterator[slice]:
    """Split `count` items of `width` values each into runs of about `budget` values."""
    step = max(1, budget // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def as_slice(indexes: Array) -> Index:
    """Sorted indexes as a slice if they have no gaps, since a slice copies nothing."""
    first, last = int(indexes[0]), int(indexes[-1])
    return slice(first, last + 1) if last - first + 1 == len(indexes) else indexes


def sorted_by(codes: Array) -> Array:
    """A stable argsort of small whole numbers. Packed with their rows, they sort far faster."""
    shift = len(codes).bit_length()
    order = np.left_shift(codes, shift, dtype=np.int64)
    order |= np.arange(len(codes))
    order.sort()
    order &= (1 << shift) - 1
    return np.asarray(order)


def along_rows(array: Array, rows: Array) -> Array:
    """Of (members or 1, n, ...), each member's own `rows`, of shape (members or 1, k)."""
    if len(array) == 1:
        return np.asarray(array[0].take(rows, axis=0))
    if len(rows) == 1:
        return np.asarray(array.take(rows[0], axis=1))
    flat = rows + array.shape[1] * np.arange(len(rows))[:, None]
    return np.asarray(array.reshape(-1, *array.shape[2:]).take(flat, axis=0))


def map_arrays(change: Callable[[Array], Any], tree: Any) -> Any:
    """Change each array inside nested lists, dicts, named tuples and objects that opt in."""
    if isinstance(tree, np.ndarray):
        return change(tree)
    if isinstance(tree, list):
        return [map_arrays(change, item) for item in tree]
    if isinstance(tree, dict):
        return {key: map_arrays(change, item) for key, item in tree.items()}
    if hasattr(tree, "_make"):
        return tree._make(map_arrays(change, item) for item in tree)
    return tree.map_arrays(change) if hasattr(type(tree), "map_arrays") else tree


def take(tree: Any, members: Index) -> Any:
    """Select members from each array in the tree. An array of length one is shared by all."""
    return map_arrays(lambda array: array if len(array) == 1 else array[members], tree)


class PerMember:
    """Names in `per_member` its attributes that have an entry for each member, or hold some."""

    per_member: ClassVar[tuple[str, ...]] = ()

    def take(self, members: Index) -> Self:
        if not self.per_member:
            return self
        taken = copy(self)
        for name in self.per_member:
            held = getattr(self, name)
            own_way = hasattr(held, "take") and not isinstance(held, np.ndarray | np.generic)
            vars(taken)[name] = held.take(members) if own_way else take(held, members)
        return taken


def put(target: Any, members: Index, source: Any) -> None:
    """Overwrite, in place, some members of each array in nested lists and named tuples."""
    if type(target) is np.ndarray:
        target[members] = source
    elif isinstance(target, list | tuple):
        for whole, part in zip(target, source):
            put(whole, members, part)


def room_for(size: int, example: Any) -> Any:
    """Nested lists and named tuples like the example, with an empty array for each entry."""
    if isinstance(example, list):
        return [room_for(size, item) for item in example]
    if hasattr(example, "_make"):
        return example._make(room_for(size, item) for item in example)
    is_entry = isinstance(example, np.ndarray | np.generic | float | bool)
    return np.empty(size, np.result_type(example)) if is_entry else example
