"""Gram matrices whose entries are accurate relative to their own row and column.

Demmel and Veselić (1992) show that such a matrix determines even its small eigenvalues.
"""

from anypca._backend import Column, Rows, Square
from anypca._linalg.eigenpairs import EIGH_ROUNDING
from anypca._linalg.engine import Engine


def graded_eigh(engine: Engine, gram: Square, eps: float) -> tuple[Column, Rows]:
    """The eigenpairs of `gram` = AᵀA, as accurate as an SVD of A at the precision `eps`."""
    if eps**2 > EIGH_ROUNDING:  # a plain decomposition resolves all that A does
        return engine.decompose.eigh(gram)
    xp = engine.xp
    squares = abs(xp.linalg.diagonal(gram))[..., None, :]
    # A column that is shorter than `eps` times the longest is rounding noise, and is not magnified.
    norms = xp.sqrt(squares + eps**2 * xp.max(squares, axis=-1, keepdims=True))
    norms = xp.where(norms > 0, norms, 1.0)
    values, vectors = engine.decompose.eigh(gram / norms / norms.mT)
    root = xp.sqrt(engine.at_least(values, 0.0)) * vectors * norms  # rootᵀ·root = gram
    deviations, vectors = engine.decompose.svd(root)
    return deviations**2, vectors
