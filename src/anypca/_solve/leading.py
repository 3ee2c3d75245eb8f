"""The leading eigenpairs of a symmetric matrix: by iterating where that is faster than `eigh`.

Lanczos takes the fewest products, which suits a large matrix on a CPU. Filtering a subspace takes
the fewest calls and transfers, which suits a small matrix, or a card.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from anypca._backend import Array, Column, DType, HostArray, Rows, Square, is_complex
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import decomposed, to_host
from anypca._solve import filtering, prices, ritz
from anypca._solve.convergence import Criterion
from anypca._solve.iteration import Iteration
from anypca._solve.judge import STABLE_ROUNDING
from anypca._solve.pairs import Eigenpairs, GaveUp, Request

_MARGIN = 1 / 4  # of each bound, for an iteration. The rest is for the rounding of the matrix
# Pairs beyond the wanted ones, which show the gap below those. Lanczos has to work for each.
_SPARE, _LANCZOS_SPARE = 12, 4
_ADVANTAGE = 0.8  # of the time of `eigh`, which unlike an iteration is the same for any spectrum
_SHARE_SKEW = 4  # a share of a falling spectrum takes about this many times its least count
_FEWER = "Ask for fewer components."


class Symmetric(NamedTuple):
    """A symmetric matrix C whose largest entries are about 1. It need not be stored."""

    engine: Engine
    size: int
    multiply: Callable[[Rows], Rows]  # V·C, for rows in the widest float
    dense: Callable[[], Square]  # C, in the widest float
    eps: float  # the precision of the products
    product_cost: float = 1.0  # relative to a product with a stored float64 matrix
    batch_shape: tuple[int, ...] = ()
    is_stored: bool = False  # whether `dense` takes no time and no more memory
    is_centred: bool = False  # whether C's rows sum to 0
    dtype: DType = None  # of C, where that may be other than the widest float

    @classmethod
    def of(cls, engine: Engine, matrix: Square) -> "Symmetric":
        # A real one's transpose is the same matrix, in the layout that BLAS reads twice as fast.
        same = matrix if is_complex(matrix.dtype) else matrix.mT
        return cls(
            engine,
            matrix.shape[-1],
            lambda vectors: engine.products.matmul(vectors, same),
            lambda: matrix,
            engine.eps(engine.wide),
            batch_shape=tuple(matrix.shape[:-2]),
            is_stored=True,
            dtype=matrix.dtype,
        )


class Leading(NamedTuple):
    pairs: Eigenpairs  # on the host: the wanted ones, and perhaps more
    also: list[HostArray]
    solver: str
    reason: str


def leading_eigenpairs(
    matrix: Symmetric, request: Request, *, with_spares: bool = False, also: Sequence[Array] = ()
) -> Leading:
    """The arrays `also` come to the host with the pairs, which saves a device a wait."""
    engine, size, batch = matrix.engine, matrix.size, math.prod(matrix.batch_shape)
    can_be_dense = prices.can_decompose(engine, size, batch, _copies(matrix.is_stored))
    budget = prices.eigh(engine, size, batch) if can_be_dense else math.inf
    reason = "it was predicted to be faster than iterating"
    if budget > engine.rates.step or not engine.on_host:  # or else `eigh` beats even the choosing
        try:
            if found := _by_iterating(matrix, request, with_spares, budget, also):
                return Leading(*found, "krylov", "few components are wanted")
        except GaveUp as error:
            reason = str(error)

    count = size if request.share is not None else request.count + _SPARE + 1
    pairs, fetched = by_eigh(engine, matrix.dense(), count, also)
    return Leading(
        pairs.leading(request.wanted(pairs.values) + _SPARE + 1), fetched, "dense", reason
    )


def by_eigh(
    engine: Engine, matrix: Square, count: int, also: Sequence[Array] = ()
) -> tuple[Eigenpairs, list[HostArray]]:
    """Up to `count` pairs, whose only error is the rounding of the decomposition."""
    size = matrix.shape[-1]
    (values, vectors), fetched = decomposed(engine, size, partial(_eigh, count), matrix, also=also)
    return _with_rounding(engine, Eigenpairs(values, vectors, 0 * values, 0 * values)), fetched


def by_quotients(
    engine: Engine, matrix: Square, also: Sequence[Array] = ()
) -> tuple[Eigenpairs, list[HostArray]]:
    """All pairs of one graded matrix, with values that are more accurate than `by_eigh` gives."""
    found, fetched = decomposed(engine, matrix.shape[-1], ritz.by_quotients, matrix, also=also)
    values, vectors, errors = found
    pairs = _with_rounding(engine, Eigenpairs(values, vectors, errors, 0 * values))
    return pairs._replace(error=errors), fetched


def will_iterate(engine: Engine, size: int, request: Request, remedy: str) -> bool:
    """For a matrix that is not stored. If no way to its pairs fits in memory, it raises at once."""
    price = prices.Lanczos(engine, prices.of_stored(engine, size), size, 1, request.contract)
    can_be_dense = prices.can_decompose(engine, size, 1, _copies(is_stored=False))
    return _prefers_lanczos(price, request.count, can_be_dense, remedy)


def _eigh(count: int, engine: Engine, matrix: Square) -> tuple[Column, Rows]:
    values, vectors = engine.decompose.eigh(matrix)
    count = min(count, matrix.shape[-1])
    return values[..., :count, :], vectors[..., :count, :]


def _by_iterating(
    matrix: Symmetric, request: Request, with_spares: bool, budget: float, also: Sequence[Array]
) -> tuple[Eigenpairs, list[HostArray]] | None:
    """None unless that is predicted to beat `eigh`, whose seconds are the `budget`."""
    engine, price, k = matrix.engine, _price(matrix, request), _expected_count(matrix, request)
    can_filter = matrix.is_stored and request.share is None and budget < math.inf
    seconds = filtering.usual_seconds(price, k) if can_filter else math.inf
    is_fastest = seconds < _ADVANTAGE * budget and seconds < price.usual_seconds(k)
    if is_fastest and (
        found := filtering.run(engine, matrix.dense(), request, _MARGIN, budget, also)
    ):
        return _with_rounding(engine, found[0].leading(k + _SPARE + 1)), found[1]
    if _prefers_lanczos(price, k, budget < math.inf, _FEWER):
        return _by_lanczos(matrix, request, _LANCZOS_SPARE * with_spares, budget, also)
    return None


def _by_lanczos(
    matrix: Symmetric, request: Request, spare: int, budget: float, also: Sequence[Array]
) -> tuple[Eigenpairs, list[HostArray]]:
    engine, size = matrix.engine, matrix.size
    criterion = Criterion(request, matrix.eps, engine.eps(engine.wide), _MARGIN, spare)
    null = (
        engine.ones((*matrix.batch_shape, int(matrix.is_centred), size), matrix.dtype) / size**0.5
    )
    iteration = Iteration(matrix.multiply, _price(matrix, request), budget)
    last, errors, vectors = iteration.run(criterion, null)
    k, (vectors, *fetched) = errors.shape[-2], to_host(engine, vectors, *also)
    pairs = Eigenpairs(last.values[..., :k, :], vectors, errors, last.residuals[..., :k, :])
    return _with_rounding(engine, pairs), fetched


def _with_rounding(engine: Engine, pairs: Eigenpairs) -> Eigenpairs:
    """That of a decomposition in the engine's widest float."""
    rounding = STABLE_ROUNDING * engine.eps(engine.wide) * abs(pairs.values[..., :1, :])
    residual = np.maximum(pairs.residual, rounding)
    return pairs._replace(error=pairs.error + rounding, residual=residual)


