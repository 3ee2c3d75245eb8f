"""One matrix in every container, for the tests that send each through every entry point."""

import sys

import dask.array
import dask.dataframe
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr

# AnnData imports parts of CuPy that the imitation lacks, so it is told that there is no CuPy.
with pytest.MonkeyPatch.context() as patch:
    patch.setitem(sys.modules, "cupy", None)
    import anndata


def names(x):
    return [f"c{i}" for i in range(x.shape[1])]


def frame(x):
    return pd.DataFrame(x, columns=names(x))


def lazy(x):
    return dask.array.from_array(x, chunks=(max(len(x) // 8, 30), -1))


def cells(matrix):
    # Text of the dtype `object` can be written by every release of pandas and AnnData.
    obs = pd.Index([f"cell{i}" for i in range(matrix.shape[0])], object)
    var = pd.Index(names(matrix), object)
    return anndata.AnnData(matrix, pd.DataFrame(index=obs), pd.DataFrame(index=var))


def backed(matrix, folder):
    cells(matrix).write_h5ad(folder / "cells.h5ad")
    return anndata.read_h5ad(folder / "cells.h5ad", backed="r")


def backed_view(x, folder):
    padded = np.ones((2 * len(x), x.shape[1] + 1))
    padded[::2, :-1] = x
    return backed(scipy.sparse.csr_matrix(padded), folder)[np.arange(len(padded)) % 2 == 0, :-1]


def in_hdf5(x, folder):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=x)


def in_zarr(x, folder):
    return zarr.create_array(folder / "x.zarr", data=x, chunks=(max(len(x) // 32, 30), x.shape[1]))


def memmap(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def field_in_file(x, folder):
    encoding = {"t": {"chunks": (max(len(x) // 8, 30), x.shape[1])}}
    dataset = xr.Dataset({"t": (("time", "place"), x)})
    dataset.to_zarr(folder / "t.zarr", encoding=encoding, consolidated=False)
    return xr.open_dataset(folder / "t.zarr", engine="zarr", consolidated=False).t


def tensors(x):
    return tuple(pytest.importorskip("torch").from_numpy(x))


def float8_tensor(x):
    torch = pytest.importorskip("torch")
    return torch.from_numpy(x).to(torch.float8_e4m3fn)


def jax_sparse(x):
    return pytest.importorskip("jax.experimental.sparse").BCOO.fromdense(x, nse=x.size)


def arrow_with_index(x):
    return pa.Table.from_pandas(frame(x).set_axis(np.arange(len(x)) ** 2))


def in_memory(make):
    return lambda x, folder: make(x)


# These are never loaded or filled in whole.
LAZY = {
    "memmap": memmap,
    "h5py": in_hdf5,
    "zarr": in_zarr,
    "dask": in_memory(lazy),
    "dask, sparse": in_memory(lambda x: lazy(x).map_blocks(scipy.sparse.csr_matrix).persist()),
    "scipy": in_memory(scipy.sparse.csc_array),
    "pandas, sparse": in_memory(lambda x: frame(x).astype(pd.SparseDtype(float, 0))),
    "xarray, dask": in_memory(lambda x: xr.DataArray(lazy(x), dims=("time", "place"))),
    "xarray, file": field_in_file,
    "anndata, sparse": in_memory(lambda x: cells(scipy.sparse.csr_matrix(x))),
    "anndata, backed": lambda x, folder: backed(scipy.sparse.csr_matrix(x), folder),
    "anndata, backed dense": backed,
}
_EAGER = {
    "lists": np.ndarray.tolist,
    "masked": np.ma.array,
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "float8": lambda x: x.astype(ml_dtypes.float8_e4m3fn),
    "torch, float8": float8_tensor,
    "tuple of tensors": tensors,
    "jax, sparse": jax_sparse,
    "pandas": frame,
    "pandas, rows": lambda x: [row for _, row in frame(x).iterrows()],
    "pandas, vectors": lambda x: pd.Series(list(x)),
    "polars": lambda x: pl.from_numpy(x),
    "polars, lazy": lambda x: pl.from_numpy(x).lazy(),
    "polars, vectors": lambda x: pl.DataFrame({"embedding": x}),
    "arrow, with index": arrow_with_index,
    "arrow, vectors": lambda x: pa.array(x.tolist()),
    "dask, masked": lambda x: lazy(np.ma.array(x)),
    "dask, filtered": lambda x: (rows := lazy(x))[rows[:, 0] < np.inf],
    "dask, frame": lambda x: dask.dataframe.from_pandas(frame(x), npartitions=2),
    "xarray": lambda x: xr.DataArray(x, {"place": names(x)}, ("time", "place")),
    "anndata": cells,
}
CONTAINERS = {
    **LAZY,
    **{name: in_memory(make) for name, make in _EAGER.items()},
    "anndata, backed columns": lambda x, folder: backed(scipy.sparse.csc_matrix(x), folder),
    "anndata, backed view": backed_view,
    "anndata, X of a backed": lambda x, folder: backed(scipy.sparse.csr_matrix(x), folder).X,
}
