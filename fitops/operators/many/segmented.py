"""Fit many runs of the rows of one table: groups, windows and curves of different lengths.

A *segment* is the rows `starts[i]:stops[i]`, and gives one fit, which is one member of the result.
Segments may overlap. Those of equal length are fitted together as a batch, so nothing is padded. An
*omitted* row, such as a masked one, is left out of every segment. An *invalid* row, such as one
that is infinite, fails every segment that holds it.

The checks that the operators for many fits have in common are here too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fitops.composing.applied import Settings, Spread
from fitops.composing.attempts import (
    fit_batches,
    raise_if_all_raised,
    require_room,
    usable_batches,
    usable_counts,
    way_to_fit,
    with_counts_and_invalid,
)
from fitops.composing.lifting.plain import PlainFailure
from fitops.composing.protocol import Fitter
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.segments import segment_batches
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Flags


class Segments(NamedTuple):
    """A table that has only usable rows, and where each segment lies in it."""

    table: Batch  # a batch of one
    starts: Array  # (segments,)
    stops: Array
    invalid: Array | None  # flags the segments that had an invalid row
    complaint: str  # the message about the first invalid row
    # The table, starts and stops with the omitted rows still in place, if there were any.
    with_omitted: "tuple[Screened, Array, Array] | None" = None

    @classmethod
    def of(
        cls, screened: Screened, starts: Array, stops: Array, order: Array | None = None
    ) -> "Segments":
        """Remove a table's omitted and invalid rows, and move the segments' ends to match.

        `starts` and `stops` count all the rows of the table, once those are put in `order`.
        """
        table, omitted, invalid, complaint = screened
        if order is not None:
            table = table.take_rows(order[None])
            omitted, invalid = (
                None if flags is None else flags[:, order] for flags in (omitted, invalid)
            )
        if omitted is None and invalid is None:
            return cls(table, starts, stops, None, complaint)
        has_invalid = None
        if invalid is not None:
            invalid_before = np.r_[0, np.cumsum(invalid)]
            has_invalid = invalid_before[stops] > invalid_before[starts]
        kept = ~np.logical_or.reduce([flags for flags in (omitted, invalid) if flags is not None])
        kept_before = np.r_[0, np.cumsum(kept)]
        in_place = None if omitted is None else (Screened(table, omitted), starts, stops)
        compact = table.take_rows(np.flatnonzero(kept)[None])
        return cls(
            compact, kept_before[starts], kept_before[stops], has_invalid, complaint, in_place
        )

    def fit(self, fitter: Fitter, shared: tuple[str, ...] = (), wanted: Flags = True) -> Solution:
        """A solution with a member for every segment. Those not `wanted` have too few points."""
        valid = True if self.invalid is None else ~self.invalid
        chosen = np.flatnonzero(wanted & (self.stops > self.starts) & valid)
        require_room(fitter, len(chosen))
        if self.with_omitted and fitter.traits.reads_all_x:
            batches = _batches_with_full_x(*self.with_omitted, chosen)
        else:
            batches = segment_batches(self.table, self.starts, self.stops, chosen)
        solution = fit_batches(way_to_fit(fitter, shared), batches, self.table, len(self.starts))
        return unless_all_raised(self.with_counts_and_invalid(solution))

    def with_counts_and_invalid(self, solution: Solution) -> Solution:
        """The solution with each segment's count of rows, and with the invalid ones failed."""
        return with_counts_and_invalid(
            solution, self.stops - self.starts, self.invalid, self.complaint
        )


def _batches_with_full_x(
    screened: Screened, starts: Array, stops: Array, chosen: Array
) -> Iterator[tuple[Array, Batch]]:
    """Yield `(segments, batch)` for a model that reads all of x, as a convolution does.

    Each segment is cut out whole, and only then loses its omitted rows, so that its batch remembers
    their x.
    """
    assert screened.omitted is not None
    for members, batch in segment_batches(screened.batch, starts, stops, chosen):
        omitted = screened.omitted[0, starts[members, None] + np.arange(batch.n)]
        for places, part in usable_batches(batch, omitted, usable_counts(batch, omitted)):
            yield members[places], part


def unless_all_raised(solution: Solution) -> Solution:
    """The solution, unless every fit raised an error: then one of those is raised.

    If it came from a plain function, it is the function's own exception, and not our wrapper.
    """
    error = solution.causes.error
    if isinstance(error, PlainFailure) and error.__cause__ and not solution.params:
        raise error.__cause__
    return raise_if_all_raised(solution)


def require_fitter(inner: object, operator: str) -> None:
    """Refuse to put the `operator` of this name around another operator for many fits."""
    if isinstance(inner, Spread):
        raise TypeError(
            f"{operator} cannot go around {inner}, which makes many fits or takes chunks. For "
            "windows within groups use rolling(...)(x, y, by=...); for those of many series, "
            "each(rolling(...))."
        )


def read_shared(shared: str | Iterable[str]) -> Settings:
    """The setting `shared`, from one name or several, as a tuple without repeats."""
    return {"shared": (shared,) if isinstance(shared, str) else tuple(dict.fromkeys(shared))}
