"""Fit a model that is linear in its parameters, from rows or from their summary."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, every, filled, map_arrays, some, take
from fitops.assembly import Part, assemble
from fitops.batch import Batch, Domain
from fitops.errors import OK
from fitops.fitting.design import Design
from fitops.fitting.diagnosis import Diagnosis
from fitops.fitting.model_curves import LinearCurves
from fitops.fitting.parameters import ParameterMap
from fitops.linear.refinement import refined
from fitops.linear.solving import Answer, entangled, solve, total_norm_of
from fitops.linear.summary import Summary, summarize
from fitops.linear.windows import window_summaries
from fitops.models.base import Model
from fitops.segments import segment_batches
from fitops.solution import Solution, Sums

# Refinement costs some thirty times the fit. So a small job is refined if it might lose its
# twelfth digit, a larger one its tenth, and then only this many values' worth, the worst first.
_SMALL_JOB, _SMALL_ERROR, _LARGE_ERROR, _REFINED_VALUES = 1024, 1e-12, 1e-10, 1 << 15


class LinearFit(NamedTuple):
    """A model, set up for one call."""

    model: Model
    parameters: ParameterMap
    design: Design

    def fit(self, batch: Batch) -> Solution:
        summary = summarize(self.design.basis, batch)
        names, pins, _, _ = self.parameters
        answer = solve(summary, self.design.pins(pins))
        if batch.y.size * len(names) <= _SMALL_JOB:  # exact data should give exact parameters, too
            exact = answer.residual_norm < 1e-14 * abs(summary.triangle[-1][-2])
            doubtful = ((answer.rounding_error > _SMALL_ERROR) | exact) & answer.determined
        else:
            doubtful = (answer.rounding_error > _LARGE_ERROR) & answer.determined
        if some(doubtful) and batch.n <= _REFINED_VALUES and batch.noise.independent:
            answer = self._refined(
                answer, batch, _worst(answer.rounding_error, doubtful, np.full(batch.size, batch.n))
            )
        return self._solution(summary, answer, batch, len(batch.y))

    def finish(self, summary: Summary, batch: Batch) -> Solution:
        return self._solution(
            summary, solve(summary, self.design.pins(self.parameters.pins)), batch, 1
        )

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution:
        return assemble(self._window_parts(table, starts, stops), len(starts))

    def _window_parts(self, table: Batch, starts: Array, stops: Array) -> Iterator[Part]:
        """All the windows; then, from their own rows, those that overflowed or are in doubt."""
        occupied = None if every(stops > starts) else np.flatnonzero(stops > starts)
        ends = (starts, stops) if occupied is None else (starts[occupied], stops[occupied])
        suspects = [(np.zeros(0, int), np.zeros(0))]
        for block, summary in window_summaries(self.design.basis, table, *ends):
            answer = solve(summary, self.design.pins(self.parameters.pins))
            members = block if occupied is None else occupied[block]
            yield members, self._solution(summary, answer, table, len(summary.n))
            overflowed = ~np.isfinite(summary.triangle[-1][-1])
            if some(
                flags := overflowed | ((answer.rounding_error > _LARGE_ERROR) & answer.determined)
            ):
                suspects.append(
                    (np.r_[members][flags], np.where(overflowed, 0, answer.rounding_error)[flags])
                )
        places, rounding_errors = map(np.concatenate, zip(*suspects))
        worst = _worst(rounding_errors, rounding_errors > 0, stops[places] - starts[places])
        again = np.r_[places[rounding_errors == 0], places[worst]]
        for members, batch in segment_batches(table._replace(progress=False), starts, stops, again):
            yield members, self.fit(batch)

    def _refined(self, answer: Answer, batch: Batch, members: Array) -> Answer:
        pins = self.design.pins(self.parameters.pins)
        if batch.size == 1:
            better = refined(answer, batch, pins)
            return better if np.isfinite([*better.params, better.residual_norm]).all() else answer
        better = refined(take(answer, members), batch.take(members), take(dict(pins), members))
        good = np.isfinite(sum(better.params, better.residual_norm))

        def merged(old: Entry, new: Entry) -> Entry:
            whole = filled(old, batch.size).copy()
            whole[members] = np.where(good, new, whole[members])
            return whole

        frame = answer.frame._replace(
            coefs=list(map(merged, answer.frame.coefs, better.frame.coefs))
        )
        params = list(map(merged, answer.params, better.params))
        return answer._replace(
            params=params,
            frame=frame,
            residual_norm=merged(answer.residual_norm, better.residual_norm),
        )

    def _with_fewer_columns(self, summary: Summary, answer: Answer) -> Answer:
        """One of the equally good curves of an undetermined fit, for its error to show."""
        pins = dict(self.design.pins(self.parameters.pins))
        for j in reversed(range(len(answer.params))):
            free = [k for k in range(len(answer.params)) if k not in pins]
            if (
                j in free
                and len(free) > 1
                and j in entangled(map_arrays(lambda entry: entry[0], summary), free)
            ):
                pins[j] = 0.0
                if every((fewer := solve(summary, pins)).determined):
                    return fewer._replace(determined=answer.determined)
        return answer

    def _solution(self, summary: Summary, answer: Answer, batch: Batch, size: int) -> Solution:
        determined = every(answer.determined)
        if size == 1 and not determined:
            answer = self._with_fewer_columns(summary, answer)
        model, (names, pins, _, _), design = self
        columns, params, free = batch.columns, answer.params[design.places], len(names) - len(pins)
        total_norm, weight_norm = total_norm_of(summary), summary.triangle[0][0]
        solution = Solution(
            size,
            dict(zip(names, params)),
            LinearCurves(
                model, columns, design.frozen(answer.frame, model, columns), design.places
            ),
            Sums(summary.n, free, batch.weighting, answer.residual_norm, total_norm, weight_norm),
            OK,
            Domain.of(batch, summary.span),
        )
        finite = abs(sum(params, answer.residual_norm)) < np.inf
        if determined and every(finite & (summary.n >= free)):
            return solution
        return Diagnosis(model, names, design, pins, summary, batch).marked(
            solution, answer.determined
        )


def _worst(rounding_errors: Entry, doubtful: Entry, lengths: Array) -> Array:
    members = np.flatnonzero(doubtful)
    members = members[np.argsort(-filled(rounding_errors, len(lengths))[members], kind="stable")]
    return members[np.cumsum(lengths[members]) <= _REFINED_VALUES]
