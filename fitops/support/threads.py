"""Share blocks of NumPy work among a few threads, which run together while NumPy holds no lock.

The caller cuts the blocks without regard to the number of threads, so results never depend on it.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
_MOST_THREADS = 4  # more would only queue for the interpreter's lock
_FEWEST_BLOCKS = 4  # with fewer, starting a thread costs more than it saves


def thread_count() -> int:
    """How many threads may work at once, the caller's included."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cores = len(allowed) if allowed else os.cpu_count() or 1
    # OpenMP takes a list, with a count for each level of nesting. The first is the outermost.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(cores, _MOST_THREADS, int(limit) if limit.isdecimal() else cores))


def in_parallel(work: Callable[[T], None], blocks: Sequence[T], threads: bool = True) -> None:
    """Call `work` on every block. Each thread takes the next block when it is free.

    Pass `threads=False` if the work calls a user's function, which need not be safe in a thread.
    """
    waiting = iter(blocks)
    errors: list[BaseException] = []

    def take_turns() -> None:
        try:
            for block in waiting:
                work(block)
        except BaseException as error:
            errors.append(error)
            deque(waiting, 0)  # after an error or Ctrl-C, the others stop too

    is_shared = threads and len(blocks) >= _FEWEST_BLOCKS
    helpers = _started(take_turns, thread_count() - 1) if is_shared else []
    take_turns()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]


def _started(job: Callable[[], None], count: int) -> list[Thread]:
    """Up to `count` threads: Python may refuse one, as it does while it shuts down."""
    started = []
    with suppress(RuntimeError):
        for _ in range(count):
            thread = Thread(target=copy_context().run, args=[job])  # with NumPy's error state
            thread.start()
            started.append(thread)
    return started
