"""Linear and cosine kernels, whose kernel PCA is a plain PCA and needs no n × n matrix."""

from anypca._backend import Array
from anypca._inputs.layout import Layout
from anypca._kernel import features
from anypca._kernel.checks import kept_rows
from anypca._kernel.kernel import Kernel
from anypca._kernel.solution import Solution
from anypca._pca.fit import fit_source
from anypca._pca.options import Options
from anypca._solvers.problem import Request, first_false
from anypca._sources.block import Preparation
from anypca._sources.dense import DenseRows
from anypca._sources.local import LocalRows


def solve(source: LocalRows, kernel: Kernel, request: Request, tol: float | None) -> Solution:
    engine, xp, n, rows = source.engine, source.engine.xp, source.n_rows, None
    mapped = source
    if kernel.function == "cosine":
        if fault := source.find_non_finite():
            raise ValueError(fault)
        rows = kept_rows(source)
        mapped = DenseRows(features.unit_rows(engine, engine.cast(rows, engine.wide)), Layout())
    k = min(request.count, source.n_features)
    pca = fit_source(mapped, Options(k, tol=tol, seed=request.seed))
    variances, axes, mean, total = (
        mapped.engine.borrow(array)
        for array in (pca.explained_variance, pca.components, pca.mean, pca.total_variance)
    )
    rank = min(pca.rank, _count_real(source, kernel, request, variances, axes * mean))
    axes, origin = axes[:rank, :], engine.cast(mean, source.dtype)
    shift = engine.cast(origin, mapped.dtype)[None, :]
    scores = mapped.map(lambda block: block.times(axes), Preparation(mapped.dtype, shift))
    scores = mapped.engine.borrow(
        Layout(0, mapped.feature_axis).flatten(mapped.engine.library.xp, scores)
    )
    offset = xp.sum(scores, axis=0, keepdims=True, dtype=engine.wide) / n
    return Solution(
        eigenvalues=engine.cast(variances[:rank], engine.wide) * (n - 1),
        trace=float(total) * (n - 1),
        coefficients=axes,
        # The origin is the mean only as nearly as the dtype allows.
        centroid=offset @ engine.cast(axes, engine.wide),
        scores=scores - engine.cast(offset, scores.dtype),
        widened=False,
        diagnostics=pca.diagnostics,
        rows=rows,
        origin=origin,
    )


def _count_real(
    source: LocalRows, kernel: Kernel, request: Request, variances: Array, offsets: Array
) -> int:
    """Rows resolve more than a kernel matrix would, but are rounded by their distance from 0."""
    engine, column = source.engine, variances[:, None]
    eps = engine.eps(source.dtype)
    if kernel.function == "cosine":
        return first_false(engine, column > (4 * eps) ** 2)
    large = column > request.contract.null_level(column[0, 0])
    return first_false(engine, large | (column**0.5 > eps * engine.products.row_norms(offsets)))
