"""Labels that sort rows into groups."""

import datetime
import numbers
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_series, is_pandas_series

from anypca._backend import HostArray, library_of
from anypca._inputs.containers import anndata, dask_frames, frames, xarray
from anypca._inputs.names import Names


def split_labels(x: Any, groups: Any) -> tuple[Any, Names]:
    """The labels that `groups` holds or names, and the features if it names a column of a frame."""
    if not isinstance(groups, str | numbers.Integral):
        return groups, None
    if anndata.accepts(x) and groups in x.obs:
        return x.obs[groups], None
    if xarray.accepts(x) and groups in x.coords:
        return x.coords[groups], None
    if dask_frames.accepts(x) and groups in x.columns:
        return x[groups].compute().to_numpy(), tuple(name for name in x.columns if name != groups)
    if not (frames.accepts(x) and groups in (columns := frames.feature_labels(x))):
        raise ValueError(f"x has no column {groups!r}. Pass a label for each row.")
    column = nw.from_native(x).select(nw.nth(columns.index(groups)))
    column = column.collect() if isinstance(column, nw.LazyFrame) else column
    features = tuple(name for name in frames.without_index(x, columns) if name != groups)
    return column[:, 0].to_native(), features


def check_shape(values: Any, samples: tuple[int, ...], name: str) -> None:
    """Another shape with as many values, such as the transpose, would pair them with other rows."""
    own, wanted = ([n for n in shape if n != 1] for shape in (shape_of(values), samples))
    if len(own) > 1 and own != wanted:
        raise ValueError(
            f"{name} needs one value per row, as a vector or in the shape {samples}, but has the "
            f"shape {shape_of(values)}."
        )


def shape_of(values: Any) -> tuple[int, ...]:
    return tuple(values.shape if hasattr(values, "shape") else np.array(values, object).shape)


def factorize(labels: Any, n_rows: int, name: str) -> tuple[tuple[Any, ...], HostArray]:
    """The distinct labels in order, and each row's position among them.

    Absent labels come last, as "missing". That gets brackets if a real label has the name.
    """
    positions = None
    if is_pandas_series(labels):  # which finds the distinct ones much sooner than a loop would
        positions, distinct = labels.factorize(use_na_sentinel=False)
        labels = distinct.to_series()
    values, order = _read(labels)
    if (count := values.size if positions is None else len(positions)) != n_rows:
        are_names = isinstance(labels, list | tuple) and set(map(type, labels)) == {str}
        remedy = " If those name columns, pass one name at a time, not a list." if are_names else ""
        raise ValueError(
            f"{name} needs a label for each of the {n_rows} rows, but has {count}.{remedy}"
        )
    if values.dtype.kind in "biuf" and not order:
        distinct = np.unique(values)  # NaN comes last, once
        codes = np.searchsorted(distinct, values.ravel())
        levels = distinct[~np.isnan(distinct)].tolist()
    else:
        listed = values.ravel().tolist()
        present = {label for label in set(listed) if label is not None and label == label}
        levels = [label for label in order or sorted(present, key=_sort_key) if label in present]
        position = {label: i for i, label in enumerate(levels)}
        codes = np.array([position.get(label, len(levels)) for label in listed], dtype=np.intp)
    if np.any(codes == len(levels)):
        absent = "missing"
        while absent in levels:
            absent = f"({absent})"
        levels.append(absent)
    return tuple(levels), codes if positions is None else codes[positions]


def _read(labels: Any) -> tuple[HostArray, list[Any]]:
    """The labels on the host, with None or NaN for missing ones, and any order they declare."""
    if isinstance(labels, list | tuple):
        return np.array(labels, object), []
    # The order of a polars Categorical is only that in which its labels were first seen.
    dtype = getattr(labels, "dtype", None)
    order = [] if str(dtype) == "Categorical" else list(getattr(dtype, "categories", []))
    if not is_into_series(labels):
        return _without_nanoseconds(library_of(labels).to_numpy(labels)), order
    series = nw.from_native(labels, series_only=True)
    if series.dtype.is_float() or (series.dtype.is_integer() and not series.null_count()):
        return series.to_numpy(), []
    values = np.fromiter(series.to_list(), object)
    values[series.is_null().to_numpy()] = None
    return values, order


def _without_nanoseconds(labels: HostArray) -> HostArray:
    """With them, Python has no type for a date or a duration, and `tolist` gives an integer."""
    if labels.dtype not in ("datetime64[ns]", "timedelta64[ns]"):
        return labels
    coarser = labels.astype(labels.dtype.name.replace("[ns]", "[us]"))
    is_exact = np.array_equal(coarser, labels, equal_nan=True)
    return coarser if is_exact else np.fromiter(labels.flat, object)


def _sort_key(label: Any) -> tuple[bool, Any]:
    numeric = isinstance(label, int | float | np.number | datetime.timedelta)
    return not numeric, label if numeric else str(label)
