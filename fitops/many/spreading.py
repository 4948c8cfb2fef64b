"""What the operators that make many fits share: fit batch by batch, join, and count failures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from toolz import dissoc

from fitops.arrays import Array, Entry, Index, filled
from fitops.assembly import assemble
from fitops.batch import Batch
from fitops.curves import Curves
from fitops.errors import AT_BOUND, INVALID_DATA, OK, STATUSES, FitError, warn
from fitops.extras import tracked
from fitops.inputs.gate import Screened
from fitops.lifting.plain import PlainFailure
from fitops.protocol import Fitter, refuse_ambiguous
from fitops.segments import segment_batches
from fitops.solution import Solution, Sums

Batches = Iterable[tuple[Index, Batch]]


def attempt(fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """An error that fails the whole batch becomes a solution without parameters."""
    try:
        return fit(batch)
    except FitError as error:
        sums = Sums(batch.n, 0, batch.weighting, np.nan, np.nan, np.nan)
        cause = error.__cause__ if isinstance(error, PlainFailure) else error
        nothing, reason = (
            Solution(batch.size, {}, _NoCurves(), sums, details={"error": cause}),
            str(error),
        )
        return nothing.marked(np.True_, STATUSES.index(error.status), lambda _: reason)


def require_some(solution: Solution) -> Solution:
    """If every attempt that went into it raised, one of their errors goes on."""
    if not solution.params and "error" in solution.details:
        raise solution.details["error"]
    return solution._replace(details=dissoc(solution.details, "error"))


class _NoCurves(Curves):
    def predict(self, points: Batch) -> Array:
        return np.full((1, 1), np.nan)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self.predict(points)

    def components(self, points: Batch) -> dict[str, Array]:
        return {}

    def interval(self, values: Array, margin: Any) -> tuple[Array, Array]:
        return values, values


def fit_batches(
    fitter: Fitter, batches: Batches, template: Batch, size: int, shared: tuple[str, ...] = ()
) -> Solution:
    """Members in no batch have too few points. The `template` lends its options and form of x."""
    if shared:
        places, data = zip(*(list(batches) or [_rowless(template)]))
        solutions = fitter.fit_shared(list(data), shared)
        return assemble(
            [(p, fitter.complete(b, s)) for p, b, s in zip(places, data, solutions)], size
        )
    steps = tracked(batches, template.progress, size, lambda step: step[1].size)
    attempts = [(members, attempt(fitter.solve, batch)) for members, batch in steps]
    if not attempts:  # the result needs its names all the same
        members, rowless = _rowless(template)
        attempts = [(members, attempt(fitter.solve, rowless))]
    return assemble(attempts, size)


def _rowless(template: Batch) -> tuple[Index, Batch]:
    return slice(1), template.take(slice(1)).take_rows(np.zeros((1, 0), int))._replace(
        members=np.zeros(1, int)
    )


class Segments(NamedTuple):
    """Members as runs of the rows of one table, from which unusable rows have been removed."""

    table: Batch
    starts: Array
    stops: Array
    invalid: Array | None  # flags the members that had an invalid row
    complaint: str

    @classmethod
    def of(
        cls, screened: Screened, starts: Array, stops: Array, order: Array | None = None
    ) -> "Segments":
        """`starts` and `stops` count all the rows of a one-member table, taken in `order`."""
        table, omitted, invalid, complaint = screened
        flags = [
            rows[0] if order is None else rows[0, order]
            for rows in (omitted, invalid)
            if rows is not None
        ]
        spoiled = None
        if invalid is not None:
            seen = np.r_[0, np.cumsum(flags[-1])]
            spoiled = seen[stops] > seen[starts]
        if flags:
            kept = ~np.logical_or.reduce(flags)
            before = np.r_[0, np.cumsum(kept)]
            starts, stops, order = (
                before[starts],
                before[stops],
                np.flatnonzero(kept) if order is None else order[kept],
            )
        return cls(
            table if order is None else table.take_rows(order[None]),
            starts,
            stops,
            spoiled,
            complaint,
        )

    def batches(self, wanted: Entry = True) -> Iterator[tuple[Array, Batch]]:
        wanted = (
            wanted & (self.stops > self.starts) & (True if self.invalid is None else ~self.invalid)
        )
        return segment_batches(self.table, self.starts, self.stops, np.flatnonzero(wanted))

    def fit(self, fitter: Fitter, shared: tuple[str, ...] = ()) -> Solution:
        solution = fit_batches(fitter, self.batches(), self.table, len(self.starts), shared)
        return require_some(self.labelled(solution))

    def labelled(self, solution: Solution) -> Solution:
        """With each member's number of rows, and its status if one of them was invalid."""
        solution = solution._replace(sums=solution.sums._replace(n=self.stops - self.starts))
        return with_invalid(solution, self.invalid, self.complaint)


def with_invalid(solution: Solution, invalid: Array | None, complaint: str) -> Solution:
    if invalid is None:
        return solution
    reason = complaint if invalid.sum() == 1 else f"One of several invalid members: {complaint}"
    cleared = solution._replace(status=np.where(invalid, OK, solution.status))
    if "error" in solution.details and invalid.all():
        cleared = cleared.detailed(error=FitError(complaint))
    return cleared.marked(invalid, INVALID_DATA, lambda _: reason)


def read_shared(shared: str | Iterable[str]) -> tuple[str, ...]:
    return (shared,) if isinstance(shared, str) else tuple(dict.fromkeys(shared))


def report_failures(
    solution: Solution, keywords: Mapping[str, Any], expected: Entry = False
) -> None:
    """One warning for the whole batch. `expected` flags failures that are no news."""
    refuse_ambiguous(keywords, solution)
    statuses = filled(solution.status, solution.size)
    failed = np.flatnonzero((statuses > AT_BOUND) & ~np.asarray(expected))
    if len(failed):
        counts = np.bincount(statuses[failed])
        tally = ", ".join(f"{count} {status}" for status, count in zip(STATUSES, counts) if count)
        reason = next(filter(None, map(solution.reason, failed[:20])), None)
        example = f" For example: {reason}" if reason else ""
        warn(f"{len(failed)} of {solution.size} fits are not ok ({tally}); see .status.{example}")
    elif lost := np.sum(solution.details.get("failed_draws", 0)):
        warn(f"The errors leave out {lost} bootstrap draws that failed; see .failed_draws.")
