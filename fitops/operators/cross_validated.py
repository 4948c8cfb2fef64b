"""`cross_validated`: k-fold cross-validation, scored by R² on rows that the fit has not seen.

The rows are split into folds, at random or by the user's labels, and each fold is predicted by a
fit to all the other rows. The score is one R² over all those predictions,

    cv_r2 = 1 − Σ w (y − held-out prediction)² / Σ w (y − weighted mean of y)²,

and not a mean of the folds' own R², which is unstable for small folds and undefined for a fold of
one row. Folds of equal size are fitted together, as members (separate fits) of one batch, and each
starts from the fit to all the rows.
"""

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
from fitops.results.solutions.curves import is_pointwise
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
    """Make a fitter add the score `cv_r2`: the R² of predicting each fold from the other rows.

    `cross_validated(fitting_fn, folds=5, seed=0)` returns a fitter. Ordinary R² rises with every
    added parameter, but `cv_r2` falls once a model overfits. Given only keywords, as in
    `cross_validated(folds=10)`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`. A plain function that returns
        only parameters must be paired with its curve: `fitter(fitting_fn, fitted_fn)`.
    folds : int or array_like, default 5
        A number of shuffled folds, at least 2; the number of rows gives leave-one-out. Or a label
        for each row, such as its year or its patient: rows with one label are held out together.
        Use labels for a time series or grouped data, which shuffled folds flatter.
    seed : int, default 0
        Of the shuffle. The same seed gives the same folds.

    Returns
    -------
    Fitter
        Call it as you would `fitting_fn`, with `(x, y, **options)`; `progress=True` shows a bar.
        It gives the `Fit` to all the rows, with `cv_r2` among its scores.

    Raises
    ------
    FitError
        From the call: if there are fewer rows than folds, or only one label; if the fit fails with
        a fold left out; or if the model's value at one x depends on the other x.
    ValueError
        From the call, if `folds` holds labels for another number of rows.
    TypeError
        From the call, under `shared=`.

    See Also
    --------
    best_of : With `criterion="cv_r2"`, it chooses among models by this score.

    Notes
    -----
    `cv_r2` is one R² over all the rows, each predicted by a fit without its fold, and not a mean
    over the folds. It is weighted if the fit is. It is negative if those predictions are worse
    than the mean of y.

    Examples
    --------
    >>> from fitops import cross_validated, linear_r2
    >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.5, 2.5, 2, 4, 3.5, 6, 5.5]
    >>> fit = cross_validated(linear_r2)(x, y)
    >>> fit.cv_r2 < fit.r2
    True
    >>> round(cross_validated(linear_r2, folds=list("aabbbcc"))(x, y).cv_r2, 2)
    0.81
    """
    solution = fit.screened(Screened(batch))
    codes = (
        folds.of_rows(batch)
        if isinstance(folds, RowLabels)
        else _shuffled_folds(batch, folds, seed)
    )
    solution = _with_enough_rows(
        solution._replace(scores={**solution.scores, "cv_r2": np.nan}), codes, folds
    )
    if not np.any(solution.usable):
        return solution
    if not is_pointwise(solution.curves, solution.arranged(batch)):
        raise FitError(
            "cross_validated needs a model whose value at one x does not depend on the other x."
        )
    predicted = np.empty(batch.y.shape)
    warm = batch.with_hints(warm=solution.params, progress=False)
    splits = _splits(codes, batch, fit.traits.may_share_state)
    for members, test_rows, train_rows in tracked(
        splits, batch.hints.progress, None, lambda split: len(split[1]), "fold"
    ):
        part = warm if len(members) == batch.size else warm.take(members)
        trained = fit.params_only(part.take_rows(train_rows))
        values = trained.predict(part.take_rows(test_rows))
        predicted[members[:, None, None], test_rows] = values.reshape(
            len(members), *test_rows.shape
        )
        solution = _with_failed_folds(solution, members, trained)
    scores = {**solution.scores, "cv_r2": r2.formula(sums_of(batch, predicted, np.nan))}
    not_finite = ~np.isfinite(predicted).all(axis=1)
    reason = "The curve is not finite on a fold that was left out."
    return solution._replace(scores=scores).marked(not_finite, NOT_CONVERGED, lambda _: reason)


def _shuffled_folds(batch: Batch, folds: object, seed: int) -> Array:
    """Each row's fold, in shape (1, n), for all members. The folds' sizes differ by at most one."""
    assert isinstance(folds, int)
    n = batch.n
    sizes = n // folds + (np.arange(min(folds, n)) < n % folds)
    codes = np.empty((1, n), np.min_scalar_type(len(sizes)))
    codes[0, np.random.default_rng(seed).permutation(n)] = np.arange(len(sizes)).repeat(sizes)
    return codes


def _with_enough_rows(solution: Solution, codes: Array, folds: object) -> Solution:
    """The solution, with those members failed whose rows cannot be split into these folds."""
    n = codes.shape[1]
    if isinstance(folds, int):
        reason = f"{counted(n, 'point')} cannot make {folds} folds. Use fewer folds."
        return solution.marked(np.bool_(n < folds), TOO_FEW_POINTS, lambda _: reason)
    reason = "All the rows have one label in folds, so none is left to fit when it is held out."
    return solution.marked((codes == codes[:, :1]).all(axis=1), TOO_FEW_POINTS, lambda _: reason)


def _splits(
    codes: Array, batch: Batch, one_at_a_time: bool
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield `(members, test_rows, train_rows)`, for some folds of one size at a time.

    `codes`, of shape (members or 1, n), gives each row's fold, and the `members` that are yielded
    together have the same codes. The other two are arrays of row numbers with a line for each fold.
    `one_at_a_time` is for a fitter that may overwrite its last result, as by reusing an estimator.
    """
    assignments, assignment_of = codes, np.zeros(batch.size, int)
    if len(codes) > 1:
        assignments, assignment_of = np.unique(codes, axis=0, return_inverse=True)
    for i, assignment in enumerate(assignments):
        members, sizes = np.flatnonzero(assignment_of.ravel() == i), np.bincount(assignment)
        width = len(members) * batch.x[0].size
        for size in np.unique(sizes[sizes % batch.n > 0]):  # neither empty, nor all the rows
            equal_folds = np.flatnonzero(sizes == size)
            budget = 0 if one_at_a_time else batch_budget(len(sizes), width, batch.hints.progress)
            for run in blocks(len(equal_folds), width, budget):
                held = assignment == equal_folds[run, None].astype(assignment.dtype)
                rows = np.broadcast_to(np.arange(batch.n), held.shape)
                yield members, rows[held].reshape(len(held), -1), rows[~held].reshape(len(held), -1)


def _with_failed_folds(solution: Solution, members: Array, trained: Solution) -> Solution:
    """The solution, in which a member with a failed fold fails with the worst of their statuses.

    `trained` has some folds of the first of the `members`, then the same folds of the next.
    """
    if np.all(trained.usable):
        return solution
    statuses = filled(trained.status, trained.size).reshape(len(members), -1)
    worst = np.zeros(solution.size, int)
    worst[members] = statuses.max(axis=1)

    def explain(member: int) -> str:
        place = int(np.searchsorted(members, member))
        reason = trained.reason(place * statuses.shape[1] + int(statuses[place].argmax()))
        return f"The fit failed with one fold left out. {reason or ''}"

    return solution.marked(worst > NO_SIGNAL, worst, explain)
