"""Statistics of each row, computed block by block where the rows are."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from anypca._backend import Array, is_dask
from anypca._inputs.frames import values_of
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._models.mapping import apply
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca._sources.block import Block

# From a projection that whitens, and dense centred rows that are not yet scaled, to a row each.
RowFunction = Callable[[Engine, Projection, Array], Array]


def for_each_row(model: PCAModel, x: Any, function: RowFunction, width: int) -> Array:
    """`width` values for each row of `x`, along the axis where `x` has its features."""
    x = values_of(x, model.feature_names)
    if is_dask(x):
        from anypca._sources.dask import map_rows

        each = partial(for_each_row, model, function=function, width=width)
        return map_rows(each, x, model._layout, width, model.components).compute()
    projection = model._projection._replace(whitening=inverse_deviations(model)[..., None, :])
    with np.errstate(invalid="ignore", over="ignore"):  # a wild row gets NaN or infinity
        return apply(partial(_step, function), projection, model._library, model._layout, x)


def _step(function: RowFunction, projection: Projection, block: Block, offset: Array) -> Array:
    engine, results = block.engine, []
    # A statistic has several temporaries as large as its rows, which should all stay in the cache.
    row_bits = math.prod(projection.mean.shape) * engine.xp.finfo(projection.mean.dtype).bits
    most = max(16 * engine.block_size // row_bits, 256)
    for part in block.dense():
        for span in spans(part.values.shape[-2], most):
            rows = part.values[..., span, :]
            rows = rows if offset is None else engine.subtract_row(rows, offset)
            results.append(function(engine, projection, rows))
    return results[0] if len(results) == 1 else engine.xp.concat(results, axis=-2)


def scaled(projection: Projection, centred: Array) -> Array:
    return centred if projection.scale is None else centred / projection.scale


def inverse_deviations(model: PCAModel) -> Array:
    """1/√λ, and 0 for null components."""
    xp, live = model._library.xp, model._live()
    return xp.where(live, xp.where(live, model.explained_variance, 1.0) ** -0.5, 0.0)


def whitened(engine: Engine, projection: Projection, centred: Array) -> Array:
    return (scaled(projection, centred) @ projection.components.mT) * projection.whitening


def score_columns(model: PCAModel, x: Any, positions: Sequence[int]) -> Array:
    """Some scores, never whitened, as a matrix with a line for each row of `x`."""

    def scores(engine: Engine, projection: Projection, centred: Array) -> Array:
        index = engine.xp.asarray(positions, device=engine.device)
        axes = engine.xp.take(projection.components, index, axis=-2)
        return scaled(projection, centred) @ axes.mT

    return model._layout.flatten(model._library.xp, for_each_row(model, x, scores, len(positions)))


def column(model: PCAModel, values: Array, position: int) -> Array:
    """One of the values that `for_each_row` gave, in the shape of the samples."""
    return values[(slice(None),) * model._layout.axis(values.ndim) + (position, ...)]
