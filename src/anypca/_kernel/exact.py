"""Kernel PCA from the whole kernel matrix K (Schölkopf, Smola and Müller, 1998).

Let H subtract the mean, and let (λ, v) be an eigenpair of H·K·H. A row's score is then its kernel
values against the fitted rows, less their means, times v/√λ. The fitted rows score √λ·v.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import DType, HostArray, Rows, Scalar, Square, is_array, is_dask, is_sparse
from anypca._kernel.features import similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import (
    KernelMatrix,
    OutOfRange,
    asymmetry,
    double_centre,
    refuse_asymmetry,
    require_range,
    storage_for,
)
from anypca._kernel.rows import KernelRows, dense_copy
from anypca._kernel.solution import Solution, rank_of
from anypca._linalg import HOST, Engine
from anypca._linalg.orthonormal import project_out
from anypca._linalg.transfer import to_device
from anypca._models.model import Diagnostics
from anypca._models.standardisation import Standardisation
from anypca._rows.local import LocalRows
from anypca._rows.moments import is_in_range
from anypca._solve import judge
from anypca._solve.leading import Symmetric, leading_eigenpairs, will_iterate
from anypca._solve.pairs import Eigenpairs, Request

_REMEDY = "Ask for fewer, or approximate the kernel with landmarks=1000."
_STORED_PRODUCT_COST = 0.5  # only one triangle is read
# Rounding that cannot be made smaller is the resolution of the matrix, and no fault of the fit. It
# is reported only where it spoils a component that has this share of the largest eigenvalue.
_LEADING_SHARE = 1e-3
# The share of that rounding which a residual gets: twice what data with few distinct values show.
_RESIDUAL_NOISE = 1 / 4


def of_rows(rows: KernelRows, request: Request, memory: float | None) -> Solution:
    """For a kernel that has a name, or is a function."""
    source, engine, kernel, n = rows.source, rows.engine, rows.kernel, rows.source.n_rows
    iterates = will_iterate(engine, n, request, _REMEDY)
    kept = rows.all()
    rows.check_function(kept)

    def solve_in(dtype: DType) -> Solution:
        values = similarity(kernel, engine, kept, dtype)
        room = storage_for(engine, n, values.dtype, memory) if iterates else math.inf
        matrix = KernelMatrix(engine, lambda i, j: values(kept[i, :], j), n, values.dtype, room)
        return _solve(kernel, matrix, values.rounding, request)

    # Beside a full decomposition, float32 saves a host nothing. A card may be slow in float64.
    first = engine.wide if engine.on_host and not iterates else source.dtype
    solution = _widening_if_needed(solve_in, first, engine.wide)
    diagnostics = solution.diagnostics
    if rows.is_constant:  # it has no components, however its kernel was rounded
        diagnostics = replace(diagnostics, error_estimate=0.0)
    return solution._replace(
        rows=kept, standardisation=rows.standardisation, diagnostics=diagnostics
    )


def of_matrix(source: LocalRows, x: Any, request: Request, memory: float | None) -> Solution:
    """For a precomputed kernel `x`, which is read in place if it can be."""
    engine, n = source.engine, source.n_rows
    if source.n_features != n:
        raise ValueError(f"A precomputed kernel is square, but this is {n} × {source.n_features}.")
    will_iterate(engine, n, request, _REMEDY)  # refuses at once if no solver has room
    values, rounding = _entries(source, x)
    if math.isnan(measured := asymmetry(engine, values, source.dtype)):
        raise ValueError(source.find_non_finite() or "The kernel is too large. Rescale it.")
    refuse_asymmetry(measured)

    def solve_in(dtype: DType) -> Solution:
        room = math.inf if values.dtype == dtype else storage_for(engine, n, dtype, memory)
        matrix = KernelMatrix(engine, lambda i, j: engine.cast(values[i, j], dtype), n, dtype, room)
        return _solve(Kernel("precomputed"), matrix, rounding, request)

    return _widening_if_needed(solve_in, source.dtype, engine.wide)


def _entries(source: LocalRows, x: Any) -> tuple[Square, float]:
    """A precomputed kernel as a dense array, and the relative error of its entries."""
    engine, library = source.engine, source.engine.library
    eps = engine.eps(source.dtype)
    if is_sparse(x) or not is_array(x) or is_dask(x) or x.ndim != 2:
        return dense_copy(source), eps
    eps = max(eps, library.rounding_of(x.dtype))  # that of half precision is larger
    return engine.borrow(x), eps


def _widening_if_needed(
    solve_in: Callable[[DType], Solution], first: DType, wide: DType
) -> Solution:
    """In the dtype `first`, unless that lacks range, or lacks digits which `wide` would have."""
    if first != wide:
        with suppress(OutOfRange):
            solution = solve_in(first)
            can_improve = solution.kernel.is_built_in and not solution.widened
            if solution.diagnostics.error_estimate <= 1 or not can_improve:
                return solution
    return solve_in(wide)


def _solve(kernel: Kernel, matrix: KernelMatrix, rounding: float, request: Request) -> Solution:
    """`rounding` is the relative error of the matrix's entries."""
    engine, xp, n = matrix.engine, matrix.engine.xp, matrix.size
    centroid, diagonal = matrix.times(engine.ones((1, n)) / n), matrix.diagonal()
    size = xp.maximum(xp.max(abs(centroid)), xp.max(abs(diagonal)))
    # Solvers expect values of about 1, and centring leaves little of a nearly constant kernel.
    diagonal = diagonal - 2 * centroid[0, :] + xp.mean(centroid)
    unit = xp.maximum(xp.max(abs(diagonal)), engine.eps(matrix.dtype) * size)
    is_usable = is_in_range(engine, size, matrix.dtype)
    centred = _centred(matrix, lambda values: xp.where(is_usable, values / unit, 0.0))

    # A negative eigenvalue may be far larger than any positive one, and rounds in proportion.
    norms = [_rough_norm(centred, request.seed)] if kernel.may_be_indefinite else []
    # The range is checked only with the pairs, which saves a device a wait. Until then, a kernel
    # that is out of range counts as zeros, on which no solver fails.
    also = centroid, xp.sum(diagonal), size, unit, *norms
    pairs, (means, trace, size, divisor, *norms), solver, reason = leading_eigenpairs(
        centred, request, also=also
    )
    require_range(engine, float(size), matrix.dtype)
    pairs, widened = pairs.leading(request.count), matrix.dtype == engine.wide
    scale = float(divisor) or 1.0
    # Centring cancels the means, but not the rounding that they brought.
    noise = rounding * n**0.5 * np.linalg.norm(means / scale)
    noise += max(rounding, judge.STABLE_ROUNDING * centred.eps) * np.sum(norms)
    estimate = _estimate(pairs, noise, can_widen=kernel.is_built_in and not widened)
    excess = float(judge.excess(HOST, request.contract, estimate, pairs.length).max())
    pairs = pairs.leading(rank_of(pairs.values, request.contract, noise))

    values, vectors = to_device(engine, pairs.values, pairs.vectors)
    vectors, roots = _less_mean(engine, vectors), values**0.5 * scale**0.5
    scores = vectors * roots
    if solver == "krylov":
        # An iteration leaves residuals, by which √λ·v differs from what `transform` gives. Their
        # parts along the other vectors are only rounding, which correlates the scores.
        scores += project_out(engine, centred.multiply(vectors), vectors) * (scale / roots)
        reason = f"{reason}; {matrix.stored:.0%} of the kernel was stored"
    return Solution(
        kernel=kernel,
        standardisation=Standardisation(),
        eigenvalues=pairs.values[:, 0] * scale,
        trace=float(trace),
        coefficients=vectors / roots,
        centroid=centroid,
        scores=scores.mT,
        widened=widened,
        diagnostics=Diagnostics(solver, reason, matrix.passes, excess),
    )


