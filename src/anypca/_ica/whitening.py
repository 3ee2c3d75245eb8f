"""Whitening for ICA: the principal components, and then a correction that makes it exact."""

from typing import NamedTuple

from anypca._accuracy.contract import Contract
from anypca._backend import Array
from anypca._inputs.layout import Layout
from anypca._linalg.workers import spans
from anypca._pca.fit import fit_source
from anypca._pca.options import Options
from anypca._sources.block import Preparation
from anypca._sources.local import LocalRows
from anypca._sources.source import Sums, add, fold

_UNEVEN = 1e4  # the ratio of two columns' variances from which the smaller would lose digits


class Whitened(NamedTuple):
    """Arrays of the engine, such that `rows = (x − mean) @ whitening.T` have the covariance I."""

    rows: Array
    mean: Array
    variance: Array  # of the features
    whitening: Array  # k × d
    colouring: Array  # k × d, which undoes it: x ≈ rows @ colouring + mean


def whiten(source: LocalRows, k: int | None, seed: int) -> Whitened:
    """The leading `k` principal components, or all that are not null."""
    engine, xp, d = source.engine, source.engine.xp, source.n_features
    pca = fit_source(source, Options(k, correction=0, seed=seed))
    variance = source.engine.borrow(pca.feature_variance)
    # With all directions kept, the sources do not depend on the units of the columns.
    if k in (None, d) and xp.any((variance > 0) & (variance < xp.max(variance) / _UNEVEN)):
        pca = fit_source(source, Options(k, standardize=True, correction=0, seed=seed))
    mean, scale, axes, variances = (
        engine.cast(source.engine.borrow(array), engine.wide)
        for array in (pca.mean, pca.scale, pca.components, pca.explained_variance)
    )
    # Values far from 0 are stored coarsely, and that noise is no source either.
    stored = engine.eps(source.dtype) * engine.products.row_norms(axes * (mean / scale))[:, 0]
    (live,) = xp.nonzero((engine.arange(pca.n_components) < pca.rank) & (variances > stored**2))
    if (rank := live.shape[0]) < (k or 1):
        raise ValueError(
            f"The centred data have rank {rank}, so they cannot hold {k or 'any'} independent "
            f"sources. {f'Ask for at most {rank}.' if rank else 'All their rows are the same.'}"
        )
    axes, deviations = xp.take(axes, live, axis=0), xp.take(variances, live)[:, None] ** 0.5
    whitening, colouring = axes / scale / deviations, axes * scale * deviations
    return _corrected(source, Whitened(None, mean, variance, whitening, colouring))


def _corrected(source: LocalRows, rough: Whitened) -> Whitened:
    """Project the rows, and remove the correlation that rounding left among small components."""
    engine, xp = source.engine, source.engine.xp
    dtype = engine.product_dtype(source.dtype)
    narrow, shift = engine.cast(rough.whitening, dtype), engine.cast(rough.mean, dtype)
    rows = source.map(lambda block: block.times(narrow), Preparation(dtype, shift[None, :]))
    rows = engine.borrow(Layout(0, source.feature_axis).flatten(engine.library.xp, rows))
    n, k = rows.shape

    def sums(span: slice) -> Sums:
        block = rows[span, :]
        return engine.ones((1, block.shape[0]), dtype) @ block, engine.products.gram(block)

    blocks = spans(n, max(engine.block_size // (4 * k), 4 * k))
    offset, products = (total / n for total in fold(engine, engine.workers.map(sums, blocks), add))
    covariance = products - offset.mT * offset
    if (
        xp.max(abs(covariance - engine.eye(k)) + abs(offset))
        < Contract.of(engine.eps(dtype)).deviation
    ):
        return rough._replace(rows=rows)
    squares, vectors = engine.decompose.eigh(covariance)
    shrink, stretch = (vectors.mT @ (vectors * squares**power) for power in (-0.5, 0.5))
    rows = engine.products.matmul(rows - engine.cast(offset, dtype), engine.cast(shrink, dtype))
    return rough._replace(
        rows=rows, whitening=shrink @ rough.whitening, colouring=stretch @ rough.colouring
    )
