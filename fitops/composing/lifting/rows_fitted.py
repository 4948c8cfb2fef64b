"""What a user's code made of its batch, for an operator around it that adjusts the data.

A batch operator says which rows it left out, with `omit=`. A closure or a plug-in cannot, so its
result must show that it fitted all the rows as they were. The answer is `Rows.left_out`: for each
member, flags for the rows that were left out. If all are flagged, the fit was to other data.
"""

from contextlib import suppress

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, filled, norm

# How far two ways of working out √RSS may differ: as a share of it, and of the size of y.
_OF_RESIDUALS, _OF_Y = 1e-6, 1e-10


def require_no_reports(solution: Solution, batch: Batch) -> None:
    """A report that a user's code makes under such an operator is not of the caller's data."""
    if batch.guard.refusal is None:
        return
    reports = {
        "scores": bool(solution.scores),
        "resampled or profiled errors": solution.uncertainty.from_refits,
        "a winner": "winner" in solution.extras,
    }
    for report in filter(reports.get, reports):
        raise batch.guard.refusal(f"returns {report}: here that would be of adjusted data")


def with_left_out(
    solution: Solution, given: Batch, fitted: Batch, omitted: Array | None
) -> Solution:
    """After a batch operator's fit to a batch, less the `omitted` rows."""
    if not _is_same_data(given, fitted):
        flags = np.ones((fitted.size, given.n), bool)
    elif omitted is None:
        return solution
    else:
        flags = omitted.copy()
        for own, further in zip(flags, filled(solution.rows.left_out, fitted.size)):
            if further is not None:
                own[~own] = further
    return solution.with_rows(left_out=np.fromiter(flags, object))


def _is_same_data(given: Batch, fitted: Batch) -> bool:
    before, after = (
        [batch.x, batch.y, *batch.noise.arrays().values()] for batch in (given, fitted)
    )
    return (given.weighting, len(before)) == (fitted.weighting, len(after)) and all(
        old is new or (old.shape[1:] == new.shape[1:] and (old == new).all())
        for old, new in zip(before, after)
    )


def with_rows_checked(solution: Solution, batch: Batch) -> Solution:
    """What a closure or a plug-in returned, with its members flagged that are of other data."""
    if batch.guard.refusal is None:
        return solution
    require_no_reports(solution, batch)
    other = left_out_flags(solution, batch).any(axis=1) | ~_is_of(solution, batch)
    if not other.any():
        return solution.with_rows(left_out=None)
    flags = np.broadcast_to(other[:, None], batch.y.shape)
    return solution.with_rows(left_out=np.fromiter(flags, object))


def _is_of(solution: Solution, batch: Batch) -> Array:
    """Whether each member has as many rows as the batch, and the RSS that its curve has there."""
    same_count = filled(solution.sums.n == batch.n, batch.size)
    claimed = solution.sums.residual_norm
    if claimed is None or batch.noise.xerr is not None:  # with xerr, the RSS is not only of y
        return same_count
    with suppress(TypeError, ValueError):  # the curve may not take this x at all
        found = norm(batch.weighted(batch.y - solution.predict(batch)))
        slack = _OF_RESIDUALS * found + _OF_Y * norm(batch.weighted(batch.y))
        return np.asarray(same_count & (np.abs(found - claimed) <= slack))
    return np.zeros(batch.size, bool)


def measured_on_kept_rows(solution: Solution, batch: Batch) -> Solution:
    """If rows were left out, with sums that are of the others, as its count of rows is."""
    if solution.rows.left_out is None:
        return solution
    left_out = left_out_flags(solution, batch)
    kept = batch._replace(noise=batch.noise.reweighted(1.0 - left_out))
    measured = solution.remeasured(kept, np.where(left_out, batch.y, solution.predict(batch)))
    return measured._replace(sums=measured.sums._replace(n=solution.sums.n)).with_rows(altered=True)


def left_out_flags(solution: Solution, batch: Batch) -> Array:
    """In shape (members, n), from a fit to a batch that has a `refusal`."""
    flags = np.zeros(batch.y.shape, bool)
    if solution.rows.left_out is not None:
        for member, own in enumerate(filled(solution.rows.left_out, batch.size)):
            # Flags of another length are those of the other rows that a closure fitted.
            flags[member] = False if own is None else own if len(own) == batch.n else True
    return flags
