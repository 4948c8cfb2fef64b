"""What fitops knows of the containers that users hold data in. No other file asks what they are.

These include pandas, Polars, Arrow, xarray and Dask objects, masked arrays, and quantities with
units. None of those libraries is imported here: a value is recognised by the package that defines
its type, or by its attributes, and data frames are read through narwhals.

Attributes are looked up on the type where it matters, because a DataFrame or a DataArray also
answers to the names of its columns or coordinates.
"""

from collections.abc import Hashable, Iterator, KeysView, Mapping, Sequence, Set, Sized, ValuesView
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fitops.support.arrays import Array
from fitops.support.errors import FitError


def libraries_of(value: object) -> frozenset[str]:
    """Return the top-level packages that define the value's type and that type's bases."""
    return _packages(type(value).__mro__)


@cache
def _packages(kinds: tuple[type, ...]) -> frozenset[str]:
    return frozenset(kind.__module__.partition(".")[0] for kind in kinds)


def is_from(library: str, value: object) -> bool:
    """Return whether the value's type, or a base of it, is defined in the package `library`."""
    return library in libraries_of(value)


def materialized(values: object, name: str) -> Any:
    """Read an iterator or a dict view into a list. Return any other container as it is.

    Sets and mappings, which have no rows in order, are refused, and so are queries that have not
    been run. `name` is what the error calls the values.
    """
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


def shape_of(values: object) -> tuple[int, ...]:
    """Return the shape without converting the values. A nested list is judged by its first item."""
    if isinstance(values, list | tuple):
        return (len(values), *shape_of(values[0])) if values else (0,)
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if isinstance(values, Sized) and not isinstance(values, str | bytes):
        return (len(values),)
    return ()


def series_values(values: Any) -> object:
    """Return the array in a numeric pandas Series, and anything else as it is.

    This is a shortcut, since `np.asarray` is slow to get that array.
    """
    is_series = is_from("pandas", values) and type(values).__name__ == "Series"
    numeric = is_series and isinstance(kind := values.dtype, np.dtype) and kind.kind in "iuf"
    return values.values if numeric else values


def is_lazy(values: Any) -> bool:
    """Return whether the values are a Dask collection, or are backed by one."""
    return hasattr(type(values), "__dask_graph__") and values.__dask_graph__() is not None


def computed(values: Any) -> Any:
    """Compute the values if Dask holds them. Return anything else as it is."""
    return values.compute() if is_lazy(values) else values


# Frames: pandas, Polars, Arrow and any other that narwhals reads


def is_frame(value: object) -> bool:
    """Return whether the value is a data frame or a table: a container of named columns."""
    if hasattr(type(value), "columns"):
        return type(value).__name__ != "Series"  # a Series of an old Dask has `columns` too
    return is_from("astropy", value) and hasattr(value, "colnames")


