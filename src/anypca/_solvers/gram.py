"""Wide data: solve for the left singular vectors U, and take the components from U·X."""

from collections.abc import Callable
from dataclasses import replace

import array_api_extra as xpx
import numpy as np

from anypca._backend import Array, DType
from anypca._solvers.basis import orthonormalize_in_order, random_rows
from anypca._solvers.problem import TINY, Eigenpairs, Request, first_false
from anypca._sources.centred import Centred, Data
from anypca._sources.transposed import Transposed

_FEW = 32  # rows for each component, from which orthogonalising all of them costs next to nothing


def solve(
    data: Centred,
    request: Request,
    solver: Callable[[Data, Request], Eigenpairs],
    dtype: DType = None,
) -> Eigenpairs:
    engine, xp, contract = data.engine, data.engine.xp, request.contract
    transposed = Transposed(data, dtype)
    # Centring takes one dimension, which need not be shown to be null.
    rank = max(data.moments.n_rows - data.center, 1)
    pairs = solver(transposed, replace(request, count=min(request.count, rank)))
    if request.count > rank and request.variance is None:
        pairs = Eigenpairs(*[xp.concat([a, 0 * a[..., :1, :]], axis=-2) for a in pairs])

    values, top = pairs.values, engine.at_least(pairs.values[..., :1, :], TINY)
    null = values <= contract.null_level(top) / 4
    vectors = transposed.lift(pairs.vectors / xp.sqrt(xp.where(null, xp.inf, values)))

    # Repeated values can round worse than any estimate, which the lengths then give away.
    squares = xp.where(null, 1.0, engine.products.column_squares(vectors.mT).mT)
    stretch = abs(squares - 1)
    spoilt = stretch * values > request.value_bounds(engine, values) / 2
    if transposed.dtype != engine.wide and xp.any(spoilt):
        return solve(data, request, solver, engine.wide)
    vectors /= engine.cast(xp.sqrt(squares), vectors.dtype)

    sound = first_false(
        engine,
        _stay_orthogonal(transposed, request, pairs, null)
        & (stretch <= contract.orthogonality / 8),
    )
    if _FEW * values.shape[-2] <= transposed.size:
        sound = min(sound, 1)
    if (live := first_false(engine, ~null)) < values.shape[-2]:
        rest = vectors[..., live:, :]
        filler = random_rows(engine, rest.shape, np.random.default_rng(request.seed))
        rest = xp.where(null[..., live:, :], engine.cast(filler, rest.dtype), rest)
        vectors = xpx.at(vectors)[..., live:, :].set(rest)
    if sound < values.shape[-2]:
        rest = orthonormalize_in_order(engine, vectors[..., sound:, :], vectors[..., :sound, :])
        rest /= engine.cast(xp.sqrt(engine.products.column_squares(rest.mT).mT), rest.dtype)
        vectors = xpx.at(vectors)[..., sound:, :].set(rest)
    return pairs._replace(vectors=vectors)


def _stay_orthogonal(data: Transposed, request: Request, pairs: Eigenpairs, null: Array) -> Array:
    """Rounding in U's matrix shows as a lack of orthogonality, which grows as components shrink."""
    engine, xp, contract = data.engine, data.engine.xp, request.contract
    values, top = pairs.values, engine.at_least(pairs.values[..., :1, :], TINY)
    spread = (pairs.vectors * pairs.vectors) @ data.diagonal.mT
    skew = (
        engine.products.gram_rounding(data.dtype) / 6 * spread + 10 * engine.eps(engine.wide) * top
    )
    skew /= xp.where(null, xp.inf, values)
    residual = xp.sqrt(skew * skew[..., :1, :]) * top
    allowed = (skew <= contract.orthogonality) & (residual <= contract.residual_bound(values, top))
    return allowed & ~null
