"""`each`: one fit for each curve in an array or a list (APL's "each" and "rank").

The work here is to tell which form the curves have, and to send them the matching way:

- an array with the rows along one axis becomes one batch, with a member for each curve;
- a Dask array is fitted block by block, on the workers;
- a list of curves that cannot be stacked, or an array of shape (curves, rows, outputs), is laid end
  to end as one table, and fitted as runs of its rows (`segmented.py`).

`each(rolling(...))` is passed on to `series.py`.
"""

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
    """Refuse to go around another operator for many fits, but for windows without `shared`."""
    settings = read_shared(shared)
    if settings["shared"] or not windows_of(inner):
        require_fitter(inner, "each with shared=" if windows_of(inner) else "each")
    return inner, settings


@spreading(_prepare)
def each(fitter: Fitter, shared: str | Iterable[str] = ()) -> Callable[..., BatchFit]:
    """Fit many curves in one call, at array speed: one fit for each curve in y.

    `each(fitting_fn, shared=())` returns a function, which you then call with the data:

        fits = each(fitting_fn)(x, y, *args, axis=None, **options)

    Use it in place of a loop over spectra, pixels, wells or channels. Each result equals a separate
    fit of that curve, and a curve that fails does not stop the others. Given only keywords, as in
    `each(shared="tau")`, it returns an operator that waits for `fitting_fn`.

    Parameters
    ----------
    fitting_fn : callable
        A fitter, such as `linear_fit` or `least_squares(model)`, with any operators around it; or
        any function of `(x, y)`. It may also be `rolling(...)` or `expanding(...)`: see Notes.
    shared : str or iterable of str, optional
        The names of parameters that are common to all the curves, which makes one global fit.

    Other Parameters
    ----------------
    These belong to the call that takes the data.

    x : array_like
        Common to all the curves, in shape (n,) or (n, columns). Or each curve's own: in y's shape,
        with any columns after it, or as a list with an item for each curve.
    y : array_like
        The curves. An array of two or more dimensions, usually (curves, n), a DataFrame, a
        DataArray or a Dask array; or a list of curves, which may differ in length.
    axis : int, str or (1, 2), optional
        The axis of y along which the n points of one curve lie, or the name of that dimension in
        xarray. By default it is the axis that x is labelled with, or else the last. So for a
        DataFrame with a curve in each column, give `axis=0`. For y of shape (curves, n, outputs),
        give `axis=(1, 2)`; `axis=1` will do for `least_squares` of a model with several outputs.
    weights, yerr : array_like, optional
        Relative weights or absolute errors: one number, one for each point, one for each curve, or
        with y's axes. If there are as many curves as points, a flat array means one for each point;
        write the shape (curves, 1) for one for each curve.
    nan_policy : "raise" or "omit", default "raise"
        Whether a missing value fails its curve, or is left out of it.
    progress : bool, default False
        Whether to show a bar.
    *args, **options
        Anything else goes to `fitting_fn`. A pin such as `intercept=0`, or a value in `start=`, may
        be one number or an array with one for each curve. `ycov=` is one matrix for all the curves.

    Returns
    -------
    callable
        It returns one `Fit` of read-only arrays. Their shape is that of y without `axis`, such as
        (curves,), or (height, width) for a cube of spectra.

        - `fits.slope`, `fits.stderr.slope`, `fits.status` and `fits.ok` have that shape.
        - `fits(x)` predicts with every curve, and has the points on one more axis, the last.
        - `fits.at(i)` is one curve's `Fit`. After a DataFrame or a 2-D DataArray, `fits.labels` are
          the curves' own, and `at` takes one; it takes a position too, unless they are numbers.
        - `fits.to_dict()` gives columns for a DataFrame, and `fits.to_xarray()` a Dataset.

    Warns
    -----
    FitWarning
        Once, with a count, if any fits are not ok. A failed fit is NaN, and `status` says why.

    See Also
    --------
    grouped : For curves that are stacked in one long table, with a column of labels.

    Notes
    -----
    With `shared`, errors come from the joint covariance, with one residual variance, and `dof`,
    `aic`, `aicc` and `bic` are the global fit's. The cost is linear in the number of curves. It
    needs y in memory, and `least_squares`, with any of `with_scores`, `robust`, `poisson`,
    `reweighted`, `transformed` and your own batch operators around it.

    `each(rolling(f, window))(x, y, axis=None, on=None)` fits the windows of many series of one
    length, and so does `each(expanding(f))`. The result has the shape (series, n).

    Labels count for more than shapes. xarray arguments are matched to y by dimension, and labels
    that disagree with y's are refused. With `axis=0` and two DataFrames, x's columns are the
    predictors of every curve if their names are not among y's. A Dask array is fitted block by
    block, by your current scheduler.

    A plain function's ValueError, RuntimeError or ArithmeticError fails only its curve. Other
    exceptions propagate, as does one that is raised for every curve. Its own keywords go unchanged
    to every curve. Its results are copied, so it may reuse one estimator.

    Examples
    --------
    >>> import numpy as np
    >>> from fitops import each, linear_fit
    >>> x, y = [0, 1, 2], np.array([[1, 3, 5], [9, 8, 7]])
    >>> fits = each(linear_fit)(x, y)
    >>> fits.slope
    array([ 2., -1.])
    >>> fits.at(1)
    Fit(intercept=9, slope=-1)
    >>> fits([0, 10]).round(6)
    array([[ 1., 21.],
           [ 9., -1.]])

    Curves in columns, each with its own pin; curves of different lengths; and one slope for all:

    >>> each(linear_fit)(x, y.T, axis=0, intercept=[1, 9]).slope.round(6)
    array([ 2., -1.])
    >>> each(linear_fit)([[0, 1], [0, 1, 2]], [[1, 3], [9, 8, 7]]).n_points
    array([2, 3])
    >>> each(linear_fit, shared="slope")(x, y).slope.round(6)
    array([0.5, 0.5])
    """
    windows = windows_of(fitter)
    return partial(fit_series, windows) if windows else _FitEachCurve(fitter, tuple(shared))


