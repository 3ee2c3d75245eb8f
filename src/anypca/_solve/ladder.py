"""The one way from rows to eigenpairs: propose some, judge them, and climb if they fall short.

1. A solver proposes pairs, from products in the precision of the data.
2. A thin pass measures their rounding, which is usually far below its bound.
3. Refinement against the rows finds the best pairs in their span, or in the whole space.
4. All of that is done again with products in float64.

Most fits end on the first rung. A rung is passed over if the next one costs little more.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anypca._backend import DType, HostArray, Rows, Square
from anypca._linalg import HOST
from anypca._rows.operator import Operator
from anypca._rows.scaling import Convention
from anypca._rows.source import Source
from anypca._solve import judge, prices, rungs
from anypca._solve.choice import Choice, Solver, choose, refuse
from anypca._solve.contract import MATRIX_RESOLUTION
from anypca._solve.iteration import count_leading
from anypca._solve.judge import Estimate
from anypca._solve.lift import lift
from anypca._solve.pairs import Eigenpairs, GaveUp, Request, TooMany

# How far above a measure of the rounding its bound usually lies. Beyond that, measuring is in vain.
_BOUND_OVER_MEASURE = 30
# Leaving settled vectors out of a refinement takes a second product, for their coupling with the
# others. That is less work than one product with all vectors only if this share of them is settled.
_WORTH_LEAVING_OUT = 1 / 3
# Each refinement starts from less correlated scores, and so has less error. Few data need a second.
_MOST_REFINEMENTS = 3
_WORTH_TRYING = 2 / 3  # of the price of the next rung, as this one may fail


class Solution(NamedTuple):
    operator: Operator
    values: HostArray  # a column, in the operator's unit
    components: Rows  # on the engine if the operator is transposed, and else on the host
    excess: float  # the largest error, as a multiple of what the contract allows
    choice: Choice


def solve(source: Source, convention: Convention, request: Request, asked: Solver) -> Solution:
    """With the solver that was `asked` for, or with the best one that does not give up."""
    choice = choose(source, request, asked) or refuse(source, request, asked)
    failed: list[Solver] = []
    while True:
        failed.append(choice.solver)
        try:
            return _climb(
                source, convention, request._replace(affordable=choice.affordable), choice
            )
        except GaveUp as error:
            if not (following := choose(source, request, asked, failed)):
                raise ValueError(
                    f"The {choice.solver} solver cannot meet the accuracy contract, as {error}. "
                    "Ask for fewer components, or pass a larger tol."
                ) from None
            choice = following._replace(reason=str(error))
        except TooMany as error:
            if not (following := choose(source, request, asked, failed, error.count)):
                refuse(source, request, asked, error.count)
            choice = following._replace(reason="no faster solver has room for the share")


def _climb(source: Source, convention: Convention, request: Request, choice: Choice) -> Solution:
    cross, operator = choice.solver == "covariance", None
    for dtype in _precisions(source, request, choice):
        if operator is None or cross:
            side = choice.is_transposed
            operator = Operator.of(source, convention, dtype, is_transposed=side, cross=cross)
        else:
            operator = operator.widened()
        wanted = _request_of(operator, request)

        for found in _attempts(operator, wanted, choice):
            excess = _excess(operator, found, wanted)
            if is_accurate := (excess <= 1).all():
                break
        is_last = dtype == source.engine.wide
        if not (is_accurate or is_last):
            request = request._replace(guesses=found.pairs.vectors)
            continue

        pairs = found.pairs.leading(excess.shape[-2])
        if not operator.is_transposed:
            return Solution(operator, pairs.values, pairs.vectors, float(excess.max()), choice)
        if request.share is None and request.count > pairs.length:  # the one that centring takes
            pairs = pairs.joined(Eigenpairs(*[0 * array for array in pairs.leading(1)]))
        components, errors = lift(operator, pairs, request)
        bounds = request.contract.variance_bound(pairs.values, judge.top_of(HOST, pairs.values))
        if is_last or (errors <= bounds / 2).all():
            return Solution(operator, pairs.values, components, float(excess.max()), choice)
    raise AssertionError("The last precision is the widest.")


def _precisions(source: Source, request: Request, choice: Choice) -> list[DType]:
    """Those of the products, in turn. This is the only place that decides to start in float64."""
    engine, narrow = source.engine, source.dtype
    if narrow == engine.wide or choice.solver == "svd" or source.matrix_eps:
        return [engine.wide]
    if choice.solver != "krylov":
        forming = prices.forming(source, engine.wide, choice.is_transposed)
        is_brief = engine.on_host and forming < engine.rates.step / 2
        if is_brief or not _can_check(source, request, narrow):
            return [engine.wide]
    return [narrow, engine.wide]


def _can_check(source: Source, request: Request, dtype: DType) -> bool:
    """Whether products in `dtype` round far less than a residual may be, or are the widest."""
    engine = source.engine
    level = engine.products.gram_rounding(dtype, source.n_features)
    return dtype == engine.wide or level <= request.contract.residual / 2


def _request_of(operator: Operator, request: Request) -> Request:
    # The dimension that centring takes from the rows need not be shown to be null.
    most = max(operator.most_rank, 1) if operator.is_transposed else operator.moments.n_rows
    trace = math.nan if request.share is None else operator.scaling.trace.item()
    return request._replace(count=min(request.count, most), trace=trace)


def _attempts(operator: Operator, request: Request, choice: Choice) -> Iterator[Estimate]:
    """Ever better pairs in one precision, for as long as the caller finds fault with them."""
    matrix: Square | None = None
    if choice.solver == "krylov":
        found = rungs.from_products(operator, request, choice.budget)
    elif choice.solver == "svd":
        found = rungs.from_svd(operator)
    else:
        matrix = (formed := operator.matrix()).matrix
        found = rungs.from_matrix(operator, formed, request)
    source, engine, size = operator.source, operator.engine, operator.size
    is_coarse = not _can_check(source, request, operator.dtype)
    if not is_coarse:
        yield found
    if source.matrix_eps:
        return

    # The price of the last rung, which is all that any other may cost.
    batch, widening = math.prod(operator.batch_shape), math.inf
    if matrix is not None and operator.dtype != engine.wide:
        widening = prices.forming(source, engine.wide, operator.is_transposed)
        widening += min(prices.eigh(engine, size, batch), 2 * engine.rates.step)
    if is_coarse or (matrix is None and source.has_long_sums):
        operator = operator.widened()
    product = prices.of_pass(source, operator.dtype)

    excess = _excess(operator, found, request)
    accurate = 0 if is_coarse else count_leading(excess <= 1)
    settled = accurate if accurate >= _WORTH_LEAVING_OUT * found.pairs.length else 0
    refining = product.of(found.pairs.length - settled)
    hoped = _excess(
        operator, found._replace(rounding=found.rounding / _BOUND_OVER_MEASURE), request
    )
    is_cheap = product.of(judge.PROBES) < _WORTH_TRYING * min(refining, widening)
    if is_cheap and not is_coarse and (hoped <= 1).all():
        yield rungs.measured(operator, found, accurate, request)

    last = found.pairs.values[..., excess.shape[-2] - 1, None, :]
    if found.ceiling is not None and (found.ceiling < last).all() and refining < widening:
        yield rungs.refined(operator, found, settled, request)

    if matrix is not None:
        settled = accurate if accurate >= _WORTH_LEAVING_OUT * size else 0
        if not prices.can_decompose(engine, size, batch, prices.REFINING_COPIES):
            if widening == math.inf:
                raise GaveUp("its small components need refining, which the device has no room for")
            return
        if product.of(size - settled) > widening:
            return
        found = rungs.completed(operator, matrix, found)
    for _ in range(1 if choice.solver == "krylov" else _MOST_REFINEMENTS):
        yield (found := rungs.refined(operator, found, settled, request))


def _excess(operator: Operator, found: Estimate, request: Request) -> HostArray:
    """For each wanted pair."""
    contract, k = request.contract, request.wanted(found.pairs.values)
    excess = judge.excess(HOST, contract, found, k)
    if contract.matrix_eps:  # then the matrix's resolution is a part of the bound, and of the error
        values = found.pairs.values[..., :k, :]
        top = judge.top_of(HOST, values)
        resolution = MATRIX_RESOLUTION * contract.matrix_eps * top
        excess = np.maximum(excess, resolution / contract.variance_bound(values, top))
    return excess
