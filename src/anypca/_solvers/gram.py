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
from anypca._linalg.eigenpairs import Eigenpairs, first_false
from anypca._linalg.orthonormal import orthonormalize_in_order, random_rows


class Snapshots(Protocol):
    @property
    def engine(self) -> Engine: ...

    def lift(self, vectors: Rows) -> Rows:
        """U·X."""


class Rule(Protocol):
    def is_null(self, values: Column) -> Column:
        """Which eigenvalues are too small to have a direction."""

    def count_orthogonal(self, left: Eigenpairs, squares: Column) -> int:
        """How many components, from the first, are orthogonal, given their squared lengths."""


def solve(data: Snapshots, left: Eigenpairs, rule: Rule, rng: np.random.Generator) -> Eigenpairs:
    """The eigenpairs of XᵀX, from those of X·Xᵀ in `left`."""
    engine, xp = data.engine, data.engine.xp
    null = rule.is_null(left.values)
    vectors = data.lift(left.vectors / xp.sqrt(xp.where(null, xp.inf, left.values)))

    squares = xp.where(null, 1.0, engine.products.column_squares(vectors.mT).mT)
    orthogonal = rule.count_orthogonal(left, squares)
    vectors /= engine.cast(xp.sqrt(squares), vectors.dtype)

    if (live := first_false(engine, ~null)) < left.length:
        rest = vectors[..., live:, :]
        directions = engine.cast(random_rows(engine, rest.shape, rng), rest.dtype)
        vectors = xpx.at(vectors)[..., live:, :].set(
            xp.where(null[..., live:, :], directions, rest)
        )
    if orthogonal < left.length:
        first, rest = vectors[..., :orthogonal, :], vectors[..., orthogonal:, :]
        rest = orthonormalize_in_order(engine, rest, first)
        rest /= engine.cast(xp.sqrt(engine.products.column_squares(rest.mT).mT), rest.dtype)
        vectors = xpx.at(vectors)[..., orthogonal:, :].set(rest)
    return left._replace(vectors=vectors)
