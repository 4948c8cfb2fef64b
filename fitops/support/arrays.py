"""Small tools for numbers that belong to the members of a batch.

A batch holds one or more fits, its *members*. An array of data has the members on its first axis,
and that axis has length one when they all share the data.

An *entry* is one number for each member: an array of shape (members,), or a scalar when all
members share it. Arithmetic on entries reads the same either way, and a batch of one runs on
scalars, many times faster than on arrays of length one. Many functions here do what a NumPy
function does, with a short cut for that case.

A *tree* is any nesting of lists and named tuples with arrays at its leaves. `map_arrays`, `take`,
`put` and `room_for` act on all the arrays of a tree at once.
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
Index: TypeAlias = Array | slice  # selects some members and keeps their axis

EPSILON = float(np.finfo(float).eps)
# Lengths between these can be squared and summed without overflow or underflow.
TINY, HUGE = 1e-140, 1e140
# The most values to hand to one BLAS dot product. On many more, BLAS starts threads, which stall
# when a core is busy. A smaller limit would mean more calls for the same data.
LONGEST_DOT = 8192

# The built-in `abs`, for entries. Type checkers infer `object` for `abs` of a union.
absolute: Callable[[Entry], Entry] = abs  # type: ignore[assignment]

# glibc gives freed memory back to the system until it has once seen a block this large freed.
# Until then every tile's temporaries would be paged in afresh, which doubles the time of a fit.
np.empty(1 << 21)


def some(flags: Flags | Entry) -> bool:
    """Whether any flag is true or non-zero. This is `np.any`, without its cost on a scalar."""
    if type(flags) is np.ndarray and flags.size != 1:
        return bool(np.count_nonzero(flags))
    return bool(flags)


def every(flags: Flags | Entry) -> bool:
    """Whether all flags are true or non-zero. This is `np.all`, without its cost on a scalar."""
    if type(flags) is np.ndarray and flags.size != 1:
        return bool(np.count_nonzero(flags) == flags.size)
    return bool(flags)


def any_along(flags: Array, axis: int) -> Array:
    """`flags.any(axis)`, always as an array."""
    return np.asarray(np.logical_or.reduce(flags, axis))


def all_in_row(flags: Array) -> Flags:
    """For each member, whether all its flags are true. `flags` has shape (members, k)."""
    return np.bool_(every(flags)) if len(flags) == 1 else flags.all(axis=1)


@overload
def across(entry: Array) -> Array: ...
@overload
def across(entry: Entry) -> Entry: ...  # type: ignore[overload-overlap]  # a bool is a float
@overload
def across(entry: Flags) -> Flags: ...
def across(entry: Entry | Flags) -> Entry | Flags:
    """The entry, ready to broadcast against (members, rows): an array gains a last axis."""
    return entry[..., None] if isinstance(entry, np.ndarray) else entry


def filled(entry: Entry | Flags | None, size: int) -> Array:
    """The entry as a read-only array of shape (size,)."""
    return np.broadcast_to(entry, (size,))  # type: ignore[arg-type]  # None fills with None


def of_member(array: Array, member: int | Index) -> Any:
    """`array[member]`, or `array[0]` if all members share the array.

    So a shared array loses its member axis, even when `member` selects several.
    """
    return array[member if len(array) > 1 else 0]


def read_only(array: Array) -> Array:
    """A view that cannot be written to. The array itself stays as it is."""
    view = array.view()
    view.flags.writeable = False
    return view


class _Objects(np.ndarray[tuple[int], np.dtype[np.object_]]):
    """An array of objects that is pickled as a list, and loaded as a plain ndarray."""

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return np.fromiter, (list(self), object)


def picklable(entry: Entry) -> Entry:
    """Make an array of objects pickle as a list does. Anything else is returned as it is.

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
    """The columns of a (members, k) array as k entries. This undoes `side_by_side`."""
    return list(table[0] if len(table) == 1 else table.T)


def as_entry(values: Array) -> Entry:
    """An array of shape (members,) as an entry, which is a scalar if there is one member."""
    return values[0] if len(values) == 1 else values


def as_entries(array: Array) -> list[Any]:
    """An array of shape (members, ...) as nested lists of entries, one level for each other axis.

    A single member gets Python's floats, whose arithmetic is quicker than that of NumPy's scalars.
    """
    if len(array) == 1:
        entries: list[Any] = array.tolist()[0]
        return entries
    return list(array.T) if array.ndim == 2 else [as_entries(part) for part in array.swapaxes(0, 1)]


def norm(values: Array) -> Array:
    """Euclidean length along the last axis, even where the squares would overflow or underflow.

    It sums the squares directly, and repeats with scaling only those lengths that are out of range.
    """
    if values.dtype.hasobject:  # a vector of stand-ins, while code is being unrolled
        return hypot(*values)  # type: ignore[return-value]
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
    products: Array = left.dot(right) if right.ndim == 1 == left.ndim else np.vecdot(left, right)
    return products


def unthreaded_dot(left: Array, right: Array) -> Array:
    """As `dot`, but a large job avoids BLAS if its vectors are very long or very short.

    On very long ones BLAS would start threads. On very short ones, of up to 8 values, a call for
    each vector would cost more than the arithmetic.
    """
    if left.size > LONGEST_DOT and not 8 < left.shape[-1] <= LONGEST_DOT:
        products: Array = np.einsum("...i,...i->...", left, right)
        return products
    return dot(left, right)


def lesser(one: Entry, other: Entry) -> Entry:
    """The smaller of two entries, or `other` where `one` is NaN. `other` must not be NaN."""
    if type(one) is StandIn:  # type: ignore[comparison-overlap]
        return one.record_call(lesser, one, other)
    return (one if one < other else other) if isinstance(one, float) else np.fmin(one, other)


