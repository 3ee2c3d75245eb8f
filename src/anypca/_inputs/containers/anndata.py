"""AnnData: the cells of `X` are the rows, and its genes the features. Results are bare arrays."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, is_instance
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.containers.base import Unpacked, Wanted, require_columns
from anypca._inputs.names import Names, needs_picking, plain_labels, positions_of
from anypca._inputs.views import Pages, is_file

# The stored values in a page. They take 32 MB as float32 with their positions, and are enough to
# repay the d × d result of a few thousand genes.
_PAGE_ENTRIES = 2**22


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells(Unpacked):
    index: Any

    @property
    def row_labels(self) -> Any:
        return self.index

    def with_features(self, values: Array, names: Names) -> Any:
        return values


def accepts(x: Any) -> bool:
    return is_instance(x, "anndata", "AnnData") or _is_sparse_file(x)


def _is_sparse_file(x: Any) -> bool:
    return any(is_instance(x, "anndata.abc", kind) for kind in ("CSRDataset", "CSCDataset"))


def row_labels(x: Any) -> Any:
    return getattr(x, "obs_names", None)


def feature_labels(x: Any) -> tuple[Any, ...]:
    return plain_labels(getattr(x, "var_names", ()))


def read(x: Any, wanted: Wanted) -> Unpacked:
    require_columns(wanted, "an AnnData")
    if _is_sparse_file(x):
        return Unpacked(_selected(x, slice(None), slice(None)), wanted.names)
    genes = feature_labels(x)
    names = genes if wanted.names is None else wanted.names
    # The X of a view would be loaded whole, so its selection is applied to each page.
    whole = x._adata_ref if x.is_view else x
    rows, columns = (x._oidx, x._vidx) if x.is_view else (slice(None), slice(None))
    if needs_picking(names, genes):
        picked = positions_of(names, genes, "The AnnData", "genes")
        columns = np.arange(whole.n_vars)[columns][picked]
    if whole.X is None:
        raise ValueError('The AnnData has no X. Pass a layer, as in adata.layers["counts"].')
    return Cells(_selected(whole.X, rows, columns), names, index=x.obs_names)


def _selected(matrix: Any, rows: Any, columns: Any) -> Array:
    n, d = matrix.shape
    rows, columns = np.arange(n)[rows], np.arange(d)[columns]
    all_rows, all_columns = (
        np.array_equal(rows, np.arange(n)),
        np.array_equal(columns, np.arange(d)),
    )
    if not (_is_sparse_file(matrix) or (is_file(matrix) and not (all_rows and all_columns))):
        matrix = matrix if all_rows else matrix[rows]
        return to_array(matrix if all_columns else matrix[:, columns])
    read_page = partial(_page, matrix, rows, None if all_columns else columns)
    edges = _edges(_entries_in_rows(matrix)[rows])
    if len(edges) <= 2:
        return read_page(slice(None))
    return Pages((len(rows), len(columns)), read_page(slice(0, 1)), edges, read_page)


def _entries_in_rows(matrix: Any) -> HostArray:
    n, d = matrix.shape
    if not _is_sparse_file(matrix):
        return np.full(n, d)
    starts = matrix.group["indptr"][...]
    return np.diff(starts) if matrix.format == "csr" else np.full(n, starts[-1] / max(n, 1))


def _edges(entries: HostArray) -> list[int]:
    """Cut rows or columns with so many entries each into pages."""
    totals = np.cumsum(entries)
    cuts = np.searchsorted(totals, np.arange(_PAGE_ENTRIES, entries.sum(), _PAGE_ENTRIES))
    return sorted({0, *cuts.tolist(), len(entries)})


def _page(matrix: Any, rows: HostArray, columns: HostArray | None, span: slice) -> Array:
    import scipy.sparse

    rows = rows[span]
    if getattr(matrix, "format", None) == "csc":  # each row is spread over the whole file
        edges = _edges(np.diff(matrix.group["indptr"][...]))
        panels = [matrix[:, a:b][rows] for a, b in itertools.pairwise(edges)]
        page = scipy.sparse.hstack(panels).tocsr()
    elif len(rows) and (np.diff(rows) == 1).all():
        page = matrix[rows[0] : rows[-1] + 1]
    else:  # a file takes only ascending positions
        ascending, order = np.unique(rows, return_inverse=True)
        page = matrix[ascending][order]
    return page if columns is None else page[:, columns]
