"""The Rayleigh–Ritz procedure (Parlett, 1998, chapter 11), from the data and not from C = XᵀX.

Let the orthonormal rows V be near the principal components. The columns of X·Vᵀ are then nearly
uncorrelated, so nothing cancels in their Gram matrix H = V·C·Vᵀ. Even its small eigenvalues are as
accurate as an SVD of X would give them, and its eigenvectors W turn V into better components W·V.
"""

from typing import NamedTuple, Protocol

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs
from anypca._linalg.graded import graded_eigh
from anypca._solvers.operators import Data

# Each round starts from less correlated scores, and rounds less. Few data need a second one.
_MOST_ROUNDS = 3


class Rule(Protocol):
    @property
    def resolution(self) -> float:
        """The least standard deviation that matters, relative to the largest."""

    def wanted(self, values: Column) -> int:
        """How many of these leading eigenvalues are wanted."""

    def refined_error(self, values: Column, rotation: Rows, squares: Row) -> Column:
        """How far the rounding in H moves each of its eigenvalues."""

    def count_accurate(self, pairs: Eigenpairs) -> int:
        """How many of the pairs, from the first, will do."""


class Projection(NamedTuple):
    values: Column  # the eigenvalues of H
    rotation: Square  # W
    squares: Row  # the diagonal of H, or 0 where it was known and did not have to be multiplied
    products: Rows  # V·C, for the rows that were multiplied


def project(data: Data, basis: Rows, known: Column, resolution: float) -> Projection:
    """Decompose H. The first rows of `basis` are eigenvectors already, with the values `known`."""
    engine, xp, count = data.engine, data.engine.xp, known.shape[-2]
    products, small = data.restrict(basis[..., count:, :])
    coupling = engine.products.matmul(products, basis[..., :count, :].mT)
    above = xp.concat([known * engine.eye(count), coupling.mT], axis=-1)
    below = xp.concat([coupling, small], axis=-1)
    values, rotation = graded_eigh(engine, xp.concat([above, below], axis=-2), resolution)
    squares = xp.concat([0 * known.mT, abs(xp.linalg.diagonal(small))[..., None, :]], axis=-1)
    return Projection(values, rotation, squares, products)


def refine(data: Data, rule: Rule, spectrum: Eigenpairs, settled: Eigenpairs) -> Eigenpairs:
    """The wanted pairs, from a rough but whole `spectrum` whose first pairs are `settled`."""
    engine, xp, count = data.engine, data.engine.xp, settled.length
    values, basis = spectrum.values, spectrum.vectors
    for _ in range(_MOST_ROUNDS):
        values, rotation, squares, _ = project(data, basis, values[..., :count, :], rule.resolution)
        basis = engine.products.matmul(rotation, basis)
        refined = rule.refined_error(values[..., count:, :], rotation[..., count:, :], squares)
        errors = xp.concat([settled.error, refined], axis=-2)
        residuals = xp.zeros_like(values) + EIGH_ROUNDING * values[..., :1, :]
        pairs = Eigenpairs(values, basis, errors, residuals).leading(rule.wanted(values))
        if rule.count_accurate(pairs) == pairs.length:
            break
    return pairs
