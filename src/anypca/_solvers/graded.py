"""Gram matrices whose entries are accurate relative to their own row and column.

Demmel and Veselić (1992) show that such a matrix determines even its small eigenvalues.
"""

from anypca._accuracy.contract import Contract
from anypca._backend import Array
from anypca._linalg import Engine
from anypca._solvers.problem import TINY

# The error of an eigenvalue from `Engine.eigh`, relative to the largest.
EIGH_ROUNDING = 10 * 2.0**-52


def graded_eigh(engine: Engine, gram: Array, contract: Contract) -> tuple[Array, Array]:
    """Eigenvalues and vectors whose square roots are as accurate as an SVD would give them."""
    if contract.null_level(1.0) / 100 > EIGH_ROUNDING:
        return engine.decompose.eigh(gram)
    xp = engine.xp
    squares = abs(xp.linalg.diagonal(gram))[..., None, :]
    top = engine.at_least(xp.max(squares, axis=-1, keepdims=True), TINY)
    norms = xp.sqrt(squares + contract.eps**2 * top)  # smaller entries are rounding noise
    values, vectors = engine.decompose.eigh(gram / norms / norms.mT)
    root = xp.sqrt(engine.at_least(values, 0.0)) * vectors * norms  # rootᵀ·root = gram
    deviations, vectors = engine.decompose.svd(root)
    return deviations**2, vectors
