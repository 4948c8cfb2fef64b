"""What a fit minimised. Profiles, tests and the choice of a model depend on it."""

from enum import IntEnum
from typing import NamedTuple

from fitops.data.families import Family
from fitops.support.arrays import Array, Entry, Flags


class Estimator(IntEnum):
    """Those that maximise a likelihood come first."""

    LEAST_SQUARES = 0  # also with errors in x
    POISSON = 1
    QUASI_LIKELIHOOD = 2  # `reweighted`: only the variance of the noise is known
    M_ESTIMATE = 3  # `robust`


class Minimized(NamedTuple):
    """The objective of a fit, and its value at the optimum."""

    estimator: Entry = Estimator.LEAST_SQUARES
    norm: Entry | None = (
        None  # the root of the objective's value; None if that is the solution's own RSS
    )
    family: Family | None = None  # if the noise depends on the curve
    loss: object = None  # of a robust fit: a name, or a user's ψ
    xerr_norm: Entry | None = None  # by which `compare` knows the errors in x again
    joint_dof: Entry | None = None  # of the one global fit, if the members share parameters
    noises: Array | None = None  # each member's (family, weighting), where those differ

    @property
    def has_likelihood(self) -> Flags:
        """Flags the members whose objective is, up to a scale, a negative log likelihood."""
        return self.estimator <= Estimator.POISSON
