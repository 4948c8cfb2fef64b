"""Short stand-ins for long data, on which to search.

A search evaluates the model thousands of times, so it works on a *view* of one curve: a few hundred
or thousand rows spread over the data, with extra rows wherever the best fit so far leaves a *bump*,
a run of residuals that stands out. Where it is safe, each row of the view is the weighted mean of
a run of rows, which keeps a signal that is too faint to show in a sample. The start that is found
on a view is always polished on all the rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.residuals import find_bumps
from fitops.solvers.search.terms import may_oscillate
from fitops.support.arrays import Array, Entry

# How many bumps get extra rows, and where those lie, in widths from the bump's middle. More of
# either resolve more narrow features, and make every evaluation on the view slower.
_DETAILED_BUMPS = 10
_DETAIL_OFFSETS = np.linspace(-2.5, 2.5, 21)
# A model that is not traced computes all its rows on every call, so a view saves only the solver's
# arithmetic. Up to this many rows, that is not worth the loss of detail.
_UNTRACED_WHOLE_ROWS = 4000


class View(NamedTuple):
    """One member's problem, in a short form to search on and in full."""

    problem: Problem  # of few rows, in order of x
    whole: Problem  # of all the rows

    def holding(self, values: Mapping[int, Entry], zeros: tuple[int, ...] = ()) -> "View":
        """The view in fewer parameters: some have these values, and some linear ones are zero."""
        return View(self.problem.holding(values, zeros), self.whole.holding(values, zeros))


def sample(problem: Problem, count: int) -> Problem:
    """The problem on about `count` rows from all over the data, the same for every member."""
    return problem if problem.n <= count else problem.take_rows(_spread_rows(problem.n, count))


def _spread_rows(n: int, count: int) -> Array:
    """A stratified sample: one random row from each of `count` equal runs, and eight at each end.

    A fixed stride could alias a periodic signal. The ends are where a fast decay shows.
    """
    jitter = np.random.default_rng(0).random(count)
    return np.union1d(((np.arange(count) + jitter) * (n / count)).astype(int), np.r_[:8, n - 8 : n])


def sorted_by_x(problem: Problem) -> Problem:
    """A problem of one member, with its rows sorted by the first column of x."""
    x = problem.x[0] if problem.x.ndim == 2 else problem.x[0, :, 0]
    return problem.take_rows(np.argsort(x, kind="stable")) if (x[1:] < x[:-1]).any() else problem


def can_average(problem: Problem) -> bool:
    """Whether the mean of a run of rows can stand for them.

    It cannot if x has several columns, as neighbouring rows may then be far apart, nor if the model
    may oscillate, as a mean would erase a fast wave.
    """
    return problem.x.ndim == 2 and not may_oscillate(problem)


def view_is_whole(problem: Problem, count: int) -> bool:
    """Whether the data is so short that a view of about `count` rows just keeps all of them."""
    always_whole = 0 if isinstance(problem.model, Traced) else _UNTRACED_WHOLE_ROWS
    return problem.n <= max(2 * count, always_whole)


def view_of(problem: Problem, count: int, params: Array) -> View:
    """A view of one member: about `count` rows, and more wherever the fit leaves a bump.

    `params`, of shape (p,), is the best fit so far. If there is none, it is NaN, and the bumps are
    those of y itself.
    """
    whole = sorted_by_x(problem)
    if view_is_whole(problem, count):
        return View(whole, whole)
    root_weights = np.ones(problem.n) if whole.root_weights is None else whole.root_weights[0]
    residuals = whole.residuals(params[None])[0] / root_weights  # in the units of y
    residuals = residuals if np.isfinite(residuals).all() else whole.y[0]
    weights = (root_weights / root_weights.max()) ** 2
    bumps = find_bumps(residuals / (np.abs(residuals).max() or 1.0), weights, _DETAILED_BUMPS)
    detail = bumps.mean(axis=1)[:, None] + np.maximum(np.diff(bumps) + 1, 4) * _DETAIL_OFFSETS
    rows = np.union1d(_spread_rows(problem.n, count), np.clip(detail, 0, problem.n - 1).astype(int))
    if not can_average(problem):
        return View(whole.take_rows(rows), whole)
    # Each chosen row begins a run, which becomes one row at its middle with the run's total weight.
    # Its y is the fitted curve there plus the mean residual, so averaging does not blur that curve.
    middles, run_weights = (rows + np.r_[rows[1:], problem.n]) // 2, np.add.reduceat(weights, rows)
    y = (whole.y[0] - residuals)[middles] + np.add.reduceat(residuals * weights, rows) / run_weights
    short = whole.take_rows(middles)._replace(
        y=y[None], root_weights=root_weights.max() * run_weights[None] ** 0.5
    )
    return View(short, whole)
