"""A few values of a user's function, by which a finished fit notices that it has changed.

A function may read a global, a file or an object that is changed after the fit. No reading of its
code can rule that out. So the fit keeps what the function gave at some points, calls it there again
before each prediction, and refuses if the values differ.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import CurveChanged

MOST_ROWS = 64  # more would notice a narrower change, and cost more at every prediction
_TOLERANCE = 1e-9  # of the greatest value: threads may add the same numbers in another order


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """What a function gave at some points."""

    points: object
    values: Array

    @classmethod
    def of(cls, function: Callable[..., Array], samples: Iterable[object]) -> "Fingerprint | None":
        """At the first of the samples where the function gives a finite value; None if none."""
        for points in samples:
            with suppress(Exception):  # a convolution, for one, may work only on all its rows
                values = _values_at(function, points)
                if np.isfinite(values).any():
                    return cls(points, values)
        return None

    def verify(self, function: Callable[..., Array], name: object) -> None:
        """Refuse to go on unless the function still gives these values."""
        try:
            values = _values_at(function, self.points)
        except Exception as error:
            raise CurveChanged(name) from error
        if np.array_equal(values, self.values):
            return
        slack = _TOLERANCE * np.abs(self.values[np.isfinite(self.values)]).max(initial=0)
        if not np.allclose(values, self.values, 0, slack, equal_nan=True):
            raise CurveChanged(name)


def _values_at(function: Callable[..., Array], points: object) -> Array:
    return np.array(function(deepcopy(points)), float)  # a function may write to its argument


def sample_rows(n: int) -> Iterator[Array]:
    """The rows to try for a fingerprint: a few that span the data, and failing that, all."""
    if n > MOST_ROWS:
        yield np.linspace(0, n - 1, MOST_ROWS).astype(int)
    yield np.arange(n)
