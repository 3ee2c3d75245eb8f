"""The rungs of the ladder. The first three propose eigenpairs, and the others improve on them.

Each gives an `Estimate` on the host, from one pass over the data or from an iteration.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from anypca._backend import Array, HostArray, Square
from anypca._linalg import HOST, Engine
from anypca._linalg.orthonormal import cholesky_qr, long_gram
from anypca._linalg.transfer import decomposed, to_device, to_host
from anypca._rows.operator import Formed, Operator
from anypca._solve import judge, prices, ritz
from anypca._solve.convergence import Criterion
from anypca._solve.iteration import Iteration
from anypca._solve.judge import Estimate
from anypca._solve.leading import Symmetric, by_eigh, by_quotients, leading_eigenpairs
from anypca._solve.pairs import Eigenpairs, Request

_KRYLOV_MARGIN = 1 / 2  # of each bound, for the iteration. The rest is for rounding
# A float32 sum that a sparse product adds term by term has been seen to round so many times worse.
_LONG_SUM_FACTOR = 30
# A wanted diagonal entry below this share of the largest suggests that the rounding of `eigh`,
# which is in proportion to the largest eigenvalue, will be too coarse.
_GRADED = 1e-4
_QUICK_SIZE = 256  # up to which all pairs cost less than a pass that refines a few


def from_matrix(operator: Operator, formed: Formed, request: Request) -> Estimate:
    """The eigenpairs of C, which has been formed (Hotelling, 1933)."""
    matrix, level, squares, subtracted = formed
    engine, (matrix, squares) = _in_float64(operator.engine, matrix, squares)
    if request.contract.matrix_eps:  # the contract allows for a matrix that is all there is
        pairs = leading_eigenpairs(Symmetric.of(engine, matrix), request).pairs
        return Estimate(pairs, 0 * pairs.error)

    # A device counts twins at once, so as to wait only once. The host sees first if it has to.
    also = [] if engine.on_host else [squares, judge.count_twins(engine, matrix, squares)]
    if _is_graded(operator, request):
        pairs, fetched = by_quotients(engine, matrix, also)
    else:
        symmetric = Symmetric.of(engine, matrix)
        pairs, fetched, *_ = leading_eigenpairs(symmetric, request, with_spares=True, also=also)
    if engine.on_host:
        # No eigenvalue moves by more than this, whatever the data. In float64 that usually will do.
        weyl_bound = level * squares.sum(axis=-1, keepdims=True)
        if (weyl_bound < request.contract.deviation * pairs.values[..., -1:, :]).all():
            ceiling = (
                None if pairs.length == operator.size else pairs.values[..., -1:, :] + weyl_bound
            )
            return Estimate(pairs, weyl_bound + 0 * pairs.values, ceiling)
        fetched = [squares, judge.count_twins(engine, matrix, squares)]
    squares, twins = fetched
    return judge.of_matrix(HOST, pairs, level, squares, twins, subtracted)


def _in_float64(engine: Engine, *arrays: Array) -> tuple[Engine, Sequence[Array]]:
    """On the host, if the device lacks it. float32 is too coarse for a matrix's eigenpairs."""
    lacks_it = engine.wide == engine.xp.float32
    return (HOST, to_host(engine, *arrays)) if lacks_it else (engine, arrays)


def _is_graded(operator: Operator, request: Request) -> bool:
    """Whether columns are in such different units that Rayleigh quotients may save a pass."""
    is_quick = operator.size <= max(_QUICK_SIZE, 2 * request.count) and not operator.batch_shape
    if not (is_quick and request.contract.is_double) or operator.is_transposed or request.share:
        return False
    diagonal = np.sort(operator.diagonal[0])
    return bool(diagonal[-request.count] < _GRADED * diagonal[-1])


def from_products(operator: Operator, request: Request, budget: float) -> Estimate:
    """Block Lanczos on the data themselves, which never forms C."""
    engine, source, batch = operator.engine, operator.source, math.prod(operator.batch_shape)
    product = prices.of_pass(source, operator.dtype)
    price = prices.Lanczos(engine, product, operator.size, batch, request.contract)
    precisions = engine.eps(operator.dtype), engine.eps(engine.wide)
    criterion = Criterion(request, *precisions, _KRYLOV_MARGIN)
    iterated, variances = operator.for_many_passes(), operator.diagonal
    mean = iterated.kept_mean
    if operator.is_transposed:  # the mean then rounds along one vector, which centring removes
        variances = np.full((*operator.batch_shape, 1, operator.size), np.inf)
        mean = np.zeros((1, operator.size), mean.dtype)
    found = Iteration(iterated.multiply, price, budget).run_in_stages(criterion, variances, mean)
    if source.has_long_sums and operator.dtype != engine.wide:
        return found._replace(rounding=_LONG_SUM_FACTOR * found.rounding)
    return found


