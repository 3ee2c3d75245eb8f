"""Each variable's part in a row's T² and SPE."""

from typing import Literal

from anypca._backend import Rows
from anypca._linalg import Engine
from anypca._models.projection import Projection
from anypca._solve.contract import MATRIX_RESOLUTION
from anypca.stats._blocks import RowStatistic, whitened
from anypca.stats._monitoring.distances import squared_terms

Method = Literal["additive", "reconstruction"]


def _t2_parts(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return engine.products.dot(whitened(engine, projection, rows), projection.components) ** 2


def _spe_parts(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return squared_terms(engine, projection, rows)[1]


def _t2_gains(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    """The squared projection of the whitened scores on the way that each variable moves them."""
    ways = projection.components * projection.whitening.mT
    lengths = engine.products.row_norms(ways.mT).mT
    ways = ways / engine.xp.where(lengths > 0, lengths, 1.0)
    return engine.products.dot(whitened(engine, projection, rows), ways) ** 2


def _spe_gains(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    """A variable that lies within the components' span cannot change the residual."""
    xp = engine.xp
    outside = 1 - xp.sum(projection.components**2, axis=0)
    resolved = outside > MATRIX_RESOLUTION * engine.eps(rows.dtype)
    return _spe_parts(engine, projection, rows) / xp.where(resolved, outside, 1.0)


METHODS: dict[Method, tuple[RowStatistic, RowStatistic]] = {
    "additive": (_t2_parts, _spe_parts),
    "reconstruction": (_t2_gains, _spe_gains),
}
