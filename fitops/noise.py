"""What is known of the noise in y. A new kind is a subclass here, and a line in `KINDS`."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fitops.arrays import Array, Entry, Index, across, of_member
from fitops.errors import FitError


class Fault(NamedTuple):
    """What is wrong with a row, and the cure."""

    problem: str
    cure: str


class Noise:
    """The same in every row, and of unknown size. Kinds that differ by row hold `values`."""

    keyword: ClassVar[str | None] = None  # of the option that gives it
    absolute: ClassVar[bool] = False  # if not, errors scale with the residuals
    values: Array | None = None  # (members or 1, n)

    def roots(self, members: int | Index | None = None) -> Array | None:
        """What each residual is multiplied by before it is squared."""
        return None

    def weights(self) -> Array | None:
        """The squares of the `roots`, with the least rounding."""
        return None

    def whiten(self, residuals: Array) -> Array:
        """Residuals in units in which all rows have one variance."""
        roots = self.roots()
        return residuals if roots is None else residuals * roots

    def unwhiten(self, residuals: Array) -> Array:
        roots = self.roots()
        return residuals if roots is None else residuals / roots

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        """With its members or rows selected or rearranged."""
        return self

    def reweighted(self, weights: Array) -> "Noise":
        """With each row's weight multiplied."""
        return Weights(weights)

    def stretched(self, slope: Callable[[Array], Array]) -> "Noise":
        """After a transform of y, whose |derivative| `slope` gives for a typical step."""
        return self

    def log_weight(self) -> Entry:
        """What the weights add to twice the log-likelihood."""
        return 0.0

    def deviation(self, sigma: Entry) -> Entry:
        """Of each new reading, if one of unit weight has `sigma`. Unweighted, there are none."""
        return 0.0

    def deleted(self) -> list[Array]:
        """Flags for rows that count for nothing."""
        return []

    def faults(self) -> list[tuple[Fault, Array]]:
        return []

    def as_options(self, member: int) -> dict[str, Array]:
        """A copy of one member's values, as a user would pass them."""
        return {}


class _ByRow(Noise):
    keyword: ClassVar[str]
    values: Array

    def __init__(self, values: Array) -> None:
        self.values = values

    def _of(self, members: int | Index | None) -> Array:
        return self.values if members is None else of_member(self.values, members)

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(change(self.values))

    def as_options(self, member: int) -> dict[str, Array]:
        return {self.keyword: self._of(member).copy()}


class Weights(_ByRow):
    """Relative: in proportion to 1/variance."""

    keyword = "weights"

    def roots(self, members: int | Index | None = None) -> Array:
        return np.sqrt(self._of(members))

    def weights(self) -> Array:
        return self.values

    def reweighted(self, weights: Array) -> Noise:
        return Weights(self.values * weights)

    def log_weight(self) -> Entry:
        return np.log(self.values).sum(axis=1)

    def deviation(self, sigma: Entry) -> Entry:
        return across(sigma) / np.sqrt(self.values)

    def deleted(self) -> list[Array]:
        return [self.values == 0]

    def faults(self) -> list[tuple[Fault, Array]]:
        cure = "Weights are 1/variance; a weight of 0 deletes a row."
        return [(Fault("negative", cure), self.values < 0)]


class Sigmas(_ByRow):
    """Absolute 1σ errors."""

    keyword, absolute = "yerr", True

    def roots(self, members: int | Index | None = None) -> Array:
        return 1 / self._of(members)

    def weights(self) -> Array:
        return self.values**-2

    def reweighted(self, weights: Array) -> Noise:
        return Sigmas(self.values / np.sqrt(weights))

    def stretched(self, slope: Callable[[Array], Array]) -> Noise:
        return Sigmas(self.values * slope(self.values))

    def deviation(self, sigma: Entry) -> Entry:
        return self.values

    def faults(self) -> list[tuple[Fault, Array]]:
        cure = "Errors must be positive; mask a row to leave it out."
        return [(Fault("zero or negative", cure), self.values <= 0)]


UNWEIGHTED = Noise()
KINDS: dict[str, type[_ByRow]] = {kind.keyword: kind for kind in (Weights, Sigmas)}


def is_absolute(weighting: str | None) -> bool:
    return weighting is not None and KINDS[weighting].absolute


def given_noise(options: Mapping[str, object]) -> dict[str, object]:
    """Whichever of the noise options was given, by its keyword."""
    given = {name: options[name] for name in KINDS if options.get(name) is not None}
    if len(given) > 1:
        raise FitError("Give weights (relative) or yerr (absolute 1σ errors), not both.")
    return given


def noise_from(arrays: Mapping[str, Array]) -> Noise:
    """From `given_noise`, once its values have been read."""
    for keyword, values in arrays.items():
        return KINDS[keyword](values)
    return UNWEIGHTED
