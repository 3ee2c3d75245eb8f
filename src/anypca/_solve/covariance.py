"""Principal components as the eigenvectors of the covariance matrix C = XᵀX (Hotelling, 1933).

Forming C squares the condition number, so its small eigenvalues may be less accurate than X allows.
If any that is wanted falls short, the data are multiplied again to refine it.
"""

from collections.abc import Callable
from typing import Protocol

from anypca._backend import Column, Row, Square
from anypca._linalg.eigenpairs import Eigenpairs, direct_eigenpairs
from anypca._solve import refinement
from anypca._solve.operators import Data


class Rule(refinement.Rule, Protocol):
    def assess_covariance(
        self, matrix: Square, diagonal: Row, spectrum: Eigenpairs
    ) -> tuple[Eigenpairs, int]:
        """The wanted pairs with their errors, and how many of them, from the first, will do."""

    def span_to_refine(
        self, diagonal: Row, spectrum: Eigenpairs, k: int
    ) -> tuple[Eigenpairs, Column] | None:
        """Leading pairs in whose span `k` can probably be refined, and a bound on all outside."""


def solve(data: Data, rule: Rule, decompose: Callable[[Square], Eigenpairs]) -> Eigenpairs:
    """`decompose` gives at least the wanted eigenpairs of a matrix."""
    matrix, diagonal = data.covariance()
    spectrum = decompose(matrix)
    pairs, accurate = rule.assess_covariance(matrix, diagonal, spectrum)
    if accurate == pairs.length:
        return pairs
    settled = pairs.leading(accurate)
    if span := rule.span_to_refine(diagonal, spectrum, pairs.length):
        leading, ceiling = span
        refined = refinement.refine_leading(data, rule, leading, settled, ceiling)
        k = rule.wanted(refined.values)
        if k < refined.length and rule.count_accurate(refined) >= k:
            return refined.leading(k)
    if spectrum.length < data.size:
        spectrum = direct_eigenpairs(data.engine, matrix, data.size)
    return refinement.refine(data, rule, spectrum, settled)
