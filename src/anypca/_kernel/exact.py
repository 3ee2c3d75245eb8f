"""Kernel PCA from the whole kernel matrix K (Schölkopf, Smola and Müller, 1998).

Let H subtract the mean, and let (λ, v) be an eigenpair of H·K·H. A row's score is then its kernel
values against the fitted rows, less their means, times v/√λ. The fitted rows score √λ·v.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from anypca._backend import DType, HostArray, Rows, Scalar, Square, is_array, is_dask, is_sparse
from anypca._kernel.checks import asymmetry, kept_rows, refuse_asymmetry
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import (
    KernelMatrix,
    TiledMatrix,
    WholeMatrix,
    can_be_whole,
    double_centre,
    storage_for,
)
from anypca._kernel.solution import Solution, count_live
from anypca._kernel.survey import survey
from anypca._kernel.unit import OutOfRange, Unit
from anypca._linalg import HOST, Engine
from anypca._linalg.orthonormal import project_out
from anypca._linalg.transfer import to_device
from anypca._models.model import Diagnostics
from anypca._rows.local import LocalRows
from anypca._solve import judge
from anypca._solve.leading import Symmetric, leading_eigenpairs, will_iterate
from anypca._solve.pairs import Eigenpairs, Request

_REMEDY = "Ask for fewer, or approximate the kernel with landmarks=1000."
_STORED_PRODUCT_COST = 0.5  # only one triangle is read
# In multiplications: the cost of one exp or tanh, and that of a kernel which repays workers.
_FUNCTION_COST, _SHARED_KERNEL = 40, 6e7
# Rounding that cannot be made smaller is the resolution of the matrix, and no fault of the fit. It
# is reported only where it spoils a component that has this share of the largest eigenvalue.
_LEADING_SHARE = 1e-3
# The share of that rounding which a residual gets: twice what data with few distinct values show.
_RESIDUAL_NOISE = 1 / 4


def of_rows(source: LocalRows, kernel: Kernel, request: Request, memory: float | None) -> Solution:
    """In the precision of the rows where that meets the contract, and else in the widest float."""
    engine, n = source.engine, source.n_rows
    iterates = will_iterate(engine, n, request, _REMEDY)
    rows = kept_rows(source)
    found = survey(source, kernel, rows)

    def attempt(dtype: DType) -> Solution:
        values = found.similarity(dtype)
        room = storage_for(engine, n, values.dtype, memory) if iterates else math.inf

        def entries(i: slice, j: slice) -> Rows:
            return values(rows[i, :], j)

        matrix: KernelMatrix
        if not can_be_whole(engine, n, values.dtype, room):
            matrix = TiledMatrix(engine, entries, n, values.dtype, room)
        elif n**2 * (source.n_features + _FUNCTION_COST) > _SHARED_KERNEL:
            matrix = WholeMatrix.from_triangle(engine, entries, n, values.dtype)
        else:
            matrix = WholeMatrix(engine, values(rows))
        can_widen = kernel.is_built_in and values.dtype != engine.wide
        solution = _solve(found.kernel, matrix, values.rounding, request, can_widen)
        diagnostics = solution.diagnostics
        if found.is_constant:  # it has no components, however its kernel was rounded
            diagnostics = replace(diagnostics, error_estimate=0.0)
        return solution._replace(rows=rows, diagnostics=diagnostics)

    if source.dtype == engine.wide or not kernel.is_built_in:
        return attempt(source.dtype)
    # Beside a full decomposition, float32 saves a host nothing. A card may be slow in float64.
    if iterates or not engine.on_host:
        with suppress(OutOfRange):
            solution = attempt(source.dtype)
            if solution.widened or solution.diagnostics.error_estimate <= 1:
                return solution
    return attempt(engine.wide)


def of_matrix(source: LocalRows, x: Any, request: Request, memory: float | None) -> Solution:
    """For a precomputed kernel `x`, which is read in place if it can be."""
    engine, n, dtype = source.engine, source.n_rows, source.dtype
    if source.n_features != n:
        raise ValueError(f"A precomputed kernel is square, but this is {n} × {source.n_features}.")
    will_iterate(engine, n, request, _REMEDY)  # refuses at once if no solver has room
    values, rounding = _entries(source, x)
    if math.isnan(measured := asymmetry(engine, values, dtype)):
        raise ValueError(source.find_non_finite() or "The kernel is too large. Rescale it.")
    refuse_asymmetry(measured)
    room = math.inf if values.dtype == dtype else storage_for(engine, n, dtype, memory)
    matrix: KernelMatrix
    if can_be_whole(engine, n, dtype, room):
        matrix = WholeMatrix(engine, engine.cast(values, dtype))
    else:
        matrix = TiledMatrix(engine, lambda i, j: engine.cast(values[i, j], dtype), n, dtype, room)
    return _solve(Kernel("precomputed"), matrix, rounding, request, can_widen=False)


def _entries(source: LocalRows, x: Any) -> tuple[Square, float]:
    """A precomputed kernel as a dense array, and the relative error of its entries."""
    engine, library = source.engine, source.engine.library
    eps = engine.eps(source.dtype)
    if is_sparse(x) or not is_array(x) or is_dask(x) or x.ndim != 2:
        return kept_rows(source), eps
    eps = max(eps, library.rounding_of(x.dtype))  # that of half precision is larger
    return engine.borrow(x), eps


def _solve(
    kernel: Kernel, matrix: KernelMatrix, rounding: float, request: Request, can_widen: bool
) -> Solution:
    """`rounding` is the entries' relative error. `can_widen` says that it can be made smaller."""
    engine, xp, n = matrix.engine, matrix.engine.xp, matrix.size
    means, diagonal = matrix.times(engine.ones((1, n)) / n), matrix.diagonal()
    entries = Unit.of(engine, xp.concat([means[0, :], diagonal]), matrix.dtype)
    # Solvers expect values of about 1, and centring leaves little of a nearly constant kernel.
    diagonal = diagonal - 2 * means[0, :] + xp.sum(means) / n
    least = engine.eps(matrix.dtype) * entries.size
    unit = entries._replace(size=xp.maximum(xp.max(abs(diagonal)), least))
    centred = _centred(matrix, unit)

    # Centring cancels the means, but not the rounding that they brought.
    noise = engine.products.row_norms(unit.divide(means)) * float(rounding * n**0.5)
    if kernel.may_be_indefinite:  # a negative eigenvalue may be far larger than any positive one
        noise += max(rounding, judge.STABLE_ROUNDING * centred.eps) * _rough_norm(
            centred, request.seed
        )
    totals = noise, xp.sum(diagonal), entries.size, unit.size
    pairs, fetched, solver, reason = leading_eigenpairs(centred, request, also=totals)
    pairs, (noise, trace, largest, size) = pairs.leading(request.count), fetched
    entries.checked(largest)
    divisor = float(size) or 1.0
    excess = _excess(request, pairs, noise, can_widen)
    rank = count_live(pairs.values, request.contract, noise)

    values, vectors = to_device(engine, *pairs.leading(rank)[:2])
    vectors, roots = _centre(engine, vectors), values**0.5
    if solver == "krylov":
        # An iteration leaves residuals, by which √λ·v differs from what `transform` gives. Their
        # parts along the other vectors are only rounding, which correlates the scores.
        residuals = project_out(engine, centred.multiply(vectors), vectors)
        scores = (values * vectors + residuals) * (divisor**0.5 / roots)
        reason = f"{reason}; {matrix.stored:.0%} of the kernel was stored"
    else:
        scores = vectors * (roots * divisor**0.5)
    return Solution(
        kernel=kernel,
        eigenvalues=pairs.values[:rank, 0] * divisor,
        trace=float(trace),
        coefficients=vectors / (roots * divisor**0.5),
        centroid=means,
        scores=scores.mT,
        widened=matrix.dtype == engine.wide,
        diagnostics=Diagnostics(solver, reason, matrix.passes, excess),
    )


