"""Fit any model by iteration: pose the problem, search it, and turn the result into a solution.

`NonlinearFit.fit` binds the model to a batch as a `Problem` in the free parameters, and gives that
to `solvers/search`, which finds starts and polishes them. The rest of this file restores the pinned
and tied parameters, and gives each member a status and a message.

The *null* is the fit without the nonlinear terms: a constant, plus any wholly linear terms. A
member has `no_signal` if noise alone would too often gain as much over the null as it did.
"""

from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from fitops.data.batch import CURRENT_FORM, Batch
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
from fitops.solvers.calculus.probing import probe_model
from fitops.solvers.iterative.polish import Outcome
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.evidence import SIGNIFICANCE_LEVEL, Null, leaves_pattern, null_of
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

# A message advises shifting x if x lies over `_FAR` times its range from 0, and a parameter is
# `_EXTREME` times larger or smaller than y. Lower values would give that advice where it is no
# help, and higher ones would withhold it where it is.
_FAR, _EXTREME = 3.0, 1e30
# The most rows that a model's own guess is made from. More take longer; fewer may miss a peak.
_GUESS_ROWS = 2048


class NonlinearFit(NamedTuple):
    """A model with the pins, ties and bounds of one call, ready to be fitted by iteration."""

    model: Model
    parameters: ParameterMap
    linear: bool  # whether the model is linear, and is here only for bounds, ties or the like

    def problem(self, batch: Batch, start: Array, evaluator: Evaluator | None = None) -> Problem:
        """Pose the batch as a problem in the free parameters.

        `evaluator` is the model already bound to the batch's x, if the caller has it. A model that
        cannot be traced is probed, near `start`, to find which parameters it is linear in.
        """
        if (common := batch.with_common_x()) is not batch:
            # Bind the model again to the one copy of x, so that the members share one search.
            batch, evaluator = common, None
        evaluator = evaluator or self.parameters.bind(self.model, batch)
        lower, upper = self.parameters.free_limits
        if isinstance(evaluator, Traced):
            couplings = evaluator.program.couplings
        else:
            evaluator, couplings = probe_model(evaluator, start[0], lower, upper)
        # A short step shows that the optimum is near only if the model is smooth.
        smooth = isinstance(evaluator, Traced) and evaluator.program.smooth
        data, slack = (batch.x, batch.y, batch.noise.root_weights()), batch.hints.slack * smooth
        return Problem(evaluator, *data, lower, upper, couplings, batch.noise.absolute, slack)

    def fit(self, batch: Batch, start: Array, warm: bool, evaluator: Evaluator | None) -> Solution:
        """Fit every member from `start`, of shape (members, free parameters).

        `start` is NaN where the search must find a value. A `warm` start comes from a fit to
        nearly the same data, and is trusted without a search.
        """
        norms = total_and_weight_norms(batch)
        problem = self.problem(batch, start, evaluator)
        guess = self._guess if self.model.guess else None
        null = null_of(problem, np.asarray(norms[0]).reshape(-1))
        finding = solve(problem, start, null, guess, warm)
        if (params := self._preferred_form(batch, finding.outcome.params)) is not None:
            relocate(problem, finding.outcome, params, null)
        return self.solution(batch, problem, finding, null, norms)

    def _preferred_form(self, batch: Batch, params: Array) -> Array | None:
        """Return the parameters from which to polish again for the form to report, or None.

        One curve may have several sets of parameters, as when two peaks change places. A fit
        usually reports the model's canonical set. A fit of resampled data must instead match the
        original fit, whose parameters are the `form`. If it started warm, it already does.
        """
        form, names = batch.hints.form or CURRENT_FORM.get(), self.parameters.free_names
        if form and form.keys() >= set(names):
            return (
                None
                if batch.hints.warm
                else side_by_side([form[name] for name in names], batch.size)
            )
        if type(self.model) is Formula:  # a user's plain function has no canonical form
            return None
        return self.parameters.canonical(self.model, batch, params)

    def _guess(self, problem: Problem) -> Array:
        """Return the model's own estimate of the free parameters, in shape (members, free)."""
        assert self.model.guess
        small = sample(problem, _GUESS_ROWS)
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
        """Turn what the search found into a solution in all the parameters, with statuses.

        `norms` are the batch's `total_and_weight_norms`.
        """
        outcome = finding.outcome
        sums = Sums(batch.n, self.parameters.n_free, batch.weighting, outcome.residual_norm, *norms)
        params = self.parameters.expanded(outcome.params)
        free_factor = outcome.cov_factor
        if some(outcome.status):  # a member that the solver did not settle has no errors
            free_factor = np.where((outcome.status == OK)[:, None, None], free_factor, np.nan)
        cov_factor = self.parameters.expanded_factor(outcome.params, free_factor)
        pointwise = problem.model.pointwise
        model = finished_model(self.model, batch.columns, pointwise)
        curves = NonlinearCurves(model, batch.columns, params, cov_factor, pointwise)
        if not model.is_fixed and model.state() is None:
            # The model runs a user's code that might change. Its fingerprint comes from the member
            # that is fitted best, whose curve is the likeliest to show a change in any term.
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
        """Fail the members with a tied parameter out of bounds, which the solver cannot see."""
        (names, _, (lower, upper), _), table = self.parameters, solution.table()
        outside = (table < lower) | (table > upper)

        def explain(member: int) -> str:
            culprits = listed(compress(names, outside[member]))
            return f"A tie puts {culprits} out of bounds. Bound what it is tied to."

        failed = outside.any(axis=1) & (solution.status <= AT_BOUND)
        return solution.with_status(failed, NOT_CONVERGED, explain)

    def _can_lack_signal(self, problem: Problem) -> bool:
        """Return whether `no_signal` applies. It does not to a model that is linear as written.

        Probing may show that of an untraced model. One that only pins make linear is still tested.
        """
        found_linear = not self.parameters.pins and not problem.nonlinear
        return not (self.linear or found_linear)

    def _flagged_names(self, flags: Array) -> str:
        """List the names of the flagged free parameters, for a message."""
        return listed(compress(self.parameters.free_names, flags))

    def _failure_message(self, problem: Problem, outcome: Outcome, i: int) -> str:
        """Say why the solver did not settle member i, and what to try."""
        suspects, shift = (
            self._flagged_names(outcome.suspects[i]),
            _shift_advice(problem, outcome, i),
        )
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
        """Mark the members that failed, lie on a bound, or show no signal."""
        outcome, p_value = finding

        def explain_no_signal(i: int) -> str:
            rival = "a constant" if null.constant else "its linear terms alone"
            return (
                f"No signal: {self.model} fits no better than {rival}, but for what noise would "
                f"gain (p = {min(p_value[i], 1):.2g}, above {SIGNIFICANCE_LEVEL:g}), so its "
                f"parameters mean little.{_shift_advice(problem, outcome, i)}"
            )

        lacks_signal = p_value > SIGNIFICANCE_LEVEL
        if not (some(outcome.status) or some(lacks_signal) or are_bounded(*self.parameters.limits)):
            return solution
        lacks_signal &= (outcome.residual_norm < np.inf) & self._can_lack_signal(problem)
        if some(lacks_signal) and _is_far_from_origin(problem.x):
            lacks_signal &= ~_amplitude_out_of_range(
                problem, outcome, lacks_signal & (outcome.status != OK)
            )
        on_bound = problem.on_bound(outcome.params)
        bad_pin = ~np.isfinite(sum(self.parameters.pins.values(), np.float64(0)))
        failed = np.where(outcome.status == UNDETERMINED, UNDETERMINED, NOT_CONVERGED)
        unsettled, bounded = (outcome.status != OK) & ~lacks_signal, on_bound.any(axis=1)
        # A failure stands once it is marked, but NO_SIGNAL replaces AT_BOUND. Lack of a signal is
        # the likely cause if such a member did not settle, so it is not marked as a failure.
        return (
            solution.marked(bad_pin, INVALID_DATA, lambda i: "A pin is not finite.")
            .marked(unsettled, failed, partial(self._failure_message, problem, outcome))
            .marked(bounded, AT_BOUND, lambda i: f"On a bound: {self._flagged_names(on_bound[i])}.")
            .marked(lacks_signal, NO_SIGNAL, explain_no_signal)
        )


