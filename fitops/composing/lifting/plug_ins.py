"""A user's subclass of `Fitter`, held to what it declares."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fitops.composing.lifting.rows_fitted import with_rows_checked
from fitops.composing.protocol import Fitter, Native, Summary, Traits
from fitops.data.batch import Batch
from fitops.results.solutions.curves import Curves, FinishedCurves, predictions
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array, Entry, filled
from fitops.support.fingerprint import MOST_ROWS, Fingerprint, sample_rows

_SMALL = 4096  # values: an array of a plug-in's curves is copied, unless it is a larger table


@dataclass(frozen=True, repr=False, eq=False)
class PlugIn(Native):
    """Refuses what the plug-in does not declare in `takes`, and finishes the curves it returns."""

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

    def finish(self, summary: Any, batch: Batch) -> Solution:
        return _finished(self.plug_in.finish(summary, batch), batch)

    def fit_windows(self, table: Batch, starts: Array, stops: Array) -> Solution | None:
        return self._quickly(lambda: self.plug_in.fit_windows(table, starts, stops), table)

    def fit_groups(self, table: Batch, codes: Array, count: int) -> Solution | None:
        return self._quickly(lambda: self.plug_in.fit_groups(table, codes, count), table)

    def _quickly(self, fit: Callable[[], Solution | None], table: Batch) -> Solution | None:
        if table.noise.xerr is not None and not self.passes_xerr:
            return None
        self._declared(table)
        solution = fit()
        return solution and _finished(solution, table)


def _finished(solution: Solution, batch: Batch) -> Solution:
    """With parameters and curves that neither the plug-in nor the caller can change silently."""
    params = {name: copy(entry) for name, entry in solution.params.items()}
    if isinstance(solution.curves, FinishedCurves):  # it handed its batch on to one of ours
        return solution._replace(params=params)
    curves = copy(solution.curves)
    for name, held in vars(curves).items():
        if isinstance(held, np.ndarray) and (name in curves.per_member or held.size <= _SMALL):
            vars(curves)[name] = held.copy()
    if not curves.per_member:
        curves = _Unsliced(curves, solution.size, np.arange(solution.size))
    first = int(np.argmax(solution.usable))
    witness = curves.take(slice(first, first + 1))
    x = batch.x[first if len(batch.x) > 1 else 0]
    if not len(x):  # a stream keeps no rows, so any x must do
        x = np.multiply.outer(np.linspace(1, 2, MOST_ROWS), np.ones(x.shape[1:]))
    samples = (x[rows] for rows in sample_rows(len(x)))
    fingerprint = Fingerprint.of(partial(_values, witness), samples)
    return solution._replace(params=params, curves=_Checked(curves, witness, fingerprint))


def _values(curves: Curves, x: Array) -> Array:
    return predictions(curves, Batch(x[None], np.zeros((1, len(x)))))


@dataclass(eq=False, repr=False)
class _Checked(FinishedCurves):
    """A plug-in's curves, which refuse once one member, the `witness`, gives other values."""

    per_member = ("curves",)
    curves: Curves
    witness: Curves
    fingerprint: Fingerprint | None

    def __post_init__(self) -> None:
        self.pointwise, self.predicts = self.curves.pointwise, self.curves.predicts

    def _unchanged(self) -> Curves:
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
    """Curves that do not say which arrays are per member: all are asked, and some answers kept."""

    per_member = ("chosen",)
    curves: Curves
    size: int
    chosen: Array

    def _each(self, points: Batch, ask: Callable[[Batch, Array], Array]) -> Array:
        """`ask` with each member's points in its old place; once more for each repeat of it."""
        chosen, table = filled(self.chosen, points.size), np.empty(points.y.shape)
        waiting = np.arange(points.size)
        while len(waiting):
            now = waiting[np.unique(chosen[waiting], return_index=True)[1]]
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
