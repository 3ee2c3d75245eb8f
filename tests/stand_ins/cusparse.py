"""The limit of cuSPARSE that both stand-ins keep."""

import numpy as np

MOST_TERMS = 10**9  # about where it is reported to fail. Tests lower this


def check_product(left_columns, right_indptr):
    """For two sparse matrices: the column of each left entry, and where each right row starts."""
    if np.diff(right_indptr)[left_columns].sum() > MOST_TERMS:
        raise RuntimeError("CUDA error: insufficient resources when calling cusparseSpGEMM")
