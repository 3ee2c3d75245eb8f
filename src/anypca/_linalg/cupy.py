"""CuPy's arithmetic."""

from functools import cached_property
from typing import Any

import cupy
import cupyx.scipy.linalg
import cupyx.scipy.sparse
import numpy as np

from anypca._backend import Array, Csr, Library, Rows, Square
from anypca._linalg import cuda
from anypca._linalg.decompositions import Decompositions
from anypca._linalg.engine import Engine
from anypca._linalg.memory import host_memory
from anypca._linalg.rates import Rates
from anypca._linalg.sparse import SparseKernels


class CupyEngine(Engine):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.decompose = _CupyDecompositions(library)
        self.sparse = _CupySparse(library)

    @cached_property
    def rates(self) -> Rates:
        return cuda.rates_of(divmod(int(self.device.compute_capability), 10))

    @cached_property
    def _shares_memory(self) -> bool:
        """With the host. The driver then counts the system's cache of files as used."""
        return bool(self.device.attributes["Integrated"])

    def memory(self) -> float:
        # What the pool has set aside and does not use is free to CuPy, though not to the driver.
        pool = cupy.get_default_memory_pool()
        with self.device:
            free = host_memory() if self._shares_memory else self.device.mem_info[0]
            free, limit = free + pool.free_bytes(), pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def normal(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        bits = cupy.random.Philox4x3210(int(rng.integers(2**63)))  # the default is slow to seed
        return cupy.random.Generator(bits).standard_normal(shape)

    def at_least(self, x: Array, floor: float) -> Array:
        return cupy.maximum(x, floor)  # array-api-compat's `clip` waits for the host


class _CupyDecompositions(Decompositions):
    widest_eigh = widest_batched_eigh = cuda.WIDEST_EIGH

    def cholesky(self, matrix: Square) -> Square:
        with cupyx.errstate(linalg="ignore"):  # checking the status would wait for the card
            return cupy.linalg.cholesky(matrix)

    def solve_lower(self, triangle: Square, rows: Rows) -> Rows:
        return cupyx.scipy.linalg.solve_triangular(triangle, rows, lower=True)


class _CupySparse(SparseKernels):
    def matrix(self, csr: Csr) -> Any:
        return cupyx.scipy.sparse.csr_matrix(tuple(csr[:3]), shape=csr.shape)

    def per_entry(self, csr: Csr, row_values: Array) -> Array:
        # CuPy 14.0's `repeat` refuses counts that are on the device.
        entries = cupy.arange(csr.data.shape[0], dtype=csr.indptr.dtype)
        return row_values[cupy.searchsorted(csr.indptr, entries, side="right") - 1]
