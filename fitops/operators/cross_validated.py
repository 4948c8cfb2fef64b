"""`cross_validated`: R² on rows that the fit has not seen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.arrays import Array, blocks, filled
from fitops.batch import Batch
from fitops.curves import predictions, treats_rows_alone
from fitops.errors import NOT_CONVERGED, TOO_FEW_POINTS, FitError, counted, require_count
from fitops.extras import tracked
from fitops.lifting.lift import lift, predicting
from fitops.many.spreading import attempt
from fitops.protocol import Fitter, Operator
from fitops.scores import explained_share
from fitops.segments import batch_budget
from fitops.solution import Solution, sums_of


def cross_validated(fitting_fn: Callable[..., Any], folds: int = 5, seed: int = 0) -> Fitter:
    """Add the score `cv_r2`: the R² of predicting each shuffled fold from all the other rows.

    >>> from fitops import linear_r2
    >>> fit = cross_validated(linear_r2)(range(10), [0, 2, 3, 7, 8, 9, 13, 14, 15, 19])
    >>> fit.cv_r2 < fit.r2
    True
    """
    inner = predicting(lift(fitting_fn, "cross_validated"), "cross_validated")
    return CrossValidated(inner, require_count("folds", folds, 2), require_count("seed", seed, 0))


@dataclass(frozen=True, repr=False)
class CrossValidated(Operator):
    spelling, stage = "cross_validated", "report"
    folds: int = 5
    seed: int = 0

    def fit(self, batch: Batch) -> Solution:
        solution = self.inner.solve(batch._replace(warm=batch.warm or {}))
        solution = solution._replace(scores=solution.scores | {"cv_r2": np.nan}).marked(
            np.bool_(batch.n < self.folds),
            TOO_FEW_POINTS,
            lambda _: (
                f"{counted(batch.n, 'point')} cannot make {self.folds} folds. Use fewer folds."
            ),
        )
        if not np.any(solution.usable):
            return solution
        if not treats_rows_alone(solution.curves, batch):
            raise FitError(
                "cross_validated needs a model whose value at one x does not depend on the other x."
            )
        predicted = np.empty(batch.y.shape)
        source = batch._replace(warm=solution.params, progress=False)
        for held, kept in tracked(
            self._splits(batch), batch.progress, self.folds, lambda split: len(split[0]), "fold"
        ):
            trained = attempt(self.inner.fit, source.take_rows(kept))
            values = predictions(trained.curves, batch.take_rows(held))
            predicted[:, held] = values.reshape(batch.size, *held.shape)
            solution = _with_failed_folds(solution, trained)
        score = explained_share(sums_of(batch, predicted, np.nan))
        return solution._replace(scores=solution.scores | {"cv_r2": score}).marked(
            ~np.isfinite(predicted).all(axis=1),
            NOT_CONVERGED,
            lambda _: "The curve is not finite on a fold that was left out.",
        )

    def _splits(self, batch: Batch) -> Iterator[tuple[Array, Array]]:
        """Folds of equal size together: the rows that each holds out, and those that it keeps."""
        folds = np.array_split(np.random.default_rng(self.seed).permutation(batch.n), self.folds)
        longer, width = batch.n % self.folds, batch.size * batch.x[0].size
        for alike in (folds[:longer], folds[longer:]):
            for run in blocks(len(alike), width, batch_budget(self.folds, width, batch.progress)):
                held = np.array(alike[run])
                keep = np.ones((len(held), batch.n), bool)
                np.put_along_axis(keep, held, False, axis=1)
                yield held, np.nonzero(keep)[1].reshape(len(held), -1)


def _with_failed_folds(solution: Solution, trained: Solution) -> Solution:
    statuses = filled(trained.status, trained.size).reshape(solution.size, -1)
    failed = ~filled(trained.usable, trained.size).reshape(statuses.shape).all(axis=1)

    def explain(member: int) -> str:
        reason = trained.reason(member * statuses.shape[1] + int(statuses[member].argmax()))
        return f"The fit failed with one fold left out. {reason or ''}"

    return solution.marked(failed, statuses.max(axis=1), explain)
