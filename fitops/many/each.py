"""`each`: one fit for each curve (APL's each and rank)."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitops import lazy
from fitops.attempts import fit_screened, way_to_fit
from fitops.composing.applied import Settings
from fitops.composing.operator import spreading
from fitops.errors import FitError
from fitops.inputs.alignment import aligned
from fitops.inputs.containers import is_lazy, materialized, shape_of
from fitops.inputs.dask_arrays import as_dask, as_masked
from fitops.inputs.layout import Layout
from fitops.inputs.predictors import flattened_curves
from fitops.inputs.ragged import as_tables, is_ragged, read_ragged
from fitops.inputs.stacked import read_stacked
from fitops.many.segmented import Segments, read_shared, require_fitter, unless_all_raised
from fitops.many.series import fit_series, windows_of
from fitops.noise import given_noise
from fitops.protocol import Fitter
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.solutions.assembly import assemble
from fitops.solutions.solution import Solution
from fitops.support.arrays import Array


def _prepare(inner: Fitter, shared: str | Iterable[str]) -> tuple[Fitter, Settings]:
    settings = read_shared(shared)
    if settings["shared"] or not windows_of(inner):
        require_fitter(inner, "each with shared=" if windows_of(inner) else "each")
    return inner, settings


@spreading(_prepare)
def each(fitter: Fitter, shared: str | Iterable[str] = ()) -> Callable[..., BatchFit]:
    """Fit every curve in y, at array speed. The parameters named in `shared` are common to all.

    The curves lie along `axis=` of y, or in a ragged list. x is common, or one a curve. Pins,
    starts, `weights` and `yerr` may differ by curve.

    >>> from fitops import linear_fit
    >>> each(linear_fit)([0, 1, 2], [[1, 3, 5], [9, 8, 7]]).slope
    array([ 2., -1.])
    """
    windows = windows_of(fitter)
    return partial(fit_series, windows) if windows else _Curves(fitter, tuple(shared))


@dataclass(frozen=True)
class _Curves:
    fitter: Fitter
    shared: tuple[str, ...]

    def __call__(
        self, x: object, y: Any, *args: object, axis: int | str | None = None, **options: object
    ) -> BatchFit:
        x, y, named_axis = materialized(x, "x"), materialized(y, "y"), axis
        if axis is None:
            x, y, options = flattened_curves(x, y, options)
        x, axis, options = aligned(x, y, axis, options)
        if is_lazy(y):
            solution, shape = self._fit_lazy(x, y, axis, args, options)
        elif is_ragged(x, y):
            solution, shape = self._fit_ragged(x, y, args, options), (len(y),)
        else:
            solution, shape = self._fit_stacked(x, y, axis, args, options)
        solution = unless_all_raised(solution)
        report_failures(solution, options | {"axis": named_axis})
        return BatchFit(solution, Layout.of_curves(y, axis, shape))

    def _fit_ragged(
        self, x: object, y: object, args: tuple[object, ...], options: Mapping[str, object]
    ) -> Solution:
        screened, lengths = read_ragged(x, y, args, options)
        stops = np.cumsum(lengths)
        return Segments.of(screened, stops - lengths, stops).fit(self.fitter, self.shared)

    def _fit_stacked(
        self,
        x: object,
        y: object,
        axis: int,
        args: tuple[object, ...],
        options: Mapping[str, object],
    ) -> tuple[Solution, tuple[int, ...]]:
        def as_curves() -> tuple[Solution, tuple[int, ...]]:
            screened = read_stacked(x, y, axis, args, options)
            fit_all = way_to_fit(self.fitter, self.shared)
            return fit_screened(fit_all, screened), screened.batch.shape

        if len(shape_of(y)) != 3 or axis not in (1, -2):
            return as_curves()
        # Only the model can tell whether y's last axis holds more curves, or its outputs.
        with suppress(FitError):
            if np.any((found := as_curves())[0].usable):
                return found
        with suppress(ValueError):
            tables, noise = as_tables(y, given_noise(options))
            return self._fit_ragged(x, tables, args, {**options, **noise}), (len(tables),)
        return as_curves()

    def _fit_lazy(
        self, x: object, y: Any, axis: int, args: tuple[object, ...], options: dict[str, Any]
    ) -> tuple[Solution, tuple[int, ...]]:
        if self.shared:
            raise TypeError("shared= needs all the curves in memory. Call .compute() on y first.")
        y = as_dask(y, "y")
        shape = tuple(np.delete(y.shape, axis).tolist())
        noise: dict[str, Any] = {
            name: v if is_lazy(v) else as_masked(v, name)
            for name, v in given_noise(options).items()
        }
        for name, value in noise.items():
            if value.shape == shape != (y.shape[axis],):  # one for each curve
                noise[name] = np.expand_dims(value, axis)
        rest = {name: value for name, value in options.items() if name not in (*noise, "progress")}
        fit_block = partial(self._fit_block, axis, args, rest, tuple(noise), shape)
        attempts, shape = lazy.map_curves(
            fit_block, y, axis, [x, *noise.values()], bool(options.get("progress"))
        )
        return assemble(attempts, int(np.prod(shape))), shape

    @np.errstate(all="ignore")
    def _fit_block(
        self,
        axis: int,
        args: tuple[object, ...],
        options: Mapping[str, object],
        keywords: tuple[str, ...],
        shape: tuple[int, ...],
        members: Array,
        y: Array,
        x: object,
        *noise: object,
    ) -> Solution:
        screened = read_stacked(x, y, axis, args, {**options, **dict(zip(keywords, noise))})
        screened = screened._replace(batch=screened.batch._replace(shape=shape, members=members))
        return fit_screened(way_to_fit(self.fitter), screened)
