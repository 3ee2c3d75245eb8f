"""Each variable's part in a row's T² and SPE."""

from typing import Literal

from anypca._accuracy.contract import MATRIX_RESOLUTION
from anypca._backend import Array
from anypca._linalg import Engine
from anypca._models.projection import Projection
from anypca.stats._blocks import RowFunction, scaled, whitened

Method = Literal["additive", "reconstruction"]


def _t2_parts(engine: Engine, projection: Projection, centred: Array) -> Array:
    return (whitened(engine, projection, centred) @ projection.components) ** 2


def _spe_parts(engine: Engine, projection: Projection, centred: Array) -> Array:
    rows, axes = scaled(projection, centred), projection.components
    return rows * 0 if axes.shape[0] == axes.shape[1] else (rows - rows @ axes.mT @ axes) ** 2


def _t2_gains(engine: Engine, projection: Projection, centred: Array) -> Array:
    """The squared projection of the whitened scores on the way that each variable moves them."""
    ways = projection.components * projection.whitening.mT
    lengths = engine.products.row_norms(ways.mT).mT
    ways = ways / engine.xp.where(lengths > 0, lengths, 1.0)
    return (whitened(engine, projection, centred) @ ways) ** 2


def _spe_gains(engine: Engine, projection: Projection, centred: Array) -> Array:
    """A variable that lies within the components' span cannot change the residual."""
    xp = engine.xp
    outside = 1 - xp.sum(projection.components**2, axis=0)
    resolved = outside > MATRIX_RESOLUTION * engine.eps(centred.dtype)
    return _spe_parts(engine, projection, centred) / xp.where(resolved, outside, 1.0)


METHODS: dict[Method, tuple[RowFunction, RowFunction]] = {
    "additive": (_t2_parts, _spe_parts),
    "reconstruction": (_t2_gains, _spe_gains),
}
