"""PCA of a covariance matrix whose rows are not at hand."""

import math
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from anypca._backend import Array, Square, convert, eager, is_complex, library_of
from anypca._backend.jobs import job, job_function
from anypca._inputs.arguments import real_number
from anypca._inputs.checks import as_array
from anypca._inputs.dispatch import unpack
from anypca._inputs.names import Names, positions_of
from anypca._inputs.per_feature import per_feature, valid_on_host
from anypca._linalg import HOST, Engine, engine_of
from anypca._linalg.complex import conjugate, embedded, interleaved
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.model import PCAModel
from anypca._models.store import plain_number
from anypca._pca.fit_source import fit_source
from anypca._pca.gradient.attach import attach_covariance_gradients, require_differentiable
from anypca._pca.indefinite import nearest_covariance
from anypca._pca.options import FitOptions, Options
from anypca._pca.traced import arrays_of, is_traced, settings_of, traced_model
from anypca._rows.known import KnownMoments
from anypca._rows.moments import Moments
from anypca._rows.signature import Signature
from anypca._rows.weights import WeightTotals
from anypca._solve.contract import MATRIX_RESOLUTION

_WORKING_COPIES = 5  # of the matrix in the widest float, which its checks hold at once at most


def from_covariance(
    matrix: Any,
    n_components: int | float | None = None,
    *,
    mean: Any = None,
    n_samples: float | None = None,
    feature_names: Any = None,
    differentiable: bool = False,
    **options: Unpack[FitOptions],
) -> PCAModel:
    """Find the principal components of a covariance or correlation matrix.

    The matrix resolves variances down to about 100·ε·λ₁. Smaller ones are null.

    Negative eigenvalues that count as 0 raise `feature_variance` a little, and make variances of up
    to twice their size null. A matrix is refused if it is plainly not symmetric, or plainly
    indefinite, as with an eigenvalue below −0.05 of its norm.

    Args:
        matrix: Symmetric, d × d. Small negative eigenvalues, as from rounding or pairwise deletion,
            count as 0. Leading axes index separate PCAs. A data frame's columns name the features.
            A complex one is Hermitian, with the mean of xᵢ·conj(xⱼ) at (i, j), as in `numpy.cov`.
        n_components: As for `fit`.
        mean: What `transform` subtracts. Zeros by default.
        n_samples: The number of rows behind the matrix, which `singular_values` and inference need.
        feature_names: As for `fit`.
        differentiable: Let gradients flow from the model's arrays to `matrix` and `mean`, as for
            `fit`.
        **options: As for `fit`. `correction` says which divisor the matrix was computed with.

    Example:
        >>> import anypca
        >>> anypca.from_covariance([[2, 1], [1, 2]]).explained_variance.round(3)
        array([3., 1.])
    """
    settings = replace(Options.of(n_components, **options), differentiable=differentiable)
    if not settings.center:
        raise ValueError(
            "A covariance matrix is centred already, so it takes no center. Pass what transform "
            "is to subtract as mean, or omit that to subtract nothing."
        )
    if n_samples is not None and real_number(n_samples, "n_samples") <= settings.correction:
        raise ValueError(
            f"n_samples must exceed correction={settings.correction:g}, but is {n_samples}."
        )
    fitting = _fit if settings.scale is None else _fit_scaled
    model = fitting(matrix, mean, feature_names, settings)
    count = None if n_samples is None else plain_number(float(n_samples))
    return replace(model, n_samples=count, correction=float(settings.correction))


def _fit_scaled(matrix: Any, mean: Any, feature_names: Any, settings: Options) -> PCAModel:
    """The library divides the matrix itself, so that traces and gradients can follow."""
    matrix, mean, names = _checked(matrix, mean, feature_names)
    library, scale = library_of(matrix), settings.arranged(names, tuple(matrix.shape[:-1])).scale
    dtype = library.float_for(library.part_of(matrix.dtype))
    if not is_traced(matrix, scale):
        valid_on_host(scale, "standardize", names, single=dtype == library.xp.float32)
    with library.making_model():
        scale = library.copy(convert(scale, library, dtype), dtype)
        scale = library.xp.where(scale > 0, scale, math.nan)  # which a trace cannot refuse
        scale = scale if settings.differentiable else library.constant(scale, on_purpose=False)
        matrix = convert(matrix, library, dtype) / scale[..., None, :] / scale[..., None]
    model = _fit(matrix, mean, names, replace(settings, scale=None))
    return replace(model, scale=scale, scale_given=True)


