"""The entry points of linear least squares: for a batch, for windows and for groups.

`solved` reduces the rows to a triangular factor, solves it, and applies iterative refinement to
the members whose estimated rounding error would show. `solved_windows` and `solved_groups` get
their factors by quicker ways that work on a whole table at once. They hand to `solved` the few
windows or groups for which that was not accurate enough.

Throughout, `pins` maps the index of a coefficient to the value at which it is held, and a `table`
is a batch of one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.data.segments import segment_batches
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.groups import group_summaries
from fitops.solvers.linear.origins import origin_is_too_far
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.refinement import refined
from fitops.solvers.linear.solving import Answer, solve
from fitops.solvers.linear.summary import Summary
from fitops.solvers.linear.windows import WindowSums
from fitops.support.arrays import (
    Array,
    Entry,
    absolute,
    every,
    filled,
    put,
    room_for,
    some,
    stable_argsort,
    take,
)
from fitops.support.threads import in_parallel

# Refinement costs many times as much as the fit, so these limits trade digits for time. A job is
# small if its values of y times its free coefficients are at most `_SMALL_JOB`. It is then refined
# if it might lose its twelfth digit, and a larger job only if it might lose its tenth.
_SMALL_JOB, _SMALL_JOB_ERROR, _LARGE_JOB_ERROR = 1024, 1e-12, 1e-10
_REFINED_ROWS = 1 << 15  # the most rows that one call refines, taking the worst members first
# A small fit is also refined if its residuals are below this share of what its last column
# explains. Such data is exact, and should give exact parameters.
_EXACT_DATA = 1e-14


def solved(basis: Basis, batch: Batch, pins: Mapping[int, Entry]) -> tuple[Summary, Answer]:
    """The summary of each member's rows, and its solution, refined if need be."""
    summary = summarize(basis, batch)
    answer = solve(summary, pins)
    if batch.y.size * (basis.count + 1 - len(pins)) <= _SMALL_JOB:
        exact = answer.residual_norm < _EXACT_DATA * absolute(summary.triangle[-1][-2])
        doubtful = ((answer.rounding_error > _SMALL_JOB_ERROR) | exact) & answer.determined
    else:
        doubtful = (answer.rounding_error > _LARGE_JOB_ERROR) & answer.determined
    if not (some(doubtful) and batch.n <= _REFINED_ROWS and batch.noise.independent):
        return summary, answer
    if batch.size > 1:
        members = np.flatnonzero(doubtful)
        errors = answer.rounding_error[members]  # type: ignore[index]  # it is an array here
        members = members[_worst(errors, np.full(len(members), batch.n))]
        return summary, _with_some_refined(answer, batch, members)
    better = refined(answer, batch)
    is_finite = absolute(sum(better.params, better.residual_norm)) < np.inf
    return summary, better if is_finite else answer


def solved_windows(
    basis: Basis, table: Batch, starts: Array, stops: Array, pins: Mapping[int, Entry], brief: bool
) -> Answer:
    """An answer with a member for each window `starts[i]:stops[i]` of the table.

    A window is solved again from its rows if its running sums failed, or if it is among those with
    the worst rounding. The answer has no `rounding_error`. A `brief` one also has no `frame` and no
    `span`, which would take most of the memory and time.
    """
    if not every(stops > starts):
        # An empty window is given one row. The caller still reports that it has too few points.
        starts = np.minimum(starts, table.n - 1)
        stops = np.maximum(stops, starts + 1)
    windows = WindowSums(basis, table, starts, stops, spans=not brief)
    # A fit of one row shows the structure of an answer, and so what to allocate.
    example = solve(summarize(basis, table.with_arrays(lambda array: array[:, :1])), pins)
    omitted: dict[str, Any] = {"frame": None, "span": []} if brief else {}
    omitted["rounding_error"] = None
    answer: Answer = room_for(len(starts), example._replace(**omitted))
    # Pairs of windows' indexes and their rounding errors. An error of 0 marks a failed window.
    suspects = [(np.zeros(0, int), np.zeros(0))]

    def fill(tile: slice) -> None:
        for members, summary in windows.summaries(tile):
            put(answer, members, part := solve(summary, pins))
            too_far = table.weighting is not None and origin_is_too_far(summary)
            failed = np.logical_not(part.total_norm < np.inf) | too_far
            if some(flags := failed | ((part.rounding_error > _LARGE_JOB_ERROR) & part.determined)):
                errors = np.where(failed, 0, part.rounding_error)
                suspects.append((np.r_[members][flags], errors[flags]))

    in_parallel(fill, windows.tiles)
    places, errors = map(np.concatenate, zip(*suspects))
    places, errors = np.sort(places), errors[places.argsort()]  # the threads finish in any order
    again = np.union1d(places[errors == 0], places[_worst(errors, stops[places] - starts[places])])
    _solve_again(answer, basis, table, (starts, stops, again), pins)
    return answer


def solved_groups(
    basis: Basis, table: Batch, codes: Array, n: Array, pins: Mapping[int, Entry]
) -> Answer:
    """An answer with a member for each group. `codes` has each row's group, and `n` their sizes.

    The groups that lost digits, or whose rounding would show, are solved again from their rows.
    """
    summary, accurate = group_summaries(basis, table, codes, n)
    first = solve(summary, pins)
    answer: Answer = room_for(len(n), first)  # a copy in which every entry can be overwritten
    put(answer, slice(None), first)
    again: Array = ~(accurate & (first.rounding_error <= _LARGE_JOB_ERROR)) & (n > 0)
    if again.any():
        rows = np.flatnonzero(again[codes])
        table = table.take_rows(rows[stable_argsort(codes[rows])][None])
        stops = np.cumsum(n * again)
        _solve_again(answer, basis, table, (stops - n, stops, np.flatnonzero(again)), pins)
    return answer


def _solve_again(
    answer: Answer,
    basis: Basis,
    table: Batch,
    segments: tuple[Array, Array, Array],
    pins: Mapping[int, Entry],
) -> None:
    """Overwrite some members of the answer with fits to their rows of the table.

    `segments` has the starts and the stops of all the members, and the indexes of those to fit.
    """
    for members, batch in segment_batches(table.with_hints(progress=False), *segments):
        put(answer, members, solved(basis, batch, pins)[1])


def _worst(rounding_errors: Array, lengths: Array) -> Array:
    """The indexes of the largest errors, for as many members as `_REFINED_ROWS` allows."""
    order = np.argsort(-rounding_errors, kind="stable")
    return order[np.cumsum(lengths[order]) <= _REFINED_ROWS]


def _with_some_refined(answer: Answer, batch: Batch, members: Array) -> Answer:
    """A copy of the answer with these members refined, except where refinement overflows."""
    better = refined(take(answer, members), batch.take(members))
    is_finite = np.isfinite(sum(better.params, better.residual_norm))

    def merged(old: Entry, new: Entry) -> Entry:
        whole = filled(old, batch.size).copy()
        whole[members] = np.where(is_finite, new, whole[members])
        return whole

    coefs = list(map(merged, answer.frame.coefs, better.frame.coefs))
    return answer._replace(
        params=list(map(merged, answer.params, better.params)),
        frame=answer.frame._replace(coefs=coefs),
        residual_norm=merged(answer.residual_norm, better.residual_norm),
    )
