"""The Rayleigh–Ritz procedure (Parlett, 1998, chapter 11), from the data and not from C = XᵀX.

Let the orthonormal rows V be near the principal components. The columns of X·Vᵀ are then nearly
uncorrelated, so nothing cancels in their Gram matrix H = V·C·Vᵀ. Even its small eigenvalues are as
accurate as an SVD of X would give them, and its eigenvectors W turn V into better components W·V.
"""

from typing import NamedTuple, Protocol

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.graded import graded_eigh
from anypca._solve.operators import Data

# Each round starts from less correlated scores, and so has less error. Few data need a second one.
_MOST_ROUNDS = 3
# Leaving settled vectors out of H takes a second product, for their coupling with the others. That
# is less work than one product with all vectors only if this share of them is settled.
_WORTH_LEAVING_OUT = 1 / 3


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
    engine, values, basis = data.engine, spectrum.values, spectrum.vectors
    if settled.length < _WORTH_LEAVING_OUT * spectrum.length:
        settled = settled.leading(0)
    for _ in range(_MOST_ROUNDS):
        if settled.length:
            matrix, diagonal, _ = project(data, basis, values[..., : settled.length, :])
        else:
            matrix = data.scores_gram(basis)
            diagonal = abs(engine.xp.linalg.diagonal(matrix))[..., None, :]
        values, rotation = graded_eigh(engine, matrix, rule.resolution)
        basis = engine.products.matmul(rotation, basis)
        errors = _errors(engine, rule, matrix, diagonal, values, rotation, settled)
        pairs = Eigenpairs(values, basis, *errors).leading(rule.wanted(values))
        if rule.count_accurate(pairs) == pairs.length:
            break
    return pairs


def refine_leading(
    data: Data, rule: Rule, leading: Eigenpairs, settled: Eigenpairs, ceiling: Column
) -> Eigenpairs:
    """All `leading` pairs, refined in their own span. No variance outside it exceeds `ceiling`.

    If the part R of V·C lies outside the span, then a true value exceeds its Ritz value θ by at
    most ‖R‖² / (θ − ceiling) (Parlett, 1998, chapter 11).
    """
    engine, xp, count = data.engine, data.engine.xp, settled.length
    matmul, row_norms = engine.products.matmul, engine.products.row_norms
    matrix, diagonal, products = project(data, leading.vectors, settled.values)
    values, rotation = graded_eigh(engine, matrix, rule.resolution)
    errors, residuals = _errors(engine, rule, matrix, diagonal, values, rotation, settled)

    outside = products - matmul(matrix[..., count:, :], leading.vectors)
    leaks, gaps = row_norms(matmul(rotation[..., count:], outside)), values - ceiling
    rises = xp.where(gaps > 0, xp.sum(leaks**2, axis=-2, keepdims=True) / gaps, xp.inf)
    return Eigenpairs(values, matmul(rotation, leading.vectors), errors + rises, residuals + leaks)


def _errors(
    engine: Engine,
    rule: Rule,
    matrix: Square,
    diagonal: Row,
    values: Column,
    rotation: Rows,
    settled: Eigenpairs,
) -> tuple[Column, Column]:
    """Of each eigenpair of H, the error of its value and its residual."""
    products, xp = engine.products, engine.xp
    values, rows = values[..., settled.length :, :], rotation[..., settled.length :, :]
    errors = rule.refined_error(values, rows, diagonal)
    residuals = products.row_norms(products.matmul(rows, matrix) - values * rows)
    errors = xp.concat([settled.error, errors], axis=-2)
    return errors, xp.concat([settled.residual, residuals], axis=-2)
