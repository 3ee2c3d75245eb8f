"""Naming the member of a batch that an error is about."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anypca._backend import HostArray


def in_member(at_fault: HostArray, groups: Sequence[Any] | None = None) -> str:
    """Words for a message, from a flag for each member of a batch. A single PCA needs none."""
    if np.ndim(at_fault) == 0:
        return ""
    first, *others = np.argwhere(at_fault).tolist()
    member = f"group {groups[first[-1]]!r}" if groups else f"member {first} of the batch"
    return f" in {member}" + (f" (and {len(others)} more)" if others else "")
