"""Sums and products of models, as `+` and `*` make them.

The parameters of either are those of its parts laid end to end, so each part reads one slice of
them. A name that occurs more than once is numbered: `center_1`, `center_2`. Since exchanging two
equal parts leaves the curve as it is, `canonical` sorts them, so that a fit has one answer.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from operator import add, mul
from typing import ClassVar, Self, TypeVar

import numpy as np

from fitops.models.base import Allowed, Columns, Model, private_copy, signed_sum
from fitops.support.arrays import Array
from fitops.support.expression import Function

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Joined(Model):
    """A sum or a product. Its parameters are those of its parts, with repeated names numbered."""

    join: ClassVar[Callable[..., object]]  # combines the values of two parts
    parts: tuple[Model, ...]

    @classmethod
    def of(cls, first: Model, second: object) -> Self:
        """Join two models. A sum of sums, or a product of products, is flattened."""
        if not isinstance(second, Model):
            raise TypeError(
                f"Only models combine with {first}. Wrap a function f(x, a, b) as model(f)."
            )
        left, right = (side.parts if isinstance(side, cls) else (side,) for side in (first, second))
        return cls(left + right)

    @property
    def leaves(self) -> tuple[Model, ...]:
        return tuple(leaf for part in self.parts for leaf in part.leaves)

    def with_functions(self, change: Callable[[Function], Function]) -> Model:
        return type(self)(tuple(part.with_functions(change) for part in self.parts))

    def with_leaves(self, change: Callable[[Model, Columns], Model], columns: Columns) -> Model:
        return type(self)(tuple(part.with_leaves(change, columns) for part in self.parts))

    def names(self, columns: Columns) -> tuple[str, ...]:
        return _numbered([name for leaf in self.leaves for name in leaf.names(columns)])

    def parts_by_name(self, columns: Columns) -> dict[str, tuple[Model, slice]]:
        """Each part by its name, with the positions of its parameters."""
        boundaries = accumulate((len(part.names(columns)) for part in self.parts), initial=0)
        places = (slice(*ends) for ends in pairwise(boundaries))
        return dict(zip(_numbered([part.title for part in self.parts]), zip(self.parts, places)))

    def formula(self, columns: Columns) -> Function:
        parts = [
            (part.formula(columns), places) for part, places in self.parts_by_name(columns).values()
        ]
        join = type(self).join
        return lambda x, *params: reduce(
            join, (f(private_copy(x), *params[places]) for f, places in parts)
        )

    def _merged(
        self, columns: Columns, of_leaf: Callable[[Model], Mapping[str, T]]
    ) -> dict[str, T]:
        """Merge what each leaf says of its parameters, under their numbered names."""
        found = [
            (leaf_name, of_leaf(leaf)) for leaf in self.leaves for leaf_name in leaf.names(columns)
        ]
        if not any(values for _, values in found):
            return {}
        pairs = zip(self.names(columns), found)
        return {
            name: values[leaf_name] for name, (leaf_name, values) in pairs if leaf_name in values
        }

    def starts(self, columns: Columns) -> dict[str, float]:
        return self._merged(columns, lambda leaf: leaf.starts(columns))

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        return self._merged(columns, lambda leaf: leaf.bounds(columns))

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        """Put each part in its canonical form, and then sort equal parts by their `order_by`."""
        terms = list(self.parts_by_name(columns).values())
        for part, places in terms:

            def with_part(values: Array, whole: Array = params, places: slice = places) -> Array:
                return np.hstack([whole[:, : places.start], values, whole[:, places.stop :]])

            params = with_part(
                part.canonical(params[:, places], columns, lambda new: allowed(with_part(new)))
            )
        for i, (part, places) in enumerate(terms):
            for twin, later in terms[i + 1 :]:
                if twin == part and part.order_by:
                    params = _in_order(
                        params, places, later, part.names(columns).index(part.order_by), allowed
                    )
        return params


class Sum(Joined):
    """A sum of models. Its parts are the terms that `Fit.components` gives."""

    join = add

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def terms(self, columns: Columns) -> dict[str, tuple[Model, slice]]:
        return self.parts_by_name(columns)

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        terms = self.parts_by_name(columns).values()
        return signed_sum(
            part.expression(params[places], columns, digits) for part, places in terms
        )


class Product(Joined):
    """A product of models. It counts as a single term."""

    join = mul

    def __repr__(self) -> str:
        return " * ".join(
            f"({part})" if isinstance(part, Sum) else repr(part) for part in self.parts
        )

    @property
    def title(self) -> str:
        return "_times_".join(leaf.title for leaf in self.leaves)

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        factors = self.parts_by_name(columns).values()
        return "·".join(f"({part.expression(params[at], columns, digits)})" for part, at in factors)


def _in_order(params: Array, first: slice, second: slice, key: int, allowed: Allowed) -> Array:
    """Swap two parts' parameters, where that is allowed and sorts them by parameter `key`."""
    swapped = params.copy()
    swapped[:, first], swapped[:, second] = params[:, second], params[:, first]
    out_of_order = params[:, first.start + key] > params[:, second.start + key]
    return np.where((out_of_order & allowed(swapped))[:, None], swapped, params)


def _numbered(names: list[str]) -> tuple[str, ...]:
    """Add _1, _2, ... to repeated names, skipping any result that is already a name."""
    totals, taken, numbered = Counter(names), set(names), []
    for name in names:
        if totals[name] > 1:
            name = next(
                new for i in range(1, 2 * len(names) + 1) if (new := f"{name}_{i}") not in taken
            )
            taken.add(name)
        numbered.append(name)
    return tuple(numbered)
