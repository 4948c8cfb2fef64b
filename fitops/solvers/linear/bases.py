"""The columns of a linear model, measured from a local origin.

The first column is always 1. Far from zero, raw columns are nearly parallel and their
coefficients cancel, so fits are solved and evaluated about an origin inside the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fitops.support.arrays import Array, Entry


class Basis:
    """Columns that each have an origin of their own. The methods work on any kind of number."""

    count: int  # of columns after the first
    pointwise = True
    single_column = False  # whether its one feature is x itself

    @property
    def algebra(self) -> "Basis":
        """One whose coefficients behave alike, and that holds nothing else."""
        return self

    def features(self, x: Array) -> list[Array]:
        """What origins are subtracted from."""
        raise NotImplementedError

    def expand(self, offsets: list[Any]) -> list[Any]:
        """The columns after the first, from the features less their origins."""
        return offsets

    def shift_columns(self, columns: Sequence[Any], by: Sequence[Any]) -> list[Any]:
        """The columns as they would be if each feature were greater by `by`."""
        return [columns[0], *(column + step * columns[0] for column, step in zip(columns[1:], by))]

    def shift_coefs(self, coefs: Sequence[Any], by: Sequence[Any]) -> list[Any]:
        """The same curve's coefficients about an origin that is greater by `by`."""
        level = coefs[0]
        for coef, step in zip(coefs[1:], by):
            level = level + coef * step
        return [level, *coefs[1:]]

    def evaluate(self, coefs: Sequence[Any], offsets: list[Any]) -> Entry:
        return self.shift_coefs(coefs, offsets)[0]


@dataclass(frozen=True)
class Plane(Basis):
    """The first `count` columns of x."""

    count: int

    def features(self, x: Array) -> list[Array]:
        return [x[..., j] for j in range(self.count)]


@dataclass(frozen=True)
class Computed(Basis):
    """Any functions of x."""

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
    """x, x², ..., all about one origin."""

    count: int
    single_column = True

    def features(self, x: Array) -> list[Array]:
        return [x]

    def expand(self, offsets: list[Any]) -> list[Any]:
        powers = offsets[:]
        for _ in range(self.count - 1):
            powers.append(powers[-1] * offsets[0])
        return powers

    def shift_columns(self, columns: Sequence[Any], by: Sequence[Any]) -> list[Any]:
        shifted = list(columns)
        for done in range(self.count):
            for j in range(self.count, done, -1):
                shifted[j] = shifted[j] + by[0] * shifted[j - 1]
        return shifted

    def shift_coefs(self, coefs: Sequence[Any], by: Sequence[Any]) -> list[Any]:
        shifted = list(coefs)
        for done in range(self.count):
            for j in range(self.count - 1, done - 1, -1):
                shifted[j] = shifted[j] + shifted[j + 1] * by[0]
        return shifted

    def evaluate(self, coefs: Sequence[Any], offsets: list[Any]) -> Entry:
        value = coefs[-1]
        for coef in coefs[-2::-1]:
            value = value * offsets[0] + coef
        return value
