"""Runs of rows in one long table, gathered into batches of equal length."""

from collections.abc import Iterator

import numpy as np

from fitops.data.batch import Batch
from fitops.support.arrays import Array, blocks

BATCH_VALUES = 1 << 19  # bounds the memory of a step, and the wait for Ctrl-C


def batch_budget(size: int, width: int, progress: bool) -> int:
    """How many values to fit in one step; fewer under a progress bar, so that it moves."""
    return min(BATCH_VALUES, size * width // 50) if progress else BATCH_VALUES


def segment_batches(
    table: Batch, starts: Array, stops: Array, chosen: Array
) -> Iterator[tuple[Array, Batch]]:
    """Batches of the `chosen` segments of a one-member table, each with the segments it holds.

    Segments of equal length go together, so that nothing is padded.
    """
    lengths = stops[chosen] - starts[chosen]
    order = np.argsort(lengths, kind="stable")
    columns = table.x[0, :1].size or 1
    for alike in np.split(chosen[order], np.flatnonzero(np.diff(lengths[order])) + 1):
        if not len(alike):
            continue
        length = int(stops[alike[0]] - starts[alike[0]])
        width = length * columns
        for block in blocks(
            len(alike), width, batch_budget(len(chosen), width, table.hints.progress)
        ):
            members = alike[block]
            batch = table.take_rows(starts[members, None] + np.arange(length))
            yield members, batch.with_origin(members=members).with_hints(progress=False)
