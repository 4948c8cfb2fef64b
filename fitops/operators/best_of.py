"""`best_of`: model selection, by an information criterion or by cross-validation.

Every candidate is fitted to the same rows, and each member (one fit of the batch) takes the
solution of the candidate with the best criterion. Criteria are worked out on the caller's data, so
candidates that were fitted in different units can be compared. Robust candidates have no Gaussian
likelihood, so twice their robust loss takes the place of −2 log L.

It takes several fitters, where `nested_by` allows one, so `BestOf` implements the protocol of a
composite fitter itself. `ranking.py` builds the table of candidates that the result carries.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from toolz import concat

from fitops.composing.applied import Spread, same_settings
from fitops.composing.attempts import attempt, member_by_member
from fitops.composing.ladder import Composite, Rung
from fitops.composing.operator import lift
from fitops.composing.protocol import Fitter, FittingFunction, Traits
from fitops.composing.refitting.losses import read_loss, total_losses
from fitops.composing.scoring import on_given_data, score_of
from fitops.data.batch import Batch
from fitops.operators.cross_validated import cross_validated
from fitops.operators.ranking import with_ranking
from fitops.results.scores import AnyScore, Penalty, Score, aicc
from fitops.results.solutions.assembly import all_names, assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, side_by_side
from fitops.support.errors import INVALID_DATA, NO_SIGNAL, require_callable
from fitops.support.expression import show, show_call

Criterion: TypeAlias = AnyScore | Literal["cv_r2"]
_NO_LIKELIHOOD = (
    "A transform of y has no slope at some y, as np.sqrt has none at 0, so that candidate has no "
    'likelihood. Use criterion="cv_r2", or share the transform: transformed(best_of(f, g), y=...).'
)


@overload
def best_of(*, criterion: Criterion = aicc) -> Callable[..., Fitter]: ...
@overload
def best_of(
    first: FittingFunction, /, *others: FittingFunction, criterion: Criterion = aicc
) -> Fitter: ...
def best_of(*fitters: FittingFunction, criterion: Criterion = aicc) -> Callable[..., object]:
    """Make a fitter that fits several candidates to the same data, and keeps the best.

    Use it to choose a model, such as the degree of a polynomial or the number of peaks. Given no
    fitters, as in `best_of(criterion=bic)`, it returns a function that waits for them.

    Parameters
    ----------
    *fitters : callable
        The candidates, such as `linear_fit` or `least_squares(model)`. A plain function that
        returns only parameters must be paired with its curve: `fitter(fitting_fn, fitted_fn)`.
    criterion : score or "cv_r2", default `aicc`
        `aicc`, `aic`, `bic` or another score, of which the lowest wins. With "cv_r2" the highest
        cross-validated R² wins, on five shuffled folds unless a candidate is `cross_validated` on
        folds of its own. A tie goes to the candidate with fewer free parameters.

    Returns
    -------
    Fitter
        Call it with `(x, y, **options)`; the options go to every candidate. It gives the winner's
        `Fit`, with two more attributes. `winner` is its position among the `fitters`, from 0.
        `ranking` lists every candidate, best first and failed ones last, each as a named tuple
        `(position, fitter, criterion, status, reason)`.

    Raises
    ------
    ValueError
        If the criterion is R², which rewards every added parameter.
    TypeError
        If the candidates mix robust and ordinary fits, or differ in their loss, their kind of
        noise, or in weights given to them beforehand, as by `partial`. Some of this shows only in
        the call.
    FitError
        From the call, if every candidate fails, or if there are too few points to rank any.

    See Also
    --------
    compare : A significance test of two nested models.

    Notes
    -----
    The winner's errors take no account of its having been chosen. Under `each` and its kin, every
    fit has its own winner. A parameter that its winner lacks is NaN, and `winner` is −1 where
    every candidate failed.

    Candidates are judged on all your rows, so an operator that leaves rows out belongs around
    `best_of`. They may be fitted in different units, as `f` and `transformed(g, y=...)` are: `aic`,
    `aicc` and `bic` allow for that. But if a transform has no derivative at some y, as `np.sqrt`
    has none at 0, those are NaN and the choice is refused.

    A Gaussian criterion would see only the outliers, so for `robust` candidates the robust loss
    takes the place of the negative log likelihood. It is measured in one scale of residuals for
    all: the smallest that any candidate found.

    Examples
    --------
    >>> from fitops import best_of, least_squares, polynomial
    >>> choose = best_of(*(least_squares(polynomial(degree)) for degree in range(4)))
    >>> fit = choose(range(9), [0.2, 0.9, 4.1, 8.8, 16.3, 24.9, 36.0, 49.2, 63.9])
    >>> fit.winner
    2
    >>> [candidate.position for candidate in fit.ranking]
    [2, 3, 1, 0]
    """
    if criterion != "cv_r2":
        require_callable('Unless it is "cv_r2", criterion', criterion)
    if isinstance(criterion, Score) and criterion.rewards_complexity:
        raise ValueError(
            f"{show(criterion)} cannot choose a model: R² rewards every added "
            'parameter. Use aicc, aic, bic or "cv_r2".'
        )
    if not fitters:
        return partial(best_of, criterion=criterion)
    if any(isinstance(fitter, Spread) for fitter in fitters):
        return _inside_spreads(fitters, criterion)
    chooser = BestOf(tuple(lift(fitter, "best_of") for fitter in fitters), criterion)
    if not chooser.traits.black_box:  # what a user's code minimises shows only in its result
        chooser.common_loss({candidate.traits.loss for candidate in chooser.candidates})
    if not all(same_settings(part.defaults, chooser.defaults) for part in chooser.candidates):
        raise TypeError(
            "The candidates must see the same rows. Pass weights, yerr and "
            "nan_policy to best_of's own call."
        )
    return chooser


def _inside_spreads(spreads: tuple[Any, ...], criterion: Criterion) -> Callable[..., object]:
    """Turn `best_of(each(f), each(g))` into `each(best_of(f, g))`, and so for `each`'s kin."""
    first = next(spread for spread in spreads if isinstance(spread, Spread))
    if not all(isinstance(s, Spread) and replace(s, inner=first.inner) == first for s in spreads):
        raise TypeError("The candidates must make the same many fits: each(best_of(f, g)).")
    spread: Callable[..., object] = first.rebuilt(
        lambda _: best_of(*(s.inner for s in spreads), criterion=criterion)
    )
    return spread


