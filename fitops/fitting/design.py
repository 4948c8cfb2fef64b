"""Whether a model is linear in its parameters and, if so, in what columns."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry
from fitops.calculus.evaluators import Evaluator, Signature, Traced, bind, trace_pointwise
from fitops.calculus.tracing import Symbol, SymbolTable
from fitops.errors import FitError
from fitops.linear import bases
from fitops.linear.solving import Frame
from fitops.models.base import Columns, Model
from fitops.models.formula import NeedsStart
from fitops.models.polynomials import Polynomial

_UNPACKED_COLUMNS = 32  # the most that a formula is expected to unpack, as in `a, b = x.T`


class Design(NamedTuple):
    basis: bases.Basis
    places: slice  # of the model's parameters among the coefficients
    fixed: Mapping[int, float]  # coefficients that are no parameter

    def pins(self, by_parameter: Mapping[int, Entry]) -> Mapping[int, Entry]:
        if not self.fixed:
            return by_parameter
        return {**self.fixed, **{j + self.places.start: pin for j, pin in by_parameter.items()}}

    def frozen(self, frame: Frame, model: Model, columns: Columns) -> Frame:
        """A solved frame whose columns no longer change with what the model reads."""
        if type(self.basis) is not bases.Computed:
            return frame
        compute = partial(_features, model.frozen(), columns)
        return frame._replace(basis=replace(self.basis, compute=compute))


def declared_design(model: Model, columns: Columns) -> Design | None:
    if not isinstance(model, Polynomial):
        return None
    return _polynomial_design(model.degree, len(columns) if columns else None)


@lru_cache(maxsize=128)
def _polynomial_design(degree: int, n_columns: int | None) -> Design:
    single = degree and n_columns is None
    basis = bases.Powers(degree) if single else bases.Columns(degree * (n_columns or 0))
    return Design(basis, slice(0, None), {})


def is_linear(evaluator: Evaluator, count: int) -> bool:
    return isinstance(evaluator, Traced) and len(evaluator.program.linear) == count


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
    linear = is_linear(evaluator, len(model.names(columns)))
    return computed_design(model, columns, evaluator.pointwise) if linear else None


def computed_design(model: Model, columns: Columns, pointwise: bool) -> Design:
    """Its columns are its derivatives, and what it is with all parameters at zero.

    That last column's coefficient is pinned at 1, and the column of ones' at 0.
    """
    count = len(model.names(columns))
    basis = bases.Computed(count + 1, partial(_features, model, columns), pointwise)
    return Design(basis, slice(1, count + 1), {0: 0.0, count + 1: 1.0})


def _features(model: Model, columns: Columns, x: Array) -> list[Array]:
    signature = model.signature(columns)
    shape = x.shape if columns is None else x.shape[:-1]
    members = x if len(shape) == 2 else x[None]
    zeros, linear = np.zeros((len(members), signature.n_params)), range(signature.n_params)
    offset, *slopes = bind(signature, members).linear_terms(zeros, linear)
    full = members.shape[:2]
    return [np.broadcast_to(np.asarray(c, float), full).reshape(shape) for c in (*slopes, offset)]
