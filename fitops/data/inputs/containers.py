"""What fitops knows of the containers that users hold data in. No other file asks what they are.

Attributes are looked up on the type: a DataFrame or a DataArray answers to its columns' names.
"""

from collections.abc import Hashable, Iterator, KeysView, Mapping, Sequence, Set, Sized, ValuesView
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import FitError


def libraries_of(value: object) -> frozenset[str]:
    """The packages that define its type and that type's bases."""
    return _packages(type(value).__mro__)


@cache
def _packages(kinds: tuple[type, ...]) -> frozenset[str]:
    return frozenset(kind.__module__.partition(".")[0] for kind in kinds)


def is_from(library: str, value: object) -> bool:
    return library in libraries_of(value)


def materialized(values: Any, name: str) -> Any:
    """Read an iterator once, into a list. Anything that NumPy can read is left as it is."""
    if type(values) in (np.ndarray, list):
        return values
    if isinstance(values, Mapping | Set) and not isinstance(values, KeysView):
        raise FitError(
            f"{name} is a {type(values).__name__}, which has no rows in order. "
            "Pass a list, an array or a DataFrame."
        )
    if hasattr(type(values), "collect"):
        raise FitError(f"{name} is a query that has not been run. Pass {name}.collect().")
    return list(values) if isinstance(values, Iterator | KeysView | ValuesView) else values


def shape_of(values: Any) -> tuple[int, ...]:
    if isinstance(values, list | tuple):
        return (len(values), *shape_of(values[0])) if values else (0,)
    if hasattr(values, "shape"):
        return tuple(values.shape)
    has_rows = isinstance(values, Sized) and not isinstance(values, str | bytes)
    return (len(values),) if has_rows else ()


def series_values(values: Any) -> Any:
    """A numeric pandas Series' array, which NumPy is slow to ask for; anything else as it is."""
    is_series = is_from("pandas", values) and type(values).__name__ == "Series"
    numeric = is_series and isinstance(kind := values.dtype, np.dtype) and kind.kind in "iuf"
    return values.values if numeric else values


def is_lazy(values: Any) -> bool:
    """Whether Dask holds the values."""
    return hasattr(type(values), "__dask_graph__") and values.__dask_graph__() is not None


def computed(values: Any) -> Any:
    return values.compute() if is_lazy(values) else values


# Frames: pandas, Polars, Arrow and any other that narwhals reads


def is_frame(value: object) -> bool:
    if hasattr(type(value), "columns"):
        return type(value).__name__ != "Series"  # Dask's had columns once
    return is_from("astropy", value) and hasattr(value, "colnames")