def _centred(matrix: KernelMatrix, unit: Unit) -> Symmetric:
    """H·K·H, divided by the `unit`."""
    engine, xp = matrix.engine, matrix.engine.xp

    def multiply(vectors: Rows) -> Rows:
        return _centre(engine, unit.divide(matrix.times(_centre(engine, vectors))))

    def dense() -> Square:
        whole = double_centre(engine, unit.divide(matrix.dense()))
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


def _centre(engine: Engine, vectors: Rows) -> Rows:
    return vectors - engine.xp.sum(vectors, axis=1, keepdims=True) / vectors.shape[1]


def _rough_norm(matrix: Symmetric, seed: int) -> Scalar:
    """By a step of the power method. It is close if few eigenvalues dominate, and else too low."""
    engine, row_norms = matrix.engine, matrix.engine.products.row_norms
    once = matrix.multiply(engine.normal((1, matrix.size), np.random.default_rng(seed)))
    length = engine.at_least(row_norms(once), engine.xp.finfo(engine.wide).smallest_normal)
    return row_norms(matrix.multiply(once / length))


def _excess(request: Request, pairs: Eigenpairs, noise: HostArray, can_widen: bool) -> float:
    """The largest error as a multiple of its bound, with the `noise` that rounding left in K."""
    values, vectors, error, residual = pairs
    if can_widen:
        error, residual = error + noise, residual + _RESIDUAL_NOISE * noise
    else:
        error = error + noise * (values.clip(0) >= _LEADING_SHARE * values[0, 0])
    # The bounds expect a largest value of about 1, which a negative one may dwarf.
    top = max(values[0, 0], noise.item()) or 1.0
    scaled = Eigenpairs(values / top, vectors, error / top, residual / top)
    estimate = judge.Estimate(scaled, 0 * error)
    return float(judge.excess(HOST, request.contract, estimate, pairs.length).max())
