"""Variables whose bulk says little of how far they go: flags, rare counts, and very skewed sizes.

Beside the other variables, the rows in which they are large would pass for outliers. So the search
for outliers judges each of them on its own, on a logarithmic scale.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._robust.central import SHARE_OF_GLITCHES, Bulk

_GLITCHES = 3  # rows, in which a variable may move and still be a constant
# One quartile of a skewed variable is so many times as far from the median as the other. Errors on
# one side in a fifth of the rows give 1.5. Chance adds the second number over √n to the logarithm.
# The next octile is again so many times as far, which it is not if the skew is a second mode's.
_SKEW, _SKEW_BY_CHANCE = 2, 1.5
_LINEAR = 3  # typical deviations, up to about which the scale is linear


class Lopsided(NamedTuple):
    """Vectors over the features."""

    usual: HostArray  # the median
    unit: HostArray  # what a distance from it is measured in, and NaN for an ordinary variable
    is_flag: HostArray  # whether most rows have the usual value
    moving: float  # the share of the rows in which any flag has another

    @classmethod
    def of(cls, engine: Engine, sample: Rows, bulk: Bulk) -> "Lopsided":
        rows = to_host(engine, bulk.centre, bulk.deviation, *_reaches(engine, sample - bulk.centre))
        centre, deviation, counts, short, long, longer = (row[0] for row in rows)
        moves = engine.to_numpy(bulk.moves)
        n_moves, few = moves.sum(axis=0), max(_GLITCHES, SHARE_OF_GLITCHES * len(moves))
        is_flag, is_rare = n_moves < counts / 2, n_moves <= few
        is_skewed = long > short * _SKEW * np.exp(_SKEW_BY_CHANCE / np.sqrt(counts))
        mask = is_flag | (is_skewed & (longer > _SKEW * long))
        if moves[:, is_rare].any(axis=1).sum() <= few:
            mask &= ~is_rare
        unit, is_flag = np.where(mask, _LINEAR * deviation, np.nan), is_flag & mask
        return cls(centre, unit, is_flag, float(moves[:, is_flag].any(axis=1).mean()))

    @classmethod
    def none(cls, d: int) -> "Lopsided":
        return cls(np.zeros(d), np.full(d, np.nan), np.zeros(d, bool), 0.0)

    @property
    def mask(self) -> HostArray:
        return ~np.isnan(self.unit)


def _reaches(engine: Engine, offsets: Rows) -> tuple[Row, Row, Row, Row]:
    """Each column's number of values, and how far they reach from its median.

    That is to the nearer quartile, to the farther one, and to the next octile.
    """
    xp, is_gap = engine.xp, engine.xp.isnan(offsets)
    ordered = xp.sort(xp.where(is_gap, xp.inf, offsets), axis=0, stable=False)
    counts = xp.count_nonzero(~is_gap, axis=0, keepdims=True)

    def medians_beyond(least: Row | float) -> tuple[Row, Row]:
        n_above = counts - xp.count_nonzero(ordered <= least, axis=0, keepdims=True)
        n_below = xp.count_nonzero(ordered < -least, axis=0, keepdims=True)
        above = engine.take_along(ordered, xp.clip(counts - 1 - n_above // 2, min=0), axis=0)
        below = engine.take_along(ordered, n_below // 2, axis=0)
        return xp.where(n_above > 0, above, xp.inf), xp.where(n_below > 0, -below, xp.inf)

    above, below = medians_beyond(0.0)
    long = xp.maximum(above, below)
    longer = xp.where(above > below, *medians_beyond(xp.where(xp.isinf(long), 0.0, long)))
    return engine.cast(counts, engine.wide), xp.minimum(above, below), long, longer
