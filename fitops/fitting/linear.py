"""Fit a model that is linear in its parameters, from rows or from their summary."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fitops.arrays import Array, Entry, every, filled, map_arrays, some, take
from fitops.data.batch import Batch, of_member
from fitops.data.segments import segment_batches
from fitops.errors import INVALID_DATA, OK, TOO_FEW_POINTS, UNDETERMINED, counted, listed
from fitops.fitting.curves import LinearCurves
from fitops.fitting.design import Design
from fitops.models.base import Model
from fitops.results.assembly import Part, assemble_alike
from fitops.results.solution import Domain, Solution, Sums
from fitops.solvers.linear import Answer, entangled, solve, spread_of
from fitops.solvers.refinement import refined
from fitops.solvers.summary import Summary, summarize
from fitops.solvers.windows import window_summaries

# Refinement costs some thirty times the fit. So a small job is refined if it might lose its
# twelfth digit, a larger one its tenth, and then only this many values' worth, the worst first.
_SMALL_JOB, _SMALL_DOUBT, _LARGE_DOUBT, _REFINED_VALUES = 512, 1e-12, 1e-10, 1 << 15


def too_few(n: int, free: int) -> str:
    return f"{counted(n, 'point')} cannot determine {counted(free, 'free parameter')}. Add data, or pin some."


class LinearFit(NamedTuple):
    """A model, set up for one call."""

    model: Model
    names: tuple[str, ...]
    design: Design
    pins: Mapping[int, Entry]  # by parameter

    def fit(self, batch: Batch) -> Solution:
        summary = summarize(self.design.basis, batch)
        answer = solve(summary, self.design.pins(self.pins))
        if batch.y.size <= _SMALL_JOB:  # exact data should give exact parameters, too
            exact = answer.misfit < 1e-14 * abs(summary.triangle[-1][-2])
            doubtful = ((answer.doubt > _SMALL_DOUBT) | exact) & answer.determined
        else:
            doubtful = (answer.doubt > _LARGE_DOUBT) & answer.determined
        if some(doubtful) and batch.n <= _REFINED_VALUES:
            answer = self._refined(
                answer, batch, _worst(answer.doubt, doubtful, np.full(batch.size, batch.n))
            )
        return self._solution(summary, answer, batch, batch.size)

    def finish(self, summary: Summary, batch: Batch) -> Solution:
        return self._solution(summary, solve(summary, self.design.pins(self.pins)), batch, 1)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution:
        return assemble_alike(self._window_parts(table, starts, stops), len(starts))

    def _window_parts(self, table: Batch, starts: Array, stops: Array) -> Iterator[Part]:
        """All the windows; then again, from their own rows, those that overflowed or are in doubt."""
        occupied = None if every(stops > starts) else np.flatnonzero(stops > starts)
        ends = (starts, stops) if occupied is None else (starts[occupied], stops[occupied])
        suspects = [(np.zeros(0, int), np.zeros(0))]
        for block, summary in window_summaries(self.design.basis, table, *ends):
            answer = solve(summary, self.design.pins(self.pins))
            members = block if occupied is None else occupied[block]
            yield members, self._solution(summary, answer, table, len(summary.n))
            overflowed = ~np.isfinite(summary.triangle[-1][-1])
            if some(flags := overflowed | ((answer.doubt > _LARGE_DOUBT) & answer.determined)):
                suspects.append(
                    (np.r_[members][flags], np.where(overflowed, 0, answer.doubt)[flags])
                )
        places, doubts = map(np.concatenate, zip(*suspects))
        worst = _worst(doubts, doubts > 0, stops[places] - starts[places])
        again = np.r_[places[doubts == 0], places[worst]]
        for members, batch in segment_batches(table._replace(progress=False), starts, stops, again):
            yield members, self.fit(batch)

    def _refined(self, answer: Answer, batch: Batch, members: Array) -> Answer:
        pins = self.design.pins(self.pins)
        if batch.size == 1:
            better = refined(answer, batch, pins)
            return better if np.isfinite([*better.params, better.misfit]).all() else answer
        better = refined(take(answer, members), batch.take(members), take(dict(pins), members))
        good = np.isfinite(sum(better.params, better.misfit))

        def merged(old: Entry, new: Entry) -> Entry:
            whole = filled(old, batch.size).copy()
            whole[members] = np.where(good, new, whole[members])
            return whole

        frame = answer.frame._replace(
            coefs=list(map(merged, answer.frame.coefs, better.frame.coefs))
        )
        params = list(map(merged, answer.params, better.params))
        return answer._replace(
            params=params, frame=frame, misfit=merged(answer.misfit, better.misfit)
        )

    def _solution(self, summary: Summary, answer: Answer, batch: Batch, size: int) -> Solution:
        columns, source, places = batch.columns, batch.source, self.design.places
        params, free = answer.params[places], len(self.names) - len(self.pins)
        spread, mass = spread_of(summary), summary.triangle[0][0]
        solution = Solution(
            size,
            dict(zip(self.names, params)),
            LinearCurves(self.model, columns, answer.frame, places),
            Sums(summary.n, free, batch.weighting, answer.misfit, spread, mass),
            OK,
            Domain(columns, source.names, source.one_column, *summary.span),
        )
        finite = abs(sum(params, answer.misfit)) < np.inf
        if every(answer.determined & finite) and every(summary.n >= free):
            return solution
        return self._with_failures(solution, summary, answer, batch)

    def _with_failures(
        self, solution: Solution, summary: Summary, answer: Answer, batch: Batch
    ) -> Solution:
        n, free = filled(summary.n, solution.size), solution.sums.free
        return (
            solution.marked(n < free, TOO_FEW_POINTS, lambda i: too_few(n[i], free))
            .marked(
                ~np.isfinite(summary.triangle[-1][-1]),
                INVALID_DATA,
                lambda i: self._not_finite(batch, i),
            )
            .marked(
                np.logical_not(answer.determined),
                UNDETERMINED,
                lambda i: self._undetermined(summary, i, solution),
            )
            .marked(
                ~np.isfinite(sum(solution.params.values())),
                INVALID_DATA,
                lambda i: self._not_finite(None, i),
            )
        )

    def _not_finite(self, batch: Batch | None, member: int) -> str:
        if (
            batch
            and batch.n
            and (features := self.design.basis.features(of_member(batch.x, member)))
        ):
            bad = ~np.isfinite(features).all(axis=0)
            if bad.any():
                row = batch.row_number(member, int(bad.argmax()))
                return f"{self.model} is not finite at the x of row {row}. Remove or mask that row."
        return f"{self.model} or a pin is not finite for this data, or overflows. Check the range of x."

    def _undetermined(self, summary: Summary, member: int, solution: Solution) -> str:
        one = map_arrays(lambda entry: of_member(entry, member), summary)
        first = self.design.places.start
        guilty = entangled(one, [first + j for j in range(len(self.names)) if j not in self.pins])
        names = listed(self.names[j - first] for j in guilty)
        if one.span and one.span[1] - one.span[0] <= 1e-14 * abs(one.span[0]):
            return f"x is constant, so {names} cannot be determined. Vary x, or pin a parameter."
        if one.basis.single_column:
            return f"x has too few distinct values to determine {names}. Use a lower degree."
        if self.design.fixed:
            return f"The data cannot determine {names}: their terms are zero or depend on each other. Pin or remove one."
        which = listed(j - 1 for j in guilty if j)
        if len(guilty) == 1:
            return f"Column {which} of x is constant, so {names} cannot be told from the intercept. Drop it."
        return f"Columns {which} of x depend on each other (with the intercept), so {names} cannot be determined. Drop one."


def _worst(doubts: Entry, doubtful: Entry, lengths: Array) -> Array:
    members = np.flatnonzero(doubtful)
    members = members[np.argsort(-filled(doubts, len(lengths))[members], kind="stable")]
    return members[np.cumsum(lengths[members]) <= _REFINED_VALUES]
