"""Data frames: their numbers as an array, and their column names and index kept aside."""

import numbers
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

import narwhals as nw
import numpy as np
from array_api_compat import is_array_api_obj
from narwhals.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
    is_polars_dataframe,
    is_polars_lazyframe,
)

from anypca._backend import Array

# Polars finds a common type for these that holds each of them as well as float64 does.
_PLAIN_POLARS = {"Float64", "Float32", "Int64", "Int32", "Int16", "Int8", "UInt16", "UInt8"}


class Table(NamedTuple):
    values: Array  # a vector, for a single row
    names: tuple[Any, ...]
    frame: nw.DataFrame[Any]

    def aligned(self, weights: Any) -> Any:
        return aligned(weights, self.frame.to_native(), "weights")

    def like(self, values: Array, names: Sequence[Any]) -> Any:
        """A frame of the same library, and with the same index, that holds other columns."""
        native = self.frame.to_native()
        if is_pandas_like_dataframe(native):
            library = nw.get_native_namespace(self.frame)
            if values.ndim == 1:
                return library.Series(values, index=list(names), name=native.index[0], copy=False)
            return library.DataFrame(values, index=native.index, columns=list(names), copy=False)
        labels = [str(name) for name in names]
        return nw.from_numpy(values, labels, backend=self.frame.implementation).to_native()


class Named(Protocol):
    """A model with names for the columns on both of its sides."""

    @property
    def feature_names(self) -> tuple[Any, ...] | None: ...
    @property
    def component_names(self) -> tuple[str, ...]: ...
    @property
    def n_features(self) -> int: ...


def is_frame(x: object) -> bool:
    """Whether `x` has named columns. A pandas series does: it is a row, as `df.loc[i]` gives."""
    return not is_array_api_obj(x) and (
        is_into_dataframe(x) or is_pandas_like_series(x) or is_polars_lazyframe(x)
    )


def is_series(x: object) -> bool:
    return is_into_series(x)


def column_names(x: Any) -> tuple[Any, ...]:
    """The names as a model keeps them. They have to be saved, so dates and the like become text."""
    if is_pandas_like_series(x) or is_pandas_like_dataframe(x):
        names = x.axes[-1].tolist()
    elif is_polars_dataframe(x):
        names = x.columns
    else:
        names = nw.from_native(x).collect_schema().names()
    return tuple([name if type(name) in (str, int) else _plain(name) for name in names])


def _plain(name: Any) -> int | str:
    return int(name) if isinstance(name, np.integer) else str(name)


def row_labels(x: Any) -> Any:
    """The index of a pandas frame, or None."""
    return x.index if is_pandas_like_dataframe(x) else None


def aligned(values: Any, x: Any, name: str) -> Any:
    """`values` in the order of the rows of `x`, if both have a pandas index."""
    index = row_labels(x)
    indexed = is_pandas_like_series(values) or is_pandas_like_dataframe(values)
    if index is None or not indexed or values.index.equals(index):
        return values
    if not (index.is_unique and values.index.is_unique and index.isin(values.index).all()):
        raise ValueError(
            f"The index of {name} does not match that of the frame. To match them by position, "
            f"pass {name}.to_numpy()."
        )
    return values.reindex(index)


def read_frame(x: Any, names: Sequence[Any] | None = None) -> Table:
    """The numbers in a frame, with NaN for missing ones. `names` picks and orders its columns."""
    if is_pandas_like_series(x):
        row = read_frame(x.to_frame().T, names)
        return row._replace(values=row.values[0])
    columns = column_names(x)
    wanted = columns if names is None else tuple(names)
    if wanted != columns or len(set(columns)) < len(columns):
        positions = _positions(columns, wanted)
        if is_pandas_like_dataframe(x):
            x = x.iloc[:, positions]
        elif is_polars_dataframe(x):
            x = x[:, positions]
        else:
            x = nw.from_native(x).select(nw.nth(positions)).to_native()
    frame = nw.from_native(x.collect() if is_polars_lazyframe(x) else x, eager_only=True)
    values = _pandas_numbers(x) if is_pandas_like_dataframe(x) else _numbers(frame)
    return Table(_with_all_digits(values, frame), wanted, frame)


