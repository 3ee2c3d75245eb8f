"""Kernel PCA as the PCA of a few features, whose covariance takes one pass over the rows.

Nyström's features are those of Williams and Seeger (2001), and the Fourier features those of
Rahimi and Recht (2007).
"""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from anypca._backend import Array, DType
from anypca._kernel import features
from anypca._kernel.checks import check_function, given_landmarks
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import double_centre
from anypca._kernel.solution import Solution, count_live, unit_of
from anypca._linalg import Engine
from anypca._linalg.workers import spans
from anypca._models.mapping import in_strips
from anypca._models.model import Diagnostics
from anypca._solvers.covariance import leading_eigenpairs
from anypca._solvers.problem import Request, first_false
from anypca._sources.block import Block, Preparation
from anypca._sources.copies import sample_rows
from anypca._sources.local import LocalRows
from anypca._sources.source import Sums, add, fold

_FOURIER_SAMPLE = 1000  # rows that are kept for the signs and the inverse


def nystrom(
    source: LocalRows, kernel: Kernel, wanted: Any, request: Request, rng: Generator
) -> Solution:
    """The best components among the combinations of the images of `wanted`: rows, or a count."""
    engine, xp = source.engine, source.engine.xp
    counted = isinstance(wanted, numbers.Integral)
    rows = sample_rows(source, wanted, rng) if counted else given_landmarks(source, wanted)
    check_function(source.engine, kernel, rows)
    landmarks = source.engine.export(rows)
    dtype, m = engine.product_dtype(source.dtype), landmarks.shape[0]
    precise = features.similarity(
        kernel, engine, landmarks, engine.wide if kernel.is_built_in else dtype
    )
    among = engine.cast(in_strips(engine, precise, rows, m), engine.wide)
    unit = unit_of(engine, among, engine.wide)
    values, vectors = engine.decompose.eigh(double_centre(engine, among / unit))
    size = float(xp.linalg.vector_norm(among / unit))
    # Whitening magnifies the rounding of the covariance, and that of the model's coefficients.
    least = max(engine.eps(engine.wide) ** (5 / 8), (1e3 * request.contract.eps) ** 2)
    rank = int(xp.count_nonzero(values > max(least * float(values[0, 0]), precise.rounding * size)))
    spectrum = engine.to_numpy(values[:rank, 0])
    if kernel.is_built_in and not _suffices(engine, dtype, spectrum, size, m, unit, request.count):
        dtype = engine.wide
    similarity = features.similarity(kernel, engine, landmarks, dtype)
    whitening = vectors[:rank, :] / (values[:rank, :] * unit) ** 0.5
    whitening -= xp.mean(whitening, axis=1, keepdims=True)
    solution = _solve(source, similarity, rows, whitening, request, "nystrom")
    # The landmarks show the variance that lies outside their span too.
    trace = float(xp.sum(values)) * unit * (source.n_rows - 1) / (m - 1)
    return solution._replace(trace=max(solution.trace, trace))


def _suffices(
    engine: Engine, dtype: DType, spectrum: Array, size: float, m: int, unit: float, k: int
) -> bool:
    """Whether rounding in `dtype`, once whitened, stays far below the last wanted eigenvalue."""
    if len(spectrum) == 0 or not 1e-12 < unit < 1e12:
        return False
    eps, last = engine.eps(dtype), spectrum[min(k, len(spectrum)) - 1]
    in_covariance = 4 * eps * (spectrum @ spectrum) / (m**0.5 * spectrum[-1])
    return bool(in_covariance < 1e-2 * last and eps * size < 1e-4 * last)


def _draw_waves(kernel: Kernel, count: int, width: int, rng: Generator) -> Array:
    """Frequencies from the kernel's spectrum, with phases. Each comes as a cosine and a sine."""
    gamma, shape = kernel.gamma or 0.0, (math.ceil(count / 2), width)
    if kernel.function == "rbf":
        frequencies = rng.standard_normal(shape) * (2 * gamma) ** 0.5
    else:
        frequencies = rng.standard_cauchy(shape) * gamma
    phases = rng.uniform(0, 2 * np.pi, (shape[0], 1))
    return np.block([[frequencies, phases], [frequencies, phases + np.pi / 2]])[:count]


