"""Subspace iteration with Chebyshev filters, for the leading eigenpairs of a matrix at hand.

Rutishauser (1970); in this form, Zhou, Saad, Tiago and Chelikowsky (2006). A block of vectors is
multiplied by a polynomial of the matrix that is small on the unwanted eigenvalues and grows fast
above them, and is then made orthonormal again. No step depends on a result, so a device can run
many without waiting. The eigenpairs are then the best ones in the span of the block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows, Scalar, Square
from anypca._linalg import HOST, Engine
from anypca._linalg.eigenpairs import HOST_EIGH_SIZE
from anypca._linalg.orthonormal import cholesky_qr
from anypca._linalg.transfer import to_host

# A basis whose Gram matrix is farther than this from the identity has lost a direction.
_FAR_FROM_ORTHONORMAL = 1e-3


class Filter(NamedTuple):
    """`rounds` times, the Chebyshev polynomial of this `degree` for the interval [0, `edge`]."""

    edge: Scalar
    degree: int
    rounds: int


class RitzPairs(NamedTuple):
    """All values of a subspace, with the vectors and residuals of the first few. On the host."""

    values: HostArray
    vectors: HostArray
    residuals: HostArray


class LostRank(ArithmeticError):
    """The block has become dependent, as the matrix has too few eigenvalues of any size."""


def solve(
    engine: Engine,
    matrix: Square,
    width: int,
    count: int,
    first_rounds: int,
    next_filter: Callable[[RitzPairs], Filter | None],
    rng: np.random.Generator,
) -> RitzPairs:
    """`count` pairs from a block of this `width`. It stops when `next_filter` gives None."""
    product = engine.products.matmul
    # Plain powers of the matrix sort the block enough for its last row to show where it ends.
    basis = engine.normal((*matrix.shape[:-2], width, matrix.shape[-1]), rng)
    basis = cholesky_qr(engine, product(basis, matrix))
    basis = cholesky_qr(engine, product(product(basis, matrix), matrix))
    last = basis[..., -1:, :]
    polynomial: Filter | None = Filter(last @ matrix @ last.mT, 2, first_rounds)
    while polynomial is not None:
        basis = filtered(engine, matrix, basis, polynomial)
        pairs = rayleigh_ritz(engine, basis, product(basis, matrix), count)
        polynomial = next_filter(pairs)
    return pairs


def filtered(engine: Engine, matrix: Square, basis: Rows, polynomial: Filter) -> Rows:
    """With M = 4·matrix/edge − 2·I, the polynomials pⱼ = 2·Tⱼ are 2, M, and pⱼ₋₁·M − pⱼ₋₂."""
    products, mapped = engine.products, matrix / (polynomial.edge / 4)
    mapped -= 2 * engine.eye(matrix.shape[-1])
    for _ in range(polynomial.rounds):
        before, factor, latest = basis, 2, products.matmul(basis, mapped)
        for _ in range(polynomial.degree - 1):
            before, factor, latest = latest, 1, products.dot_less(latest, mapped, before, factor)
        basis = cholesky_qr(engine, latest)
    return basis


def rayleigh_ritz(engine: Engine, basis: Rows, products: Rows, count: int) -> RitzPairs:
    """The best pairs in the span of a nearly orthonormal `basis` Q, given the `products` Q·C."""
    gram, projected = basis @ basis.mT, products @ basis.mT
    if basis.shape[-2] <= HOST_EIGH_SIZE:
        basis, products, gram, projected = to_host(engine, basis, products, gram, projected)
        engine = HOST
    xp = engine.xp
    if not xp.max(abs(gram - engine.eye(gram.shape[-1]))) < _FAR_FROM_ORTHONORMAL:
        raise LostRank
    projected = (projected + projected.mT) / 2
    inverse = engine.decompose.inverse_cholesky(gram)
    values, rotation = engine.decompose.eigh(inverse @ projected @ inverse.mT)
    rotation = rotation[..., :count, :] @ inverse
    vectors = rotation @ basis
    residuals = engine.products.row_norms(rotation @ products - values[..., :count, :] * vectors)
    return RitzPairs(*to_host(engine, values, vectors, residuals))