def _centred(matrix: KernelMatrix, scaled: Callable[[Rows], Rows]) -> Symmetric:
    """H·K·H, in the unit to which its values are `scaled`."""
    engine, xp = matrix.engine, matrix.engine.xp

    def multiply(vectors: Rows) -> Rows:
        return _less_mean(engine, scaled(matrix.times(_less_mean(engine, vectors))))

    def dense() -> Square:
        whole = double_centre(engine, scaled(matrix.dense()))
        # This moves the constant vector's eigenvalue from 0, where small components would mix with
        # it, to a negative value that is no larger than the matrix.
        whole -= xp.max(abs(xp.linalg.diagonal(whole))) / matrix.size
        return whole

    return Symmetric(
        engine,
        matrix.size,
        multiply,
        dense,
        eps=engine.eps(matrix.dtype),
        product_cost=_STORED_PRODUCT_COST if matrix.stored else 1.0,
        is_centred=True,
    )


def _less_mean(engine: Engine, vectors: Rows) -> Rows:
    return vectors - engine.xp.mean(vectors, axis=1, keepdims=True)


def _rough_norm(matrix: Symmetric, seed: int) -> Scalar:
    """By a step of the power method. It is close if few eigenvalues dominate, and else too low."""
    engine, row_norms = matrix.engine, matrix.engine.products.row_norms
    once = matrix.multiply(engine.normal((1, matrix.size), np.random.default_rng(seed)))
    length = engine.at_least(row_norms(once), engine.xp.finfo(engine.wide).smallest_normal)
    return row_norms(matrix.multiply(once / length))


def _estimate(pairs: Eigenpairs, noise: HostArray, can_widen: bool) -> judge.Estimate:
    """The pairs with as much of the `noise` in the matrix as the fit has to answer for."""
    if can_widen:
        residual = pairs.residual + _RESIDUAL_NOISE * noise
        return judge.Estimate(pairs._replace(residual=residual), np.full_like(pairs.values, noise))
    is_leading = pairs.values.clip(0) >= _LEADING_SHARE * pairs.values[0, 0]
    return judge.Estimate(pairs, noise * is_leading)
