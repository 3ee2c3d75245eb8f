"""Kernel PCA as the PCA of m features of each row, whose covariance takes one pass."""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import HostArray, Rows, Square
from anypca._kernel import features
from anypca._kernel.features import FeatureMap, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import WIDE_BYTES, double_centre, require_range
from anypca._kernel.rows import ROW_COPIES, KernelRows, strip_length
from anypca._kernel.solution import Solution, rank_of
from anypca._linalg import HOST, Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._models.mapping import in_strips
from anypca._models.model import Diagnostics
from anypca._rows.copies import all_rows
from anypca._rows.local import Labels, LocalRows
from anypca._rows.moments import is_in_range
from anypca._rows.opening import open_rows
from anypca._solve import judge
from anypca._solve.iteration import count_leading
from anypca._solve.leading import Symmetric, by_eigh, leading_eigenpairs
from anypca._solve.pairs import Eigenpairs, Request

# Dividing by √λ magnifies rounding, so directions of small λ are left out. That of the covariance
# grows by λ₁/λ: a floor of ε to this power leaves it 3/8 of its digits, six in float64.
_FLOOR_POWER = 5 / 8
# That of the model's stored coefficients grows by √(λ₁/λ), and may reach this share of a score.
_COEFFICIENT_ERROR = 1e-3
# Kernel values are computed in the rows' own dtype only if two estimates of their rounding stay
# below these shares of the last wanted eigenvalue. The first is a worst case, about a hundred times
# the usual error, so both stand for the contract's 1e-4.
_COVARIANCE_ERROR, _ENTRY_ERROR = 1e-2, 1e-4
_COVARIANCE_ROUNDING = 4  # in ε: the usual error of an entry of a Gram matrix

_SAMPLE_ROWS = 1000  # that a Fourier model keeps, enough to fix its signs and learn its inverse
_MOST_VARIANCE = 1 / 2  # that of a cosine whose angle takes all values
# Cosines that vary less than this keep under five of float32's digits, too few for the contract.
_LEAST_VARIANCE = 1e-4

# A variance is real if it is this many times its rounding, and so right to about 1%.
_ABOVE_ROUNDING = 100
_MATRICES = 10  # of m × m that exist at once: the covariance in three forms, and its decomposition
_ROWS_READ = 16  # at a time and as dense rows, however wide a sparse matrix is
_STRIP_COPIES = 4  # the features of a strip and their shifted copy, for two workers


def by_landmarks(rows: KernelRows, wanted: Any, request: Request) -> Solution:
    """Nyström's method (Williams and Seeger, 2001): the best components in the landmarks' span.

    The eigenpairs (λ, v) of the landmarks' own centred kernel matrix give an orthonormal basis of
    the plane through their images. A row's coordinates there are its kernel values against the
    landmarks, times v/√λ. `wanted` is a number of landmarks to draw, or the landmarks themselves.
    """
    source, engine, kernel = rows.source, rows.engine, rows.kernel
    landmarks = _landmarks(rows, wanted, request.seed)
    rows.check_function(landmarks)
    values, m = similarity(kernel, engine, landmarks, engine.wide), landmarks.shape[0]
    among = in_strips(engine, values, landmarks, m)
    # The range is checked only with the pairs, which saves a device a wait.
    size = engine.xp.max(abs(among))
    among = engine.xp.where(is_in_range(engine, size, engine.wide), among / size, 0.0)
    also = engine.xp.linalg.vector_norm(among), size
    pairs, (norm, size) = by_eigh(engine, double_centre(engine, among), m, also)
    require_range(engine, unit := float(size), engine.wide)

    floor = max(
        engine.eps(engine.wide) ** _FLOOR_POWER, (request.contract.eps / _COEFFICIENT_ERROR) ** 2
    )
    rank = count_leading(pairs.values > max(floor * pairs.values[0, 0], values.rounding * norm))
    spectrum = pairs.values[:rank, 0]
    basis = pairs.vectors[:rank] / np.sqrt(spectrum * unit)[:, None]
    basis -= basis.mean(axis=1, keepdims=True)  # or a kernel far from 0 would leak into it

    can_be_narrow = rank > 0 and is_in_range(engine, np.square(unit), source.dtype)
    if can_be_narrow and (
        not kernel.is_built_in
        or _has_digits(engine.eps(source.dtype), spectrum, float(norm), m, request.count)
    ):
        values = similarity(kernel, engine, landmarks, source.dtype, values.reach)
    solution = _pca_of_features(rows, landmarks, values, basis, request, "nystrom")
    # The landmarks show the variance that lies outside their span too.
    trace = float(pairs.values.sum()) * unit * (source.n_rows - 1) / (m - 1)
    return solution._replace(trace=max(solution.trace, trace))


