"""Gram matrices whose entries are accurate relative to their own row and column.

Demmel and Veselić (1992) show that such a matrix determines even its small eigenvalues.
"""

from anypca._backend import Column, Rows, Square
from anypca._linalg.eigenpairs import EIGH_ROUNDING
from anypca._linalg.engine import Engine

# A trace of an eigenvector shows in residuals in proportion to its value. It matters if that is
# above this share of the largest, and only in vectors whose values are as much smaller again.
_LARGE = 1 / 100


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
    return deviations**2, _without_traces(engine, gram, deviations**2, vectors)


def _without_traces(engine: Engine, gram: Square, values: Column, vectors: Rows) -> Rows:
    """Clear the small eigenvectors of the traces of the large ones, some tens of ε in all.

    If v holds a trace t of the eigenvector w, then v·gram·wᵀ is t times the eigenvalue of w.
    """
    xp, matmul, top = engine.xp, engine.products.matmul, values[..., :1, :]
    inverses = 1 / xp.where(values > _LARGE * top, values, xp.inf)
    traces = matmul(matmul(vectors, gram), vectors.mT) * inverses.mT
    return vectors - matmul(xp.where(values < _LARGE**2 * top, traces, 0.0), vectors)
