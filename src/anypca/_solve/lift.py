"""Components of wide data from the eigenvectors of X·Xᵀ: the method of snapshots (Sirovich, 1987).

If u is such an eigenvector with the value λ, then u·X / √λ is a component. That division magnifies
the error of u where λ is small, and is impossible where it is null. So such components are made
orthogonal to those before them.

With the error E of X·Xᵀ, two components miss being orthonormal by −uᵢ·E·uⱼᵀ / √(λᵢ·λⱼ). So a
squared length measures the relative error of its λ, and the spread of u bounds that of an angle.
"""

import array_api_extra as xpx
import numpy as np

from anypca._backend import Rows
from anypca._linalg import HOST
from anypca._linalg.complex import interleaved
from anypca._linalg.orthonormal import orthonormalize_in_order, random_rows, without_traces
from anypca._linalg.transfer import to_device, to_host
from anypca._rows.operator import Operator
from anypca._solve import judge
from anypca._solve.iteration import count_leading
from anypca._solve.pairs import Eigenpairs, Request

# The error between two different directions, relative to its bound. Only that of a direction with
# itself comes near the bound, as there all terms have one sign.
_CROSS_ROUNDING = 1 / 6
# A length that is off by this share of the bound on orthogonality gives away angles that may be off
# by all of it, as it shows just one entry of a row of errors.
_TELLTALE_STRETCH = 1 / 8


def lift(operator: Operator, left: Eigenpairs, request: Request) -> tuple[Rows, bool]:
    """Orthonormal components on the engine, and whether their lengths bear the values out."""
    engine, contract, values, k = operator.engine, request.contract, left.values, left.length
    top = judge.top_of(HOST, values)
    is_live = values > contract.null_level(top)
    coefficients = left.vectors / np.sqrt(np.where(is_live, values, np.inf))
    vectors = operator.lift(*to_device(engine, coefficients))

    # A squared length is the true variance along u over the computed one.
    (squares,) = to_host(engine, engine.products.column_squares(interleaved(vectors).mT).mT)
    stretch = np.where(is_live, abs(squares - 1), 0.0)
    spreads = judge.spread(HOST, left.vectors, judge.leading_diagonal(HOST, values, left.vectors))
    skew = _CROSS_ROUNDING * operator.level(operator.size) * spreads
    skew += judge.STABLE_ROUNDING * engine.eps(engine.wide) * top
    is_orthonormal = is_live & (skew <= contract.orthogonality * values)
    is_orthonormal &= stretch <= _TELLTALE_STRETCH * contract.orthogonality

    if (live := count_leading(is_live)) < k:
        # Null ones were lifted to zeros. Any direction will do.
        rng, nulls = np.random.default_rng(request.seed), vectors[..., live:, :]
        drawn = engine.cast(random_rows(engine, nulls.shape, rng), vectors.dtype)
        drawn *= engine.from_numpy(~is_live[..., live:, :], operator.dtype)
        vectors = xpx.at(vectors)[..., live:, :].add(drawn)
    if (sound := count_leading(is_orthonormal)) < k:
        rest = orthonormalize_in_order(engine, vectors[..., sound:, :], vectors[..., :sound, :])
        vectors = xpx.at(vectors)[..., sound:, :].set(rest)

    # A trace of one component in another adds its variance times that trace to the residual. So
    # beside a large component, the contract's bound on orthogonality may not be enough.
    spoiling = contract.orthogonality * values
    dominant = int(np.count_nonzero(spoiling > contract.residual_bound(0.0, top), axis=-2).max())
    unaffected = count_leading(spoiling[..., :1, :] <= contract.residual_bound(values, top))
    if dominant and unaffected < k:
        vectors = without_traces(engine, vectors, start=unaffected, count=dominant)
    return vectors, bool((stretch * values <= contract.variance_bound(values, top) / 2).all())
