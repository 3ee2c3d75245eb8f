"""Kernel PCA from the whole kernel matrix K (Schölkopf, Smola and Müller, 1998).

Let H subtract the mean, and let (λ, v) be an eigenpair of H·K·H. A row's score is then its kernel
values against the fitted rows, less their means, times v/√λ. The fitted rows score √λ·v.
"""

import math
from contextlib import suppress
from typing import Any

from anypca._accuracy.request import Request
from anypca._backend import DType, Rows, Square, is_array, is_dask, is_sparse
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
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.transfer import to_host
from anypca._models.model import Diagnostics
from anypca._pca.leading import Symmetric, leading_eigenpairs, will_iterate
from anypca._sources.local import LocalRows

_REMEDY = "Ask for fewer, or approximate the kernel with landmarks=1000."
_STORED_PRODUCT_COST = 0.5  # only one triangle is read
# In multiplications: the cost of one exp or tanh, and that of a kernel which repays workers.
_FUNCTION_COST, _SHARED_KERNEL = 40, 6e7
# Rounding that cannot be made smaller is the resolution of the matrix, and no fault of the fit. It
# is reported only where it spoils a component that has this share of the largest eigenvalue.
_LEADING_SHARE = 1e-3


def of_rows(source: LocalRows, kernel: Kernel, request: Request, memory: float | None) -> Solution:
    """In the precision of the rows where that meets the contract, and else in the widest float."""
    engine, n = source.engine, source.n_rows
    iterates = will_iterate(engine, n, request, _REMEDY)
    rows = kept_rows(source)
    found = survey(source, kernel, rows, are_all=True)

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
        return _solve(found.kernel, matrix, values.rounding, request, can_widen)._replace(rows=rows)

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
    unit = Unit.of(engine, xp.concat([means[0, :], diagonal]), matrix.dtype)

    def centre(vectors: Rows) -> Rows:
        return vectors - xp.sum(vectors, axis=1, keepdims=True) / n

    multiply_one = None
    if isinstance(matrix, WholeMatrix):
        multiply_one = matrix.times_one(1 / unit.checked(unit.size))
    centred = Symmetric(
        engine,
        n,
        multiply=lambda vectors: centre(unit.divide(matrix.times(centre(vectors)))),
        dense=lambda: double_centre(engine, unit.divide(matrix.dense())),
        eps=engine.eps(matrix.dtype),
        product_cost=_STORED_PRODUCT_COST if matrix.stored else 1.0,
        multiply_one=multiply_one,
        is_centred=True,
    )
    pairs, solver, reason, products = leading_eigenpairs(centred, request)
    pairs = pairs.leading(request.count)
    totals = xp.sum(diagonal - means[0, :]), engine.products.row_norms(unit.divide(means))
    values, error, residual, trace, length_of_means, size = to_host(
        engine, pairs.values, pairs.error, pairs.residual, *totals, unit.size
    )
    divisor = unit.checked(size)

    # Centring cancels the means, but not the rounding that they brought.
    noise = rounding * length_of_means.item() * n**0.5
    is_judged = can_widen | (abs(values) >= _LEADING_SHARE * abs(values[0, 0]))
    excess = request.excess(HOST, Eigenpairs(values, None, error + noise * is_judged, residual))
    rank = count_live(values, request.contract, noise)

    live = pairs.leading(rank)
    vectors, roots = centre(live.vectors), live.values**0.5
    if solver == "krylov":
        # An iteration leaves residuals, by which √λ·v differs from what `transform` gives.
        products = centred.multiply(vectors) if products is None else products[:rank, :]
        scores = products * (divisor**0.5 / roots)
        reason = f"{reason}; {matrix.stored:.0%} of the kernel was stored"
    else:
        scores = vectors * (roots * divisor**0.5)
    return Solution(
        kernel=kernel,
        eigenvalues=values[:rank, 0] * divisor,
        trace=float(trace),
        coefficients=vectors / (roots * divisor**0.5),
        centroid=means,
        scores=scores.mT,
        widened=matrix.dtype == engine.wide,
        diagnostics=Diagnostics(solver, reason, matrix.passes, float(excess.max())),
    )
