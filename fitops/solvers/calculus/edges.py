"""The edge of a step: a parameter that moves a jump in the curve, as in `np.where(x < edge, a, b)`.

Its column of the Jacobian is zero, and the RSS is flat between two neighbouring x. So the search
places an edge in the middle of a gap, and works out its error from the gaps that the noise allows
(`search/edges.py`). Linearisation knows nothing of that error. This module carries it into bands,
into fits with shared parameters, and into the draws of a bootstrap.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fitops.solvers.calculus.evaluators import Evaluator, Traced
from fitops.support.arrays import Array, norm

# Within so many errors of an edge the curve may be at either level, and a 95% band reaches both.
_EDGE_REACH = 1.85
# Draws count as tied with the fit if over a quarter of them lie within 10⁻⁴ errors of it. A smooth
# parameter's draws would do that about once in 10⁴.
_TIED, _MANY_TIED = 1e-4, 0.25


def possible_edges(model: Evaluator, untraced: Iterable[int] = ()) -> list[int]:
    """A trace shows its edges. For any other model, they are among the `untraced` suspects."""
    return list(model.program.edges if isinstance(model, Traced) else untraced)


def jump_deviations(
    model: Evaluator, params: Array, cov_factor: Array, curve: Array, jacobian: Sequence[Array]
) -> Iterator[Array]:
    """What moving each edge either way adds, in quadrature, to the deviation of the `curve`."""
    flat = (j for j, column in enumerate(jacobian) if not column.any())
    for j in possible_edges(model, flat):
        reach = _EDGE_REACH * norm(cov_factor[:, j])[:, None]
        for shift in (reach, -reach) if reach.any() else ():
            moved = model.evaluate(params + shift * np.eye(params.shape[1])[j])[0]
            yield np.nan_to_num(moved - curve - shift * jacobian[j]) / _EDGE_REACH


def restore_edge_errors(joint: Array, alone: Array, columns: Array, lengths: Array) -> None:
    """In place, give the edges in a `joint` covariance factor the errors that they have `alone`.

    `columns` says where in `joint` each of a curve's individual parameters lies, and `lengths` are
    those of their columns of the Jacobian. The joint fit gives a zero column an error of 1.
    """
    members, edges = np.nonzero(lengths == 0)
    joint[members, columns[edges]] *= alone[members, edges][:, None]


def spread_tied_draws(draws: Array, fitted: Array, errors: Array, is_ok: Array, seed: int) -> None:
    """In place, spread the draws in which an edge came back to the very same place.

    It lands mid-gap in draw after draw, though it may be anywhere in that gap. `draws` has shape
    (members, draws, parameters), and `fitted` and `errors` (members, parameters).
    """
    errors = errors[:, None]
    tied = np.abs(draws - fitted[:, None]) < _TIED * errors
    tied &= (tied.mean(axis=1, keepdims=True) > _MANY_TIED) & is_ok[:, None, None]
    normal = np.random.default_rng(seed).standard_normal((draws.shape[1], 1))
    draws += np.where(tied, normal * errors, 0)
