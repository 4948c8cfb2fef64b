"""The one order in which our operators nest. It is settled when an expression is built.

Each operator has a rung on a ladder, and lower rungs run nearer to the innermost fitter. An
operator that is put around one of a higher rung goes inside it: `robust(with_r2(f))` becomes
`with_r2(robust(f))`, so that R² is of the caller's data and not of the data that `robust` adjusted.
Operators of one rung stay as they were written. `belongs_inside` has the few exceptions.

A user's code is a black box. To the operators around it, it is a fitter like `least_squares`.
Nothing moves across it, except that the operators for many fits always end outermost.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

from fitops.composing.protocol import Fitter, Native


class Rung(IntEnum):
    """An operator's place in the order of nesting, from the inside out."""

    OPTIONS = -1  # partial and fitter, which change no data, so other operators look through them
    USERS = 0  # a user's batch operator
    ROBUST = 1  # robust
    NOISE = 2  # poisson, reweighted
    TRANSFORM = 3  # transformed
    XERR = 4  # orthogonal distance regression, which a call with `xerr=` puts in
    PROFILE = 5  # profiled
    CHOICE = 6  # best_of
    BOOTSTRAP = 7  # bootstrap
    SCORES = 8  # with_scores, cross_validated, and best_of by cv_r2
    MANY = 9  # each, grouped, rolling, expanding, streamed


def belongs_inside(rung: Rung, inner: object) -> bool:
    """Whether an operator of this rung, put around `inner`, must move inside its outer layer."""
    if rung <= Rung.USERS or not isinstance(inner, Composite):
        return False
    if rung is Rung.NOISE and inner.transforms_y:
        # The noise of y is not the noise of log y. This nesting is refused when it is called.
        return False
    # In these cases the operator moves in only if it has to pass something further inside.
    if (
        inner.rung is Rung.OPTIONS
        # A transform that all the candidates share may stay around them.
        or (rung, inner.rung) == (Rung.TRANSFORM, Rung.CHOICE)
        # A profile pins the parameters of one model, so it must still get inside a best_of.
        or (rung is Rung.PROFILE and inner.rung in (Rung.TRANSFORM, Rung.BOOTSTRAP))
    ):
        return any(belongs_inside(rung, part) for part in inner.parts)
    return inner.rung > rung


class Composite(Native):
    """A fitter made by applying an operator to one or more other fitters."""

    @property
    def rung(self) -> Rung:
        """The rung of its outermost operator."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Fitter, ...]:
        """The fitters directly inside it: one, or the candidates of `best_of`."""
        raise NotImplementedError

    def rebuilt(self, change: Callable[[Fitter], Fitter]) -> Fitter:
        """The same operator applied to `change(part)` for each part, and nested by the ladder."""
        raise NotImplementedError

    @property
    def transforms_y(self) -> bool:
        """Whether its outermost operator is a transform of y."""
        return False

    @property
    def passes_xerr(self) -> bool:
        """Errors in x travel inward as far as the first operator that adjusts the data.

        Those are the rungs between `USERS` and `XERR`. Even they pass the errors on to a user's
        code that names `xerr`.
        """
        return not Rung.USERS < self.rung < Rung.XERR or super().passes_xerr


def layers(fitter: Fitter) -> Iterator[Fitter]:
    """The fitter and every one inside it, outermost first."""
    yield fitter
    for part in fitter.parts if isinstance(fitter, Composite) else ():
        yield from layers(part)


def has_rung(fitter: Fitter, rung: Rung) -> bool:
    """Whether an operator of this rung is anywhere in the fitter."""
    return any(isinstance(layer, Composite) and layer.rung is rung for layer in layers(fitter))


def with_cores(fitter: Fitter, change: Callable[[Fitter], Fitter]) -> Fitter:
    """The same operators, with each innermost fitter replaced by `change` of it."""
    if not isinstance(fitter, Composite):
        return change(fitter)
    return fitter.rebuilt(lambda part: with_cores(part, change))
