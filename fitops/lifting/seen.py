"""Which rows a user's closure or operator handed on. What judges residuals must ignore the rest."""

import numpy as np

from fitops.batch import Batch
from fitops.solutions.solution import Solution
from fitops.support.arrays import Array, filled


class OtherData(TypeError):
    """The curve is not of the rows by which an operator would judge it."""


def with_unseen(solution: Solution, given: Batch, fitted: Batch, omitted: Array | None) -> Solution:
    """After an operator's fit to a batch, less the `omitted` rows."""
    pairs = (given.x, fitted.x), (given.y, fitted.y)
    if not all(one is other or np.array_equal(one, other) for one, other in pairs):
        flags = np.ones((fitted.size, given.n), bool)
    elif omitted is None:
        return solution
    else:
        flags = omitted.copy()
        for own, further in zip(flags, filled(solution.unseen, fitted.size)):
            if further is not None:
                own[~own] = further
    return solution._replace(unseen=np.fromiter(flags, object))


def unseen_rows(given: Batch, fitted: Batch, own_curve: bool) -> Array:
    """A closure's, found by value. If it does not keep its `own_curve`, x or y may have changed."""
    alike = given.x.shape[2:] == fitted.x.shape[2:] and not given.source.refusal
    ours, theirs = (own.y[0] + 1j * (_as_one(own.x[0]) if alike else 0) for own in (given, fitted))
    if np.array_equal(ours, theirs) or (given.n == fitted.n and not own_curve):
        return np.zeros(given.n, bool)
    keys = [(ours, theirs), (ours.real, theirs.real), (ours.imag, theirs.imag)]
    for own, other in keys[:1] if own_curve else keys:
        if np.isin(other, own).all():
            return ~np.isin(own, other)
    return np.ones(given.n, bool)


def _as_one(x: Array) -> Array:
    """One number for each row, which rows that differ are most unlikely to share."""
    return np.asarray(sum(column * np.cos(j) for j, column in enumerate(np.atleast_2d(x.T))))


def unseen_flags(solution: Solution, batch: Batch) -> Array:
    """In shape (members, n), from a fit to a batch that `tracks_rows`."""
    flags = np.zeros(batch.y.shape, bool)
    if solution.unseen is not None:
        for member, own in enumerate(filled(solution.unseen, batch.size)):
            flags[member] = False if own is None else own
    return flags


def ignored_rows(solution: Solution, batch: Batch, operator: str) -> Array | None:
    """As `unseen_flags`, but None if the fits used every row, and refused if that is not known."""
    if not solution.altered:
        return None
    flags = unseen_flags(solution, batch)
    unexplained = (solution.sums.n < batch.n) & ~flags.any(axis=1)
    if np.any(solution.usable & (unexplained | flags.all(axis=1))):
        raise OtherData(
            f"{operator} judges the curve by your own rows, but the fit inside it was made to "
            f"other data. Put {operator} further in, directly around the fit to that data."
        )
    return flags if flags.any() else None