def fourier(
    source: LocalRows, kernel: Kernel, m: int, mean: Array, request: Request, rng: Generator
) -> Solution:
    """The PCA of `m` random cosines, whose inner products estimate the kernel."""
    engine, xp = source.engine, source.engine.xp
    sample, origin = sample_rows(source, _FOURIER_SAMPLE, rng), engine.cast(mean, source.dtype)
    waves = engine.from_numpy(_draw_waves(kernel, m, source.n_features, rng), source.dtype)
    dtype = engine.product_dtype(source.dtype)
    cosines = features.fourier(engine, origin, waves, dtype)
    if float(xp.mean(xp.var(cosines(sample), axis=0))) < 1e-4:  # few of their digits vary
        cosines = features.fourier(engine, origin, waves, engine.wide)
    factor = xp.full_like(engine.zeros(()), (2 / m) ** 0.5)
    solution = _solve(source, cosines, sample, factor, request, "fourier")
    return solution._replace(origin=origin, waves=waves)


def _solve(
    source: LocalRows,
    feature_map: features.FeatureMap,
    sample: Array,
    whitening: Array,
    request: Request,
    solver: str,
) -> Solution:
    """The PCA of the features after `whitening`, which is a matrix, or one factor for all."""
    engine, xp = source.engine, source.engine.xp
    kept = feature_map(sample)
    centroid, scatter = _scatter(source, feature_map, xp.mean(kept, axis=0, keepdims=True))

    def mix(vectors: Array, matrix: Array) -> Array:
        return vectors * matrix if matrix.ndim == 0 else engine.products.matmul(vectors, matrix)

    inverse = whitening if whitening.ndim == 0 else whitening.mT
    whitened = mix(mix(scatter, inverse).mT, inverse)
    values, coefficients, excess = scatter[:0, :1], scatter[:0, :], 0.0
    if size := whitened.shape[0]:
        unit = unit_of(engine, xp.linalg.diagonal(whitened), engine.wide)
        request = replace(request, count=min(request.count, size))
        pairs = leading_eigenpairs(engine, whitened / unit, request).leading(request.count)
        excess = float(xp.max(request.excess(engine, pairs)))
        values, coefficients = pairs.values * unit, mix(pairs.vectors, whitening)
        # A component with huge coefficients is largely the rounding in `scatter`.
        spread = coefficients**2 @ xp.linalg.diagonal(scatter)[:, None]
        real = first_false(engine, values > 100 * size**0.5 * engine.eps(kept.dtype) * spread)
        rank = min(count_live(engine, values, request.contract), real)
        values, coefficients = values[:rank, :], coefficients[:rank, :]
    return Solution(
        eigenvalues=values[:, 0],
        trace=float(xp.linalg.trace(whitened)),
        coefficients=coefficients,
        centroid=centroid,
        scores=(engine.cast(kept, engine.wide) - centroid) @ coefficients.mT,
        widened=kept.dtype == engine.wide,
        diagnostics=Diagnostics(solver, "it was asked for", source.passes.count, excess),
        rows=sample,
    )


def _scatter(source: LocalRows, feature_map: features.FeatureMap, shift: Array) -> Sums:
    """The features' mean, and their sums of products about it. `shift` is a row near that mean."""
    engine = source.engine
    length = max(engine.block_size // shift.shape[1], 2048)

    def sums(rows: Array) -> Sums:
        values = feature_map(rows) - shift
        return engine.ones((1, rows.shape[0]), values.dtype) @ values, engine.products.gram(values)

    def of_dense(rows: Array) -> Sums:
        strips = [rows[span, :] for span in spans(rows.shape[0], length)]
        return fold(engine, engine.workers.map(sums, strips), add)

    def step(block: Block) -> Sums:
        return fold(engine, (of_dense(part.values) for part in block.dense()), add)

    total, products = source.reduce(step, Preparation(source.dtype))
    offset = total / source.n_rows
    return offset + shift, products - total.mT * offset
