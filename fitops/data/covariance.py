"""Correlated noise: `ycov`, the absolute covariance matrix of y."""

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from fitops.data.noise import Noise, Sigmas
from fitops.support.arrays import Array, Entry, Index, blocks, of_member
from fitops.support.errors import FitError

MAX_ROWS = 10_000  # the matrix then takes 800 MB, and its factor half a minute


class Covariance(Noise):
    """It holds each row's place in the matrix, so that selecting rows selects a part of that."""

    keyword, absolute, independent = "ycov", True, False

    def __init__(self, matrix: Array, places: Array) -> None:
        self.matrix, self.places = matrix, places

    @classmethod
    def checked(cls, matrix: Array, n: int) -> "Covariance":
        if n > MAX_ROWS:
            raise FitError(f"ycov can cover at most {MAX_ROWS:,} rows, and y has {n:,}.")
        if matrix.shape != (n, n):
            raise FitError(
                f"ycov must have shape ({n}, {n}), but it has {matrix.shape}. For errors "
                "without correlations, use yerr=."
            )
        sigmas = np.sqrt(matrix.diagonal())
        if not (np.isfinite(matrix).all() and (sigmas > 0).all()):
            raise FitError(
                "ycov is no covariance matrix: it must be finite, with a positive diagonal."
            )
        bands = blocks(n, n, 1 << 16)  # a band at a time stays in the cache
        if any(
            (abs(matrix[i] - matrix[:, i].T) > 1e-6 * sigmas[i, None] * sigmas).any() for i in bands
        ):
            raise FitError("ycov is no covariance matrix: it is not symmetric.")
        noise = cls(matrix, np.arange(n)[None])
        _ = noise.factor
        return noise

    def _matrices(self) -> Array:
        if np.array_equal(self.places, np.arange(len(self.matrix))[None]):
            return self.matrix[None]
        return self.matrix[self.places[:, :, None], self.places[:, None, :]]

    @cached_property
    def factor(self) -> Array:
        """Each member's L, whose L @ L.T is its covariance."""
        matrices = self._matrices()
        try:
            factor = np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            factor = np.zeros(matrices.shape)
        if (factor.diagonal(0, 1, 2) ** 2 <= 1e-13 * matrices.diagonal(0, 1, 2)).any():
            raise FitError(
                "ycov is no covariance matrix: it is not positive definite, so some mix of the "
                "rows would have no variance, or less than none."
            )
        return factor

    @cached_property
    def inverse_factor(self) -> Array:
        return _lower_inverse(self.factor)

    def whiten(self, residuals: Array, members: int | Index | None = None) -> Array:
        inverse = self.inverse_factor
        inverse = inverse if members is None else of_member(inverse, members)
        return mixed(inverse, residuals)

    def unwhiten(self, residuals: Array) -> Array:
        return mixed(self.factor, residuals)

    def uncorrelated(self) -> Noise:
        return Sigmas(np.sqrt(self.matrix.diagonal()[self.places]))

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        places = change(self.places)
        return self if np.array_equal(places, self.places) else type(self)(self.matrix, places)

    def arrays(self) -> dict[str, Array]:
        return {"ycov": self.places}

    def with_arrays(self, arrays: dict[str, Array]) -> Noise:
        return Covariance(self.matrix, arrays["ycov"])

    def as_options(self, member: int) -> dict[str, Array]:
        places = of_member(self.places, member)
        return {"ycov": self.matrix[np.ix_(places, places)]}

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TypeError(
            "ycov cannot be carried here: this operator or score weighs each row on its own, and "
            "the rows are correlated. Leave it out, or give yerr= in place of ycov=."
        )

    roots = weights = reweighted = stretched = _refuse

    def deviation(self, sigma: Entry) -> Entry:
        return self.uncorrelated().values


def _lower_inverse(lower: Array) -> Array:
    """By halves. NumPy's own inverse does not know that it is triangular, and takes far longer."""
    if (half := lower.shape[-1] // 2) < 32:
        return np.linalg.inv(lower)
    inverse, top, bottom = np.zeros(lower.shape), slice(half), slice(half, None)
    first = inverse[:, top, top] = _lower_inverse(lower[:, top, top])
    last = inverse[:, bottom, bottom] = _lower_inverse(lower[:, bottom, bottom])
    inverse[:, bottom, top] = -last @ (lower[:, bottom, top] @ first)
    return inverse


def mixed(matrices: Array, vectors: Array) -> Array:
    """Each member's matrix times its vector. One matrix may serve them all."""
    if matrices.ndim == 2 or len(matrices) == 1:
        product = vectors @ matrices.reshape(matrices.shape[-2:]).T
        return np.asarray(product if matrices.ndim == 2 else np.atleast_2d(product))
    return np.asarray((matrices @ vectors[..., None])[..., 0])
