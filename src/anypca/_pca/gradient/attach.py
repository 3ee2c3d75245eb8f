"""Gradients through a fit: the model is that of a plain fit, with a backward pass attached."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from anypca._backend import Array, Square, library_of
from anypca._inputs.checks import read_weights
from anypca._linalg import Engine, engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._pca.gradient.backward import to_matrix, to_rows
from anypca._rows.weights import WeightKind, Weights, total_and_effective

# At the peak of a backward pass: arrays as large as the rows, as their scores, and as the Gram
# matrix of their shorter side.
_ROW_COPIES, _SCORE_COPIES, _MATRIX_COPIES = 5, 4, 14


def attach_gradients(
    model: PCAModel, x: Array, weights: Array, weight_kind: WeightKind | None
) -> PCAModel:
    """`model`, which was fitted on `x` with these weights, as a function of them."""
    library, dtype = model._library, model.components.dtype
    native, xp = engine_for(library, native=True), library.xp
    batch, samples, _ = model._layout.split(tuple(x.shape))
    _require_room(native, model, math.prod(batch), math.prod(samples))
    rows = model._layout.flatten(xp, x)
    if weights is None:
        return _attach(model, partial(to_rows, model), rows)
    totals = Weights.read(weights, engine_for(library), batch, samples).totals
    values = xp.broadcast_to(read_weights(weights, native, batch, samples), (*batch, *samples))
    values = xp.reshape(native.cast(values, native.wide), (*batch, 1, -1))
    total, effective = total_and_effective(native, values)
    shares, count = values / total, total if totals.are_counts(weight_kind) else effective
    is_tracked = library_of(weights).tracks_gradient(weights)
    corrected = shares * (count / (count - model.correction))
    changes = {"n_samples": native.cast(count[..., 0, 0], dtype)} if is_tracked else {}
    return _attach(model, partial(to_rows, model), rows, shares, corrected, **changes)


def attach_covariance_gradients(model: PCAModel, matrix: Square, mean: Array) -> PCAModel:
    """As `attach_gradients`, for a fit of a covariance `matrix`. `mean` may be None."""
    inputs = (
        [matrix]
        if mean is None
        else [matrix, engine_for(model._library, native=True).convert(mean)]
    )
    return _attach(model, partial(to_matrix, model), *inputs)


def _require_room(engine: Engine, model: PCAModel, batch: int, n: int) -> None:
    k, d = model.components.shape[-2:]
    values = n * (_ROW_COPIES * d + _SCORE_COPIES * k) + _MATRIX_COPIES * min(n, d) ** 2
    needed = batch * values * engine.xp.finfo(model.components.dtype).bits / 8
    task = f"Differentiating a fit of {batch * n:,} rows"
    require_memory(engine, needed, task, "Pass fewer rows, or differentiable=False.")


def _attach(
    model: PCAModel, backward: Callable[..., list[Array]], *inputs: Array, **changes: Array
) -> PCAModel:
    library, engine = model._library, engine_for(model._library)
    names = ["components", "explained_variance", "feature_variance", "noise_variance"]
    if model.center:
        names.append("mean")
    if model.standardize:
        names.append("scale")
    arrays = {name: getattr(model, name) for name in names}
    shape = (*model.explained_variance.shape, model.n_components)
    arrays["_coupling"] = library.zeros(shape, model.components.dtype)

    def pull_back(gradients: list[Array], *inputs: Array) -> list[Array]:
        with engine.working():
            named = zip(arrays, gradients, strict=True)
            given = {name: engine.borrow(each) for name, each in named if each is not None}
            return backward(engine, given, *inputs)

    tracked = library.with_derivatives(list(arrays.values()), inputs, pull_back)
    return replace(model, **dict(zip(arrays, tracked, strict=True)), **changes)
