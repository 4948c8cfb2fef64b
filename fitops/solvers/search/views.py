"""Short stand-ins for long data, to search on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fitops.solvers.calculus.evaluators import Traced
from fitops.solvers.iterative.problem import Problem
from fitops.solvers.search.residuals import bumps
from fitops.solvers.search.terms import has_waves
from fitops.support.arrays import Array, Entry

_BUMPS = 10  # that a view shows in detail
_DETAIL = np.linspace(-2.5, 2.5, 21)  # where it cuts around one, in widths
_CALLED_ROWS = 4000  # a call works out all its rows anyway, so these many may as well be used


class View(NamedTuple):
    """One member, with its rows in order of x."""

    problem: Problem  # of few rows
    whole: Problem

    def holding(self, values: Mapping[int, Entry], zeros: tuple[int, ...] = ()) -> "View":
        return View(self.problem.holding(values, zeros), self.whole.holding(values, zeros))


def sample(problem: Problem, count: int) -> Problem:
    """About `count` rows from all over, and the ends. No stride, so no period can hide in it."""
    return problem if problem.n <= count else problem.take_rows(_spread_rows(problem.n, count))


def _spread_rows(n: int, count: int) -> Array:
    jitter = np.random.default_rng(0).random(count)
    return np.union1d(((np.arange(count) + jitter) * (n / count)).astype(int), np.r_[:8, n - 8 : n])


def in_order_of_x(one: Problem) -> Problem:
    key = one.x[0] if one.x.ndim == 2 else one.x[0, :, 0]
    return one.take_rows(np.argsort(key, kind="stable")) if (key[1:] < key[:-1]).any() else one


def can_average(problem: Problem) -> bool:
    """Whether means can stand for runs of rows, which keeps a signal too weak for a sample."""
    return problem.x.ndim == 2 and not has_waves(problem)


def shows_all(problem: Problem, count: int) -> bool:
    """Whether a view of `count` rows is the data itself."""
    least = 0 if isinstance(problem.model, Traced) else _CALLED_ROWS
    return problem.n <= max(2 * count, least)


def view_of(one: Problem, count: int, params: Array) -> View:
    """About `count` rows, and more wherever the fit with these `params` leaves a bump."""
    whole = in_order_of_x(one)
    if shows_all(one, count):
        return View(whole, whole)
    roots = np.ones(one.n) if whole.roots is None else whole.roots[0]
    left = whole.residuals(params[None])[0] / roots
    left = left if np.isfinite(left).all() else whole.y[0]
    weights = (roots / roots.max()) ** 2
    runs = bumps(left / (np.abs(left).max() or 1.0), weights, _BUMPS)
    detail = runs.mean(axis=1)[:, None] + np.maximum(np.diff(runs) + 1, 4) * _DETAIL
    rows = np.union1d(_spread_rows(one.n, count), np.clip(detail, 0, one.n - 1).astype(int))
    if not can_average(one):
        return View(whole.take_rows(rows), whole)
    # Only the residuals are averaged, so the slope of the curve within a run does no harm.
    middles, masses = (rows + np.r_[rows[1:], one.n]) // 2, np.add.reduceat(weights, rows)
    y = (whole.y[0] - left)[middles] + np.add.reduceat(left * weights, rows) / masses
    short = whole.take_rows(middles)._replace(y=y[None], roots=roots.max() * masses[None] ** 0.5)
    return View(short, whole)
