"""What is known of the noise in y, as one object that a batch carries.

Least squares minimises the sum of squared *whitened* residuals: residuals scaled so that they are
independent and of equal variance. Each kind of `Noise` knows how to whiten:

    Noise         no keyword      r
    Weights       weights=w       r * sqrt(w)
    Sigmas        yerr=s          r / s
    BothSigmas    yerr=s, xerr=   r / s; `families.py` deals with the errors in x
    Covariance    ycov=L @ L.T    solve(L, r); see `covariance.py`

Noise is *absolute* if its size is known, so that whitened residuals should have a variance of 1.
Otherwise it is relative, and its size is estimated from the residuals.

Arrays here have shape (members, n), with a member for each fit in the batch, or (1, n) if all
members share them. To add a kind of noise, subclass `Noise` and add its keyword to the tuples and
functions at the end of this file.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fitops.support.arrays import Array, Entry, Index, across, of_member
from fitops.support.errors import FitError


class Fault(NamedTuple):
    """Why a row is invalid, in the words of the message "{name} is {problem} in row 3. {cure}"."""

    problem: str
    cure: str


class Noise:
    """Unweighted noise, which is the same in every row and of unknown size; also the base class.

    Where a method takes `members`, it works on only those members of the batch. None means all.
    """

    keyword: ClassVar[str | None] = None  # the option by which a user gives this kind
    absolute: ClassVar[bool] = False  # if False, standard errors scale with the residuals
    independent: ClassVar[bool] = True  # whether different rows are uncorrelated
    values: Array | None = None  # the weights, or the errors in y
    xerr: Array | None = None  # the errors in x

    def root_weights(self, members: int | Index | None = None) -> Array | None:
        """Return the square roots of the weights, which multiply residuals; None if all are 1."""
        return None

    def weights(self) -> Array | None:
        """Return the weights, without the rounding of squaring their roots; None if all are 1."""
        return None

    def whiten(self, residuals: Array, members: int | Index | None = None) -> Array:
        """Return the residuals in units in which rows are independent and of equal variance."""
        root_weights = self.root_weights(members)
        return residuals if root_weights is None else residuals * root_weights

    def unwhiten(self, residuals: Array) -> Array:
        """Undo `whiten`, giving residuals in the units of y."""
        root_weights = self.root_weights()
        return residuals if root_weights is None else residuals / root_weights

    def uncorrelated(self) -> "Noise":
        """Return noise with the same variance in each row, and no correlation between rows."""
        return self

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        """Return this noise with `change`, which selects members or rows, applied to each array."""
        return self

    def reweighted(self, weights: Array) -> "Noise":
        """Return this noise with each row's weight multiplied by `weights`."""
        return Weights(weights)

    def propagated(self, slope: Callable[[Array], Array]) -> "Noise":
        """Return the noise of g(y), by first-order propagation of absolute errors.

        `slope(errors)` must return |g'(y)| for each row. It is given the errors in y so that it can
        choose a step for its finite differences. Relative weights stay as they are.
        """
        return self

    def log_weight(self) -> Entry:
        """Return each member's sum of log(weight), which is a term of twice the log-likelihood.

        Only relative weights count. For absolute errors the term is left out, as a constant.
        """
        return 0.0

    def deviation(self, sigma: Entry) -> Entry:
        """Return the standard deviation of a new reading in each row, for a prediction interval.

        `sigma` is that of a reading of unit weight. Unweighted points stand for the curve itself
        and not for readings, so for them the result is 0.
        """
        return 0.0

    def deleted(self) -> list[Array]:
        """Return boolean arrays that flag the rows of zero weight, which are to be omitted."""
        return []

    def faults(self) -> list[tuple[str, Fault, Array]]:
        """Return (keyword, fault, flags for the rows that have it) for each check of the values."""
        return []

    def arrays(self) -> dict[str, Array]:
        """Return every array that has a value for each row, by its keyword."""
        return {}

    def with_arrays(self, arrays: dict[str, Array]) -> "Noise":
        """Return noise of this kind from other arrays, which are keyed as in `arrays`."""
        return noise_from(arrays)

    def as_options(self, member: int) -> dict[str, Array]:
        """Return a copy of one member's noise, as the keywords that a user would pass."""
        return {name: of_member(values, member).copy() for name, values in self.arrays().items()}


