"""`with_scores`: report scores after the parameters."""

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
    for name, score in scores.items():
        require_callable(f"The score {name}", score)
        if hasattr(Fit, name):
            raise ValueError(
                f"A score cannot be named {name!r}: every Fit has a {name} of its own."
            )
    return inner if fitted_fn is None else paired(inner, fitted_fn), scores


def _spelled(inner: Fitter, /, fitted_fn: FittedFunction | None = None, **scores: AnyScore) -> str:
    given = [inner] if fitted_fn is None else [inner, fitted_fn]
    if show_call("", **scores) == "(r2=r2)" and isinstance(scores["r2"], Score):
        return show_call("with_r2", *given)
    return show_call("with_scores", *given, **scores)


def _unstreamable(**scores: AnyScore) -> str | None:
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
    """A fitting function that returns the parameters, then these scores.

    A score has the shape `score(curve)(x, y, weights=None)`. `fitted_fn` may be left out when the
    fitting function carries its own.

    >>> from fitops import linear_fit, mae, r2
    >>> with_scores(linear_fit, r2=r2, mae=mae)([0, 1, 2, 3], [1, 2, 4, 5])
    Fit(intercept=0.9, slope=1.4, r2=0.98, mae=0.2)
    """
    solution = fit(batch).measured(batch)
    judged = on_given_data(solution, batch)
    if judged is not solution:
        solution = solution._replace(status=judged.status, causes=judged.causes)
    values = {**solution.scores}
    joined = partial(_as_one_fit, fit, judged) if type(fit) is Refit else None
    for name, score in scores.items():
        values[name] = score_of(score, batch, judged, joined)
    return solution.scored(values)


def _as_one_fit(
    fit: Refit, solution: Solution, sums: Sums, likelihood: Likelihood
) -> tuple[Sums, Likelihood]:
    """Under shared=, the totals over all the curves that have a fit."""
    deviance, constant, scatter = likelihood
    own = [sums.n, solution.dof, deviance, constant, np.nan if scatter is None else scatter]
    table = np.where(across(solution.usable), side_by_side(own, solution.size), 0)
    n, dof, deviances, constants, scatters = fit.pooled(table).reshape(-1, len(own)).T
    total = Likelihood(
        deviances.sum(), constants.sum(), None if scatter is None else norm(scatters)
    )
    return Sums(n.sum(), n.sum() - dof.max()), total


def on_given_data(solution: Solution, batch: Batch) -> Solution:
    """With sums that are of this batch, whatever data it was fitted to."""
    stale = solution.rows.altered or solution.sums.residual_norm is None
    return solution.remeasured(batch) if stale else solution


def score_of(
    score: AnyScore, batch: Batch, solution: Solution, joined: Join | None = None
) -> Entry:
    """Any score of a measured solution: ours for all members at once, a user's one by one."""
    if type(score) is Score:
        return score.of(solution.sums, batch, solution.predict, solution, joined)
    values = np.full(batch.size, np.nan)
    for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
        scorer = score(Fit(solution.take(slice(member, member + 1))))
        x, y, table = as_given(one := batch.take(slice(member, member + 1)))
        values[member] = scorer(x, y, **valmap(table, _weighting_for(scorer, score, one)))
    return values


def _weighting_for(scorer: Callable[..., object], score: AnyScore, one: Batch) -> dict[str, Array]:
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
