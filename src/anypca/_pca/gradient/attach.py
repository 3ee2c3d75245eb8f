"""Gradients through a fit: the model is that of a plain fit, with a backward pass attached."""

import math
from dataclasses import replace

from anypca._backend import Array, Rows, Square, is_sparse, library_of
from anypca._backend.jobs import JobFunction, job
from anypca._linalg import engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._pca.gradient.backward import DIFFERENTIATED, matrix_gradients, row_gradients
from anypca._rows.weights import WeightKind, as_counts

# At the peak of a backward pass: arrays as large as the rows, as their scores, and as the Gram
# matrix of their shorter side.
_ROW_COPIES, _SCORE_COPIES, _MATRIX_COPIES = 5, 4, 14


def attach_gradients(
    model: PCAModel, x: Array, weights: Array, weight_kind: WeightKind | None
) -> PCAModel:
    """`model`, which was fitted on `x` with these weights, as a function of them."""
    library, rows = model._library, model._layout.flatten(model._library.xp, x)
    require_room_for_gradients(rows, model.components)
    if weights is None:
        return _attach(model, row_gradients, rows)
    batch, samples, _ = model._layout.split(tuple(x.shape))
    counts, total = as_counts(library, weights, batch, samples, weight_kind)
    counts = library.cast(counts, library.wide)
    changes = {}
    if library.tracks_gradient(counts):
        changes["n_samples"] = library.cast(total[..., 0, 0], model.components.dtype)
    shares = counts / total, counts / (total - model.correction)
    return _attach(model, row_gradients, rows, *shares, **changes)


def attach_covariance_gradients(model: PCAModel, matrix: Square, mean: Array) -> PCAModel:
    """As `attach_gradients`, for a fit of a covariance `matrix`. `mean` may be None."""
    means = [] if mean is None else [engine_for(model._library, native=True).convert(mean)]
    return _attach(model, matrix_gradients, matrix, *means)


def require_differentiable(x: Array) -> None:
    library_of(x).float_for(x.dtype)  # refuses complex values
    if is_sparse(x) or not library_of(x).differentiates:
        raise TypeError(
            f"differentiable=True needs a dense torch tensor or JAX array, but got a {type(x)}."
        )


def require_room_for_gradients(rows: Rows, components: Rows) -> None:
    library = library_of(rows)
    if library.is_traced(components):
        return
    (*batch, n, d), k = rows.shape, components.shape[-2]
    values = n * (_ROW_COPIES * d + _SCORE_COPIES * k) + _MATRIX_COPIES * min(n, d) ** 2
    needed = math.prod(batch) * values * library.xp.finfo(components.dtype).bits / 8
    task, remedy = f"Differentiating a fit of {math.prod(batch) * n:,} rows", "Pass fewer rows"
    require_memory(engine_for(library), needed, task, f"{remedy}, or differentiable=False.")


def _attach(model: PCAModel, backward: JobFunction, *inputs: Array, **changes: Array) -> PCAModel:
    library, shape = model._library, (*model.explained_variance.shape, model.n_components)
    coupling = library.zeros(shape, model.components.dtype)
    values = [*(getattr(model, name) for name in DIFFERENTIATED[:-1]), coupling]
    settings = job(
        backward, center=model.center, standardize=model.standardize, correction=model.correction
    )
    results = library.with_derivatives(settings, values, inputs)
    tracked = dict(zip(DIFFERENTIATED, results, strict=True))
    if not model.center:
        del tracked["mean"]
    if not model.standardize:
        del tracked["scale"]
    return replace(model, **tracked, **changes)
