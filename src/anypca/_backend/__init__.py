"""The user's array library: its dtypes, transfers and modes. One small adapter for each."""

import sys

import array_api_compat as compat
import numpy as np

from anypca._backend.arrays import (
    Array,
    Column,
    DType,
    HostArray,
    Row,
    Rows,
    Scalar,
    Square,
    is_complex,
)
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
    "is_complex",
    "is_dask",
    "is_instance",
    "is_sparse",
    "library_of",
]


def is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of a library that may not be loaded.

    array-api-compat's own tests use a cache, which torch's compiler warns about.
    """
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(x, kind)


def is_array(x: object) -> bool:
    if hasattr(x, "__array_namespace__") or is_instance(x, "torch", "Tensor"):
        return True
    return is_instance(x, "cupy", "ndarray") or is_dask(x) or is_sparse(x)


def is_dask(x: object) -> bool:
    return is_instance(x, "dask.array", "Array")


def is_sparse(x: object) -> bool:
    return hasattr(x, "tocsr") or "sparse" in str(getattr(x, "layout", ""))


def library_of(x: Array) -> Library:
    """The library of an array. Whatever is no library's array (a list, a file) gets NumPy."""
    if x is None or isinstance(x, (np.ndarray, np.generic, list, tuple)):
        return NUMPY
    # Each adapter imports its library, so it is imported only once that is known to be loaded.
    if is_instance(x, "torch", "Tensor"):
        from anypca._backend.torch import TORCH_ON_CPU, TorchLibrary

        return TORCH_ON_CPU if x.device == TORCH_ON_CPU.device else TorchLibrary(x.device)
    if type(x).__module__.startswith("cupyx.scipy.sparse"):
        return library_of(x.data)
    if is_instance(x, "cupy", "ndarray"):
        from anypca._backend.cupy import CupyLibrary

        return CupyLibrary(compat.array_namespace(x), x.device)
    if is_instance(x, "jax", "Array"):
        from anypca._backend.jax import JaxLibrary

        return JaxLibrary(compat.array_namespace(x), getattr(x, "device", None))
    if type(x).__module__ == "mlx.core":
        from anypca._backend.mlx import MlxLibrary

        return MlxLibrary(x)
    if hasattr(x, "__array_namespace__") and not compat.is_pydata_sparse_array(x):
        return Library(x.__array_namespace__(), x.device)
    return NUMPY


def convert(x: Array, target: Library, dtype: DType = None) -> Array:
    """`x` in the library and on the device of `target`, by way of the host if need be.

    Complex values stay complex, and `dtype` is then that of their parts.
    """
    source = library_of(x)
    if dtype is not None and is_complex(x.dtype):
        return target.paired(convert(source.interleaved(x), target, dtype))
    if type(source) is type(target) and source.xp is target.xp:
        return target.move(x, dtype)
    return target.from_numpy(source.to_numpy(x), dtype)
