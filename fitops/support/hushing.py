"""Silence warnings in one thread, and leave the others theirs."""

import warnings
from threading import get_ident
from typing import cast


class hushed:
    """`catch_warnings` would swap the filters of the whole process, under other threads' feet.

    This stands where a filter has its pattern, and matches any text in the thread that entered it.
    """

    def __init__(self, category: type[Warning] = Warning) -> None:
        self.category = category

    def match(self, text: str) -> bool:
        return get_ident() == self.thread

    def __enter__(self) -> None:
        self.thread: int | None = get_ident()
        self.filters = cast("list[object]", warnings.filters)
        self.filters.insert(0, ("ignore", self, self.category, None, 0))

    def __exit__(self, *error: object) -> None:
        self.thread = None  # another thread may have copied the filters meanwhile
        if (entry := ("ignore", self, self.category, None, 0)) in self.filters:
            self.filters.remove(entry)
