"""Fits on Dask arrays: the work goes to the blocks, and only the results come back.

For one long data set, `reduce` has the fitter summarise each chunk of rows, and merges the
summaries in a tree. `streamed` does the same with `summarize_chunk` and `merge_chunks`, without
Dask. For many curves under `each`, `map_curves` fits each block of whole curves where it lies.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from toolz import partition_all

from fitops.data.batch import Batch
from fitops.data.inputs.alignment import Predictors, along_y, row_labels
from fitops.data.inputs.containers import column_names, is_frame, is_lazy, materialized, shape_of
from fitops.data.inputs.dask_arrays import as_dask, as_masked, named_table
from fitops.data.inputs.gate import read_rows, usable_rows
from fitops.data.inputs.outputs import require_one_output
from fitops.data.inputs.predictors import Packed, holds_predictors
from fitops.data.noise import given_noise
from fitops.support.arrays import Array
from fitops.support.errors import FitError, Status
from fitops.support.extras import require

if TYPE_CHECKING:
    from fitops.composing.protocol import Fitter, Summary

R = TypeVar("R")

# How many summaries are merged at once. More would hold more of them in memory together. Fewer
# would make a deeper tree, with more tasks and more merges to add rounding error.
FAN_IN = 16

# A summary, with a batch that has the call's options and no rows; None if there were no rows.
Chunk = tuple["Summary", Batch] | None


@np.errstate(all="ignore")
def summarize_chunk(
    fitter: "Fitter",
    x: object,
    y: object,
    args: tuple[object, ...],
    options: Mapping[str, object],
    first_row: int,
) -> Chunk:
    """Read one chunk of rows and summarise it. `first_row` is its position in the whole data."""
    if options.get("xerr") is not None or options.get("ycov") is not None:
        raise TypeError(
            "A fit in chunks can carry neither xerr nor ycov, which need all the rows at once."
        )
    batch = usable_rows(read_rows(x, y, args, options, first_row))
    require_one_output(batch, "a fit in chunks")
    if not batch.n:
        return None
    rows = np.arange(batch.n)[None] if batch.origin.rows is None else batch.origin.rows
    summary = fitter.summarize(batch.with_origin(rows=rows + first_row))
    source = batch.source._replace(original=None, row_labels=None)
    rowless = batch.with_arrays(lambda array: array[:, :0].copy()).with_origin(
        rows=None, full_x=None
    )
    return summary, rowless._replace(source=source, options=dict(batch.options))


@np.errstate(all="ignore")
def merge_chunks(*chunks: Chunk) -> Chunk:
    """Merge chunks into one, and skip those that had no rows."""
    present = [chunk for chunk in chunks if chunk]
    if len(present) < 2:
        return present[0] if present else None
    (first, *others), batches = zip(*present)
    if len({(batch.columns, batch.weighting) for batch in batches}) > 1:
        raise FitError(
            "All chunks must have the same columns in x, in one order, and the same weighting."
        )
    return first.merge(*others), batches[0]


def require_rows(chunk: Chunk) -> tuple["Summary", Batch]:
    """The chunk's summary and batch. Raises `FitError` if it had no rows."""
    if chunk is None:
        raise FitError("The data is empty, or all its rows are omitted.", Status.TOO_FEW_POINTS)
    return chunk


