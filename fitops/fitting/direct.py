"""Fit a model that is linear in its parameters, directly and without a start.

`LinearFit` hands the model's `Design` to the solvers in `solvers/linear`, and turns their `Answer`
into a `Solution`. It can fit a batch, the windows or groups of one table, or a `Summary`: the
triangular factor to which rows have been reduced, as when they are streamed.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from fitops.data.batch import Batch
from fitops.data.forms import Domain
from fitops.fitting.design import Design
from fitops.fitting.diagnosis import Diagnosis
from fitops.fitting.model_curves import LinearCurves
from fitops.fitting.parameters import ParameterMap
from fitops.models.base import Model
from fitops.models.finished import finished_model
from fitops.results.solutions.postponed import Postponed, Work
from fitops.results.solutions.solution import Solution, Sums
from fitops.solvers.linear.fitting import solved, solved_groups, solved_windows
from fitops.solvers.linear.solving import Answer, collinear_columns, solve
from fitops.solvers.linear.summary import Summary
from fitops.support.arrays import Array, Entry, every, map_arrays
from fitops.support.errors import OK


class LinearFit(NamedTuple):
    """A linear model with the pins of one call, ready to be solved."""

    model: Model
    parameters: ParameterMap
    design: Design
    pins: Mapping[int, Entry]  # by position among the design's coefficients, not the parameters

    def fit(self, batch: Batch) -> Solution:
        """Fit every member of a batch from its rows."""
        summary, answer = solved(self.design.basis, batch, self.pins)
        return self._solution(answer, batch, len(batch.y), summary.n, summary)

    def finish(self, summary: Summary, batch: Batch) -> Solution:
        """Make one fit from a summary. The batch describes x and the noise, and needs no rows."""
        return self._solution(solve(summary, self.pins), batch, 1, summary.n, summary)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution:
        """Fit the rows `starts[i]:stops[i]` of a table, which is a batch of one, for each i.

        The windows' curves and errors cost more than their parameters, and are seldom read. So
        they are postponed, and all the windows are solved again in full if they ever are.
        """
        brief = self._solve_windows(table, starts, stops, brief=True)
        source = table.source._replace(original=None, row_labels=None)
        # The user may change the arrays or the model before the curves are read, so both are kept.
        copied = Batch(table.x, table.y, table.noise, source, options={}).with_arrays(np.copy)
        solve_later = self._replace(
            model=finished_model(self.model, table.columns, True)
        )._solve_windows
        work = Work(partial(solve_later, copied, starts, stops, brief=False), len(starts))
        return brief._replace(curves=Postponed(work))

    def _solve_windows(self, table: Batch, starts: Array, stops: Array, brief: bool) -> Solution:
        """Solve all the windows. A `brief` solution has no usable curves, and no range of x."""
        answer = solved_windows(self.design.basis, table, starts, stops, self.pins, brief)

        def rows_of(member: int) -> Batch:
            return table.take_rows(np.arange(starts[member], stops[member])[None])

        return self._solution(answer, table, len(starts), stops - starts, rows_of)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution:
        """Fit the rows of a table that have each code, from 0 up to `count`."""
        n = np.bincount(codes, minlength=count)
        answer = solved_groups(self.design.basis, table, codes, n, self.pins)

        def rows_of(member: int) -> Batch:
            return table.take_rows(np.flatnonzero(codes == member)[None])

        return self._solution(answer, table, count, n, rows_of)

    def _solution(
        self,
        answer: Answer,
        batch: Batch,
        size: int,
        n: Entry,
        source: Summary | Callable[[int], Batch],
    ) -> Solution:
        """Turn the solver's answer, for `size` members of n rows, into a solution with statuses.

        `source` is needed only to explain a failure. It is the summary, or else a function that
        returns one member's rows.
        """
        model, (names, pins, _, _), design, _ = self
        determined = every(answer.determined)
        if size == 1 and not determined and isinstance(source, Summary):
            answer = self._with_fewer_columns(source, answer)
        params, free = answer.params[design.places], len(names) - len(pins)
        _, frame, span, residual_norm, _, _, total_norm, weight_norm, finite = answer
        finished = finished_model(model, batch.columns, design.basis.pointwise)
        curves = LinearCurves(finished, batch.columns, frame, design.places)
        if not finished.is_fixed and finished.state() is None:
            # The model runs a user's code that might change, so record what it gives at present.
            curves.take_fingerprint(batch.x[0], np.ones(len(names)))
        # Scores divide by √TSS, which is 0 for constant y. A Python float would raise there.
        sums = Sums(n, free, batch.weighting, residual_norm, np.float64(total_norm), weight_norm)
        solution = Solution(
            size, dict(zip(names, params)), curves, sums, OK, Domain.of(batch, span)
        )
        if determined and every(finite & (n >= (free or 1))):
            return solution
        diagnosis = Diagnosis(model, names, design, pins, source, batch)
        return diagnosis.marked(solution, answer.determined, finite)

    def _with_fewer_columns(self, summary: Summary, answer: Answer) -> Answer:
        """Return one of the equally good answers to a single undetermined fit, for `FitError.fit`.

        It pins dependent coefficients at zero, the last first, until the rest are determined. The
        answer stays flagged as undetermined.
        """
        pins, only_member = dict(self.pins), map_arrays(lambda entry: entry[0], summary)
        for j in reversed(range(len(answer.params))):
            free = [k for k in range(len(answer.params)) if k not in pins]
            if j in free and len(free) > 1 and j in collinear_columns(only_member, free):
                pins[j] = 0.0
                if every((fewer := solve(summary, pins)).determined):
                    return fewer._replace(determined=answer.determined)
        return answer
