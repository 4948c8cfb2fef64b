"""The two ways to evaluate a model and its Jacobian on a batch's x.

`Traced` runs a recorded formula on all the members at once, and has exact derivatives. `Called`
calls the function itself for one member at a time, and takes central differences. They have the
same methods, so a solver works with either as an `Evaluator`; `binding.bind` chooses between them.

*Pins* are parameters that are held at given values. An evaluator's `params` has shape (members, p)
and holds only the free parameters, and the positions that its methods take count among those.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.calling import call_on_rows
from fitops.solvers.calculus.differences import central_difference
from fitops.solvers.calculus.metering import metered
from fitops.solvers.calculus.program import Program
from fitops.solvers.calculus.pruning import pruned
from fitops.support.arrays import EPSILON, Array, Entry, Index, of_member

Pins: TypeAlias = Mapping[int, Entry]  # values by position among the parameters
# Given (j, value), one member's predictions with parameter j changed to that value.
_Varied: TypeAlias = Callable[[int, float], Array]
_Columns: TypeAlias = list[Array]


class Signature(NamedTuple):
    """A function `f(x, *params)`, and how to call it."""

    function: Callable[..., object]
    n_params: int
    columns: tuple[str, ...] | None = None  # the names of x's columns, if it has several
    # `function` may be made afresh for each fit, so traces are cached under these two instead.
    origin: object = None  # the lasting object that it was made from, such as a model
    state: Hashable | None = None  # all else that decides its trace, or None if that is not known

    def call(self, x: object, free: Iterable[object], pins: Mapping[int, object]) -> object:
        """Call the function with the pins in their places, and the `free` values in the rest."""
        rest = iter(free)
        return self.function(
            x, *(pins[j] if j in pins else next(rest) for j in range(self.n_params))
        )


class Traced(NamedTuple):
    """Evaluates all members at once, with exact derivatives."""

    program: Program
    inputs: list[Array]  # columns of x, pins and the like; each (members or 1, n or 1)
    pointwise: bool  # whether each prediction needs only its row; if not, inputs came from all of x
    precision: float = EPSILON  # the relative rounding error of a prediction
    careful: bool = False  # whether to drop a derivative's terms that are not finite; slower

    def take_rows(self, rows: Index) -> "Traced":
        """Select rows: the same for all members, or for each by an index (members or 1, k)."""
        return self._replace(
            inputs=[a if a.shape[1] == 1 else _rows_of(a, rows) for a in self.inputs]
        )

    def holding(self, values: Pins, zeros: tuple[int, ...] = ()) -> "Traced":
        """The model without some parameters: they are held at `values`, or are linear and zero."""
        program = pruned(self.program, tuple(values), zeros, len(self.inputs))
        held = [np.reshape(value, (-1, 1)) for value in values.values()]
        return self._replace(program=program, inputs=self.inputs + held)

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Array]:
        """The predictions, followed by the Jacobian's column for each parameter in `by`.

        Each broadcasts to (members, n), but may be smaller: a constant column is a scalar.
        """
        program = self.program
        wanted = (program.output, *[program.jacobian[j] for j in by])
        columns = params[0] if len(params) == 1 else params.T[:, :, None]
        return program.run(wanted, columns, self.inputs, self.careful)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Array]:
        """The offset, followed by the column that each `linear` parameter multiplies.

        Those parameters must be zero in `params`, so that the predictions are the offset.
        """
        return self.evaluate(params, linear)


class Called(NamedTuple):
    """Calls the function for one member at a time, and takes derivatives by differences.

    The function may read all of x, so it always gets every row, and rows are selected afterwards.
    The methods mean what those of `Traced` do. `probing.probe_model` sets `precision`,
    `errors_as_nan`, `probe` and `budget`.
    """

    signature: Signature
    x: Array  # (members or 1, n[, columns])
    pins: dict[int, Entry]
    precision: float = EPSILON  # the relative rounding error of a prediction
    rows: Array | None = None  # (members or 1, k): the rows that are kept after a call
    errors_as_nan: bool = False  # whether an exception gives NaN, being put down to bad parameters
    probe: tuple[float, ...] = ()  # parameters at which it works, with the linear ones set to zero
    budget: int | None = None  # the most work for one call (see `metering`), or None for no limit
    pointwise: bool = False

    def take_rows(self, rows: Index) -> "Called":
        current_rows = np.arange(self.x.shape[1])[None] if self.rows is None else self.rows
        return self._replace(rows=_rows_of(current_rows, rows))

    def holding(self, values: Pins, zeros: tuple[int, ...] = ()) -> "Called":
        free = [j for j in range(self.signature.n_params) if j not in self.pins]
        held = {**values, **dict.fromkeys(zeros, 0.0)}
        return self._replace(
            pins=self.pins | {free[j]: value for j, value in held.items()},
            probe=tuple(value for j, value in enumerate(self.probe) if j not in held),
        )

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Array]:
        def differences(call: _Varied, point: Array, middle: Array) -> _Columns:
            return [
                central_difference(partial(call, j), point[j], middle, self.precision) for j in by
            ]

        return self._evaluate_members(params, len(by), differences)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Array]:
        def unit_steps(call: _Varied, point: Array, middle: Array) -> _Columns:
            # Any step is exact for a linear parameter. One as large as the offset keeps a column
            # of order 1 from being lost in the offset's rounding.
            unit = np.abs(middle).max() or 1.0
            return [(call(j, unit) - middle) / unit for j in linear]

        return self._evaluate_members(params, len(linear), unit_steps)

    def _evaluate_members(
        self, params: Array, count: int, derivatives: Callable[[_Varied, Array, Array], _Columns]
    ) -> list[Array]:
        """The predictions and `count` columns from `derivatives`, each of shape (members, rows).

        A member with no finite parameter is not called, and one whose predictions are not all
        finite is not differentiated. What is skipped is NaN.
        """
        table = np.full((1 + count, len(params), self.x.shape[1]), np.nan)
        for member in np.flatnonzero(np.isfinite(params).any(axis=1) | (not params.size)).tolist():
            point = params[member]
            call = partial(self._call_changed, member, point)
            table[0, member] = middle = self._call(member, point)
            if count and np.isfinite(middle).all():
                table[1:, member] = derivatives(call, point, middle)
        return [plane if self.rows is None else _rows_of(plane, self.rows) for plane in table]

    def _call_changed(self, member: int, point: Array, j: int, value: float) -> Array:
        changed = point.copy()
        changed[j] = value
        return self._call(member, changed)

    def _call(self, member: int, point: Array) -> Array:
        """One member's predictions within the budget; NaN if a call `errors_as_nan` raises."""
        try:
            call = partial(self.call, member, point)
            values = metered(call, self.budget)[0] if self.budget else call()
            return values.astype(float, copy=False)
        except Exception:
            if not self.errors_as_nan:
                raise
            return np.full(self.x.shape[1], np.nan)

    def call(self, member: int, point: Array) -> Array:
        """One member's predictions on all its rows, with no budget and no exception caught."""
        pins = {j: of_member(np.atleast_1d(pin), member) for j, pin in self.pins.items()}
        function = partial(self.signature.call, free=point, pins=pins)
        return call_on_rows(function, of_member(self.x, member), self.signature.columns)


Evaluator: TypeAlias = Traced | Called


def carefully(model: Evaluator) -> Evaluator:
    """The same evaluator, dropping the terms of an exact derivative that are not finite."""
    return model._replace(careful=True) if isinstance(model, Traced) else model


def _rows_of(array: Array, rows: Index) -> Array:
    """Select along axis 1, by a slice or an index of shape (k,) or (members or 1, k)."""
    if isinstance(rows, slice) or rows.ndim == 1:
        return array[:, rows]
    return array[:, rows[0]] if len(rows) == 1 else np.take_along_axis(array, rows, axis=1)
