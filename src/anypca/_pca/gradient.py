"""Gradients through a fit.

The model keeps the values that the solver found. Each array gains the derivative of a plain formula
for it, in terms of the rows or of the covariance matrix.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from anypca._accuracy.contract import Contract
from anypca._backend import Array, Row, Rows, Square, library_of
from anypca._linalg import Engine, engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._pca.perturbation import first_order
from anypca._sources.weights import WeightKind, Weights

# Variances tie if they differ by less than this share of the error that the contract allows them.
# Solvers are usually that much better than the contract, so a larger gap is a real one.
_TIE_SHARE = 0.1
# Arrays as large as the rows, and as their scores, at the peak of a weighted backward pass.
_ROW_COPIES, _STANDARDISED_ROW_COPIES, _SCORE_COPIES = 8, 10, 2


def attach_gradients(
    full: PCAModel, k: int, x: Array, weights: Array, weight_kind: WeightKind | None
) -> PCAModel:
    """The first `k` components of `full`, a fit of all of them, as functions of `x` and weights."""
    engine, dtype = engine_for(library_of(x), native=True), full.components.dtype
    xp, dot = engine.xp, engine.products.dot
    batch, samples, _ = full._layout.split(tuple(x.shape))
    _require_room(engine, full, k, math.prod((*batch, *samples)))
    with engine.library.full_precision():
        rows = engine.cast(full._layout.flatten(xp, x), dtype)
        if weights is None:
            count = rows.shape[-2]
            shares = engine.ones((1, count), dtype) / count
        else:
            values, totals = Weights.read(weights, engine, batch, samples)
            shares = xp.reshape(engine.cast(values, engine.wide), (*batch, 1, -1)) / totals.total
            rows = xp.where(shares.mT > 0, rows, 0.0)  # padding may hold NaN
            shares, count = engine.cast(shares, dtype), totals.n_samples(weight_kind)
        inflation = count / (count - full.correction)
        corrected_shares = engine.cast(shares * inflation, dtype)

        # The fitted mean and scale come off first, so that what follows is of a moderate size.
        rows, formulas = rows - full.mean[..., None, :], {}
        if full.standardize:
            rows = rows / full.scale[..., None, :]
        offset = dot(shares, rows)
        if full.center:
            rows, formulas["mean"] = rows - offset, offset[..., 0, :] * full.scale
        if full.standardize:
            centred = rows if full.center else rows - offset
            deviation = _deviation(engine, dot(corrected_shares, centred**2))
            rows, formulas["scale"] = rows / deviation, deviation[..., 0, :] * full.scale
        formulas["feature_variance"] = dot(corrected_shares, rows**2)[..., 0, :]
        model = _with_derivatives(
            engine, full, k, lambda v: dot(dot(v, rows.mT) * corrected_shares, rows), formulas
        )
        if weights is not None and engine.library.tracks_gradient(count):
            return replace(model, n_samples=engine.cast(count[..., 0, 0], dtype))
        return model


def _require_room(engine: Engine, full: PCAModel, k: int, n_rows: int) -> None:
    row_copies = _STANDARDISED_ROW_COPIES if full.standardize else _ROW_COPIES
    values = n_rows * (row_copies * full.n_features + _SCORE_COPIES * k)
    needed = values * engine.xp.finfo(full.components.dtype).bits / 8
    task = f"Differentiating a fit of {n_rows:,} rows"
    require_memory(engine, needed, task, "Pass fewer rows, or differentiable=False.")


def attach_covariance_gradients(full: PCAModel, k: int, matrix: Square, mean: Array) -> PCAModel:
    """As `attach_gradients`, for a fit of a covariance `matrix`. `mean` may be None."""
    engine, dtype = engine_for(full._library, native=True), full.components.dtype
    xp, scale = engine.xp, full.scale[..., None, :]
    with engine.library.full_precision():
        matrix = engine.cast(matrix, dtype) / scale / scale.mT
        matrix = matrix / 2 + matrix.mT / 2
        formulas = {} if mean is None else {"mean": engine.convert(mean, dtype)}
        if full.standardize:
            deviation = _deviation(engine, xp.linalg.diagonal(matrix)[..., None, :])
            matrix = matrix / deviation / deviation.mT
            formulas["scale"] = deviation[..., 0, :] * full.scale
        formulas["feature_variance"] = xp.linalg.diagonal(matrix)
        return _with_derivatives(
            engine, full, k, lambda vectors: engine.products.dot(vectors, matrix), formulas
        )


def _deviation(engine: Engine, variance: Row) -> Row:
    """For columns in their fitted scale, whose variance is 1, or 0 if they are constant."""
    return engine.xp.sqrt(engine.xp.where(variance > 0.5, variance, 1.0))  # constant ones keep 1


def _with_derivatives(
    engine: Engine,
    full: PCAModel,
    k: int,
    times_covariance: Callable[[Rows], Rows],
    formulas: dict[str, Array],
) -> PCAModel:
    """`formulas` are for arrays of the model, by name. Those of the eigenpairs are added here."""
    xp, model, dtype = engine.xp, full.truncate(k), full.components.dtype
    values = full.explained_variance[..., None]
    bound = Contract.of(engine.eps(dtype)).variance_bound(values[..., :k, :], values[..., :1, :])
    variances, components = first_order(
        engine, values, full.components, times_covariance(model.components), _TIE_SHARE * bound
    )
    rest = xp.sum(formulas["feature_variance"], axis=-1) - xp.sum(variances, axis=(-2, -1))
    formulas = formulas | {
        "components": components,
        "explained_variance": variances[..., 0],
        "noise_variance": rest / max(model.n_features - k, 1),
    }
    variation = engine.library.variation
    attached = {name: getattr(model, name) + variation(of) for name, of in formulas.items()}
    return replace(model, **attached)
