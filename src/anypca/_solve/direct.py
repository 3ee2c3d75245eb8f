"""The rules that judge the direct solvers: how far rounding has moved each eigenpair."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from anypca._backend import Column, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import STABLE_ROUNDING, Eigenpairs, first_false
from anypca._solve.request import Request
from anypca._solve.rounding import (
    SPARE,
    count_twins,
    hidden_error,
    largest_spread_outside,
    measured_error,
    rounding_error,
    spread,
)

# How far above a measure of the rounding its bound usually lies. Beyond that, measuring is in vain.
_BOUND_OVER_MEASURE = 30
# Up to this size, forming a matrix again in float64 costs no more than a pass that measures it.
_CHEAP_TO_FORM = 64
# Where a value is below its spread, correlated scores have cancelled. The errors of their products
# are then correlated too, and have been seen to add up to this many times more.
_CORRELATED_SCORES = 2
# Adding n equal terms in a row is off by at most n·ε times this: each addition rounds a partial
# sum, which is on average half of the total, by at most ε/2.
_LONG_SUM_ROUNDING = 1 / 4


class TooCoarse(Exception):
    """The products with the data have rounded too much. Redo them in a wider float."""


@dataclass(frozen=True)
class RefinementRule:
    """For pairs from the Gram matrix of the scores. Products with the data round at `level`."""

    engine: Engine
    request: Request
    level: float

    @property
    def resolution(self) -> float:
        return self.request.contract.eps

    def count_accurate(self, pairs: Eigenpairs) -> int:
        return first_false(self.engine, self.request.excess(self.engine, pairs) <= 1)

    def wanted(self, values: Column) -> int:
        return self.request.wanted(self.engine, values)

    def refined_error(self, values: Column, rotation: Rows, squares: Row) -> Column:
        spreads = spread(self.engine, rotation, squares)
        cancelled = self.engine.at_least(spreads - values, 0.0)
        return self.level * (spreads + _CORRELATED_SCORES * cancelled)


@dataclass(frozen=True)
class CovarianceRule(RefinementRule):
    """If some pairs fall short, and fewer than `refine_from` do not, it raises `TooCoarse`."""

    multiply: Callable[[Rows], Rows]
    refine_from: float

    def assess_covariance(
        self, matrix: Square, squares: Row, spectrum: Eigenpairs
    ) -> tuple[Eigenpairs, int]:
        engine, request, xp = self.engine, self.request, self.engine.xp
        k = self.wanted(spectrum.values)
        pairs = spectrum.leading(k)
        if request.contract.matrix_eps:  # the contract allows for a matrix that is all there is
            return pairs, k
        if_distinct, rounding = (
            rounding_error(engine, pairs.vectors, diagonal, self.level)
            for diagonal in (squares, count_twins(engine, matrix) * squares)
        )
        hidden = hidden_error(engine, spectrum.values, spectrum.vectors, k, squares, self.level)
        assessed = pairs._replace(error=pairs.error + xp.maximum(rounding, hidden))
        accurate = self.count_accurate(assessed)
        if accurate < k and self._is_worth_measuring(pairs, if_distinct, hidden):
            bounds = request.value_bounds(engine, pairs.values)[..., accurate:, :]
            doubted, rng = pairs.vectors[..., accurate:, :], np.random.default_rng(request.seed)
            measured = measured_error(engine, partial(self._miss, matrix), doubted, bounds, rng)
            rounding = xp.concat([rounding[..., :accurate, :], measured], axis=-2)
            assessed = pairs._replace(error=pairs.error + xp.maximum(rounding, hidden))
            accurate = self.count_accurate(assessed)
        if accurate < min(k, self.refine_from):
            raise TooCoarse
        return assessed, accurate

    def span_to_refine(
        self, squares: Row, spectrum: Eigenpairs, k: int
    ) -> tuple[Eigenpairs, Column] | None:
        engine, xp, last = self.engine, self.engine.xp, min(k + SPARE, spectrum.length) - 1
        if last <= k:
            return None
        leading, following = spectrum.leading(last), (..., slice(last, last + 1), slice(None))
        ceiling = spectrum.values[following] + spectrum.error[following]
        ceiling += self.level * largest_spread_outside(engine, leading.vectors, squares)
        # The part of each vector's product that will probably be found outside the span.
        trace = xp.sum(squares, axis=-1, keepdims=True)
        rounding = self.level * xp.sqrt(spread(engine, leading.vectors, squares) * trace)
        leaks = (leading.residual + rounding) / _BOUND_OVER_MEASURE
        values = spectrum.values[..., :k, :]
        room = self.request.value_bounds(engine, values) * (values - ceiling)
        is_likely = xp.all(xp.sum(leaks**2, axis=-2, keepdims=True) < room)
        return (leading, ceiling) if is_likely else None

    def _miss(self, matrix: Square, probes: Rows) -> Rows:
        return self.multiply(probes) - self.engine.products.matmul(probes, matrix)

    def _is_worth_measuring(self, pairs: Eigenpairs, rounding: Column, hidden: Column) -> bool:
        """Whether the pairs would probably pass with their true rounding in place of its bound."""
        if pairs.vectors.shape[-1] <= _CHEAP_TO_FORM:
            return False
        bounds = self.request.value_bounds(self.engine, pairs.values)
        likely = (pairs.error + hidden <= bounds) & (rounding <= _BOUND_OVER_MEASURE * bounds)
        return bool(self.engine.xp.all(likely))


@dataclass(frozen=True)
class SvdRule(RefinementRule):
    """The decomposition has the precision `eps`, and adds up to `longest_sum` terms in a row."""

    eps: float
    longest_sum: int

    def assess_svd(self, deviations: Column, vectors: Rows) -> Eigenpairs:
        largest = deviations[..., :1, :]
        # The result is exact for data that are off by this much.
        slack = (STABLE_ROUNDING + _LONG_SUM_ROUNDING * self.longest_sum) * self.eps * largest
        errors = slack * (2 * deviations + slack)
        residuals = self.engine.xp.zeros_like(errors) + slack * largest
        return Eigenpairs(deviations**2, vectors, errors, residuals)
