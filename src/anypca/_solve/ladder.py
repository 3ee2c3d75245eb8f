"""The one way from rows to eigenpairs: propose some, judge them, and climb if they fall short.

1. A solver proposes pairs, from products in the precision of the data.
2. A thin pass measures their rounding, which is usually far below its bound.
3. Refinement against the rows finds the best pairs in their span, or in the whole space.
4. All of that is done again with products in float64.

Most fits end on the first rung. A rung is passed over if the next one costs little more. Krylov
products that are too coarse for a tight `tol`, or are long sparse sums, are refined in float64.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

from anypca._backend import DType, HostArray, Rows, Square
from anypca._linalg import HOST
from anypca._rows.complex import operator_for
from anypca._rows.operator import Operator
from anypca._rows.scaling import Convention
from anypca._rows.source import Source
from anypca._solve import judge, prices, rungs
from anypca._solve.choice import Choice, Solver, choose, refuse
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
                source, convention, replace(request, affordable=choice.affordable), choice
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
    wide = source.engine.wide

    def operator_in(dtype: DType) -> Operator:
        return operator_for(source).of(
            source,
            convention,
            dtype,
            is_transposed=choice.is_transposed,
            cross=choice.solver == "covariance",
            resolution=request.contract.residual_bound(1.0, 1.0),
        )

    operator = operator_in(_first_precision(source, request, choice))
    if operator.dtype != wide:
        found, excess = _best_estimate(operator, request, choice)
        if excess <= 1 and (solution := _solution(operator, found, excess, request, choice)):
            return solution
        request = replace(request, guesses=found.pairs.vectors)
        operator = operator_in(wide) if choice.solver == "covariance" else operator.widened()
    found, excess = _best_estimate(operator, request, choice)
    return cast(Solution, _solution(operator, found, excess, request, choice))


def _first_precision(source: Source, request: Request, choice: Choice) -> DType:
    """That of the data, unless float64 costs next to nothing, or is sure to be needed."""
    engine = source.engine
    if source.dtype == engine.wide or choice.solver == "svd" or not source.has_rows:
        return engine.wide
    if choice.solver == "krylov":  # whose result one pass in float64 can check
        return source.dtype
    forming = prices.forming(source, engine.wide, choice.is_transposed)
    is_brief = engine.on_host and forming < engine.rates.step / 2
    return (
        engine.wide if is_brief or _is_too_coarse(source, source.dtype, request) else source.dtype
    )


def _is_too_coarse(source: Source, dtype: DType, request: Request) -> bool:
    """Whether a tight `tol` calls for finer products than those in `dtype`, if there are any."""
    level = source.engine.products.gram_rounding(dtype, source.n_features)
    return dtype != source.engine.wide and level > request.contract.residual / 2


def _best_estimate(operator: Operator, request: Request, choice: Choice) -> tuple[Estimate, float]:
    """The wanted pairs from the first rung that passes, or else from the last, and their excess."""
    # The dimension that centring takes from the rows need not be shown to be null.
    count = (
        min(request.count, max(operator.most_rank, 1)) if operator.is_transposed else request.count
    )
    trace = math.nan if request.share is None else operator.scaling.trace.item()
    request = replace(request, count=count, trace=trace)
    for found in _estimates(operator, request, choice):  # there is at least one
        excess = _excess(found, request)
        if excess.max() <= 1:
            break  # so the later rungs never run
    return found.leading(excess.shape[-2]), float(excess.max())


def _estimates(operator: Operator, request: Request, choice: Choice) -> Iterator[Estimate]:
    """Ever better ones in one precision, for as long as the caller finds fault with them."""
    source, matrix = operator.source, None
    if choice.solver == "krylov":
        found = rungs.from_products(operator, request, choice.budget)
    elif choice.solver == "svd":
        found = rungs.from_svd(operator)
    else:
        formed = operator.matrix()
        found, matrix = rungs.from_matrix(operator, formed, request), formed.matrix

    if _is_too_coarse(source, operator.dtype, request):  # its residuals mean nothing yet
        yield rungs.refined(operator.widened(), found, 0, request)
        return
    yield found
    if source.has_rows:
        has_long_sums = source.has_long_sums and matrix is None
        yield from _improvements(
            operator.widened() if has_long_sums else operator, found, matrix, request
        )


def _improvements(
    operator: Operator, found: Estimate, matrix: Square | None, request: Request
) -> Iterator[Estimate]:
    """By more passes over the rows. `matrix` is the one that was decomposed, if any was formed."""
    source, engine, size = operator.source, operator.engine, operator.size
    batch, product = math.prod(source.batch_shape), prices.of_pass(source, operator.dtype)
    widening_seconds = math.inf  # of rung 4, which no other may exceed
    if matrix is not None and operator.dtype != engine.wide:
        widening_seconds = prices.forming(source, engine.wide, operator.is_transposed)
        widening_seconds += min(prices.eigh(engine, size, batch), 2 * engine.rates.step)
    excess = _excess(found, request)
    accurate = count_leading(excess <= 1)

    def n_settled(length: int) -> int:
        """How many of so many vectors a refinement need not multiply."""
        return accurate if accurate >= _WORTH_LEAVING_OUT * length else 0

    length = found.pairs.length
    refining_seconds = product.of(length - n_settled(length))

    # Rung 2, if a rounding as small as it usually proves would pass.
    hoped = found._replace(rounding=found.rounding / _BOUND_OVER_MEASURE)
    is_cheap = product.of(judge.PROBES) < _WORTH_TRYING * min(refining_seconds, widening_seconds)
    if is_cheap and _excess(hoped, request).max() <= 1:
        yield rungs.probed(operator, found, accurate, request)

    # Rung 3 in the span of the pairs, if a gap parts those wanted from the rest.
    last_wanted = found.pairs.values[..., excess.shape[-2] - 1, None, :]
    if (
        found.ceiling is not None
        and (found.ceiling < last_wanted).all()
        and refining_seconds < widening_seconds
    ):
        yield rungs.refined(operator, found, n_settled(length), request)

    # Rung 3 in the whole space, or in what an iteration has found of it.
    if matrix is not None:
        has_room = prices.can_decompose(engine, size, batch, prices.REFINING_COPIES)
        if not has_room and widening_seconds == math.inf:
            raise GaveUp("its small components need refining, which the device has no room for")
        if not has_room or product.of(size - n_settled(size)) > widening_seconds:
            return
        found = rungs.completed(operator, matrix, found)
    is_whole = found.pairs.length >= min(size, operator.most_rank)
    for _ in range(_MOST_REFINEMENTS if is_whole else 1):
        yield (found := rungs.refined(operator, found, n_settled(found.pairs.length), request))


def _excess(found: Estimate, request: Request) -> HostArray:
    return judge.excess(HOST, request.contract, found, request.wanted(found.pairs.values))


def _solution(
    operator: Operator, found: Estimate, excess: float, request: Request, choice: Choice
) -> Solution | None:
    """None if lifting shows up an error that wider products would not have."""
    pairs = found.pairs
    if not operator.is_transposed:
        return Solution(operator, pairs.values, pairs.vectors, excess, choice)
    if request.share is None and request.count > pairs.length:  # the dimension that centring takes
        pairs = pairs.joined(Eigenpairs(*[0 * array for array in pairs.leading(1)]))
    components, is_sound = lift(operator, pairs, request)
    if not is_sound and operator.dtype != operator.engine.wide:
        return None
    return Solution(operator, pairs.values, components, excess, choice)
