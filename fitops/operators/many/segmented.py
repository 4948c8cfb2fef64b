"""Members as runs of the rows of one table: groups, windows and ragged curves."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fitops.composing.applied import Settings, Spread
from fitops.composing.attempts import (
    fit_batches,
    labelled,
    require_room,
    require_some,
    usable_batches,
    usable_counts,
    way_to_fit,
)
from fitops.composing.lifting.plain import PlainFailure
from fitops.composing.protocol import Fitter
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.segments import segment_batches
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry


class Segments(NamedTuple):
    table: Batch  # without its unusable rows
    starts: Array
    stops: Array
    invalid: Array | None  # flags the members that had an invalid row
    complaint: str
    with_omitted: "tuple[Screened, Array, Array] | None" = None  # table and ends, before removal

    @classmethod
    def of(
        cls, screened: Screened, starts: Array, stops: Array, order: Array | None = None
    ) -> "Segments":
        """`starts` and `stops` count all the rows of a one-member table, taken in `order`."""
        table, omitted, invalid, complaint = screened
        if order is not None:
            table = table.take_rows(order[None])
            omitted, invalid = (None if f is None else f[:, order] for f in (omitted, invalid))
        if omitted is None and invalid is None:
            return cls(table, starts, stops, None, complaint)
        spoiled = None
        if invalid is not None:
            seen = np.r_[0, np.cumsum(invalid)]
            spoiled = seen[stops] > seen[starts]
        kept = ~np.logical_or.reduce([f for f in (omitted, invalid) if f is not None])
        before = np.r_[0, np.cumsum(kept)]
        in_place = None if omitted is None else (Screened(table, omitted), starts, stops)
        compact = table.take_rows(np.flatnonzero(kept)[None])
        return cls(compact, before[starts], before[stops], spoiled, complaint, in_place)

    def fit(self, fitter: Fitter, shared: tuple[str, ...] = (), wanted: Entry = True) -> Solution:
        valid = True if self.invalid is None else ~self.invalid
        chosen = np.flatnonzero(wanted & (self.stops > self.starts) & valid)
        require_room(fitter, len(chosen))
        if self.with_omitted and fitter.traits.reads_all_x:
            batches = _with_all_of_x(*self.with_omitted, chosen)
        else:
            batches = segment_batches(self.table, self.starts, self.stops, chosen)
        solution = fit_batches(way_to_fit(fitter, shared), batches, self.table, len(self.starts))
        return unless_all_raised(self.labelled(solution))

    def labelled(self, solution: Solution) -> Solution:
        return labelled(solution, self.stops - self.starts, self.invalid, self.complaint)


def _with_all_of_x(
    screened: Screened, starts: Array, stops: Array, chosen: Array
) -> Iterator[tuple[Array, Batch]]:
    """Each segment is cut out whole, and only then loses its omitted rows."""
    assert screened.omitted is not None
    for members, batch in segment_batches(screened.batch, starts, stops, chosen):
        omitted = screened.omitted[0, starts[members, None] + np.arange(batch.n)]
        for own, part in usable_batches(batch, omitted, usable_counts(batch, omitted)):
            yield members[own], part


def unless_all_raised(solution: Solution) -> Solution:
    """If every attempt raised, one of their errors goes on: of a plain function, its own."""
    error = solution.causes.error
    if isinstance(error, PlainFailure) and error.__cause__ and not solution.params:
        raise error.__cause__
    return require_some(solution)


def require_fitter(inner: object, operator: str) -> None:
    if isinstance(inner, Spread):
        raise TypeError(
            f"{operator} cannot go around {inner}, which makes many fits or takes chunks. For "
            "windows within groups use rolling(...)(x, y, by=...); for those of many series, "
            "each(rolling(...))."
        )


def read_shared(shared: str | Iterable[str]) -> Settings:
    return {"shared": (shared,) if isinstance(shared, str) else tuple(dict.fromkeys(shared))}
