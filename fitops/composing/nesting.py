"""Fitters made of fitters, and the order in which operators belong."""

from collections.abc import Callable, Iterator
from enum import Flag, auto

from fitops.protocol import Fitter


class Role(Flag):
    """What an operator does, as far as its place among the others depends on it."""

    NONE = 0  # it only passes things on
    REFINE = auto()  # it fits other data than it is given
    RESIST = auto()  # it refines by drawing outliers in
    TRANSFORM = auto()  # it refines by fitting once, in other units
    NOISE = auto()  # it refines by what it knows of the noise
    CHOOSE = auto()
    SCORE = auto()
    RESAMPLE = auto()
    VALIDATE = auto()
    ALTER = REFINE | RESIST | TRANSFORM | NOISE
    REPORT = SCORE | RESAMPLE | VALIDATE


class Composite(Fitter):
    @property
    def beneath(self) -> Role:
        """The roles that it must get inside of, when it is built or when it runs."""
        raise NotImplementedError

    @property
    def role(self) -> Role:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Fitter, ...]:
        raise NotImplementedError

    def rebuilt(self, change: Callable[[Fitter], Fitter]) -> Fitter:
        """The same operator on the changed parts, nested by the usual rules."""
        raise NotImplementedError


def layers(fitter: Fitter) -> Iterator[Fitter]:
    """The fitter and every one inside it."""
    yield fitter
    for part in fitter.parts if isinstance(fitter, Composite) else ():
        yield from layers(part)


def has_role(fitter: Fitter, role: Role) -> bool:
    return any(isinstance(layer, Composite) and layer.role is role for layer in layers(fitter))


def exposed_roles(fitter: Fitter) -> Role:
    """Those that an operator could move inside of. Two that refine keep their order."""
    if not isinstance(fitter, Composite):
        return Role.NONE
    roles = fitter.role
    for part in () if roles in (Role.REFINE, Role.RESIST, Role.NOISE) else fitter.parts:
        roles |= exposed_roles(part)
    return roles


def with_cores(fitter: Fitter, change: Callable[[Fitter], Fitter]) -> Fitter:
    """With each innermost fitter changed."""
    if not isinstance(fitter, Composite):
        return change(fitter)
    return fitter.rebuilt(lambda part: with_cores(part, change))
