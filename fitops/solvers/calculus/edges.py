"""The uncertainty of a change point, which we call an *edge*.

An edge is a parameter that moves a jump in the curve, as in `np.where(x < edge, a, b)`. Its column
of the Jacobian is zero, and the RSS is flat while it stays between two neighbouring x. So the
search places an edge in the middle of a gap, and works out its error from the gaps that the noise
allows (`search/edges.py`). Methods that rest on the Jacobian know nothing of that error. This
module carries it into bands, into fits with shared parameters, and into the draws of a bootstrap.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fitops.solvers.calculus.evaluators import Evaluator, Traced
from fitops.support.arrays import Array, norm

# Within this many standard errors of an edge, the curve may be at either level. The deviation there
# is the jump divided by the same number, so a 95% band (1.96 deviations) reaches both levels. Above
# 1.96 it would fall short, and a much smaller value would make the band too tall and too narrow.
_EDGE_REACH = 1.85
# A parameter is taken for an edge if over a quarter of its draws lie within 10⁻⁴ standard errors of
# the fit. A smooth parameter's draws do that about once in 10⁴. Looser limits would add noise to
# smooth parameters, and tighter ones would miss an edge that often lands in other gaps.
_TIE_DISTANCE, _TIED_SHARE = 1e-4, 0.25


def possible_edges(model: Evaluator, untraced: Iterable[int] = ()) -> list[int]:
    """The positions of the parameters that may be edges.

    A trace shows which they are. For a model without one, the caller names its suspects in
    `untraced`.
    """
    return list(model.program.edges if isinstance(model, Traced) else untraced)


def jump_deviations(
    model: Evaluator, params: Array, cov_factor: Array, curve: Array, jacobian: Sequence[Array]
) -> Iterator[Array]:
    """Yield the terms that edges add, in quadrature, to the standard deviation of the `curve`.

    Each edge is moved up and down by `_EDGE_REACH` standard errors. A term, of shape (members, n),
    is the change in the curve that the Jacobian does not account for, per standard error.
    """
    zero_columns = (j for j, column in enumerate(jacobian) if not column.any())
    for j in possible_edges(model, zero_columns):
        reach = _EDGE_REACH * norm(cov_factor[:, j])[:, None]
        for shift in (reach, -reach) if reach.any() else ():
            moved = model.evaluate(params + shift * np.eye(params.shape[1])[j])[0]
            yield np.nan_to_num(moved - curve - shift * jacobian[j]) / _EDGE_REACH


def restore_edge_errors(joint: Array, alone: Array, columns: Array, lengths: Array) -> None:
    """In place, give the edges in a joint fit the errors that they have when fitted alone.

    `joint` is the covariance factor of a fit with shared parameters, of shape (members, p, any).
    `columns` gives the positions, among the p, of the parameters that are not shared. For each
    member and each of those, `alone` has its error in a separate fit, and `lengths` the norm of its
    column of the Jacobian. The joint fit gives a zero column an error of 1, so multiplying sets the
    error.
    """
    members, edges = np.nonzero(lengths == 0)
    joint[members, columns[edges]] *= alone[members, edges][:, None]


def spread_tied_draws(draws: Array, fitted: Array, errors: Array, is_ok: Array, seed: int) -> None:
    """In place, add normal noise to the bootstrap draws in which an edge equals its fitted value.

    An edge lands in the middle of the same gap in draw after draw, though it may be anywhere in
    that gap, so the draws alone understate its error. `draws` has shape (members, draws, p),
    `fitted` and `errors` (members, p), and `is_ok` (members,).
    """
    errors = errors[:, None]
    tied = np.abs(draws - fitted[:, None]) < _TIE_DISTANCE * errors
    tied &= (tied.mean(axis=1, keepdims=True) > _TIED_SHARE) & is_ok[:, None, None]
    normal = np.random.default_rng(seed).standard_normal((draws.shape[1], 1))
    draws += np.where(tied, normal * errors, 0)
