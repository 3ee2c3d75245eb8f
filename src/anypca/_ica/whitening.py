"""Whitening for ICA: the principal components, and then a correction that makes it exact."""

from typing import NamedTuple

import numpy as np

from anypca._backend import Array, Rows
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device, to_host
from anypca._models.mapping import in_strips, map_source
from anypca._models.projection import Projection
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._rows.block import Preparation
from anypca._rows.local import LocalRows
from anypca._rows.measure import measure
from anypca._rows.opening import open_rows
from anypca._solve.contract import Contract

_UNEVEN = 1e4  # the ratio of two columns' variances from which the smaller would lose digits
_ROW_COPIES = 2  # the whitened rows, and either their correction or the sources
_AXES_COPIES = 8  # of k × d: the components, the model's three matrices, and what those come from


class Whitened(NamedTuple):
    """Arrays of the engine, such that `rows = (x − mean) @ whitening.T` have the covariance I."""

    rows: Rows
    mean: Array
    variance: Array  # of the features
    whitening: Rows  # k × d
    colouring: Rows  # k × d, which undoes it: x ≈ rows @ colouring + mean


def require_room(source: LocalRows, k: int | None) -> None:
    """Refuse at once if the whitened rows and the model cannot be held."""
    n, engine = source.n_rows, source.engine
    k = min(k or n, n, source.n_features)
    narrow, wide = (engine.xp.finfo(dtype).bits / 8 for dtype in (source.dtype, engine.wide))
    needed = k * (_ROW_COPIES * n * narrow + _AXES_COPIES * source.n_features * wide)
    task = f"An ICA of {k:,} sources in {n:,} rows"
    require_memory(engine, needed, task, "Lower n_components, or fit a sample of the rows.")


def whiten(source: LocalRows, k: int | None, seed: int) -> Whitened:
    """The leading `k` principal components, or all that are not null."""
    engine, xp = source.engine, source.engine.xp
    require_room(source, k)
    pca = fit_source(source, Options(k, correction=0, seed=seed))
    variance = engine.borrow(pca.feature_variance)
    # With all directions kept, the sources do not depend on the units of the columns.
    if k in (None, source.n_features) and xp.min(variance) < xp.max(variance) / _UNEVEN:
        pca = fit_source(source, Options(k, standardize=True, correction=0, seed=seed))
    _check_rank(pca.rank, k)
    live = pca.truncate(pca.rank)
    mean, scale, axes, variances = (
        engine.cast(engine.borrow(array), engine.wide)
        for array in (live.mean, live.scale, live.components, live.explained_variance)
    )
    deviations = variances[:, None] ** 0.5
    whitening, colouring = axes / scale / deviations, axes * scale * deviations
    directions = engine.export(engine.cast(whitening, source.dtype))
    rows = map_source(Projection(pca.mean[None, :], None, directions).to_scores(), source)
    return _corrected(source, Whitened(rows, mean, variance, whitening, colouring))


def _check_rank(rank: int, k: int | None) -> None:
    if rank < (k or 1):
        remedy = f"Ask for at most {rank}." if rank else "All their rows are the same."
        raise ValueError(
            f"The centred data have rank {rank}, so they cannot hold {k or 'any'} independent "
            f"sources. {remedy}"
        )


def _corrected(source: LocalRows, rough: Whitened) -> Whitened:
    """Remove the correlation that rounding left among small components."""
    engine, dot, dtype = source.engine, source.engine.products.dot, source.dtype
    k = rough.rows.shape[1]
    moments, _ = measure(open_rows(engine.export(rough.rows)), Preparation(dtype), cross=True)
    offset, (covariance,) = moments.mean, to_host(engine, moments.covariance)
    error = (abs(covariance - np.eye(k)) + abs(offset)).max()
    if not np.isfinite(error):  # the rows were finite, so a weight has overflowed
        raise ValueError(
            f"A column varies too little for float{engine.xp.finfo(dtype).bits} to hold its weight "
            "in the sources. Rescale it."
        )
    if error < Contract.of(engine.eps(dtype)).deviation:
        return rough
    squares, vectors = HOST.decompose.eigh(covariance)
    roots = (vectors.T @ (vectors * squares**power) for power in (-0.5, 0.5))
    shrink, stretch, shift = to_device(engine, *roots, offset)
    shift, narrow = engine.cast(shift, dtype), engine.cast(shrink, dtype)
    return rough._replace(
        rows=in_strips(engine, lambda rows: dot(rows - shift, narrow), rough.rows, k),
        whitening=dot(shrink, rough.whitening),
        colouring=dot(stretch, rough.colouring),
    )