def _fit(matrix: Any, mean: Any, feature_names: Any, settings: Options) -> PCAModel:
    if settings.is_share or not is_traced(matrix, mean):
        return _fit_eagerly(matrix, mean, feature_names, settings)
    matrix, mean, names = _checked(matrix, mean, feature_names)
    library, k = library_of(matrix), settings.most_components(matrix.shape)
    mean = None if mean is None else convert(mean, library)
    differentiable = settings.differentiable
    arrays = [a if a is None else library.constant(a, differentiable) for a in (matrix, mean)]
    settings = settings.for_gradients(matrix) if differentiable else settings
    fitting = job(fit_matrix, **settings_of(settings, k))
    model = traced_model(fitting, arrays, matrix, k, settings, n_samples=None, feature_names=names)
    return attach_covariance_gradients(model, matrix, mean) if differentiable else model


@job_function
def fit_matrix(matrix: Square, mean: Array, **settings: Any) -> list[Array]:
    return arrays_of(_fit_eagerly(matrix, mean, None, Options(**settings)))


def _checked(matrix: Any, mean: Any, feature_names: Any) -> tuple[Square, Array, Names]:
    """The arrays, with their labelled features in one order, and those labels."""
    opened = unpack(matrix, feature_axis=-1, feature_names=feature_names)
    matrix, names, index = as_array(opened.values, "matrix"), opened.names, opened.row_labels
    if index is not None and set(index) == set(names or ()):
        matrix = matrix[positions_of(names, list(index), "The matrix", "rows")]
    shape = tuple(matrix.shape)
    if len(shape) < 2 or shape[-1] != shape[-2] or 0 in shape:
        raise ValueError(
            f"A covariance matrix is square, but got the shape {shape}. Use fit for rows."
        )
    if mean is not None:
        mean = per_feature(mean, "mean", names, shape[:-1])
        library = library_of(mean)
        library.float_for(library.part_of(mean.dtype) if is_complex(matrix.dtype) else mean.dtype)
    return matrix, mean, names


@eager
def _fit_eagerly(matrix: Any, mean: Any, feature_names: Any, settings: Options) -> PCAModel:
    matrix, mean, names = _checked(matrix, mean, feature_names)
    library_of(matrix).require_values(matrix)
    engine, shape = engine_of(matrix), tuple(matrix.shape)
    library, parts = engine.library, 1 + is_complex(matrix.dtype)
    dtype = engine.float_for(stored := library.part_of(matrix.dtype))
    if settings.differentiable:
        require_differentiable(matrix)
        settings = settings.for_gradients(matrix)
    # Half precision rounds each entry once, by half its ε. Its sums are taken in float32.
    eps = max(library.rounding_of(stored) / 2 / MATRIX_RESOLUTION, engine.eps(dtype))
    require_memory(
        engine,
        _WORKING_COPIES * parts**2 * math.prod(shape) * engine.xp.finfo(engine.wide).bits / 8,
        f"Checking a covariance matrix of the shape {shape}",
        "Pass the rows to fit, which needs no such matrix.",
    )
    with engine.working():
        # This real matrix has each eigenvalue of a complex one twice. On CuPy, `cast` would turn
        # subnormal values into 0.
        covariance = engine.copy(embedded(conjugate(engine.borrow(matrix))), engine.wide)
        if repair := nearest_covariance(engine, covariance, eps, settings.standardize, parts):
            covariance, settings = repair.matrix, replace(settings, standardize=False)
        moments = _moments(engine, covariance if parts == 1 else covariance / 2, mean, parts)
    single, shape = dtype == engine.xp.float32, tuple(covariance.shape[:-1])
    signature = Signature(engine, single, shape, -1, names, moments.n_rows, parts=parts)
    model = fit_source(KnownMoments(moments, signature, eps), replace(settings, correction=0))
    model = repair.applied(engine, model) if repair else model
    if settings.differentiable and any(library_of(a).tracks_gradient(a) for a in (matrix, mean)):
        return attach_covariance_gradients(model, matrix, mean)
    return model


def _moments(engine: Engine, covariance: Array, mean: Any, parts: int) -> Moments:
    (diagonal,) = to_host(engine, engine.xp.linalg.diagonal(covariance)[..., None, :])
    zeros = shift = np.zeros(diagonal.shape)
    if mean is not None:
        shift = HOST.convert(mean, HOST.wide)[..., None, :]
        shift = shift if parts == 1 else interleaved(HOST.as_complex(shift))
        if not np.isfinite(shift).all():
            raise ValueError("mean holds NaN or infinity.")
    full_rank = covariance.shape[-1] + 1  # rows enough for any spectrum
    symmetric = (half := covariance / 2) + half.mT
    weights = WeightTotals.of_equal_rows(tuple(covariance.shape[:-2]), full_rank)
    return Moments(weights, shift, zeros, zeros + 1, np.maximum(diagonal, 0), symmetric)
