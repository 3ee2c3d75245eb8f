"""Subspace iteration with Chebyshev filters, for the leading eigenpairs of a matrix at hand.

Rutishauser (1970); in this form, Zhou, Saad, Tiago and Chelikowsky (2006). A block of vectors is
multiplied by a polynomial of the matrix that is small on the unwanted eigenvalues and grows fast
above them, and is then made orthonormal again. After some rounds of that, the Rayleigh–Ritz
procedure gives the best eigenpairs in the span of the block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anypca._backend import Rows, Scalar, Square
from anypca._linalg import Engine
from anypca._linalg.orthonormal import cholesky_qr
from anypca._linalg.ritz import RitzPairs, rayleigh_ritz


class Filter(NamedTuple):
    """`rounds` times, the Chebyshev polynomial of this `degree` for the interval [0, `edge`]."""

    edge: Scalar
    degree: int  # at least 2
    rounds: int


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
    # After three power steps, the Rayleigh quotient of the block's last row is an estimate of the
    # largest unwanted eigenvalue.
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
    """With M = 4·matrix/edge − 2·I: p₀ = 2·I, p₁ = M and pⱼ = pⱼ₋₁·M − pⱼ₋₂, so pⱼ = 2·Tⱼ(M/2)."""
    products, mapped = engine.products, matrix / (polynomial.edge / 4)
    mapped -= 2 * engine.eye(matrix.shape[-1])
    for _ in range(polynomial.rounds):
        before = products.matmul(basis, mapped)
        latest = products.dot_less(before, mapped, basis, 2)
        for _ in range(polynomial.degree - 2):
            before, latest = latest, products.dot_less(latest, mapped, before, 1)
        basis = cholesky_qr(engine, latest)
    return basis
