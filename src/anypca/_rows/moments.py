"""Weighted means and covariances, held so that no digits are lost to the mean or the units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from anypca._backend import DType, HostArray, Row, Square, library_of
from anypca._linalg import Engine
from anypca._linalg.transfer import to_device
from anypca._rows.weights import WeightTotals

# A mean that stays in the rows during a product is a direction whose rounding spreads over all
# components. That is harmless up to this many deviations in any one column, and up to a third of
# that as a root mean square over all columns.
_SMALL_MEAN = 1 / 2
# A mean square has to lie this many powers of ε above the smallest float. Then a null component's
# variance, which is ε² of it, still has digits.
_RANGE_MARGIN = 2.5

_ROWS = ("shift", "offset", "unit", "variance")


def is_small(mean: HostArray, deviation: HostArray, slack: float = 1.0) -> bool:
    """Whether subtracting `mean` after a product, and not before it, loses next to nothing."""
    if slack == math.inf:  # even that of a constant column
        return True
    squares = np.where(mean == 0, 0.0, mean / deviation) ** 2
    most = (slack * _SMALL_MEAN) ** 2
    return bool(squares.max(initial=0) <= most and squares.sum() <= squares.size * most / 3**2)


def is_in_range(engine: Engine, squares: HostArray, dtype: DType) -> HostArray:
    """For each of these mean squares, whether `dtype` can compute with it."""
    limits = engine.xp.finfo(dtype)
    least = float(limits.smallest_normal) / float(limits.eps) ** _RANGE_MARGIN
    return (least < squares) & (squares < float(limits.max) * float(limits.eps))


@dataclass(frozen=True, eq=False)
class Moments:
    """Only the covariance lies on a device. The rows are float64 arrays of the host."""

    weights: WeightTotals
    shift: HostArray  # the mean is shift + offset, a sum that one float would round
    offset: HostArray
    unit: HostArray  # of each column in `variance` and `covariance`, whose squares might not fit
    variance: HostArray  # with the sum of the weights as its divisor
    covariance: Square  # likewise, or None if it was not asked for

    @property
    def n_rows(self) -> int:
        """How many rows have weight."""
        return self.weights.n_rows

    @property
    def mean(self) -> HostArray:
        return self.shift + self.offset

    @property
    def deviation(self) -> HostArray:
        return np.sqrt(self.variance) * self.unit

    def rounded_mean(self, engine: Engine, dtype: DType) -> HostArray:
        """The floats of `dtype` that are nearest to it."""
        return self.mean.astype(f"float{engine.xp.finfo(dtype).bits}")

    def moved(self, engine: Engine) -> "Moments":
        """From arrays of any library."""

        def on_host(array: HostArray) -> HostArray:
            return np.asarray(library_of(array).to_numpy(array), np.float64)

        weights = self.weights._replace(
            total=on_host(self.weights.total), effective=on_host(self.weights.effective)
        )
        rows = {name: on_host(getattr(self, name)) for name in _ROWS}
        matrix = None if self.covariance is None else engine.convert(self.covariance, engine.wide)
        return Moments(weights, covariance=matrix, **rows)

    def decayed(self, decay: float) -> "Moments":
        """With all weights multiplied by `decay`."""
        return replace(self, weights=self.weights.decayed(decay))

    def reordered(self, engine: Engine, order: Sequence[int]) -> Self:
        """With the columns in this order."""
        xp, index, covariance = engine.xp, engine.indices(np.array(order)), self.covariance
        if covariance is not None:
            covariance = xp.take(xp.take(covariance, index, axis=-1), index, axis=-2)
        rows = {name: getattr(self, name)[..., order] for name in _ROWS}
        return replace(self, covariance=covariance, **rows)

    def scaled(self, factor: Row) -> Square:
        """A new covariance matrix, of the columns times `factor`."""
        matrix = self.covariance * factor
        matrix *= factor.mT
        return matrix

    def with_constants(self, engine: Engine, chosen: HostArray, like: "Moments") -> "Moments":
        """With the `chosen` columns as they are in `like`, where they are constant."""
        rows: dict[str, Any] = {
            name: np.where(chosen, getattr(like, name), getattr(self, name)) for name in _ROWS
        }
        return replace(self, covariance=self.scaled(*to_device(engine, ~chosen)), **rows)

    def in_unit(self, engine: Engine, unit: HostArray) -> "Moments":
        ratio = np.where(self.variance > 0, self.unit / unit, 0.0)
        covariance = None if self.covariance is None else self.scaled(*to_device(engine, ratio))
        variance = self.variance * ratio * ratio
        return replace(self, unit=unit, variance=variance, covariance=covariance)


def gap_between(a: Moments, b: Moments) -> HostArray:
    """From the mean of `a` to that of `b`."""
    return (b.shift - a.shift) + (b.offset - a.offset)


def merge(engine: Engine, a: Moments, b: Moments) -> Moments:
    """The moments of two sets of rows together (Chan, Golub and LeVeque, 1979)."""
    if a.n_rows == 0 or b.n_rows == 0:
        return a if b.n_rows == 0 else b
    weights = a.weights.joined(b.weights)
    total = np.where(weights.total > 0, weights.total, 1.0)
    share_a, share_b = a.weights.total / total, b.weights.total / total
    gap = gap_between(a, b)

    is_plain = (
        (a.unit == 1) & (b.unit == 1) & ((gap == 0) | is_in_range(engine, gap**2, engine.wide))
    )
    if not is_plain.all():
        unit = np.maximum(np.maximum(a.deviation, b.deviation), abs(gap))
        a, b = (part.in_unit(engine, np.where(unit > 0, unit, 1.0)) for part in (a, b))
    between = gap / a.unit * np.sqrt(share_a * share_b)
    variance = share_a * a.variance + share_b * b.variance + between**2
    covariance = None
    if a.covariance is not None:
        covariance = _mixed(engine, between, a.covariance, share_a, b.covariance, share_b)

    # The mean is measured from the heavier part's, as a step from the lighter one would cancel.
    is_heavier = share_a >= share_b
    shift = np.where(is_heavier, a.shift, b.shift)
    offset = np.where(is_heavier, a.offset + share_b * gap, b.offset - share_a * gap)
    mean = shift + offset
    return Moments(weights, mean, (shift - mean) + offset, a.unit, variance, covariance)


def _mixed(
    engine: Engine, between: HostArray, a: Square, share_a: HostArray, b: Square, share_b: HostArray
) -> Square:
    """betweenᵀ·between + share_a·a + share_b·b. A stream pays for each pass over these matrices."""
    products, (row, *shares) = engine.products, to_device(engine, between, share_a, share_b)
    if share_a.size > 1:
        return row.mT * row + shares[0] * a + shares[1] * b
    total = products.dot_less(row.mT, row, a, -share_a.item())
    return products.add_scaled(total, b, share_b.item())


def side_by_side(parts: Sequence[Moments]) -> Moments:
    """The moments, without a covariance, of the same rows in consecutive sets of columns."""
    rows: dict[str, Any] = {
        name: np.concat([getattr(part, name) for part in parts], axis=-1) for name in _ROWS
    }
    return replace(parts[0], **rows)
