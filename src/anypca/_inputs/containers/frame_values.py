"""The numbers in a data frame, with NaN for missing ones."""

import numbers
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_into_series,
    is_pandas_like_dataframe,
    is_polars_dataframe,
    is_pyarrow_table,
)

from anypca._backend import Array, HostArray
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.names import some
from anypca._linalg.long_numbers import LONGEST_EXACT, sample_of

# Polars finds a common type for these that holds each of them as well as float64 does.
_PLAIN_POLARS = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt16", "UInt8"}
# NumPy reads these as they are, with NaN for nulls.
_PLAIN_ARROW = {"double", "float", "int64", "int32", "int16", "int8", "uint32", "uint16", "uint8"}
_DENSEST_SPARSE = 0.5  # the share of entries beyond which they and their positions save no memory
_VALUES_LOOKED_AT = 100  # to tell a column of labels from one of numbers that came as text


def numbers_in(frame: Any) -> Array:
    values = _pandas_numbers(frame) if is_pandas_like_dataframe(frame) else _numbers(frame)
    return _with_all_digits(values, frame) if isinstance(values, np.ndarray) else values


def vectors_in(frame: Any) -> HostArray | None:
    """The vectors of a frame's only column as rows, or None if it is not such a frame."""
    wrapped = nw.from_native(frame, eager_only=True)
    if wrapped.shape[1] != 1 or not _holds_vectors(column := wrapped[:, 0]):
        return None
    present = ~column.is_null().to_numpy()
    vectors = column.drop_nulls().to_numpy()
    rows = np.asarray(to_array(vectors, f"Column {column.name!r}"))
    if present.all():
        return rows
    filled = np.full((len(present), *rows.shape[1:]), np.nan, np.result_type(rows, 0.0))
    filled[present] = rows
    return filled


def _holds_vectors(column: nw.Series[Any]) -> bool:
    if column.dtype == nw.Object:
        return isinstance(next(iter(column.drop_nulls()), None), np.ndarray | list | tuple)
    return column.dtype in (nw.List, nw.Array)


def _with_all_digits(values: Array, frame: Any) -> Array:
    """`values`, or a longdouble copy if they have rounded long integers, such as nanoseconds."""
    if values.dtype != np.float64:
        return values
    for i, column in _long_integers(values, frame):
        values = values.astype(np.longdouble, copy=False)
        values[~np.isnan(values[:, i]), i] = column.drop_nulls().to_numpy()
    return values


def filled_integers(frame: Any, values: Array, filled: Array) -> Iterator[tuple[int, HostArray]]:
    """The long integer columns of `values` as they are in `filled`, if no gap is left there."""
    for i, column in _long_integers(values, frame):
        if column.dtype.is_integer() and np.isfinite(filled[:, i]).all():
            dtype = np.int64 if column.dtype.is_signed_integer() else np.uint64
            yield i, np.rint(filled[:, i]).astype(dtype)


def _long_integers(values: Array, frame: Any) -> Iterator[tuple[int, nw.Series[Any]]]:
    """The columns of `frame` that float64 would round, with their positions."""
    sizes = np.fmax.reduce(abs(sample_of(values)), initial=np.nan)
    if (gaps := np.isnan(sizes)).any():
        sizes[gaps] = np.fmax.reduce(abs(values[:, gaps]), initial=0)
    for i in np.flatnonzero(sizes > LONGEST_EXACT).tolist():
        if not (column := nw.from_native(frame, eager_only=True)[:, i]).dtype.is_float():
            yield i, column


def _pandas_numbers(frame: Any) -> Array:
    # narwhals looks at pandas columns one by one, which takes longer than a small fit.
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(None if all(dtype.kind == "f" for dtype in dtypes) else np.float64)
    if odd := {dtype for dtype in dtypes if dtype.kind not in "biuf"}:
        frame = _with_objects_converted(frame, odd)
    stored = [getattr(dtype, "subtype", dtype) for dtype in dtypes]
    single = all(dtype.kind == "f" and getattr(dtype, "itemsize", 8) <= 4 for dtype in stored)
    dtype = np.float32 if single else np.float64
    if any(map(_omits_zeros, dtypes)) and (matrix := _sparse_numbers(frame, dtype)) is not None:
        return matrix
    return frame.to_numpy(dtype, na_value=np.nan)


def _omits_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, numbers.Real | np.bool_) and bool(fill == 0)


