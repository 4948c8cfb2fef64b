"""`best_of`: fit several candidates to the same rows, and keep the best."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from toolz import concat, dissoc, unique

from fitops.arrays import Array, filled, side_by_side
from fitops.assembly import assemble
from fitops.batch import Batch
from fitops.curves import predictions
from fitops.errors import NO_SIGNAL, STATUSES, TOO_FEW_POINTS, require_callable
from fitops.expression import show, show_call
from fitops.lifting.lift import lift, predicting
from fitops.many.spreading import attempt
from fitops.operators.losses import LOSSES, scale_of
from fitops.operators.robust import Robust
from fitops.operators.scored import score_of
from fitops.protocol import Fitter
from fitops.scores import Score, aicc, rule_of
from fitops.solution import Solution


def best_of(*fitters: Callable[..., Any], criterion: Score = aicc) -> Fitter:
    """The candidate with the lowest `criterion`, judged in the original units of y.

    The result is the winner's `Fit`, with `.winner` (its position) and `.ranking` (every
    candidate, best first, the failed ones last).

    >>> from fitops import least_squares, polynomial
    >>> choose = best_of(*(least_squares(polynomial(degree)) for degree in range(4)))
    >>> choose(range(9), [0.2, 0.9, 4.1, 8.8, 16.3, 24.9, 36.0, 49.2, 63.9]).winner
    2
    """
    if not fitters:
        raise TypeError("best_of needs at least one fitter to choose from.")
    require_callable("criterion", criterion)
    rule = rule_of(criterion)
    if rule and rule.rewards_complexity:
        raise ValueError(
            f"{show(criterion)} cannot choose a model: R² rewards every added "
            "parameter. Use aicc, aic or bic."
        )
    candidates = tuple(predicting(lift(fitter, "best_of"), "best_of") for fitter in fitters)
    losses = {_loss_of(candidate) for candidate in candidates}
    if len(losses) > 1:
        raise TypeError(
            "best_of cannot compare robust and ordinary fits, or different losses. "
            "Make them alike: best_of(robust(f), robust(g))."
        )
    if losses != {None} and not (rule and rule.penalty):
        raise TypeError(
            "Robust candidates are ranked by their loss, with the penalty of aicc, aic or bic."
        )
    if any(
        not _same(candidate.gate_defaults, candidates[0].gate_defaults) for candidate in candidates
    ):
        raise TypeError(
            "The candidates must see the same rows. Pass weights, yerr and "
            "nan_policy to best_of's own call."
        )
    return BestOf(candidates, criterion)


def _loss_of(candidate: Fitter) -> str | None:
    return next((part.loss for part in candidate.nested() if isinstance(part, Robust)), None)


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[key], second[key]) for key in first
    )


@dataclass(frozen=True, repr=False)
class BestOf(Fitter):
    stage = "choose"
    candidates: tuple[Fitter, ...]
    criterion: Score

    def __repr__(self) -> str:
        return show_call(
            "best_of",
            *self.candidates,
            **({} if self.criterion is aicc else {"criterion": self.criterion}),
        )

    @property
    def gate_defaults(self) -> Mapping[str, Any]:
        return self.candidates[0].gate_defaults

    def nested(self) -> Iterator[Fitter]:
        yield self
        yield from concat(candidate.nested() for candidate in self.candidates)

    def fit(self, batch: Batch) -> Solution:
        batch = batch._replace(warm={})  # two models may use one name for different things
        solutions = [attempt(candidate.solve, batch) for candidate in self.candidates]
        statuses = side_by_side([s.status for s in solutions], batch.size).astype(int)
        failed = statuses > NO_SIGNAL
        values = np.where(
            failed, np.nan, side_by_side(self._criteria(batch, solutions), batch.size)
        )
        free = side_by_side([s.sums.free for s in solutions], batch.size)
        order = np.lexsort((free, values, failed), axis=1)  # a tie goes to the simpler model
        winner = order[:, 0]
        parts = [
            (
                members,
                solution._replace(scale=solution.error_scale()).take(members, len(members)),
            )
            for i, solution in enumerate(solutions)
            if len(members := np.flatnonzero(winner == i))
        ]
        own_names = np.fromiter((tuple(s.params) for s in solutions), object)
        reasons = np.stack([filled(s.details.get("reason"), batch.size) for s in solutions], axis=1)
        chosen = assemble(parts, batch.size, list(unique(concat(own_names)))).detailed(
            winner=winner,
            order=order,
            criteria=values,
            statuses=statuses,
            reasons=reasons,
            own_names=own_names[winner],
            candidates=tuple(map(repr, self.candidates)),
        )
        scores = dict.fromkeys(concat(s.scores for s in solutions), np.nan) | chosen.scores
        chosen = chosen._replace(scores=scores, details=dissoc(chosen.details, "error"))
        return self._with_failures(chosen, failed, values)

    def _criteria(self, batch: Batch, solutions: list[Solution]) -> list[Any]:
        if loss := _loss_of(self):
            return self._robust_criteria(batch, solutions, loss)
        return [
            score_of(self.criterion, batch, s) if np.any(s.usable) else np.nan for s in solutions
        ]

    def _robust_criteria(self, batch: Batch, solutions: list[Solution], loss: str) -> list[Any]:
        """Twice the robust loss, at the least of the candidates' scales, plus the penalty."""
        rule = rule_of(self.criterion)
        assert rule
        assert rule.penalty
        residuals = {
            i: batch.weighted(batch.y - predictions(s.curves, batch))
            for i, s in enumerate(solutions)
            if np.any(s.usable)
        }
        scales = [
            np.where(solutions[i].usable, scale_of(batch, r), np.nan) for i, r in residuals.items()
        ]
        scale = np.fmin.reduce([np.full(batch.size, np.nan), *scales])[:, None]
        return [
            2 * LOSSES[loss].rho(residuals[i] / scale).sum(axis=1)
            + rule.penalty(s.sums.free + 1, batch.n)
            if i in residuals
            else np.nan
            for i, s in enumerate(solutions)
        ]

    def _with_failures(self, chosen: Solution, failed: Array, values: Array) -> Solution:
        def all_failed(member: int) -> str:
            lines = zip(
                self.candidates,
                chosen.details["statuses"][member],
                chosen.details["reasons"][member],
            )
            return "Every candidate failed. " + " ".join(
                f"{c}: {why or STATUSES[status]}" for c, status, why in lines
            )

        lost = failed.all(axis=1)
        unranked = ~lost & ~(values < np.inf).any(axis=1) & ((~failed).sum(axis=1) > 1)
        return (
            chosen._replace(status=np.where(lost, 0, chosen.status))
            .marked(lost, chosen.status, all_failed)
            .marked(
                unranked,
                TOO_FEW_POINTS,
                lambda _: (
                    f"There are too few points for {show(self.criterion)} to rank any candidate."
                ),
            )
        )
