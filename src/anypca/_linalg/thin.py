"""The product of a large matrix with a few vectors, in tiles that BLAS does not copy.

BLAS first packs its operands into a layout of its own, which takes most of a thin product's time.
OpenBLAS's AVX-512 kernels skip that for a small product, so many small ones beat one large one.
"""

import numpy as np

from anypca._backend import HostArray
from anypca._linalg.blas_limits import has_avx512_kernels
from anypca._linalg.threads import worker_count

_SMALL_PRODUCT = 10**6  # multiplications, up to which OpenBLAS does not pack
_MOST_BYTES = 256  # in one entry of each vector. More vectors repay the packing
# A tile gives so many results for each vector, and each is a sum of up to so many terms. Those are
# added one by one, so that more would also round worse.
_TILE_LENGTH, _LONGEST_SUM = 64, 256


def suits(a: HostArray, b: HostArray) -> bool:
    if not (a.ndim == b.ndim == 2 and a.size * b.shape[1] > _SMALL_PRODUCT):
        return False
    few, many = sorted((a.shape[0], b.shape[1]))
    is_thin = 1 < few <= _MOST_BYTES / a.itemsize < many
    # Outside a worker, BLAS shares a large product among its own threads, but not a small one.
    return is_thin and a.dtype == b.dtype and worker_count() > 0 and has_avx512_kernels()


def product(a: HostArray, b: HostArray) -> HostArray:
    """a·b, where one of them is a few vectors."""
    (rows, terms), columns = a.shape, b.shape[1]
    large = a if rows > columns else b
    if large.strides[0] < large.strides[1]:  # the kernels want it laid out row by row
        return product(b.T, a.T).T
    if large is a:
        b, height, width = np.ascontiguousarray(b), _TILE_LENGTH, columns
    else:
        height, width = rows, _TILE_LENGTH
    runs = -(-terms // min(_LONGEST_SUM, _SMALL_PRODUCT // (height * width)))
    run = terms // runs
    m, k, n = rows - rows % height, runs * run, columns - columns % width

    result = np.empty((rows, columns), a.dtype)
    left, right = _tiles(a[:m, :k], height, run), _tiles(b[:k, :n], run, width)
    out = _tiles(result[:m, :n], height, width)
    if runs == 1:
        np.matmul(left, right, out=out)
    else:
        np.sum(left[:, :, None] @ right, axis=1, out=out)
    if k < terms:
        result[:m, :n] += a[:m, k:] @ b[k:, :n]
    if m < rows:
        result[m:] = a[m:] @ b
    if n < columns:
        result[:, n:] = a @ b[:, n:]
    return result


def _tiles(x: HostArray, height: int, width: int) -> HostArray:
    """A view with the axes (row of tiles, column of tiles, height, width)."""
    return x.reshape(x.shape[0] // height, height, x.shape[1] // width, width).swapaxes(1, 2)