def _narwhals(native: object) -> Any:
    """The narwhals frame or series, or None if it is of no kind that narwhals reads."""
    import narwhals.stable.v2 as nw

    try:
        wrapped = nw.from_native(native, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        return None
    return None if wrapped is native else wrapped


def column_names(frame: Any) -> list[Hashable]:
    return list(frame.column_names if is_from("pyarrow", frame) else frame.columns)


def columns_of(frame: Any) -> list[Any]:
    if (wrapped := _narwhals(frame)) is not None:
        return [column.to_native() for column in wrapped.iter_columns()]
    if is_from("pandas", frame):  # with a name twice
        return [column for _, column in frame.items()]
    return [frame[name] for name in column_names(frame)]


def numeric_table(frame: object) -> Array | None:
    """All its columns at once, if each is of a plain numeric type."""
    wrapped = _narwhals(frame)
    if wrapped is None or not all(
        kind.is_float() or kind.is_integer() for kind in wrapped.schema.values()
    ):
        return None
    table: Array = wrapped.to_numpy()
    return table if table.dtype.kind in "iuf" else None


def with_columns(frame: Any, names: Sequence[Hashable]) -> Any:
    wrapped = _narwhals(frame) if is_from("pyarrow", frame) else None
    return frame[list(names)] if wrapped is None else wrapped.select(names).to_native()


def with_rows(values: Any, rows: Array) -> Any:
    """Some rows of a frame or a column, in the same container."""
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    if is_from("pandas", values):
        return getattr(values, "iloc", values)[rows]
    wrapped = None if isinstance(values, np.ndarray) else _narwhals(values)
    return values[rows] if wrapped is None else wrapped[rows].to_native()


def names_of(labels: Any, columns: list[Any]) -> list[str]:
    """Of the columns that were taken from `labels`; empty where they have none."""
    return list(map(str, column_names(labels)) if is_frame(labels) else map(name_of, columns))


def name_of(column: object) -> str:
    return str(getattr(column, "name", None) or "")


def _arrow_dictionary(column: Any) -> Any:
    """The Arrow array, if the column is one of codes into a dictionary or a Series holds one."""
    if is_from("pandas", column):
        kind = getattr(getattr(column, "dtype", None), "pyarrow_dtype", None)
        held = getattr(column, "array", column)
        return held.__arrow_array__() if hasattr(kind, "index_type") else None
    kind = getattr(column, "type", None) if is_from("pyarrow", column) else None
    return column if hasattr(kind, "index_type") else None


def decoded(column: Any) -> Any:
    """An Arrow dictionary as plain values. NumPy would read a null in it as one of the values."""
    codes = _arrow_dictionary(column)
    return column if codes is None else codes.cast(codes.type.value_type)


def categories_of(column: Any) -> tuple[Array, Array] | None:
    """For a column with a type of its own: its codes (-1 if missing), and its labels in order."""
    if (codes := _arrow_dictionary(column)) is not None:
        # A dictionary without a declared order has its values as they first came.
        return categories_of(codes.to_pandas()) if codes.type.ordered else None
    if is_from("pandas", column) and not isinstance(column.dtype, np.dtype):
        codes, distinct = column.factorize()
        order = distinct.argsort()  # categories sort in their declared order
        return np.append(np.argsort(order), -1)[codes], np.asarray(distinct)[order]
    wrapped = _narwhals(column) if is_from("polars", column) else None
    if wrapped is None or type(wrapped.dtype).__name__ != "Enum":
        return None
    present = set(wrapped.unique().to_list())
    labels = [label for label in wrapped.dtype.categories if label in present]
    codes = wrapped.replace_strict(labels, list(range(len(labels))), default=-1)
    return codes.fill_null(-1).to_numpy(), np.array(labels, object)


def levels_of(labels: Any) -> list[Any] | None:
    """The columns of a frame or of a MultiIndex."""
    if is_frame(labels):
        return columns_of(labels)
    if is_from("pandas", labels) and getattr(type(labels), "levels", None):
        return [labels.get_level_values(level) for level in range(labels.nlevels)]
    return None


def without_zone(times: Any) -> Any:
    zoned = getattr(getattr(times, "dtype", None), "tz", None)
    return times.array.tz_convert(None) if zoned else times


# Masks and units


def mask_of(values: Any) -> tuple[Any, Array | None]:
    """The values without their mask, and the mask."""
    if not isinstance(values, np.ndarray) or type(values) is np.ndarray:
        return values, None
    if hasattr(values, "unmasked"):  # astropy's own kind
        return values.unmasked, np.asarray(values.mask)  # type: ignore[attr-defined]
    if isinstance(values, np.ma.MaskedArray):
        return np.asarray(values), np.ma.getmaskarray(values)
    return values, None


def conversion_of(value: Any, name: str) -> str | None:
    """For values with a physical unit, the expression that gives their numbers in that unit."""
    libraries = libraries_of(value)
    if "xarray" in libraries:
        return conversion_of(value.data, f"{name}.data")
    if "pandas" in libraries and is_from("pint_pandas", getattr(value, "dtype", None)):
        return f"{name}.pint.m_as({str(value.dtype.units)!r})"
    if libraries.isdisjoint(("pint", "astropy", "unyt")):
        return None
    unit = str(getattr(value, "unit" if "astropy" in libraries else "units", None) or "")
    if unit in ("", "dimensionless"):
        return None
    if "pint" in libraries:
        return f"{name}.m_as({unit!r})"
    return f"{name}.to_value({unit!r})" if hasattr(value, "to_value") else f"{name}.data"


def magnitude_of(value: Any) -> Any:
    """Of a pint quantity without a unit; anything else as it is."""
    return value.magnitude if is_from("pint", value) else value


# Labels


class Axis(NamedTuple):
    """One axis of a labelled container."""

    labels: Any  # a pandas index, a list, or None
    name: Hashable  # an xarray dimension's, or else "index" or "columns"
    is_dimension: bool = False

    def spelled(self, owner: str) -> str:
        """How a user would write its labels."""
        return f"{owner}[{self.name!r}].values" if self.is_dimension else f"{owner}.{self.name}"


def axes_of(value: Any) -> tuple[Axis, ...]:
    """Empty if the container has no labels."""
    libraries = libraries_of(value)
    if "xarray" in libraries:
        return tuple(Axis(value.indexes.get(dim), dim, True) for dim in value.dims)
    if "pandas" in libraries and hasattr(type(value), "iloc"):
        return tuple(map(Axis, value.axes, ("index", "columns")))
    if "dask" in libraries and hasattr(type(value), "index"):
        return (Axis(value.index, "index"),)
    return (Axis(None, "index"), Axis(column_names(value), "columns")) if is_frame(value) else ()


def as_labels(value: object) -> object:
    """A pandas index, which is its own labels; None for anything else."""
    return value if is_from("pandas", value) and hasattr(type(value), "get_loc") else None


def coordinates_of(
    value: Any, dims: Sequence[Hashable]
) -> dict[str, tuple[tuple[str, ...], Array]]:
    """An xarray's coordinates that lie along only these dimensions."""
    return {
        str(name): (tuple(map(str, own.dims)), np.array(own))
        for name, own in (value.coords.items() if is_from("xarray", value) else ())
        if set(own.dims) <= set(dims)
    }


def arranged_as(value: Any, dims: Sequence[Hashable]) -> Any:
    """An xarray's values with these dimensions first, of length one where it lacks them."""
    lacking = [dim for dim in dims if dim not in value.dims]
    return value.expand_dims(lacking).transpose(*dims, ...).data