class _ByRow(Noise):
    """Independent noise that is described by one value for each row."""

    keyword: ClassVar[str]
    values: Array

    def __init__(self, values: Array) -> None:
        self.values = values

    def _values_of(self, members: int | Index | None) -> Array:
        return self.values if members is None else of_member(self.values, members)

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(change(self.values))

    def arrays(self) -> dict[str, Array]:
        return {self.keyword: self.values}


class Weights(_ByRow):
    """Relative weights, in proportion to 1/variance."""

    keyword = "weights"

    def root_weights(self, members: int | Index | None = None) -> Array:
        return np.sqrt(self._values_of(members))

    def weights(self) -> Array:
        return self.values

    def reweighted(self, weights: Array) -> Noise:
        return Weights(self.values * weights)

    def log_weight(self) -> Entry:
        total: Array = np.log(self.values).sum(axis=1)
        return total

    def deviation(self, sigma: Entry) -> Entry:
        return across(sigma) / np.sqrt(self.values)

    def deleted(self) -> list[Array]:
        return [self.values == 0]

    def faults(self) -> list[tuple[str, Fault, Array]]:
        cure = "Weights are 1/variance; a weight of 0 deletes a row."
        return [("weights", Fault("negative", cure), self.values < 0)]


class Sigmas(_ByRow):
    """Absolute 1σ errors in y."""

    keyword, absolute = "yerr", True

    def root_weights(self, members: int | Index | None = None) -> Array:
        return 1 / self._values_of(members)

    def weights(self) -> Array:
        return self.values**-2

    def reweighted(self, weights: Array) -> Noise:
        return Sigmas(self.values / np.sqrt(weights))

    def propagated(self, slope: Callable[[Array], Array]) -> Noise:
        return Sigmas(self.values * slope(self.values))

    def deviation(self, sigma: Entry) -> Entry:
        return self.values

    def faults(self) -> list[tuple[str, Fault, Array]]:
        cure = "Errors must be positive; mask a row to leave it out."
        return [("yerr", Fault("zero or negative", cure), self.values <= 0)]


class BothSigmas(Sigmas):
    """Absolute 1σ errors in y and in x."""

    xerr: Array

    def __init__(self, values: Array, xerr: Array) -> None:
        self.values, self.xerr = values, xerr

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(change(self.values), change(self.xerr))

    def propagated(self, slope: Callable[[Array], Array]) -> Noise:
        return BothSigmas(self.values * slope(self.values), self.xerr)

    def arrays(self) -> dict[str, Array]:
        return {"yerr": self.values, "xerr": self.xerr}

    def faults(self) -> list[tuple[str, Fault, Array]]:
        cure = "An x that is exact has an error of 0."
        return [*super().faults(), ("xerr", Fault("negative", cure), self.xerr < 0)]


UNWEIGHTED = Noise()
BY_ROW = ("weights", "yerr", "xerr")  # the options that have a value for each row
NOISE_OPTIONS = (*BY_ROW, "ycov")


def is_absolute(weighting: str | None) -> bool:
    """Return whether the noise given by this keyword (a `Batch.weighting`) is of known size."""
    return weighting in ("yerr", "ycov")


def given_noise(options: Mapping[str, object]) -> dict[str, object]:
    """Return those of `weights`, `yerr` and `xerr` that are among the options, still unread.

    A combination that makes no sense raises FitError. `ycov` takes part in that check but is not
    returned, since it is not read row by row.
    """
    given = {name: options[name] for name in NOISE_OPTIONS if options.get(name) is not None}
    if "xerr" in given and "yerr" not in given:
        raise FitError(
            "xerr needs yerr too: the fit weighs the absolute errors in x against those in y."
        )
    if len(kinds := [name for name in given if name != "xerr"]) > 1:
        raise FitError(
            f"Give {kinds[0]} or {kinds[1]}, not both: weights are relative, and "
            "yerr and ycov absolute."
        )
    given.pop("ycov", None)
    return given


def noise_from(arrays: Mapping[str, Array]) -> Noise:
    """Build the noise from the result of `given_noise`, once its values are float arrays."""
    if "xerr" in arrays:
        return BothSigmas(arrays["yerr"], arrays["xerr"])
    if "yerr" in arrays:
        return Sigmas(arrays["yerr"])
    return Weights(arrays["weights"]) if arrays else UNWEIGHTED