def _is_far_from_origin(x: Array) -> bool:
    """Return whether any member's x lies far from 0, compared with its range."""
    return some(np.abs(x).min(axis=1) > _FAR * np.ptp(x, axis=1))


def _amplitude_out_of_range(problem: Problem, outcome: Outcome, candidates: Array) -> Array:
    """Flag the `candidates` that do have a signal, but no float for the amplitude to fit it with.

    They are those that would be advised to shift x, and whose residuals still have a pattern.
    They are to be reported as failures, with that advice, and not as having no signal.
    """
    found = np.zeros(problem.size, bool)
    for i in np.flatnonzero(candidates).tolist():
        if _shift_advice(problem, outcome, i):
            found[i] = leaves_pattern(problem.member(i), outcome.params[i, None])[0]
    return found


def _shift_advice(problem: Problem, outcome: Outcome, member: int) -> str:
    """Return a sentence that advises shifting x, or "" if that is unlikely to help this member.

    An exponential far from x = 0 may need an amplitude that no float can hold.
    """
    sizes = np.abs(outcome.params[member])
    scale = np.abs(problem.y[member]).max()
    extreme = ((sizes > _EXTREME * scale) | (sizes < scale / _EXTREME)) & (sizes != 0)
    if not (
        _is_far_from_origin(of_member(problem.x, member)[None])
        and (extreme.any() or outcome.residual_norm[member] == np.inf)
    ):
        return ""
    return (
        " x is far from its origin, where an amplitude may leave the range of float64: "
        "shift x, as in x - x.min()."
    )
