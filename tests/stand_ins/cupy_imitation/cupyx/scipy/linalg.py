"""Triangular solves, as cuBLAS does them: a zero on the diagonal is no error."""

import numpy as np
import scipy.linalg
from cupy._array import unwrap, wrap


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    a, b = unwrap((a, b))
    if a.shape[:-1] != b.shape[: a.ndim - 1]:
        raise ValueError("incompatible dimensions")  # batches are not broadcast
    solution = np.full(b.shape, np.nan, a.dtype)
    for member in np.ndindex(a.shape[:-2]):
        if unit_diagonal or np.diagonal(a[member]).all():
            solution[member] = scipy.linalg.solve_triangular(
                a[member], b[member], trans, lower, unit_diagonal, check_finite=False
            )
    return wrap(solution)