def _landmarks(rows: KernelRows, wanted: Any, seed: int) -> Rows:
    source, engine = rows.source, rows.engine
    given = None if isinstance(wanted, numbers.Integral) else _open_landmarks(source, wanted)
    m = min(wanted, source.n_rows) if given is None else given.n_rows
    if m > engine.decompose.widest_eigh:
        raise ValueError(
            f"This device decomposes the kernel of at most {engine.decompose.widest_eigh:,} "
            f"landmarks, but got {m:,}. Ask for fewer."
        )
    _require_room(source, m, m, "landmarks")
    if given is None:
        return rows.sample(m, np.random.default_rng(seed))
    return rows.standardisation.of_rows(engine, engine.convert(all_rows(given)), source.dtype)


def _open_landmarks(source: LocalRows, landmarks: Any) -> LocalRows:
    given = open_rows(landmarks, labels=Labels(source.feature_names))
    if given.n_features != source.n_features or given.n_rows < 2:
        raise ValueError(
            f"landmarks must be a count, or at least 2 rows of {source.n_features} features, but "
            f"has {given.n_rows} rows of {given.n_features}."
        )
    if fault := given.find_non_finite():
        raise ValueError(f"landmarks are not finite. {fault}")
    return given


def _has_digits(eps: float, spectrum: HostArray, norm: float, m: int, k: int) -> bool:
    """Whether `eps` will do, where the kernel of `m` landmarks has this `spectrum` and `norm`."""
    last = spectrum[:k][-1]
    in_covariance = _COVARIANCE_ROUNDING * eps * (spectrum @ spectrum) / (m**0.5 * spectrum[-1])
    return bool(in_covariance < _COVARIANCE_ERROR * last and eps * norm < _ENTRY_ERROR * last)


def by_fourier_features(rows: KernelRows, m: int, request: Request) -> Solution:
    """Random Fourier features (Rahimi and Recht, 2007).

    A kernel of x − y is the mean of 2·cos(ω·x + φ)·cos(ω·y + φ), over frequencies ω from its
    Fourier transform and uniform phases φ. So the PCA of m such cosines, times √(2/m), estimates
    its own.
    """
    source, engine, rng = rows.source, rows.engine, np.random.default_rng(request.seed)
    _require_room(source, m, m + min(_SAMPLE_ROWS, source.n_rows), "Fourier features")
    sample = rows.sample(_SAMPLE_ROWS, rng)
    origin = engine.from_numpy(rows.mean[0], source.dtype)
    waves = engine.from_numpy(_draw_waves(rows.kernel, m, source.n_features, rng), source.dtype)
    # A cosine's variance is (1 − the mean of the kernel) / 2, which starts out as the exponent.
    (exponents,) = to_host(engine, features.exponents(rows.kernel, engine, sample))
    is_faint = np.minimum(exponents, _MOST_VARIANCE).mean() < _LEAST_VARIANCE
    cosines = features.fourier(engine, origin, waves, engine.wide if is_faint else source.dtype)
    found, factor = _pca_of_features(rows, sample, cosines, None, request, "fourier"), 2 / m
    return found._replace(
        eigenvalues=found.eigenvalues * factor,
        trace=found.trace * factor,
        coefficients=found.coefficients * factor**0.5,
        scores=found.scores * factor**0.5,
        origin=origin,
        waves=waves,
    )