def _sparse_numbers(frame: Any, dtype: Any) -> Any:
    """A sparse matrix, or None if that would be no smaller or would round long integers."""
    import scipy.sparse

    data, rows, everywhere = [], [], np.arange(len(frame), dtype=np.int32)
    for _, column in frame.items():
        if _omits_zeros(column.dtype):
            data.append(column.array.sp_values.astype(dtype))
            rows.append(column.array.sp_index.indices)
        else:
            data.append(column.to_numpy(dtype, na_value=np.nan))
            rows.append(everywhere)
        if column.dtype.kind in "iu" and (abs(data[-1][:1]) > LONGEST_EXACT).any():
            return None
    starts = np.cumsum([0, *map(len, data)])
    if starts[-1] >= _DENSEST_SPARSE * frame.size:
        return None
    return scipy.sparse.csc_array((np.concat(data), np.concat(rows), starts), frame.shape).tocsr()


def _with_objects_converted(frame: Any, dtypes: set[Any]) -> Any:
    """Decimals, and numbers that came as Python objects, as those of a database do."""
    frame, faults = frame.copy(deep=False), {}
    for i, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype not in dtypes:
            continue
        column = frame.iloc[:, i]
        if (kind := _kind_if_no_number(column)) is not None:
            faults[name] = kind
        else:
            frame.isetitem(i, column.to_numpy(object, na_value=np.nan).astype(np.float64))
    _refuse(faults, frame)
    return frame


def _kind_if_no_number(column: Any) -> Any:
    if column.dtype.name == "category" or column.dtype.kind != "O":
        return column.dtype
    kinds = dict.fromkeys(map(type, column.dropna()))
    others = (kind for kind in kinds if not issubclass(kind, numbers.Real | Decimal | np.bool_))
    return next((kind.__name__ for kind in others), None)


def _numbers(native: Any) -> Array:
    # As with pandas, going through the columns one by one would take longer than a wide fit.
    if is_polars_dataframe(native):
        kinds = {kind.__name__ for kind in set(map(type, native.dtypes))}
        if kinds and kinds <= _PLAIN_POLARS:
            return np.asarray(native.to_numpy(), np.float32 if kinds == {"Float32"} else np.float64)
    if is_pyarrow_table(native):
        kinds = set(map(str, set(native.schema.types)))
        if kinds and kinds <= _PLAIN_ARROW:
            columns = [column.to_numpy() for column in native.columns]
            return np.array(columns, np.float32 if kinds == {"float"} else np.float64).T
    frame = nw.from_native(native, eager_only=True)
    schema = frame.schema
    _refuse(
        {
            name: dtype
            for name, dtype in schema.items()
            if not (dtype.is_numeric() or dtype == nw.Boolean)
            and frame[name].null_count() < len(frame)  # nulls alone may have any type
        },
        native,
    )
    if not schema:
        return np.empty((len(frame), 0))
    single = all(dtype == nw.Float32 for dtype in schema.values())
    return frame.select(nw.all().cast(nw.Float32 if single else nw.Float64)).to_numpy()


def _refuse(faults: dict[Any, Any], frame: Any) -> None:
    """`faults` has the kind of values of each column that does not hold numbers."""
    if not faults:
        return
    kinds = " and ".join(dict.fromkeys(map(str, faults.values())))
    if len(faults) == 1:
        subject, remedy = f"Column {next(iter(faults))!r} holds", "Drop the column, or encode it."
    else:
        subject, remedy = f"Columns {some(list(faults))} hold", "Drop the columns, or encode them."
    if any(word in kinds.lower() for word in ("list", "array", "tuple")):
        remedy += " To fit a column of vectors, pass it alone."
    for name in faults:
        if (stray := _text_among_numbers(frame[name])) is not None:
            remedy += f" {name!r} has {stray!r} among numbers: make it NaN, and convert the rest."
            break
    raise TypeError(f"{subject} {kinds} values, but PCA needs real numbers. {remedy}")


def _text_among_numbers(column: Any) -> str | None:
    """The first text that is no number, such as "n.d.", in a column of mostly numbers."""
    if not is_into_series(column):  # several have this name
        return None
    values = nw.from_native(column, series_only=True).drop_nulls()
    first = values.head(_VALUES_LOOKED_AT).to_list()
    if 2 * sum(map(_reads_as_number, first)) <= len(first):
        return None
    texts = (value for value in values.to_list() if isinstance(value, str))
    return next((text for text in texts if not _reads_as_number(text)), None)


def _reads_as_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
