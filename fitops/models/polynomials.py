"""Models that are linear in their parameters: `constant`, `line`, `polynomial` and `basis`.

They are fitted by linear least squares, with no start and no search. The fitter recognises a
`Polynomial` by its class and builds the design matrix itself. The formulas here serve to evaluate
the models, and to trace them as parts of a sum or a product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitops.models.base import Columns, Model, private_copy, require_one_column, signed_sum
from fitops.models.equations import variables
from fitops.solvers.calculus.calling import call_on_rows
from fitops.solvers.calculus.tracing import Operand, SymbolTable
from fitops.support.arrays import Array
from fitops.support.errors import FitError, listed, require_callable, require_count
from fitops.support.expression import Function, ready_made, show_call

# Powers of x grow more alike as the degree rises, so a higher limit would mostly admit fits whose
# coefficients are lost in rounding. A lower one would refuse fits that can be done.
MAX_DEGREE = 30
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True, repr=False)
class Polynomial(Model):
    """The model that `polynomial` returns, with coefficients from the lowest power up."""

    lists_functions = True
    degree: int

    def __repr__(self) -> str:
        return f"polynomial({self.degree})"

    def names(self, columns: Columns) -> tuple[str, ...]:
        if self.degree:
            require_one_column(self, columns)
        return tuple(f"c{power}" for power in range(self.degree + 1))

    def formula(self, columns: Columns) -> Function:
        return _horner

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        powers = ["", "x", *(f"x{k}".translate(_SUPERSCRIPTS) for k in range(2, len(params)))]
        return signed_sum(
            [f"{coef:.{digits}g}{power}" for coef, power in zip(params, powers)][::-1]
        )


def _horner(x: Operand, *coefs: Operand) -> Operand:
    """Evaluate a polynomial by Horner's rule. The lowest power's coefficient comes first."""
    value = coefs[-1]
    for coef in coefs[-2::-1]:
        value = value * x + coef
    return value


@dataclass(frozen=True, repr=False)
class Constant(Polynomial):
    """The class of `constant`: a polynomial of degree 0, which takes any columns of x."""

    degree: int = 0

    def __repr__(self) -> str:
        return "constant"

    def names(self, columns: Columns) -> tuple[str, ...]:
        return ("level",)


@dataclass(frozen=True, repr=False)
class Line(Polynomial):
    """The class of `line`: a polynomial of degree 1, or a plane if x has several columns."""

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

    def formula(self, columns: Columns) -> Function:
        return _horner if columns is None else _plane

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        if columns is None:
            return super().expression(params, columns, digits)
        terms = [
            f"{slope:.{digits}g}·{name}" for slope, name in zip(params[1:], variables(columns))
        ]
        return signed_sum([*terms, f"{params[0]:.{digits}g}"])


def _plane(x: Array | SymbolTable, intercept: Operand, *slopes: Operand) -> Operand:
    return sum((slope * x[:, j] for j, slope in enumerate(slopes)), intercept)


@dataclass(frozen=True, repr=False)
class Combination(Model):
    """The model that `basis` returns: a linear combination of functions of x."""

    lists_functions = True
    functions: tuple[Function, ...]

    def __repr__(self) -> str:
        return show_call("basis", *self.functions)

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return Combination(tuple(map(change, self.functions)))

    def names(self, columns: Columns) -> tuple[str, ...]:
        return tuple(f"c{j}" for j in range(len(self.functions)))

    def formula(self, columns: Columns) -> Function:
        return partial(_combined, self.functions, columns)


def _combined(
    functions: Sequence[Function], columns: Columns, x: object, *coefs: Operand
) -> object:
    """The sum of each coefficient times its function of x, for an array or a symbol."""

    def column(function: Function) -> Any:
        if isinstance(x, np.ndarray):
            return call_on_rows(function, x, columns)
        return function(private_copy(x))

    first, *rest = (coef * column(function) for coef, function in zip(coefs, functions))
    return sum(rest, first)


@ready_made
def constant() -> Model:
    """A constant: `level`, whatever x is.

    Add it to another model for an offset. Fitted alone, it gives the mean of y.

    Fit it with `least_squares(constant)(x, y)`, or evaluate it with `constant(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameter, in a sequence or by name:

        - `level`: the value of the curve.
    x : array_like or DataFrame
        One number, one column of numbers, or a table. Only its number of rows matters.

    Returns
    -------
    ndarray or float
        The curve's value at each x.

    Notes
    -----
    It is linear in its parameter, so it is solved directly and needs no start.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import constant
    >>> constant([5], [0, 1, 2])
    array([5., 5., 5.])
    >>> least_squares(constant)([0, 1, 2], [1, 2, 6])
    Fit(level=3)
    >>> from fitops.models import decay
    >>> least_squares(decay + constant)([0, 1, 2, 3, 4], [83, 43, 23, 13, 8])
    Fit(amplitude=80, tau=1.4427, level=3)
    """
    return Constant()


@ready_made
def line() -> Model:
    """A straight line: `intercept + slope * x`.

    With several columns in x it is a plane, as in multiple linear regression.

    Fit it with `least_squares(line)(x, y)`, or evaluate it with `line(params, x)`.

    Parameters
    ----------
    params : sequence, mapping or Fit
        The model's parameters, in this order or by name:

        - `intercept`: the value at x = 0.
        - `slope`: the change in y for each unit of x. With several columns there is one for each,
          named after a DataFrame's columns or else `slope_0`, `slope_1` and so on.
    x : array_like or DataFrame
        One number, one column of numbers, or a table of shape (n, columns).

    Returns
    -------
    ndarray or float
        The curve's value at each row of x.

    Notes
    -----
    It is linear in its parameters, so it is solved directly and needs no start. Add it to another
    model for a sloping baseline. For a line through the origin, pin `intercept=0` in the call that
    fits it.

    Examples
    --------
    >>> from fitops import least_squares
    >>> from fitops.models import line
    >>> line((1, 2), [0, 1, 2])
    array([1., 3., 5.])
    >>> least_squares(line)([0, 1, 2, 3], [1, 3, 4, 8])
    Fit(intercept=0.7, slope=2.2)
    >>> least_squares(line)([[0, 0], [1, 0], [0, 1], [1, 1]], [1, 3, 4, 6])
    Fit(intercept=1, slope_0=2, slope_1=3)
    """
    return Line()


def polynomial(degree: int) -> Model:
    """Make the polynomial model `c0 + c1 * x + c2 * x**2 + ...` of a given degree.

    Fit it with `least_squares(polynomial(2))(x, y)`. It is linear in its parameters, so it is
    solved directly and needs no start.

    Parameters
    ----------
    degree : int
        The highest power of x, from 0 to 30.

    Returns
    -------
    Model
        Its parameters are `c0`, `c1` and so on. Call it as `(params, x)`, with one column of x, to
        get the polynomial's value at each x.

    Raises
    ------
    ValueError
        If the degree is outside that range.

    Notes
    -----
    The coefficients run from the lowest power up, which is the reverse of `np.polyfit`. They are
    for x as you gave it, not for a shifted or rescaled x.

    Examples
    --------
    >>> from fitops import least_squares, polynomial
    >>> polynomial(2)((1, 0, 3), [0, 1, 2])
    array([ 1.,  4., 13.])
    >>> least_squares(polynomial(2))([0, 1, 2, 3], [1, 6, 17, 34])
    Fit(c0=1, c1=2, c2=3)
    """
    return Polynomial(require_count("degree", degree, 0, MAX_DEGREE))


def basis(*functions: Callable[[Any], object]) -> Model:
    """Make the model `c0 * f0(x) + c1 * f1(x) + ...` from functions of x.

    Use it for linear least squares in basis functions of your choice, as with Mathematica's `Fit`.
    It is solved directly and needs no start.

    Parameters
    ----------
    *functions : callable
        Each takes x and returns one value for each row, or one number for all of them. If x has
        several columns, each function gets them all.

    Returns
    -------
    Model
        Its parameters are `c0`, `c1` and so on, one for each function. Call it as `(params, x)` to
        get one prediction for each row of x.

    Raises
    ------
    TypeError
        If there are no functions, or one is not callable.

    Notes
    -----
    No intercept is added. For one, include `np.ones_like` if x is a single column, or add
    `constant`.

    Examples
    --------
    >>> import numpy as np
    >>> from fitops import basis, least_squares
    >>> basis(np.ones_like, np.sqrt)((1, 10), [0, 4, 9])
    array([ 1., 21., 31.])
    >>> least_squares(basis(np.sqrt, np.square))([0, 1, 4, 9], [0, 5, 38, 171])
    Fit(c0=3, c1=2)
    """
    if not functions:
        raise TypeError("basis needs at least one function of x, such as basis(np.sin, np.cos).")
    for function in functions:
        require_callable("Each argument of basis", function)
    return Combination(functions)
