"""Some rows of any container as a dense matrix, for statistics that need medians."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._robust.central import spread_places
from anypca._rows.block import Block, Preparation
from anypca._rows.opening import open_rows
from anypca._rows.source import Sums
from anypca.stats._weights import RowWeights

_MOST_VALUES, _FEWEST_ROWS = 2**21, 50
_BYTES_PER_VALUE = 5 * 8  # in float64, with the working copies that its medians take


class Sample(NamedTuple):
    engine: Engine
    rows: Rows  # in the widest float
    positions: HostArray


def sample_of(model: PCAModel, x: Any, weights: RowWeights, most: int) -> Sample:
    """Up to `most` rows from all over the array `x`, each as often as its weight says."""
    d, ends = model.n_features, np.cumsum(weights.values)
    size = min(weights.n_rows, most, max(_MOST_VALUES // d, _FEWEST_ROWS))
    positions = np.searchsorted(ends, spread_places(ends[-1], size))
    distinct, order = np.unique(positions, return_inverse=True)
    mask = np.bincount(distinct, minlength=len(ends)) > 0
    source = open_rows(x, mask.reshape(model._layout.split(tuple(x.shape))[1]), model.feature_axis)
    engine, task = source.engine, f"A sample of {size} rows of {d} features"
    require_memory(engine, _BYTES_PER_VALUE * size * d, task, "Use fewer features.")
    with engine.working():
        (rows,) = source.reduce(_kept_rows, Preparation(source.dtype), _stacked)
        return Sample(engine, engine.xp.take(rows, engine.indices(order), axis=0), positions)


def _kept_rows(block: Block) -> Sums:
    engine, xp = block.engine, block.engine.xp
    kept = [xp.take(part.values, xp.nonzero(part.roots[0, :])[0], axis=0) for part in block.dense()]
    return (engine.cast(xp.concat(kept), engine.wide),)


def _stacked(engine: Engine, a: Sums, b: Sums) -> Sums:
    return (engine.xp.concat([a[0], b[0]]),)
