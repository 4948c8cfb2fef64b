"""Find out whether a model is linear in its parameters and, if so, what its design matrix is.

A `Design` tells the linear solver which columns to fit. A polynomial or a line *declares* its
design. Any other model is traced, that is, run on symbols. If the trace is linear in every
parameter, the model is offset(x) + Σ pⱼ gⱼ(x), and the columns gⱼ are its Jacobian.

A model is *pointwise* if its value in one row depends on no other row.
"""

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

# A formula that unpacks x, as in `a, b = x.T`, traces only at the right width. Widths below this
# are tried. More would recognise wider formulas, but take longer on one that cannot be traced.
_UNPACKED_COLUMNS = 32


class Design(NamedTuple):
    """The columns of a linear model, and how their coefficients map to its parameters.

    A basis always starts with a column of ones, so it may have more coefficients than the model
    has parameters.
    """

    basis: bases.Basis
    places: slice  # where the model's parameters lie among the basis's coefficients
    fixed: Mapping[int, float]  # the values of the other coefficients, by position

    def pins(self, by_parameter: Mapping[int, Entry]) -> Mapping[int, Entry]:
        """Return all the coefficients to hold, given the pins by position among the parameters."""
        if not self.fixed:
            return by_parameter
        return {**self.fixed, **{j + self.places.start: pin for j, pin in by_parameter.items()}}


def declared_design(model: Model, columns: Columns) -> Design | None:
    """Return the design of a polynomial, line or constant; None for any other model."""
    if not isinstance(model, Polynomial):
        return None
    return _polynomial_design(model.degree, len(columns) if columns else None)


@lru_cache(maxsize=128)
def _polynomial_design(degree: int, n_columns: int | None) -> Design:
    """Return powers of one column of x, or a plane in several. A constant is a plane in none."""
    in_powers = degree and n_columns is None
    basis = bases.Powers(degree) if in_powers else bases.Plane(degree * (n_columns or 0))
    return Design(basis, slice(0, None), {})


def is_linear(traced: Traced) -> bool:
    """Return whether a traced model is linear in all its parameters at once."""
    return len(traced.program.linear) == len(traced.program.jacobian)


class _AnyColumns(SymbolTable):
    """A symbolic x that gives its first column for any name or position.

    It lets a formula be traced before x is known. Linearity does not depend on which column is
    which.
    """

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
    """Trace a model before any x is known, to learn its traits; None if it is not pointwise.

    It tries an x of one column and then each greater width. The trace is not checked against a
    real call, and may confuse the columns, so it must not be used to fit.
    """
    for width in (0, *range(2, _UNPACKED_COLUMNS)):
        with suppress(FitError, NeedsStart):
            columns = tuple(f"slope_{j}" for j in range(width)) or None
            function, count, *_ = model.signature(columns)

            def with_any_columns(
                x: Symbol | SymbolTable, *params: Symbol, function: Callable[..., object] = function
            ) -> object:
                return function(
                    _AnyColumns(x.T, None) if isinstance(x, SymbolTable) else x, *params
                )

            x = np.zeros((1, 1, width) if width else (1, 1))
            if traced := trace_pointwise(
                Signature(with_any_columns, count, columns), x, check=False
            ):
                return traced
    return None


def traced_design(model: Model, columns: Columns, evaluator: Evaluator) -> Design | None:
    """Return the design of a model if its trace shows that it is linear; otherwise None."""
    if not (isinstance(evaluator, Traced) and is_linear(evaluator)):
        return None
    if not evaluator.pointwise:
        return computed_design(model, columns, pointwise=False)
    program = evaluator.program
    return _design(len(program.jacobian), partial(_traced_features, program, columns), True)


def computed_design(model: Model, columns: Columns, pointwise: bool) -> Design:
    """Return the design of a model that is known to be linear, binding it afresh to each x."""
    compute = partial(_features, finished_model(model, columns, pointwise), columns)
    return _design(len(model.names(columns)), compute, pointwise)


def _design(count: int, compute: Callable[[Array], list[Array]], pointwise: bool) -> Design:
    """Return the design with columns [1, g₁, …, g_count, offset], given a way to `compute` them.

    `compute(x)` gives all but the first. The offset is the model with every parameter at zero, so
    its coefficient is held at 1. The model has no separate intercept, so that one is held at 0.
    """
    basis = bases.Computed(count + 1, compute, pointwise)
    return Design(basis, slice(1, count + 1), {0: 0.0, count + 1: 1.0})


def _traced_features(program: Program, columns: Columns, x: Array) -> list[Array]:
    """Return the Jacobian's columns at x and then the offset, from a pointwise trace."""
    inputs = [x] if columns is None else [x[..., j] for j in range(len(columns))]
    offset = pruned(program, (), program.linear, len(inputs))
    terms = program.run(program.jacobian, (), inputs) + offset.run((offset.output,), (), inputs)
    return [_as_column(term, inputs[0].shape) for term in terms]


def _features(model: Model, columns: Columns, x: Array) -> list[Array]:
    """Return the Jacobian's columns at x and then the offset. x may lack its member axis."""
    signature = model.signature(columns)
    shape = x.shape if columns is None else x.shape[:-1]
    members = x if len(shape) == 2 else x[None]
    zeros, linear = np.zeros((len(members), signature.n_params)), range(signature.n_params)
    offset, *jacobian = bind(signature, members).linear_terms(zeros, linear)
    return [_as_column(term, members.shape[:2]).reshape(shape) for term in (*jacobian, offset)]


def _as_column(term: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast a term, which may be a constant, to a column of floats."""
    return np.asarray(term, float) if term.shape == shape else np.full(shape, term, float)
