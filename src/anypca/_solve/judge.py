"""How far rounding has moved eigenpairs, and whether they meet the contract even so.

docs/error-model.md derives these estimates. Each is a pure function of arrays.

Entry (i, j) of a Gram matrix is off by at most level·√(gᵢᵢ·gⱼⱼ). So the error along a direction is
in proportion to its spread: the variance that it would have if the columns were uncorrelated.
"""

from typing import NamedTuple

from anypca._backend import Column, Row, Rows, Scalar, Square
from anypca._linalg import Engine
from anypca._linalg.complex import adjoint, real, squared
from anypca._linalg.workers import spans
from anypca._solve.contract import MATRIX_RESOLUTION, Contract
from anypca._solve.pairs import Eigenpairs

# In ε, and relative to the norm of the input: the error of a product or a decomposition that is
# backward stable and has no long sums of equal terms.
STABLE_ROUNDING = 10
# In ε·√(spread·quotient): the rounding of a product whose scores cancel, as those of a small
# component among large columns do. Data with few distinct values come near it.
_CANCELLATION_ROUNDING = 25
# Where a value is below its spread, correlated scores have cancelled. The errors of their products
# are then correlated too, and have been seen to add up to this many times more.
_CORRELATED_SCORES = 2
# Adding n equal terms in a row is off by at most n·ε times this: each addition rounds a partial
# sum, which is on average half of the total, by at most ε/2.
_LONG_SUM_ROUNDING = 1 / 4
# Columns of few distinct values have been seen to round alike from a little above this correlation.
_TWIN_CORRELATION = 0.95
PROBES = 8  # a pass with so few vectors costs little more than reading the data
_PROBE_SHORTFALL = 4  # eight probes fall short by this factor once in several thousand times
# The largest variance of a solver's matrix is about 1, so only constant data have less than this.
# It stands in for their 0, against which no error could be measured.
_LEAST_TOP = 1e-6


class Estimate(NamedTuple):
    """Pairs of a computed matrix or product, and how far the true ones may lie from them."""

    pairs: Eigenpairs
    rounding: Column  # of each value, beside the error that its pair states
    ceiling: Scalar | None = None  # on the variance outside the pairs; None if nothing can hide

    def leading(self, count: int) -> "Estimate":
        return self._replace(
            pairs=self.pairs.leading(count), rounding=self.rounding[..., :count, :]
        )


def excess(engine: Engine, contract: Contract, estimate: Estimate, k: int) -> Column:
    """For each of the first `k` pairs, its error as a multiple of what the contract allows."""
    xp, (pairs, rounding, ceiling) = engine.xp, estimate
    values, _, error, residual = pairs.leading(k)
    # Rounding may have shrunk a direction in large columns until it fell behind one in small
    # columns. A value is then off by as much as that hidden one may exceed it.
    reach = (pairs.values + rounding)[..., k:, :]
    reach = reach if ceiling is None else xp.concat([reach, ceiling], axis=-2)
    rounding = rounding[..., :k, :]
    if reach.shape[-2]:
        rounding = xp.maximum(rounding, xp.max(reach, axis=-2, keepdims=True) - values)
    top, error = top_of(engine, values), error + rounding
    if contract.matrix_eps:  # a matrix that is all there is has its resolution as its least error
        error = xp.maximum(error, MATRIX_RESOLUTION * contract.matrix_eps * top)
    return xp.maximum(
        error / contract.variance_bound(values, top),
        residual / contract.residual_bound(values, top),
    )


def top_of(engine: Engine, values: Column) -> Scalar:
    """The largest of the descending `values`, which is the scale of every bound."""
    return engine.at_least(values[..., :1, :], _LEAST_TOP)


def spread(engine: Engine, vectors: Rows, diagonal: Row) -> Column:
    return engine.products.dot(squared(vectors), diagonal.mT)


def leading_diagonal(engine: Engine, values: Column, vectors: Rows) -> Row:
    """The part of a matrix's diagonal that comes from these leading pairs.

    The rest is below the last of their values, so it adds less than that to any spread.
    """
    return engine.products.dot(abs(values.mT), squared(vectors))


