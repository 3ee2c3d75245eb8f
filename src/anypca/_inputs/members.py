"""Naming the member of a batch that an error is about."""

import numpy as np

from anypca._backend import HostArray


def in_member(at_fault: HostArray) -> str:
    """Words for a message, from a flag for each member of a batch. A single PCA needs none."""
    if np.ndim(at_fault) == 0:
        return ""
    first, *others = np.argwhere(at_fault).tolist()
    return f" in member {first} of the batch" + (f" (and {len(others)} more)" if others else "")
