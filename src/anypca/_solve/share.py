"""How many components a share of the variance takes."""

import numpy as np

from anypca._backend import HostArray

# In ε: the rounding of a sum of variances, and of the total that it is compared with.
_SUM_ROUNDING = 20


def tie_tolerance(eps: float) -> float:
    """The relative difference up to which two variances of precision `eps` count as equal."""
    return _SUM_ROUNDING * eps


def variance_to_reach(total: float, share: float, eps: float) -> float:
    """A little less than the share of the total, so that rounding cannot miss an exact share."""
    return share * total * (1 - tie_tolerance(eps))


def count_for_share(variances: HostArray, total: float, share: float, eps: float) -> int:
    """The fewest of the descending `variances` that reach the share, or one more than there are."""
    reached = np.cumsum(variances, dtype=np.float64) >= variance_to_reach(total, share, eps)
    return int(np.argmax(reached)) + 1 if reached.any() else len(variances) + 1
