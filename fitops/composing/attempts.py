"""Fit many members so that none can make another fail, and join their results.

The members of a batch must all have the same number of rows, and omitting rows breaks that. So
members are regrouped by their number of usable rows, each group is fitted as one batch, and the
solutions are assembled in the original order. A `FitError` from one batch becomes a status for its
members, and the other batches go on. A `FitAll` says how the batches are fitted: each on its own
(`one_by_one`), or as one global fit under `shared=` (`together`).
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fitops.composing.protocol import Fitter
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.segments import batch_budget
from fitops.results.solutions.assembly import Part, assemble
from fitops.results.solutions.curves import NoCurves
from fitops.results.solutions.solution import Solution, Sums
from fitops.support.arrays import Array, Index, any_along, blocks
from fitops.support.errors import INVALID_DATA, STATUSES, FitError, NoCurve
from fitops.support.extras import tracked

# Each batch comes with the positions of its members in the whole result.
Batches = Iterable[tuple[Index, Batch]]
FitAll = Callable[[Batches], Iterable[tuple[Index, Solution]]]

# The most bootstrap draws in one result, over all its members. The result keeps every draw's
# parameters, so a higher limit risks running out of memory, and a lower one refuses feasible work.
MAX_KEPT_DRAWS = 50_000_000


def attempt(fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """Fit the batch. If that raises `FitError`, return a solution in which every member failed."""
    try:
        return fit(batch)
    except NoCurve:  # This is a mistake in the composition, not in the data.
        raise
    except FitError as error:
        return failure(batch, error)


def failure(batch: Batch, error: FitError) -> Solution:
    """A solution with no parameters, in which every member has the error's status and message."""
    sums = Sums(batch.n, 0, batch.weighting)
    empty = Solution(batch.size, {}, NoCurves(), sums).with_error(error)
    return empty.marked(np.True_, STATUSES.index(error.status), lambda _: str(error))


def raise_if_all_raised(solution: Solution) -> Solution:
    """Raise the solution's error if every attempt in it raised. Otherwise drop that error."""
    if solution.causes.error and not solution.params:
        raise solution.causes.error
    return solution.with_error(None) if solution.causes.error else solution


def member_by_member(inner: Fitter, fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """Call `fit` on the batch, or on one member at a time if `inner` `may_share_state`.

    Such a fitter's next fit may overwrite what the last one predicts with. So each member is
    finished and scored before the next is fitted, as it would be in a loop written by hand.
    """
    if len(batch.y) == 1 or not inner.traits.may_share_state:
        return fit(batch)

    def part(member: int) -> Part:
        one = batch.take(place := slice(member, member + 1))
        return place, attempt(fit, one).measured(one).self_contained()

    return raise_if_all_raised(assemble(map(part, range(batch.size)), batch.size))


def require_room(fitter: Fitter, members: int) -> None:
    """Refuse, before any work, a call whose result would hold too many bootstrap draws."""
    if members > 1 and members * (draws := fitter.traits.draws) > MAX_KEPT_DRAWS:
        raise ValueError(
            f"{draws:,} draws for each of {members:,} fits is over the limit of "
            f"{MAX_KEPT_DRAWS:,} refits. Use fewer draws, or fewer curves in one call."
        )


def one_by_one(fit: Callable[[Batch], Solution], measure: bool = True) -> FitAll:
    """Fit each batch on its own. With `measure`, fill in any sums of squares that a fit lacks."""

    def solve(batch: Batch) -> Solution:
        return fit(batch).measured(batch) if measure else fit(batch)

    return lambda batches: ((members, attempt(solve, batch)) for members, batch in batches)


def together(fit_shared: Callable[[list[Batch]], list[Solution]]) -> FitAll:
    """Fit all the batches in one call of `fit_shared`, as one global fit."""

    def fit_all(batches: Batches) -> Iterator[tuple[Index, Solution]]:
        pairs = list(batches)
        solutions = fit_shared([batch for _, batch in pairs]) if pairs else []
        return ((members, s.measured(batch)) for (members, batch), s in zip(pairs, solutions))

    return fit_all


def way_to_fit(fitter: Fitter, shared: tuple[str, ...] = ()) -> FitAll:
    """Fit batches together if any parameters are `shared`, and otherwise one by one."""
    if shared:
        return together(lambda batches: fitter.fit_shared(batches, shared))
    return one_by_one(fitter.fit)


def fit_batches(fit_all: FitAll, batches: Batches, template: Batch, size: int) -> Solution:
    """Fit the batches, and join their solutions into one of `size` members.

    A member that is in no batch gets the status `too_few_points`. If there are no batches at all,
    a copy of `template` without rows is fitted, since the result still needs its parameters' names.
    """
    steps = tracked(batches, template.hints.progress, size, lambda step: step[1].size)
    parts = list(fit_all(steps))
    if not parts:
        rowless = template.take(slice(1)).take_rows(np.zeros((1, 0), int))
        parts = list(fit_all([(slice(1), rowless.with_origin(members=np.zeros(1, int)))]))
    return assemble(parts, size)


def fit_screened(fit_all: FitAll, screened: Screened) -> Solution:
    """Fit each member on the rows that are not omitted. A member with an invalid row fails."""
    batch, omitted, invalid, complaint = screened
    counts = usable_counts(batch, omitted)
    has_invalid = None if invalid is None else any_along(invalid, 1)
    batches = usable_batches(
        batch, omitted, counts if has_invalid is None else counts * ~has_invalid
    )
    return with_counts_and_invalid(
        fit_batches(fit_all, batches, batch, batch.size), counts, has_invalid, complaint
    )


def usable_counts(batch: Batch, omitted: Array | None) -> Array:
    """The number of rows that are not omitted, for each member."""
    if omitted is None:
        return np.full(batch.size, batch.n)
    return np.asarray(batch.n - np.count_nonzero(omitted, axis=1))


def usable_batches(
    batch: Batch, omitted: Array | None, counts: Array
) -> Iterator[tuple[Index, Batch]]:
    """Group the members by their `counts` of usable rows, and yield (positions, batch) for each.

    The batches lack the omitted rows, and a large group is split into several. Members whose count
    is zero are in none.
    """
    columns = batch.x[0, :1].size
    for count in (np.flatnonzero(np.bincount(counts)[1:]) + 1).tolist():
        alike, width = np.flatnonzero(counts == count), count * columns
        budget = batch_budget(batch.size, width, batch.hints.progress)
        for block in blocks(len(alike), width, budget):
            members = block if len(alike) == batch.size else alike[block]
            part = batch.take(members).with_hints(progress=False)
            if omitted is not None and count < batch.n:
                part = part.without(omitted[members])
            yield members, part


def with_counts_and_invalid(
    solution: Solution, counts: Array, invalid: Array | None, complaint: str
) -> Solution:
    """Fill in each member's number of rows, and give the `invalid` members their status.

    `counts` has the usable rows of each member. If an operator fitted other rows than it was given,
    members that have a fit keep the count that it reported. `complaint` describes an invalid row.
    """
    n = np.where(solution.usable, solution.sums.n, counts) if solution.rows.altered else counts
    solution = solution._replace(sums=solution.sums._replace(n=n))
    if invalid is None or not invalid.any():
        return solution
    reason = complaint if invalid.sum() == 1 else f"One of several invalid members: {complaint}"
    if solution.causes.error and invalid.all():
        solution = solution.with_error(FitError(complaint))
    return solution.with_status(invalid, INVALID_DATA, lambda _: reason)
