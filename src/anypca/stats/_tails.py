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

# Outliers are looked for among each of these shares of a sample in turn. A smaller share judges by
# a tail that is nearer to them. More than the last are a way in which the process runs.
SHARES = (0.03, 0.1, 0.26)
_TAIL_SHARE = 0.22  # of a sample, next below them, from which the exponent is estimated
# Many outliers lie beyond a gap. In it, values are so many times sparser than among the outliers,
# and than in the tail, or else they rise with their rank more steeply than in any tail.
_SPARSER, _SPARSER_THAN_TAIL, _STEEPEST = 3, 2, 20
_TINY = 1e-7  # in place of the exponent of tied values, which have none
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
    n, mask = effective_number(weights), np.zeros(len(values), bool)
    depths = np.maximum((np.array(SHARES) + _TAIL_SHARE) * n, min(_FEWEST_IN_TAIL, n / 2))
    order = largest_rows(values, weights, depths[-1] / n)
    ranks, logs = np.cumsum(weights[order] * (n / weights.sum())), np.log(values[order])
    evidence, fewest = evidence._replace(chance=evidence.chance * min(n / _SMALL_SAMPLE, 1)), 0
    for share, depth in zip(SHARES, depths, strict=True):
        # The largest value that is taken to be ordinary, and the end of the tail.
        anchor, end = np.searchsorted(ranks, [np.ceil(share * n) + 0.5, depth]).tolist()
        if 0 < anchor < end < len(order):
            chances = _chances(logs[: end + 1], ranks[: end + 1], anchor, least_ratio, evidence)
            (lasts,) = np.nonzero(chances <= evidence.chance)
            if (lasts := lasts[lasts >= fewest]).size:
                # The clearest count is taken, as ordinary values beside many outliers pass too.
                clarity = _gaps_after(lasts, logs, ranks) if fewest else 1 - np.log(chances[lasts])
                if clarity.max() > 1:
                    mask[order[: lasts[clarity == clarity.max()][-1] + 1]] = True
                    break
        fewest = fewest or max(anchor, 1)  # fewer need no gap, and have been judged
    return mask


def _gaps_after(lasts: HostArray, logs: HostArray, ranks: HostArray) -> HostArray:
    """Above 1 where a gap follows the values down to each of these positions.

    A very skewed variable also gives values beyond the tail of the others, but with no gap.
    """
    places = np.log(np.outer([0.25, 0.9, 1.1, 2], ranks[lasts] + 0.5))
    slopes = -np.diff(np.interp(places, np.log(ranks), logs), axis=0) / np.diff(places, axis=0)
    within, across, below = slopes
    needed = np.maximum(_SPARSER * within, _SPARSER_THAN_TAIL * below)
    return across / np.clip(needed, _TINY, _STEEPEST)


def _chances(
    logs: HostArray, ranks: HostArray, anchor: int, least_ratio: float, evidence: Evidence
) -> HostArray:
    """For each j up to the anchor, j times the chance that the tail puts j values so far out.

    `logs` descend, and `ranks` are 1, 2, 3 and so on if the weights are equal.
    """
    # Under a power law, these scaled spacings are independent and exponential (Rényi, 1953).
    n_spacings = ranks[-1] - ranks[anchor]
    exponent = max(np.sum(ranks[anchor:-1] * -np.diff(logs[anchor:])) / n_spacings, _TINY)
    gaps, seen = logs[:anchor] - logs[anchor], np.maximum(ranks[:anchor], 1)
    expected, chances = ranks[anchor] * np.exp(-gaps / exponent), np.ones(anchor)
    if (far := (seen >= evidence.excess * expected) & (gaps > np.log(least_ratio))).any():
        from scipy.special import digamma, fdtrc, zeta

        gaps, seen = gaps[far], seen[far]
        # A gap is a sum of spacings, so its ratio to the exponent has nearly an F distribution.
        mean = digamma(ranks[anchor]) - digamma(seen)
        variance = zeta(2, seen) - zeta(2, ranks[anchor])
        chances[far] = seen * fdtrc(
            2 * mean**2 / variance, 2 * n_spacings, gaps / (mean * exponent)
        )
    return np.maximum(chances, np.finfo(float).tiny)
