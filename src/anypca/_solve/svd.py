"""Principal components as the right singular vectors of X.

Tall data are first reduced to the triangle R of X = Q·R, which has the same ones (Chan, 1982).
With many equal rows or columns, the rounding errors of a decomposition add up and do not cancel.
Where that may have spoilt a wanted component, the data are multiplied again to refine the result.
"""

from typing import Protocol

from anypca._backend import Column, Rows
from anypca._linalg.eigenpairs import Eigenpairs
from anypca._linalg.orthonormal import cholesky_qr
from anypca._solve import refinement
from anypca._solve.operators import Data


class Reducible(Data, Protocol):
    def triangle(self) -> Rows:
        """A matrix R with RᵀR = XᵀX, and with no more rows than X has rows or columns."""


class Rule(refinement.Rule, Protocol):
    def assess_svd(self, singular_values: Column, vectors: Rows) -> Eigenpairs:
        """All pairs with their errors."""


def solve(data: Reducible, rule: Rule) -> Eigenpairs:
    singular_values, vectors = data.engine.decompose.svd(data.triangle())
    spectrum = rule.assess_svd(singular_values, vectors)
    pairs = spectrum.leading(rule.wanted(spectrum.values))
    if rule.count_accurate(pairs) == pairs.length:
        return _orthonormalized(data, pairs)
    return refinement.refine(data, rule, _orthonormalized(data, spectrum), pairs.leading(0))


def _orthonormalized(data: Data, pairs: Eigenpairs) -> Eigenpairs:
    """The same errors also leave the singular vectors slightly skew."""
    gram = data.engine.products.long_inner(pairs.vectors.mT, pairs.vectors.mT)
    return pairs._replace(vectors=cholesky_qr(data.engine, pairs.vectors, gram))