def count_twins(engine: Engine, matrix: Square, squares: Row) -> Row:
    """For each column behind a Gram matrix, how many are nearly multiples of it.

    Twins round alike, so their errors add up where those of other columns cancel.
    """
    xp, size, limits = engine.xp, matrix.shape[-1], _TWIN_CORRELATION**2 * squares.mT

    def are_twins(span: slice) -> Rows:
        explained = squared(matrix[..., span])
        explained /= squares[..., span]
        return explained > limits

    panels = spans(size, max(engine.block_size // size, 1))
    counts = [xp.count_nonzero(are_twins(span), axis=-2, keepdims=True) for span in panels]
    return counts[0] if len(counts) == 1 else xp.concat(counts, axis=-1)


def leading_twins(engine: Engine, values: Column, vectors: Rows, diagonal: Row) -> Row:
    """`count_twins` where there is no matrix, of columns that are nearly all one component."""
    is_within = values * squared(vectors) > _TWIN_CORRELATION**2 * diagonal
    members = engine.cast(is_within & (diagonal > 0), engine.wide)
    return engine.products.dot(engine.xp.sum(members, axis=-1, keepdims=True).mT, members)


def of_matrix(
    engine: Engine,
    pairs: Eigenpairs,
    level: float,
    squares: Row,
    twins: Row,
    subtracted: Row,
) -> Estimate:
    """For pairs of a Gram matrix with the diagonal `squares`, less `subtracted`ᵀ·`subtracted`.

    Unless the pairs are complete, the last of them only serves to bound all that follow.
    """
    xp, dot, ceiling = engine.xp, engine.products.dot, None
    shares = squared(pairs.vectors)  # of each column in each vector
    if pairs.length < pairs.vectors.shape[-1]:
        last, pairs = pairs.values[..., -1:, :], pairs.leading(pairs.length - 1)
        shares = shares[..., :-1, :]
        outside = _spread_outside(engine, shares, squares, last)
        ceiling = last + level * (outside + real(dot(subtracted, adjoint(subtracted))))
    # Sums that truncate shrink the whole matrix, with the mean that was still in it.
    shrunk = abs(pairs.values) + squared(dot(pairs.vectors, adjoint(subtracted)))
    spreads = _spread_with_twins(engine, shares * squares, twins)
    return Estimate(pairs, level * xp.maximum(shrunk, spreads), ceiling)


def _spread_with_twins(engine: Engine, parts: Rows, twins: Row) -> Column:
    """From each column's part of the spread. Among twins it is the roots of those that add up.

    The lesser of two bounds on that: one is near for twins of a size, the other for a single group.
    """
    xp, dot, is_twin = engine.xp, engine.products.dot, engine.cast(twins > 1, engine.wide).mT
    together = xp.minimum(dot(parts, twins.mT * is_twin), dot(xp.sqrt(parts), is_twin) ** 2)
    return dot(parts, 1 - is_twin) + together


def _spread_outside(engine: Engine, shares: Rows, squares: Row, least: Scalar) -> Scalar:
    """A bound, of at least `least`, on the spread of a unit vector orthogonal to some others.

    Its squared entries add up to 1, and each is at most what their `shares` leave of its column.
    """
    xp, surplus = engine.xp, engine.at_least(squares - least, 0.0)
    free = abs(1 - xp.sum(shares, axis=-2, keepdims=True))
    largest = xp.max(surplus, axis=-1, keepdims=True)
    return abs(least) + xp.minimum(engine.products.dot(free, surplus.mT), largest)


def of_products(eps: float, spreads: Column | float, quotients: Column) -> Column:
    """The rounding of Ritz values that come from thin products with the data.

    A Ritz vector's quotient is the mean of q·C·qᵀ over the multiplied vectors q that it is made of.
    """
    cancelled = _CANCELLATION_ROUNDING * (spreads * quotients) ** 0.5
    return eps * (cancelled + STABLE_ROUNDING * quotients)


def of_scores(engine: Engine, level: float, values: Column, rotation: Rows, squares: Row) -> Column:
    """The rounding of the eigenvalues of a Gram matrix of scores, whose diagonal is `squares`."""
    spreads = spread(engine, rotation, squares)
    return level * (spreads + _CORRELATED_SCORES * engine.at_least(spreads - values, 0.0))


def of_svd(eps: float, longest_sum: int, deviations: Column, vectors: Rows) -> Estimate:
    """A computed SVD is exact for data that are off by `slack` in norm."""
    largest, zeros = deviations[..., :1, :], 0 * deviations
    slack = (STABLE_ROUNDING + _LONG_SUM_ROUNDING * longest_sum) * eps * largest
    pairs = Eigenpairs(deviations**2, vectors, zeros, zeros + slack * largest)
    return Estimate(pairs, slack * (2 * deviations + slack))


def of_span(engine: Engine, values: Column, leaks: Column, ceiling: Scalar, k: int) -> Column:
    """How far true values may lie above Ritz values, whose products `leak` out of their span.

    That is leak²/gap (Parlett, 1998, chapter 11), or without a gap to the `ceiling` about the leak.
    A pair after the first `k` only matters as far as it may rise to meet them.
    """
    xp = engine.xp
    gaps = xp.maximum(values, values[..., k - 1 : k, :]) - ceiling
    second_order = xp.where(gaps > 0, leaks**2 / gaps, xp.inf)
    return xp.minimum(leaks + engine.at_least(-gaps, 0.0), second_order)


def of_probes(engine: Engine, vectors: Rows, bounds: Column, misses: Rows) -> Column:
    """The rounding as it is measured, in place of its bound.

    `misses` are the true products with C, less the computed ones, of Gaussian mixtures of the rows
    `vectors`/√`bounds`. Between those rows, C has some error F. No eigenvalue moves by much more
    than the norm of its row of F, which the mixtures estimate.
    """
    norms = engine.products.row_norms(engine.products.dot(vectors, adjoint(misses)))
    return _PROBE_SHORTFALL * norms * (bounds / PROBES) ** 0.5
