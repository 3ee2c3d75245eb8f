"""A model as a normal distribution (Tipping and Bishop, 1999), with no d × d matrix.

In centred and scaled units, its covariance is `explained_variance` along the components,
`noise_variance` in every other direction, and `eps` more in all.
"""

import math
from functools import partial
from typing import Any

from anypca._backend import Row, Rows
from anypca._inputs.arguments import real_number
from anypca._inputs.names import in_member
from anypca._linalg import Engine
from anypca._linalg.complex import twice
from anypca._models.mapping import RowFunction, map_dense
from anypca._models.projection import Projection, misfit, squared_norms
from anypca._models.whitening import tie_mixing
from anypca._rows.block import Block
from anypca._solve.contract import null_level


def to_distances(model: Any, eps: float) -> RowFunction:
    """To the squared Mahalanobis distance of each row from the mean of a `PCAModel`."""
    return _whitening(model, _spectrum(model, eps)[0], eps).of_features(_distances, 1)


def to_log_densities(model: Any, eps: float) -> RowFunction:
    xp, (variances, counts) = model._library.xp, _spectrum(model, eps)
    parts = 1 + model._is_complex  # which share a variance, in a circular normal distribution
    variances = variances / parts
    volume = xp.sum(counts * (xp.log(variances) + math.log(2 * math.pi)), axis=-1, keepdims=True)
    if model._is_scaled:  # a density is per unit of the data
        volume = volume + 2 * xp.sum(xp.log(model.scale[..., None, :]), axis=-1, keepdims=True)
    projection = _whitening(model, variances, eps)._replace(log_volume=parts * volume)
    return projection.of_features(_log_densities, 1)


def _spectrum(model: Any, eps: float) -> tuple[Row, Row]:
    """The variances along the components and then outside them, and how many directions have each.

    A feature that had no value in the fit is no direction. A trace cannot refuse a singular model,
    so there its variances are NaN.
    """
    library, xp, k = model._library, model._library.xp, model.n_components
    along, noise = model.explained_variance[..., None, :], model.noise_variance[..., None, None]
    dtype, top = along.dtype, along[..., :1] if k else noise
    d = xp.sum(library.cast(~xp.isnan(model.mean[..., None, :]), dtype), axis=-1, keepdims=True)
    others = xp.where(d > k, d - k, 0.0)
    exists = library.cast(library.arange(k), dtype) < d
    counts = xp.concat([library.cast(exists, dtype), others], axis=-1)
    noise = noise * ((model.n_features - k) / xp.where(d > k, others, 1.0))
    variances = xp.concat([along, noise], axis=-1) + real_number(eps, "eps")
    if eps >= float(xp.finfo(dtype).smallest_normal):  # and no device is waited for
        return variances, counts

    is_flat = (noise < null_level(top, library.eps(dtype))) | (noise <= 0)
    is_null = exists & ~model._live()[..., None, :]
    is_singular = xp.any(is_null, axis=-1, keepdims=True) | (is_flat & (d > k))
    if library.is_traced(is_singular):
        variances = xp.where(is_singular, xp.nan, variances)
    elif (at_fault := library.to_numpy(is_singular)[..., 0, 0]).any():
        raise ValueError(
            f"The model has a direction without variance{in_member(at_fault, model.groups)}, "
            "along which a distance would be infinite. Pass an eps to add to every variance, "
            "such as 1e-3 of their mean, or keep fewer components than the rank of the data."
        )
    return xp.where(counts > 0, variances, xp.max(variances, axis=-1, keepdims=True)), counts


def _whitening(model: Any, variances: Row, eps: float) -> Projection:
    library, mixing = model._library, None
    if model._coupling is not None:
        constants = library.constant(model.explained_variance)
        mixing = tie_mixing(library.xp, model._coupling, constants, model._live(), 0.5, eps)
    factors, k = variances**-0.5, model.n_components
    outside = factors[..., k:] if k < model.n_features else None
    whitening = twice(factors[..., :k]) if model._is_complex else factors[..., :k]
    return model._projection._replace(whitening=whitening, mixing=mixing, outside=outside)


def _distances(projection: Projection, block: Block) -> Rows:
    engine = block.engine
    if projection.outside is None:
        return squared_norms(engine, block.times(projection.axes(engine)) * projection.whitening)
    return map_dense(partial(_with_residuals, projection, engine), block)


def _with_residuals(projection: Projection, engine: Engine, rows: Rows) -> Rows:
    """They are formed, as a row's squared length less that of its scores would cancel."""
    dot, components = engine.products.dot, projection.components
    scores = dot(rows, components.mT)
    rest = misfit(engine, components, rows, scores)
    rest *= projection.outside  # before it is squared, which might leave the range
    if projection.mixing is not None:
        scores = scores + dot(scores, projection.mixing.mT)
    return squared_norms(engine, scores * projection.whitening) + squared_norms(engine, rest)


def _log_densities(projection: Projection, block: Block) -> Rows:
    return (_distances(projection, block) + projection.log_volume) / -2
