"""What `best_of` adds to its winner's solution: `winner`, `ranking`, and why no candidate won.

The ranking is held as a structured array of shape (members, candidates), so that it can be sliced
and joined like everything else that a solution has for each member (one fit of the batch). It
becomes a list of `Candidate` tuples only when a user reads it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitops.results.solutions.solution import Extra, Solution
from fitops.support.arrays import Array
from fitops.support.errors import NO_SIGNAL, STATUSES, TOO_FEW_POINTS, Status

# A `Candidate` as it is stored, with its status as a position in `STATUSES`.
_RECORD = np.dtype(
    [
        ("position", int),
        ("fitter", object),
        ("criterion", float),
        ("status", int),
        ("reason", object),
    ]
)


class Candidate(NamedTuple):
    """One line of `best_of`'s ranking.

    Attributes
    ----------
    position : int
        Its place among the fitters that were given to `best_of`, from 0.
    fitter : str
        The fitter, as it prints.
    criterion : float
        Its value of the criterion; NaN if its fit failed.
    status : Status
        How its fit ended.
    reason : str or None
        Why the status is not `ok`. In a batch, only the first few such fits have a reason.
    """

    position: int
    fitter: str
    criterion: float
    status: Status
    reason: str | None


def _as_candidates(records: Array) -> list[Candidate]:
    """One member's records as tuples, without the blank ones that pad a short ranking."""
    return [
        Candidate(position, fitter, value, STATUSES[status], reason)
        for position, fitter, value, status, reason in records.tolist()
        if fitter
    ]


def winners(positions: Array) -> Extra:
    """What a result shows as `winner`: for each member a position, or -1 if there is none."""
    return Extra(positions, blank=-1)


def _ranking(records: Array) -> Extra:
    """What a result shows as `ranking`, from records of shape (members, candidates)."""
    return Extra(records, np.zeros(1, _RECORD), _as_candidates)


def ranking_of(members: list[list[Candidate]]) -> Extra:
    """Rebuild a `ranking` from each member's list of candidates, as when a saved fit is opened."""
    records = np.zeros((len(members), max(map(len, members))), _RECORD)
    for line, candidates in zip(records, members):
        line[: len(candidates)] = [(*c[:3], STATUSES.index(c.status), c.reason) for c in candidates]
    return _ranking(records)


def with_ranking(
    chosen: Solution,
    fitters: Sequence[object],
    solutions: list[Solution],
    values: Array,
    order: Array,
    criterion: str,
) -> Solution:
    """The `chosen` solution with `winner` and `ranking`. A member that has no winner fails.

    `fitters` and `solutions` are the candidates'. `values` holds their criteria, and `order` their
    positions from the best on, both in shape (members, candidates). `criterion` is its name.
    """
    records = np.empty(values.shape, _RECORD)
    for i, (fitter, solution) in enumerate(zip(fitters, solutions)):
        for name, entry in zip(
            _RECORD.names or (),
            (i, repr(fitter), values[:, i], solution.status, solution.causes.reasons),
        ):
            records[name][:, i] = entry

    def all_failed(member: int) -> str:
        candidates = _as_candidates(records[member])
        return "Every candidate failed. " + " ".join(
            f"{c.fitter}: {c.reason or c.status}" for c in candidates
        )

    ranking = np.take_along_axis(records, order, axis=1)
    n_fitted = (records["status"] <= NO_SIGNAL).sum(axis=1)
    # With too few points every criterion is +inf or NaN. A lone fitted candidate wins all the same.
    unranked = ~np.isfinite(values).any(axis=1) & ~(values == -np.inf).any(axis=1) & (n_fitted > 1)
    too_few = f"There are too few points for {criterion} to rank any candidate."
    chosen = chosen.with_status(n_fitted == 0, ranking["status"][:, 0], all_failed).marked(
        unranked, TOO_FEW_POINTS, lambda _: too_few
    )
    extras = {
        "winner": winners(np.where(chosen.usable, order[:, 0], -1)),
        "ranking": _ranking(ranking),
    }
    return chosen._replace(extras={**chosen.extras, **extras})
