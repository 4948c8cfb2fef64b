"""Run a plug-in, which is a user's subclass of `Fitter`, as one of our own fitters.

`PlugIn` wraps it, and does two things. Before a fit, it refuses any noise or option that the
plug-in does not declare in `takes`, which might otherwise be ignored silently. After a fit, it
*finishes* the solution: it copies the arrays, and keeps a few values of one curve (a fingerprint),
so that the fit either predicts as it first did or raises.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fitops.composing.lifting.rows_fitted import with_rows_checked
from fitops.composing.protocol import Fitter, Native, Summary, Traits
from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, FinishedCurves, predictions
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled, of_member
from fitops.support.fingerprint import MOST_ROWS, Fingerprint, sample_rows

# An array in a plug-in's curves is copied if it is per member, or has at most this many values. A
# higher limit would copy large shared tables for every fit. A lower one would leave more arrays
# with only the fingerprint to guard them.
_MOST_VALUES_COPIED = 4096


@dataclass(frozen=True, repr=False, eq=False)
class PlugIn(Native):
    """A plug-in, with its calls checked against `takes` and its solutions finished."""

    plug_in: Fitter

    def __repr__(self) -> str:
        return repr(self.plug_in)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlugIn) and self.plug_in == other.plug_in

    def __hash__(self) -> int:
        return hash(type(self.plug_in))

    @cached_property
    def traits(self) -> Traits:  # type: ignore[override]
        takes = self.plug_in.takes
        return Traits(black_box=True, keywords=(takes,) if isinstance(takes, str) else tuple(takes))

    def _declared(self, batch: Batch) -> Batch:
        """Return the batch, after refusing anything in it that the plug-in does not declare."""
        if batch.source.outputs:
            raise batch.source.outputs.refusal()
        takes = self.traits.keywords
        for name in (*batch.noise.arrays(), *batch.options, *["*args"] * bool(batch.args)):
            if name not in takes:
                raise TypeError(
                    f"{self} was given {name}, which it does not declare. If it uses that, say so "
                    f"in its class: takes = {(*takes, name)!r}."
                )
        return batch

    def _fit(self, batch: Batch) -> Solution:
        solution = self.plug_in.fit(self._declared(batch))
        return with_rows_checked(_finished(solution, batch), batch)

    def _fit_shared(self, batches: list[Batch], shared: tuple[str, ...]) -> list[Solution]:
        solutions = self.plug_in.fit_shared(list(map(self._declared, batches)), shared)
        return list(map(_finished, solutions, batches))

    @property
    def unstreamable(self) -> str | None:
        return self.plug_in.unstreamable

    def summarize(self, batch: Batch) -> Summary:
        return self.plug_in.summarize(self._declared(batch))

    def finish(self, summary: object, batch: Batch) -> Solution:
        return _finished(self.plug_in.finish(summary, batch), batch)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        return self._quickly(lambda: self.plug_in.fit_windows(table, starts, stops), table)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        return self._quickly(lambda: self.plug_in.fit_groups(table, codes, count), table)

    def _quickly(self, fit: Callable[[], Solution | None], table: Batch) -> Solution | None:
        """Try the plug-in's quick way for windows or groups; None if it has none that serves.

        Errors in x that it does not take need refits, which only the ordinary way can make.
        """
        if table.noise.xerr is not None and not self.passes_xerr:
            return None
        self._declared(table)
        solution = fit()
        return solution and _finished(solution, table)


def _finished(solution: Solution, batch: Batch) -> Solution:
    """The solution, with parameters and curves that no one can change silently afterwards."""
    params = {name: copy(entry) for name, entry in solution.params.items()}
    if isinstance(solution.curves, FinishedCurves):  # The plug-in used one of our fitters.
        return solution._replace(params=params)
    curves = copy(solution.curves)
    for name, held in vars(curves).items():
        if isinstance(held, np.ndarray) and (
            name in curves.per_member or held.size <= _MOST_VALUES_COPIED
        ):
            vars(curves)[name] = held.copy()
    if not curves.per_member:
        curves = _Unsliced(curves, solution.size, np.arange(solution.size))
    first = int(np.argmax(solution.usable))
    witness = curves.take(slice(first, first + 1))
    x = of_member(batch.x, first)
    if not len(x):  # A streamed fit keeps no rows, so the fingerprint is taken at arbitrary x.
        x = np.multiply.outer(np.linspace(1, 2, MOST_ROWS), np.ones(x.shape[1:]))
    samples = (x[rows] for rows in sample_rows(len(x)))
    fingerprint = Fingerprint.of(partial(_values, witness), samples)
    return solution._replace(params=params, curves=_Checked(curves, witness, fingerprint))


def _values(curves: Curves, x: Array) -> Array:
    """One member's predictions at x, in shape (1, n)."""
    return predictions(curves, Batch(x[None], np.zeros((1, len(x)))))


