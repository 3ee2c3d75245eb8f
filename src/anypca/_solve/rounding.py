"""How far the rounding in a Gram matrix moves its eigenvalues. docs/error-model.md derives it.

Entry (i, j) is off by at most `level`·√(gᵢᵢ·gⱼⱼ). So the error along a direction is in proportion
to its spread: the mean of the diagonal, weighted by the direction's squared entries.
"""

from collections.abc import Callable

import numpy as np

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.workers import spans

# Pairs to find beyond the wanted ones. They show the gap below those, and cost an iteration little.
SPARE = 4

_PROBES = 8  # a pass with so few vectors costs little more than reading the data
_PROBE_SHORTFALL = 4  # eight probes fall short by this factor once in several thousand times

# Columns of few distinct values have been seen to round alike from a little above this correlation.
_TWIN_CORRELATION = 0.95
_ROWS_AT_ONCE = 32  # of a matrix, so that what is derived from them stays in the cache
_PARTS_ON_A_DEVICE = 2  # which keeps that to the size of one more matrix


def count_twins(engine: Engine, matrix: Square) -> Row:
    """For each column behind a Gram matrix, how many are nearly multiples of it, itself included.

    Twins round alike, so their errors add up where those of other columns cancel.
    """
    xp, size = engine.xp, matrix.shape[-1]
    squares = xp.linalg.diagonal(matrix)[..., None, :]
    lengths = xp.sqrt(xp.where(squares > 0, squares, xp.inf))
    shortened, counts = _TWIN_CORRELATION * lengths.mT, engine.zeros(squares.shape)
    for span in spans(size, _ROWS_AT_ONCE if engine.on_host else -(-size // _PARTS_ON_A_DEVICE)):
        are_twins = abs(matrix[..., span, :]) > shortened[..., span, :] * lengths
        counts += engine.cast(xp.count_nonzero(are_twins, axis=-2, keepdims=True), engine.wide)
    return engine.at_least(counts, 1.0)


def spread(engine: Engine, vectors: Rows, diagonal: Row) -> Column:
    return engine.products.dot(vectors * vectors, diagonal.mT)


def leading_diagonal(engine: Engine, pairs: Eigenpairs) -> Row:
    """The part of a matrix's diagonal that comes from these leading pairs.

    The rest is below the last of their values, so it adds less than that to any spread.
    """
    return engine.products.dot(abs(pairs.values.mT), pairs.vectors * pairs.vectors)


def rounding_error(engine: Engine, vectors: Rows, diagonal: Row, level: float) -> Column:
    """A bound for the eigenvalues of `vectors`. Only data with few distinct values near it."""
    return level * spread(engine, vectors, diagonal)


def hidden_error(
    engine: Engine, values: Column, vectors: Rows, k: int, diagonal: Row, level: float
) -> Column:
    """How far a direction that is left out may in truth exceed each of the first `k` eigenvalues.

    Rounding may have shrunk a direction in large columns until it fell behind one in small columns.
    Each of the next few pairs may in truth reach its value plus its rounding error. The last of
    them stands for all that follow it, and is given the largest error that any of those can have.
    """
    xp, last = engine.xp, min(k + SPARE, values.shape[-2]) - 1
    if last < k:  # nothing is left out
        return xp.zeros_like(values)
    errors = [
        rounding_error(engine, vectors[..., k:last, :], diagonal, level),
        level * largest_spread_outside(engine, vectors[..., :last, :], diagonal),
    ]
    reach = values[..., k : last + 1, :] + xp.concat(errors, axis=-2)
    return engine.at_least(xp.max(reach, axis=-2, keepdims=True) - values[..., :k, :], 0.0)


def largest_spread_outside(engine: Engine, vectors: Rows, diagonal: Row) -> Column:
    """A bound on the spread of any unit vector that is orthogonal to the orthonormal `vectors`.

    Its squared entries add up to 1, and each is at most what `vectors` leave free of its column.
    The spread is largest if they fill the columns in the order of their size.
    """
    xp = engine.xp
    free = abs(1 - xp.sum(vectors**2, axis=-2, keepdims=True))
    order = xp.argsort(-diagonal, axis=-1)
    free, diagonal = (xp.take_along_axis(row, order, axis=-1) for row in (free, diagonal))
    unspent = engine.at_least(1 - (xp.cumulative_sum(free, axis=-1) - free), 0.0)
    return engine.products.dot(xp.minimum(free, unspent), diagonal.mT)


def measured_error(
    engine: Engine,
    miss: Callable[[Rows], Rows],
    vectors: Rows,
    bounds: Column,
    rng: np.random.Generator,
) -> Column:
    """In place of `rounding_error`, from one thin pass over the data.

    `miss` gives the product of some rows with the data, less their product with a rounded matrix.
    Between these vectors, and in units of their `bounds`, the matrix has some error F. No
    eigenvalue moves by much more than the norm of its row of F, which random probes estimate.
    """
    products, scaled = engine.products, vectors / bounds**0.5
    mixtures = engine.normal((*vectors.shape[:-2], _PROBES, vectors.shape[-2]), rng)
    misses = miss(products.dot(mixtures, scaled))
    norms = products.row_norms(products.dot(scaled, misses.mT)) / _PROBES**0.5
    return _PROBE_SHORTFALL * norms * bounds
