"""From any container to the source that reads it in this process."""

from typing import Any

import numpy as np

from anypca._backend import is_complex, is_dask, is_sparse, library_of
from anypca._inputs.containers.arrays import is_plain, to_array
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.dispatch import unpack
from anypca._inputs.layout import Layout
from anypca._inputs.views import Pages
from anypca._rows.complex import ComplexRows
from anypca._rows.dense import DenseRows
from anypca._rows.local import UNLABELLED, Labels, LocalRows
from anypca._rows.paged import PagedRows, pages_of_dask
from anypca._rows.passes import PassLog
from anypca._rows.sparse import SparseRows


def open_local(
    x: Any,
    layout: Layout,
    weights: Any = None,
    labels: Labels = UNLABELLED,
    passes: PassLog | None = None,
    *,
    or_complex: bool = False,
) -> LocalRows:
    """Open values that have no labels. Complex ones are refused, unless the caller knows them."""
    if type(x) is np.ndarray and is_plain(x):  # a tiny fit would notice the tests below
        return DenseRows(x, layout, weights, labels, passes)
    x = to_array(x)
    library_of(x).require_values(x)
    x = pages_of_dask(x, layout) if is_dask(x) else x
    if isinstance(x, Pages):
        return PagedRows(x, open_local, layout, weights, labels, passes)
    if not is_sparse(x):
        kind = ComplexRows if or_complex and is_complex(x.dtype) else DenseRows
        return kind(x, layout, weights, labels, passes)
    if x.ndim != 2 or layout != Layout():
        raise ValueError(
            f"A sparse array must be a matrix with samples as rows, but has the shape "
            f"{tuple(x.shape)} and feature_axis={layout.feature_axis}. Transpose or reshape it."
        )
    return SparseRows(x, weights, labels, passes)


def open_rows(
    x: Any,
    weights: Any = None,
    feature_axis: Any = None,
    batch_dims: int = 0,
    labels: Labels = UNLABELLED,
    passes: PassLog | None = None,
    *,
    or_complex: bool = False,
) -> LocalRows:
    """Open any container. The names in `labels` pick and order its features, if it labels them."""
    opened = unpack(x, labels.names, feature_axis, batch_dims)
    layout = Layout.of(tuple(opened.values.shape), opened.feature_axis, batch_dims)
    if opened.names is not None:
        labels = labels._replace(names=opened.names)
    weights = opened.aligned(weights, "weights")
    return open_local(opened.values, layout, weights, labels, passes, or_complex=or_complex)


def open_unbatched(opened: Unpacked) -> LocalRows:
    """For a fit that has no `batch_dims`."""
    if len(shape := tuple(opened.values.shape)) > 2 and opened.feature_axis is None:
        raise ValueError(
            f"An array of shape {shape} can be read in several ways. Pass feature_axis (say, -1) "
            "to pool the other axes as samples, or reshape it to make each x[i] one sample."
        )
    source = open_rows(opened)
    if source.n_rows < 2 or source.n_features == 0:
        raise ValueError(
            f"The fit needs at least 2 rows and 1 feature, but got {source.n_rows} rows of "
            f"{source.n_features}."
        )
    return source
