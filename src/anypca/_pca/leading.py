"""The leading eigenpairs of a symmetric matrix, by Lanczos or by `eigh`, whichever is cheaper."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.cached import stays_in_cache, vector_product
from anypca._linalg.eigenpairs import EIGH_ROUNDING, STABLE_ROUNDING, Eigenpairs, direct_eigenpairs
from anypca._linalg.memory import has_room, require_memory
from anypca._pca import costs
from anypca._pca.pace import GaveUp, Pace
from anypca._solve import lanczos, plain_lanczos
from anypca._solve.convergence import ITERATION_MARGIN, LanczosRule
from anypca._solve.request import Request, top_of

_SMALL_SIZE = 64  # up to which `eigh` takes less time than one step of an iteration
_LANCZOS_ADVANTAGE = 0.7  # of the time of `eigh`, which unlike Lanczos is the same for any spectrum
_SHARE_SKEW = 4  # a share of a falling spectrum takes about this many times its least count
# One vector at a time is the fastest way if the matrix has this many rows for each of the fewest
# steps, and up to this many pairs, beyond which orthogonalising gains from blocks.
_ROWS_PER_STEP, _MOST_PLAIN_PAIRS = 4, 64
_FEW_WANTED = "few components are wanted"
_FEWER = "Ask for fewer components."


@dataclass(frozen=True)
class Symmetric:
    """A symmetric matrix C whose largest entries are about 1. It need not be stored."""

    engine: Engine
    size: int
    multiply: Callable[[Rows], Rows]  # V·C, for rows in the widest float
    dense: Callable[[], Square]  # C, in the widest float
    eps: float  # the precision of the products
    product_cost: float = 1.0  # relative to a product with a stored float64 matrix
    batch_shape: tuple[int, ...] = ()
    is_stored: bool = False  # whether `dense` takes no more memory
    multiply_one: Callable[[HostArray], HostArray] | None = None  # v·C, if C stays in the cache
    is_centred: bool = False  # whether C's rows sum to 0. `multiply_one` then need not centre them

    @classmethod
    def of(cls, engine: Engine, matrix: Square) -> "Symmetric":
        is_cached = matrix.ndim == 2 and stays_in_cache(engine, matrix.shape[-1])
        return cls(
            engine,
            matrix.shape[-1],
            # The transpose is the same matrix, in the layout that BLAS reads about twice as fast.
            lambda vectors: engine.products.matmul(vectors, matrix.mT),
            lambda: matrix,
            engine.eps(engine.wide),
            batch_shape=tuple(matrix.shape[:-2]),
            is_stored=True,
            multiply_one=vector_product(matrix) if is_cached else None,
        )

    def null(self) -> Rows:
        """The rows that are known to have the eigenvalue 0, which an iteration stays clear of."""
        shape = *self.batch_shape, int(self.is_centred), self.size
        return self.engine.ones(shape) / self.size**0.5


class Leading(NamedTuple):
    pairs: Eigenpairs  # at least the wanted ones
    solver: str
    reason: str
    products: Rows | None = None  # of their vectors with C, if those came for free


def leading_eigenpairs(
    matrix: Symmetric, request: Request, margin: float = ITERATION_MARGIN, spare: int = 0
) -> Leading:
    """An iteration uses up this `margin` of the contract's bounds, and finds `spare` more pairs."""
    engine, size, batch = matrix.engine, matrix.size, math.prod(matrix.batch_shape)
    reason = "it was predicted to be faster than iterating"
    if found := iterate_plainly(matrix, request, margin, spare):
        return found
    if size > _SMALL_SIZE:
        k = _expected_count(matrix, request)
        can_be_dense = can_decompose(engine, size, batch, matrix.is_stored)
        if _prefers_lanczos(engine, size, batch, k, request, can_be_dense, _FEWER):
            budget = batch * costs.eigh(engine.rates, size) if can_be_dense else math.inf
            try:
                pairs = _iterate(matrix, request, margin, spare, budget)
                return Leading(pairs, "krylov", _FEW_WANTED)
            except GaveUp as error:
                reason = str(error)
    count = min(request.count + spare, size) if request.share is None else size
    return Leading(direct_eigenpairs(engine, matrix.dense(), count), "dense", reason)


