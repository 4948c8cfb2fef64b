"""A batch of nonlinear least-squares problems, and their linearisation at a point.

A `Problem` is one model and the data of several independent fits, its *members*. Each has n rows
and p free parameters, and minimises RSS = |r|², where r = √weights × (y - model). `params` always
has shape (members, p). The solver and the search ask two main things of a problem.

`linearize` reduces the n × (p + 1) matrix [J, r], where J is the weighted Jacobian of the model,
to a (p + 1) × (p + 1) `Linearization`, which is all that a Gauss-Newton step needs. That is either
the Gram matrix (the normal equations) or the triangular factor of a QR decomposition. Large data
is reduced in *tiles* of members and rows that fit in the cache. The tiles' Gram matrices are
summed, or their factors are stacked and factored again (TSQR).

`with_linear_solved` is the inner step of variable projection. Many models have the form
offset(θ) + Σ aₖ columnₖ(θ), and for given θ the best *linear* parameters aₖ follow from a linear
fit. Beyond the textbook, this keeps them within their bounds, and solves for the phase of a
sinusoid too, since a sin(u + φ) is linear in a cos φ and a sin φ.

A model is either `Traced`, with a formula that is known and has exact derivatives, or is called
as a black box and differenced. See `calculus/evaluators.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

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

# About how many values of y are worked on at once. With more, a formula's temporaries leave the
# cache; with fewer, Python's overhead for each tile dominates.
TILE = 12_000
# A linear parameter's column counts as dependent if less than this fraction of it lies outside the
# earlier columns. A lower value lets rounding give huge amplitudes; a higher one drops real terms.
_DEPENDENT = 1e-12
# Sweeps of coordinate descent for bounded linear parameters. More come nearer to the optimum when
# columns are strongly correlated, but slow every trial.
_DESCENT_SWEEPS = 8


class Linearization(NamedTuple):
    """Each member's columns [J, r] at one point, scaled to length one and reduced to a square.

    So `gram[:, :-1, :-1]` is the scaled JᵀJ, and `gram[:, :-1, -1]` is the scaled Jᵀr, the negative
    gradient of RSS/2. A zero column stays zero.
    """

    lengths: Array  # (members, p + 1), before scaling; all infinite if any is not finite
    gram: Array  # (members, p + 1, p + 1): the dot products of the scaled columns
    factor: Array | None  # of the same shape: their R, so gram = RᵀR; None unless QR was used

    @property
    def residual_norm(self) -> Array:
        """Each member's √RSS, or infinity where the model is not finite."""
        return self.lengths[:, -1]

    @classmethod
    def of_rows(cls, rows: Array) -> "Linearization":
        """Build one by QR from (members, any, p + 1) rows with the same Gram matrix as [J, r].

        They may be [J, r] itself, or the stacked triangular factors of parts of it.
        """
        factor = upper_factor(rows)
        lengths = norm(factor.mT)
        factor = np.nan_to_num(factor / lengths[:, None, :], posinf=0, neginf=0)
        lengths[~np.isfinite(lengths).all(axis=1)] = np.inf
        return cls(lengths, factor.mT @ factor, factor)


def upper_factor(rows: Array) -> Array:
    """Return the square R of the QR decomposition of each (rows, columns) matrix in a stack."""
    missing = rows.shape[2] - rows.shape[1]
    padded = np.pad(rows, [(0, 0), (0, missing), (0, 0)]) if missing > 0 else rows
    return np.asarray(np.linalg.qr(padded, mode="r"))


