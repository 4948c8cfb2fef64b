"""Join the solutions of separate batches into one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fitops.arrays import Array, Entry, Index, filled, take
from fitops.batch import Batch
from fitops.curves import Curves, Margin
from fitops.errors import TOO_FEW_POINTS
from fitops.solution import Solution

Part = tuple[Index, Solution]  # which members of the whole, and their solution


def assemble(parts: Iterable[Part], size: int, names: Sequence[str] = ()) -> Solution:
    """Members that no part covers have too few points. A name that a part lacks is NaN there."""
    position, pieces, ends = np.full(size, -1), [], [0]

    def without_curves() -> Iterator[Part]:
        for members, part in parts:
            position[members] = np.arange(ends[-1], ends[-1] + part.size)
            pieces.append((part.curves, tuple(part.params)))
            ends.append(ends[-1] + part.size)
            yield members, part._replace(curves=Curves())

    whole = assemble_alike(without_curves(), size)
    params = dict.fromkeys(names, np.nan) | whole.params
    curves = Parts(tuple(pieces), tuple(ends[1:]), position, tuple(params))
    return whole._replace(params=params, curves=curves)


def assemble_alike(parts: Iterable[Part], size: int) -> Solution:
    """For parts whose curves differ only in their numbers. Each is copied in as it comes."""
    whole, absent = None, np.ones(size, bool)
    for members, part in parts:
        whole = _written(whole, members, part._replace(size=size), size)
        absent[members] = False
    assert isinstance(whole, Solution)
    status = np.full(size, whole.status, np.int8)
    status[absent] = TOO_FEW_POINTS
    return whole._replace(status=status)


def _written(whole: Any, members: Index, part: Any, size: int, optional: bool = False) -> Any:
    """One field of the whole, made on first sight, with a part's values in their places.

    An `optional` field, which other parts may lack, starts out blank.
    """
    if part is None:
        return whole
    if isinstance(part, dict):
        known = whole or {}
        return known | {k: _written(known.get(k), members, part[k], size, True) for k in part}
    if isinstance(part, Curves):
        merged = copy(part)
        vars(merged).update(_written(whole and vars(whole), members, vars(part), size))
        return merged
    if isinstance(part, list) or hasattr(part, "_make"):
        items = zip(whole or [None] * len(part), part)
        return getattr(part, "_make", list)(_written(old, members, new, size) for old, new in items)
    if type(part) is bool or not isinstance(part, np.ndarray | np.generic | float | int):
        return part if whole is None else whole
    if type(part) is int and (whole is None or (type(whole) is int and whole == part)):
        return part  # a count that all parts share needs no array
    if type(whole) is int:
        whole = np.full(size, whole)
    part = np.asarray(part)
    if whole is None:
        whole = np.zeros((size, *part.shape[1:]), part.dtype)
        if optional and part.dtype.kind in "fO":
            whole[...] = np.nan if part.dtype.kind == "f" else None
    elif whole.dtype != part.dtype:
        whole = whole.astype(np.result_type(whole, part), copy=False)
    whole[members] = part
    return whole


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
