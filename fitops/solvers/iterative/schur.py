"""A global fit of many curves with shared parameters, reduced by a Schur complement.

Each curve has *individual* parameters of its own, and all have the same *shared* ones. The joint
Jacobian is block diagonal but for the shared columns, and solving it as a dense matrix would take
time cubic in the number of curves. Eliminating the individual parameters makes that linear.

`SharedProblem` is the *outer* problem, in the shared parameters alone, which `marquardt.minimize`
solves like any other. To linearise it at given shared values:

1. Fit every curve's individual parameters, with the shared ones held (the *inner* fits).
2. Factor each curve's columns [individual Jacobian, shared Jacobian, residuals] by QR:

       R = | R₁₁  R₁₂ |    the individual rows
           |  0   R₂₂ |    the shared rows, and the residuals' row

   R₂₂ is what is left of the shared columns and the residuals once the individual columns are
   projected out. R₂₂ᵀR₂₂ is the Schur complement of the individual block of the normal equations.
3. Stack every curve's R₂₂ and factor again, which sums the Schur complements.

The textbook forms the complement from the normal equations, and updates the individual parameters
by one back-substitution. Using QR avoids squaring the condition number. Fitting the individual
parameters in full at every trial makes this variable projection with a nonlinear inner problem,
and lets the inner fits use all that an ordinary fit can, such as bounds and the edges of steps.

`fitting/shared.py` builds the blocks and runs the fit.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fitops.solvers.iterative.polish import SINGULAR_BY_QR, Outcome, cov_factor_of
from fitops.solvers.iterative.problem import Linearization, Problem, upper_factor
from fitops.support.arrays import Array, Index, norm


class Block(NamedTuple):
    """Curves that have the same number of rows, and so can be fitted as one batch."""

    problem: Problem  # in all the free parameters, both individual and shared
    # The inner fits: (shared values, starts for the individual parameters) -> their optimum.
    fit_individual: Callable[[Array, Array], Outcome]
    individual: Array  # (curves, individual parameters): their values at the best point so far


class SharedProblem:
    """The outer problem: a `marquardt.Objective` with one member, in the shared parameters.

    `shared` and `individual` list positions among the parameters of a block's problem. The object
    has state: `linearize` remembers the individual values at the best point that it has seen, and
    starts the next inner fits from them.
    """

    projected, slack = (), 0.0  # no variable projection at this level, and the usual tolerance
    # The model need not be smooth. This only makes the solver skip its check of the last step,
    # which would cost another fit of every curve.
    smooth = True

    def __init__(self, blocks: Sequence[Block], shared: list[int]) -> None:
        first = blocks[0].problem
        self.blocks, self.shared = list(blocks), shared
        self.individual = [j for j in range(len(first.lower)) if j not in shared]
        self.lower = tuple(first.lower[j] for j in shared)
        self.upper = tuple(first.upper[j] for j in shared)
        # Each individual parameter uses up a row, so n - len(shared) is the joint fit's dof.
        self.n = sum(
            block.problem.size * (block.problem.n - len(self.individual)) for block in blocks
        )
        self._least_residual_norm = np.inf
        # The lengths of the shared columns at the best point, before anything is projected out.
        self._shared_lengths = np.full(len(shared), np.nan)

    def take(self, members: Index) -> Self:
        """Return itself, since it has only one member."""
        return self

    def with_linear_solved(self, params: Array) -> Array:
        """Return `params` as they are, since none is `projected`."""
        return params

    def residual_norms(self, params: Array) -> Array:
        """Return the √RSS of all the curves together, in shape (1,), after their inner fits."""
        return self.linearize(params, by_qr=True).residual_norm

    def rounding(self) -> Array:
        """Return the joint √RSS that rounding in y alone would leave, in shape (1,)."""
        return np.asarray(
            norm(np.concatenate([block.problem.rounding() for block in self.blocks])[None])
        )

    def linearize(self, params: Array, by_qr: bool) -> Linearization:
        """Run the inner fits at `params`, of shape (1, shared), and eliminate their parameters.

        It always uses QR, whatever `by_qr` says.
        """
        outcomes = [block.fit_individual(params[0], block.individual) for block in self.blocks]
        n_individual = len(self.individual)
        factors = np.concatenate(
            [
                self._curve_factors(block, outcome.params, params[0], hold_at_bounds=True)
                for block, outcome in zip(self.blocks, outcomes)
            ]
        )
        stacked = factors[:, n_individual:, n_individual:].reshape(1, -1, len(self.shared) + 1)
        outer = Linearization.of_rows(stacked)
        if outer.residual_norm[0] < self._least_residual_norm:
            self._least_residual_norm = outer.residual_norm[0]
            shared_columns = factors[:, :, n_individual:-1].reshape(-1, len(self.shared)).T
            self._shared_lengths = norm(shared_columns)
            self.blocks = [
                block._replace(individual=outcome.params)
                for block, outcome in zip(self.blocks, outcomes)
            ]
        return outer

    def determines_shared(self, outer: Linearization) -> bool:
        """Return whether each shared parameter has an effect that no others can imitate.

        If the individual parameters can imitate one, elimination leaves only rounding in its
        column, and `outer` scales that up to length one. So its error is judged against the
        column's length from before the elimination.
        """
        inflation = norm(cov_factor_of(outer)[0][0]) * self._shared_lengths
        return bool((inflation < SINGULAR_BY_QR).all())

    def all_params(self, individual: Array, shared: Array) -> Array:
        """Merge (curves, individual) and (shared,) values into (curves, p), in their true order."""
        params = np.empty((len(individual), len(self.individual) + len(shared)))
        params[:, self.individual], params[:, self.shared] = individual, shared
        return params

    def _curve_factors(
        self, block: Block, individual: Array, shared: Array, hold_at_bounds: bool
    ) -> Array:
        """Return each curve's unscaled R of [individual, shared, residuals], (curves, p+1, p+1).

        An individual parameter is *stuck* if its column is zero or, with `hold_at_bounds`, if it
        lies on a bound. It cannot follow a change in the shared ones, so it must project nothing
        out. Its column is replaced by a 1 in an extra row, which is orthogonal to every other
        column and keeps R the same shape for all the curves.
        """
        problem, params = block.problem, self.all_params(individual, shared)
        lengths, _, factor = problem.linearize(params, by_qr=True)
        assert factor is not None
        order = [*self.individual, *self.shared, params.shape[1]]
        held = hold_at_bounds & problem.on_bound(params)
        stuck = np.zeros(lengths.shape, bool)  # its columns follow `order`
        stuck[:, : len(self.individual)] = (held | (lengths[:, :-1] == 0))[:, self.individual]
        rows = (factor * lengths[:, None, :])[:, :, order] * ~stuck[:, None, :]
        unit_rows = stuck[:, None, :] * np.eye(len(order))
        return upper_factor(np.concatenate([unit_rows, rows], axis=1))

    def cov_factors(self, shared: Array, outer: Linearization) -> list[Array]:
        """Return, for each block, its curves' covariance factors K in shape (curves, p, p).

        σ² K @ K.T is the part of the joint covariance that covers one curve's parameters, both
        individual and shared. It comes from that curve's R, with R₂₂ replaced by the `outer`
        factor, which holds what all the curves say of the shared parameters. A parameter on a
        bound gets the error that it would have if it were free.
        """
        assert outer.factor is not None
        n_individual, cov_factors = len(self.individual), []
        for block in self.blocks:
            rows = self._curve_factors(block, block.individual, shared, hold_at_bounds=False)
            rows[:, n_individual:, n_individual:] = outer.factor * outer.lengths[:, None, :]
            cov_factor = cov_factor_of(Linearization.of_rows(rows))[0]
            cov_factors.append(cov_factor[:, np.argsort([*self.individual, *self.shared])])
        return cov_factors
