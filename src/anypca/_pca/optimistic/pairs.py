"""The leading eigenpairs of a matrix with few waits: by an iteration, or else by `eigh`."""

import math
from contextlib import suppress

import numpy as np

from anypca._backend import HostArray, Square
from anypca._linalg import HOST, Engine
from anypca._linalg.eigenpairs import EIGH_ROUNDING, HOST_EIGH_SIZE, Eigenpairs
from anypca._linalg.graded import by_quotients, gains_from_quotients
from anypca._linalg.ritz import LostRank, RitzPairs
from anypca._linalg.transfer import to_host
from anypca._pca import costs
from anypca._pca.leading import Symmetric, can_decompose, iterate_plainly
from anypca._pca.options import Options
from anypca._rows.scatter import Scatter
from anypca._solve import subspace
from anypca._solve.contract import Contract
from anypca._solve.one_look import ITERATION_SHARE, iteration_errors, outer_value, shortfall
from anypca._solve.request import Request
from anypca._solve.rounding import SPARE
from anypca._solve.share import count_for_share
from anypca._solve.subspace import Filter

_LEAST_OVERSAMPLING = 16  # further vectors in a block, which cost little and speed it up
# k further vectors converge well. From this many on, three quarters of k still do so before the
# first look, and keep the host's `eigh` of the block shorter.
_AMPLE_OVERSAMPLING = 32
# Filters before the first look. They settle float32's digits where variances fall as 1/i or faster.
_FIRST_ROUNDS = 3
_FIRST_PRODUCTS = 4 + 2 * _FIRST_ROUNDS  # with three power steps and one for Rayleigh–Ritz
# Whatever their size, on a CPU or on a card, Cholesky QR takes about this long, and a product with
# its recurrence this long.
_ROUND_SECONDS, _PRODUCT_SECONDS = 6e-5, 1.5e-5
# Cholesky QR copes with rows that a filter has grown by up to this factor more than others.
_MOST_GROWTH = 1e6
# Ritz values make a filter seem stronger than it is, and another look costs several products.
_OVERSHOOT = 1.5
_MOST_LOOKS, _LOOK_SECONDS = 4, 3e-4
# The host's direct solver is the faster below this size, or if this share of the values are large.
_SMALLEST_FOR_LANCZOS, _FLAT = 128, 1 / 4
_COLUMN_SECONDS = 1e-5  # the latency of a card's `eigh` for each column, from published timings


class _TooSlow(Exception):
    """The iteration would take longer than `eigh`."""


