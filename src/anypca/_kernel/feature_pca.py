"""Kernel PCA as the PCA of a few features, whose covariance takes one pass over the rows."""

from dataclasses import replace

import numpy as np

from anypca._backend import Rows, Square
from anypca._kernel.checks import ROW_COPIES, WIDE_BYTES
from anypca._kernel.features import FeatureMap
from anypca._kernel.mapped import MappedRows, strip_length
from anypca._kernel.solution import Solution, count_live
from anypca._kernel.survey import Survey
from anypca._kernel.unit import Unit
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device
from anypca._models.model import Diagnostics
from anypca._rows.local import LocalRows
from anypca._solve import judge
from anypca._solve.leading import Symmetric, leading_eigenpairs
from anypca._solve.pairs import Request

# A variance is real if it is this many times its rounding, and so right to about 1%.
_ABOVE_ROUNDING = 100
_MATRICES = 10  # of m × m that exist at once: the covariance in three forms, and its decomposition
_ROWS_READ = 16  # at a time and as dense rows, however wide a sparse matrix is
_STRIP_COPIES = 4  # the features of a strip and their shifted copy, for two workers


def require_room(source: LocalRows, m: int, n_rows_held: int, name: str) -> None:
    """Refuse a fit of `m` features at once, if it cannot also hold so many dense rows."""
    strip = min(source.n_rows, strip_length(source, m)) * m
    rows = (n_rows_held + _ROWS_READ) * source.n_features
    needed = WIDE_BYTES * (_MATRICES * m**2 + _STRIP_COPIES * strip + ROW_COPIES * rows)
    task = f"A kernel PCA with {m:,} {name} of {source.n_features:,} columns"
    require_memory(source.engine, needed, task, "Ask for fewer.")


def solve(
    source: LocalRows,
    found: Survey,
    feature_map: FeatureMap,
    basis: Rows | float,
    request: Request,
    solver: str,
) -> Solution:
    """The PCA of the features' products with the rows of `basis`, or with one factor for all."""
    engine, xp, n = source.engine, source.engine.xp, source.n_rows

    def times(rows: Rows, matrix: Rows | float) -> Rows:
        return rows * matrix if isinstance(matrix, float) else engine.products.matmul(rows, matrix)

    kept = feature_map(found.centres)
    mapped = MappedRows(source, feature_map, xp.mean(kept, axis=0, keepdims=True))
    moments = mapped.moments(kept.dtype, cross=True, each_column=False)
    transposed = basis if isinstance(basis, float) else basis.mT
    covariance: Square = times(times(moments.covariance, transposed).mT, transposed)

    variances, trace, coefficients, excess = np.zeros(0), 0.0, moments.covariance[:0, :], 0.0
    if size := covariance.shape[0]:
        unit = Unit.of(engine, xp.linalg.diagonal(covariance), engine.wide)
        request = replace(request, count=min(request.count, size))
        matrix = Symmetric.of(engine, unit.divide(covariance))
        also = [
            xp.linalg.trace(covariance),
            unit.size,
            *([] if isinstance(basis, float) else [basis]),
        ]
        pairs, (total, largest, *fetched), *_ = leading_eigenpairs(matrix, request, also=also)
        pairs = pairs.leading(request.count)
        estimate = judge.Estimate(pairs, 0 * pairs.error)
        excess = judge.excess(HOST, request.contract, estimate, pairs.length).max()
        on_host = pairs.vectors @ fetched[0] if fetched else pairs.vectors * basis
        (coefficients,) = to_device(engine, on_host)
        # What a component's variance would be if nothing cancelled among its features.
        uncancelled = on_host**2 @ (moments.variance + moments.offset**2).mT
        values, trace = pairs.values * unit.checked(largest), float(total)
        rounding = size**0.5 * engine.eps(kept.dtype) * uncancelled
        # The model rounds its coefficients too. That moves the scores, and so counts squared.
        stored = (_ABOVE_ROUNDING * request.contract.eps) ** 2 * uncancelled
        rank = count_live(values, request.contract, _ABOVE_ROUNDING * rounding + stored)
        variances, coefficients = values[:rank, 0], coefficients[:rank, :]
    (centroid,) = to_device(engine, moments.mean)
    return Solution(
        kernel=found.kernel,
        eigenvalues=n * variances,
        trace=n * trace,
        coefficients=coefficients,
        centroid=centroid,
        scores=engine.products.dot(engine.cast(kept, engine.wide) - centroid, coefficients.mT),
        widened=kept.dtype == engine.wide,
        diagnostics=Diagnostics(solver, "it was asked for", source.passes.count, float(excess)),
        rows=found.centres,
    )
