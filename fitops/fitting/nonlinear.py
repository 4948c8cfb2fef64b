"""Fit any model by iteration: set up the problem, and turn its outcome into a solution."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, entries_of, side_by_side, some
from fitops.batch import Batch
from fitops.calculus.evaluators import Evaluator, Traced, bind
from fitops.calculus.probing import examined
from fitops.errors import AT_BOUND, INVALID_DATA, NO_SIGNAL, NOT_CONVERGED, OK, UNDETERMINED, listed
from fitops.fitting.model_curves import NonlinearCurves
from fitops.fitting.options import Limits
from fitops.iterative.polish import SIGNAL_F, Outcome, signal
from fitops.iterative.problem import Problem
from fitops.models.base import Model
from fitops.models.formula import Formula
from fitops.search import stages
from fitops.search.starts import sample
from fitops.solution import Solution, Sums, domain_of, total_and_weight_norms

_WARNING_FILTERS = threading.RLock()


class NonlinearFit(NamedTuple):
    """A model, set up for one call."""

    model: Model
    names: tuple[str, ...]
    pins: Mapping[int, Entry]
    limits: Limits
    linear: bool  # in all its parameters, so that only bounds or sharing bring it here

    @property
    def free(self) -> list[int]:
        return [j for j in range(len(self.names)) if j not in self.pins]

    def problem(self, batch: Batch, start: Array, evaluator: Evaluator | None = None) -> Problem:
        x = batch.x
        if len(x) > 1 and (x[-1] == x[0]).all() and (x == x[:1]).all():
            x = x[:1]  # so that the members share one search
        if evaluator is None or x is not batch.x:
            evaluator = bind(self.model.signature(batch.columns), x, self.pins)
        lower, upper = (tuple(side[j] for j in self.free) for side in self.limits)
        if isinstance(evaluator, Traced):
            linear = evaluator.program.linear
        else:
            evaluator, linear = examined(evaluator, start[0], lower, upper)
        return Problem(evaluator, x, batch.y, batch.root_weights(), lower, upper, linear)

    def fit(self, batch: Batch, start: Array, warm: bool, evaluator: Evaluator | None) -> Solution:
        total_norm, weight_norm = total_and_weight_norms(batch)
        total_norms = np.atleast_1d(total_norm)
        with quiet_trials(evaluator):
            problem = self.problem(batch, start, evaluator)
            guess = self._guess if self.model.guess else None
            outcome = stages.solve(problem, start, total_norms, guess, warm)
            if type(self.model) is not Formula:  # which has no form of its own to report
                found = np.flatnonzero(outcome.residual_norm < np.inf)
                canonical = self._canonical(outcome.params, batch)[found]
                stages.relocate(problem, outcome, found, canonical, total_norms)
        sums = Sums(
            batch.n, len(self.free), batch.weighting, outcome.residual_norm, total_norm, weight_norm
        )
        return self.solution(batch, problem, outcome, sums)

    def _guess(self, problem: Problem) -> Array:
        assert self.model.guess
        small = sample(problem, 2048)
        order = np.argsort(small.x, axis=1, kind="stable")
        guessed = self.model.guess(
            *(np.take_along_axis(a, order, axis=1) for a in (small.x, small.y))
        )
        table = side_by_side([guessed.get(self.names[j], 0.0) for j in self.free], problem.size)
        return small.projected(np.clip(table, problem.lower, problem.upper))

    def all_params(self, free_values: Array) -> list[Entry]:
        values = iter(entries_of(free_values))
        return [self.pins[j] if j in self.pins else next(values) for j in range(len(self.names))]

    def _canonical(self, free_values: Array, batch: Batch) -> Array:
        params = side_by_side(self.all_params(free_values), batch.size)
        pinned = list(self.pins)

        def allowed(other: Array) -> Array:
            inside = (other >= self.limits[0]) & (other <= self.limits[1])
            return inside.all(axis=1) & (other[:, pinned] == params[:, pinned]).all(axis=1)

        return self.model.canonical(params, batch.columns, allowed)[:, self.free]

    def solution(self, batch: Batch, problem: Problem, outcome: Outcome, sums: Sums) -> Solution:
        params = self.all_params(outcome.params)
        cov_factor = np.zeros((batch.size, len(self.names), max(1, len(self.free))))
        cov_factor[:, self.free, : len(self.free)] = np.where(
            (outcome.status == OK)[:, None, None], outcome.cov_factor, np.nan
        )
        curves = NonlinearCurves(
            self.model, batch.columns, params, cov_factor, problem.model.pointwise
        )
        solution = Solution(
            batch.size, dict(zip(self.names, params)), curves, sums, domain=domain_of(batch)
        )
        return self._with_statuses(solution, problem, outcome)

    def _can_lack_signal(self, problem: Problem) -> bool:
        found_linear = not self.pins and not problem.nonlinear
        return not (self.linear or found_linear)

    def _with_statuses(self, solution: Solution, problem: Problem, outcome: Outcome) -> Solution:
        def named(flags: Array) -> str:
            return listed(self.names[j] for j, flag in zip(self.free, flags) if flag)

        def failure(i: int) -> str:
            if outcome.residual_norm[i] == np.inf:
                return (
                    f"{self.model} is not finite at the start, nor at any other start that was "
                    "tried. Check that it is defined at every x, or give start=."
                )
            if outcome.status[i] == UNDETERMINED:
                return (
                    f"The data cannot determine {named(outcome.suspects[i])}: other values fit as "
                    "well. Pin or bound one, or use a simpler model."
                )
            return (
                f"The fit of {named(outcome.suspects[i])} did not converge: the best values may be "
                "infinite. Give start= or bounds=, or use another model."
            )

        def no_signal(i: int) -> str:
            return (
                f"No signal: {self.model} fits no better than a constant (F = "
                f"{max(strength[i], 0):.2g}, below {SIGNAL_F:g}), so its parameters mean little."
            )

        strength = signal(problem, outcome.residual_norm, solution.sums.total_norm)
        quiet = (
            (strength < SIGNAL_F)
            & (outcome.residual_norm < np.inf)
            & self._can_lack_signal(problem)
        )
        on_bound = (outcome.params <= problem.lower) | (outcome.params >= problem.upper)
        if not (some(outcome.status) or some(quiet) or some(on_bound)):
            return solution
        bad_pin = ~np.isfinite(sum(self.pins.values(), np.float64(0)))
        failed = np.where(outcome.status == UNDETERMINED, UNDETERMINED, NOT_CONVERGED)
        return (
            solution.marked(bad_pin, INVALID_DATA, lambda i: "A pin is not finite.")
            .marked((outcome.status != OK) & ~quiet, failed, failure)
            .marked(on_bound.any(axis=1), AT_BOUND, lambda i: f"On a bound: {named(on_bound[i])}.")
            .marked(quiet, NO_SIGNAL, no_signal)
        )


@contextmanager
def quiet_trials(evaluator: Evaluator | None) -> Iterator[None]:
    """Silence what a called model's own libraries, such as an ODE solver, say of wild trials."""
    if isinstance(evaluator, Traced):
        yield
        return
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        yield
