"""The rule that judges components which are lifted from the eigenvectors of X·Xᵀ.

An error e between two of those eigenvectors leaves their components with the product e / √(λᵢ·λⱼ).
docs/error-model.md says more.
"""

from dataclasses import dataclass

import numpy as np

from anypca._backend import Column
from anypca._linalg import HOST, Engine
from anypca._linalg.eigenpairs import STABLE_ROUNDING, Eigenpairs, LiftedCounts, first_false
from anypca._linalg.transfer import to_host
from anypca._solve.direct import TooCoarse
from anypca._solve.request import Request, top_of
from anypca._solve.rounding import leading_diagonal, spread

# The error between two different directions, relative to its bound. Only that of a direction with
# itself comes near the bound, as there all terms have one sign.
_CROSS_ROUNDING = 1 / 6
# A length that is off by this share of the bound on orthogonality gives away angles that may be off
# by all of it, as it shows just one entry of a row of errors.
_TELLTALE_STRETCH = 1 / 8


@dataclass(frozen=True)
class GramRule:
    """X·Xᵀ rounds at `level`. If it `can_widen`, a matrix that proves worse raises `TooCoarse`."""

    engine: Engine
    request: Request
    level: float
    can_widen: bool

    def is_null(self, values: Column) -> Column:
        return values <= self.request.contract.null_level(top_of(self.engine, values))

    def assess_lifted(self, left: Eigenpairs, squares: Column) -> LiftedCounts:
        engine, contract = self.engine, self.request.contract
        spreads = spread(engine, left.vectors, leading_diagonal(engine, left))
        values, spreads, squares = to_host(engine, left.values, spreads, squares)
        top = top_of(HOST, values)
        live = values > contract.null_level(top)
        # The squared length is the true variance along u over the computed one. So it shows up
        # repeated values that have rounded worse than any estimate.
        stretch = np.where(live, abs(squares - 1), 0.0)
        if self.can_widen and np.any(stretch * values > contract.variance_bound(values, top) / 2):
            raise TooCoarse
        error = _CROSS_ROUNDING * self.level * spreads
        error += STABLE_ROUNDING * engine.eps(engine.wide) * top
        is_orthonormal = live & (error <= contract.orthogonality * values)
        is_orthonormal &= stretch <= _TELLTALE_STRETCH * contract.orthogonality
        # A trace of one component in another adds its variance times that trace to the residual.
        # So beside a large component, the contract's bound on orthogonality may not be enough.
        residuals = contract.orthogonality * values
        is_dominant = residuals > contract.residual_bound(0.0, top)
        is_unaffected = residuals[..., :1, :] <= contract.residual_bound(values, top)
        return LiftedCounts(
            first_false(HOST, live),
            first_false(HOST, is_orthonormal),
            int(np.max(np.count_nonzero(is_dominant, axis=-2))),
            first_false(HOST, is_unaffected),
        )
