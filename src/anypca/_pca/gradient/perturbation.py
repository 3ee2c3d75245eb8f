"""From the gradients of some eigenpairs to that of their symmetric matrix C (Magnus, 1985).

    dλᵢ = vᵢᵀ·dC·vᵢ        dvᵢ = Σⱼ vⱼ (vⱼᵀ·dC·vᵢ) / (λᵢ − λⱼ)

Only kept components i appear, so ties among discarded ones do no harm, and the solver itself is
never differentiated. The sum over all discarded j is the solution of one linear system.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from anypca._backend import Array, Column, Row, Rows, Square
from anypca._linalg import Engine
from anypca._linalg.orthonormal import project_out
from anypca._pca.gradient import conjugate_gradients
from anypca._solve import prices
from anypca._solve.contract import Contract

# Variances tie if they differ by less than this share of the error that the contract allows them.
# Solvers are usually that much better than the contract, so a larger gap is a real one.
_TIE_SHARE = 0.1
# In ε of a vector's gradient: the rounding that the products of a backward pass leave in it.
GRADIENT_ROUNDING = 30
# A linear system is solved to this share of the contract's relative bound on a deviation.
_RESIDUAL_SHARE = 0.2
# An iteration's answer is trusted if it shows no gap within this factor of a tie.
_CLEAR_OF_TIES = 100
_STEP_SECONDS = 2.5e-5  # the fixed cost of a step of conjugate gradients on the host
_FEWEST_STEPS = 20  # that have to be affordable, as few systems take less


class Sensitivity(NamedTuple):
    """The gradient of C, as the symmetric part of Vᵀ·W for the kept eigenvectors V."""

    along: Square  # the part of W that lies in their span is along·V
    across: Rows | None  # the rest of W
    pull: Rows | None  # across·(λ − C), which was solved for it


class Kept(NamedTuple):
    """The leading eigenpairs of C. Gradients that are None are 0."""

    engine: Engine
    values: Column
    vectors: Rows

    @property
    def contract(self) -> Contract:
        return Contract.of(self.engine.eps(self.vectors.dtype))

    def ties(self) -> Column:
        """For each value, the gap up to which another counts as equal."""
        return _TIE_SHARE * self.contract.variance_bound(self.values, self.values[..., :1, :])

    def sensitivity(
        self,
        of_values: Column,
        of_vectors: Rows | None,
        of_coupling: Square | None,
        solve_outside: Callable[["Kept", Rows], Rows],
    ) -> Sensitivity:
        """`solve_outside` multiplies each row by (λᵢ − C)⁻¹, outside the span of the vectors."""
        engine, xp, (k, d) = self.engine, self.engine.xp, self.vectors.shape[-2:]
        positions = engine.arange(k)
        is_diagonal = positions[:, None] == positions
        if of_vectors is None:
            return Sensitivity(xp.where(is_diagonal, of_values, 0.0), None, None)
        ties, overlaps = self.ties(), engine.products.matmul(of_vectors, self.vectors.mT)
        within = self._within_span(overlaps, of_vectors, of_coupling, ties)
        along = xp.where(is_diagonal, of_values, within / 2)
        if k == d:
            return Sensitivity(along, None, None)
        pull = of_vectors - engine.products.matmul(overlaps, self.vectors)
        # What rounding has left in the span would be divided by a small value, and meet large rows.
        pull = project_out(engine, pull, self.vectors)
        pull = xp.where(self.values > ties, pull, 0.0)  # a null vector ties with all discarded ones
        return Sensitivity(along, solve_outside(self, pull), pull)

    def _within_span(
        self, overlaps: Square, of_vectors: Rows, of_coupling: Square | None, ties: Column
    ) -> Square:
        """The gradient of vᵢᵀ·C·vⱼ for each pair of kept vectors: their torque over their gap.

        A loss that depends on a function of the matrix, such as ZCA, has a torque that vanishes
        with the gap, so that near a tie the quotient is all rounding. Its limit is a divided
        difference of that function (Daleckii and Krein, 1965), which arrives as the gradient of the
        coupling. So the quotient is used only where it tells more than that does.
        """
        xp, gaps, torques = self.engine.xp, self.values - self.values.mT, overlaps - overlaps.mT
        limits = 0.0 if of_coupling is None else of_coupling + of_coupling.mT
        rounding = (
            GRADIENT_ROUNDING * self.contract.eps * self.engine.products.row_norms(of_vectors)
        )
        tells = (abs(torques - limits * gaps) > rounding + rounding.mT) & (abs(gaps) > ties)
        return xp.where(tells | ~xp.isfinite(torques), torques / gaps, limits)

    def solve_with_matrix(self, rest: Square, rows: Rows) -> Rows:
        """Each row times (λᵢ − rest)⁻¹, for a matrix whose eigenvalues are the discarded ones."""
        engine, matmul = self.engine, self.engine.products.matmul
        if engine.on_host and (solution := self._iterate(rest, rows)) is not None:
            return solution
        values, vectors = engine.decompose.eigh(engine.cast(rest, engine.wide))
        values, vectors = engine.cast(values, rows.dtype), engine.cast(vectors, rows.dtype)
        return matmul(matmul(rows, vectors.mT) * self._inverse(self.values - values.mT), vectors)

    def solve_with_rows(self, rest: Rows, rows: Rows) -> Rows:
        """The same for the matrix restᵀ·rest. If `rest` is wide, by the identity of Woodbury."""
        engine, products = self.engine, self.engine.products
        if rest.shape[-2] >= rest.shape[-1]:
            return self.solve_with_matrix(engine.cast(products.gram(rest), rows.dtype), rows)
        small = engine.cast(products.gram(rest.mT), rows.dtype)
        coefficients = self.solve_with_matrix(small, products.matmul(rows, rest.mT))
        return (rows + products.matmul(coefficients, rest)) * self._inverse(self.values)

    def _iterate(self, rest: Square, rows: Rows) -> Rows | None:
        """None if that takes longer than `eigh` would, or if the last value ties with the next."""
        engine, xp, rates, (k, size) = (
            self.engine,
            self.engine.xp,
            self.engine.rates,
            rows.shape[-2:],
        )
        step_seconds = _STEP_SECONDS + size**2 * (rates.read + 2 * k * rates.flop)
        if (steps := int(prices.eigh(engine, size) / step_seconds)) < _FEWEST_STEPS:
            return None
        unit = xp.max(abs(rows), axis=-1, keepdims=True)  # so that no square leaves the range
        targets, inverses = rows / xp.where(unit > 0, unit, 1.0), self._inverse(self.values)
        solution = conjugate_gradients.solve(
            engine,
            lambda vectors: vectors - engine.products.matmul(vectors, rest) * inverses,
            targets,
            _RESIDUAL_SHARE * self.contract.deviation,
            steps,
        )
        if solution is None:
            return None
        norms, nearest = engine.products.row_norms, _CLEAR_OF_TIES * self.ties() * inverses
        is_clear = xp.all(norms(solution) * nearest <= norms(targets))
        return solution * (unit * inverses) if is_clear else None

    def _inverse(self, gaps: Array) -> Array:
        """0 at a tie, where the vectors are arbitrary and have no derivative."""
        xp = self.engine.xp
        return 1 / xp.where(abs(gaps) > self.ties(), gaps, xp.inf)

    def factors(self, sensitivity: Sensitivity) -> tuple[Rows, Rows]:
        """A and B with Aᵀ·B = Vᵀ·W + Wᵀ·V. They have half the rows if W lies in the span of V."""
        engine, vectors, (along, across, _) = self.engine, self.vectors, sensitivity
        if across is None:
            return vectors, engine.products.matmul(along + along.mT, vectors)
        factor = engine.products.matmul(along, vectors) + across
        concat = partial(engine.xp.concat, axis=-2)
        return concat([vectors, factor]), concat([factor, vectors])

    def of_units(self, sensitivity: Sensitivity) -> Row:
        """The gradient of the logarithm of a factor on each row and column of C.

        That is the diagonal of (Vᵀ·W + Wᵀ·V)·C, and both products with C are known already.
        """
        along, across, pull = sensitivity
        rows = self.engine.products.matmul(along * (self.values + self.values.mT), self.vectors)
        if across is not None:
            rows += 2 * self.values * across - pull
        return self.engine.xp.sum(rows * self.vectors, axis=-2, keepdims=True)
