"""A batch of nonlinear least-squares problems, and its linear approximation at a point."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Evaluator, Traced, carefully
from fitops.solvers.calculus.program import Couplings
from fitops.solvers.linear.triangles import Triangle, back_substitute, inner, orthogonalize
from fitops.support.arrays import (
    EPSILON,
    HUGE,
    LONGEST_DOT,
    TINY,
    Array,
    Entry,
    Index,
    blocks,
    extremes,
    norm,
    take,
)

TILE = 12_000  # values in one step, so that a formula's temporaries stay in the cache
_DEPENDENT = 1e-12


class Linearization(NamedTuple):
    """The columns [derivatives, residual] of each member, scaled to length one."""

    lengths: Array  # (members, p + 1); the last is √RSS, or infinity if that is not finite
    gram: Array  # their dot products
    factor: Array | None  # their triangular factor, if it was asked for

    @property
    def residual_norm(self) -> Array:
        return self.lengths[:, -1]

    @classmethod
    def of_rows(cls, rows: Array) -> "Linearization":
        """From (members, any, p + 1) rows that have the right dot products."""
        factor = upper_factor(rows)
        lengths = norm(factor.mT)
        factor = np.nan_to_num(factor / lengths[:, None, :], posinf=0, neginf=0)
        lengths[~np.isfinite(lengths).all(axis=1)] = np.inf
        return cls(lengths, factor.mT @ factor, factor)


def upper_factor(rows: Array) -> Array:
    """The square R of each member's (rows, columns) matrix."""
    missing = rows.shape[2] - rows.shape[1]
    padded = np.pad(rows, [(0, 0), (0, missing), (0, 0)]) if missing > 0 else rows
    return np.asarray(np.linalg.qr(padded, mode="r"))


