"""Variables that never varied in a monitor's rows, so that any move of theirs is a fault.

Such a variable has no deviation to measure a move by, and its own unit is arbitrary. So every move
is scored as the same very large one.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from anypca._backend import Array, HostArray, Rows, library_of
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca._models.store import Record
from anypca.stats._blocks import RowStatistic

# What a move counts as, in standard deviations of all variables together. Its square is far beyond
# any limit that rows can give, and it is finite, so that scores can still be averaged and ranked.
_MOVE = 1e3
# In ε: what a few operations leave of a constant, as 1.1 − 1 does of 0.1. Half precision is only
# stored, and so gets a single ε.
ROUNDINGS, _SINGLE_EPS = 4, 2.0**-23


@dataclass(frozen=True, eq=False)
class Constants(Record, kind="constants"):
    """The constant variables of a monitor.

    Attributes:
        values: The value of each feature that was constant, and NaN for the others.
        tolerance: A change of up to this share of a value is rounding, and no move.
    """

    values: Array
    tolerance: float

    @classmethod
    def of(cls, standardised: PCAModel, exempt: HostArray | None = None) -> Self | None:
        """Those of a standardised fit, in which no variance is 0 for being too small to hold."""
        library, mean = standardised._library, standardised.mean
        xp, variance = library.xp, standardised.feature_variance
        deviation = xp.sqrt(variance) * standardised.scale
        constant = deviation <= library.eps(mean.dtype) * abs(mean)
        if exempt is not None:
            constant = constant & (library.from_numpy(exempt) == 0)
        if not xp.any(constant):
            return None
        with library.fitting():
            return cls(xp.where(constant, mean, xp.nan), 0.0).allowing_for(mean)

    def allowing_for(self, array: Array) -> Self:
        """With room for the values to have been rounded to the dtype of `array`."""
        rounding = library_of(array).rounding_of(array.dtype)
        return replace(
            self, tolerance=max(self.tolerance, rounding, ROUNDINGS * min(rounding, _SINGLE_EPS))
        )

    def unwatched(self) -> Self:
        """With no change counted as a move, for scores that depend on the other variables alone."""
        return replace(self, tolerance=math.inf)


def watching(constants: Constants | None, statistic: RowStatistic) -> RowStatistic:
    """`statistic` of scaled rows, in which each constant is at its value or far from it."""
    return statistic if constants is None else partial(_with_moves, constants, statistic)


def _with_moves(
    constants: Constants,
    statistic: RowStatistic,
    engine: Engine,
    projection: Projection,
    rows: Rows,
) -> Rows:
    xp, values = engine.xp, engine.convert(constants.values, rows.dtype)
    scale = 1.0 if projection.scale is None else projection.scale
    at_rest = (values - projection.mean) / scale
    change = abs(rows - at_rest) * scale
    size = _MOVE * xp.sqrt(xp.sum(projection.variance))
    if projection.scale is None:  # the variables share a unit, so a still larger move has meaning
        size = xp.maximum(change, size)
    # Multiplying by 0 keeps the NaN of a missing value.
    moves = xp.where(change > constants.tolerance * abs(values), size, 0 * change)
    return statistic(engine, projection, xp.where(xp.isnan(values), rows, at_rest + moves))
