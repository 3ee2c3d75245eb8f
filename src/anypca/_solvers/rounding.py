"""How far the rounding in a Gram matrix moves its eigenvalues. Errors are columns (…, k, 1).

An entry's error is in proportion to the norms of its two columns. So a direction's error is in
proportion to its spread: the mean of the diagonal, weighted by the direction's squared entries.
"""

import numpy as np

from anypca._backend import Array, DType
from anypca._linalg import Engine
from anypca._sources.centred import Data

SPARE = 4
_PROBES = 8
_SAFETY = 4  # eight probes fall short by this factor once in several thousand times


def rounding_error(engine: Engine, vectors: Array, diagonal: Array, dtype: DType) -> Array:
    """A bound for the eigenvalues of `vectors`. It is far too high unless values repeat."""
    return engine.products.gram_rounding(dtype) * ((vectors * vectors) @ diagonal.mT)


def hidden_error(
    engine: Engine, values: Array, vectors: Array, k: int, diagonal: Array, dtype: DType
) -> Array:
    """How far a direction that rounding has shrunk may exceed each of the first `k` eigenpairs.

    Up to `SPARE` further pairs are used, of which the last stands for all that follow it.
    """
    xp, known = engine.xp, min(k + SPARE, values.shape[-2])
    if known == k:  # there are no others
        return values * 0
    # The widest spread that is left comes of the largest columns, each as far as it is left.
    left = abs(1 - xp.sum(vectors[..., : known - 1, :] ** 2, axis=-2, keepdims=True))
    order = xp.argsort(-diagonal, axis=-1)
    left, largest = (xp.take_along_axis(row, order, axis=-1) for row in (left, diagonal))
    room = engine.at_least(1 + left - xp.cumulative_sum(left, axis=-1), 0.0)
    rest = engine.products.gram_rounding(dtype) * (xp.minimum(left, room) @ largest.mT)
    near = rounding_error(engine, vectors[..., k : known - 1, :], diagonal, dtype)
    rivals = values[..., k:known, :] + xp.concat([near, rest], axis=-2)
    return engine.at_least(xp.max(rivals, axis=-2, keepdims=True) - values[..., :k, :], 0.0)


def measured_error(data: Data, matrix: Array, vectors: Array, bounds: Array, seed: int) -> Array:
    """In place of `rounding_error`, from one thin pass over the data behind `matrix`.

    Between these vectors, and in units of their `bounds`, the matrix has some error F. No
    eigenvalue moves by much more than the norm of its row of F, which random probes estimate.
    """
    engine, scaled = data.engine, vectors / bounds**0.5
    shape = (*data.batch_shape, _PROBES, vectors.shape[-2])
    probes = engine.normal(shape, np.random.default_rng(seed)) @ scaled
    misses = data.multiply(probes) - engine.products.matmul(probes, matrix)
    return _SAFETY * bounds * engine.products.row_norms(scaled @ misses.mT) / _PROBES**0.5
