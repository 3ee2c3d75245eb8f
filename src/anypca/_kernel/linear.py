"""Linear and cosine kernels, whose kernel PCA is a plain PCA and needs no n × n matrix.

The features of the linear kernel are the rows, and those of the cosine kernel the rows scaled to
length 1.
"""

import math
from dataclasses import replace

from anypca._inputs.layout import Layout
from anypca._kernel.features import directions, unit_rows
from anypca._kernel.kernel import Kernel
from anypca._kernel.rows import KernelRows, dense_copy
from anypca._kernel.solution import Solution
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._models.mapping import in_strips, map_source
from anypca._models.model import PCAModel
from anypca._models.standardisation import Standardisation
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._rows.dense import DenseRows
from anypca._rows.local import LocalRows
from anypca._solve.iteration import count_leading

_SCORE_COPIES = 3  # as they are computed, with their signs, and with the null components
_SAMPLE_ROWS = 1000  # whose mean direction is near that of all
_UNIT_ROW_ROUNDING = 4  # in ε: how far the rounding of a row may move it once it has length 1


def of_rows(source: LocalRows, options: Options) -> Solution:
    """The linear kernel."""
    pca, solution = _by_pca(source, Kernel("linear"), options, least_deviation=0.0)
    mean, scale = source.engine.borrow(pca.mean), source.engine.borrow(pca.scale)
    if not pca.standardize:
        return solution._replace(origin=mean)
    z_scores = Standardisation(mean[None, :], scale[None, :])
    return solution._replace(origin=0 * mean, standardisation=z_scores)


def of_directions(source: LocalRows, options: Options) -> Solution:
    """The cosine kernel."""
    engine, dtype, kernel = source.engine, source.dtype, Kernel("cosine")
    if options.standardize:
        rows = KernelRows.of(source, kernel, standardize=True)
        kept, standardisation = rows.all(), rows.standardisation
    else:
        kept, standardisation = dense_copy(source), Standardisation()
    # The directions may be much alike, so about their mean comes off before they are rounded.
    sample = kept[:: math.ceil(source.n_rows / _SAMPLE_ROWS), :]
    origin = engine.xp.mean(unit_rows(engine, engine.cast(sample, engine.wide)), axis=0)
    origin = engine.cast(origin, dtype)
    shifted = in_strips(engine, directions(engine, origin, dtype), kept, source.n_features)
    features = DenseRows(engine.export(shifted), Layout())
    noise = _UNIT_ROW_ROUNDING * engine.eps(dtype)
    try:
        pca, solution = _by_pca(features, kernel, replace(options, standardize=False), noise)
    except ValueError as error:  # a NaN may have spread to other rows and columns
        raise ValueError(source.find_non_finite() or str(error)) from None
    centroid = solution.centroid + engine.cast(engine.borrow(pca.mean), engine.wide)
    return solution._replace(
        standardisation=standardisation, rows=kept, origin=origin, centroid=centroid
    )


def _by_pca(
    source: LocalRows, kernel: Kernel, options: Options, least_deviation: float
) -> tuple[PCAModel, Solution]:
    """The PCA, and the solution for features that are the rows less its mean."""
    engine, n = source.engine, source.n_rows
    k = min(int(options.n_components or n), source.n_features, n - 1)  # centring takes one from n
    needed = _SCORE_COPIES * n * k * engine.xp.finfo(source.dtype).bits / 8
    task = f"A kernel PCA, which keeps {k:,} scores for each of {n:,} rows,"
    require_memory(engine, needed, task, "Ask for fewer, or use anypca.fit.")
    pca = fit_source(source, replace(options, n_components=k))
    variances, total = to_host(
        engine, engine.borrow(pca.explained_variance), engine.borrow(pca.total_variance)
    )
    rank = count_leading(variances[: pca.rank, None] > least_deviation**2)
    projection = pca._projection._replace(components=pca.components[:rank, :])
    scores, axes = map_source(projection.to_scores(), source), engine.borrow(projection.components)
    # The model's mean is the true one only as nearly as its dtype allows.
    offset = engine.xp.sum(scores, axis=0, keepdims=True, dtype=engine.wide) / n
    return pca, Solution(
        kernel=kernel,
        standardisation=Standardisation(),
        eigenvalues=variances[:rank] * (n - 1),
        trace=float(total) * (n - 1),
        coefficients=axes,
        centroid=engine.products.dot(offset, engine.cast(axes, engine.wide)),
        scores=scores - engine.cast(offset, scores.dtype),
        widened=False,
        diagnostics=pca.diagnostics,
    )
