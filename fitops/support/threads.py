"""Share blocks of NumPy work among the cores. The blocks, and so the results, are always alike."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")
HELPERS = min(os.cpu_count() or 1, 4) - 1  # more would only queue for the interpreter's lock
_FEWEST_BLOCKS = 4  # to repay starting them


def in_parallel(work: Callable[[T], None], blocks: Sequence[T], threads: bool = True) -> None:
    """Work that calls a user's function, which need not be safe there, must not have `threads`.

    Each thread takes the next block when it is free, so a busy core holds up at most one.
    """
    waiting = iter(blocks)

    def take_turns() -> None:
        try:
            for block in waiting:
                work(block)
        finally:
            deque(waiting, 0)  # after an error or Ctrl-C, the others stop too

    if len(blocks) < _FEWEST_BLOCKS or not (threads and HELPERS):
        return take_turns()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(HELPERS) as pool:
        # The context holds NumPy's error state.
        helpers = [pool.submit(copy_context().run, take_turns) for _ in range(HELPERS)]
        take_turns()
    for helper in helpers:
        helper.result()