def _axis_of_rows(axis: Axis, y: object) -> int | str | None:
    """The axis of y along which one curve's rows lie, also if `axis` names the outputs' too."""
    if not isinstance(axis, tuple):
        return axis
    if len(shape_of(y)) != 3 or axis not in ((1, 2), (-2, -1)):
        raise FitError(
            f"axis must be one axis, or (1, 2) for y of shape (curves, rows, outputs). It is "
            f"{axis}, and y has shape {shape_of(y)}."
        )
    return 1


def _can_be_tables(x: object, y: object, options: Mapping[str, object]) -> bool:
    """Whether x and the noise can be read as those of a y of shape (curves, rows, outputs)."""
    try:
        tables, noise = as_tables(y, given_noise(options))
        read_ragged(x, tables, (), {**options, **noise})
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class _FitEachCurve:
    """The call that `each` returns, which takes the data."""

    fitter: Fitter
    shared: tuple[str, ...]

    def __call__(
        self, x: object, y: Any, *args: object, axis: Axis = None, **options: object
    ) -> BatchFit:
        x, y, given_axis = materialized(x, "x"), materialized(y, "y"), axis
        if axis is None:  # x may be a tuple of grids, and each curve an image
            x, y, options = flattened_curves(x, y, options)
        has_outputs = isinstance(axis, tuple)
        x, axis, options = aligned(x, y, _axis_of_rows(axis, y), options)
        if is_lazy(y) and not has_outputs:
            solution, shape = self._fit_lazy(x, y, axis, args, options)
        elif is_ragged(x, y):
            solution, shape = self._fit_ragged(x, y, args, options), (len(y),)
        elif not has_outputs and (curves := self._read_unless_outputs(x, y, axis, args, options)):
            require_room(self.fitter, curves.batch.size)
            solution = fit_screened(way_to_fit(self.fitter, self.shared), curves)
            shape = curves.batch.origin.shape
        else:  # y has shape (curves, rows, outputs)
            tables, noise = as_tables(y, given_noise(options))
            solution, shape = self._fit_ragged(x, tables, args, {**options, **noise}), (len(y),)
        solution = unless_all_raised(solution)
        report_failures(solution, options | {"axis": given_axis})
        return BatchFit(solution, Layout.of_curves(y, axis, shape))

    def _fit_ragged(
        self, x: object, y: object, args: tuple[object, ...], options: Mapping[str, object]
    ) -> Solution:
        """Fit a list of curves, laid end to end as the runs of one table."""
        screened, lengths = read_ragged(x, y, args, options)
        stops = np.cumsum(lengths)
        return Segments.of(screened, stops - lengths, stops).fit(self.fitter, self.shared)

    def _read_unless_outputs(
        self,
        x: object,
        y: object,
        axis: int,
        args: tuple[object, ...],
        options: Mapping[str, object],
    ) -> Screened | None:
        """y as a batch of curves with one output; None if it is (curves, rows, outputs).

        A 3-D y with its rows on axis 1 could be either. The shapes of x and the noise decide, or
        else the model does, but never the values of y.
        """
        if len(shape_of(y)) != 3 or axis not in (1, -2):
            return read_stacked(x, y, axis, args, options)
        try:
            curves = read_stacked(x, y, axis, args, options)
        except FitError:
            # x or the noise may have a shape that suits only a table of outputs for each curve.
            if _can_be_tables(x, y, options):
                return None
            raise
        # The model is asked on the first curve's x, without the options that differ by curve.
        first = curves.batch.take(slice(1))
        options = {k: v for k, v in first.options.items() if k == "start" or not np.ndim(v)}
        return None if self.fitter.has_outputs(first._replace(options=options)) else curves

    def _fit_lazy(
        self, x: object, y: Any, axis: int, args: tuple[object, ...], options: dict[str, object]
    ) -> tuple[Solution, tuple[int, ...]]:
        """Fit the curves of a Dask array on the workers. It returns the result's shape too."""
        if self.shared:
            raise TypeError("shared= needs all the curves in memory. Call .compute() on y first.")
        y = as_dask(y, "y")
        shape = tuple(np.delete(y.shape, axis).tolist())
        require_room(self.fitter, math.prod(shape))
        noise: dict[str, Any] = {
            name: value if is_lazy(value) else as_masked(value, name)
            for name, value in given_noise(options).items()
        }
        for name, value in noise.items():
            if value.shape == shape != (y.shape[axis],):  # one for each curve, not for each point
                noise[name] = np.expand_dims(value, axis)
        rest = {name: value for name, value in options.items() if name not in (*noise, "progress")}
        fit_block = partial(self._fit_block, axis, args, rest, tuple(noise), shape)
        parts, shape = lazy.map_curves(
            fit_block, y, axis, [x, *noise.values()], bool(options.get("progress"))
        )
        return assemble(parts, int(np.prod(shape))), shape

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
        """Fit one block of whole curves, on a worker.

        `members` are their flat positions in the result's `shape`, by which each finds its own pins
        and starts. `keywords` name the arrays in `noise`.
        """
        screened = read_stacked(x, y, axis, args, {**options, **dict(zip(keywords, noise))})
        screened = screened._replace(batch=screened.batch.with_origin(shape=shape, members=members))
        return fit_screened(way_to_fit(self.fitter), screened)
