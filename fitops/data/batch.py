"""A batch: several fits' data, all with the same number of usable rows."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fitops.data.inputs.containers import column_names, with_columns, with_rows
from fitops.data.inputs.numbers import NotNumbers, as_floats
from fitops.data.noise import BY_ROW, UNWEIGHTED, Noise, given_noise, noise_from
from fitops.support.arrays import Array, Entry, Index, along_rows, map_arrays, of_member, take
from fitops.support.errors import FitError, unknown_keyword

NOTHING: Mapping[Any, Any] = MappingProxyType({})

# While a plain function fits one curve of many: their shape, and its flat position. A fitter that
# it calls can then pick its own value out of an option that has one for each curve.
CURVE_IN_HAND: ContextVar[tuple[tuple[int, ...], int] | None] = ContextVar("curve", default=None)
# And that curve's `Batch.form`.
FORM_IN_HAND: ContextVar[Mapping[str, float]] = ContextVar("form", default=NOTHING)


@contextmanager
def curve_in_hand(
    shape: tuple[int, ...], position: int, form: Mapping[str, float] = NOTHING
) -> Iterator[None]:
    tokens = CURVE_IN_HAND.set((shape, position)), FORM_IN_HAND.set(form or FORM_IN_HAND.get())
    try:
        yield
    finally:
        CURVE_IN_HAND.reset(tokens[0])
        FORM_IN_HAND.reset(tokens[1])


class Outputs(NamedTuple):
    """What y has in each row, if that is more than one real number."""

    shape: tuple[int, ...]  # () or (k,)
    is_complex: bool

    @property
    def cells(self) -> int:
        return math.prod(self.shape) * (1 + self.is_complex)

    def refusal(self, returned: str = "") -> FitError:
        if self.is_complex and "shape" not in returned:
            return FitError(
                f"y is complex, which needs least_squares of a model that is complex too"
                f"{returned}. Else fit np.real(y), np.imag(y) or np.abs(y)."
            )
        return FitError(
            f"y has {math.prod(self.shape)} columns, which needs least_squares of a model that "
            f"returns as many{returned}. To fit many curves, use each(fitter)."
        )

    def cells_of(self, values: object, n: int) -> Array:
        """What a model returned for n rows, in shape (n, cells)."""
        array = np.asarray(values)
        if (array.dtype.kind == "c") != self.is_complex:
            raise self.refusal(f", but this one returns {array.dtype}")
        if array.shape != (n, *self.shape):
            raise self.refusal(f", in shape {(n, *self.shape)}, but this one's is {array.shape}")
        parts = np.ascontiguousarray(array).view(array.real.dtype) if self.is_complex else array
        return parts.reshape(n, -1)

    def from_cells(self, cells: Array) -> Array:
        """From a last axis of `cells` values to the form of y."""
        cells = cells.reshape(*cells.shape[:-1], *self.shape, 1 + self.is_complex)
        return np.asarray(cells[..., 0] + 1j * cells[..., 1] if self.is_complex else cells[..., 0])


class Source(NamedTuple):
    """What a plain function needs to get x back in the form that the user gave."""

    original: Any = None  # a DataFrame, or x that is not numeric
    names: tuple[str, ...] | None = None  # a DataFrame's columns
    refusal: str | None = None  # why x is not numeric
    one_column: bool = False  # x came with shape (n, 1)
    packed: tuple[int, ...] | None = None  # x came as a tuple of arrays of this shape
    outputs: Outputs | None = None  # each row is then one cell of y; see `inputs.outputs`
    row_labels: Any = None  # the labels of the user's rows


class Domain(NamedTuple):
    """What a result remembers of x."""

    columns: tuple[str, ...] | None
    names: tuple[str, ...] | None  # a DataFrame's
    one_column: bool
    packed: tuple[int, ...] | None = None
    outputs: Outputs | None = None
    low: Entry | None = None
    high: Entry | None = None

    @classmethod
    def of(cls, batch: "Batch", span: list[Entry]) -> "Domain":
        source, columns = batch.source, batch.columns
        if columns and source.outputs:
            columns = columns[:-1] if len(columns) > 2 else None
        return cls(columns, source.names, source.one_column, source.packed, source.outputs, *span)


class FullX(NamedTuple):
    """x with its omitted rows in place, for a model that reads all of it."""

    x: Array
    kept: Array  # (members or 1, n): where in it the batch's rows are


class ByMember(np.ndarray[tuple[int], np.dtype[np.float64]]):
    """An option with a value for each member of a batch, which follows the members."""


class Origin(NamedTuple):
    """Where a batch's rows and members lie in what the user gave."""

    rows: Array | None = None  # the user's row numbers, where they are not 0, 1, 2, ...
    table_length: int = 0  # of the table that `rows` counts in
    full_x: FullX | None = None  # None if no row was omitted
    shape: tuple[int, ...] = ()  # of the user's batch, if options may differ by member
    members: Array | None = None  # flat positions in that shape


