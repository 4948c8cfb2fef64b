"""Turn a solution's statuses into what the user sees: an error for one fit, a warning for many.

Inside the library a failure is only a status, so that one member of a batch cannot stop the others.
The outermost call then ends here, in `single` or in `report_failures`.
"""

from collections.abc import Mapping

import numpy as np

from fitops.data.inputs.gate import GATE_OPTIONS
from fitops.results import report
from fitops.results.fit import Fit
from fitops.results.solutions.solution import ErrorScale, Solution
from fitops.support.arrays import Flags, filled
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

# How many failed members are searched for a reason to quote. Only a few members have one, and they
# come early, so a longer search would mostly cost time.
_SEARCHED_FOR_REASON = 20


def single(solution: Solution, options: Mapping[str, object]) -> Fit:
    """Return the `Fit` of a batch of one. Raise `FitError` if it failed, and warn of no signal."""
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
    """Return the error for a failed fit, with the best curve found as its `fit` if there is one."""
    error = FitError(report.message(solution), STATUSES[status])
    error._attempt = Fit(solution)
    has_curve = solution.params and np.isfinite(solution.table()).all()
    if status in (UNDETERMINED, NOT_CONVERGED) and has_curve:
        error.fit = Fit(solution._replace(scale=ErrorScale(np.nan, np.nan)), despite_failure=True)
    return error


def report_failures(
    solution: Solution, keywords: Mapping[str, object], expected: Flags = False
) -> None:
    """Give one warning for all the members that are not `ok`, or else any from the extras.

    `expected` flags members whose failure needs no warning, such as windows that have not yet
    filled.
    """
    _refuse_ambiguous(keywords, solution)
    statuses = filled(solution.status, solution.size)
    failed = np.flatnonzero((statuses > AT_BOUND) & ~np.asarray(expected))
    if not len(failed):
        return _warn_of_extras(solution)
    reason = next(filter(None, map(solution.reason, failed[:_SEARCHED_FOR_REASON])), None)
    example = f" For example: {reason}" if reason else ""
    tally = report.tally(statuses[failed])
    warn(f"{len(failed)} of {solution.size} fits are not ok ({tally}); see .status.{example}")


def _warn_of_extras(solution: Solution) -> None:
    for remark in report.remarks(solution):
        warn(remark)


def _refuse_ambiguous(keywords: Mapping[str, object], solution: Solution) -> None:
    """Raise `ValueError` if a keyword that was given names both an option and a parameter."""
    for name in (*GATE_OPTIONS, "start", "axis", "by", "on"):
        if keywords.get(name) is not None and name in solution.params:
            raise ValueError(
                f"{name}= is ambiguous: it is both an option and a parameter of this model. "
                "Rename the parameter."
            )
