"""Gradients through a fit: the model is that of a plain fit, with a backward pass attached."""

import math
from dataclasses import replace

from anypca._backend import Array, Rows, Square, convert, is_sparse, library_of
from anypca._backend.jobs import JobFunction, job
from anypca._linalg import engine_for
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._pca.gradient.backward import DIFFERENTIATED, matrix_gradients, row_gradients
from anypca._pca.options import Options
from anypca._rows.weights import as_counts

# At the peak of a backward pass: arrays as large as the rows, as their scores, and as the Gram
# matrix of their shorter side.
_ROW_COPIES, _SCORE_COPIES, _MATRIX_COPIES = 5, 4, 14


def attach_to_fit(model: PCAModel, x: Array, weights: Array, options: Options) -> PCAModel:
    """`model`, which was fitted on `x` with these weights and options, as a function of them."""
    library, layout, kind = model._library, model._layout, options.weight_kind
    batch, samples, _ = layout.split(tuple(x.shape))
    counted = () if weights is None else as_counts(library, weights, batch, samples, kind)
    return attach_to_rows(model, options, layout.flatten(library.xp, x), *counted)


def attach_to_rows(model: PCAModel, options: Options, rows: Rows, *counted: Array) -> PCAModel:
    """The same for flattened rows, and weights as `as_counts` gives them.

    With a given centre or scale, it is a plain model of (x − mean) / scale, which the library
    differentiates.
    """
    if not (model.center_given or model.scale_given):
        return _attach_plain(model, rows, *counted)
    library, xp = model._library, model._library.xp
    given = options.arranged(model.feature_names, tuple(model.mean.shape))
    zeros, ones = xp.zeros_like(model.mean), xp.ones_like(model.scale)
    mean = convert(given.point, library, zeros.dtype) if model.center_given else model.mean
    scale = convert(given.scale, library, ones.dtype) if model.scale_given else ones
    if counted:  # a row without weight may hold NaN, which would reach the scale
        rows = xp.where(xp.isfinite(rows), rows, xp.zeros_like(rows))
    plain = replace(model, mean=zeros, scale=model.scale if model.standardize else ones)
    tracked = _attach_plain(plain, (rows - mean[..., None, :]) / scale[..., None, :], *counted)
    return replace(tracked, mean=mean + tracked.mean * scale, scale=tracked.scale * scale)


def _attach_plain(
    model: PCAModel, rows: Rows, counts: Array = None, total: Array = None
) -> PCAModel:
    library = model._library
    require_room_for_gradients(rows, model.components)
    if counts is None:
        return _attach(model, row_gradients, rows)
    counts = library.cast(counts, library.wide)
    changes = {}
    if library.tracks_gradient(counts):
        changes["n_samples"] = library.cast(total[..., 0, 0], model.components.dtype)
    shares = counts / total, counts / (total - model.correction)
    return _attach(model, row_gradients, rows, *shares, **changes)


def attach_covariance_gradients(model: PCAModel, matrix: Square, mean: Array) -> PCAModel:
    """As `attach_to_fit`, for a fit of a covariance `matrix`. `mean` may be None."""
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
