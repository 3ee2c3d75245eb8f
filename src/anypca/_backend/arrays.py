"""Names for the roles that arrays play. Any leading axes, written …, index separate PCAs.

The libraries' arrays share no type, so these tell the reader what the type checker cannot.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # of any library, on any device
DType: TypeAlias = Any

Rows: TypeAlias = Array  # (…, n, d): samples or vectors, one in each row
Row: TypeAlias = Array  # (…, 1, d): a value for each feature
Column: TypeAlias = Array  # (…, k, 1): a value for each vector
Square: TypeAlias = Array  # (…, d, d)
Scalar: TypeAlias = Array  # (…, 1, 1): a value for each PCA

HostArray: TypeAlias = np.ndarray[Any, Any]  # reading it never waits for a device


def is_complex(dtype: DType) -> bool:
    """For a dtype of any library. NumPy's and torch's are asked in the way that is quickest."""
    if kind := getattr(dtype, "kind", None):
        return bool(kind == "c")
    answer = getattr(dtype, "is_complex", None)
    return "complex" in str(dtype) if answer is None else bool(answer)
