"""Data frames and series of pandas, polars and Arrow."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import (
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
    is_polars_dataframe,
    is_polars_lazyframe,
    is_pyarrow_table,
)

from anypca._backend import Array, is_instance, is_sparse
from anypca._inputs.containers import arrays
from anypca._inputs.containers.base import Unpacked, Wanted, require_columns
from anypca._inputs.containers.frame_values import filled_integers, numbers_in, vectors_in
from anypca._inputs.names import Names, TitledNames, needs_picking, plain_labels, positions_of

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # as Arrow and Parquet store that of pandas


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Unpacked):
    """`values` is a vector for a single row.

    `frame` is the library's own. narwhals looks at every label of a frame that it wraps, which
    takes longer than to transform a few rows.
    """

    frame: Any
    whole: Any = None  # the frame that those columns were picked from, unless they hold vectors

    @property
    def row_labels(self) -> Any:
        return row_labels(self.frame) if self.values.ndim > 1 else None

    def with_components(self, values: Array, names: Sequence[Any]) -> Any:
        frame = self.frame
        library = nw.get_native_namespace(frame)
        if not is_pandas_like_dataframe(frame):
            return nw.from_numpy(values, list(map(str, names)), backend=library).to_native()
        columns = pandas_index(library, names)
        if values.ndim == 1:
            return library.Series(values, index=columns, name=frame.index[0], copy=False)
        return library.DataFrame(values, index=frame.index, columns=columns, copy=False)

    def with_features(self, values: Array, names: Names) -> Any:
        values = values.astype(float) if values.dtype == np.longdouble else values  # as few take it
        return self.with_components(values, names or range(values.shape[-1]))

    def with_gaps_filled(self, values: Array) -> Any:
        """The whole frame, in which the columns that had gaps are taken from `values`."""
        whole, given = self.whole, self.values
        if whole is None or (whole is self.frame and _holds_only(whole, values.dtype)):
            return self.with_features(values, self.names)
        whole = whole.collect() if is_polars_lazyframe(whole) else whole
        given = given.toarray() if is_sparse(given) else np.atleast_2d(given)
        rows, columns = np.atleast_2d(values), feature_labels(whole)
        positions: Sequence[int] = range(len(columns))
        if needs_picking(self.names, columns):
            positions = positions_of(self.names, columns, "The frame")
        integers = dict(filled_integers(self.frame, given, rows))
        changed = np.flatnonzero((np.isnan(given) & ~np.isnan(rows)).any(axis=0)).tolist()
        filled = {positions[i]: integers.get(i, rows[:, i].astype(float)) for i in changed}
        result = _with_columns(whole, filled)
        return result if values.ndim == 2 else result.iloc[0]


def _holds_only(frame: Any, dtype: Any) -> bool:
    """A wide pandas frame is made anew much sooner than its columns are replaced."""
    return is_pandas_like_dataframe(frame) and set(frame.dtypes.tolist()) == {dtype}


def _with_columns(frame: Any, columns: dict[int, Array]) -> Any:
    """A copy with other values at these positions. A column keeps a dtype that holds them."""
    if is_pandas_like_dataframe(frame):
        frame, dtypes, library = frame.copy(), frame.dtypes.tolist(), nw.get_native_namespace(frame)
        for i, values in columns.items():
            dtype = dtypes[i] if dtypes[i].kind == values.dtype.kind else values.dtype
            frame.isetitem(i, library.Series(values, frame.index, dtype))
        return frame
    wrapped = nw.from_native(frame, eager_only=True)
    schema, series = list(wrapped.schema.items()), []
    for i, values in columns.items():
        name, dtype = schema[i]
        dtype = dtype if dtype.is_float() and values.dtype.kind == "f" else None
        series.append(nw.new_series(name, values, dtype, backend=wrapped.implementation))
    return _with_true_metadata(wrapped.with_columns(*series).to_native())


def _with_true_metadata(x: Any) -> Any:
    """An Arrow table remembers the dtypes of pandas, which would turn floats back to integers."""
    if not (is_pyarrow_table(x) and (of_pandas := x.schema.pandas_metadata)):
        return x
    floats = {field.name for field in x.schema if field.type == "double"}
    for column in of_pandas["columns"]:
        if column["field_name"] in floats and "int" in column["pandas_type"]:
            column.update(pandas_type="float64", numpy_type="float64")
    return x.replace_schema_metadata(x.schema.metadata | {b"pandas": json.dumps(of_pandas)})


def accepts(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return len(x) > 0 and is_pandas_like_series(x[0])
    return is_into_dataframe(x) or is_polars_lazyframe(x) or is_into_series(x) or _is_arrow_part(x)


def _is_arrow_part(x: Any) -> bool:
    return is_instance(x, "pyarrow", "Array") or is_instance(x, "pyarrow", "RecordBatch")


def row_labels(x: Any) -> Any:
    return x.index if is_pandas_like_dataframe(x) else None


def feature_labels(x: Any) -> tuple[Any, ...]:
    if isinstance(x, list | tuple):
        x = x[0]
    if is_polars_dataframe(x):
        return tuple(x.columns)
    if is_pandas_like_dataframe(x) or is_pandas_like_series(x):
        return TitledNames.of(plain_labels(x.axes[-1]), x.axes[-1].names)
    if is_pyarrow_table(x) or is_instance(x, "pyarrow", "RecordBatch"):
        return tuple(x.column_names)
    if is_into_series(x) or _is_arrow_part(x):
        return ()
    return tuple(nw.from_native(x).collect_schema().names())


def pandas_index(library: Any, names: Sequence[Any]) -> Any:
    """`library` is pandas, or one like it. Tuples become the levels of a MultiIndex."""
    index = library.Index(list(names))
    return index.set_names(list(names.titles)) if isinstance(names, TitledNames) else index


def read(x: Any, wanted: Wanted) -> Unpacked:
    require_columns(wanted, "a data frame")
    if isinstance(x, list | tuple):
        x = nw.get_native_namespace(nw.from_native(x[0], series_only=True)).DataFrame(list(x))
    if _is_arrow_part(x):
        import pyarrow

        x = pyarrow.chunked_array([x]) if isinstance(x, pyarrow.Array) else pyarrow.table(x)
    if not is_into_series(x):
        return _read_frame(x, wanted.names)
    column = nw.from_native(x, series_only=True).alias("x").to_frame().to_native()
    if (vectors := vectors_in(column)) is not None:
        return Table(vectors, wanted.names, frame=column)
    if not is_pandas_like_series(x):
        return arrays.read(x, wanted)
    row = _read_frame(x.to_frame().T, wanted.names)  # as `frame.loc[label]` gives
    return replace(row, values=row.values[0])


def _read_frame(x: Any, names: Names) -> Table:
    columns = feature_labels(x)
    own = without_index(x, columns)
    if len(own) == 1:
        frame = _picked(x, own, columns)
        if (vectors := vectors_in(frame)) is not None:
            return Table(vectors, names, frame=frame)
    names = own if names is None else names
    frame = _picked(x, names, columns)
    return Table(numbers_in(frame), names, frame=frame, whole=x)


def without_index(x: Any, columns: tuple[Any, ...]) -> tuple[Any, ...]:
    """A table that was made from a pandas frame holds its index as columns."""
    if is_pandas_like_dataframe(x) or is_pandas_like_series(x) or isinstance(x, list | tuple):
        return columns
    metadata = (x.schema.pandas_metadata if is_pyarrow_table(x) else None) or {}
    index = metadata.get("index_columns", ())
    return tuple([name for name in columns if not (name in index or _UNNAMED_INDEX.match(name))])


def _picked(x: Any, names: Names, columns: tuple[Any, ...]) -> Any:
    if needs_picking(names, columns):
        positions = positions_of(names, columns, "The frame")
        if is_pandas_like_dataframe(x):
            x = x.iloc[:, positions]
        elif is_pyarrow_table(x):  # narwhals refuses repeated names, even of columns left out
            x = x.select(positions)
        else:
            x = nw.from_native(x).select(nw.nth(positions)).to_native()
    return x.collect() if is_polars_lazyframe(x) else x
