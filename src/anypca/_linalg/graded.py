"""Gram matrices whose entries are accurate relative to their own row and column.

Demmel and Veselić (1992) show that such a matrix determines even its small eigenvalues.
"""

import numpy as np

from anypca._backend import Column, HostArray, Rows, Square
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import HOST

# A trace of an eigenvector shows in residuals in proportion to its value. It matters if that is
# above this share of the largest, and only in vectors whose values are as much smaller again.
_LARGE = 1 / 100
# A wanted diagonal entry below this share of the largest suggests that the rounding of a plain
# decomposition, which is in proportion to the largest eigenvalue, will be too coarse.
_GRADED = 1e-4
_QUICK_SIZE = 256  # up to which all pairs cost less than a pass that refines a few
_SECOND_ORDER_SAFETY = 2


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


def gains_from_quotients(engine: Engine, gram: Square, count: int) -> bool:
    """Whether the first `count` pairs of `gram` are better taken from `by_quotients`."""
    if not (engine.on_host and gram.ndim == 2 and len(gram) <= max(_QUICK_SIZE, 2 * count)):
        return False
    diagonal = sorted(gram.diagonal().tolist())
    return diagonal[-count] < _GRADED * diagonal[-1]


def by_quotients(gram: HostArray) -> Eigenpairs:
    """All pairs from a plain decomposition, with Rayleigh quotients as their values.

    Those are off only in the second order, by what the vectors leave beside the diagonal of
    V·gram·Vᵀ. A column of zeros is an exact pair, and is kept from the rounding of the others.
    """
    size, (kept,) = len(gram), gram.diagonal().nonzero()
    if len(kept) == size:
        vectors = HOST.decompose.eigh(gram)[1]
    else:
        vectors = np.zeros((size, size))
        vectors[: len(kept), kept] = HOST.decompose.eigh(gram[kept][:, kept])[1]
        vectors[range(len(kept), size), gram.diagonal() == 0] = 1
    rotated = HOST.products.matmul(HOST.products.matmul(vectors, gram), vectors.T)
    values = rotated.diagonal().copy()
    np.fill_diagonal(rotated, 0)
    # A coupling c moves two values that are g apart by at most c²/g, and never by more than c.
    couplings = abs(rotated)
    shifts = np.fmin(couplings, couplings * couplings / abs(values - values[:, None]))
    order = np.argsort(-values, kind="stable")
    values, errors = values[order, None], _SECOND_ORDER_SAFETY * shifts.sum(axis=1)[order, None]
    return Eigenpairs(values, vectors[order], errors, np.full((size, 1), EIGH_ROUNDING * values[0]))
