"""Fit any model by iteration: set up the problem, and turn its outcome into a solution."""

from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from fitops.data.batch import FORM_IN_HAND, Batch
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.parameters import ParameterMap
from fitops.models.base import Model
from fitops.models.finished import finished_model
from fitops.models.formula import Formula
from fitops.results.solutions.solution import (
    Solution,
    Structure,
    Sums,
    domain_of,
    total_and_weight_norms,
)
from fitops.solvers.calculus.edges import possible_edges
from fitops.solvers.calculus.evaluators import Evaluator, Traced
from fitops.solvers.calculus.probing import examined
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.evidence import FALSE_ALARMS, Null, null_of, patterned
from fitops.solvers.search.solving import Finding, relocate, solve
from fitops.solvers.search.views import sample
from fitops.support.arrays import Array, Entry, are_bounded, filled, of_member, side_by_side, some
from fitops.support.errors import (
    AT_BOUND,
    INVALID_DATA,
    NO_SIGNAL,
    NOT_CONVERGED,
    OK,
    UNDETERMINED,
    listed,
)

_FAR, _EXTREME = 3.0, 1e30  # x's distance from 0, in ranges; an amplitude's ratio to y


class NonlinearFit(NamedTuple):
    """A model, set up for one call."""

    model: Model
    parameters: ParameterMap
    linear: bool  # in all its parameters, so that only bounds or sharing bring it here

    def problem(self, batch: Batch, start: Array, evaluator: Evaluator | None = None) -> Problem:
        if (common := batch.with_common_x()) is not batch:
            batch, evaluator = common, None  # so that the members share one search
        evaluator = evaluator or self.parameters.bind(self.model, batch)
        lower, upper = self.parameters.free_limits
        if isinstance(evaluator, Traced):
            couplings = evaluator.program.couplings
        else:
            evaluator, couplings = examined(evaluator, start[0], lower, upper)
        smooth = isinstance(evaluator, Traced) and evaluator.program.smooth
        data, slack = (batch.x, batch.y, batch.noise.roots()), batch.hints.slack * smooth
        return Problem(evaluator, *data, lower, upper, couplings, batch.noise.absolute, slack)

    def fit(self, batch: Batch, start: Array, warm: bool, evaluator: Evaluator | None) -> Solution:
        norms = total_and_weight_norms(batch)
        problem = self.problem(batch, start, evaluator)
        guess = self._guess if self.model.guess else None
        null = null_of(problem, np.asarray(norms[0]).reshape(-1))
        finding = solve(problem, start, null, guess, warm)
        if (params := self._in_form(batch, finding.outcome.params)) is not None:
            relocate(problem, finding.outcome, params, null)
        return self.solution(batch, problem, finding, null, norms)

    def _in_form(self, batch: Batch, params: Array) -> Array | None:
        """As the model reports them; or, in a resample, as the first fit had them."""
        form, names = batch.hints.form or FORM_IN_HAND.get(), self.parameters.free_names
        if form and form.keys() >= set(names):
            return (
                None
                if batch.hints.warm
                else side_by_side([form[name] for name in names], batch.size)
            )
        if type(self.model) is Formula:  # which has no form of its own to report
            return None
        return self.parameters.canonical(self.model, batch, params)

    def _guess(self, problem: Problem) -> Array:
        assert self.model.guess
        small = sample(problem, 2048)
        order = np.argsort(small.x, axis=1, kind="stable")
        guessed = self.model.guess(
            *(np.take_along_axis(a, order, axis=1) for a in (small.x, small.y))
        )
        table = side_by_side(
            [guessed.get(name, 0.0) for name in self.parameters.free_names], problem.size
        )
        return small.with_linear_solved(np.clip(table, problem.lower, problem.upper))

    def solution(
        self,
        batch: Batch,
        problem: Problem,
        finding: Finding,
        null: Null,
        norms: tuple[Entry, Entry],
    ) -> Solution:
        """`norms` are the batch's `total_and_weight_norms`."""
        outcome = finding.outcome
        sums = Sums(batch.n, self.parameters.n_free, batch.weighting, outcome.residual_norm, *norms)
        params = self.parameters.expanded(outcome.params)
        known = outcome.cov_factor
        if some(outcome.status):
            known = np.where((outcome.status == OK)[:, None, None], known, np.nan)
        cov_factor = self.parameters.expanded_factor(outcome.params, known)
        pointwise = problem.model.pointwise
        model = finished_model(self.model, batch.columns, pointwise)
        curves = NonlinearCurves(model, batch.columns, params, cov_factor, pointwise)
        if not model.is_fixed and model.state() is None:
            # The member that is fitted best has the most of the model in its curve.
            misfit = filled(outcome.residual_norm / norms[0], batch.size)
            best = np.lexsort((misfit, outcome.status != OK))[0]
            x = of_member((batch.origin.full_x or batch).x, best)
            curves.take_fingerprint(x, side_by_side(params, batch.size)[best])
        named = dict(zip(self.parameters.names, params))
        bounds = dict(zip(self.parameters.free_names, zip(*self.parameters.free_limits)))
        has_edges = bool(possible_edges(problem.model))
        structure = Structure(bounds, iterative=not self.linear, has_edges=has_edges)
        solution = Solution(
            batch.size, named, curves, sums, OK, domain_of(batch), structure=structure
        )
        solution = self._with_statuses(solution, problem, finding, null)
        return self._with_ties_checked(solution) if self.parameters.ties else solution

    def _with_ties_checked(self, solution: Solution) -> Solution:
        """The solver keeps only the free parameters within their bounds."""
        (names, _, (lower, upper), _), table = self.parameters, solution.table()
        outside = (table < lower) | (table > upper)

        def explain(member: int) -> str:
            guilty = listed(compress(names, outside[member]))
            return f"A tie puts {guilty} out of bounds. Bound what it is tied to."

        failed = outside.any(axis=1) & (solution.status <= AT_BOUND)
        return solution.overruled(failed, NOT_CONVERGED, explain)

    def _can_lack_signal(self, problem: Problem) -> bool:
        found_linear = not self.parameters.pins and not problem.nonlinear
        return not (self.linear or found_linear)

    def _named(self, flags: Array) -> str:
        return listed(compress(self.parameters.free_names, flags))

    def _failure(self, problem: Problem, outcome: Outcome, i: int) -> str:
        suspects, shift = self._named(outcome.suspects[i]), _shift_advice(problem, outcome, i)
        if outcome.residual_norm[i] == np.inf:
            return (
                f"{self.model} is not finite at the start, nor at any other start that was "
                f"tried. Check that it is defined at every x, or give start=.{shift}"
            )
        if outcome.status[i] == UNDETERMINED:
            return (
                f"The data cannot determine {suspects}: other values fit as "
                f"well. Pin or bound one, or use a simpler model.{shift}"
            )
        return (
            f"The fit of {suspects} did not converge: the search found no optimum, and the best "
            f"values may be infinite. Give start= or bounds=, or use another model.{shift}"
        )

    def _with_statuses(
        self, solution: Solution, problem: Problem, finding: Finding, null: Null
    ) -> Solution:
        outcome, chance = finding

        def no_signal(i: int) -> str:
            rival = "a constant" if null.constant else "its linear terms alone"
            return (
                f"No signal: {self.model} fits no better than {rival}, but for what noise would "
                f"gain (p = {min(chance[i], 1):.2g}, above {FALSE_ALARMS:g}), so its parameters "
                f"mean little.{_shift_advice(problem, outcome, i)}"
            )

        quiet = chance > FALSE_ALARMS
        if not (some(outcome.status) or some(quiet) or are_bounded(*self.parameters.limits)):
            return solution
        quiet &= (outcome.residual_norm < np.inf) & self._can_lack_signal(problem)
        if some(quiet) and _is_far(problem.x):
            quiet &= ~_is_out_of_reach(problem, outcome, quiet & (outcome.status != OK))
        on_bound = problem.on_bound(outcome.params)
        bad_pin = ~np.isfinite(sum(self.parameters.pins.values(), np.float64(0)))
        failed = np.where(outcome.status == UNDETERMINED, UNDETERMINED, NOT_CONVERGED)
        unsettled, bounded = (outcome.status != OK) & ~quiet, on_bound.any(axis=1)
        return (
            solution.marked(bad_pin, INVALID_DATA, lambda i: "A pin is not finite.")
            .marked(unsettled, failed, partial(self._failure, problem, outcome))
            .marked(bounded, AT_BOUND, lambda i: f"On a bound: {self._named(on_bound[i])}.")
            .marked(quiet, NO_SIGNAL, no_signal)
        )


def _is_far(x: Array) -> bool:
    return some(np.abs(x).min(axis=1) > _FAR * np.ptp(x, axis=1))


def _is_out_of_reach(problem: Problem, outcome: Outcome, asked: Array) -> Array:
    """Whether a signal is there, and it is the amplitude that cannot follow it."""
    found = np.zeros(problem.size, bool)
    for i in np.flatnonzero(asked).tolist():
        if _shift_advice(problem, outcome, i):
            found[i] = patterned(problem.member(i), outcome.params[i, None])[0]
    return found


def _shift_advice(problem: Problem, outcome: Outcome, member: int) -> str:
    """An exponential far from x = 0 needs an amplitude that no float can hold."""
    sizes = np.abs(outcome.params[member])
    scale = np.abs(problem.y[member]).max()
    extreme = ((sizes > _EXTREME * scale) | (sizes < scale / _EXTREME)) & (sizes != 0)
    if not (
        _is_far(of_member(problem.x, member)[None])
        and (extreme.any() or outcome.residual_norm[member] == np.inf)
    ):
        return ""
    return (
        " x is far from its origin, where an amplitude may leave the range of float64: "
        "shift x, as in x - x.min()."
    )
