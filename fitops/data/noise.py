"""What is known of the noise in y. A new kind is a subclass, and its keyword at the end."""

from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from fitops.support.arrays import Array, Entry, Index, across, of_member
from fitops.support.errors import FitError


class Fault(NamedTuple):
    """What is wrong with a row, and the cure."""

    problem: str
    cure: str


class Noise:
    """The same in every row, and of unknown size. Kinds that differ by row hold `values`."""

    keyword: ClassVar[str | None] = None  # of the option that gives it
    absolute: ClassVar[bool] = False  # if not, errors scale with the residuals
    independent: ClassVar[bool] = True  # from row to row
    values: Array | None = None  # (members or 1, n)
    xerr: Array | None = None

    def roots(self, members: int | Index | None = None) -> Array | None:
        """What each residual is multiplied by before it is squared."""
        return None

    def weights(self) -> Array | None:
        """The squares of the `roots`, with the least rounding."""
        return None

    def whiten(self, residuals: Array, members: int | Index | None = None) -> Array:
        """Residuals in units in which all rows are independent, and have one variance."""
        roots = self.roots(members)
        return residuals if roots is None else residuals * roots

    def unwhiten(self, residuals: Array) -> Array:
        roots = self.roots()
        return residuals if roots is None else residuals / roots

    def uncorrelated(self) -> "Noise":
        return self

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

    def faults(self) -> list[tuple[str, Fault, Array]]:
        return []

    def arrays(self) -> dict[str, Array]:
        """All that it has for each row, by keyword."""
        return {}

    def with_arrays(self, arrays: dict[str, Array]) -> "Noise":
        return noise_from(arrays)

    def as_options(self, member: int) -> dict[str, Array]:
        """A copy of one member's values, as a user would pass them."""
        return {name: of_member(values, member).copy() for name, values in self.arrays().items()}


class _ByRow(Noise):
    keyword: ClassVar[str]
    values: Array

    def __init__(self, values: Array) -> None:
        self.values = values

    def _of(self, members: int | Index | None) -> Array:
        return self.values if members is None else of_member(self.values, members)

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(change(self.values))

    def arrays(self) -> dict[str, Array]:
        return {self.keyword: self.values}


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

    def faults(self) -> list[tuple[str, Fault, Array]]:
        cure = "Weights are 1/variance; a weight of 0 deletes a row."
        return [("weights", Fault("negative", cure), self.values < 0)]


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

    def stretched(self, slope: Callable[[Array], Array]) -> Noise:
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
    return weighting in ("yerr", "ycov")


def given_noise(options: Mapping[str, object]) -> dict[str, object]:
    """Whichever of the options `BY_ROW` were given, if they make sense together."""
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
    """From `given_noise`, once its values have been read."""
    if "xerr" in arrays:
        return BothSigmas(arrays["yerr"], arrays["xerr"])
    if "yerr" in arrays:
        return Sigmas(arrays["yerr"])
    return Weights(arrays["weights"]) if arrays else UNWEIGHTED
