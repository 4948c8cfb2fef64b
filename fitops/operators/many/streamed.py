"""`streamed`: one fit from chunks, in one pass and constant memory (APL's reduce)."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from fitops.composing.applied import Settings
from fitops.composing.lazy import FAN_IN, Chunk, merge_chunks, require_rows, summarize_chunk
from fitops.composing.operator import spreading
from fitops.composing.protocol import Fitter
from fitops.data.inputs.containers import computed, materialized, shape_of
from fitops.data.noise import NOISE_OPTIONS, given_noise
from fitops.operators.many.segmented import require_fitter
from fitops.results.fit import Fit
from fitops.results.outcome import single
from fitops.support.errors import FitError
from fitops.support.extras import tracked


def _prepare(inner: Fitter) -> tuple[Fitter, Settings]:
    require_fitter(inner, "streamed")
    if reason := inner.unstreamable:
        raise TypeError(f"{inner} cannot stream: {reason}.")
    return inner, {}


@spreading(_prepare)
def streamed(fitter: Fitter) -> Callable[..., Fit]:
    """Fit data that does not fit in memory, with a model that is linear in its parameters.

    Each chunk is `(x, y)`, or `(x, y, {"weights": w})`, or the same with other noise.

    >>> from fitops import linear_r2
    >>> streamed(linear_r2)([([0, 1], [1, 3]), ([], []), ([2], [5])])
    Fit(intercept=1, slope=2, r2=1)
    """
    return partial(_fit_chunks, fitter)


def _fit_chunks(fitter: Fitter, /, chunks: Iterable[object], *args: object, **options: Any) -> Fit:
    if any(map(shape_of, given_noise(options).values())):
        raise FitError('Weights by row go with their chunk: (x, y, {"weights": w}).')
    # As in a counter, only summaries of like size merge, so rounding grows as log n.
    pending: list[Chunk] = []
    rows, shown = 0, bool(options.get("progress"))
    for count, chunk in enumerate(tracked(chunks, shown, None, lambda _: 1, "chunk"), 1):
        x, y, own = _unpacked(chunk)
        pending.append(summarize_chunk(fitter, x, y, args, {**options, **own}, rows))
        rows += math.prod(shape_of(y))
        while count % FAN_IN == 0:
            pending[-FAN_IN:], count = [merge_chunks(*pending[-FAN_IN:])], count // FAN_IN
    return single(fitter.finish(*require_rows(merge_chunks(*pending))), options)


def _unpacked(chunk: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    match chunk:
        case (x, y):
            return x, computed(materialized(y, "y")), {}
        case (x, y, Mapping() as own) if own.keys() <= set(NOISE_OPTIONS):
            return x, computed(materialized(y, "y")), own
    raise FitError(
        'Each chunk must be (x, y) or (x, y, {"weights": w}), as from '
        "((chunk.x, chunk.y) for chunk in reader)."
    )
