"""The Rayleigh–Ritz procedure: the best eigenpairs within a span (Parlett, 1998, chapter 11).

Let the orthonormal rows V be near the principal components. The columns of X·Vᵀ are then nearly
uncorrelated, so nothing cancels in their Gram matrix H = V·C·Vᵀ. Its entries are accurate relative
to their own row and column, and such a graded matrix determines even its small eigenvalues (Demmel
and Veselić, 1992). Its eigenvectors W turn V into better components W·V.
"""

from typing import NamedTuple

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.complex import adjoint, real
from anypca._linalg.orthonormal import project_out
from anypca._solve.judge import STABLE_ROUNDING

# A trace of an eigenvector shows in residuals in proportion to its value. It matters if that is
# above this share of the largest, and only in vectors whose values are as much smaller again.
_LARGE = 1 / 100
_SECOND_ORDER_SAFETY = 2


class Refined(NamedTuple):
    values: Column
    vectors: Rows
    rotation: Square  # W
    squares: Row  # the diagonal of H, or 0 where that was not multiplied
    residuals: Column  # within the span
    leaks: Column  # the residuals' parts outside it


def refine(
    eps: float, engine: Engine, basis: Rows, known: Column, gram: Square, products: Rows = None
) -> Refined:
    """The pairs in the span of `basis`, as accurate as an SVD at the precision `eps`.

    The first rows of `basis` are eigenvectors already, with the values `known`. `gram` and
    `products` are V·C·Vᵀ and V·C for the others. The products are needed unless nothing is known
    and the basis is complete.
    """
    xp, matmul, count = engine.xp, engine.products.matmul, known.shape[-2]
    matrix, squares = gram, abs(xp.linalg.diagonal(gram))[..., None, :]
    if count:
        coupling = matmul(products, adjoint(basis[..., :count, :]))
        above = xp.concat([known * engine.eye(count), adjoint(coupling)], axis=-1)
        matrix = xp.concat([above, xp.concat([coupling, gram], axis=-1)], axis=-2)
        squares = xp.concat([0 * known.mT, squares], axis=-1)

    values, rotation = _graded_eigh(engine, matrix, eps)
    residuals = engine.products.row_norms(matmul(rotation, matrix) - values * rotation)
    leaks = xp.zeros_like(values)
    if products is not None and basis.shape[-2] < basis.shape[-1]:
        outside = project_out(engine, products, basis)
        leaks = engine.products.row_norms(matmul(rotation[..., count:], outside))
    return Refined(values, matmul(rotation, basis), rotation, squares, residuals, leaks)


def _graded_eigh(engine: Engine, gram: Square, eps: float) -> tuple[Column, Rows]:
    if eps**2 > STABLE_ROUNDING * engine.eps(engine.wide):  # `eigh` resolves all that the SVD does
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
    traces = matmul(matmul(vectors, gram), adjoint(vectors)) * inverses.mT
    return vectors - matmul(xp.where(values < _LARGE**2 * top, traces, 0.0), vectors)


def by_quotients(engine: Engine, gram: Square) -> tuple[Column, Rows, Column]:
    """All pairs of a graded matrix, with Rayleigh quotients as their values, and their errors.

    Quotients are off only in the second order, by what the vectors leave beside the diagonal of
    V·gram·Vᵀ. So they resolve values that the rounding of `eigh` would blur.
    """
    xp, matmul, size = engine.xp, engine.products.matmul, gram.shape[-1]
    # A column of zeros is an exact pair. With the columns in descending order it comes last, where
    # LAPACK keeps it from the rounding of the others.
    columns = xp.argsort(-real(xp.linalg.diagonal(gram)))
    gram = xp.take(xp.take(gram, columns, axis=0), columns, axis=1)
    vectors = engine.decompose.eigh(gram)[1]
    rotated = matmul(matmul(vectors, gram), adjoint(vectors))
    values = real(xp.linalg.diagonal(rotated))[:, None]

    # A coupling c moves two values that are g apart by at most c²/g, and never by more than c.
    couplings, gaps = abs(rotated) * (1 - engine.eye(size)), abs(values - values.mT)
    shifts = couplings * xp.where(couplings < gaps, couplings / gaps, 1.0)
    errors = _SECOND_ORDER_SAFETY * xp.sum(shifts, axis=-1, keepdims=True)
    order, vectors = xp.argsort(-values[:, 0]), xp.take(vectors, xp.argsort(columns), axis=1)
    values, vectors, errors = (xp.take(each, order, axis=0) for each in (values, vectors, errors))
    return values, vectors, errors
