"""`Record`: the type of `fit.params`, `fit.stderr`, `fit.scores` and `fit.interval()`.

It unpacks and converts to an array as a tuple of its values does. It also has `keys`, so
`dict(record)` and `**record` work.
"""

from collections.abc import Iterator, KeysView, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fitops.support.arrays import Array
from fitops.support.errors import suggestion


class Record:
    """An immutable sequence whose items can also be read by name, as keys or as attributes.

    Iteration gives the values, and equality compares only the values. NaN marks a missing result,
    and so equals NaN here. `aliases` maps further names to those of the items.

    >>> params = Record({"intercept": 1.0, "slope": 2.0})
    >>> params[1], params["slope"], params.slope
    (2.0, 2.0, 2.0)
    >>> dict(params)
    {'intercept': 1.0, 'slope': 2.0}
    """

    # This is not a tuple, whose methods `count` and `index` would hide parameters of those names.
    __slots__ = ("_aliases", "_items")
    _items: dict[str, object]
    _aliases: Mapping[str, str]

    def __init__(
        self, items: Mapping[str, object], aliases: Mapping[str, str] | None = None
    ) -> None:
        object.__setattr__(self, "_items", dict(items))
        object.__setattr__(self, "_aliases", aliases or {})

    def keys(self) -> KeysView[str]:
        """Return the names, in order."""
        return self._items.keys()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype)

    def __getitem__(self, key: int | slice | str) -> Any:
        if not isinstance(key, str):
            return tuple(self)[key]
        name = key if key in self._items else self._aliases.get(key)
        if name not in self._items:
            raise KeyError(f"Nothing is named {key!r}. {suggestion(key, self._items)}")
        return self._items[name]

    def __getattr__(self, name: str) -> Any:
        if name in Record.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Results cannot be changed.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record | tuple | list):
            return NotImplemented
        return len(self) == len(other) and all(map(_same, self, other))

    def __hash__(self) -> int:
        # Python hashes each NaN differently, but equal records must hash alike.
        return hash(tuple(None if _is_nan(value) else value for value in self))

    def __reduce__(self) -> tuple[object, ...]:
        return Record, (self._items, self._aliases)

    def __dir__(self) -> list[str]:
        return [*self._items, "keys"]

    def __repr__(self) -> str:
        return f"({', '.join(f'{name}={value!r}' for name, value in self._items.items())})"


def _same(one: ArrayLike, other: ArrayLike) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


Sequence.register(Record)
