"""Starting values for the parameters that curves share, from some of them fitted alone."""

from collections.abc import Callable

import numpy as np

from fitops.data.batch import Batch
from fitops.data.noise import UNWEIGHTED
from fitops.fitting.nonlinear import NonlinearFit
from fitops.results.solutions.solution import Solution
from fitops.solvers.search.terms import terms_of
from fitops.support.arrays import Array, filled, side_by_side
from fitops.support.errors import AT_BOUND, NO_SIGNAL, FitError, Status, listed

_PILOTS = 16
_AGREEMENT = 0.25  # of a value's size, or of x's range if less: closer values are one start
_CHOICES = 6


def pilots_of(batches: list[Batch], count: int) -> list[tuple[int, slice]]:
    """About so many of the longest curves: each batch's position, and its members."""
    chosen = sorted(range(len(batches)), key=lambda i: -batches[i].n)[:count]
    step = max(1, sum(batches[i].size for i in chosen) // count)
    return [(i, slice(None, None, step)) for i in chosen]


def first_values(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    fit_alone: Callable[[Batch], Solution],
) -> Array:
    """(choices, shared): those given; else the pilots' medians, and rivals if they disagree."""
    given, names = starts[0][0, shared], setups[0].parameters.free_names
    if not np.isnan(given).any():
        return given[None]
    table = _pilot_values(batches, names, fit_alone)
    if not len(table):
        raise FitError(
            f"No curve gives a start for the shared {listed(names[j] for j in shared)}. "
            "Give one with start=.",
            Status.NOT_CONVERGED,
        )
    values, span = table[:, shared], np.ptp(batches[0].x) or np.inf
    choices = [np.quantile(values, 0.5, axis=0, method="lower")]
    near = _AGREEMENT * np.minimum(np.abs(choices[0]), span)
    if (np.abs(values - choices[0]) > near).any():
        traded = [table[:, places] for places in _twins(setups[0], batches[0], table[0], shared)]
        pool = np.concatenate([values, *traded])
        company = (np.abs(pool[:, None] - pool) <= near / 2).all(axis=2).sum(axis=1)
        if company.max() >= len(table):  # they do agree, once their terms are put in one order
            return np.where(np.isnan(given), pool[company.argmax()], given)[None]
        middle = np.sign(choices[0]) * np.exp(np.log(np.abs(values)).mean(axis=0))
        for rival in (middle, *pool[np.argsort(-company, kind="stable")]):
            if len(choices) < _CHOICES and (np.abs(choices - rival) > near).any(axis=1).all():
                choices.append(rival)
    lower, upper = (np.array(side)[shared] for side in setups[0].parameters.free_limits)
    return np.where(np.isnan(given), np.clip(choices, lower, upper), given)


def _twins(setup: NonlinearFit, batch: Batch, params: Array, shared: list[int]) -> list[list[int]]:
    """Where the shared values would be, had a pilot put two like terms the other way round."""
    terms = [(*t.linear, *t.own) for t in terms_of(setup.problem(batch, params[None]))]
    trades = (dict(zip(a + b, b + a)) for a in terms for b in terms if a < b and len(a) == len(b))
    return [[trade.get(j, j) for j in shared] for trade in trades if trade.keys() & shared]


def _pilot_values(
    batches: list[Batch], names: tuple[str, ...], fit_alone: Callable[[Batch], Solution]
) -> Array:
    """(pilots, free parameters), from those that could be fitted; else from all their rows."""
    some_curves = [batches[i].take(members) for i, members in pilots_of(batches, _PILOTS)]
    for pilots, worst in ((some_curves, AT_BOUND), ([_pooled(some_curves)], NO_SIGNAL)):
        solutions = [fit_alone(batch) for batch in pilots]
        values = np.vstack(
            [side_by_side([s.params[name] for name in names], s.size) for s in solutions]
        )
        good = np.concatenate([filled(s.status, s.size) for s in solutions]) <= worst
        if good.any():
            break
    return values[good]


def _pooled(batches: list[Batch]) -> Batch:
    def joined(arrays: list[Array]) -> Array:
        full = (np.broadcast_to(a, (b.size, *a.shape[1:])) for a, b in zip(arrays, batches))
        return np.concatenate([a.reshape(-1, *a.shape[2:]) for a in full])[None]

    x, y = joined([batch.x for batch in batches]), joined([batch.y for batch in batches])
    return batches[0].take(slice(1))._replace(x=x, y=y, noise=UNWEIGHTED).with_origin(rows=None)
