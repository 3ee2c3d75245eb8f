"""How eigenpairs follow a small change dC of their symmetric matrix (Magnus, 1985).

    dλᵢ = vᵢᵀ·dC·vᵢ        dvᵢ = Σⱼ vⱼ (vⱼᵀ·dC·vᵢ) / (λᵢ − λⱼ)

Only kept components i appear, so ties among discarded ones do no harm, and the solver itself is
never differentiated.
"""

from anypca._backend import Array, Column, Rows
from anypca._linalg import Engine


def first_order(
    engine: Engine, values: Column, vectors: Rows, products: Rows, tie: Column
) -> tuple[Column, Rows]:
    """Functions of C that have the derivatives of its first k eigenvalues and eigenvectors.

    Args:
        engine: One through whose arithmetic gradients flow.
        values: The eigenvalues of C. Any that are left out are 0.
        vectors: Their eigenvectors, as constants.
        products: vᵢᵀ·C for the first k vectors, as a function of C.
        tie: For each of those, the gap up to which another eigenvalue counts as equal. Within a
            tie the vectors are arbitrary, and only their span has a derivative.
    """
    xp, dot, (k, d) = engine.xp, engine.products.dot, products.shape[-2:]
    kept = values[..., :k, :]

    def inverse(gaps: Array) -> Array:
        return 1 / xp.where(abs(gaps) > tie, gaps, xp.inf)

    overlaps = dot(products, vectors.mT)
    turns = dot(overlaps * inverse(kept - values.mT), vectors)
    if vectors.shape[-2] < d:  # towards the directions that have the eigenvalue 0
        turns = turns + (products - dot(overlaps, vectors)) * inverse(kept)
    return xp.linalg.diagonal(overlaps[..., :k])[..., None], turns
