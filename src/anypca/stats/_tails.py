"""Which of the largest values of a sample do not belong to the tail that the others trace.

Clean rows may have heavy tails, so no distribution is assumed but that the tail falls at least as
a power. Its exponent is estimated as by Hill (1975), from values that are large but not among the
very largest. The largest are then compared with what that power law would give.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca.stats._ranking import largest_rows
from anypca.stats._weights import effective_number

# At most this share of a sample is taken for outliers. More are a way in which the process runs.
MOST_OUTLIERS = 0.03
_TAIL_SHARE = 0.25  # of a sample, from which the exponent is estimated
_FEWEST_IN_TAIL = 20  # values, for which a small sample gives up to half of its own
_SMALL_SAMPLE = 100  # values, below which it takes more evidence, as a mistake loses more than 1%


class Evidence(NamedTuple):
    """What it takes to call the j largest values outliers."""

    chance: float  # the tail alone puts j values so far out with a probability below chance/j
    excess: float  # and j is at least this many times the number that it puts there on average


def outlying(
    values: HostArray, weights: HostArray, least_ratio: float, evidence: Evidence
) -> HostArray:
    """A mask of the positive `values` that are outliers. Those without weight take no part.

    An outlier is also more than `least_ratio` times the largest value that is taken to be ordinary.
    """
    n = effective_number(weights)
    depth = max(_TAIL_SHARE * n, min(_FEWEST_IN_TAIL, n / 2))
    order = largest_rows(values, weights, depth / n)
    counts = weights[order] * (n / weights.sum())
    ranks = np.cumsum(counts)
    # The largest value that is taken to be ordinary, and the end of the tail.
    anchor, end = np.searchsorted(ranks, [np.ceil(MOST_OUTLIERS * n) + 0.5, depth])
    n_outliers = 0
    if 0 < anchor < end < len(order):
        evidence = evidence._replace(chance=evidence.chance * min(n / _SMALL_SAMPLE, 1))
        logs = np.log(values[order[: end + 1]])
        n_outliers = _count_outliers(logs, ranks[: end + 1], int(anchor), least_ratio, evidence)
    mask = np.zeros(len(values), bool)
    mask[order[:n_outliers]] = True
    return mask


def _count_outliers(
    logs: HostArray, ranks: HostArray, anchor: int, least_ratio: float, evidence: Evidence
) -> int:
    """`logs` descend, and `ranks` are 1, 2, 3 and so on if the weights are equal."""
    # Under a power law, these scaled spacings are independent and exponential (Rényi, 1953).
    n_spacings = ranks[-1] - ranks[anchor]
    exponent = np.sum(ranks[anchor:-1] * -np.diff(logs[anchor:])) / n_spacings
    exponent = max(exponent, np.finfo(np.float32).eps)  # tied values have none
    gaps, seen = logs[:anchor] - logs[anchor], np.maximum(ranks[:anchor], 1)
    expected = ranks[anchor] * np.exp(-gaps / exponent)
    (far,) = np.nonzero((seen >= evidence.excess * expected) & (gaps > np.log(least_ratio)))
    if len(far) == 0:
        return 0
    from scipy.special import digamma, fdtrc, zeta

    gaps, seen = gaps[far], seen[far]
    # A gap is a sum of spacings, so its ratio to the exponent has nearly an F distribution.
    mean = digamma(ranks[anchor]) - digamma(seen)
    variance = zeta(2, seen) - zeta(2, ranks[anchor])
    chances = seen * fdtrc(2 * mean**2 / variance, 2 * n_spacings, gaps / (mean * exponent))
    # The clearest count is taken, as a few ordinary values beside many outliers would pass too.
    clearest = np.flatnonzero(chances == chances.min())[-1]
    return int(far[clearest]) + 1 if chances[clearest] <= evidence.chance else 0