class Hints(NamedTuple):
    """What the caller knows that may help the fit inside it."""

    warm: dict[str, Entry] | None = None  # the parameters of a fit to nearly the same data
    form: dict[str, Entry] | None = None  # parameters whose order of terms and phases are to hold
    slack: float = 0.0  # a solver may stop after a step of fewer standard errors
    unit_scale: bool = False  # whether whitened residuals should have a deviation of 1
    progress: bool = False  # whether to show a bar


class Guard(NamedTuple):
    """What is set aside, or is to be checked, while a user's code has the batch."""

    screened: bool = True  # False after `replace`, whose values may be anything
    # Set under an operator that adjusts the data. A user's code must then say which rows it left
    # out, and this makes the error for what the operator cannot allow.
    refusal: Callable[[str], TypeError] | None = None
    # What is fitted in y's place. It waits here while a user's operator sees y as it was measured.
    working_y: Array | None = None
    output_column: Array | None = None  # x's last column, if y has several outputs


class Batch(NamedTuple):
    """The data and options of one or more fits. Every row in it is finite and counts.

    `y` has shape (members, n). `x` has shape (members, n) or (members, n, columns). The first
    axis of every array but `y` has length one when all members share it. Never write to them.
    """

    x: Array
    y: Array
    noise: Noise = UNWEIGHTED
    source: Source = Source()
    args: tuple[object, ...] = ()
    options: Mapping[str, Any] = NOTHING
    origin: Origin = Origin()
    hints: Hints = Hints()
    guard: Guard = Guard()

    def with_origin(self, **fields: Any) -> "Batch":
        return self._replace(origin=self.origin._replace(**fields))

    def with_hints(self, **fields: Any) -> "Batch":
        return self._replace(hints=self.hints._replace(**fields))

    def with_guard(self, **fields: Any) -> "Batch":
        return self._replace(guard=self.guard._replace(**fields))

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def n(self) -> int:
        return int(self.y.shape[1])

    @property
    def weighting(self) -> str | None:
        """The keyword that gave the noise, if any did."""
        return self.noise.keyword

    @property
    def weights(self) -> Array | None:
        return self.noise.values if self.weighting == "weights" else None

    @property
    def yerr(self) -> Array | None:
        return self.noise.values if self.weighting == "yerr" else None

    @property
    def xerr(self) -> Array | None:
        return self.noise.xerr

    @property
    def columns(self) -> tuple[str, ...] | None:
        """A name for each column of x, or None if x is a single one."""
        if self.x.ndim == 2:
            return None
        names = self.source.names and (*self.source.names, *["output"] * bool(self.source.outputs))
        return names or tuple(f"slope_{j}" for j in range(self.x.shape[2]))

    def weighted(self, values: Array) -> Array:
        """Each value times the root of its row's weight."""
        return self.noise.whiten(values)

    def replace(self, **arrays: ArrayLike | None) -> "Batch":
        """With other `x`, `y`, `weights`, `yerr` or `xerr`, in shapes that broadcast to these.

        Absolute errors are in the units of their values, so to replace y under `yerr`, or x under
        `xerr`, the same call must say what the errors become. None stands for no errors.
        """
        for name in arrays.keys() - {"x", "y", *BY_ROW}:
            raise unknown_keyword(name, ["x", "y", *BY_ROW], "batch.replace")
        self._require_errors_to_follow(arrays)
        changed = self.with_guard(screened=False)
        if "y" in arrays:
            y = np.broadcast_to(self.like_rows(arrays["y"], "y"), self.y.shape)
            changed = changed._replace(y=y)
        if arrays.keys() & set(BY_ROW):
            changed = changed._replace(noise=self._noise_with(arrays))
        return changed._with_other_x(arrays["x"]) if "x" in arrays else changed

    def _require_errors_to_follow(self, arrays: Mapping[str, object]) -> None:
        gives_noise = any(arrays.get(name) is not None for name in ("weights", "yerr"))
        if "y" in arrays and self.weighting == "ycov" and not gives_noise:
            raise TypeError(
                "batch.replace(y=...) would leave ycov in the old units of y. Write a closure that "
                "changes both, such as lambda x, y, ycov: f(x, y / 100, ycov=ycov / 100**2)."
            )
        for name, errors in (("y", self.yerr), ("x", self.xerr)):
            said = f"{name}err" in arrays or (name == "y" and gives_noise)
            if name in arrays and errors is not None and not said:
                raise TypeError(
                    f"batch.replace({name}=...) would leave {name}err in the old units of {name}. "
                    f"Say what it becomes: batch.replace({name}=batch.{name} / 100, {name}err="
                    f"batch.{name}err / 100), or {name}err=batch.{name}err if it stays as it is."
                )

    def _noise_with(self, arrays: Mapping[str, object]) -> Noise:
        """What is not named stays; but `weights` and `yerr` take each other's place."""
        kept: dict[str, object] = {"weights": self.weights, "yerr": self.yerr, "xerr": self.xerr}
        if any(arrays.get(name) is not None for name in ("weights", "yerr")):
            kept = {"xerr": self.xerr}
        elif not self.noise.independent:
            return self.noise
        given = given_noise({**kept, **arrays})
        return noise_from({name: self.like_rows(values, name) for name, values in given.items()})

    def like_rows(self, values: object, name: str, columns: bool = False) -> Array:
        """The values as floats, in shape (members or 1, n), and any `columns` after that."""
        given = as_floats(values, name)[0]
        array = np.atleast_2d(given)
        fits = len(array) in (1, self.size) and array.shape[1] in (1, self.n)
        if not fits or array.ndim > 2 + columns:
            raise ValueError(
                f"{name} has shape {given.shape}, but the batch has (members, rows) = "
                f"{self.y.shape}."
            )
        return np.broadcast_to(array, (len(array), self.n, *array.shape[2:]))

    def _with_other_x(self, values: object) -> "Batch":
        x = self.like_rows(values, "x", columns=True)
        source = self.source._replace(original=None, refusal=None)
        unknown = self.origin.full_x and self.origin.full_x._replace(
            x=np.full((1, *self.origin.full_x.x.shape[1:]), np.nan)
        )
        alike = x.shape[2:] == self.x.shape[2:]
        source = source if alike else Source(outputs=source.outputs)
        return self._replace(x=x, source=source).with_origin(full_x=unknown)

    def with_outputs_apart(self) -> "Batch":
        if not self.source.outputs:
            return self
        own = self.x[:, :, :-1] if self.x.shape[2] > 2 else self.x[:, :, 0]
        return self._replace(x=own).with_guard(output_column=self.x[:, :, -1:])

    def with_outputs_in_x(self) -> "Batch":
        if (column := self.guard.output_column) is None:
            return self
        x, size = np.atleast_3d(self.x), max(len(self.x), len(column))
        parts = [np.broadcast_to(part, (size, *part.shape[1:])) for part in (x, column)]
        return self._replace(x=np.concatenate(parts, axis=2)).with_guard(output_column=None)

    # Selecting members and rows

    def with_arrays(self, change: Callable[[Array], Array]) -> "Batch":
        """With x, y and the noise all rearranged in one way."""
        x, y, noise = map_arrays(change, [self.x, self.y, self.noise])
        changed, working_y = self._replace(x=x, y=y, noise=noise), self.guard.working_y
        return changed if working_y is None else changed.with_guard(working_y=change(working_y))

    def take(self, members: Index) -> "Batch":
        """Some of the members; an index array may repeat them."""
        x, noise, origin = take([self.x, self.noise, self.origin], members)
        guard = self.guard
        if guard.working_y is not None:
            guard = guard._replace(working_y=guard.working_y[members])
        options, hints = self._options_of(members), take(self.hints, members)
        return Batch(
            x, self.y[members], noise, self.source, self.args, options, origin, hints, guard
        )

    def _options_of(self, members: Index) -> Mapping[str, object]:
        return self.options and {
            name: value[members] if isinstance(value, ByMember) else value
            for name, value in self.options.items()
        }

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

        if self.origin.rows is None:
            numbers = np.tile(rows, (self.size, 1)) if repeated else rows
        else:
            numbers = gather(self.origin.rows)
        owners, (_, length, _, shape, positions) = np.arange(self.size).repeat(count), self.origin
        return self.with_arrays(gather)._replace(
            options=self._options_of(owners),
            origin=Origin(numbers, length or self.n, None, shape, take(positions, owners)),
            hints=take(self.hints, owners),
        )

    def without(self, omitted: Array) -> "Batch":
        """Less the flagged rows, of which every member has equally many."""
        omitted = omitted[:1] if (omitted == omitted[:1]).all() else omitted
        kept = np.flatnonzero(~omitted).reshape(len(omitted), -1)
        kept -= self.n * np.arange(len(kept))[:, None]
        all_x, places = self.origin.full_x or (self.x, None)
        return self.with_arrays(lambda array: along_rows(array, kept)).with_origin(
            rows=kept if self.origin.rows is None else along_rows(self.origin.rows, kept),
            table_length=self.origin.table_length or self.n,
            full_x=FullX(all_x, kept if places is None else along_rows(places, kept)),
        )

    def with_common_x(self) -> "Batch":
        """With one copy of x, if every member's is the same."""
        x = self.x
        same = len(x) > 1 and (x[-1] == x[0]).all() and (x == x[:1]).all()
        return self._replace(x=x[:1]) if same and self.origin.full_x is None else self

    def with_columns(self, names: tuple[str, ...] | None) -> "Batch":
        """With these of a frame's columns, in this order. As it is, unless it has them all."""
        given = self.source.names
        if not (names and given and names != given and set(names) <= set(given)):
            return self
        places = [given.index(name) for name in names] + [-1] * bool(self.source.outputs)
        x = self.x[:, :, places if len(places) > 1 else places[0]]
        source = self.source._replace(names=names, original=None, one_column=len(names) == 1)
        if (frame := self.source.original) is not None:
            labels = column_names(frame)
            source = source._replace(original=with_columns(frame, [labels[j] for j in places]))
        return self._replace(x=x, source=source).with_origin(full_x=None)

    def at(self, x: Array) -> "Batch":
        """The same members at other x, to predict there."""
        y = np.broadcast_to(np.nan, (self.size, x.shape[1]))
        return Batch(x, y, source=self.source._replace(original=None))

    # Back to what the user gave

    def row_number(self, member: int, row: int) -> int:
        return row if self.origin.rows is None else int(of_member(self.origin.rows, member)[row])

    def per_member(self, value: object, name: str) -> Entry:
        """An option that is one number, or under `each` one for each curve, as an entry."""
        if type(value) is int or type(value) is float:
            return np.float64(value)
        values = as_floats(value, name)[0]
        if values.size == 1:
            return values.reshape(())[()]
        if isinstance(value, ByMember):
            return values.copy()
        shape, members = (not self.origin.shape and CURVE_IN_HAND.get()) or (
            self.origin.shape,
            self.origin.members,
        )
        try:
            return np.broadcast_to(values, shape).flat[np.asarray(members)]
        except ValueError:
            allowed = f" or one for each curve, in shape {shape}" if shape else ""
            raise FitError(
                f"{name} must be one number{allowed}, but it has shape {values.shape}."
            ) from None

    def require_numbers(self) -> None:
        if self.source.refusal:
            raise NotNumbers(self.source.refusal)

    def given_x(self, member: int) -> Any:
        """A copy of one member's x, in the form that the user gave."""
        original = self.source.original
        if self.source.outputs:
            raise self.source.outputs.refusal()
        if original is None:
            x = of_member(self.x, member).copy()
            if self.source.packed is not None:
                return tuple(np.atleast_2d(x.T))
            return x[:, None] if self.source.one_column else x
        return with_rows(
            original,
            np.arange(self.n) if self.origin.rows is None else of_member(self.origin.rows, member),
        )
