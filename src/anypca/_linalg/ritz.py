"""The eigenpairs of a matrix within a subspace (Parlett, 1998, chapter 11), with one transfer."""

from typing import NamedTuple

from anypca._backend import HostArray, Rows
from anypca._linalg.eigenpairs import HOST_EIGH_SIZE
from anypca._linalg.engine import Engine
from anypca._linalg.numpy import HOST
from anypca._linalg.transfer import to_host

# A basis whose Gram matrix is farther than this from the identity has lost a direction.
_FAR_FROM_ORTHONORMAL = 1e-3


class RitzPairs(NamedTuple):
    """All values of a subspace, with the vectors and residuals of the first few. On the host."""

    values: HostArray
    vectors: HostArray
    residuals: HostArray


class LostRank(ArithmeticError):
    """The basis has become dependent, as the numerical rank of the matrix is below its length."""


def rayleigh_ritz(engine: Engine, basis: Rows, products: Rows, count: int) -> RitzPairs:
    """The best pairs in the span of a nearly orthonormal `basis` Q, given the `products` Q·C."""
    gram, projected = basis @ basis.mT, products @ basis.mT
    if basis.shape[-2] <= HOST_EIGH_SIZE:
        basis, products, gram, projected = to_host(engine, basis, products, gram, projected)
        engine = HOST
    xp = engine.xp
    if not xp.max(abs(gram - engine.eye(gram.shape[-1]))) < _FAR_FROM_ORTHONORMAL:
        raise LostRank
    projected = (projected + projected.mT) / 2
    inverse = engine.decompose.inverse_cholesky(gram)
    values, rotation = engine.decompose.eigh(inverse @ projected @ inverse.mT)
    rotation = rotation[..., :count, :] @ inverse
    vectors = rotation @ basis
    residuals = engine.products.row_norms(rotation @ products - values[..., :count, :] * vectors)
    return RitzPairs(*to_host(engine, values, vectors, residuals))
