"""How many components `truncate` keeps."""

import numbers
from typing import Any

import numpy as np

from anypca._backend import Array, library_of
from anypca._inputs.arguments import whole_number
from anypca._solve.contract import count_for_share


def count_to_keep(k: Any, shares: Array) -> int:
    """`k`, or for a share the fewest components that reach it in every member of a batch."""
    if not (isinstance(k, numbers.Real) and 0 < float(k) < 1):
        return whole_number(k, "k")
    library = library_of(shares)
    known, eps = library.to_numpy(shares), library.eps(shares.dtype)
    members = known.reshape(-1, known.shape[-1])
    # Constant data have no variance to explain, so one component does.
    count = max(count_for_share(row, 1.0, float(k), eps) if row.any() else 1 for row in members)
    if count > known.shape[-1]:
        raise ValueError(
            f"The model's {known.shape[-1]} components explain {np.min(known.sum(axis=-1)):.1%} of "
            f"the variance, which is less than {float(k):.1%}. Fit again, with n_components={k}."
        )
    return count
