"""Nestings that would give a wrong answer are refused when they are built."""

from collections.abc import Callable
from typing import Any

from fitops.lifting.lift import lift
from fitops.protocol import Fitter, Operator


def refinable(
    fitting_fn: Callable[..., Any], operator: str, refused: tuple[str, ...] = ("report",)
) -> Fitter:
    """The fitter for a refining operator, which feeds it other data than the user's."""
    fitter = lift(fitting_fn, operator)
    for part in fitter.nested():
        if part.stage in refused:
            raise TypeError(
                f"{operator} cannot go around {part}, which would judge the fit on altered data. "
                f"Put it inside: {moved_inside(operator, part)}."
            )
    return fitter


def moved_inside(operator: str, outer: Fitter) -> str:
    """The expression `outer`, with the operator around what it holds."""
    if not isinstance(outer, Operator):
        return f"best_of({operator}(...), {operator}(...))"
    held = repr(outer.inner)
    return (
        repr(outer).replace(held, f"{operator}({held})", 1)
        if held in repr(outer)
        else f"{repr(outer).partition('(')[0]}({operator}({held}))"
    )
