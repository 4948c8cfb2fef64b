"""Join the solutions of separate batches into one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from toolz import concat, unique

from fitops.arrays import Array, Entry, Index, filled, take
from fitops.data.batch import Batch
from fitops.errors import TOO_FEW_POINTS
from fitops.results.curves import Curves, Margin
from fitops.results.solution import Solution

Part = tuple[Index, Solution]  # which members of the whole, and their solution


def assemble(parts: Sequence[Part], size: int, names: Sequence[str] = ()) -> Solution:
    """Members that no part covers have too few points. A name that a part lacks is NaN there."""
    first = parts[0][1]
    places = [members for members, _ in parts]
    ends = np.cumsum([solution.size for _, solution in parts])
    position = np.full(size, -1)
    for members, end, (_, solution) in zip(places, ends, parts):
        position[members] = np.arange(end - solution.size, end)
    absent = np.flatnonzero(position < 0)
    if any(solution.noise for _, solution in parts):
        parts = [(members, s._replace(noise=s.error_scale())) for members, s in parts]
    bare = [s._replace(size=None, curves=None) for _, s in parts]  # type: ignore[arg-type]
    whole: Solution = _merged(bare, [*places, absent], size)
    if len(absent):
        whole.status[absent] = TOO_FEW_POINTS
    params = dict.fromkeys(names, np.nan) | whole.params
    if (
        len(parts) == 1
        and list(params) == list(first.params)
        and np.array_equal(position, np.arange(size))
    ):
        return first
    pieces = tuple((solution.curves, tuple(solution.params)) for _, solution in parts)
    curves = Parts(pieces, tuple(ends.tolist()), position, tuple(params))
    return whole._replace(size=size, params=params, curves=curves)


def _merged(values: list[Any], places: list[Index], size: int) -> Any:
    """Merge one field of every part. The last of `places` is the members that no part covers."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    sample = present[0]
    if isinstance(sample, dict):
        return {
            key: _merged([(value or {}).get(key) for value in values], places, size)
            for key in unique(concat(present))
        }
    if hasattr(sample, "_make"):
        fields = zip(*(value or [None] * len(sample) for value in values))
        return sample._make(_merged(list(field), places, size) for field in fields)
    if isinstance(sample, str | tuple | bool):
        return sample
    dtype = np.result_type(*{np.asarray(value).dtype for value in present})
    merged = np.empty((size, *np.shape(sample)[1:]), dtype)
    blank = {"f": np.nan, "O": None}.get(dtype.kind, 0)
    for members, value in zip(places, [*values, None]):
        merged[members] = blank if value is None else value
    return merged


@dataclass(eq=False, repr=False)
class Parts(Curves):
    """Each member's curve stays in the part that fitted it."""

    pieces: tuple[tuple[Curves, tuple[str, ...]], ...]  # with each part's parameter names
    ends: tuple[int, ...]
    position: Array  # of each member among all the parts' members; -1 if it has no curve
    names: tuple[str, ...]

    @property
    def pointwise(self) -> bool:  # type: ignore[override]
        return all(curves.pointwise for curves, _ in self.pieces)

    def map_arrays(self, change: Callable[[Array], Any]) -> Self:
        taken = type(self)(self.pieces, self.ends, change(self.position), self.names)
        if len(taken.position) == 1:  # one member need not keep all the others alive
            for _, curves, names in taken._groups(1):
                return type(self)(((curves, names),), (1,), np.zeros(1, int), self.names)
        return taken

    def _groups(self, size: int) -> Iterator[tuple[Array, Curves, tuple[str, ...]]]:
        position = filled(self.position, size)
        order = np.argsort(position, kind="stable")
        starts = (0, *self.ends)
        cuts = np.searchsorted(position[order], starts)
        for part in np.flatnonzero(np.diff(cuts)):
            members = order[cuts[part] : cuts[part + 1]]
            curves, names = self.pieces[part]
            yield members, take(curves, position[members] - starts[part]), names

    def _pointwise(self, method: str, points: Batch, *args: Any, count: int = 1) -> Array:
        table = np.full((count, *points.y.shape), np.nan)
        for members, curves, _ in self._groups(points.size):
            result = getattr(curves, method)(points.take(members), *take(list(args), members))
            for plane, values in zip(table, result if count > 1 else [result]):
                plane[members] = values
        return table

    def predict(self, points: Batch) -> Any:
        return self._pointwise("predict", points)[0]

    def uncertainty(self, points: Batch, sigma: Entry) -> Any:
        return self._pointwise("uncertainty", points, sigma)[0]

    def band(self, points: Batch, margin: Margin) -> tuple[Array, Array]:
        low, high = self._pointwise("band", points, margin, count=2)
        return low, high

    def components(self, points: Batch) -> dict[str, Array]:
        terms: dict[str, Array] = {}
        for members, curves, _ in self._groups(points.size):
            for name, values in curves.components(points.take(members)).items():
                if name not in terms:
                    terms[name] = np.full(points.y.shape, np.nan)
                terms[name][members] = values
        return terms

    def root(self, sigma: Entry) -> Array | None:
        size = len(self.position)
        roots = [
            (members, self._columns(names), root)
            for members, curves, names in self._groups(size)
            if (root := curves.root(take(sigma, members))) is not None
        ]
        if not roots and all(curves.root(1.0) is None for curves, _ in self.pieces):
            return None
        width = max((root.shape[2] for *_, root in roots), default=1)
        whole = np.full((size, len(self.names), width), np.nan)
        for members, columns, root in roots:
            whole[members[:, None], columns] = np.pad(
                root, [(0, 0), (0, 0), (0, width - root.shape[2])]
            )
        return whole

    def interval(self, values: Array, margin: Margin) -> tuple[Array, Array]:
        low, high = np.full((2, *values.shape), np.nan)
        for members, curves, names in self._groups(len(values)):
            cells = members[:, None], self._columns(names)
            low[cells], high[cells] = curves.interval(values[cells], take(margin, members))
        return low, high

    def equation(self, params: Mapping[str, Any], x: Array | None) -> str | None:
        for _, curves, names in self._groups(1):
            return curves.equation({name: params[name] for name in names}, x)
        return None

    def returned(self, member: int) -> Any:
        for _, curves, _ in take(self, slice(member, member + 1))._groups(1):
            return curves.returned(0)
        return None

    def _columns(self, names: tuple[str, ...]) -> list[int]:
        return [self.names.index(name) for name in names]
