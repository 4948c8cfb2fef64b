"""Parameters common to many curves: an outer solve for them, around the batched fits of the rest.

With each curve's columns ordered [own, shared, residual], the lower right block of its triangular
factor is its problem with its own parameters eliminated. Stacking those blocks gives the outer
problem, so the cost is linear in the number of curves.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fitops.solvers.iterative.polish import Outcome, cov_factor_of
from fitops.solvers.iterative.problem import Linearization, Problem, upper_factor
from fitops.support.arrays import Array, Index, norm


class Block(NamedTuple):
    """Curves of one length."""

    problem: Problem  # in all the free parameters
    fit_individual: Callable[
        [Array, Array], Outcome
    ]  # from the shared values, and starts for the rest
    individual: Array  # the best values so far


class SharedProblem:
    """A batch of one for the solver, whose parameters are the shared ones."""

    solved, slack = (), 0.0
    smooth = True  # each trial is a fit of its own, too dear to repeat as a check

    def __init__(self, blocks: Sequence[Block], shared: list[int]) -> None:
        first = blocks[0].problem
        self.blocks, self.shared = list(blocks), shared
        self.individual = [j for j in range(len(first.lower)) if j not in shared]
        self.lower = tuple(first.lower[j] for j in shared)
        self.upper = tuple(first.upper[j] for j in shared)
        self.n = sum(
            block.problem.size * (block.problem.n - len(self.individual)) for block in blocks
        )
        self._least_residual_norm = np.inf
        self._shared_lengths = np.full(len(shared), np.nan)  # before the own columns are taken out

    def take(self, members: Index) -> Self:
        return self

    def with_linear_solved(self, params: Array) -> Array:
        return params

    def residual_norms(self, params: Array) -> Array:
        return self.linearize(params, exact=True).residual_norm

    def rounding(self) -> Array:
        return np.asarray(
            norm(np.concatenate([block.problem.rounding() for block in self.blocks])[None])
        )

    def linearize(self, params: Array, exact: bool) -> Linearization:
        outcomes = [block.fit_individual(params[0], block.individual) for block in self.blocks]
        count = len(self.individual)
        pairs = zip(self.blocks, outcomes)
        factors = np.concatenate([self._factor(b, o.params, params[0], True) for b, o in pairs])
        local = Linearization.of_rows(
            factors[:, count:, count:].reshape(1, -1, len(self.shared) + 1)
        )
        if local.residual_norm[0] < self._least_residual_norm:
            self._least_residual_norm = local.residual_norm[0]
            self._shared_lengths = norm(factors[:, :, count:-1].reshape(-1, len(self.shared)).T)
            self.blocks = [
                block._replace(individual=outcome.params)
                for block, outcome in zip(self.blocks, outcomes)
            ]
        return local

    def determines(self, outer: Linearization) -> bool:
        """Whether the shared parameters do something that the others cannot do as well."""
        return bool((norm(cov_factor_of(outer)[0][0]) * self._shared_lengths < 1e11).all())

    def joined(self, own: Array, shared: Array) -> Array:
        params = np.empty((len(own), len(self.individual) + len(shared)))
        params[:, self.individual], params[:, self.shared] = own, shared
        return params

    def _factor(self, block: Block, own: Array, shared: Array, bounded: bool) -> Array:
        """Each curve's R. An own parameter without effect, or held by a bound, explains nothing."""
        problem, params = block.problem, self.joined(own, shared)
        lengths, _, factor = problem.linearize(params, exact=True)
        assert factor is not None
        order = [*self.individual, *self.shared, params.shape[1]]
        held = bounded & problem.on_bound(params)
        stuck = np.zeros(lengths.shape, bool)
        stuck[:, : len(self.individual)] = (held | (lengths[:, :-1] == 0))[:, self.individual]
        rows = (factor * lengths[:, None, :])[:, :, order] * ~stuck[:, None, :]
        stand_ins = stuck[:, None, :] * np.eye(len(order))
        return upper_factor(np.concatenate([stand_ins, rows], axis=1))

    def cov_factors(self, shared: Array, outer: Linearization) -> list[Array]:
        """For each block, its curves' parts of a factor of the joint covariance."""
        assert outer.factor is not None
        count, cov_factors = len(self.individual), []
        for block in self.blocks:
            rows = self._factor(block, block.individual, shared, bounded=False)
            rows[:, count:, count:] = outer.factor * outer.lengths[:, None, :]
            cov_factor = cov_factor_of(Linearization.of_rows(rows))[0]
            cov_factors.append(cov_factor[:, np.argsort([*self.individual, *self.shared])])
        return cov_factors
