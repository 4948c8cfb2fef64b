"""`each`: one fit for each curve (APL's each and rank)."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitops import lazy
from fitops.arrays import Array, Index, blocks
from fitops.assembly import assemble
from fitops.batch import Batch
from fitops.inputs.alignment import aligned
from fitops.inputs.gate import Screened
from fitops.inputs.numbers import materialized
from fitops.inputs.ragged import is_ragged, read_ragged
from fitops.inputs.stacked import read_stacked
from fitops.lifting.lift import lift
from fitops.many.spreading import (
    Segments,
    fit_batches,
    read_shared,
    report_failures,
    require_some,
    with_invalid,
)
from fitops.noise import given_noise
from fitops.protocol import Fitter, Spreader
from fitops.results.batch_fit import BatchFit
from fitops.segments import batch_budget
from fitops.solution import Solution


def each(fitting_fn: Callable[..., Any], shared: str | Iterable[str] = ()) -> "Each":
    """Fit every curve in y, at array speed. The parameters named in `shared` are common to all.

    >>> from fitops import linear_fit
    >>> each(linear_fit)([0, 1, 2], [[1, 3, 5], [9, 8, 7]]).slope
    array([ 2., -1.])
    """
    return Each(lift(fitting_fn, "each"), read_shared(shared))


@dataclass(frozen=True, repr=False)
class Each(Spreader):
    spelling = "each"
    inner: Fitter
    shared: tuple[str, ...] = ()

    @np.errstate(all="ignore")
    def __call__(
        self, x: Any, y: Any, *args: Any, axis: int | str = -1, **options: Any
    ) -> BatchFit:
        """Fit the curves along `axis` of y, or in a ragged list. x is common, or one a curve.

        Pins, starts, `weights` and `yerr` may differ by curve.
        """
        options = {**self.inner.gate_defaults, **options}
        y = materialized(y, "y")
        x, axis, options = aligned(materialized(x, "x"), y, axis, options)
        if lazy.is_lazy(y):
            solution, shape = self._fit_lazy(x, y, axis, args, options)
        elif is_ragged(x, y):
            screened, lengths = read_ragged(x, y, args, options)
            stops = np.cumsum(lengths)
            solution, shape = (
                Segments.of(screened, stops - lengths, stops).fit(self.inner, self.shared),
                (len(y),),
            )
        else:
            screened = read_stacked(x, y, axis, args, options)
            solution, shape = require_some(self._fit_stacked(screened)), screened.batch.shape
        report_failures(solution, options | {"axis": None if axis == -1 else axis})
        return BatchFit(solution, shape)

    def _fit_stacked(self, screened: Screened) -> Solution:
        batch, omitted, invalid, complaint = screened
        counts = np.full(batch.size, batch.n) if omitted is None else batch.n - omitted.sum(axis=1)
        spoiled = None if invalid is None else invalid.any(axis=1)
        batches = _batches(batch, omitted, counts if spoiled is None else counts * ~spoiled)
        solution = fit_batches(self.inner, batches, batch, batch.size, self.shared)
        return with_invalid(
            solution._replace(sums=solution.sums._replace(n=counts)), spoiled, complaint
        )

    def _fit_lazy(
        self, x: Any, y: Any, axis: int, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[Solution, tuple[int, ...]]:
        if self.shared:
            raise TypeError("shared= needs all the curves in memory. Call .compute() on y first.")
        shape = tuple(np.delete(y.shape, axis).tolist())
        weighting = {
            name: np.expand_dims(value, axis)
            if np.shape(value) == shape != (y.shape[axis],)
            else value
            for name, value in given_noise(options).items()
        }
        rest = {
            name: value for name, value in options.items() if name not in (*weighting, "progress")
        }
        fit_block = partial(self._fit_block, axis, args, rest, tuple(weighting), shape)
        attempts, shape = lazy.map_curves(
            fit_block, y, axis, [x, *weighting.values()], bool(options.get("progress"))
        )
        return require_some(assemble(attempts, int(np.prod(shape)))), shape

    @np.errstate(all="ignore")
    def _fit_block(
        self,
        axis: int,
        args: tuple[Any, ...],
        options: Mapping[str, Any],
        keywords: tuple[str, ...],
        shape: tuple[int, ...],
        members: Array,
        y: Array,
        x: Any,
        *weighting: Any,
    ) -> Solution:
        screened = read_stacked(x, y, axis, args, {**options, **dict(zip(keywords, weighting))})
        screened = screened._replace(batch=screened.batch._replace(shape=shape, members=members))
        return self._fit_stacked(screened)


def _batches(batch: Batch, omitted: Array | None, counts: Array) -> Iterator[tuple[Index, Batch]]:
    """Members with the same number of usable rows go together; those with none, nowhere."""
    columns = batch.x[0, 0].size
    for count in np.flatnonzero(np.bincount(counts)[1:]) + 1:
        alike = np.flatnonzero(counts == count)
        for block in blocks(
            len(alike), count * columns, batch_budget(batch.size, count * columns, batch.progress)
        ):
            members = block if len(alike) == batch.size else alike[block]
            part = batch.take(members)._replace(progress=False)
            yield (
                members,
                part if omitted is None or count == batch.n else _without(part, omitted[members]),
            )


def _without(batch: Batch, omitted: Array) -> Batch:
    rows = np.nonzero(~omitted)[1].reshape(batch.size, -1)
    rows = rows[:1] if (rows == rows[:1]).all() else rows

    def kept(array: Array) -> Array:
        return np.take_along_axis(array, rows.reshape(*rows.shape, *[1] * (array.ndim - 2)), axis=1)

    return batch.with_arrays(kept, rows=rows, drawn_from=batch.n)
