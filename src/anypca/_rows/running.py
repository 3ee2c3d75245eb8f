"""The scatter of many blocks of rows on a device, kept so that adding one costs next to nothing.

Merging moments takes some forty small operations and several passes over a d × d matrix. So blocks
only add their Gram matrices here, each about a point of its own. Their means are noted, and are
taken into account for many blocks at once.
"""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Row, Square
from anypca._linalg import Engine
from anypca._linalg.transfer import to_device
from anypca._rows.moments import Moments, shifted_to_mean
from anypca._rows.weights import WeightTotals

# After this many blocks their means are folded in, and the float32 total moves to the widest float.
# The rounding of so few additions is small beside that of the products.
_MOST_BLOCKS = 32


class BlockMean(NamedTuple):
    """The mean of a block is shift + offset. Its Gram matrix is scatter + weight·excessᵀ·excess."""

    weight: HostArray  # of shape (…, 1, 1)
    shift: Row
    offset: Row
    excess: Row


class RunningScatter(NamedTuple):
    """The sum of the blocks' Gram matrices is the symmetric part of `wide` + `narrow`."""

    wide: Square | None = None
    narrow: Square | None = None  # float32
    means: tuple[BlockMean, ...] = ()
    weights: WeightTotals | None = None  # on the host

    def with_wide(self, gram: Square) -> "RunningScatter":
        """`gram` is a new array, whose memory this takes over."""
        if self.wide is not None:
            gram += self.wide
        return self._replace(wide=gram)

    def decayed(self, decay: float) -> "RunningScatter":
        """With all weights multiplied by `decay`."""
        if self.weights is None:
            return self
        wide, narrow = (None if gram is None else gram * decay for gram in (self.wide, self.narrow))
        means = tuple(mean._replace(weight=mean.weight * decay) for mean in self.means)
        return RunningScatter(wide, narrow, means, self.weights.decayed(decay))

    def kept_short(self, engine: Engine) -> "RunningScatter":
        if len(self.means) < _MOST_BLOCKS:
            return self
        scatter, mean = self._folded(engine)
        shift, offset = shifted_to_mean(mean.shift, mean.offset)
        means = (mean._replace(shift=shift, offset=offset),)
        return RunningScatter(scatter, None, means, self.weights)

    def moments(self, engine: Engine) -> Moments | None:
        if self.weights is None:
            return None
        xp, (scatter, mean) = engine.xp, self._folded(engine)
        total, effective, divisor = to_device(
            engine, self.weights.total, self.weights.effective, 2 * _or_one(mean.weight)
        )
        covariance = scatter + scatter.mT
        covariance /= divisor
        variance = engine.at_least(xp.linalg.diagonal(covariance)[..., None, :], 0.0)
        weights = self.weights._replace(total=total, effective=effective)
        unit = engine.ones(tuple(variance.shape))
        return Moments(weights, mean.shift, mean.offset, unit, variance, covariance)

    def _folded(self, engine: Engine) -> tuple[Square, BlockMean]:
        """All blocks as one, by Chan, Golub and LeVeque's (1979) formula in one thin product."""
        xp = engine.xp
        totals, *rows = zip(*self.means, strict=True)
        shifts, offsets, excesses = (
            xp.concat([engine.cast(row, engine.wide) for row in each], axis=-2) for each in rows
        )
        weights = np.concat(totals, axis=-2)
        total = weights.sum(axis=-2, keepdims=True)
        # The mean stays near the shift of the heaviest block.
        is_heaviest = np.arange(len(self.means))[:, None] == weights.argmax(axis=-2, keepdims=True)
        heaviest, shares, roots = to_device(
            engine, is_heaviest.astype(float), weights / _or_one(total), np.sqrt(weights)
        )
        shift = xp.sum(heaviest * shifts, axis=-2, keepdims=True)
        gaps = (shifts - shift) + offsets
        offset = xp.sum(shares * gaps, axis=-2, keepdims=True)
        between, within = roots * (gaps - offset), roots * excesses
        scatter = engine.products.dot(
            xp.concat([between, within], axis=-2).mT, xp.concat([between, -within], axis=-2)
        )
        for gram in (self.wide, self.narrow):
            if gram is not None:
                scatter += gram
        return scatter, BlockMean(total, shift, offset, xp.zeros_like(offset))


def _or_one(weight: HostArray) -> HostArray:
    return np.where(weight > 0, weight, 1.0)
