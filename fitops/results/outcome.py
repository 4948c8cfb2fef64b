"""How a solution's statuses reach the user: an error for one fit, one warning for many."""

from collections.abc import Mapping

import numpy as np

from fitops.data.inputs.gate import GATE_OPTIONS
from fitops.results import report
from fitops.results.fit import Fit
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Entry, filled
from fitops.support.errors import (
    AT_BOUND,
    NO_SIGNAL,
    NOT_CONVERGED,
    OK,
    STATUSES,
    UNDETERMINED,
    FitError,
    warn,
)


def single(solution: Solution, options: Mapping[str, object]) -> Fit:
    """A batch of one as a result: its failure is an error."""
    if options:
        _refuse_ambiguous(options, solution)
    if solution.status is not OK:
        status = np.asarray(solution.status).item()
        if status > NO_SIGNAL:
            raise _failure(solution, status)
        if status == NO_SIGNAL:
            warn(report.message(solution))
    if solution.extras:
        _warn_of_extras(solution)
    return Fit(solution)


def _failure(solution: Solution, status: int) -> FitError:
    error = FitError(report.message(solution), STATUSES[status])
    error._attempt = Fit(solution)
    has_curve = solution.params and np.isfinite(solution.table()).all()
    if status in (UNDETERMINED, NOT_CONVERGED) and has_curve:
        error.fit = Fit(solution._replace(scale=ErrorScale(np.nan, np.nan)), despite_failure=True)
    return error


def report_failures(
    solution: Solution, keywords: Mapping[str, object], expected: Entry = False
) -> None:
    """One warning for the whole batch. `expected` flags failures that are no news."""
    _refuse_ambiguous(keywords, solution)
    statuses = filled(solution.status, solution.size)
    failed = np.flatnonzero((statuses > AT_BOUND) & ~np.asarray(expected))
    if not len(failed):
        return _warn_of_extras(solution)
    reason = next(filter(None, map(solution.reason, failed[:20])), None)
    example = f" For example: {reason}" if reason else ""
    tally = report.tally(statuses[failed])
    warn(f"{len(failed)} of {solution.size} fits are not ok ({tally}); see .status.{example}")


def _warn_of_extras(solution: Solution) -> None:
    for remark in report.remarks(solution):
        warn(remark)


def _refuse_ambiguous(keywords: Mapping[str, object], solution: Solution) -> None:
    for name in (*GATE_OPTIONS, "start", "axis", "by", "on"):
        if keywords.get(name) is not None and name in solution.params:
            raise ValueError(
                f"{name}= is ambiguous: it is both an option and a parameter of this model. "
                "Rename the parameter."
            )