@dataclass(frozen=True, repr=False)
class BestOf(Composite):
    """The fitter that `best_of` returns."""

    candidates: tuple[Fitter, ...]
    criterion: Criterion

    def __repr__(self) -> str:
        settings = {} if self.criterion is aicc else {"criterion": self.criterion}
        return show_call("best_of", *self.candidates, **settings)

    def __reduce__(self) -> tuple[object, ...]:
        return BestOf, (self.candidates, self.criterion)

    @property
    def rung(self) -> Rung:
        # A choice by cv_r2 adds that score to its result, so it nests where the scores do.
        return Rung.SCORES if self.criterion == "cv_r2" else Rung.CHOICE

    @property
    def parts(self) -> tuple[Fitter, ...]:
        return self.candidates

    def rebuilt(self, change: Callable[[Fitter], Fitter]) -> Fitter:
        return best_of(*map(change, self.candidates), criterion=self.criterion)

    @property
    def defaults(self) -> Mapping[str, object]:  # type: ignore[override]
        return self.candidates[0].defaults

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        parts = [candidate.traits for candidate in self.candidates]
        return Traits(
            takes_weights=all(traits.takes_weights for traits in parts),
            reads_all_x=any(traits.reads_all_x for traits in parts),
            black_box=any(traits.black_box for traits in parts),
            may_share_state=any(traits.may_share_state for traits in parts),
            loss=parts[0].loss,
            draws=max(traits.draws for traits in parts),
        )

    def has_outputs(self, batch: Batch) -> bool:
        return any(candidate.has_outputs(batch) for candidate in self.candidates)

    def common_loss(self, losses: set[object]) -> object:
        """The robust loss by which the candidates are to be ranked, or None if there is none.

        `losses` are the candidates' own, with None for an ordinary fit. It raises if they differ,
        or if the criterion has no penalty to add to the loss. Cross-validation needs neither.
        """
        if self.criterion == "cv_r2":
            return None
        loss, *others = losses or {None}
        if others:
            raise TypeError(
                "best_of cannot compare robust and ordinary fits, or different losses. "
                "Make them alike: best_of(robust(f), robust(g))."
            )
        if loss and not (isinstance(self.criterion, Score) and self.criterion.penalty):
            raise TypeError(
                "Robust candidates are ranked by their loss, with the penalty of aicc, aic or bic."
            )
        return loss

    def _fit(self, batch: Batch) -> Solution:
        return member_by_member(self, self._choose, batch)

    def _choose(self, batch: Batch) -> Solution:
        """Fit every candidate, and give each member its winner's solution and the ranking."""
        batch = batch.with_hints(warm=None)  # two models may use one name for different things
        solutions = [self._fitted(candidate, batch) for candidate in self.candidates]
        families = {solution.minimized.family for solution in solutions if np.any(solution.usable)}
        if len(families) > 1:
            raise TypeError("The candidates must have one kind of noise: poisson(best_of(f, g)).")
        judged = [on_given_data(solution, batch) for solution in solutions]
        # From `failed` to `order`, the arrays have shape (members, candidates).
        failed = side_by_side([s.status for s in judged], batch.size) > NO_SIGNAL
        values = np.where(failed, np.nan, side_by_side(self._criteria(batch, judged), batch.size))
        costs = -values if self.criterion == "cv_r2" else values
        free = side_by_side([s.sums.free for s in solutions], batch.size)
        order = np.lexsort((free, costs, failed), axis=1)  # a tie goes to the simpler model
        parts = [
            (members, solution.self_contained().take(members))
            for i, solution in enumerate(solutions)
            if len(members := np.flatnonzero(order[:, 0] == i))
        ]
        chosen = assemble(parts, batch.size, all_names(solutions))
        # The result has every candidate's scores, with NaN for those that no winner has.
        scores = {**dict.fromkeys(concat(s.scores for s in solutions), np.nan), **chosen.scores}
        chosen = chosen._replace(scores=scores).with_error(None)
        # A candidate that was fitted but cannot be ranked must not lose without a word.
        in_other_units = ["y" in solution.curves.transformed for solution in solutions]
        no_likelihood = (np.isnan(values) & ~failed & in_other_units).any(axis=1)
        no_likelihood &= self.criterion != "cv_r2"
        chosen = chosen.marked(no_likelihood, INVALID_DATA, lambda _: _NO_LIKELIHOOD)
        return with_ranking(chosen, self.candidates, judged, values, order, show(self.criterion))

    def _fitted(self, candidate: Fitter, batch: Batch) -> Solution:
        """One candidate's solution, with `cv_r2` if that is needed. A failure becomes a status."""
        solution = attempt(candidate.fit, batch)
        if self.criterion == "cv_r2" and "cv_r2" not in solution.scores:
            solution = attempt(cross_validated(candidate).fit, batch)
        return solution.measured(batch)

    def _criteria(self, batch: Batch, solutions: list[Solution]) -> Sequence[Entry]:
        """For each candidate, the value of the criterion for every member."""
        criterion = self.criterion
        if isinstance(criterion, str):
            return [solution.scores.get(criterion, np.nan) for solution in solutions]
        loss = self.common_loss({s.minimized.loss for s in solutions if np.any(s.usable)})
        if loss and isinstance(criterion, Score) and criterion.penalty:
            return _robust_criteria(batch, solutions, loss, criterion.penalty)
        return [score_of(criterion, batch, s) if np.any(s.usable) else np.nan for s in solutions]


def _robust_criteria(
    batch: Batch, solutions: list[Solution], loss: object, penalty: Penalty
) -> list[Array]:
    """For each candidate, twice its robust loss plus the penalty, in shape (members,).

    All the losses are taken at the least of the candidates' scales, since at its own scale a poor
    fit would look as good as any. The penalty counts that scale as one more parameter.
    """
    if not batch.n:
        return [np.full(1, np.nan)] * len(solutions)
    losses = total_losses(read_loss(loss), batch, solutions)
    return [
        2 * total + penalty(solution.sums.free + 1, batch.n)
        for total, solution in zip(losses, solutions)
    ]
