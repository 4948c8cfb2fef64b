"""Whether a model is linear in its parameters and, if so, in what columns."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fitops.models.base import Columns, Model
from fitops.models.finished import finished_model
from fitops.models.formula import NeedsStart
from fitops.models.polynomials import Polynomial
from fitops.solvers.calculus.binding import bind, trace_pointwise
from fitops.solvers.calculus.evaluators import Evaluator, Signature, Traced
from fitops.solvers.calculus.program import Program
from fitops.solvers.calculus.pruning import pruned
from fitops.solvers.calculus.tracing import Symbol, SymbolTable
from fitops.solvers.linear import bases
from fitops.support.arrays import Array, Entry
from fitops.support.errors import FitError

_UNPACKED_COLUMNS = 32  # the most that a formula is expected to unpack, as in `a, b = x.T`


class Design(NamedTuple):
    basis: bases.Basis
    places: slice  # of the model's parameters among the coefficients
    fixed: Mapping[int, float]  # coefficients that are no parameter

    def pins(self, by_parameter: Mapping[int, Entry]) -> Mapping[int, Entry]:
        if not self.fixed:
            return by_parameter
        return {**self.fixed, **{j + self.places.start: pin for j, pin in by_parameter.items()}}


def declared_design(model: Model, columns: Columns) -> Design | None:
    if not isinstance(model, Polynomial):
        return None
    return _polynomial_design(model.degree, len(columns) if columns else None)


@lru_cache(maxsize=128)
def _polynomial_design(degree: int, n_columns: int | None) -> Design:
    single = degree and n_columns is None
    basis = bases.Powers(degree) if single else bases.Plane(degree * (n_columns or 0))
    return Design(basis, slice(0, None), {})


def is_linear(traced: Traced) -> bool:
    return len(traced.program.linear) == len(traced.program.jacobian)


class _AnyColumns(SymbolTable):
    """Answers to any name or position: linearity does not depend on which column is which."""

    def __getitem__(self, key: object) -> Symbol:
        match key:
            case str() | int():
                return self.T[0]
            case (rows, int()):
                key = rows, 0
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self.T)


def trace_without_data(model: Model) -> Traced | None:
    """A pointwise trace on x of one column or, failing that, of each width in turn."""
    for width in (0, *range(2, _UNPACKED_COLUMNS)):
        with suppress(FitError, NeedsStart):
            columns = tuple(f"slope_{j}" for j in range(width)) or None
            function, count, *_ = model.signature(columns)

            def lenient(
                x: Symbol | SymbolTable, *params: Symbol, function: Callable[..., object] = function
            ) -> object:
                return function(
                    _AnyColumns(x.T, None) if isinstance(x, SymbolTable) else x, *params
                )

            x = np.zeros((1, 1, width) if width else (1, 1))
            if traced := trace_pointwise(Signature(lenient, count, columns), x, check=False):
                return traced
    return None


def traced_design(model: Model, columns: Columns, evaluator: Evaluator) -> Design | None:
    if not (isinstance(evaluator, Traced) and is_linear(evaluator)):
        return None
    if not evaluator.pointwise:
        return computed_design(model, columns, pointwise=False)
    program = evaluator.program
    return _design(len(program.jacobian), partial(_traced_features, program, columns), True)


def computed_design(model: Model, columns: Columns, pointwise: bool) -> Design:
    compute = partial(_features, finished_model(model, columns, pointwise), columns)
    return _design(len(model.names(columns)), compute, pointwise)


def _design(count: int, compute: Callable[[Array], list[Array]], pointwise: bool) -> Design:
    """Its columns are its derivatives, and what it is with all parameters at zero.

    That last column's coefficient is pinned at 1, and the column of ones' at 0.
    """
    basis = bases.Computed(count + 1, compute, pointwise)
    return Design(basis, slice(1, count + 1), {0: 0.0, count + 1: 1.0})


def _traced_features(program: Program, columns: Columns, x: Array) -> list[Array]:
    inputs = [x] if columns is None else [x[..., j] for j in range(len(columns))]
    offset = pruned(program, (), program.linear, len(inputs))
    terms = program.run(program.jacobian, (), inputs) + offset.run((offset.output,), (), inputs)
    return [_as_column(term, inputs[0].shape) for term in terms]


def _features(model: Model, columns: Columns, x: Array) -> list[Array]:
    signature = model.signature(columns)
    shape = x.shape if columns is None else x.shape[:-1]
    members = x if len(shape) == 2 else x[None]
    zeros, linear = np.zeros((len(members), signature.n_params)), range(signature.n_params)
    offset, *slopes = bind(signature, members).linear_terms(zeros, linear)
    return [_as_column(term, members.shape[:2]).reshape(shape) for term in (*slopes, offset)]


def _as_column(term: Array, shape: tuple[int, ...]) -> Array:
    return np.asarray(term, float) if term.shape == shape else np.full(shape, term, float)