def extremes(values: Array) -> list[Entry]:
    """The minimum and the maximum along the last axis, as two entries."""
    if values.ndim == 1:
        return [values.item(values.argmin()), values.item(values.argmax())]
    return [values.min(axis=-1), values.max(axis=-1)]


def hypot(*entries: Entry) -> Entry:
    """Euclidean length of a few entries, member by member, safe from overflow and underflow."""
    kinds = set(map(type, entries))
    if StandIn in kinds:  # Unrolled code keeps the call, without the terms that are known to be 0.
        operands: Sequence[object] = entries
        terms: list[Any] = [entry for entry in operands if type(entry) is StandIn or entry]
        call: Entry = terms[0].record_call(hypot, *terms) if len(terms) > 1 else abs(terms[0])
        return call
    if np.ndarray not in kinds:
        return np.float64(math.hypot(*entries))
    # `np.hypot` is slow, so it is kept for the members whose squares are out of range.
    length: Array = entries[0] * entries[0]  # type: ignore[assignment]  # some entry is an array
    for entry in entries[1:]:
        length = length + entry * entry
    np.sqrt(length, out=length)
    if not (length.min(initial=1) > TINY and length.max(initial=1) < HUGE):
        unsafe = np.nonzero((length <= TINY) | (length >= HUGE))
        picked = [np.broadcast_to(entry, length.shape)[unsafe] for entry in entries]
        length[unsafe] = np.hypot.reduce(picked, initial=0)
    return length


def are_bounded(lower: Sequence[float], upper: Sequence[float]) -> bool:
    """Whether any of the bounds is finite."""
    return not {*lower, *upper} <= {-np.inf, np.inf}


def blocks(count: int, width: int, budget: int) -> Iterator[slice]:
    """Split `count` items of `width` values each into runs of about `budget` values."""
    step = max(1, budget // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def as_slice(indexes: Array) -> Index:
    """Sorted indexes as a slice if they have no gaps, since a slice copies nothing."""
    first, last = int(indexes[0]), int(indexes[-1])
    return slice(first, last + 1) if last - first + 1 == len(indexes) else indexes


def stable_argsort(codes: Array) -> Array:
    """A stable argsort of small whole numbers, such as group codes.

    Each code is packed into one integer with its position in the low bits. Sorting those integers
    is far faster than an argsort, and the low bits are then the order.
    """
    shift = len(codes).bit_length()
    order = np.left_shift(codes, shift, dtype=np.int64)
    order |= np.arange(len(codes))
    order.sort()
    order &= (1 << shift) - 1
    return np.asarray(order)


def along_rows(array: Array, rows: Array) -> Array:
    """Select different rows for each member, as `np.take_along_axis` does on axis 1.

    `array` has shape (members or 1, n, ...), `rows` has shape (members or 1, k), and the result
    has shape (members or 1, k, ...).
    """
    if len(array) == 1:
        return np.asarray(array[0].take(rows, axis=0))
    if len(rows) == 1:
        return np.asarray(array.take(rows[0], axis=1))
    flat = rows + array.shape[1] * np.arange(len(rows))[:, None]
    return np.asarray(array.reshape(-1, *array.shape[2:]).take(flat, axis=0))


def map_arrays(change: Callable[[Array], object], tree: Any) -> Any:
    """A copy of the tree with `change` applied to each array.

    It looks inside lists, dicts, named tuples and objects that have a `map_arrays` method.
    Anything else, a plain tuple included, is kept as it is.
    """
    if isinstance(tree, np.ndarray):
        return change(tree)
    if tree is None:  # the commonest leaf, which need not wait for the slower tests below
        return None
    if isinstance(tree, list):
        return [map_arrays(change, item) for item in tree]
    if isinstance(tree, dict):
        return {key: map_arrays(change, item) for key, item in tree.items()}
    if hasattr(tree, "_make"):
        return tree._make([map_arrays(change, item) for item in tree])
    return tree.map_arrays(change) if hasattr(type(tree), "map_arrays") else tree


def take(tree: object, members: Index) -> Any:
    """Select members from each array in the tree. An array of length one is shared by all."""
    return map_arrays(lambda array: array if len(array) == 1 else array[members], tree)


class PerMember:
    """A base class for objects from which some members can be selected.

    A subclass lists in `per_member` the attributes that differ by member: entries, trees of them,
    or objects with a `take` method. All its other attributes are shared by the members.
    """

    per_member: ClassVar[tuple[str, ...]] = ()

    def take(self, members: Index) -> Self:
        """A shallow copy that holds only these members."""
        if not self.per_member:
            return self
        taken = copy(self)
        for name in self.per_member:
            held = getattr(self, name)
            has_take = hasattr(held, "take") and not isinstance(held, np.ndarray | np.generic)
            vars(taken)[name] = held.take(members) if has_take else take(held, members)
        return taken


def put(target: object, members: Index, source: Any) -> None:
    """Do `target[members] = source` for each pair of arrays in two trees of the same structure.

    A part of `target` that is not an array, a list or a tuple is skipped.
    """
    if type(target) is np.ndarray:
        target[members] = source
    elif isinstance(target, list | tuple):
        for whole, part in zip(target, source):
            put(whole, members, part)


def room_for(size: int, example: Any) -> Any:
    """A tree like the example, with an uninitialised array of shape (size,) for each entry.

    `put` then fills it, some members at a time. Other leaves, such as Python's ints, are kept.
    """
    if isinstance(example, list):
        return [room_for(size, item) for item in example]
    if hasattr(example, "_make"):
        return example._make(room_for(size, item) for item in example)
    is_entry = isinstance(example, np.ndarray | np.generic | float | bool)
    return np.empty(size, np.result_type(example)) if is_entry else example
