"""NumPy's decompositions. Workers share a batch, and LAPACK's own threads one large matrix."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from anypca._backend import NUMPY, Array, Column, Rows, Square
from anypca._linalg.decompositions import Decompositions
from anypca._linalg.threads import lent_to_blas
from anypca._linalg.workers import ThreadWorkers

Factors: TypeAlias = tuple[Array, ...]

# A batch of m × n matrices, n ≤ m, repays handing it to workers when all its m·n² add up to this.
_SHARED_BATCH = 1e6
_LARGE_MATRIX = 600  # from this size LAPACK gains more from threads than their spinning then costs
# In ε of the largest singular value. Newer releases of LAPACK lose smaller ones as they find the
# vectors. Its algorithm for the values alone does not.
_BLURRED = 1000


class NumpyDecompositions(Decompositions):
    def __init__(self, workers: ThreadWorkers) -> None:
        super().__init__(NUMPY)
        self._workers = workers

    def _decompose(self, routine: Callable[[Array], Factors], matrix: Array) -> Factors:
        """Run a LAPACK routine on as many cores as it can use."""
        workers, size = self._workers, min(matrix.shape[-2:])
        if matrix.ndim > 2 and len(matrix) > 1 and matrix.size * size > _SHARED_BATCH:
            parts = workers.map(lambda span: routine(matrix[span]), workers.shares(len(matrix)))
            return tuple(np.concat(arrays) for arrays in zip(*parts, strict=True))
        if size < _LARGE_MATRIX:
            return routine(matrix)
        with workers.at_hand(), lent_to_blas():
            return routine(matrix)

    def eigh(self, matrix: Square) -> tuple[Column, Rows]:
        values, vectors = self._decompose(np.linalg.eigh, matrix)
        return values[..., ::-1, None], np.ascontiguousarray(vectors.mT[..., ::-1, :])

    def solve_symmetric(self, matrix: Square, columns: Array) -> Array:
        def solve(matrix: Square) -> Factors:
            # The transpose is the same matrix in LAPACK's layout.
            _, solution, failure = lapack.dposv(matrix.T, columns, lower=1)
            return (np.linalg.solve(matrix, columns) if failure else solution,)

        return self._decompose(solve, matrix)[0]

    def svd(self, matrix: Rows) -> tuple[Column, Rows]:
        _, values, vectors = self._decompose(partial(np.linalg.svd, full_matrices=False), matrix)
        if (values[..., -1] < _BLURRED * np.finfo(values.dtype).eps * values[..., 0]).any():
            (values,) = self._decompose(lambda part: (np.linalg.svdvals(part),), matrix)
        return values[..., None], vectors

    def qr(self, matrix: Array) -> tuple[Array, Array]:
        q, r = self._decompose(np.linalg.qr, matrix)
        return q, r

    def triangle(self, matrix: Array) -> Array:
        (r,) = self._decompose(lambda part: (np.linalg.qr(part, mode="r"),), matrix)
        return r
