"""Starting values for the parameters that curves share, from *pilots*: some curves fitted alone.

The median of the pilots' values is the first choice, and the only one if they agree. They may
disagree only because they put like terms, such as two peaks, in different orders, so their values
are also tried with such terms swapped. If they still disagree, rival starts are offered too: the
geometric mean, and then the values that most pilots lie near. `shared.py` chooses among them.
"""

from collections.abc import Callable

import numpy as np

from fitops.data.batch import Batch
from fitops.data.noise import UNWEIGHTED
from fitops.fitting.nonlinear import NonlinearFit
from fitops.results.solutions.solution import Solution
from fitops.solvers.search.terms import terms_of
from fitops.support.arrays import Array, filled, side_by_side
from fitops.support.errors import AT_BOUND, NO_SIGNAL, FitError, Status, listed

# About how many curves are fitted alone. More give a steadier median, at a full search for each.
_PILOTS = 16
# Values count as the same start if they differ by at most this fraction of their size, or of x's
# range if that is less. A larger fraction merges distinct optima; a smaller makes rivals of noise.
_AGREEMENT = 0.25
# The most starts to offer. More are likelier to include the best, but each must be tried.
_MAX_CHOICES = 6


def pilots_of(batches: list[Batch], count: int) -> list[tuple[int, slice]]:
    """Pick about `count` curves from the longest batches, as (batch's position, its members)."""
    chosen = sorted(range(len(batches)), key=lambda i: -batches[i].n)[:count]
    step = max(1, sum(batches[i].size for i in chosen) // count)
    return [(i, slice(None, None, step)) for i in chosen]


def shared_start_choices(
    setups: list[NonlinearFit],
    batches: list[Batch],
    starts: list[Array],
    shared: list[int],
    fit_alone: Callable[[Batch], Solution],
) -> Array:
    """Return one or more starts for the shared parameters, in shape (choices, shared).

    A value that the user gave is used in every choice. The arguments are as for `fit_together`.
    """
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
    tolerance = _AGREEMENT * np.minimum(np.abs(choices[0]), span)
    if (np.abs(values - choices[0]) > tolerance).any():
        swapped = [
            table[:, places]
            for places in _swapped_positions(setups[0], batches[0], table[0], shared)
        ]
        pool = np.concatenate([values, *swapped])
        neighbours = (np.abs(pool[:, None] - pool) <= tolerance / 2).all(axis=2).sum(axis=1)
        if neighbours.max() >= len(table):  # the pilots agree, once their terms are in one order
            return np.where(np.isnan(given), pool[neighbours.argmax()], given)[None]
        geometric_mean = np.sign(choices[0]) * np.exp(np.log(np.abs(values)).mean(axis=0))
        for rival in (geometric_mean, *pool[np.argsort(-neighbours, kind="stable")]):
            if (
                len(choices) < _MAX_CHOICES
                and (np.abs(choices - rival) > tolerance).any(axis=1).all()
            ):
                choices.append(rival)
    lower, upper = (np.array(side)[shared] for side in setups[0].parameters.free_limits)
    return np.where(np.isnan(given), np.clip(choices, lower, upper), given)


def _swapped_positions(
    setup: NonlinearFit, batch: Batch, params: Array, shared: list[int]
) -> list[list[int]]:
    """List where the shared values would lie if a pilot had two like terms the other way round.

    There is one list of positions for each swap that moves a shared parameter. Terms count as
    alike if they have equally many parameters.
    """
    terms = [(*t.linear, *t.unshared) for t in terms_of(setup.problem(batch, params[None]))]
    swaps = (dict(zip(a + b, b + a)) for a in terms for b in terms if a < b and len(a) == len(b))
    return [[swap.get(j, j) for j in shared] for swap in swaps if swap.keys() & shared]


def _pilot_values(
    batches: list[Batch], names: tuple[str, ...], fit_alone: Callable[[Batch], Solution]
) -> Array:
    """Return the parameters of the pilots that could be fitted, in shape (pilots, free).

    If none could, as when each is too short or too faint, their rows are pooled and fitted as one
    curve, and even a fit with no signal is accepted. The result may have no rows.
    """
    some_curves = [batches[i].take(members) for i, members in pilots_of(batches, _PILOTS)]
    for pilots, worst_status in ((some_curves, AT_BOUND), ([_pooled(some_curves)], NO_SIGNAL)):
        solutions = [fit_alone(batch) for batch in pilots]
        values = np.vstack(
            [side_by_side([s.params[name] for name in names], s.size) for s in solutions]
        )
        good = np.concatenate([filled(s.status, s.size) for s in solutions]) <= worst_status
        if good.any():
            break
    return values[good]


def _pooled(batches: list[Batch]) -> Batch:
    """Join the rows of all the curves into one unweighted curve."""

    def joined(arrays: list[Array]) -> Array:
        full = (np.broadcast_to(a, (b.size, *a.shape[1:])) for a, b in zip(arrays, batches))
        return np.concatenate([a.reshape(-1, *a.shape[2:]) for a in full])[None]

    x, y = joined([batch.x for batch in batches]), joined([batch.y for batch in batches])
    return batches[0].take(slice(1))._replace(x=x, y=y, noise=UNWEIGHTED).with_origin(rows=None)
