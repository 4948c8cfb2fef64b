"""Gather the segments of one long table into batches, without padding.

A *table* is a batch of one member that holds the rows of many fits, and a *segment* is a run of
consecutive rows in it, such as a group or a window. All members of a batch must have the same
number of rows, so segments are sorted by length, and each length is fitted in batches of its own.
"""

from collections.abc import Iterator

import numpy as np

from fitops.data.batch import Batch
from fitops.support.arrays import Array, blocks

# About how many values are fitted in one step. More would take more memory and lengthen the wait
# for Ctrl-C; fewer would pay Python's overhead for a step more often.
BATCH_VALUES = 1 << 19
# Under a progress bar, the work is cut into about this many steps at least. More steps move the bar
# more smoothly, and cost more overhead.
_PROGRESS_STEPS = 50


def batch_budget(size: int, width: int, progress: bool) -> int:
    """Return how many values to fit in one step, given `size` members of `width` values each.

    The budget is smaller under a progress bar, so that the bar moves.
    """
    return min(BATCH_VALUES, size * width // _PROGRESS_STEPS) if progress else BATCH_VALUES


def segment_batches(
    table: Batch, starts: Array, stops: Array, chosen: Array
) -> Iterator[tuple[Array, Batch]]:
    """Yield `(segment numbers, batch)` until each of the `chosen` segments has been in a batch.

    Segment `i` is the rows `starts[i]:stops[i]` of the table, and `chosen` holds segment numbers.
    Each batch has one member for each of its segments. The shortest segments come first.
    """
    lengths = stops[chosen] - starts[chosen]
    order = np.argsort(lengths, kind="stable")
    columns = table.x[0, :1].size or 1
    for same_length in np.split(chosen[order], np.flatnonzero(np.diff(lengths[order])) + 1):
        if not len(same_length):
            continue
        length = int(stops[same_length[0]] - starts[same_length[0]])
        width = length * columns
        for block in blocks(
            len(same_length), width, batch_budget(len(chosen), width, table.hints.progress)
        ):
            members = same_length[block]
            batch = table.take_rows(starts[members, None] + np.arange(length))
            yield members, batch.with_origin(members=members).with_hints(progress=False)
