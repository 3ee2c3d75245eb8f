"""NumPy's arithmetic, which also serves other libraries' CPU arrays."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from anypca._backend import NUMPY, Array, DType, Library
from anypca._linalg.decompositions import Decompositions
from anypca._linalg.engine import Engine
from anypca._linalg.memory import host_memory
from anypca._linalg.products import Products
from anypca._linalg.rates import CPU_RATES, Rates
from anypca._linalg.threads import WORKERS
from anypca._linalg.workers import ThreadWorkers

_RUNS = 32
_LONG_ROW = 2**14  # values, which is more than NumPy's buffers hold
_WORTH_SHARING = 1e7  # multiplications in a product that repays handing it to workers
_LOCKED_SIZE = 500  # `matmul` keeps the GIL for a result up to this size, however long it takes
_LARGE_MATRIX = 400  # the size from which LAPACK gains from threads


class NumpyProducts(Products):
    def __init__(self, workers: ThreadWorkers) -> None:
        super().__init__(NUMPY)
        self._workers = workers

    def dot(self, a: Array, b: Array) -> Array:
        locked = a.ndim == b.ndim == 2 and len(a) * b.shape[1] <= _LOCKED_SIZE
        return np.dot(a, b) if locked and a.flags.forc and b.flags.forc else a @ b

    def matmul(self, a: Array, b: Array) -> Array:
        rows, columns = a.shape[-2], b.shape[-1]
        if a.size * columns < _WORTH_SHARING:
            return a @ b
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        result = np.empty((*batch, rows, columns), np.result_type(a, b))

        def fill(span: slice) -> None:
            if rows > columns:
                np.matmul(a[..., span, :], b, out=result[..., span, :])
            else:
                np.matmul(a, b[..., span], out=result[..., span])

        list(self._workers.map(fill, self._workers.shares(max(rows, columns))))
        return result

    def gram_effort(self, size: int, dtype: DType) -> float:
        return 1

    def inner(self, a: Array, b: Array) -> Array:
        return self.dot(a.mT, b)  # blocks are short, and BLAS adds in shorter runs

    def gram(self, x: Array, stored: DType = None) -> Array:
        *batch, _, size = x.shape
        workers = len(self._workers.shares(size)) if x.size * size > 10 * _WORTH_SHARING else 1
        if workers == 1 or size < 256:
            if size * size <= _LOCKED_SIZE and not x.flags.forc:
                x = x.copy("K")
            return self.dot(x.mT, x)  # NumPy calls syrk
        result = np.empty((*batch, size, size), x.dtype)

        def fill(tile: tuple[slice, slice]) -> None:
            i, j = tile
            np.matmul(x[..., i].mT, x[..., j], out=result[..., i, j])
            if i != j:
                result[..., j, i] = result[..., i, j].mT

        width = -(-size // max(math.ceil(2.5 * workers**0.5), size // 768))
        panels = [slice(start, start + width) for start in range(0, size, width)]
        list(
            self._workers.map(
                fill, [*itertools.combinations(panels, 2), *zip(panels, panels, strict=True)]
            )
        )
        return result

    def column_squares(self, x: Array) -> Array:
        *batch, rows, size = x.shape
        whole = rows - rows % _RUNS
        rest = np.einsum("...ij,...ij->...j", x[..., whole:, :], x[..., whole:, :])[..., None, :]
        if whole == 0:
            return rest
        # Equal terms round the same way, so only a few are added one after another.
        runs = x[..., :whole, :].reshape(*batch, _RUNS, -1, size)
        sums = np.einsum("...rij,...rij->...ij", runs, runs).astype(np.float64, copy=False)
        while (half := sums.shape[-2] // 2) > 8:
            sums[..., :half, :] += sums[..., -half:, :]
            sums = sums[..., :-half, :]
        return sums.sum(axis=-2, keepdims=True) + rest

    def row_norms(self, x: Array) -> Array:
        return np.sqrt(np.vecdot(x, x))[..., None]

    def distances(self, a: Array, b: Array, power: int) -> Array:
        from scipy.spatial.distance import cdist  # slow to import

        return NUMPY.cast(cdist(a, b, "cityblock" if power == 1 else "sqeuclidean"), a.dtype)


class NumpyDecompositions(Decompositions):
    def __init__(self, workers: ThreadWorkers) -> None:
        super().__init__(NUMPY)
        self._workers = workers

    def _decompose(self, routine: Callable[[Array], Any], matrix: Array) -> Any:
        """Run a LAPACK routine that returns a tuple, on as many cores as it can use."""
        if matrix.ndim > 2 and matrix.size * min(matrix.shape[-2:]) > _WORTH_SHARING / 10:
            parts = self._workers.map(
                lambda span: routine(matrix[span]), self._workers.shares(len(matrix))
            )
            return tuple(np.concat(arrays) for arrays in zip(*parts, strict=True))
        if min(matrix.shape[-2:]) < _LARGE_MATRIX or self._workers.limit() == 1:
            return routine(matrix)
        with WORKERS.lent_to_blas():
            return routine(matrix)

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        values, vectors = self._decompose(np.linalg.eigh, matrix)
        return values[..., ::-1, None], np.ascontiguousarray(vectors.mT[..., ::-1, :])

    def svd(self, matrix: Array) -> tuple[Array, Array]:
        _, values, vectors = self._decompose(lambda m: np.linalg.svd(m, False), matrix)
        return values[..., None], vectors

    def qr(self, matrix: Array) -> tuple[Array, Array]:
        return tuple(self._decompose(np.linalg.qr, matrix))

    def triangle(self, matrix: Array) -> Array:
        return self._decompose(lambda m: (np.linalg.qr(m, mode="r"),), matrix)[0]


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
        return CPU_RATES

    def memory(self) -> float:
        return host_memory()

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.library.fitting(), WORKERS, np.errstate(all="ignore"):
            yield

    def borrow(self, x: Array) -> Array:
        x = self.library.to_numpy(x)
        # BLAS reads only arrays that run forwards and have a unit stride.
        if x.ndim > 1 and (x.itemsize not in x.strides[-2:] or min(x.strides[-2:]) <= 0):
            return x.copy()
        return x

    def at_least(self, x: Array, floor: float) -> Array:
        return np.maximum(x, floor)

    def subtract_row(self, x: Array, row: Array, overwrite: bool = False) -> Array:
        at_once = _LONG_ROW // max(x.shape[-1], 16)
        if x.ndim != 2 or at_once < 2 or len(x) < 3 * at_once or not x.flags.c_contiguous:
            return super().subtract_row(x, row, overwrite)
        # NumPy starts a loop for each row, which costs more than a short row's arithmetic.
        result = x if overwrite else np.empty(x.shape, np.result_type(x, row))
        count, long_row = len(x) // at_once, np.tile(row, at_once)
        whole = count * at_once
        long_rows, out = (a[:whole].reshape(count, long_row.size) for a in (x, result))
        np.subtract(long_rows, long_row, out=out)
        np.subtract(x[whole:], row, out=result[whole:])
        return result

    def overwrite(self, function: str, x: Array) -> Array:
        return getattr(np, function)(x, out=x)


HOST = NumpyEngine(NUMPY, ThreadWorkers())
