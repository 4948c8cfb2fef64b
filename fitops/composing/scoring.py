"""`with_scores`: report scores, such as R², after the parameters of a fit.

Scores are always of the batch that this operator is given, whatever rows or adjusted values the
fitter inside it used. Our own scores are formulas over sums (`results/scores.py`), and are worked
out for all the batch's members at once. A user's score is called for one member at a time.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from toolz import valmap

from fitops.composing.applied import Rules, Settings
from fitops.composing.ladder import Rung
from fitops.composing.lifting.fitted import FittedFunction
from fitops.composing.operator import nested_by
from fitops.composing.pairing import paired
from fitops.composing.protocol import Fitter
from fitops.composing.refit import Refit
from fitops.data.batch import Batch
from fitops.data.families import Likelihood
from fitops.data.inputs.outputs import as_given
from fitops.results.fit import Fit
from fitops.results.scores import AnyScore, Join, Score
from fitops.results.solutions.solution import Solution, Sums
from fitops.support.arrays import Array, Entry, across, filled, norm, side_by_side
from fitops.support.errors import require_callable
from fitops.support.expression import show, show_call, signature_of


def _prepare(
    inner: Fitter, /, fitted_fn: FittedFunction | None = None, **scores: AnyScore
) -> tuple[Fitter, Settings]:
    """Check the scores, and fold any `fitted_fn` into the inner fitter."""
    for name, score in scores.items():
        require_callable(f"The score {name}", score)
        if hasattr(Fit, name):
            raise ValueError(
                f"A score cannot be named {name!r}: every Fit has a {name} of its own."
            )
    return inner if fitted_fn is None else paired(inner, fitted_fn), scores


def _spelled(inner: Fitter, /, fitted_fn: FittedFunction | None = None, **scores: AnyScore) -> str:
    """The call as text. With our R² as its only score, it prints as `with_r2`."""
    given = [inner] if fitted_fn is None else [inner, fitted_fn]
    if show_call("", **scores) == "(r2=r2)" and isinstance(scores["r2"], Score):
        return show_call("with_r2", *given)
    return show_call("with_scores", *given, **scores)


def _unstreamable(**scores: AnyScore) -> str | None:
    """Why these scores cannot be worked out from sums of squares; None if they can."""
    for name, score in scores.items():
        if not isinstance(score, Score) or score.of_residuals:
            return f"the score {name} needs every residual, and one pass keeps only sums of squares"
    return None


@nested_by(
    Rules(
        Rung.SCORES,
        once=True,
        prepare=_prepare,
        unstreamable=_unstreamable,
        spelling=_spelled,
    )
)
def with_scores(
    fit: Callable[[Batch], Solution],
    batch: Batch,
    /,
    fitted_fn: FittedFunction | None = None,
    **scores: AnyScore,
) -> Solution:
    """Make a fitting function that returns its parameters and then the scores that you name.

    Call it as `with_scores(fitting_fn, fitted_fn=None, **scores)`. For R² alone, `with_r2` is
    shorter. Given only keywords, it waits for the fitting function.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, or any function `(x, y, *args, **options) -> params`.
    fitted_fn : callable, optional
        `(params, x) -> predictions`; see `fitter`. Leave it out if the fitting function carries its
        own, as `least_squares(model)` does.
    **scores : callable
        Each keyword is the name of a score in the result. Its value is one of `r2`, `adjusted_r2`,
        `rmse`, `mae`, `deviance`, `aic`, `aicc` and `bic`, or your own function of the shape
        `score(curve)(x, y, weights=None) -> float`.

    Returns
    -------
    Fitter
        Call it as `(x, y, *args, **options)` to get a `Fit`, which has each score as an attribute
        and in `fit.scores`. Arguments such as pins, `weights`, `yerr` and `nan_policy` work as they
        do for `fitting_fn`, and the weights or errors reach the scores too.

    Raises
    ------
    ValueError
        If a score has the name of an attribute of `Fit`, such as `rss`.

    Notes
    -----
    Scores are of your own data and weights. So `robust(with_scores(f, ...))` runs as
    `with_scores(robust(f), ...)`, and likewise for `transformed` and our other operators that
    adjust the data. Around an operator of yours that leaves rows out, the scores are of all the
    rows, while `rss` is of those that it kept. Inside it, both are of those that it kept.

    Under `yerr`, your score gets `weights = 1 / yerr**2`, unless it takes `yerr` itself. One that
    takes neither is refused on a weighted fit.

    `streamed` and Dask arrays keep only sums of squares, so they refuse `mae` and scores of your
    own. Under `shared=`, `aic`, `aicc` and `bic` are those of the one global fit.

    Examples
    --------
    >>> from fitops import linear_fit, mae, r2
    >>> x, y = [0, 1, 2, 3], [1, 2, 4, 5]
    >>> with_scores(linear_fit, r2=r2, mae=mae)(x, y)
    Fit(intercept=0.9, slope=1.4, r2=0.98, mae=0.2)
    >>> def worst(curve):
    ...     return lambda x, y: abs(y - curve(x)).max()
    >>> round(with_scores(linear_fit, worst=worst)(x, y).worst, 6)
    0.3
    """
    solution = fit(batch).measured(batch)
    remeasured = on_given_data(solution, batch)
    if remeasured is not solution:
        solution = solution._replace(status=remeasured.status, causes=remeasured.causes)
    values = {**solution.scores}
    # This operator fits only once, so it is given a Refit only under shared=.
    joined = partial(_as_one_fit, fit, remeasured) if type(fit) is Refit else None
    for name, score in scores.items():
        values[name] = score_of(score, batch, remeasured, joined)
    return solution.scored(values)


def _as_one_fit(
    fit: Refit, solution: Solution, sums: Sums, likelihood: Likelihood
) -> tuple[Sums, Likelihood]:
    """Under `shared=`, the sums and likelihood of the global fit, for an information criterion.

    They are totals over all the usable members, in every batch. Each member's `dof` is already the
    global fit's, so the number of parameters is the total of rows less that.
    """
    deviance, constant, scatter = likelihood
    columns = [sums.n, solution.dof, deviance, constant, np.nan if scatter is None else scatter]
    table = np.where(across(solution.usable), side_by_side(columns, solution.size), 0)
    n, dof, deviances, constants, scatters = fit.pooled(table).reshape(-1, len(columns)).T
    total = Likelihood(
        deviances.sum(), constants.sum(), None if scatter is None else norm(scatters)
    )
    return Sums(n.sum(), n.sum() - dof.max()), total


def on_given_data(solution: Solution, batch: Batch) -> Solution:
    """The solution with its sums taken on this batch, whatever data it was fitted to."""
    stale = solution.rows.altered or solution.sums.residual_norm is None
    return solution.remeasured(batch) if stale else solution


def score_of(
    score: AnyScore, batch: Batch, solution: Solution, joined: Join | None = None
) -> Entry:
    """A score for each member of a solution whose sums are of this batch.

    Ours are worked out for all members at once. A user's is called for each usable member, and is
    NaN for the others. `joined` totals the sums of members that are one global fit.
    """
    if type(score) is Score:
        return score.of(solution.sums, batch, solution.predict, solution, joined)
    values = np.full(batch.size, np.nan)
    for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
        scorer = score(Fit(solution.take(slice(member, member + 1))))
        x, y, as_table = as_given(one := batch.take(slice(member, member + 1)))
        values[member] = scorer(x, y, **valmap(as_table, _weighting_for(scorer, score, one)))
    return values


def _weighting_for(scorer: Callable[..., object], score: AnyScore, one: Batch) -> dict[str, Array]:
    """The keywords that give a user's scorer the noise of `one`, a batch of one member.

    It gets the noise as the caller gave it if it names that keyword, and otherwise as `weights`.
    """
    weights = one.noise.weights()
    if weights is None:
        return {}
    arguments = signature_of(scorer).parameters
    if one.weighting in arguments:
        return one.noise.as_options(0)
    if "weights" in arguments or any(a.kind is a.VAR_KEYWORD for a in arguments.values()):
        return {"weights": weights[0].copy()}
    raise TypeError(
        f"The score {show(score)} takes no weights, so it cannot score a weighted fit. "
        "Give it the shape score(curve)(x, y, weights=None)."
    )
