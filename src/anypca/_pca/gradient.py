"""Gradients through a fit, from the first-order perturbation of its eigenpairs.

    dλᵢ = vᵢᵀ·dC·vᵢ        dvᵢ = Σⱼ vⱼ (vⱼᵀ·dC·vᵢ) / (λᵢ − λⱼ)

Only kept components i appear, so ties among discarded ones do no harm, and the solver itself is
never differentiated.
"""

from dataclasses import replace

from anypca._accuracy.contract import Contract
from anypca._backend import Array, library_of
from anypca._inputs.checks import check_weights
from anypca._inputs.layout import Layout
from anypca._linalg import engine_for
from anypca._models.model import PCAModel
from anypca._sources.weights import WeightKind


def attach_gradients(
    full: PCAModel, k: int, x: Array, weights: Array, weight_kind: WeightKind | None
) -> PCAModel:
    """The first `k` components of `full`, a fit of all of them, as functions of `x` and weights."""
    engine, model = engine_for(library_of(x), native=True), full.truncate(k)
    xp, dtype = engine.xp, full.components.dtype
    exact = engine.product_dtype(dtype)
    layout = Layout(full.components.ndim - 2, full.feature_axis)
    batch, samples, d = layout.split(tuple(x.shape))
    with engine.library.full_precision():
        rows = engine.cast(layout.flatten(xp, x), exact)
        if weights is None:
            weights = engine.ones((1, rows.shape[-2]), exact)
        else:
            weights = xp.reshape(check_weights(weights, engine, batch, samples), (*batch, 1, -1))
            rows = xp.where(weights.mT > 0, rows, 0.0)
        total = xp.sum(weights, axis=-1, keepdims=True)
        count = total
        if weight_kind == "relative" or (weight_kind is None and xp.any(weights % 1 != 0)):
            count = 1 / xp.sum((weights / total) ** 2, axis=-1, keepdims=True)
        shares = engine.cast(weights / total * (count / (count - full.correction)), exact)

        rows = rows - full.mean[..., None, :]
        mean = engine.cast(weights / total, exact) @ rows
        centred = rows - mean
        rows, changes = (centred if full.center else rows), {}
        if full.center:
            changes["mean"] = mean[..., 0, :]
        if full.standardize:
            fitted = full.scale[..., None, :]
            ratio = shares @ (centred / fitted) ** 2
            scale = fitted * xp.sqrt(xp.where(ratio > 0.5, ratio, 1.0))  # constant columns keep 1
            rows, changes["scale"] = rows / scale, scale[..., 0, :]
        changes["feature_variance"] = (shares @ rows**2)[..., 0, :]

        basis = engine.cast(full.components, exact)
        kept, values = basis[..., :k, :], engine.cast(full.explained_variance, exact)[..., None, :]
        products = ((kept @ rows.mT) * shares) @ rows  # vᵢᵀ·C
        overlaps = products @ basis.mT
        changes["explained_variance"] = variances = xp.linalg.diagonal(overlaps[..., :k])
        rest = xp.sum(changes["feature_variance"], axis=-1) - xp.sum(variances, axis=-1)
        changes["noise_variance"] = rest / max(d - k, 1)

        # Within a tie the components are arbitrary, and only their span has a derivative.
        own = values.mT[..., :k, :]
        tie = Contract.of(engine.eps(dtype)).variance_bound(own, values[..., :1]) / 10

        def inverse(gaps: Array) -> Array:
            return 1 / xp.where(abs(gaps) > tie, gaps, xp.inf)

        changes["components"] = (overlaps * inverse(own - values)) @ basis
        if basis.shape[-2] < d:  # the directions that no row reaches have the eigenvalue 0
            changes["components"] += (products - overlaps @ basis) * inverse(own)
        attached = {
            name: getattr(model, name) + engine.library.variation(engine.cast(change, dtype))
            for name, change in changes.items()
        }
        if engine.library.tracks_gradient(total):
            attached["n_samples"] = count[..., 0, 0]
        return replace(model, **attached)
