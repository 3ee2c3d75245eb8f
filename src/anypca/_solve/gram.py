"""Principal components of wide data, by the method of snapshots (Sirovich, 1987).

The small matrix X·Xᵀ has the eigenvalues λ of the large one, XᵀX. If u is an eigenvector of the
first, then u·X / √λ is one of the second. That division magnifies the error of u where λ is small,
and is impossible where it is null, so such components are made orthogonal to those before them.
"""

from typing import Protocol

import array_api_extra as xpx
import numpy as np

from anypca._backend import Column, Rows
from anypca._linalg import Engine
from anypca._linalg.eigenpairs import Eigenpairs, LiftedCounts
from anypca._linalg.orthonormal import orthonormalize_in_order, random_rows, without_traces


class Snapshots(Protocol):
    @property
    def engine(self) -> Engine: ...

    def lift(self, vectors: Rows) -> Rows:
        """U·X, for rows U with an entry for each sample."""


class Rule(Protocol):
    def is_null(self, values: Column) -> Column:
        """Which eigenvalues are too small to have a direction."""

    def assess_lifted(self, left: Eigenpairs, squared_lengths: Column) -> LiftedCounts:
        """Which components need mending. Their lengths would be 1 but for rounding."""


def solve(data: Snapshots, left: Eigenpairs, rule: Rule, rng: np.random.Generator) -> Eigenpairs:
    """The eigenpairs of XᵀX, from those of X·Xᵀ in `left`."""
    engine, xp = data.engine, data.engine.xp
    null = rule.is_null(left.values)
    vectors = data.lift(left.vectors / xp.sqrt(xp.where(null, xp.inf, left.values)))

    squared_lengths = engine.products.column_squares(vectors.mT).mT
    live, orthonormal, dominant, unaffected = rule.assess_lifted(left, squared_lengths)
    if live < left.length:  # null components were lifted to zeros, and any direction will do
        vectors = xpx.at(vectors)[..., live:, :].add(
            _random_where(engine, null[..., live:, :], vectors[..., live:, :], rng)
        )
    if orthonormal < left.length:
        first, rest = vectors[..., :orthonormal, :], vectors[..., orthonormal:, :]
        rest = orthonormalize_in_order(engine, rest, first)
        vectors = xpx.at(vectors)[..., orthonormal:, :].set(rest)
    if unaffected < left.length and dominant:  # take the dominant ones out of the small ones
        vectors = without_traces(engine, vectors, start=unaffected, count=dominant)
    return left._replace(vectors=vectors)


def _random_where(engine: Engine, chosen: Column, like: Rows, rng: np.random.Generator) -> Rows:
    rows = engine.cast(random_rows(engine, like.shape, rng), like.dtype)
    rows *= engine.cast(chosen, like.dtype)
    return rows
