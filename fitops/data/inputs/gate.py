"""The input gate: shapes, labels, and which rows count."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fitops.data.batch import NOTHING, Batch, Outputs, Source
from fitops.data.covariance import Covariance
from fitops.data.inputs.alignment import along_y, require_same_outputs, row_labels
from fitops.data.inputs.containers import column_names, computed, is_frame, materialized
from fitops.data.inputs.numbers import FLOAT, NotNumbers, as_floats, bare_column
from fitops.data.inputs.outputs import read_parts, with_outputs
from fitops.data.inputs.predictors import Packed, flattened
from fitops.data.noise import NOISE_OPTIONS, UNWEIGHTED, Fault, given_noise, noise_from
from fitops.support.arrays import LONGEST_DOT, Array, any_along
from fitops.support.errors import FitError, NoiseOfOtherRows, Status, require_choice

GATE_OPTIONS = (*NOISE_OPTIONS, "nan_policy", "progress")
_PLAIN = Source()


class Screened(NamedTuple):
    """Data with every row still in place, and the verdict on each row (None: all are fine)."""

    batch: Batch
    omitted: Array | None = None
    invalid: Array | None = None
    complaint: str = ""  # about the first invalid row


def read(x: Any, y: Any, args: tuple[Any, ...] = (), options: Mapping[str, Any] = NOTHING) -> Batch:
    """One data set as a batch of one, without its omitted rows."""
    ungated = not options or options.keys().isdisjoint(GATE_OPTIONS)
    batch = read_bare(x, y, args, options) if ungated else None
    if batch and is_finite(batch.x) and is_finite(batch.y):
        return batch
    batch = usable_rows(read_rows(x, y, args, options))
    if batch.y.size == 0:
        raise FitError(
            "No rows are left: all are missing, masked or of zero weight.", Status.TOO_FEW_POINTS
        )
    return batch


def read_bare(x: Any, y: object, args: tuple[Any, ...], options: Mapping[str, Any]) -> Batch | None:
    """The common case, plain columns of numbers. Their values are not looked at."""
    is_table = type(x) is np.ndarray and x.ndim == 2 and x.shape[1] > 1 and x.dtype is FLOAT
    xs, ys = x if is_table else bare_column(x), bare_column(y)
    if xs is None or ys is None or not len(xs) == len(ys) > 0:
        return None
    return Batch(xs[None], ys[None], UNWEIGHTED, _PLAIN, args, options)


def usable_rows(screened: Screened) -> Batch:
    batch, omitted, invalid, complaint = screened
    if invalid is not None:
        raise FitError(complaint)
    return batch if omitted is None else batch.without(omitted)


def read_rows(
    x: Any, y: Any, args: tuple[Any, ...], options: Mapping[str, Any], first_row: int | None = None
) -> Screened:
    """One table of rows. A chunk of a longer table gives its `first_row`, and may be empty."""
    labels = None
    noise = given_noise(options) if options else {}
    bare = all(type(own) is np.ndarray and own.ndim < 2 for own in (x, y, *noise.values()))
    if not bare or "ycov" in options:
        x, y, options = flattened(materialized(x, "x"), materialized(y, "y"), dict(options))
        x = along_y(x, y)
        noise = given_noise(options) if options else {}
        labels = row_labels(x=x, y=y, ycov=options.get("ycov"), **noise)
    xs, x_mask, source = read_x(x)
    source = source._replace(row_labels=labels) if labels else source
    ys, y_mask, outputs = _read_y(y)
    if len(xs) != len(ys):
        raise _unequal_lengths(xs, ys)
    if not len(ys) and first_row is None:
        raise FitError("x and y are empty: there is nothing to fit.", Status.TOO_FEW_POINTS)
    if outputs:
        require_same_outputs(y, noise)
        rows = Batch(xs[None], np.zeros((1, len(ys))), UNWEIGHTED, source, args)
        masks = [] if x_mask is None else [x_mask[None]]
        return screen(
            *with_outputs(rows, masks, ys, y_mask, outputs, noise), options, first_row or 0
        )
    masks = [mask[None] for mask in (x_mask, y_mask) if mask is not None]
    weighting = {}
    for name, values in noise.items():
        weighting[name], mask = read_weighting(values, name, len(ys))
        masks += [] if mask is None else [mask]
    batch = Batch(xs[None], ys[None], noise_from(weighting), source, args)
    return screen(batch, masks, options, first_row or 0)


def read_x(x: Any) -> tuple[Array, Array | None, Source]:
    """x in shape (n,) or (n, columns), its masked rows, and the form that it came in."""
    if isinstance(x, Packed):
        columns = x.columns[:, 0] if x.columns.shape[1] == 1 else x.columns
        return columns, x.mask, Source(packed=x.shape)
    source = _PLAIN
    if type(x) is not np.ndarray:
        x = computed(materialized(x, "x"))
        if is_frame(x):
            source = Source(x, tuple(map(str, column_names(x))))
    try:
        xs, mask = as_floats(x, "x")
    except NotNumbers as error:
        if isinstance(x, str) or not hasattr(x, "__len__") or getattr(x, "ndim", 1) == 0:
            raise
        return np.zeros(len(x)), None, source._replace(original=x, refusal=str(error))
    if xs.ndim == 1:
        return xs, mask, source
    if xs.ndim != 2 or xs.shape[1] == 0:
        raise FitError(f"x must have shape (n,) or (n, columns), but it has shape {xs.shape}.")
    mask = None if mask is None else any_along(mask, 1)
    if xs.shape[1] == 1:
        return xs[:, 0], mask, source._replace(one_column=True)
    return xs, mask, source


def _read_y(y: object) -> tuple[Array, Array | None, Outputs | None]:
    array, mask, is_complex = read_parts(y, "y")
    shape = array.shape[: array.ndim - is_complex]
    if len(shape) not in (1, 2):
        raise FitError(
            f"y must be one column of numbers, but it has shape {shape}."
            + " To fit many curves, use each(fitter)." * (len(shape) > 1)
        )
    if is_complex or shape[1:] not in ((), (1,)):
        return array, mask, Outputs(() if shape[1:] == (1,) else shape[1:], is_complex)
    return array.reshape(-1), None if mask is None else mask.reshape(-1), None


def _unequal_lengths(x: Array, y: Array) -> FitError:
    sideways = x.ndim == 2 and x.shape[1] == len(y)
    cure = "Give one x for each y." + " To fit many curves, use each(fitter)." * (y.ndim > 1)
    cure = "Put predictors in columns: np.column_stack(x), or tuple(x)." if sideways else cure
    return FitError(f"x and y differ in length: their shapes are {x.shape} and {y.shape}. {cure}")


def read_weighting(values: Any, name: str, n: int) -> tuple[Array, Array | None]:
    """A number, or one for each row, in shape (1, n); and its mask."""
    array, mask = as_floats(values, name)
    if array.shape not in ((), (n,), (n, 1)):
        raise NoiseOfOtherRows(
            f"{name} must be one number or have the length of y, {n}, but its "
            f"shape is {array.shape}."
        )
    rows = array.reshape(1, n) if array.ndim else np.broadcast_to(array, (1, n))
    return rows, None if mask is None else mask.reshape(1, -1)


def screen(
    batch: Batch, masks: list[Array], options: Mapping[str, Any], first_row: int = 0
) -> Screened:
    """Take the gate's own options out of the call, and judge each row."""
    policy = "raise"
    if options:
        policy = options.get("nan_policy", policy)
        require_choice("nan_policy", policy, ("raise", "omit"))
        rest = {key: value for key, value in options.items() if key not in GATE_OPTIONS}
        batch = batch._replace(options=rest)
        if options.get("progress"):
            batch = batch.with_hints(progress=True)
        if options.get("ycov") is not None:
            batch = batch._replace(
                noise=Covariance.checked(as_floats(options["ycov"], "ycov")[0], batch.n)
            )
    scales = batch.noise.arrays().values()
    positive = all(is_finite(scale) and scale.min(initial=1) > 0 for scale in scales)
    if not masks and positive and is_finite(batch.x) and is_finite(batch.y):
        return Screened(batch)
    return _judge_rows(batch, masks, policy == "omit", first_row)


