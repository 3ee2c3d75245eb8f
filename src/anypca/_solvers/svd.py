"""Singular value decomposition of the centred data, after a blocked QR if they are tall."""

from anypca._solvers.basis import polished
from anypca._solvers.problem import TINY, Eigenpairs, Request
from anypca._sources.centred import Centred


def solve(data: Centred, request: Request) -> Eigenpairs:
    engine = data.engine
    deviations, vectors = engine.decompose.svd(data.triangle())
    # LAPACK's long sums tilt the first vector. Where it dominates, one product sets it right.
    first = data.multiply(vectors[..., :1, :]) + TINY * vectors[..., :1, :]
    first /= engine.products.column_squares(first.mT) ** 0.5
    vectors = engine.xp.concat([first, vectors[..., 1:, :]], axis=-2)
    slack = 4 * engine.eps(data.dtype) * deviations[..., :1, :]
    errors, residuals = (
        slack * (2 * deviations + slack),
        slack * (0 * deviations + deviations[..., :1, :]),
    )
    pairs = Eigenpairs(deviations**2, vectors, errors, residuals)
    return polished(engine, pairs.leading(request.wanted(engine, pairs.values)))
