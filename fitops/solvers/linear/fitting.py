"""Solve a linear fit from its rows, and refine it where its rounding would show."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fitops.data.batch import Batch
from fitops.data.segments import segment_batches
from fitops.solvers.linear.bases import Basis
from fitops.solvers.linear.groups import group_summaries
from fitops.solvers.linear.origins import is_astray
from fitops.solvers.linear.reduction import summarize
from fitops.solvers.linear.refinement import refined
from fitops.solvers.linear.solving import Answer, solve
from fitops.solvers.linear.summary import Summary
from fitops.solvers.linear.windows import WindowSums
from fitops.support.arrays import Array, Entry, every, filled, put, room_for, some, sorted_by, take
from fitops.support.threads import in_parallel

# Refinement costs many times the fit. So a small job is refined if it might lose its twelfth
# digit, a larger one its tenth, and then only this many values' worth, the worst first.
_SMALL_JOB, _SMALL_ERROR, _LARGE_ERROR, _REFINED_VALUES = 1024, 1e-12, 1e-10, 1 << 15


def solved(basis: Basis, batch: Batch, pins: Mapping[int, Entry]) -> tuple[Summary, Answer]:
    summary = summarize(basis, batch)
    answer = solve(summary, pins)
    if batch.y.size * (basis.count + 1 - len(pins)) <= _SMALL_JOB:
        # Exact data should give exact parameters, too.
        exact = answer.residual_norm < 1e-14 * abs(summary.triangle[-1][-2])
        doubtful = ((answer.rounding_error > _SMALL_ERROR) | exact) & answer.determined
    else:
        doubtful = (answer.rounding_error > _LARGE_ERROR) & answer.determined
    if not (some(doubtful) and batch.n <= _REFINED_VALUES and batch.noise.independent):
        return summary, answer
    if batch.size > 1:
        members = np.flatnonzero(doubtful)
        members = members[_worst(answer.rounding_error[members], np.full(len(members), batch.n))]
        return summary, _with_some_refined(answer, batch, members)
    better = refined(answer, batch)
    return summary, better if abs(sum(better.params, better.residual_norm)) < np.inf else answer


def solved_windows(
    basis: Basis, table: Batch, starts: Array, stops: Array, pins: Mapping[int, Entry], brief: bool
) -> Answer:
    """All the windows; then, from their own rows, those that lost digits or are in doubt.

    A `brief` answer has neither frames nor spans, which would take most of the memory and time.
    """
    if not every(stops > starts):  # it will have too few points all the same
        starts = np.minimum(starts, table.n - 1)
        stops = np.maximum(stops, starts + 1)
    windows = WindowSums(basis, table, starts, stops, spans=not brief)
    example = solve(summarize(basis, table.with_arrays(lambda array: array[:, :1])), pins)
    unwanted: dict[str, Any] = {"frame": None, "span": []} if brief else {}
    answer: Answer = room_for(len(starts), example._replace(rounding_error=None, **unwanted))
    suspects = [(np.zeros(0, int), np.zeros(0))]

    def fill(tile: slice) -> None:
        for members, summary in windows.summaries(tile):
            put(answer, members, own := solve(summary, pins))
            lost = ~(own.total_norm < np.inf) | (table.weighting is not None and is_astray(summary))
            if some(flags := lost | ((own.rounding_error > _LARGE_ERROR) & own.determined)):
                errors = np.where(lost, 0, own.rounding_error)
                suspects.append((np.r_[members][flags], errors[flags]))

    in_parallel(fill, windows.tiles)
    places, errors = map(np.concatenate, zip(*suspects))
    places, errors = np.sort(places), errors[places.argsort()]  # as threads ended in any order
    again = np.union1d(places[errors == 0], places[_worst(errors, stops[places] - starts[places])])
    _solve_again(answer, basis, table, (starts, stops, again), pins)
    return answer


def solved_groups(
    basis: Basis, table: Batch, codes: Array, n: Array, pins: Mapping[int, Entry]
) -> Answer:
    """All the groups; then, from their own rows, those that lost digits or are in doubt."""
    summary, complete = group_summaries(basis, table, codes, n)
    first = solve(summary, pins)
    answer: Answer = room_for(len(n), first)
    put(answer, slice(None), first)
    again = ~(complete & (first.rounding_error <= _LARGE_ERROR)) & (n > 0)
    if again.any():
        rows = np.flatnonzero(again[codes])
        table = table.take_rows(rows[sorted_by(codes[rows])][None])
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
    for members, batch in segment_batches(table.with_hints(progress=False), *segments):
        put(answer, members, solved(basis, batch, pins)[1])


def _worst(rounding_errors: Array, lengths: Array) -> Array:
    """The places of as many as may be refined."""
    order = np.argsort(-rounding_errors, kind="stable")
    return order[np.cumsum(lengths[order]) <= _REFINED_VALUES]


def _with_some_refined(answer: Answer, batch: Batch, members: Array) -> Answer:
    better = refined(take(answer, members), batch.take(members))
    good = np.isfinite(sum(better.params, better.residual_norm))

    def merged(old: Entry, new: Entry) -> Entry:
        whole = filled(old, batch.size).copy()
        whole[members] = np.where(good, new, whole[members])
        return whole

    coefs = list(map(merged, answer.frame.coefs, better.frame.coefs))
    return answer._replace(
        params=list(map(merged, answer.params, better.params)),
        frame=answer.frame._replace(coefs=coefs),
        residual_norm=merged(answer.residual_norm, better.residual_norm),
    )
