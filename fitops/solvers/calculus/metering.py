"""Measure the work of a call, and abandon one that takes too much.

At extreme parameters, such as the search may try, an ODE solver can take millions of steps. *Work*
is the number of function calls and returns that Python's profiling hook sees. It is counted rather
than timed so that a fit comes out the same on any machine. A loop inside compiled code is not seen.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


class _OverBudget(BaseException):
    """Stops the call. It is not an `Exception`, so a model's `except Exception` cannot hide it."""


def metered(call: Callable[[], _Result], budget: float) -> tuple[_Result, int]:
    """Return the call's result and its work, or raise `TimeoutError` once that passes the budget.

    Under a profiler the call runs without a limit, and its work is reported as 0.
    """
    if sys.getprofile() is not None:  # taking the hook would break the profiler
        return call(), 0
    work = 0

    def count(*event: object) -> None:
        nonlocal work
        work += 1
        if work > budget:
            raise _OverBudget

    try:
        try:
            sys.setprofile(count)
            return call(), work
        finally:
            sys.setprofile(None)
    except _OverBudget:
        raise TimeoutError("The model took too many steps.") from None
