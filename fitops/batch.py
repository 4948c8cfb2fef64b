"""A batch: several fits' data, all with the same number of usable rows."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, Index, map_arrays, of_member, take
from fitops.errors import FitError
from fitops.inputs.numbers import NotNumbers, as_floats
from fitops.noise import UNWEIGHTED, Noise

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Source(NamedTuple):
    """What a plain function needs to get x back in the form that the user gave."""

    original: Any = None  # a DataFrame, or x that is not numeric
    names: tuple[str, ...] | None = None  # a DataFrame's columns
    refusal: str | None = None  # why x is not numeric
    one_column: bool = False  # x came with shape (n, 1)


class Batch(NamedTuple):
    """The data and options of one or more fits. Every row in it is finite and counts.

    `y` has shape (members, n). `x` has shape (members, n) or (members, n, columns). The first
    axis of every array but `y` has length one when all members share it. Never write to them.
    """

    x: Array
    y: Array
    noise: Noise = UNWEIGHTED
    source: Source = Source()
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = NOTHING
    progress: bool = False
    rows: Array | None = None  # the user's row numbers, where they are not 0, 1, 2, ...
    shape: tuple[int, ...] = ()  # of the user's batch, if options may differ by member
    members: Array | None = None  # flat positions in that shape
    warm: dict[str, Entry] | None = None  # a fit to nearly the same data; {} if more will follow
    drawn_from: int = 0  # the length of the table that `rows` counts in

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def n(self) -> int:
        return int(self.y.shape[1])

    @property
    def weighting(self) -> str | None:
        return self.noise.keyword

    @property
    def weights(self) -> Array | None:
        return self.noise.values if self.weighting == "weights" else None

    @property
    def yerr(self) -> Array | None:
        return self.noise.values if self.weighting == "yerr" else None

    @property
    def columns(self) -> tuple[str, ...] | None:
        """A name for each column of x, or None if x is a single one."""
        if self.x.ndim == 2:
            return None
        return self.source.names or tuple(f"slope_{j}" for j in range(self.x.shape[2]))

    def weighted(self, values: Array) -> Array:
        """Each value times the root of its row's weight."""
        return self.noise.whiten(values)

    def with_arrays(self, change: Callable[[Array], Array], **others: Any) -> "Batch":
        """With x, y and any weights or errors all rearranged in one way."""
        x, y, noise = map_arrays(change, [self.x, self.y, self.noise])
        return self._replace(x=x, y=y, noise=noise, **others)

    def take(self, members: Index) -> "Batch":
        """Some of the members; an index array may repeat them."""
        x, noise, rows, positions, warm = take(
            [self.x, self.noise, self.rows, self.members, self.warm], members
        )
        return self._replace(
            x=x,
            y=self.y[members],
            noise=noise,
            rows=rows,
            members=positions,
            warm=warm,
        )

    def take_rows(self, rows: Array) -> "Batch":
        """Make a member of each line of `rows`, an index array (k, n), for every present member.

        The result has `size * k` members, those of the first present member first.
        """
        count = len(rows)
        repeated = self.size > 1 and count > 1

        def gather(array: Array) -> Array:
            picked = array.take(rows, axis=1)
            if repeated:
                picked = np.broadcast_to(picked, (self.size, *picked.shape[1:]))
            return picked.reshape(len(picked) * count, *picked.shape[2:])

        if self.rows is None:
            numbers = np.tile(rows, (self.size, 1)) if repeated else rows
        else:
            numbers = gather(self.rows)
        positions, warm = take([self.members, self.warm], np.arange(self.size).repeat(count))
        return self.with_arrays(
            gather, rows=numbers, members=positions, warm=warm, drawn_from=self.drawn_from or self.n
        )

    def with_common_x(self) -> "Batch":
        """With one copy of x, if every member's is the same."""
        x = self.x
        same = len(x) > 1 and (x[-1] == x[0]).all() and (x == x[:1]).all()
        return self._replace(x=x[:1]) if same else self

    def at(self, x: Array) -> "Batch":
        """The same members at other x, to predict there."""
        y = np.broadcast_to(np.nan, (self.size, x.shape[1]))
        return Batch(x, y, source=self.source._replace(original=None))

    def row_number(self, member: int, row: int) -> int:
        return row if self.rows is None else int(of_member(self.rows, member)[row])

    def per_member(self, value: Any, name: str) -> Entry:
        """An option that is one number, or under `each` one for each curve, as an entry."""
        if type(value) in (int, float):
            return np.float64(value)
        values = as_floats(value, name)[0]
        if values.size == 1:
            return values.reshape(())[()]
        try:
            return np.broadcast_to(values, self.shape).flat[np.asarray(self.members)]
        except ValueError:
            allowed = f" or one for each curve, in shape {self.shape}" if self.shape else ""
            raise FitError(
                f"{name} must be one number{allowed}, but it has shape {values.shape}."
            ) from None

    def require_numbers(self) -> None:
        if self.source.refusal:
            raise NotNumbers(self.source.refusal)

    def given_x(self, member: int) -> Any:
        """A copy of one member's x, in the form that the user gave."""
        original = self.source.original
        if original is None:
            x = of_member(self.x, member).copy()
            return x[:, None] if self.source.one_column else x
        rows = np.arange(self.n) if self.rows is None else of_member(self.rows, member)
        if isinstance(original, list | tuple):
            return [original[row] for row in rows]
        return getattr(original, "iloc", original)[rows]
