"""NumPy's products, cut so that worker threads share the large ones."""

import itertools
import math

import numpy as np

from anypca._backend import NUMPY, Array, Column, DType, Row, Rows, Square
from anypca._linalg import thin
from anypca._linalg.products import Products
from anypca._linalg.workers import ThreadWorkers

_ALL = slice(None)
# Multiplications from which a product repays handing it to workers. A Gram matrix needs more, as
# its tiles are copied across the diagonal, and as narrow tiles run slower than one syrk.
_SHARED_PRODUCT = 1e7
_SHARED_GRAM = 1e8
_PACKING = 12  # BLAS copies each value first, in the time of at least so many multiplications
_NARROWEST_SHARED_GRAM = 256
# p panels make about p²/2 tiles. Three for each worker let the workers finish together.
_TILES_PER_WORKER = 3
_WIDE_PANEL = 768  # columns beyond which a wider tile runs no faster

# `matmul` keeps the GIL for a result up to this size, however long it takes. `dot` does not.
_LOCKED_SIZE = 500
# Equal terms all round the same way, so no more squares than this are added one after another.
_RUN_LENGTH = 32
_LONGEST_DOUBLE_SUM = 2**13  # terms, whose rounding in float64 is still far below the contract's
# BLAS multiplies this many columns at once, and any that are left over several times as slowly.
_KERNEL_WIDTH = 4
# Joining rows to avoid that multiplies more. It pays for rows below this size, and for this many.
_SHORT_ROW_BYTES, _FEWEST_TO_JOIN = 32, 4096
_FEW_SUMS = 16  # below which adding in pairs gains nothing


class NumpyProducts(Products):
    def __init__(self, workers: ThreadWorkers) -> None:
        super().__init__(NUMPY)
        self._workers = workers

    def dot(self, a: Array, b: Array) -> Array:
        if thin.suits(a, b):
            return thin.product(a, b)
        locked = a.ndim == b.ndim == 2 and len(a) * b.shape[1] <= _LOCKED_SIZE
        return np.dot(a, b) if locked and a.flags.forc and b.flags.forc else a @ b

    def matmul(self, a: Array, b: Array) -> Array:
        rows, columns = a.shape[-2], b.shape[-1]
        if a.size * columns + _PACKING * (a.size + b.size) < _SHARED_PRODUCT:
            return self.dot(a, b)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        result = np.empty((*batch, rows, columns), np.result_type(a, b))

        def fill(span: slice) -> None:
            down, across = (span, _ALL) if rows > columns else (_ALL, span)
            left, right, out = a[..., down, :], b[..., across], result[..., down, across]
            if thin.suits(left, right):
                out[...] = thin.product(left, right)
            else:
                np.matmul(left, right, out=out)

        self._workers.each(fill, self._workers.shares(max(rows, columns)))
        return result

    def gram_effort(self, size: int, dtype: DType) -> float:
        return 1

    def inner(self, a: Rows, b: Rows) -> Array:
        # BLAS breaks up the sums of a product of two matrices, but not those with a single vector.
        is_short = b.dtype == np.float64 and b.shape[-2] <= _LONGEST_DOUBLE_SUM
        if is_short or 1 not in (a.shape[-1], b.shape[-1]):
            return self.dot(a.mT, b)
        return self.long_inner(a, b)

    def gram(self, x: Rows) -> Square:
        size = x.shape[-1]
        is_large = size >= _NARROWEST_SHARED_GRAM and x.size * size > _SHARED_GRAM
        if is_large and self._workers.count() > 1:
            return self._gram_in_tiles(x)
        if size * size > _LOCKED_SIZE:
            return x.mT @ x  # NumPy calls syrk
        if not x.flags.forc:
            x = x.copy("K")  # so that `dot` can take it
        is_ragged = size > 1 and size % _KERNEL_WIDTH and size * x.itemsize < _SHORT_ROW_BYTES
        if is_ragged and x.ndim == 2 and len(x) >= _FEWEST_TO_JOIN:
            return self._gram_of_joined_rows(x)
        return self.dot(x.mT, x)

    def _gram_of_joined_rows(self, x: Rows) -> Square:
        """Several rows side by side fill BLAS's kernel, and the diagonal blocks add up to xᵀx."""
        rows, size = x.shape
        whole, order = rows - rows % _KERNEL_WIDTH, "C" if x.flags.c_contiguous else "F"
        joined, rest = x[:whole].reshape(-1, _KERNEL_WIDTH * size, order=order), x[whole:]
        blocks = np.dot(joined.T, joined).reshape((_KERNEL_WIDTH, size) * 2, order=order)
        return blocks.trace(axis1=0, axis2=2) + rest.T @ rest

    def _gram_in_tiles(self, x: Rows) -> Square:
        *batch, _, size = x.shape
        result = np.empty((*batch, size, size), x.dtype)

        def fill(tile: tuple[slice, slice]) -> None:
            i, j = tile
            np.matmul(x[..., i].mT, x[..., j], out=result[..., i, j])
            if i != j:
                result[..., j, i] = result[..., i, j].mT

        fewest_panels = math.ceil(math.sqrt(2 * _TILES_PER_WORKER * self._workers.count()))
        width = math.ceil(size / max(fewest_panels, size // _WIDE_PANEL))
        panels = [slice(start, start + width) for start in range(0, size, width)]
        # The tiles on the diagonal take half as long as the others, so they go last.
        tiles = [*itertools.combinations(panels, 2), *zip(panels, panels, strict=True)]
        self._workers.each(fill, tiles)
        return result

    def column_squares(self, x: Rows) -> Row:
        *batch, rows, size = x.shape
        whole = rows - rows % _RUN_LENGTH
        rest = np.einsum("...ij,...ij->...j", x[..., whole:, :], x[..., whole:, :])[..., None, :]
        if whole == 0:
            return rest
        runs = x[..., :whole, :].reshape(*batch, _RUN_LENGTH, -1, size)
        sums = np.einsum("...rij,...rij->...ij", runs, runs).astype(np.float64, copy=False)
        return _add_in_pairs(sums) + rest

    def _sum_rows(self, x: Rows) -> Row:
        # NumPy adds one row after another, which is accurate enough only in a wider dtype.
        return _add_in_pairs(x.copy()) if x.dtype == np.float64 else super()._sum_rows(x)

    def row_norms(self, x: Rows) -> Column:
        return np.sqrt(np.vecdot(x, x).real)[..., None]

    def distances(self, a: Rows, b: Rows, power: int) -> Array:
        from scipy.spatial.distance import cdist  # slow to import

        return NUMPY.cast(cdist(a, b, "cityblock" if power == 1 else "sqeuclidean"), a.dtype)


def _add_in_pairs(rows: Rows) -> Row:
    """Their sum, with an error that barely grows with their number. It overwrites `rows`."""
    while rows.shape[-2] > _FEW_SUMS:
        half = rows.shape[-2] // 2
        rows[..., :half, :] += rows[..., -half:, :]
        rows = rows[..., :-half, :]
    return rows.sum(axis=-2, keepdims=True)
