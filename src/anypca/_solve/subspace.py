"""Subspace iteration with Chebyshev filters, for the leading eigenpairs of a stored matrix.

Rutishauser (1970); in this form, Zhou, Saad, Tiago and Chelikowsky (2006). A block of vectors is
multiplied by a polynomial of the matrix that is small on the unwanted eigenvalues and grows fast
above them, and is then made orthonormal again. After some rounds of that, the Rayleigh–Ritz
procedure gives the best eigenpairs in the span of the block. No step here reads a value.
"""

from typing import NamedTuple

from anypca._backend import Column, Rows, Scalar, Square
from anypca._linalg import Engine
from anypca._linalg.orthonormal import cholesky_qr

# A basis whose Gram matrix is farther than this from the identity has lost a direction.
_FAR_FROM_ORTHONORMAL = 1e-3


class Filter(NamedTuple):
    """`rounds` times, the Chebyshev polynomial of this `degree` for the interval [0, `edge`]."""

    edge: Scalar
    degree: int  # at least 2
    rounds: int


def start(engine: Engine, matrix: Square, random: Rows) -> tuple[Rows, Scalar]:
    """A basis from three power steps, and an estimate of the largest eigenvalue outside it."""
    product = engine.products.matmul
    basis = cholesky_qr(engine, product(random, matrix))
    basis = cholesky_qr(engine, product(product(basis, matrix), matrix))
    last = basis[..., -1:, :]
    return basis, last @ matrix @ last.mT


def filtered(engine: Engine, matrix: Square, basis: Rows, polynomial: Filter) -> Rows:
    """With M = 4·matrix/edge − 2·I: p₀ = 2·I, p₁ = M and pⱼ = pⱼ₋₁·M − pⱼ₋₂, so pⱼ = 2·Tⱼ(M/2)."""
    products, mapped = engine.products, matrix / (polynomial.edge / 4)
    identity = engine.eye(matrix.shape[-1])
    identity *= 2  # in place, as a card may have room for only four such matrices
    mapped -= identity
    for _ in range(polynomial.rounds):
        before = products.matmul(basis, mapped)
        latest = products.dot_less(before, mapped, basis, 2, overwrite=True)
        for _ in range(polynomial.degree - 2):
            before, latest = latest, products.dot_less(latest, mapped, before, 1, overwrite=True)
        basis = cholesky_qr(engine, latest)
    return basis


def ritz_pairs(
    engine: Engine, basis: Rows, products: Rows, gram: Square, projected: Square
) -> tuple[Column, Rows, Column]:
    """Values, vectors and residuals from a nearly orthonormal `basis` Q, Q·C, Q·Qᵀ and Q·C·Qᵀ.

    The values are 0 if the basis has become dependent, as it does on a matrix of lower rank.
    """
    xp, identity = engine.xp, engine.eye(basis.shape[-2])
    is_sound = xp.max(abs(gram - identity), axis=(-2, -1), keepdims=True) < _FAR_FROM_ORTHONORMAL
    inverse = engine.decompose.inverse_cholesky(xp.where(is_sound, gram, identity))
    projected = inverse @ xp.where(is_sound, projected, 0.0) @ inverse.mT
    values, rotation = engine.decompose.eigh((projected + projected.mT) / 2)
    rotation = rotation @ inverse
    vectors = rotation @ basis
    return values, vectors, engine.products.row_norms(rotation @ products - values * vectors)
