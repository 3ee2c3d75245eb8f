"""Linear and cosine kernels, whose kernel PCA is a plain PCA and needs no n × n matrix.

The features of the linear kernel are the rows, and those of the cosine kernel the rows scaled to
length 1.
"""

from anypca._backend import HostArray
from anypca._inputs.layout import Layout
from anypca._kernel import features
from anypca._kernel.checks import kept_rows
from anypca._kernel.kernel import Kernel
from anypca._kernel.solution import Solution, count_leading
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.mapping import map_source
from anypca._models.model import PCAModel
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._rows.dense import DenseRows
from anypca._rows.local import LocalRows
from anypca._solve.pairs import Request

_SCORE_COPIES = 3  # as they are computed, with their signs, and with the null components
_UNIT_ROW_ROUNDING = 4  # in ε: how far the rounding of a row may move it once it has length 1


def solve(source: LocalRows, kernel: Kernel, request: Request, tol: float | None) -> Solution:
    """Rows resolve more than a kernel matrix would, but are rounded by their distance from 0."""
    engine, eps = source.engine, source.engine.eps(source.dtype)
    n = source.n_rows
    k = min(request.count, source.n_features, n - 1)  # centring leaves n rows no higher rank
    needed = _SCORE_COPIES * n * k * engine.xp.finfo(source.dtype).bits / 8
    task = f"A kernel PCA, which keeps {k:,} scores for each of {n:,} rows,"
    require_memory(engine, needed, task, "Ask for fewer, or use anypca.fit.")
    options = Options(k, tol=tol, seed=request.seed)
    if kernel.function == "cosine":
        return _of_unit_rows(source, kernel, options)
    pca = fit_source(source, options)
    variances, axes, mean, total = map(
        engine.borrow, (pca.explained_variance, pca.components, pca.mean, pca.total_variance)
    )
    distances = engine.products.row_norms(engine.cast(axes * mean, engine.wide))[:, 0]
    variances, distances, total = to_host(engine, variances, distances, total)
    is_large = variances > request.contract.null_level(variances[0])
    rank = count_leading(is_large | (variances**0.5 > eps * distances))
    return _solution(source, kernel, pca, variances[:rank], float(total))._replace(origin=mean)


def _of_unit_rows(source: LocalRows, kernel: Kernel, options: Options) -> Solution:
    engine, xp = source.engine, source.engine.xp
    rows = kept_rows(source)
    # The directions may be much alike, so their mean comes off before they are rounded.
    directions = features.unit_rows(engine, engine.cast(rows, engine.wide))
    origin = engine.cast(xp.mean(directions, axis=0), source.dtype)
    directions -= engine.cast(origin, engine.wide)
    mapped = DenseRows(engine.export(engine.cast(directions, source.dtype)), Layout())
    try:
        pca = fit_source(mapped, options)
    except ValueError as error:  # one NaN has by now spread to every row
        raise ValueError(source.find_non_finite() or str(error)) from None
    variances, total = to_host(
        engine, *map(engine.borrow, (pca.explained_variance, pca.total_variance))
    )
    rank = count_leading(variances**0.5 > _UNIT_ROW_ROUNDING * engine.eps(source.dtype))
    solution = _solution(mapped, kernel, pca, variances[:rank], float(total))
    centroid = solution.centroid + engine.cast(engine.borrow(pca.mean), engine.wide)
    return solution._replace(rows=rows, origin=origin, centroid=centroid)


def _solution(
    source: LocalRows, kernel: Kernel, pca: PCAModel, variances: HostArray, total: float
) -> Solution:
    """For features that are the rows less `pca.mean`. `variances` are those that are not noise."""
    engine, n, rank = source.engine, source.n_rows, min(pca.rank, len(variances))
    projection = pca._projection._replace(components=pca.components[:rank, :])
    scores, axes = map_source(projection.to_scores(), source), engine.borrow(projection.components)
    # The model's mean is the true one only as nearly as its dtype allows.
    offset = engine.xp.sum(scores, axis=0, keepdims=True, dtype=engine.wide) / n
    return Solution(
        kernel=kernel,
        eigenvalues=variances[:rank] * (n - 1),
        trace=total * (n - 1),
        coefficients=axes,
        centroid=engine.products.dot(offset, engine.cast(axes, engine.wide)),
        scores=scores - engine.cast(offset, scores.dtype),
        widened=False,
        diagnostics=pca.diagnostics,
    )
