"""Join the solutions of separate batches into one.

The members of a result are often fitted in several batches: groups are gathered by length, and long
runs of draws are split to save memory. `assemble` takes each batch's solution with the positions of
its members in the whole. It copies their entries (the numbers for each member) into full-length
arrays, and leaves their curves in place behind a `Parts`.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TypeAlias

import numpy as np
from toolz import concat, unique

from fitops.results.solutions.minimized import Estimator
from fitops.results.solutions.parts import Parts, PartsUncertainty, Piece
from fitops.results.solutions.solution import Extra, Key, Solution
from fitops.results.solutions.uncertainty import LINEARISED
from fitops.support.arrays import Array, Entry, Index, some
from fitops.support.errors import TOO_FEW_POINTS

Part: TypeAlias = tuple[Index, Solution]  # which members of the whole, and their solution


def assemble(parts: Iterable[Part], size: int, names: Sequence[str] = ()) -> Solution:
    """Return the solution of `size` members, from parts that each cover some of them.

    Each part's members must be in rising order, and a later part overrides an earlier one. A member
    that no part covers has the status `too_few_points`. A parameter is NaN for the members of a
    part that lacks it. `names` lists parameters that the whole must have, and puts them first.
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
    """Accumulates parts one at a time, so that they need not all be in memory at once."""

    def __init__(self, size: int, names: Sequence[str]) -> None:
        self.size = size
        self.statuses = np.full(size, TOO_FEW_POINTS, np.int8)
        self.entries: dict[Key, Entry | Extra] = {
            ("params", name): np.full(size, np.nan) for name in names
        }
        self.entries["status", None] = self.statuses
        self.position, self.ends = np.full(size, -1), [0]  # as in `Parts`, with a leading 0
        self.pieces: list[Piece] = []
        self.noises: list[object] = []  # each piece's (family, weighting); None if it all failed
        self.columns: set[tuple[str, ...] | None] = set()  # the pieces' distinct column names
        self.template: Solution | None = None  # supplies the fields that are not per member
        self.altered = self.unmeasured = False

    def add(self, members: Index, part: Solution) -> None:
        """Copy a part's entries to the places of its members, and keep its curves as a piece."""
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
        self.template = _merged_template(self.template or part, part)
        for key, entry in part.entries().items():
            so_far = self.entries.get(key)
            if isinstance(entry, Extra):
                earlier = so_far.values if isinstance(so_far, Extra) else None
                values = _scattered(earlier, members, entry.values, self.size, entry.blank)
                self.entries[key] = entry._replace(values=np.asarray(values))
            elif key[0] == "status":
                self.statuses[members] = entry
            else:
                assert not isinstance(so_far, Extra)
                self.entries[key] = _scattered(so_far, members, entry, self.size)

    def solution(self) -> Solution:
        """Return the whole. It lacks a residual norm if any part with a usable member did."""
        assert self.template
        whole = self.template.with_entries(self.entries, self.size)
        pieces, ends, names = tuple(self.pieces), tuple(self.ends[1:]), tuple(whole.params)
        curves = Parts(pieces, ends, self.position, names, same_columns=len(self.columns) < 2)
        all_linearised = all(piece.uncertainty is LINEARISED for piece in self.pieces)
        return whole._replace(
            curves=curves,
            uncertainty=LINEARISED if all_linearised else PartsUncertainty(curves),
            sums=whole.sums._replace(residual_norm=None) if self.unmeasured else whole.sums,
            structure=whole.structure._replace(member_names=self._member_names(whole)),
            minimized=whole.minimized._replace(noises=self._noises(whole)),
            rows=whole.rows._replace(altered=self.altered),
        )

    def _member_names(self, whole: Solution) -> Array | None:
        """Return each member's parameter names, or None if all have those of the whole."""
        lists = [piece.names for piece in self.pieces]
        if all(names in ((), tuple(whole.params)) for names in lists):
            return whole.structure.member_names
        return self._by_member(lists, whole.structure.member_names)

    def _noises(self, whole: Solution) -> Array | None:
        """Return each member's (family, weighting), or None if all have the same."""
        if len(set(self.noises) - {None}) < 2 and whole.minimized.noises is None:
            return None
        return self._by_member(self.noises, whole.minimized.noises)

    def _by_member(self, of_pieces: Sequence[object], known: Array | None) -> Array:
        """Return each member's value: its entry in `known` if it has one, else its piece's."""
        pieces = np.searchsorted(self.ends[1:], self.position, "right")
        values = np.fromiter(of_pieces, object, len(of_pieces))[pieces]
        return values if known is None else np.where(known, known, values)


def _merged_template(template: Solution, part: Solution) -> Solution:
    """Return the solution from which the whole takes the fields that are not per member.

    One with parameters and a usable member is preferred, since a part that fitted nothing knows
    little. The family, domain and scale come from the first part that has them.
    """
    fuller = max(
        template, part, key=lambda solution: (bool(solution.params), some(solution.usable))
    )
    if (
        family := template.minimized.family or part.minimized.family
    ) is not fuller.minimized.family:
        fuller = fuller.with_minimized(family=family)
    return fuller._replace(
        domain=template.domain or part.domain, scale=template.scale or part.scale
    )


def _scattered(
    whole: Entry | None, members: Index, part: Entry, size: int, blank: object = None
) -> Entry:
    """Write a part's values into an entry of the whole, and return that entry.

    If `whole` is None, it is created and filled with `blank`, which defaults to NaN, None or 0 to
    suit the dtype. It is written in place unless it needs a wider dtype.
    """
    if _is_count(part) and (whole is None or (_is_count(whole) and whole == part)):
        return part  # a count that all parts share needs no array
    values = np.asarray(part) if _is_entry(part) else np.fromiter([part], object, 1)
    if whole is None:
        blanks = {"f": np.nan, "O": None}.get(values.dtype.kind, 0) if blank is None else blank
        whole = np.full((size, *values.shape[1:]), blanks, values.dtype)
    elif not isinstance(whole, np.ndarray):  # a count, which the earlier parts shared
        whole = np.full(size, whole, np.result_type(int, values))
    elif whole.dtype != values.dtype:
        whole = whole.astype(np.result_type(whole, values), copy=False)
    whole[members] = values
    return whole


def _is_count(value: object) -> bool:
    """Whether the value is a plain integer or an `Estimator`, which parts usually share."""
    return type(value) is int or type(value) is Estimator


def _is_entry(value: object) -> bool:
    """Whether the value is a number or an array, rather than an opaque object of the user's."""
    return isinstance(value, np.ndarray | np.generic | float | int)


def all_names(solutions: Iterable[Solution]) -> list[str]:
    """Return every parameter name in the solutions, in the order of first appearance."""
    return list(unique(concat(solution.params for solution in solutions)))