def iterate_plainly(
    matrix: Symmetric, request: Request, margin: float = ITERATION_MARGIN, spare: int = 0
) -> Leading | None:
    """With one vector at a time. None if that does not suit the matrix, or gives up."""
    engine, size, contract = matrix.engine, matrix.size, request.contract
    if matrix.multiply_one is None or not _suits_one_vector(size, request, spare):
        return None

    def allowed(values: HostArray) -> HostArray:
        """A residual bounds the error of its value too, down to the rounding."""
        top = top_of(engine, values).item()
        for_values = np.maximum(contract.variance_bound(values, top), EIGH_ROUNDING * top)
        return margin * np.minimum(for_values, contract.residual_bound(values, top))

    count, rng = request.count + spare, np.random.default_rng(request.seed)
    if not (found := plain_lanczos.solve(matrix.multiply_one, matrix.null(), count, allowed, rng)):
        return None
    pairs, residuals = found
    return Leading(pairs, "krylov", _FEW_WANTED, pairs.values * pairs.vectors + residuals)


def _suits_one_vector(size: int, request: Request, spare: int = 0) -> bool:
    count = request.count + spare
    is_few = _ROWS_PER_STEP * plain_lanczos.fewest_steps(count) <= size
    return request.share is None and is_few and count <= _MOST_PLAIN_PAIRS


def can_decompose(engine: Engine, size: int, batch: int = 1, is_stored: bool = False) -> bool:
    """Whether the device can take a full `eigh` of this `size`."""
    needed = (costs.EIGH_COPIES + (0 if is_stored else 1)) * costs.matrix_bytes(size, batch)
    return size <= engine.decompose.widest_eigh and has_room(engine, needed)


def will_iterate(engine: Engine, size: int, request: Request, remedy: str = _FEWER) -> bool:
    """What `leading_eigenpairs` is going to choose. If neither way fits, it raises at once."""
    if stays_in_cache(engine, size) and _suits_one_vector(size, request):
        return True
    can_be_dense = can_decompose(engine, size)
    return size > _SMALL_SIZE and _prefers_lanczos(
        engine, size, 1, request.count, request, can_be_dense, remedy
    )


def _prefers_lanczos(
    engine: Engine, size: int, batch: int, k: int, request: Request, can_be_dense: bool, remedy: str
) -> bool:
    iteration = costs.Iteration.on_matrix(engine, size, batch, request.contract.residual)
    dense, iterative = costs.decompositions(iteration, k)
    if can_be_dense:
        return iterative.seconds < _LANCZOS_ADVANTAGE * dense.seconds
    wanted, widest = f"{k} components of a {size} × {size} matrix", engine.decompose.widest_eigh
    needed = min(dense.bytes + costs.matrix_bytes(size, batch), iterative.bytes)
    if needed == math.inf:
        raise ValueError(
            f"{wanted} are too many to iterate for, and this device decomposes none that is wider "
            f"than {widest}. {remedy}"
        )
    require_memory(engine, needed, f"Finding {wanted}", remedy)
    return needed == iterative.bytes


def _expected_count(matrix: Symmetric, request: Request) -> int:
    """By Cauchy–Schwarz, k eigenvalues add up to at most √k times the Frobenius norm."""
    if request.share is None:
        return request.count
    engine, variance = matrix.engine, request.share.fraction * request.share.total
    squares = float(engine.xp.sum(engine.products.row_norms(matrix.dense()) ** 2))
    expected = _SHARE_SKEW * variance**2 / squares + 1 if squares else 1
    return int(min(expected, request.count, request.share.affordable))


def _iterate(
    matrix: Symmetric, request: Request, margin: float, spare: int, budget: float
) -> Eigenpairs:
    engine, size, eps = matrix.engine, matrix.size, matrix.engine.eps(matrix.engine.wide)
    iteration = costs.Iteration.on_matrix(
        engine, size, math.prod(matrix.batch_shape), request.contract.residual, matrix.product_cost
    )
    pairs, _ = lanczos.solve(
        matrix,
        LanczosRule(request, size - int(matrix.is_centred), matrix.eps, eps, margin, spare),
        Pace(iteration, engine.memory(), budget),
        np.random.default_rng(request.seed),
        matrix.null(),
    )
    return pairs._replace(error=pairs.error + STABLE_ROUNDING * eps * abs(pairs.values[..., :1, :]))
