"""The leading components from products with the data alone, by block Lanczos.

Products round in proportion to the largest eigenvalue that they involve. So where the spectrum is
steep, the pairs that are resolved get locked, and the rest are sought in their complement.
"""

from collections.abc import Callable

from anypca._solvers.basis import orthonormalize_in_order
from anypca._solvers.graded import EIGH_ROUNDING, graded_eigh
from anypca._solvers.lanczos import Operator, lanczos, no_pairs
from anypca._solvers.problem import TINY, Eigenpairs, Request, first_false
from anypca._solvers.rounding import rounding_error
from anypca._sources.centred import Data


def solve(data: Data, request: Request, cost: Callable[[int], float]) -> Eigenpairs:
    engine, xp = data.engine, data.engine.xp

    eps = engine.eps(data.dtype)
    operator = Operator(engine, data.multiply, data.size, data.batch_shape, cost, eps)
    locked = no_pairs(operator)
    while True:
        pairs, quotients = lanczos(operator, request, locked)
        first, found = pairs.values[..., :1, :], _join(data, locked, pairs)
        top = engine.at_least(found.values[..., :1, :], TINY)
        spread = (pairs.vectors * pairs.vectors) @ data.diagonal.mT
        noise = eps * (25 * xp.sqrt(spread * quotients) + 10 * quotients)
        noise += EIGH_ROUNDING * abs(first)
        resolved = (
            (noise <= request.contract.variance_bound(pairs.values, top) / 2)
            | (pairs.values >= first / 16)
            | (first <= request.contract.null_level(top) / 4)
        )
        count = max(first_false(engine, resolved), 1)
        if count == resolved.shape[-2]:
            return _rayleigh_ritz(data, request, found) if locked.values.shape[-2] else pairs
        pairs = pairs.leading(count)
        # One more product leaves in these vectors no trace of the small ones that follow.
        polished = data.multiply(pairs.vectors) + request.contract.null_level(top) * pairs.vectors
        polished = orthonormalize_in_order(
            engine, polished / engine.products.row_norms(polished), locked.vectors
        )
        locked = _join(data, locked, pairs._replace(vectors=polished))


def _join(data: Data, first: Eigenpairs, second: Eigenpairs) -> Eigenpairs:
    concat = data.engine.xp.concat
    return Eigenpairs(*[concat(pair, axis=-2) for pair in zip(first, second, strict=True)])


def _rayleigh_ritz(data: Data, request: Request, pairs: Eigenpairs) -> Eigenpairs:
    """The best pairs in the span of several stages' vectors, with their measured residuals."""
    engine = data.engine
    products, gram = data.restrict(pairs.vectors)
    values, rotation = graded_eigh(engine, gram, request.contract)
    vectors = rotation @ pairs.vectors
    residuals = engine.products.row_norms(rotation @ products - values * vectors)
    diagonal = engine.xp.linalg.diagonal(gram)[..., None, :]
    errors = rounding_error(engine, rotation, abs(diagonal), data.dtype)
    return Eigenpairs(values, vectors, errors, residuals)
