"""Which of the largest values of a sample do not belong to the tail that the others trace.

Clean rows may have heavy tails, so no distribution is assumed but that the tail falls at least as
a power. Its exponent is estimated as by Hill (1975), from values that are large but not among the
very largest. The largest are then compared with what that power law would give. Among rows that
look normal, a shorter tail can be assumed in the same way.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca.stats._weights import effective_number

# Outliers are looked for among each of these shares of a sample in turn. A smaller share judges by
# a tail that is nearer to them. More than the last are a way in which the process runs.
SHARES = (0.03, 0.1, 0.26)
_TAIL_SHARE = 0.22  # of a sample, next below them, from which the exponent is estimated
_TINY = 1e-7  # in place of the scale of tied values, which have none
_FEWEST_IN_TAIL = 20  # values, for which a small sample gives up to half of its own
# Among fewer values, a power law is too uncertain to rule out even 10 deviations. A short tail is
# then assumed for single outliers too, but they have to be larger by this factor, as so few rows
# may look normal and not be.
_WEAK_SAMPLE, _MARGIN = 150, 1.5
_SMALL_SAMPLE = 100  # values, below which it takes more evidence, as a mistake loses more than 1%


class Evidence(NamedTuple):
    """What it takes to call the j largest values outliers."""

    chance: float  # the tail alone puts j values so far out with a probability below chance/j
    excess: float  # and j is at least this many times the number that it puts there on average


def largest_first(values: HostArray, weights: HostArray) -> HostArray:
    """The positions of the rows that have weight."""
    used = np.flatnonzero(weights)
    return used[np.argsort(-values[used])]


def outlying(
    values: HostArray,
    weights: HostArray,
    least_ratio: float,
    shares: tuple[float, ...],
    evidence: Evidence,
    is_short: bool,
) -> HostArray:
    """A mask of the positive `values` that are outliers. Those without weight take no part.

    An outlier is also more than `least_ratio` times the largest value that is taken to be ordinary.
    If the tail `is_short`, many outliers, or any in a weak sample, need only lie beyond an
    exponential tail of the roots.
    """
    n, mask = effective_number(weights), np.zeros(len(values), bool)
    depths = np.maximum((np.array(shares) + _TAIL_SHARE) * n, min(_FEWEST_IN_TAIL, n / 2))
    order = largest_first(values, weights)
    ranks, values = np.cumsum(weights[order] * (n / weights.sum())), values[order]
    evidence, fewest = evidence._replace(chance=evidence.chance * min(n / _SMALL_SAMPLE, 1)), 0
    for share, depth in zip(shares, depths, strict=True):
        # The largest value that is taken to be ordinary, and the end of the tail.
        anchor, end = np.searchsorted(ranks, [np.ceil(share * n) + 0.5, depth]).tolist()
        if 0 < anchor < end < len(order):
            ratios = values[: end + 1] / values[anchor]
            is_light = is_short and (fewest > 0 or n < _WEAK_SAMPLE)
            places = 2 * np.sqrt(ratios) if is_light else np.log(ratios)
            margin = _MARGIN if is_light and not fewest else 1
            (lasts,) = np.nonzero(ratios[:anchor] > margin * least_ratio)
            count = _count(places, ranks[: end + 1], anchor, lasts[lasts >= fewest], evidence)
            mask[order[:count]] = True
        fewest = fewest or max(anchor, 1)  # fewer have been judged by a tail that is nearer to them
    return mask


def _count(
    places: HostArray, ranks: HostArray, anchor: int, lasts: HostArray, evidence: Evidence
) -> int:
    """How many values are outliers, if the last of them has to be at one of the positions `lasts`.

    `places` descend, on a scale where the tail is exponential. `ranks` are 1, 2, 3 and so on if the
    weights are equal.
    """
    if not lasts.size:
        return 0
    # These scaled spacings are then independent and exponential too (Rényi, 1953).
    n_spacings = ranks[-1] - ranks[anchor]
    scale = max(np.sum(ranks[anchor:-1] * -np.diff(places[anchor:])) / n_spacings, _TINY)
    gaps, seen = (places[lasts] - places[anchor]) / scale, np.maximum(ranks[lasts], 1)
    expected = ranks[anchor] * np.exp(-gaps)
    if (far := seen >= evidence.excess * expected).any():
        from scipy.special import digamma, fdtrc, zeta

        # A gap is a sum of spacings, so its ratio to their scale has nearly an F distribution.
        mean = digamma(ranks[anchor]) - digamma(seen[far])
        variance = zeta(2, seen[far]) - zeta(2, ranks[anchor])
        chances = fdtrc(2 * mean**2 / variance, 2 * n_spacings, gaps[far] / mean)
        far[far] = seen[far] * chances <= evidence.chance
    # Ordinary values beside many outliers pass too. So the count is that with the fewest mistakes:
    # it takes `expected` ordinary values, and so `seen - expected` outliers.
    return int(lasts[far][np.argmax((seen - 2 * expected)[far])]) + 1 if far.any() else 0