def _block_width(engine: Engine, size: int, k: int, batch: int) -> int:
    """For an iteration, or 0 if `eigh` is predicted to be faster."""
    width = k + max(_LEAST_OVERSAMPLING, min(k, _AMPLE_OVERSAMPLING), 3 * k // 4)
    if 2 * width > size:
        return 0
    seconds = _seconds(engine, size, width, batch, _FIRST_ROUNDS + 2, _FIRST_PRODUCTS)
    return width if seconds < _eigh_seconds(engine, size, batch) else 0


def quick_pairs(
    scatter: Scatter, options: Options, k: int, spare: int, total: HostArray, contract: Contract
) -> tuple[Eigenpairs, int] | None:
    """The wanted pairs and up to `spare` more, on the host, and how many are wanted.

    An error or a residual that is only the rounding of `eigh` is None.
    """
    engine, matrix = scatter.engine, scatter.matrix
    size, batch = matrix.shape[-1], math.prod(matrix.shape[:-2])
    if not options.is_share:
        is_of_features = size == scatter.variance.shape[-1]
        if contract.is_double and is_of_features and gains_from_quotients(engine, matrix, k):
            return by_quotients(matrix).leading(k + SPARE)._replace(residual=None), k
        if pairs := _iterated(engine, matrix, k, spare, contract, options.seed):
            return pairs, k
    if size <= HOST_EIGH_SIZE:
        (matrix,), engine = to_host(engine, matrix), HOST
    elif not can_decompose(engine, size, batch, is_stored=True):
        return None
    values, vectors = engine.decompose.leading_eigh(matrix, min(k + spare, size))
    if options.is_share:
        (variances,) = to_host(engine, values[:, 0])
        k = min(k, count_for_share(variances, total.item(), options.share, contract.eps))
        values, vectors = values[: k + spare], vectors[: k + spare]
    values, vectors = to_host(engine, values, vectors)
    return Eigenpairs(values, vectors, None, None), k


def _iterated(
    engine: Engine, matrix: Square, k: int, spare: int, contract: Contract, seed: int
) -> Eigenpairs | None:
    """None if `eigh` is the faster."""
    size = matrix.shape[-1]
    if engine.on_host and matrix.ndim == 2:
        if size < _SMALLEST_FOR_LANCZOS or _participation_ratio(matrix) > _FLAT * size:
            return None
        request = Request(k, contract, seed)
        found = iterate_plainly(Symmetric.of(engine, matrix), request, ITERATION_SHARE, spare)
        return None if found is None else found.pairs
    if width := _block_width(engine, size, k, math.prod(matrix.shape[:-2])):
        with suppress(_TooSlow, LostRank):
            return _in_a_subspace(engine, matrix, width, k, spare, contract, seed)
    return None


def _participation_ratio(matrix: HostArray) -> float:
    """(Σλ)²/Σλ², which is about how many eigenvalues are large."""
    return float(matrix.trace() ** 2 / np.vdot(matrix, matrix))


def _in_a_subspace(
    engine: Engine, matrix: Square, width: int, k: int, spare: int, contract: Contract, seed: int
) -> Eigenpairs:
    size, batch = matrix.shape[-1], math.prod(matrix.shape[:-2])
    budget, looks = _eigh_seconds(engine, size, batch), 0

    def next_filter(pairs: RitzPairs) -> Filter | None:
        nonlocal budget, looks
        factor, looks = shortfall(contract, pairs.values, pairs.residuals, k), looks + 1
        if factor <= 1:
            return None
        edge = outer_value(pairs.values, k)
        if not (math.isfinite(factor) and edge.min() > 0) or looks == _MOST_LOOKS:
            raise _TooSlow
        degree, rounds = _strength(pairs.values[..., :k, :] / edge, factor)
        budget -= _LOOK_SECONDS + _seconds(engine, size, width, batch, rounds, rounds * degree)
        if budget < 0:
            raise _TooSlow
        return Filter(engine.from_numpy(edge, engine.wide), degree, rounds)

    rng, count = np.random.default_rng(seed), k + spare
    values, vectors, residuals = subspace.solve(
        engine, matrix, width, count, _FIRST_ROUNDS, next_filter, rng
    )
    errors = np.concat([iteration_errors(values, residuals, k), residuals[..., k:, :]], axis=-2)
    errors += EIGH_ROUNDING * values[..., :1, :]
    return Eigenpairs(values[..., :count, :], vectors, errors, residuals)


def _strength(ratios: HostArray, factor: float) -> tuple[int, int]:
    """The degree and rounds that grow by `factor` the values with these `ratios` to the edge.

    Above its interval, the Chebyshev polynomial of degree p is cosh(p·arccosh x). That is about
    half of exp(p·arccosh x), which is where the factors of 2 come from.
    """
    rates = np.arccosh(2 * ratios - 1)
    slowest, fastest = float(rates.min()), float(rates.max())
    goal = _OVERSHOOT * math.log(2 * factor)
    degree = max(min(math.ceil(goal / slowest), int(math.log(_MOST_GROWTH) / fastest)), 2)
    gain = np.logaddexp(degree * slowest, -degree * slowest) - math.log(2)
    return degree, math.ceil((goal - math.log(2)) / gain)


def _seconds(
    engine: Engine, size: int, width: int, batch: int, rounds: int, products: int
) -> float:
    rates = engine.rates
    product = _PRODUCT_SECONDS + 2 * batch * size**2 * (rates.read + width * rates.wide_flop)
    orthonormalising = _ROUND_SECONDS + 4 * batch * size * width**2 * rates.wide_flop
    return products * product + rounds * orthonormalising + _eigh_seconds(engine, width, batch)


def _eigh_seconds(engine: Engine, size: int, batch: int) -> float:
    """A batch counts in full, as devices may decompose its matrices one at a time."""
    if size <= HOST_EIGH_SIZE or engine.on_host:
        return batch * costs.eigh(HOST.rates, size)
    return batch * max(costs.eigh(engine.rates, size), _COLUMN_SECONDS * size)
