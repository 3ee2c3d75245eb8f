"""T² within the components' span, the SPE from it, and each variable's part in both."""

from functools import partial
from typing import Any, Literal

from anypca._backend import Array, HostArray, Row, Rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca._solve.contract import MATRIX_RESOLUTION, null_level
from anypca.stats._blocks import RowStatistic, for_each_row, whitened
from anypca.stats._host import on_host
from anypca.stats._monitoring.constants import Constants, watching

Method = Literal["additive", "reconstruction"]

_SQUARABLE = 1e9  # residuals in units up to this, and down to its inverse, square safely in float32


def without_nulls(model: PCAModel) -> PCAModel:
    """T² is blind along null components, so they have to count towards the SPE."""
    if model.rank == 0:
        raise ValueError("The rows are all the same, so there is no variation to monitor.")
    return model if model.rank == model.n_components else model.truncate(model.rank)


def spe_floor(model: PCAModel) -> float:
    """The SPE that rounding alone can give, where the fitted rows have none."""
    if on_host(model.noise_variance) > 0 or model.n_components == model.n_features:
        return 0.0
    variances, centre = on_host(model.feature_variance), on_host(model.mean) / on_host(model.scale)
    size = variances.sum() + (centre[variances > 0] ** 2).sum()
    return float(null_level(size, model._library.eps(model.components.dtype)))


def scores_and_residuals(
    engine: Engine, projection: Projection, rows: Rows, scale: Row | None = None
) -> tuple[Rows, Rows]:
    """The whitened scores, and the fitted rows less the rows. Their squares sum to T² and the SPE.

    `scale` is one that the rows have yet to be divided by, and so have the residuals. These are
    formed, as ‖row‖² − ‖scores‖² cancels where the model fits well.
    """
    components, whitening = projection.components, projection.whitening.mT
    to_scores, to_rows = components * whitening, components / whitening
    if scale is not None:
        to_scores, to_rows = to_scores / scale, to_rows * scale
    # A product is fastest if both of its factors are laid out row by row.
    scores = engine.products.dot(rows, engine.copy(to_scores.mT, components.dtype))
    if components.shape[0] == components.shape[1]:  # nothing but rounding is left
        return scores, 0 * scores
    residuals = engine.products.dot(scores, to_rows)
    residuals -= rows
    return scores, residuals


def _squared_terms(
    engine: Engine, projection: Projection, rows: Rows, scale: Row | None = None
) -> tuple[Rows, Rows]:
    scores, residuals = scores_and_residuals(engine, projection, rows, scale)
    residuals **= 2
    return scores * scores, residuals


def row_sums(engine: Engine, terms: Rows) -> Rows:
    """As a product, which is several times as fast as a sum over short rows."""
    return engine.products.dot(terms, engine.ones((terms.shape[-1], 1), terms.dtype))


def _t2_and_spe(engine: Engine, projection: Projection, rows: Rows, scaled: bool = True) -> Rows:
    scale = None if scaled else projection.scale
    scores, residuals = _squared_terms(engine, projection, rows, scale)
    spe = (
        row_sums(engine, residuals)
        if scale is None
        else engine.products.dot(residuals, scale.mT**-2)
    )
    return engine.xp.concat([row_sums(engine, scores), spe], axis=-1)


def distances(model: PCAModel, x: Any, constants: Constants | None) -> Array:
    """T² and SPE under a model without null components, along the axis of the features of `x`."""
    # Scaling the model's small matrices in place of the rows saves a pass over those.
    scaled = model._is_scaled and not (constants is None and _is_squarable(on_host(model.scale)))
    statistic = watching(constants, partial(_t2_and_spe, scaled=scaled))
    return for_each_row(model, x, statistic, 2, scaled=scaled)


def _is_squarable(scale: HostArray) -> bool:
    return bool(scale.min() > 1 / _SQUARABLE and scale.max() < _SQUARABLE)


def _t2_parts(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return engine.products.dot(whitened(engine, projection, rows), projection.components) ** 2


def _spe_parts(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return _squared_terms(engine, projection, rows)[1]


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
