"""Optional libraries, imported on first use."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")


def require(module: str, purpose: str) -> Any:
    """Import an optional module, or say that the `purpose` needs it and how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        target = '"dask[array]"' if library == "dask" else library
        raise ImportError(f"{purpose} needs {library}: python -m pip install {target}") from error


def tracked(
    steps: Iterable[T], shown: bool, total: int | None, size: Callable[[T], int], unit: str = "fit"
) -> Iterator[T]:
    """Yield the steps, under a progress bar if one is asked for."""
    if not shown:
        yield from steps
        return
    with require("tqdm.auto", "progress=True").tqdm(total=total, unit=unit) as bar:
        for step in steps:
            yield step
            bar.update(size(step))
