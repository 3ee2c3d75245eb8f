"""The accuracy contract, what counts as a null component, and how many a share takes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from anypca._backend import Array, HostArray

ROW_RESOLUTION = 20  # in ε·s₁: what an SVD of the rows resolves
MATRIX_RESOLUTION = 100  # in ε·λ₁: what a covariance or kernel matrix resolves
_SUM_ROUNDING = 20  # in ε: that of a sum of variances, and of the total that it is compared with

_DOUBLE_EPS = 2.0**-52

# The factors of the bounds on a deviation, a residual and orthogonality, from docs/accuracy.md.
_SINGLE_BOUNDS = (5e-5, 1e-3, 2e-5)
_DOUBLE_BOUNDS = (1e-9, 1e-6, 1e-12)


class AccuracyWarning(UserWarning):
    """A fit could not show that its result meets the accuracy contract."""


def null_level(top: Array, row_eps: float, matrix_eps: float = 0.0) -> Array:
    """The variance up to which a component is null, where `top` is the largest variance.

    `row_eps` is the ε of the rows. `matrix_eps` is that of a covariance or kernel matrix which
    cannot be refined from them, or 0 where there is no such limit.
    """
    return max((ROW_RESOLUTION * row_eps) ** 2, MATRIX_RESOLUTION * matrix_eps) * top


@dataclass(frozen=True, slots=True)
class Contract:
    """The errors that a fit may have. `top` is always the largest variance, λ₁."""

    eps: float
    deviation: float  # the factor of sᵢ in the bound on a standard deviation
    residual: float  # the factor of sᵢ² in the bound on a residual
    orthogonality: float
    matrix_eps: float

    @classmethod
    @lru_cache
    def of(cls, eps: float, tol: float | None = None, matrix_eps: float = 0.0) -> "Contract":
        deviation, residual, orthogonality = (
            _DOUBLE_BOUNDS if eps <= _DOUBLE_EPS else _SINGLE_BOUNDS
        )
        if tol is not None:
            deviation, residual = (tol if tol > residual else deviation), tol
        return cls(eps, deviation, residual, orthogonality, matrix_eps)

    @property
    def is_double(self) -> bool:
        return self.eps <= _DOUBLE_EPS

    def null_level(self, top: Array) -> Array:
        return null_level(top, self.eps, self.matrix_eps)

    def negligible(self, top: Array) -> Array:
        """A computed variance up to this is null even if its standard deviation is off by half."""
        return self.null_level(top) / 2**2

    def variance_bound(self, variances: Array, top: Array) -> Array:
        """How far each variance may be off, with its standard deviation still within bounds."""
        deviations = abs(variances) ** 0.5
        slack = self.deviation * deviations + (ROW_RESOLUTION * self.eps) * abs(top) ** 0.5
        # s² − (s − slack)² where s exceeds the slack, and slack² below it.
        bound = slack * (deviations + abs(deviations - slack))
        return bound + (MATRIX_RESOLUTION * self.matrix_eps) * top if self.matrix_eps else bound

    def residual_bound(self, variances: Array, top: Array) -> Array:
        return self.residual * abs(variances) + (ROW_RESOLUTION * self.eps) * top


def tie_tolerance(eps: float) -> float:
    """The relative difference up to which two variances of precision `eps` count as equal."""
    return _SUM_ROUNDING * eps


def variance_to_reach(total: float, share: float, eps: float) -> float:
    """A little less than the share of the total, so that rounding cannot miss an exact share."""
    return share * total * (1 - tie_tolerance(eps))


def count_for_share(variances: HostArray, total: float, share: float, eps: float) -> int:
    """The fewest of the descending `variances` that reach the share, or one more than there are."""
    reached = np.cumsum(variances, dtype=np.float64) >= variance_to_reach(total, share, eps)
    return int(np.argmax(reached)) + 1 if reached.any() else len(variances) + 1
