"""Convert users' containers to Dask arrays, for fits that run block by block on the workers.

Nothing is screened here. Each block passes through the input gate on its worker, as any other data
would, so masks and the names of columns must survive the journey. Dask is imported only when a
function needs it.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fitops.data.inputs.containers import is_from, is_lazy, magnitude_of, unit_conversion_of
from fitops.data.inputs.numbers import HasUnits, as_floats
from fitops.support.arrays import Array
from fitops.support.extras import require


def as_dask(values: Any, name: str) -> Any:
    """Return the values as a Dask array whose chunk sizes are known. Units are refused.

    Values that are in memory are converted to floats first, and keep their mask.
    """
    da = require("dask.array", "A fit on Dask arrays")
    if not is_lazy(values):
        return da.from_array(as_masked(values, name), asarray=False)
    if cure := unit_conversion_of(values, name):
        raise HasUnits(name, cure)
    if hasattr(type(values), "to_dask_array"):
        return values.to_dask_array(lengths=True)
    held: Any = values.data if is_from("xarray", values) else magnitude_of(values)
    return held.copy().compute_chunk_sizes() if np.isnan(held.shape).any() else held


def as_masked(values: object, name: str) -> Array:
    """Return the values as one float64 array, which is a masked array if any value is masked."""
    floats, mask = as_floats(values, name)
    return floats if mask is None else np.ma.array(floats, mask=mask)


def have_same_index(first: Any, second: Any) -> bool:
    """Compare two indexes, either of which may be lazy, on the workers.

    Indexes of different lengths count as the same, since the check of lengths has a better message.
    """
    da = require("dask.array", "A fit on Dask arrays")
    one, other = (
        index.to_dask_array(lengths=True)
        if is_lazy(index)
        else da.from_array(np.asarray(index), chunks=-1)
        for index in (first, second)
    )
    return one.shape != other.shape or bool((one == other).all().compute())


def named_table(values: object, names: Sequence[Hashable] | None) -> object:
    """Return a block of a frame's values as a DataFrame again; or as it is, without `names`."""
    if names is None:
        return values
    return require("pandas", "A frame beside Dask arrays").DataFrame(values, columns=names)
