"""The two ways to evaluate a formula on a batch's x: from its trace, or by calling it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fitops.solvers.calculus.calling import call_on_rows
from fitops.solvers.calculus.differences import slope_along
from fitops.solvers.calculus.metering import metered
from fitops.solvers.calculus.program import Program
from fitops.solvers.calculus.pruning import pruned
from fitops.support.arrays import EPSILON, Array, Entry, Index, of_member

Pins: TypeAlias = Mapping[Any, Entry]  # by position among the parameters


class Signature(NamedTuple):
    """A function `f(x, *params)`, and how to call it."""

    function: Callable[..., Any]
    n_params: int
    columns: tuple[str, ...] | None = None
    origin: object = None  # what the function is made from, if that outlasts it
    state: Hashable | None = None  # with the origin, all that decides its trace; if that is known

    def call(self, x: Any, free: Any, pins: Pins) -> Any:
        rest = iter(free)
        return self.function(
            x, *(pins[j] if j in pins else next(rest) for j in range(self.n_params))
        )


class Traced(NamedTuple):
    """Evaluates all members at once, with exact derivatives."""

    program: Program
    inputs: list[Array]  # each (members or 1, rows or 1)
    pointwise: bool  # if not, the inputs were computed from all of x
    precision: float = EPSILON
    careful: bool = False  # of derivatives with a term that is not finite; slower

    def take_rows(self, rows: Index) -> "Traced":
        """The same rows of every member, or by a (members or 1, n) index each member's own."""
        return self._replace(
            inputs=[a if a.shape[1] == 1 else _rows_of(a, rows) for a in self.inputs]
        )

    def holding(self, values: Pins, zeros: tuple[int, ...] = ()) -> "Traced":
        """In fewer parameters: some have these values, and some linear ones are zero."""
        program = pruned(self.program, tuple(values), zeros, len(self.inputs))
        held = [np.reshape(value, (-1, 1)) for value in values.values()]
        return self._replace(program=program, inputs=self.inputs + held)

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Any]:
        """The predictions, then their derivatives `by` those parameters; each broadcasts."""
        program = self.program
        wanted = (program.output, *[program.jacobian[j] for j in by])
        columns = params[0] if len(params) == 1 else params.T[:, :, None]
        return program.run(wanted, columns, self.inputs, self.careful)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Any]:
        """With the `linear` parameters at zero: the predictions, then what each multiplies."""
        return self.evaluate(params, linear)


class Called(NamedTuple):
    """Calls the function member by member, always with all its rows; derivatives by differences."""

    signature: Signature
    x: Array
    pins: dict[int, Entry]
    precision: float = EPSILON
    rows: Array | None = None  # (members or 1, n): those of x's rows that are kept after a call
    on_trial: bool = False  # the model is known to work, so an error means wild parameters
    probe: tuple[float, ...] = ()  # parameters at which it works, the linear ones being zero
    budget: int | None = None  # of work for one trial, if that depends on the parameters
    pointwise: bool = False

    def take_rows(self, rows: Index) -> "Called":
        present = np.arange(self.x.shape[1])[None] if self.rows is None else self.rows
        return self._replace(rows=_rows_of(present, rows))

    def holding(self, values: Pins, zeros: tuple[int, ...] = ()) -> "Called":
        free = [j for j in range(self.signature.n_params) if j not in self.pins]
        held = {**values, **dict.fromkeys(zeros, 0.0)}
        return self._replace(
            pins=self.pins | {free[j]: value for j, value in held.items()},
            probe=tuple(value for j, value in enumerate(self.probe) if j not in held),
        )

    def evaluate(self, params: Array, by: Sequence[int] = ()) -> list[Any]:
        def differences(call: Callable[[int, float], Array], point: Array, middle: Array) -> Any:
            return [slope_along(partial(call, j), point[j], middle, self.precision) for j in by]

        return self._each_member(params, len(by), differences)

    def linear_terms(self, params: Array, linear: Sequence[int]) -> list[Any]:
        def unit_steps(call: Callable[[int, float], Array], point: Array, middle: Array) -> Any:
            unit = np.abs(middle).max() or 1.0
            return [(call(j, unit) - middle) / unit for j in linear]

        return self._each_member(params, len(linear), unit_steps)

    def _each_member(self, params: Array, count: int, derive: Callable[..., Any]) -> list[Any]:
        table = np.full((1 + count, len(params), self.x.shape[1]), np.nan)
        for member in np.flatnonzero(np.isfinite(params).any(axis=1) | (not params.size)).tolist():
            point = params[member]
            call = partial(self._call_changed, member, point)
            table[0, member] = middle = self._call(member, point)
            if count and np.isfinite(middle).all():
                table[1:, member] = derive(call, point, middle)
        return [plane if self.rows is None else _rows_of(plane, self.rows) for plane in table]

    def _call_changed(self, member: int, point: Array, j: int, value: float) -> Array:
        changed = point.copy()
        changed[j] = value
        return self._call(member, changed)

    def _call(self, member: int, point: Array) -> Array:
        try:
            call = partial(self.call, member, point)
            values = metered(call, self.budget)[0] if self.budget else call()
            return values.astype(float, copy=False)
        except Exception:
            if not self.on_trial:
                raise
            return np.full(self.x.shape[1], np.nan)

    def call(self, member: int, point: Array) -> Array:
        """One member's predictions, with whatever the function raises."""
        pins = {j: of_member(np.atleast_1d(pin), member) for j, pin in self.pins.items()}
        function = partial(self.signature.call, free=point, pins=pins)
        return call_on_rows(function, of_member(self.x, member), self.signature.columns)


Evaluator: TypeAlias = Traced | Called


def carefully(model: Evaluator) -> Evaluator:
    return model._replace(careful=True) if isinstance(model, Traced) else model


def _rows_of(array: Array, rows: Index) -> Array:
    if isinstance(rows, slice) or rows.ndim == 1:
        return array[:, rows]
    return array[:, rows[0]] if len(rows) == 1 else np.take_along_axis(array, rows, axis=1)
