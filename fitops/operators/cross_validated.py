"""`cross_validated`: R² on rows that the fit has not seen."""

from collections.abc import Iterable, Iterator

import numpy as np

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.operator import nested_by
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.core import r2
from fitops.data.batch import Batch
from fitops.data.inputs.gate import Screened
from fitops.data.inputs.labels import RowLabels
from fitops.data.segments import batch_budget
from fitops.results.solutions.curves import treats_rows_alone
from fitops.results.solutions.solution import Solution, sums_of
from fitops.support.arrays import Array, blocks, filled
from fitops.support.errors import (
    NO_SIGNAL,
    NOT_CONVERGED,
    TOO_FEW_POINTS,
    FitError,
    counted,
    require_count,
)
from fitops.support.extras import tracked


def _prepare(inner: Fitter, folds: object, seed: int) -> tuple[Fitter, Settings]:
    if not isinstance(folds, RowLabels):
        labelled = np.iterable(folds)
        folds = RowLabels.read(folds, "folds") if labelled else require_count("folds", folds, 2)
    return inner, {"folds": folds, "seed": require_count("seed", seed, 0)}


@nested_by(Rules(Rung.SCORES, shares=False, prepare=_prepare))
def cross_validated(
    fit: Refit, batch: Batch, folds: int | Iterable[object] = 5, seed: int = 0
) -> Solution:
    """Add the score `cv_r2`: the R² of predicting each fold from all the other rows.

    `folds` is a number of shuffled folds, or a label for each row: a year, a patient, a block.

    >>> from fitops import linear_r2
    >>> fit = cross_validated(linear_r2)(range(10), [0, 2, 3, 7, 8, 9, 13, 14, 15, 19])
    >>> fit.cv_r2 < fit.r2
    True
    """
    solution = fit.screened(Screened(batch))
    codes = folds.of_rows(batch) if isinstance(folds, RowLabels) else _shuffled(batch, folds, seed)
    solution = _with_enough_rows(
        solution._replace(scores={**solution.scores, "cv_r2": np.nan}), codes, folds
    )
    if not np.any(solution.usable):
        return solution
    if not treats_rows_alone(solution.curves, solution.arranged(batch)):
        raise FitError(
            "cross_validated needs a model whose value at one x does not depend on the other x."
        )
    predicted, warm = (
        np.empty(batch.y.shape),
        batch.with_hints(warm=solution.params, progress=False),
    )
    splits = _splits(codes, batch, fit.traits.may_share_state)
    for members, held, kept in tracked(
        splits, batch.hints.progress, None, lambda s: len(s[1]), "fold"
    ):
        part = warm if len(members) == batch.size else warm.take(members)
        trained = fit.quickly(part.take_rows(kept))
        values = trained.predict(part.take_rows(held))
        predicted[members[:, None, None], held] = values.reshape(len(members), *held.shape)
        solution = _with_failed_folds(solution, members, trained)
    scores = {**solution.scores, "cv_r2": r2.formula(sums_of(batch, predicted, np.nan))}
    lost = ~np.isfinite(predicted).all(axis=1)
    reason = "The curve is not finite on a fold that was left out."
    return solution._replace(scores=scores).marked(lost, NOT_CONVERGED, lambda _: reason)


def _shuffled(batch: Batch, folds: object, seed: int) -> Array:
    assert isinstance(folds, int)
    n = batch.n
    sizes = n // folds + (np.arange(min(folds, n)) < n % folds)
    codes = np.empty((1, n), np.min_scalar_type(len(sizes)))
    codes[0, np.random.default_rng(seed).permutation(n)] = np.arange(len(sizes)).repeat(sizes)
    return codes


def _with_enough_rows(solution: Solution, codes: Array, folds: object) -> Solution:
    n = codes.shape[1]
    if isinstance(folds, int):
        reason = f"{counted(n, 'point')} cannot make {folds} folds. Use fewer folds."
        return solution.marked(np.bool_(n < folds), TOO_FEW_POINTS, lambda _: reason)
    reason = "All the rows have one label in folds, so none is left to fit when it is held out."
    return solution.marked((codes == codes[:, :1]).all(axis=1), TOO_FEW_POINTS, lambda _: reason)


def _splits(codes: Array, batch: Batch, singly: bool) -> Iterator[tuple[Array, Array, Array]]:
    """Members with the same folds, and for some folds of one size, the rows held out and kept.

    Taken `singly`, each fold is predicted before the next one is fitted.
    """
    patterns, which = codes, np.zeros(batch.size, int)
    if len(codes) > 1:
        patterns, which = np.unique(codes, axis=0, return_inverse=True)
    for i, pattern in enumerate(patterns):
        members, sizes = np.flatnonzero(which.ravel() == i), np.bincount(pattern)
        width = len(members) * batch.x[0].size
        for size in np.unique(sizes[sizes % batch.n > 0]):
            alike = np.flatnonzero(sizes == size)
            budget = 0 if singly else batch_budget(len(sizes), width, batch.hints.progress)
            for run in blocks(len(alike), width, budget):
                held = pattern == alike[run, None].astype(pattern.dtype)
                rows = np.broadcast_to(np.arange(batch.n), held.shape)
                yield members, rows[held].reshape(len(held), -1), rows[~held].reshape(len(held), -1)


def _with_failed_folds(solution: Solution, members: Array, trained: Solution) -> Solution:
    if np.all(trained.usable):
        return solution
    statuses = filled(trained.status, trained.size).reshape(len(members), -1)
    worst = np.zeros(solution.size, int)
    worst[members] = statuses.max(axis=1)

    def explain(member: int) -> str:
        own = int(np.searchsorted(members, member))
        reason = trained.reason(own * statuses.shape[1] + int(statuses[own].argmax()))
        return f"The fit failed with one fold left out. {reason or ''}"

    return solution.marked(worst > NO_SIGNAL, worst, explain)
