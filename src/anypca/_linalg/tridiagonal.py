"""A few eigenpairs of a symmetric matrix, in about half the time of all.

The matrix is reduced to a tridiagonal one, whose eigenvalues cost little. Inverse iteration then
finds only the wanted vectors (Parlett, 1998, chapters 4 and 7). LAPACK's own drivers for a subset
find the values by bisection, which takes longer than a full decomposition of a small matrix.
"""

import numpy as np
from scipy.linalg import blas, lapack

from anypca._backend import Column, Rows, Square

_SMALLEST = 32  # a smaller matrix is decomposed in full in the time of these calls
_LARGEST = 1024  # SciPy keeps the GIL in these calls, which would stall other threads for too long
_LARGEST_SHARE = 1 / 3  # of the vectors. Inverse iteration takes longer for more
_PANEL = 32  # columns that LAPACK reduces at once
_PANEL_FACTOR = 65 * 64  # values in which `dormqr` keeps the triangular factor of a panel
# In ε: the residuals, relative to the matrix's norm, and the loss of orthogonality that a full
# decomposition has too. Inverse iteration can have more on a cluster of eigenvalues.
_MOST_RESIDUAL, _MOST_OVERLAP = 10, 1000
_EPS = 2.0**-52


def pays(size: int, count: int) -> bool:
    return _SMALLEST <= size <= _LARGEST and 0 < count <= _LARGEST_SHARE * size


def eigh(matrix: Square, count: int) -> tuple[Column, Rows]:
    """The largest pairs, in descending order. It raises `LinAlgError` if they are not accurate."""
    size = len(matrix)
    # The transpose is the same matrix in LAPACK's layout.
    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(matrix.T, lower=1, lwork=_PANEL * size)
    ascending, _ = lapack.dsterf(diagonal, beside)
    one_block = np.ones(size, np.int32)
    columns, _ = lapack.dstein(diagonal, beside, ascending[-count:], one_block, size * one_block)
    # With the least room LAPACK applies one reflector at a time, which suits only a few vectors.
    room = count if count < _PANEL else _PANEL * count + _PANEL_FACTOR
    columns[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], factors, columns[1:], room)[0]
    vectors = columns.T[::-1].copy()
    # The products are SciPy's too, as the threads of NumPy's BLAS would compete with its own.
    products, norm = blas.dgemm(1.0, matrix.T, vectors.T).T, max(ascending[-1], -ascending[0])
    # Rayleigh quotients are the more accurate values, but rounding can put equal ones out of order.
    values = np.minimum.accumulate(np.vecdot(products, vectors))[:, None]

    residuals = (products - values * vectors) / norm
    overlaps = blas.dgemm(1.0, vectors.T, vectors.T, trans_a=True).T
    overlaps.flat[:: count + 1] -= 1
    are_small = np.vecdot(residuals, residuals).max() <= (_MOST_RESIDUAL * _EPS) ** 2
    if not (are_small and np.vecdot(overlaps, overlaps).sum() <= (_MOST_OVERLAP * _EPS) ** 2):
        raise np.linalg.LinAlgError("Inverse iteration did not reach working precision.")
    return values, vectors
