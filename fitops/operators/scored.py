"""`with_scores`: report scores after the parameters."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.arrays import Array, Entry, filled
from fitops.batch import Batch
from fitops.curves import predictions
from fitops.errors import require_callable
from fitops.expression import show, show_call
from fitops.lifting.lift import lift, pair, predicting
from fitops.protocol import Fitter, Wrapper
from fitops.results.fit import Fit
from fitops.scores import Score, evaluate, explained_share, rule_of
from fitops.solution import Solution


def with_scores(
    fitting_fn: Callable[..., Any], fitted_fn: Callable[..., Any] | None = None, **scores: Score
) -> Fitter:
    """A fitting function that returns the parameters, then these scores.

    A score has the shape `score(curve)(x, y, weights=None)`. `fitted_fn` may be left out when the
    fitting function carries its own.

    >>> from fitops import linear_fit, mae, r2
    >>> with_scores(linear_fit, r2=r2, mae=mae)([0, 1, 2, 3], [1, 2, 4, 5])
    Fit(intercept=0.9, slope=1.4, r2=0.98, mae=0.2)
    """
    for name, score in scores.items():
        require_callable(f"The score {name}", score)
        if hasattr(Fit, name):
            raise ValueError(
                f"A score cannot be named {name!r}: every Fit has a {name} of its own."
            )
    spelling = "with_r2" if _is_just_r2(scores) else "with_scores"
    given = lift(fitting_fn, spelling)
    return Scored(
        predicting(pair(given, fitted_fn), spelling), given, fitted_fn, tuple(scores.items())
    )


def _is_just_r2(scores: Mapping[str, Score]) -> bool:
    rule = rule_of(scores.get("r2"))
    return len(scores) == 1 and rule is not None and rule.of_sums is explained_share


@dataclass(frozen=True, repr=False)
class Scored(Wrapper):
    stage = "report"
    fitting_fn: Fitter
    fitted_fn: Callable[..., Any] | None
    scores: tuple[tuple[str, Score], ...]

    def __repr__(self) -> str:
        given = [self.fitting_fn] if self.fitted_fn is None else [self.fitting_fn, self.fitted_fn]
        scores = dict(self.scores)
        return (
            show_call("with_r2", *given)
            if _is_just_r2(scores)
            else show_call("with_scores", *given, **scores)
        )

    @property
    def unstreamable(self) -> str | None:
        for name, score in self.scores:
            if not ((rule := rule_of(score)) and rule.of_sums):
                return (
                    f"the score {name} needs every residual, and one pass keeps "
                    "only sums of squares"
                )
        return self.inner.unstreamable

    def solve(self, batch: Batch) -> Solution:
        return self.after(batch, self.inner.fit(batch))  # which leaves it complete

    def after(self, batch: Batch, solution: Solution) -> Solution:
        solution = solution.measured(batch)
        scores = solution.scores.copy()
        for name, score in self.scores:
            scores[name] = score_of(score, batch, solution)
        return solution._replace(scores=scores)


def score_of(score: Score, batch: Batch, solution: Solution) -> Entry:
    """Any score of a measured solution: ours for all members at once, a user's one by one."""
    if rule := rule_of(score):
        return evaluate(rule, solution.sums, batch, lambda: predictions(solution.curves, batch))
    values = np.full(batch.size, np.nan)
    for member in np.flatnonzero(filled(solution.usable, batch.size)).tolist():
        scorer = score(Fit(solution.take(slice(member, member + 1), 1)))
        weighting = _weighting_for(scorer, score, batch.noise.as_options(member))
        values[member] = scorer(batch.given_x(member), batch.y[member].copy(), **weighting)
    return values


def _weighting_for(
    scorer: Callable[..., Any], score: Score, given: dict[str, Array]
) -> dict[str, Array]:
    if not given:
        return given
    arguments = inspect.signature(scorer).parameters
    if "yerr" in given and "yerr" not in arguments:
        given = {"weights": given["yerr"] ** -2}
    if given.keys() <= arguments.keys() or any(a.kind is a.VAR_KEYWORD for a in arguments.values()):
        return given
    raise TypeError(
        f"The score {show(score)} takes no weights, so it cannot score a weighted fit. "
        "Give it the shape score(curve)(x, y, weights=None)."
    )
