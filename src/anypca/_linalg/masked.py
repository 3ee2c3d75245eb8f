"""A small symmetric matrix for each row, made from the columns that the row has.

The matrices of n rows have the shape (…, k, k, n). With the rows last, a step of an elimination is
one long loop over all of them, where LAPACK would be called n times.
"""

import math
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, HostArray, Rows
from anypca._linalg.engine import Engine
from anypca._linalg.workers import spans

_MOST_ELIMINATED = 24  # the size beyond which LAPACK is faster, though it is called for each row
_TEMPORARIES = 4  # arrays as large as a strip of rows or of their matrices, to keep in the cache
# In rows. Fewer do not repay the outer products, and more only take memory, even on a device.
_SHORTEST_STRIP, _LONGEST_STRIP = 64, 2**14


def strips(engine: Engine, rows: Rows, size: int) -> list[slice]:
    """Spans of `rows` that are short enough to hold a matrix of this `size` for each row."""
    *batch, n, width = rows.shape
    values = _TEMPORARIES * max(width, size * size) * max(int(np.prod(batch)), 1)
    shortest = min(_SHORTEST_STRIP, _TEMPORARIES * engine.block_size // (size * size) + 1)
    return spans(n, min(max(engine.block_size // values, shortest), _LONGEST_STRIP))


def split_gaps(engine: Engine, rows: Rows) -> tuple[Rows, Rows]:
    """The rows with 0 for NaN, and a mask of their dtype that is 1 where they have a value."""
    xp = engine.xp
    has_value = rows == rows
    mask = engine.cast(has_value, rows.dtype)
    if not engine.on_host:
        return xp.where(has_value, rows, 0.0), mask
    # NumPy's `where` branches on each value, which is slow where the gaps are scattered.
    bits = np.dtype(f"i{rows.itemsize}")
    return (rows.view(bits) * has_value).view(rows.dtype), mask


def masked_products(engine: Engine, left: Rows, right: Rows, mask: Rows) -> Array:
    """L·diag(m)·Rᵀ for each row m of `mask`, with the memory of one more R."""
    rows = (left[..., i : i + 1, :] for i in range(left.shape[-2]))
    return engine.xp.stack([engine.products.dot(row * right, mask.mT) for row in rows], axis=-3)


def masked_grams(engine: Engine, vectors: Rows, mask: Rows) -> Array:
    """V·diag(m)·Vᵀ for each row m of `mask`: its product with the outer products of V's columns."""
    xp, (size, width) = engine.xp, vectors.shape[-2:]
    if size * size * width > engine.block_size:  # too many to hold at once
        return masked_products(engine, vectors, vectors, mask)
    first, second, pair = _pairs(engine, size)
    outer = xp.take(vectors, first, axis=-2) * xp.take(vectors, second, axis=-2)
    return Packed(engine, outer, pair).masked_sums(mask)


class Packed(NamedTuple):
    """A triangle of each of some symmetric matrices, which halves the work of adding them."""

    engine: Engine
    triangles: Rows  # a column for each matrix
    places: Array  # for each entry of the square, its row in `triangles`

    @classmethod
    def of(cls, engine: Engine, matrices: Array) -> "Packed":
        xp, size = engine.xp, matrices.shape[0]
        first, second, places = _pairs(engine, size)
        entries = xp.reshape(matrices, (size * size, -1))
        return cls(engine, xp.take(entries, first * size + second, axis=0), places)

    def masked_sums(self, mask: Rows) -> Array:
        """For each row of `mask`, the sum of the matrices times its entries."""
        xp, sums = self.engine.xp, self.engine.products.dot(self.triangles, mask.mT)
        (*batch, _, n), size = sums.shape, math.isqrt(self.places.shape[0])
        return xp.reshape(xp.take(sums, self.places, axis=-2), (*batch, size, size, n))


def _pairs(engine: Engine, size: int) -> tuple[Array, Array, Array]:
    """The two indices of each entry in a triangle, and for each entry of the square its place."""
    first, second = np.nonzero(np.tri(size))
    pair = np.empty((size, size), np.int64)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    return engine.indices(first), engine.indices(second), engine.indices(pair.ravel())


class Factored(NamedTuple):
    """Positive definite matrices M = L·Lᵀ. Vectors are columns, one for each matrix."""

    engine: Engine
    inverse_factors: Array  # L⁻¹

    @classmethod
    def of(cls, engine: Engine, matrices: Array) -> "Factored":
        xp, size = engine.xp, matrices.shape[-2]
        if engine.on_host and size <= _MOST_ELIMINATED:
            return cls(engine, _inverse_factors(matrices))
        matrices = xp.moveaxis(matrices, -1, -3)
        if engine.library.tracks_gradient(matrices):  # they cannot go to the host to be decomposed
            return cls(engine, xp.moveaxis(xp.linalg.inv(xp.linalg.cholesky(matrices)), -3, -1))
        return cls(engine, xp.moveaxis(engine.decompose.inverse_cholesky(matrices), -3, -1))

    def solve(self, vectors: Array) -> Array:
        """M⁻¹·v. A product with `inverses` would spread rounding over the well-determined part."""
        xp, factors = self.engine.xp, self.inverse_factors
        halfway = xp.sum(factors * vectors[..., None, :, :], axis=-2, keepdims=True)
        return xp.sum(factors * halfway, axis=-3)

    def inverses(self) -> Array:
        xp, factors = self.engine.xp, self.inverse_factors
        if self.engine.on_host and factors.shape[-2] <= _MOST_ELIMINATED:
            return np.einsum("...can,...cbn->...abn", factors, factors)
        factors = xp.moveaxis(factors, -1, -3)
        return xp.moveaxis(self.engine.products.dot(factors.mT, factors), -3, -1)

    def log_determinants(self) -> Array:
        xp = self.engine.xp
        diagonals = xp.linalg.diagonal(xp.moveaxis(self.inverse_factors, -1, -3))
        return -2 * xp.sum(xp.log(diagonals), axis=-1)


def _inverse_factors(matrices: HostArray) -> HostArray:
    """L⁻¹ grows by a row at a time, in Banachiewicz's order of the Cholesky decomposition."""
    result = np.zeros(matrices.shape, matrices.dtype)
    for i in range(matrices.shape[-2]):
        known = result[..., :i, :i, :]
        row = np.einsum("...abn,...bn->...an", known, matrices[..., i, :i, :])
        pivot = matrices[..., i, i, :] - np.einsum("...an,...an->...n", row, row)
        result[..., i, i, :] = diagonal = 1 / np.sqrt(pivot)
        row *= -diagonal[..., None, :]
        result[..., i, :i, :] = np.einsum("...an,...abn->...bn", row, known)
    return result
