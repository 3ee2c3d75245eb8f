"""Weighted means and covariances, held so that no digits are lost to the mean or the units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anypca._backend import Array, DType, Row, Scalar, Square
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._rows.block import Preparation
from anypca._rows.weights import WeightTotals

# A mean that stays in the rows is a direction whose rounding spreads over all components. That is
# harmless if no column's mean is farther from 0 than the first of these, in deviations, and if the
# squares of those distances average no more than the second.
_FARTHEST_MEAN, _MEAN_SQUARE = 1 / 2, 1 / 32
_CANCELLED = 200  # in ε of the squared offset: the rounding that is left when that is subtracted
_LONGEST_EXACT = 2**53  # up to which float64 holds every whole number


@dataclass(frozen=True, eq=False)
class Moments:
    """Every array is in the widest float."""

    weights: WeightTotals
    shift: Row  # the mean is shift + offset, a sum that one float would round
    offset: Row
    unit: Row  # of each column in `variance` and `covariance`, whose squares might not fit
    variance: Row  # with the sum of the weights as its divisor
    covariance: Square  # likewise, or None if it was not asked for

    @property
    def n_rows(self) -> int:
        """How many rows have weight."""
        return self.weights.n_rows

    @property
    def weight(self) -> Scalar:
        return self.weights.total

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def deviation(self) -> Array:
        return self.variance**0.5 * self.unit

    def moved(self, engine: Engine) -> "Moments":
        def move(array: Array) -> Array:
            return None if array is None else engine.convert(array, engine.wide)

        weights = self.weights._replace(
            total=move(self.weight), effective=move(self.weights.effective)
        )
        arrays = self.shift, self.offset, self.unit, self.variance, self.covariance
        return Moments(weights, *map(move, arrays))

    def decayed(self, decay: float) -> "Moments":
        """With all weights multiplied by `decay`."""
        shift, offset = shifted_to_mean(self.shift, self.offset)
        return replace(self, weights=self.weights.decayed(decay), shift=shift, offset=offset)

    def reordered(self, engine: Engine, order: Sequence[int]) -> "Moments":
        """With the columns in this order."""
        xp = engine.xp
        index = xp.asarray(order, device=engine.device)
        names = ("shift", "offset", "unit", "variance", "covariance")
        taken = {name: xp.take(getattr(self, name), index, axis=-1) for name in names}
        return replace(self, **taken | {"covariance": xp.take(taken["covariance"], index, axis=-2)})

    def preparation(self, engine: Engine, dtype: DType, center: bool) -> tuple[Preparation, Array]:
        """A preparation for later passes, and the offset that is left to subtract from its rows."""
        mean_weight = None if self.weights.is_mask else self.weight / self.n_rows
        preparation = Preparation(dtype, mean_weight=mean_weight)
        if not center:
            return preparation, self.offset * 0
        if is_near_origin(engine, self.mean, self.deviation):
            return preparation, self.mean
        shift = engine.cast(self.mean, dtype)
        return preparation._replace(shift=shift), (self.shift - shift) + self.offset


def shifted_to_mean(shift: Row, offset: Row) -> tuple[Row, Row]:
    """The same sum, with the least offset. A mean can drift far from rows that have decayed."""
    mean = shift + offset
    return mean, (shift - mean) + offset


def is_near_origin(engine: Engine, mean: Row, deviation: Row, slack: float = 1.0) -> bool:
    """Whether subtracting `mean` after a product, and not before it, loses next to nothing."""
    mean, deviation = to_host(engine, mean, deviation)
    distance = abs(mean)
    if not (distance <= (_FARTHEST_MEAN * slack) * deviation).all():
        return False
    ratio = distance / np.where(deviation > 0, deviation, 1.0)
    return bool(np.vdot(ratio, ratio) <= ratio.size * slack * _MEAN_SQUARE)


def with_exact_constants(engine: Engine, moments: Moments) -> Moments:
    """For integers too long for a float, whose shift may stay hundreds away from a constant column.

    Weights then leave rounding in that column's variance, which standardising would make a feature.
    """
    xp, offset = engine.xp, moments.offset
    noise = _CANCELLED * engine.eps(engine.wide) * (offset / moments.unit) ** 2
    varies = (moments.variance > noise) | (abs(moments.shift) < _LONGEST_EXACT)
    covariance = moments.covariance
    return replace(
        moments,
        offset=xp.where(varies, offset, xp.round(offset)),
        variance=xp.where(varies, moments.variance, 0.0),
        covariance=None if covariance is None else xp.where(varies & varies.mT, covariance, 0.0),
    )


def merge(engine: Engine, a: Moments, b: Moments) -> Moments:
    """The moments of two sets of rows together (Chan, Golub and LeVeque, 1979)."""
    if a.n_rows == 0 or b.n_rows == 0:
        return a if b.n_rows == 0 else b
    xp = engine.xp
    weights = a.weights.joined(engine, b.weights)
    weight = weights.total
    share_a, share_b = (part.weight / xp.where(weight > 0, weight, 1.0) for part in (a, b))
    gap = (b.shift - a.shift) + (b.offset - a.offset)
    if xp.any(a.unit != 1) or xp.any(b.unit != 1) or _leaves_range(engine, gap):
        unit = xp.maximum(xp.maximum(a.deviation, b.deviation), abs(gap))
        a, b = (_in_unit(engine, part, xp.where(unit > 0, unit, 1.0)) for part in (a, b))
    spread = gap / a.unit * (share_a * share_b) ** 0.5
    covariance = None
    if a.covariance is not None:
        covariance = spread.mT * spread
        covariance += share_a * a.covariance
        covariance += share_b * b.covariance
    variance = share_a * a.variance + share_b * b.variance + spread * spread
    heavier = a.weight >= b.weight  # the mean stays near that part's shift
    shift = xp.where(heavier, a.shift, b.shift)
    offset = xp.where(heavier, a.offset + share_b * gap, b.offset - share_a * gap)
    return Moments(weights, shift, offset, a.unit, variance, covariance)


def side_by_side(engine: Engine, parts: Sequence[Moments]) -> Moments:
    """The moments, without a covariance, of the same rows in consecutive sets of columns."""
    rows = {
        name: engine.xp.concat([getattr(part, name) for part in parts], axis=-1)
        for name in ("shift", "offset", "unit", "variance")
    }
    return replace(parts[0], **rows)


def _leaves_range(engine: Engine, values: Array) -> bool:
    """Whether squaring would overflow or underflow."""
    limit = float(engine.xp.finfo(values.dtype).max) ** 0.35
    size = abs(values)
    return bool(engine.xp.any((size > limit) | ((size > 0) & (size < 1 / limit))))


def _in_unit(engine: Engine, moments: Moments, unit: Array) -> Moments:
    ratio = engine.xp.where(moments.variance > 0, moments.unit / unit, 0.0)
    covariance = None if moments.covariance is None else moments.covariance * ratio * ratio.mT
    return replace(
        moments, unit=unit, variance=moments.variance * ratio * ratio, covariance=covariance
    )
