"""Models that are linear in their parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitops.models.base import Columns, Model, private_copy, require_one_column, signed_sum
from fitops.models.equations import variables
from fitops.solvers.calculus.calling import call_on_rows
from fitops.support.errors import FitError, listed, require_callable, require_count
from fitops.support.expression import Function, ready_made, show_call

MAX_DEGREE = 30
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True, repr=False)
class Polynomial(Model):
    lists_functions = True
    degree: int

    def __repr__(self) -> str:
        return f"polynomial({self.degree})"

    def names(self, columns: Columns) -> tuple[str, ...]:
        if self.degree:
            require_one_column(self, columns)
        return tuple(f"c{power}" for power in range(self.degree + 1))

    def formula(self, columns: Columns) -> Callable[..., Any]:
        return _horner

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        powers = ["", "x", *(f"x{k}".translate(_SUPERSCRIPTS) for k in range(2, len(params)))]
        return signed_sum(
            [f"{coef:.{digits}g}{power}" for coef, power in zip(params, powers)][::-1]
        )


def _horner(x: Any, *coefs: Any) -> Any:
    value = coefs[-1]
    for coef in coefs[-2::-1]:
        value = value * x + coef
    return value


@dataclass(frozen=True, repr=False)
class Constant(Polynomial):
    degree: int = 0

    def __repr__(self) -> str:
        return "constant"

    def names(self, columns: Columns) -> tuple[str, ...]:
        return ("level",)


@dataclass(frozen=True, repr=False)
class Line(Polynomial):
    degree: int = 1

    def __repr__(self) -> str:
        return "line"

    def names(self, columns: Columns) -> tuple[str, ...]:
        if columns is None:
            return ("intercept", "slope")
        names = ("intercept", *columns)
        if len(set(names)) < len(names):
            repeated = listed({repr(name) for name in names if names.count(name) > 1})
            raise FitError(f"Two parameters would be named {repeated}. Rename that column of x.")
        return names

    def formula(self, columns: Columns) -> Callable[..., Any]:
        return _horner if columns is None else _plane

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        if columns is None:
            return super().expression(params, columns, digits)
        terms = [
            f"{slope:.{digits}g}·{name}" for slope, name in zip(params[1:], variables(columns))
        ]
        return signed_sum([*terms, f"{params[0]:.{digits}g}"])


def _plane(x: Any, intercept: Any, *slopes: Any) -> Any:
    return sum((slope * x[:, j] for j, slope in enumerate(slopes)), intercept)


@dataclass(frozen=True, repr=False)
class Combination(Model):
    lists_functions = True
    functions: tuple[Callable[[Any], Any], ...]

    def __repr__(self) -> str:
        return show_call("basis", *self.functions)

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return Combination(tuple(map(change, self.functions)))

    def names(self, columns: Columns) -> tuple[str, ...]:
        return tuple(f"c{j}" for j in range(len(self.functions)))

    def formula(self, columns: Columns) -> Callable[..., Any]:
        return partial(_combined, self.functions, columns)


def _combined(functions: Sequence[Any], columns: Columns, x: Any, *coefs: Any) -> Any:
    def column(function: Any) -> Any:
        if isinstance(x, np.ndarray):
            return call_on_rows(function, x, columns)
        return function(private_copy(x))

    first, *rest = (coef * column(function) for coef, function in zip(coefs, functions))
    return sum(rest, first)


@ready_made
def constant() -> Model:
    """The model `level`. Add it to another for an offset."""
    return Constant()


@ready_made
def line() -> Model:
    """The model `intercept + slope * x`.

    With several columns in x it has a slope for each, named after a DataFrame's columns or else
    `slope_0`, `slope_1`, ...
    """
    return Line()


def polynomial(degree: int) -> Model:
    """The model `c0 + c1 * x + c2 * x**2 + ...`, in your own x.

    >>> polynomial(2)((1, 0, 3), [0, 1, 2])
    array([ 1.,  4., 13.])
    """
    return Polynomial(require_count("degree", degree, 0, MAX_DEGREE))


def basis(*functions: Callable[[Any], Any]) -> Model:
    """The model `c0 * f0(x) + c1 * f1(x) + ...`, as Mathematica's `Fit`. No intercept is added.

    >>> basis(np.ones_like, np.sqrt)((1, 10), [0, 4, 9])
    array([ 1., 21., 31.])
    """
    if not functions:
        raise TypeError("basis needs at least one function of x, such as basis(np.sin, np.cos).")
    for function in functions:
        require_callable("Each argument of basis", function)
    return Combination(functions)