def _as_narwhals(native: object) -> Any:
    """Wrap a frame or a series in narwhals. Return None if narwhals cannot read it."""
    import narwhals.stable.v2 as nw

    try:
        wrapped = nw.from_native(native, eager_only=True, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        return None
    return None if wrapped is native else wrapped


def column_names(frame: Any) -> list[Hashable]:
    return list(frame.column_names if is_from("pyarrow", frame) else frame.columns)


def columns_of(frame: Any) -> list[object]:
    """Return the frame's columns in order, each as its own library would hold it."""
    if (wrapped := _as_narwhals(frame)) is not None:
        return [column.to_native() for column in wrapped.iter_columns()]
    if is_from("pandas", frame):  # narwhals refuses a frame in which two columns share a name
        return [column for _, column in frame.items()]
    return [frame[name] for name in column_names(frame)]


def numeric_table(frame: object) -> Array | None:
    """Return the frame as one 2-D array if all its columns are integers or floats; else None."""
    wrapped = _as_narwhals(frame)
    if wrapped is None or not all(
        kind.is_float() or kind.is_integer() for kind in wrapped.schema.values()
    ):
        return None
    table: Array = wrapped.to_numpy()
    return table if table.dtype.kind in "iuf" else None


def with_columns(frame: Any, names: Sequence[Hashable]) -> object:
    """Return the named columns of a frame, in the same kind of container."""
    wrapped = _as_narwhals(frame) if is_from("pyarrow", frame) else None
    return frame[list(names)] if wrapped is None else wrapped.select(names).to_native()


def with_rows(values: Any, rows: Array) -> object:
    """Return the rows at these positions of a frame or a column, in the same kind of container."""
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    if is_from("pandas", values):
        return getattr(values, "iloc", values)[rows]
    wrapped = None if isinstance(values, np.ndarray) else _as_narwhals(values)
    return values[rows] if wrapped is None else wrapped[rows].to_native()


def names_of(labels: object, columns: Sequence[object]) -> list[str]:
    """Return the names of the `columns` that were taken from `labels`; "" for one with no name."""
    return list(map(str, column_names(labels)) if is_frame(labels) else map(name_of, columns))


def name_of(column: object) -> str:
    """Return the name of a series or an index, or "" if it has none."""
    return str(getattr(column, "name", None) or "")


def _arrow_dictionary(column: Any) -> Any:
    """Return the dictionary-encoded Arrow array that the column is or wraps; else None."""
    if is_from("pandas", column):
        kind = getattr(getattr(column, "dtype", None), "pyarrow_dtype", None)
        held = getattr(column, "array", column)
        return held.__arrow_array__() if hasattr(kind, "index_type") else None
    kind = getattr(column, "type", None) if is_from("pyarrow", column) else None
    return column if hasattr(kind, "index_type") else None


def decoded(column: object) -> object:
    """Decode a dictionary-encoded Arrow column. Return anything else as it is.

    Left encoded, a null in it would be read by NumPy as one of the values.
    """
    codes = _arrow_dictionary(column)
    return column if codes is None else codes.cast(codes.type.value_type)


def categories_of(column: Any) -> tuple[Array, Array] | None:
    """Factorise a column whose type has an order of its own, such as a categorical or an enum.

    Return `(codes, labels)`: the distinct labels in that order, and each row's position among them,
    or -1 where it is missing. All pandas extension types are read so. For other columns, return
    None.
    """
    if (codes := _arrow_dictionary(column)) is not None:
        # Unless it is declared ordered, a dictionary merely lists its values as they first came.
        return categories_of(codes.to_pandas()) if codes.type.ordered else None
    if is_from("pandas", column) and not isinstance(column.dtype, np.dtype):
        codes, distinct = column.factorize()
        order = distinct.argsort()  # categories sort in their declared order
        # The appended -1 is what a missing value's code of -1 picks.
        return np.append(np.argsort(order), -1)[codes], np.asarray(distinct)[order]
    wrapped = _as_narwhals(column) if is_from("polars", column) else None
    if wrapped is None or type(wrapped.dtype).__name__ != "Enum":
        return None
    present = set(wrapped.unique().to_list())
    labels = [label for label in wrapped.dtype.categories if label in present]
    codes = wrapped.replace_strict(labels, list(range(len(labels))), default=-1)
    return codes.fill_null(-1).to_numpy(), np.array(labels, object)


def levels_of(labels: Any) -> list[object] | None:
    """Return the columns of a frame, or the levels of a pandas MultiIndex; else None."""
    if is_frame(labels):
        return columns_of(labels)
    if is_from("pandas", labels) and getattr(type(labels), "levels", None):
        return [labels.get_level_values(level) for level in range(labels.nlevels)]
    return None


def without_zone(times: Any) -> object:
    """Convert pandas times that have a time zone to naive UTC. Return anything else as it is."""
    zoned = getattr(getattr(times, "dtype", None), "tz", None)
    return times.array.tz_convert(None) if zoned else times


# Masks and units


def mask_of(values: object) -> tuple[object, Array | None]:
    """Split a masked array into its data and its mask. Anything else has a mask of None."""
    if not isinstance(values, np.ndarray) or type(values) is np.ndarray:
        return values, None
    if hasattr(values, "unmasked"):  # astropy's Masked
        return values.unmasked, np.asarray(values.mask)  # type: ignore[attr-defined]
    if isinstance(values, np.ma.MaskedArray):
        return np.asarray(values), np.ma.getmaskarray(values)
    return values, None


def unit_conversion_of(value: Any, name: str) -> str | None:
    """Return code that would strip the value of its physical unit, or None if it has no unit.

    The code, such as "x.m_as('meter')" if `name` is "x", is the cure that an error suggests.
    """
    libraries = libraries_of(value)
    if "xarray" in libraries:
        return unit_conversion_of(value.data, f"{name}.data")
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


def magnitude_of(value: Any) -> object:
    """Return the numbers in a pint quantity, and anything else as it is.

    Callers refuse real units first, so the quantity is dimensionless.
    """
    return value.magnitude if is_from("pint", value) else value


# Labels


class Axis(NamedTuple):
    """One axis of a labelled container."""

    labels: Any  # a pandas index, a list, or None
    name: Hashable  # the name of an xarray dimension, or else "index" or "columns"
    is_dimension: bool = False  # whether it is an xarray dimension

    def spelled(self, owner: str) -> str:
        """Return the code by which a user would get these labels from the variable `owner`."""
        return f"{owner}[{self.name!r}].values" if self.is_dimension else f"{owner}.{self.name}"


def axes_of(value: Any) -> tuple[Axis, ...]:
    """Return the axes of a labelled container, in order; or () if it is of no such kind."""
    libraries = libraries_of(value)
    if "xarray" in libraries:
        return tuple(Axis(value.indexes.get(dim), dim, True) for dim in value.dims)
    if "pandas" in libraries and hasattr(type(value), "iloc"):
        return tuple(map(Axis, value.axes, ("index", "columns")))
    if "dask" in libraries and hasattr(type(value), "index"):
        return (Axis(value.index, "index"),)
    return (Axis(None, "index"), Axis(column_names(value), "columns")) if is_frame(value) else ()


def as_labels(value: object) -> object:
    """Return the value if it is a pandas index, which serves as its own labels; else None."""
    return value if is_from("pandas", value) and hasattr(type(value), "get_loc") else None


def coordinates_of(
    value: Any, dims: Sequence[Hashable]
) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Return {name: (dimensions, values)} for an xarray's coordinates that lie within `dims`."""
    return {
        str(name): (tuple(map(str, coordinate.dims)), np.array(coordinate))
        for name, coordinate in (value.coords.items() if is_from("xarray", value) else ())
        if set(coordinate.dims) <= set(dims)
    }


def arranged_as(value: Any, dims: Sequence[Hashable]) -> object:
    """Return an xarray's data with `dims` as its first axes, of length one where it lacks them."""
    lacking = [dim for dim in dims if dim not in value.dims]
    return value.expand_dims(lacking).transpose(*dims, ...).data
