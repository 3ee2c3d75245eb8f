"""The Rayleigh–Ritz procedure (Parlett, 1998, chapter 11), from the data and not from C = XᵀX.

Let the orthonormal rows V be near the principal components. The columns of X·Vᵀ are then nearly
uncorrelated, so nothing cancels in their Gram matrix H = V·C·Vᵀ. Even its small eigenvalues are as
accurate as an SVD of X would give them, and its eigenvectors W turn V into better components W·V.
"""

from typing import NamedTuple, Protocol

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.graded import graded_eigh
from anypca._solvers.operators import Data

# Each round starts from less correlated scores, and so has less error. Few data need a second one.
_MOST_ROUNDS = 3


class Rule(Protocol):
    @property
    def resolution(self) -> float:
        """The least standard deviation that matters, relative to the largest."""

    def wanted(self, values: Column) -> int:
        """How many of these leading eigenvalues are wanted."""

    def refined_error(self, values: Column, rotation: Rows, diagonal: Row) -> Column:
        """How far the rounding in H moves each of its eigenvalues."""

    def count_accurate(self, pairs: Eigenpairs) -> int:
        """How many of the pairs, from the first, will do."""


class Projection(NamedTuple):
    matrix: Square  # H
    diagonal: Row  # of H, or 0 where that was known and did not have to be multiplied
    products: Rows  # V·C, for the rows that were multiplied


def project(data: Data, basis: Rows, known: Column) -> Projection:
    """Form H. The first rows of `basis` are eigenvectors already, with the values `known`."""
    engine, xp, count = data.engine, data.engine.xp, known.shape[-2]
    products, small = data.restrict(basis[..., count:, :])
    coupling = engine.products.matmul(products, basis[..., :count, :].mT)
    above = xp.concat([known * engine.eye(count), coupling.mT], axis=-1)
    below = xp.concat([coupling, small], axis=-1)
    diagonal = xp.concat([0 * known.mT, abs(xp.linalg.diagonal(small))[..., None, :]], axis=-1)
    return Projection(xp.concat([above, below], axis=-2), diagonal, products)


def refine(data: Data, rule: Rule, spectrum: Eigenpairs, settled: Eigenpairs) -> Eigenpairs:
    """The wanted pairs, from a rough but whole `spectrum` whose first pairs are `settled`."""
    engine, matmul, count = data.engine, data.engine.products.matmul, settled.length
    values, basis = spectrum.values, spectrum.vectors
    for _ in range(_MOST_ROUNDS):
        matrix, diagonal, _ = project(data, basis, values[..., :count, :])
        values, rotation = graded_eigh(engine, matrix, rule.resolution)
        basis = matmul(rotation, basis)

        k = rule.wanted(values)
        new = slice(count, max(k, count))
        new_values, new_rows = values[..., new, :], rotation[..., new, :]
        errors = rule.refined_error(new_values, new_rows, diagonal)
        residuals = engine.products.row_norms(matmul(new_rows, matrix) - new_values * new_rows)
        errors = engine.xp.concat([settled.error, errors], axis=-2)
        residuals = engine.xp.concat([settled.residual, residuals], axis=-2)
        pairs = Eigenpairs(values, basis, errors, residuals).leading(k)
        if rule.count_accurate(pairs) == k:
            break
    return pairs
