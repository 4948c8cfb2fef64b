"""`streamed`: one fit from chunks, in one pass and constant memory (APL's reduce)."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitops.errors import FitError
from fitops.extras import tracked
from fitops.inputs.numbers import materialized
from fitops.lazy import FAN_IN, Piece, merge_pieces, require_rows, summarize_chunk
from fitops.lifting.lift import lift
from fitops.noise import KINDS, given_noise
from fitops.protocol import Fitter, Spreader
from fitops.results.fit import Fit


def streamed(fitting_fn: Callable[..., Any]) -> "Streamed":
    """Fit data that does not fit in memory, with a model that is linear in its parameters.

    >>> from fitops import linear_r2
    >>> streamed(linear_r2)([([0, 1], [1, 3]), ([], []), ([2], [5])])
    Fit(intercept=1, slope=2, r2=1)
    """
    inner = lift(fitting_fn, "streamed")
    if reason := inner.unstreamable:
        raise TypeError(f"{inner} cannot stream: {reason}.")
    return Streamed(inner)


@dataclass(frozen=True, repr=False)
class Streamed(Spreader):
    spelling = "streamed"
    inner: Fitter

    def __call__(self, chunks: Iterable[Any], *args: Any, **options: Any) -> Fit:
        """Each chunk is `(x, y)`, or `(x, y, {"weights": w})`, or the same with other noise."""
        options = {**self.inner.gate_defaults, **options}
        if any(map(np.ndim, given_noise(options).values())):
            raise FitError('Weights by row go with their chunk: (x, y, {"weights": w}).')
        # As in a counter, only summaries of like size merge, so rounding grows as log n.
        pending: list[Piece] = []
        rows, shown = 0, bool(options.get("progress"))
        for count, chunk in enumerate(tracked(chunks, shown, None, lambda _: 1, "chunk"), 1):
            x, y, own = _unpacked(chunk)
            pending.append(summarize_chunk(self.inner, x, y, args, {**options, **own}, rows))
            rows += len(y)
            while count % FAN_IN == 0:
                pending[-FAN_IN:], count = [merge_pieces(*pending[-FAN_IN:])], count // FAN_IN
        with np.errstate(all="ignore"):
            return self.inner.single(
                self.inner.finish(*require_rows(merge_pieces(*pending))), options
            )


def _unpacked(chunk: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    match chunk:
        case (x, y):
            return x, materialized(y, "y"), {}
        case (x, y, Mapping() as own) if own.keys() <= KINDS.keys():
            return x, materialized(y, "y"), own
    raise FitError(
        'Each chunk must be (x, y) or (x, y, {"weights": w}), as from '
        "((chunk.x, chunk.y) for chunk in reader)."
    )
