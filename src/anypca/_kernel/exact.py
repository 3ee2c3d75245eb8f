"""Kernel PCA from the whole kernel matrix (Schölkopf, Smola and Müller, 1998)."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from anypca._backend import Array, DType, is_array, is_sparse
from anypca._inputs.checks import as_array
from anypca._inputs.frames import is_frame
from anypca._kernel.checks import check_function, check_symmetric, kept_rows
from anypca._kernel.features import similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import KernelMatrix, double_centre
from anypca._kernel.solution import OutOfRange, Solution, count_live, unit_of
from anypca._linalg import Engine
from anypca._models.model import Diagnostics
from anypca._solvers import costs
from anypca._solvers.lanczos import GaveUp, Operator, lanczos
from anypca._solvers.problem import Eigenpairs, Request
from anypca._sources.local import LocalRows

_DENSE_BYTES = 5 * 8  # for each entry, while the matrix is decomposed
_UNKNOWN_MEMORY = 2**32  # to store a kernel in, where the device does not say how much it has


def of_rows(source: LocalRows, kernel: Kernel, request: Request, memory: float | None) -> Solution:
    """In the precision of the rows where that meets the contract, and else in float64."""
    engine, n = source.engine, source.n_rows
    iterate, rows = _is_iterative(engine, n, request.count), kept_rows(source)
    check_function(engine, kernel, rows)
    if not iterate:
        memory = math.inf
    elif memory is None:
        memory = engine.memory() / 4 if engine.memory() < math.inf else _UNKNOWN_MEMORY

    def attempt(dtype: DType, last: bool) -> Solution:
        values = similarity(kernel, engine, engine.export(rows), dtype)
        matrix = KernelMatrix(engine, lambda i, j: values(rows[i, :], j), n, values.dtype, memory)
        rounding = values.rounding if kernel.is_built_in else 2 * engine.eps(source.dtype)
        last = last or values.dtype == engine.wide
        return _solve(matrix, rounding, request, iterate, last)._replace(rows=rows)

    dtype = engine.product_dtype(source.dtype)
    if dtype == engine.wide or not kernel.is_built_in:
        return attempt(dtype, last=True)
    if iterate:  # a full decomposition takes so long that float32 entries would save nothing
        with suppress(OutOfRange):
            if (solution := attempt(dtype, last=False)).diagnostics.error_estimate <= 1:
                return solution
    return attempt(engine.wide, last=True)


def of_matrix(source: LocalRows, x: Any, request: Request) -> Solution:
    """For a precomputed kernel `x`, which is read in place if it can be."""
    engine, xp, n = source.engine, source.engine.xp, source.n_rows
    if source.n_features != n:
        raise ValueError(f"A precomputed kernel is square, but this is {n} × {source.n_features}.")
    eps, dtype = engine.eps(source.dtype), engine.product_dtype(source.dtype)
    if is_frame(x) or is_sparse(x := as_array(x)) or not is_array(x) or x.ndim != 2:
        values = kept_rows(source)
    else:
        values = engine.borrow(x)
        eps = (
            max(eps, engine.library.eps(x.dtype))
            if engine.library.xp.isdtype(x.dtype, "real floating")
            else eps
        )
    if not xp.all(xp.isfinite(xp.sum(values, axis=0, dtype=dtype))):
        raise ValueError(source.find_non_finite() or "The kernel is too large. Rescale it.")
    check_symmetric(engine, values)
    matrix = KernelMatrix(engine, lambda i, j: engine.cast(values[i, j], dtype), n, dtype, math.inf)
    return _solve(matrix, eps, request, _is_iterative(engine, n, request.count), last=True)


def _is_iterative(engine: Engine, size: int, k: int) -> bool:
    """Whether to iterate, or else to decompose the whole matrix."""
    full, iterative = costs.leading_eigenpairs(engine, size, k)
    if dense_fits(engine, size):
        return iterative < 0.7 * full
    if 3 * 8 * size * min(4 * k, size) > engine.memory() or iterative == math.inf:
        raise ValueError(
            f"{k} kernel components of {size} rows do not fit in memory. Ask for fewer, or "
            "approximate the kernel with landmarks=1000."
        )
    return True


def dense_fits(engine: Engine, size: int) -> bool:
    return _DENSE_BYTES * size**2 <= engine.memory()


def _solve(
    matrix: KernelMatrix, rounding: float, request: Request, iterate: bool, last: bool
) -> Solution:
    """`rounding` is the entries' relative error. `last` says that it cannot be made smaller."""
    engine, xp, n = matrix.engine, matrix.engine.xp, matrix.size
    means, diagonal = matrix.times(engine.ones((1, n)) / n), matrix.diagonal()
    unit = unit_of(engine, xp.concat([means[0, :], diagonal]), matrix.dtype)
    # Centring cancels the means, but not the rounding that they brought.
    noise = rounding * float(xp.linalg.vector_norm(means / unit)) * n**0.5

    def centred_product(vectors: Array) -> Array:
        product = matrix.times(vectors - xp.mean(vectors, axis=1, keepdims=True)) / unit
        return product - xp.mean(product, axis=1, keepdims=True)

    pairs, solver, reason = None, "dense", "it was predicted to be faster than iterating"
    if iterate:
        operator = Operator(
            engine,
            centred_product,
            n,
            (),
            lambda width: costs.matrix_step(engine, n, width) / (2 if matrix.stored else 1),
            engine.eps(matrix.dtype),
        )
        budget = costs.eigh(engine, n) if dense_fits(engine, n) else math.inf
        reason = "the spectrum proved too flat for the Krylov iteration"
        with suppress(GaveUp):
            pairs, _ = lanczos(operator, replace(request, budget=budget))
            solver = "krylov"
            reason = f"few components are wanted; {matrix.stored:.0%} of the kernel was stored"
    if pairs is None:
        values, vectors = engine.decompose.eigh(double_centre(engine, matrix.dense() / unit))
        pairs = Eigenpairs(values, vectors, 0 * values, 0 * values).leading(request.count)

    # Rounding that cannot be helped is the resolution of the matrix, unless it spoils the leaders.
    leading = abs(pairs.values) >= abs(pairs.values[0, 0]) / 1000
    spoilt = noise * (engine.cast(leading, engine.wide) if last else 1)
    excess = request.excess(engine, pairs._replace(error=pairs.error + spoilt))
    values, vectors, *_ = pairs.leading(count_live(engine, pairs.values, request.contract, noise))
    vectors = vectors - xp.mean(vectors, axis=1, keepdims=True)
    # An iteration leaves residuals, by which the vectors differ from the true projections.
    scores = centred_product(vectors) if solver == "krylov" else values * vectors
    roots = values**0.5
    return Solution(
        eigenvalues=values[:, 0] * unit,
        trace=float(xp.sum(diagonal - means[0, :])),
        coefficients=vectors / (roots * unit**0.5),
        centroid=means,
        scores=(scores * (unit**0.5 / roots)).mT,
        widened=matrix.dtype == engine.wide,
        diagnostics=Diagnostics(solver, reason, matrix.passes, float(xp.max(excess))),
    )
