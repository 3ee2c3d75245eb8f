"""The errors of the optimistic route, from what a look at its result brings to the host.

docs/error-model.md derives them. Every array here is on the host.
"""

import math
from typing import NamedTuple

import numpy as np

from anypca._backend import Column, Row, Rows, Scalar
from anypca._linalg import HOST
from anypca._linalg.eigenpairs import EIGH_ROUNDING, Eigenpairs
from anypca._solve.contract import Contract
from anypca._solve.convergence import CANCELLATION_ROUNDING
from anypca._solve.rounding import hidden_error, largest_spread_outside, spread

# The part of each bound that the iteration may use up. The rest is for the matrix's rounding.
ITERATION_SHARE = 1 / 4
# The last Ritz values of a block lag far behind their eigenvalues. So the gap below the
# wanted ones is measured to the value that lies this far through the others.
_TRUSTED_PART = 3 / 4


class Rounding(NamedTuple):
    """The rounding of a Gram matrix less sᵀs, for a row s that is `subtracted`."""

    level: float
    diagonal: Row
    subtracted: Row
    of_subtracted: Scalar  # level·‖s‖², by which sums that truncate may bias the direction of s
    in_residuals: float  # the part of `level` that counts against a residual

    @classmethod
    def of(cls, level: float, diagonal: Row, subtracted: Row, is_double: bool) -> "Rounding":
        """Nothing is finer than float64, so its products count as working precision."""
        in_residuals = EIGH_ROUNDING / level if is_double else 1.0
        return cls(level, diagonal, subtracted, level * (subtracted @ subtracted.mT), in_residuals)


def smallest(scalars: Scalar) -> float:
    """The minimum over a batch. For a single PCA, `item` is much faster than a reduction."""
    return float(scalars.item() if scalars.size == 1 else scalars.min())


def excess(contract: Contract, values: Column, errors: Column, residuals: Column) -> float:
    """The largest error of these leading pairs, as a multiple of what the contract allows."""
    top = values[..., :1, :]
    in_values = errors / contract.variance_bound(values, top)
    return float(np.maximum(in_values, residuals / contract.residual_bound(values, top)).max())


def outer_value(values: Column, k: int) -> Column:
    """The Ritz value that stands for the eigenvalues which a block of this many leaves out."""
    position = k + int(_TRUSTED_PART * (values.shape[-2] - k - 1))
    return values[..., position : position + 1, :]


def _gaps(values: Column, k: int) -> Column:
    return values[..., :k, :] - outer_value(values, k)


def shortfall(contract: Contract, values: Column, residuals: Column, k: int) -> float:
    """The factor by which an iteration has yet to shrink the residuals of its first `k` pairs.

    The smaller the gap below them, the less a small residual shows. Without one it shows nothing.
    """
    wanted, top, gaps = values[..., :k, :], values[..., :1, :], _gaps(values, k)
    for_values = np.sqrt(ITERATION_SHARE * contract.variance_bound(wanted, top) * gaps)
    for_residuals = ITERATION_SHARE * contract.residual_bound(wanted, top)
    return float((residuals[..., :k, :] / np.minimum(for_values, for_residuals)).max())


def iteration_errors(values: Column, residuals: Column, k: int) -> Column:
    """A Ritz value with the residual r is off by r²/gap (Parlett, 1998, chapter 11)."""
    return residuals[..., :k, :] ** 2 / _gaps(values, k)


def crude_excess(contract: Contract, pairs: Eigenpairs, k: int, rounding: Rounding) -> float:
    """A bound on `excess_of_matrix` for the exact pairs of a single PCA, in far fewer steps.

    It rests on this: no spread exceeds the largest entry of the diagonal.
    """
    level, shift = rounding.level, rounding.of_subtracted.item()
    values = pairs.values.ravel().tolist()
    top, last, following = values[0], values[k - 1], values[k] if len(values) > k else -math.inf
    if not last > 0:
        return math.inf
    along = pairs.vectors[:k].dot(rounding.subtracted[0]).tolist()
    relative = level * (1 + max([a * a / value for a, value in zip(along, values, strict=False)]))
    hidden = max(following + shift - last, 0)
    absolute = level * float(HOST.xp.max(rounding.diagonal)) + hidden + EIGH_ROUNDING * top
    # The errors are linear in the value and their bounds are concave, so an end is the worst.
    return max(
        (relative * top + absolute) / contract.variance_bound(top, top),
        (relative * last + absolute) / contract.variance_bound(last, top),
        rounding.in_residuals * (level * top + shift) / contract.residual_bound(top, top),
        rounding.in_residuals * (level * last + shift) / contract.residual_bound(last, top),
    )


def excess_of_matrix(contract: Contract, pairs: Eigenpairs, k: int, rounding: Rounding) -> float:
    """For the first `k` pairs of a matrix, which come with their errors as pairs of that matrix."""
    level, diagonal, subtracted, of_subtracted, in_residuals = rounding
    top = pairs.values[..., :1, :]
    values, vectors = pairs.values[..., :k, :], pairs.vectors[..., :k, :]
    errors = EIGH_ROUNDING * top if pairs.error is None else pairs.error[..., :k, :]
    residuals = 0.0 if pairs.residual is None else pairs.residual[..., :k, :]
    # `own` is the rounding of each value. `hidden` is how far an omitted one may exceed it.
    along = abs(vectors @ subtracted.mT)
    own = level * np.maximum(values + along**2, spread(HOST, vectors, diagonal))
    reach = np.concat([values, pairs.values[..., k:, :] + of_subtracted], axis=-2)
    hidden = hidden_error(HOST, reach, pairs.vectors, k, diagonal, level)
    errors = errors + np.maximum(own, hidden)
    residuals = residuals + in_residuals * (level * values + along * np.sqrt(level * of_subtracted))
    return excess(contract, values, errors, residuals)


def ceiling_outside(pairs: Eigenpairs, rounding: Rounding) -> Column:
    """A bound on the true variance outside all but the last of `pairs`."""
    widest = largest_spread_outside(HOST, pairs.vectors[..., :-1, :], rounding.diagonal)
    last = pairs.values[..., -1:, :] + (
        0 if pairs.residual is None else pairs.residual[..., -1:, :]
    )
    return last + rounding.level * np.maximum(widest, last) + rounding.of_subtracted


def errors_against_rows(
    values: Column,
    vectors: Rows,
    residuals: Column,
    k: int,
    ceiling: Column,
    rounding: Rounding,
    eps: float,
) -> Column:
    """For Ritz pairs from products with the rows, whose span leaves variances up to `ceiling`."""
    # A pair after the first `k` only matters as far as it may rise to meet them.
    gaps = np.maximum(values, values[..., k - 1 : k, :]) - ceiling
    # A true value lies at most `rise` above its Ritz value: r²/gap, or without a gap about r.
    first_order = residuals + np.maximum(-gaps, 0)
    second_order = np.divide(residuals**2, gaps, where=gaps > 0, out=np.full(gaps.shape, np.inf))
    rise = np.minimum(first_order, second_order)
    overtaken = (values + rise)[..., k - 1 :, :].max(axis=-2, keepdims=True) - values
    # The products with the rows have rounding too, most of all where the scores cancel.
    cancelled = (
        CANCELLATION_ROUNDING
        * eps
        * np.sqrt(spread(HOST, vectors, rounding.diagonal) * abs(values))
    )
    noise = rounding.level * values + cancelled + EIGH_ROUNDING * values[..., :1, :]
    return np.maximum(rise, overtaken) + noise
