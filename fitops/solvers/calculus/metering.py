"""Measure the work of a call, and give up one that takes too much.

At wild parameters an ODE solver may take millions of steps. Work is counted in function calls and
returns rather than in seconds, so that a fit comes out the same on any machine.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


class _OverBudget(BaseException):
    """Not an Exception, so that a model's own try/except cannot hide it."""


def metered(call: Callable[[], _Result], budget: float) -> tuple[_Result, int]:
    """The call's result and its work; TimeoutError once that passes the budget."""
    if sys.getprofile() is not None:  # a profiler has the hook, and keeps it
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
