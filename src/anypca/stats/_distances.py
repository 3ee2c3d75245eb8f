"""The two distances that a monitor watches: T² within the components' span, and SPE from it."""

from functools import partial
from typing import Any

from anypca._accuracy.contract import null_level
from anypca._backend import Array
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import column, for_each_row
from anypca.stats._host import on_host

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


def distances(model: PCAModel, x: Any) -> tuple[Array, Array]:
    """T² and SPE under a model without null components, from one pass over the rows."""
    scale = on_host(model.scale)
    moderate = bool(scale.min() > 1 / _SQUARABLE and scale.max() < _SQUARABLE)
    both = for_each_row(model, x, partial(_distances, moderate=moderate), 2)
    return column(model, both, 0), column(model, both, 1)


def _distances(engine: Engine, projection: Projection, centred: Array, moderate: bool) -> Array:
    """Every step over whole rows counts here, so the scale goes into the small factors.

    The residuals are formed, as ‖row‖² − ‖scores‖² cancels where the model fits well.
    """
    k, d = projection.components.shape
    ones = engine.ones((1, d), centred.dtype)
    scale = ones if projection.scale is None else projection.scale
    if not moderate:
        centred, scale = centred / scale, ones
    whitening = projection.whitening.mT
    scores = centred @ engine.copy((projection.components * whitening / scale).mT, centred.dtype)
    t2 = (scores * scores) @ ones[:, :k].mT
    if k == d:  # nothing but rounding is left
        return engine.xp.concat([t2, t2 * 0], axis=-1)
    residuals = scores @ (projection.components / whitening * scale)
    residuals -= centred
    residuals **= 2
    return engine.xp.concat([t2, residuals @ (scale**-2).mT], axis=-1)