def _draw_waves(kernel: Kernel, count: int, width: int, rng: np.random.Generator) -> HostArray:
    """Rows of a frequency and a phase. Each frequency comes as a cosine and as a sine."""
    gamma, shape = kernel.gamma or 0.0, (math.ceil(count / 2), width)
    if kernel.function == "rbf":
        frequencies = rng.standard_normal(shape) * (2 * gamma) ** 0.5
    else:
        frequencies = rng.standard_cauchy(shape) * gamma
    phases = rng.uniform(0, 2 * np.pi, (shape[0], 1))
    return np.block([[frequencies, phases], [frequencies, phases + np.pi / 2]])[:count]


def _require_room(source: LocalRows, m: int, n_rows_held: int, name: str) -> None:
    """Refuse a fit of `m` features at once, if it cannot also hold so many dense rows."""
    strip = min(source.n_rows, strip_length(source.engine, m)) * m
    rows = (n_rows_held + _ROWS_READ) * source.n_features
    needed = WIDE_BYTES * (_MATRICES * m**2 + _STRIP_COPIES * strip + ROW_COPIES * rows)
    task = f"A kernel PCA with {m:,} {name} of {source.n_features:,} columns"
    require_memory(source.engine, needed, task, "Ask for fewer.")


def _pca_of_features(
    rows: KernelRows,
    kept: Rows,
    feature_map: FeatureMap,
    basis: HostArray | None,
    request: Request,
    solver: str,
) -> Solution:
    """Or of their products with the rows of a `basis`. The model keeps the rows `kept`."""
    source, engine, xp = rows.source, rows.engine, rows.engine.xp
    of_kept = feature_map(kept)
    moments = rows.feature_moments(feature_map, xp.mean(of_kept, axis=0, keepdims=True))
    covariance, matmul = moments.covariance, engine.products.matmul
    if basis is not None:
        (axes,) = to_device(engine, basis)
        covariance = matmul(matmul(covariance, axes.mT).mT, axes.mT)
    require_range(engine, float(moments.variance.max()), engine.wide)
    size = covariance.shape[0]

    variances, weights, trace, excess = np.zeros(0), np.zeros((0, of_kept.shape[1])), 0.0, 0.0
    if size > 0 and moments.variance.any():
        request = replace(request, count=min(request.count, size))
        pairs, trace, excess = _leading(engine, covariance, request)
        weights = pairs.vectors if basis is None else pairs.vectors @ basis
        # What a component's variance would be if nothing cancelled among its features.
        uncancelled = weights**2 @ (moments.variance + moments.offset**2).mT
        rounding = size**0.5 * engine.eps(of_kept.dtype) * uncancelled
        # The model rounds its coefficients too. That moves the scores, and so counts squared.
        stored = (_ABOVE_ROUNDING * request.contract.eps) ** 2 * uncancelled
        rank = rank_of(pairs.values, request.contract, _ABOVE_ROUNDING * rounding + stored)
        variances, weights = pairs.values[:rank, 0], weights[:rank]
    coefficients, centroid = to_device(engine, weights, moments.mean)
    return Solution(
        kernel=rows.kernel,
        standardisation=rows.standardisation,
        eigenvalues=source.n_rows * variances,
        trace=source.n_rows * trace,
        coefficients=coefficients,
        centroid=centroid,
        scores=engine.products.dot(engine.cast(of_kept, engine.wide) - centroid, coefficients.mT),
        widened=of_kept.dtype == engine.wide,
        diagnostics=Diagnostics(solver, "it was asked for", source.passes.count, excess),
        rows=kept,
    )


def _leading(
    engine: Engine, covariance: Square, request: Request
) -> tuple[Eigenpairs, float, float]:
    """Its wanted pairs, its trace, and the pairs' error as a multiple of what is allowed."""
    xp, diagonal = engine.xp, engine.xp.linalg.diagonal(covariance)
    unit = engine.at_least(xp.max(abs(diagonal)), xp.finfo(engine.wide).smallest_normal)
    matrix = Symmetric.of(engine, covariance / unit)
    pairs, (unit, trace), *_ = leading_eigenpairs(matrix, request, also=[unit, xp.sum(diagonal)])
    pairs = pairs.leading(request.count)
    estimate = judge.Estimate(pairs, 0 * pairs.error)
    excess = judge.excess(HOST, request.contract, estimate, pairs.length).max()
    return pairs._replace(values=pairs.values * unit), float(trace), float(excess)
