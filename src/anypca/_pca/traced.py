"""A fit under a compiler or a transform: the ladder as one operation, between steps that trace.

The rows are flattened, and their weights turned into counts, by the user's own library. So a mapped
axis becomes one more batch axis, and each member's weights keep their own meaning.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import Array, Library, Rows, convert, is_sparse, library_of
from anypca._backend.jobs import Job, job, job_function
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.layout import Layout
from anypca._inputs.names import Names
from anypca._models.model import Diagnostics, PCAModel
from anypca._models.whitening import check_whiten
from anypca._pca.fit_source import fit_source
from anypca._pca.gradient.attach import attach_to_rows
from anypca._pca.options import Options
from anypca._rows.opening import open_local
from anypca._rows.weights import as_counts


def is_traced(x: Any, *others: Any) -> bool:
    """Whether the dense array `x`, or another one of its library, has no values yet."""
    library = library_of(x)
    arrays = [each for each in (x, *others) if library_of(each).name == library.name]
    return any([library.is_traced(each) for each in arrays]) and not is_sparse(x)  # noqa: C419


def fit_traced(opened: Unpacked, weights: Any, batch_dims: int, options: Options) -> PCAModel:
    x, library = opened.values, library_of(opened.values)
    if differentiable := options.differentiable:
        options = options.for_gradients(x)
    layout = Layout.of(tuple(x.shape), opened.feature_axis, batch_dims)
    rows = layout.flatten(library.xp, x)
    k, n_samples, counts = options.most_components(rows.shape), rows.shape[-2], None
    counted: tuple[Array, ...] = ()
    if weights is not None:
        batch, samples, _ = layout.split(tuple(x.shape))
        weights = _as_traceable(library, weights)
        counts, total = counted = as_counts(library, weights, batch, samples, options.weight_kind)
        counts = library.constant(counts[..., 0, :], differentiable)
        total = library.constant(total[..., 0, 0], differentiable)
        n_samples = library.cast(total, library.float_for(x.dtype))
    arrays = [library.constant(rows, differentiable), counts]
    point, scale = (_as_traceable(library, given) for given in (options.point, options.scale))
    options = replace(options, point=point, scale=scale)
    options = options.arranged(opened.names, (*rows.shape[:-2], rows.shape[-1]))
    for given in (options.point, options.scale):
        if given is not None:
            library_of(given).float_for(given.dtype)  # which refuses complex numbers
            given = library.constant(convert(given, library), differentiable)
        arrays.append(given)
    fitting = job(fit_rows, **settings_of(options, k))
    if sends_moments(x, tuple(rows.shape), options):
        from anypca._pca.jax_moments import fit_moments, packed_moments

        arrays[0] = packed_moments(library.gathered(arrays[0]), counts)
        facts = {"n_rows": rows.shape[-2], "rounding": library.rounding_of(x.dtype)}
        fitting = job(fit_moments, **facts, **settings_of(options, k))
    model = traced_model(
        fitting,
        arrays,
        rows,
        k,
        options,
        n_samples=n_samples,
        feature_names=opened.names,
        feature_axis=layout.feature_axis,
        counts_assumed=options.weight_kind is None
        and counts is not None
        and counts.dtype != library.xp.bool,
    )
    return attach_to_rows(model, options, rows, *counted) if differentiable else model


def sends_moments(x: Array, shape: tuple[int, ...], options: Options) -> bool:
    """Whether the device forms the moments of rows of this shape, and the host does the rest."""
    is_allowed = options.solver in ("auto", "covariance")
    return is_allowed and library_of(x).sends_moments(shape, x.dtype)


def _as_traceable(library: Library, given: Any) -> Any:
    """torch's compiler could not follow the reading of a list or of NumPy's array."""
    if library.name != "torch" or not isinstance(given, (list, tuple, np.ndarray)):
        return given
    return library.xp.asarray(np.array(given), device=library.device)


def settings_of(options: Options, k: int) -> dict[str, Any]:
    """Those that a fit's arrays depend on, as literals."""
    return {
        "n_components": operator.index(k),
        "center": bool(options.center),
        "standardize": bool(options.standardize),
        "correction": float(options.correction),
        "solver": options.solver,
        "tol": None if options.tol is None else float(options.tol),
        "seed": operator.index(options.seed),
        "mixes_ties": options.mixes_ties,
    }


@job_function
def fit_rows(
    rows: Rows, counts: Array, point: Array = None, scale: Array = None, **settings: Any
) -> list[Array]:
    source = open_local(rows, Layout(rows.ndim - 2), counts)
    if 0 < source.n_rows < settings["n_components"]:
        # Beside a full member, a short one gets null components. So it does alone, or else a
        # training step would fail whenever it happened to draw only short sequences.
        xp = library_of(rows).xp
        pairs = [
            a if a is None else xp.stack([a, xp.ones_like(a)]) for a in (rows, counts, point, scale)
        ]
        return [each[0, ...] for each in fit_rows(*pairs, **settings)]
    options = Options(weight_kind="counts", point=point, scale=scale, **settings)
    return arrays_of(fit_source(source, options))


def arrays_of(model: PCAModel) -> list[Array]:
    """What a job gives of a model. Its counts are floats too, so that they can be NaN."""
    zeros = model._library.xp.zeros_like(model.noise_variance)
    rows = model.explained_variance, model.mean, model.scale, model.feature_variance
    scalars = model.noise_variance, model.rank, model.diagnostics.error_estimate
    return [model.components, *rows, *(zeros + each for each in scalars)]


def traced_model(
    fitting: Job,
    arrays: Sequence[Array],
    matrix: Array,
    k: int,
    options: Options,
    *,
    n_samples: Any,
    feature_names: Names,
    feature_axis: int = -1,
    counts_assumed: bool = False,
) -> PCAModel:
    """From a job that gives `arrays_of` a model. It stands for a fit of this `matrix`."""
    library: Library = library_of(matrix)
    xp, dtype, (*batch, _, d) = library.xp, library.float_for(matrix.dtype), matrix.shape
    shapes = [(k, d), (k,), (d,), (d,), (d,), (), (), ()]
    like = [library.zeros((*batch, *shape), dtype) for shape in shapes]
    components, variances, mean, scale, features, noise, rank, excess = library.run(
        fitting, arrays, like
    )
    has_failed = xp.isnan(excess)
    excess = xp.max(xp.where(has_failed, math.inf, excess))
    return PCAModel(
        components=components,
        explained_variance=variances,
        mean=mean,
        scale=scale,
        feature_variance=features,
        noise_variance=noise,
        n_samples=n_samples,
        counts_assumed=counts_assumed,
        rank=library.cast(xp.where(has_failed, float(k), rank), xp.int32),
        feature_names=feature_names,
        diagnostics=Diagnostics("unknown", "the fit was traced", 0, excess),
        center=bool(options.center),
        standardize=bool(options.standardize),
        center_given=options.point is not None,
        scale_given=options.scale is not None,
        whiten=check_whiten(options.whiten),
        correction=float(options.correction),
        feature_axis=feature_axis,
    )
