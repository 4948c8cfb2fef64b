"""A record of the objective that a fit minimised.

It is not always the residual sum of squares: `poisson` minimises a deviance, and `robust` a loss
that resists outliers. `profiled`, `compare` and `best_of` read this record to learn whether a fit
has a likelihood, and which. Each `Solution` holds one, which an operator changes through
`Solution.with_minimized`.
"""

from enum import IntEnum
from typing import NamedTuple, TypedDict

from fitops.data.families import Family
from fitops.support.arrays import Array, Entry, Flags


class Estimator(IntEnum):
    """The kind of objective.

    Those that maximise a likelihood come first, and `Minimized.has_likelihood` relies on that.
    """

    LEAST_SQUARES = 0  # also with errors in x
    POISSON = 1
    QUASI_LIKELIHOOD = 2  # `reweighted`: only the variance of the noise is known
    M_ESTIMATE = 3  # `robust`


class Minimized(NamedTuple):
    """The objective of a fit, and its value at the optimum."""

    estimator: Entry = Estimator.LEAST_SQUARES
    norm: Entry | None = None  # the root of the objective's value; None if that is √RSS
    family: Family | None = None  # the variance function, if the noise depends on the curve
    loss: object = None  # the loss of a robust fit: a name, or a user's ψ
    xerr_norm: Entry | None = None  # √Σxerr², so that `compare` can check two fits had equal xerr
    joint_dof: Entry | None = None  # the global fit's degrees of freedom, under `shared=`
    noises: Array | None = None  # each member's (family, weighting), where those differ

    @property
    def has_likelihood(self) -> Flags:
        """A flag for each member: whether its objective is a negative log-likelihood, scaled."""
        return self.estimator <= Estimator.POISSON


class MinimizedFields(TypedDict, total=False):
    """The fields of `Minimized`, as the keywords of `Solution.with_minimized`."""

    estimator: Entry
    norm: Entry | None
    family: Family | None
    loss: object
    xerr_norm: Entry | None
    joint_dof: Entry | None
    noises: Array | None
