"""A model as a normal distribution (Tipping and Bishop, 1999), with no d × d matrix.

In centred and scaled units, its covariance is `explained_variance` along the components,
`noise_variance` in every other direction, and `eps` more in all.
"""

import math
from functools import partial
from typing import Any

from anypca._backend import Array, Rows, Scalar
from anypca._inputs.arguments import real_number
from anypca._inputs.members import in_member
from anypca._linalg import Engine
from anypca._models.mapping import RowFunction, map_dense
from anypca._models.projection import Projection
from anypca._models.whitening import tie_mixing
from anypca._rows.block import Block
from anypca._solve.contract import null_level


def to_distances(model: Any, eps: float) -> RowFunction:
    """To the squared Mahalanobis distance of each row from the mean of a `PCAModel`."""
    return _whitening(model, *_variances(model, eps), eps).of_features(_distances, 1)


def to_log_densities(model: Any, eps: float) -> RowFunction:
    xp, k, d = model._library.xp, model.n_components, model.n_features
    along, outside = _variances(model, eps)
    constant = xp.sum(xp.log(along), axis=-1, keepdims=True) + d * math.log(2 * math.pi)
    if outside is not None:
        constant = constant + (d - k) * xp.log(outside)
    if model.standardize:  # a density is per unit of the data
        constant = constant + 2 * xp.sum(xp.log(model.scale[..., None, :]), axis=-1, keepdims=True)
    projection = _whitening(model, along, outside, eps)._replace(log_volume=constant)
    return projection.of_features(_log_densities, 1)


def _variances(model: Any, eps: float) -> tuple[Array, Scalar]:
    """A row of those along the components, and the one outside them if there is any direction.

    A trace cannot refuse a singular model, so there they are NaN.
    """
    library, xp = model._library, model._library.xp
    along, outside = model.explained_variance[..., None, :], None
    limits, is_null = xp.finfo(along.dtype), ~model._live()[..., None, :]
    if model.n_components < model.n_features:
        outside = model.noise_variance[..., None, None]
        top = xp.sum(along[..., :1], axis=-1, keepdims=True)  # 0 if there is no component
        is_flat = (outside < null_level(top, library.eps(along.dtype))) | (outside <= 0)
        is_null = xp.concat([xp.broadcast_to(is_null, along.shape), is_flat], axis=-1)
    if real_number(eps, "eps") < float(limits.smallest_normal):  # else no device is waited for
        is_singular = xp.any(is_null, axis=-1, keepdims=True)
        if library.is_traced(is_singular) or library.is_traced(along):
            along = xp.where(is_singular, xp.nan, along)
        elif (at_fault := library.to_numpy(is_singular)[..., 0, 0]).any():
            raise ValueError(
                f"The model has a direction without variance{in_member(at_fault, model.groups)}, "
                "along which a distance would be infinite. Pass an eps to add to every variance, "
                "such as 1e-3 of their mean, or keep fewer components than the rank of the data."
            )
    return along + eps, None if outside is None else outside + eps


def _whitening(model: Any, along: Array, outside: Scalar, eps: float) -> Projection:
    library, mixing = model._library, None
    if model._coupling is not None:
        constants = library.constant(model.explained_variance)
        mixing = tie_mixing(library.xp, model._coupling, constants, model._live(), 0.5, eps)
    factor = None if outside is None else outside**-0.5
    return model._projection._replace(whitening=along**-0.5, mixing=mixing, outside=factor)


def _distances(projection: Projection, block: Block) -> Rows:
    engine = block.engine
    if projection.outside is None:
        return _squared_norms(engine, block.times(projection.axes(engine)) * projection.whitening)
    return map_dense(partial(_with_residuals, projection, engine), block)


def _with_residuals(projection: Projection, engine: Engine, rows: Rows) -> Rows:
    """They are formed, as a row's squared length less that of its scores would cancel."""
    dot, components = engine.products.dot, projection.components
    scores = dot(rows, components.mT)
    residuals = dot(scores, components)
    residuals -= rows
    residuals *= projection.outside  # before they are squared, which might leave the range
    if projection.mixing is not None:
        scores = scores + dot(scores, projection.mixing.mT)
    return _squared_norms(engine, scores * projection.whitening) + _squared_norms(engine, residuals)


def _squared_norms(engine: Engine, rows: Rows) -> Rows:
    return engine.xp.vecdot(rows, rows)[..., None]


def _log_densities(projection: Projection, block: Block) -> Rows:
    return (_distances(projection, block) + projection.log_volume) / -2
