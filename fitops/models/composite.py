"""Sums and products of models."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from operator import add, mul
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from fitops.models.base import Allowed, Columns, Model, private_copy, signed_sum
from fitops.support.arrays import Array
from fitops.support.expression import Function

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Joined(Model):
    """Its parameters are those of its parts, with repeated names numbered."""

    join: ClassVar[Callable[[Any, Any], Any]]
    parts: tuple[Model, ...]

    @classmethod
    def of(cls, first: Model, second: object) -> Self:
        if not isinstance(second, Model):
            raise TypeError(
                f"Only models combine with {first}. Wrap a function f(x, a, b) as model(f)."
            )
        left, right = (own.parts if isinstance(own, cls) else (own,) for own in (first, second))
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

    def placed(self, columns: Columns) -> dict[str, tuple[Model, slice]]:
        """Each part by its name, with the places of its parameters."""
        edges = accumulate((len(part.names(columns)) for part in self.parts), initial=0)
        places = (slice(*edge) for edge in pairwise(edges))
        return dict(zip(_numbered([part.title for part in self.parts]), zip(self.parts, places)))

    def formula(self, columns: Columns) -> Function:
        parts = [(part.formula(columns), places) for part, places in self.placed(columns).values()]
        join = type(self).join
        return lambda x, *params: reduce(
            join, (f(private_copy(x), *params[places]) for f, places in parts)
        )

    def _renamed(
        self, columns: Columns, of_part: Callable[[Model], Mapping[str, T]]
    ) -> dict[str, T]:
        found = [(own, of_part(leaf)) for leaf in self.leaves for own in leaf.names(columns)]
        if not any(values for _, values in found):
            return {}
        pairs = zip(self.names(columns), found)
        return {name: values[own] for name, (own, values) in pairs if own in values}

    def starts(self, columns: Columns) -> dict[str, float]:
        return self._renamed(columns, lambda part: part.starts(columns))

    def bounds(self, columns: Columns) -> dict[str, tuple[float, float]]:
        return self._renamed(columns, lambda part: part.bounds(columns))

    def canonical(self, params: Array, columns: Columns, allowed: Allowed) -> Array:
        terms = list(self.placed(columns).values())
        for part, places in terms:

            def with_own(own: Array, whole: Array = params, places: slice = places) -> Array:
                return np.hstack([whole[:, : places.start], own, whole[:, places.stop :]])

            params = with_own(
                part.canonical(params[:, places], columns, lambda own: allowed(with_own(own)))
            )
        for i, (part, places) in enumerate(terms):
            for twin, later in terms[i + 1 :]:
                if twin == part and part.order_by:
                    params = _in_order(
                        params, places, later, part.names(columns).index(part.order_by), allowed
                    )
        return params


class Sum(Joined):
    join = add

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def terms(self, columns: Columns) -> dict[str, tuple[Model, slice]]:
        return self.placed(columns)

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        terms = self.placed(columns).values()
        return signed_sum(
            part.expression(params[places], columns, digits) for part, places in terms
        )


class Product(Joined):
    join = mul

    def __repr__(self) -> str:
        return " * ".join(
            f"({part})" if isinstance(part, Sum) else repr(part) for part in self.parts
        )

    @property
    def title(self) -> str:
        return "_times_".join(leaf.title for leaf in self.leaves)

    def expression(self, params: Sequence[float], columns: Columns, digits: int) -> str:
        factors = self.placed(columns).values()
        return "·".join(f"({part.expression(params[at], columns, digits)})" for part, at in factors)


def _in_order(params: Array, first: slice, second: slice, key: int, allowed: Allowed) -> Array:
    swapped = params.copy()
    swapped[:, first], swapped[:, second] = params[:, second], params[:, first]
    wanted = params[:, first.start + key] > params[:, second.start + key]
    return np.where((wanted & allowed(swapped))[:, None], swapped, params)


def _numbered(names: list[str]) -> tuple[str, ...]:
    """Repeated names get _1, _2, ...; a number that another name has taken is passed over."""
    totals, taken, numbered = Counter(names), set(names), []
    for name in names:
        if totals[name] > 1:
            name = next(
                new for i in range(1, 2 * len(names) + 1) if (new := f"{name}_{i}") not in taken
            )
            taken.add(name)
        numbered.append(name)
    return tuple(numbered)
