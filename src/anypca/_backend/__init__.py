"""The user's array library: its dtypes, transfers and modes. One small adapter for each."""

import array_api_compat as compat
import numpy as np

from anypca._backend.arrays import Array, Column, DType, HostArray, Row, Rows, Scalar, Square
from anypca._backend.csr import Csr
from anypca._backend.eager import eager
from anypca._backend.library import Library
from anypca._backend.numpy import NUMPY

__all__ = [
    "NUMPY",
    "Array",
    "Column",
    "Csr",
    "DType",
    "HostArray",
    "Library",
    "Row",
    "Rows",
    "Scalar",
    "Square",
    "convert",
    "eager",
    "is_array",
    "is_dask",
    "is_sparse",
    "library_of",
]


def is_array(x: object) -> bool:
    return compat.is_array_api_obj(x) or is_sparse(x)


def is_dask(x: object) -> bool:
    return compat.is_dask_array(x)


def is_sparse(x: object) -> bool:
    return hasattr(x, "tocsr") or "sparse" in str(getattr(x, "layout", ""))


def library_of(x: Array) -> Library:
    """The library of an array. Whatever is no library's array (a list, a file) gets NumPy."""
    if isinstance(x, np.ndarray | np.generic):
        return NUMPY
    # Each adapter imports its library, so it is imported only once that is known to be loaded.
    if compat.is_torch_array(x):
        from anypca._backend.torch import TORCH_ON_CPU, TorchLibrary

        return TORCH_ON_CPU if x.device == TORCH_ON_CPU.device else TorchLibrary(x.device)
    if type(x).__module__.startswith("cupyx.scipy.sparse"):
        return library_of(x.data)
    if compat.is_cupy_array(x):
        from anypca._backend.cupy import CupyLibrary

        return CupyLibrary(compat.array_namespace(x), x.device)
    if compat.is_jax_array(x):
        from anypca._backend.jax import JaxLibrary

        return JaxLibrary(compat.array_namespace(x), getattr(x, "device", None))
    if type(x).__module__ == "mlx.core":
        from anypca._backend.mlx import MlxLibrary

        return MlxLibrary(x)
    if hasattr(x, "__array_namespace__") and not compat.is_pydata_sparse_array(x):
        return Library(x.__array_namespace__(), x.device)
    return NUMPY


def convert(x: Array, target: Library, dtype: DType = None) -> Array:
    """`x` in the library and on the device of `target`, by way of the host if need be."""
    source = library_of(x)
    if type(source) is type(target) and source.xp is target.xp:
        return target.move(x, dtype)
    return target.from_numpy(source.to_numpy(x), dtype)
