"""The columns of a linear model's design matrix, measured from a local origin.

Far from zero, the columns 1, x, x², ... are nearly parallel and their coefficients cancel. So fits
are solved and evaluated about an origin inside the data. These terms are used across the package:

- A *feature* is a function of x that has an origin: x itself, a column of x, or a computed term.
- An *offset* is a feature minus its origin. The first column of the design matrix is always 1, and
  the others are made from the offsets.
- *Local* coefficients are those of these columns, with y also measured from an origin. *Raw*
  coefficients describe the same curve with every origin at zero, and are what a user sees.

A `Basis` says what the features and columns are, and how they change when the origin moves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from fitops.support.arrays import Array, Entry

if TYPE_CHECKING:
    from fitops.solvers.linear.refinement import DoubleDouble

# The methods of a basis only add and multiply, so they also work in twice the precision.
Number = TypeVar("Number", Array, Entry, "DoubleDouble")


class Basis:
    """The base class, in which each column after the first is the offset of one feature."""

    count: int  # the number of columns after the first
    pointwise = True  # whether each row's features depend on that row's x alone
    single_column = False  # whether the only feature is x itself

    @property
    def algebra(self) -> "Basis":
        """A basis that shifts and evaluates as this one does, but holds no user's function.

        It is the key under which unrolled code is cached, so that similar models share that code.
        """
        return self

    def features(self, x: Array) -> list[Array]:
        """The value of each feature at each row of x."""
        raise NotImplementedError

    def expand(self, offsets: list[Number]) -> list[Number]:
        """The columns after the first, from the offsets."""
        return offsets

    def shift_columns(self, columns: Sequence[Number], by: Sequence[Entry]) -> list[Number]:
        """All the columns, the first included, as they would be if `by` were added to the offsets.

        The change is a linear combination of the columns, so it holds for those of R as well.
        """
        shifted = list(columns)
        for j in range(1, len(shifted)):
            shifted[j] = shifted[j] + by[j - 1] * shifted[0]
        return shifted

    def shift_coefs(self, coefs: Sequence[Number], by: Sequence[Number | Entry]) -> list[Number]:
        """The coefficients of the same curve, after `by` is added to the features' origins."""
        shifted = list(coefs)
        for coef, step in zip(shifted[1:], by):
            shifted[0] = shifted[0] + coef * step
        return shifted

    def evaluate(self, coefs: Sequence[Number], offsets: Sequence[Number]) -> Number:
        """The value of the curve with these coefficients, at these offsets."""
        return self.shift_coefs(coefs, offsets)[0]


@dataclass(frozen=True)
class Plane(Basis):
    """The features are the first `count` columns of x."""

    count: int

    def features(self, x: Array) -> list[Array]:
        return [x[..., j] for j in range(self.count)]


@dataclass(frozen=True)
class Computed(Basis):
    """The features are any functions of x, which `compute` evaluates.

    The last is the model's fixed part: its value with every parameter at zero. The caller pins
    that coefficient at 1.
    """

    count: int
    compute: Callable[[Array], list[Array]]
    pointwise: bool = True

    def features(self, x: Array) -> list[Array]:
        return self.compute(x)

    @property
    def algebra(self) -> Basis:
        return Plane(self.count)


@dataclass(frozen=True)
class Powers(Basis):
    """A polynomial of degree `count`. The only feature is x, and the columns are its powers.

    Moving the origin is a Taylor shift, done by repeated synthetic division, and a curve is
    evaluated by Horner's rule.
    """

    count: int
    single_column = True

    def features(self, x: Array) -> list[Array]:
        return [x]

    def expand(self, offsets: list[Number]) -> list[Number]:
        powers = offsets[:]
        for _ in range(self.count - 1):
            powers.append(powers[-1] * offsets[0])
        return powers

    def shift_columns(self, columns: Sequence[Number], by: Sequence[Entry]) -> list[Number]:
        shifted = list(columns)
        for done in range(self.count):
            for j in range(self.count, done, -1):
                shifted[j] = shifted[j] + by[0] * shifted[j - 1]
        return shifted

    def shift_coefs(self, coefs: Sequence[Number], by: Sequence[Number | Entry]) -> list[Number]:
        shifted = list(coefs)
        for done in range(self.count):
            for j in range(self.count - 1, done - 1, -1):
                shifted[j] = shifted[j] + shifted[j + 1] * by[0]
        return shifted

    def evaluate(self, coefs: Sequence[Number], offsets: Sequence[Number]) -> Number:
        value = coefs[-1]
        for coef in coefs[-2::-1]:
            value = value * offsets[0] + coef
        return value