def reduce(
    fitter: "Fitter", x: object, y: object, args: tuple[object, ...], options: Mapping[str, object]
) -> tuple["Summary", Batch]:
    """Summarise all the rows on Dask's workers, and return the arguments for `fitter.finish`.

    x, y and any noise that has a value for each row are first cut at the same rows.
    """
    if reason := fitter.unstreamable:
        raise TypeError(
            f"{fitter} cannot run on Dask arrays: {reason}. Call .compute() on them first."
        )
    dask = require("dask", "A fit on Dask arrays")
    if holds_predictors(x, shape_of(y)):
        raise TypeError(
            "On Dask arrays, put the predictors in columns: dask.array.stack(x, axis=1)."
        )
    x = along_y(materialized(x, "x"), y)
    row_labels(x=x, y=y, **given_noise(options))  # This refuses indexes that differ.
    names = column_names(x) if is_frame(x) else None
    noise = {name: materialized(value, name) for name, value in given_noise(options).items()}
    by_row = {name: value for name, value in noise.items() if shape_of(value)}
    arrays = [as_dask(values, name) for name, values in {"x": x, "y": y, **by_row}.items()]
    if len({len(array) for array in arrays}) > 1:
        raise FitError(
            f"x, y and any weights differ in length: their shapes are {[a.shape for a in arrays]}."
        )
    chunks = arrays[1 if is_lazy(y) else 0].chunks[0]
    blocks = [array.rechunk((chunks, *array.shape[1:])).to_delayed().ravel() for array in arrays]
    common = {name: value for name, value in options.items() if name not in by_row}
    task = _Task(_summarize_block, fitter, names, args, common, tuple(by_row))
    tasks = [
        dask.delayed(task)(first, *pieces)
        for first, *pieces in zip(accumulate(chunks, initial=0), *blocks)
    ]
    while len(tasks) > 1:
        tasks = [dask.delayed(merge_chunks)(*group) for group in partition_all(FAN_IN, tasks)]
    return require_rows(_computed(tasks, bool(options.get("progress")))[0])


def _summarize_block(
    fitter: "Fitter",
    names: list[object] | None,
    args: tuple[object, ...],
    options: dict[str, object],
    keywords: tuple[str, ...],
    first_row: int,
    x: Array,
    y: Array,
    *by_row: Array,
) -> Chunk:
    """One worker's task. `names` are x's columns, and `keywords` name the arrays `by_row`."""
    table = named_table(x, names)
    return summarize_chunk(fitter, table, y, args, options | dict(zip(keywords, by_row)), first_row)


def map_curves(
    fit_block: Callable[..., R], curves: Any, axis: int, beside: Sequence[object], progress: bool
) -> tuple[list[tuple[Array, R]], tuple[int, ...]]:
    """Compute `fit_block(members, y, *beside)` for each block of a Dask array of curves.

    Each curve lies along `axis`, and the array is rechunked if that would split one. `members` are
    the flat positions of a block's curves. Those of the arrays `beside` (x and the noise) that
    have the curves' axes are cut in the same way, and the others go whole to every block.

    Returns (members, result) for each block, and the array's shape without `axis`.
    """
    dask = require("dask", "each on a Dask array")
    axis = np.lib.array_utils.normalize_axis_index(axis, curves.ndim)
    if curves.numblocks[axis] > 1:
        curves = curves.rechunk({i: -1 if i == axis else "auto" for i in range(curves.ndim)})
    shape = (*curves.shape[:axis], *curves.shape[axis + 1 :])
    positions = np.expand_dims(np.arange(int(np.prod(shape))).reshape(shape), axis)
    runs = [
        [slice(*edge) for edge in pairwise(accumulate(sizes, initial=0))] for sizes in curves.chunks
    ]
    places, tasks = [], []
    for where, block in zip(product(*runs), curves.to_delayed().ravel()):
        members = positions[where].ravel()
        if len(members):
            pieces = [_cut(values, where, curves.shape) for values in beside]
            places.append(members)
            tasks.append(dask.delayed(_Task(fit_block, members))(block, *pieces))
    return list(zip(places, _computed(tasks, progress))), shape


def _cut(values: Any, where: tuple[slice, ...], shape: tuple[int, ...]) -> object:
    """The part of `values` for the block at `where`; all of them if they lack the curves' axes."""
    if isinstance(values, Packed | Predictors) or len(shape_of(values)) < len(shape):
        return values
    values = as_dask(values, "x") if is_lazy(values) else as_masked(values, "x")
    if any(size not in (1, full) for size, full in zip(values.shape, shape)):
        return values
    return values[tuple(run if size > 1 else slice(None) for run, size in zip(where, values.shape))]


class _Task:
    """A `partial` that Dask cannot look inside, where it would rebuild any dataclasses."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self.function, self.args = function, args

    def __call__(self, *more: object) -> object:
        return self.function(*self.args, *more)


def _computed(tasks: Sequence[object], progress: bool) -> Any:
    """The results of Dask's delayed tasks, under a progress bar if one is asked for."""
    bar = require("tqdm.dask", "progress=True").TqdmCallback() if progress else nullcontext()
    with bar:
        return require("dask", "A fit on Dask arrays").compute(*tasks)
