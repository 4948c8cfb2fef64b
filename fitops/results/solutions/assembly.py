"""Join the solutions of separate batches into one."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

import numpy as np
from toolz import concat, unique

from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.parts import Parts, PartsUncertainty, Piece
from fitops.results.solutions.solution import Extra, Key, Solution
from fitops.results.solutions.uncertainty import LINEARISED
from fitops.support.arrays import Array, Entry, Index, some
from fitops.support.errors import TOO_FEW_POINTS

Part = tuple[Index, Solution]  # which members of the whole, and their solution


def assemble(parts: Iterable[Part], size: int, names: Sequence[str] = ()) -> Solution:
    """Members that no part covers have too few points. A name that a part lacks is NaN there.

    Each part's members are in rising order. A later part overrides an earlier one.
    """
    remaining = iter(parts)
    head = list(islice(remaining, 2))
    if len(head) == 1 and head[0][1].size == size and not names:
        return head[0][1]
    whole = _Assembly(size, names)
    for members, part in chain(head, remaining):
        whole.add(members, part.completed())
    return whole.solution()


class _Assembly:
    """Entries are copied in as each part comes; its curves stay in it."""

    def __init__(self, size: int, names: Sequence[str]) -> None:
        self.size = size
        self.entries: dict[Key, Entry] = {("params", name): np.full(size, np.nan) for name in names}
        self.entries["status", None] = np.full(size, TOO_FEW_POINTS, np.int8)
        self.position, self.ends = np.full(size, -1), [0]
        self.pieces: list[Piece] = []
        self.noises: list[object] = []  # of each piece; None if it has no usable member
        self.columns: set[tuple[str, ...] | None] = set()  # the frames' names, among the pieces
        self.template: Solution | None = None
        self.altered = self.unmeasured = False

    def add(self, members: Index, part: Solution) -> None:
        self.position[members] = np.arange(self.ends[-1], self.ends[-1] + part.size)
        self.ends.append(self.ends[-1] + part.size)
        self.pieces.append(Piece(part.curves, part.uncertainty, tuple(part.params)))
        self.noises.append(
            (part.minimized.family, part.sums.weighting) if some(part.usable) else None
        )
        if part.domain and part.domain.names and some(part.usable):
            self.columns.add(part.domain.names)
        self.altered |= part.rows.altered
        self.unmeasured |= part.sums.residual_norm is None and some(part.usable)
        self.template = _fuller(self.template or part, part)
        for key, entry in part.entries().items():
            held = self.entries.get(key)
            if isinstance(entry, Extra):
                values = _written(
                    held and held.values, members, entry.values, self.size, entry.blank
                )
                self.entries[key] = entry._replace(values=values)
            elif key[0] == "status":
                self.entries[key][members] = entry
            else:
                self.entries[key] = _written(held, members, entry, self.size)

    def solution(self) -> Solution:
        assert self.template
        whole = self.template.with_entries(self.entries, self.size)
        pieces, ends, names = tuple(self.pieces), tuple(self.ends[1:]), tuple(whole.params)
        curves = Parts(pieces, ends, self.position, names, same_columns=len(self.columns) < 2)
        alike = all(piece.uncertainty is LINEARISED for piece in self.pieces)
        return whole._replace(
            curves=curves,
            uncertainty=LINEARISED if alike else PartsUncertainty(curves),
            sums=whole.sums._replace(residual_norm=None) if self.unmeasured else whole.sums,
            structure=whole.structure._replace(member_names=self._member_names(whole)),
            minimized=whole.minimized._replace(noises=self._noises(whole)),
            rows=whole.rows._replace(altered=self.altered),
        )

    def _member_names(self, whole: Solution) -> Array | None:
        lists = [piece.names for piece in self.pieces]
        if all(names in ((), tuple(whole.params)) for names in lists):
            return whole.structure.member_names
        return self._by_member(lists, whole.structure.member_names)

    def _noises(self, whole: Solution) -> Array | None:
        if len(set(self.noises) - {None}) < 2 and whole.minimized.noises is None:
            return None
        return self._by_member(self.noises, whole.minimized.noises)

    def _by_member(self, of_pieces: Sequence[object], known: Array | None) -> Array:
        """Each member's value is its piece's, unless the piece had one for it that is `known`."""
        pieces = np.searchsorted(self.ends[1:], self.position, "right")
        values = np.fromiter(of_pieces, object, len(of_pieces))[pieces]
        return values if known is None else np.where(known, known, values)


def _fuller(held: Solution, part: Solution) -> Solution:
    """What the whole takes from one part: a part that fitted nothing has little to give."""
    lender = max(held, part, key=lambda solution: (bool(solution.params), some(solution.usable)))
    if (family := held.minimized.family or part.minimized.family) is not lender.minimized.family:
        lender = lender.with_minimized(family=family)
    return lender._replace(domain=held.domain or part.domain, scale=held.scale or part.scale)


def _written(whole: Entry, members: Index, part: Entry, size: int, blank: object = None) -> Entry:
    """One entry of the whole, made on first sight, with a part's values in their places."""
    if _is_count(part) and (whole is None or (_is_count(whole) and whole == part)):
        return part  # a count that all parts share needs no array
    values = np.asarray(part) if _is_entry(part) else np.fromiter([part], object, 1)
    if whole is None:
        blanks = {"f": np.nan, "O": None}.get(values.dtype.kind, 0) if blank is None else blank
        whole = np.full((size, *values.shape[1:]), blanks, values.dtype)
    elif _is_count(whole):
        whole = np.full(size, whole, np.result_type(int, values))
    elif whole.dtype != values.dtype:
        whole = whole.astype(np.result_type(whole, values), copy=False)
    whole[members] = values
    return whole


def _is_count(value: object) -> bool:
    return type(value) is int or type(value) is Estimator


def _is_entry(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic | float | int)


def all_names(solutions: Iterable[Solution]) -> list[str]:
    return list(unique(concat(solution.params for solution in solutions)))
