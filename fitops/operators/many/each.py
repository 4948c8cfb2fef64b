"""`each`: one fit for each curve (APL's each and rank)."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fitops.composing import lazy
from fitops.composing.applied import Settings
from fitops.composing.attempts import fit_screened, require_room, way_to_fit
from fitops.composing.operator import spreading
from fitops.composing.protocol import Fitter
from fitops.data.inputs.alignment import aligned
from fitops.data.inputs.containers import is_lazy, materialized, shape_of
from fitops.data.inputs.dask_arrays import as_dask, as_masked
from fitops.data.inputs.gate import Screened
from fitops.data.inputs.layout import Layout
from fitops.data.inputs.predictors import flattened_curves
from fitops.data.inputs.ragged import as_tables, is_ragged, read_ragged
from fitops.data.inputs.stacked import read_stacked
from fitops.data.noise import given_noise
from fitops.operators.many.segmented import Segments, read_shared, require_fitter, unless_all_raised
from fitops.operators.many.series import fit_series, windows_of
from fitops.results.batch_fit import BatchFit
from fitops.results.outcome import report_failures
from fitops.results.solutions.assembly import assemble
from fitops.results.solutions.solution import Solution
from fitops.support.arrays import Array
from fitops.support.errors import FitError

Axis: TypeAlias = int | str | tuple[int, int] | None


def _prepare(inner: Fitter, shared: str | Iterable[str]) -> tuple[Fitter, Settings]:
    settings = read_shared(shared)
    if settings["shared"] or not windows_of(inner):
        require_fitter(inner, "each with shared=" if windows_of(inner) else "each")
    return inner, settings


@spreading(_prepare)
def each(fitter: Fitter, shared: str | Iterable[str] = ()) -> Callable[..., BatchFit]:
    """Fit every curve in y, at array speed. The parameters named in `shared` are common to all.

    The curves lie along `axis=` of y, or in a ragged list. x is common, or one a curve. Pins,
    starts, `weights` and `yerr` may differ by curve. With y of shape (curves, rows, outputs),
    give `axis=(1, 2)`; `axis=1` will do for `least_squares` of a model with several outputs.

    >>> from fitops import linear_fit
    >>> each(linear_fit)([0, 1, 2], [[1, 3, 5], [9, 8, 7]]).slope
    array([ 2., -1.])
    """
    windows = windows_of(fitter)
    return partial(fit_series, windows) if windows else _Curves(fitter, tuple(shared))


def _axis_of_rows(axis: Axis, y: object) -> int | str | None:
    if not isinstance(axis, tuple):
        return axis
    if len(shape_of(y)) != 3 or axis not in ((1, 2), (-2, -1)):
        raise FitError(
            f"axis must be one axis, or (1, 2) for y of shape (curves, rows, outputs). It is "
            f"{axis}, and y has shape {shape_of(y)}."
        )
    return 1


def _suit_tables(x: object, y: object, options: Mapping[str, object]) -> bool:
    try:
        tables, noise = as_tables(y, given_noise(options))
        read_ragged(x, tables, (), {**options, **noise})
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _Curves:
    fitter: Fitter
    shared: tuple[str, ...]

    def __call__(
        self, x: object, y: Any, *args: object, axis: Axis = None, **options: object
    ) -> BatchFit:
        x, y, named_axis = materialized(x, "x"), materialized(y, "y"), axis
        if axis is None:
            x, y, options = flattened_curves(x, y, options)
        has_outputs = isinstance(axis, tuple)
        x, axis, options = aligned(x, y, _axis_of_rows(axis, y), options)
        if is_lazy(y) and not has_outputs:
            solution, shape = self._fit_lazy(x, y, axis, args, options)
        elif is_ragged(x, y):
            solution, shape = self._fit_ragged(x, y, args, options), (len(y),)
        elif not has_outputs and (curves := self._as_curves(x, y, axis, args, options)):
            require_room(self.fitter, curves.batch.size)
            solution = fit_screened(way_to_fit(self.fitter, self.shared), curves)
            shape = curves.batch.origin.shape
        else:
            tables, noise = as_tables(y, given_noise(options))
            solution, shape = self._fit_ragged(x, tables, args, {**options, **noise}), (len(y),)
        solution = unless_all_raised(solution)
        report_failures(solution, options | {"axis": named_axis})
        return BatchFit(solution, Layout.of_curves(y, axis, shape))

    def _fit_ragged(
        self, x: object, y: object, args: tuple[object, ...], options: Mapping[str, object]
    ) -> Solution:
        screened, lengths = read_ragged(x, y, args, options)
        stops = np.cumsum(lengths)
        return Segments.of(screened, stops - lengths, stops).fit(self.fitter, self.shared)

    def _as_curves(
        self,
        x: object,
        y: object,
        axis: int,
        args: tuple[object, ...],
        options: Mapping[str, object],
    ) -> Screened | None:
        """None if y is (curves, rows, outputs). The shapes or the model decide, not y's values."""
        if len(shape_of(y)) != 3 or axis not in (1, -2):
            return read_stacked(x, y, axis, args, options)
        try:
            curves = read_stacked(x, y, axis, args, options)
        except FitError:
            # x or the noise has a shape that suits only a table of outputs for each curve.
            if _suit_tables(x, y, options):
                return None
            raise
        # The model is asked on the first curve's x, without the options that differ by curve.
        first = curves.batch.take(slice(1))
        options = {k: v for k, v in first.options.items() if k == "start" or not np.ndim(v)}
        return None if self.fitter.has_outputs(first._replace(options=options)) else curves

    def _fit_lazy(
        self, x: object, y: Any, axis: int, args: tuple[object, ...], options: dict[str, Any]
    ) -> tuple[Solution, tuple[int, ...]]:
        if self.shared:
            raise TypeError("shared= needs all the curves in memory. Call .compute() on y first.")
        y = as_dask(y, "y")
        shape = tuple(np.delete(y.shape, axis).tolist())
        require_room(self.fitter, math.prod(shape))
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
        screened = screened._replace(batch=screened.batch.with_origin(shape=shape, members=members))
        return fit_screened(way_to_fit(self.fitter), screened)
