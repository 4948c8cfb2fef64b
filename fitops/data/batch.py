"""`Batch`: the data of one or more fits, in the one form that every fitter and operator takes.

Each fit is a *member* of the batch, and each of its data points is a *row*. All members have the
same number of rows, so a single array operation serves them all. A single fit is a batch of one. A
row that must not count is *omitted*: it is taken out of the arrays, and not given zero weight. An
*entry* is a number for each member: an array of shape (members,), or a scalar if they share it.

Beside x, y and the noise, a batch carries four small records that most fitters can ignore: `Source`
(the form in which the user gave x), `Origin` (where its rows and members came from), `Hints`
(advice to the solver) and `Guard` (state that is kept while a user's code has the batch). The
package `inputs` builds batches from users' data.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple, Never

import numpy as np
from numpy.typing import ArrayLike

from fitops.data.forms import Source
from fitops.data.inputs.containers import column_names, with_columns, with_rows
from fitops.data.inputs.numbers import NotNumbers, as_floats
from fitops.data.noise import BY_ROW, UNWEIGHTED, Noise, given_noise, noise_from
from fitops.support.arrays import Array, Entry, Index, along_rows, map_arrays, of_member, take
from fitops.support.errors import FitError, unknown_keyword

NOTHING: Mapping[Any, Never] = MappingProxyType({})  # an empty mapping that is safe as a default

# A user's plain function gets only arrays, so what it cannot pass on to a fitter that it calls
# travels in context variables. While it fits one curve of many, this one holds the shape of the
# user's batch and the curve's flat position in it. The fitter can then pick the right value out of
# an option that has one for each curve.
CURRENT_CURVE: ContextVar[tuple[tuple[int, ...], int] | None] = ContextVar("curve", default=None)
# This one holds that curve's `Hints.form`.
CURRENT_FORM: ContextVar[Mapping[str, float]] = ContextVar("form", default=NOTHING)


@contextmanager
def current_curve(
    shape: tuple[int, ...], position: int, form: Mapping[str, float] = NOTHING
) -> Iterator[None]:
    """Set `CURRENT_CURVE` and `CURRENT_FORM` for a block. An empty `form` keeps the outer one."""
    tokens = CURRENT_CURVE.set((shape, position)), CURRENT_FORM.set(form or CURRENT_FORM.get())
    try:
        yield
    finally:
        CURRENT_CURVE.reset(tokens[0])
        CURRENT_FORM.reset(tokens[1])


class FullX(NamedTuple):
    """x with its omitted rows still in place, for a model that reads all of x at once.

    Such a model, a convolution for example, is evaluated on the whole of `x`, and the `kept` rows
    are then picked from its values.
    """

    x: Array
    kept: Array  # (members or 1, n): the position in `x` of each of the batch's rows


class ByMember(np.ndarray[tuple[int], np.dtype[np.float64]]):
    """Marks an option as having a value for each member, so that `Batch.take` selects from it."""


class Origin(NamedTuple):
    """Where a batch's rows and members lie in what the user gave."""

    rows: Array | None = None  # (members or 1, n): the user's row numbers; None for 0, 1, 2, ...
    table_length: int = 0  # the number of rows in the user's table; 0 means the batch's `n`
    full_x: FullX | None = None  # None if no row was omitted
    shape: tuple[int, ...] = ()  # the shape of the user's batch, if options may differ by member
    members: Array | None = None  # each member's flat position in that shape


class Hints(NamedTuple):
    """What an operator knows that may help the fit inside it."""

    warm: dict[str, Entry] | None = None  # a warm start: parameters fitted to nearly the same data
    # Different parameters can give the same curve, as when two peaks swap places or a phase moves
    # by 2π. A refit is to be reported in the same form as these, so that the two can be compared.
    form: dict[str, Entry] | None = None
    slack: float = 0.0  # a solver may stop after a step shorter than this many standard errors
    unit_scale: bool = False  # whether whitened residuals should have a standard deviation of 1
    progress: bool = False  # whether to show a progress bar


class Guard(NamedTuple):
    """What is hidden from a user's code while it has the batch, or is to be checked afterwards."""

    screened: bool = True  # False after `replace`, until the new values have been checked
    # This is set under an operator that adjusts the data, such as `robust`. A user's code must then
    # say which rows it left out. Given words for what the code did wrong, it returns the error.
    refusal: Callable[[str], TypeError] | None = None
    # The adjusted y of such an operator, as in the working response of IRLS. A user's operator sees
    # y as it was measured, and this takes its place for the fitter inside.
    working_y: Array | None = None
    output_column: Array | None = None  # set aside by `Batch.with_outputs_apart`