def is_finite(values: Array) -> bool:
    """True proves it in one pass with no temporary; False may be a mere overflow."""
    if values.size <= LONGEST_DOT:
        return math.isfinite(np.vdot(values, values))
    return math.isfinite(np.einsum(values, range(values.ndim), []))


def _judge_rows(batch: Batch, masks: list[Array], omit: bool, first_row: int) -> Screened:
    omitted, invalid = np.zeros((2, *batch.y.shape), bool)
    for mask in [*masks, *batch.noise.deleted()]:
        omitted |= mask
    missing = np.zeros_like(omitted)
    complaint = ""
    for name, fault, rows in _faults(batch):
        if omit and fault is _MISSING:
            missing |= rows
            continue
        faulty = rows & ~omitted
        if not complaint and faulty.any():
            row = first_row + batch.row_number(*np.argwhere(faulty)[0])
            complaint = f"{name} is {fault.problem} in row {row}. {fault.cure}"
        invalid |= faulty
    omitted |= missing & ~invalid
    return Screened(
        batch, omitted if omitted.any() else None, invalid if complaint else None, complaint
    )


_MISSING = Fault("missing (NaN)", 'Pass nan_policy="omit" to leave such rows out.')
_INFINITE = Fault("infinite", "Remove or mask the row; infinity is never omitted.")


def _faults(batch: Batch) -> list[tuple[str, Fault, Array]]:
    faults = []
    for name, values in (("x", batch.x), ("y", batch.y), *batch.noise.arrays().items()):
        if not is_finite(values):
            for fault, flags in ((_MISSING, np.isnan(values)), (_INFINITE, np.isinf(values))):
                faults.append((name, fault, any_along(flags, 2) if flags.ndim == 3 else flags))
    return faults + batch.noise.faults()
