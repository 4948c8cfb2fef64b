"""Find out which rows a user's code fitted, for an operator around it that adjusts the data.

An operator such as `robust` judges residuals, which is sound only if the code inside it fitted the
data that it was given. It asks for these checks by putting a `refusal` in the batch's guard (see
`Refit.guarded`). A batch operator says which rows it left out, with `omit=`. A closure or a plug-in
cannot, so its result must show that it fitted all the rows unchanged.

The answer is stored in the solution's `rows.left_out`: for each member, flags for the rows that
were left out. If all are flagged, the fit was to other data, and the operator refuses it.
"""

from contextlib import suppress

import numpy as np

from fitops.data.batch import Batch
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, filled, norm

# A reported √RSS may differ from the one worked out here by the first fraction of itself, plus the
# second fraction of the norm of y, which covers an exact fit. Tighter tolerances would refuse sound
# code for its rounding. Looser ones would miss small changes to the data.
_RESIDUAL_TOLERANCE, _Y_TOLERANCE = 1e-6, 1e-10


def require_no_reports(solution: Solution, batch: Batch) -> None:
    """Refuse scores, resampled errors or a winner from a user's code that had adjusted data.

    They would describe that data, and not the caller's.
    """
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
    """Record the rows that a batch operator left out of one of its fits.

    The operator was `given` one batch, and asked for a fit to `fitted` without the `omitted` rows.
    If the two batches differ in their data, every row is flagged.
    """
    if not _is_same_data(given, fitted):
        flags = np.ones((fitted.size, given.n), bool)
    elif omitted is None:
        return solution
    else:
        flags = omitted.copy()
        # An operator further inside flagged its rows among those that this one kept.
        for outer, inner in zip(flags, filled(solution.rows.left_out, fitted.size)):
            if inner is not None:
                outer[~outer] = inner
    return solution.with_rows(left_out=np.fromiter(flags, object))


def _is_same_data(given: Batch, fitted: Batch) -> bool:
    """Whether the two batches have equal x, y and noise."""
    before, after = (
        [batch.x, batch.y, *batch.noise.arrays().values()] for batch in (given, fitted)
    )
    return (given.weighting, len(before)) == (fitted.weighting, len(after)) and all(
        old is new or (old.shape[1:] == new.shape[1:] and (old == new).all())
        for old, new in zip(before, after)
    )


def with_rows_checked(solution: Solution, batch: Batch) -> Solution:
    """Check the solution of a closure or a plug-in, if an operator around it asked for that.

    A member that was not fitted to exactly this batch's rows gets all its rows flagged.
    """
    if batch.guard.refusal is None:
        return solution
    require_no_reports(solution, batch)
    of_other_data = left_out_flags(solution, batch).any(axis=1) | ~_was_fitted_to(solution, batch)
    if not of_other_data.any():
        return solution.with_rows(left_out=None)
    flags = np.broadcast_to(of_other_data[:, None], batch.y.shape)
    return solution.with_rows(left_out=np.fromiter(flags, object))


def _was_fitted_to(solution: Solution, batch: Batch) -> Array:
    """Flags for the members that were fitted to this batch, as far as their sums can show.

    Such a member reports as many rows as the batch has, and the RSS that its curve has on them.
    """
    same_count = filled(solution.sums.n == batch.n, batch.size)
    reported = solution.sums.residual_norm
    if reported is None or batch.noise.xerr is not None:  # With xerr, the RSS has a part in x too.
        return same_count
    with suppress(TypeError, ValueError):  # The curve may not accept this x at all.
        found = norm(batch.weighted(batch.y - solution.predict(batch)))
        tolerance = _RESIDUAL_TOLERANCE * found + _Y_TOLERANCE * norm(batch.weighted(batch.y))
        return np.asarray(same_count & (np.abs(found - reported) <= tolerance))
    return np.zeros(batch.size, bool)


def measured_on_kept_rows(solution: Solution, batch: Batch) -> Solution:
    """If rows were left out, take the sums over the others only, to match the count of rows."""
    if solution.rows.left_out is None:
        return solution
    left_out = left_out_flags(solution, batch)
    kept = batch._replace(noise=batch.noise.reweighted(1.0 - left_out))
    measured = solution.remeasured(kept, np.where(left_out, batch.y, solution.predict(batch)))
    return measured._replace(sums=measured.sums._replace(n=solution.sums.n)).with_rows(altered=True)


def left_out_flags(solution: Solution, batch: Batch) -> Array:
    """The solution's `rows.left_out`, as one array of flags in shape (members, n)."""
    flags = np.zeros(batch.y.shape, bool)
    if solution.rows.left_out is not None:
        for member, left_out in enumerate(filled(solution.rows.left_out, batch.size)):
            # Flags of another length mean that a closure fitted other rows, so all are flagged.
            flags[member] = (
                False if left_out is None else left_out if len(left_out) == batch.n else True
            )
    return flags