class Batch(NamedTuple):
    """The data and options of one or more fits, as arrays with the fits on their first axis.

    A batch is what a `batch_operator` and the `fit` method of a `Fitter` receive; you do not need
    to build one. Each fit is a *member*, and each of its data points is a *row*. A single fit is a
    batch of one member, while `each`, `grouped` and `bootstrap` make batches of many.

    Attributes
    ----------
    x : ndarray
        Shape (size, n), or (size, n, columns) if x has several columns. The first axis has
        length 1 if all members share x, so a single column always broadcasts against `y`.
    y : ndarray
        Shape (size, n).
    size : int
        The number of members.
    n : int
        The number of rows in each member.
    weights, yerr, xerr : ndarray or None
        The noise of each row, in shape (size, n) or (1, n); None if it was not given.
    weighting : {"weights", "yerr", "ycov", None}
        The keyword that gave the noise in y.
    args : tuple
        The positional arguments of the call that came after x and y.
    options : mapping
        The keywords of the call, other than the noise, `nan_policy` and `progress`.

    See Also
    --------
    batch_operator : Make an operator from a function of a fitter and a batch.
    Fitter : The base class of plug-ins, which fit a batch.

    Notes
    -----
    Every row is finite and counts: missing, masked and zero-weight rows have been taken out. If y
    has several outputs, each cell of y is a row.

    The arrays may be the caller's own, so never write to them. Use `replace` to get a batch with
    other values, and `fit(batch, omit=flags)` to leave rows out.

    A plug-in must declare in `Fitter.takes` the noise that it uses, the keywords that it reads from
    `options`, and "*args" if it reads `args`.

    The attributes above and the methods `weighted` and `replace` are public. The rest is internal.

    Examples
    --------
    >>> import fitops as fo
    >>> @fo.batch_operator
    ... def without_highest(fit, batch):
    ...     print(batch.size, batch.n, batch.x.shape, batch.y.shape)
    ...     return fit(batch, omit=batch.y == batch.y.max(axis=1, keepdims=True))
    >>> curves = [[1, 3, 50, 7], [0, 90, 6, 9]]
    >>> fo.each(without_highest(fo.linear_fit))([0, 1, 2, 3], curves).slope.round(6)
    2 4 (1, 4) (2, 4)
    array([2., 3.])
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
        """Return the batch with these fields of its `Origin` changed."""
        return self._replace(origin=self.origin._replace(**fields))

    def with_hints(self, **fields: Any) -> "Batch":
        """Return the batch with these fields of its `Hints` changed."""
        return self._replace(hints=self.hints._replace(**fields))

    def with_guard(self, **fields: Any) -> "Batch":
        """Return the batch with these fields of its `Guard` changed."""
        return self._replace(guard=self.guard._replace(**fields))

    @property
    def size(self) -> int:
        """The number of members, each of which is one fit."""
        return len(self.y)

    @property
    def n(self) -> int:
        """The number of rows in each member."""
        return int(self.y.shape[1])

    @property
    def weighting(self) -> str | None:
        """The keyword that gave the noise in y: "weights", "yerr" or "ycov"; None if none did."""
        return self.noise.keyword

    @property
    def weights(self) -> Array | None:
        """The relative weights given by `weights=`, in shape (size or 1, n); otherwise None.

        It is None under `yerr=` too. `weighted` applies whichever kind of noise was given.
        """
        return self.noise.values if self.weighting == "weights" else None

    @property
    def yerr(self) -> Array | None:
        """The absolute 1σ errors given by `yerr=`, in shape (size or 1, n); otherwise None."""
        return self.noise.values if self.weighting == "yerr" else None

    @property
    def xerr(self) -> Array | None:
        """The absolute 1σ errors given by `xerr=`, in shape (size or 1, n); otherwise None."""
        return self.noise.xerr

    @property
    def columns(self) -> tuple[str, ...] | None:
        """A name for each column of x, or None if x is a single column."""
        if self.x.ndim == 2:
            return None
        names = self.source.names and (*self.source.names, *["output"] * bool(self.source.outputs))
        return names or tuple(f"slope_{j}" for j in range(self.x.shape[2]))

    def weighted(self, values: Array) -> Array:
        """Multiply each value by the square root of its row's weight.

        Use it on residuals: the sum of squares of the result is what least squares minimises,
        whichever kind of noise was given.

        Parameters
        ----------
        values : ndarray
            A value for each row, in shape (size, n) or (1, n).

        Returns
        -------
        ndarray
            `values * sqrt(weights)`, or `values / yerr`. Under `ycov` the values are multiplied by
            the inverse of its Cholesky factor, which mixes the rows. With no noise given, the
            result is `values` itself and not a copy. `xerr` plays no part.

        Examples
        --------
        >>> import fitops as fo
        >>> @fo.batch_operator
        ... def shown(fit, batch):
        ...     print(batch.weighted(batch.y))
        ...     return fit(batch)
        >>> fit = shown(fo.linear_fit)([0, 1, 2], [1, 3, 5], weights=[1, 4, 9])
        [[ 1.  6. 15.]]
        """
        return self.noise.whiten(values)

    def replace(self, **arrays: ArrayLike | None) -> "Batch":
        """Return a batch with other values of x, y or the noise.

        Use it in an operator, to fit data that you have changed. This batch stays as it is.

        Parameters
        ----------
        x : array_like, optional
            Values that broadcast to (size, n). Several columns go on a third axis.
        y : array_like, optional
            Values that broadcast to (size, n).
        weights, yerr, xerr : array_like or None, optional
            Values that broadcast to (size, n), or None to remove that noise. What is not named
            stays, except that `weights` and `yerr` take the place of each other, and of `ycov`.

        Returns
        -------
        Batch
            A batch with the same members, rows and options.

        Raises
        ------
        TypeError
            If a keyword is unknown, or if absolute errors would be left in their old units.
        ValueError
            If a shape does not broadcast to the batch's.
        FitError
            If the values are not numbers, if both `weights` and `yerr` are given, or if `xerr`
            would be left without `yerr`.

        Notes
        -----
        Absolute errors are in the units of their values. So if the batch has `yerr`, a call that
        replaces y must also say what `yerr` becomes, even if that is `yerr=batch.yerr`. The same
        holds for x and `xerr`. Under `ycov`, y can be replaced only together with `weights` or
        `yerr`.

        The new values are checked when the batch is fitted. A member with a value that is not
        finite then fails, unless `fit(batch, omit=flags)` leaves that row out.

        Examples
        --------
        >>> import fitops as fo
        >>> @fo.batch_operator
        ... def in_percent(fit, batch):
        ...     yerr = None if batch.yerr is None else 100 * batch.yerr
        ...     return fit(batch.replace(y=100 * batch.y, yerr=yerr))
        >>> fit = in_percent(fo.linear_fit)([0, 1, 2], [0.1, 0.3, 0.5], yerr=0.01)
        >>> round(fit.slope, 6)
        20.0
        """
        for name in arrays.keys() - {"x", "y", *BY_ROW}:
            raise unknown_keyword(name, ["x", "y", *BY_ROW], "batch.replace")
        self._require_errors_to_follow(arrays)
        changed = self.with_guard(screened=False)
        if "y" in arrays:
            y = np.broadcast_to(self.broadcast_to_rows(arrays["y"], "y"), self.y.shape)
            changed = changed._replace(y=y)
        if arrays.keys() & set(BY_ROW):
            changed = changed._replace(noise=self._noise_with(arrays))
        return changed._with_other_x(arrays["x"]) if "x" in arrays else changed

    def _require_errors_to_follow(self, arrays: Mapping[str, object]) -> None:
        """Raise TypeError if x or y is being replaced, and its absolute errors are not."""
        gives_noise = any(arrays.get(name) is not None for name in ("weights", "yerr"))
        if "y" in arrays and self.weighting == "ycov" and not gives_noise:
            raise TypeError(
                "batch.replace(y=...) would leave ycov in the old units of y. Write a closure that "
                "changes both, such as lambda x, y, ycov: f(x, y / 100, ycov=ycov / 100**2)."
            )
        for name, errors in (("y", self.yerr), ("x", self.xerr)):
            errors_given = f"{name}err" in arrays or (name == "y" and gives_noise)
            if name in arrays and errors is not None and not errors_given:
                raise TypeError(
                    f"batch.replace({name}=...) would leave {name}err in the old units of {name}. "
                    f"Say what it becomes: batch.replace({name}=batch.{name} / 100, {name}err="
                    f"batch.{name}err / 100), or {name}err=batch.{name}err if it stays as it is."
                )

    def _noise_with(self, arrays: Mapping[str, object]) -> Noise:
        """Return the noise after `replace`. Giving `weights` or `yerr` drops the other."""
        kept: dict[str, object] = {"weights": self.weights, "yerr": self.yerr, "xerr": self.xerr}
        if any(arrays.get(name) is not None for name in ("weights", "yerr")):
            kept = {"xerr": self.xerr}
        elif not self.noise.independent and arrays.get("xerr") is None:
            return self.noise
        given = given_noise({**kept, **arrays})
        return noise_from(
            {name: self.broadcast_to_rows(values, name) for name, values in given.items()}
        )

    def broadcast_to_rows(self, values: object, name: str, columns: bool = False) -> Array:
        """Read values as floats, and broadcast them to shape (members or 1, n).

        With `columns`, a third axis is allowed. `name` is what an error calls the values.
        """
        given = as_floats(values, name)[0]
        array = np.atleast_2d(given)
        broadcasts = len(array) in (1, self.size) and array.shape[1] in (1, self.n)
        if not broadcasts or array.ndim > 2 + columns:
            raise ValueError(
                f"{name} has shape {given.shape}, but the batch has (members, rows) = "
                f"{self.y.shape}."
            )
        return np.broadcast_to(array, (len(array), self.n, *array.shape[2:]))

    def _with_other_x(self, values: object) -> "Batch":
        """Return the batch with x replaced, and without what described only the old x."""
        x = self.broadcast_to_rows(values, "x", columns=True)
        source = self.source._replace(original=None, refusal=None)
        # The new x of the omitted rows is unknown, so a model that reads all of x gets NaN.
        full_x = self.origin.full_x and self.origin.full_x._replace(
            x=np.full((1, *self.origin.full_x.x.shape[1:]), np.nan)
        )
        same_columns = x.shape[2:] == self.x.shape[2:]
        source = source if same_columns else Source(outputs=source.outputs)
        return self._replace(x=x, source=source).with_origin(full_x=full_x)

    def with_outputs_apart(self) -> "Batch":
        """Hide the column of x that numbers the outputs, which a user's operator must not see."""
        if not self.source.outputs:
            return self
        predictors = self.x[:, :, :-1] if self.x.shape[2] > 2 else self.x[:, :, 0]
        return self._replace(x=predictors).with_guard(output_column=self.x[:, :, -1:])

    def with_outputs_in_x(self) -> "Batch":
        """Undo `with_outputs_apart`."""
        if (column := self.guard.output_column) is None:
            return self
        x, size = np.atleast_3d(self.x), max(len(self.x), len(column))
        parts = [np.broadcast_to(part, (size, *part.shape[1:])) for part in (x, column)]
        return self._replace(x=np.concatenate(parts, axis=2)).with_guard(output_column=None)

    # Selecting members and rows

    def with_arrays(self, change: Callable[[Array], Array]) -> "Batch":
        """Apply `change` to x, y, the noise and any working y. `origin` is left to the caller."""
        x, y, noise = map_arrays(change, [self.x, self.y, self.noise])
        changed, working_y = self._replace(x=x, y=y, noise=noise), self.guard.working_y
        return changed if working_y is None else changed.with_guard(working_y=change(working_y))

    def take(self, members: Index) -> "Batch":
        """Return a batch of some of the members. An index array may repeat them."""
        x, noise, origin = take([self.x, self.noise, self.origin], members)
        guard = self.guard
        if guard.working_y is not None:
            guard = guard._replace(working_y=guard.working_y[members])
        options, hints = self._options_of(members), take(self.hints, members)
        return Batch(
            x, self.y[members], noise, self.source, self.args, options, origin, hints, guard
        )

    def _options_of(self, members: Index) -> Mapping[str, object]:
        """Return the options, with those that have a value for each member cut to `members`."""
        return self.options and {
            name: value[members] if isinstance(value, ByMember) else value
            for name, value in self.options.items()
        }

    def take_rows(self, rows: Array) -> "Batch":
        """Make k members from each present one, by the k selections in `rows`, of shape (k, m).

        The result has `size * k` members of m rows each. Those made from the first present member
        come first.
        """
        count = len(rows)
        repeated = self.size > 1 and count > 1

        def gather(array: Array) -> Array:
            picked = array.take(rows, axis=1)
            if repeated:
                picked = np.broadcast_to(picked, (self.size, *picked.shape[1:]))
            return picked.reshape(len(picked) * count, *picked.shape[2:])

        if self.origin.rows is None:
            row_numbers = np.tile(rows, (self.size, 1)) if repeated else rows
        else:
            row_numbers = gather(self.origin.rows)
        parents = np.arange(self.size).repeat(count)
        _, length, _, shape, positions = self.origin
        return self.with_arrays(gather)._replace(
            options=self._options_of(parents),
            origin=Origin(row_numbers, length or self.n, None, shape, take(positions, parents)),
            hints=take(self.hints, parents),
        )

    def without(self, omitted: Array) -> "Batch":
        """Return the batch without the rows flagged in `omitted`, of shape (members or 1, n).

        Every member must lose equally many. The origin keeps the numbers of the remaining rows, and
        the x of all rows.
        """
        # If all members lose the same rows, the arrays that they share can stay shared.
        omitted = omitted[:1] if (omitted == omitted[:1]).all() else omitted
        kept = np.flatnonzero(~omitted).reshape(len(omitted), -1)
        kept -= self.n * np.arange(len(kept))[:, None]  # from flat positions to row numbers
        all_x, kept_before = self.origin.full_x or (self.x, None)
        return self.with_arrays(lambda array: along_rows(array, kept)).with_origin(
            rows=kept if self.origin.rows is None else along_rows(self.origin.rows, kept),
            table_length=self.origin.table_length or self.n,
            full_x=FullX(all_x, kept if kept_before is None else along_rows(kept_before, kept)),
        )

    def with_common_x(self) -> "Batch":
        """Return the batch with one shared x, if all members' are equal and no row was omitted."""
        x = self.x
        same = len(x) > 1 and (x[-1] == x[0]).all() and (x == x[:1]).all()
        return self._replace(x=x[:1]) if same and self.origin.full_x is None else self

    def with_columns(self, names: tuple[str, ...] | None) -> "Batch":
        """Return the batch with these columns of a DataFrame x, in this order.

        If x does not have them all, the batch is returned as it is.
        """
        given = self.source.names
        if not (names and given and names != given and set(names) <= set(given)):
            return self
        positions = [given.index(name) for name in names] + [-1] * bool(self.source.outputs)
        x = self.x[:, :, positions if len(positions) > 1 else positions[0]]
        source = self.source._replace(names=names, original=None, one_column=len(names) == 1)
        if (frame := self.source.original) is not None:
            labels = column_names(frame)
            source = source._replace(original=with_columns(frame, [labels[j] for j in positions]))
        return self._replace(x=x, source=source).with_origin(full_x=None)

    def at(self, x: Array) -> "Batch":
        """Return an unweighted batch of as many members at other x, to predict there. y is NaN."""
        y = np.broadcast_to(np.nan, (self.size, x.shape[1]))
        return Batch(x, y, source=self.source._replace(original=None))

    # Back to what the user gave

    def row_number(self, member: int, row: int) -> int:
        """Return the number that a member's row had in the user's data, for use in a message."""
        return row if self.origin.rows is None else int(of_member(self.origin.rows, member)[row])

    def per_member(self, value: object, name: str) -> Entry:
        """Read a numeric option, such as a pin or a start, as an entry for this batch's members.

        The option is one number, a `ByMember`, or an array that broadcasts to the shape of the
        user's batch, from which the values of the present members are picked.
        """
        if type(value) is int or type(value) is float:
            return np.float64(value)
        values = as_floats(value, name)[0]
        if values.size == 1:
            return values.reshape(())[()]
        if isinstance(value, ByMember):
            return values.copy()
        shape, members = (not self.origin.shape and CURRENT_CURVE.get()) or (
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
        """Raise NotNumbers if x is text, dates or the like, which only a user's code can fit."""
        if self.source.refusal:
            raise NotNumbers(self.source.refusal)

    def given_x(self, member: int) -> Any:
        """Return a copy of one member's x, in the form that the user gave."""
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
