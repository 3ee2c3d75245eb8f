"""Principal components as the eigenvectors of the covariance matrix C = XᵀX (Hotelling, 1933).

Forming C squares the condition number, so its small eigenvalues may be less accurate than X allows.
If any that is wanted falls short, the data are multiplied again to refine it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Protocol

from anypca._backend import Array, Row, Square
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs, all_eigenpairs
from anypca._solvers import costs, refinement
from anypca._solvers.lanczos import GaveUp, Operator, lanczos
from anypca._solvers.operators import Data
from anypca._solvers.problem import Request


class Rule(refinement.Rule, Protocol):
    def assess_covariance(
        self, matrix: Square, squares: Row, spectrum: Eigenpairs
    ) -> tuple[Eigenpairs, int]:
        """The wanted pairs with their errors, and how many of them, from the first, will do."""


def solve(data: Data, rule: Rule, decompose: Callable[[Square], Eigenpairs]) -> Eigenpairs:
    """`decompose` gives at least the wanted eigenpairs of a matrix."""
    matrix, squares = data.covariance()
    spectrum = decompose(matrix)
    pairs, accurate = rule.assess_covariance(matrix, squares, spectrum)
    if accurate == pairs.length:
        return pairs
    if spectrum.length < data.size:
        spectrum = all_eigenpairs(data.engine, matrix)
    return refinement.refine(data, rule, spectrum, settled=pairs.leading(accurate))


# Kernel PCA calls what follows, until it moves to `_pca/leading.py`.
_FEW_FEATURES = 64


def leading_eigenpairs(engine: Engine, matrix: Array, request: Request) -> Eigenpairs:
    """At least the wanted eigenpairs of a symmetric matrix, by the cheaper of two methods."""
    *batch, size, _ = matrix.shape
    if size <= _FEW_FEATURES:
        return _decompose(engine, matrix)
    k = request.count
    if request.variance is not None:  # Cauchy–Schwarz: no fewer values can add up to it
        squares = float(engine.xp.sum(engine.products.row_norms(matrix) ** 2))
        k = min(k, int(4 * request.variance**2 / max(squares, 1e-300)) + 1)
    full, iterative = costs.leading_eigenpairs(
        engine, size, k, request.contract.residual, prod(batch)
    )
    if iterative < 0.7 * full:
        operator = Operator(
            engine,
            lambda vectors: engine.products.matmul(vectors, matrix),
            size,
            tuple(batch),
            lambda width: prod(batch) * costs.matrix_step(engine, size, width),
            engine.eps(engine.wide),
        )
        with suppress(GaveUp):
            # Leave most of the allowed error to the rounding in the matrix.
            pairs, _ = lanczos(operator, replace(request, budget=full), margin=0.25)
            return pairs._replace(error=pairs.error + 10 * operator.eps * pairs.values[..., :1, :])
    return _decompose(engine, matrix)


def _decompose(engine: Engine, matrix: Array) -> Eigenpairs:
    values, vectors = engine.decompose.eigh(matrix)
    rounding = 0 * values + EIGH_ROUNDING * values[..., :1, :]
    return Eigenpairs(values, vectors, rounding, rounding)