def _with_all_digits(values: Array, frame: nw.DataFrame[Any]) -> Array:
    """`values`, or a longdouble copy if they have rounded long integers, such as nanoseconds.

    Only a column that stays far from 0 loses digits that matter, and its first row shows that.
    """
    if values.dtype != np.float64 or len(values) == 0:
        return values
    for i in np.flatnonzero(abs(values[0]) > 2.0**53):
        column = frame[:, int(i)]
        if column.dtype.is_integer():
            values = values.astype(np.longdouble, copy=False)
            known = ~np.isnan(values[:, i])
            values[known, i] = column.drop_nulls().to_numpy()
    return values


def values_of(x: Any, names: Sequence[Any] | None = None) -> Array:
    """The numbers in `x` if it is a frame, and else `x`."""
    return read_frame(x, names).values if is_frame(x) else x


def from_rows(model: Named, compute: Callable[[Array], Array], x: Any, names: Sequence[Any]) -> Any:
    """`compute(x)`. A frame is matched to the features, and gives a frame with these `names`."""
    if not is_frame(x):
        return compute(x)
    table = read_frame(x, model.feature_names)
    return table.like(compute(table.values), names)


def from_scores(model: Named, compute: Callable[[Array], Array], frame: Any) -> Any:
    """A frame of the features from one of scores, which are matched by name if they have theirs."""
    named = set(model.component_names) <= set(column_names(frame))
    table = read_frame(frame, model.component_names if named else None)
    return table.like(compute(table.values), model.feature_names or range(model.n_features))


def _positions(columns: tuple[Any, ...], wanted: tuple[Any, ...]) -> list[int]:
    """Names are compared as text, as only pandas lets a column be called 0 and not "0"."""
    counts = Counter(map(str, columns))
    if missing := [name for name in wanted if str(name) not in counts]:
        raise ValueError(
            f"The frame lacks the columns {_some(missing)}, which the fit had. To match columns "
            "by position, pass an array."
        )
    if repeated := [name for name in dict.fromkeys(wanted) if counts[str(name)] > 1]:
        raise ValueError(
            f"Column names must be unique, but {_some(repeated)} are repeated. Rename or drop them."
        )
    position = {str(name): i for i, name in enumerate(columns)}
    return [position[str(name)] for name in wanted]


def _some(names: list[Any]) -> str:
    return f"{names[:10]}" + f" and {len(names) - 10} more" * (len(names) > 10)


def _pandas_numbers(frame: Any) -> Array:
    # narwhals looks at pandas columns one by one, which takes longer than a small fit.
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(None if all(dtype.kind == "f" for dtype in dtypes) else np.float64)
    if odd := {dtype for dtype in dtypes if dtype.kind not in "biuf"}:
        frame = frame.copy(deep=False)
        for i, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype in odd:
                frame.isetitem(i, _from_objects(name, frame.iloc[:, i]))
    single = all(dtype.kind == "f" and getattr(dtype, "itemsize", 8) <= 4 for dtype in dtypes)
    return frame.to_numpy(np.float32 if single else np.float64, na_value=np.nan)


def _from_objects(name: Any, column: Any) -> Array:
    """Decimals, and numbers that came as Python objects, as those of a database do."""
    if column.dtype.name == "category" or column.dtype.kind != "O":
        raise _not_numbers(name, column.dtype)
    for kind in dict.fromkeys(map(type, column.dropna())):
        if not issubclass(kind, numbers.Real | Decimal | np.bool_):
            raise _not_numbers(name, kind.__name__)
    return column.to_numpy(object, na_value=np.nan).astype(np.float64)


def _numbers(frame: nw.DataFrame[Any]) -> Array:
    # As with pandas, going through the columns one by one would take longer than a wide fit.
    if is_polars_dataframe(native := frame.to_native()):
        kinds = set(map(str, set(native.dtypes)))
        if kinds and kinds <= _PLAIN_POLARS:
            return np.asarray(native.to_numpy(), np.float32 if kinds == {"Float32"} else np.float64)
    schema = frame.schema
    for name, dtype in schema.items():
        numeric = dtype.is_numeric() or dtype == nw.Boolean
        if not numeric and frame[name].null_count() < len(frame):  # nulls alone may have any type
            raise _not_numbers(name, dtype)
    if not schema:
        return np.empty((len(frame), 0))
    single = all(dtype == nw.Float32 for dtype in schema.values())
    return frame.select(nw.all().cast(nw.Float32 if single else nw.Float64)).to_numpy()


def _not_numbers(name: Any, kind: Any) -> TypeError:
    return TypeError(
        f"Column {name!r} holds {kind} values, but PCA needs real numbers. Drop the column, or "
        "encode it."
    )