@dataclass(eq=False, repr=False)
class _Checked(FinishedCurves):
    """A plug-in's curves, which raise `CurveChanged` once they differ from their fingerprint.

    Only one member is checked: the `witness`, which is the first that had a usable fit. It is kept
    whichever members are taken later.
    """

    per_member = ("curves",)
    curves: Curves
    witness: Curves
    fingerprint: Fingerprint | None

    def __post_init__(self) -> None:
        self.pointwise, self.predicts = self.curves.pointwise, self.curves.predicts

    def _unchanged(self) -> Curves:
        """The plug-in's curves, after checking the witness against the fingerprint."""
        if self.fingerprint:
            self.fingerprint.verify(partial(_values, self.witness), "The plug-in's curve")
        return self.curves

    def predict(self, points: Batch) -> Array:
        return self._unchanged().predict(points)

    def root(self, sigma: Entry) -> Array | None:
        return self.curves.root(sigma)

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        return self._unchanged().deviation(points, sigma)

    def components(self, points: Batch) -> dict[str, Array]:
        return self._unchanged().components(points)

    def equation(self, params: Mapping[str, float], x: Array | None) -> str | None:
        return self._unchanged().equation(params, x)


@dataclass(eq=False, repr=False)
class _Unsliced(Curves):
    """Some members of curves that have no `per_member`, and so cannot be sliced.

    The curves stay whole, with all their `size` members, and `chosen` has the positions of those
    that are wanted. Each prediction is made for all the members, and the others' are discarded.
    """

    per_member = ("chosen",)
    curves: Curves
    size: int
    chosen: Array

    def _each(self, points: Batch, ask: Callable[[Batch, Array], Array]) -> Array:
        """Evaluate `ask` for the chosen members, each at its own points, in shape (members, n).

        `ask(placed, sources)` gets points for all the original members, and for each the position
        in `points` that they came from. One call can give a member only one set of points, so a
        member that was chosen several times takes as many calls.
        """
        chosen, table = filled(self.chosen, points.size), np.empty(points.y.shape)
        waiting = np.arange(points.size)
        while len(waiting):
            now = waiting[np.unique(chosen[waiting], return_index=True)[1]]
            # Members that are not wanted in this call get any valid points.
            sources = np.full(self.size, now[0])
            sources[chosen[now]] = now
            answers = ask(points.take(sources), sources)
            table[now] = np.broadcast_to(answers, (self.size, points.n))[chosen[now]]
            waiting = np.setdiff1d(waiting, now)
        return table

    def predict(self, points: Batch) -> Array:
        return self._each(points, lambda placed, _: predictions(self.curves, placed))

    def deviation(self, points: Batch, sigma: Entry) -> Array:
        sigmas = filled(sigma, points.size)
        return self._each(points, lambda placed, at: self.curves.deviation(placed, sigmas[at]))

    def root(self, sigma: Entry) -> Array | None:
        sigmas = np.ones(self.size)
        sigmas[self.chosen] = sigma
        factor = self.curves.root(sigmas)
        return None if factor is None else factor[self.chosen if len(factor) > 1 else slice(1)]
