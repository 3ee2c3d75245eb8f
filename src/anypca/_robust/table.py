"""The rows of a robust fit, about their medians and in the units of the PCA."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, Column, HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._models.display import listed
from anypca._robust.central import (
    FARTHEST,
    MAD_TO_DEVIATION,
    SHARE_OF_GLITCHES,
    Bulk,
    medians,
    spread_places,
)

_MOST_SAMPLED, _SAMPLED_PER_COMPONENT = 2000, 20
_SPARE_ROWS = 4  # so that half of the rows leave residuals
# Where columns share a unit, the moves of a flag or a rare count are ordinary only up to so many
# times the largest deviation of the others. Fill values in a constant column would pass for one.
_LARGEST_MOVE = 10
_PILE = 0.3  # of a column's values
_FINEST = 1e-6  # deviations. Noise-free rows would take a step for each further digit


class Table(NamedTuple):
    engine: Engine
    values: Rows  # with NaN for gaps, and nothing so large that its square would overflow
    n_observed: Column
    positions: HostArray  # of the sample of rows that all medians are taken over
    sample: Array  # the same, on the engine
    centre: Row
    unit: Row
    deviation: Row  # each column's median distance from its centre, in that unit
    resolution: Row  # the least residual that says anything of a cell

    @classmethod
    def of(
        cls, engine: Engine, rows: Rows, k: int, standardize: bool, rounding: float, names: Any
    ) -> "Table":
        """`rounding` is the ε of the dtype in which the rows were stored."""
        xp = engine.xp
        n_observed = xp.count_nonzero(~xp.isnan(rows), axis=1, keepdims=True)
        positions = _sampled_positions(engine.to_numpy(n_observed), k)
        size, sample = len(positions), engine.indices(positions)
        sampled = xp.take(rows, sample, axis=0)
        centre, deviation, moves = Bulk.of(engine, sampled, rounding)
        _check_centres(engine, centre, names)

        n_moves = xp.count_nonzero(moves, axis=0, keepdims=True)
        is_constant = n_moves <= max(int(SHARE_OF_GLITCHES * size), 1)
        is_constant = is_constant | xp.isinf(deviation)
        is_flag = 2 * n_moves <= xp.count_nonzero(~xp.isnan(sampled), axis=0, keepdims=True)
        is_piled, reach = _piles(engine, sampled - centre, deviation)
        is_flag, deviation = is_flag | is_piled, xp.where(is_piled, reach, deviation)
        if standardize:
            unit = deviation
        else:
            largest = xp.max(xp.where(is_flag | is_constant, 0.0, deviation))
            limit = xp.where(largest > 0, _LARGEST_MOVE * largest, xp.inf)
            deviation = xp.minimum(deviation, limit)
            unit = medians(engine, xp.where(is_constant, xp.nan, deviation).mT)
        # A constant's unit is its rounding, so that any true move is far.
        blur = rounding * abs(centre) + xp.finfo(rows.dtype).smallest_normal
        unit, deviation = (xp.where(is_constant, blur, each) for each in (unit, deviation))
        deviation = deviation / unit
        resolution = max(rounding, engine.eps(rows.dtype) ** 0.5, _FINEST) * deviation + blur / unit

        values = rows - centre
        values /= unit
        values = xp.clip(values, -FARTHEST * deviation, FARTHEST * deviation)
        return cls(
            engine,
            values,
            engine.cast(n_observed, values.dtype),
            positions,
            sample,
            centre,
            unit,
            deviation,
            xp.where(is_flag, deviation, resolution),
        )

    def sampled(self, rows: Rows) -> Rows:
        """A copy of the sample's part of `rows`."""
        return self.engine.xp.take(rows, self.sample, axis=0)

    def clipped_sample(self, deviations: float) -> Rows:
        """With gaps at the median, and no cell farther from it than this."""
        xp, rows = self.engine.xp, self.sampled(self.values)
        reach = deviations * MAD_TO_DEVIATION * self.deviation
        return xp.where(xp.isnan(rows), 0.0, xp.clip(rows, -reach, reach))


def _sampled_positions(n_observed: HostArray, k: int) -> HostArray:
    """Of rows that have values. Empty ones would be filled with medians, and pass for the bulk."""
    usable, most = np.flatnonzero(n_observed), max(_MOST_SAMPLED, _SAMPLED_PER_COMPONENT * k)
    if len(usable) < (fewest := 2 * k + _SPARE_ROWS):
        raise ValueError(
            f"A robust fit with n_components={k} needs at least {fewest} rows that have values, "
            f"but got {len(usable)}."
        )
    return usable[spread_places(len(usable), most).astype(int)] if most < len(usable) else usable


def _piles(engine: Engine, offsets: Rows, deviation: Row) -> tuple[Row, Row]:
    """Which columns are piled up just below their median, and how far their upper values reach.

    A pixel that is 0 in almost half of the rows has a tiny deviation, and its other half would all
    be outlying.
    """
    xp, many = engine.xp, _PILE * offsets.shape[0]
    is_above, is_near = offsets > deviation, offsets == -deviation
    n_above, n_near = (xp.count_nonzero(m, axis=0, keepdims=True) for m in (is_above, is_near))
    reach = medians(engine, xp.where(is_above, offsets, xp.nan))
    return (n_above > int(many)) & (n_near > int(many)), reach


def _check_centres(engine: Engine, centre: Row, names: Any) -> None:
    if (lacking := np.flatnonzero(~np.isfinite(engine.to_numpy(centre)))).size:
        labels = [names[i] for i in lacking] if names else lacking.tolist()
        raise ValueError(
            f"The features [{listed(labels)}] have too few finite values for a median. Leave them "
            "out."
        )