class Problem(NamedTuple):
    """A model, bound to x, with the data and bounds of a batch of fits.

    Pinned and tied parameters are already inside the model, so positions count only the free ones.
    It satisfies `marquardt.Objective`.
    """

    model: Evaluator
    x: Array  # (members or 1, n[, columns])
    y: Array  # (members, n)
    root_weights: Array | None  # (members or 1, n): the square roots of any weights
    lower: tuple[float, ...]  # each parameter's bounds, which are the same for all members
    upper: tuple[float, ...]
    # Maps each linear parameter to the nonlinear ones that its column depends on. For
    # a * exp(-x / tau) + c, in the order (a, tau, c), it is {0: (1,), 2: ()}.
    couplings: Couplings
    absolute: bool = False  # whether the weights give the size of the noise, not just its ratios
    slack: float = 0.0  # if not 0, the solver stops after a step of at most so many standard errors

    @property
    def linear(self) -> tuple[int, ...]:
        """The positions of the parameters in which the model is linear, all at once."""
        return tuple(self.couplings)

    @property
    def wholly_linear(self) -> list[int]:
        """The `linear` parameters whose columns depend on no nonlinear one, as a baseline's do."""
        return [k for k, coupled in self.couplings.items() if not coupled]

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.y)

    @property
    def n(self) -> int:
        """The number of rows in each member."""
        return int(self.y.shape[1])

    @property
    def nonlinear(self) -> list[int]:
        """The positions of all the parameters that are not `linear`, including any phases."""
        return [j for j in range(len(self.lower)) if j not in self.couplings]

    @property
    def dof(self) -> int:
        """Each member's degrees of freedom, n - p."""
        return self.n - len(self.lower)

    @property
    def smooth(self) -> bool:
        """Whether the model is known to have neither kinks nor jumps. Only a trace can show it."""
        return isinstance(self.model, Traced) and self.model.program.smooth

    @property
    def phases(self) -> dict[int, int]:
        """The position of each sinusoid's phase, mapped to that of its amplitude.

        Only pairs without bounds are listed, since only they can be solved for by a linear fit.
        """
        found = self.model.program.phases if isinstance(self.model, Traced) else {}
        return {
            j: k
            for j, k in found.items()
            if k in self.couplings and self.is_unbounded(j) and self.is_unbounded(k)
        }

    def on_bound(self, params: Array) -> Array:
        """Flag, in shape (members, p), the parameters that lie on a bound."""
        return (params <= self.lower) | (params >= self.upper)

    def sigma(self, residual_norm: Entry) -> Entry:
        """Estimate the deviation of a point of unit weight from √RSS, as √(RSS / dof)."""
        root_dof: float = max(self.dof, 1) ** 0.5
        return residual_norm / root_dof

    def member(self, i: int | np.integer) -> "Problem":
        """Return one member as a batch of one."""
        return self.take(slice(i, i + 1))

    def is_unbounded(self, j: int) -> bool:
        """Return whether parameter j has neither bound."""
        return -self.lower[j] == self.upper[j] == np.inf

    @property
    def projected(self) -> tuple[int, ...]:
        """The positions that `with_linear_solved` sets: the linear parameters, then the phases."""
        return (*self.linear, *self.phases)

    def take(self, members: Index) -> "Problem":
        """Return the problem of some of the members. An index array may repeat them."""
        model, x, root_weights = take([self.model, self.x, self.root_weights], members)
        return Problem(model, x, self.y[members], root_weights, *self[4:])

    def copies(self, count: int) -> "Problem":
        """Repeat each member `count` times in a row, to solve it from several starts at once."""
        return self.take(np.arange(self.size).repeat(count))

    def holding(self, values: Mapping[int, Entry], zeros: tuple[int, ...] = ()) -> "Problem":
        """Return the problem in fewer parameters, with the rest renumbered from 0.

        `values` holds some parameters fixed, by position. `zeros` lists linear parameters to fix
        at zero, which removes their terms.
        """
        free = [j for j in range(len(self.lower)) if j not in values and j not in zeros]
        return self._replace(
            model=self.model.holding(values, zeros),
            lower=tuple(self.lower[j] for j in free),
            upper=tuple(self.upper[j] for j in free),
            couplings={
                free.index(k): tuple(free.index(j) for j in coupled if j in free)
                for k, coupled in self.couplings.items()
                if k in free
            },
        )

    def take_rows(self, rows: Index) -> "Problem":
        """Return the problem on some of the rows, the same ones for every member."""
        root_weights = None if self.root_weights is None else self.root_weights[:, rows]
        return Problem(
            self.model.take_rows(rows), self.x[:, rows], self.y[:, rows], root_weights, *self[4:]
        )

    def weighted(self, values: Array) -> Array:
        """Multiply each value by the square root of its row's weight."""
        return values if self.root_weights is None else values * self.root_weights

    def rounding(self) -> Array:
        """Return each member's √RSS from rounding alone, at the precision of the model's values."""
        return np.asarray(self.model.precision * norm(self.weighted(self.y)))

    def residuals(self, params: Array) -> Array:
        """Return the weighted residuals r, in shape (members, n)."""
        residuals = np.empty(self.y.shape)
        for members, tile in self._member_tiles():
            residuals[members] = tile.weighted(tile.y - tile.model.evaluate(params[members])[0])
        return residuals

    def residual_norms(self, params: Array) -> Array:
        """Return each member's √RSS, with infinity for NaN so that it loses any comparison."""
        norms = norm(self.residuals(params))
        return np.where(np.isnan(norms), np.inf, norms)

    def linearize(self, params: Array, by_qr: bool = False) -> Linearization:
        """Reduce [J, r] at `params` to its Gram matrix or, if `by_qr`, to its QR factor too.

        QR is slower, but does not square the condition number, and copes with derivatives that
        are not finite.
        """
        if by_qr:
            careful = self._replace(model=carefully(self.model))
            factors = careful._reduce_tiles(params, _factor_of_columns)
            return Linearization.of_rows(factors.reshape(self.size, -1, factors.shape[-1]))
        if self.y.size <= LONGEST_DOT:
            gram = _gram_of_columns(self.columns(params))
        else:
            gram = self._reduce_tiles(params, _gram_of_columns).sum(axis=1)
        lengths = np.sqrt(gram.diagonal(0, 1, 2))
        # Both forms are the outer product of the lengths. The first is quicker for one member.
        gram /= lengths.T.dot(lengths) if len(gram) == 1 else lengths[:, :, None] * lengths[:, None]
        least, greatest = extremes(lengths.ravel())
        if not TINY < least <= greatest < HUGE:
            # A column is zero or not finite, or its squares are out of range. QR copes with these.
            unsafe = np.flatnonzero(~((lengths > TINY) & (lengths < HUGE)).all(axis=1))
            lengths[unsafe], gram[unsafe], _ = self.take(unsafe).linearize(
                params[unsafe], by_qr=True
            )
        return Linearization(lengths, gram, None)

    def _member_tiles(self) -> Iterable[tuple[slice, "Problem"]]:
        """Split the members into runs of about `TILE` values: each run's slice, and its problem."""
        if self.y.size <= TILE or self.size == 1:
            return [(slice(None), self)]
        return ((members, self.take(members)) for members in blocks(self.size, self.n, TILE))

    def _reduce_tiles(self, params: Array, reduce: Callable[[Array], Array]) -> Array:
        """Apply `reduce` to each tile's `columns`, giving (members, runs of rows, p + 1, p + 1)."""
        width = params.shape[1] + 1
        # A model that is not traced works out all its rows on every call, so they are not split.
        runs = list(blocks(self.n, 1, LONGEST_DOT if isinstance(self.model, Traced) else self.n))
        reduced = np.empty((self.size, len(runs), width, width))
        for members, tile in self._member_tiles():
            for i, rows in enumerate(runs):
                part = tile.take_rows(rows) if len(runs) > 1 else tile
                reduced[members, i] = reduce(part.columns(params[members]))
        return reduced

    def columns(self, params: Array) -> Array:
        """Return [J, r] transposed, in shape (members, p + 1, n), weighted but not scaled."""
        n_params = params.shape[1]
        values, *jacobian = self.model.evaluate(params, range(n_params))
        columns = np.empty((n_params + 1, *self.y.shape))
        for j in range(n_params):
            columns[j] = jacobian[j]
        np.subtract(self.y, values, out=columns[n_params])
        if self.root_weights is not None:
            columns *= self.root_weights
        return columns.transpose(1, 0, 2)

    def with_linear_solved(self, params: Array) -> Array:
        """Return `params` with the linear ones and the phases at their best for the others."""
        if not self.linear:
            return params
        params = params.copy()
        for members, tile in self._member_tiles():
            offset, triangle, directions = tile.linear_part(params[members])
            # Qᵀ(y - offset), one direction at a time, as modified Gram-Schmidt needs for stability.
            remainder, projections = tile.weighted(tile.y - offset), []
            for direction in directions:
                projections.append(np.vecdot(direction, remainder))
                remainder = remainder - projections[-1][:, None] * direction
            values = dict(zip(self.projected, tile.linear_values(triangle, projections)[0]))
            for phase, amplitude in self.phases.items():
                # The fit gave a cos δ in the amplitude's place and a sin δ in the phase's, where
                # δ is the change of phase. The sign of a is chosen to keep δ within ±π/2.
                sign = np.where(values[amplitude] < 0, -1, 1)
                shift = np.arctan2(sign * values[phase], sign * values[amplitude])
                values[amplitude] = sign * np.hypot(values[phase], values[amplitude])
                values[phase] = params[members, phase] + shift
            for j, value in values.items():
                params[members, j] = value
        return params

    def linear_part(self, params: Array) -> tuple[Array, Triangle, list[Array]]:
        """Return the offset, and R and Q of the weighted columns of the `projected` parameters.

        The offset is the model with its linear parameters at zero, unweighted. R and Q are lists
        of columns, and a dependent column has 0 on R's diagonal. A phase φ adds the model's
        derivative by it at amplitude 1, since a sin(u + φ + δ) is the sum of
        (a cos δ) sin(u + φ) and (a sin δ) cos(u + φ).
        """
        params = params.copy()
        params[:, self.linear] = 0
        offset, *columns = self.model.linear_terms(params, self.linear)
        if phases := self.phases:
            params[:, list(phases.values())] = 1
            columns += self.model.evaluate(params, list(phases))[1:]
        # Even without weights the product is needed, to give a constant column its n rows.
        root_weights = np.ones((1, self.n)) if self.root_weights is None else self.root_weights
        return offset, *orthogonalize([column * root_weights for column in columns], _DEPENDENT)

    def wholly_linear_columns(self) -> list[Array]:
        """Return the `wholly_linear` columns, unweighted. Each broadcasts to (members, n)."""
        plain, model = self.wholly_linear, self.model
        if isinstance(model, Traced):
            return model.program.run(
                tuple(model.program.jacobian[k] for k in plain), (), model.inputs
            )
        return model.linear_terms(np.tile(model.probe, (self.size, 1)), plain)[1:] if plain else []

    def linear_values(
        self, triangle: Triangle, projections: list[Entry]
    ) -> tuple[list[Entry], Entry]:
        """Solve R a = Qᵀ(y - offset) for the coefficients a of `linear_part`, within their bounds.

        `triangle` is R, and `projections` is the right-hand side. It returns the coefficients, in
        the order of `projected`, and what the bounds add to the RSS. Under bounds the answer is
        feasible, but may be only near the optimum.
        """
        # An infinite diagonal gives a dependent column the coefficient 0.
        solvable = [
            [*column[:-1], np.where(column[-1] == 0, np.inf, column[-1])] for column in triangle
        ]
        values = back_substitute(solvable, projections)
        if all(map(self.is_unbounded, self.projected)):
            return values, 0.0
        # Projected coordinate descent on |R (a - unbounded a)|², which is the RSS that the bounds
        # add. `excess` is the vector inside that norm. A feasible solution does not move.
        limits = [(self.lower[j], self.upper[j]) for j in self.projected]
        excess: list[Entry] = [0.0] * len(values)
        for _ in range(_DESCENT_SWEEPS):
            for j, (column, limit) in enumerate(zip(triangle, limits)):
                wanted = values[j] - inner(column, excess) / (
                    inner(column, column) + EPSILON * TINY**2  # so that a zero column gives 0
                )
                change, values[j] = np.clip(wanted, *limit) - values[j], np.clip(wanted, *limit)
                excess[: j + 1] = [e + change * entry for e, entry in zip(excess, column)]
        return values, inner(excess, excess)


def _gram_of_columns(columns: Array) -> Array:
    """Return the Gram matrices of (members, p + 1, rows) columns.

    The branches differ only in speed: each uses the product that is quickest at that shape.
    """
    if len(columns) == 1 and columns.shape[2] < 500:
        return np.asarray((matrix := columns[0]).dot(matrix.T)[None])
    if len(columns) == 1:
        return np.asarray(np.vecdot(columns[:, :, None], columns[:, None]))
    gram = np.empty((len(columns), columns.shape[1], columns.shape[1]))
    np.matmul(columns[:, :-1], columns.mT, out=gram[:, :-1])
    gram[:, -1, :-1], gram[:, -1, -1] = gram[:, :-1, -1], np.vecdot(columns[:, -1], columns[:, -1])
    return gram


def _factor_of_columns(columns: Array) -> Array:
    """Return the QR factors R of (members, p + 1, rows) columns, which it may overwrite."""
    # A derivative that is not finite counts as zero. That is its limit in the usual case, where
    # the model itself is finite, as for the derivative of x**b by b at x = 0.
    np.nan_to_num(columns[:, :-1], copy=False, posinf=0, neginf=0)
    return upper_factor(columns.mT)
