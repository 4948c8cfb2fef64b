"""The one order in which our operators nest. It is settled when an expression is built.

An operator that is put around one of a higher rung goes inside it: `robust(with_r2(f))` becomes
`with_r2(robust(f))`, so that R² is of the caller's data and not of what `robust` made of it.
Operators of one rung stay as they were written.

A user's code is a black box. To the operators around it, it is a fitter like `least_squares`,
and it never moves, except that the operators for many fits always end outermost.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

from fitops.composing.protocol import Fitter, Native


class Rung(IntEnum):
    """From the inside out."""

    OPTIONS = -1  # partial and fitter, which change no data: others pass as if they were not there
    USERS = 0  # a user's batch operator
    ROBUST = 1
    NOISE = 2  # poisson, reweighted
    TRANSFORM = 3
    XERR = 4  # not written by users: `xerr=` is dealt with here
    PROFILE = 5
    CHOICE = 6  # best_of
    BOOTSTRAP = 7
    SCORES = 8  # with_scores, cross_validated, and best_of by cv_r2
    MANY = 9  # each, grouped, rolling, expanding, streamed


def belongs_inside(rung: Rung, inner: object) -> bool:
    """Whether an operator of this rung, put around `inner`, goes inside its outermost operator."""
    if rung <= Rung.USERS or not isinstance(inner, Composite):
        return False
    if rung is Rung.NOISE and inner.transforms_y:
        # The noise of y is not the noise of log y. This nesting is refused when it is called.
        return False
    if (
        inner.rung is Rung.OPTIONS
        # A transform that all the candidates share may stay around them.
        or (rung, inner.rung) == (Rung.TRANSFORM, Rung.CHOICE)
        # A profile pins the parameters of one model, so it passes these only to get to a choice.
        or (rung is Rung.PROFILE and inner.rung in (Rung.TRANSFORM, Rung.BOOTSTRAP))
    ):
        return any(belongs_inside(rung, part) for part in inner.parts)
    return inner.rung > rung


class Composite(Native):
    """A fitter made of fitters."""

    @property
    def rung(self) -> Rung:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Fitter, ...]:
        raise NotImplementedError

    def rebuilt(self, change: Callable[[Fitter], Fitter]) -> Fitter:
        """The same operator on the changed parts, nested by the ladder."""
        raise NotImplementedError

    @property
    def transforms_y(self) -> bool:
        return False

    @property
    def passes_xerr(self) -> bool:
        return not Rung.USERS < self.rung < Rung.XERR or super().passes_xerr


def layers(fitter: Fitter) -> Iterator[Fitter]:
    """The fitter and every one inside it."""
    yield fitter
    for part in fitter.parts if isinstance(fitter, Composite) else ():
        yield from layers(part)


def has_rung(fitter: Fitter, rung: Rung) -> bool:
    return any(isinstance(layer, Composite) and layer.rung is rung for layer in layers(fitter))


def with_cores(fitter: Fitter, change: Callable[[Fitter], Fitter]) -> Fitter:
    """With each innermost fitter changed."""
    if not isinstance(fitter, Composite):
        return change(fitter)
    return fitter.rebuilt(lambda part: with_cores(part, change))
