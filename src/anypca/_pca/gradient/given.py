"""Gradients through a fit that was given its centre or its scale."""

from dataclasses import replace

from anypca._backend import Array, convert
from anypca._models.model import PCAModel
from anypca._pca.gradient.attach import attach_gradients
from anypca._pca.options import Options


def attach_to_fit(model: PCAModel, x: Array, weights: Array, options: Options) -> PCAModel:
    """Such a model is a plain one of (x − mean) / scale, which the library differentiates."""
    if not (model.center_given or model.scale_given):
        return attach_gradients(model, x, weights, options.weight_kind)
    library, layout, xp = model._library, model._layout, model._library.xp
    given = options.arranged(model.feature_names, tuple(model.mean.shape))
    zeros, ones = xp.zeros_like(model.mean), xp.ones_like(model.scale)
    mean = convert(given.point, library, zeros.dtype) if model.center_given else model.mean
    scale = convert(given.scale, library, ones.dtype) if model.scale_given else ones

    rows = layout.flatten(xp, x)
    if weights is not None:  # a row without weight may hold NaN, which would reach the scale
        rows = xp.where(xp.isfinite(rows), rows, xp.zeros_like(rows))
    rows = (rows - mean[..., None, :]) / scale[..., None, :]
    rows = layout.unflatten(xp, rows, layout.split(tuple(x.shape))[1])
    plain = replace(model, mean=zeros, scale=model.scale if model.standardize else ones)
    tracked = attach_gradients(plain, rows, weights, options.weight_kind)
    return replace(tracked, mean=mean + tracked.mean * scale, scale=tracked.scale * scale)
