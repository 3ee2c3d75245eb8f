"""Sparse matrices, which multiply dense ones from either side and can be added."""

from typing import Any

import numpy as np

from anypca._backend import Array, Csr, Library
from anypca._backend.csr import csr_of_scipy_like


class SparseKernels:
    """For SciPy's matrices, and those of libraries that imitate them."""

    def __init__(self, library: Library) -> None:
        self._xp = library.xp

    def csr(self, x: Any) -> Csr:
        """A sparse matrix of the user's or of the engine's, as arrays of the engine."""
        return csr_of_scipy_like(x)

    def matrix(self, csr: Csr) -> Any:
        import scipy.sparse  # slow to import, and loaded already if the data are sparse

        # SciPy copies an array that it can see to be a small part of another, also to transpose it.
        parts = tuple(np.asarray(memoryview(part)) for part in csr[:3])
        return scipy.sparse.csr_array(parts, csr.shape)

    def per_entry(self, csr: Csr, row_values: Array) -> Array:
        """For each entry, the value of its row."""
        return self._xp.repeat(row_values, csr.indptr[1:] - csr.indptr[:-1])

    def densify(self, x: Any) -> Array:
        return x.toarray()

    def gram(self, x: Any) -> Array:
        """xᵀx, on the host only."""
        return (x.T @ x).toarray()
