"""Sparse matrices, on SciPy's."""

import cupy
import numpy as np
import scipy.sparse
from cupy._array import unwrap, wrap

from stand_ins import cusparse


class csr_matrix:
    __array_priority__ = 101

    def __init__(self, arg1, shape=None):
        matrix = (
            arg1 if scipy.sparse.issparse(arg1) else scipy.sparse.csr_array(unwrap(arg1), shape)
        )
        if matrix.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._matrix = matrix

    def __getattr__(self, name):
        if name in ("data", "indices", "indptr"):
            return wrap(getattr(self._matrix, name))
        if name in ("shape", "ndim", "dtype", "nnz", "has_canonical_format", "sum_duplicates"):
            return getattr(self._matrix, name)
        raise AttributeError(name)

    @property
    def T(self):
        return csr_matrix(self._matrix.T)

    def tocsr(self):
        return csr_matrix(self._matrix.tocsr())

    def copy(self):
        return csr_matrix(self._matrix.copy())

    def toarray(self):
        return wrap(self._matrix.toarray())

    def __add__(self, other):
        return csr_matrix(self._matrix + other._matrix)

    def __matmul__(self, other):
        if isinstance(other, cupy.ndarray):
            return wrap(np.asfortranarray(self._matrix @ unwrap(other)))
        left, right = self._matrix.tocsr(), other._matrix.tocsr()
        cusparse.check_product(left.indices, right.indptr)
        return csr_matrix(left @ right)

    def __rmatmul__(self, other):
        return (self.T @ other.T).T
