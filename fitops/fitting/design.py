"""Whether a model is linear in its parameters and, if so, in what columns."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry
from fitops.calculus.evaluators import Evaluator, Traced, bind
from fitops.linear import bases
from fitops.models.base import Columns, Model
from fitops.models.polynomials import Polynomial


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
    basis = bases.Powers(degree) if single else bases.Columns(degree * (n_columns or 0))
    return Design(basis, slice(0, None), {})


def is_linear(evaluator: Evaluator, count: int) -> bool:
    return isinstance(evaluator, Traced) and len(evaluator.program.linear) == count


def traced_design(model: Model, columns: Columns, evaluator: Evaluator) -> Design | None:
    """Its columns are its derivatives, and what it is with all parameters at zero.

    That last column's coefficient is pinned at 1, and the column of ones' at 0.
    """
    count = len(model.names(columns))
    if not is_linear(evaluator, count):
        return None
    basis = bases.Computed(count + 1, partial(_features, model, columns), evaluator.pointwise)
    return Design(basis, slice(1, count + 1), {0: 0.0, count + 1: 1.0})


def _features(model: Model, columns: Columns, x: Array) -> list[Array]:
    signature = model.signature(columns)
    shape = x.shape if columns is None else x.shape[:-1]
    members = x if len(shape) == 2 else x[None]
    zeros, linear = np.zeros((len(members), signature.n_params)), range(signature.n_params)
    offset, *slopes = bind(signature, members).linear_terms(zeros, linear)
    full = members.shape[:2]
    return [np.broadcast_to(np.asarray(c, float), full).reshape(shape) for c in (*slopes, offset)]
