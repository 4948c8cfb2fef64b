"""Any container as a Dask array, cut into blocks that the workers read as other data is read."""

from typing import Any

import numpy as np

from fitops.data.inputs.containers import conversion_of, is_from, is_lazy, magnitude_of
from fitops.data.inputs.numbers import HasUnits, as_floats
from fitops.support.extras import require


def as_dask(values: Any, name: str) -> Any:
    """What is in memory passes the reader first, and keeps its mask."""
    array = require("dask.array", "A fit on Dask arrays")
    if not is_lazy(values):
        return array.from_array(as_masked(values, name), asarray=False)
    if cure := conversion_of(values, name):
        raise HasUnits(name, cure)
    if hasattr(type(values), "to_dask_array"):
        return values.to_dask_array(lengths=True)
    held = values.data if is_from("xarray", values) else magnitude_of(values)
    return held.copy().compute_chunk_sizes() if np.isnan(held.shape).any() else held


def as_masked(values: object, name: str) -> Any:
    floats, mask = as_floats(values, name)
    return floats if mask is None else np.ma.array(floats, mask=mask)


def have_same_index(ours: Any, theirs: Any) -> bool:
    """Compared on the workers. Those of different lengths are left to the check of lengths."""
    array = require("dask.array", "A fit on Dask arrays")
    one, other = (
        index.to_dask_array(lengths=True)
        if is_lazy(index)
        else array.from_array(np.asarray(index), chunks=-1)
        for index in (ours, theirs)
    )
    return one.shape != other.shape or bool((one == other).all().compute())


def named_table(values: object, names: list[Any] | None) -> object:
    """A block of a frame's values, with its columns' names again."""
    if names is None:
        return values
    return require("pandas", "A frame beside Dask arrays").DataFrame(values, columns=names)
