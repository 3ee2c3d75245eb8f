"""From an array that this process can read to the source that reads it."""

from typing import Any

from anypca._backend import is_sparse
from anypca._inputs.checks import as_array
from anypca._inputs.frames import is_frame, read_frame
from anypca._inputs.layout import Layout
from anypca._sources.dense import DenseRows
from anypca._sources.local import UNLABELLED, Labels, LocalRows
from anypca._sources.passes import PassLog
from anypca._sources.sparse import SparseRows


def open_local(
    x: Any,
    layout: Layout,
    weights: Any = None,
    labels: Labels = UNLABELLED,
    passes: PassLog | None = None,
) -> LocalRows:
    x = as_array(x)
    if not is_sparse(x):
        return DenseRows(x, layout, weights, labels, passes)
    if x.ndim != 2 or layout != Layout():
        raise ValueError(
            f"A sparse array must be a matrix with samples as rows, but has the shape "
            f"{tuple(x.shape)} and feature_axis={layout.feature_axis}. Transpose or reshape it."
        )
    return SparseRows(x, weights, labels, passes)


def open_rows(
    x: Any,
    weights: Any = None,
    feature_axis: int | None = None,
    batch_dims: int = 0,
    labels: Labels = UNLABELLED,
    passes: PassLog | None = None,
) -> LocalRows:
    """Open an array or a data frame. The names in `labels` pick and order a frame's columns."""
    if is_frame(x):
        if feature_axis not in (None, 1, -1):
            raise ValueError("The features of a data frame are its columns. Transpose it first.")
        table = read_frame(x, labels.names)
        x, weights, labels = (
            table.values,
            table.aligned(weights),
            labels._replace(names=table.names),
        )
    x = as_array(x)
    layout = Layout.of(tuple(x.shape), feature_axis, batch_dims)
    return open_local(x, layout, weights, labels, passes)


def open_unbatched(x: Any, feature_axis: int | None) -> LocalRows:
    """For a fit that has no `batch_dims`."""
    x = x if is_frame(x) else as_array(x)
    if not is_frame(x) and len(shape := tuple(x.shape)) > 2 and feature_axis is None:
        raise ValueError(
            f"An array of shape {shape} can be read in several ways. Pass feature_axis (say, -1) "
            "to pool the other axes as samples, or reshape it to make each x[i] one sample."
        )
    source = open_rows(x, feature_axis=feature_axis)
    if source.n_rows < 2 or source.n_features == 0:
        raise ValueError(
            f"The fit needs at least 2 rows and 1 feature, but got {source.n_rows} rows of "
            f"{source.n_features}."
        )
    return source
