"""The table of solvers. A method joins one of them to its rule, its pace and its price."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from anypca._backend import Rows, Square
from anypca._linalg.eigenpairs import Eigenpairs, joined
from anypca._linalg.graded import by_quotients, gains_from_quotients
from anypca._linalg.memory import has_room
from anypca._linalg.orthonormal import cholesky_qr
from anypca._linalg.threads import serial
from anypca._pca import costs
from anypca._pca.costs import Cost, Workload
from anypca._pca.leading import Symmetric, can_decompose, leading_eigenpairs
from anypca._pca.pace import GaveUp, Pace
from anypca._rows.centred import Centred
from anypca._rows.source import Source
from anypca._rows.transposed import Transposed
from anypca._solve import covariance, gram, krylov, svd
from anypca._solve.convergence import ITERATION_MARGIN, KrylovRule
from anypca._solve.direct import CovarianceRule, RefinementRule, SvdRule, TooCoarse
from anypca._solve.lifting import GramRule
from anypca._solve.request import Request
from anypca._solve.rounding import SPARE, measured_error

Solver = Literal["auto", "covariance", "gram", "svd", "krylov"]

Side = TypeVar("Side", Centred, Transposed)
# From data, a request and a budget of modelled seconds, to the pairs and the data that gave them.
Solve: TypeAlias = Callable[[Side, Request, float], tuple[Eigenpairs, Side]]

# If at least this share of all pairs is accurate, refining the others costs less than redoing all
# products in float64.
_REFINE_FROM = 0.6
# LAPACK's threads spin for a while after a decomposition. Below this size, that slows the lifting
# of so many features for each row by more than they have saved.
_WORTH_SPINNING, _LONG_LIFT = 700, 20


class Method(NamedTuple):
    solver: Solver
    solve: Solve[Centred]
    cost: Callable[[Workload, int], Cost]
    is_offered: Callable[[Source], bool] = lambda source: True
    needs_covariance: bool = False  # whether the first pass should form it
    needs_wide: bool = False  # whether products have to be in the widest float
    iterates: bool = False  # whether its cost depends on the spectrum, so that it may give up
    takes_guesses: bool = False


def _by_covariance(data: Side, request: Request, budget: float) -> tuple[Eigenpairs, Side]:
    engine, size, can_widen = data.engine, data.size, data.dtype != data.engine.wide
    is_lifted_long = data.source.n_features >= _LONG_LIFT * size
    keeps_threads = engine.on_host and is_lifted_long and size < _WORTH_SPINNING

    def decompose(matrix: Square) -> Eigenpairs:
        is_of_features = isinstance(data, Centred) and request.share is None
        if (
            is_of_features
            and request.contract.is_double
            and gains_from_quotients(engine, matrix, request.count)
            and can_decompose(engine, size)
        ):
            return by_quotients(matrix)
        margin = ITERATION_MARGIN / 2  # the matrix has rounding of its own
        with serial() if keeps_threads else nullcontext():
            return leading_eigenpairs(Symmetric.of(engine, matrix), request, margin, SPARE).pairs

    refining = costs.REFINING_COPIES * costs.matrix_bytes(size, math.prod(data.batch_shape))
    refine_from = _REFINE_FROM * size if can_widen else 0
    if size > engine.decompose.widest_eigh or not has_room(engine, refining):
        refine_from = math.inf
    rule = CovarianceRule(engine, request, _level(data, size), data.multiply, refine_from)
    with suppress(TooCoarse):
        return covariance.solve(data, rule, decompose), data
    if not can_widen:
        raise GaveUp("its small components need refining, which the device has no room for")
    data = data.widened()
    if request.share is not None:
        request = replace(request, share=request.share._replace(total=data.total_variance()))
    return _by_covariance(data, request, budget)


def _by_krylov(data: Side, request: Request, budget: float) -> tuple[Eigenpairs, Side]:
    engine, workload = data.engine, Workload(data.source, data.dtype, request.contract.residual)
    # On the rows' side the mean rounds along one vector, which centring projects out.
    mean = data.kept_mean if isinstance(data, Centred) else None
    level, eps = _level(data, request.count), engine.eps(data.dtype)
    rule = KrylovRule(engine, request, level, data.size, eps, mean)
    pace = Pace(workload.iteration(data.size), engine.memory(), budget)
    guesses = None if request.guesses is None else engine.convert(request.guesses, engine.wide)
    return krylov.solve(data, rule, pace, np.random.default_rng(request.seed), guesses), data


def _narrow_first(
    solve: Solve[Centred], data: Centred, request: Request, budget: float
) -> tuple[Eigenpairs, Centred]:
    """Iterate with narrow products, and with wide ones only if those prove too coarse.

    A tight `tol` or long sums leave that in doubt, but only data with few distinct values fail.
    """
    engine, source = data.engine, data.source
    is_tight = costs.iterates_narrow_first(source, data.dtype)
    is_worth_trying = (
        request.share is None if is_tight else data.dtype != engine.wide and source.has_long_sums
    )
    if not is_worth_trying:
        return solve(data, request, budget)
    # The narrow copy is dropped at once, and with it the blocks that it has kept.
    rough = solve(replace(data, dtype=source.dtype), request, budget)[0]
    wide = replace(data, dtype=engine.wide)
    rule = RefinementRule(engine, request, _level(wide, request.count))
    if not is_tight:
        pairs = _with_measured_rounding(wide, request, rough)
        if rule.count_accurate(pairs) == pairs.length:
            return pairs, data
    if request.share is None:
        vectors = cholesky_qr(engine, engine.cast(rough.vectors, engine.wide))
        pairs = krylov.best_in_span(wide, rule, rough._replace(vectors=vectors))
        pairs = pairs._replace(error=pairs.error + rough.error)
        if rule.count_accurate(pairs) == pairs.length:
            return pairs, wide
    return solve(wide, request, budget)


def _with_measured_rounding(wide: Centred, request: Request, pairs: Eigenpairs) -> Eigenpairs:
    """The same pairs, whose errors include what a thin pass over the `wide` data shows."""
    engine, dot = wide.engine, wide.engine.products.dot
    vectors, bounds = (
        engine.cast(pairs.vectors, engine.wide),
        request.value_bounds(engine, pairs.values),
    )

    def miss(probes: Rows) -> Rows:
        return wide.multiply(probes) - dot(dot(probes, vectors.mT) * pairs.values.mT, vectors)

    rounding = measured_error(engine, miss, vectors, bounds, np.random.default_rng(request.seed))
    return pairs._replace(error=pairs.error + rounding)


def _by_svd(data: Centred, request: Request, budget: float) -> tuple[Eigenpairs, Centred]:
    engine, longest_sum = data.engine, max(data.moments.n_rows, data.size)
    rule = SvdRule(engine, request, _level(data, data.size), engine.eps(data.dtype), longest_sum)
    return svd.solve(data, rule), data


def _transposed(
    solve: Solve[Transposed], data: Centred, request: Request, budget: float
) -> tuple[Eigenpairs, Centred]:
    """Solve for the eigenvectors of X·Xᵀ, and lift them."""
    engine, rng = data.engine, np.random.default_rng(request.seed)
    # Centring takes one dimension, which need not be shown to be null.
    rank = max(data.moments.n_rows - data.center, 1)

    def attempt(side: Transposed) -> Eigenpairs:
        of_rows = replace(
            request, count=min(request.count, rank), guesses=None, will_be_lifted=True
        )
        left, _ = solve(side, of_rows, budget)
        if request.count > rank and request.share is None:
            left = joined(engine, left, Eigenpairs(*[0 * array for array in left.leading(1)]))
        rule = GramRule(
            engine, request, _level(side, side.size), can_widen=side.dtype != engine.wide
        )
        return gram.solve(side, left, rule, rng)

    with suppress(TooCoarse):
        return attempt(Transposed.of(data, data.dtype)), data
    return attempt(Transposed.of(data, engine.wide)), data


def _level(data: Centred | Transposed, size: int) -> float:
    """The rounding of a Gram matrix of this `size` that is formed from the data."""
    return data.engine.products.gram_rounding(data.dtype, size)


def _has_columns(source: Source) -> bool:
    return source.column_length is not None


def _is_wide(source: Source) -> bool:
    return source.column_length is not None and source.column_length < source.n_features


_KRYLOV = partial(_narrow_first, _by_krylov)
_KRYLOV_ON_ROWS = partial(_narrow_first, partial(_transposed, _by_krylov))
METHODS = (
    Method("covariance", _by_covariance, Workload.covariance, needs_covariance=True),
    Method("gram", partial(_transposed, _by_covariance), Workload.gram, _has_columns),
    Method("svd", _by_svd, Workload.svd, needs_wide=True),
    Method("krylov", _KRYLOV, Workload.krylov, iterates=True, takes_guesses=True),
    Method("krylov", _KRYLOV_ON_ROWS, Workload.krylov_on_rows, _is_wide, iterates=True),
)
SOLVERS: tuple[Solver, ...] = ("auto", *dict.fromkeys(method.solver for method in METHODS))
