"""A symmetric matrix that stays in the host's cache, where single vectors multiply it fast."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import get_blas_funcs

from anypca._backend import HostArray
from anypca._linalg.engine import Engine

_LARGEST = 2048  # a larger matrix is read from memory, which only a block of vectors repays


def stays_in_cache(engine: Engine, size: int) -> bool:
    return engine.on_host and size <= _LARGEST


def vector_product(matrix: HostArray, factor: float = 1.0) -> Callable[[HostArray], HostArray]:
    """From a vector v to factor·v·`matrix`, in float64. It reads only one triangle."""
    # The transpose is the same matrix, and BLAS wants it column by column.
    columns = matrix if matrix.flags.f_contiguous else np.asfortranarray(matrix.T)
    product = partial(get_blas_funcs("symv", dtype=matrix.dtype), factor, columns)
    return lambda vector: product(vector).astype(np.float64, copy=False)
