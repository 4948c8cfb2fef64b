"""Fit members in batches of equal length, so that none can fail another, and join the results."""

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

Batches = Iterable[tuple[Index, Batch]]
FitAll = Callable[[Batches], Iterable[tuple[Index, Solution]]]
MAX_REFITS = 50_000_000  # a bootstrap's result keeps every refit's parameters


def attempt(fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """An error that fails the whole batch becomes a solution without parameters."""
    try:
        return fit(batch)
    except NoCurve:  # a mistake in the composition, not in the data
        raise
    except FitError as error:
        return failure(batch, error)


def failure(batch: Batch, error: FitError) -> Solution:
    nothing = Solution(batch.size, {}, NoCurves(), Sums(batch.n, 0, batch.weighting)).with_error(
        error
    )
    return nothing.marked(np.True_, STATUSES.index(error.status), lambda _: str(error))


def require_some(solution: Solution) -> Solution:
    """If every attempt that went into it raised, one of their errors goes on."""
    if solution.causes.error and not solution.params:
        raise solution.causes.error
    return solution.with_error(None) if solution.causes.error else solution


def member_by_member(inner: Fitter, fit: Callable[[Batch], Solution], batch: Batch) -> Solution:
    """Run an operator as a loop by hand would, if the fitter inside it `may_share_state`.

    Each member is then finished and scored before the next one is fitted.
    """
    if len(batch.y) == 1 or not inner.traits.may_share_state:
        return fit(batch)

    def part(member: int) -> Part:
        one = batch.take(place := slice(member, member + 1))
        return place, attempt(fit, one).measured(one).self_contained()

    return require_some(assemble(map(part, range(batch.size)), batch.size))


def require_room(fitter: Fitter, members: int) -> None:
    """Refuse, before any work, a call whose result would hold too many bootstrap draws."""
    if members > 1 and members * (draws := fitter.traits.draws) > MAX_REFITS:
        raise ValueError(
            f"{draws:,} draws for each of {members:,} fits is over the limit of "
            f"{MAX_REFITS:,} refits. Use fewer draws, or fewer curves in one call."
        )


def one_by_one(fit: Callable[[Batch], Solution], measure: bool = True) -> FitAll:
    def solve(batch: Batch) -> Solution:
        return fit(batch).measured(batch) if measure else fit(batch)

    return lambda batches: ((members, attempt(solve, batch)) for members, batch in batches)


def together(fit_shared: Callable[[list[Batch]], list[Solution]]) -> FitAll:
    def fit_all(batches: Batches) -> Iterator[tuple[Index, Solution]]:
        pairs = list(batches)
        solutions = fit_shared([batch for _, batch in pairs]) if pairs else []
        return ((members, s.measured(batch)) for (members, batch), s in zip(pairs, solutions))

    return fit_all


def way_to_fit(fitter: Fitter, shared: tuple[str, ...] = ()) -> FitAll:
    if shared:
        return together(lambda batches: fitter.fit_shared(batches, shared))
    return one_by_one(fitter.fit)


def fit_batches(fit_all: FitAll, batches: Batches, template: Batch, size: int) -> Solution:
    """Members in no batch have too few points. The `template` lends its options and form of x."""
    steps = tracked(batches, template.hints.progress, size, lambda step: step[1].size)
    parts = list(fit_all(steps))
    if not parts:  # the result needs its names all the same
        rowless = template.take(slice(1)).take_rows(np.zeros((1, 0), int))
        parts = list(fit_all([(slice(1), rowless.with_origin(members=np.zeros(1, int)))]))
    return assemble(parts, size)


def fit_screened(fit_all: FitAll, screened: Screened) -> Solution:
    """Each member on its usable rows. One that has an invalid row fails."""
    batch, omitted, invalid, complaint = screened
    counts = usable_counts(batch, omitted)
    spoiled = None if invalid is None else any_along(invalid, 1)
    batches = usable_batches(batch, omitted, counts if spoiled is None else counts * ~spoiled)
    return labelled(fit_batches(fit_all, batches, batch, batch.size), counts, spoiled, complaint)


def usable_counts(batch: Batch, omitted: Array | None) -> Array:
    if omitted is None:
        return np.full(batch.size, batch.n)
    return np.asarray(batch.n - np.count_nonzero(omitted, axis=1))


def usable_batches(
    batch: Batch, omitted: Array | None, counts: Array
) -> Iterator[tuple[Index, Batch]]:
    """Members with the same number of usable rows go together; those with none, nowhere."""
    columns = batch.x[0, :1].size
    for count in (np.flatnonzero(np.bincount(counts)[1:]) + 1).tolist():
        alike, width = np.flatnonzero(counts == count), count * columns
        for block in blocks(
            len(alike), width, batch_budget(batch.size, width, batch.hints.progress)
        ):
            members = block if len(alike) == batch.size else alike[block]
            part = batch.take(members).with_hints(progress=False)
            if omitted is not None and count < batch.n:
                part = part.without(omitted[members])
            yield members, part


def labelled(solution: Solution, counts: Array, invalid: Array | None, complaint: str) -> Solution:
    """With the number of rows of members that had no fit, and the status of `invalid` ones."""
    n = np.where(solution.usable, solution.sums.n, counts) if solution.rows.altered else counts
    solution = solution._replace(sums=solution.sums._replace(n=n))
    if invalid is None or not invalid.any():
        return solution
    reason = complaint if invalid.sum() == 1 else f"One of several invalid members: {complaint}"
    if solution.causes.error and invalid.all():
        solution = solution.with_error(FitError(complaint))
    return solution.overruled(invalid, INVALID_DATA, lambda _: reason)