def _copies(is_stored: bool) -> int:
    return prices.EIGH_COPIES + (not is_stored)


def _price(matrix: Symmetric, request: Request) -> prices.Lanczos:
    engine, size, batch = matrix.engine, matrix.size, math.prod(matrix.batch_shape)
    product = prices.of_stored(engine, size, batch, matrix.product_cost)
    return prices.Lanczos(engine, product, size, batch, request.contract)


def _prefers_lanczos(price: prices.Lanczos, k: int, can_be_dense: bool, remedy: str) -> bool:
    engine, _, size, batch, _ = price
    if can_be_dense:
        return price.usual_seconds(k) < _ADVANTAGE * prices.eigh(engine, size, batch)
    wanted, widest = f"{k} components of a {size} × {size} matrix", engine.decompose.widest_eigh
    dense = _copies(False) * prices.matrix_bytes(size, batch) if size <= widest else math.inf
    if (needed := min(price.bytes(k), dense)) == math.inf:
        raise ValueError(
            f"{wanted} are too many to iterate for, and this device decomposes none that is wider "
            f"than {widest}. {remedy}"
        )
    require_memory(engine, needed, f"Finding {wanted}", remedy)
    return needed < dense


def _expected_count(matrix: Symmetric, request: Request) -> int:
    """By Cauchy–Schwarz, k eigenvalues add up to at most √k times the Frobenius norm."""
    if request.share is None:
        return request.count
    engine, variance = matrix.engine, request.share * request.trace
    squares = float(engine.xp.sum(engine.products.row_norms(matrix.dense()) ** 2))
    expected = _SHARE_SKEW * variance**2 / squares + 1 if squares else 1
    return int(min(expected, request.count, request.affordable))
