"""What `best_of` adds to its winner's solution: the ranking, and why no candidate won."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitops.results.solutions.solution import Extra, Solution
from fitops.support.arrays import Array
from fitops.support.errors import NO_SIGNAL, STATUSES, TOO_FEW_POINTS, Status

_LINE = np.dtype(
    [
        ("position", int),
        ("fitter", object),
        ("criterion", float),
        ("status", int),
        ("reason", object),
    ]
)


class Candidate(NamedTuple):
    """One line of `best_of`'s ranking."""

    position: int
    fitter: str
    criterion: float
    status: Status
    reason: str | None


def _as_candidates(lines: Array) -> list[Candidate]:
    return [
        Candidate(position, fitter, value, STATUSES[status], reason)
        for position, fitter, value, status, reason in lines.tolist()
        if fitter
    ]


def winners(positions: Array) -> Extra:
    return Extra(positions, blank=-1)


def _ranking(lines: Array) -> Extra:
    return Extra(lines, np.zeros(1, _LINE), _as_candidates)


def ranking_of(members: list[list[Candidate]]) -> Extra:
    lines = np.zeros((len(members), max(map(len, members))), _LINE)
    for own, candidates in zip(lines, members):
        own[: len(candidates)] = [(*c[:3], STATUSES.index(c.status), c.reason) for c in candidates]
    return _ranking(lines)


def with_ranking(
    chosen: Solution,
    fitters: Sequence[object],
    solutions: list[Solution],
    values: Array,
    order: Array,
    criterion: str,
) -> Solution:
    """`values` has each member's criteria, and `order` their positions from the best on."""
    lines = np.empty(values.shape, _LINE)
    for i, (fitter, solution) in enumerate(zip(fitters, solutions)):
        for name, entry in zip(
            _LINE.names or (),
            (i, repr(fitter), values[:, i], solution.status, solution.causes.reasons),
        ):
            lines[name][:, i] = entry

    def all_failed(member: int) -> str:
        own = _as_candidates(lines[member])
        return "Every candidate failed. " + " ".join(
            f"{c.fitter}: {c.reason or c.status}" for c in own
        )

    ranking = np.take_along_axis(lines, order, axis=1)
    fitted = (lines["status"] <= NO_SIGNAL).sum(axis=1)
    unranked = ~np.isfinite(values).any(axis=1) & ~(values == -np.inf).any(axis=1) & (fitted > 1)
    too_few = f"There are too few points for {criterion} to rank any candidate."
    chosen = chosen.overruled(fitted == 0, ranking["status"][:, 0], all_failed).marked(
        unranked, TOO_FEW_POINTS, lambda _: too_few
    )
    extras = {
        "winner": winners(np.where(chosen.usable, order[:, 0], -1)),
        "ranking": _ranking(ranking),
    }
    return chosen._replace(extras={**chosen.extras, **extras})
