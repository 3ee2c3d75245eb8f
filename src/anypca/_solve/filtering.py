"""Running subspace iteration until its pairs have converged, with few transfers.

An ordinary spectrum is settled by the first filter, before any value is read. Otherwise the Ritz
values tell how strong a filter will finish the job, or that `eigh` is quicker.
"""

import math
from collections.abc import Sequence

import numpy as np

from anypca._backend import Array, HostArray, Square
from anypca._linalg import Engine
from anypca._linalg.transfer import decomposed
from anypca._solve import prices, subspace
from anypca._solve.pairs import Eigenpairs, GaveUp, Request
from anypca._solve.subspace import Filter

_LEAST_OVERSAMPLING = 16  # further vectors in a block, which cost little and speed it up
# k further vectors converge well. From this many on, three quarters of k still do so before the
# first check, and keep the host's `eigh` of the block shorter.
_AMPLE_OVERSAMPLING = 32
# The last Ritz values of a block lag far behind their eigenvalues. So the gap below the wanted
# ones is measured to the value that lies this far through the others.
_TRUSTED_PART = 3 / 4
# Filters before the first check. They settle float32's digits if variances fall as 1/i or faster.
_FIRST_ROUNDS, _FIRST_DIGITS = 3, 3
_FIRST_PRODUCTS = 4 + 2 * _FIRST_ROUNDS  # with three power steps and one for Rayleigh–Ritz
# Cholesky QR copes with rows that a filter has grown by up to this factor more than others.
_MOST_GROWTH = 1e6
# Ritz values make a filter seem stronger than it is, and another check costs several products.
_OVERSHOOT = 1.5
_MOST_CHECKS = 4
# Whatever their size: the seconds of Cholesky QR, of a product with its recurrence, and of a check.
_ROUND_SECONDS, _PRODUCT_SECONDS, _CHECK_SECONDS = 6e-5, 1.5e-5, 3e-4


def usual_seconds(price: prices.Lanczos, k: int) -> float:
    """For the matrix of this `price`. Each further digit takes as long as each of the first."""
    engine, _, size, batch, _ = price
    if 2 * _width(k) > size:
        return math.inf
    first = _seconds(engine, size, batch, _width(k), _FIRST_ROUNDS + 2, _FIRST_PRODUCTS)
    return first * max(price.digits / _FIRST_DIGITS, 1)


def run(
    engine: Engine,
    matrix: Square,
    request: Request,
    margin: float,
    budget: float,
    also: Sequence[Array],
) -> tuple[Eigenpairs, list[HostArray]] | None:
    """The wanted pairs within a `margin` of their bounds, and then the rougher ones of the block.

    None if the spectrum is so steep that the block loses its rank. It gives up after `budget`
    seconds. The arrays `also` come to the host in the same transfer.
    """
    (*batch_shape, size, _), k, contract = matrix.shape, request.count, request.contract
    width, rng = _width(k), np.random.default_rng(request.seed)
    outer = k + int(_TRUSTED_PART * (width - k - 1))
    basis, edge = subspace.start(engine, matrix, engine.normal((*batch_shape, width, size), rng))
    if engine.on_host and not np.isfinite(edge).all():  # a device finds that out at its first check
        return None
    polynomial = Filter(edge, 2, _FIRST_ROUNDS)
    for _ in range(_MOST_CHECKS):
        basis = subspace.filtered(engine, matrix, basis, polynomial)
        products = engine.products.matmul(basis, matrix)
        inputs = basis, products, basis @ basis.mT, products @ basis.mT
        ritz, fetched = decomposed(engine, width, subspace.ritz_pairs, *inputs, also=also)
        values, vectors, residuals = ritz

        # A Ritz value with the residual r is off by r²/gap (Parlett, 1998, chapter 11).
        wanted, top, edge = values[..., :k, :], values[..., :1, :], values[..., outer, None, :]
        for_values = np.sqrt(margin * contract.variance_bound(wanted, top) * (wanted - edge))
        allowed = np.minimum(for_values, margin * contract.residual_bound(wanted, top))
        if (shortfall := float((residuals[..., :k, :] / allowed).max())) <= 1:
            errors = residuals.copy()
            errors[..., :k, :] *= residuals[..., :k, :] / (wanted - edge)
            return Eigenpairs(values, vectors, errors, residuals).leading(outer + 1), fetched

        if not edge.min() > 0:
            return None
        if not math.isfinite(shortfall):
            break
        degree, rounds = _strength(wanted / edge, shortfall)
        batch = math.prod(batch_shape)
        budget -= _CHECK_SECONDS + _seconds(engine, size, batch, width, rounds, rounds * degree)
        if budget < 0:
            break
        polynomial = Filter(engine.from_numpy(edge, engine.wide), degree, rounds)
    raise GaveUp("the spectrum proved too flat for subspace iteration")


def _width(k: int) -> int:
    return k + max(_LEAST_OVERSAMPLING, min(k, _AMPLE_OVERSAMPLING), 3 * k // 4)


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
    engine: Engine, size: int, batch: int, width: int, rounds: int, products: int
) -> float:
    rates = engine.rates
    product = _PRODUCT_SECONDS + 2 * batch * size**2 * (rates.read + width * rates.wide_flop)
    orthonormalising = _ROUND_SECONDS + 4 * batch * size * width**2 * rates.wide_flop
    decomposing = prices.eigh(engine, width, batch)
    if engine.on_host:  # where workers do not share a round, and it takes a few calls for each PCA
        orthonormalising += decomposing
    return products * product + rounds * orthonormalising + decomposing