class Problem(NamedTuple):
    model: Evaluator
    x: Array
    y: Array
    roots: Array | None  # of the weights
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    couplings: Couplings  # of the parameters in which the model is linear
    absolute: bool = False  # whether the weights give the size of the noise too
    slack: float = 0.0  # a step of fewer standard errors is taken as the last

    @property
    def linear(self) -> tuple[int, ...]:
        return tuple(self.couplings)

    @property
    def size(self) -> int:
        return len(self.y)

    @property
    def n(self) -> int:
        return int(self.y.shape[1])

    @property
    def nonlinear(self) -> list[int]:
        return [j for j in range(len(self.lower)) if j not in self.couplings]

    @property
    def dof(self) -> int:
        return self.n - len(self.lower)

    @property
    def smooth(self) -> bool:
        """Whether it is known to have neither corners nor jumps."""
        return isinstance(self.model, Traced) and self.model.program.smooth

    @property
    def phases(self) -> dict[int, int]:
        """Each phase with its amplitude, if both are unbounded. They are as good as linear."""
        found = self.model.program.phases if isinstance(self.model, Traced) else {}
        return {
            j: k
            for j, k in found.items()
            if k in self.couplings and self.is_unbounded(j) and self.is_unbounded(k)
        }

    def on_bound(self, params: Array) -> Array:
        return (params <= self.lower) | (params >= self.upper)

    def sigma(self, residual_norm: Entry) -> Entry:
        return residual_norm / max(self.dof, 1) ** 0.5

    def member(self, i: int | np.integer[Any]) -> "Problem":
        return self.take(slice(i, i + 1))

    def is_unbounded(self, j: int) -> bool:
        return -self.lower[j] == self.upper[j] == np.inf

    @property
    def solved(self) -> tuple[int, ...]:
        """The parameters that `projected` sets."""
        return (*self.linear, *self.phases)

    def take(self, members: Index) -> "Problem":
        model, x, roots = take([self.model, self.x, self.roots], members)
        return Problem(model, x, self.y[members], roots, *self[4:])

    def copies(self, count: int) -> "Problem":
        """With each member repeated, to be solved from several starts at once."""
        return self.take(np.arange(self.size).repeat(count))

    def holding(self, values: Mapping[int, Entry], zeros: tuple[int, ...] = ()) -> "Problem":
        """In fewer parameters: some have these values, and some linear ones are zero."""
        free = [j for j in range(len(self.lower)) if j not in values and j not in zeros]
        return self._replace(
            model=self.model.holding(values, zeros),
            lower=tuple(self.lower[j] for j in free),
            upper=tuple(self.upper[j] for j in free),
            couplings={
                free.index(k): tuple(free.index(j) for j in shape if j in free)
                for k, shape in self.couplings.items()
                if k in free
            },
        )

    def take_rows(self, rows: Index) -> "Problem":
        roots = None if self.roots is None else self.roots[:, rows]
        return Problem(
            self.model.take_rows(rows), self.x[:, rows], self.y[:, rows], roots, *self[4:]
        )

    def weighted(self, values: Array) -> Array:
        return values if self.roots is None else values * self.roots

    def rounding(self) -> Array:
        """The length of the residuals that rounding in y alone would leave."""
        return np.asarray(self.model.precision * norm(self.weighted(self.y)))

    def residuals(self, params: Array) -> Array:
        residuals = np.empty(self.y.shape)
        for members, tile in self._member_tiles():
            residuals[members] = tile.weighted(tile.y - tile.model.evaluate(params[members])[0])
        return residuals

    def residual_norms(self, params: Array) -> Array:
        """√RSS, or infinity if that is not finite."""
        norms = norm(self.residuals(params))
        return np.where(np.isnan(norms), np.inf, norms)

    def linearize(self, params: Array, exact: bool = False) -> Linearization:
        """By dot products, or if `exact` by QR, which is slower but keeps twice the digits."""
        if exact:
            careful = self._replace(model=carefully(self.model))
            factors = careful._reduce(params, _factor_of_columns)
            return Linearization.of_rows(factors.reshape(self.size, -1, factors.shape[-1]))
        if self.y.size <= LONGEST_DOT:
            gram = _dot_products(self.columns(params))
        else:
            gram = self._reduce(params, _dot_products).sum(axis=1)
        lengths = np.sqrt(gram.diagonal(0, 1, 2))
        gram /= lengths.T.dot(lengths) if len(gram) == 1 else lengths[:, :, None] * lengths[:, None]
        least, greatest = extremes(lengths.ravel())
        if not TINY < least <= greatest < HUGE:
            unsafe = np.flatnonzero(~((lengths > TINY) & (lengths < HUGE)).all(axis=1))
            lengths[unsafe], gram[unsafe], _ = self.take(unsafe).linearize(
                params[unsafe], exact=True
            )
        return Linearization(lengths, gram, None)

    def _member_tiles(self) -> Iterable[tuple[slice, "Problem"]]:
        if self.y.size <= TILE or self.size == 1:
            return [(slice(None), self)]
        return ((members, self.take(members)) for members in blocks(self.size, self.n, TILE))

    def _reduce(self, params: Array, reduce: Callable[[Array], Array]) -> Array:
        """(members, tiles of rows, p + 1, p + 1): `reduce` of each tile's columns."""
        width = params.shape[1] + 1
        # A model that is not traced works out all its rows on every call.
        runs = list(blocks(self.n, 1, LONGEST_DOT if isinstance(self.model, Traced) else self.n))
        reduced = np.empty((self.size, len(runs), width, width))
        for members, tile in self._member_tiles():
            for i, rows in enumerate(runs):
                part = tile.take_rows(rows) if len(runs) > 1 else tile
                reduced[members, i] = reduce(part.columns(params[members]))
        return reduced

    def columns(self, params: Array) -> Array:
        """(members, p + 1, n): the weighted derivatives, then the residuals."""
        count = params.shape[1]
        values, *slopes = self.model.evaluate(params, range(count))
        columns = np.empty((count + 1, *self.y.shape))
        for j in range(count):
            columns[j] = slopes[j]
        np.subtract(self.y, values, out=columns[count])
        if self.roots is not None:
            columns *= self.roots
        return columns.transpose(1, 0, 2)

    def with_linear_solved(self, params: Array) -> Array:
        """The same parameters, with the linear ones and phases at their best for the others."""
        if not self.linear:
            return params
        params = params.copy()
        for members, tile in self._member_tiles():
            offset, triangle, directions = tile.linear_part(params[members])
            rest, shares = tile.weighted(tile.y - offset), []
            for direction in directions:
                shares.append(np.vecdot(direction, rest))
                rest = rest - shares[-1][:, None] * direction
            values = dict(zip(self.solved, tile.linear_values(triangle, shares)[0]))
            for j, k in self.phases.items():
                sign = np.where(values[k] < 0, -1, 1)
                turn = np.arctan2(sign * values[j], sign * values[k])
                values[k] = sign * np.hypot(values[j], values[k])
                values[j] = params[members, j] + turn
            for j, value in values.items():
                params[members, j] = value
        return params

    def linear_part(self, params: Array) -> tuple[Array, Triangle, list[Array]]:
        """The model with its linear parameters at zero, and R and Q of what they multiply.

        A phase adds a column, since a sin(u + p) = (a cos p) sin u + (a sin p) cos u.
        """
        params = params.copy()
        params[:, self.linear] = 0
        offset, *columns = self.model.linear_terms(params, self.linear)
        if phases := self.phases:
            params[:, list(phases.values())] = 1
            columns += self.model.evaluate(params, list(phases))[1:]
        ones = np.ones((1, self.n)) if self.roots is None else self.roots
        return offset, *orthogonalize([column * ones for column in columns], _DEPENDENT)

    def plain_columns(self) -> list[Array]:
        """What the wholly linear parameters multiply."""
        plain, model = [k for k, shape in self.couplings.items() if not shape], self.model
        if isinstance(model, Traced):
            return model.program.run(
                tuple(model.program.jacobian[k] for k in plain), (), model.inputs
            )
        return model.linear_terms(np.tile(model.probe, (self.size, 1)), plain)[1:] if plain else []

    def linear_values(self, triangle: Triangle, shares: list[Entry]) -> tuple[list[Entry], Entry]:
        """The best linear parameters within their bounds, and what the bounds add to the RSS."""
        solvable = [
            [*column[:-1], np.where(column[-1] == 0, np.inf, column[-1])] for column in triangle
        ]
        values = back_substitute(solvable, shares)
        if all(map(self.is_unbounded, self.solved)):
            return values, 0.0
        limits = [(self.lower[j], self.upper[j]) for j in self.solved]
        excess: list[Entry] = [0.0] * len(values)
        for _ in range(8):  # coordinate descent, which leaves a point inside the bounds alone
            for j, (column, limit) in enumerate(zip(triangle, limits)):
                wanted = values[j] - inner(column, excess) / (
                    inner(column, column) + EPSILON * TINY**2
                )
                change, values[j] = np.clip(wanted, *limit) - values[j], np.clip(wanted, *limit)
                excess[: j + 1] = [e + change * entry for e, entry in zip(excess, column)]
        return values, inner(excess, excess)


def _dot_products(columns: Array) -> Array:
    """Of (members, p + 1, rows) columns, by whichever product BLAS does fastest at that shape."""
    if len(columns) == 1 and columns.shape[2] < 500:
        return np.asarray((own := columns[0]).dot(own.T)[None])
    if len(columns) == 1:
        return np.asarray(np.vecdot(columns[:, :, None], columns[:, None]))
    gram = np.empty((len(columns), columns.shape[1], columns.shape[1]))
    np.matmul(columns[:, :-1], columns.mT, out=gram[:, :-1])
    gram[:, -1, :-1], gram[:, -1, -1] = gram[:, :-1, -1], np.vecdot(columns[:, -1], columns[:, -1])
    return gram


def _factor_of_columns(columns: Array) -> Array:
    # Where the model is finite but a derivative is not, as for x**b at 0, the limit is zero.
    np.nan_to_num(columns[:, :-1], copy=False, posinf=0, neginf=0)
    return upper_factor(columns.mT)
