"""The engine for NumPy's arrays, which also serves other libraries' CPU arrays."""

from typing import Any

import numpy as np

from anypca._backend import NUMPY, Array, Library, Row, Rows
from anypca._linalg import half
from anypca._linalg.blas_limits import has_avx512_kernels
from anypca._linalg.engine import Engine
from anypca._linalg.memory import host_memory
from anypca._linalg.numpy_decompositions import NumpyDecompositions
from anypca._linalg.numpy_products import NumpyProducts
from anypca._linalg.rates import AVX512_RATES, CPU_RATES, Rates
from anypca._linalg.workers import ThreadWorkers

# NumPy starts a loop for each row, which costs more than a short row's arithmetic. So short rows
# are joined into long ones, of more values than NumPy's buffers hold.
_LONG_ROW = 2**14
_MOST_JOINED = 1024  # as the row to subtract has to be copied that many times
_FEWEST_LONG_ROWS = 3  # that repay the copy


class NumpyEngine(Engine):
    block_size = 2**20  # a block stays in the cache between two products
    on_host = True

    def __init__(self, library: Library, workers: ThreadWorkers) -> None:
        super().__init__(library, NUMPY)
        self.workers = workers
        self.products = NumpyProducts(workers)
        self.decompose = NumpyDecompositions(workers)

    @property
    def rates(self) -> Rates:
        return AVX512_RATES if has_avx512_kernels() else CPU_RATES

    def memory(self) -> float:
        return host_memory()

    def borrow(self, x: Array) -> Array:
        x = self.library.to_numpy(x)
        # BLAS reads only arrays that run forwards, have a unit stride, and are aligned, which a
        # tensor in the middle of a file's buffer may not be.
        if x.ndim > 1 and (x.itemsize not in x.strides[-2:] or min(x.strides[-2:]) <= 0):
            return x.copy()
        return x if x.flags.aligned else x.copy("K")

    def read(self, x: Array, index: Any) -> Array:
        part = super().read(x, index)
        return half.widened(part) if part.dtype == np.float16 else part

    def at_least(self, x: Array, floor: float) -> Array:
        return np.maximum(x, floor)

    def subtract_row(self, x: Rows, row: Row, overwrite: bool = False) -> Rows:
        if x.size < _MOST_JOINED * _FEWEST_LONG_ROWS:  # too few, whatever their width
            return np.subtract(x, row, x) if overwrite else x - row
        joined = min(_LONG_ROW // max(x.shape[-1], 1), _MOST_JOINED)
        can_join = x.ndim == 2 and joined > 1 and x.strides[1] == x.itemsize
        if not can_join or len(x) < _FEWEST_LONG_ROWS * joined:
            return super().subtract_row(x, row, overwrite)
        if not x.flags.c_contiguous:  # NumPy copies short rows faster than it computes with them
            x, overwrite = x.astype(np.result_type(x, row), order="C"), True
        result = x if overwrite else np.empty(x.shape, np.result_type(x, row))
        count, long_row = len(x) // joined, row.reshape(1, -1).repeat(joined, axis=0).ravel()
        whole = count * joined
        long_rows, out = (a[:whole].reshape(count, long_row.size) for a in (x, result))
        np.subtract(long_rows, long_row, out=out)
        np.subtract(x[whole:], row, out=result[whole:])
        return result

    def overwrite(self, function: str, x: Array) -> Array:
        return getattr(np, function)(x, out=x)


HOST = NumpyEngine(NUMPY, ThreadWorkers())
