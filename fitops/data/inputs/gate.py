"""The input gate: read one data set into a `Batch`, and decide which of its rows count.

`read` is the entry point. It checks labels and shapes, converts the values, and then *screens* the
rows, which gives each of them one of three verdicts:

- *omitted*, if it is masked, has zero weight, or has a NaN under nan_policy="omit";
- *invalid*, if it has any other NaN, an infinity, or an impossible weight or error;
- usable, otherwise.

An invalid row makes a single fit raise. Operators that make many fits call `read_rows` or `screen`
instead and keep the verdicts, so that an invalid row fails only the fits that it belongs to.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fitops.data.batch import NOTHING, Batch
from fitops.data.covariance import Covariance
from fitops.data.forms import Outputs, Source
from fitops.data.inputs.alignment import along_y, require_same_outputs, row_labels
from fitops.data.inputs.containers import column_names, computed, is_frame, materialized
from fitops.data.inputs.numbers import FLOAT, NotNumbers, as_floats, bare_column
from fitops.data.inputs.outputs import read_parts, with_outputs
from fitops.data.inputs.predictors import Packed, flattened
from fitops.data.noise import NOISE_OPTIONS, UNWEIGHTED, Fault, given_noise, noise_from
from fitops.support.arrays import LONGEST_DOT, Array, any_along
from fitops.support.errors import FitError, NoiseOfOtherRows, Status, require_choice

# The gate consumes these keywords, so they never appear in `Batch.options`.
GATE_OPTIONS = (*NOISE_OPTIONS, "nan_policy", "progress")
_PLAIN_SOURCE = Source()


class Screened(NamedTuple):
    """A batch with every row still in place, and the verdict on each row.

    `omitted` and `invalid` are boolean arrays that broadcast to (members, n), or None if there is
    no such row.
    """

    batch: Batch
    omitted: Array | None = None
    invalid: Array | None = None
    complaint: str = ""  # the message for the first invalid row that was found


def read(
    x: object, y: object, args: tuple[object, ...] = (), options: Mapping[str, object] = NOTHING
) -> Batch:
    """Read one data set as a batch of one, without its omitted rows. An invalid row raises."""
    no_gate_options = not options or options.keys().isdisjoint(GATE_OPTIONS)
    batch = read_bare(x, y, args, options) if no_gate_options else None
    if batch and is_finite(batch.x) and is_finite(batch.y):
        return batch
    batch = usable_rows(read_rows(x, y, args, options))
    if batch.y.size == 0:
        raise FitError(
            "No rows are left: all are missing, masked or of zero weight.", Status.TOO_FEW_POINTS
        )
    return batch


def read_bare(
    x: object, y: object, args: tuple[object, ...], options: Mapping[str, object]
) -> Batch | None:
    """Read the common case quickly: plain arrays or lists of numbers. Otherwise return None.

    The values are not screened, so the caller must check that they are finite.
    """
    if type(x) is np.ndarray and x.ndim == 2 and x.shape[1] > 1 and x.dtype is FLOAT:
        xs: Array | None = x
    else:
        xs = bare_column(x)
    ys = bare_column(y)
    if xs is None or ys is None or not len(xs) == len(ys) > 0:
        return None
    return Batch(xs[None], ys[None], UNWEIGHTED, _PLAIN_SOURCE, args, options)


def usable_rows(screened: Screened) -> Batch:
    """Return the batch without its omitted rows. Raise FitError if any row is invalid."""
    batch, omitted, invalid, complaint = screened
    if invalid is not None:
        raise FitError(complaint)
    return batch if omitted is None else batch.without(omitted)


def read_rows(
    x: object,
    y: object,
    args: tuple[object, ...],
    options: Mapping[str, object],
    first_row: int | None = None,
) -> Screened:
    """Read and screen one table of rows, as a batch of one with every row still in place.

    For a chunk of a longer table, give `first_row`: messages then count rows from there, and the
    chunk may be empty.
    """
    labels = None
    noise = given_noise(options) if options else {}
    bare = all(type(given) is np.ndarray and given.ndim < 2 for given in (x, y, *noise.values()))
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
    noise_arrays = {}
    for name, values in noise.items():
        noise_arrays[name], mask = _read_row_noise(values, name, len(ys))
        masks += [] if mask is None else [mask]
    batch = Batch(xs[None], ys[None], noise_from(noise_arrays), source, args)
    return screen(batch, masks, options, first_row or 0)


def read_x(x: object) -> tuple[Array, Array | None, Source]:
    """Return x in shape (n,) or (n, columns), a mask of its rows or None, and its `Source`.

    If x is not numeric, zeros stand in for it. The source then holds x itself, for a user's own
    function, and the message with which any other fitter is to refuse it.
    """
    if isinstance(x, Packed):
        columns = x.columns[:, 0] if x.columns.shape[1] == 1 else x.columns
        return columns, x.mask, Source(packed=x.shape)
    source = _PLAIN_SOURCE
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
    """Return y, its mask or None, and its `Outputs` if it is complex or has several columns.

    A single real column has shape (n,). Every other y keeps the shape that `read_parts` gives it.
    """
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
    transposed = x.ndim == 2 and x.shape[1] == len(y)
    cure = "Give one x for each y." + " To fit many curves, use each(fitter)." * (y.ndim > 1)
    cure = "Put predictors in columns: np.column_stack(x), or tuple(x)." if transposed else cure
    return FitError(f"x and y differ in length: their shapes are {x.shape} and {y.shape}. {cure}")


def _read_row_noise(values: object, name: str, n: int) -> tuple[Array, Array | None]:
    """Read weights or errors, given as one number or one for each row, in shape (1, n).

    Also return their mask, or None.
    """
    array, mask = as_floats(values, name)
    if array.shape not in ((), (n,), (n, 1)):
        raise NoiseOfOtherRows(
            f"{name} must be one number or have the length of y, {n}, but its "
            f"shape is {array.shape}."
        )
    rows = array.reshape(1, n) if array.ndim else np.broadcast_to(array, (1, n))
    return rows, None if mask is None else mask.reshape(1, -1)


def screen(
    batch: Batch, masks: list[Array], options: Mapping[str, object], first_row: int = 0
) -> Screened:
    """Apply the gate's own options and remove them from the batch, then give each row its verdict.

    `masks` are boolean arrays that broadcast to (members, n), and flag rows to omit. `first_row` is
    added to the row number in a message.
    """
    policy: object = "raise"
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
    noise_arrays = batch.noise.arrays().values()
    positive = all(is_finite(array) and array.min(initial=1) > 0 for array in noise_arrays)
    if not masks and positive and is_finite(batch.x) and is_finite(batch.y):
        return Screened(batch)
    return _judge_rows(batch, masks, policy == "omit", first_row)


def is_finite(values: Array) -> bool:
    """Test that all values are finite, by summing them or their squares, with no temporary array.

    True is a proof. False may only mean that the sum overflowed, so the caller must look closer.
    """
    if values.size <= LONGEST_DOT:
        return math.isfinite(np.vdot(values, values))
    return math.isfinite(np.einsum(values, range(values.ndim), []))


def _judge_rows(batch: Batch, masks: list[Array], omit: bool, first_row: int) -> Screened:
    """Give each row its verdict. `omit` says whether rows with a NaN are to be omitted.

    A masked or zero-weight row is omitted whatever it holds. A NaN excuses no other fault in its
    row.
    """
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
    """Return (argument's name, fault, flags of shape (members or 1, n)) for each check of rows."""
    faults = []
    for name, values in (("x", batch.x), ("y", batch.y), *batch.noise.arrays().items()):
        if not is_finite(values):
            for fault, flags in ((_MISSING, np.isnan(values)), (_INFINITE, np.isinf(values))):
                faults.append((name, fault, any_along(flags, 2) if flags.ndim == 3 else flags))
    return faults + batch.noise.faults()
