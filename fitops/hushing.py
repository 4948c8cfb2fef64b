"""Silence warnings in one thread, and leave the others theirs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_ident


class _OwnThread:
    """Stands where a filter has its pattern, and matches any text in the thread that made it."""

    def __init__(self) -> None:
        self.thread: int | None = get_ident()

    def match(self, text: str) -> bool:
        return get_ident() == self.thread


@contextmanager
def hushed(category: type[Warning] = Warning) -> Iterator[None]:
    """`catch_warnings` would swap the filters of the whole process, under other threads' feet."""
    pattern, filters = _OwnThread(), warnings.filters
    assert isinstance(filters, list)
    entry = ("ignore", pattern, category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None  # another thread may have copied the filters meanwhile
        with suppress(ValueError):
            filters.remove(entry)
