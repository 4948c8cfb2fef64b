"""Correlated noise: generalised least squares with `ycov`, the absolute covariance matrix of y.

With the Cholesky factorisation C = L @ L.T, the residuals r are whitened as inv(L) @ r. Their sum
of squares is then the generalised χ², r.T @ inv(C) @ r.

The textbook solves a triangular system for each r. NumPy has no triangular solver, so inv(L) is
formed once and cached, and each whitening is a matrix product. A member that has only some of the
rows, such as a group or a window, gets the factor of its own submatrix of C.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from fitops.data.noise import Noise, Sigmas
from fitops.support.arrays import Array, Entry, Index, blocks, of_member
from fitops.support.errors import FitError

# Memory grows as n² and time as n³. At this size the matrix takes 800 MB, and factorising it takes
# half a minute.
MAX_ROWS = 10_000
# How far C[i, j] and C[j, i] may differ, in units of correlation. Less would refuse matrices that
# were merely rounded; more would let mistakes through, since Cholesky reads only one triangle.
_SYMMETRY_TOLERANCE = 1e-6
# Symmetry is checked on bands of about this many values. Larger bands would not stay in the cache,
# and smaller ones would need more calls.
_BAND_VALUES = 1 << 16
# The share of a row's variance that the rows before it must leave unexplained. Less would accept
# singular matrices on the strength of rounding; more would refuse real, strong correlations.
_MIN_PIVOT_SHARE = 1e-13
# A triangle is not split into halves smaller than this. Smaller halves would cost more in calls
# than they save, and larger ones would leave more of the work to the general inverse.
_MIN_HALF = 32


class Covariance(Noise):
    """Noise with a known covariance matrix.

    `matrix` is always the user's whole matrix. `indices`, of shape (members or 1, n), gives the
    position in it of each row of the batch. Code that selects rows treats `indices` like any other
    array with a value for each row, and so selects the right submatrix.
    """

    keyword, absolute, independent = "ycov", True, False

    def __init__(self, matrix: Array, indices: Array) -> None:
        self.matrix, self.indices = matrix, indices

    @classmethod
    def checked(cls, matrix: Array, n: int) -> "Covariance":
        """Return the noise of `n` rows. Raise FitError unless `matrix` is a valid covariance."""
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
        bands = blocks(n, n, _BAND_VALUES)
        if any(
            (abs(matrix[i] - matrix[:, i].T) > _SYMMETRY_TOLERANCE * sigmas[i, None] * sigmas).any()
            for i in bands
        ):
            raise FitError("ycov is no covariance matrix: it is not symmetric.")
        noise = cls(matrix, np.arange(n)[None])
        _ = noise.factor  # raises unless the matrix is positive definite
        return noise

    def _matrices(self) -> Array:
        """Return each member's covariance matrix, in shape (members or 1, n, n)."""
        if np.array_equal(self.indices, np.arange(len(self.matrix))[None]):
            return self.matrix[None]
        return self.matrix[self.indices[:, :, None], self.indices[:, None, :]]

    @cached_property
    def factor(self) -> Array:
        """Each member's lower Cholesky factor L, in shape (members or 1, n, n)."""
        matrices = self._matrices()
        try:
            factor = np.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            factor = np.zeros(matrices.shape)  # fails the test below
        if (factor.diagonal(0, 1, 2) ** 2 <= _MIN_PIVOT_SHARE * matrices.diagonal(0, 1, 2)).any():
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
        return matvec(inverse, residuals)

    def unwhiten(self, residuals: Array) -> Array:
        return matvec(self.factor, residuals)

    def uncorrelated(self) -> Sigmas:
        return Sigmas(np.sqrt(self.matrix.diagonal()[self.indices]))

    def map_arrays(self, change: Callable[[Array], Array]) -> Self:
        indices = change(self.indices)
        return self if np.array_equal(indices, self.indices) else type(self)(self.matrix, indices)

    def arrays(self) -> dict[str, Array]:
        return {"ycov": self.indices}

    def with_arrays(self, arrays: dict[str, Array]) -> Noise:
        return Covariance(self.matrix, arrays["ycov"])

    def as_options(self, member: int) -> dict[str, Array]:
        indices = of_member(self.indices, member)
        return {"ycov": self.matrix[np.ix_(indices, indices)]}

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        """Stand in for the methods that make sense only if rows are independent."""
        raise TypeError(
            "ycov cannot be carried here: this operator or score weighs each row on its own, and "
            "the rows are correlated. Leave it out, or give yerr= in place of ycov=."
        )

    root_weights = weights = reweighted = propagated = _refuse

    def deviation(self, sigma: Entry) -> Entry:
        return self.uncorrelated().values


def _lower_inverse(lower: Array) -> Array:
    """Invert a stack of lower triangular matrices, by recursion on 2×2 blocks.

    The inverse of [[A, 0], [B, D]] is [[inv(A), 0], [-inv(D) @ B @ inv(A), inv(D)]].
    `np.linalg.inv` makes no use of the zeros, and takes far longer on a large matrix.
    """
    if (half := lower.shape[-1] // 2) < _MIN_HALF:
        return np.linalg.inv(lower)
    inverse, top, bottom = np.zeros(lower.shape), slice(half), slice(half, None)
    first = inverse[:, top, top] = _lower_inverse(lower[:, top, top])
    last = inverse[:, bottom, bottom] = _lower_inverse(lower[:, bottom, bottom])
    inverse[:, bottom, top] = -last @ (lower[:, bottom, top] @ first)
    return inverse


def matvec(matrices: Array, vectors: Array) -> Array:
    """Return each member's matrix times its vector, of which `vectors` has one to a row.

    `matrices` has shape (members, n, n), or else (1, n, n) or (n, n) if one serves all members.
    """
    if matrices.ndim == 2 or len(matrices) == 1:
        product = vectors @ matrices.reshape(matrices.shape[-2:]).T
        return np.asarray(product if matrices.ndim == 2 else np.atleast_2d(product))
    return np.asarray((matrices @ vectors[..., None])[..., 0])