def from_svd(operator: Operator) -> Estimate:
    """The right singular vectors of X, which are those of the R in X = Q·R (Chan, 1982)."""
    engine = operator.engine
    deviations, vectors = engine.decompose.svd(operator.triangle())
    # The long sums that blur the values also leave the vectors slightly skew.
    vectors = cholesky_qr(engine, vectors, long_gram(engine, vectors))
    longest_sum = max(operator.moments.n_rows, operator.size)
    return judge.of_svd(engine.eps(engine.wide), longest_sum, *to_host(engine, deviations, vectors))


def probed(operator: Operator, found: Estimate, settled: int, request: Request) -> Estimate:
    """The same pairs. After the `settled` ones, their rounding is measured and not bounded."""
    engine, dot, pairs = operator.engine, HOST.products.dot, found.pairs
    values, vectors = pairs.values[..., settled:, :], pairs.vectors[..., settled:, :]
    bounds = request.contract.variance_bound(values, judge.top_of(HOST, pairs.values))
    shape = (*operator.batch_shape, judge.PROBES, values.shape[-2])
    mixtures = np.random.default_rng(request.seed).standard_normal(shape) / np.sqrt(bounds.mT)
    (products,) = to_host(engine, operator.multiply(*to_device(engine, dot(mixtures, vectors))))
    misses = products - dot(mixtures * values.mT, vectors)
    rounding = judge.of_probes(HOST, vectors, bounds, misses)
    return found._replace(rounding=np.concat([found.rounding[..., :settled, :], rounding], -2))


def completed(operator: Operator, matrix: Square, found: Estimate) -> Estimate:
    """With all pairs of the `matrix`. Those that are new have not been judged."""
    if found.ceiling is None:
        return found
    engine, (matrix,) = _in_float64(operator.engine, matrix)
    pairs = by_eigh(engine, matrix, operator.size)[0]
    unknown = np.full((*operator.batch_shape, pairs.length - found.pairs.length, 1), np.inf)
    return Estimate(pairs, np.concat([found.rounding, unknown], axis=-2))


def refined(operator: Operator, found: Estimate, settled: int, request: Request) -> Estimate:
    """The best pairs in the span of those `found`. The `settled` ones are not multiplied again.

    Rounding in the first proposal then only tilts that span, which has an effect of second order.
    """
    engine, (pairs, rounding, ceiling) = operator.engine, found
    basis, known = to_device(engine, pairs.vectors, pairs.values[..., :settled, :])
    if settled or pairs.length < operator.size:
        products, gram = operator.restrict(basis[..., settled:, :])
        inputs = [basis, known, gram, products]
    else:
        inputs = [basis, known, operator.scores_gram(basis)]
    refine = partial(ritz.refine, request.contract.eps)
    best = ritz.Refined(*decomposed(engine, pairs.length, refine, *inputs)[0])

    level = operator.level(pairs.length - settled)
    new = judge.of_scores(HOST, level, best.values, best.rotation, best.squares)
    errors = 0 * pairs.error
    if ceiling is not None:
        ceiling = ceiling + pairs.residual[..., -1:, :]
        new += judge.of_span(HOST, best.values, best.leaks, ceiling, request.wanted(best.values))
    elif pairs.length < operator.most_rank:  # what an iteration left out may reach its last value
        errors = np.maximum(pairs.error, pairs.values[..., -1:, :] - best.values)

    def after_settled(before: HostArray, now: HostArray) -> HostArray:
        return np.concat([before[..., :settled, :], now[..., settled:, :]], axis=-2)

    residuals = after_settled(pairs.residual, best.residuals) + best.leaks
    pairs = Eigenpairs(best.values, best.vectors, after_settled(pairs.error, errors), residuals)
    return Estimate(pairs, after_settled(rounding, new), ceiling)
